"""Walks a file as a script, then the functions in it that the script never called."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, either
from gpulint.analysis.definitions import Class, Function
from gpulint.analysis.events import Call, Context
from gpulint.analysis.interpreter import calls, classes, modules
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries.tables import WATCHED_KINDS
from gpulint.analysis.values import Const, Object, Value, unknown
from gpulint.syntax.outline import Piece

_MAX_MERE_CALLERS = 4
"""Uncalled functions that are walked only for what they call. Libraries have hundreds."""


def walk_program(run: Run) -> None:
    outline, scope = run.outline, run.entry.scope
    run.entry.started = True
    # Workers import neither a notebook nor a package's __main__.py again.
    if outline.source.language == "notebook" or os.path.basename(outline.path) == "__main__.py":
        run.guard = scope.born = worlds.MAIN
    scope.names["__name__"] = either(worlds.MAIN, Const("__main__"), Const("__mp_main__"))
    scope.names["__file__"] = Const(outline.path)
    modules.run_pieces(run, outline.pieces)
    run.guard = worlds.MAIN
    callers = 0
    for piece in _callers_first(outline.pieces):
        if run.relevance.is_suspect(piece) or _has_instance(run, piece):
            _walk_unused(run, piece)
        elif callers < _MAX_MERE_CALLERS and _may_pass_values(run, piece):
            callers += 1
            _walk_unused(run, piece)
    for closure in run.closures:
        if closure.owner is None and closure.where not in run.spent:
            _walk_root(run, closure, None)


def _has_instance(run: Run, piece: Piece) -> bool:
    """A framework may call the methods of an object that the script has made."""
    made = (instance.cls.piece for instance in run.instances if instance.cls)
    return piece.kind == "class" and piece in made and run.relevance.is_triggered(piece)


def _may_pass_values(run: Run, piece: Piece) -> bool:
    is_registered = piece.decorated and "main" not in piece.heading
    is_new = piece.kind == "function" and piece not in run.spent and not is_registered
    return is_new and run.relevance.may_pass_values(piece)


def _callers_first(pieces: list[Piece]) -> list[Piece]:
    """So that a function is seen with its caller's arguments and conditions, if it has one."""
    definitions = [piece for piece in pieces if piece.kind in ("function", "class")]
    names = {piece.name for piece in definitions}
    used = {word for piece in definitions for word in piece.words & names if word != piece.name}
    return sorted(definitions, key=lambda piece: piece.name in used)


def _walk_unused(run: Run, piece: Piece) -> None:
    if piece in run.spent or piece.name not in run.entry.scope.names:
        return
    run.steps = 0
    for _, value in arms(run.settled(run.entry.scope.names[piece.name]), worlds.MAIN):
        if type(value) is Function:
            _walk_root(run, value, None)
        elif type(value) is Class and value.piece is piece:
            _walk_methods(run, value, piece)


def _walk_methods(run: Run, cls: Class, piece: Piece) -> None:
    methods = [member for member in _callers_first(piece.members) if member.kind == "function"]
    relevance = run.relevance
    is_worth_it = relevance.is_triggered if _has_instance(run, piece) else relevance.is_suspect
    triggered = {method.name for method in methods if is_worth_it(method)}
    instance = None
    for method in sorted(methods, key=lambda method: method.name != "__init__"):
        if method in run.spent or (triggered | _watched(run, cls)).isdisjoint(method.words):
            continue
        instance = instance or _instance_of(run, cls, methods)
        function = classes.class_member(run, cls, method.name)
        if method.name == "__init__":
            classes.complete(run, instance)
        elif type(function) is Function:
            receiver = {"static": None, "class": cls}.get(function.style, instance)
            _walk_root(run, function, receiver)


def _watched(run: Run, cls: Class) -> set[Hashable]:
    """The attributes that hold something whose every use matters, such as a wrapped model."""
    return {
        name
        for instance in run.instances
        if instance.cls is cls
        for name, value in instance.attrs.items()
        if any(arm.kind in WATCHED_KINDS for _, arm in arms(value))
    }


def _instance_of(run: Run, cls: Class, methods: list[Piece]) -> Object:
    """The script's own instance, whose methods a framework may call, or one made up."""
    instance = next((made for made in run.instances if made.cls is cls), None)
    if instance is None:
        init = Function("__init__", cls.place, cls.scope, cls.scope.born)
        made = _walk_root(run, init, None, cls)
        instance = made if type(made) is Object else unknown()
    # Nothing says in which order the methods run, so what another one assigns is unknown.
    for method in methods:
        if method.name != "__init__" and method not in run.spent:
            for name in re.findall(r"\.(\w+)\s*[-+*]?=(?!=)", method.code):
                if type(value := instance.attrs.get(name)) is Const:
                    instance.writable[name] = unknown(value)
    return instance


def _walk_root(
    run: Run, function: Function, receiver: Value | None, cls: Class | None = None
) -> Value:
    result: Value = unknown()
    guard = (
        function.born & worlds.MAIN & (receiver.born if type(receiver) is Object else worlds.MAIN)
    )
    run.steps = 0
    with run.detour(guard, Context(root=function)):
        run.grad = unknown()
        run.tree, run.statement = function.place
        call = Call([], {}, more_args=True, more_keywords=True)
        call.callee, call.receiver = cls or function, receiver
        run.record(call, "<unknown caller>", function.place.node)
        if cls:
            result = classes.instantiate(run, cls, call)
        elif guard:
            calls.run_body(run, function, call, receiver, on_yield=lambda value: None)
        call.end = len(run.events)
    return result
