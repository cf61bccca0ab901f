"""Which objects a model can be, and which models and optimizers share parameters."""

from __future__ import annotations

from collections.abc import Iterable

from gpulint.analysis.choices import objects
from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import ALWAYS, NEVER, Guard
from gpulint.analysis.values import OPAQUE, Choice, Object, Value, ancestry, kept_with_object, parts

_MAX_DEPTH = 6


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
    return outer is inner or not layers_of(outer).isdisjoint(lineage_of(inner))


@kept_with_object
def layers_of(outer: Object) -> frozenset[Object | Call]:
    """The model, the modules that it holds or was given, and the calls that made them."""
    found, seen = [outer], {outer}
    for layer in found:
        if layer.call is not None and layer.call.name.startswith("copy."):
            continue
        held = [*_given_layers(layer), *layer.attrs.values()]
        inner = {x for value in held for part in (value, *parts(value)) for x in networks(part)}
        fresh = {x for x in inner - seen if x.kind == "module"}
        seen |= fresh
        found += fresh
    return frozenset([*seen, *(layer.call for layer in seen if layer.call)])


def _given_layers(layer: Object) -> list[Value]:
    """Its constructor's arguments, unless it may have copied them, as a moving average does."""
    if layer.call is None:
        return []
    keeps = (
        not layer.cls.mentions("deepcopy") if layer.cls else layer.call.name.startswith("torch.nn.")
    )
    return layer.call.inputs if keeps else []


@kept_with_object
def lineage_of(inner: Object) -> frozenset[Object | Event]:
    """The layer, the objects that it was taken from, and the calls during which they were made."""
    found = [inner]
    for layer in found:
        call = layer.call
        is_child = call is not None and call.name in (".modules", ".children")
        parents = networks(call.receiver if call and is_child else layer.owner)
        found += [parent for parent in parents if parent not in found]
    callers = [caller for x in found if x.call for caller in x.call.context.callers]
    return frozenset([*found, *callers])


def overlap(some: Iterable[Object], others: list[Object]) -> bool:
    """Whether they share any layers."""
    return any(contains(one, other) or contains(other, one) for one in some for other in others)


@kept_with_object
def owners_of(parameters: Value) -> list[Object]:
    """The models whose `.parameters()` went into a value, such as an optimizer."""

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
    first, second = known_models(one), known_models(other)
    if first and second:
        return overlap(first, second)
    ours, theirs = objects(one), objects(other)
    are_optimizers = all(arm.kind == "optimizer" for _, arm in (*ours, *theirs))
    return not are_optimizers or any(a is b for _, a in ours for _, b in theirs)


@kept_with_object
def known_models(value: Value) -> list[Object]:
    """The models that a model, an optimizer or parameters surely stand for; none if unknown."""
    models = networks(value)
    found = models if all(x.kind == "module" for x in models) and models else owners_of(value)
    # One that unseen code made may be another of them under a new wrapper.
    is_known = all(x.cls or x.owner or (x.call and not x.traits & OPAQUE) for x in found)
    return found if is_known or all(x.call is None for x in found) else []


def may_concern(call: Call, models: list[Object]) -> bool:
    """Whether the call's receiver may share layers with one of the models."""
    return call.receiver is not None and any(may_share_parameters(call.receiver, x) for x in models)


def is_handed(call: Call, wanted: list[Object]) -> bool:
    """Whether one of the objects is an argument of the call, or directly inside one."""
    for value in call.inputs:
        held = value.attrs.values() if type(value) is Object and value.cls else parts(value)
        for part in (value, *held):
            if type(part) in (Object, Choice) and any(x in wanted for x in networks(part)):
                return True
    return False
