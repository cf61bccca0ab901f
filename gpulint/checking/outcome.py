"""Runs one program through the rules so that no failure escapes, and notes what it read."""

import os
from contextlib import suppress
from typing import NamedTuple

from gpulint.analysis.importers import scripts_reaching
from gpulint.analysis.project import Project
from gpulint.checking.memory import one_program
from gpulint.checking.program import check_program
from gpulint.findings import Finding, Position, Span
from gpulint.settings.selection import INTERNAL_ERROR, UNPARSABLE
from gpulint.sources.files import Consulted, Files
from gpulint.sources.languages import language_of
from gpulint.sources.source import SourceError

Inputs = dict[Consulted, str]


class Outcome(NamedTuple):
    """A program's findings. They hold as long as each of `inputs` keeps its state.

    `may_suppress` is false if the file surely has no suppression that could be unused.
    """

    findings: tuple[Finding, ...]
    inputs: Inputs
    may_suppress: bool = True

    def other_files(self, path: str) -> set[str]:
        """Those with findings, other than the program's own."""
        return {finding.span.path for finding in self.findings} - {path}


class Scripts(NamedTuple):
    """The scripts that reach a file, as long as each of `inputs` keeps its state."""

    paths: tuple[str, ...]
    inputs: Inputs


def run_program(path: str, project: Project, **hints: bool) -> Outcome:
    """`hints` go to `check_program`."""
    files = project.files
    may_suppress = True
    with one_program(files), files.recording() as consulted:
        try:
            findings = check_program(path, project, **hints)
            may_suppress = _may_suppress(path, files)
        except SourceError as error:
            findings = [unparsable(path, error)]
        except Exception as error:
            findings = [internal_error(path, describe(error))]
    consulted.add(Consulted("file", path))
    return Outcome(tuple(findings), {each: files.state(each) for each in consulted}, may_suppress)


def _may_suppress(path: str, files: Files) -> bool:
    if language_of(path, b"") == "json":
        return False
    text = files.source(path).text
    return "GPU" in text and "# noqa" in text.lower()


def find_scripts(path: str, project: Project) -> Scripts:
    scripts: tuple[str, ...] = ()
    # Whatever trips this search is reported by the program of the file that is at fault.
    with project.files.recording() as consulted, suppress(Exception):
        scripts = scripts_reaching(project, path)
    return Scripts(scripts, {each: project.files.state(each) for each in consulted})


def unparsable(path: str, error: SourceError) -> Finding:
    return Finding(
        UNPARSABLE,
        "unparsable-file",
        "error",
        f"This file was not checked: {str(error).rstrip('.')}.",
        "Repair the file, or exclude it.",
        Span(path, error.position, error.position),
    )


def internal_error(path: str, cause: str) -> Finding:
    return Finding(
        INTERNAL_ERROR,
        "internal-error",
        "error",
        f"gpulint failed on this file: {cause.rstrip('.')}.",
        "Please report this with the file, and exclude the file until it is repaired.",
        Span(path, Position(1, 1), Position(1, 1)),
    )


def describe(error: Exception) -> str:
    """An unexpected exception and where it was raised, on one line."""
    import traceback

    frame, row = list(traceback.walk_tb(error.__traceback__))[-1]
    place = f"{os.path.basename(frame.f_code.co_filename)}:{row}"
    return f"{type(error).__name__} at {place}: {str(error)[:200]}".rstrip(": ")
