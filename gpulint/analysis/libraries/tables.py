"""The tables of library knowledge, and how the interpreter consults them."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, TypeVar

from gpulint.analysis.choices import arms, choose, each
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.values import OPAQUE, Choice, Const, Object, Ref, Value, memo_of, unknown

if TYPE_CHECKING:
    from gpulint.analysis.interpreter.run import Run

Handler = Callable[["Run", Call], "Value | None"]
"""Gives a call's result, or None to leave it unknown."""
Getter = Callable[["Run", Value, str], "Value | None"]
H = TypeVar("H")

FUNCTIONS: dict[str, Handler] = {}
PATTERNS: list[tuple[re.Pattern[str], Handler]] = []
METHODS: dict[tuple[str, str], Handler] = {}
ATTRIBUTES: dict[tuple[str, str], Getter] = {}
KINDS: list[tuple[re.Pattern[str], str]] = []
"""Classes, and the kind of their instances. The first match counts."""
SYNONYMS: list[tuple[re.Pattern[str], str]] = []
"""Rewrites of a dotted path to its usual spelling."""
ELEMENTS: dict[str, Callable[[Object], Value]] = {}
"""What iterating an object of a kind gives."""
DECORATORS: dict[str, Callable[[Function, Value], None]] = {}

DATA_KINDS = {"tensor", "array", "str", "number", "size", "list", "tuple", "dict", "file"}
COMPUTING_KINDS = ["tensor", "array"]
"""Kinds whose arithmetic, items and parts are of the same kind and on the same device."""
NO_GRAPH = "<no graph>"
"""The attribute that marks an operator's result which autograd did not record."""
SUM = "<sum>"
"""The attribute that marks the sum of its sources."""
WATCHED_KINDS = {"wrapper"}
LOCATED_NAMES = {"is_available"}
ITERATED_KINDS = {"loader"}
EMPTY_BASES = {"builtins.object", "abc.ABC", "typing.Generic", "typing.Protocol"}
DATACLASSES = {"dataclasses.dataclass", "attr.s", "attr.define", "attrs.define"}
_UNDERSTOOD = sys.stdlib_module_names | {"torch", "numpy", "mindspore", "torchvision", "tqdm"}


def _entering(table: dict[H, Handler], keys: Iterable[H]) -> Callable[[Handler], Handler]:
    def enter(handler: Handler) -> Handler:
        table.update(dict.fromkeys(keys, handler))
        return handler

    return enter


def function(*names: str) -> Callable[[Handler], Handler]:
    """Models library functions or constructors by their dotted paths."""
    return _entering(FUNCTIONS, names)


def method(kinds: str, names: str) -> Callable[[Handler], Handler]:
    """Models methods. `kinds` is separated by commas ("" is an unknown object), `names` by spaces.

    The name "*" stands for every method without an entry of its own.
    """
    return _entering(METHODS, [(kind, name) for kind in kinds.split(",") for name in names.split()])


def matching(pattern: str) -> Callable[[Handler], Handler]:
    """Models the functions without an entry of their own whose whole path matches."""

    def enter(handler: Handler) -> Handler:
        PATTERNS.append((re.compile(pattern), handler))
        return handler

    return enter


def attribute(kinds: str, names: str) -> Callable[[Getter], Getter]:
    def enter(getter: Getter) -> Getter:
        ATTRIBUTES.update({(k, name): getter for k in kinds.split(",") for name in names.split()})
        return getter

    return enter


def classes(kind: str, *patterns: str) -> None:
    KINDS.append((re.compile("|".join(patterns)), kind))


def synonym(pattern: str, usual: str) -> None:
    SYNONYMS.append((re.compile(pattern), usual))


@lru_cache(maxsize=1 << 13)
def reference(written: str) -> Ref:
    name = written
    for pattern, usual in SYNONYMS:
        if match := pattern.match(name):
            name = match.expand(usual) + name[match.end() :]
    return Ref(name, written)


