"""Decides which statements stay outside the guard: those that an import of the script needs."""

import re
from collections.abc import Iterable
from functools import cache, cached_property, partial
from itertools import takewhile

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.definitions import Class, Function
from gpulint.analysis.events import Event
from gpulint.analysis.importers import names_imported_from
from gpulint.analysis.model import Model
from gpulint.analysis.questions.cargo import pickled
from gpulint.analysis.questions.dependencies import Dependencies
from gpulint.analysis.questions.script import Statement
from gpulint.analysis.questions.workers import Start, all_starts, exits_in_children, possible_starts
from gpulint.analysis.relevance import is_main_guard
from gpulint.analysis.values import Object, Value
from gpulint.syntax.tree import Place
from gpulint.syntax.usage import root_of
from gpulint_rules.workers.main_guard.habits import belongs_outside, is_preamble, set_up_elsewhere
from gpulint_rules.workers.main_guard.output import final_move, output_of

_ORDERS_A_SET = re.compile(r"\b(?:(?:enumerate|list|tuple|zip)\(\s*|\bfor\b.*\bin\s+)set\(")
_ACTS = re.compile(r"\b(?:print|open|rand\w*|shuffle|choice|seed|cuda|to|append|update)[(.]")
_DATASET_METHODS = frozenset({"__getitem__", "__iter__"})
_WELCOME = ""
"""The reader of a value that nobody needs, but that a person would leave outside."""


class Obstacle(Exception):
    """Its text completes a sentence about the statement."""

    def __init__(self, statement: Statement, why: str) -> None:
        super().__init__(why)
        self.statement = statement


