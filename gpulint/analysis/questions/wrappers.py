"""Uses of a DataParallel or DistributedDataParallel wrapper where its model may be meant."""

from __future__ import annotations

import re

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import objects
from gpulint.analysis.events import Event, Read
from gpulint.analysis.guards import Test
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.model import Model
from gpulint.analysis.values import Object, ancestry
from gpulint.syntax.walk import dotted_name


def wrapper_name(wrapper: Object) -> str:
    return made_by(wrapper).rpartition(".")[2]


def wrapped(wrapper: Object) -> list[Object]:
    """What its model can be."""
    inner = wrapper.attrs.get("module")
    return [model for _, model in objects(inner, wrapper.born)] if inner else []


def meets_wrapper(model: Model, wrapper: Object, use: Event) -> bool:
    """Whether the use can really happen to the wrapper.

    Two different flags often say the same thing. So where a flag decides whether the model is
    wrapped, or another branch unwraps it, any further flag may be what keeps the wrapper away.
    """
    root = wrapper.built.context.root if wrapper.built else None
    # Nothing says in which order methods with no caller run.
    if root and root is not use.context.root and root.name != "__init__":
        return False
    given = wrapper.born.tests()
    older = [test for inner in wrapped(wrapper) for test in inner.born.tests()]
    is_optional = any(test not in older for test in given)
    is_unwrapped = any(
        read.owner is wrapper and read.tree is use.tree and not read.guard & use.guard
        for read in model.named(Read, "module")
    )
    checks = [
        test
        for test in use.guard.tests()
        if test not in given
        and (
            is_unwrapped
            or (is_optional and test.kind in ("option", "opaque"))
            or _inspects(test, wrapper)
            or test.is_stand_in
        )
    ]
    return bool(use.guard.regardless(checks) & worlds.MAIN)


def _inspects(test: Test, wrapper: Object) -> bool:
    steps = ancestry(test.value, lambda step: step.kind == "tensor") if test.value else ()
    return test.kind == "opaque" and any(step is wrapper for step in steps)


def unwrapping(model: Model, wrapper: Object, use: Event, node: cst.BaseExpression) -> str | None:
    """Code for the model itself, in place of `node`, that is right wherever `node` is reached."""
    name = dotted_name(node)
    if not name or any(inner.cls and inner.cls.mentions("module") for inner in wrapped(wrapper)):
        return None
    if _always_holds(model, wrapper, use, name):
        return f"{name}.module"
    return f'getattr({name}, "module", {name})'


def _always_holds(model: Model, wrapper: Object, use: Event, name: str) -> bool:
    """Whether the name was last bound, in the same function or class, to the wrapper for sure."""
    last = name.rpartition(".")[2]
    stores = [store for store in model.stores(last) if store.path == use.path]
    bound = [store for store in stores if store.value is wrapper and store.index < use.index]
    if not bound or any(s.index > bound[0].index and s not in bound for s in stores):
        return False
    store = bound[0]
    if dotted_name(store.node) != name or store.context.loops:
        return False
    written = re.findall(rf"(?m)^\s*{re.escape(name)}\s*=(?!=)", use.tree.source.text)
    is_all_seen = len(written) <= len({store.node for store in stores})
    is_near = _is_set_up(store) if "." in name else store.context.callers == use.context.callers
    branches = (cst.If, cst.Try, cst.For, cst.While, cst.Match)
    around_use = set(use.place.ancestors())
    is_sure = all(
        block in around_use for block in store.place.ancestors() if isinstance(block, branches)
    )
    return is_all_seen and is_near and is_sure


def _is_set_up(store: Event) -> bool:
    """Only `__init__` is sure to have run before another method."""
    blocks = store.place.ancestors()
    return any(
        type(block) is cst.FunctionDef and block.name.value == "__init__" for block in blocks
    )