@lru_cache(maxsize=1 << 13)
def kind_of(name: str) -> str:
    return next((kind for pattern, kind in KINDS if pattern.fullmatch(name)), "")


@lru_cache(maxsize=1 << 13)
def _entry(name: str) -> tuple[Handler | None, str, int]:
    """A library call's handler, and without one, the kind and traits of its result."""
    kind = kind_of(name)
    if name in FUNCTIONS or kind:
        handler = FUNCTIONS.get(name) or METHODS.get((kind, "<new>"))
    else:
        handler = next((handler for pattern, handler in PATTERNS if pattern.fullmatch(name)), None)
    return handler, kind, 0 if name.partition(".")[0] in _UNDERSTOOD else OPAQUE


def exported_by(package: str, name: str) -> bool:
    """Whether `from package import *` is known to give this name."""
    path = reference(f"{package}.{name}").name
    return path in FUNCTIONS or (
        name[0].isupper() and package.startswith("torch") and bool(kind_of(path))
    )


def made_by(value: Value) -> str:
    """The dotted path of a library name, or of the call that gave an object."""
    if type(value) is Ref:
        return value.name
    return value.built.name if type(value) is Object and value.built else ""


def result(call: Call, kind: str = "", traits: int = 0) -> Object:
    """A new object that the call computes from its receiver and arguments."""
    if call.instance is not None:
        return call.instance
    inputs = (*call.args, *call.keywords.values())
    sources = inputs if call.receiver is None else (call.receiver, *inputs)
    return Object(kind, traits, sources, call)


def call_library(run: Run, call: Call) -> Value:
    handler, kind, traits = _entry(call.name)
    if handler and (value := handler(run, call)) is not None:
        return value
    return result(call, kind, traits)


def _kind(value: Value) -> str:
    return type(value.value).__name__ if type(value) is Const else value.kind


def has_method(receiver: Value, name: str) -> bool:
    return (_kind(receiver), name) in METHODS


def _is_foreign(run: Run, receiver: Value) -> bool:
    """Whether an unknown object is MindSpore's, so its methods only sound like PyTorch's."""
    outline = run.scope.module.outline
    if outline is None or "mindspore" not in outline.packages:
        return False
    while type(receiver) is Object and not receiver.kind and receiver.sources:
        receiver = receiver.sources[0]
    return "torch" not in outline.packages or receiver.kind.startswith(("cell", "ms "))


def call_method(run: Run, call: Call) -> Value:
    receiver = call.receiver or unknown()
    kind = receiver.kind or _kind(receiver) or ("foreign" if _is_foreign(run, receiver) else "")
    handler = METHODS.get((kind, call.name[1:])) or METHODS.get((kind, "*"))
    if handler and (value := handler(run, call)) is not None:
        return value
    return result(call, "", 0 if kind in DATA_KINDS else OPAQUE)


def ask_library(run: Run, container: Ref, operation: str, key: Value) -> Value:
    """An operator on a library's object, such as `os.environ[key]`."""
    handler = FUNCTIONS.get(f"{container.name}.{operation}")
    if handler is None:
        return (
            container if kind_of(container.name) or container.name in EMPTY_BASES else unknown(key)
        )
    call = run.record(Call([key], {}), f"{container.name}.{operation}", run.statement)
    return handler(run, call) or unknown(key)


def library_attribute(run: Run, owner: Value, name: str) -> Value | None:
    getter = ATTRIBUTES.get((owner.kind if type(owner) is Object else _kind(owner), name))
    return getter(run, owner, name) if getter else None


_ELSEWHERE = "<some device>"


def device_among(values: Iterable[Value]) -> Value | None:
    """The device of the first value whose device is known."""
    for value in values:
        if type(value) is Object and value.device is not None:
            return value.device
        if type(value) is Choice and (device := _device_of_arms(value)):
            return device
    return None


