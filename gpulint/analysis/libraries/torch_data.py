"""Datasets, samplers and loaders, and the frameworks that iterate a loader for the user."""

from __future__ import annotations

from gpulint.analysis.choices import arms, each
from gpulint.analysis.events import Call
from gpulint.analysis.interpreter import calls, classes, iteration, members
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.tables import function, method, result
from gpulint.analysis.values import FALSE, NONE, Const, Object, Seq, Value, parts, unknown

DATA_LOADER = "torch.utils.data.DataLoader"
DISTRIBUTED_SAMPLER = "torch.utils.data.DistributedSampler"
_DEFAULTS: dict[str, Value] = {
    "dataset": NONE,
    "batch_size": Const(1),
    "shuffle": NONE,
    "sampler": NONE,
    "batch_sampler": NONE,
    "num_workers": Const(0),
    "collate_fn": NONE,
    "pin_memory": FALSE,
    "drop_last": FALSE,
    "timeout": Const(0),
    "worker_init_fn": NONE,
    "multiprocessing_context": NONE,
    "generator": NONE,
    "prefetch_factor": NONE,
    "persistent_workers": FALSE,
}
LOADER_PARAMETERS = tuple(_DEFAULTS)
# The parameters that each loader takes by position; the rest are PyTorch's, by keyword.
LOADERS: dict[str, tuple[str, ...]] = {
    DATA_LOADER: LOADER_PARAMETERS,
    "torchdata.stateful_dataloader.StatefulDataLoader": LOADER_PARAMETERS,
    "monai.data.DataLoader": ("dataset", "num_workers"),
    "torch_geometric.loader.DataLoader": LOADER_PARAMETERS[:3],
    "torch_geometric.loader.DataListLoader": LOADER_PARAMETERS[:3],
    "torch_geometric.loader.DenseDataLoader": LOADER_PARAMETERS[:3],
    "torch_geometric.loader.NeighborLoader": (),
    "torch_geometric.loader.LinkNeighborLoader": (),
    "torch_geometric.loader.ClusterLoader": (),
    "dgl.dataloading.GraphDataLoader": ("dataset",),
    "webdataset.WebLoader": ("dataset",),
}
_HUB_WORKERS = "dataloader_num_workers"
# Each method of Lightning's Trainer, and the hooks from which it gets loaders.
_LIGHTNING_HOOKS = {
    ".fit": ("train_dataloader", "val_dataloader"),
    ".validate": ("val_dataloader",),
    ".test": ("test_dataloader",),
    ".predict": ("predict_dataloader",),
}

tables.synonym(r"torch\.utils\.data\.(?:_utils\.)?[a-z_]+\.(?=\w)", "torch.utils.data.")
tables.synonym(r"monai\.data\.dataloader\.", "monai.data.")
tables.synonym(
    r"torch_geometric\.(?:data|loader)\.(?:\w+\.)?(?=\w*Loader)", "torch_geometric.loader."
)
tables.synonym(r"lightning\.trainer\.(?:trainer\.)?(?=Trainer)", "lightning.")
tables.classes("loader", *(name.replace(".", r"\.") for name in LOADERS))
tables.classes("sampler", r"torch\.utils\.data\.\w*Sampler")
tables.classes("iterable dataset", r"torch\.utils\.data\.(Iterable|Chain)Dataset")
tables.classes(
    "dataset",
    r"torch\.utils\.data\.(\w*Dataset|Subset)",
    r"torchvision\.datasets\.([a-z_0-9]+\.)?[A-Z]\w*",
)
tables.classes("pipeline", r"torchvision\.transforms\.(\w+\.)?(Compose|Lambda)")
tables.classes("trainer", r"lightning\.Trainer")
tables.classes("hub trainer", r"transformers\.(Seq2Seq)?Trainer")
tables.classes("fabric", r"lightning\.(fabric\.)*Fabric")
tables.classes("engine", r"ignite\.engine\.(Engine|create_supervised_\w+)")


@method("loader", "<new>")
def _loader(run: Run, call: Call) -> Value:
    loader = result(call, "loader")
    positional = LOADERS[call.name]
    for name, default in _DEFAULTS.items():
        position = positional.index(name) if name in positional else None
        loader.writable[name] = call.argument(position, name, default)
    # So few programs choose a context that unseen keywords are not taken to hold one.
    if call.more_keywords and "multiprocessing_context" not in call.keywords:
        loader.writable["multiprocessing_context"] = NONE
    return loader


def _batch(loader: Object) -> Value:
    """Whatever its structure, a batch is taken for a tensor, and so are its parts."""
    # One that is known only by an annotation, or by its base class, was never seen being built.
    loader.writable.update({name: unknown() for name in _DEFAULTS if name not in loader.attrs})
    batch = Object("tensor", 0, [loader])
    batch.traits = 0
    batch.owner = loader
    return batch


