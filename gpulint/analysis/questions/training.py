"""The parts of a training loop: models and their modes, optimizers, and what runs in one pass."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import libcst as cst

from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event, Loop, within
from gpulint.analysis.guards import ALWAYS, NEVER, Guard
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.model import Model
from gpulint.analysis.questions import autograd
from gpulint.analysis.values import (
    FALSE,
    NONE,
    OPAQUE,
    TRUE,
    Choice,
    Object,
    Ref,
    Value,
    ancestry,
    arms,
    memo_of,
    objects,
    parts,
)
from gpulint.syntax.walk import walk

_MAX_DEPTH = 6
_WORTH_AN_INDEX = 100
_UNDERSTOOD = ("builtins.", "torch.", "numpy.", "tqdm.", "logging.", "wandb.")


class Step(NamedTuple):
    """`optimizer.step()`, with or without a closure, or `scaler.step(optimizer)`."""

    call: Call
    optimizer: Value
    scaler: Value | None


class Switch(NamedTuple):
    """A call of `.train()` or `.eval()`; `evaluates` is when it selects evaluation."""

    call: Call
    evaluates: Guard


def is_during(event: Event, outer: Event) -> bool:
    """A definition or `__init__` that a loop is the first to need is not part of that loop."""
    if type(outer) is Loop:
        return outer in event.context.loops
    return outer.index < event.index < outer.end


def repeating_loops(event: Event) -> list[Loop]:
    """The loops around the event that are not over a few known items, innermost first."""
    return [loop for loop in reversed(event.context.loops) if not loop.unrolled]


def reads_batches(loop: Loop) -> bool:
    """Whether each pass gets a batch of a data loader."""
    return any(
        step.kind == "tensor" and getattr(getattr(step, "owner", None), "kind", "") == "loader"
        for step in ancestry(loop.element, lambda value: value.kind != "" and value.owner is None)
    )


def is_periodic(event: Event) -> bool:
    """Whether it stands under a test such as `i % 4 == 0`."""
    tests = (node.test for node in event.place.ancestors() if isinstance(node, cst.If))
    return any(isinstance(part, cst.Modulo) for test in tests for part in walk(test))


def go_together(one: Event, other: Event) -> bool:
    """Whether one of them happens only if the other does, whatever the tests mean."""
    return one.guard.implies(other.guard) or other.guard.implies(one.guard)


def seen_from(event: Event, other: Event) -> Event:
    """The event, or the call that leads to it from the innermost function that runs both."""
    return next((own for own in event.context.callers if own not in other.context.callers), event)


def gradient_passes(model: Model) -> list[Call]:
    """The backward calls that add to `.grad`."""
    return model.once(_gradient_passes)


def _gradient_passes(model: Model) -> list[Call]:
    return [found.call for found in autograd.backward_passes(model) if found.fills_gradients]


def is_recorded(model: Model, event: Event, guard: Guard) -> Guard:
    """Where in `guard` autograd is surely on. An unseen caller that trains must have it on."""
    if type(event.grad) is Object:
        training = [*gradient_passes(model), *model.calls(".zero_grad")]
        return guard if any(call.grad is event.grad for call in training) else NEVER
    is_seen = not any(type(arm) is Object for _, arm in arms(event.grad, guard))
    return guard & truth(event.grad) if is_seen else NEVER


def networks(value: Value | None, guard: Guard = ALWAYS, depth: int = _MAX_DEPTH) -> list[Object]:
    """The objects that a model can be, without their wrappers."""
    if type(value) is Object and value.kind != "wrapper":
        return [] if guard is NEVER else [value.original]
    found = []
    for when, arm in objects(value, guard) if value else ():
        if arm.kind == "wrapper" and "module" in arm.attrs and depth:
            found += networks(arm.attrs["module"], when, depth - 1)
        else:
            found.append(arm.original)
    return found


def contains(outer: Object, inner: Object) -> bool:
    """Whether `inner` is `outer` or one of its layers."""
    return outer is inner or not _layers(outer).isdisjoint(_lineage(inner))


def _layers(outer: Object) -> frozenset[Object | Call]:
    """The model, the modules that it holds or was given, and the calls that made them."""
    memo = memo_of(outer)
    if "<layers>" not in memo:
        found, seen = [outer], {outer}
        for layer in found:
            if layer.call is not None and layer.call.name.startswith("copy."):
                continue
            held = [*_given_layers(layer), *layer.attrs.values()]
            inner = {x for value in held for part in (value, *parts(value)) for x in networks(part)}
            fresh = {x for x in inner - seen if x.kind == "module"}
            seen |= fresh
            found += fresh
        memo["<layers>"] = frozenset([*seen, *(layer.call for layer in seen if layer.call)])
    layers: frozenset[Object | Call] = memo["<layers>"]
    return layers


def _given_layers(layer: Object) -> list[Value]:
    """Its constructor's arguments, unless it may have copied them, as a moving average does."""
    if layer.call is None:
        return []
    keeps = (
        not layer.cls.mentions("deepcopy") if layer.cls else layer.call.name.startswith("torch.nn.")
    )
    return layer.call.inputs if keeps else []


