"""DataParallel: over how many GPUs a wrapper spreads its model, and what runs on each."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, objects
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event, Store
from gpulint.analysis.guards import ALWAYS, NEVER, Guard, Test
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_modules import DATA_PARALLEL
from gpulint.analysis.model import Model
from gpulint.analysis.questions.devices import mask_writes
from gpulint.analysis.questions.eval_mode import Switch, switches_near
from gpulint.analysis.questions.weights import may_concern, networks
from gpulint.analysis.values import NONE, OPTION, Const, Object, Seq, Value, kept_with_object, parts

_STEPS = ("forward", "__call__", "scatter", "replicate", "parallel_apply", "gather")


class Spread(NamedTuple):
    """`replicas` is None if the number is unknown. The user may change a default."""

    guard: Guard
    replicas: int | None
    is_default: bool = False


class Pass(NamedTuple):
    """One call of a wrapper. If the program shows none, one is supposed and `is_seen` is false.

    guard: when the call goes through several replicas. training: when the model is in that mode.
    """

    wrapper: Object
    built: Call
    call: Call
    is_seen: bool
    spreads: list[Spread]
    guard: Guard
    training: Guard
    events: list[Event]

    @property
    def forwards(self) -> list[Call]:
        """The call of the model itself, once for each thing that it can be."""
        return [event for event in self.directly_in(self.call) if type(event) is Call]

    def directly_in(self, call: Call) -> list[Event]:
        return [x for x in self.events if (callers := x.context.callers) and callers[-1] is call]

    def calls(self) -> list[Call]:
        return [e for e in self.events if type(e) is Call and e.context.replica is self.wrapper]

    def narrowed(self, guard: Guard) -> Guard:
        """The guard within this pass, with each `self.training` decided by the model's mode."""
        guard &= self.guard
        modes = list(filter(_asks_for_mode, guard.tests()))
        for test in modes if self.is_seen else ():
            guard &= (test.holds & self.training) | (~test.holds & ~self.training)
        return guard.ignoring(modes)

    def reaches(self, guard: Guard) -> bool:
        """Whether it holds on several GPUs, whatever unseen code inside the model checks."""
        return bool(self.narrowed(guard).ignoring(self.guard.tests()).unprotected)


def _asks_for_mode(test: Test) -> bool:
    value = test.value
    return type(value) is Object and value.is_attribute and value.label == "training"


def passes(model: Model) -> list[Pass]:
    """The calls that may be split over several GPUs, in order. Ask through `model.once`."""
    found = []
    for built in model.calls(DATA_PARALLEL):
        wrapper = built.result
        if type(wrapper) is not Object or (wrapper.cls and any(map(wrapper.cls.defines, _STEPS))):
            continue
        spreads = list(_spreads(model, built))
        splits = NEVER
        for spread in spreads:
            splits |= spread.guard if spread.replicas != 1 or spread.is_default else NEVER
        if not splits:
            continue
        seen = model.once(_calls_by_receiver).get(wrapper)
        models = networks(wrapper)
        modes = [x for x in switches_near(model, models) if may_concern(x.call, models)]
        for call in seen or _supposed(model, wrapper, built):
            if guard := call.guard & splits:
                training = _training(modes, call)
                events = model.inside(call)
                found.append(
                    Pass(wrapper, built, call, bool(seen), spreads, guard, training, events)
                )
    return found


def _calls_by_receiver(model: Model) -> dict[Value | None, list[Call]]:
    calls = defaultdict(list)
    for call in model.calls(".__call__", ".forward"):
        calls[call.receiver].append(call)
    return calls


def _supposed(model: Model, wrapper: Object, built: Call) -> list[Call]:
    """A wrapper is built to be called, unless it is dropped again or its model is called bare."""
    models = [inner for _, inner in objects(wrapper.attrs["module"], built.guard)]
    if any(use.name in (".__call__", ".forward") for inner in models for use in inner.uses):
        return []
    variables = set()
    for event in model.events[built.index :]:
        if type(event) is Store and (values := [arm for _, arm in arms(event.value)]):
            if wrapper in values:
                variables.add(event.name)
            elif event.name in variables and any(inner in values for inner in models):
                return []
    count = min((_required(model, inner, built) for inner in models), default=0)
    _, events = model.suppose_call(wrapper, [Object("tensor") for _ in range(count)], built)
    return [event for event in events[:1] if type(event) is Call]


