"""Runs modules and class bodies piece by piece, and follows imports."""

from __future__ import annotations

import os
from functools import lru_cache, partial

import libcst as cst

from gpulint.analysis.definitions import Function, Lazy, Module, Scope
from gpulint.analysis.events import Load
from gpulint.analysis.guards import NEVER, TangledError, renew_budget
from gpulint.analysis.importers import is_script_near
from gpulint.analysis.interpreter import (
    classes,
    expressions,
    frameworks,
    members,
    names,
    statements,
)
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries.tables import exported_by, reference
from gpulint.analysis.packages import is_in_framework
from gpulint.analysis.project import Target
from gpulint.analysis.relevance import ASSIGNMENT_HOPS, MAX_STARS, is_main_guard
from gpulint.analysis.values import Const, Ref, Value, unknown
from gpulint.syntax.imports import Import
from gpulint.syntax.outline import Piece

_MAX_EAGER_TEXT = 400
_MAX_TABLE_TEXT = 4000
_MAX_LOAD_DEPTH = 2
_MAX_STAR_DEPTH = 4


def run_pieces(run: Run, pieces: list[Piece]) -> None:
    """Whatever merely defines a name is left unparsed until the name is read."""
    scope = run.scope
    is_script = scope is run.entry.scope
    is_remote = frameworks.is_remote(run, scope.module)
    active = run.relevance.run_when_defined(
        pieces, _MAX_EAGER_TEXT if is_script else 0, 0 if is_remote else ASSIGNMENT_HOPS
    )
    targets, hops = run.project.targets(scope.module.path), _hops_to_load(run)
    for piece in pieces:
        if run.guard is NEVER:
            return
        kind = piece.kind
        if kind == "import":
            for imported in piece.imports:
                _bind_import(run, imported, targets.get(imported), hops, piece)
        elif kind == "function" and not (piece.decorated or piece.calls_in_heading):
            names.bind(run, piece.name, Function(piece.name, piece, scope, run.guard))
        elif kind == "text" or (kind == "other" and not is_script and is_main_guard(piece)):
            continue
        elif kind == "other" and frameworks.can_wait(run, piece):
            frameworks.put_off(run, piece, _execute)
        else:
            is_eager = piece in active or piece.name in scope.names
            if kind == "other" or (kind == "assignment" and is_eager):
                _execute(run, piece)
                continue
            lazy = Lazy(partial(_define, run, piece, scope), run.guard, run.context)
            if is_eager:
                run.forced(lazy)
            names.bind(run, piece.name, lazy)


def _execute(run: Run, piece: Piece) -> None:
    guard, context, scope = run.guard, run.context, run.scope
    renew_budget()
    try:
        run.tree = piece.tree
        statements.execute(run, piece.tree.root)
    except (TangledError, RecursionError):
        run.guard, run.context, run.scope = guard, context, scope


def _define(run: Run, piece: Piece, scope: Scope) -> Value:
    if piece.kind == "assignment" and piece.end - piece.start > _MAX_TABLE_TEXT:
        return unknown()
    run.scope, run.tree = scope, piece.tree
    run.statement = node = piece.tree.root
    if isinstance(node, cst.FunctionDef):
        return classes.define_function(run, node, piece)
    if isinstance(node, cst.ClassDef):
        return classes.define_class(run, node, piece)
    run.statement = assignment = cst.ensure_type(node, cst.SimpleStatementLine).body[0]
    if isinstance(assignment, (cst.Assign, cst.AnnAssign)) and assignment.value:
        return expressions.evaluate(run, assignment.value)
    return unknown()


def bind_import(run: Run, imported: Import) -> None:
    """For an import inside a parsed statement."""
    target = run.project.target(imported, run.scope.module.path)
    _bind_import(run, imported, target if target.chain else None, _hops_to_load(run), None)


def _bind_import(
    run: Run, imported: Import, target: Target | None, hops: int, piece: Piece | None
) -> None:
    """`piece` is the import statement if it has not been parsed."""
    _, _, name, alias = imported
    value: Value
    if target is None:
        value = unknown() if imported.level else _library(imported)
    else:
        named = module_at(run, target.modules[-1])
        if frameworks.is_remote(run, named):
            hops = -1 if frameworks.is_remote(run, run.scope.module) else min(hops, 0)
        # Otherwise it is walked when one of its names is read. So is all that it imports then.
        if hops >= 0 and not named.started and run.relevance.acts_on_import(named.path, hops):
            _load_now(run, named, piece)
        value = module = module_at(run, target.chain[-1 if alias or name else 0])
        if name not in ("", "*"):
            value = Lazy(partial(member, run, module, name), run.guard, run.context)
    if name == "*":
        run.scope.module.stars.append(value)
    else:
        names.bind(run, alias or name or imported.binds, value)


@lru_cache(maxsize=1 << 12)
def _library(imported: Import) -> Ref:
    path = imported.dotted if imported.alias or imported.name else imported.binds
    return reference(path.removesuffix(".*"))


def _hops_to_load(run: Run) -> int:
    """How far an import that runs here is searched for code that acts; negative for not at all."""
    loads = [caller.module_path for caller in run.context.callers if type(caller) is Load]
    importer = run.scope.module
    is_on_time = importer is run.entry or run.scope.function or importer.path in loads
    return _MAX_LOAD_DEPTH - len(loads) - 1 if is_on_time else -1


def module_at(run: Run, path: str) -> Module:
    if path not in run.modules:
        run.modules[path] = module = Module(path, None, run.guard)
        if is_in_framework(run.project, path):
            module.is_in_framework = True
            module.is_near = is_script_near(run.project, run.entry.path, path)
    return run.modules[path]


def _load_now(run: Run, module: Module, piece: Piece | None) -> None:
    if piece:
        run.tree = piece.tree
        run.statement = piece.tree.root
    load = run.record(Load(module.path), "import", run.statement)
    module.scope.born = run.guard
    with run.detour(run.guard, run.context._replace(callers=(*run.context.callers, load))):
        _start(run, module)
    load.end = len(run.events)


def _start(run: Run, module: Module) -> None:
    module.started = True
    module.outline = run.project.module_outline(module.path)
    run.scope = module.scope
    module.scope.names["__name__"] = Const(os.path.basename(module.path).removesuffix(".py"))
    module.scope.names["__file__"] = Const(module.path)
    run_pieces(run, module.outline.pieces if module.outline else [])


def started(run: Run, module: Module) -> Module:
    if not module.started:
        context = run.context._replace(loops=(), managers=(), catches=(), replica=None)
        with run.detour(module.scope.born, context):
            _start(run, module)
    return module


def member(run: Run, module: Module, name: str) -> Value:
    inner = run.project.submodule(module.path, name)
    value = started(run, module).scope.names.get(name)
    if value is not None:
        value = run.settled(value)
    # `from . import name` in a package binds the name to what is being looked up here.
    if inner and (value is None or value.kind == "") and not isinstance(value, (Const, Ref)):
        return module_at(run, inner)
    return value or starred(run, module, name) or unknown()


def starred(run: Run, module: Module, name: str, depth: int = 0) -> Value | None:
    """What `from ... import *` statements gave the module under this name."""
    is_within_budget = depth < _MAX_STAR_DEPTH and len(module.stars) <= MAX_STARS
    for star in reversed(module.stars) if is_within_budget else ():
        if isinstance(star, Ref) and exported_by(star.name, name):
            return members.attribute(run, star, name, None)
        if isinstance(star, Module) and run.project.may_define(star.path, name):
            found = started(run, star).scope.names.get(name)
            if found := run.settled(found) if found else starred(run, star, name, depth + 1):
                return found
    return None
