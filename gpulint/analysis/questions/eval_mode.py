"""Where models are switched between training and evaluation mode."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.model import Model, asked_once
from gpulint.analysis.questions.weights import (
    contains,
    known_models,
    layers_of,
    lineage_of,
    may_concern,
    networks,
)
from gpulint.analysis.values import (
    FALSE,
    NONE,
    TRUE,
    Object,
)

_WORTH_AN_INDEX = 100


class Switch(NamedTuple):
    """A call of `.train()` or `.eval()`; `evaluates` is when it selects evaluation."""

    call: Call
    evaluates: Guard


@asked_once
def switches(model: Model) -> list[Switch]:
    found = []
    for call in model.calls(".train", ".eval"):
        if call.receiver is None or call.receiver.kind not in ("module", "wrapper", ""):
            continue
        is_own = call.followed and call.receiver.kind == ""
        if not is_own and len(call.inputs) <= (call.name == ".train"):
            mode = call.argument(0, "mode", TRUE) if call.name == ".train" else FALSE
            is_restored = type(mode) is Object and mode.label == "training"
            found.append(Switch(call, NEVER if is_restored else call.guard & ~truth(mode)))
    return found


def switches_near(model: Model, used: list[Object]) -> list[Switch]:
    """In order, and with all those whose receivers may share layers with one of these models."""
    every = switches(model)
    if len(every) < _WORTH_AN_INDEX or not all(map(known_models, used)):
        return every
    by_part, unknown = model.once(_switches_by_part)
    parts = {part for network in used for known in known_models(network) for part in _parts(known)}
    return [every[i] for i in sorted(unknown.union(*filter(None, map(by_part.get, parts))))]


def _switches_by_part(model: Model) -> tuple[dict[Object | Event, set[int]], set[int]]:
    """Positions among all switches: by the parts of their models, and for unknown models."""
    by_part, unknown = defaultdict(set), set()
    for position, switch in enumerate(switches(model)):
        known = known_models(switch.call.receiver or NONE)
        if not known:
            unknown.add(position)
        for part in {part for network in known for part in _parts(network)}:
            by_part[part].add(position)
    return by_part, unknown


def _parts(network: Object) -> frozenset[Object | Event]:
    """Models that overlap have one of these in common."""
    return layers_of(network) | lineage_of(network)


def evaluation_mode(model: Model, forward: Call) -> list[tuple[Guard, Call]]:
    """The calls that left this model in evaluation mode, latest first, and where each did."""
    return model.about(_evaluation_mode, forward)


def _evaluation_mode(model: Model, forward: Call) -> list[tuple[Guard, Call]]:
    found, undecided = [], forward.guard
    used = networks(forward.receiver, forward.guard)
    for call, evaluates in reversed(switches_near(model, used)):
        is_earlier = call.index < forward.index and call.context.root is forward.context.root
        if undecided is NEVER:
            break
        if not (is_earlier and undecided.meets(call.guard)):
            continue
        switched = networks(call.receiver, call.guard)
        if any(contains(one, other) for one in switched for other in used):
            if undecided & evaluates:
                found.append((undecided & evaluates, call))
            undecided &= ~call.guard
        elif call.guard & ~evaluates and may_concern(call, used):
            undecided &= ~call.guard
    return found
