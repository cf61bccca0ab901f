"""Gets each program's outcome the cheapest way: from memory, the cache, a pool or right here."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Set
from typing import TYPE_CHECKING

from gpulint.analysis.project import Project
from gpulint.checking.memory import one_program
from gpulint.checking.outcome import Inputs, Outcome, Scripts, find_scripts, run_program
from gpulint.settings.selection import INTERNAL_ERROR
from gpulint.sources.files import Consulted

if TYPE_CHECKING:
    from gpulint.checking.cache import Cache

Progress = Callable[[int, int], None]
"""Told how many programs are done, and of how many."""

BYTES_PER_JOB = 100_000
"""Less source than this does not pay for starting a process."""


class Programs:
    def __init__(
        self, project: Project, cache: Cache | None, jobs: int, progress: Progress | None
    ) -> None:
        self.known_to_parse: set[str] = set()
        self._project = project
        self._cache = cache
        self._jobs = jobs
        self._progress = progress
        self._outcomes: dict[str, Outcome] = {}
        self._scripts: dict[str, Scripts] = {}
        self._consulted: dict[tuple[Consulted, str], tuple[Consulted, str]] = {}

    def outcomes(self, paths: Iterable[str]) -> dict[str, Outcome]:
        wanted = sorted(set(paths))
        missing = [path for path in wanted if not (path in self._outcomes or self._recall(path))]
        for done, (path, found) in enumerate(self._run(missing), 1):
            self._outcomes[path] = outcome = found._replace(inputs=self._shared(found.inputs))
            # A crash may be the machine's fault, so it gets another try.
            if self._cache and all(each.code != INTERNAL_ERROR for each in outcome.findings):
                answer = outcome.findings, outcome.may_suppress
                self._cache.put("findings", path, answer, outcome.inputs)
            if self._progress:
                self._progress(done, len(missing))
        return {path: self._outcomes[path] for path in wanted}

    def scripts_reaching(self, path: str) -> tuple[str, ...]:
        if path not in self._scripts:
            if cached := self._cache and self._cache.get("scripts", path, self._project.files):
                self._scripts[path] = Scripts(tuple(cached[0]), cached[1])
            else:
                self._keep_scripts(path, find_scripts(path, self._project))
        return self._scripts[path].paths

    def scripts_reaching_any(self, paths: Iterable[str]) -> list[str]:
        """It may release the sources that were read, to keep memory bounded."""
        scripts: list[str] = []
        for path in paths:
            with one_program(self._project.files):
                scripts += self.scripts_reaching(path)
        return scripts

    def forget(self, changed: Set[Consulted]) -> None:
        self._consulted.clear()
        kept: list[Outcome | Scripts] = [*self._outcomes.values(), *self._scripts.values()]
        bundles = {x for each in kept for x in each.inputs if x.kind == "bundle"}
        changed = changed | {x for x in bundles if not changed.isdisjoint(x.members)}
        self._scripts = {
            path: each for path, each in self._scripts.items() if changed.isdisjoint(each.inputs)
        }
        self._outcomes = {
            path: outcome
            for path, outcome in self._outcomes.items()
            if outcome.inputs.keys().isdisjoint(changed) and Consulted("file", path) not in changed
        }

    def _keep_scripts(self, path: str, scripts: Scripts) -> None:
        self._scripts[path] = scripts
        if self._cache:
            self._cache.put("scripts", path, *scripts)

    def _shared(self, inputs: Inputs) -> Inputs:
        """Most programs consult the same files, and each worker sends its own copy of the names."""
        return dict(map(self._consulted.setdefault, inputs.items(), inputs.items()))

    def _recall(self, path: str) -> bool:
        cached = self._cache and self._cache.get("findings", path, self._project.files)
        if cached:
            from gpulint.checking.cache import finding_from

            (findings, may_suppress), inputs = cached
            self._outcomes[path] = Outcome(tuple(map(finding_from, findings)), inputs, may_suppress)
        return bool(cached)

    def _run(self, paths: list[str]) -> Iterator[tuple[str, Outcome]]:
        jobs = min(self._jobs, len(paths))
        if jobs > 1:
            jobs = min(jobs, sum(map(_size, paths)) // BYTES_PER_JOB)
        if jobs > 1:
            from gpulint.checking.pool import run_in_pool

            for path, outcome, scripts in run_in_pool(paths, self._project, jobs):
                for reached, found in scripts.items():
                    self._keep_scripts(reached, found)
                yield path, outcome
        else:
            for path in paths:
                hints = {"parsed": True} if path in self.known_to_parse else {}
                yield path, run_program(path, self._project, **hints)


def _size(path: str) -> int:
    try:
        return os.path.getsize(path)
    except OSError:
        return 0
