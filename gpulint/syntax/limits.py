"""Refuses code that would overflow the parser's stack or fill the memory, before it is parsed."""

import re
import sys
from collections.abc import Callable
from typing import TypeVar

from gpulint.sources.source import SourceError
from gpulint.syntax.literals import fields
from gpulint.syntax.outline import MAX_STATEMENT_BYTES, Line, Outline

T = TypeVar("T")

MAX_STATEMENTS = 100_000
MAX_DEPTH = 1000
"""Operators, calls and brackets chained in one expression, or `elif`s in one statement."""

_MAX_BRACKETS = 200  # Python's own limit
_LONG_STRING = re.compile(f'(?<!")"{{{MAX_DEPTH},}}')
_FRAMES_PER_LEVEL = 6
_TOKEN = re.compile(r'[-+*/%@&|^~.,:()\[\]{}]|<<|>>|"+|\b(?:and|or|not|if|for|lambda|await)\b')


def check_limits(outline: Outline) -> None:
    source, skeleton = outline.source, outline.skeleton
    if len(outline.lines) > MAX_STATEMENTS:
        raise SourceError(f"it is past the limit of {MAX_STATEMENTS:,} statements")
    for piece in outline.pieces if len(skeleton) > MAX_STATEMENT_BYTES else ():
        if piece.kind != "assignment":  # A table of data is refused only if it has to be parsed.
            piece.check_size()
    for line in outline.lines:
        if line.end - line.start > MAX_DEPTH and (what := _too_deep_in(outline, line)):
            raise SourceError(what, source.position(line.code))
    if skeleton.count("elif") > MAX_DEPTH:
        chains: dict[int, int] = {}
        for line in outline.lines:
            is_elif = skeleton.startswith("elif", line.code)
            chains[line.indent] = chains.get(line.indent, 0) + 1 if is_elif else 0
            if sum(chains.values()) > MAX_DEPTH:
                cause = f"an if statement is past the limit of {MAX_DEPTH} elif branches"
                raise SourceError(cause, source.position(line.code))


def _too_deep_in(outline: Outline, line: Line) -> str | None:
    if line.indent > MAX_DEPTH:
        return f"a statement is past the limit of {MAX_DEPTH} columns of indentation"
    expressions = [outline.skeleton[line.code : line.end]]
    for string in _LONG_STRING.finditer(outline.skeleton, line.code, line.end):
        expressions += fields(outline.python, string.start())
    if any(map(_too_deep, expressions)):
        return f"an expression is past the limit of {MAX_DEPTH} chained or nested operations"
    return None


def _too_deep(line: str) -> bool:
    # Within each bracket: the item's own chain, its deepest bracket, and the deepest item before.
    chain = nested = earlier = 0
    outer: list[tuple[int, int, int]] = []
    in_parameters = False
    for match in _TOKEN.finditer(line):
        token = match.group()
        if token in ("lambda", ":"):
            in_parameters = token == "lambda"
            chain += in_parameters
        elif token in "([{":
            outer.append((chain + 1, nested, earlier))
            chain = nested = earlier = 0
        elif token in ")]}" and outer:
            depth = max(earlier, chain + nested)
            chain, nested, earlier = outer.pop()
            nested = max(nested, depth)
        elif token == ",":
            if not in_parameters:
                chain, nested, earlier = 0, 0, max(earlier, chain + nested)
        else:
            chain += 1
        if chain + nested > MAX_DEPTH or len(outer) > _MAX_BRACKETS:
            return True
    return False


def with_room_to_recurse(work: Callable[[], T]) -> T:
    """Lets a walk reach the bottom of any tree within the limits."""
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(limit + MAX_DEPTH * _FRAMES_PER_LEVEL)
    try:
        return work()
    finally:
        sys.setrecursionlimit(limit)


# Python keeps frames in chunks of 16 KB, and maps and unmaps one each time that a recursion crosses
# a border. A frame that claims this much gets a chunk with as much again to spare.
with_room_to_recurse.__code__ = with_room_to_recurse.__code__.replace(co_stacksize=1 << 16)
