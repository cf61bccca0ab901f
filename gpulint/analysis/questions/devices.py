"""Which GPUs a program uses, when CUDA starts, and where a model is."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, constants, either, whenever
from gpulint.analysis.events import Call, Event, Store
from gpulint.analysis.guards import ALWAYS, NEVER, Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_devices import CPU, device_named
from gpulint.analysis.libraries.torch_modules import DATA_PARALLEL, DDP
from gpulint.analysis.values import (
    MISSING,
    Choice,
    Const,
    Device,
    Dict,
    Object,
    Seq,
    Value,
    parts,
    unknown,
)

if TYPE_CHECKING:
    from gpulint.analysis.model import Model

MASK = "CUDA_VISIBLE_DEVICES"
MOVES = (".to", ".cuda", ".cpu", ".type")
LOADS = ("torch.load", "torch.jit.load")
PROBES = ("torch.cuda.is_available", "torch.accelerator.is_available")
"""These make the driver read the mask, but create no context."""
_STARTERS = re.compile(r"torch\.(nn\.DataParallel|((cuda\.)?amp\.)?GradScaler)")
_ONLY_REMEMBER = ("torch.set_default_device", "torch.set_default_tensor_type")
_MAX_NESTING = 4


class MaskWrite(NamedTuple):
    """`value` is what the environment variable becomes; MISSING if it is removed."""

    event: Event
    value: Value


def cuda_arms(device: Value | None, guard: Guard = ALWAYS) -> list[tuple[Guard, Device]]:
    """Where a device, or a string or index that names one, is a GPU."""
    if device is None:
        return []
    return [
        (both, named)
        for when, arm in arms(device, guard)
        for both, named in arms(device_named(arm), when)
        if type(named) is Device and named.type == "cuda"
    ]


def cuda_devices(call: Call) -> list[tuple[Guard, Device]]:
    """The GPUs that a call selects or puts data on, also by `device_ids` or `map_location`.

    The guards include the call's own. DataParallel ignores its ids on a machine with no GPU.
    """
    if call.name in LOADS:
        location = call.argument(1, "map_location")
        targets = location.contents if type(location) is Dict else [location]
        return [arm for target in targets for arm in cuda_arms(target, call.guard)]
    if call.name not in (DATA_PARALLEL, DDP):
        return cuda_arms(call.device, call.guard)
    guard = call.guard & worlds.ANY_GPU if call.name == DATA_PARALLEL else call.guard
    found = []
    for when, ids in arms(call.argument(1, "device_ids"), guard):
        if type(ids) is Seq:
            rest = [x for x in ids.rest if ids.is_countable or type(x[1]) is not Const]
            for present, item in (*((ALWAYS, item) for item in ids.items), *rest):
                found += cuda_arms(item, when & present)
    return found + cuda_arms(call.argument(2, "output_device"), guard)


def known_indices(call: Call) -> list[tuple[Guard, Const]]:
    """The indices among `cuda_devices` that are known numbers, not "the current device"."""
    return [
        (both, index)
        for when, device in cuda_devices(call)
        for both, index in constants(highest(device.index), when)
        if type(index.value) is int and index.value >= 0
    ]


def highest(index: Value) -> Value:
    """The last number of a `range`, if the index counts through one."""
    call = index.call if type(index) is Object else None
    if call is None or call.name != "builtins.range" or len(call.args) not in (1, 2):
        return index
    stop = call.args[-1]
    if type(stop) is not Const or type(stop.value) is not int:
        return index
    return Const(stop.value - 1, stop.traits, stop.place, stop.label)


def device_calls(model: Model) -> list[Call]:
    """The calls that name any device, in order. Ask through `model.once`."""
    others = (*LOADS, DATA_PARALLEL, DDP)
    return [
        event
        for event in model.events
        if type(event) is Call and (event.device is not None or event.name in others)
    ]


def device_stores(model: Model) -> list[Store]:
    """The assignments of a device, or of a GPU's name. Ask through `model.once`."""
    return [e for e in model.events if type(e) is Store and _names_a_device(e.value)]


def _names_a_device(value: Value) -> bool:
    if type(value) is Choice:
        return any(_names_a_device(arm) for _, arm in value.arms)
    is_text = type(value) is Const and type(value.value) is str and value.value.startswith("cuda")
    return type(value) is Device or (is_text and type(device_named(value)) is Device)


def creates_context(call: Call) -> Guard:
    """When the call initialises CUDA in its process, which a forked child then cannot use."""
    guard = NEVER if call.name in _ONLY_REMEMBER else whenever(cuda_devices(call))
    return call.guard & worlds.ANY_GPU if call.name == DATA_PARALLEL else guard


