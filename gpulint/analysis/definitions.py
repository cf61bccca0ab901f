"""The values that the project's own code defines: modules, classes and functions."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import TYPE_CHECKING, Literal

import libcst as cst

from gpulint.analysis.choices import choose
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.values import Ref, Value
from gpulint.syntax.outline import Outline, Piece
from gpulint.syntax.tree import Place

if TYPE_CHECKING:
    from gpulint.analysis.events import Context


class Lazy(Value):
    """A binding whose statement is parsed and run when the name is first read."""

    __slots__ = ("compute", "context", "guard", "result")

    def __init__(self, compute: Callable[[], Value], guard: Guard, context: Context) -> None:
        self.compute = compute
        self.guard = guard
        self.context = context
        self.result: Value | None = None
        self.traits = 0


class Rebound(Value):
    """A variable that is `new` where `guard` holds, and elsewhere since `born` still `old`."""

    __slots__ = ("_joined", "born", "depth", "guard", "new", "old")

    def __init__(self, guard: Guard, new: Value, born: Guard, old: Value) -> None:
        self.guard = guard
        self.new = new
        self.born = born
        self.old = old
        self.depth: int = old.depth + 1 if type(old) is Rebound else 0
        self._joined: Value | None = None
        self.traits = 0

    def joined(self) -> Value:
        if self._joined is None:
            old = self.old.joined() if type(self.old) is Rebound else self.old
            self._joined = choose(((self.guard, self.new), (self.born & ~self.guard, old)))
        return self._joined


class Scope:
    """The variables of a module, a class body or one call, and how its flow has ended so far.

    A value in `names` may be a Lazy or a Rebound, so it is read through `Run.settled`.
    """

    __slots__ = (
        *("born", "broken", "continued", "function", "module", "names", "on_yield", "owner"),
        *("parent", "receiver", "redirected", "returned", "returns"),
    )

    def __init__(self, module: Module, parent: Scope | None, born: Guard) -> None:
        self.module = module
        self.parent = parent
        self.born = born
        self.names: dict[Hashable, Value] = {}
        self.redirected: dict[str, Scope] = {}
        self.function: Function | None = None
        self.owner: Class | None = None
        self.receiver: Value | None = None
        self.returns: list[tuple[Guard, Value]] = []
        self.returned = self.broken = self.continued = NEVER
        self.on_yield: Callable[[Value], None] | None = None


class Module(Value):
    """`path` is the file, or the folder of a package without `__init__.py`.

    is_in_framework: it is in a large package, and not where the program starts.
    is_near: the program is a script that can have findings in it.
    """

    kind = "python module"

    def __init__(self, path: str, outline: Outline | None, born: Guard) -> None:
        self.path = path
        self.outline = outline
        self.scope = Scope(self, None, born)
        self.stars: list[Value] = []
        self.started = False
        self.is_in_framework = False
        self.is_near = True
        self.traits = 0


class Function(Value):
    """A `def` or lambda. One of a module or class has a `piece`, and is parsed when needed.

    `grad` is the autograd mode that a decorator sets. `hidden` says that an unknown decorator
    stands between it and its callers.
    """

    kind = "function"

    def __init__(self, name: str, where: Piece | Place, scope: Scope, born: Guard) -> None:
        self.name = name
        self.piece = where if isinstance(where, Piece) else None
        self.where = where
        self.owner = scope.owner if scope.function is None else None
        self.scope = scope.parent if self.owner and scope.parent else scope
        self.born = born
        self.style: Literal["plain", "static", "class", "property", "context"] = "plain"
        self.defaults: dict[str, Value] = {}
        self.grad: Value | None = None
        self.hidden = False
        self.traits = 0

    @property
    def place(self) -> Place:
        where = self.where
        return where.tree.place if isinstance(where, Piece) else where

    @property
    def node(self) -> cst.FunctionDef | cst.Lambda:
        return self.place.node  # type: ignore[return-value]

    @property
    def is_local(self) -> bool:
        """Whether it was defined inside a function."""
        return self.scope.function is not None

    def __repr__(self) -> str:
        return f"Function({self.name})"


class Partial(Value):
    """A callable with some arguments fixed; for a bound method, the `receiver`."""

    kind = "function"

    def __init__(
        self,
        callee: Value,
        receiver: Value | None,
        args: tuple[Value, ...] = (),
        keywords: dict[str, Value] | None = None,
    ) -> None:
        self.callee = callee
        self.receiver = receiver
        self.args = args
        self.keywords = keywords or {}
        self.traits = 0


class Class(Value):
    """`lineage` is the project's classes in lookup order, `libraries` the installed bases.

    It is `complete` if every base is one or the other. `record` is "dataclass" or "namedtuple".
    """

    kind = "class"

    def __init__(self, name: str, place: Place, piece: Piece | None, scope: Scope) -> None:
        self.name = name
        self.place = place
        self.piece = piece
        self.scope = scope
        self.lineage = [self]
        self.libraries: list[Ref] = []
        self.complete = True
        self.instance_kind = ""
        self.record = ""
        self.fields: list[str] = []
        self.words: frozenset[str] = frozenset()
        self.traits = 0

    @property
    def is_local(self) -> bool:
        return self.scope.parent is not None and self.scope.parent.function is not None

    def defines(self, name: str) -> bool:
        """Whether it or one of the project's base classes has this member."""
        return any(name in cls.scope.names for cls in self.lineage)

    def mentions(self, word: str) -> bool:
        return any(word in cls.words for cls in self.lineage)

    def __repr__(self) -> str:
        return f"Class({self.name})"
