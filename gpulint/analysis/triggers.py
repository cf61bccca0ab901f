"""The words without which a rule cannot have a finding."""

import re
from collections.abc import Iterable
from functools import cache, lru_cache
from typing import NamedTuple

from gpulint.syntax.outline import Outline, Piece, words_in


class Phrase(NamedTuple):
    """A trigger: `word` is in the code, and so is a match of the regular expression."""

    word: str
    pattern: str
    in_long_strings: bool = False
    """The word also counts in triple-quoted text, where command lines and configs are kept."""


class Beside(NamedTuple):
    """A trigger only in files that import `package`: the word, or a name imported from it."""

    package: str
    word: str


Trigger = str | Phrase | Beside

# What several rules require of a file.
TRAINS = ("backward", "zero_grad", "optim.")
USES_A_DEVICE = ("cuda", "device", "DEVICE")
MAY_FALL_BACK = ("is_available", "device_count", "device", "DEVICE")


_compiled = cache(re.compile)


class Triggers:
    def __init__(self, triggers: Iterable[Trigger]) -> None:
        self._words: set[str] = set()
        self._phrases: dict[str, list[str]] = {}
        self._quoted: set[str] = set()
        self._beside: dict[str, set[str]] = {}
        for trigger in dict.fromkeys(triggers):
            if isinstance(trigger, Phrase):
                # A pattern that starts with plain text is searched for many times faster.
                pattern = trigger.pattern.removeprefix(r"\b")
                self._phrases.setdefault(trigger.word, []).append(pattern)
                self._quoted.update([trigger.word] * trigger.in_long_strings)
            elif isinstance(trigger, Beside):
                self._beside.setdefault(trigger.package, set()).add(trigger.word)
            else:
                self._words.add(trigger)
        self._phrase_words = frozenset(self._phrases)
        self._all_words = self._words.union(self._phrases)
        self._aliases = lru_cache(maxsize=8)(self._aliases_in)

    def in_code(self, code: str, words: frozenset[str] | None = None) -> bool:
        words = words_in(code) if words is None else words
        if not self._words.isdisjoint(words):
            return True
        for word in self._phrase_words & words:
            for pattern in self._phrases[word]:
                if _compiled(pattern).search(code):
                    return True
        return False

    def in_piece(self, piece: Piece) -> bool:
        if piece.kind == "text":
            return False
        code = piece.code
        return (
            self.in_code(code, piece.words)
            or self._under_alias(piece)
            or ('""""' in code and self._in_long_string(piece))
            or self._is_beside(piece)
        )

    def _under_alias(self, piece: Piece) -> bool:
        aliases = self._aliases(piece.outline)
        return any(
            self.in_code(re.sub(rf"{name}\b(?<![\w.]{name})", aliases[name], piece.code))
            for name in piece.words.intersection(aliases)
        )

    def _aliases_in(self, outline: Outline) -> dict[str, str]:
        """The names under which a file imports a trigger, and their dotted paths."""
        return {
            name: imported.dotted
            for name, imported in outline.renamed.items()
            if imported.alias or imported.name in self._phrases
            if not self._all_words.isdisjoint(imported.dotted.split("."))
        }

    def _in_long_string(self, piece: Piece) -> bool:
        text = piece.outline.source.text[piece.start : piece.end]
        return any(word in text for word in self._quoted)

    def _is_beside(self, piece: Piece) -> bool:
        outline = piece.outline
        if piece.kind == "import" or outline.packages.isdisjoint(self._beside):
            return False
        return any(
            not piece.words.isdisjoint((*words, *_imported_from(outline, words)))
            for package, words in self._beside.items()
            if package in outline.packages
        )


def _imported_from(outline: Outline, packages: set[str]) -> list[str]:
    return [x.binds for x in outline.imports if x.module.partition(".")[0] in packages]
