"""The calls that every rank has to make, and what becomes of a call's result."""

from __future__ import annotations

import re
from typing import NamedTuple

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.libraries.collectives import COLLECTIVES, FSDP, parameter
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.model import Model, asked_once
from gpulint.analysis.questions import autograd
from gpulint.analysis.values import FALSE, NONE, TRUE, Const, Object, Value, ancestry

_NEW_GROUP = "torch.distributed.new_group"
# Calls that communicate inside: the operation, and the keywords that may limit who takes part.
_FUNCTIONS = {
    DDP: ("DistributedDataParallel()", ("process_group", "device_mesh", "init_sync")),
    FSDP: ("FullyShardedDataParallel()", ("process_group", "device_mesh")),
    _NEW_GROUP: ("new_group()", ("use_local_synchronization",)),
    "torch.distributed.checkpoint.save": ("checkpoint.save()", ("process_group", "no_dist")),
    "torch.distributed.checkpoint.load": ("checkpoint.load()", ("process_group", "no_dist")),
}
_ACCELERATOR = "accelerate.Accelerator"
_METHODS = {
    (_ACCELERATOR, ".wait_for_everyone"): "barrier()",
    (_ACCELERATOR, ".gather"): "gather()",
    (_ACCELERATOR, ".gather_for_metrics"): "gather_for_metrics()",
    (_ACCELERATOR, ".reduce"): "reduce()",
    (_ACCELERATOR, ".pad_across_processes"): "pad_across_processes()",
    (FSDP, ".state_dict"): "state_dict() of a sharded model",
    ("torch.distributed.optim.ZeroRedundancyOptimizer", ".consolidate_state_dict"): (
        "consolidate_state_dict()"
    ),
}
_WITH_BUFFERS = re.compile(r"BatchNorm(\dd)?$|^torchvision\.models\.(res|dense|mobile)ne")
_BACKWARD = "backward() through DistributedDataParallel"


class Collective(NamedTuple):
    """Calls of one `operation` on different ranks meet each other."""

    call: Call
    operation: str


@asked_once
def collectives(model: Model) -> list[Collective]:
    """The calls that all the job's ranks must make, in order. Those of subgroups are left out."""
    found = [
        Collective(call, f"{call.name.rpartition('.')[2].removeprefix('monitored_')}()")
        for call in model.calls(*COLLECTIVES)
        if _is_default(parameter(call, "group", NONE), call)
    ]
    for call in model.calls(*_FUNCTIONS):
        operation, limits = _FUNCTIONS[call.name]
        if all(_is_default(call.argument(None, name, FALSE), call) for name in limits):
            found.append(Collective(call, operation))
    for call in model.calls(*dict.fromkeys(name for _, name in _METHODS)):
        maker = made_by(call.receiver or NONE).replace(".accelerator.", ".")
        if (maker, call.name) in _METHODS:
            found.append(Collective(call, _METHODS[maker, call.name]))
    if any(collective.call.name == DDP for collective in found):
        found += [
            Collective(backward.call, _BACKWARD)
            for backward in autograd.backward_passes(model)
            if backward.fills_gradients and wrapped_forwards(model, backward)
        ]
        found += [
            Collective(call, "DistributedDataParallel's broadcast of buffers")
            for call in autograd.forward_calls(model)
            if _broadcasts_buffers(call)
        ]
    return sorted(found, key=lambda collective: collective.call.index)


def _broadcasts_buffers(forward: Call) -> bool:
    """The wrapper sends its model's buffers before each pass, also in evaluation."""
    built = forward.receiver.built if type(forward.receiver) is Object else None
    if built is None or built.name != DDP or built.more_keywords:
        return False
    if ~truth(built.argument(4, "broadcast_buffers", TRUE)) or "process_group" in built.keywords:
        return False
    return any(
        _WITH_BUFFERS.search(word)
        for step in ancestry(
            built.argument(0, "module"), lambda x: x.kind != "module" or bool(x.cls)
        )
        if type(step) is Object and step.kind == "module"
        for word in (step.cls.words if step.cls else [made_by(step)])
    )


def _is_default(value: Value, call: Call) -> bool:
    return all(
        (type(arm) is Const and not arm.value) or made_by(arm).endswith(".WORLD")
        for _, arm in arms(value, call.guard)
    )


def wrapped_forwards(model: Model, backward: autograd.Backward) -> list[Call]:
    """The calls of DistributedDataParallel wrappers whose graphs the backward pass reaches."""
    return [
        call
        for call in autograd.forward_calls(model)
        if made_by(call.receiver or NONE) == DDP
        and call.guard & backward.call.guard
        and not backward.reached.isdisjoint(autograd.outputs_of(call))
    ]


def destination_of(call: Call) -> Call:
    """The call, or the outer call that gets its result by way of `return` statements."""
    while isinstance(call.statement, cst.Return) and call.statement.value is call.node:
        caller = call.context.callers[-1] if call.context.callers else None
        if type(caller) is not Call or type(caller.node) is not cst.Call:
            break
        if all(arm is not call.result for _, arm in arms(caller.result)):
            break
        call = caller
    return call
