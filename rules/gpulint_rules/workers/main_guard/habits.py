"""What a person leaves outside the guard even if no worker needs it."""

import re

import libcst as cst

from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call
from gpulint.analysis.questions.dependencies import Dependencies
from gpulint.analysis.questions.effects import effects_of
from gpulint.analysis.questions.script import Statement
from gpulint.analysis.relevance import is_main_guard
from gpulint.syntax.usage import root_of, usage_of
from gpulint.syntax.walk import dotted_name, walk

_DEFINITIONS = (cst.Import, cst.ImportFrom, cst.FunctionDef, cst.ClassDef)
_NAMES_A_PATH = re.compile(r"os\.getcwd|os\.path\.(?:join|dirname|abspath)|(?:pathlib\.)?Path")
_MAKES_A_CLASS = re.compile(
    r"""(\w+)\s*=\s*[\w.]*(?:tuple|Tuple|Enum|Flag|type|dataclass)\(\s*["']\1["']"""
)


def is_preamble(statement: Statement) -> bool:
    """The docstring, imports, definitions and constants at the top of a file."""
    if statement.piece.kind != "assignment":
        return statement.piece.kind != "other"
    calls = (node for node in walk(statement.place.node) if type(node) is cst.Call)
    return all(_NAMES_A_PATH.fullmatch(dotted_name(call.func)) for call in calls)


def belongs_outside(script: Dependencies, statement: Statement) -> bool:
    """Imports, definitions, and the settings that forked workers used to inherit."""
    piece = statement.piece
    if piece.kind in ("import", "function", "class") or piece.name.startswith("__"):
        return True
    if _MAKES_A_CLASS.match(piece.code):
        return True
    if _is_among_imports(script, statement):
        return True
    if piece.kind != "other" or is_main_guard(piece):
        return False
    if not piece.words.isdisjoint(("import", "def", "class")) and _only_defines(statement):
        return True
    return script.effects(statement).configures or bool(set_up_elsewhere(script, statement))


def _is_among_imports(script: Dependencies, statement: Statement) -> bool:
    """A library's plain setting, such as `cudnn.benchmark = True`, with an import on each side."""
    index = script.position[statement]
    around = [*script.statements[index - 1 : index], *script.statements[index + 1 : index + 2]]
    return (
        [other.piece.kind for other in around] == ["import", "import"]
        and isinstance(statement.place.node, (cst.SimpleStatementLine, cst.Assign))
        and "(" not in statement.piece.code
        and all(_is_only_imported(script, name) for name in statement.now.names)
    )


def _only_defines(statement: Statement) -> bool:
    """Such as a `try` around an import, with a flag or a stand-in as its fallback."""
    nodes = list(walk(statement.place.node, skip=_DEFINITIONS))
    is_choice = isinstance(nodes[0], (cst.Try, cst.If, cst.BaseSmallStatement))
    works = any(isinstance(node, (cst.For, cst.While, cst.With)) for node in nodes)
    return is_choice and not works and any(isinstance(node, _DEFINITIONS) for node in nodes)


def set_up_elsewhere(script: Dependencies, statement: Statement) -> set[str]:
    """The names that it changes in the project's other modules, where workers may read them."""
    outline, project = script.script.outline, script.model.project
    imported = {i.binds for i in project.targets(outline.path)} & statement.piece.words
    imported = {name for name in imported if _is_only_imported(script, name)}
    paths = {path for path in statement.now.changes if root_of(path) in imported}
    for call in script.events[statement]:
        if type(call) is not Call or not call.is_discarded or call.context.callers:
            continue
        if type(call.callee) is Function and not script.script.owns(call.callee):
            paths |= _module_variables_written(call.callee)
        method = dotted_name(call.node.func) if isinstance(call.node, cst.Call) else ""
        if call.receiver and root_of(method) in imported and _may_change_receiver(script, call):
            paths.add(method)
    return {name for path in paths for name in path.split(".")}


def _is_only_imported(script: Dependencies, name: str) -> bool:
    """Not so after `net = net.Net()`."""
    binders = script.script.binders.get(name, ())
    return all(binder.piece.kind != "assignment" for binder in binders)


def _may_change_receiver(script: Dependencies, call: Call) -> bool:
    return not call.followed or effects_of(script.model.inside(call)).may_change


def _module_variables_written(function: Function) -> set[str]:
    piece = function.piece
    variables = {p.name for p in piece.outline.pieces if p.kind == "assignment"} if piece else set()
    if not piece or (variables.isdisjoint(piece.words) and "global" not in piece.words):
        return set()
    usage = usage_of(function.node).when_called()
    return (usage.binds - {function.name}) | variables.intersection(map(root_of, usage.changes))
