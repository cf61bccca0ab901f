"""Turns LibCST transformations into edits of the original text.

LibCST does not round-trip every file, so only the text of the changed node is written anew.
"""

import re
from functools import lru_cache

import libcst as cst

from gpulint.findings import Edit, Fix
from gpulint.syntax.indentation import indent_lines, indent_unit
from gpulint.syntax.outline import outline_of
from gpulint.syntax.tree import Place

_TIGHT_EQUAL = cst.AssignEqual(cst.SimpleWhitespace(""), cst.SimpleWhitespace(""))
_PRIMARIES = (cst.Name, cst.Attribute, cst.Subscript, cst.Call)


def safe(title: str, *edits: Edit | None) -> Fix | None:
    """A fix that keeps all results where the program worked. None if any edit is."""
    made = tuple(edit for edit in edits if edit is not None)
    return Fix(title, "safe", made) if made and len(made) == len(edits) else None


def unsafe(title: str, *edits: Edit | None) -> Fix | None:
    fix = safe(title, *edits)
    return fix._replace(applicability="unsafe") if fix else None


@lru_cache(maxsize=256)
def expression(code: str) -> cst.BaseExpression:
    return cst.parse_expression(code)


def code_of(node: cst.CSTNode) -> str:
    return cst.Module(()).code_for_node(node)


def replace(place: Place, new: cst.CSTNode) -> Edit | None:
    """Replaces an expression, argument or small statement. None if a comment would be lost."""
    start, end = place.tree.offsets(place.node, parentheses=True)
    bare = {"comma": cst.MaybeSentinel.DEFAULT} if isinstance(new, (cst.Arg, cst.Element)) else {}
    if isinstance(new, cst.Arg):
        new = new.with_changes(whitespace_after_arg=cst.SimpleWhitespace(""))
    if isinstance(new, cst.BaseSmallStatement):
        bare = {"semicolon": cst.MaybeSentinel.DEFAULT}
    old, text = (
        place.source.text[start:end],
        place.tree.render(new.with_changes(**bare), place.node),
    )
    if text.count("#") < old.count("#"):
        return None
    return difference(start, old, text)


def difference(start: int, old: str, new: str) -> Edit:
    """The smallest edit keeps untouched bytes, and leaves room for other fixes."""
    head = _shared_start(old, new)
    tail = _shared_start(old[head:][::-1], new[head:][::-1])
    return Edit(start + head, start + len(old) - tail, new[head : len(new) - tail])


def _shared_start(one: str, other: str) -> int:
    pairs = enumerate(zip(one, other, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(one), len(other)))


def method_call(receiver: cst.BaseExpression, name: str, *args: cst.Arg) -> cst.Call:
    """`receiver.name(args)`, with the parentheses that the receiver needs."""
    if not isinstance(receiver, _PRIMARIES) and not receiver.lpar:
        receiver = receiver.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    return cst.Call(cst.Attribute(receiver, cst.Name(name)), args)


def keyword(name: str, value: cst.BaseExpression) -> cst.Arg:
    return cst.Arg(value, cst.Name(name), _TIGHT_EQUAL)


def with_argument(call: cst.Call, new: cst.Arg) -> cst.Call:
    """The call with one more argument at the end, laid out like the others."""
    if not call.args:
        return call.with_changes(args=[new])
    *before, last = call.args
    if isinstance(last.value, cst.GeneratorExp) and not last.value.lpar:
        parenthesised = last.value.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
        last = last.with_changes(value=parenthesised)
    comma = before[-1].comma if before else cst.MaybeSentinel.DEFAULT
    if isinstance(comma, cst.Comma) and "#" in code_of(comma):
        comma = cst.MaybeSentinel.DEFAULT
    ending = {"comma": last.comma, "whitespace_after_arg": last.whitespace_after_arg}
    last = last.with_changes(comma=comma, whitespace_after_arg=cst.SimpleWhitespace(""))
    return call.with_changes(args=[*before, last, new.with_changes(**ending)])


def without_argument(call: cst.Call, old: cst.Arg) -> cst.Call:
    args = [arg for arg in call.args if arg is not old]
    if args and old is call.args[-1]:
        ending = {"comma": old.comma, "whitespace_after_arg": old.whitespace_after_arg}
        args[-1] = args[-1].with_changes(**ending)
    return call.with_changes(args=args)


