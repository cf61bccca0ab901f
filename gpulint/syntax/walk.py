"""A read-only walk. LibCST's own visits rebuild every node, which is twenty times slower."""

import dataclasses
from collections.abc import Iterator
from functools import cache

import libcst as cst

_LAYOUT = ("whitespace", "lpar", "rpar", "lbra", "rbra", "comma", "semicolon", "colon", "dot")
_ALSO_LAYOUT = ("leading_lines", "lines_after_decorators", "header", "footer", "equal")

_NODE_TYPE = type(cst.CSTNode)


@cache
def _fields(node_type: type[cst.CSTNode]) -> tuple[str, ...]:
    names = (field.name for field in dataclasses.fields(node_type) if field.type is not str)
    return tuple(n for n in names if n not in _ALSO_LAYOUT and not any(x in n for x in _LAYOUT))


def children(node: cst.CSTNode) -> list[cst.CSTNode]:
    """Without whitespace and punctuation."""
    found: list[cst.CSTNode] = []
    for name in _fields(type(node)):
        child = getattr(node, name)
        if type(child) is tuple or type(child) is list:
            found += child
        elif type(type(child)) is _NODE_TYPE:
            found.append(child)
    return found


def walk(node: cst.CSTNode, skip: tuple[type[cst.CSTNode], ...] = ()) -> Iterator[cst.CSTNode]:
    """The node and all below it. Nodes of the types in `skip` are given but not entered."""
    yield node
    pending = children(node)[::-1]
    while pending:
        node = pending.pop()
        yield node
        if type(node) not in skip:
            pending += children(node)[::-1]


def dotted_name(node: cst.CSTNode) -> str:
    """The spelling of a name or a chain of attributes; empty for anything else."""
    if type(node) is cst.Name:
        return node.value
    if type(node) is cst.Attribute and (base := dotted_name(node.value)):
        return f"{base}.{node.attr.value}"
    return ""


def target_names(target: cst.CSTNode) -> list[str]:
    """The variables that assigning to this target binds."""
    if type(target) is cst.Name:
        return [target.value]
    if type(target) is cst.Tuple or type(target) is cst.List:
        return [name for element in target.elements for name in target_names(element.value)]
    return []
