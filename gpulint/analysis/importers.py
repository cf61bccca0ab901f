"""Who imports a file, as far as the files near it show."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import islice

from gpulint.analysis.project import Project, folder_of
from gpulint.sources.source import SourceError
from gpulint.syntax.outline import words_in

_SCRIPT_FOLDERS = ("bin", "scripts", "src", "tools")
_RUNS = re.compile(r"(?:if\s*\(?\s*(?:__name__|\"+\s*==\s*__name__)|for|while|with)\b|[\w.]+\(")
_MAX_SCRIPTS = 6
_MAX_LEVELS = 4
_MAX_FOLDERS = 50
_FIRST_PORTION = 8


def is_script_near(project: Project, script: str, path: str) -> bool:
    """Whether the one file may be among the `scripts_reaching` the other."""
    return folder_of(script) in _folders_near(project, path) and _is_script(project, script)


def neighbours(project: Project, path: str) -> Iterator[str]:
    """The modules from which this one is likely to be imported, nearest first."""
    for folder in _folders_near(project, path):
        yield from (x for x in _code_in(project, folder) if x != path and x.endswith(".py"))


def _folders_near(project: Project, path: str, *, widely: bool = False) -> list[str]:
    """The file's folder, those above, and their folders for scripts or, `widely`, all."""

    def collect() -> list[str]:
        near: list[str] = []
        for folder in project.folders(own)[: 2 if widely else _MAX_LEVELS]:
            known = filter(project.files.listing(folder).__contains__, _SCRIPT_FOLDERS)
            inner = _subfolders(project, folder) if widely else known
            near += folder, *(os.path.join(folder, name) for name in inner)
        return near

    own = folder_of(path)
    return project.files.remember(("near", own, widely), collect)


def _subfolders(project: Project, folder: str) -> list[str]:
    def collect() -> list[str]:
        names = sorted(name for name in project.files.listing(folder) if "." not in name)
        return names[:_MAX_FOLDERS]

    return project.files.remember(("subfolders", folder), collect)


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
            return other != path and path in project.imported_files(other)
        except SourceError:
            return False

    def search() -> list[str]:
        folders = dict.fromkeys(_folders_near(project, path, widely=True))
        likely = (x for folder in folders for x in _by_imported_word(project, folder).get(stem, ()))
        return list(filter(imports_it, likely))

    is_importable = path.endswith(".py") and stem.isidentifier()
    return project.files.remember(("importers", path), search) if is_importable else []


def _by_imported_word(project: Project, folder: str) -> dict[str, list[str]]:
    def index() -> dict[str, list[str]]:
        return _inverted(_code_in(project, folder), project.imported_words)

    return project.files.survey(("importing", folder), index)


def _inverted(paths: list[str], keys_of: Callable[[str], Iterable[str]]) -> dict[str, list[str]]:
    table: dict[str, list[str]] = {}
    for path in paths:
        for key in keys_of(path):
            table.setdefault(key, []).append(path)
    return table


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
    folders = dict.fromkeys(_folders_near(project, path) if path.endswith(".py") else ())
    tables = (table for folder in folders for table in _scripts_by_reach(project, folder))
    scripts = (script for table in tables for script in table.get(path, ()) if script != path)
    return tuple(islice(scripts, _MAX_SCRIPTS))


def _scripts_by_reach(project: Project, folder: str) -> Iterator[dict[str, list[str]]]:
    """In ever larger portions, so that a file which many scripts import needs only the first."""

    def index(start: int, end: int) -> dict[str, list[str]]:
        return _inverted(_code_in(project, folder)[start:end], partial(_reached_by_script, project))

    start, end = 0, _FIRST_PORTION
    while start < len(_code_in(project, folder)):
        yield project.files.survey(("reaching", folder, start), partial(index, start, end))
        start, end = end, 2 * end


def _reached_by_script(project: Project, path: str) -> Iterable[str]:
    return project.reachable(path) if _is_script(project, path) else ()


def _is_script(project: Project, path: str) -> bool:
    def decide() -> bool:
        outline = None if path.endswith("__init__.py") else project.module_outline(path)
        return outline is not None and any(
            line.indent == 0 and _RUNS.match(outline.skeleton, line.code) for line in outline.lines
        )

    return project.files.remember(("script", path), decide)