def _lineage(inner: Object) -> frozenset[Object | Event]:
    """The layer, the objects that it was taken from, and the calls during which they were made."""
    memo = memo_of(inner)
    if "<lineage>" not in memo:
        found = [inner]
        for layer in found:
            call = layer.call
            is_child = call is not None and call.name in (".modules", ".children")
            parents = networks(call.receiver if call and is_child else layer.owner)
            found += [parent for parent in parents if parent not in found]
        callers = [caller for x in found if x.call for caller in x.call.context.callers]
        memo["<lineage>"] = frozenset([*found, *callers])
    lineage: frozenset[Object | Event] = memo["<lineage>"]
    return lineage


def overlap(some: Iterable[Object], others: list[Object]) -> bool:
    """Whether they share any layers."""
    return any(contains(one, other) or contains(other, one) for one in some for other in others)


def owners_of(parameters: Value) -> list[Object]:
    """The models whose `.parameters()` went into a value, such as an optimizer."""
    memo = memo_of(parameters) if type(parameters) is Object else {}
    if "<owners>" not in memo:
        memo["<owners>"] = _find_owners(parameters)
    found: list[Object] = memo["<owners>"]
    return found


def _find_owners(parameters: Value) -> list[Object]:
    def is_parameter(value: Value) -> bool:
        call = value.call if type(value) is Object else None
        return call is not None and call.name in (".parameters", ".named_parameters")

    owners = (
        network
        for step in ancestry(parameters, lambda x: is_parameter(x) or x.kind == "module")
        if type(step) is Object and step.call and is_parameter(step)
        for network in networks(step.call.receiver)
    )
    return list(dict.fromkeys(owners))


def may_share_parameters(one: Value, other: Value) -> bool:
    """For optimizers, models and parameters. True unless both are known and apart."""
    first, second = _models_of(one), _models_of(other)
    if first and second:
        return overlap(first, second)
    ours, theirs = objects(one), objects(other)
    are_optimizers = all(arm.kind == "optimizer" for _, arm in (*ours, *theirs))
    return not are_optimizers or any(a is b for _, a in ours for _, b in theirs)


def _models_of(value: Value) -> list[Object]:
    memo = memo_of(value) if type(value) is Object else {}
    if "<models>" not in memo:
        memo["<models>"] = _find_models(value)
    found: list[Object] = memo["<models>"]
    return found


def _find_models(value: Value) -> list[Object]:
    models = networks(value)
    found = models if all(x.kind == "module" for x in models) and models else owners_of(value)
    # One that unseen code made may be another of them under a new wrapper.
    is_known = all(x.cls or x.owner or (x.call and not x.traits & OPAQUE) for x in found)
    return found if is_known or all(x.call is None for x in found) else []


