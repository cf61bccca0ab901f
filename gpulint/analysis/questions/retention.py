"""Which tensors a loop keeps from one pass to the next, and the graphs that they surely hold."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, lru_cache, partial
from typing import NamedTuple

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event, Loop, Store, within
from gpulint.analysis.libraries.tables import SUM, made_by
from gpulint.analysis.model import Model
from gpulint.analysis.questions import autograd, eval_mode, freezing, stepping, training, weights
from gpulint.analysis.questions.training import is_during
from gpulint.analysis.values import MISSING, Choice, Dict, Object, Seq, Value, parts
from gpulint.syntax.walk import dotted_name, target_names, walk

_WITH_WEIGHTS = re.compile(r"torch\.nn\.(Sequential|Linear|Conv\w+|Embedding|(GRU|LSTM|RNN)\w*)")
_SHAPED_LIKE = (".view_as", ".expand_as", ".type_as", ".reshape_as", ".to")
_RECURRENT = ("RNN", "GRU", "LSTM", "RNNCell", "GRUCell", "LSTMCell")
_CUTTING = ("detach", "detach_", "data", "no_grad")
_ADDING = (".append", ".extend", ".add_")
_EMPTYING = (".clear", ".pop", ".popleft", ".popitem", ".zero_", ".detach_")


class Kept(NamedTuple):
    """`event` puts `value` into `holder`: a container, or the new value of a running total."""

    event: Call | Store
    value: Value
    holder: Value


def step_loops(model: Model) -> list[Loop]:
    """The loops that backpropagate in each pass, or run a model on batches; inner first."""
    found = [x for call in training.gradient_passes(model) for x in training.repeating_loops(call)]
    reads_batches = cache(training.reads_batches)
    for forward in training.outermost_forwards(model):
        found += filter(reads_batches, training.repeating_loops(forward))
        if forward.context.loops and eval_mode.evaluation_mode(model, forward):
            found += _innermost(forward)
    return sorted(set(found), key=lambda loop: (loop.end, -loop.index))


def _innermost(event: Event) -> list[Loop]:
    return training.repeating_loops(event)[:1]


def kept_in(model: Model, loop: Loop) -> Iterator[Kept]:
    """What each pass adds to something that outlives it."""
    outlives = cache(partial(_outlives, model, loop))
    for event in within(model.once(_may_keep), loop):
        if not is_during(event, loop):
            continue
        if type(event) is Call and event.name in _ADDING and event.args:
            if event.receiver and _may_have_graph(event.args[0]) and outlives(event.receiver):
                yield Kept(event, event.args[0], event.receiver)
        elif type(event) is Call and event.followed and is_listed_step(event, loop):
            yield Kept(event, event.result, event.result)
        elif type(event) is Store:
            yield from _kept_by(model, event, loop, outlives)


def _may_keep(model: Model) -> list[Event]:
    """The events that can add to something, in whichever loop."""

    def may_keep(event: Event) -> bool:
        if type(event) is Call:
            return event.followed or event.name in _ADDING
        if type(event) is not Store or event.value.kind not in ("tensor", "", "list"):
            return False
        return type(event.node) is cst.Subscript or is_running_total(event)

    return [event for event in model.events if event.context.loops and may_keep(event)]


def _kept_by(
    model: Model, store: Store, loop: Loop, outlives: Callable[[Value], bool]
) -> Iterator[Kept]:
    value, owner = store.value, store.owner
    if type(value) is Seq:
        if store.previous is value and (owner is None or outlives(owner)) and outlives(value):
            yield Kept(store, value, value)
    elif is_running_total(store) and not _is_reset(model, store, loop):
        if _may_have_graph(stored_by(store)) and (owner is None or outlives(owner)):
            yield Kept(store, stored_by(store), value)
    elif owner is not None and _is_new_slot(store, loop) and outlives(owner):
        yield Kept(store, value, owner)


def _may_have_graph(value: Value) -> bool:
    """Most loops keep only numbers, and need no search for graphs."""
    return next(autograd.graph_of(value), None) is not None


def is_listed_step(call: Call, loop: Loop) -> bool:
    """`[step(batch) for batch in loader]`, or the sum of the same."""
    is_direct = call.followed and call.context.callers == loop.context.callers
    if not is_direct or type(loop.node) is not cst.CompFor or call.result.kind != "tensor":
        return False
    whole = call.tree.parent(call.node)
    if type(whole) is cst.GeneratorExp:
        taker = next((x for x in call.place.ancestors() if type(x) is cst.Call), None)
        return taker is not None and dotted_name(taker.func) == "sum"
    return type(whole) is cst.ListComp


def stored_by(store: Store) -> Value:
    """`x` of `total += x` or `total = total + x`; otherwise all that is assigned."""
    written = getattr(store.statement, "value", None)
    adds = store.previous is not None or (
        type(written) is cst.BinaryOperation and written.left.deep_equals(store.node)
    )
    value = store.value
    return value.sources[-1] if adds and type(value) is Object and value.sources else value


def is_running_total(store: Store) -> bool:
    """`total += x`, `total = 0.9 * total + x` or `rows = torch.cat([rows, x])`."""
    if store.previous is not None:
        return True
    statement = store.statement
    if type(statement) is not cst.Assign or statement.targets[0].target is not store.node:
        return False
    is_joined = made_by(store.value) in ("torch.cat", "torch.concat", "torch.vstack")
    if not is_joined and type(statement.value) is not cst.BinaryOperation:
        return False
    return _mentions(statement.value, store.node)


@lru_cache(maxsize=256)
def _mentions(expression: cst.CSTNode, target: cst.CSTNode) -> bool:
    parts = [part for part in walk(expression) if type(part) is type(target)]
    if name := dotted_name(target):
        return name in map(dotted_name, parts)
    return any(map(target.deep_equals, parts))


def _is_reset(model: Model, total: Store, loop: Loop) -> bool:
    return any(
        store.owner is total.owner
        and (total.owner is not None or store.context.callers == total.context.callers)
        and is_during(store, loop)
        and not is_running_total(store)
        for store in model.during(loop, Store, total.name)
    )


def _is_new_slot(store: Store, loop: Loop) -> bool:
    """`history[step] = x`, where the key is the loop's own variable."""
    node, target = store.node, getattr(loop.node, "target", None)
    if type(node) is not cst.Subscript or target is None or store.tree is not loop.tree:
        return False
    if store.owner is None or store.owner.kind not in ("dict", "list", "tensor"):
        return False
    names = target_names(target)[:1]
    return any(getattr(part, "value", None) in names for key in node.slice for part in walk(key))