def reads_mask(call: Call) -> Guard:
    """When the call fixes the set of visible GPUs for the rest of the process."""
    if call.name in PROBES or _STARTERS.fullmatch(call.name):
        return call.guard
    return creates_context(call)


def mask_readers(model: Model) -> list[tuple[Guard, Call]]:
    """Each call for which `reads_mask` can hold, in order. Ask through `model.once`."""
    starters = model.calls(*PROBES, *model.names(_STARTERS))
    calls = dict.fromkeys([*starters, *model.once(device_calls)])
    found = [(reads_mask(call), call) for call in sorted(calls, key=lambda call: call.index)]
    return [(guard, call) for guard, call in found if guard]


def environment_writes(model: Model, name: str) -> list[MaskWrite]:
    """Item assignment, `setdefault`, `update` and `putenv` of one variable, in order."""
    writes = [
        MaskWrite(store, store.value)
        for store in model.stores(name)
        if store.owner and made_by(store.owner) == "os.environ"
    ]
    for call in model.calls("os.putenv", "os.environ.setdefault", "os.environ.__setitem__"):
        if getattr(call.argument(0, "key"), "value", None) == name:
            writes.append(MaskWrite(call, call.argument(1, "value", unknown())))
    for call in model.calls("os.environ.update"):
        given = [arg.entries.get(name, MISSING) for arg in call.args if type(arg) is Dict]
        given.append(call.keywords.get(name, MISSING))
        writes += [MaskWrite(call, value) for value in given if value is not MISSING]
    return sorted(writes, key=lambda write: write.event.index)


def mask_writes(model: Model) -> list[MaskWrite]:
    """The writes of CUDA_VISIBLE_DEVICES. Ask through `model.once`."""
    return environment_writes(model, MASK)


def module_device(model: Model, module: Object, at: Event) -> Value:
    """Where a model or wrapper is when the event happens: Devices, or something unknown.

    Moves of its wrapper and of a model that holds it count too. It is unknown once it has been
    handed to code that was not followed.
    """
    inner = module.attrs.get("module") if module.kind == "wrapper" else None
    if type(inner) is Object:
        module = inner
    is_new = module.call is not None and (module.cls is not None or made_by(module)[:1] != ".")
    device = (module.call.device or CPU) if is_new and module.call else unknown()
    if module.kind != "module" or (module.cls and not module.cls.complete):
        device = unknown()
    start = module.call.index if module.call else -1
    for call, moved in model.once(_possible_moves).get(module.original, ()):
        if start < call.index < at.index:
            device = either(call.guard, moved, device)
    return device


def moves_of(model: Model, module: Object) -> list[Call]:
    """The calls that move a model, its wrapper or a model that holds it."""
    moves = model.once(_possible_moves).get(module.original, ())
    return [call for call, _ in moves if call.name in MOVES and call.device is not None]


def _possible_moves(model: Model) -> dict[Value, list[tuple[Call, Value]]]:
    """For each model, the calls that move it or hand it to unseen code, and where to."""
    held_by = cache(_held_by)
    moves = [
        (call, call.device, held_by(call.receiver, _MAX_NESTING))
        for call in model.calls(*MOVES)
        if call.device is not None and call.receiver and call.receiver.kind != "tensor"
    ]
    for call in model.unseen_calls:
        given = [x for x in call.inputs if x.kind != "tensor" and type(x) is not Const]
        if given and not (call.name in MOVES and call.device is not None):
            moves.append((call, unknown(), {x for value in given for x in held_by(value, 1)}))
    by_model = defaultdict(list)
    for call, device, held in sorted(moves, key=lambda move: move[0].index):
        for module in held:
            by_model[module].append((call, device))
    return by_model


def holds(outer: Value, module: Object, depth: int = _MAX_NESTING) -> bool:
    """Whether the value is the module, or a wrapper, model or container with it inside."""
    return module.original in _held_by(outer, depth)


def _held_by(outer: Value, depth: int) -> set[Value]:
    if type(outer) is Object and outer.kind not in ("module", "wrapper"):
        return {outer.original}
    level, seen = {outer}, {outer}
    for _ in range(depth):
        if not (level := set().union(*map(_inside, level)) - seen):
            break
        seen |= level
    return {value.original for value in seen if type(value) is Object}


def _inside(value: Value) -> Iterable[Value]:
    is_model = value.kind in ("module", "wrapper")
    return value.attrs.values() if type(value) is Object and is_model else parts(value)
