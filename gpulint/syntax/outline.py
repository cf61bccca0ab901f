"""Finds a file's statements without parsing it, because parsing is most of the cost."""

from __future__ import annotations

import re
import string
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Literal, NamedTuple

from gpulint.sources.source import Source, SourceError
from gpulint.syntax.imports import Import, read_imports
from gpulint.syntax.literals import split_literals

if TYPE_CHECKING:
    from gpulint.syntax.tree import Tree

MAX_BYTES = 10_000_000
MAX_STATEMENT_BYTES = 1_000_000
"""Of one top-level statement, without its strings, comments and spaces."""

_LONE_BACKSLASHES = re.compile(r"(?<!\\\n)^([ \t]*)(?:\\\n([ \t]*))+", re.MULTILINE)
_CLAUSE = re.compile(r"(?:else|elif|except|finally)\b")
_HEAD = re.compile(
    r"(?:async[\s\\]+)?def[\s\\]+(?P<function>\w+)"
    r"|class[\s\\]+(?P<class>\w+)"
    r"|(?P<import>(?:lazy\s+)?(?:import|from))\b"
    r"|(?P<assignment>(?!try\b)\w+)[ \t]*(?::[^=\n]+)?=(?!=)"
    r"|(?P<text>[rRuU]?\"+\s*$)"
)
_GLOBAL = re.compile(r"global ([\w, ]+)")
_AUGMENTED = re.compile(r"[-+*/]=")
_PUNCTUATION = string.punctuation.replace("_", "").encode()
_NOT_WORD = bytes.maketrans(_PUNCTUATION, b" " * len(_PUNCTUATION))

Kind = Literal["function", "class", "import", "assignment", "text", "other"]


class Line(NamedTuple):
    """A logical line: `start` is before its indentation, `code` after it, `end` after "\\n"."""

    start: int
    code: int
    end: int
    indent: int


def words_in(text: str) -> frozenset[str]:
    return frozenset(_words(text))


def _words(text: str) -> list[str]:
    """Bytes translate much faster than text."""
    return text.encode(errors="replace").translate(_NOT_WORD).decode().split()


class Outline:
    """`python`, `code` and `skeleton` have the offsets of the source's text.

    `python` is for the parser. `code` has no comments or triple-quoted text. In `skeleton` every
    string is a run of quotes.
    """

    def __init__(self, source: Source) -> None:
        """Raises SourceError if the source is too large."""
        self.source = source
        self.path = source.path
        self.python = source.python
        if len(self.python) > MAX_BYTES:
            raise SourceError(f"it is larger than the limit of {MAX_BYTES // 10**6} MB")
        parts = split_literals(self.python)
        literals = parts[1::2]
        blanks = [(" " if text[0] == "#" else '"') * len(text) for text in literals]
        parts[1::2] = blanks
        self.skeleton = "".join(parts)
        parts[1::2] = [
            blank if text.startswith(("#", '"""', "'''")) else text
            for text, blank in zip(literals, blanks, strict=True)
        ]
        self.code = "".join(parts)
        self._spans: dict[tuple[str, bool], list[tuple[int, int]]] = {}
        if "\\\n" in self.skeleton and (lone := list(_LONE_BACKSLASHES.finditer(self.skeleton))):
            self.python, self.code, self.skeleton = (
                _as_blank_lines(lone, text) for text in (self.python, self.code, self.skeleton)
            )

    @cached_property
    def lines(self) -> list[Line]:
        lines = []
        end = depth = start = code = indent = 0
        continued = False
        has_form_feed = "\f" in self.skeleton
        rounded = self.skeleton.replace("[", "(").replace("{", "(")
        for row in rounded.replace("]", ")").replace("}", ")").split("\n"):
            at, end = end, end + len(row) + 1
            if not continued:
                if not (text := row.lstrip()):
                    continue
                indent = len(row) - len(text)
                start, code = at, at + indent
                if has_form_feed:
                    indent -= row.rfind("\f", 0, indent) + 1
            depth += row.count("(") - row.count(")")
            continued = depth > 0 or row[-1:] == "\\"
            if not continued:
                depth = 0
                lines.append(tuple.__new__(Line, (start, code, end, indent)))
        if continued:
            lines.append(Line(start, code, end, indent))
        return lines

    @cached_property
    def pieces(self) -> list[Piece]:
        return _group(self, self.lines)

    @cached_property
    def import_pieces(self) -> list[Piece]:
        return [piece for piece in self.pieces if piece.kind == "import"]

    def spans(self, pattern: str, *, strings: bool = False) -> list[tuple[int, int]]:
        """Matches in `skeleton`, or in `code`. A search for each finding would be quadratic."""
        if (pattern, strings) not in self._spans:
            matches = re.finditer(pattern, self.code if strings else self.skeleton)
            self._spans[pattern, strings] = [match.span() for match in matches]
        return self._spans[pattern, strings]

    @cached_property
    def renamed(self) -> dict[str, Import]:
        """The imports whose names here are not their dotted paths."""
        return {name.binds: name for name in self.imports if name.alias or name.name}

    @cached_property
    def counters(self) -> frozenset[str]:
        """The variables and attributes that some `+=` or its kin changes."""
        before = (part.rstrip()[-80:] for part in _AUGMENTED.split(self.skeleton)[:-1])
        return frozenset(word for text in before for word in _words(text)[-1:])

    @cached_property
    def globals(self) -> frozenset[str]:
        """The names in `global` statements."""
        return words_in(" ".join(_GLOBAL.findall(self.skeleton)))

    @cached_property
    def imports(self) -> list[Import]:
        """Every import in the file, also those inside blocks and functions."""
        skeleton = self.skeleton
        return [
            name
            for line in self.lines
            if skeleton.startswith(("import", "from", "lazy"), line.code)
            for name in read_imports(skeleton[line.code : line.end])
        ]

    @cached_property
    def packages(self) -> frozenset[str]:
        """The first names of the absolute imports."""
        return frozenset(name.module.partition(".")[0] for name in self.imports if not name.level)


