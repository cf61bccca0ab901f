"""Calls: of the project's functions, which are walked, and of libraries, which are looked up."""

from __future__ import annotations

from collections.abc import Callable

import libcst as cst

from gpulint.analysis.choices import choose, with_default
from gpulint.analysis.definitions import Class, Function, Partial, Scope
from gpulint.analysis.events import Call
from gpulint.analysis.guards import ALWAYS, NEVER, Guard, TangledError, Test, renew_budget
from gpulint.analysis.interpreter import classes, effort, expressions, statements
from gpulint.analysis.interpreter.frameworks import is_remote
from gpulint.analysis.interpreter.run import Run, proven
from gpulint.analysis.libraries import tables
from gpulint.analysis.values import MISSING, NONE, OPAQUE, TRUE, Choice, Object, Ref, Value, unknown
from gpulint.sources.source import SourceError
from gpulint.syntax.walk import walk


def call(run: Run, callee: Value, event: Call, node: cst.CSTNode) -> Value:
    """Records the call, once for each thing that the callee can be."""
    if type(callee) is Choice:
        return _call_each(run, callee, event, node)
    if type(callee) is Partial:
        if callee.args or callee.keywords:
            event.args = [*callee.args, *event.args]
            event.keywords = {**callee.keywords, **event.keywords}
        event.receiver = callee.receiver
        return call(run, callee.callee, event, node)
    event.callee = callee
    if type(callee) is Ref:
        result = tables.call_library(run, run.record(event, callee.name, node))
    elif type(callee) is Function:
        name = callee.name if event.receiver is None else f".{callee.name}"
        result = _call_function(run, callee, run.record(event, name, node))
    elif type(callee) is Class:
        result = classes.instantiate(run, callee, run.record(event, callee.name, node))
    else:
        result = _call_object(run, callee, event, node)
    event.result, event.end = result, len(run.events)
    return result


def call_back(run: Run, library: Call, callee: Value, event: Call) -> Value:
    """A call that a library makes, during its own, of something that it was given."""
    context, run.context = run.context, run.context.called_from(library)
    value = call(run, callee, event, library.node)
    run.context = context
    return value


def _call_each(run: Run, callee: Choice, event: Call, node: cst.CSTNode) -> Value:
    before, after = run.guard, run.guard
    results: list[tuple[Guard, Value]] = []
    for when, arm in callee.arms:
        run.guard = guard = before.both(when)
        if guard is not NEVER:
            results.append((when, call(run, arm, event.copy(), node)))
            if run.guard is not guard:
                after &= ~guard | run.guard
    run.guard = proven(before, after)
    return tables.merged(results)


def _call_object(run: Run, callee: Value, event: Call, node: cst.CSTNode) -> Value:
    if type(callee) is Object and callee.is_attribute and callee.kind == "":
        event.receiver = owner = callee.owner
        if type(owner) is Object:
            if callee.label == "__init__":
                classes.initialise_library(run, owner, event, node)
                return NONE
            owner.original.add_use(event)
        callee.original.add_use(event)
        return tables.call_method(run, run.record(event, f".{callee.label}", node))
    event.receiver, result = callee, None
    run.record(event, ".__call__", node)
    if type(callee) is Object:
        callee.original.add_use(event)
        result = call_member(run, callee, "__call__", event) if callee.cls else None
    return result or tables.call_method(run, event)


def call_member(run: Run, instance: Value, name: str, event: Call) -> Value | None:
    """Follows a recorded call into the instance's own method; None if it is not followed."""
    method = classes.own_method(run, instance, name)
    if method and effort.worth_entering(run, method, event, instance):
        result = enter(run, method, event, instance)
        return result if event.followed else None
    return None


def _call_function(run: Run, function: Function, event: Call) -> Value:
    if type(event.receiver) is Object:
        event.receiver.add_use(event)
    if effort.worth_entering(run, function, event, event.receiver):
        return enter(run, function, event, event.receiver)
    return Object("", OPAQUE, event.inputs, event)


def enter(run: Run, function: Function, event: Call, receiver: Value | None) -> Value:
    """Walks a function's body for a recorded call. A generator's body waits for its iteration."""
    if not effort.can_enter(run, function, event):
        return _unfollowed(event)
    try:
        is_generator = _is_generator(function)
    except SourceError:
        return Object("", OPAQUE, event.inputs, event)
    if not is_generator:
        return _walk_body(run, function, event, receiver, None)
    generator = Object("context" if function.style == "context" else "generator", 0, (), event)
    generator.sources = tuple(event.inputs)
    generator.resume = lambda on_yield: run_body(run, function, event, receiver, on_yield)
    event.followed = True
    return generator


def _is_generator(function: Function) -> bool:
    node = function.node
    if function.piece and "yield" not in function.piece.words:
        return False
    inner = walk(node.body, skip=(cst.FunctionDef, cst.Lambda))
    return type(node) is cst.FunctionDef and any(type(part) is cst.Yield for part in inner)


