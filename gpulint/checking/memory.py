"""Bounds a process's memory without letting the garbage collector walk trees again and again.

Left to itself the collector takes as long as the analysis. So all that programs allocate is kept
from it, and released at once when there is too much.
"""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from gpulint.sources.files import Files

MAX_HELD_BYTES = 88_000_000
_BYTES_PER_OBJECT = 110
_BYTES_PER_SOURCE_BYTE = 8
_BYTES_PER_SCRIPT_BYTE = 1000
_MAX_PER_SCRIPT = 70_000_000
_WORTH_HOLDING = 2_000

_held_objects = 0


def is_full(files: Files, script_bytes: int = 0) -> bool:
    """With `script_bytes`, whether it may be once a script of that size has been checked."""
    held = _held_objects * _BYTES_PER_OBJECT + files.weight * _BYTES_PER_SOURCE_BYTE
    return held + min(script_bytes * _BYTES_PER_SCRIPT_BYTE, _MAX_PER_SCRIPT) > MAX_HELD_BYTES


def release(files: Files) -> None:
    files.forget()
    if parsing := sys.modules.get("gpulint.syntax.parsing"):  # importing it would load LibCST
        parsing.forget_trees()
    gc.unfreeze()
    gc.collect()
    start_afresh()


def start_afresh() -> None:
    global _held_objects
    _held_objects = 0


@contextmanager
def one_program(files: Files) -> Iterator[None]:
    global _held_objects
    if is_full(files):
        release(files)
    if not gc.isenabled():  # the host collects when it suits it
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        if (made := gc.get_count()[0]) > _WORTH_HOLDING:
            _held_objects += made
            gc.freeze()
        gc.enable()
