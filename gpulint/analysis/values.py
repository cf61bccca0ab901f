"""What an expression may evaluate to."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

from gpulint.analysis.guards import ALWAYS, NEVER, Guard, union

if TYPE_CHECKING:
    from gpulint.analysis.definitions import Class
    from gpulint.analysis.events import Call, Loop
    from gpulint.syntax.tree import Place, Stretch

T = TypeVar("T")
V = TypeVar("V", bound="Value")

# Traits pass from a value to all that is computed from it.
OPAQUE = 1
"""Comes from code or a caller that analysis did not see."""
OPTION = 2
"""The user can choose it. A Const with this trait is the default."""
ENVIRONMENT = 4
RANK = 8
GPU_COUNT = 16
RANDOM = 32
CLOCK = 64
MACHINE = 128
"""A typical value, such as the number of processors."""

MAX_ITEMS = 1000
"""A longer sequence is not known item by item, so that doubling it costs nothing."""
_MAX_ARMS = 16
_MAX_MODELS = 4
_MAX_OPTIONAL = 4
_NO_ATTRS: Mapping[Any, Value] = {}


class Value:
    __slots__ = ("traits",)
    traits: int
    kind = ""


class Const(Value):
    """A number, string, boolean or None. `label` names the option or variable that gave it."""

    __slots__ = ("label", "memo", "place", "value")

    def __init__(
        self, value: Any, traits: int = 0, place: Place | Stretch | None = None, label: str = ""
    ) -> None:
        self.value = value
        self.traits = traits
        self.place = place
        self.label = label
        self.memo: dict[Hashable, Any] | None = None

    def __repr__(self) -> str:
        return f"Const({self.value!r})"


class Ref(Value):
    """Something in an installed package. `name` is its usual path, `written` the imported one.

    `place` is where it is named, for the few names in `tables.LOCATED_NAMES`.
    """

    __slots__ = ("name", "place", "written")

    def __init__(self, name: str, written: str, place: Place | None = None) -> None:
        self.name = name
        self.place = place
        self.written = written
        self.traits = 0

    def __repr__(self) -> str:
        return f"Ref({self.name})"


class Device(Value):
    """A `torch.device`. `index` is Const(None) for the current device."""

    __slots__ = ("index", "place", "type")
    kind = "device"

    def __init__(self, type: str, index: Value, place: Place | Stretch | None = None) -> None:
        self.type = type
        self.index = index
        self.place = place
        self.traits = index.traits

    def __repr__(self) -> str:
        return f"Device({self.type}, {self.index})"


class Object(Value):
    """Anything else, with an identity. Its `kind` is "" if nothing says what it is.

    call: what returned it. built: the call of the library's constructor, which for a project's
    subclass is `super().__init__`. sources: what it was computed from.
    owner, label: it is the attribute or item `label` of `owner`, or the parameter `label`.
    attrs: the attributes that were assigned. uses: the calls of it and of its methods.
    original: the object before `.to()` and the like, which is the same one if it is a module.
    deferred: its `__init__`, if that has not been needed yet.
    resume: runs a generator's body, and hands what it yields to a callback.
    """

    __slots__ = (
        *("attrs", "born", "built", "call", "cls", "deferred", "device", "kind", "label"),
        *("is_attribute", "memo", "original", "owner", "resume", "sources", "uses"),
    )

    def __init__(
        self,
        kind: str = "",
        traits: int = 0,
        sources: Iterable[Value] = (),
        call: Call | None = None,
    ) -> None:
        self.kind = kind
        self.sources = tuple(sources)
        for source in self.sources:
            traits |= source.traits
        self.traits = traits
        self.call = call
        self.built = call
        self.born = call.guard if call else ALWAYS
        self.cls: Class | None = None
        self.owner: Value | None = None
        self.label = ""
        self.is_attribute = False
        self.device: Value | None = None
        self.original = self
        self.attrs: Mapping[Any, Value] = _NO_ATTRS
        self.uses: Sequence[Call] = ()
        self.deferred: Callable[[], Value] | None = None
        self.resume: Callable[[Callable[[Value], None]], Value] | None = None
        self.memo: dict[Hashable, Any] | None = None

    @property
    def writable(self) -> dict[Any, Value]:
        """`attrs`, for assigning. Most objects never get any, nor `uses`, and so have no table."""
        if self.attrs is _NO_ATTRS:
            self.attrs = {}
        return self.attrs  # type: ignore[return-value]

    def add_use(self, call: Call) -> None:
        if isinstance(self.uses, list):
            self.uses.append(call)
        else:
            self.uses = [call]

    def __repr__(self) -> str:
        return f"Object({self.kind or '?'} {self.label or (self.call and self.call.name) or ''})"


class Seq(Value):
    """A list, tuple, set or iterator: known `items`, then any number of those in `rest`.

    If `rest` equals `optional`, each of those is there once, in order, where its guard holds.
    """

    __slots__ = ("born", "items", "kind", "loops", "memo", "optional", "place", "rest")

    def __init__(
        self, kind: str, items: Iterable[Value] = (), rest: Iterable[tuple[Guard, Value]] = ()
    ) -> None:
        self.kind = kind
        self.items = list(items)
        self.rest = list(rest)
        self.optional: list[tuple[Guard, Value]] = []
        traits = 0
        for value in self.items:
            traits |= value.traits
        for _, value in self.rest:
            traits |= value.traits
        self.traits = traits
        if len(self.items) + len(self.rest) > MAX_ITEMS:
            self.items, self.rest = self.items[:1], [(ALWAYS, Object("", self.traits | OPAQUE))]
        self.born = ALWAYS
        self.loops: tuple[Loop, ...] = ()
        self.place: Place | None = None
        self.memo: dict[Hashable, Any] | None = None

    @property
    def contents(self) -> list[Value]:
        return [*self.items, *(value for _, value in self.rest)] if self.rest else self.items

    def lengths(self, optional: int) -> dict[int, Guard]:
        """When it has each length, counting only so many of the optional items."""
        lengths = {len(self.items): ALWAYS}
        for present, _ in self.optional[:optional]:
            grown = {length: when & ~present for length, when in lengths.items()}
            for length, when in lengths.items():
                grown[length + 1] = grown.get(length + 1, NEVER) | (when & present)
            lengths = grown
        return lengths

    @property
    def is_countable(self) -> bool:
        """Whether it is a short list of constants that were each appended under a condition."""
        return (
            0 < len(self.rest) <= _MAX_OPTIONAL
            and self.rest == self.optional
            and all(type(value) is Const for _, value in self.rest)
        )

    def __repr__(self) -> str:
        return f"Seq({self.items}, {[value for _, value in self.rest]})"


class Dict(Value):
    """`rest` holds the values whose keys are unknown."""

    __slots__ = ("born", "entries", "memo", "place", "rest")
    kind = "dict"

    def __init__(self, entries: dict[Any, Value], rest: Iterable[Value] = ()) -> None:
        self.entries = entries
        self.rest = list(rest)
        self.traits = 0
        self.born = ALWAYS
        self.place: Place | None = None
        self.memo: dict[Hashable, Any] | None = None

    @property
    def contents(self) -> list[Value]:
        return [*self.entries.values(), *self.rest]

    def __repr__(self) -> str:
        return f"Dict({self.entries}, {self.rest})"


class Choice(Value):
    """One of several values, each with the guard under which it is the one."""

    __slots__ = ("arms",)

    def __init__(self, arms: list[tuple[Guard, Value]]) -> None:
        self.arms = arms
        traits = 0
        for _, value in arms:
            traits |= value.traits
        self.traits = traits

    def __repr__(self) -> str:
        return f"Choice({[value for _, value in self.arms]})"


class _Missing(Value):
    """An argument that was not given, or a key that is absent."""

    traits = 0


MISSING: Value = _Missing()
NONE, TRUE, FALSE = Const(None), Const(True), Const(False)


def traits_of(values: Iterable[Value]) -> int:
    traits = 0
    for value in values:
        traits |= value.traits
    return traits


def unknown(*sources: Value) -> Object:
    """A value that could be anything, even a check of the machine."""
    return Object("", OPAQUE, sources)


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


def memo_of(value: Const | Object | Seq | Dict) -> dict[Hashable, Any]:
    """Answers already given about a value, so that asking twice gives the same unknown."""
    if value.memo is None:
        value.memo = {}
    return value.memo


def kept_with_object(question: Callable[[V], T]) -> Callable[[V], T]:
    """The question is answered once for each Object."""

    @wraps(question)
    def ask(value: V) -> T:
        memo = memo_of(value) if isinstance(value, Object) else {}
        if question not in memo:
            memo[question] = question(value)
        answer: T = memo[question]
        return answer

    return ask


def parts(value: Value) -> Iterable[Value]:
    """The alternatives of a Choice, or the contents of a container."""
    if type(value) is Choice:
        return [arm for _, arm in value.arms]
    return value.contents if type(value) is Seq or type(value) is Dict else ()


def ancestry(value: Value, stop: Callable[[Object], bool] | None = None) -> Iterator[Value]:
    """The value and all that it was computed from, nearest first.

    An Object for which `stop` is true is given, but not its sources.
    """
    seen, pending = {value}, [value]
    for step in pending:
        yield step
        if type(step) is Object:
            earlier: Iterable[Value] = () if stop and stop(step) else step.sources
        elif type(step) is Const:
            continue
        else:
            earlier = (step.index,) if type(step) is Device else parts(step)
        for source in earlier:
            if source not in seen:
                seen.add(source)
                pending.append(source)
