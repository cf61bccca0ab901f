"""One file's text, with the way back to its rows and its bytes."""

import re
import tokenize
from bisect import bisect_left, bisect_right
from collections.abc import Iterable
from functools import cached_property
from typing import Literal

from gpulint.findings import Edit, Position, Span

Language = Literal["python", "notebook", "shell", "json", "yaml"]

_START = Position(1, 1)
_NEWLINE = re.compile(r"\r\n?|\n")
_LINE = re.compile(rb"[^\r\n]*(?:\r\n?|\n)?")


class SourceError(Exception):
    """A file cannot be read, parsed or edited. The text names the cause."""

    def __init__(self, cause: str, position: Position = _START) -> None:
        super().__init__(cause)
        self.position = position


class Source:
    """`text` has no BOM and only "\\n" line endings; all offsets and edits refer to it."""

    def __init__(self, path: str, data: bytes, language: Language) -> None:
        self.path = path
        self.data = data
        self.language = language
        try:
            self._encoding = self._declared_encoding()
            self._saved = data.decode(self._encoding)
        except UnicodeDecodeError as error:
            row = data.count(b"\n", 0, error.start) + 1
            raise SourceError(f"it is not valid {error.encoding} text", Position(row, 1)) from error
        except (SyntaxError, LookupError, UnicodeError) as error:
            raise SourceError(str(error)) from error
        self.text = self._saved.replace("\r\n", "\n").replace("\r", "\n")

    def _declared_encoding(self) -> str:
        if self.language == "python":
            return _python_encoding(self.data)
        return "utf-8-sig" if self.data.startswith(b"\xef\xbb\xbf") else "utf-8"

    @property
    def python(self) -> str:
        """`text` with whatever is not Python replaced, so that offsets agree in both."""
        return self.text

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *map(re.Match.end, re.finditer("\n", self.text))]

    def position(self, offset: int) -> Position:
        row = bisect_right(self.line_starts, offset)
        return Position(row, offset - self.line_starts[row - 1] + 1)

    def offset(self, position: Position) -> int:
        row = min(position.row, len(self.line_starts))
        return min(self.line_starts[row - 1] + position.column - 1, len(self.text))

    def span(self, start: int, end: int) -> Span:
        return Span(self.path, self.position(start), self.position(end))

    def line(self, position: Position) -> str:
        """The text of the line that holds `position`, without its end."""
        start = self.offset(position._replace(column=1))
        end = self.text.find("\n", start)
        return self.text[start : end if end >= 0 else None]

    def file_row(self, position: Position) -> int:
        """The row in the file as saved, which differs from `position.row` in a notebook."""
        return position.row

    def edited(self, edits: Iterable[Edit]) -> bytes:
        """The file's bytes after edits that do not overlap. Every other byte is kept."""
        saved = self._saved
        crlf = [m.start() - index for index, m in enumerate(re.finditer("\r\n", saved))]
        endings = _NEWLINE.findall(saved) or ["\n"]
        is_mixed = len(set(endings)) > 1
        parts: list[str] = []
        done = 0
        for edit in sorted(edits, key=lambda edit: edit[:2]):
            start, end, text = edit
            text = self._ended(edit, endings) if is_mixed else text.replace("\n", endings[0])
            parts += saved[done : start + bisect_left(crlf, start)], text
            done = end + bisect_left(crlf, end)
        try:
            if saved.encode(self._encoding) != self.data:
                raise SourceError(f"saving it as {self._encoding} would change other bytes")
            return "".join([*parts, saved[done:]]).encode(self._encoding)
        except UnicodeEncodeError as error:
            raise SourceError(f"the fix cannot be written in {self._encoding}") from error

    def _ended(self, edit: Edit, endings: list[str]) -> str:
        """The edit's text, in which a line that was only indented or moved keeps its ending."""
        from difflib import SequenceMatcher

        first, last = self.position(edit.start), self.position(edit.end)
        before, after = self.line(first)[: first.column - 1], self.line(last)[last.column - 1 :]
        old, new = (
            [line.strip() for line in f"{before}{text}{after}".split("\n")]
            for text in (self.text[edit.start : edit.end], edit.text)
        )
        own = [*endings[first.row - 1 : last.row], endings[0]]
        by_text = dict(zip(old, own, strict=False))
        chosen = [by_text.get(line, own[0]) for line in new]
        for was, now, size in SequenceMatcher(None, old, new).get_matching_blocks():
            chosen[now : now + size] = own[was : was + size]
        *lines, rest = edit.text.split("\n")
        return "".join(map(str.__add__, lines, chosen)) + rest


def _python_encoding(data: bytes) -> str:
    return tokenize.detect_encoding((line[0] for line in _LINE.finditer(data)).__next__)[0]


def python_bytes(text: str) -> bytes:
    """Python text that a host has already decoded, as a file: in the encoding that it declares."""
    try:
        encoding = _python_encoding(text.encode(errors="replace"))
    except SyntaxError:
        encoding = "utf-8"  # Reading it back reports the unknown encoding.
    return text.encode(encoding.removesuffix("-sig"), "replace")
