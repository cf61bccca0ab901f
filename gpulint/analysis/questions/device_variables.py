"""Finds the variable in which a program keeps "the current GPU, or else the CPU"."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, either
from gpulint.analysis.events import Call, Store
from gpulint.analysis.libraries.torch_devices import SELECTORS, device_named
from gpulint.analysis.questions.fallbacks import fallbacks
from gpulint.analysis.relevance import is_main_guard
from gpulint.analysis.values import Const, Device, Value, unknown
from gpulint.syntax.outline import Piece, outline_of, words_in
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import walk

if TYPE_CHECKING:
    from gpulint.analysis.model import Model


def device_variable(model: Model, use: Call) -> str | None:
    """Its code where the call stands, if it is that for every caller of the call."""
    chosen = (fallback.event for fallback in model.once(fallbacks))
    names = (event.name for event in chosen if type(event) is Store and event.path == use.path)
    for name in dict.fromkeys(names):
        stores = [store for store in model.stores(name) if store.path == use.path]
        codes = {_reached(model, stores, call) for call in model.at(use.node, Call)}
        if len(codes) == 1 and None not in codes:
            return codes.pop()
    return None


def _reached(model: Model, stores: list[Store], use: Call) -> str | None:
    name, function = stores[0].name, use.tree.root
    variables = [store for store in stores if store.owner is None]
    inner = [node for node in use.place.ancestors() if type(node) in (cst.FunctionDef, cst.Lambda)]
    if re.search(rf"\b(global|nonlocal|del)\b.*\b{name}\b", outline_of(use.tree.source).skeleton):
        return None
    if inner not in ([], [function]) or name in _parameters(function):
        return None
    if own := [store for store in variables if inner and store.tree is use.tree]:
        own = [store for store in own if store.context.callers == use.context.callers]
        return name if _is_fixed(own) and _is_current(model, own, use) else None
    if shared := [store for store in variables if _piece(store).kind in ("assignment", "other")]:
        is_seen = _piece(use).kind in ("assignment", "other") or not (
            any(is_main_guard(_piece(store)) for store in shared) or _binds(use, name)
        )
        return name if is_seen and _is_current(model, shared, use) else None
    caller = use.context.callers[-1] if inner and use.context.callers else None
    receiver = getattr(caller, "receiver", None) or getattr(caller, "result", None)
    own = [store for store in stores if store.owner is receiver]
    is_built = all(getattr(getattr(s.tree.root, "name", 0), "value", 0) == "__init__" for s in own)
    is_once = len(re.findall(rf"\.{name}\s*=(?!=)", _piece(use).code)) == len(own)
    if own and is_built and is_once and _parameters(function) and _is_fixed(own):
        return f"{_parameters(function)[0]}.{name}" if _is_current(model, own, use) else None
    return None


def _piece(event: Store | Call) -> Piece:
    offset = event.place.offsets[0]
    return next(piece for piece in outline_of(event.tree.source).pieces if offset < piece.end)


def _parameters(function: cst.CSTNode) -> list[str]:
    found = walk(function.params) if isinstance(function, cst.FunctionDef) else ()
    return [node.name.value for node in found if isinstance(node, cst.Param)]


def _binds(use: Call, name: str) -> bool:
    """Whether the function may have a variable of this name in code that did not run."""
    code = Place(use.tree, use.tree.root).code
    return bool(
        re.search(
            rf"(?m)^[\w\s,]*\b{name}\b[\w ,]*(:.*)?=(?!=)|\b(as|for|import) .*\b{name}\b.*:", code
        )
    )


def _is_fixed(stores: list[Store]) -> bool:
    """Whether the function's callers cannot influence what it assigns."""
    for store in stores:
        code = Place(store.tree, store.statement).code
        given = _parameters(store.tree.root)[store.owner is not None :]
        if given and ("is_available" not in code or not words_in(code).isdisjoint(given)):
            return False
    return bool(stores)


def _is_current(model: Model, stores: list[Store], use: Call) -> bool:
    value: Value = unknown()
    for store in stores:
        if store.index > use.index:
            return False
        value = either(store.guard, store.value, value)
    # Code of a class may run in a replica or on another rank, where the current GPU is not 0.
    is_first = use.path == model.outline.path and _piece(use).kind != "class"
    is_first &= not model.calls(*SELECTORS, "torch.cuda.device")
    for guard, arm in arms(value, use.guard):
        device = device_named(arm)
        if type(device) is not Device or type(device.index) is not Const or device.traits:
            return False
        is_gpu = device.type == "cuda" and device.index.value in (None, *[0] * is_first)
        where = worlds.ANY_GPU if is_gpu else worlds.NO_GPU
        if not guard.implies(where) or not (is_gpu or device.type == "cpu"):
            return False
    return True
