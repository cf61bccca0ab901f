from gpulint.analysis import worlds
from gpulint.analysis.definitions import Class, Function
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.cargo import is_made_in_parent, is_unpicklable, pickled
from gpulint.analysis.questions.workers import Start, possible_starts
from gpulint.analysis.values import Object, Value
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint_rules.workers import on_import
from gpulint_rules.workers.hoisting import hoist

_HANDLES = {
    "h5py.File": "an open HDF5 file",
    "lmdb.open": "an open LMDB environment",
    "sqlite3.connect": "a database connection",
    "threading.Lock": "a thread lock",
    "threading.RLock": "a thread lock",
    "zipfile.ZipFile": "an open archive",
    "tarfile.open": "an open archive",
    "cv2.VideoCapture": "an open video",
}


class UnpicklableWorkerState(Rule):
    """A lambda, a local function or class, or an open handle is sent to workers.

    ## Why

    Unless workers are forked, the dataset, `collate_fn` and `worker_init_fn` are pickled, with
    all that they hold. Pickle stores a function or class by its importable name, which a lambda
    or a local definition does not have, and cannot store an open file at all. Samplers and class
    attributes are not pickled. What a notebook's cells define cannot be imported either; that is
    reported as a warning.

    ## Bad

    ```python
    from torch.utils.data import DataLoader

    def main():
        for batch in DataLoader(range(8), num_workers=2, collate_fn=lambda rows: sum(rows)):
            print(batch)
    ```

    ## Good

    ```python
    from torch.utils.data import DataLoader

    def collate_fn(rows):
        return sum(rows)

    def main():
        for batch in DataLoader(range(8), num_workers=2, collate_fn=collate_fn):
            print(batch)
    ```

    ## Fix

    Safe, if the definition uses no variable of the code around it: it moves to the top level.
    Otherwise pass those variables with `functools.partial`. Open handles in `__getitem__`.

    ## Evidence

    Observed under spawn; the notebook case is taken from the source.
    """

    code = "GPU103"
    name = "unpicklable-worker-state"
    level = "error"
    advice = "Define it at the top level of a module, and bind arguments with functools.partial."
    fixes = "safe"
    signatures = (
        Signature(r"Can't (pickle|get) local object"),
        Signature(r"Can't pickle <function <lambda>"),
        Signature(
            r"(cannot|can't) (pickle|serialize) '?(_io\.\w+|_thread\.\w+|generator|Environment"
            r"|\w+Reader|TextIOWrapper)",
            ("reduction.py",),
        ),
        Signature(r"h5py objects cannot be pickled"),
    )

    def finish(self) -> None:
        for start in self.model.once(possible_starts):
            if start.is_certain and start.imports_script and start.guard & ~worlds.FORKING:
                for value in pickled(self.model, start.cargo, start.event, surely=True):
                    self._check(value, start)

    def _check(self, value: Value, start: Start) -> None:
        where = on_import.where(start)
        sent = [(start.loader.built if start.loader else start.event, "sent to workers here")]
        if isinstance(value, (Function, Class)):
            what = "lambda" if value.name == "<lambda>" else f"local {value.kind}"
            if is_unpicklable(value):
                message = f"This {what} cannot be pickled for workers, so it crashes {where}."
                self.report(value.place, message, related=sent, fix=hoist(value))
            elif value.place.source.language == "notebook":
                self.report(
                    value.place,
                    f"Workers cannot import a notebook's {value.kind}, so they crash {where}.",
                    advice="Move it to a .py file and import it, or use num_workers=0.",
                    related=sent,
                    level="warning",
                    group="cells",
                )
        elif type(value) is Object and _handle(value) and is_made_in_parent(value, start.event):
            self.report(
                value.call or start.event,
                f"This is {_handle(value)}, which cannot be pickled, so workers crash {where}.",
                advice="Keep the path, and open it on first use in `__getitem__`.",
                related=sent,
            )


def _handle(value: Object) -> str:
    kinds = {"file": "an open file", "generator": "a generator"}
    if _is_hdf5_member(value):
        return "an open HDF5 dataset"
    return kinds.get(value.kind) or _HANDLES.get(made_by(value), "")


def _is_hdf5_member(value: Object) -> bool:
    """`file.get("rows")`. Slicing that, or making an array of it, reads it."""
    call = value.call
    return bool(call and call.name == ".get" and made_by(call.receiver or value) == "h5py.File")
