"""Whether a value is certainly a tensor."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile
from typing import TYPE_CHECKING

import libcst as cst

from gpulint.analysis.choices import objects
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_data import DATA_LOADER
from gpulint.analysis.values import Choice, Object, Value, memo_of
from gpulint.syntax.walk import walk

if TYPE_CHECKING:
    from gpulint.analysis.model import Model

_METHODS = frozenset(
    f".{name}"
    for name in (
        *("view", "reshape", "squeeze", "unsqueeze", "permute", "transpose", "flatten", "long"),
        *("view_as", "expand", "expand_as", "masked_fill", "argmax", "dim", "numel", "backward"),
    )
)


def is_tensor(model: Model, value: Object, at: Event) -> bool:
    """From where it comes, from a test around the event, or from what is done with it."""
    if value.kind == "tensor":
        return not _may_be_a_batch_object(value) or _is_used_as_tensor(model, value)
    if value.kind or value.cls:
        return False
    proof = memo_of(value.original).get(("is", "torch.Tensor"))
    return (proof is not None and at.guard.implies(truth(proof))) or _is_used_as_tensor(
        model, value
    )


def _may_be_a_batch_object(value: Object) -> bool:
    """A graph batch or a tokenizer's output has a `.to()` that works in place."""
    whole: Value | None = value
    while type(whole) is Object and whole.kind == "tensor":
        if whole.call is None and [type(source) for source in whole.sources] == [Choice]:
            return any(_may_be_a_batch_object(arm) for _, arm in objects(whole.sources[0]))
        whole = whole.owner
    if type(whole) is not Object or whole.kind != "loader":
        return False
    collate = getattr(whole.attrs.get("collate_fn"), "value", "unknown")
    return made_by(whole) != DATA_LOADER or collate is not None


def _is_used_as_tensor(model: Model, value: Object) -> bool:
    if any(use.name in _METHODS and use.receiver is value for use in value.original.uses):
        return True
    calls = model.calls(".__call__", *model.names(r"torch\.nn\.functional\..*"))
    return any(value in call.args[:2] and _takes_tensors(model, call) for call in calls)


def _takes_tensors(model: Model, call: Call) -> bool:
    """PyTorch's layers and functions take nothing else, nor does a model that feeds one."""
    network = call.receiver
    if network is None or _is_library_layer(network):
        return True
    if type(network) is not Object or network.kind != "module" or len(call.args) != 1:
        return False
    forward = getattr(model.attribute(network, "forward", call), "callee", None)
    if type(forward) is not Function or len(forward.node.params.params) < 2:
        return False
    given = forward.node.params.params[1].name
    first = next((node for node in walk(forward.node.body) if _passes(node, given)), None)
    layer = first.func if isinstance(first, cst.Call) else None
    is_rebound = sum(given.deep_equals(node) for node in _before(forward.node.body, first)) > 1
    return (
        isinstance(layer, cst.Attribute)
        and not is_rebound
        and _is_library_layer(model.attribute(network, layer.attr.value, call))
    )


def _passes(node: cst.CSTNode, name: cst.Name) -> bool:
    return isinstance(node, cst.Call) and any(name.deep_equals(arg.value) for arg in node.args[:1])


def _before(body: cst.CSTNode, end: cst.CSTNode | None) -> Iterator[cst.CSTNode]:
    return takewhile(lambda node: node is not end, walk(body))


def _is_library_layer(layer: Value) -> bool:
    is_library = type(layer) is Object and layer.cls is None and layer.kind == "module"
    return is_library and made_by(layer).startswith(("torch.nn.", "torchvision.models."))