def _required(model: Model, module: Object, at: Event) -> int:
    forward = forward_of(model, module, at)
    parameters = forward.node.params.params[1:] if forward else ()
    return sum(parameter.default is None for parameter in parameters)


def forward_of(model: Model, module: Value, at: Event) -> Function | None:
    """The model's `forward`, if the project defines it."""
    method = getattr(model.attribute(module, "forward", at), "callee", None)
    return method if type(method) is Function else None


def _spreads(model: Model, built: Call) -> Iterator[Spread]:
    guard = built.guard & worlds.MAIN & worlds.SEVERAL_GPUS
    for when, ids in arms(built.argument(1, "device_ids", NONE), guard):
        if type(ids) is Const and ids.value is None:
            yield from _over_visible_gpus(model, built, when)
        elif type(ids) is Seq and not ids.rest:
            yield from _over(len(ids.items), when, _is_users_list(ids))
        elif (stop := range_stop(model, ids)) is not None:
            for both, count in arms(stop, when):
                if type(count) is Const and type(count.value) is int:
                    yield from _over(count.value, both, bool(count.traits & OPTION))
                else:
                    yield Spread(both, None)
        else:
            yield Spread(when, None)


def _over(count: int, guard: Guard, is_default: bool) -> Iterator[Spread]:
    if guard := guard & ~worlds.lacking_gpu(min(count, worlds.GPU_COUNTS[-1]) - 1):
        yield Spread(guard, max(count, 1), is_default)


def _over_visible_gpus(model: Model, built: Call, guard: Guard) -> Iterator[Spread]:
    limits = []
    for event, value in reversed(model.once(mask_writes)):
        for when, mask in arms(value, guard & event.guard) if event.index < built.index else ():
            if type(mask) is Const:
                limits.append((when, str(mask.value).count(",") + 1, bool(mask.traits & OPTION)))
                guard &= ~when
    for when, limit, is_default in (*limits, (guard, worlds.GPU_COUNTS[-1], False)):
        for count, machines in worlds.WITH_GPUS.items():
            if when & machines:
                yield Spread(when & machines, min(count, limit), is_default)


def _is_users_list(ids: Seq) -> bool:
    """The user chooses how long `args.gpus` is, but not `[args.gpu]`."""
    written = getattr(ids.place.node, "elements", ()) if ids.place else ()
    is_fixed = any(type(element.value) is not cst.Integer for element in written)
    return bool(ids.traits & OPTION) and not is_fixed


def range_stop(model: Model, ids: Value) -> Value | None:
    """The `n` of a whole `range(n)`, also as a list."""
    if type(ids) is not Seq or ids.items or len(ids.rest) != 1:
        return None
    counter = getattr(ids.rest[0][1], "call", None)
    if counter is None or counter.name != "builtins.range" or len(counter.args) != 1:
        return None
    node = ids.place.node if ids.place else None
    is_whole = (type(node) is cst.ListComp and not node.for_in.ifs) or any(
        call.result is ids for call in (counter, *model.calls("builtins.list", "builtins.tuple"))
    )
    return counter.args[0] if is_whole else None


def _training(modes: list[Switch], at: Call) -> Guard:
    """Models start in training mode, and leave it once any part is put in evaluation mode."""
    training = ALWAYS
    for call, evaluates in modes:
        if call.index < at.index:
            if call.context.loops and made_by(call.receiver or NONE) in (".modules", ".children"):
                evaluates = evaluates.ignoring(set(evaluates.tests()) - set(at.guard.tests()))
            training = (training | call.guard) & ~evaluates
    return training


@kept_with_object
def replicated(wrapper: Object) -> list[Object]:
    """The wrapped model and its layers, as far as they are known."""
    layers, pending = [], [wrapper.attrs["module"]]
    seen = set(pending)
    for value in pending:
        is_layer = type(value) is Object and value.kind == "module"
        if type(value) is Object and is_layer:
            layers.append(value)
        inside = value.attrs.values() if type(value) is Object and is_layer else parts(value)
        fresh = [part for part in inside if part not in seen]
        seen.update(fresh)
        pending += fresh
    return layers
