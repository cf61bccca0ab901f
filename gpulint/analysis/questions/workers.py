"""Which child processes a program starts, and how."""

from typing import NamedTuple

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, constants, whenever
from gpulint.analysis.events import Call, Event, Iteration, Load
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_data import LOADERS
from gpulint.analysis.model import Model
from gpulint.analysis.values import NONE, Const, Object, Value, ancestry, parts

WORKER_INFO = "torch.utils.data.get_worker_info"
SPAWNERS = ("torch.multiprocessing.spawn", "torch.multiprocessing.start_processes")
_START_WHEN_BUILT = ("multiprocessing.Pool", "multiprocessing.Manager")
_SYSTEM_NAMES = ("sys.platform", "os.name", "platform.system", "platform.platform", "os.uname")
_PROGRESS_POOLS = ("tqdm.contrib.concurrent.process_map",)
_TAKE_NUM_PROC = ("datasets.load_dataset", ".map", ".filter")
_POOL_TASKS = (".map", ".imap", ".imap_unordered", ".starmap", ".apply", ".submit")
_POOL_TASKS_LATER = (".map_async", ".starmap_async", ".apply_async")


class Loader(NamedTuple):
    """A loader, and when it has workers. `method` is the start method, if the script chose one."""

    value: Object
    built: Call
    guard: Guard
    workers: Const
    method: str

    def option(self, name: str) -> Value:
        return self.value.attrs.get(name, NONE)


class Start(NamedTuple):
    """The moment at which children start. `cargo` is what is pickled and sent to them."""

    event: Event
    guard: Guard
    method: str
    cargo: tuple[Value, ...]
    loader: Loader | None = None
    is_certain: bool = True

    @property
    def imports_script(self) -> bool:
        """Whether, on some machine, the children import the script again."""
        return self.method in ("", "spawn", "forkserver")

    @property
    def depends_on_system(self) -> bool:
        """Whether it happens only on some operating systems."""
        tested = (test.value for test in self.guard.tests() if test.kind == "opaque" and test.value)
        return any(made_by(step) in _SYSTEM_NAMES for value in tested for step in ancestry(value))


def loaders(model: Model) -> list[tuple[Call, Object]]:
    """Every loader that the program builds, with the library constructor's call."""
    made = [(call, call.instance or call.result) for call in model.calls(*LOADERS)]
    return [(call, loader) for call, loader in made if type(loader) is Object]


def worker_loaders(model: Model) -> list[Loader]:
    found = (_with_workers(model, loader, call) for call, loader in model.once(loaders))
    return [loader for loader in found if loader]


def _with_workers(model: Model, loader: Object, at: Event) -> Loader | None:
    counts = [
        (when, count)
        for when, count in constants(loader.attrs.get("num_workers", NONE), at.guard)
        if type(count.value) is int and count.value > 0
    ]
    if not counts or loader.built is None:
        return None
    largest = max((count for _, count in counts), key=lambda count: count.value)
    method = _method(model, loader.attrs["multiprocessing_context"], at)
    return Loader(loader, loader.built, whenever(counts), largest, method)


def _method(model: Model, context: Value | None, at: Event) -> str:
    """The start method that a context or the script chose: "" if none, "?" if unknown."""
    chosen = context.attrs.get("<method>", context) if type(context) is Object else context
    if chosen is None or (type(chosen) is Const and chosen.value is None):
        calls = model.calls("multiprocessing.set_start_method")
        chosen = next((c.argument(0, "method") for c in calls[::-1] if c.guard & at.guard), NONE)
    names = {getattr(arm, "value", "?") or "" for _, arm in arms(chosen, at.guard)}
    return min(names, key=lambda name: name not in ("", "spawn", "forkserver"), default="?")


def loader_starts(model: Model) -> list[Start]:
    starts = []
    for event in model.named(Iteration, "loader"):
        if loader := _with_workers(model, event.iterable, event):
            starts.append(Start(event, loader.guard, loader.method, cargo_of(loader.value), loader))
    return starts


def cargo_of(loader: Object) -> tuple[Value, ...]:
    return tuple(loader.attrs[name] for name in ("dataset", "collate_fn", "worker_init_fn"))


def process_starts(model: Model) -> list[Start]:
    """Every start of a process, or task sent to one, other than by a loader."""
    names = (*SPAWNERS, *_START_WHEN_BUILT, *_PROGRESS_POOLS, ".Pool", ".Manager", ".start")
    calls = model.calls(*dict.fromkeys((*names, *_TAKE_NUM_PROC, *_POOL_TASKS, *_POOL_TASKS_LATER)))
    return [start for call in calls if (start := _process_start(model, call))]


def _process_start(model: Model, call: Call) -> Start | None:
    receiver, cargo = call.receiver, tuple(call.inputs)
    kind = receiver.kind if receiver else ""
    if call.name in SPAWNERS:
        is_free = call.name.endswith("start_processes")
        chosen = call.argument(5, "start_method", Const("spawn")) if is_free else Const("spawn")
        return Start(call, call.guard, _method(model, chosen, call), cargo)
    if call.name in (*_START_WHEN_BUILT, *_PROGRESS_POOLS) or kind == "process context":
        return Start(call, call.guard, _method(model, receiver, call), cargo)
    if type(receiver) is Object and kind in ("process", "pool", "executor"):
        built = receiver.built or call
        context = built.keywords.get("mp_context") or built.receiver
        context = None if context is receiver else context
        if kind == "process":
            cargo = (receiver, *built.inputs)
        else:
            # An iterable of tasks stays in the parent, and so do callbacks.
            tasks = [part for value in call.args[1:] for part in parts(value)]
            cargo = (call.argument(0, "func"), *(call.inputs if call.name == ".submit" else tasks))
        return Start(call, call.guard, _method(model, context, call), cargo)
    for when, count in constants(call.keywords.get("num_proc", NONE), call.guard):
        if call.name in _TAKE_NUM_PROC and type(count.value) is int and count.value > 1:
            # The datasets package sends functions by value, so they need no module.
            return Start(call, when, _method(model, None, call), ())
    return None


def all_starts(model: Model) -> list[Start]:
    starts = model.once(loader_starts) + model.once(process_starts)
    return sorted(starts, key=lambda start: start.event.index)


def possible_starts(model: Model) -> list[Start]:
    """`all_starts`, and the loaders that unseen code, or a user's option, may start."""
    starts = list(model.once(all_starts))
    seen = {start.loader.value for start in starts if start.loader}
    for call, loader in model.once(loaders):
        count = loader.attrs["num_workers"]
        if loader not in seen and not (
            type(count) is Const and not count.value and not count.traits
        ):
            own = _with_workers(model, loader, call)
            guard, method = (own.guard, own.method) if own else (call.guard, "")
            starts.append(Start(call, guard, method, cargo_of(loader), own, own is not None))
    return starts


def exits_in_children(model: Model) -> list[Call]:
    """`if __name__ != "__main__": sys.exit()`, which looks like a guard but kills the workers."""
    exits = model.calls("sys.exit", "builtins.exit", "builtins.quit")
    return [call for call in exits if call.guard is worlds.REIMPORT and not call.context.callers]


def top_level_event(event: Event) -> Event:
    """The event in a module's top-level code that leads to this one."""
    chain = (*event.context.callers, event)
    imports = [index for index, caller in enumerate(chain[:-1]) if isinstance(caller, Load)]
    return chain[imports[-1] + 1 if imports else 0]
