"""Executes statements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import libcst as cst

from gpulint.analysis.events import Jump, Mention, Store
from gpulint.analysis.guards import NEVER, Guard, TangledError, Test
from gpulint.analysis.interpreter import (
    blocks,
    classes,
    expressions,
    iteration,
    loops,
    members,
    modules,
    names,
)
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.values import MISSING, NONE, Const, Seq, Value
from gpulint.syntax.imports import Import
from gpulint.syntax.walk import dotted_name


def execute(run: Run, node: cst.CSTNode) -> None:
    if type(node) is cst.SimpleStatementLine:
        execute_block(run, node)
    elif executor := _EXECUTORS.get(type(node)):
        run.steps += 1
        run.remote_steps += run.remote_depth > 0
        run.statement = node
        executor(run, node)


def execute_block(run: Run, block: Any) -> None:
    for node in block.body:
        guard, context, scope = run.guard, run.context, run.scope
        if guard is NEVER:
            return
        if type(node) is cst.SimpleStatementLine and len(node.body) == 1:
            node = node.body[0]
        try:
            execute(run, node)
        except TangledError:  # what this one statement does stays unknown
            run.guard, run.context, run.scope = guard, context, scope


def execute_sometimes(run: Run, holds: Guard, block: cst.BaseSuite) -> None:
    skipped = run.guard & ~holds
    run.guard &= holds
    execute_block(run, block)
    run.guard |= skipped


def assign(run: Run, target: cst.CSTNode, value: Value, previous: Value | None = None) -> None:
    if type(target) is cst.Name:
        store = run.record(Store(None, value, previous), target.value, target)
        store.is_global = names.bind(run, target.value, value) is run.scope.module.scope
        store.in_function = run.scope.function is not None
    elif type(target) is cst.Attribute:
        owner = expressions.evaluate(run, target.value)
        run.record(Store(owner, value, previous), target.attr.value, target)
        members.set_attribute(run, owner, target.attr.value, value)
    elif type(target) is cst.Subscript:
        owner = expressions.evaluate(run, target.value)
        key = expressions.subscript_key(run, target)
        run.record(
            Store(owner, value, previous), str(key.value) if type(key) is Const else "", target
        )
        members.set_item(run, owner, key, value)
    elif type(target) is cst.Tuple or type(target) is cst.List:
        elements = target.elements
        stars = [i for i, element in enumerate(elements) if type(element) is cst.StarredElement]
        values = iteration.unpack(run, value, len(elements), stars[0] if stars else None, target)
        for element, part in zip(elements, values, strict=True):
            assign(run, element.value, part)


def _assign(run: Run, node: cst.Assign) -> None:
    value = expressions.evaluate(run, node.value)
    for target in node.targets:
        assign(run, target.target, value)


def _annotated(run: Run, node: cst.AnnAssign) -> None:
    if node.value:
        assign(run, node.target, expressions.evaluate(run, node.value))


def _augmented(run: Run, node: cst.AugAssign) -> None:
    previous = expressions.evaluate(run, node.target)
    operand = expressions.evaluate(run, node.value)
    if type(previous) is Seq and previous.kind == "list" and type(node.operator) is cst.AddAssign:
        iteration.extend(run, previous, iteration.elements(run, operand, node.value))
        value: Value = previous
    else:
        value = expressions.arithmetic(run, node.operator, previous, operand)
    assign(run, node.target, value, previous)


def _if(run: Run, node: cst.If) -> None:
    holds = expressions.condition(run, node.test)
    before, raises = run.guard, run.raises
    run.guard = taken = before.both(holds)
    execute_block(run, node.body)
    after_body = run.guard
    if node.orelse is None and after_body is taken:
        run.guard = before
        return
    run.guard = skipped = before.both(holds.negated())
    if node.orelse and skipped is not NEVER:
        if type(node.orelse) is cst.If:
            execute(run, node.orelse)
        else:
            execute_block(run, node.orelse.body)
    goes_on = after_body is taken and run.guard is skipped
    run.guard = before if goes_on else run.guard.either(after_body)
    if run.raises != raises:
        run.survive(before)


def _assert(run: Run, node: cst.Assert) -> None:
    holds = expressions.condition(run, node.test)
    before = run.guard
    run.guard &= holds
    run.raises += 1
    if not (type(node.test) is cst.Name and node.test.value == "False"):
        run.survive(before)


def _raise(run: Run, node: cst.Raise) -> None:
    if node.exc:
        expressions.evaluate(run, node.exc)
    run.record(Jump(), "raise", node)
    run.stop()


def _return(run: Run, node: cst.Return) -> None:
    value = expressions.evaluate(run, node.value) if node.value else NONE
    run.record(Jump(value), "return", node)
    run.scope.returns.append((run.guard, value))
    run.scope.returned |= run.guard
    run.guard = NEVER


def _break(run: Run, node: cst.Break) -> None:
    run.record(Jump(), "break", node)
    run.scope.broken |= run.guard
    run.guard = NEVER


def _continue(run: Run, node: cst.Continue) -> None:
    run.record(Jump(), "continue", node)
    run.scope.continued |= run.guard
    run.guard = NEVER


def _match(run: Run, node: cst.Match) -> None:
    expressions.evaluate(run, node.subject)
    after = NEVER
    for case in node.cases:
        matches = Test("opaque").holds
        remaining = run.guard & ~matches
        run.guard &= matches
        execute_block(run, case.body)
        after, run.guard = after | run.guard, remaining
    run.guard |= after


def _import(run: Run, node: cst.Import | cst.ImportFrom) -> None:
    is_from = isinstance(node, cst.ImportFrom)
    level = len(node.relative) if isinstance(node, cst.ImportFrom) else 0
    module = dotted_name(node.module) if isinstance(node, cst.ImportFrom) and node.module else ""
    if isinstance(node.names, cst.ImportStar):
        modules.bind_import(run, Import(level, module, "*", ""))
        return
    for alias in node.names:
        name, bound = dotted_name(alias.name), alias.evaluated_alias or ""
        imported = Import(level, module, name, bound) if is_from else Import(0, name, "", bound)
        run.record(Mention("." * level + imported.dotted), "<mention>", alias)
        modules.bind_import(run, imported)


def _declare(run: Run, node: cst.Global | cst.Nonlocal) -> None:
    for name in node.names:
        names.declare(run, name.name.value, is_global=type(node) is cst.Global)


def _delete(run: Run, node: cst.Del) -> None:
    if isinstance(node.target, cst.Subscript):
        assign(run, node.target, MISSING)


def _expression(run: Run, node: cst.Expr) -> None:
    if type(node.value) is not cst.SimpleString:
        expressions.evaluate(run, node.value)


def _function(run: Run, node: cst.FunctionDef) -> None:
    names.bind(run, node.name.value, classes.define_function(run, node))


def _class(run: Run, node: cst.ClassDef) -> None:
    names.bind(run, node.name.value, classes.define_class(run, node))


_EXECUTORS: dict[type[cst.CSTNode], Callable[[Run, Any], None]] = {
    cst.Expr: _expression,
    cst.Assign: _assign,
    cst.AnnAssign: _annotated,
    cst.AugAssign: _augmented,
    cst.If: _if,
    cst.For: lambda run, node: loops.run_for(run, node),
    cst.While: lambda run, node: loops.run_while(run, node),
    cst.With: lambda run, node: blocks.run_with(run, node),
    cst.Try: lambda run, node: blocks.run_try(run, node),
    cst.TryStar: lambda run, node: blocks.run_try(run, node),
    cst.Match: _match,
    cst.Assert: _assert,
    cst.Raise: _raise,
    cst.Return: _return,
    cst.Break: _break,
    cst.Continue: _continue,
    cst.Import: _import,
    cst.ImportFrom: _import,
    cst.Global: _declare,
    cst.Nonlocal: _declare,
    cst.Del: _delete,
    cst.FunctionDef: _function,
    cst.ClassDef: _class,
}
