"""Where the nodes of a parsed statement stand. LibCST's position provider is far slower."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import libcst as cst
from libcst._nodes.internal import CodegenState

from gpulint.syntax.walk import children

_VISIBLE = re.compile(r"\S|\Z")
_CLAUSES = ("cases", "handlers", "orelse", "finalbody")
_LAYOUT = frozenset(
    {
        *(cst.SimpleWhitespace, cst.ParenthesizedWhitespace, cst.TrailingWhitespace, cst.Newline),
        *(cst.EmptyLine, cst.Comment, cst.Dot, cst.Comma, cst.AssignEqual),
    }
)


class Positions:
    """`starts` has the offset in `code` of each logical line of the statement `root`.

    A node is found from the start of its line, so only that line is turned back into text.
    Tables are keyed by a node's id, because its own hash is slow.
    """

    def __init__(self, root: cst.CSTNode, code: str, starts: Sequence[int]) -> None:
        self._root = root
        self._code = code
        self._starts = dict(zip(map(id, _lines_of(root)), starts, strict=True))
        self._lines: dict[int, _Line] = {}

    @cached_property
    def parents(self) -> dict[int, cst.CSTNode]:
        parents, pending = {}, [self._root]
        for node in pending:
            for child in children(node):
                parents[id(child)] = node
                if type(child) is not cst.Name:
                    pending.append(child)
        return parents

    def offsets(self, node: cst.CSTNode, *, parentheses: bool) -> tuple[int, int]:
        is_block = type(node) is cst.IndentedBlock
        if not (is_block or id(node) in self._starts) or type(node) is cst.Decorator:
            return self._line_around(node).offsets(node, parentheses=parentheses)
        lines: list[Any] = list(_lines_of(node))
        first, last = lines[1] if is_block else node, lines[-1]
        small = (last if type(last) is cst.SimpleStatementLine else last.body).body[-1]
        return self._starts[id(first)], self._line(last).offsets(small)[1]

    def indentation(self, node: cst.CSTNode) -> str:
        start = self._line_around(node).start
        return self._code[self._code.rfind("\n", 0, start) + 1 : start].rpartition("\f")[2]

    def _line_around(self, node: cst.CSTNode) -> _Line:
        while id(node) not in self._starts:
            node = self.parents[id(node)]
        return self._line(node)

    def _line(self, head: cst.CSTNode) -> _Line:
        if id(head) not in self._lines:
            self._lines[id(head)] = _Line(head, self._code, self._starts)
        return self._lines[id(head)]


def _lines_of(statement: Any) -> Iterator[cst.CSTNode]:
    """The nodes that start a logical line, in order."""
    pending = [statement]
    while pending:
        node = pending.pop()
        yield from getattr(node, "decorators", ())
        yield node
        if type(node) is not cst.SimpleStatementLine:
            body = node if type(node) is cst.IndentedBlock else getattr(node, "body", None)
            inner = list(body.body) if type(body) is cst.IndentedBlock else []
            for clause in filter(None, (getattr(node, name, None) for name in _CLAUSES)):
                inner += clause if isinstance(clause, (list, tuple)) else [clause]
            pending += reversed(inner)


class _EndOfLine(Exception):
    pass


class _Line(CodegenState):
    """Notes which tokens belong to each node of the logical line that `head` starts.

    `_outer` holds a node's first and last token, `_inner` those without parentheses and comments.
    LibCST loses some whitespace (`except A :`), so places are counted in the other characters.
    """

    def __init__(self, head: Any, code: str, starts: dict[int, int]) -> None:
        super().__init__("", "\n")
        self.start = starts[id(head)]
        self._head, self._starts = head, starts
        self._origin: int | None = None
        self._outer: dict[int, tuple[int, int]] = {}
        self._inner: dict[int, tuple[int, int]] = {}
        self._open: list[int] = []
        self._marks: list[tuple[cst.CSTNode, int, cst.CSTNode | None, cst.CSTNode | None]] = []
        is_elif = type(head) is cst.If and code.startswith("elif", self.start)
        with suppress(_EndOfLine):
            head._codegen(self, **({"is_elif": True} if is_elif else {}))
        lengths = [len("".join(token.split())) for token in self.tokens]
        self._counts = list(accumulate(lengths, initial=-sum(lengths[: self._origin])))
        visible = islice(_VISIBLE.finditer(code, self.start), self._counts[-1] + 1)
        self._visible = [match.start() for match in visible]

    def offsets(self, node: cst.CSTNode, *, parentheses: bool = False) -> tuple[int, int]:
        first, last = self._outer[id(node)] if parentheses else self._extent(node)
        end = self._visible[self._counts[last] - 1] + 1
        return min(self._visible[self._counts[first]], end), end

    def _extent(self, node: cst.CSTNode) -> tuple[int, int]:
        return self._inner.get(id(node)) or self._outer[id(node)]

    def before_codegen(self, node: cst.CSTNode) -> None:
        if type(node) not in _LAYOUT:
            if self._origin is not None and id(node) in self._starts:
                raise _EndOfLine
            self._open.append(len(self.tokens))

    def after_codegen(self, node: cst.CSTNode) -> None:
        if type(node) not in _LAYOUT:
            self._outer[id(node)] = self._open.pop(), len(self.tokens)

    def record_syntactic_position(  # type: ignore[override]
        self,
        node: cst.CSTNode,
        *,
        start_node: cst.CSTNode | None = None,
        end_node: cst.CSTNode | None = None,
    ) -> _Line:
        if node is self._head:
            self._origin = len(self.tokens)
        self._marks.append((node, len(self.tokens), start_node, end_node))
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, error: object, *details: object) -> None:
        node, start, first, last = self._marks.pop()
        if error is None:
            self._inner[id(node)] = (
                self._extent(first)[0] if first else start,
                self._extent(last)[1] if last else len(self.tokens),
            )
