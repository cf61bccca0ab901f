"""Ranks, and the ways in which a program starts processes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gpulint.analysis import worlds
from gpulint.analysis.choices import boolean, choose, either
from gpulint.analysis.events import Call
from gpulint.analysis.guards import Guard
from gpulint.analysis.interpreter import calls, iteration
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.tables import attribute, function, method, result
from gpulint.analysis.values import MISSING, NONE, RANK, Const, Object, Seq, Value
from gpulint.syntax.tree import Place

_FIRST = worlds.ALONE | worlds.FIRST_RANK
_GLOBAL_RANKS = {_FIRST: 0, worlds.SECOND_RANK: 1, worlds.REMOTE: worlds.REMOTE_RANK}
_LOCAL_RANKS = {~worlds.SECOND_RANK: 0, worlds.SECOND_RANK: 1}
_WORLD_SIZES = {worlds.ALONE: 1, worlds.LAUNCHED: worlds.WORLD_SIZE}


def _by_world(
    numbers: dict[Guard, int], traits: int, place: Place | None, *, as_text: bool = False
) -> Value:
    spell = str if as_text else int
    return choose([(when, Const(spell(number), traits, place)) for when, number in numbers.items()])


global_rank = partial(_by_world, _GLOBAL_RANKS, RANK)
local_rank = partial(_by_world, _LOCAL_RANKS, RANK)
world_size = partial(_by_world, _WORLD_SIZES, 0)

LAUNCHER_VARIABLES: dict[str, Callable[[Place], Value]] = {
    "RANK": partial(global_rank, as_text=True),
    "LOCAL_RANK": partial(local_rank, as_text=True),
    "WORLD_SIZE": partial(world_size, as_text=True),
}
"""Every launched process has these."""
RANK_VARIABLES = LAUNCHER_VARIABLES | {
    name: LAUNCHER_VARIABLES[meaning]
    for names in (
        ("SLURM_PROCID", "SLURM_LOCALID", "SLURM_NTASKS"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_SIZE"),
        ("PMI_RANK", "MPI_LOCALRANKID", "PMI_SIZE"),
    )
    for name, meaning in zip(names, LAUNCHER_VARIABLES, strict=True)
}
"""With those of the schedulers, of which the user chooses one."""
RANK_FLAGS = ("--local-rank", "--local_rank")

tables.synonym(r"torch\.distributed\.distributed_c10d\.", "torch.distributed.")
tables.synonym(r"torch\.multiprocessing\.spawn\.(?=spawn|start_)", "torch.multiprocessing.")
tables.synonym(r"torch\.multiprocessing\.(?!spawn|start_processes)", "multiprocessing.")
tables.synonym(r"multiprocessing\.(?:pool|context|process)\.(?=Pool|Process)", "multiprocessing.")
tables.synonym(r"concurrent\.futures\.process\.", "concurrent.futures.")
tables.classes("process", r"multiprocessing\.Process")
tables.classes("pool", r"multiprocessing\.Pool")
tables.classes("executor", r"concurrent\.futures\.ProcessPoolExecutor")
tables.classes("accelerator", r"accelerate\.(accelerator\.)?Accelerator")


@function("torch.distributed.get_rank")
def _rank(run: Run, call: Call) -> Value:
    is_of_world = all(type(value) is Const for value in call.inputs)
    return run.settled(global_rank(call.place)) if is_of_world else result(call, "number", RANK)


@function("torch.distributed.get_node_local_rank")
def _local_rank(run: Run, call: Call) -> Value:
    return run.settled(local_rank(call.place))


@function("torch.distributed.get_world_size")
def _world_size(run: Run, call: Call) -> Value:
    return run.settled(world_size(call.place))


@function("torch.distributed.is_initialized", "torch.distributed.is_torchelastic_launched")
def _is_launched(run: Run, call: Call) -> Value:
    return boolean(worlds.LAUNCHED)


@function("torch.distributed.is_available", "torch.distributed.is_nccl_available")
def _is_built_in(run: Run, call: Call) -> Value:
    return Const(True)


@attribute("accelerator", "is_main_process is_local_main_process")
def _is_main(run: Run, accelerator: Value, name: str) -> Value:
    return boolean(~worlds.SECOND_RANK if "local" in name else _FIRST)


@attribute("accelerator", "process_index local_process_index num_processes")
def _accelerator_number(run: Run, accelerator: Value, name: str) -> Value:
    numbers = {"process_index": global_rank, "local_process_index": local_rank}
    return numbers.get(name, world_size)(None)


@function("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
def _spawn(run: Run, call: Call) -> Value:
    target, args = call.argument(0, "fn"), call.argument(1, "args", Seq("tuple"))
    _run_in_process(run, call, target, [local_rank(call.place)], args, worlds.LAUNCHED)
    return NONE


@method("process", "start")
def _start(run: Run, call: Call) -> Value:
    process = call.receiver
    if type(process) is Object and process.built:
        target = process.built.argument(1, "target")
        args = process.built.argument(3, "args", Seq("tuple"))
        _run_in_process(run, call, target, [], args, run.guard)
    return NONE


def _run_in_process(
    run: Run, call: Call, target: Value, first: list[Value], args: Value, where: Guard
) -> None:
    given = iteration.elements(run, args, call.node)
    context = run.context.called_from(call)._replace(process=call, loops=(), catches=())
    with run.detour(run.guard & where & worlds.MAIN, context):
        if run.guard and target is not MISSING:
            calls.call(run, target, Call([*first, *given.items], {}, bool(given.rest)), call.node)


@function("multiprocessing.get_context")
def _context(run: Run, call: Call) -> Value:
    context = result(call, "process context")
    context.writable["<method>"] = call.argument(0, "method", NONE)
    return context


@method("process context", "Process Pool Manager")
def _from_context(run: Run, call: Call) -> Value:
    return result(call, tables.kind_of(f"multiprocessing{call.name}"))


@function("multiprocessing.get_start_method")
def _start_method(run: Run, call: Call) -> Value:
    started = either(worlds.FORKING, Const("fork"), Const("spawn"))
    return either(worlds.REIMPORT, started, result(call)) if call.inputs else started


@function("multiprocessing.current_process")
def _current_process(run: Run, call: Call) -> Value:
    process = result(call, "current process")
    process.writable["name"] = either(worlds.MAIN, Const("MainProcess"), Const("Process-1"))
    return process
