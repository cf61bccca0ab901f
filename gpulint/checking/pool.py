"""Checks programs in worker processes, and outlives any of them."""

from __future__ import annotations

import gc
import multiprocessing
import signal
import sys
from collections import deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from multiprocessing.connection import wait
from typing import Any, NamedTuple

from gpulint.analysis.project import Project
from gpulint.checking import memory
from gpulint.checking.outcome import Outcome, Scripts, find_scripts, internal_error, run_program
from gpulint.checking.program import load_analysis
from gpulint.sources.files import Files

START_METHOD = "fork" if sys.platform == "linux" else "spawn"

_AHEAD = 2
"""How many paths a worker holds, so that it never waits for the next."""


class Result(NamedTuple):
    """`scripts` is for the other files with findings, whose neighbours a worker has read."""

    path: str
    outcome: Outcome
    scripts: dict[str, Scripts]


class _Worker:
    """A process with its share of the paths. Neighbouring files share parsed imports."""

    def __init__(self, share: Sequence[str], project: Project) -> None:
        self.share = deque(share)
        self.sent: deque[str] = deque()
        self._project = project
        self.start()

    def start(self) -> None:
        context: Any = multiprocessing.get_context(START_METHOD)
        self.pipe, far_end = context.Pipe()
        project = self._project
        arguments = far_end, self.pipe, project.base, project.files.overlay, gc.get_threshold()
        self.process = context.Process(target=_serve, args=arguments, daemon=True)
        self.process.start()
        far_end.close()

    def feed(self, workers: Sequence[_Worker]) -> None:
        if not self.share and not self.sent:
            busiest = max((worker.share for worker in workers), key=len)
            self.share.extendleft([busiest.pop() for _ in range((len(busiest) + 1) // 2)])
        while self.share and len(self.sent) < _AHEAD:
            self.sent.append(self.share.popleft())
            with suppress(OSError):  # If it is dead, `receive` finds out.
                self.pipe.send(self.sent[-1])

    def receive(self) -> Result | None:
        """None if the process had no room for the next path. A new one then takes over."""
        try:
            result: Result | None = self.pipe.recv()
            if result:
                self.sent.popleft()
                return result
        except (EOFError, OSError):
            self.process.join()
            cause = f"the process that checked it died (exit status {self.process.exitcode})"
            path = self.sent.popleft()
            result = Result(path, Outcome((internal_error(path, cause),), {}), {})
        self.stop()
        self.share.extendleft(reversed(self.sent))
        self.sent.clear()
        self.start()
        return result

    def stop(self) -> None:
        self.process.kill()  # multiprocessing reaps it later, while its memory is being freed
        self.pipe.close()


def run_in_pool(paths: Sequence[str], project: Project, jobs: int) -> Iterator[Result]:
    """Each path's result, in the order in which they finish."""
    if START_METHOD == "fork":
        load_analysis()
        gc.freeze()  # The collector would otherwise copy every shared page into each worker.
    workers: list[_Worker] = []
    try:
        for job in range(jobs):
            share = paths[len(paths) * job // jobs : len(paths) * (job + 1) // jobs]
            workers.append(_Worker(share, project))
        while True:
            for worker in workers:
                worker.feed(workers)
            busy = {worker.pipe: worker for worker in workers if worker.sent}
            if not busy:
                return
            yield from filter(None, (busy[pipe].receive() for pipe in wait(list(busy))))
    finally:
        for worker in workers:
            worker.stop()


def _serve(
    pipe: Any, parent_end: Any, base: str, overlay: Mapping[str, bytes], thresholds: tuple[int, ...]
) -> None:
    # With its own copy of that end open, a worker would never notice that the parent is gone.
    parent_end.close()
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    gc.set_threshold(*thresholds)
    project = Project(Files(overlay), base)
    memory.start_afresh()
    with suppress(EOFError, OSError):
        pipe.send(_check(pipe.recv(), project))
        while _has_room(path := pipe.recv(), project):
            pipe.send(_check(path, project))
        # Starting a new worker is much quicker than freeing what this one holds.
        pipe.send(None)
        while True:  # until the parent, which may still be sending, stops it
            pipe.recv()


def _has_room(path: str, project: Project) -> bool:
    is_script = path.endswith(".py") and project.mentions(path, ("__main__",))
    size = len(project.files.source(path).data) if is_script else 0
    return not memory.is_full(project.files, size)


def _check(path: str, project: Project) -> Result:
    outcome = run_program(path, project)
    scripts = {other: find_scripts(other, project) for other in outcome.other_files(path)}
    return Result(path, outcome, scripts)
