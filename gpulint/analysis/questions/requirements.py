"""Which releases of a library the project says that it works with."""

from __future__ import annotations

import os
import re
from typing import TYPE_CHECKING

from gpulint.analysis.instructions import instructions_in
from gpulint.sources.source import SourceError

if TYPE_CHECKING:
    from gpulint.analysis.project import Project

Release = tuple[int, int]

_DECLARING = re.compile(
    r"pyproject\.toml|setup\.(py|cfg)|Pipfile|.*requirements.*\.(txt|in)|(env|conda).*\.ya?ml"
)
# `PyTorch 1.8.1+`, `torch==1.8.0+cu111` and `pytorch/pytorch:1.9.0-cuda10.2`.
_MENTION = r"(?<![\w.-])(?:{names})(?:[ `*(:>=≥v-]|ersion){{1,12}}(\d)\.(\d+)"
_COMMENT = re.compile(r"(?m)(^|\s)#.*")
_BOUND = r"""\s*([<>=!~^]*)\s*(\d+)(?:\.(\d+))?[\w.*+]*"""
# `torch>=1.8,<2`, conda's `pytorch=1.7.1`, and Poetry's `torch = "^1.9"` or `{ version = "1.9" }`.
_CONSTRAINT = (
    r"""(?<![\w./-])(?:{names})(?:\[[\w, -]*\])?[ \t]*"""
    r"""(?:=\s*(?:\{{[^}}]*?version\s*=\s*)?["']|\(|(?=[<>=!~]))((?:{bound},?)+)"""
)


def oldest_declared(project: Project, path: str, *names: str) -> Release | None:
    """The oldest release that the files in this one's folder and above allow; None if unstated.

    Research code often has no requirements, and names its release only in its instructions.
    """
    folders = project.folders(os.path.dirname(path))
    floors = [floor for folder in folders for floor in _floors_in(project, folder, names)]
    floors = floors or [x for folder in folders for x in _named_in(project, folder, names)]
    return min(floors, default=None)


def _named_in(project: Project, folder: str, names: tuple[str, ...]) -> list[Release]:
    def read() -> list[Release]:
        mention = re.compile(_MENTION.format(names="|".join(names)), re.IGNORECASE)
        return [
            (int(major), int(minor))
            for source in instructions_in(project, folder)
            for major, minor in mention.findall(source.text)
        ]

    return project.files.remember(("named", folder, names), read)


def _floors_in(project: Project, folder: str, names: tuple[str, ...]) -> list[Release]:
    def read() -> list[Release]:
        files, inner = project.files, os.path.join(folder, "requirements")
        listing = files.listing(folder)
        paths = [os.path.join(folder, name) for name in listing if _DECLARING.fullmatch(name)]
        if "requirements" in listing:
            groups = [
                inner,
                *(os.path.join(inner, n) for n in files.listing(inner) if "." not in n),
            ]
            paths += [
                os.path.join(at, n)
                for at in groups
                for n in files.listing(at)
                if n.endswith(".txt")
            ]
        constraint = _CONSTRAINT.format(names="|".join(names), bound=_BOUND)
        return [
            _floor(match[1])
            for path in paths
            for match in re.finditer(constraint, _text(project, path), re.IGNORECASE)
        ]

    return project.files.remember(("declared", folder, names), read)


def _text(project: Project, path: str) -> str:
    try:
        return _COMMENT.sub("", project.files.read(path).decode(errors="replace"))
    except SourceError:
        return ""


def _floor(constraint: str) -> Release:
    """With only an upper bound, any old release is allowed."""
    lower = [
        (int(major), int(minor or 0))
        for operator, major, minor in re.findall(_BOUND, constraint)
        if not operator.startswith(("<", "!"))
    ]
    return max(lower, default=(0, 0))
