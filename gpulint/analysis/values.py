"""What an expression may evaluate to."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any, TypeVar

from gpulint.analysis.guards import ALWAYS, NEVER, Guard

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