class Plan(Dependencies):
    """`outside` keeps its indentation, `dropped` is deleted, and all else is guarded.

    With `first`, its statement must be guarded, and those before it are `untouched`.
    The plan `is_delicate` if it rests on effects that a gated model may not have seen.
    """

    def __init__(self, model: Model, first: Event | None) -> None:
        super().__init__(model)
        self.outside: set[Statement] = set()
        self.output = cache(partial(output_of, self))
        self.is_delicate = any(map(_has_busy_body, self.statements))
        self.obstacle: Obstacle | None = None
        self.dropped = self._statements_of(exits_in_children(model))
        forced = self._statements_of([first] if first else [])
        self.untouched = self.statements[: self.position[forced[0]]] if forced else []
        starts = model.once(all_starts)
        unguarded = (s.event for s in starts if s.guard & worlds.REIMPORT and s.imports_script)
        self._must_guard = [*self._statements_of(unguarded), *forced, *self.dropped]
        self._needed: set[str] = set()
        self._too_late: dict[Statement, str] = {}
        try:
            self._keep_for_children(model.once(possible_starts), starts)
            self._keep_for_importers()
        except Obstacle as obstacle:
            self.obstacle = obstacle
        self.outside.update(self.untouched)
        self._keep_set_up_elsewhere(model.once(possible_starts))
        welcome = dict.fromkeys(s for s in self.statements if belongs_outside(self, s))
        preamble = takewhile(lambda s: s in welcome or is_preamble(s), self.statements)
        for statement in (*preamble, *welcome):
            self._keep_if_harmless(statement)
        self.outside -= {s for s in self.statements if is_main_guard(s.piece)}
        self._place_remarks()

    def after(self, statement: Statement) -> list[Statement]:
        return self.statements[self.position[statement] + 1 :]

    def is_quietened(self, statement: Statement) -> bool:
        """Whether it stays outside, but with its output kept from workers."""
        if statement not in self.outside or statement in self.untouched:
            return False
        output = self.output(statement)
        return statement.piece.kind != "import" and bool(output.guardable or output.is_muted)

    def unneeded_move(self, statement: Statement) -> tuple[str, Place] | None:
        """Of a model that workers build only for the random numbers that this draws."""
        is_unread = self._needed.isdisjoint(statement.now.binds) and statement not in self.untouched
        return final_move(self, statement) if is_unread and statement not in self.muted else None

    @cached_property
    def muted(self) -> list[Statement]:
        return [s for s in self.statements if self.is_quietened(s) and self.output(s).is_muted]

    def _place_remarks(self) -> None:
        """A string that stands alone is a comment on the next statement, and goes with it."""
        is_outside = True
        for statement in reversed(self.statements[1:]):
            if statement.piece.kind != "text":
                is_outside = statement in self.outside
            elif is_outside:
                self.outside.add(statement)
            else:
                self.outside.discard(statement)

    def _statements_of(self, events: Iterable[Event]) -> list[Statement]:
        return [s for s in dict.fromkeys(map(self.script.statement_of, events)) if s is not None]

    def _keep_for_children(self, starts: list[Start], seen: list[Start]) -> None:
        """A forked child saw the globals of its moment, a spawned one what an import leaves."""
        reads: dict[tuple[str, int], None] = {}
        for start in starts:
            starter = self.script.statement_of(start.event) if start in seen else None
            moment = self.position[starter] if starter else len(self.statements)
            reads.update(dict.fromkeys((path, moment) for path in self._read_by_children(start)))
        for path, moment in reads:
            late = [s for s in self.statements[moment:] if self.surely_writes(s, path)]
            self._too_late.update(dict.fromkeys(late, path))
            if late and late[0] is self.statements[moment] and not is_main_guard(late[0].piece):
                raise Obstacle(late[0], f"starts workers, and changes `{path}`, which they read")
        for path, moment in reads:
            self._keep_value(path, moment, "workers read")

    def _sent(self, start: Start) -> list[Function | Class]:
        values = pickled(self.model, start.cargo, start.event, surely=False)
        return [value for value in values if isinstance(value, (Function, Class))]

    def _keep_set_up_elsewhere(self, starts: list[Start]) -> None:
        """What sets a global that a dataset of another module mentions stays, even if it prints."""
        words: set[str] = set()
        for value in (value for start in starts for value in self._sent(start)):
            if value.piece and not self.script.owns(value):
                words |= value.piece.words
        for statement in self.statements if words else ():
            if not is_main_guard(statement.piece) and words & set_up_elsewhere(self, statement):
                self._keep_if_harmless(statement, "workers read")

    def _read_by_children(self, start: Start) -> list[str]:
        sent = [v.name for v in self._sent(start) if self.script.owns(v) and not v.is_local]
        usage = self.script.run_by_children(self.model, start, surely=False)
        if start.loader and _is_unknown(start.loader.option("dataset")):
            candidates = [s.piece for s in self.statements if s.piece.kind == "class"]
            datasets = [piece.name for piece in candidates if piece.words & _DATASET_METHODS]
            usage.absorb(self.script.called_through(datasets))
            sent += datasets
        written = usage.binds | {root_of(path) for path in usage.changes}
        self.written_by_children |= written
        self.is_delicate |= bool(written)
        return sorted({*sent, *usage.reads})

    def _keep_for_importers(self) -> None:
        names = names_imported_from(self.model.project, self.script.outline.path)
        if names is None:
            return
        names &= self.script.binders.keys()
        if not names and self._must_guard:
            raise Obstacle(self._must_guard[0], "is what another file imports this one for")
        for path in sorted({*names, *self.script.called_through(names).reads}):
            self._keep_value(path, len(self.statements), "another file imports")

    def _keep_if_harmless(self, statement: Statement, reader: str = _WELCOME) -> None:
        kept = set(self.outside) if statement.now.reads else self.outside - {statement}
        try:
            self._keep(statement, "", reader)
        except Obstacle:
            self.outside = kept

    def _keep_value(self, path: str, before: int, reader: str) -> None:
        self._needed.add(root_of(path))
        for writer, surely in self.writers(path, before):
            if is_main_guard(writer.piece):
                continue
            if surely:
                self._keep(writer, f"`{path}`", reader)
            else:
                self._keep_if_harmless(writer)

    def _keep(self, statement: Statement, value: str, reader: str) -> None:
        """Keeps a statement that sets `value` for `reader`, and all that it needs in turn."""
        if statement in self.outside:
            return
        role = f"sets {value}, which {reader}"
        self._refuse(statement, role, is_needed=reader != _WELCOME)
        self.outside.add(statement)
        if statement.piece.kind == "import":
            return
        self.is_delicate |= reader != _WELCOME and not self.is_self_evident(statement)
        for path in self.inputs(statement):
            self._keep_value(path, self.position[statement], reader)
        for library in sorted(self.effects(statement).draws - self.effects(statement).seeds):
            if not self._keep_random_state(statement, library, reader):
                raise Obstacle(statement, f"{role}, from random numbers with no seed")

    def _refuse(self, statement: Statement, role: str, *, is_needed: bool) -> None:
        if statement in self._must_guard:
            raise Obstacle(statement, f"must be guarded, but it {role}")
        if statement in self._too_late:
            path = self._too_late[statement]
            raise Obstacle(statement, f"changes `{path}` after workers that read it have started")
        if statement.piece.kind == "import":
            return
        effects = self.effects(statement)
        has_set_order = not statement.is_definition and _ORDERS_A_SET.search(statement.piece.code)
        if effects.unrepeatable or has_set_order:
            raise Obstacle(statement, f"{role}, and would give each worker another value")
        if (effects.is_visible and not is_needed) or self.output(statement).repeats_writes:
            raise Obstacle(statement, f"{role}, and would write again in each worker")

    def _keep_random_state(self, statement: Statement, library: str, reader: str) -> bool:
        """A worker repeats a draw only if it repeats the seed and every draw since."""
        self.is_delicate = True
        for earlier in reversed(self.statements[: self.position[statement]]):
            effects = self.effects(earlier)
            if library in effects.seeds | effects.draws:
                self._keep(earlier, "the random state", reader)
                return True
            if effects.may_draw:
                self._keep_if_harmless(earlier)
        return False


def _has_busy_body(statement: Statement) -> bool:
    """A gated model runs a class body only as far as it is read."""
    members = (m for m in statement.piece.members if m.kind in ("other", "assignment"))
    return any(_ACTS.search(member.code) for member in members)


def _is_unknown(dataset: Value) -> bool:
    return any(type(arm) is Object and not (arm.cls or arm.kind) for _, arm in arms(dataset))
