"""The checked project's own modules: where imports lead, and who imports what."""

import os
import re
import sys
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpulint.sources.files import Files
from gpulint.sources.source import SourceError
from gpulint.syntax.imports import Import
from gpulint.syntax.limits import check_limits
from gpulint.syntax.outline import Outline, outline_of, words_in

_ROOT_MARKERS = frozenset({"pyproject.toml", ".git", ".hg"})
_PACKAGE = f"{os.sep}__init__.py"
_SCRIPT_FOLDERS = ("scripts", "tools", "bin", "src")
# A copy of one of these in the project is still the library that the tables describe.
_INSTALLED = sys.stdlib_module_names | {"torch", "numpy", "mindspore", "onmt", "eole", "tqdm"}
_RUNS = re.compile(r"(?:if\s*\(?\s*(?:__name__|\"+\s*==\s*__name__)|for|while|with)\b|[\w.]+\(")
_IMPORT = re.compile(r"import\b[ \t]*(?:\([^()]*\)|(?:.*\\\n)*.*)")
_MAX_SCRIPTS = 6
_MAX_LEVELS = 4
_MAX_FOLDERS = 50


_folder_of = lru_cache(maxsize=1024)(os.path.dirname)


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
        return self.folders(_folder_of(path))[-1]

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
            while level + 1 < len(chain) and "__init__.py" in self.files.listing(chain[level]):
                level += 1
            return tuple(chain[: level + 1])

        return self.files.remember(("folders", folder), climb)

    def _is_root(self, folder: str) -> bool:
        markers = (os.path.join(folder, name) for name in _ROOT_MARKERS)
        return self.files.remember(("root", folder), lambda: any(map(self.files.exists, markers)))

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
            return self.child(_folder_of(module), name)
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

        folder = _folder_of(importer)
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
            is_package = "__init__.py" in self.files.listing(folder)
            starts = [os.path.join(folder, "__init__.py") if is_package else folder]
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
        ordered = sorted(folders, key=lambda at: "__init__.py" in self.files.listing(at))
        if self.files.listing(folder).isdisjoint({"__init__.py"}) or len(folders) == 1:
            ordered = list(folders)
        return [*ordered, os.path.join(folders[-1], "src")]

    def imported_files(self, path: str) -> tuple[str, ...]:
        """The project files that this one imports anywhere in it."""

        def collect() -> tuple[str, ...]:
            found = [module for target in self.targets(path).values() for module in target.modules]
            return tuple(dict.fromkeys(m for m in found if m.endswith(".py") and m != path))

        return self.files.remember(("imported", path), collect)

    def reachable(self, path: str) -> Iterator[str]:
        """The file and all that it imports, however indirectly, nearest first."""
        seen, pending = {path}, [path]
        for step in pending:
            yield step
            fresh = [module for module in self.imported_files(step) if module not in seen]
            seen.update(fresh)
            pending += fresh

    def neighbours(self, path: str, *, widely: bool = False) -> Iterator[str]:
        """The files from which this one is likely to be imported, nearest first.

        They are in its folder, those above, and their folders for scripts or, `widely`, all.
        """
        endings = (".py", ".ipynb") if widely else ".py"
        for folder in self.folders(os.path.dirname(path))[: 2 if widely else _MAX_LEVELS]:
            names = self.files.listing(folder)
            inner = [n for n in sorted(names) if ("." not in n if widely else n in _SCRIPT_FOLDERS)]
            for at in (folder, *(os.path.join(folder, name) for name in inner[:_MAX_FOLDERS])):
                yield from (x for x in self._code_in(at) if x != path and x.endswith(endings))

    def _code_in(self, folder: str) -> list[str]:
        def collect() -> list[str]:
            names = (
                name for name in self.files.listing(folder) if name.endswith((".py", ".ipynb"))
            )
            return [os.path.join(folder, name) for name in sorted(names)]

        return self.files.remember(("code", folder), collect)

    def importers(self, path: str) -> list[str]:
        """The nearby files that import this one directly."""
        stem = os.path.basename(path.removesuffix(".py").removesuffix(f"{os.sep}__init__"))

        def imports_it(other: str) -> bool:
            try:
                return stem in self._imported_words(other) and path in self.imported_files(other)
            except SourceError:
                return False

        is_importable = path.endswith(".py") and stem.isidentifier()
        others = self.neighbours(path, widely=True) if is_importable else ()
        return self.files.remember(
            ("importers", path), lambda: list(filter(imports_it, dict.fromkeys(others)))
        )

    def _imported_words(self, path: str) -> frozenset[str]:
        """The words of what looks like an import, which is quicker to find than the outline."""

        def collect() -> frozenset[str]:
            try:
                text = self.files.source(path).text
            except SourceError:
                return frozenset()
            found = (
                text[text.rfind("\n", 0, m.start()) + 1 : m.end()] for m in _IMPORT.finditer(text)
            )
            lines = " ".join(found)
            return words_in(lines).union("*" * ("*" in lines))

        return self.files.remember(("imported words", path), collect)

    def names_imported_from(self, path: str) -> set[str] | None:
        """The names that importers may take from this file; None if nothing imports it."""
        importers = self.importers(path)
        names: set[str] = set()
        for other in importers:
            outline = self.outline(other)
            for imported in outline.imports:
                if self.modules_of(imported, other)[-1:] != (path,):
                    continue
                if imported.name == "*":
                    names |= words_in(outline.code)
                elif imported.name and self.resolve(imported, other)[-1] == path:
                    names.add(imported.name)
                else:
                    module = re.escape(imported.alias or imported.name or imported.module)
                    names.update(re.findall(rf"\b{module}\.(\w+)", outline.code))
        return names if importers else None

    def mentions(self, path: str, words: tuple[str, ...]) -> bool:
        def search() -> bool:
            try:
                text = self.files.source(path).text
            except SourceError:
                return False
            return any(word in text for word in words)

        return self.files.remember(("mentions", path, words), search)

    def may_define(self, path: str, name: str) -> bool:
        """Whether the file has the name or a star import, which spares most files an outline."""
        return self.mentions(path, (name,)) or "*" in self._imported_words(path)

    def scripts_reaching(self, path: str) -> tuple[str, ...]:
        """The nearby scripts whose programs may find faults in this file."""
        if not path.endswith(".py") or self._is_only_run(path):
            return ()
        found: dict[str, None] = {}
        for other in self.neighbours(path):
            if path in self._reached_by_script(other):
                found[other] = None
                if len(found) == _MAX_SCRIPTS:
                    break
        return tuple(found)

    def _is_only_run(self, path: str) -> bool:
        """A script at the root that nothing nearby imports. Others may reach all the project."""
        is_at_root = self.root(path) == _folder_of(path)
        return is_at_root and self.mentions(path, ("__main__",)) and not self.importers(path)

    def _reached_by_script(self, path: str) -> frozenset[str]:
        def collect() -> frozenset[str]:
            outline = None if path.endswith("__init__.py") else self.module_outline(path)
            is_script = outline is not None and any(
                line.indent == 0 and _RUNS.match(outline.skeleton, line.code)
                for line in outline.lines
            )
            return frozenset(self.reachable(path) if is_script else ())

        return self.files.remember(("script", path), collect)
