"""The one entry point of every host: paths in, findings out."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import chain
from typing import TYPE_CHECKING

from gpulint.analysis.project import Project
from gpulint.checking.baseline import Baseline
from gpulint.checking.merging import distinct, folded, in_order, most_specific
from gpulint.checking.noqa import Suppressions
from gpulint.checking.outcome import Outcome
from gpulint.checking.programs import Programs, Progress
from gpulint.findings import Finding
from gpulint.settings.configuration import NO_OPTIONS, Configuration
from gpulint.settings.discovery import discoverable, is_excluded
from gpulint.settings.options import Options
from gpulint.settings.patterns import lineage
from gpulint.settings.selection import FAILURES, UNUSED_SUPPRESSION, Catalogue, RuleEntry
from gpulint.sources.files import Consulted, Files, digest
from gpulint.sources.source import Source, SourceError

if TYPE_CHECKING:
    from gpulint.checking.cache import Cache


class Checker:
    """Checks files, and remembers all it can until it is told of a change.

    Paths are absolute, and `base` is the working folder. A wrong settings file or baseline
    raises SettingsError; a wrong source file is a finding.
    """

    def __init__(
        self,
        base: str,
        flags: Options = NO_OPTIONS,
        *,
        config: str | None = None,
        isolated: bool = False,
        respect_noqa: bool = True,
        result_cache: Cache | None = None,
        jobs: int = 1,
        progress: Progress | None = None,
    ) -> None:
        self.files = Files()
        self.project = Project(self.files, base)
        self.programs = Programs(self.project, result_cache, jobs, progress)
        self.catalogue = cache(self._load_catalogue)
        self._cache = result_cache
        self._respect_noqa = respect_noqa
        self._baselines: dict[str, Baseline] = {}
        self.configuration = Configuration(
            base, self.catalogue, flags, config=config, isolated=isolated
        )

    def check(self, path: str) -> list[Finding]:
        """The file's findings in order: the same as it gets when the whole tree is checked."""
        return self.check_all([path])[path]

    def check_all(
        self, paths: Sequence[str], folders: Iterable[str] = ()
    ) -> dict[str, list[Finding]]:
        """`folders` are those whose every file is among `paths`, which saves a search."""
        complete = set(folders)
        is_partial = cache(lambda root: complete.isdisjoint(lineage(root)))
        scripts = self.programs.scripts_reaching_any(
            path for path in paths if is_partial(self.project.root(path))
        )
        outcomes = self.programs.outcomes([*paths, *scripts])
        reached = {path for own, outcome in outcomes.items() for path in outcome.other_files(own)}
        # Done first, because fixes need the sources to stay as `_settle` saw them.
        self.programs.scripts_reaching_any(shared := sorted(reached.intersection(paths)))
        others = self._scripts(shared, outcomes)
        return {path: self._settle(path, outcomes, others.get(path, [])) for path in paths}

    def update(self, path: str, data: bytes | None = None) -> None:
        """Says that a file now holds `data`, or with None, whatever is on the disk, if anything.

        That covers edited buffers, and files, settings and baselines saved, created or deleted.
        """
        self.update_all({path: data})

    def update_all(self, contents: Mapping[str, bytes | None]) -> None:
        changed = {Consulted("file", path) for path in contents}
        changed.update(Consulted("path", path) for path in contents)
        for path, data in contents.items():
            if data is None:
                self.files.overlay.pop(path, None)
                changed.add(Consulted("folder", path))
            else:
                self.files.overlay[path] = data
            exists = data is not None or os.path.lexists(path)
            for step in lineage(path)[:-1]:
                folder, name = os.path.split(step)
                if (name in self.files.listing(folder)) == exists:
                    break
                changed.add(Consulted("folder", folder))
                exists = os.path.isdir(folder)
            self._baselines.pop(path, None)
            if os.path.basename(path) == "pyproject.toml":
                self.configuration.forget()
        self.files.forget(changed)
        self.programs.forget(changed)

    def is_excluded(self, path: str) -> bool:
        return is_excluded(path, self.configuration)

    def baseline(self, path: str) -> Baseline:
        if path not in self._baselines:
            self._baselines[path] = Baseline(path, self.files).load()
        return self._baselines[path]

    def _settle(
        self, path: str, outcomes: Mapping[str, Outcome], others: list[Outcome]
    ) -> list[Finding]:
        """Turns what its own program and `others` found in a file into what is shown."""
        witnesses = [outcomes[path]]
        found = _failures(witnesses)
        has_failed = bool(found)
        if not has_failed:
            witnesses += others
            found = distinct(f for each in witnesses for f in each.findings if f.span.path == path)
        if not (found or outcomes[path].may_suppress):
            return []

        source = self._source(path)
        settings = self.configuration.for_file(path)
        codes = settings.codes_for(path)
        shown = most_specific([finding for finding in found if finding.code in codes])
        if source is not None and self._respect_noqa:
            suppressions = Suppressions(source)
            shown = [finding for finding in shown if not suppressions.hides(finding)]
            if UNUSED_SUPPRESSION in codes and not has_failed:
                off = {rule.code for rule in self.catalogue()} - codes
                unused = list(suppressions.unused(found, off))
                # A script that could not be checked might have had findings here.
                if unused and not _failures(self._scripts([path], outcomes)[path]):
                    shown += unused
        shown = in_order(folded(shown))
        if not has_failed and (source is None or not _all_saw(witnesses, source)):
            # The file was edited during the run, so these edits belong to another text.
            return [finding._replace(fix=None) for finding in shown]
        return self.baseline(settings.baseline).new(shown) if settings.baseline else shown

    def _scripts(
        self, paths: list[str], outcomes: Mapping[str, Outcome]
    ) -> dict[str, list[Outcome]]:
        """The scripts that reach each file, and that checking its whole project would run."""
        projects: dict[str, dict[str, list[str]]] = defaultdict(dict)
        for path in paths:
            scripts = [each for each in self.programs.scripts_reaching(path) if each in outcomes]
            projects[self.project.root(path)][path] = scripts
        others = {}
        for root, reaching in projects.items():
            found = discoverable(chain(*reaching.values()), root, self.configuration)
            for path, scripts in reaching.items():
                others[path] = [outcomes[s] for s in scripts if s in found or not os.path.exists(s)]
        return others

    def _source(self, path: str) -> Source | None:
        try:
            return self.files.source(path)
        except SourceError:
            return None

    def _load_catalogue(self) -> Catalogue:
        base = self.project.base
        if self._cache and (cached := self._cache.get("rules", base, self.files)):
            return [RuleEntry(*entry) for entry in cached[0]]

        from gpulint.ruleset.registry import all_rules

        rules = [RuleEntry(rule.code, rule.name, rule.level, rule.default) for rule in all_rules()]
        if self._cache:
            self._cache.put("rules", base, rules, {})
        return rules


def _failures(outcomes: list[Outcome]) -> list[Finding]:
    return [finding for each in outcomes for finding in each.findings if finding.code in FAILURES]


def _all_saw(outcomes: list[Outcome], source: Source) -> bool:
    state = digest(source.data)
    return all(each.inputs.get(Consulted("file", source.path), state) == state for each in outcomes)
