"""One parsed statement, and where its nodes are in the file."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cached_property, lru_cache
from itertools import accumulate
from typing import NamedTuple

import libcst as cst
from libcst._nodes.internal import CodegenState

from gpulint.findings import Span
from gpulint.sources.source import Source, SourceError
from gpulint.syntax.parsing import parse

_BLOCK_OPENER = "if 1:\n"
_LAYOUT = frozenset(
    {
        *(cst.SimpleWhitespace, cst.ParenthesizedWhitespace, cst.TrailingWhitespace, cst.Newline),
        *(cst.EmptyLine, cst.Comment, cst.Dot, cst.Comma, cst.AssignEqual),
    }
)


class _Recorder(CodegenState):
    """Notes which tokens belong to each node. LibCST's position provider is ten times slower.

    `outer` holds a node's first and last token, its indentation and its parent; `inner` its
    tokens without its parentheses and comments. Both are keyed by the node's id.
    """

    def __init__(self, module: cst.Module) -> None:
        super().__init__(module.default_indent, "\n")
        self.outer: dict[int, tuple[int, int, str, cst.CSTNode]] = {}
        self.inner: dict[int, tuple[int, int]] = {}
        self._indent = ""
        self._open: list[tuple[cst.CSTNode, int]] = [(module, 0)]
        self._marks: list[tuple[cst.CSTNode, int, cst.CSTNode | None, cst.CSTNode | None]] = []

    def before_codegen(self, node: cst.CSTNode) -> None:
        if type(node) not in _LAYOUT:
            self._open.append((node, len(self.tokens)))

    def after_codegen(self, node: cst.CSTNode) -> None:
        if type(node) not in _LAYOUT:
            start = self._open.pop()[1]
            self.outer[id(node)] = start, len(self.tokens), self._indent, self._open[-1][0]

    def increase_indent(self, value: str) -> None:
        super().increase_indent(value)
        self._indent = "".join(self.indent_tokens)

    def decrease_indent(self) -> None:
        super().decrease_indent()
        self._indent = "".join(self.indent_tokens)

    def record_syntactic_position(  # type: ignore[override]
        self,
        node: cst.CSTNode,
        *,
        start_node: cst.CSTNode | None = None,
        end_node: cst.CSTNode | None = None,
    ) -> _Recorder:
        self._marks.append((node, len(self.tokens), start_node, end_node))
        return self

    def __enter__(self) -> None:
        pass

    def __exit__(self, *error: object) -> None:
        node, start, first, last = self._marks.pop()
        self.inner[id(node)] = (
            self.extent(first)[0] if first else start,
            self.extent(last)[1] if last else len(self.tokens),
        )

    @cached_property
    def token_starts(self) -> list[int]:
        return [0, *accumulate(map(len, self.tokens))]

    def extent(self, node: cst.CSTNode) -> tuple[int, int]:
        return self.inner.get(id(node)) or self.outer[id(node)][:2]


@lru_cache(maxsize=32)
def _record(module: cst.Module) -> _Recorder:
    """A record is larger than its tree, so only those in use are kept."""
    recorder = _Recorder(module)
    module._codegen(recorder)
    return recorder


class Tree:
    """The statement `code`, which stands at the offset `start` of `source`."""

    def __init__(self, source: Source, start: int, code: str) -> None:
        self.source = source
        self.start = start
        indented = code[0] in " \t"
        self._start = start - len(_BLOCK_OPENER) * indented
        self._code = _BLOCK_OPENER * indented + code + "\n" * (not code.endswith("\n"))
        module = parse(self._code)
        if module is None:
            cause = "LibCST does not accept the syntax of this statement"
            raise SourceError(cause, source.position(start))
        self._module = module
        body = module.body
        if not body:
            raise SourceError("this line continues no statement", source.position(start))
        self.root: cst.CSTNode = body[0]
        if indented:
            self.root = cst.ensure_type(self.root, cst.If).body.body[0]
        self.place = Place(self, self.root)

    @property
    def _recorded(self) -> _Recorder:
        return _record(self._module)

    @cached_property
    def _visible(self) -> tuple[list[int], list[int]]:
        """How many visible characters precede each token, and the offset of each such character."""
        counts = (len("".join(token.split())) for token in self._recorded.tokens)
        return [0, *accumulate(counts)], [m.start() for m in re.finditer(r"\S|\Z", self._code)]

    def _offset(self, token: int, *, at_end: bool) -> int:
        starts = self._recorded.token_starts
        if starts[-1] == len(self._code):
            return self._start + starts[token]
        # LibCST loses some whitespace (`except A :`), so count the other characters instead.
        counts, visible = self._visible
        count = counts[token]
        return self._start + (visible[count - 1] + 1 if at_end and count else visible[count])

    def offsets(self, node: cst.CSTNode, *, parentheses: bool = False) -> tuple[int, int]:
        """A statement's offsets leave out its indentation, comments and last line break."""
        is_outer = parentheses and isinstance(node, cst.BaseExpression)
        start, end = self._recorded.outer[id(node)][:2] if is_outer else self._recorded.extent(node)
        return self._offset(start, at_end=False), self._offset(end, at_end=True)

    def parent(self, node: cst.CSTNode) -> cst.CSTNode | None:
        return None if node is self.root else self._recorded.outer[id(node)][3]

    def render(self, new: cst.CSTNode, at: cst.CSTNode | None) -> str:
        """The code of `new`, indented as if it stood where `at` does, or at the top level."""
        state = CodegenState(self._module.default_indent, "\n")
        state.increase_indent(self._recorded.outer[id(at)][2] if at else "")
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
