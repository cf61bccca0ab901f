"""Which loaders a program trains on, and which samplers order them."""

from __future__ import annotations

from gpulint.analysis.choices import objects
from gpulint.analysis.events import Call
from gpulint.analysis.guards import Guard
from gpulint.analysis.model import Model
from gpulint.analysis.questions import autograd, training
from gpulint.analysis.values import Object, Value, ancestry

_HOLDERS = ("loader", "module", "wrapper", "optimizer")


def data_behind(backward: Call) -> list[Value]:
    """All that a backward pass's loss was computed from, as far as its batches and models."""
    return [
        step
        for root in autograd.roots_of(backward)
        for step in ancestry(root, lambda value: value.kind in _HOLDERS)
    ]


def loaders_behind(backward: Call) -> list[Object]:
    """The loaders whose batches go into the loss."""
    owners = (step.owner for step in data_behind(backward) if type(step) is Object)
    batches = (owner for owner in owners if type(owner) is Object and owner.kind == "loader")
    return list(dict.fromkeys(batches))


def trained_loaders(model: Model) -> list[Object]:
    """The loaders whose batches are backpropagated. Ask through `model.once`."""
    found = (x for call in training.gradient_passes(model) for x in loaders_behind(call))
    return list(dict.fromkeys(found))


def samplers_of(loader: Object, guard: Guard) -> list[tuple[Guard, Object, str]]:
    """What may give a loader its indices, each with the attributes that lead to it."""
    found = [(when, x, "sampler") for when, x in objects(loader.attrs["sampler"], guard)]
    for when, batches in objects(loader.attrs["batch_sampler"], guard):
        if batches.kind == "sampler" and "sampler" in batches.attrs:
            inner = objects(batches.attrs["sampler"], when)
            found += [(both, x, "batch_sampler.sampler") for both, x in inner]
        else:
            found.append((when, batches, "batch_sampler"))
    return found
