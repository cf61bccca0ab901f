"""What a project tells people about running it, which is often all that it says."""

import os
import re
from contextlib import suppress

from gpulint.analysis.project import Project
from gpulint.sources.source import Source, SourceError

_INSTRUCTING = re.compile(r"(?i)(readme|install)[\w-]*(\.(md|rst|txt))?|dockerfile")
_SUBFOLDERS = ("doc", "docs")


def instructions_in(project: Project, folder: str) -> list[Source]:
    """The README, INSTALL and Dockerfile files of a folder and of its documentation."""

    def read() -> list[Source]:
        sources = []
        for at in (folder, *(os.path.join(folder, name) for name in _SUBFOLDERS)):
            for name in sorted(filter(_INSTRUCTING.fullmatch, project.files.listing(at))):
                with suppress(SourceError):
                    data = project.files.read(path := os.path.join(at, name))
                    sources.append(Source(path, data.decode(errors="replace").encode(), "shell"))
        return sources

    return project.files.remember(("instructions", folder), read)
