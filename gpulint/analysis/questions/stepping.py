"""Which optimizers and scalers a program steps, and which models that trains."""

from __future__ import annotations

from typing import NamedTuple

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event
from gpulint.analysis.model import Model, asked_once
from gpulint.analysis.questions import autograd
from gpulint.analysis.questions.training import gradient_passes
from gpulint.analysis.questions.weights import layers_of, lineage_of, owners_of
from gpulint.analysis.values import Object, Value


class Step(NamedTuple):
    """`optimizer.step()`, with or without a closure, or `scaler.step(optimizer)`."""

    call: Call
    optimizer: Value
    scaler: Value | None


@asked_once
def optimizer_steps(model: Model) -> list[Step]:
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


def is_trained(model: Model, used: list[Object]) -> bool:
    """Whether an optimizer steps any of these models' parameters."""
    layers, lineages = model.once(_trained_parts)
    return any(
        not (layers.isdisjoint(lineage_of(x)) and lineages.isdisjoint(layers_of(x))) for x in used
    )


def _trained_parts(model: Model) -> tuple[set[Object | Call], set[Object | Event]]:
    trained = trained_models(model)
    return {y for x in trained for y in layers_of(x)}, {y for x in trained for y in lineage_of(x)}


@asked_once
def trained_models(model: Model) -> list[Object]:
    """The models whose parameters an optimizer steps."""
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


@asked_once
def scalers(model: Model) -> list[Value]:
    """GradScalers: by their class, or because what they `scale` is backpropagated."""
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


def is_stepped_unseen(model: Model, forward: Call) -> bool:
    """Whether unseen code gets its graph and an optimizer, as a library's loss scaler does."""
    optimizers = [call.receiver for call in model.calls(".zero_grad")]
    return any(
        any(value.kind == "optimizer" or value in optimizers for value in call.inputs)
        and any(forward in autograd.forwards_behind(model, value) for value in call.inputs)
        for call in model.unseen_calls
        if call.index >= forward.end
    )
