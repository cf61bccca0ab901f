"""The ways in which a call's batch can be cut up for the replicas."""

from collections.abc import Iterator
from typing import NamedTuple

from gpulint.analysis import worlds
from gpulint.analysis.guards import NEVER, Guard, Test
from gpulint.analysis.model import Model
from gpulint.analysis.questions.batches import (
    Batch,
    batches,
    chunks,
    is_length_of,
    last_lengths,
    number,
    with_length,
)
from gpulint.analysis.questions.replicas import Pass
from gpulint.analysis.values import GPU_COUNT, OPTION, Const, ancestry, parts

_COMMON_MACHINES = worlds.WITH_GPUS[2] | worlds.WITH_GPUS[4]
_LONGEST_TRIED = 33


class Split(NamedTuple):
    """A batch of `length` meets that many `replicas`. `is_last` marks a short last batch."""

    guard: Guard
    batch: Batch
    length: int
    replicas: int
    is_last: bool

    @property
    def chunks(self) -> list[int]:
        return chunks(self.length, self.replicas)

    def happens(self, guard: Guard) -> bool:
        """Whether the guard can hold for it, given what the code checks about the batch."""
        guard &= self.guard
        is_default = bool(self.batch.size.traits & OPTION) and not self.is_last
        for test in guard.tests():
            if test.kind == "option":
                if is_default or (test.value and test.value.traits & GPU_COUNT):
                    guard &= test.holds if test.default else ~test.holds
            elif test.value is not None:
                guard = self._decided(guard, test)
            elif test.kind == "opaque" and is_default:
                # It stands for conditions too many to keep, as comparing an option with every
                # number of GPUs gives.
                guard = guard.regardless([test])
        return bool(guard)

    def _decided(self, guard: Guard, test: Test) -> Guard:
        assert test.value is not None
        size = self.batch.size
        if not any(
            is_length_of(step, self.batch) or (step is size and test.kind == "opaque")
            for step in ancestry(test.value, lambda step: step.kind in ("tensor", "loader"))
        ):
            return guard
        try:
            holds = with_length(test.value, self.batch, self.length, guard)
        except LookupError:
            return guard.regardless([test])
        return guard & (test.holds if holds else ~test.holds)


def splits(model: Model, found: Pass) -> Iterator[Split]:
    """Full batches come first. Machines with two and four GPUs stand for all, where they can."""
    if not found.is_seen or number(found.built.argument(3, "dim", Const(0))) != 0:
        return
    possible = NEVER
    for spread in found.spreads:
        possible |= spread.guard & found.guard
    machines = _COMMON_MACHINES if possible & _COMMON_MACHINES else possible.possible
    for batch in first_batches(found):
        # Code that was not seen decides between this loader and another.
        if not batch.guard.ignoring(found.guard.tests()).unprotected:
            continue
        full = [(batch.length, False)]
        short = [(n, True) for n in last_lengths(model, batch, found.call, _LONGEST_TRIED)]
        for length, is_last in (*full, *short):
            for spread in found.spreads:
                for gpus in worlds.WITH_GPUS.values():
                    guard = batch.guard & spread.guard & machines & gpus
                    if guard and length and length > 0 and (spread.replicas or 0) > 1:
                        yield Split(guard, batch, length, spread.replicas or 0, is_last)


def is_one_sample(found: Pass) -> bool:
    """Whether the batch always has one row, so that only the first replica runs."""
    known = first_batches(found) if number(found.built.argument(3, "dim", Const(0))) == 0 else []
    return bool(known) and all(x.length == 1 and not x.size.traits & OPTION for x in known)


def first_batches(found: Pass) -> list[Batch]:
    """Of the first argument with a known origin: all tensors of a call have one length."""
    for argument in (*found.call.inputs, *found.call.starred):
        for value in (argument, *parts(argument)):
            if known := batches(value, found.guard):
                return known
    return []
