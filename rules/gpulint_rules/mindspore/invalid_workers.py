import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, constants
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.mindspore import WORKERS_POSITION
from gpulint.analysis.libraries.tables import kind_of
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import MACHINE, OPTION, Const, Value
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.names import is_given_by_caller, is_rebound
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.walk import walk

_KEYWORD = "num_parallel_workers"
_SET_DEFAULT = "mindspore.dataset.config.set_num_parallel_workers"
_STEPS = (".map", ".batch", ".padded_batch", ".filter")


class MindsporeInvalidWorkers(Rule):
    """`num_parallel_workers` is below 1.

    ## Why

    In PyTorch, 0 workers means loading in the main process. MindSpore wants between 1 and the
    number of processors, and raises `ValueError` on every machine for anything less.

    ## Bad

    ```python
    import mindspore.dataset as ds

    data = ds.MnistDataset("mnist", num_parallel_workers=0)
    ```

    ## Good

    ```python
    import mindspore.dataset as ds

    data = ds.MnistDataset("mnist", num_parallel_workers=1)
    ```

    ## Fix

    Safe: the rejected number becomes 1, and all other values stay as they are.

    ## Evidence

    The error and the fix were observed with MindSpore 2.10.0 on the CPU.
    """

    code = "GPU708"
    name = "mindspore-invalid-workers"
    level = "error"
    advice = "Use at least 1. To load without extra processes, pass python_multiprocessing=False."
    fixes = "safe"
    triggers = (Phrase(_KEYWORD, rf"{_KEYWORD}\b(?!\s*=\s*[1-9]\d*\s*[,)])"), f"set_{_KEYWORD}")
    signatures = (
        Signature(
            r"num_parallel_workers exceeds the boundary between 1 and",
            cause="num_parallel_workers is below 1, or above this machine's number of processors.",
            remedy="Use a number from 1 to os.cpu_count().",
        ),
        Signature(r"Number of parallel workers given is not within the required range"),
    )

    def finish(self) -> None:
        names = self.model.names(r"mindspore\.dataset\..*")
        sources = [name for name in names if kind_of(name) == "ms dataset"]
        for call in self.model.calls(_SET_DEFAULT, *_STEPS, *sources):
            receiver = call.receiver
            if call.name == _SET_DEFAULT:
                self._check(call, 0, "num")
            elif receiver is None or receiver.kind == "ms dataset":
                self._check(call, WORKERS_POSITION.get(call.name.rpartition(".")[2]), _KEYWORD)
            elif not receiver.kind and getattr(receiver, "cls", None) is None:
                self._check(call, None, _KEYWORD)

    def _check(self, call: Call, position: int | None, keyword: str) -> None:
        value = call.given(position, keyword)
        for when, count in constants(value, call.guard):
            if type(count.value) is not int or count.value > 0 or count.traits & MACHINE:
                continue
            written = call.written(position, keyword)
            # A share of the workers for each rank is 0 only in a job of some sizes.
            if written is None or not isinstance(written.value, cst.Integer):
                when &= worlds.ALONE
            if when.usual if count.traits & OPTION else when:
                source = f", the default of {count.label}," if count.traits & OPTION else ""
                self.report(
                    call.place.at(written.value) if written else call,
                    f"{_KEYWORD}={count.value}{source} raises ValueError: the least is 1.",
                    related=[(count.place, "workers set here")],
                    fix=_at_least_one(call, written, value, count) if written else None,
                )


def _at_least_one(call: Call, written: cst.Arg, value: Value, count: Const) -> Fix | None:
    node, place = written.value, call.place.at(written.value)
    parts = list(walk(node))
    is_number = all(type(arm) is Const and type(arm.value) is int for _, arm in arms(value))
    if not any(isinstance(part, cst.Name) for part in parts):
        code = "1"
    elif is_number and not is_given_by_caller(place) and not is_rebound(place, "max"):
        code = f"max(1, {codemod.code_of(node)})"
    elif isinstance(node, (cst.Name, cst.Attribute, cst.Subscript)) and not any(
        isinstance(part, cst.Call) for part in parts
    ):
        # None is valid and means the default, so `max` would break another caller.
        name = codemod.code_of(node)
        code = f"1 if {name} == {count.value} else {name}"
    else:
        return None
    return codemod.safe("Use one worker", codemod.replace(place, codemod.expression(code)))
