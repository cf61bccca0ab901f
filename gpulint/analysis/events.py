"""What a program does, in the order in which it would do it."""

from __future__ import annotations

from bisect import bisect_left
from operator import attrgetter
from typing import NamedTuple, TypeVar

import libcst as cst

from gpulint.analysis.choices import with_default
from gpulint.analysis.definitions import Function
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.values import MISSING, NONE, Choice, Object, Value, unknown
from gpulint.findings import Span
from gpulint.syntax.tree import Place, Tree

E = TypeVar("E", bound="Event")
_INDEX = attrgetter("index")


class Context(NamedTuple):
    """What surrounds an event, through all its callers. Tuples start with the outermost.

    callers: the calls and imports in progress. managers: the values of open `with` blocks.
    catches: the names in the handlers of open `try` blocks; "BaseException" for a bare one.
    root: set if this runs in a function that nothing seen calls, so with unknown arguments.
    replica: the DataParallel wrapper whose model is running.
    process: the call that started the process in which this runs.
    """

    callers: tuple[Event, ...] = ()
    loops: tuple[Loop, ...] = ()
    managers: tuple[Value, ...] = ()
    catches: tuple[str, ...] = ()
    root: Function | None = None
    replica: Object | None = None
    process: Call | None = None

    def called_from(self, caller: Event) -> Context:
        return tuple.__new__(Context, ((*self.callers, caller), *self[1:]))


class Event:
    """One execution of a node. A loop's body runs once; a function runs once for each call.

    guard: when it happens. grad: whether autograd is on. statement: the innermost around it.
    index, end: `model.events[index + 1 : end]` happen inside it.
    """

    __slots__ = ("context", "end", "grad", "guard", "index", "name", "node", "statement", "tree")
    name: str
    tree: Tree
    node: cst.CSTNode
    statement: cst.CSTNode
    guard: Guard
    grad: Value
    context: Context
    index: int
    end: int

    @property
    def place(self) -> Place:
        return Place(self.tree, self.node)

    @property
    def span(self) -> Span:
        return self.place.span

    @property
    def path(self) -> str:
        return self.tree.source.path

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name} at row {self.span.start.row})"


class Call(Event):
    """`name` is a library's dotted path, ".method" for any method, or a function's own name.

    A callable with no name of its own, such as a model, is ".__call__", and its own receiver.
    `followed` says that the project's code behind it was analysed. `instance` is the object
    that a library's constructor initialises for a subclass. `device` is set if the call puts
    data on a device or selects one: a Device, a Choice of them, or something unknown.
    """

    __slots__ = (
        *("args", "callee", "followed", "instance", "keywords", "more_args", "more_keywords"),
        *("device", "receiver", "result", "starred"),
    )

    def __init__(
        self,
        args: list[Value],
        keywords: dict[str, Value],
        more_args: bool = False,
        more_keywords: bool = False,
    ) -> None:
        self.args = args
        self.keywords = keywords
        self.more_args = more_args
        self.more_keywords = more_keywords
        self.callee: Value = NONE
        self.receiver: Value | None = None
        self.instance: Object | None = None
        self.result: Value = NONE
        self.followed = False
        self.device: Value | None = None
        self.starred: tuple[Value, ...] = ()
        """What is behind `more_args` and `more_keywords`, with no known position or name."""

    def copy(self) -> Call:
        """The same arguments, for a call that is not recorded yet."""
        return Call(self.args, self.keywords, self.more_args, self.more_keywords)

    @property
    def inputs(self) -> list[Value]:
        return [*self.args, *self.keywords.values()] if self.keywords else self.args

    @property
    def is_discarded(self) -> bool:
        return type(self.statement) is cst.Expr and self.statement.value is self.node

    def given(self, position: int | None, keyword: str = "") -> Value:
        """The argument as far as it is seen: MISSING, or a Choice with such an arm, if not."""
        if position is not None and position < len(self.args):
            return self.args[position]
        return self.keywords.get(keyword, MISSING)

    def argument(self, position: int | None, keyword: str = "", default: Value = MISSING) -> Value:
        """The argument or its default; unknown if an unknown `*` or `**` may hold it."""
        value = self.given(position, keyword)
        if value is not MISSING and type(value) is not Choice:
            return value
        is_open = (keyword and self.more_keywords) or (position is not None and self.more_args)
        return with_default(value, unknown() if is_open else default, self.guard)

    def written(self, position: int | None, keyword: str = "") -> cst.Arg | None:
        """The argument as it is written in this call, if it is."""
        if type(self.node) is not cst.Call:
            return None
        by_position = len(self.args) == sum(not (a.keyword or a.star) for a in self.node.args)
        for index, arg in enumerate(self.node.args):
            if arg.keyword:
                if arg.keyword.value == keyword:
                    return arg
            elif index == position and by_position and not arg.star:
                return arg
        return None


class Store(Event):
    """An assignment to the variable, attribute or key `name`; `node` is the target.

    `owner` is None for a variable. `previous` is what an augmented assignment started from.
    """

    __slots__ = ("in_function", "is_global", "owner", "previous", "value")

    def __init__(self, owner: Value | None, value: Value, previous: Value | None = None) -> None:
        self.owner = owner
        self.value = value
        self.previous = previous
        self.is_global = self.in_function = False


class Read(Event):
    """The attribute `name` is read from an object of a kind that a library table watches."""

    __slots__ = ("owner",)

    def __init__(self, owner: Object) -> None:
        self.owner = owner


class Mention(Event):
    """A library's `dotted` path is used where no call shows it; `name` is "<mention>".

    That is an import inside a block, a decorator without arguments, or a private module's member.
    """

    __slots__ = ("dotted",)

    def __init__(self, dotted: str) -> None:
        self.dotted = dotted


class Branch(Event):
    """`node` is used as a condition. `name` is "if", or the path of an uncalled library name."""

    __slots__ = ("holds", "value")

    def __init__(self, value: Value, holds: Guard) -> None:
        self.value = value
        self.holds = holds


class Loop(Event):
    """A `for`, `while` or comprehension. `element` is what one pass gets.

    A short loop over known items is `unrolled`: its body runs once for each.
    """

    __slots__ = ("element", "iterable", "unrolled")

    def __init__(self, iterable: Value = NONE, element: Value = NONE) -> None:
        self.iterable = iterable
        self.element = element
        self.unrolled = False


class Iteration(Event):
    """`iter()` is called, however indirectly, on an object of the kind `name`."""

    __slots__ = ("iterable",)

    def __init__(self, iterable: Object) -> None:
        self.iterable = iterable


class With(Event):
    """One item of a `with` statement; `node` is its expression."""

    __slots__ = ("manager",)

    def __init__(self, manager: Value) -> None:
        self.manager = manager


class Jump(Event):
    """A "return", "break", "continue" or "raise"."""

    __slots__ = ("value",)

    def __init__(self, value: Value = NONE) -> None:
        self.value = value


class Load(Event):
    """The import of a project module that does something when it is imported."""

    __slots__ = ("module_path",)

    def __init__(self, module_path: str) -> None:
        self.module_path = module_path


def within(events: list[E], outer: Event) -> list[E]:
    """Those of some events, which are in order, that happen inside another."""
    first, end = (bisect_left(events, x, key=_INDEX) for x in (outer.index + 1, outer.end))
    return events[first:end]


def any_of(events: list[Call] | list[Event]) -> Guard:
    """When at least one of the events happens."""
    guard = NEVER
    for event in events:
        guard |= event.guard
    return guard
