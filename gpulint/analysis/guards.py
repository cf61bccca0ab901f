"""Conditions, as sets of the situations in which they hold.

A situation is a *world* (a machine and a process on it; see worlds.py) together with the outcome
of each *test* that analysis could not decide. A Guard is a decision diagram over the tests whose
leaves are bit sets of worlds, so `&`, `|` and `~` are exact and equal guards are one object.
"""

from __future__ import annotations

import itertools
from collections.abc import Container, Iterable
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from gpulint.analysis.values import Value

WORLD_COUNT = 72
_ALL_WORLDS = (1 << WORLD_COUNT) - 1
_MAX_BRANCHES = 10_000
_MAX_NODES = 24
_MAX_REMEMBERED = 40_000

TestKind = Literal["data", "option", "exception", "opaque"]
Quantifier = Literal["some", "every", "default", "keep"]


class TangledError(Exception):
    """The conditions of some code are too many to keep apart."""


class Test:
    """A condition that analysis cannot decide.

    data: depends on what is computed, and says nothing of the machine.
    option: the user chooses it; `default` is its outcome if they do not.
    exception: whether a `try` block failed.
    opaque: comes from code that was not seen, so it may be any check at all. One that
    `is_stand_in` replaces tests that were too many to keep.
    """

    __slots__ = ("default", "holds", "is_stand_in", "kind", "order", "value")
    _orders = itertools.count(1)

    def __init__(self, kind: TestKind, value: Value | None = None, default: bool = False) -> None:
        self.kind = kind
        self.value = value
        self.default = default
        self.is_stand_in = False
        self.order = next(self._orders)
        self.holds = self.branch(ALWAYS, NEVER)

    def branch(self, yes: Guard, no: Guard) -> Guard:
        if yes is no:
            return yes
        guard = _BRANCHES.get(key := (self, yes, no))
        if guard is None:
            if len(_BRANCHES) >= _most_branches:
                renew_budget()
                raise TangledError
            guard = _BRANCHES[key] = Guard()
            guard.test, guard.yes, guard.no = self, yes, no
            guard.worlds = yes.worlds | no.worlds
            guard.order = self.order
            guard.paths = yes.paths + no.paths
            guard.opposite = None
        return guard