def _device_of_arms(value: Choice) -> Value | None:
    devices: list[Value | None] = [getattr(arm, "device", None) for _, arm in value.arms]
    if len(set(devices)) == 1:
        return devices[0]
    # Arms that share a device are joined first, which keeps the guards few.
    guards: dict[Value | None, Guard] = {}
    for (when, _), device in zip(value.arms, devices, strict=True):
        guards[device] = (guards.get(device, NEVER) | when).simplified()
    # All the unknown devices are one, or each operation would add an alternative.
    elsewhere = unknown()
    elsewhere.label = _ELSEWHERE
    return choose(
        (both, elsewhere if getattr(arm, "label", "") == _ELSEWHERE else arm)
        for device, when in guards.items()
        for both, arm in arms(device or elsewhere, when)
    )


def _computing_kind(values: Sequence[Value]) -> str:
    kinds: list[str] = []
    for value in values:
        kinds += [arm.kind for _, arm in value.arms] if type(value) is Choice else (value.kind,)
    for kind in COMPUTING_KINDS:
        if kind in kinds:
            return kind
    return ""


def computed_from(run: Run, operands: Sequence[Value], mark: str = "") -> Value | None:
    """The result of an operator, if an operand is a tensor or the like."""
    if not (kind := _computing_kind(operands)):
        return None
    value = Object(kind, 0, operands)
    value.device = device_among(operands)
    if type(run.grad) is Const and not run.grad.value:
        mark = NO_GRAPH
    if mark:
        value.writable[mark] = Const(True)
    return value


def part(whole: Value, label: str, *keys: Value) -> Value:
    """An item of an unknown object or tensor. With a `label`, the same one every time."""
    if type(whole) is not Object:
        return unknown(whole)
    value: Object | None = memo_of(whole).get(label) if label else None
    if value is None:
        kind = {"size": "number", "str": "str"}.get(whole.kind) or _computing_kind([whole])
        if whole.kind == "size" and any(key.kind == "slice" for key in keys):
            kind = "size"
        value = Object(kind, 0 if kind else OPAQUE, (whole, *keys))
        value.owner, value.label, value.device = whole, label, whole.device if kind else None
        memo_of(whole)[label] = value
    return value


def element_of(iterable: Object) -> Value:
    return ELEMENTS[iterable.kind](iterable) if iterable.kind in ELEMENTS else part(iterable, "")


def merged(alternatives: list[tuple[Guard, Value]]) -> Value:
    """Like `choose`, but alternative tensors or unknowns become one, so they do not multiply."""
    value = choose(alternatives)
    if type(value) is not Choice or type(value.arms[0][1]) is not Object:
        return value
    plain = [arm for _, arm in value.arms if type(arm) is Object and arm.cls is None]
    kinds = {arm.kind for arm in plain}
    if (
        len(plain) < len(value.arms)
        or not kinds <= {"", "tensor"}
        or any(a.is_attribute for a in plain)
    ):
        return value
    if any(arm.original is not arm and arm.kind == "" for arm in plain):
        return value
    one = Object("tensor" if kinds == {"tensor"} else "", 0, [value])
    one.device = device_among([value])
    return one


def decorate(decorated: Function, decorator: Value) -> None:
    if (apply := DECORATORS.get(made_by(decorator))) is not None:
        apply(decorated, decorator)
    else:
        decorated.hidden = True


def grad_inside(manager: Value, outside: Value, guard: Guard) -> Value:
    """Whether autograd is on inside a `with` block."""

    def mode(arm: Value) -> Value:
        if arm.kind == "grad mode" and type(arm) is Object:
            return arm.attrs["enabled"]
        is_unseen = type(arm) is Object and not arm.kind and not arm.cls and arm.traits & OPAQUE
        return unknown() if is_unseen and "." not in made_by(arm)[1:] else outside

    return each(manager, guard, mode)