def _outlives(model: Model, loop: Loop, holder: Value) -> bool:
    """Whether it was made before the loop, and the loop never empties it."""
    if type(holder) is Seq:
        bounded = (
            c.result for c in model.calls("collections.deque") if len(c.args) > 1 or c.keywords
        )
        if loop in holder.loops or holder in bounded:
            return False
    elif type(holder) is Object:
        is_known = holder.cls or holder.kind == "tensor" or made_by(holder).endswith("defaultdict")
        if not is_known or (holder.call and is_during(holder.call, loop)):
            return False
    elif type(holder) is not Dict:
        return False
    names = {
        (event.name, event.owner)
        for event in model.once(_stores_by_value).get(holder, ())
        if event.index < loop.index
    }
    for event in model.inside(loop):
        if type(event) is Call and event.receiver is holder and event.name in _EMPTYING:
            return False
        if type(event) is Store and event.previous is None and is_during(event, loop):
            is_cut = type(holder) is Seq and event.owner is holder and not _is_new_slot(event, loop)
            if is_cut or (event.owner is holder and event.value is MISSING):
                return False
            if (event.name, event.owner) in names or (event.value is holder and not names):
                return False
    return True


def _stores_by_value(model: Model) -> dict[Value, list[Store]]:
    stores = defaultdict(list)
    for event in model.events:
        if type(event) is Store:
            stores[event.value].append(event)
    return stores


def carried_states(model: Model, loop: Loop) -> Iterator[tuple[Store, Call, Call]]:
    """Each `y, state = model(x, state)` that is backpropagated in every pass, and never cut.

    Gives the assignment, the forward call and the backward call.
    """
    for forward in training.forwards_during(model, loop):
        statement = forward.statement
        is_assigned = type(statement) is cst.Assign and statement.value is forward.node
        if not (is_assigned and _passes_state_on(forward)):
            continue
        is_in_callee = forward.context.callers != loop.context.callers
        passes = [found.call for found in autograd.backwards_reaching(model, forward)]
        backward = next((b for b in passes if _innermost(b) == [loop]), None)
        if backward is None or not forward.guard.implies(backward.guard):
            continue
        given = [x for arg in getattr(forward.node, "args", ()) for x in _variables(arg.value)]
        events = [event for event in model.inside(loop) if is_during(event, loop)]
        if any(event.name in (".detach_", "data") for event in events):
            continue
        stores = [event for event in events if type(event) is Store]
        for store in stores:
            if is_in_callee and store.owner is None and not store.is_global:
                continue  # a local variable does not last until the next pass
            if store.statement is statement and any(map(store.node.deep_equals, given)):
                others = (s for s in stores if s.name == store.name and not is_during(s, forward))
                if all(other.node is store.node for other in others):
                    yield store, forward, backward


