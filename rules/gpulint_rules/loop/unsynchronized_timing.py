from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event
from gpulint.analysis.questions import timing, training
from gpulint.analysis.triggers import USES_A_DEVICE, Phrase
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.syntax.indentation import indent_unit
from gpulint.syntax.outline import outline_of

_CLOCKS = ("time", "perf_counter", "perf_counter_ns", "monotonic", "default_timer")
_AT_TOP_OR_NEAR_TORCH = r"\A(?:(?=[\s\S]*(?:cuda|device|torch\.))|(?!\s|def |class |@))[\s\S]*"


class UnsynchronizedTiming(Rule):
    """A clock is read while the GPU work that it times is still queued.

    ## Why

    A CUDA operation returns as soon as it is queued. A clock around it measures the launch, which
    can be a hundredth of the work, and the rest is charged to whatever waits next.
    `torch.cuda.synchronize()` waits, and so does anything that brings a result to the host:
    `.item()`, `.cpu()`, printing a tensor, `scaler.step`. Deadlines and whole epochs are not
    reported.

    ## Bad

    ```python
    import time

    import torch

    model = torch.nn.Linear(512, 512).cuda()
    batch = torch.randn(4096, 512, device="cuda")
    start = time.perf_counter()
    output = model(batch)
    print(time.perf_counter() - start)
    ```

    ## Good

    ```python
    import time

    import torch

    model = torch.nn.Linear(512, 512).cuda()
    batch = torch.randn(4096, 512, device="cuda")
    torch.cuda.synchronize()
    start = time.perf_counter()
    output = model(batch)
    torch.cuda.synchronize()
    print(time.perf_counter() - start)
    ```

    ## Fix

    Unsafe, because waiting slows the program: it synchronises before both readings, and only
    where there is a GPU if the program also runs without one.

    ## Evidence

    Taken from the source and from PyTorch's notes on asynchronous execution.
    """

    code = "GPU605"
    name = "unsynchronized-timing"
    level = "note"
    advice = "Call torch.cuda.synchronize() before reading the clock, or time with CUDA events."
    fixes = "unsafe"
    requires = USES_A_DEVICE
    triggers = (
        "synchronize",
        *(Phrase(name, _AT_TOP_OR_NEAR_TORCH + rf"\b{name}\(\)") for name in _CLOCKS),
    )
    watches = (timing.INTERVAL,)

    def finish(self) -> None:
        for start, end in timing.measurements(self.model):
            work = timing.pending_work(self.model, start, end)
            if work is None:
                continue
            first, last = training.seen_from(start, work), training.seen_from(end, work)
            self.report(
                last,
                "The GPU has not finished when this clock is read, so on a GPU the time leaves "
                "out the work that is still queued.",
                related=[(first, "clock started here"), (work, "work queued here")],
                fix=self._fix(first, last, work),
            )

    def _fix(self, first: Event, last: Event, work: Call) -> Fix | None:
        cuda = codemod.spelling(last.place, "torch.cuda")
        # A timer that is a context manager reads both clocks from one statement.
        if cuda is None or last.statement in (first.statement, work.statement):
            return None
        lines = [f"{cuda}.synchronize()"]
        runs = self.model.at(work.node, Call)
        devices = [arm for run in runs for _, arm in arms(timing.device_of(run), run.guard)]
        if work.guard & worlds.NO_GPU and any(getattr(x, "type", "") != "cuda" for x in devices):
            unit = indent_unit(outline_of(last.tree.source))
            lines = [f"if {cuda}.is_available():", f"{unit}{lines[0]}"]
        is_ready = first.path != last.path or timing.follows_wait(self.model, first)
        places = [x.place.at(x.statement) for x in ([last] if is_ready else [first, last])]
        edits = [codemod.insert_before(place, *lines) for place in places]
        return codemod.unsafe("Wait for the GPU before reading the clock", *edits)
