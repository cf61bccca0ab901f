"""A process of the pool. It answers batches of paths until it has no room for more.

Starting a new worker is much quicker than freeing what this one holds.
"""

import gc
import os
import signal
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, NoReturn

from gpulint.analysis.project import Project
from gpulint.checking import memory
from gpulint.checking.head_start import Valid, is_valid
from gpulint.checking.outcome import Outcome, Scripts, find_scripts, run_program
from gpulint.sources.files import Files


class Result(NamedTuple):
    """`scripts` is for the other files with findings, whose neighbours a worker has read."""

    path: str
    outcome: Outcome
    scripts: dict[str, Scripts]


def serve(
    pipe: Any,
    parent_end: Any,
    base: str,
    overlay: Mapping[str, bytes],
    valid: Valid,
    thresholds: tuple[int, ...],
) -> None:
    # With its own copy of that end open, a worker would never notice that the parent is gone.
    parent_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(*thresholds)
    memory.start_afresh()
    with suppress(EOFError, OSError):
        _Server(pipe, Project(Files(overlay), base), valid).run()


class _Server:
    """An answer is the results of a batch so far, and whether the worker wants to be replaced."""

    def __init__(self, pipe: Any, project: Project, valid: Valid) -> None:
        self._pipe = pipe
        self._project = project
        self._valid = valid
        self._results: list[Result] = []

    def run(self) -> None:
        while True:
            self._results = []
            for path in self._pipe.recv():
                self._results.append(self._check(path))
                # A new worker has more room only from the second program on.
                memory.on_overflow(self._retire)
            self._pipe.send((self._results, False))

    def _check(self, path: str) -> Result:
        project = self._project
        outcome = run_program(path, project, parsed=is_valid(path, self._valid, project.files))
        scripts = {other: find_scripts(other, project) for other in outcome.other_files(path)}
        return Result(path, outcome, scripts)

    def _retire(self) -> NoReturn:
        with suppress(EOFError, OSError):
            self._pipe.send((self._results, True))
            while True:  # until the parent, which may still be sending, stops it
                self._pipe.recv()
        os._exit(0)  # The collector, which may be the caller, would swallow an exception.
