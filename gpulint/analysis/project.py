"""The checked project's own modules, and where its imports lead."""

import os
import sys
from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from gpulint.sources.files import Files
from gpulint.sources.source import SourceError
from gpulint.syntax.imports import Import, import_words
from gpulint.syntax.limits import check_limits
from gpulint.syntax.outline import Outline, outline_of

MAX_REACHED = 300
"""In a large project nearly every file leads to every other."""

_ROOT_MARKERS = frozenset({"pyproject.toml", ".git", ".hg"})
_PACKAGE = f"{os.sep}__init__.py"
# A copy of one of these in the project is still the library that the tables describe.
_MODELLED = ("torch", "numpy", "mindspore", "onmt", "eole", "tqdm", "accelerate")
_INSTALLED = sys.stdlib_module_names.union(_MODELLED)

folder_of = lru_cache(maxsize=1024)(os.path.dirname)


class Target(NamedTuple):
    """Where an import leads; see `Project.resolve` and `Project.modules_of`."""

    chain: tuple[str, ...]
    modules: tuple[str, ...]


_ELSEWHERE = Target((), ())


class Project:
    def __init__(self, files: Files, base: str) -> None:
        """`base` is the working folder: the root for files that have no project marker above."""
        self.files = files
        self.base = base

    def outline(self, path: str) -> Outline:
        """Raises SourceError if the file is unreadable or past a limit."""

        def load() -> Outline:
            outline = outline_of(self.files.source(path))
            check_limits(outline)
            return outline

        return self.files.remember(("outline", path), load)

    def module_outline(self, path: str) -> Outline | None:
        """None for a folder, and for a module that cannot be read: what it holds is unknown."""
        try:
            return self.outline(path) if path.endswith(".py") else None
        except SourceError:
            return None

    def root(self, path: str) -> str:
        return self.folders(folder_of(path))[-1]

    def folders(self, folder: str) -> tuple[str, ...]:
        """The folder and those above it, up to the project's root."""

        def climb() -> tuple[str, ...]:
            chain = [folder]
            while (parent := os.path.dirname(chain[-1])) != chain[-1]:
                chain.append(parent)
            for level, above in enumerate(chain):
                if self._is_root(above):
                    return tuple(chain[: level + 1])
            level = chain.index(self.base) if self.base in chain else 0
            while level + 1 < len(chain) and self.is_package(chain[level]):
                level += 1
            return tuple(chain[: level + 1])

        return self.files.remember(("folders", folder), climb)

    def _is_root(self, folder: str) -> bool:
        markers = (os.path.join(folder, name) for name in _ROOT_MARKERS)
        return self.files.remember(("root", folder), lambda: any(map(self.files.exists, markers)))

    def is_package(self, folder: str) -> bool:
        return "__init__.py" in self.files.listing(folder)

    def child(self, folder: str, name: str) -> str | None:
        """The file of the module `name` in a folder, or its folder if it has no `__init__.py`."""
        names = self.files.listing(folder)
        if name not in names and f"{name}.py" not in names:
            return None
        inner = os.path.join(folder, name)
        members = self.files.listing(inner) if name in names else frozenset()
        if "__init__.py" in members:
            return os.path.join(inner, "__init__.py")
        if f"{name}.py" in names:
            return f"{inner}.py"
        return inner if members else None

    def submodule(self, module: str, name: str) -> str | None:
        if module.endswith(_PACKAGE):
            return self.child(folder_of(module), name)
        return None if module.endswith(".py") else self.child(module, name)

    def resolve(self, imported: Import, importer: str) -> tuple[str, ...]:
        """The modules along the dotted path of `imported.module`; none if it is installed."""
        return self.target(imported, importer).chain

    def modules_of(self, imported: Import, importer: str) -> tuple[str, ...]:
        """The modules that an import runs, including a submodule that it names."""
        return self.target(imported, importer).modules

    def target(self, imported: Import, importer: str) -> Target:
        if not imported.level and imported.module.partition(".")[0] in _INSTALLED:
            return _ELSEWHERE

        def find() -> Target:
            chain = self._resolve(imported, folder)
            inner = self.submodule(chain[-1], imported.name) if chain and imported.name else None
            return Target(chain, (*chain, inner) if inner else chain)

        folder = folder_of(importer)
        return self.files.remember((imported, folder), find)

    def targets(self, path: str) -> dict[Import, Target]:
        """The imports anywhere in this file that lead to the project's own modules."""

        def collect() -> dict[Import, Target]:
            outline = self.module_outline(path) if path.endswith(".py") else self.outline(path)
            found = {each: self.target(each, path) for each in (outline.imports if outline else ())}
            return {imported: target for imported, target in found.items() if target.chain}

        return self.files.remember(("targets", path), collect)

    def _resolve(self, imported: Import, folder: str) -> tuple[str, ...]:
        names = imported.module.split(".") if imported.module else []
        if imported.level:
            for _ in range(imported.level - 1):
                folder = os.path.dirname(folder)
            starts = [os.path.join(folder, "__init__.py") if self.is_package(folder) else folder]
        elif not names:
            return ()
        else:
            first = names.pop(0)
            starts = [found for at in self._search_path(folder) if (found := self.child(at, first))]
        for start in starts:
            chain = [start]
            for name in names:
                chain.append(self.submodule(chain[-1], name) or "")
            # A bare folder, often of data, loses to an installed package of its name.
            if all(chain) and (chain[-1].endswith(".py") or self._offers(chain[-1], imported.name)):
                return tuple(chain)
        return ()

    def _offers(self, folder: str, name: str) -> bool:
        """Importing a bare folder alone gives nothing, so it is not what the import means."""
        return bool(name) and self.child(folder, name) is not None

    def _search_path(self, folder: str) -> list[str]:
        """Scripts run from their folder or one above. A package's folder is the last resort."""
        folders = self.folders(folder)
        ordered = sorted(folders, key=self.is_package)
        if not self.is_package(folder) or len(folders) == 1:
            ordered = list(folders)
        return [*ordered, os.path.join(folders[-1], "src")]

    def imported_files(self, path: str) -> tuple[str, ...]:
        """The project files that this one imports anywhere in it."""

        def collect() -> tuple[str, ...]:
            found = [module for target in self.targets(path).values() for module in target.modules]
            return tuple(dict.fromkeys(m for m in found if m.endswith(".py") and m != path))

        return self.files.remember(("imported", path), collect)

    def reachable(self, path: str) -> Iterator[str]:
        """The file and the nearest of those that it imports, however indirectly."""
        seen, pending = {path}, [path]
        for step in islice(pending, MAX_REACHED):
            yield step
            imported = self.imported_files(step) if len(pending) < MAX_REACHED else ()
            fresh = [module for module in imported if module not in seen]
            seen.update(fresh)
            pending += fresh

    def reaches_too_many(self, path: str) -> bool:
        """Whether `reachable` may have left some out."""
        return sum(1 for _ in self.reachable(path)) == MAX_REACHED

    def imported_words(self, path: str) -> frozenset[str]:
        """The words, and any "*", of what looks like an import. This needs no outline."""
        return self.files.remember(("imported words", path), lambda: import_words(self._text(path)))

    def mentions(self, path: str, words: tuple[str, ...]) -> bool:
        def search() -> bool:
            return any(map(self._text(path).__contains__, words))

        return self.files.remember(("mentions", path, words), search)

    def may_define(self, path: str, name: str) -> bool:
        """Whether the file has the name or a star import, which spares most files an outline."""
        return self.mentions(path, (name,)) or "*" in self.imported_words(path)

    def _text(self, path: str) -> str:
        try:
            return self.files.source(path).text
        except SourceError:
            return ""
