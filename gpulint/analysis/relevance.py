"""Decides, from words alone, which code is worth parsing."""

import re
from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

from gpulint.analysis.packages import is_in_framework
from gpulint.analysis.project import Project
from gpulint.analysis.triggers import Trigger, Triggers
from gpulint.syntax.imports import Import
from gpulint.syntax.outline import Outline, Piece, words_in

_ENTRY_POINTS = ("__init__", "__call__", "forward", "training_step")
_MAX_HOPS = 4
ASSIGNMENT_HOPS = 2
_MAX_REEXPORTS = 3
_MAX_IMPORTS_FOLLOWED = 12
MAX_STARS = 50
_SETS_ENVIRONMENT = re.compile(r"""environ|[A-Z]['"]\s*\]\s*=""")
_MAIN_GUARD = re.compile(r"""if\s*\(?\s*__name__\s*==\s*["']__main__["']\s*\)?\s*:""")


class Interest(NamedTuple):
    """A rule's triggers. If it `requires` words, a file needs one to be walked for their sake."""

    triggers: tuple[Trigger, ...]
    requires: tuple[str, ...]


class Relevance:
    """A statement matters if it has a trigger, or names a definition that matters."""

    is_gated = True

    def __init__(self, project: Project, interests: Sequence[Interest]) -> None:
        self._project = project
        groups: dict[tuple[str, ...], list[Trigger]] = {}
        for interest in interests:
            groups.setdefault(interest.requires, []).extend(interest.triggers)
        self._requirements = list(groups)
        self._triggers = Triggers(groups.values())

    def is_triggered(self, piece: Piece) -> bool:
        if piece.triggered is None:
            piece.triggered = self._triggers.in_piece(piece)
        return piece.triggered != 0

    def _has_trigger(self, code: str) -> bool:
        return self._triggers.in_code(code, words_in(code)) != 0

    def is_suspect(self, piece: Piece) -> bool:
        """Whether a definition can have a finding even if nothing seen calls it."""
        if not self.is_triggered(piece):
            return False
        armed = self._armed_in(piece.outline.path)
        return bool((piece.triggered or 0) & armed or self._triggers.in_piece(piece, armed))

    def _armed_in(self, path: str) -> int:
        """The bits of the groups of triggers whose requirements the file meets."""

        def arm() -> int:
            has = cache(self._project.outline(path).code.__contains__)
            groups = enumerate(self._requirements)
            return sum(1 << index for index, words in groups if not words or any(map(has, words)))

        return self._project.files.remember(("armed", path), arm)

    def matters(self, piece: Piece, hops: int = _MAX_HOPS) -> bool:
        if piece.triggered and piece.kind != "class":
            return True
        return self._project.files.remember((piece, hops), partial(self._decide, piece, hops))

    def may_pass_values(self, function: Piece) -> bool:
        """Whether it has a trigger, or names what has one, other than in a framework."""
        if self.is_triggered(function):
            return True
        path = function.outline.path
        return any(
            self.matters(piece, 0)
            for piece in self._definitions(function.outline, function.words - {function.name})
            if piece.outline.path == path or not is_in_framework(self._project, piece.outline.path)
        )

    def _decide(self, piece: Piece, hops: int) -> bool:
        outline = self._project.outline(piece.outline.path)  # so the answer goes with its file
        if piece.kind == "class" and _is_network(piece):
            return self._network_matters(outline, piece, hops)
        return self.is_triggered(piece) or (
            hops > 0 and self._names_matter(outline, piece.words - {piece.name}, hops - 1)
        )

    def _network_matters(self, outline: Outline, piece: Piece, hops: int) -> bool:
        """Its other methods, such as one that loads weights, matter only to who calls them."""
        bases = words_in(piece.heading) - {piece.name}
        return any(self.matters(member, hops) for member in _core_of(piece)) or (
            hops > 0 and self._names_matter(outline, bases, hops - 1)
        )

    def _names_matter(self, outline: Outline, words: frozenset[str], hops: int) -> bool:
        """Whether any of the words is bound in this module to something that matters."""
        return any(self.matters(piece, hops) for piece in self._definitions(outline, words))

    def _definitions(
        self, outline: Outline, words: frozenset[str], depth: int = 0
    ) -> Iterator[Piece]:
        """What the words name in this module, through imports and re-exports."""
        bindings = self._bindings(outline)
        stars = ("*",) if len(bindings.get("*", ())) <= MAX_STARS else ()
        for word in (*sorted(words.intersection(bindings)), *stars):
            for binding in bindings.get(word, ()):
                if isinstance(binding, Piece):
                    yield binding
                elif depth < _MAX_REEXPORTS:
                    yield from self._imported(outline, binding, words, depth)

    def _imported(
        self, outline: Outline, imported: Import, words: frozenset[str], depth: int
    ) -> Iterator[Piece]:
        project = self._project
        chain, modules = project.target(imported, outline.path)
        if imported.name not in ("", "*") and modules == chain:
            words = frozenset({imported.name})
        elif imported.name == "*":
            words = words.difference(self._bindings(outline))
        if len(words) == 1 and not project.may_define(modules[-1], *words):
            return
        if words and (other := project.module_outline(modules[-1])):
            yield from self._definitions(other, words, depth + 1)

    def _bindings(self, outline: Outline) -> dict[str, list[Piece | Import]]:
        def collect() -> dict[str, list[Piece | Import]]:
            bindings: dict[str, list[Piece | Import]] = {}
            for piece in outline.pieces:
                if piece.kind in ("function", "class", "assignment"):
                    bindings.setdefault(piece.name, []).append(piece)
            for imported in self._project.targets(outline.path):
                bindings.setdefault(imported.binds, []).append(imported)
            return bindings

        return self._project.files.remember(("bindings", outline.path), collect)

    def acts_on_import(self, path: str, hops: int = 1) -> bool:
        """Whether importing this module, or one that it imports, runs something that matters."""

        def decide() -> bool:
            outline = self._project.module_outline(path)
            pieces = outline.pieces if outline else []
            if any(self.runs_when_defined(p, 1) for p in pieces if not is_main_guard(p)):
                return True
            imported = self._imported_at_top(outline) if outline and hops else []
            is_library = len(imported) > _MAX_IMPORTS_FOLLOWED
            return not is_library and any(self.acts_on_import(m, hops - 1) for m in imported)

        return self._project.files.remember(("acts", path, hops), decide)

    def _imported_at_top(self, outline: Outline) -> list[str]:
        targets = self._project.targets(outline.path)
        imports = [x for piece in outline.import_pieces for x in piece.imports] if targets else []
        return list(dict.fromkeys(targets[x].modules[-1] for x in imports if x in targets))

    def run_when_defined(self, pieces: list[Piece], short: int, hops: int) -> frozenset[Piece]:
        """The definitions and assignments that cannot wait to be read, or are `short` anyway."""

        def is_eager(piece: Piece) -> bool:
            is_short = piece.kind == "assignment" and piece.end - piece.start < short
            return is_short or (piece.kind != "other" and self.runs_when_defined(piece, hops))

        def collect() -> frozenset[Piece]:
            self._project.outline(pieces[0].outline.path)  # so the answer goes with its file
            return frozenset(filter(is_eager, pieces))

        key = pieces and (self.is_gated, pieces[0], short, hops)
        return self._project.files.remember(key, collect) if key else frozenset()

    def runs_when_defined(self, piece: Piece, hops: int) -> bool:
        """Whether reaching this statement, not calling what it defines, does what matters."""
        if piece.kind == "function":
            return piece.calls_in_heading and self._has_trigger(piece.heading)
        if piece.kind == "class":
            return any(self.runs_when_defined(member, 0) for member in piece.members)
        sets_variable = piece.kind == "other" and _SETS_ENVIRONMENT.search(piece.code)
        if sets_variable and self.is_triggered(piece):
            return True
        is_code = piece.kind in ("assignment", "other")
        return is_code and "(" in piece.code and self.matters(piece, hops)

    def file_matters(self, outline: Outline) -> bool:
        """Whether a program that starts in this file can have a finding."""
        pieces = outline.pieces
        is_script = not outline.path.endswith("__init__.py")
        return (
            any(self.is_suspect(p) for p in pieces if p.kind in ("function", "class", "import"))
            or any(self.matters(piece) for piece in pieces if piece.kind == "other")
            or any(self.matters(p, ASSIGNMENT_HOPS) for p in pieces if p.kind == "assignment")
            or (is_script and any(map(self.acts_on_import, self._imported_at_top(outline))))
        )


def _is_network(cls: Piece) -> bool:
    return any(member.name == "forward" for member in cls.members) and "Cell" not in cls.words


def _core_of(network: Piece) -> list[Piece]:
    """The members that building and calling it can run."""
    members = network.members
    core = [m for m in members if m.kind != "function" or m.name in _ENTRY_POINTS]
    for member in core:
        core += [m for m in members if m.name in member.words and m not in core]
    return core


class Everything(Relevance):
    """No gate: all code matters."""

    is_gated = False

    def _has_trigger(self, code: str) -> bool:
        return True

    def is_triggered(self, piece: Piece) -> bool:
        return True

    def is_suspect(self, piece: Piece) -> bool:
        return True

    def matters(self, piece: Piece, hops: int = 0) -> bool:
        return True


def is_main_guard(piece: Piece) -> bool:
    """A plain `if __name__ == "__main__":` with no other branch."""
    first = piece.lines[0]
    return bool(_MAIN_GUARD.match(piece.outline.code, first.code)) and all(
        line.indent > first.indent for line in piece.lines[1:]
    )
