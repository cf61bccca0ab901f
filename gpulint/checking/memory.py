"""Bounds a process's memory without letting the garbage collector walk trees again and again.

Left to itself the collector takes as long as the analysis. So all that programs allocate is kept
from it, and released at once when there is too much.
"""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from gpulint.sources.files import Files

MAX_HELD_BYTES = 123_000_000
"""No program starts above this. The sizes below were fitted to real runs, within about 5%."""
MAX_PEAK_BYTES = 126_000_000
_RESERVE_BYTES = 30_000_000
"""For the next program, in a process that cannot give it up halfway."""
_BYTES_PER_BLOCK = 95
_BYTES_PER_OBJECT = 170
_BYTES_PER_SOURCE_BYTE = 2.5
_MAX_BLOCKS_AT_START = 400_000
"""What a process holds beyond that, such as a large run's findings, must not crowd out trees."""
_WORTH_HOLDING = 2_000

_uncounted_blocks: int | None = None
_held_blocks = 0
_give_up: Callable[[], object] | None = None


def is_full(files: Files) -> bool:
    return _held_bytes(files) + (0 if _give_up else _RESERVE_BYTES) > MAX_HELD_BYTES


def _held_bytes(files: Files) -> int:
    return int(_held_blocks * _BYTES_PER_BLOCK + files.weight * _BYTES_PER_SOURCE_BYTE)


def on_overflow(give_up: Callable[[], object]) -> None:
    """From now on it is called instead of `release`, and when a program passes MAX_PEAK_BYTES."""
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
    global _uncounted_blocks, _held_blocks
    blocks = sys.getallocatedblocks()
    _held_blocks = min(blocks, _MAX_BLOCKS_AT_START)
    _uncounted_blocks = blocks - _held_blocks


@contextmanager
def one_program(files: Files) -> Iterator[None]:
    global _held_blocks
    if _uncounted_blocks is None:
        start_afresh()
    if is_full(files) and _give_up:
        _give_up()
    elif is_full(files):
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
        if (made := gc.get_count()[0]) > _WORTH_HOLDING:
            counted = sys.getallocatedblocks() - (_uncounted_blocks or 0)
            _held_blocks = counted or _held_blocks + made  # PYTHONMALLOC=malloc counts none
            gc.freeze()
        gc.set_threshold(*thresholds)


def _alarm(phase: str, details: object) -> None:
    if _give_up:
        _give_up()
