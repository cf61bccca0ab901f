"""Devices, and what PyTorch says about the machine."""

from __future__ import annotations

import re

from gpulint.analysis import worlds
from gpulint.analysis.choices import boolean, choose, each
from gpulint.analysis.events import Call
from gpulint.analysis.interpreter.operators import combinations
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries.tables import attribute, function, matching, result
from gpulint.analysis.values import (
    GPU_COUNT,
    MISSING,
    NONE,
    OPAQUE,
    Const,
    Device,
    Object,
    Value,
    unknown,
)

CPU = Device("cpu", NONE)
_NAME = re.compile(r"(cpu|cuda|mps|xpu|xla|npu|meta)(?::(-?\d{1,9}))?")
_PREFIX = re.compile(r"cuda:(%[sdi]|\{\w*(:d)?\})?")
_NEED_A_GPU = (
    *("synchronize", "current_device", "get_device_name", "get_device_properties", "init"),
    *("get_device_capability", "Stream", "current_stream", "mem_get_info", "get_rng_state"),
    *("reset_peak_memory_stats", "reset_max_memory_allocated", "is_bf16_supported"),
)
SELECTORS = (
    *("torch.cuda.set_device", "torch.accelerator.set_device_index"),
    "torch.accelerator.set_device_idx",
)


def as_device(run: Run, value: Value) -> Value:
    """What a string, an index, a tensor or a device means where PyTorch expects a device."""
    return each(value, run.guard, device_named)


def device_named(value: Value) -> Value:
    if type(value) is Const and type(value.value) is int:
        return Device("cuda", value, value.place)
    if type(value) is Const and (match := _NAME.fullmatch(str(value.value))):
        index = Const(match[2] and int(match[2]), value.traits, value.place, value.label)
        return Device(match[1], index, value.place)
    if type(value) is Object and value.kind == "tensor":
        return value.device or unknown(value)
    if type(value) is Object and value.kind == "number":
        return Device("cuda", value)
    if type(value) is Object and value.kind == "str" and len(value.sources) == 2:
        prefix, number = value.sources
        if type(prefix) is Const and _PREFIX.fullmatch(str(prefix.value)):
            return Device("cuda", number, prefix.place)
    return value


def cuda_device(run: Run, call: Call, index: Value) -> Value:
    """The device that `.cuda(index)` and the functions of `torch.cuda` mean."""

    def convert(value: Value) -> Value:
        if value is MISSING or (type(value) is Const and value.value is None):
            return Device("cuda", NONE if value is MISSING else value, call.place)
        device = device_named(value)
        return Device("cuda", value, call.place) if type(device) is Object else device

    return each(index, run.guard, convert)


@function("torch.device")
def _device(run: Run, call: Call) -> Value:
    kind, index = call.argument(0, "type", unknown()), call.argument(1, "index")
    if index is MISSING:
        return as_device(run, kind)
    return choose(
        [
            (when, Device(k.value, i, call.place) if type(k) is Const else unknown(k, i))
            for when, (k, i) in combinations((kind, index), run.guard)
        ]
    )


@attribute("device", "type index")
def _device_part(run: Run, device: Value, name: str) -> Value:
    assert type(device) is Device
    if name == "index":
        return device.index
    return Const(device.type, device.traits if type(device.index) is Const else 0, device.place)


@function("torch.cuda.is_available", "torch.accelerator.is_available")
def _is_available(run: Run, call: Call) -> Value:
    return boolean(worlds.ANY_GPU)


@function("torch.cuda.device_count", "torch.accelerator.device_count")
def _count(run: Run, call: Call) -> Value:
    counts = worlds.WITH_GPUS.items()
    return run.settled(choose([(when, Const(n, GPU_COUNT, call.place)) for n, when in counts]))


@function(*SELECTORS, "torch.cuda.device", *(f"torch.cuda.{name}" for name in _NEED_A_GPU))
def _uses_gpu(run: Run, call: Call) -> Value:
    call.device = cuda_device(run, call, call.argument(0, "device"))
    return result(call, "number" if call.name.endswith("current_device") else "", OPAQUE)


@function("torch.set_default_tensor_type")
def _default_type(run: Run, call: Call) -> Value:
    call.device = device_of_type(run, call, call.argument(0))
    return NONE


def device_of_type(run: Run, call: Call, tensor_type: Value) -> Value:
    """For a class such as `torch.cuda.FloatTensor`, or its name."""

    def convert(value: Value) -> Value:
        name = str(value.value) if type(value) is Const else getattr(value, "name", "")
        if not name.endswith("Tensor"):
            return unknown(value)
        return Device("cuda", NONE, call.place) if ".cuda." in name else CPU

    return each(tensor_type, run.guard, convert)


@function("torch.set_default_device")
def _default_device(run: Run, call: Call) -> Value:
    call.device = as_device(run, call.argument(0, "device"))
    return NONE


@matching(r"torch\.(cuda|accelerator|backends|version|xpu|mps|_C)\.(?!amp|\w+Tensor$).*")
def _about_the_machine(run: Run, call: Call) -> Value:
    return result(call, "", OPAQUE)
