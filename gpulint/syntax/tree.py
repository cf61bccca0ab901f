"""One parsed statement, and where its nodes are in the file."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import libcst as cst
from libcst._nodes.internal import CodegenState

from gpulint.findings import Span
from gpulint.sources.source import Source, SourceError
from gpulint.syntax.outline import Line
from gpulint.syntax.parsing import parse
from gpulint.syntax.positions import Positions

_BLOCK_OPENER = "if 1:\n"


class Tree:
    """The statement `code`, which stands at the offset `start` of `source` in these `lines`."""

    def __init__(self, source: Source, start: int, code: str, lines: Sequence[Line]) -> None:
        self.source = source
        self.start = start
        self._lines = lines
        indented = code[0] in " \t"
        self._origin = start - len(_BLOCK_OPENER) * indented
        parsed = parse(_BLOCK_OPENER * indented + code + "\n" * (not code.endswith("\n")))
        if parsed is None:
            cause = "LibCST does not accept the syntax of this statement"
            raise SourceError(cause, source.position(start))
        self._parsed = parsed
        body = parsed.module.body
        if not body:
            raise SourceError("this line continues no statement", source.position(start))
        self.root: cst.CSTNode = body[0]
        if indented:
            opener = cst.ensure_type(self.root, cst.If)
            if opener.orelse:
                raise SourceError("an `else` follows no `if` here", source.position(start))
            self.root = opener.body.body[0]
        self.place = Place(self, self.root)

    @cached_property
    def _positions(self) -> Positions:
        starts = [line.code - self._origin for line in self._lines]
        return Positions(self.root, self._parsed.code, starts)

    def offsets(self, node: cst.CSTNode, *, parentheses: bool = False) -> tuple[int, int]:
        """A statement's offsets leave out its indentation, comments and last line break."""
        is_outer = parentheses and isinstance(node, cst.BaseExpression)
        start, end = self._positions.offsets(node, parentheses=is_outer)
        return self._origin + start, self._origin + end

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return None if node is self.root else self._positions.parents[id(node)]

    def render(self, new: cst.CSTNode, at: cst.CSTNode | None) -> str:
        """The code of `new`, indented as if it stood where `at` does, or at the top level."""
        state = CodegenState(self._parsed.module.default_indent, "\n")
        state.increase_indent(self._positions.indentation(at) if at else "")
        new._codegen(state)
        return "".join(state.tokens)


class Stretch(NamedTuple):
    """Some text of a file that is not Python."""

    source: Source
    start: int
    end: int

    @property
    def span(self) -> Span:
        return self.source.span(self.start, self.end)


class Place(NamedTuple):
    """A node in a file."""

    tree: Tree
    node: cst.CSTNode

    @property
    def source(self) -> Source:
        return self.tree.source

    @property
    def offsets(self) -> tuple[int, int]:
        return self.tree.offsets(self.node)

    @property
    def span(self) -> Span:
        """Only the first line of a compound statement."""
        start, end = self.offsets
        if isinstance(self.node, cst.BaseCompoundStatement):
            end = start + len(self.source.text[start:end].partition("\n")[0])
        return self.source.span(start, end)

    @property
    def code(self) -> str:
        start, end = self.offsets
        return self.source.text[start:end]

    @property
    def parent(self) -> Place | None:
        parent = self.tree.parent(self.node)
        return None if parent is None else Place(self.tree, parent)

    def ancestors(self) -> Iterator[cst.CSTNode]:
        """From the parent outwards, up to the statement of the module or class."""
        node = self.tree.parent(self.node)
        while node is not None:
            yield node
            node = self.tree.parent(node)

    def at(self, node: cst.CSTNode) -> Place:
        """Another node of the same statement."""
        return Place(self.tree, node)
