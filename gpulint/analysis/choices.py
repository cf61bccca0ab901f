"""Reads and builds values that are one of several, each under its guard."""

from collections.abc import Callable, Iterable

from gpulint.analysis.guards import ALWAYS, NEVER, Guard, union
from gpulint.analysis.values import (
    FALSE,
    MISSING,
    OPAQUE,
    OPTION,
    TRUE,
    Choice,
    Const,
    Device,
    Object,
    Ref,
    Value,
    unknown,
)

_MAX_ARMS = 16
_MAX_MODELS = 4


def arms(value: Value, guard: Guard = ALWAYS) -> list[tuple[Guard, Value]]:
    """What the value can be where `guard` holds; the guards returned include it."""
    if type(value) is not Choice:
        return [(guard, value)] if guard.worlds else []
    return [(both, arm) for when, arm in value.arms if (both := when.both(guard)) is not NEVER]


def whenever(found: Iterable[tuple[Guard, Value]]) -> Guard:
    """When any of the arms holds. Unlike `union`, it is exact."""
    guard = NEVER
    for when, _ in found:
        guard |= when
    return guard


def alternatives(value: Value) -> list[Value]:
    """What the value can be, whenever that is."""
    return [arm for _, arm in value.arms] if type(value) is Choice else [value]


def objects(value: Value, guard: Guard = ALWAYS, *kinds: str) -> list[tuple[Guard, Object]]:
    """The arms that are Objects, of one of the kinds if any are given."""
    if type(value) is not Choice:
        is_wanted = type(value) is Object and (not kinds or value.kind in kinds)
        return [(guard, value)] if is_wanted and guard is not NEVER else []  # type: ignore[list-item]
    return [
        (both, arm)
        for when, arm in value.arms
        if type(arm) is Object and (not kinds or arm.kind in kinds)
        if (both := when.both(guard)) is not NEVER
    ]


def constants(value: Value, guard: Guard = ALWAYS) -> list[tuple[Guard, Const]]:
    return [(when, arm) for when, arm in arms(value, guard) if type(arm) is Const]


def narrow(value: Value, guard: Guard) -> Value:
    """The value without the arms that `guard` rules out."""
    if type(value) is not Choice:
        return value
    live = [arm for arm in value.arms if arm[0].meets(guard)]
    if len(live) == 1:
        return live[0][1]
    if not live:
        return unknown()
    return value if len(live) == len(value.arms) else Choice(live)


def choose(alternatives: Iterable[tuple[Guard, Value]]) -> Value:
    """The alternatives as one value; equal ones are merged."""
    merged: dict[object, tuple[Guard, Value]] = {}
    for guard, value in alternatives:
        if guard is NEVER:
            continue
        for when, arm in arms(value, guard) if type(value) is Choice else ((guard, value),):
            key: object = arm
            if type(arm) is Const and not arm.traits & OPTION:
                key = type(arm.value), arm.value, arm.traits
            elif type(arm) is Ref:
                key = arm.name
            elif type(arm) is Device and type(arm.index) is Const:
                key = arm.type, arm.index.value, arm.traits, arm.place
            earlier = merged.get(key)
            merged[key] = ((earlier[0] | when).simplified(), earlier[1]) if earlier else (when, arm)
    found = list(merged.values())
    if len(found) == 1:
        return found[0][1]
    if not found:
        return unknown()
    if len(found) > _MAX_MODELS:
        models = [arm for arm in found if arm[1].kind == "module"]
        if len(models) > _MAX_MODELS:
            found = [arm for arm in found if arm not in models] + _fewer(
                models, _MAX_MODELS, "module"
            )
    if len(found) > _MAX_ARMS:
        found = _fewer(found, _MAX_ARMS // 2, "")
    return Choice([(when.simplified(), arm) for when, arm in found])


def _fewer(found: list[tuple[Guard, Value]], count: int, kind: str) -> list[tuple[Guard, Value]]:
    """So many arms, of which the last is unknown. What the default options give survives."""
    found = sorted(found, key=lambda arm: (not arm[0].usual, bool(arm[1].traits & OPAQUE)))
    others = found[count - 1 :]
    rest = Object(kind, OPAQUE, [value for _, value in others])
    return [*found[: count - 1], (union(when for when, _ in others), rest)]


def either(guard: Guard, yes: Value, no: Value) -> Value:
    return choose(((guard, yes), (~guard, no)))


def boolean(guard: Guard) -> Value:
    guard = guard.simplified()
    if guard is ALWAYS or guard is NEVER:
        return TRUE if guard is ALWAYS else FALSE
    return Choice([(guard, TRUE), (guard.negated(), FALSE)])


def each(value: Value, guard: Guard, convert: Callable[[Value], Value]) -> Value:
    """`convert` applied to each arm that `guard` allows."""
    if type(value) is not Choice:
        return convert(value)
    return choose([(when, convert(arm)) for when, arm in value.arms if when.meets(guard)])


def with_default(value: Value, default: Value, guard: Guard) -> Value:
    """The value, with `default` wherever it is MISSING."""
    if type(value) is not Choice:
        return default if value is MISSING else value
    if MISSING not in alternatives(value):
        return value
    return each(value, guard, lambda arm: default if arm is MISSING else arm)
