from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event
from gpulint.analysis.libraries.processes import PROCESS_CALLS
from gpulint.analysis.questions.devices import MASK, MaskWrite, mask_writes
from gpulint.analysis.questions.masks import readers_for
from gpulint.analysis.questions.protection import exposed
from gpulint.analysis.questions.workers import process_starts
from gpulint.analysis.values import MISSING, OPTION, Const, Object, Value, ancestry
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.syntax.tree import Place
from gpulint_rules.devices.hoisting import hoisted
from gpulint_rules.devices.signs import CHECKS_FOR_GPU


class VisibleDevicesTooLate(Rule):
    """`CUDA_VISIBLE_DEVICES` is set after CUDA has read it.

    ## Why

    The driver reads the variable once in each process: at the first `is_available()`,
    `set_device`, `get_device_name`, allocation, DataParallel or GradScaler, also in an imported
    module or a default argument. A later value is ignored without a word, and the job runs on
    other GPUs than it asked for. Importing torch, seeding, `torch.device` and, from PyTorch 2.4,
    `device_count()` are harmless. A late value that is meant for child processes is not reported.

    ## Bad

    ```python
    import os
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    ```

    ## Good

    ```python
    import os
    import torch

    os.environ["CUDA_VISIBLE_DEVICES"] = "1"
    device = "cuda" if torch.cuda.is_available() else "cpu"
    ```

    ## Fix

    Unsafe, because the job moves to other GPUs: the assignment goes before the statement that
    starts CUDA. It is declined if its value is not known by then.

    ## Evidence

    Taken from the source.
    """

    code = "GPU203"
    name = "visible-devices-too-late"
    level = "error"
    advice = "Set it before anything asks for CUDA. The GPUs that it names then count from 0."
    fixes = "unsafe"
    requires = (MASK,)
    triggers = (MASK, "PYTORCH_NVML_BASED_CUDA_CHECK", CHECKS_FOR_GPU)

    def finish(self) -> None:
        for write in self.model.once(mask_writes):
            event = write.event
            if _restores(write.value) or not self.model.has_known_order(event):
                continue
            readers = [
                call
                for guard, call in readers_for(self.model, event)
                if exposed(guard & event.guard & worlds.MAIN & worlds.ANY_GPU, event.guard, "some")
            ]
            if not readers or self._serves_children(event, readers):
                continue
            if readers[0].index < event.index:
                if not self._repeats(write, readers[0]):
                    self._report(event, readers[0], "after CUDA has read it, so it has no effect")
            elif (reader := self._in_same_loop(write, readers)) is not None:
                self._report(event, reader, "in a loop, but only its first value takes effect")

    def _report(self, write: Event, reader: Call, fault: str) -> None:
        callers = [event for event in reader.context.callers if event.name != "<unknown caller>"]
        self.report(
            Place(write.tree, write.statement),
            f"{MASK} is set {fault}: with several GPUs, the job sees others than those it names.",
            related=[
                *((caller, "which is reached from here") for caller in callers[:1]),
                (reader, "CUDA reads it here"),
            ][::-1],
            fix=self._fix(write, reader),
        )

    def _fix(self, write: Event, reader: Call) -> Fix | None:
        is_once = len(self.model.at(write.node, Event)) == 1 and not write.context.loops
        edits = hoisted(self.model, write, reader) if is_once else []
        return codemod.unsafe("Set it before CUDA starts", *edits)

    def _repeats(self, write: MaskWrite, reader: Call) -> bool:
        """Whether the variable has this value already."""
        earlier = [w for w in self.model.once(mask_writes) if w.event.index < reader.index]
        if earlier and write.event.name == "os.environ.setdefault":
            return True
        return bool(earlier) and _is_same(earlier[-1].value, write.value)

    def _in_same_loop(self, write: MaskWrite, readers: list[Call]) -> Call | None:
        for loop in write.event.context.loops:
            if not loop.unrolled and loop.element in ancestry(write.value):
                return next((call for call in readers if loop in call.context.loops), None)
        return None

    def _serves_children(self, write: Event, readers: list[Call]) -> bool:
        """A new process reads the variable afresh. Code that was not followed may start one."""
        starts = [start.event for start in self.model.once(process_starts)]
        names = self.model.names(r"os\.(exec|spawn).*")
        loops = write.context.loops
        first = loops[0].index if loops else write.index
        if any(
            start.index > first for start in (*starts, *self.model.calls(*PROCESS_CALLS, *names))
        ):
            return True
        if readers[-1].index > write.index:
            return False
        later = self.model.events[write.index + 1 :]
        if write.context.root is None:
            return any(map(_is_unseen, later))
        # An unknown caller may start one, unless this function goes on to choose its own device.
        return not any(e.name == "torch.device" and e.context is write.context for e in later)


def _is_unseen(event: Event) -> bool:
    if type(event) is not Call or event.followed:
        return False
    return not event.name.startswith(("builtins.", "torch.", "os.", "numpy.", "random.", "."))


def _restores(value: Value) -> bool:
    """Whether it removes the variable, or puts back what it was."""
    labels = (getattr(arm, "label", "") for _, arm in arms(value))
    return value is MISSING or f"${MASK}" in labels


def _is_same(one: Value, other: Value) -> bool:
    if type(one) is Const and type(other) is Const:
        is_chosen = (one.traits | other.traits) & OPTION
        return one.value == other.value and (not is_chosen or one.label == other.label)
    if type(one) is Object and type(other) is Object and one.kind == other.kind == "str":
        return one.sources == other.sources
    return one is other
