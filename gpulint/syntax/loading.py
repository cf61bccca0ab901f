"""A quicker import of LibCST, which is most of the time that checking one file takes.

`dataclass` compiles five methods for each of its node classes. Two are thrown away, and since
the parser does not call `__init__` (see nodes.py), few classes ever need theirs.
"""

import dataclasses
import importlib
from dataclasses import dataclass
from functools import partial
from typing import Any

_OWN_METHODS = frozenset({"__repr__", "__eq__", "__hash__"})
_WITHOUT_THOSE = {"repr": False, "eq": False}


def load_libcst() -> None:
    """Its classes behave as after a plain import."""
    vars(dataclasses)["dataclass"] = _sparing_dataclass
    try:
        importlib.import_module("libcst")
    finally:
        vars(dataclasses)["dataclass"] = dataclass


def _sparing_dataclass(cls: Any = None, /, **options: Any) -> Any:
    if cls is None:
        return partial(_sparing_dataclass, **options)
    is_node = cls.__module__.startswith("libcst._nodes.") and vars(cls).keys() >= _OWN_METHODS
    if not is_node or options != {"frozen": True} or "__init__" in vars(cls):
        return dataclass(cls, **options)
    cls.__init__ = _first_init
    return dataclass(cls, frozen=True, init=False, **_WITHOUT_THOSE)


def _first_init(node: Any, /, *args: Any, **fields: Any) -> None:
    owner: Any = next(x for x in type(node).__mro__ if vars(x).get("__init__") is _first_init)
    twin: Any = dataclass(frozen=True, **_WITHOUT_THOSE)(type(owner.__name__, (owner,), {}))
    owner.__init__ = twin.__init__
    owner.__init__(node, *args, **fields)
