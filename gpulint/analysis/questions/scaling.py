"""What a GradScaler is asked to do in one pass of a training loop."""

from __future__ import annotations

from typing import NamedTuple

from gpulint.analysis.events import Call, Event, any_of
from gpulint.analysis.guards import ALWAYS, Guard
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.model import Model
from gpulint.analysis.questions import autograd, stepping, training
from gpulint.analysis.values import TRUE, Object, Value


class Scaler(NamedTuple):
    """`backwards` are the backward passes of what it scaled. It exists and acts where `enabled`."""

    value: Object
    enabled: Guard
    backwards: list[Call]

    def calls(self, name: str) -> list[Call]:
        return [use for use in self.value.original.uses if use.name == name]

    def between(self, name: str, first: Event, last: Event) -> list[Call]:
        """The calls of a method that can happen after one event and before another."""
        guard = first.guard & last.guard
        return [
            c for c in self.calls(name) if first.index < c.index < last.index and c.guard & guard
        ]

    def scaled_before(self, model: Model, event: Event) -> Call | None:
        """The backward pass that left the gradients scaled, if no unscaled one competes."""
        guard = event.guard & self.enabled
        earlier = [b for b in backwards_before(model, event) if b.guard & guard]
        if not earlier or earlier[-1] not in self.backwards:
            earlier = [b for b in earlier if b in self.backwards]
            plain = any_of([b for b in backwards_before(model, event) if b not in self.backwards])
            earlier = [b for b in earlier if not b.guard & guard & plain]
        elif any(b not in self.backwards and b.guard & earlier[-1].guard for b in earlier):
            return None
        if not earlier or self.between(".get_scale", earlier[-1], event):
            return None
        return earlier[-1]


def backwards_before(model: Model, event: Event) -> list[Call]:
    """The backward passes that lead up to the event in its pass of the training loop."""
    earlier = [
        call
        for call in training.gradient_passes(model)
        if call.index < event.index and call.context.root is event.context.root
    ]
    for loop in training.repeating_loops(event):
        if inside := [call for call in earlier if training.is_during(call, loop)]:
            return inside
    return [call for call in earlier if not training.repeating_loops(call)]


def used_scalers(model: Model) -> list[Scaler]:
    return [
        Scaler(scaler, scaler.born & _enabled(scaler), _backwards(model, scaler))
        for scaler in dict.fromkeys(stepping.scalers(model))
        if type(scaler) is Object
    ]


def _enabled(scaler: Object) -> Guard:
    built = scaler.built
    if scaler.kind != "scaler" or built is None:
        return ALWAYS
    return truth(built.argument(4 if ".cuda." in built.name else 5, "enabled", TRUE))


def _backwards(model: Model, scaler: Object) -> list[Call]:
    scaled: list[Value] = [use.result for use in scaler.original.uses if use.name == ".scale"]
    return [
        found.call
        for found in autograd.backward_passes(model)
        if any(value in autograd.roots_of(found.call) or value in found.reached for value in scaled)
    ]
