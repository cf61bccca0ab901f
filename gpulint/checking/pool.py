"""Checks programs in worker processes, and outlives any of them."""

from __future__ import annotations

import gc
import multiprocessing
import os
import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import chain
from multiprocessing.connection import wait
from typing import Any

from gpulint.analysis.project import Project
from gpulint.checking.head_start import Valid, valid_meanwhile
from gpulint.checking.outcome import Outcome, internal_error
from gpulint.checking.program import load_analysis
from gpulint.checking.worker import Result, serve

START_METHOD = "fork" if sys.platform == "linux" else "spawn"

_AHEAD = 2
"""How many batches a worker holds, so that it never waits for the next."""
_MAX_BATCH = 12
"""Each answer wakes the parent, which takes a core from a worker."""
_MIN_BATCHES = 8
"""Batches shrink with what is left, so that the workers end together."""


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
        self.process = context.Process(target=serve, args=arguments, daemon=True)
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
        """If the process has died, or has no room for more, a new one takes over."""
        batch = self.sent.popleft()
        try:
            answer: tuple[list[Result], bool] = self.pipe.recv()
            results, is_full = answer
            if not is_full:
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
    # A folder's files go before its subfolders: scripts take longest, and must not come last.
    paths = sorted(paths, key=os.path.split)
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
