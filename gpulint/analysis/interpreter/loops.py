"""Loops and comprehensions. A body is walked once, or once for each of a few known items."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import libcst as cst

from gpulint.analysis.choices import alternatives, either
from gpulint.analysis.definitions import Rebound, Scope
from gpulint.analysis.events import Loop
from gpulint.analysis.guards import NEVER, Test
from gpulint.analysis.interpreter import expressions, iteration, members, statements
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.values import Const, Dict, Object, Seq, Value
from gpulint.syntax.walk import target_names

_MAX_UNROLLED = 4
_MAX_UNROLLED_SIMPLE = 200
_MAX_REPEATS = 8


def run_for(run: Run, node: cst.For) -> None:
    iterable = expressions.evaluate(run, node.iter)
    block = node.body.body
    is_simple = len(block) <= 2 and {cst.For, cst.While}.isdisjoint(map(type, block))

    def body(element: Value) -> None:
        run.statement = node
        statements.assign(run, node.target, element)
        statements.execute_block(run, node.body)

    _repeat(run, node, iterable, body, is_simple=is_simple)
    if node.orelse:
        statements.execute_sometimes(run, Test("data").holds, node.orelse.body)


def _repeat(
    run: Run,
    node: cst.For | cst.CompFor,
    iterable: Value,
    body: Callable[[Value], None],
    *,
    is_simple: bool,
) -> None:
    seq = iteration.elements(run, iterable, node.iter)
    loop = Loop(iterable)
    count = len(seq.items)
    is_text = all(type(item) in (Const, Seq) for item in seq.items)
    limit = _MAX_UNROLLED_SIMPLE if is_simple and is_text else _MAX_UNROLLED
    loop.unrolled = not seq.rest and 0 < count <= limit and run.repeats <= _MAX_REPEATS
    passes = list(seq.items) if loop.unrolled else [iteration.one_of(seq)]
    loop.element = passes[0]
    if not loop.unrolled and type(node) is cst.For:
        _forget_constants(run, node)
    before, repeats = run.guard, run.repeats
    if not seq.contents:
        run.guard &= Test("opaque").holds
    skipped = NEVER if run.guard is before else before & ~run.guard
    run.repeats *= len(passes)
    _walk(run, run.record(loop, "for", node), [lambda x=x: body(x) for x in passes])  # type: ignore[misc]
    run.repeats = repeats
    run.guard |= skipped


def run_while(run: Run, node: cst.While) -> None:
    _forget_constants(run, node)
    ended = NEVER

    def body() -> None:
        nonlocal ended
        holds = expressions.condition(run, node.test)
        ended = run.guard & ~holds
        run.guard &= holds
        statements.execute_block(run, node.body)

    before = run.guard
    _walk(run, run.record(Loop(), "while", node), [body])
    run.guard = (run.guard | ended) or (before & ~run.scope.returned)


def _walk(run: Run, loop: Loop, passes: list[Callable[[], None]]) -> None:
    scope, context = run.scope, run.context
    outer = scope.broken, scope.continued
    scope.broken = NEVER
    run.context = context._replace(loops=(*context.loops, loop))
    for one_pass in passes:
        scope.continued = NEVER
        if run.guard:
            one_pass()
        run.guard |= scope.continued
    run.guard |= scope.broken
    scope.broken, scope.continued = outer
    run.context = context
    loop.end = len(run.events)


def _forget_constants(run: Run, node: cst.For | cst.While) -> None:
    """A constant that the body rebinds has its value only in the first pass."""
    variables = run.scope.names
    first_pass = None
    for name in _assigned(node.body):
        stored = variables.get(name)
        value = stored.joined() if type(stored) is Rebound else stored
        if value is not None and all(type(arm) is Const for arm in alternatives(value)):
            first_pass = first_pass or Test("data").holds
            variables[name] = either(first_pass, value, Object("", 0, [value]))


def _assigned(block: cst.CSTNode) -> list[str]:
    assigned: list[str] = []
    pending: list[Any] = [block]
    while pending:
        node = pending.pop()
        if type(node) is cst.SimpleStatementLine or type(node) is cst.SimpleStatementSuite:
            for part in node.body:
                for target in part.targets if type(part) is cst.Assign else ():
                    assigned += target_names(target.target)
        elif type(node) is cst.IndentedBlock:
            pending += node.body
        elif node is not None and type(node) not in (cst.FunctionDef, cst.ClassDef):
            pending += getattr(node, "body", None), getattr(node, "orelse", None)
    return assigned


def comprehension(
    run: Run, node: cst.ListComp | cst.SetComp | cst.GeneratorExp | cst.DictComp
) -> Value:
    outer, before = run.scope, run.guard
    run.scope = Scope(outer.module, outer, before)
    run.scope.function, run.scope.receiver = outer.function, outer.receiver
    run.scope.owner = outer.owner
    kind = {cst.ListComp: "list", cst.SetComp: "set"}.get(type(node), "iterator")
    made: Seq | Dict = (
        run.new_dict({}, []) if type(node) is cst.DictComp else run.new_seq(kind, [], [])
    )
    made.place = run.place(node)

    def produce() -> None:
        if isinstance(node, cst.DictComp):
            key = expressions.evaluate(run, node.key)
            members.set_item(run, made, key, expressions.evaluate(run, node.value))
        elif isinstance(made, Seq):
            run.extend(made, expressions.evaluate(run, node.elt))

    def clause(part: cst.CompFor) -> None:
        def body(element: Value) -> None:
            guard = run.guard
            statements.assign(run, part.target, element)
            for test in part.ifs:
                run.guard &= expressions.condition(run, test.test)
            if run.guard:
                clause(part.inner_for_in) if part.inner_for_in else produce()
            run.guard = guard

        _repeat(run, part, expressions.evaluate(run, part.iter), body, is_simple=True)

    clause(node.for_in)
    run.scope, run.guard = outer, before
    return made
