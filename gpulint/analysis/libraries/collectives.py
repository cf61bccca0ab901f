"""Process groups, and what their ranks send to each other."""

from __future__ import annotations

import re

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, constants, either, with_default
from gpulint.analysis.events import Call
from gpulint.analysis.guards import ALWAYS
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.distributed import global_rank, local_rank
from gpulint.analysis.libraries.tables import function, result
from gpulint.analysis.values import (
    FALSE,
    MISSING,
    NONE,
    OPAQUE,
    OPTION,
    RANK,
    Const,
    Object,
    Seq,
    Value,
    ancestry,
    unknown,
)

INIT = "torch.distributed.init_process_group"
FSDP = "torch.distributed.fsdp.FullyShardedDataParallel"
ONE_NODE = "<one node>"
"""The attribute of INIT's result that says whether the job cannot span machines."""

# The parameters of each function, as far as `group` and `async_op`.
_COLLECTIVES = {
    "all_reduce": "tensor op group async_op",
    "reduce": "tensor dst op group async_op",
    "broadcast": "tensor src group async_op",
    "all_gather": "tensor_list tensor group async_op",
    "all_gather_into_tensor": "output_tensor input_tensor group async_op",
    "gather": "tensor gather_list dst group async_op",
    "scatter": "tensor scatter_list src group async_op",
    "reduce_scatter": "output input_list op group async_op",
    "reduce_scatter_tensor": "output input op group async_op",
    "all_to_all": "output_tensor_list input_tensor_list group async_op",
    "all_to_all_single": "output input output_split_sizes input_split_sizes group async_op",
    "barrier": "group async_op",
    "monitored_barrier": "group",
    "broadcast_object_list": "object_list src group",
    "all_gather_object": "object_list obj group",
    "gather_object": "obj object_gather_list dst group",
    "scatter_object_list": "scatter_object_output_list scatter_object_input_list src group",
}
COLLECTIVES = {f"torch.distributed.{name}": text.split() for name, text in _COLLECTIVES.items()}
TRANSFERS = tuple(f"torch.distributed.{name}" for name in ("isend", "irecv", "batch_isend_irecv"))
"""Point-to-point calls that return at once."""
_THIS_MACHINE = re.compile(r"(tcp://)?(localhost|127\.0\.0\.1)(:\d*)?")
_PIPES = ("torch.distributed.recv_object_list", "accelerate.utils.broadcast_object_list")

tables.synonym(
    r"torch\.distributed\.fsdp\.fully_sharded_data_parallel\.", "torch.distributed.fsdp."
)


def parameter(call: Call, name: str, default: Value) -> Value:
    """An argument of one of the COLLECTIVES."""
    names = COLLECTIVES[call.name]
    return call.argument(names.index(name), name, default) if name in names else default


def is_blocking(call: Call) -> bool:
    """Whether one of the COLLECTIVES surely returns None rather than a handle."""
    flags = arms(parameter(call, "async_op", FALSE), call.guard)
    return all(type(x) is Const and not (x.value or x.traits & OPTION) for _, x in flags)


@function(*COLLECTIVES)
def _collective(run: Run, call: Call) -> Value:
    if "object" in call.name:
        position = int(call.name.endswith(".gather_object"))
        _receive_into(run, call.argument(position, COLLECTIVES[call.name][position]))
    return result(call, "" if is_blocking(call) else "work")


@function(*TRANSFERS)
def _transfer(run: Run, call: Call) -> Value:
    return result(call, "" if "batch" in call.name else "work")


@function(*_PIPES)
def _receive(run: Run, call: Call) -> Value:
    _receive_into(run, call.argument(0, "object_list"))
    return result(call, "", OPAQUE)


def _receive_into(run: Run, target: Value) -> None:
    """The list's items now come from another rank, so they are no longer what this one put in."""
    received = unknown()
    for _, seq in arms(target, run.guard):
        if type(seq) is Seq:
            seq.items = [unknown() for _ in seq.items]
            seq.rest = [(ALWAYS, received)] * bool(seq.rest)
            seq.traits, seq.memo = OPAQUE, None


def is_remote_rank(value: Value) -> bool:
    """Whether it is a number, or its text, that only a global rank on another node reaches."""
    digits = str(value.value) if type(value) is Const and value.traits & RANK else ""
    return digits.isdecimal() and int(digits) >= worlds.REMOTE_RANK


@function(INIT)
def _join(run: Run, call: Call) -> Value:
    written = run.settled(run.environment.entries.get("RANK", MISSING))
    rank = call.argument(4, "rank", with_default(written, global_rank(None), run.guard))
    remote = arms(rank, run.guard & worlds.REMOTE)
    # An index among this machine's processes, with an option added, is meant for several nodes.
    is_offset = any(arm.traits & OPTION and arm.traits & RANK for _, arm in remote)
    is_global = is_offset or any(is_remote_rank(x) for _, arm in remote for x in ancestry(arm))
    joined = run.guard & worlds.LAUNCHED
    actual = global_rank(call.place) if is_global else local_rank(call.place)
    for _, arm in arms(rank, joined):
        if (type(arm) is Object and arm.kind != "str") or arm.traits & OPTION:
            run.revealed[arm] = either(joined, actual, arm)
    group = result(call)
    is_local = not is_global and (
        call.context.process is not None or all(arm.traits == RANK for _, arm in remote)
    )
    group.writable[ONE_NODE] = Const(is_local or _meets_on_this_machine(run, call))
    return group


def _meets_on_this_machine(run: Run, call: Call) -> bool:
    host = run.environment.entries.get("MASTER_ADDR", NONE)
    return any(
        not address.traits & OPTION and _THIS_MACHINE.fullmatch(str(address.value))
        for value in (call.argument(1, "init_method"), run.settled(host))
        for _, address in constants(value, run.guard & worlds.LAUNCHED)
    )
