"""Where a program shows that it is meant to run on the CPU too."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING, NamedTuple

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import whenever
from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.collectives import INIT
from gpulint.analysis.packages import is_in_framework
from gpulint.analysis.questions.devices import PROBES, cuda_arms, device_calls, device_stores
from gpulint.analysis.questions.protection import asks_about_hardware
from gpulint.analysis.values import Choice, Const, Value

if TYPE_CHECKING:
    from gpulint.analysis.model import Model

_SWITCH = re.compile(r"-*((use|no|disable|enable|force)[-_]?(cuda|cpu|gpu)|cuda|cpu)", re.I)


class Fallback(NamedTuple):
    """A device is chosen, or data is moved, and the GPU is used only if there is one.

    If there is a `switch`, that option decides instead of the machine.
    """

    event: Event
    switch: str = ""


def fallbacks(model: Model) -> list[Fallback]:
    """In order. Ask through `model.once`."""
    choices: list[tuple[Event, Value]] = [
        (call, call.device) for call in model.once(device_calls) if call.device and _is_move(call)
    ]
    if model.calls(*PROBES, "torch.cuda.device_count"):
        choices += [(store, store.value) for store in model.once(device_stores)]
    rejoined: dict[object, int] | None = None
    found = []
    for event, device in sorted(choices, key=lambda choice: choice[0].index):
        on_gpu = whenever(cuda_arms(device, event.guard))
        if not on_gpu & worlds.WITH_GPUS[1]:
            continue
        if on_gpu & worlds.NO_GPU:
            # A switch that moves only some data may be about memory.
            moved = getattr(event, "receiver", None)
            if moved is not None and (
                moved.kind in ("module", "wrapper") or type(device) is Choice
            ):
                found += [Fallback(event, switch) for switch in _switches(on_gpu)[:1]]
            continue
        rejoined = _last_common_events(model) if rejoined is None else rejoined
        if rejoined.get(event.context.root, -1) >= event.index:
            found.append(Fallback(event))
    return found


def fallback_for(model: Model, event: Event) -> Fallback | None:
    """A fallback of the run in which the event happens, preferably one in the event's file.

    One in another file's function, or in a framework, says nothing about what the script intends.
    """
    if _follows_nccl(model, event):
        return None
    fitting = [
        fallback
        for fallback in model.once(fallbacks)
        if (fallback.event.path in (event.path, model.outline.path) or _is_setting(model, fallback))
        and _same_run(fallback.event, event)
        and fallback.event.guard & event.guard.anywhere()
    ]
    return min(fitting, key=lambda x: (bool(x.switch), x.event.path != event.path), default=None)


def _is_setting(model: Model, fallback: Fallback) -> bool:
    is_in_function = isinstance(fallback.event.tree.root, cst.FunctionDef)
    return not (is_in_function or is_in_framework(model.project, fallback.event.path))


def _follows_nccl(model: Model, event: Event) -> bool:
    """NCCL refuses to start without a GPU, so such a machine never gets this far."""
    reaching = event.guard & worlds.NO_GPU & worlds.ALONE & worlds.MAIN
    return any(
        init.index < event.index
        and not init.context.catches
        and str(getattr(init.argument(0, "backend"), "value", "")).lower() == "nccl"
        and reaching.implies(init.guard)
        for init in model.calls(INIT)
    )


def _is_move(call: Call) -> bool:
    return not call.name.startswith("torch.cuda.") or call.name.endswith("Tensor")


def _switches(on_gpu: Guard) -> list[str]:
    options = [test.value for test in on_gpu.tests() if asks_about_hardware(test)]
    flags = [x.label for x in options if type(x) is Const and type(x.value) is bool]
    return [flag for flag in flags if _SWITCH.fullmatch(flag)]


def _last_common_events(model: Model) -> dict[object, int]:
    """How far machines with and without a GPU both get. A check that exits is no fallback."""
    last: dict[object, int] = {}
    for event in reversed(model.events):
        root, guard = event.context.root, event.guard
        if root not in last and guard.meets(worlds.NO_GPU) and guard.meets(worlds.ANY_GPU):
            last[root] = event.index
    return last


def _same_run(fallback: Event, event: Event) -> bool:
    """An unknown caller may check the machine, so its function needs a fallback of its own.

    That of its class's constructor counts.
    """
    first, second = fallback.context.root, event.context.root
    if first is second or first is None or second is None:
        return first is second
    made, used = fallback.context.callers[0], event.context.callers[0]
    cls = getattr(getattr(used, "receiver", None), "cls", None)
    return cls is not None and getattr(made, "callee", None) is cls
