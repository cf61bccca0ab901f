"""Moves statements that stay outside above the guard, where that provably changes nothing."""

import builtins
import re
import sys

from gpulint.analysis.events import Call
from gpulint.analysis.questions.script import Statement
from gpulint.analysis.relevance import is_main_guard
from gpulint.syntax.usage import root_of
from gpulint_rules.workers.main_guard.layout import CELL_MARKER
from gpulint_rules.workers.main_guard.plan import Plan

_INTROSPECTING = ("globals", "locals", "vars", "dir", "exec", "eval")
_SEES_ALL_GLOBALS = re.compile(
    r"(?<![\w.])(?:globals|locals|vars|dir)\(\)|(?<![\w.])(?:exec|eval)\("
)
_PREPARES_IMPORTS = frozenset({"environ", "putenv", "chdir", "system", "subprocess", "modules"})


def arrange(plan: Plan) -> list[Statement]:
    """All statements in their new order."""
    has_cells = CELL_MARKER.search(plan.script.outline.source.text)
    settled: list[Statement] = []
    open_guard: list[Statement] = []
    for statement in plan.statements:
        if statement in plan.dropped:
            continue
        if statement not in plan.outside:
            open_guard.append(statement)
            continue
        if has_cells or not all(_can_pass(plan, statement, other) for other in open_guard):
            settled, open_guard = settled + open_guard, []
        settled.append(statement)
    return settled + open_guard


def _can_pass(plan: Plan, mover: Statement, other: Statement) -> bool:
    """Whether `mover` may run before `other`, which now precedes it."""
    if other.piece.kind == "text":
        return True
    if mover.piece.kind == "text":
        following = next((s for s in plan.after(mover) if s.piece.kind != "text"), None)
        return following is not None and _can_pass(plan, following, other)
    if is_main_guard(other.piece) or _sees_all_globals(other):
        return False
    if _shares_names(plan, mover, other):
        return False
    if mover.is_definition:
        return _definition_can_pass(plan, mover, other)
    if "import" in mover.piece.words:
        return _import_can_pass(plan, mover, other)
    return _computation_can_pass(plan, mover, other)


def _sees_all_globals(statement: Statement) -> bool:
    piece = statement.piece
    return not piece.words.isdisjoint(_INTROSPECTING) and bool(_SEES_ALL_GLOBALS.search(piece.code))


def _shares_names(plan: Plan, mover: Statement, other: Statement) -> bool:
    """Whether one of them writes a variable that the other uses."""
    mine = plan.usage(mover)
    if not mine.reads and _binds_new_names(plan, mover) and not mine.binds & other.now.names:
        return False  # known without parsing the functions that `other` calls
    theirs = plan.usage(other)
    written = theirs.binds | {root_of(path) for path in theirs.changes}
    if mine.names & written or theirs.names & {root_of(path) for path in mine.changes}:
        return True
    return bool(mine.binds & (theirs.names | written)) and not _repeats_import(plan, mover)


def _binds_new_names(plan: Plan, mover: Statement) -> bool:
    """If so, they had no value that an earlier statement could use."""
    binders = plan.script.binders
    return "*" not in binders and all(
        name not in vars(builtins) and binders.get(name, [None])[0] is mover
        for name in plan.usage(mover).binds
    )


def _repeats_import(plan: Plan, mover: Statement) -> bool:
    return mover.piece.kind == "import" and all(
        binder.piece.kind == "import" and imported in binder.piece.imports
        for imported in mover.piece.imports
        for binder in plan.script.binders[imported.binds]
    )


def _definition_can_pass(plan: Plan, mover: Statement, other: Statement) -> bool:
    """Its decorators, defaults and class body run at once, like any other computation."""
    piece, effects = mover.piece, plan.effects(mover)
    may_call = (
        piece.decorated
        or any("(" in member.code for member in piece.members if member.kind != "function")
        or any(type(event) is Call for event in plan.events[mover])
    )
    if may_call and _uses_own_variables(plan, mover):
        return _computation_can_pass(plan, mover, other)
    may_read_its_file = may_call and not piece.decorated and bool(plan.effects(other).writes)
    return not (effects.is_random or effects.is_visible or may_read_its_file)


def _uses_own_variables(plan: Plan, mover: Statement) -> bool:
    used = mover.now.names.difference(each.binds for each in mover.piece.outline.imports)
    return any(name in plan.script.binders for name in used)


def _import_can_pass(plan: Plan, mover: Statement, other: Statement) -> bool:
    """Importing can read the environment, print, or draw random numbers."""
    imports = mover.piece.imports if mover.piece.kind == "import" else []
    project, path = plan.model.project, plan.script.outline.path
    if not imports or any(i.name == "*" or i.level or project.resolve(i, path) for i in imports):
        return False
    already_loaded = {
        root_of(imported.module)
        for statement in plan.statements[: plan.position[other]]
        if statement.piece.kind == "import"
        for imported in statement.piece.imports
    }
    if all(root_of(i.module) in sys.stdlib_module_names | already_loaded for i in imports):
        return True
    words = other.piece.words | plan.usage(other).attributes
    return _PREPARES_IMPORTS.isdisjoint(words) and not plan.effects(other).seeds


def _computation_can_pass(plan: Plan, mover: Statement, other: Statement) -> bool:
    mine, theirs = plan.effects(mover), plan.effects(other)
    calls_nothing = not mover.is_definition and "(" not in mover.piece.code
    if calls_nothing and not mine.changes and not mine.configures:
        return not (theirs.may_change and any(map(plan.objects_in, mover.now.names)))
    is_quiet = not (mine.is_visible or mine.configures or mine.may_draw or mine.may_change)
    does_more = theirs.writes or theirs.cuda or theirs.is_random or theirs.may_change
    return is_quiet and bool(theirs.prints) and not does_more and not other.now.binds
