"""What rules may ask about a program."""

from __future__ import annotations

import importlib
import pkgutil
import re
from collections import defaultdict
from collections.abc import Callable, Hashable
from functools import cache, cached_property, wraps
from operator import attrgetter
from typing import Any, TypeVar

import libcst as cst

from gpulint.analysis import libraries, worlds
from gpulint.analysis.events import Call, Event, Load, Store, within
from gpulint.analysis.interpreter import calls, classes, iteration, members, program
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.project import Project
from gpulint.analysis.relevance import Everything, Relevance
from gpulint.analysis.values import Object, Value, unknown
from gpulint.syntax.outline import Outline

E = TypeVar("E", bound=Event)
S = TypeVar("S")
T = TypeVar("T")
_UNDERSTOOD = ("torch.", "builtins.", "copy.")


@cache
def fill_tables() -> None:
    for module in pkgutil.iter_modules(libraries.__path__, f"{libraries.__name__}."):
        importlib.import_module(module.name)


def asked_once(question: Callable[[Model], T]) -> Callable[[Model], T]:
    """Every call of the question goes through `Model.once`."""
    return wraps(question)(lambda model: model.once(question))


class Model:
    """Everything that the program which starts in `outline` does, on every machine.

    Objects are seen as the program leaves them; events hold the values of their moment.
    """

    def __init__(self, project: Project, relevance: Relevance, outline: Outline) -> None:
        fill_tables()
        self.project = project
        self.relevance = relevance
        self.outline = outline
        self._run = run = Run(project, relevance, outline)
        program.walk_program(run)
        self.events = list(run.events)
        self.modules = run.modules
        named: dict[str, list[Event]] = defaultdict(list)
        for event in self.events:
            named[event.name].append(event)
        self._named = named
        self._at: dict[tuple[type[Event], tuple[str, ...]], dict[int, list[Any]]] = {}
        self._answers: dict[Hashable, Any] = {}

    def at(self, node: cst.CSTNode, kind: type[E], *names: str) -> list[E]:
        """Each execution of a node. With `names` only those of one of them, which is quicker."""
        if (key := (kind, names)) not in self._at:
            by_id = self._at[key] = defaultdict(list)  # a node's own hash is slow
            for event in self.named(kind, *names) if names else self.events:
                if isinstance(event, kind):
                    by_id[id(event.node)].append(event)
        return self._at[key].get(id(node), [])

    def named(self, kind: type[E], *names: str) -> list[E]:
        """The events of these names, in order."""
        named = self._named
        present = list(filter(named.__contains__, names))
        if not present:
            return []
        found = [x for name in present for x in named[name] if isinstance(x, kind)]
        return sorted(found, key=attrgetter("index")) if len(present) > 1 else found

    def during(self, outer: Event, kind: type[E], *names: str) -> list[E]:
        """The events of these names inside another, without a search through all."""
        found = (x for name in names for x in within(self._named.get(name, []), outer))
        return sorted((x for x in found if isinstance(x, kind)), key=attrgetter("index"))

    def calls(self, *names: str) -> list[Call]:
        return self.named(Call, *names)

    def stores(self, *names: str) -> list[Store]:
        return self.named(Store, *names)

    @cached_property
    def unseen_calls(self) -> list[Call]:
        """The calls that were not followed, other than of Python's and PyTorch's own functions."""
        names = [name for name in self._named if not name.startswith(_UNDERSTOOD)]
        return [call for call in self.calls(*names) if not call.followed]

    def names(self, pattern: str | re.Pattern[str]) -> list[str]:
        """The names of events that the regular expression matches as a whole."""
        return list(filter(re.compile(pattern).fullmatch, self._named))

    def inside(self, event: Event) -> list[Event]:
        """What happens during a call, a loop, a `with` block or an import."""
        return self._run.events[event.index + 1 : event.end]

    def has_known_order(self, event: Event) -> bool:
        """False at the top level of a module that was only walked once a name of it was needed."""
        if event.path == self.outline.path or isinstance(event.tree.root, cst.FunctionDef):
            return True
        importer = event.context.callers[-1] if event.context.callers else None
        return type(importer) is Load and importer.module_path == event.path

    def thorough(self) -> Model:
        """The same program with every call followed, for a fix that must know all effects."""
        return Model(self.project, Everything(self.project, ()), self.outline)

    def once(self, question: Callable[[Model], T]) -> T:
        """`question(self)`, worked out once for all the rules that ask."""
        if question not in self._answers:
            self._answers[question] = question(self)
        answer: T = self._answers[question]
        return answer

    def about(self, question: Callable[[Model, S], T], subject: S) -> T:
        """`once`, for a question about one event or value."""
        if (key := (question, subject)) not in self._answers:
            self._answers[key] = question(self, subject)
        answer: T = self._answers[key]
        return answer

    def attribute(self, owner: Value, name: str, at: Event) -> Value:
        """An attribute or method of a value, as code at that event would get it."""
        return self._aside(at, lambda run: members.attribute(run, owner, name, None))[0]

    def attributes(self, instance: Object, at: Event) -> dict[str, Value]:
        """All the attributes that were assigned, even if `__init__` had not been needed yet."""
        self._aside(at, lambda run: classes.complete(run, instance) or instance)  # type: ignore[func-returns-value]
        return {name: value for name, value in instance.attrs.items() if isinstance(name, str)}

    def suppose_call(
        self, callee: Value, args: list[Value], at: Event
    ) -> tuple[Value, list[Event]]:
        """The result and the events of a call that a library makes, such as a worker's."""
        return self._aside(at, lambda run: calls.call(run, callee, Call(args, {}, True), at.node))

    def look_inside(self, forward: Call) -> Value:
        """What a module's own `forward` returns for a call that was not worth following."""

        def enter(run: Run) -> Value:
            method = classes.own_method(run, forward.receiver or unknown(), "forward")
            call = run.record(forward.copy(), forward.name, forward.node)
            return calls.enter(run, method, call, forward.receiver) if method else unknown()

        return self._aside(forward, enter)[0]

    def suppose_iteration(self, iterable: Value, at: Event) -> tuple[Value, list[Event]]:
        """An element of the value, and the events of iterating it."""
        return self._aside(
            at, lambda run: iteration.one_of(iteration.elements(run, iterable, at.node))
        )

    def _aside(self, at: Event, work: Callable[[Run], Value]) -> tuple[Value, list[Event]]:
        run = self._run
        first, value = len(run.events), unknown()
        run.steps, run.relevance = 0, Everything(self.project, ())
        with run.detour(at.guard & worlds.MAIN, at.context._replace(loops=(), catches=())):
            run.tree, run.statement, run.grad = at.tree, at.statement, at.grad
            return (work(run) if run.guard else value), run.events[first:]
        return value, []