tables.ELEMENTS["loader"] = _batch


@method("loader", "__iter__ _get_iterator")
def _iterator(run: Run, call: Call) -> Value | None:
    loader = call.receiver
    return iteration.library_elements(run, loader, call.node) if type(loader) is Object else None


@method("sampler", "<new>")
def _sampler(run: Run, call: Call) -> Value:
    sampler = result(call, "sampler")
    if call.name.endswith(".BatchSampler"):
        sampler.writable["sampler"] = call.argument(0, "sampler", unknown())
    return sampler


@function("torch.utils.data.random_split")
def _split(run: Run, call: Call) -> Value:
    return iteration.endless(result(call, "dataset"))


@method("pipeline", "__call__")
def _transform(run: Run, call: Call) -> Value | None:
    """Torchvision's Compose and Lambda call what they were given."""
    built = call.receiver.built if type(call.receiver) is Object else None
    steps = built.inputs[0] if built and built.inputs else NONE
    sample = call.argument(0, default=unknown())
    for step in steps.contents if type(steps) is Seq else [steps]:
        sample = calls.call(run, step, Call([sample], {}), call.node)
    return sample


@method("trainer", "fit validate test predict")
def _lightning(run: Run, call: Call) -> None:
    given = [value for value in call.inputs if _loaders_in(value)]
    for owner in call.inputs if not given else ():
        if type(owner) is Object and owner.cls:
            for hook in ("setup", *_LIGHTNING_HOOKS[call.name]):
                if classes.class_member(run, owner.cls, hook) is not None:
                    method = members.attribute(run, owner, hook, None)
                    given.append(calls.call_back(run, call, method, Call([], {}, more_args=True)))
    trainer = call.receiver.built if type(call.receiver) is Object else None
    strategy = getattr(trainer.given(None, "strategy"), "value", "") if trainer else ""
    if run.outline.source.language == "notebook" and str(strategy).startswith("ddp"):
        # In a notebook Lightning forks, or refuses the strategy.
        for loader in (x for value in given for x in _loaders_in(value) if type(x) is Object):
            loader.writable["multiprocessing_context"] = Const("fork")
    _iterate(run, call, given)


@method("hub trainer", "train evaluate")
def _transformers(run: Run, call: Call) -> None:
    """Hugging Face's Trainer builds a loader from its arguments, and iterates it."""
    trainer = call.receiver.built if type(call.receiver) is Object else None
    settings = trainer.argument(1, "args") if trainer else NONE
    if trainer is None or type(settings) is not Object or settings.built is None:
        return
    workers = settings.attrs.get(_HUB_WORKERS) or settings.built.keywords.get(_HUB_WORKERS)
    position, name = (3, "train_dataset") if call.name == ".train" else (4, "eval_dataset")
    if workers is not None:
        options = {"num_workers": workers, "collate_fn": trainer.argument(2, "data_collator", NONE)}
        building = Call([trainer.argument(position, name, unknown())], options)
        _iterate(run, call, [calls.call(run, tables.reference(DATA_LOADER), building, call.node)])


@method("engine", "run")
def _ignite(run: Run, call: Call) -> None:
    _iterate(run, call, [call.argument(0, "data")])


def _loaders_in(value: Value) -> list[Value]:
    return [x for x in (value, *parts(value)) if x.kind == "loader"]


def _iterate(run: Run, call: Call, values: list[Value]) -> None:
    for value in values:
        is_choice_of_loaders = any(arm.kind == "loader" for _, arm in arms(value, run.guard))
        for loader in [value] if is_choice_of_loaders else _loaders_in(value):
            iteration.elements(run, loader, call.node)


@function("monai.utils.first", "monai.utils.misc.first")
def _first(run: Run, call: Call) -> None:
    _iterate(run, call, call.args[:1])


@method("accelerator", "prepare prepare_data_loader")
@method("fabric", "setup_dataloaders")
def _prepare(run: Run, call: Call) -> Value | None:
    """A prepared loader keeps its workers. Accelerate decides its sampler and the devices."""

    def prepared(value: Value) -> Value:
        if type(value) is not Object or value.kind != "loader":
            return unknown(value)
        loader = Object("loader", 0, [value], call)
        loader.built = value.built
        loader.writable.update(value.attrs, sampler=unknown(), batch_sampler=unknown())
        return loader

    results = [each(arg, run.guard, prepared) for arg in call.args]
    return None if call.more_args else results[0] if len(results) == 1 else Seq("tuple", results)
