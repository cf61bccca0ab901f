"""Truth, comparison and arithmetic."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from itertools import product
from typing import Any

from gpulint.analysis.choices import boolean, choose
from gpulint.analysis.guards import ALWAYS, NEVER, Guard, Test, union
from gpulint.analysis.values import (
    FALSE,
    GPU_COUNT,
    MISSING,
    OPAQUE,
    OPTION,
    TRUE,
    Choice,
    Const,
    Device,
    Dict,
    Object,
    Ref,
    Seq,
    Value,
    memo_of,
    traits_of,
)

FOLDED_BY = "folded by"
"""In the memo of unknown text: the function that computes it from its sources."""
_MAX_COMBINATIONS = 64
_MAX_CONTAINERS = 100
_MAX_TEXT = 2000
_ERRORS = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError)
_WIDE_FIELD = re.compile(r"[%:][-+ #<>^=0]*[.]?(?:\d{4}|\*)")
_SIZED_KINDS = frozenset({"", "tensor", "array", "number", "str", "size", "bool", "ms tensor"})


def truth(value: Value) -> Guard:
    """When the value counts as true."""
    if type(value) is Const:
        if not value.traits & OPTION:
            return ALWAYS if value.value else NEVER
        return _undecided(value)
    if type(value) is Choice:
        if len(value.arms) == 2 and value.arms[0][1] is TRUE and value.arms[1][1] is FALSE:
            return value.arms[0][0]
        return union([when.both(truth(arm)) for when, arm in value.arms])
    if type(value) is Object:
        is_plain = value.kind in _SIZED_KINDS and value.cls is None
        return _undecided(value) if is_plain else ALWAYS
    if type(value) is Seq:
        if value.items and not value.traits & OPTION:
            return ALWAYS
        filled = NEVER if value.rest and not value.items else ALWAYS
        for when, _ in value.rest:
            filled |= when.possible
        return NEVER if value.kind == "tuple" and not value.contents else filled & _undecided(value)
    if type(value) is Dict:
        return _undecided(value)
    if type(value) is Ref and not value.name.startswith("torch.cuda."):
        return Test("opaque", value).holds
    return NEVER if value is MISSING else ALWAYS


def _undecided(value: Const | Object | Seq | Dict) -> Guard:
    memo = memo_of(value)
    if "truth" not in memo:
        if type(value) is Const:
            test = Test("option", value, bool(value.value))
        elif type(value) is Seq and value.traits & OPTION and not value.rest:
            test = Test("option", value, bool(value.items))
        else:
            is_opaque = value.traits & OPAQUE or type(value) is not Object
            test = Test("opaque" if is_opaque else "data", value)
        memo["truth"] = test.holds
    holds: Guard = memo["truth"]
    return holds


def negate(value: Value) -> Value:
    return boolean(~truth(value))


def literal(value: Value, budget: Iterator[int] | None = None) -> Any:
    """The Python value of a constant or a container of constants. Raises LookupError."""
    if type(value) is Const:
        return value.value
    budget = budget or iter(range(_MAX_CONTAINERS))
    if type(value) is Seq and not value.rest and next(budget, None) is not None:
        items = [literal(item, budget) for item in value.items]
        return tuple(items) if value.kind == "tuple" else items
    raise LookupError


def from_literal(data: Any, traits: int = 0, origin: Const | None = None) -> Value:
    if isinstance(data, (list, tuple)):
        items = [from_literal(item, traits, origin) for item in data[:64]]
        seq = Seq(type(data).__name__, items, [(ALWAYS, Object("", traits))] if data[64:] else ())
        seq.traits |= traits
        return seq
    if isinstance(data, str) and len(data) > _MAX_TEXT:
        return Object("str", traits)
    return Const(data, traits, origin.place, origin.label) if origin else Const(data, traits)


def combinations(values: Sequence[Value], guard: Guard) -> list[tuple[Guard, list[Value]]]:
    """Each way to pick one arm of every value; none if there are too many."""
    options = [value.arms if type(value) is Choice else [(ALWAYS, value)] for value in values]
    count = 1
    for option in options:
        count *= len(option)
    found = []
    for picked in product(*options) if count <= _MAX_COMBINATIONS else ():
        when = ALWAYS
        for arm_guard, _ in picked:
            when = when.both(arm_guard)
        if when.meets(guard):
            found.append((when, [arm for _, arm in picked]))
    return found


def fold(
    function: Callable[..., Any], values: Sequence[Value], guard: Guard, kind: str = ""
) -> Value:
    """Computes a pure function wherever its arguments are constants; elsewhere it is unknown."""

    def compute(picked: Sequence[Value]) -> Value | None:
        try:
            result = function(*[literal(value) for value in picked])
        except _ERRORS:
            return None
        origins = [value for value in picked if type(value) is Const and value.place]
        origins.sort(key=lambda origin: not origin.traits & OPTION)
        return from_literal(result, traits_of(picked), origins[0] if origins else None)

    types = set(map(type, values))
    if Object in types:
        return _unfolded(function, values, kind)
    if Seq in types:
        values = [_spread(value, guard) for value in values]
    if Choice not in map(type, values):
        return compute(values) or _unfolded(function, values, kind)
    results = [(when, compute(picked)) for when, picked in combinations(values, guard)]
    rest = _unfolded(function, values, kind)
    return choose([(when, result or rest) for when, result in results]) if results else rest


def _unfolded(function: Callable[..., Any], values: Sequence[Value], kind: str) -> Object:
    value = Object(kind, 0, values)
    if kind in ("str", "number") or (values and values[0].kind in ("str", "number")):
        value.memo = {FOLDED_BY: function}
    return value


def _spread(value: Value, guard: Guard) -> Value:
    """A short sequence with alternatives in it, as alternatives of sequences."""
    if type(value) is not Seq or value.rest or Choice not in map(type, value.items):
        return value
    ways = combinations(value.items, guard)
    return Choice([(when, Seq(value.kind, picked)) for when, picked in ways]) if ways else value


def bounded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses operands from which a huge number or text could grow."""

    def checked(left: Any, *others: Any) -> Any:
        numbers = [abs(x) for x in (left, *others) if isinstance(x, (int, float))]
        repeats = function is operator.mul and len(numbers) == 1
        grows = function in (operator.pow, operator.lshift, round) and any(
            abs(x) > 64 for x in others if x
        )
        is_wide = isinstance(left, str) and _WIDE_FIELD.search(left)
        if grows or is_wide or max(numbers, default=0) > (64 if repeats else 1e18):
            raise OverflowError
        return function(left, *others)

    return checked


