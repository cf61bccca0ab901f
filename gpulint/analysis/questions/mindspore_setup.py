"""How a MindSpore program chooses its device, and when its runtime starts."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.libraries.mindspore import INITS, OPERATORS, SET_CONTEXT, SET_DEVICE
from gpulint.analysis.questions.protection import exposed
from gpulint.analysis.values import Const, Object, Value

if TYPE_CHECKING:
    from gpulint.analysis.model import Model

SETTERS = (SET_CONTEXT, SET_DEVICE)
SETTER_WORDS = ("set_context", "set_device")
_RUNNING_KINDS = ("cell", "ms operator", "ms model", "ms optimizer", "ms gradient")
_COMPUTING_METHODS = (".sum", ".mean", ".max", ".min", ".matmul", ".argmax", ".sqrt", ".std")
_READING_METHODS = (".asnumpy", ".numpy", ".item", ".tolist")


class Setting(NamedTuple):
    """An argument of `set_context` or `set_device`: its value, and how it is written."""

    value: Value
    written: cst.Arg | None


def target_of(call: Call) -> Setting:
    return _setting(call, 0, "device_target")


def id_of(call: Call) -> Setting:
    return _setting(call, 1, "device_id")


def _setting(call: Call, position: int, keyword: str) -> Setting:
    at = position if call.name == SET_DEVICE else None
    return Setting(call.argument(at, keyword), call.written(at, keyword))


def is_caught(call: Call, error: str) -> bool:
    return not {error, "Exception", "BaseException"}.isdisjoint(call.context.catches)


def together(first: Event, then: Event) -> Guard:
    """When both events can happen in one run, in this order."""
    same_flow = first.context.root is then.context.root or (
        first.context.root is None and first.guard & worlds.REIMPORT
    )
    if first.index >= then.index or not same_flow or _ask_differently(first.guard, then.guard):
        return NEVER
    return first.guard & then.guard & worlds.MAIN


def may_follow(when: Guard, cause: Guard) -> bool:
    """Whether `when` can hold, whatever unseen checks say, in a run in which `cause` does."""
    return bool(exposed(when, cause, hardware="some"))


def _ask_differently(one: Guard, other: Guard) -> bool:
    """`size > 1` and `size == 1` are separate tests of one option, which may exclude each other."""
    first, second = set(one.tests()), set(other.tests())
    labels = [
        {test.value.label for test in own if type(test.value) is Const} - {""}
        for own in (first - second, second - first)
    ]
    is_unseen = [
        any(test.kind != "option" for test in own) for own in (first - second, second - first)
    ]
    return bool(labels[0] & labels[1]) or all(is_unseen)


def runtime_starts(model: Model) -> list[Call]:
    """The calls that run an operator or join a cluster. Ask through `model.once`."""
    operators = model.names(OPERATORS)
    methods = (".__call__", ".train", ".eval", ".predict", *_COMPUTING_METHODS, *_READING_METHODS)
    return [call for call in model.calls(*INITS, *operators, *methods) if _starts_runtime(call)]


def _starts_runtime(call: Call) -> bool:
    receiver = call.receiver
    if type(receiver) is not Object:
        return receiver is None
    if call.name in _READING_METHODS:
        is_arithmetic = receiver.call is None and receiver.owner is None
        return receiver.kind == "ms tensor" and is_arithmetic
    if call.name in _COMPUTING_METHODS:
        return receiver.kind == "ms tensor"
    return receiver.kind in _RUNNING_KINDS and not call.followed