def _own_lines(statement: Place) -> tuple[int, int, str] | None:
    """The whole lines of a statement and its indentation; None if it shares a line."""
    node, parent = statement.node, statement.tree.parent(statement.node)
    if isinstance(node, cst.BaseSmallStatement) and not (
        isinstance(parent, cst.SimpleStatementLine) and len(parent.body) == 1
    ):
        return None
    text, (start, end) = statement.source.text, statement.offsets
    line = text.rfind("\n", 0, start) + 1
    line_end = text.find("\n", end)
    return line, len(text) if line_end < 0 else line_end, text[line:start].rpartition("\f")[2]


def insert_before(statement: Place, *lines: str) -> Edit | None:
    if (own := _own_lines(statement)) is None:
        return None
    return Edit(own[0], own[0], "".join(f"{own[2]}{line}\n" for line in lines))


def insert_after(statement: Place, *lines: str) -> Edit | None:
    if (own := _own_lines(statement)) is None:
        return None
    return Edit(own[1], own[1], "".join(f"\n{own[2]}{line}" for line in lines))


def block(near: Place, header: str, *lines: str) -> list[str]:
    """The lines of a new block, indented as the file is, for `insert_before` or `insert_after`."""
    unit = indent_unit(outline_of(near.source))
    return [header, *(unit + line for line in lines)]


def remove(statement: Place) -> Edit | None:
    """None if it is alone in its block, or has a comment."""
    own, text = _own_lines(statement), statement.source.text
    blocks = (node for node in statement.ancestors() if isinstance(node, cst.IndentedBlock))
    block = next(blocks, None)
    if own is None or "#" in text[own[0] : own[1]] or (block and len(block.body) == 1):
        return None
    return Edit(own[0], min(own[1] + 1, len(text)), "")


def wrap(first: Place, header: str, last: Place | None = None) -> list[Edit | None]:
    """Puts the statements from `first` to `last` into a block, such as "if ready:"."""
    start, end = _own_lines(first), _own_lines(last or first)
    if start is None or end is None:
        return [None]
    outline = outline_of(first.source)
    first_line, *others = indent_lines(outline, start[0], end[1], indent_unit(outline, start[2]))
    return [first_line._replace(text=f"{start[2]}{header}\n{first_line.text}"), *others]


def imported(place: Place, dotted: str) -> tuple[str, list[Edit | None]]:
    """`spelling`, with the edit that imports the package if the file does not."""
    outline, package = outline_of(place.source), dotted.partition(".")[0]

    def is_rebound(name: str) -> bool:
        return bool(outline.spans(rf"(?m)^[ \t]*{name}\s*=|\bdef [^:]*[(,]\s*{name}\b"))

    known = spelling(place, dotted)
    if known is not None and not is_rebound(known.partition(".")[0]):
        return known, []
    if is_rebound(package) or outline.spans(rf"\bas {package}\b"):
        return dotted, [None]
    earlier = [piece for piece in outline.pieces if piece.start <= place.offsets[0]]
    scripts = (piece.code for piece in earlier if piece.kind in ("import", "other"))
    if any(re.search(rf"(?m)^(?:try:\n(?:.*\n)*?[ \t]+)?import {package} *$", x) for x in scripts):
        return dotted, []
    # Beside the package's other imports, because what precedes those may configure it.
    code = [piece for piece in earlier if piece.kind != "text" and "__future__" not in piece.words]
    first = next((x for x in code if x.kind == "import" and package in x.words), code[0])
    return dotted, [Edit(first.start, first.start, f"import {package}\n")]


def spelling(place: Place, dotted: str) -> str | None:
    """How this file can write a library's dotted path with its top-level imports, if it can."""
    options = []
    for piece in outline_of(place.source).import_pieces:
        if piece.start < place.offsets[0]:
            for imported in piece.imports:
                bound = imported.dotted if imported.alias or imported.name else imported.binds
                if not imported.level and f"{dotted}.".startswith(f"{bound}."):
                    options.append(imported.binds + dotted.removeprefix(bound))
    return min(options, key=len, default=None)
