"""What runs in one pass of a training loop: its forward and backward calls, and unseen code."""

from __future__ import annotations

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event, Loop, within
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.model import Model, asked_once
from gpulint.analysis.questions import autograd
from gpulint.analysis.values import OPAQUE, Object, Ref, ancestry
from gpulint.syntax.walk import walk

_UNDERSTOOD = ("builtins.", "torch.", "numpy.", "tqdm.", "logging.", "wandb.")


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


@asked_once
def gradient_passes(model: Model) -> list[Call]:
    """The backward calls that add to `.grad`."""
    return [found.call for found in autograd.backward_passes(model) if found.fills_gradients]


def is_recorded(model: Model, event: Event, guard: Guard) -> Guard:
    """Where in `guard` autograd is surely on. An unseen caller that trains must have it on."""
    if type(event.grad) is Object:
        training = [*gradient_passes(model), *model.calls(".zero_grad")]
        return guard if any(call.grad is event.grad for call in training) else NEVER
    is_seen = not any(type(arm) is Object for _, arm in arms(event.grad, guard))
    return guard & truth(event.grad) if is_seen else NEVER


def forwards_during(model: Model, loop: Loop) -> list[Call]:
    return [call for call in within(outermost_forwards(model), loop) if is_during(call, loop)]


@asked_once
def outermost_forwards(model: Model) -> list[Call]:
    """The forward calls that no other one makes."""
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
