"""Decides whether a file is Python."""

import re
import symtable
import warnings
from collections.abc import Iterator

from gpulint.findings import Position
from gpulint.sources.source import Source, SourceError
from gpulint.syntax.limits import check_limits
from gpulint.syntax.outline import Outline, Piece

_AT_ONCE = 10_000
"""Python's parser needs up to 200 bytes for each character, and is quickest in memory it reuses."""
_PARSE_ONLY = "from __future__ import braces\n"
"""Python refuses this once it has parsed all that follows, and before it does anything else."""

# These are searched in the skeleton, and match no Python 3.
_PYTHON_2 = r"""(?mx)
      (?:^|[:;]) [ \t]* (?:print|exec)
        (?: [ ]*" | [ ]+ (?!(?:if|in|is|not|and|or|for|else|as|async)\b) [\w{] )
    | (?<![\w.]) (?<![\d.][eE][-+]) (?: 0+[1-9]\d* | (?:\d+|0[xX][\da-fA-F]+)[lL] ) (?![\w.])
    | <> | \b[uU][rR]" | `[^`\n]+`
    | \braise [ ]+ [\w.]+ [ ]* ,
    | \blambda [ ]* \( | \bdef [ ]+ \w+ \( (?:[\w ,]*,[ ]*)? \(
"""
_KNOWN_CAUSES = {
    _PYTHON_2: "it is Python 2, and gpulint reads only Python 3",
    r"\basync *=": "`async` is used as a name, and has been a keyword since Python 3.7",
}


def check_syntax(source: Source) -> None:
    """Raises SourceError, which names the cause, unless the source can be analysed."""
    outline = Outline(source)
    check_limits(outline)
    check_grammar(outline)


def check_grammar(outline: Outline) -> None:
    """For an outline within the limits. What LibCST has parsed by now is not parsed again."""
    source, code = outline.source, outline.python
    if "\0" in code:
        raise SourceError("it contains a NUL byte", source.position(code.index("\0")))
    if all(map(python_parses, _unparsed(outline))):
        return
    for piece, start, end in _stretches(outline):
        text = code[start:end]
        if not (piece.is_oversized or python_parses(text) or _libcst_parses(text)):
            # With its rows as in the file, since messages mention them.
            error = _objection("\n" * code.count("\n", 0, start) + text)
            raise _refusal(piece, error or SyntaxError("invalid syntax"))


def _stretches(outline: Outline) -> Iterator[tuple[Piece, int, int]]:
    """Each statement with what precedes it, so that they cover the file."""
    start = 0
    for piece in outline.pieces:
        end = len(outline.python) if piece is outline.pieces[-1] else piece.end
        yield piece, start, end
        start = end


def _unparsed(outline: Outline) -> Iterator[str]:
    """The file in portions, with `pass` for each statement that has a tree."""
    code, portion = outline.python, ""
    for piece, start, end in _stretches(outline):
        for parsed in piece.parsed_parts():
            portion += f"{code[start : parsed.lines[0].code]}pass\n"
            start = parsed.end
        portion += "" if piece.is_oversized else code[start:end]
        if len(portion) > _AT_ONCE:
            yield portion
            portion = ""
    yield portion


def python_parses(code: str) -> bool:
    error = _objection(_PARSE_ONLY + code)
    return error is None or error.msg == "not a chance"


def _objection(code: str) -> SyntaxError | None:
    """What the Python that runs gpulint has against the code."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            # The quickest way to run Python's own parser: it builds no Python objects.
            symtable.symtable(code, "<source>", "exec")
    except SyntaxError as error:
        return error.with_traceback(None)  # Its frames would keep all their variables alive.
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error) or "it is too complex for Python's parser")
    return None


def _libcst_parses(code: str) -> bool:
    """LibCST also knows the syntax of newer Pythons."""
    from gpulint.syntax.parsing import parse

    return parse(code, remember=False) is not None


def _refusal(piece: Piece, error: SyntaxError) -> SourceError:
    source = piece.outline.source
    for pattern, cause in _KNOWN_CAUSES.items():
        if match := re.compile(pattern).search(piece.outline.skeleton, piece.start, piece.end):
            return SourceError(cause, source.position(match.start()))
    where = Position(error.lineno or 0, max(error.offset or 1, 1))
    offset = Source.offset(source, where) if error.lineno else piece.start
    return SourceError(error.msg, source.position(offset))
