"""Which intervals a program times, and whether the GPU is still busy when they end."""

from __future__ import annotations

import re
from collections.abc import Iterator

from gpulint.analysis.choices import objects
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Branch, Call, Event, Iteration
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.libraries.tables import device_among, made_by
from gpulint.analysis.model import Model
from gpulint.analysis.questions import training
from gpulint.analysis.questions.devices import LOADS, cuda_arms
from gpulint.analysis.questions.training import is_during
from gpulint.analysis.values import CLOCK, FALSE, NONE, Object, Value, ancestry

INTERVAL = "<interval>"
"""The name of the event for one clock reading minus another."""
_HEAVY = re.compile(
    r"(torch(\.nn\.functional|\.fft)?)?\.(backward|matmul|mm|bmm|einsum|linear|conv\w*d|\w?fft\w?"
    r"|scaled_dot_product_attention)|<matmul>"
)
_WAITS = re.compile(
    r".*(synchronize|\.(item|tolist|cpu|numpy|nonzero|unique|masked_select|equal|allclose|nms"
    r"|elapsed_time|save|barrier|bincount))|torch\.linalg\..*"
)
_WAITING_WORDS = ("item", "tolist", "cpu", "numpy", "nonzero", "synchronize", "nms", "unique")
_QUEUE_ONLY = (".append", ".backward", ".zero_grad", ".size", ".dim", ".numel", "builtins.len")


def measurements(model: Model) -> Iterator[tuple[Call, Call]]:
    """The two clock readings of each interval, except those that are compared with a limit."""
    intervals = model.calls(INTERVAL)
    tested = [
        test.value
        for branch in (model.named(Branch, "if") if intervals else ())
        for test in branch.holds.tests()
        if test.value is not None and test.value.traits & CLOCK
    ]
    deadlines = {step for value in tested for step in ancestry(value)}
    for interval in intervals:
        ends, starts = (_readings(value, interval) for value in interval.args)
        if ends and starts and interval.result not in deadlines:
            yield starts[-1], ends[-1]


def _readings(value: Value, at: Event) -> list[Call]:
    calls = [x.call for _, x in objects(value, at.guard) if x.call and not x.sources]
    return sorted(calls, key=lambda call: call.index)


def device_of(work: Call) -> Value:
    return device_among([work.result, work.receiver or NONE, *work.inputs]) or NONE


def pending_work(model: Model, start: Call, end: Call) -> Call | None:
    """The last heavy operation on a GPU between two readings, if nothing waits for it."""
    if start.context.root is not end.context.root or model.stores("CUDA_LAUNCH_BLOCKING"):
        return None
    forwards = training.outermost_forwards(model)
    window = model.events[start.index + 1 : end.index]
    heavy = (
        event
        for event in reversed(window)
        if type(event) is Call and (event in forwards or _HEAVY.fullmatch(event.name))
    )
    work = next(heavy, None)
    if work is None or not cuda_arms(device_of(work), work.guard & start.guard & end.guard):
        return None
    if not training.go_together(work, end):
        return None
    # A wait in each pass of a loop keeps the queue short, so many passes are timed well enough.
    loops = [loop for loop in training.repeating_loops(work) if not is_during(start, loop)]
    first = loops[-1].index if loops else work.index
    last = max(end.index, loops[-1].end) if loops else end.index
    if any(map(training.reads_batches, loops)):
        return None
    waits = (e for e in model.events[first:last] if _may_wait(model, e) and e.guard & work.guard)
    return None if any(waits) else work


def follows_wait(model: Model, reading: Event) -> bool:
    """Whether the last call before a clock reading synchronises."""
    earlier = (e for e in reversed(model.events[: reading.index]) if type(e) is Call)
    return next((call.name.endswith("synchronize") for call in earlier), False)


def _may_wait(model: Model, event: Event) -> bool:
    if type(event) is Branch:
        return any(_comes_from_tensor(test.value) for test in event.holds.tests() if test.value)
    if type(event) is not Call:
        return type(event) is Iteration
    if _WAITS.fullmatch(event.name):
        return True
    if event.device is not None:
        return _copies(event)
    if event.followed or event.name in _QUEUE_ONLY or event.name == INTERVAL:
        return False
    receiver = event.receiver
    if receiver is not None and receiver.kind in ("module", "wrapper"):
        cls = getattr(receiver, "cls", None)
        if cls:
            return any(map(cls.mentions, _WAITING_WORDS))
        # A pickled model is of a class that is not seen.
        maker = made_by(getattr(receiver, "original", receiver))
        return ".detection." in maker or maker in LOADS
    if receiver is not None and receiver.kind == "scaler":
        return event.name == ".step"
    if event.result.kind == "tensor":
        return False
    is_unseen = type(event.callee) is Function or training.is_unseen(model, event)
    return is_unseen or any(map(_comes_from_tensor, event.inputs))


def _copies(move: Call) -> bool:
    """A blocking copy to or from the host waits; making a tensor on the GPU does not."""
    return move.receiver is not None and bool(~truth(move.argument(None, "non_blocking", FALSE)))


def _comes_from_tensor(value: Value) -> bool:
    """Whether it needs a tensor's contents, and not just its shape."""

    def is_shape(step: Object) -> bool:
        return step.kind == "size" or made_by(step) in _QUEUE_ONLY or bool(step.traits == CLOCK)

    return any(step.kind == "tensor" for step in ancestry(value, is_shape))
