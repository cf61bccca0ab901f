from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event, Loop
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.cargo import datasets_of, has_worker_setup
from gpulint.analysis.questions.workers import WORKER_INFO, Loader, worker_loaders
from gpulint.analysis.values import OPAQUE, RANDOM, Object, Value, ancestry
from gpulint.ruleset.rule import Rule

_PLAIN_READERS = ("pandas.", "PIL.", "cv2.", "h5py.", "pyarrow.")


class UnshardedIterableDataset(Rule):
    """Each worker yields the whole of an `IterableDataset`.

    ## Why

    Every worker gets its own copy of the dataset and runs `__iter__` from the start. Unless that
    asks `get_worker_info()` which part is its own, an epoch has each sample once for every
    worker, with no error. In `__init__` the call returns None, because that runs in the parent.
    Streams of random samples, and those drawn from code that gpulint cannot see, are not reported.

    ## Bad

    ```python
    from torch.utils.data import DataLoader, IterableDataset

    class Rows(IterableDataset):
        def __iter__(self):
            return iter(range(8))

    loader = DataLoader(Rows(), num_workers=2)
    ```

    ## Good

    ```python
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

    class Rows(IterableDataset):
        def __iter__(self):
            info = get_worker_info()
            return iter(range(info.id, 8, info.num_workers) if info else range(8))

    loader = DataLoader(Rows(), num_workers=2)
    ```

    ## Fix

    None: how to split the stream is the author's choice.

    ## Evidence

    Observed under fork and spawn.
    """

    code = "GPU108"
    name = "unsharded-iterable-dataset"
    level = "error"
    advice = "Split the stream in `__iter__` by torch.utils.data.get_worker_info()."

    def finish(self) -> None:
        for loader in self.model.once(worker_loaders):
            if loader.workers.value < 2 or not loader.guard.unprotected:
                continue
            for dataset in datasets_of(loader.value, loader.built):
                if dataset.kind == "iterable dataset" and not has_worker_setup(self.model, loader):
                    self._check(loader, dataset)

    def _check(self, loader: Loader, dataset: Object) -> None:
        if dataset.cls is None or not dataset.cls.defines("__iter__"):
            return
        self.model.attributes(dataset, loader.built)  # `__init__` is the parent's
        sample, events = self.model.suppose_iteration(dataset, loader.built)
        if not any(map(_may_differ, events)) and not _is_unseen(sample):
            self.report(
                loader.built,
                f"Each of the {loader.workers.value} workers yields all of `{dataset.cls.name}`, "
                "so every sample is repeated, silently and on every machine.",
                related=[
                    (dataset.cls.place, "dataset defined here"),
                    (loader.workers.place, "workers set here"),
                ],
            )


def _may_differ(event: Event) -> bool:
    """Whether this could make one worker's stream differ from another's."""
    if type(event) is Loop:
        return _is_unseen(event.iterable)
    if type(event) is not Call:
        return False
    is_draw = event.result.traits & RANDOM and not event.name.endswith("shuffle")
    is_own_code = event.callee.kind in ("function", "class")
    is_shared = event.name in (".get", ".get_nowait", ".recv") and (
        "multiprocessing" in made_by(event.receiver or event.result) or _is_unseen(event.result)
    )
    return bool(
        event.name in (WORKER_INFO, "os.getpid")
        or is_draw
        or is_shared
        or (is_own_code and not event.followed)
    )


def _is_unseen(stream: Value) -> bool:
    """Whether it comes from a library or a caller that may do the splitting."""
    for _, arm in arms(stream):
        for origin in ancestry(
            arm, stop=lambda step: step.kind in ("file", "str", "number", "tensor", "array")
        ):
            if type(origin) is Object and origin.traits & OPAQUE and not origin.kind:
                name = origin.call.name if origin.call else ""
                is_source = name[:1] not in ("", ".") or not (origin.sources or name)
                if is_source and not name.startswith(
                    (*_PLAIN_READERS, "builtins.", "os.", "json.", "glob.")
                ):
                    return True
    return False
