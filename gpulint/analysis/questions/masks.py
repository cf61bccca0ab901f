"""When CUDA_VISIBLE_DEVICES takes effect, and which indices it leaves."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import Guard
from gpulint.analysis.questions.devices import (
    PROBES,
    MaskWrite,
    cuda_devices,
    environment_writes,
    highest,
    mask_readers,
    mask_writes,
)
from gpulint.analysis.questions.protection import exposed
from gpulint.analysis.values import OPTION, RANK, Const, Device, Object, Value

if TYPE_CHECKING:
    from gpulint.analysis.model import Model


class Hidden(NamedTuple):
    """`device` is not among the `cards` that the mask leaves.

    With `option`, that option gives both, so every value but the first GPUs fails.
    """

    write: MaskWrite
    device: Device
    number: Value
    cards: list[str]
    option: str = ""


def readers_for(model: Model, event: Event) -> list[tuple[Guard, Call]]:
    """The calls, before or after the event, that fix the visible GPUs of the event's process."""
    switches = environment_writes(model, "PYTORCH_NVML_BASED_CUDA_CHECK")
    harmless_from = switches[0].event.index if switches else len(model.events)
    return [
        (guard, call)
        for guard, call in model.once(mask_readers)
        if shares_process(call, event) and not (call.name in PROBES and call.index > harmless_from)
    ]


def shares_process(earlier: Event, event: Event) -> bool:
    """What happens on import also precedes every child process and every unknown caller."""
    one, other = earlier.context, event.context
    if one.process is other.process and one.root is other.root:
        return True
    return one.process is None and one.root is None and bool(earlier.guard & worlds.REIMPORT)


def hidden_devices(model: Model, call: Call) -> list[Hidden]:
    """The GPUs of a call that the program's own mask hides."""
    writes = [
        write
        for write in model.once(mask_writes)
        if write.event.index < call.index and shares_process(write.event, call)
    ]
    devices = cuda_devices(call) if writes else []
    if not devices or not all(model.has_known_order(write.event) for write in writes):
        return []
    readers = readers_for(model, call)
    found, remaining = [], call.guard & worlds.MAIN
    for write in reversed(writes):
        guard = remaining & write.event.guard
        for when, reader in readers:
            if reader.index < write.event.index:
                guard &= ~when
        # `setdefault` yields to an earlier write.
        if write.event.name == "os.environ.setdefault" and write is not writes[0]:
            continue
        remaining &= ~guard
        for when, mask in arms(write.value, guard):
            for used, device in devices:
                for both, index in arms(highest(device.index), when & used):
                    found += _hidden(Hidden(write, device, index, []), mask, both)
    return found


def _hidden(use: Hidden, mask: Value, guard: Guard) -> list[Hidden]:
    index, given = use.number, use.write.event.guard
    if (index.traits | mask.traits) & RANK:
        return []
    if type(mask) is not Const or type(index) is not Const:
        chosen = _chosen(mask)
        is_reused = chosen is not None and chosen is _chosen(index)
        is_reached = is_reused and bool(exposed(guard & worlds.WITH_GPUS[1], given, "some"))
        return [use._replace(option=chosen.label)] if chosen and is_reached else []
    if type(mask.value) is not str or type(index.value or 0) is not int:
        return []
    cards = visible_cards(mask.value)
    guard &= worlds.lacking_gpu(len(cards))
    if mask.traits & index.traits & OPTION and mask.label == index.label != "" and cards:
        is_reached = index.value is not None and bool(exposed(guard & worlds.ANY_GPU, given))
        return [use._replace(cards=cards, option=mask.label)] if is_reached else []
    is_hidden = (index.value or 0) >= len(cards) and exposed(
        guard & worlds.ANY_GPU if cards else guard, given
    )
    return [use._replace(cards=cards)] if is_hidden else []


def _chosen(value: Value) -> Object | None:
    """The option without a default of which the value is only a conversion."""
    while type(value) is Object and value.traits & OPTION:
        if value.label and not value.is_attribute and value.owner is None:
            return value
        sources = [source for source in value.sources if source.traits & OPTION]
        converts = value.kind == "str" or (value.call and value.call.name == "builtins.int")
        if len(sources) != 1 or not converts:
            break
        value = sources[0]
    return None


def visible_cards(mask: str) -> list[str]:
    """CUDA reads the list up to its first entry that names no GPU."""
    cards = []
    for card in map(str.strip, mask.split(",")):
        if not (card[:1].isdigit() or card.startswith(("GPU-", "MIG-"))):
            break
        cards.append(card)
    return cards
