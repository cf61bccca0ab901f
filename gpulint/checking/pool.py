"""Checks programs in worker processes, and outlives any of them."""

from __future__ import annotations

import gc
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from gpulint.analysis.project import Project
from gpulint.checking import memory
from gpulint.checking.head_start import Valid, is_valid, valid_meanwhile
from gpulint.checking.outcome import Outcome, Scripts, find_scripts, internal_error, run_program
from gpulint.checking.program import load_analysis
from gpulint.sources.files import Files

START_METHOD = "fork" if sys.platform == "linux" else "spawn"

_AHEAD = 2
"""How many batches a worker holds, so that it never waits for the next."""
_MAX_BATCH = 12
"""Each answer wakes the parent, which takes a core from a worker."""
_MIN_BATCHES = 8
"""Batches shrink with what is left, so that the workers end together."""


class Result(NamedTuple):
    """`scripts` is for the other files with findings, whose neighbours a worker has read."""

    path: str
    outcome: Outcome
    scripts: dict[str, Scripts]


class _Worker:
    """A process with its share of the paths. Neighbouring files share parsed imports."""

    def __init__(self, share: Sequence[str], project: Project, valid: Valid) -> None:
        self.share = deque(share)
        self.sent: deque[list[str]] = deque()
        self._suspects: set[str] = set()
        self._project = project
        self._valid = valid
        self.start()

    def start(self) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self.pipe, far_end = context.Pipe()
        project = self._project
        setting = project.base, project.files.overlay, self._valid, gc.get_threshold()
        arguments = far_end, self.pipe, *setting
        self.process = context.Process(target=_serve, args=arguments, daemon=True)
        self.process.start()
        far_end.close()

    def feed(self, workers: Sequence[_Worker]) -> None:
        if not self.share and not self.sent:
            busiest = max((worker.share for worker in workers), key=len)
            self.share.extendleft([busiest.pop() for _ in range((len(busiest) + 1) // 2)])
        while self.share and len(self.sent) < _AHEAD:
            size = min(len(self.share) // _MIN_BATCHES + 1, _MAX_BATCH)
            is_alone = self.share[0] in self._suspects
            self.sent.append([self.share.popleft() for _ in range(1 if is_alone else size)])
            with suppress(OSError):  # If it is dead, `receive` finds out.
                self.pipe.send(self.sent[-1])

    def receive(self) -> list[Result]:
        """If the process has died, or had no room for the whole batch, a new one takes over."""
        batch = self.sent.popleft()
        try:
            results: list[Result] = self.pipe.recv()
            if len(results) == len(batch):
                return results
        except (EOFError, OSError):
            results = self._after_death(batch)
        self.stop()
        self.share.extendleft(reversed(list(chain(batch[len(results) :], *self.sent))))
        self.sent.clear()
        self.start()
        return results

    def _after_death(self, batch: list[str]) -> list[Result]:
        """The files of a larger batch are tried again one by one, to find the one at fault."""
        if len(batch) > 1:
            self._suspects.update(batch)
            return []
        self.process.join()
        cause = f"the process that checked it died (exit status {self.process.exitcode})"
        return [Result(batch[0], Outcome((internal_error(batch[0], cause),), {}), {})]

    def stop(self) -> None:
        self.process.kill()  # multiprocessing reaps it later, while its memory is being freed
        self.pipe.close()


def run_in_pool(paths: Sequence[str], project: Project, jobs: int) -> Iterator[Result]:
    """Each path's result, in the order in which they finish."""
    valid: Valid = {}
    if START_METHOD == "fork":
        valid = valid_meanwhile(load_analysis, paths, project.files)
        gc.freeze()  # The collector would otherwise copy every shared page into each worker.
    workers: list[_Worker] = []
    try:
        for job in range(jobs):
            share = paths[len(paths) * job // jobs : len(paths) * (job + 1) // jobs]
            workers.append(_Worker(share, project, valid))
        while True:
            for worker in workers:
                worker.feed(workers)
            busy = {worker.pipe: worker for worker in workers if worker.sent}
            if not busy:
                return
            for pipe in wait(list(busy)):
                yield from busy[pipe].receive()
    finally:
        for worker in workers:
            worker.stop()


def _serve(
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
    project = Project(Files(overlay), base)
    memory.start_afresh()
    is_new = True
    with suppress(EOFError, OSError):
        results: list[Result] = []
        batch: list[str] = []
        while len(results) == len(batch):
            batch, results = pipe.recv(), []
            for path in batch:
                if not (is_new or _has_room(path, project)):
                    break  # Starting a new worker is much quicker than freeing what this one holds.
                results.append(_check(path, project, valid))
                is_new = False
            pipe.send(results)
        while True:  # until the parent, which may still be sending, stops it
            pipe.recv()


def _has_room(path: str, project: Project) -> bool:
    is_script = path.endswith(".py") and project.mentions(path, ("__main__",))
    size = len(project.files.source(path).data) if is_script else 0
    return not memory.is_full(project.files, size)


def _check(path: str, project: Project, valid: Valid) -> Result:
    outcome = run_program(path, project, parsed=is_valid(path, valid, project.files))
    scripts = {other: find_scripts(other, project) for other in outcome.other_files(path)}
    return Result(path, outcome, scripts)
