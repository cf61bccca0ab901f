"""The one place where LibCST parses checked code for analysis."""

import re
from typing import NamedTuple

import libcst as cst

from gpulint.syntax.nodes import parse_module

_BRACKETED_TARGET = re.compile(r"((?:^|[:;])[ \t]*)\(([\w.]+)\)(?=[ \t]*:)", re.MULTILINE)


class Parsed(NamedTuple):
    """`code` is the text that the module spells, which is as long as the text that was given."""

    module: cst.Module
    code: str


_trees: dict[str, Parsed] = {}


def parse(code: str, *, remember: bool = True) -> Parsed | None:
    """Remembered by text: an edit leaves most statements as they were, and projects copy code."""
    tree = _trees.get(code) or _parse(code)
    # `(x): int = 1` is Python, but LibCST accepts it only without the brackets.
    if tree is None and (plain := _BRACKETED_TARGET.sub(r"\1\2  ", code)) != code:
        tree = _parse(plain)
    if tree and remember:
        _trees[code] = tree
    return tree


def _parse(code: str) -> Parsed | None:
    try:
        return Parsed(parse_module(code), code)
    except (cst.ParserSyntaxError, cst.CSTValidationError, UnicodeError):
        return None


def forget_trees() -> None:
    _trees.clear()
