"""A quicker way for LibCST's parser to make its nodes.

Their own constructors validate what the parser has just accepted, and get past the freezing of
each field one call at a time. That is half of a parse. The nodes made here are equal to those.
"""

import dataclasses
import sys
from collections.abc import Callable
from functools import cache, partial
from types import ModuleType
from typing import Any

import libcst as cst
from libcst import native  # type: ignore[attr-defined]

_SHARED = (cst.SimpleWhitespace, cst.Newline)
"""Nearly half of all nodes, with few values, and none is ever asked for its position."""

_MAKER = """
def make({parameters}):
    node = Thawed()
    {assignments}
    node.__class__ = Frozen
    return node
"""

_parse: Callable[[str], cst.Module] = eval(
    "lambda code: parse(code)",
    {"parse": native.parse_module, "__builtins__": {"__import__": "".format}},
)
"""For each node the parser calls its caller's `__import__`, and ignores the result."""


def parse_module(code: str) -> cst.Module:
    """The parser looks its classes up in `libcst`. No other user of LibCST sees the stand-in."""
    sys.modules["libcst"] = _STAND_IN
    try:
        return _parse(code)
    finally:
        sys.modules["libcst"] = cst


def prepare() -> None:
    """Makes every maker now, so that forked processes do not each make their own."""
    for member in filter(_is_node_class, vars(cst).values()):
        if hasattr(member, "__dataclass_fields__"):
            _installed_maker(member)


def _make_first(frozen: type[cst.CSTNode], /, **fields: Any) -> cst.CSTNode:
    """In a small run most kinds of node never occur, so each gets its maker when one does."""
    return _installed_maker(frozen)(**fields)


@cache
def _installed_maker(frozen: type[cst.CSTNode]) -> Callable[..., cst.CSTNode]:
    make = cache(_maker(frozen)) if frozen in _SHARED else _maker(frozen)
    setattr(_STAND_IN, frozen.__name__, make)
    return make


def _maker(frozen: type[cst.CSTNode]) -> Callable[..., cst.CSTNode]:
    plain = {name: getattr(object, name) for name in ("__init__", "__setattr__", "__delattr__")}
    thawed = type(frozen.__name__, (frozen,), {"__slots__": (), **plain})
    scope: dict[str, Any] = {"Frozen": frozen, "Thawed": thawed}
    fields = dataclasses.fields(frozen)
    for field in fields:
        factory = field.default_factory
        scope[field.name] = field.default if factory is dataclasses.MISSING else factory()
    parameters = ", ".join(f"{field.name}={field.name}" for field in fields)
    assignments = "; ".join(f"node.{field.name} = {field.name}" for field in fields)
    exec(_MAKER.format(parameters=parameters, assignments=assignments), scope)
    maker: Callable[..., cst.CSTNode] = scope["make"]
    return maker


def _is_node_class(member: object) -> bool:
    return cst.CSTNode in getattr(member, "__mro__", ())


_STAND_IN = ModuleType("libcst")
vars(_STAND_IN).update(
    (name, partial(_make_first, member) if _is_node_class(member) else member)
    for name, member in vars(cst).items()
)
