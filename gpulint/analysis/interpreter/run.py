"""The state of one walk."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import libcst as cst

from gpulint.analysis.choices import alternatives, arms, choose, narrow
from gpulint.analysis.definitions import Function, Lazy, Module, Rebound, Scope
from gpulint.analysis.events import Context, Event
from gpulint.analysis.guards import ALWAYS, NEVER, Guard, TangledError
from gpulint.analysis.project import Project
from gpulint.analysis.relevance import Relevance
from gpulint.analysis.values import (
    MAX_ITEMS,
    MISSING,
    TRUE,
    Choice,
    Dict,
    Object,
    Seq,
    Value,
    unknown,
)
from gpulint.sources.source import SourceError
from gpulint.syntax.outline import Line, Outline
from gpulint.syntax.tree import Place, Tree

_MAX_PROVEN_PATHS = 4
_MAX_REBINDINGS = 16

E = TypeVar("E", bound=Event)


class Run:
    def __init__(self, project: Project, relevance: Relevance, outline: Outline) -> None:
        self.project = project
        self.relevance = relevance
        self.outline = outline
        self.entry = Module(outline.path, outline, ALWAYS)
        self.modules = {outline.path: self.entry}
        self.scope: Scope = self.entry.scope
        self.tree = Tree(outline.source, 0, "pass", [Line(0, 0, 0, 0)])
        self.statement = self.tree.root
        self.guard = ALWAYS
        self.grad: Value = TRUE
        self.context = Context()
        self.events: list[Event] = []
        self.environment = Dict({})
        self.raises = 0
        self.steps = 0
        """Statements walked since the budget was last renewed."""
        self.spent: dict[Hashable, int] = {}
        """Statements walked inside each function that was entered."""
        self.entries: Counter[Hashable] = Counter()
        self.active: set[Hashable] = set()
        self.remote_depth = 0
        """The calls in progress of a framework's functions; see `frameworks.is_remote`."""
        self.remote_steps = 0
        self.repeats = 1
        self.closures: list[Function] = []
        self.instances: list[Object] = []
        self.revealed: dict[Value, Value] = {}
        """What values have turned out to be since they were stored, such as a rank."""

    def record(self, event: E, name: str, node: cst.CSTNode) -> E:
        event.name = name
        event.node = node
        event.tree = self.tree
        event.statement = self.statement
        event.guard = self.guard
        event.grad = self.grad
        event.context = self.context
        event.index = index = len(self.events)
        event.end = index + 1
        self.events.append(event)
        return event

    def stop(self) -> None:
        """The path ends here with an exception or an exit."""
        self.raises += 1
        self.guard = NEVER

    def survive(self, before: Guard) -> None:
        """After a statement that may raise, where the guard was `before`."""
        scope = self.scope
        left = before & (scope.returned | scope.broken | scope.continued)
        self.guard = proven(before, self.guard | left) & ~left

    def place(self, node: cst.CSTNode) -> Place:
        return tuple.__new__(Place, (self.tree, node))  # twice as fast as Place()

    def assign(
        self, table: dict[Hashable, Value], key: Hashable, value: Value, born: Guard
    ) -> None:
        """Stores into something that has existed since `born`; other paths keep the old value."""
        guard = self.guard
        if guard is not born and (old := table.get(key)) is not None and not born.implies(guard):
            value = choose(((guard, value), (born & ~guard, self.forced(old))))
        table[key] = value

    def rebind(self, scope: Scope, name: str, value: Value) -> None:
        """`assign` for a variable. The paths are joined only if it is read where they meet."""
        guard, born, old = self.guard, scope.born, scope.names[name]
        if type(old) is Rebound and old.guard is guard:
            value = Rebound(guard, value, born, old.old)
        elif not born.implies(guard):
            is_deep = type(old) is Rebound and old.depth >= _MAX_REBINDINGS
            old = self.forced(old) if is_deep or type(old) is Lazy else old
            value = Rebound(guard, value, born, old)
        scope.names[name] = value

    def insert(self, target: Dict, key: Hashable, value: Value) -> None:
        """Like `assign`, but other paths know that the key is absent."""
        target.entries.setdefault(key, MISSING)
        self.assign(target.entries, key, value, target.born)

    def extend(self, target: Seq, value: Value) -> None:
        is_sure = target.loops is self.context.loops or (
            all(loop.unrolled or loop in target.loops for loop in self.context.loops)
        )
        has_room = not target.rest and len(target.items) < MAX_ITEMS
        if is_sure and has_room and target.born.implies(self.guard):
            target.items.append(value)
        elif len(target.rest) < 16:
            target.rest.append((self.guard, value))
            if is_sure and target.kind == "list":
                target.optional.append((self.guard, value))
        target.traits |= value.traits
        target.memo = None

    def new_seq(self, kind: str, items: list[Value], rest: list[tuple[Guard, Value]]) -> Seq:
        seq = Seq(kind, items, rest)
        seq.born, seq.loops = self.guard, self.context.loops
        return seq

    def new_dict(self, entries: dict[Any, Value], rest: list[Value]) -> Dict:
        made = Dict(entries, rest)
        made.born = self.guard
        return made

    def settled(self, value: Value) -> Value:
        """A stored value as it is here."""
        if type(value) is Rebound:
            value = value.new if self.guard.implies(value.guard) else value.joined()
        if type(value) is Lazy:
            value = value.result or self.forced(value)
        if self.revealed and not self.revealed.keys().isdisjoint(alternatives(value)):
            value = choose([(when, self.revealed.get(arm, arm)) for when, arm in arms(value)])
        return narrow(value, self.guard) if type(value) is Choice else value

    def forced(self, value: Value) -> Value:
        if type(value) is not Lazy:
            return value.joined() if type(value) is Rebound else value
        if value.result is None:
            value.result = unknown()  # what a cycle sees
            with self.detour(value.guard, value.context):
                value.result = value.compute()
        return value.result

    @contextmanager
    def detour(self, guard: Guard, context: Context) -> Iterator[None]:
        """Walks something else and comes back. Code that cannot be parsed ends the detour."""
        saved = self.scope, self.guard, self.grad, self.context, self.tree, self.statement
        self.guard, self.context, remote_depth = guard, context, self.remote_depth
        try:
            yield
        except (SourceError, TangledError, RecursionError):
            pass
        finally:
            self.scope, self.guard, self.grad, self.context, self.tree, self.statement = saved
            self.remote_depth = remote_depth


def proven(before: Guard, alive: Guard) -> Guard:
    """What code that did not raise has proven: only what concerns the machine is kept.

    Otherwise every line after `assert len(x)` would be in doubt, and every check of an option
    would make the guard larger.
    """
    if alive is before or not alive or before & alive.anywhere() is alive:
        return before
    if before.usual and not alive.usual:  # the user has to give these options
        return before & alive.possible
    checked = alive.quantify(option="keep", exception="some", opaque="some")
    return before & (checked if checked.paths <= _MAX_PROVEN_PATHS else checked.stand_in())
