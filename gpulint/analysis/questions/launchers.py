"""How the scripts near a program launch its ranks."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from gpulint.analysis.commands import (
    Invocation,
    instructed_near,
    invocations,
    resolve,
    script_of,
    scripts_near,
)
from gpulint.analysis.model import Model
from gpulint.analysis.project import Project
from gpulint.findings import Span
from gpulint.sources.words import UNKNOWN, Word

_MENTION = re.compile(rb"torch(?:\.distributed\.(?:launch|run)|run)|deepspeed")
_LAUNCH_LINE = r"python[\d.]* +-m +torch\.distributed\.|torchrun |deepspeed "
# The flag by which each launcher tells a process its local rank, and the options that stop it.
_LAUNCHERS = {
    "torch.distributed.launch": ("--local-rank", ("--use_env", "--use-env")),
    "deepspeed": ("--local_rank", ("--no_local_rank",)),
    "torch.distributed.run": ("", ()),
    "torchrun": ("", ()),
}
_ONE_PROCESS = re.compile(r"--nproc[-_]per[-_]node[= ]1( |$)")


class Launch(NamedTuple):
    """`flag` is what the launcher adds to the program's own `arguments`; empty for nothing."""

    launcher: str
    flag: str
    arguments: tuple[Word, ...]
    has_several: bool
    span: Span


def launches(model: Model) -> list[Launch]:
    """The commands in nearby shell scripts, notebooks and READMEs that launch this program."""
    project, path = model.project, model.outline.path
    search = partial(_launches_near, project, path)
    return project.files.survey(("launches", os.path.dirname(path)), search).get(path, [])


def _launches_near(project: Project, path: str) -> dict[str | None, list[Launch]]:
    """By the programs that they launch."""
    found: dict[str | None, list[Launch]] = {}
    scripts = scripts_near(project, path, ("shell", "notebook"), _MENTION)
    for source, script in (
        *((source, script_of(project, source)) for source in scripts),
        *instructed_near(project, path, _LAUNCH_LINE),
    ):
        for command in script.commands:
            for call in invocations(command):
                for position, name in _programs(call):
                    program = resolve(project, source.path, command, name)
                    span = source.span(call.program.start, call.program.end)
                    found.setdefault(program, []).extend(_launch(call, position, span))
    return found


def _programs(call: Invocation) -> Iterator[tuple[int, str]]:
    """The position and the file of the program that a launcher is given."""
    words = call.arguments if call.name in _LAUNCHERS else ()
    for position, word in enumerate(words):
        if position and words[position - 1].text in ("-m", "--module"):
            yield position, word.text.replace(".", os.sep) + ".py"
            return
        if word.text.endswith(".py"):
            yield position, word.text
            return


def _launch(call: Invocation, position: int, span: Span) -> Iterator[Launch]:
    flag, silencers = _LAUNCHERS[call.name]
    options = [word.text for word in call.arguments[:position]]
    may_hide_options = any(
        text == UNKNOWN and ("=" in before or not before.startswith("-"))
        for before, text in zip(["", *options], options, strict=False)
    )
    if any(text in silencers for text in options):
        flag = ""
    elif flag and may_hide_options:
        return
    has_several = not _ONE_PROCESS.search(" ".join(options))
    yield Launch(call.name, flag, call.arguments[position + 1 :], has_several, span)
