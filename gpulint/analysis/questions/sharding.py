"""Whether the ranks of a job hold the same data and draw the same random numbers."""

from __future__ import annotations

import re

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.model import Model
from gpulint.analysis.questions.ranks import in_same_process, is_uniform
from gpulint.analysis.values import OPAQUE, RANDOM, RANK, Const, Object, Value, ancestry, unknown

_SEEDERS = (
    *("torch.manual_seed", "torch.random.manual_seed", "lightning.seed_everything"),
    *("transformers.set_seed", "accelerate.utils.set_seed"),
)
_SHARDING = re.compile(r"(?i)rank|shard|distrib|^dist$|world_size|replica")
_DRAWING = re.compile(r"^(random|rand|randn|randint|randperm|shuffle|default_rng)$")


def seeds_may_vary(model: Model, job: Guard) -> bool:
    """Whether any generator may get another seed on another rank."""
    return any(
        type(value) is not Const or value.traits & RANK or "device_specific" in call.keywords
        for call in model.calls(*model.names(".*seed.*"))
        if not call.followed
        for given in call.inputs
        for _, value in arms(given, call.guard & job)
    )


def shared_seed(model: Model, event: Event, job: Guard) -> Call | None:
    """The call that has given PyTorch the same seed on all ranks before the event."""
    for call in () if seeds_may_vary(model, job) else model.calls(*_SEEDERS):
        runs_here = in_same_process(call, event) or call.guard & worlds.REIMPORT
        is_usual = (call.guard & job).usual if job.usual else job.implies(call.guard)
        if call.index < event.index and runs_here and is_usual and is_uniform(call.guard):
            return call
    return None


def is_same_everywhere(model: Model, dataset: Value, *, seeded: bool) -> bool:
    """Whether the dataset is seen to hold the same samples in every process."""
    if type(dataset) is not Object or not (dataset.cls or "dataset" in dataset.kind):
        return False
    for step in ancestry(dataset):
        if step.traits & RANDOM and not (seeded and made_by(step).startswith("torch.")):
            return False
        if type(step) is not Object:
            continue
        is_given = step.traits & OPAQUE and step.label and not step.sources
        changes = [*step.attrs.values(), *(x for use in step.uses for x in use.inputs)]
        if is_given or any(change.traits & RANK for change in changes):
            return False
        if step.call and _SHARDING.search(step.call.name):
            return False
        if step.cls and not _is_plain_class(model, step):
            return False
    return seeded or not any(made_by(x).endswith("random_split") for x in ancestry(dataset))


def _is_plain_class(model: Model, instance: Object) -> bool:
    cls = instance.cls
    assert cls is not None
    words = {word for own in cls.lineage for word in own.words}
    if not cls.complete or any(_SHARDING.search(x) or _DRAWING.match(x) for x in words):
        return False
    if any(not base.name.startswith("torch") for base in cls.libraries):
        return False
    assert instance.call is not None
    item = model.attribute(instance, "__getitem__", instance.call)
    events = [
        *model.inside(instance.call),
        *model.suppose_call(item, [unknown()], instance.call)[1],
        *model.suppose_iteration(instance, instance.call)[1],
    ]
    return not any(type(event) is Call and event.result.traits & RANK for event in events)
