"""gpulint's own trees and positions, against those that LibCST gives."""

import sys
from pathlib import Path

import libcst as cst
import pytest
from libcst.metadata import MetadataWrapper, PositionProvider

from gpulint.sources.source import Source
from gpulint.syntax.nodes import parse_module
from gpulint.syntax.outline import Outline
from gpulint.syntax.walk import walk

ROOT = Path(__file__).parents[2]
LAYOUTS = '''\
from a import *


@first  # why
# more
@second(1,
        2)
async def f(a, /, b: "é  x" = (1), *c, d, **e) -> None:
    """Text

    over lines."""
    if a: b = 1; c = (2)
    elif (b and  # why
          c):
        del d[1:2, ...]
    else:
        if d: pass
    for x in y: pass
    else: return \\
        f"{x!r:>{y}} " "z"
    try:
        with a as b, (c): await b
    except (A, B) as error: raise
    else:
        x = lambda *y: [i async for i in y if not i]
    finally:
        class Inner(Base, key={1: 2}): x: int = -1
    while (n := 1):
        match n:
            case [1, *rest] if rest: break
            case {"a": b} | A(c=b):
                continue
'''
OWN_CODE = sorted(str(path.relative_to(ROOT)) for path in (ROOT / "gpulint/syntax").glob("*.py"))


@pytest.fixture(params=["layouts", *OWN_CODE])
def text(request):
    return LAYOUTS if request.param == "layouts" else (ROOT / request.param).read_text("utf-8")


def test_the_quick_nodes_are_libcsts_own(text):
    assert parse_module(text).deep_equals(cst.parse_module(text))


def test_others_get_the_real_libcst_even_after_an_error():
    with pytest.raises(cst.ParserSyntaxError):
        parse_module("x = (")
    assert sys.modules["libcst"] is cst
    with pytest.raises(cst.CSTValidationError):
        cst.Name("not a name")


def statements(pieces, body):
    for piece, node in zip(pieces, body, strict=True):
        if piece.kind == "class":
            yield from statements(piece.members, node.body.body)
        else:
            yield piece.tree, node


def test_every_node_stands_where_libcst_says(text):
    source, module = Source("a.py", text.encode(), "python"), cst.parse_module(text)
    ranges = MetadataWrapper(module, unsafe_skip_copy=True).resolve(PositionProvider)
    kinds = (cst.BaseExpression, cst.BaseStatement, cst.BaseSmallStatement, cst.Arg, cst.Decorator)
    for tree, reference in statements(Outline(source).pieces, module.body):
        for ours, theirs in zip(walk(tree.root), walk(reference), strict=True):
            if isinstance(ours, kinds):
                ends = ranges[theirs].start, ranges[theirs].end
                expected = tuple(source.line_starts[end.line - 1] + end.column for end in ends)
                assert tree.offsets(ours) == expected