def _as_blank_lines(backslashes: list[re.Match[str]], text: str) -> str:
    """LibCST rejects a line of only a backslash. If it is indented, that is the statement's."""
    parts: list[str] = []
    done = 0
    for match in backslashes:
        parts += text[done : match.start()], f"\n{match[1] or match[2]}".rjust(len(match[0]))
        done = match.end()
    return "".join(parts) + text[done:]


@lru_cache(maxsize=8)
def outline_of(source: Source) -> Outline:
    return Outline(source)


class Piece:
    """One statement of the module or of a class body: the unit that is parsed."""

    def __init__(self, outline: Outline, lines: list[Line]) -> None:
        self.outline = outline
        self.lines = lines
        self.start = lines[0].start
        self.end = lines[-1].end
        skeleton = outline.skeleton
        self._head = 0
        while skeleton[lines[self._head].code] == "@" and self._head + 1 < len(lines):
            self._head += 1
        self.decorated = self._head > 0
        self.kind: Kind = "other"
        self.name = ""
        self.triggered: int | None = None
        """A place for the analysis to keep its verdict on this statement's words."""
        head = lines[self._head]
        if match := _HEAD.match(skeleton, head.code, head.end):
            kind: Kind = match.lastgroup  # type: ignore[assignment]
            has_block = head is not lines[-1]
            is_single = not has_block and skeleton.find(";", head.code, head.end) < 0
            if kind == "function" or (has_block if kind == "class" else is_single):
                self.kind, self.name = kind, match[kind]
        self.calls_in_heading = self.kind == "function" and "(" in self.heading.partition("=")[2]
        """Whether a default of the function may be computed by a call."""

    @property
    def code(self) -> str:
        return self.outline.code[self.start : self.end]

    @property
    def heading(self) -> str:
        """The decorators and the first logical line."""
        return self.outline.code[self.start : self.lines[self._head].end]

    @property
    def is_oversized(self) -> bool:
        """Whether parsing it would take too much memory."""
        size, skeleton = self.end - self.start, self.outline.skeleton
        if size > MAX_STATEMENT_BYTES:
            size -= sum(skeleton.count(blank, self.start, self.end) for blank in ' "')
        return size > MAX_STATEMENT_BYTES

    def check_size(self) -> None:
        if self.is_oversized:
            cause = f"a statement is past the limit of {MAX_STATEMENT_BYTES // 10**6} MB of code"
            raise SourceError(cause, self.outline.source.position(self.start))

    @cached_property
    def words(self) -> frozenset[str]:
        return words_in(self.code)

    @cached_property
    def imports(self) -> tuple[Import, ...]:
        return read_imports(self.outline.skeleton[self.lines[0].code : self.end])

    @cached_property
    def writes(self) -> frozenset[str]:
        """The variables that reaching the statement binds or changes. Raises SourceError."""
        from gpulint.syntax.usage import root_of, usage_of

        usage = usage_of(self.tree.root)
        return frozenset((*usage.binds, *map(root_of, usage.changes)))

    @cached_property
    def members(self) -> list[Piece]:
        """The statements of a class body."""
        return _group(self.outline, self.lines[self._head + 1 :]) if self.kind == "class" else []

    def parsed_parts(self) -> list[Piece]:
        """Itself if it has a tree, which proves all its lines valid; of a class, such members."""
        if self.kind == "class":
            return [
                part for member in vars(self).get("members", ()) for part in member.parsed_parts()
            ]
        return [self] if "tree" in vars(self) else []

    @cached_property
    def tree(self) -> Tree:
        """A class's tree has an empty body; see `members`. Raises SourceError."""
        from gpulint.syntax.tree import Tree

        self.check_size()
        first, source, python = self.lines[0], self.outline.source, self.outline.python
        start = first.code - first.indent
        if self.kind != "class":
            return Tree(source, start, python[start : self.end], self.lines)
        lines = self.lines[: self._head + 1]
        colon = self.outline.skeleton.rfind(":", start, lines[-1].end)
        return Tree(source, start, f"{python[start:colon]}:pass", lines)


def _group(outline: Outline, lines: list[Line]) -> list[Piece]:
    if not lines:
        return []
    skeleton, indent = outline.skeleton, lines[0].indent
    starts = [0] + [
        index
        for index, line in enumerate(lines)
        if index
        and line.indent <= indent
        and skeleton[lines[index - 1].code] != "@"
        and not _CLAUSE.match(skeleton, line.code)
    ]
    ends = [*starts[1:], len(lines)]
    return [Piece(outline, lines[start:end]) for start, end in zip(starts, ends, strict=True)]