def compare(name: str, left: Value, right: Value, guard: Guard) -> Value:
    """`name` is one of eq, is, in, lt and le: the others are their negations or mirror images."""
    if type(left) is not Choice and type(right) is not Choice:
        return _compare(name, left, right)
    ways = combinations((left, right), guard)
    if not ways:
        return Object("bool", OPAQUE, (left, right))
    # An option has few outcomes against the GPU counts, and the machines can share their tests.
    shared: dict[Hashable, Value] = {}
    holds = []
    for when, sides in ways:
        outcome = _compare(name, *sides)
        if type(outcome) is Const and outcome.traits & GPU_COUNT:
            outcome = shared.setdefault((outcome.value, outcome.traits, outcome.label), outcome)
        holds.append(when & truth(outcome))
    return boolean(union(holds))


_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "eq": operator.eq,
    "is": lambda left, right: type(left) is type(right) and left == right,
    "in": lambda left, right: left in right,
    "lt": operator.lt,
    "le": operator.le,
}


def _compare(name: str, left: Value, right: Value) -> Value:
    if type(right) is Device and type(left) is Device:
        return _compare(name, left.index, right.index) if left.type == right.type else FALSE
    if name == "in" and type(right) is Dict and type(left) is Const and not left.traits & OPTION:
        entry = right.entries.get(left.value)
        if entry is not None:
            arms = entry.arms if type(entry) is Choice else [(ALWAYS, entry)]
            return choose([(when, FALSE if arm is MISSING else TRUE) for when, arm in arms])
    if name in ("is", "eq") and (verdict := _identical(left, right) or _identical(right, left)):
        return verdict
    subject, other = (right, left) if type(left) is Const and not left.traits else (left, right)
    key: Hashable = (name, subject is left, other)
    try:
        key = (name if name != "is" else "eq", subject is left, repr(literal(other)), other.traits)
        result: Value = Const(_COMPARISONS[name](literal(left), literal(right)))
        if not (left.traits | right.traits) & OPTION:
            return result
        result.traits = left.traits | right.traits
    except _ERRORS:
        is_clear = all(type(x) in (Const, Object) for x in (left, right)) or name == "in"
        result = Object("bool", 0 if is_clear else OPAQUE, (left, right))
        result.memo = {FOLDED_BY: _COMPARISONS[name]}
    if type(result) is Const and type(subject) is Const:
        result.label, result.place = subject.label, subject.place
    if isinstance(subject, (Const, Object)) and (other.traits == 0 or type(other) is Object):
        result = memo_of(subject).setdefault(key, result)
    return result


def _identical(value: Value, other: Value) -> Value | None:
    """Decides a comparison with None, or of a device with text, from the kinds alone."""
    if type(other) is not Const or other.traits & OPTION:
        return None
    if type(value) is Device:
        return FALSE
    is_something = value.kind != "" or (type(value) is Object and value.cls is not None)
    return FALSE if other.value is None and is_something else None
