"""Bounds a process's memory without letting the garbage collector walk trees again and again.

Left to itself the collector takes as long as the analysis. So all that programs allocate is kept
from it, and released at once when there is too much.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpulint.sources.files import Files

MAX_HELD_BYTES = 107_000_000
"""No program starts above this."""
MAX_PEAK_BYTES = 110_000_000
_BYTES_PER_BLOCK = 95
_BYTES_PER_OBJECT = 180
_BYTES_PER_SOURCE_BYTE = 2.5
_WORTH_HOLDING = 2_000

_blocks_at_start: int | None = None
_held_blocks = 0
_give_up: Callable[[], object] | None = None


def is_full(files: Files) -> bool:
    return _held_bytes(files) > MAX_HELD_BYTES


def _held_bytes(files: Files) -> int:
    return int(_held_blocks * _BYTES_PER_BLOCK + files.weight * _BYTES_PER_SOURCE_BYTE)


def on_overflow(give_up: Callable[[], object]) -> None:
    """From now on, it is called in the middle of a program that passes MAX_PEAK_BYTES."""
    global _give_up
    _give_up = give_up


def release(files: Files) -> None:
    files.forget()
    if parsing := sys.modules.get("gpulint.syntax.parsing"):  # importing it would load LibCST
        parsing.forget_trees()
    gc.unfreeze()
    gc.collect()
    start_afresh()


def start_afresh() -> None:
    global _blocks_at_start, _held_blocks
    _blocks_at_start, _held_blocks = sys.getallocatedblocks(), 0


@contextmanager
def one_program(files: Files) -> Iterator[None]:
    global _held_blocks
    if _blocks_at_start is None:
        start_afresh()
    if is_full(files):
        release(files)
    if not gc.isenabled():  # the host collects when it suits it
        yield
        return
    # The collector counts objects anyway, so its start is an alarm that costs nothing.
    thresholds, room = gc.get_threshold(), MAX_PEAK_BYTES - _held_bytes(files)
    gc.set_threshold(room // _BYTES_PER_OBJECT if _give_up else 0)
    gc.callbacks.append(_alarm)
    try:
        yield
    finally:
        gc.callbacks.remove(_alarm)
        if gc.get_count()[0] > _WORTH_HOLDING:
            _held_blocks = sys.getallocatedblocks() - (_blocks_at_start or 0)
            gc.freeze()
        gc.set_threshold(*thresholds)


def _alarm(phase: str, details: object) -> None:
    if _give_up:
        _give_up()
