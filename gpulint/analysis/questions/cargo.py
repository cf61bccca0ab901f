"""What is pickled for a child process, and what the child then runs."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from gpulint.analysis.choices import arms, objects
from gpulint.analysis.definitions import Class, Function, Partial
from gpulint.analysis.events import Call, Event, Store
from gpulint.analysis.guards import ALWAYS, Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.model import Model
from gpulint.analysis.questions.devices import cuda_arms
from gpulint.analysis.questions.workers import Loader
from gpulint.analysis.values import (
    RANDOM,
    Choice,
    Const,
    Object,
    Seq,
    Value,
    ancestry,
    parts,
    unknown,
)

WORKER_METHODS = ("__getitem__", "__getitems__", "__iter__", "__next__", "__call__", "forward")
CUDA_WORDS = ("cuda", "device", "DEVICE", "gpu")
_MAX_PARTS = 200
_OWN_PICKLING = ("__getstate__", "__reduce__", "__reduce_ex__")
_KEEP_ARGUMENTS = ("collections.defaultdict", "torch.utils.data.random_split")
_PROCESS_SETUP = (
    *("random.seed", "numpy.random.seed", "torch.manual_seed", "torch.initial_seed"),
    *("torch.cuda.", "torch.set_num_threads", "builtins.int", "builtins.print"),
)
_USED_AT_ONCE = ("key", "is_valid_file")
_STATE_WORDS = ("lambda", "open", "File", "connect", "Lock", "ZipFile", "VideoCapture", "partial")


def pickled(model: Model, cargo: Iterable[Value], at: Event, *, surely: bool) -> Iterator[Value]:
    """The values that travel with the cargo: those that `surely` do, or all that may."""
    pending = [arm for value in cargo for _, arm in arms(value, at.guard)]
    seen = set(pending)
    for value in pending:
        yield value
        for part in _held_by(model, value, at, surely):
            for when, arm in part.arms if type(part) is Choice else ((ALWAYS, part),):
                if arm not in seen and type(arm) is not Const and when.meets(at.guard):
                    seen.add(arm)
                    pending.append(arm)


def _held_by(model: Model, value: Value, at: Event, surely: bool) -> Iterable[Value]:
    if type(value) is Partial:
        receiver = [value.receiver] if value.receiver else []
        callee = [value.callee] if not (receiver and surely) else []
        return [*receiver, *callee, *value.args, *value.keywords.values()]
    if type(value) is not Object:
        return parts(value)
    cls = value.cls
    if not surely:
        if cls and value.deferred:
            model.attributes(value, at)
        callee = [value.call.callee] if value.call and not value.call.followed else []
        return [*value.attrs.values(), *value.sources, *callee, *([cls] if cls else [])]
    if cls and any(map(cls.defines, _OWN_PICKLING)):
        return [cls]
    if cls and value.deferred and _may_hold_code(model, value):
        model.attributes(value, at)
    held = [*value.attrs.values(), *([cls] if cls else [])]
    built = value.built
    if built and (made_by(value) in _KEEP_ARGUMENTS or _is_library_class(built)):
        held += [*built.args, *(v for k, v in built.keywords.items() if k not in _USED_AT_ONCE)]
    return held if value.kind not in ("tensor", "array") else ()


def is_unpicklable(definition: Function | Class) -> bool:
    """Pickle sends a function or class by a name, which a child must be able to import."""
    is_method = type(definition) is Function and definition.owner is not None
    return definition.name == "<lambda>" or (definition.is_local and not is_method)


def _is_library_class(built: Call) -> bool:
    package, _, name = built.name.rpartition(".")
    return bool(package) and name[:1].isupper() and not name.endswith("Sampler")


def _may_hold_code(model: Model, instance: Object) -> bool:
    """Whether running a deferred `__init__` could show something that cannot be pickled."""
    for value in islice(ancestry(instance), _MAX_PARTS):
        own = value.cls if type(value) is Object else None
        if type(value) in (Function, Partial, Class) or value.kind in ("file", "generator"):
            return True
        if own and value is not instance and own.scope.module.outline is model.outline:
            return True  # its methods may read the script's globals
        if (own and (own.is_local or any(map(own.mentions, _STATE_WORDS)))) or made_by(
            value
        ).rpartition(".")[2] in _STATE_WORDS:
            return True
    return False


def datasets_of(loader: Object, at: Event) -> list[Object]:
    """The loader's dataset, or those inside it if it is a subset or a concatenation."""
    found, pending = [], [dataset for _, dataset in objects(loader.attrs["dataset"], at.guard)]
    for dataset in pending:
        is_view = made_by(dataset).endswith((".Subset", ".ConcatDataset", ".random_split"))
        if is_view and dataset.built and dataset.cls is None:
            inner = dataset.built.argument(0, "dataset", dataset.built.given(0, "datasets"))
            members = inner.contents if type(inner) is Seq else [inner]
            pending += [arm for member in members for _, arm in objects(member, at.guard)]
        else:
            found.append(dataset)
    return found