def run_body(
    run: Run,
    function: Function,
    event: Call,
    receiver: Value | None,
    on_yield: Callable[[Value], None],
) -> Value:
    """Walks a body now, even a generator's, if the budgets allow."""
    if not effort.can_enter(run, function, event):
        return _unfollowed(event)
    return _walk_body(run, function, event, receiver, on_yield)


def _unfollowed(event: Call) -> Value:
    event.followed = False
    return Object("", OPAQUE, event.inputs, event)


def _walk_body(
    run: Run,
    function: Function,
    event: Call,
    receiver: Value | None,
    on_yield: Callable[[Value], None] | None,
) -> Value:
    saved = run.scope, run.tree, run.statement, run.context
    before, grad, steps = run.guard, run.grad, run.steps
    if function.hidden:
        run.guard &= Test("opaque").holds
    scope = Scope(function.scope.module, function.scope, run.guard)
    scope.function, scope.owner, scope.receiver = function, function.owner, receiver
    scope.on_yield = on_yield
    run.scope, (run.tree, node) = scope, function.place
    run.context = run.context.called_from(event)
    run.grad = function.grad or (unknown() if function.hidden and grad is TRUE else grad)
    renew_budget()
    run.active.add(function.where)
    run.entries[function.where] += 1
    remote_depth = run.remote_depth
    run.remote_depth += is_remote(run, scope.module)
    try:
        _bind(run, function, event, receiver)
        if type(node) is cst.Lambda:
            scope.returns.append((ALWAYS, expressions.evaluate(run, node.body)))
        else:
            statements.execute_block(run, function.node.body)
            scope.returns.append((run.guard, NONE))
        event.followed = True
        result = _returned(scope.returns)
        after = run.guard.either(scope.returned)
    except (TangledError, RecursionError):
        result, after = unknown(), NEVER
    run.active.discard(function.where)
    run.remote_depth = remote_depth
    run.spent[function.where] = run.spent.get(function.where, 0) + run.steps - steps + 1
    run.scope, run.tree, run.statement, run.context = saved
    # A function that never returns is more often a stub or an endless stream than an exit.
    run.guard = before if function.hidden or on_yield else proven(before, after)
    if function.grad or function.hidden:
        run.grad = grad
    return result


def _returned(returns: list[tuple[Guard, Value]]) -> Value:
    reached = [way for way in returns if way[0] is not NEVER]
    is_plain = len(reached) == 1 and type(reached[0][1]) is not Choice
    return reached[0][1] if is_plain else choose(reached)


def _bind(run: Run, function: Function, event: Call, receiver: Value | None) -> None:
    parameters, names = function.node.params, run.scope.names
    positional = [*parameters.posonly_params, *parameters.params]
    extra = event.args[max(len(positional) - (receiver is not None), 0) :]
    if receiver is not None and positional:
        names[positional.pop(0).name.value] = receiver
    elif receiver is not None:
        extra = [receiver, *extra]
    for index, parameter in enumerate((*positional, *parameters.kwonly_params)):
        name, position = parameter.name.value, index if index < len(positional) else None
        value = event.given(position, name)
        if value is MISSING or type(value) is Choice:
            is_open = event.more_keywords or (event.more_args and position is not None)
            if is_open or (parameter.default is None and name not in function.defaults):
                default = _blank_parameter(run, function, parameter)
            else:
                default = default_of(run, function, parameter)
            value = with_default(value, default, run.guard)
        names[name] = value
    if type(parameters.star_arg) is cst.Param:
        rest = [(ALWAYS, unknown())] if event.more_args else []
        names[parameters.star_arg.name.value] = run.new_seq("tuple", extra, list(rest))
    if parameters.star_kwarg:
        others = {key: value for key, value in event.keywords.items() if key not in names}
        unseen = [unknown()] if event.more_keywords else []
        names[parameters.star_kwarg.name.value] = run.new_dict({**others}, list(unseen))


def default_of(run: Run, function: Function, parameter: cst.Param) -> Value:
    name = parameter.name.value
    if parameter.default and name not in function.defaults:
        function.defaults[name] = _in_definition(run, function, parameter.default)
    return function.defaults[name]


def _in_definition(run: Run, function: Function, node: cst.BaseExpression) -> Value:
    saved = run.scope, run.tree
    run.scope, run.tree = function.scope, function.place.tree
    value = expressions.evaluate(run, node)
    run.scope, run.tree = saved
    return value


def _blank_parameter(run: Run, function: Function, parameter: cst.Param) -> Value:
    """An argument that no seen caller gives. Its annotation may say what kind it is."""
    value = unknown()
    value.label, value.born = parameter.name.value, run.guard
    annotation = parameter.annotation.annotation if parameter.annotation else None
    if parameter.default is None and isinstance(annotation, (cst.Name, cst.Attribute)):
        declared = _in_definition(run, function, annotation)
        if type(declared) is Ref:
            value.kind = tables.kind_of(declared.name)
        elif type(declared) is Class and declared.instance_kind == "module":
            value.kind = "module"
    return value
