"""Whether a model's weights may need no gradients, so that calling it builds no graph."""

from __future__ import annotations

import re

from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.model import Model
from gpulint.analysis.questions import autograd
from gpulint.analysis.questions.stepping import is_trained
from gpulint.analysis.questions.training import outermost_forwards
from gpulint.analysis.questions.weights import is_handed, may_share_parameters, networks
from gpulint.analysis.values import TRUE, Object, Value

_AUTOGRAD_WORDS = ("requires_grad", "requires_grad_", "no_grad", "inference_mode", "detach")
_FREEZING = re.compile(r"requires_grad|set_grad_enabled|\bfreeze\w*\(")


def may_be_frozen(model: Model, forward: Call) -> bool:
    """Whether anything before the call may have stopped autograd for this model."""
    used = networks(forward.receiver, forward.guard)
    flags: list[tuple[Event, Value | None, Value]] = [
        *((store, store.owner, store.value) for store in model.stores("requires_grad")),
        *(
            (call, call.receiver, call.argument(0, "requires_grad", TRUE))
            for call in model.calls(".requires_grad_")
        ),
    ]
    since = _last_trained(model, used, forward)
    for event, owner, flag in flags:
        freezes = owner is not None and since < event.index < forward.index and ~truth(flag)
        if freezes and any(may_share_parameters(owner or flag, network) for network in used):
            return True
    return since < 0 and any(_is_frozen_unseen(model, network, forward) for network in used)


def _last_trained(model: Model, used: list[Object], forward: Call) -> int:
    """The index of their last call so far that is backpropagated and stepped; -1 for none."""
    calls = outermost_forwards(model) if is_trained(model, used) else []
    trained = (
        call.index
        for call in reversed(calls)
        if call.index <= forward.index
        and any(network in used for network in networks(call.receiver))
        and autograd.backwards_reaching(model, call)
    )
    return next(trained, -1)


def _is_frozen_unseen(model: Model, network: Object, forward: Call) -> bool:
    """By its own class, by the function that made it, or by one that it was handed to."""
    if network.cls and any(map(network.cls.mentions, _AUTOGRAD_WORDS)):
        return True
    if any("freeze" in use.name for use in network.uses):
        return True
    return any(
        call.index < forward.index and (call is network.call or is_handed(call, [network]))
        for call in model.once(_unseen_freezers)
    )


def _unseen_freezers(model: Model) -> list[Call]:
    return [
        call
        for call in model.unseen_calls
        if type(callee := call.callee) is Function and callee.piece
        if _FREEZING.search(callee.piece.code)
    ]