class Fetch(NamedTuple):
    """What happens when a loader fetches one batch, and the batch."""

    events: list[Event]
    samples: list[Value]
    batch: list[Value]


def fetch(model: Model, loader: Object, at: Event, words: Iterable[str]) -> Fetch:
    """Walks the dataset and the collate function, if their code has any of the words."""
    words = frozenset(words)
    events: list[Event] = []
    samples: list[Value] = []
    for dataset in datasets_of(loader, at):
        if dataset.cls is None:
            is_stack = made_by(dataset).endswith(".TensorDataset") and dataset.built
            samples += dataset.built.args if is_stack and dataset.built else [dataset]
        elif any(map(dataset.cls.mentions, words)) or _is_given(dataset, words):
            model.attributes(dataset, at)  # `__init__` is the parent's
            if dataset.kind == "iterable dataset":
                sample, found = model.suppose_iteration(dataset, at)
            else:
                getter = model.attribute(dataset, "__getitem__", at)
                sample, found = model.suppose_call(getter, [Object("number")], at)
            samples.append(sample)
            events += found
    batch = samples
    collate = loader.attrs["collate_fn"]
    if not (type(collate) is Const and collate.value is None):
        batch = []
        if any(_mentions(arm, words) for _, arm in arms(collate, at.guard)):
            rows = Seq("list", (), [(at.guard, sample) for sample in samples or [unknown()]])
            collated, found = model.suppose_call(collate, [rows], at)
            batch, events = [collated], events + found
    return Fetch(events, samples, batch)


def _is_given(dataset: Object, words: frozenset[str]) -> bool:
    """Whether it was handed a tensor with a device, a generator, or code with one of the words."""
    given = [part for source in dataset.sources for part in (source, *parts(source))]
    given += [part for value in given if type(value) is Object for part in value.sources]
    return any(
        cuda_arms(getattr(value, "device", None))
        or value.traits & RANDOM
        or _mentions(value, words)
        for holder in given
        for value in (holder, *parts(holder))
    )


def _mentions(callee: Value, words: frozenset[str]) -> bool:
    if type(callee) is Partial:
        return _mentions(callee.callee, words)
    if type(callee) is Function:
        return callee.piece is None or not words.isdisjoint(callee.piece.words)
    cls = callee.cls if type(callee) is Object else None
    return cls is not None and any(map(cls.mentions, words))


def is_made_in_parent(value: Object, start: Event) -> bool:
    """Not lazily in a worker, nor by a method that may never be called."""
    if value.call is None or value.call.context.root not in (None, start.context.root):
        return False
    in_worker = {f".{name}" for name in WORKER_METHODS}
    later = value.call.context.callers[len(start.context.callers) :]
    return not any(caller.name in in_worker for caller in later)


def tensors_on_gpu(values: list[Value], guard: Guard) -> list[tuple[Guard, Call | None]]:
    """When a tensor in or among the values is on a GPU, and the call that put it there."""
    found = []
    pending = [arm for value in values for arm in arms(value, guard)]
    for when, value in islice(pending, _MAX_PARTS):
        if type(value) is Object:
            calls = (step.call for step in ancestry(value) if type(step) is Object and step.call)
            on_gpu = cuda_arms(value.device, when) if value.kind in ("tensor", "") else []
            placed = next((call for call in calls if call.device), None) if on_gpu else None
            found += [(both, placed) for both, _ in on_gpu]
        else:
            pending += [arm for part in parts(value) for arm in arms(part, when)]
    return found


def worker_setup(model: Model, loader: Loader) -> list[Event]:
    """What happens in the loader's `worker_init_fn`."""
    setup = loader.option("worker_init_fn")
    if type(setup) is Const:
        return []
    return model.suppose_call(setup, [Object("number")], loader.built)[1]


def has_worker_setup(model: Model, loader: Loader) -> bool:
    """Whether a `worker_init_fn` may shard or reseed the dataset. Global seeds do neither."""
    is_seen = all(
        type(setup) in (Const, Function, Partial)
        for _, setup in arms(loader.option("worker_init_fn"), loader.guard)
    )
    return not (is_seen and all(map(_leaves_dataset_alone, worker_setup(model, loader))))


def _leaves_dataset_alone(event: Event) -> bool:
    if type(event) is Store:
        return event.owner is None and not event.is_global
    return type(event) is not Call or event.followed or event.name.startswith(_PROCESS_SETUP)
