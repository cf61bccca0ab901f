"""Which graphs a tensor holds, and which backward passes reach them.

By default the answers say what *may* be: a graph is taken to pass through code that was not seen.
With `surely` it passes only through operations that are known to keep it.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import Guard
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.libraries.tables import NO_GRAPH, made_by
from gpulint.analysis.model import Model, asked_once
from gpulint.analysis.values import TRUE, Object, Value, ancestry, parts

BACKWARD = (".backward", ".manual_backward", "torch.autograd.backward")
GRAD = "torch.autograd.grad"
_ROOT_KEYWORDS = ("loss", "tensors", "outputs")
_NETWORKS = ("module", "wrapper")
_NO_GRAPH = frozenset(
    {"number", "size", "bool", "str", "array", "device", "loader", "optimizer", *_NETWORKS}
)
_GRAPHLESS_PARTS = frozenset({"data", "grad", "indices", "shape", "device", "dtype"})
_GRAPHLESS_OPERATIONS = re.compile(
    r"(.*\.)?(detach_?|item|tolist|numpy|arg(max|min|sort)|nonzero|long|int|bool|byte|short|sample"
    r"|eq|ne|gt|ge|lt|le|equal|is(nan|inf|finite|close)|logical_\w+|any|all|count_nonzero|bincount"
    r"|multinomial|one_hot|size|len|range|tensor|\w*Tensor|Variable|Parameter|\w+_like|new_\w+"
    r"|zeros|ones|empty|full|(named_)?parameters|state_dict)"
)
_WITH_INDICES = re.compile(r"(torch)?\.(max|min|topk|sort|median|mode|kthvalue)")
_KEEP_THE_GRAPH = re.compile(
    r"\.(to|cuda|cpu|float|half|double|type|mean|sum|clone|view|reshape|squeeze|flatten)"
)


class Backward(NamedTuple):
    """`reached` is every value whose graph the call may go through."""

    call: Call
    reached: frozenset[Value]

    @property
    def fills_gradients(self) -> bool:
        """`autograd.grad` returns the gradients instead of adding them to `.grad`."""
        return self.call.name != GRAD


def recording(event: Event) -> Guard:
    """When the event happens with autograd on. An unseen caller's mode is an opaque test."""
    return event.guard & truth(event.grad)


def ends_graph(value: Object) -> bool:
    """Whether the value holds no graph, whatever it was computed from."""
    if value.kind in _NO_GRAPH or NO_GRAPH in value.attrs:
        return True
    if value.owner is not None:
        is_index = value.label in ("1", "<1>") and _WITH_INDICES.fullmatch(made_by(value.owner))
        return bool(is_index) or value.label in _GRAPHLESS_PARTS
    call = value.call
    return call is not None and (
        _is_graphless(call.name) or (call.grad is not TRUE and not recording(call))
    )


@lru_cache(maxsize=1 << 12)
def _is_graphless(operation: str) -> bool:
    return bool(_GRAPHLESS_OPERATIONS.fullmatch(operation))


def may_end_graph(value: Object) -> bool:
    """Whether it comes from code that was not seen, or holds no graph."""
    call = value.call
    is_unseen = call and value.kind != "tensor" and not _KEEP_THE_GRAPH.fullmatch(call.name)
    return bool(is_unseen) or ends_graph(value)


def graph_of(value: Value, *, surely: bool = False) -> Iterator[Value]:
    """The value, its contents, and what they are still connected to, nearest first."""
    stop = may_end_graph if surely else ends_graph
    for step in ancestry(value, stop):
        if type(step) is not Object or not ends_graph(step):
            yield step


@asked_once
def forward_calls(model: Model) -> list[Call]:
    """The calls of modules and wrappers. A wrapper's call comes before its model's."""
    return [
        call
        for call in model.calls(".__call__", ".forward")
        if call.receiver is not None and call.receiver.kind in _NETWORKS
    ]


def outputs_of(call: Call) -> list[Value]:
    """The call's result and, if that is a container, all that it holds."""
    found = [call.result]
    for value in found:
        found += [part for part in parts(value) if part not in found]
    return found


def _forwards_by_output(model: Model) -> dict[Value, list[Call]]:
    table: dict[Value, list[Call]] = {}
    for call in filter(recording, forward_calls(model)):
        for output in outputs_of(call):
            if type(output) is Object:
                table.setdefault(output, []).append(call)
    return table


def forwards_behind(model: Model, value: Value, *, surely: bool = False) -> list[Call]:
    """The forward calls whose graphs the value holds, in the order in which they ran."""
    table = model.once(_forwards_by_output)
    found = {call for step in graph_of(value, surely=surely) for call in table.get(step, ())}
    return sorted(found, key=lambda call: call.index)


@asked_once
def backward_passes(model: Model) -> list[Backward]:
    """Each `loss.backward()`, a framework's `backward(loss)` and `torch.autograd.grad`."""
    return [
        Backward(call, frozenset(step for root in roots_of(call) for step in graph_of(root)))
        for call in model.calls(*BACKWARD, GRAD)
        if not call.followed
    ]


def roots_of(backward: Call) -> list[Value]:
    """What a backward call starts from: its receiver, or the loss handed to a framework."""
    receiver = backward.receiver
    named = [value for key, value in backward.keywords.items() if key in _ROOT_KEYWORDS]
    given = backward.args[:1] or named
    if receiver is None:
        return given
    return [receiver] if receiver.kind == "tensor" else [receiver, *given]


def backwards_reaching(model: Model, target: Value | Call) -> list[Backward]:
    """The backward passes that may go through a value, or through a forward call's output."""
    values = outputs_of(target) if isinstance(target, Call) else [target]
    table = model.once(_passes_by_object)
    found = {each.call.index: each for value in values for each in table.get(value, ())}
    return [found[index] for index in sorted(found)]


def _passes_by_object(model: Model) -> dict[Value, list[Backward]]:
    table: dict[Value, list[Backward]] = defaultdict(list)
    for found in backward_passes(model):
        for value in found.reached:
            if type(value) is Object:
                table[value].append(found)
    return table
