"""All the runs of OpenNMT in which a file takes part."""

from __future__ import annotations

import codecs
import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from gpulint.analysis.commands import script_of, scripts_near
from gpulint.analysis.model import Model
from gpulint.analysis.python_commands import python_scripts
from gpulint.ruleset.dispatch import relevance_in
from gpulint.sources.documents import read_json
from gpulint.sources.languages import Undecodable
from gpulint.sources.shell_syntax import syntax_error
from gpulint.sources.source import Language, Source, SourceError
from gpulint.sources.words import Script
from gpulint.syntax.limits import with_room_to_recurse
from gpulint_rules.opennmt.api import parsed_options
from gpulint_rules.opennmt.configs import TEMPLATE, Config, read_config, resembles_config
from gpulint_rules.opennmt.installation import installation_near
from gpulint_rules.opennmt.launches import MENTIONS, Launch, config_at, launches
from gpulint_rules.opennmt.run import Run
from gpulint_rules.opennmt.server import has_server_keys, is_server, resembles_server, server_runs

if TYPE_CHECKING:
    from gpulint.analysis.project import Project

_GPU_KEY = re.compile(r"(?m)^[\w-]*(?:gpu|world|cuda|device)[\w-]*:|^ +gpu_ranks:")
_OFFICIAL_COMMAND = re.compile(r"(?m)^[^#\n]*\b(?:onmt_(?:train|translate|server)|eole train)\b")
_LAUNCHING: tuple[Language, ...] = ("shell", "notebook", "python")
_LAUNCH_FLAG = re.compile(rb"-(?:conf|c |gpu_rank)")
_PASSES_OPTIONS = re.compile(r"""["' ]--?(?:config|gpu_ranks)\b""")
_STARTS_PROGRAMS = re.compile(r"subprocess|\bsystem\(|\bpopen\(|parse_(?:known_)?args\(\s*[^\s)]")
_MAX_SIBLINGS = 200


def runs_of(project: Project, source: Source) -> list[Run]:
    """Raises SourceError for a broken file that is recognisably OpenNMT's."""

    def find() -> list[Run]:
        project.files.source(source.path)  # The answer rests on the file.
        if source.language == "json":
            return _server_runs(project, source)
        if source.language == "yaml":
            return _config_runs(project, source)
        return _shell_runs(project, source)

    return project.files.remember(("opennmt runs", source.path), find)


def script_runs(
    project: Project, source: Source, script: Script, others: Sequence[Launch] = ()
) -> list[Run]:
    """One for each launch, and for each config that the script writes and does not launch."""
    found = list(launches(project, source, script))
    runs = [launch.run(launch.config) for launch in found if launch.program != "server"]
    launched = [launch.config for launch in found]
    for file in script.written:
        if resembles_config(file.content.chars):
            config = config_at(project, source.path, file.content)
            if config and config not in launched:
                users = [
                    use
                    for use in others
                    if use.config_name and file.path.endswith(posixpath.normpath(use.config_name))
                ]
                runs += _runs_of_config(project, config, users, [*found, *others], file.path)
    return runs


def runs_near(project: Project, path: str) -> list[Run]:
    """The launches near a file, and the configs beside it: the other nodes of a job."""
    key = "opennmt runs near", os.path.dirname(path)
    return project.files.remember(key, lambda: _runs_near(project, path))


def _runs_near(project: Project, path: str) -> list[Run]:
    folder = os.path.dirname(path)
    names = sorted(n for n in project.files.listing(folder) if n.endswith((".yaml", ".yml")))
    near = _launches_near(project, path)
    paths = {os.path.join(folder, name) for name in names[:_MAX_SIBLINGS]}
    configs = (config_at(project, at) for at in paths - {launch.config_path for launch in near})
    return [
        *(launch.run(launch.config) for launch in near),
        *(Run(c.program, c.settings(c.program)) for c in configs if c and c.program),
    ]


def _shell_runs(project: Project, source: Source) -> list[Run]:
    code = source.text.encode(errors="replace")  # a notebook's data is mostly its outputs
    if not MENTIONS.search(code) and b"path_src" not in code:
        return []
    is_ours = source.language == "shell" and _OFFICIAL_COMMAND.search(source.text)
    if is_ours and not re.search(r"\{[{%] ", source.text) and (error := syntax_error(source.text)):
        raise SourceError(f"it is not valid shell: {error[0]}", source.position(error[1]))
    return script_runs(project, source, script_of(project, source))


def _server_runs(project: Project, source: Source) -> list[Run]:
    if not has_server_keys(source.text):
        return []
    try:
        root = read_json(source)
    except SourceError:
        is_ours = resembles_server(source.text) or _users(project, source)
        if is_ours and not TEMPLATE.search(source.text):
            raise
        return []
    if not is_server(root) and not any(use.program == "server" for use in _users(project, source)):
        return []
    _refuse_undecodable(source)
    if source.data.startswith(codecs.BOM_UTF8):
        raise SourceError("it starts with a byte order mark, which stops OpenNMT's server")
    return server_runs(root, source, installation_near(project, source.path))


def _config_runs(project: Project, source: Source) -> list[Run]:
    if not resembles_config(source.text) and not (
        _GPU_KEY.search(source.text) and _users(project, source)
    ):
        return []
    _refuse_undecodable(source)
    try:
        config = read_config(source)
    except SourceError:
        if TEMPLATE.search(re.sub("#.*", "", source.text)):
            return []
        raise
    # Flags can spoil a sound file, but then the finding stands on them: no need to look for any.
    if not config or (
        config.program == "train" and Run("train", config.settings("train")).trains_soundly
    ):
        return []
    near = _launches_near(project, source.path)
    return _runs_of_config(project, config, _users(project, source), near, source.path)


def _runs_of_config(
    project: Project, config: Config, users: list[Launch], others: list[Launch], path: str
) -> list[Run]:
    """Judged with the launches that use it, else with those that may, else alone."""
    if users:
        return [launch.run(config) for launch in users if launch.program != "server"]
    program = config.program
    if program is None:
        return []
    possible = [launch for launch in others if launch.program == program and launch.may_use(path)]
    alone = Launch(program, [], installation_near(project, config.source.path))
    return [launch.run(config, unlaunched=program == "train") for launch in possible or [alone]]


def _refuse_undecodable(source: Source) -> None:
    if isinstance(source, Undecodable):
        raise source.error


def _users(project: Project, source: Source) -> list[Launch]:
    near = _launches_near(project, source.path)
    return [launch for launch in near if launch.config_path == source.path]


def _launches_near(project: Project, path: str) -> list[Launch]:
    def find() -> list[Launch]:
        return [
            launch
            for source in scripts_near(project, path, _LAUNCHING, _LAUNCH_FLAG, MENTIONS)
            for launch in _launches_in(project, source)
        ]

    return project.files.survey(("opennmt launches", os.path.dirname(path)), find)


def _launches_in(project: Project, source: Source) -> list[Launch]:
    def find() -> list[Launch]:
        found = list(launches(project, source, script_of(project, source)))
        code = source.python if source.language != "shell" else ""
        if _PASSES_OPTIONS.search(code) and _STARTS_PROGRAMS.search(code):
            with suppress(SourceError):
                found += with_room_to_recurse(lambda: list(_python_launches(project, source.path)))
        return found

    return project.files.remember(("opennmt launches in", source.path), find)


def _python_launches(project: Project, path: str) -> Iterator[Launch]:

    relevance = relevance_in(project)
    model = Model(project, relevance, project.outline(path))
    for source, script in python_scripts(model).items():
        yield from launches(project, source, script)
    yield from (options.launch for options in parsed_options(model))
