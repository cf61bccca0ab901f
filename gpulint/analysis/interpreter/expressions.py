"""Evaluates expressions."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Hashable
from typing import Any

import libcst as cst

from gpulint.analysis.choices import arms, boolean, choose, each
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Branch, Call
from gpulint.analysis.guards import ALWAYS, NEVER, Guard
from gpulint.analysis.interpreter import calls, iteration, loops, members, names, statements
from gpulint.analysis.interpreter.operators import bounded, compare, fold, negate, truth
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries.tables import NO_GRAPH, SUM, computed_from
from gpulint.analysis.values import (
    CLOCK,
    MISSING,
    NONE,
    Choice,
    Const,
    Device,
    Object,
    Ref,
    Seq,
    Value,
    unknown,
)

_KEYWORDS = {"None": None, "True": True, "False": False}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": operator.add,
    "Subtract": operator.sub,
    "Multiply": bounded(operator.mul),
    "Divide": operator.truediv,
    "FloorDivide": operator.floordiv,
    "Modulo": bounded(operator.mod),
    "Power": bounded(operator.pow),
    "LeftShift": bounded(operator.lshift),
    "BitAnd": operator.and_,
    "BitOr": operator.or_,
    "Minus": operator.neg,
    "Plus": operator.pos,
}
# The basic comparison, and whether it is negated.
_COMPARISONS: dict[type[cst.CSTNode], tuple[str, bool]] = {
    cst.Equal: ("eq", False),
    cst.NotEqual: ("eq", True),
    cst.Is: ("is", False),
    cst.IsNot: ("is", True),
    cst.In: ("in", False),
    cst.NotIn: ("in", True),
    cst.LessThan: ("lt", False),
    cst.GreaterThanEqual: ("lt", True),
    cst.LessThanEqual: ("le", False),
    cst.GreaterThan: ("le", True),
}


def evaluate(run: Run, node: cst.CSTNode) -> Value:
    # Names and attributes are most of all expressions, so they do without a call.
    if type(node) is cst.Name and node.value not in _KEYWORDS:
        return names.look_up(run, node.value)
    if type(node) is cst.Attribute:
        return members.attribute(run, evaluate(run, node.value), node.attr.value, node)
    return _EVALUATORS.get(type(node), _unknown)(run, node)


def condition(run: Run, node: cst.CSTNode, value: Value | None = None) -> Guard:
    """When the node, used as a condition, is true."""
    value = evaluate(run, node) if value is None else value
    holds = truth(value)
    run.record(Branch(value, holds), value.name if type(value) is Ref else "if", node)
    return holds


def under(run: Run, guard: Guard, node: cst.CSTNode) -> Value:
    """Evaluates a part of an expression that is reached only where `guard` holds."""
    before = run.guard
    run.guard = before.both(guard)
    value = MISSING if run.guard is NEVER else evaluate(run, node)
    run.guard = before
    return value


def arithmetic(run: Run, operation: cst.CSTNode, *operands: Value) -> Value:
    name = type(operation).__name__.removesuffix("Assign")
    if name == "Add" and type(left := operands[0]) is Seq and type(right := operands[1]) is Seq:
        if left.rest:
            return run.new_seq(left.kind, left.items, left.rest + iteration.loosened(right))
        return run.new_seq(left.kind, left.items + right.items, right.rest)
    if name == "Divide" and all(type(x) is Const and type(x.value) is str for x in operands):
        return fold(os.path.join, operands, run.guard, "str")  # only paths can be divided
    if (result := computed_from(run, operands, SUM if name == "Add" else "")) is not None:
        if name == "MatrixMultiply":
            run.record(Call(list(operands), {}), "<matmul>", run.statement).result = result
        return result
    kinds = {
        ("str" if type(x.value) is str else "number") if type(x) is Const else x.kind
        for x in operands
    }
    kind = "number" if kinds == {"number"} else ""
    if "str" in kinds and name in ("Add", "Modulo"):
        kind = "str"
    if name == "Subtract" and operands[0].traits & operands[1].traits & CLOCK:
        interval = run.record(Call(list(operands), {}), "<interval>", run.statement)
        interval.result = Object(kind, 0, operands)
        return interval.result
    if name not in _ARITHMETIC:
        return Object(kind, 0, operands)
    return fold(_ARITHMETIC[name], operands, run.guard, kind)


def text_of(run: Run, value: Value) -> Value:
    """What `str()` would be given: a device is replaced by its name."""

    if type(value) is not Device and type(value) is not Choice:
        return value

    def spell(arm: Value) -> Value:
        if type(arm) is not Device:
            return arm
        kind = arm.type
        return fold(lambda i: kind if i is None else f"{kind}:{i}", [arm.index], run.guard, "str")

    return each(value, run.guard, spell)


def _unknown(run: Run, node: cst.CSTNode) -> Value:
    return unknown()


def _keyword(run: Run, node: cst.Name) -> Value:
    return Const(_KEYWORDS[node.value], 0, run.place(node))


def _number(run: Run, node: cst.Integer | cst.Float) -> Value:
    try:
        number = int(node.value, 0) if type(node) is cst.Integer else float(node.value)
    except ValueError:
        return Object("number")
    return Const(number, 0, run.place(node))


def _string(run: Run, node: cst.SimpleString) -> Value:
    text = node.value
    if text[0] not in "'\"" or text[1] == text[0]:
        if "b" in node.prefix:
            return Object("bytes")
        text = node.raw_value
    else:
        text = text[1:-1]
    if "\\" in text and "r" not in node.prefix:
        text = text.replace("\\\n", "").replace("\\n", "\n").replace('\\"', '"')
    return Const(text, 0, run.place(node))


def _joined(run: Run, node: cst.CSTNode, parts: list[Value]) -> Value:
    joined = fold(lambda *texts: "".join(map(str, texts)), parts, run.guard, "str")
    for _, arm in arms(joined):
        if type(arm) is Const and arm.place is None:
            arm.place = run.place(node)
    return joined


def _concatenation(run: Run, node: cst.ConcatenatedString) -> Value:
    return _joined(run, node, [evaluate(run, node.left), evaluate(run, node.right)])


def _formatted(run: Run, node: cst.FormattedString) -> Value:
    parts: list[Value] = []
    for part in node.parts:
        if type(part) is cst.FormattedStringExpression:
            value = text_of(run, evaluate(run, part.expression))
            parts.append(Object("str", 0, [value]) if part.format_spec else value)
        elif type(part) is cst.FormattedStringText:
            parts.append(Const(part.value))
    return _joined(run, node, parts)


def subscript_key(run: Run, node: cst.Subscript) -> Value:
    keys: list[Value] = []
    for element in node.slice:
        part: Any = element.slice
        if type(part) is cst.Slice:
            bounds = (part.lower, part.upper, part.step)
            keys.append(Seq("slice", [evaluate(run, x) if x else NONE for x in bounds]))
        else:
            keys.append(evaluate(run, part.value))
    return keys[0] if len(keys) == 1 else Seq("tuple", keys)


def _subscript(run: Run, node: cst.Subscript) -> Value:
    base = evaluate(run, node.value)
    return members.item(run, base, subscript_key(run, node), node)


def _call(run: Run, node: cst.Call) -> Value:
    callee = evaluate(run, node.func)
    call = Call([], {})
    for arg in node.args:
        value = evaluate(run, arg.value)
        if arg.keyword:
            call.keywords[arg.keyword.value] = value
        elif not (arg.star or call.more_args):
            call.args.append(value)
        elif arg.star == "**":
            spread = run.new_dict({}, [])
            members.merge(run, spread, value)
            call.keywords.update((str(key), entry) for key, entry in spread.entries.items())
            call.more_keywords |= bool(spread.rest)
            call.starred += (value,) * bool(spread.rest)
        elif arg.star:
            seq = iteration.elements(run, value, node)
            call.args += () if call.more_args else seq.items
            call.more_args |= bool(seq.rest)
            call.starred += (seq,) * call.more_args
        else:
            call.starred += (value,)
    return calls.call(run, callee, call, node)


def _sequence(run: Run, node: cst.Tuple | cst.List | cst.Set) -> Value:
    seq = run.new_seq(type(node).__name__.lower(), [], [])
    for element in node.elements:
        value = evaluate(run, element.value)
        if type(element) is cst.StarredElement:
            iteration.extend(run, seq, iteration.elements(run, value, element))
        elif seq.rest:
            run.extend(seq, value)
        else:
            seq.items.append(value)
            seq.traits |= value.traits
    seq.place = run.place(node)
    return seq


def _dict(run: Run, node: cst.Dict) -> Value:
    entries: dict[Hashable, Value] = {}
    made = run.new_dict(entries, [])
    for element in node.elements:
        if type(element) is cst.DictElement:
            members.set_item(run, made, evaluate(run, element.key), evaluate(run, element.value))
        else:
            members.merge(run, made, evaluate(run, element.value))
    made.place = run.place(node)
    return made


def _binary(run: Run, node: cst.BinaryOperation) -> Value:
    return arithmetic(run, node.operator, evaluate(run, node.left), evaluate(run, node.right))


def _unary(run: Run, node: cst.UnaryOperation) -> Value:
    if type(node.operator) is cst.Not:
        return boolean(~condition(run, node.expression))
    return arithmetic(run, node.operator, evaluate(run, node.expression))


def _boolean(run: Run, node: cst.BooleanOperation) -> Value:
    left = evaluate(run, node.left)
    holds = condition(run, node.left, left)
    goes_on = holds if type(node.operator) is cst.And else ~holds
    right = under(run, goes_on, node.right)
    if type(right) is Ref:
        condition(run, node.right, right)
    return _branches(run, goes_on, right, left)


def _conditional(run: Run, node: cst.IfExp) -> Value:
    holds = condition(run, node.test)
    return _branches(run, holds, under(run, holds, node.body), under(run, ~holds, node.orelse))


def _branches(run: Run, holds: Guard, yes: Value, no: Value) -> Value:
    return choose([arm for arm in ((holds, yes), (~holds, no)) if arm[0].meets(run.guard)])


def _comparison(run: Run, node: cst.Comparison) -> Value:
    left = evaluate(run, node.left)
    holds = ALWAYS
    for target in node.comparisons:
        right = evaluate(run, target.comparator)
        name, negated = _COMPARISONS[type(target.operator)]
        if type(left) is Ref and left.place and type(getattr(right, "value", None)) is bool:
            condition(run, node.left, left)
        is_elementwise = name not in ("is", "in")
        result = computed_from(run, (left, right), NO_GRAPH) if is_elementwise else None
        if result is None:
            result = members.contains(run, right, left) if name == "in" else None
            result = result or compare(name, left, right, run.guard)
            result = negate(result) if negated else result
        if len(node.comparisons) == 1:
            return result
        holds &= truth(result)
        left = right
    return boolean(holds)


def _walrus(run: Run, node: cst.NamedExpr) -> Value:
    value = evaluate(run, node.value)
    statements.assign(run, node.target, value)
    return value


def _lambda(run: Run, node: cst.Lambda) -> Value:
    return Function("<lambda>", run.place(node), run.scope, run.guard)


def _yield(run: Run, node: cst.Yield) -> Value:
    if isinstance(node.value, cst.From):
        yielded = iteration.elements(run, evaluate(run, node.value.item), node).contents
    else:
        yielded = [evaluate(run, node.value) if node.value else NONE]
    if run.scope.on_yield:
        for value in yielded:
            run.scope.on_yield(value)
    return unknown()


_EVALUATORS: dict[type[cst.CSTNode], Callable[[Run, Any], Value]] = {
    cst.Name: _keyword,
    cst.Integer: _number,
    cst.Float: _number,
    cst.SimpleString: _string,
    cst.ConcatenatedString: _concatenation,
    cst.FormattedString: _formatted,
    cst.Ellipsis: lambda run, node: Object(),
    cst.Subscript: _subscript,
    cst.Call: _call,
    cst.Tuple: _sequence,
    cst.List: _sequence,
    cst.Set: _sequence,
    cst.Dict: _dict,
    cst.BinaryOperation: _binary,
    cst.UnaryOperation: _unary,
    cst.BooleanOperation: _boolean,
    cst.IfExp: _conditional,
    cst.Comparison: _comparison,
    cst.NamedExpr: _walrus,
    cst.Lambda: _lambda,
    cst.Yield: _yield,
    cst.Await: lambda run, node: evaluate(run, node.expression),
    **dict.fromkeys(
        (cst.ListComp, cst.SetComp, cst.GeneratorExp, cst.DictComp),
        lambda run, node: loops.comprehension(run, node),
    ),
}