class Guard:
    """True in a boolean context if there is any situation in which it holds.

    Guards are made by `in_worlds`, which gives a leaf, and by `Test.branch`.
    """

    __slots__ = ("no", "opposite", "order", "paths", "test", "worlds", "yes")
    worlds: int
    test: Test | None
    yes: Guard
    no: Guard
    order: int
    paths: int
    opposite: Guard | None

    def __bool__(self) -> bool:
        return self.worlds != 0

    def both(self, other: Guard) -> Guard:
        if other is ALWAYS or other is self:
            return self
        if self is ALWAYS:
            return other
        if not self.worlds & other.worlds:
            return NEVER
        if self.order < other.order:
            self, other = other, self
        test = self.test
        if test is None:
            return in_worlds(self.worlds & other.worlds)
        if other.test is None and self.worlds & other.worlds == self.worlds:
            return self
        both = _BOTH.get(key := (self, other))
        if both is None:
            yes, no = (other.yes, other.no) if other.test is test else (other, other)
            both = _BOTH[key] = test.branch(self.yes.both(yes), self.no.both(no))
        return both

    def negated(self) -> Guard:
        if self.opposite is None:
            if self.test is None:
                self.opposite = in_worlds(self.worlds ^ _ALL_WORLDS)
            else:
                self.opposite = self.test.branch(self.yes.negated(), self.no.negated())
            self.opposite.opposite = self
        return self.opposite

    def either(self, other: Guard) -> Guard:
        if other is NEVER or other is self or self is ALWAYS:
            return self
        if self is NEVER or other is ALWAYS:
            return other
        if self.order < other.order:
            self, other = other, self
        test = self.test
        if test is None:
            return in_worlds(self.worlds | other.worlds)
        either = _EITHER.get(key := (self, other))
        if either is None:
            yes, no = (other.yes, other.no) if other.test is test else (other, other)
            either = _EITHER[key] = test.branch(self.yes.either(yes), self.no.either(no))
        return either

    # The recursion uses the names, because Python calls a method faster than an operator.
    __and__, __or__, __invert__ = both, either, negated

    def meets(self, other: Guard) -> bool:
        """`bool(self & other)`, which mostly needs only one path of each."""
        if not self.worlds & other.worlds:
            return False
        if self.test is None or other.test is None or self is other:
            return True
        if self.order < other.order:
            self, other = other, self
        if (both := _BOTH.get(key := (self, other))) is not None:
            return both is not NEVER
        yes, no = (other.yes, other.no) if other.test is self.test else (other, other)
        if self.yes.meets(yes) or self.no.meets(no):
            return True
        _BOTH[key] = NEVER
        return False

    def implies(self, other: Guard) -> bool:
        return self is other or other is ALWAYS or not self.meets(other.negated())

    @property
    def possible(self) -> Guard:
        """The worlds in which it holds for some outcome of the tests."""
        return in_worlds(self.worlds)

    @property
    def usual(self) -> Guard:
        """The worlds in which it can hold when options keep their defaults and nothing raises."""
        return self.quantify(option="default", exception="default", opaque="some")

    @property
    def unprotected(self) -> Guard:
        """The worlds in which some options make it hold, whatever unseen code may check."""
        return self.quantify(option="some", exception="every", opaque="every")

    @property
    def certain(self) -> Guard:
        """The worlds in which it holds with default options, whatever unseen code may check."""
        return self.quantify(option="default", exception="every", opaque="every")

    def quantify(self, *, option: Quantifier, exception: Quantifier, opaque: Quantifier) -> Guard:
        """Removes tests; for a data test, either outcome will do."""
        test = self.test
        if test is None:
            return self
        key = self, option, exception, opaque
        result = _DERIVED.get(key)
        if result is None:
            yes = self.yes.quantify(option=option, exception=exception, opaque=opaque)
            no = self.no.quantify(option=option, exception=exception, opaque=opaque)
            kind = test.kind
            how = option if kind == "option" else opaque if kind == "opaque" else exception
            if kind == "data":
                result = yes.either(no)
            elif how == "keep":
                result = test.branch(yes, no)
            elif how == "default":
                result = yes if test.default else no
            else:
                result = yes.both(no) if how == "every" else yes.either(no)
            _DERIVED[key] = result
        return result

    def ignoring(self, tests: Container[Test]) -> Guard:
        """When it holds for some outcome of these tests."""
        done: dict[Guard, Guard] = {}

        def without(guard: Guard) -> Guard:
            if guard.test is not None and guard not in done:
                yes, no = without(guard.yes), without(guard.no)
                done[guard] = yes | no if guard.test in tests else guard.test.branch(yes, no)
            return done.get(guard, guard)

        return without(self)

    def regardless(self, tests: Container[Test]) -> Guard:
        """When it holds for every outcome of these tests."""
        return ~(~self).ignoring(tests)

    def anywhere(self) -> Guard:
        """The outcomes of the tests for which it holds in some world."""
        return self.within(ALWAYS)

    def simplified(self) -> Guard:
        """Itself or, if it is large, its stand-in.

        Without this, the options of a large program multiply into millions of situations.
        """
        if self.paths <= _MAX_NODES:
            return self
        simple = _DERIVED.get(self)
        if simple is None:
            is_large = len(self._nodes(_MAX_NODES)) > _MAX_NODES
            simple = _DERIVED[self] = self.stand_in() if is_large else self
        return simple

    def stand_in(self) -> Guard:
        """A guard with the same worlds, and with one opaque test for all of this one's."""
        if (key := (self, "stand-in")) not in _DERIVED:
            unusual = Test("option").branch(self.possible, self.usual)
            test = Test("opaque")
            test.is_stand_in = True
            _DERIVED[key] = test.branch(unusual, ~(~self).possible)
        return _DERIVED[key]

    def _nodes(self, enough: int | None = None) -> set[Guard]:
        """With `enough`, it stops once it has found more than so many."""
        seen, pending = {self}, [self]
        for guard in itertools.islice(pending, enough):
            for child in (guard.yes, guard.no):
                if child not in seen:
                    seen.add(child)
                    pending.append(child)
        return seen

    def within(self, worlds: Guard) -> Guard:
        """The outcomes of the tests for which it holds in one of these worlds, in any world."""
        if self.test is None:
            return ALWAYS if self.worlds & worlds.worlds else NEVER
        result = _DERIVED.get(key := (self, worlds.worlds))
        if result is None:
            result = self.test.branch(self.yes.within(worlds), self.no.within(worlds))
            _DERIVED[key] = result
        return result

    def tests(self) -> list[Test]:
        """The tests that it depends on, oldest first."""
        tests = {guard.test for guard in self._nodes() if guard.test}
        return sorted(tests, key=lambda test: test.order)


_LEAVES: dict[int, Guard] = {}
_BRANCHES: dict[tuple[Test, Guard, Guard], Guard] = {}
_BOTH: dict[tuple[Guard, Guard], Guard] = {}
_EITHER: dict[tuple[Guard, Guard], Guard] = {}
_DERIVED: dict[object, Guard] = {}
_most_branches = _MAX_BRANCHES


def in_worlds(worlds: int) -> Guard:
    leaf = _LEAVES.get(worlds)
    if leaf is None:
        leaf = _LEAVES[worlds] = Guard()
        leaf.test, leaf.yes, leaf.no = None, leaf, leaf
        leaf.worlds, leaf.order, leaf.paths, leaf.opposite = worlds, 0, 1, None
    return leaf


def renew_budget() -> None:
    """A function or a rule may make only so many guards, or it gets TangledError."""
    global _most_branches
    _most_branches = len(_BRANCHES) + _MAX_BRANCHES
    if len(_BOTH) > _MAX_REMEMBERED:  # These only save time, and are mostly of code that is done.
        _BOTH.clear()
        _EITHER.clear()


def forget_guards() -> None:
    """Frees the tables once a program is done.

    Guards that outlive it still combine exactly, but equal ones may then be two objects.
    """
    for guard in _BRANCHES.values():
        guard.opposite = None  # the only cycle, which would keep both alive
    for table in (_BRANCHES, _BOTH, _EITHER, _DERIVED):
        table.clear()
    renew_budget()


def union(guards: Iterable[Guard]) -> Guard:
    """When any of them holds, simplified along the way."""
    either = NEVER
    for guard in guards:
        either = either.either(guard.simplified()).simplified()
    return either


ALWAYS = in_worlds(_ALL_WORLDS)
NEVER = in_worlds(0)
