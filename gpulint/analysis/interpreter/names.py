"""Reads and binds variables."""

from __future__ import annotations

import builtins

from gpulint.analysis.definitions import Class, Function, Lazy, Module, Scope
from gpulint.analysis.interpreter import modules
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries.tables import reference
from gpulint.analysis.values import Const, Dict, Object, Ref, Seq, Value, unknown

SETTLED = frozenset({Object, Ref, Seq, Dict, Function, Class, Module})
"""A stored value of these types is the same wherever it is read."""
_BUILTINS = {name: f"builtins.{name}" for name in vars(builtins)}


def look_up(run: Run, name: str) -> Value:
    scope: Scope | None = run.scope
    while scope is not None:
        value = scope.names.get(name)
        if value is None:
            scope = scope.parent
        elif type(value) in SETTLED and not run.revealed:
            return value
        else:
            value = run.settled(value)
            if type(value) is Const and value.value is None and _is_placeholder(run, scope, name):
                return unknown()
            return counted(run, name, value) if type(value) is Const else value
    module = run.scope.module
    if name in _BUILTINS:
        return reference(_BUILTINS[name])
    value = modules.starred(run, module, name)
    if value is None:
        value = module.scope.names[name] = unknown()
        value.label = name
    return value


def _is_placeholder(run: Run, scope: Scope, name: str) -> bool:
    """Whether a global that is still None may have been set by a call that was not seen."""
    outline, is_global = scope.module.outline, scope is scope.module.scope
    sees_every_call = scope.module is run.entry and run.context.root is None
    return is_global and not sees_every_call and outline is not None and name in outline.globals


def counted(run: Run, name: str, value: Value) -> Value:
    """In a loop, a number that is incremented somewhere no longer has its first value."""
    if type(value) is Const and run.context.loops and type(value.value) in (int, float):
        outline = run.scope.module.outline
        if outline and name in outline.counters and not _all_unrolled(run):
            return Object("number", 0, [value])
    return value


def _all_unrolled(run: Run) -> bool:
    return all(loop.unrolled for loop in run.context.loops)


def bind(run: Run, name: str, value: Value) -> Scope:
    """Gives the scope that has the variable."""
    scope = run.scope
    if scope.redirected:
        scope = scope.redirected.get(name, scope)
    if run.guard is scope.born or name not in scope.names:
        scope.names[name] = value
    elif type(value) is Lazy or (scope.owner and not scope.function):
        run.assign(scope.names, name, value, scope.born)
    else:
        run.rebind(scope, name, value)
    return scope


def declare(run: Run, name: str, *, is_global: bool) -> None:
    """A `global` or `nonlocal` statement."""
    scope = run.scope.module.scope if is_global else run.scope.parent
    while scope and name not in scope.names and scope.parent:
        scope = scope.parent
    if scope and scope is not run.scope:
        run.scope.redirected[name] = scope