def optimizer_steps(model: Model) -> list[Step]:
    return model.once(_optimizer_steps)


def _optimizer_steps(model: Model) -> list[Step]:
    steps = []
    for call in model.calls(".step"):
        receiver = call.receiver
        if receiver is None or call.more_args:
            continue
        if receiver in scalers(model) and call.inputs:
            steps.append(Step(call, call.argument(0, "optimizer"), receiver))
        elif receiver.kind == "optimizer" or (
            not call.inputs and _is_optimizer(model, receiver, call)
        ):
            steps.append(Step(call, receiver, None))
    return steps


def trained_models(model: Model) -> list[Object]:
    """The models whose parameters an optimizer steps."""
    return model.once(_trained_models)


def is_trained(model: Model, used: list[Object]) -> bool:
    """Whether an optimizer steps any of these models' parameters."""
    layers, lineages = model.once(_trained_parts)
    return any(
        not (layers.isdisjoint(_lineage(x)) and lineages.isdisjoint(_layers(x))) for x in used
    )


def _trained_parts(model: Model) -> tuple[set[Object | Call], set[Object | Event]]:
    trained = trained_models(model)
    return {y for x in trained for y in _layers(x)}, {y for x in trained for y in _lineage(x)}


def _trained_models(model: Model) -> list[Object]:
    optimizers = dict.fromkeys(step.optimizer for step in optimizer_steps(model))
    return list(dict.fromkeys(owner for value in optimizers for owner in owners_of(value)))


def _is_optimizer(model: Model, value: Value, step: Call) -> bool:
    """By its class, by being built from parameters, or by how unknown arguments are used."""
    if type(value) is not Object or value.kind or step.followed:
        return value.kind == "optimizer"
    if any(use.name == ".zero_grad" for use in value.original.uses):
        return True
    sources = [arm for source in value.sources for _, arm in arms(source)]
    if value.call is not None:
        return not any(x.kind == "optimizer" for x in sources) and bool(owners_of(value))
    if value.owner is None and sources:
        return all(source.kind == "optimizer" for source in sources)
    backward = [call for call in gradient_passes(model) if call.index < step.index]
    return (
        value.owner is None
        and step.context.root is not None
        and bool(backward)
        and backward[-1].context.root is step.context.root
        and not any(backward[-1].index < other.index < step.index for other in model.calls(".step"))
    )


def scalers(model: Model) -> list[Value]:
    """GradScalers: by their class, or because what they `scale` is backpropagated."""
    return model.once(_scalers)


def _scalers(model: Model) -> list[Value]:
    losses = [call.receiver for call in model.calls(".backward")]
    return [
        call.receiver
        for call in model.calls(".scale", ".step")
        if type(call.receiver) is Object
        and not call.followed
        and (
            call.receiver.kind == "scaler"
            or (call.name == ".scale" and not call.receiver.kind and call.result in losses)
        )
    ]


def switches(model: Model) -> list[Switch]:
    return model.once(_switches)


def _switches(model: Model) -> list[Switch]:
    found = []
    for call in model.calls(".train", ".eval"):
        if call.receiver is None or call.receiver.kind not in ("module", "wrapper", ""):
            continue
        is_own = call.followed and call.receiver.kind == ""
        if not is_own and len(call.inputs) <= (call.name == ".train"):
            mode = call.argument(0, "mode", TRUE) if call.name == ".train" else FALSE
            is_restored = type(mode) is Object and mode.label == "training"
            found.append(Switch(call, NEVER if is_restored else call.guard & ~truth(mode)))
    return found


def switches_near(model: Model, used: list[Object]) -> list[Switch]:
    """In order, and with all those whose receivers may share layers with one of these models."""
    every = switches(model)
    if len(every) < _WORTH_AN_INDEX or not all(map(_models_of, used)):
        return every
    by_part, unknown = model.once(_switches_by_part)
    parts = {part for network in used for known in _models_of(network) for part in _parts(known)}
    return [every[i] for i in sorted(unknown.union(*filter(None, map(by_part.get, parts))))]


