"""Which of the project's packages are frameworks: so large that they are projects of their own."""

import os
from itertools import takewhile

from gpulint.analysis.project import Project, folder_of

FRAMEWORK_MODULES = 60
_MODULES_ASKED = 5


def is_in_framework(project: Project, path: str) -> bool:
    def decide() -> bool:
        folders = project.folders(folder)
        depth = len(list(takewhile(project.is_package, folders)))
        if depth and folders[depth:]:
            depth += _has_namespace(project, folders[depth - 1])
        return depth > 0 and _is_large(project, folders[depth - 1])

    folder = folder_of(path)
    return project.files.remember(("framework", folder), decide)


def _has_namespace(project: Project, package: str) -> bool:
    """Whether its first few modules import it as a part of the bare folder above it."""
    above, name = os.path.split(package)
    words = (f"from {os.path.basename(above)}.{name}",)
    modules = sorted(each for each in project.files.listing(package) if each.endswith(".py"))
    return any(project.mentions(os.path.join(package, x), words) for x in modules[:_MODULES_ASKED])


def _is_large(project: Project, package: str) -> bool:
    def count() -> bool:
        modules, pending = 0, [package]
        for folder in pending:
            names = sorted(project.files.listing(folder))
            modules += sum(name.endswith(".py") for name in names)
            if modules > FRAMEWORK_MODULES:
                return True
            inner = (os.path.join(folder, name) for name in names if name.isidentifier())
            pending += filter(project.is_package, inner)
        return False

    return project.files.remember(("large", package), count)
