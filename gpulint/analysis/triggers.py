"""The words without which a rule cannot have a finding."""

import re
from collections import Counter, defaultdict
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


ANY_GROUP = -1


@cache
def _compiled(pattern: str) -> re.Pattern[str]:
    # A pattern that starts with plain text is searched for many times faster.
    return re.compile(pattern.removeprefix(r"\b"))


def compile_phrases(triggers: Iterable[Trigger]) -> None:
    """Now, and not when each is first needed, so that forked processes share them."""
    for trigger in triggers:
        if isinstance(trigger, Phrase):
            _compiled(trigger.pattern)


class Triggers:
    """Groups of triggers, each with a bit. A search gives the bits of one hit, or 0 for none."""

    def __init__(self, groups: Iterable[Iterable[Trigger]]) -> None:
        self._words: dict[str, int] = Counter()
        self._phrases: dict[str, dict[str, int]] = defaultdict(Counter)
        self._quoted: dict[str, int] = Counter()
        self._beside: dict[str, dict[str, int]] = defaultdict(Counter)
        for index, triggers in enumerate(groups):
            for trigger in triggers:
                self._add(trigger, 1 << index)
        self._plain_words, self._phrase_words = frozenset(self._words), frozenset(self._phrases)
        self._aliases = lru_cache(maxsize=8)(self._aliases_in)

    def _add(self, trigger: Trigger, bit: int) -> None:
        if isinstance(trigger, Phrase):
            self._phrases[trigger.word][trigger.pattern] |= bit
            if trigger.in_long_strings:
                self._quoted[trigger.word] |= bit
        elif isinstance(trigger, Beside):
            self._beside[trigger.package][trigger.word] |= bit
        else:
            self._words[trigger] |= bit

    def in_code(self, code: str, words: frozenset[str], among: int = ANY_GROUP) -> int:
        for word in self._plain_words & words:
            if self._words[word] & among:
                return self._words[word]
        tried = set()
        for word in self._phrase_words & words:
            for pattern, bits in self._phrases[word].items():
                if bits & among and pattern not in tried:
                    if _compiled(pattern).search(code):
                        return bits
                    tried.add(pattern)
        return 0

    def in_piece(self, piece: Piece, among: int = ANY_GROUP) -> int:
        if piece.kind == "text":
            return 0
        code = piece.code
        return (
            self.in_code(code, piece.words, among)
            or self._under_alias(piece, among)
            or ('""""' in code and self._in_long_string(piece, among))
            or self._beside_package(piece, among)
        )

    def _under_alias(self, piece: Piece, among: int) -> int:
        aliases = self._aliases(piece.outline)
        for name in piece.words.intersection(aliases):
            code = re.sub(rf"{name}\b(?<![\w.]{name})", aliases[name], piece.code)
            if bits := self.in_code(code, words_in(code), among):
                return bits
        return 0

    def _aliases_in(self, outline: Outline) -> dict[str, str]:
        """The names under which a file imports a trigger, and their dotted paths."""
        return {
            name: imported.dotted
            for name, imported in outline.renamed.items()
            if imported.alias or imported.name in self._phrases
            if any(x in self._words or x in self._phrases for x in imported.dotted.split("."))
        }

    def _in_long_string(self, piece: Piece, among: int) -> int:
        text = piece.outline.source.text[piece.start : piece.end]
        return next(
            (bits for word, bits in self._quoted.items() if bits & among and word in text), 0
        )

    def _beside_package(self, piece: Piece, among: int) -> int:
        if piece.kind == "import":
            return 0
        outline = piece.outline
        for package in outline.packages.intersection(self._beside):
            for word, bits in self._beside[package].items():
                if bits & among and not piece.words.isdisjoint(_names_of(outline, word)):
                    return bits
        return 0


def _names_of(outline: Outline, word: str) -> list[str]:
    """The word, and what is imported from a package of that name."""
    return [word, *(x.binds for x in outline.imports if x.module.partition(".")[0] == word)]