def _switches_by_part(model: Model) -> tuple[dict[Object | Event, set[int]], set[int]]:
    """Positions among all switches: by the parts of their models, and for unknown models."""
    by_part, unknown = defaultdict(set), set()
    for position, switch in enumerate(switches(model)):
        known = _models_of(switch.call.receiver or NONE)
        if not known:
            unknown.add(position)
        for part in {part for network in known for part in _parts(network)}:
            by_part[part].add(position)
    return by_part, unknown


def _parts(network: Object) -> frozenset[Object | Event]:
    """Models that overlap have one of these in common."""
    return _layers(network) | _lineage(network)


def evaluation_mode(model: Model, forward: Call) -> list[tuple[Guard, Call]]:
    """The calls that left this model in evaluation mode, latest first, and where each did."""
    return model.about(_evaluation_mode, forward)


def _evaluation_mode(model: Model, forward: Call) -> list[tuple[Guard, Call]]:
    found, undecided = [], forward.guard
    used = networks(forward.receiver, forward.guard)
    for call, evaluates in reversed(switches_near(model, used)):
        is_earlier = call.index < forward.index and call.context.root is forward.context.root
        if undecided is NEVER:
            break
        if not (is_earlier and undecided.meets(call.guard)):
            continue
        switched = networks(call.receiver, call.guard)
        if any(contains(one, other) for one in switched for other in used):
            if undecided & evaluates:
                found.append((undecided & evaluates, call))
            undecided &= ~call.guard
        elif call.guard & ~evaluates and may_concern(call, used):
            undecided &= ~call.guard
    return found


def may_concern(call: Call, models: list[Object]) -> bool:
    """Whether the call's receiver may share layers with one of the models."""
    return call.receiver is not None and any(may_share_parameters(call.receiver, x) for x in models)


def outermost_forwards(model: Model) -> list[Call]:
    """The forward calls that no other one makes."""
    return model.once(_outermost_forwards)


def forwards_during(model: Model, loop: Loop) -> list[Call]:
    return [call for call in within(outermost_forwards(model), loop) if is_during(call, loop)]


def _outermost_forwards(model: Model) -> list[Call]:
    found: list[Call] = []
    for call in autograd.forward_calls(model):
        if not (found and is_during(call, found[-1])):
            found.append(call)
    return found


def is_unseen(model: Model, call: Call) -> bool:
    """Whether the call runs code that could do what a rule watches, and was not followed."""
    if call.followed:
        return False
    callee = call.callee
    if type(callee) is Function:
        return callee.piece is None or model.relevance.matters(callee.piece)
    if type(callee) is Ref:
        return bool(call.result.traits & OPAQUE) and not callee.name.startswith(_UNDERSTOOD)
    receiver = call.receiver
    return type(receiver) is Object and receiver.kind == "" and bool(receiver.traits & OPAQUE)


def is_stepped_unseen(model: Model, forward: Call) -> bool:
    """Whether unseen code gets its graph and an optimizer, as a library's loss scaler does."""
    optimizers = [call.receiver for call in model.calls(".zero_grad")]
    return any(
        any(value.kind == "optimizer" or value in optimizers for value in call.inputs)
        and any(forward in autograd.forwards_behind(model, value) for value in call.inputs)
        for call in model.unseen_calls
        if call.index >= forward.end
    )


def is_handed(call: Call, wanted: list[Object]) -> bool:
    """Whether one of the objects is an argument of the call, or directly inside one."""
    for value in call.inputs:
        held = value.attrs.values() if type(value) is Object and value.cls else parts(value)
        for part in (value, *held):
            if type(part) in (Object, Choice) and any(x in wanted for x in networks(part)):
                return True
    return False
