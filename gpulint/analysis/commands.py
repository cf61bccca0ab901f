"""The commands that a file launches, and the launch scripts near a file."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from gpulint.analysis.instructions import instructions_in
from gpulint.sources.languages import LANGUAGES
from gpulint.sources.notebook import Notebook
from gpulint.sources.notebook_script import notebook_script
from gpulint.sources.shell import run_shell
from gpulint.sources.shell_state import ShellState
from gpulint.sources.source import Language, Source, SourceError
from gpulint.sources.words import UNKNOWN, Command, Script, Text, Word

if TYPE_CHECKING:
    from gpulint.analysis.project import Project

MAX_LEVELS_UP = 4
MAX_SUBFOLDERS = 60
"""A folder with more holds data, and only those of its subfolders named like scripts are read."""
MAX_SCRIPT_BYTES = 1_000_000

_PYTHON = re.compile(rf"i?python[\d.]*(?:\.exe)?|py|{UNKNOWN}")
_PYTHON_OPTION = re.compile(r"-[bBdEiIOqsSuv]+|-[WX].*")
_WRAPPERS = re.compile(
    r"nohup|exec|command|env|time|timeout|sudo|nice|ionice|stdbuf|unbuffer|setsid|taskset|numactl"
    r"|srun|mpirun|poetry|pipenv|uv|pdm|pixi|conda|mamba|micromamba|docker|singularity|apptainer"
)
_SCRIPT_FOLDER = re.compile(r"script|bin|tool|job|slurm|launch|run|notebook")
_REST_OF_COMMAND = r"(?:\\\n|[^\n`<])*"
_BATCH_JOB = re.compile(r"(?m)^#(?:SBATCH|PBS|BSUB|\$) ")


class Invocation(NamedTuple):
    """`program` is an executable, a Python script or, after `python -m`, a dotted module."""

    program: Word
    arguments: tuple[Word, ...]

    @property
    def name(self) -> str:
        return _file_name(self.program)


def script_of(project: Project, source: Source) -> Script:
    """The commands of a shell script, or of a notebook's `!` lines and shell cells."""

    def read() -> Script:
        project.files.source(source.path)  # The answer rests on the file.
        if isinstance(source, Notebook):
            return notebook_script(source)
        script = Script([], [])
        if source.language == "shell":
            state = ShellState(exports_all=bool(re.match(r"#!.*sh +-\w*a", source.text)))
            if _BATCH_JOB.search(source.text) or source.path.endswith((".sbatch", ".slurm")):
                state.export("CUDA_VISIBLE_DEVICES", range(0))  # The scheduler has set it.
            run_shell(Text.written(source.text, range(len(source.text))), state, script)
        return script

    return project.files.remember(("commands", source.path), read)


def invocations(command: Command) -> Iterator[Invocation]:
    """What may be the program that runs: the first word, or any word after a wrapper like `srun`.

    An interpreter is skipped, so `python -u train.py` is an invocation of train.py.
    """
    words = command.words
    for at in range(len(words) if _WRAPPERS.fullmatch(_file_name(words[0])) else 1):
        if _PYTHON.fullmatch(_file_name(words[at])):
            at += 1
            while at < len(words) and _PYTHON_OPTION.fullmatch(words[at].text):
                at += 2 if words[at].text in ("-W", "-X") else 1
            at += at < len(words) and words[at].text == "-m"
        if at < len(words):
            yield Invocation(words[at], words[at + 1 :])


def resolve(project: Project, script: str, command: Command, name: str) -> str | None:
    """The existing file that a command in `script` means by `name`.

    A script is started in its own folder or in one above it. An unknown part of the path is
    taken to lead to one of those too, as `$ROOT` and `$(dirname "$0")` do.
    """
    path = os.path.join(command.folder, name).replace("\\", "/")
    _, unknown, known = path.rpartition(UNKNOWN)
    if unknown:
        path = known.partition("/")[2]
    if not path or os.path.isabs(path):
        return None
    for start in folders_above(project, script):
        folder, file = os.path.split(os.path.normpath(os.path.join(start, path)))
        if file in project.files.listing(folder):
            return os.path.join(folder, file)
    return None


def folders_above(project: Project, path: str) -> tuple[str, ...]:
    """The file's folder, then its parents as far as the project's root."""
    return project.folders(os.path.dirname(path))[: MAX_LEVELS_UP + 1]


def scripts_near(
    project: Project, path: str, languages: tuple[Language, ...], *mentions: re.Pattern[bytes]
) -> list[Source]:
    """The files in these languages in which all `mentions` are found.

    Near are the folders above `path` and their direct subfolders.
    """
    folders = [
        near for above in folders_above(project, path) for near in _with_subfolders(project, above)
    ]
    found = (_scripts_in(project, folder, languages, mentions) for folder in dict.fromkeys(folders))
    return [source for sources in found for source in sources]


def instructed_near(project: Project, path: str, start: str) -> list[tuple[Source, Script]]:
    """The commands that begin with the pattern `start` in the instructions above `path`."""

    def read(folder: str) -> list[tuple[Source, Script]]:
        found = [(source, Script([], [])) for source in instructions_in(project, folder)]
        for source, script in found:
            for command in re.finditer(f"(?:{start}){_REST_OF_COMMAND}", source.text):
                run_shell(Text.written(source.text, range(*command.span())), ShellState(), script)
        return found

    return [
        each
        for folder in folders_above(project, path)
        for each in project.files.remember(("instructed", folder, start), partial(read, folder))
    ]


def _with_subfolders(project: Project, folder: str) -> list[str]:
    names = sorted(name for name in project.files.listing(folder) if "." not in name)
    if len(names) > MAX_SUBFOLDERS:
        names = [name for name in names if _SCRIPT_FOLDER.match(name)][:MAX_SUBFOLDERS]
    return [folder, *(os.path.join(folder, name) for name in names)]


def _scripts_in(
    project: Project,
    folder: str,
    languages: tuple[Language, ...],
    mentions: tuple[re.Pattern[bytes], ...],
) -> list[Source]:
    def find() -> list[Source]:
        found = []
        for name in sorted(project.files.listing(folder)):
            language = LANGUAGES.get(os.path.splitext(name)[1].lower())
            if language in languages:
                with suppress(SourceError):
                    data = project.files.read(path := os.path.join(folder, name))
                    small = language == "notebook" or len(data) <= MAX_SCRIPT_BYTES
                    if small and all(mention.search(data) for mention in mentions):
                        found.append(project.files.source(path))
        return found

    return project.files.survey(("scripts", folder, languages, mentions), find)


def _file_name(word: Word) -> str:
    return re.split(r"[/\\]", word.text)[-1]