def _variables(node: cst.BaseExpression) -> list[cst.BaseExpression]:
    return [item.value for item in node.elements] if isinstance(node, cst.Tuple) else [node]


def _passes_state_on(forward: Call) -> bool:
    """Whether the model is known, and has nothing in it that could cut a state's graph."""
    return all(
        not any(map(network.cls.mentions, _CUTTING)) and any(map(network.cls.mentions, _RECURRENT))
        if network.cls
        else made_by(network).removeprefix("torch.nn.") in _RECURRENT
        for network in weights.networks(forward.receiver)
    )


def graph_sources(model: Model, loop: Loop) -> dict[Value, Call]:
    """Tensors of one pass that surely have a graph, and the call that shows it."""
    passes = [found for found in autograd.backward_passes(model) if is_during(found.call, loop)]
    sources: dict[Value, Call] = {}
    for found in passes:
        for root in autograd.roots_of(found.call)[-1:]:
            sources.update(dict.fromkeys(_losses_behind(root), found.call))
    reached = {value for found in passes for value in found.reached}
    forwards = {
        forward.result: forward
        for forward in training.forwards_during(model, loop)
        if _builds_graph(model, forward)
    }
    for result, forward in forwards.items():
        outputs = [x for x in autograd.outputs_of(forward) if x is result or x in reached]
        sources.update((output, forward) for output in outputs if output.kind == "tensor")
    for value in reached:
        if type(value) is Object and value.owner is not None and value.owner in forwards:
            sources[value] = forwards[value.owner]
    return sources


def _losses_behind(root: Value) -> list[Value]:
    """The loss, its terms, and what they are mere scalings of."""
    found: dict[Value, None] = {}
    pending = [root]
    while pending:
        step = pending.pop()
        if type(step) is not Object or step in found or autograd.ends_graph(step):
            continue
        found[step] = None
        tensors = [source for source in step.sources if source.kind == "tensor"]
        if step.call and step.call.name == ".scale":
            pending.append(step.call.argument(0))
        elif SUM in step.attrs:
            pending += tensors
        elif step.owner is None and step.call is None and len(tensors) == 1:
            # In `loss / count`, an unknown loss must not make the count its graph.
            is_factor = type(step.sources[0]) is Object and not step.sources[0].kind
            pending += [] if is_factor else tensors
    return list(found)


def _builds_graph(model: Model, forward: Call) -> bool:
    """Whether the model has weights that require gradients, and autograd is on."""
    used = weights.networks(forward.receiver, forward.guard)
    if not training.is_recorded(model, forward, forward.guard):
        return False
    switched = (weights.networks(switch.call.receiver) for switch in eval_mode.switches(model))
    has_weights = (
        stepping.is_trained(model, used)
        or all(_WITH_WEIGHTS.fullmatch(made_by(network)) for network in used)
        or any(weights.overlap(networks, used) for networks in switched)
    )
    return has_weights and not freezing.may_be_frozen(model, forward)


def held_graph(value: Value, at: Event, sources: dict[Value, Call]) -> Value | None:
    """One of the sources that the value is connected to, whichever way the program went."""
    known: dict[Value, Value | None] = {}

    def search(step: Value) -> Value | None:
        if step in sources:
            return step
        if step not in known:
            known[step] = None
            if type(step) is Choice:
                found = [search(arm) for _, arm in arms(step, at.guard)]
                known[step] = found[0] if found and all(found) else None
            else:
                known[step] = next(filter(None, map(search, _connected(step))), None)
        return known[step]

    return search(value)


def _connected(value: Value) -> list[Value]:
    if type(value) is not Object:
        return list(parts(value))
    if autograd.may_end_graph(value) or value.cls:
        return []
    if value.owner is not None:
        # A part of what an unseen `forward` returns may be a number, or detached.
        is_output = made_by(value.owner) in (".__call__", ".forward")
        is_slice = not value.label or value.label in ("loss", "logits")
        return [value.owner] if value.kind == "tensor" and (is_slice or not is_output) else []
    call = value.call
    if call is not None and call.receiver is not None:
        if call.name in _SHAPED_LIKE:
            return [call.receiver]
        is_library = made_by(call.receiver).startswith("torch.nn.")
        if call.name in (".__call__", ".forward") and not call.followed:
            return call.inputs if is_library and not getattr(call.receiver, "cls", None) else []
    return list(value.sources)
