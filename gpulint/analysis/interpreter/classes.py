"""Defines functions and classes, and makes instances."""

from __future__ import annotations

import copy
import re
from functools import partial

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.definitions import Class, Function, Partial, Scope
from gpulint.analysis.events import Call, Mention
from gpulint.analysis.interpreter import calls, effort, expressions, modules, statements
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.values import MISSING, NONE, Object, Ref, Value
from gpulint.syntax.outline import Piece, words_in

_FIELD = re.compile(r"\s*(\w+)\s*:")


def define_function(run: Run, node: cst.FunctionDef, piece: Piece | None = None) -> Value:
    function = Function(node.name.value, piece or run.place(node), run.scope, run.guard)
    parameters = node.params
    for parameter in (*parameters.posonly_params, *parameters.params, *parameters.kwonly_params):
        if parameter.default:
            function.defaults[parameter.name.value] = expressions.evaluate(run, parameter.default)
    if piece is None and run.scope.module is run.entry:
        run.closures.append(function)
    value: Value = function
    for decorator in reversed(node.decorators):
        value = _decorate(run, value, decorator.decorator)
    return value


def _decorate(run: Run, value: Value, node: cst.BaseExpression) -> Value:
    if isinstance(node, cst.Attribute) and node.attr.value in ("setter", "deleter"):
        return run.settled(run.scope.names.get(getattr(value, "name", ""), value))
    decorator = expressions.evaluate(run, node)
    if type(decorator) is Ref:
        run.record(Mention(decorator.name), "<mention>", node)
    if isinstance(decorator, (Function, Class, Partial)) or (
        isinstance(decorator, Object) and decorator.cls
    ):
        result = calls.call(run, decorator, Call([value], {}), node)
        if all(isinstance(arm, (Function, Partial, Class)) for _, arm in arms(result)):
            return result
    if isinstance(value, Function):
        value = copy.copy(value)
        tables.decorate(value, decorator)
    return value


def define_class(run: Run, node: cst.ClassDef, piece: Piece | None = None) -> Value:
    outer = run.scope
    cls = Class(node.name.value, run.place(node), piece, Scope(outer.module, outer, run.guard))
    cls.scope.owner = cls
    code = piece.code if piece else cls.place.code
    cls.words = piece.words if piece else words_in(code)
    for base in node.bases:
        _inherit(cls, expressions.evaluate(run, base.value))
    for decorator in node.decorators:
        if tables.made_by(expressions.evaluate(run, decorator.decorator)) in tables.DATACLASSES:
            cls.record = "dataclass"
    if cls.record:
        lines = [member.code for member in piece.members] if piece else code.split("\n")[1:]
        own = [match[1] for line in lines if (match := _FIELD.match(line))]
        cls.fields = list(dict.fromkeys([*cls.fields, *own]))
    tree, statement, run.scope = run.tree, run.statement, cls.scope
    if piece:
        modules.run_pieces(run, piece.members)
    else:
        statements.execute_block(run, node.body)
    run.scope, run.tree, run.statement = outer, tree, statement
    return cls


def _inherit(cls: Class, base: Value) -> None:
    if isinstance(base, Class):
        cls.lineage = [own for own in cls.lineage if own not in base.lineage] + base.lineage
        cls.libraries += [own for own in base.libraries if own not in cls.libraries]
        cls.complete &= base.complete
        cls.instance_kind = cls.instance_kind or base.instance_kind
        cls.record = cls.record or base.record
        cls.fields = list(dict.fromkeys([*cls.fields, *base.fields]))
    elif not isinstance(base, Ref):
        cls.complete = False
    elif base.name == "typing.NamedTuple":
        cls.record = "namedtuple"
    elif base.name not in tables.EMPTY_BASES:
        cls.libraries.append(base)
        cls.instance_kind = cls.instance_kind or tables.kind_of(base.name)


def class_member(run: Run, cls: Class, name: str, after: Class | None = None) -> Value | None:
    """`after` is the class whose `super()` is asking."""
    start = cls.lineage.index(after) + 1 if after in cls.lineage else 0
    for own in cls.lineage[start:]:
        if name in own.scope.names:
            return run.settled(own.scope.names[name])
    return None


def own_method(run: Run, instance: Value, name: str) -> Function | None:
    """The method, if the value is an instance of a project's class that defines it."""
    cls = instance.cls if type(instance) is Object else None
    method = class_member(run, cls, name) if cls else None
    return method if type(method) is Function else None


def instantiate(run: Run, cls: Class, call: Call) -> Value:
    instance = Object(cls.instance_kind, 0, (), call)
    instance.cls = cls
    instance.sources = tuple(call.inputs)
    if cls.scope.module is run.entry:
        run.instances.append(instance)
    initialise = partial(_initialise, run, instance, call, run.scope)
    if effort.initialises_now(run, cls, call):
        initialise()
    else:
        instance.deferred = initialise
    return instance


def complete(run: Run, instance: Object, name: str = "") -> None:
    """Runs a deferred `__init__`, unless it cannot concern the attribute `name`."""
    cls, initialise = instance.cls, instance.deferred
    if not (cls and initialise and instance.call):
        return
    if (
        not name
        or any(map(cls.mentions, (name, "setattr", "__dict__")))
        or not cls.defines("__init__")
    ):
        instance.deferred = None
        with run.detour(instance.born, instance.call.context):
            initialise()


def _initialise(run: Run, instance: Object, call: Call, scope: Scope) -> Value:
    cls = instance.cls
    assert cls is not None
    run.scope, run.tree, run.statement = scope, call.tree, call.statement
    if (init := class_member(run, cls, "__init__")) is not None:
        for _, function in arms(init, run.guard):
            if isinstance(function, Function):
                calls.enter(run, function, call, instance)
    elif cls.record:
        for position, name in enumerate(cls.fields):
            default = class_member(run, cls, name) or MISSING
            if (value := call.argument(position, name, default)) is not MISSING:
                instance.writable[name] = value
        call.followed = True
        if isinstance(hook := class_member(run, cls, "__post_init__"), Function):
            calls.call(run, Partial(hook, instance), Call([], {}), call.node)
    else:
        initialise_library(run, instance, call.copy(), call.node)
    return NONE


def initialise_library(run: Run, instance: Object, call: Call, node: cst.CSTNode) -> None:
    """Calls the constructor of the installed base class."""
    bases = instance.cls.libraries if instance.cls else []
    for base in sorted(bases, key=lambda ref: not tables.kind_of(ref.name))[:1]:
        call.instance = instance
        calls.call(run, base, call, node)
        instance.built = call
