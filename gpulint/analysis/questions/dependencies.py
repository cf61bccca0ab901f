"""Which of a script's statements must run for a global to have its value."""

import re
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

from gpulint.analysis.choices import arms
from gpulint.analysis.definitions import Class, Function, Lazy
from gpulint.analysis.events import Call, Event, Store
from gpulint.analysis.model import Model
from gpulint.analysis.questions.effects import Effects, effects_of
from gpulint.analysis.questions.script import Script, Statement, script_of
from gpulint.analysis.values import Const, Device, Dict, Object, Seq, Value, parts
from gpulint.syntax.usage import Usage, root_of

_DYNAMIC = re.compile(r"(?<![\w.])(?:exec\(|globals\(\)(?:\.update|\[[^\]]*\]\s*=[^=]))")


class Dependencies:
    def __init__(self, model: Model) -> None:
        self.script: Script = model.once(script_of)
        self.statements = self.script.statements
        self.position = {statement: index for index, statement in enumerate(self.statements)}
        self.events: dict[Statement, list[Event]] = {s: [] for s in self.statements}
        self.model = model
        self.written_by_children: set[str] = set()
        for event in model.events:
            if not event.context.process and (statement := self.script.statement_of(event)):
                self.events[statement].append(event)
        self.effects = cache(self._effects)
        self.usage = cache(self._usage)
        self.objects_in = cache(self._objects_in)

    def _effects(self, statement: Statement) -> Effects:
        return effects_of(self.events[statement])

    def _usage(self, statement: Statement) -> Usage:
        """With what the functions that it calls do. A plain definition calls none."""
        return self.script.calling(statement.now)

    def inputs(self, statement: Statement) -> list[str]:
        """The paths whose values it takes from earlier statements."""
        now = statement.now
        own = [path for path in now.reads if root_of(path) in statement.flow.inherited]
        return sorted({*own, *self.script.called_through(now.names).reads})

    def _objects_in(self, name: str) -> set[Value]:
        """The changeable objects that a global holds, however deep."""
        pending = self._values(name)
        found: set[Value] = set()
        for value in pending:
            if value not in found and type(value) not in (Const, Device):
                found.add(value)
                pending += _members(value)
        return {value for value in found if type(value) in (Object, Seq, Dict)}

    def is_self_evident(self, statement: Statement) -> bool:
        """Whether it calls none of the project's code, and makes nothing that could change."""
        callees = [event.callee for event in self.events[statement] if type(event) is Call]
        return statement.is_definition or not (
            any(isinstance(callee, (Function, Class)) for callee in callees)
            or any(map(self.objects_in, statement.now.binds))
        )

    def writers(self, path: str, before: int) -> Iterator[tuple[Statement, bool]]:
        """The statements that give the path its value, last first, and whether they surely do."""
        name = root_of(path)
        if _is_imported(binders := self.script.binders.get(name, ())):
            yield from ((binder, True) for binder in binders if self.position[binder] < before)
            return
        for statement in reversed(self.statements[:before]):
            if name in statement.flow.replaced:
                yield statement, True
                return
            if self.surely_writes(statement, path):
                yield statement, True
            elif any(self._is_part(value, name) for value in self.effects(statement).touches):
                yield statement, False

    def surely_writes(self, statement: Statement, path: str) -> bool:
        name, _, field = path.partition(".")
        binders = self.script.binders.get(name, ())
        if statement.piece.kind in ("import", "text") or _is_imported(binders):
            return False
        # Naming a function that children run is not calling it, so there only events count.
        by_events = name in self.written_by_children
        usage = statement.now if by_events else self.usage(statement)
        if name in usage.binds or (by_events and self._stores(statement, name)):
            return True
        records = self._records(name) if field and not hasattr(dict, field) else []
        paths = [p for p in usage.changes if root_of(p) == name]
        return (
            any(p in (name, path) or not records for p in paths)
            or any(
                self._is_part(owner, name)
                and not (owner in records and key != field and key.isidentifier())
                for owner, key in self.effects(statement).changes
            )
            or bool(_DYNAMIC.search(statement.piece.code) and not statement.is_definition)
        )

    def _values(self, name: str) -> list[Value]:
        """All that the script assigns to a global, or the class that it defines."""
        path = self.script.outline.path
        stores = [s for s in self.model.named(Store, name) if s.is_global and s.path == path]
        last = _known([self.model.modules[path].scope.names.get(name)])
        return [*(store.value for store in stores), *(v for v in last if type(v) is Class)]

    def _records(self, name: str) -> list[Value]:
        """The global's values, if their fields are independent: setting one changes no other."""
        values = [arm for value in self._values(name) for _, arm in arms(value)]
        return values if all(map(_is_record, values)) else []

    def _stores(self, statement: Statement, name: str) -> bool:
        events = self.events[statement]
        return any(type(e) is Store and e.is_global and e.name == name for e in events)

    def _is_part(self, value: Value, name: str) -> bool:
        if isinstance(value, (Class, Function)):
            return value.name == name and self.script.owns(value)
        held = self.objects_in(name)
        for _, arm in arms(value) if held else ():
            step: Value | None = arm
            while step is not None:
                if step in held:
                    return True
                step = step.owner if type(step) is Object else None
        return False


def _members(value: Value) -> Iterable[Value]:
    if type(value) is Class:
        return _known(value.scope.names.values())
    return value.attrs.values() if type(value) is Object else parts(value)


def _known(bindings: Iterable[Value | None]) -> list[Value]:
    values = (value.result if type(value) is Lazy else value for value in bindings)
    return [value for value in values if value is not None]


def _is_record(value: Value) -> bool:
    if type(value) is Class:
        return not value.mentions("def")
    return type(value) is Dict or value.kind == "namespace"


def _is_imported(binders: Sequence[Statement]) -> bool:
    return bool(binders) and all(binder.piece.kind == "import" for binder in binders)
