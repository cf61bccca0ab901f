"""What the ranks of a job do alike, and what only some of them do.

Two ranks stand for all: the first and the second, on one machine with many GPUs.
"""

from __future__ import annotations

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.events import Branch, Call, Event, any_of
from gpulint.analysis.guards import ALWAYS, Guard
from gpulint.analysis.libraries.collectives import INIT
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.model import Model
from gpulint.analysis.values import RANK, Choice, Const, Value, ancestry

_MACHINE = worlds.FORKING & worlds.WITH_GPUS[max(worlds.GPU_COUNTS)]
RANKS = (_MACHINE & worlds.FIRST_RANK, _MACHINE & worlds.SECOND_RANK)
BOTH_RANKS = RANKS[0] | RANKS[1]
_NOT_SETTINGS = ("tensor", "module", "wrapper", "loader", "optimizer", "sampler")


def on_rank(guard: Guard, rank: int) -> Guard:
    """The outcomes of the tests for which the guard holds on that rank, in any world."""
    return guard.within(RANKS[rank])


def is_uniform(guard: Guard) -> bool:
    return on_rank(guard, 0) is on_rank(guard, 1)


def only_rank(guard: Guard) -> int | None:
    """The rank on which the guard can hold, if it never does on the other."""
    able = [rank for rank, world in enumerate(RANKS) if guard.possible & world]
    return able[0] if len(able) == 1 else None


def joins_before(model: Model, event: Event) -> list[Call]:
    """The calls by which this event's process has joined other ranks."""
    return [
        call
        for call in model.calls(INIT)
        if call.index < event.index and in_same_process(call, event) and _has_company(call)
    ]


def in_same_process(one: Event, other: Event) -> bool:
    return one.context.process is other.context.process and one.context.root is other.context.root


def precedes(one: Event, other: Event) -> bool:
    """Whether it happens earlier in the process; a constructor does, whoever calls the methods."""
    first, later = one.context.root, other.context.root
    is_constructor = first is not None and later is not None and first.name == "__init__"
    made = one.context.callers[0] if is_constructor else None
    is_own = later is not None and type(made) is Call and made.callee is later.owner
    return one.index < other.index and (in_same_process(one, other) or is_own)


def _has_company(join: Call) -> bool:
    def is_fixed(value: Value, number: int) -> bool:
        return type(value) is Const and value.value == number and not value.traits

    is_alone = is_fixed(join.argument(3, "world_size"), 1) or is_fixed(join.argument(4, "rank"), 0)
    return not is_alone


def in_job(model: Model, event: Event) -> Guard:
    """The outcomes of the tests for which two ranks run this event's program together.

    Where the program is not seen to start a process group, some other code is taken to do so.
    """
    joins = [call for call in model.calls(INIT) if in_same_process(call, event)]
    if not joins:
        return ALWAYS
    joined = any_of([call for call in joins if _has_company(call)])
    return on_rank(joined, 0) & on_rank(joined, 1)


def wrappers_before(model: Model, event: Event) -> list[Call]:
    """The DistributedDataParallel wrappers that ranks have built before they reach the event."""
    return [
        call
        for call in model.calls(DDP)
        if precedes(call, event) and call.guard & event.guard & in_job(model, call) & BOTH_RANKS
    ]


def may_vary_by_rank(value: Value, guard: Guard = ALWAYS) -> bool:
    """Whether the value is computed from a rank, or chosen by a test of one."""
    steps = [step for _, arm in arms(value, guard & BOTH_RANKS) for step in ancestry(arm)]
    return any(step.traits & RANK for step in steps) or not all(
        is_uniform(when)
        for step in (value, *steps)
        if type(step) is Choice
        for when, _ in step.arms
    )


def settings_behind(value: Value) -> list[Value]:
    """The value's ancestry without the insides of tensors and models, whose ranks are devices."""
    return list(ancestry(value, lambda step: step.kind in _NOT_SETTINGS or bool(step.device)))


def is_rank(value: Value) -> bool:
    """Whether this is where a rank comes from, as opposed to data that lies on a rank's GPU."""
    if not value.traits & RANK:
        return False
    return type(value) is Const or made_by(value) == "torch.distributed.get_rank"


def rank_test(model: Model, event: Event) -> Branch | None:
    """The latest condition that sends the ranks different ways before the event."""
    frames = event.context.callers
    for earlier in reversed(model.events[: event.index]):
        is_in_view = earlier.context.callers == frames[: len(earlier.context.callers)]
        if type(earlier) is Branch and is_in_view and only_rank(earlier.guard) is None:
            taken = earlier.guard & earlier.holds
            sides = only_rank(taken), only_rank(earlier.guard & ~earlier.holds)
            if sides != (None, None):
                return earlier
    return None
