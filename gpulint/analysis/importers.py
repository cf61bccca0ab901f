"""Who imports a file, as far as the files near it show."""

import os
import re
from collections.abc import Iterator

from gpulint.analysis.project import Project
from gpulint.sources.source import SourceError
from gpulint.syntax.outline import words_in

_SCRIPT_FOLDERS = ("scripts", "tools", "bin", "src")
_RUNS = re.compile(r"(?:if\s*\(?\s*(?:__name__|\"+\s*==\s*__name__)|for|while|with)\b|[\w.]+\(")
_MAX_SCRIPTS = 6
_MAX_LEVELS = 4
_MAX_FOLDERS = 50


def neighbours(project: Project, path: str, *, widely: bool = False) -> Iterator[str]:
    """The files from which this one is likely to be imported, nearest first.

    They are in its folder, those above, and their folders for scripts or, `widely`, all.
    """
    endings = (".py", ".ipynb") if widely else ".py"
    for folder in project.folders(os.path.dirname(path))[: 2 if widely else _MAX_LEVELS]:
        names = project.files.listing(folder)
        inner = [n for n in sorted(names) if ("." not in n if widely else n in _SCRIPT_FOLDERS)]
        for at in (folder, *(os.path.join(folder, name) for name in inner[:_MAX_FOLDERS])):
            yield from (x for x in _code_in(project, at) if x != path and x.endswith(endings))


def _code_in(project: Project, folder: str) -> list[str]:
    def collect() -> list[str]:
        names = sorted(project.files.listing(folder))
        return [os.path.join(folder, name) for name in names if name.endswith((".py", ".ipynb"))]

    return project.files.remember(("code", folder), collect)


def importers_of(project: Project, path: str) -> list[str]:
    """The nearby files that import this one directly."""
    stem = os.path.basename(path.removesuffix(".py").removesuffix(f"{os.sep}__init__"))

    def imports_it(other: str) -> bool:
        try:
            return stem in project.imported_words(other) and path in project.imported_files(other)
        except SourceError:
            return False

    def search() -> list[str]:
        return list(filter(imports_it, dict.fromkeys(neighbours(project, path, widely=True))))

    is_importable = path.endswith(".py") and stem.isidentifier()
    return project.files.remember(("importers", path), search) if is_importable else []


def names_imported_from(project: Project, path: str) -> set[str] | None:
    """The names that importers may take from this file; None if nothing imports it."""
    importers = importers_of(project, path)
    names: set[str] = set()
    for other in importers:
        code = project.outline(other).code
        for imported, (chain, modules) in project.targets(other).items():
            if modules[-1] != path:
                continue
            if imported.name == "*":
                names |= words_in(code)
            elif imported.name and chain[-1] == path:
                names.add(imported.name)
            else:
                module = re.escape(imported.alias or imported.name or imported.module)
                names.update(re.findall(rf"\b{module}\.(\w+)", code))
    return names if importers else None


def scripts_reaching(project: Project, path: str) -> tuple[str, ...]:
    """The nearby scripts whose programs may find faults in this file."""
    if not path.endswith(".py"):
        return ()
    found: dict[str, None] = {}
    for other in neighbours(project, path):
        if path in _reached_by_script(project, other):
            found[other] = None
            if len(found) == _MAX_SCRIPTS:
                break
    return tuple(found)


def _reached_by_script(project: Project, path: str) -> frozenset[str]:
    def collect() -> frozenset[str]:
        outline = None if path.endswith("__init__.py") else project.module_outline(path)
        is_script = outline is not None and any(
            line.indent == 0 and _RUNS.match(outline.skeleton, line.code) for line in outline.lines
        )
        return frozenset(project.reachable(path) if is_script else ())

    return project.files.remember(("script", path), collect)
