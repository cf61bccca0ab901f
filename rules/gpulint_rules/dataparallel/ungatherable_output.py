from collections.abc import Iterator
from typing import NamedTuple

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Jump, Store
from gpulint.analysis.guards import ALWAYS, NEVER, Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.plain import plain_type
from gpulint.analysis.questions.replicas import Pass
from gpulint.analysis.values import NONE, Const, Dict, Object, Seq, Value, ancestry
from gpulint.ruleset.signature import Signature
from gpulint_rules.dataparallel.base import ReplicaRule

_MAX_DEPTH = 6
_NOUNS = {"array": "a NumPy array", "size": "a torch.Size"}
_GATHER = ("gather_map",)


class Stray(NamedTuple):
    """Something that gather cannot join. `path` leads to it, as in `['boxes'][0]`."""

    guard: Guard
    value: Value
    noun: str
    path: str


class DataParallelUngatherableOutput(ReplicaRule):
    """The `forward` of a model in DataParallel returns arrays, numbers or strings.

    ## Why

    DataParallel joins the replicas' outputs. It can join tensors and `None`, and lists, tuples,
    namedtuples and dicts of them. A NumPy array anywhere in the output raises `TypeError: expected
    sequence object with len >= 0 or a single integer`. That error is often blamed on a batch size
    of 1, but it comes at any size. Numbers, `torch.Size`, dataclasses and other objects raise too,
    and a string silently becomes `<map object at ...>`. With one GPU or none nothing is gathered,
    so the code works there.

    ## Bad

    ```python
    from torch import nn


    class Detector(nn.Linear):
        def forward(self, x):
            scores = super().forward(x)
            return {"scores": scores, "maps": [scores.detach().cpu().numpy()]}


    model = nn.DataParallel(Detector(4, 2)).cuda()
    ```

    ## Good

    ```python
    from torch import nn


    class Detector(nn.Linear):
        def forward(self, x):
            scores = super().forward(x)
            return {"scores": scores, "maps": [scores.detach()]}


    model = nn.DataParallel(Detector(4, 2)).cuda()
    ```

    ## Fix

    None, because every caller has to change: return tensors, and convert them after the call.

    ## Evidence

    Observed on PyTorch's own scatter and gather, with chunks on the CPU in place of GPUs.
    """

    code = "GPU302"
    name = "dataparallel-ungatherable-output"
    level = "error"
    advice = "Return only tensors from forward(), and convert them after the wrapper's call."
    signatures = (
        Signature(
            r"expected (sequence object with len >= 0|a sequence of integers) or a single integer",
            frames=_GATHER,
            cause="forward() returns a NumPy array, perhaps inside a dict or list, and "
            "DataParallel cannot gather it. The batch size is not the cause.",
        ),
        Signature(r"'[\w.]+' object is not iterable", frames=_GATHER),
        Signature(r"zip argument #\d+ must support iteration", frames=_GATHER),
        Signature(r"first argument must be callable", frames=_GATHER),
    )

    def check_pass(self, found: Pass) -> None:
        strays = [
            (jump, stray)
            for forward in found.forwards
            for jump in _returns(found, forward)
            for stray in self._strays(found, jump.value, jump.guard, "")
            if found.narrowed(stray.guard)
        ]
        fails = NEVER
        for _, stray in strays:
            fails |= stray.guard
        for jump, stray in strays if found.reaches(fails) else ():
            where = f" at output{stray.path}" if stray.path else ""
            effect = "raises TypeError when it gathers the replicas' outputs"
            if stray.noun == "a string":
                effect = "silently turns it into '<map object>'"
            made = getattr(stray.value, "call", None) or getattr(stray.value, "place", None)
            self.report_inside(
                found,
                jump,
                f"forward() returns {stray.noun}{where}, so on several GPUs DataParallel {effect}.",
                related=[(made, "made here")],
            )

    def _strays(self, found: Pass, value: Value, guard: Guard, path: str) -> Iterator[Stray]:
        options = arms(value, guard) if path.count("[") < _MAX_DEPTH else []
        for when, arm in options:
            if noun := self._noun(arm):
                # The 0 that a sum starts from is rarely what is left at its end.
                others = (other for _, other in options if other is not arm)
                if noun != "a number" or not any(arm in ancestry(other) for other in others):
                    yield Stray(when, arm, noun, path)
            else:
                for present, key, part in self._contents(found, arm):
                    yield from self._strays(found, part, when & present, f"{path}[{key}]")

    def _noun(self, value: Value) -> str:
        if type(value) is Dict:
            made = self.model.calls("collections.defaultdict")
            return "a defaultdict" if any(call.result is value for call in made) else ""
        if type(value) is Seq:
            return ""
        if type(value) is Object and (cls := value.cls):
            is_container = cls.record == "namedtuple" or cls.libraries or not cls.complete
            is_iterable = cls.defines("__iter__") or cls.defines("__getitem__")
            return "" if is_container or is_iterable else f"a {cls.name} object"
        if (name := made_by(value)).startswith(("torch.distributions.", "types.")):
            short = name.rpartition(".")[2]
            return f"a {short} object" if short[0].isupper() else ""
        plain = plain_type(value)
        return plain and _NOUNS.get(plain, f"a {plain}")

    def _contents(self, found: Pass, value: Value) -> list[tuple[Guard, str, Value]]:
        if type(value) is Object and (added := _added_items(found, value)):
            return added
        if type(value) is Object and value.call:
            is_named = made_by(value.call.receiver or NONE) == "collections.namedtuple" or (
                value.cls is not None and value.cls.record == "namedtuple"
            )
            fields = enumerate(value.call.inputs if is_named else ())
            return [(ALWAYS, str(index), field) for index, field in fields]
        if type(value) is Seq:
            known = [(ALWAYS, str(index), item) for index, item in enumerate(value.items)]
            loose = [(when, "i", item) for when, item in value.rest]
        elif type(value) is Dict:
            known = [(ALWAYS, repr(key), entry) for key, entry in value.entries.items()]
            loose = [(ALWAYS, "key", entry) for entry in value.rest]
        else:
            return []
        # Nothing says which item an assignment replaced.
        written = [
            event.value
            for event in found.events
            if loose and getattr(event, "owner", None) is value and hasattr(event, "value")
        ]
        return [
            (when, key, part)
            for when, key, part in (*known, *loose)
            if part in written
            or not any(type(part) is Const or part in ancestry(new) for new in written)
        ]


def _added_items(found: Pass, batch: Object) -> list[tuple[Guard, str, Value]]:
    """What the model puts into a dict that it was given, and does not take out again."""
    if batch.cls or any(use.name in (".pop", ".update", ".clear") for use in batch.uses):
        return []
    last = {
        event.name: event
        for event in found.events
        if type(event) is Store and event.owner is batch and (event.name,) in batch.attrs
    }
    return [(store.guard, repr(key), store.value) for key, store in last.items()]


def _returns(found: Pass, forward: Call) -> list[Jump]:
    """For a Sequential, those of its last layer."""
    events = found.directly_in(forward)
    if forward.followed:
        return [event for event in events if type(event) is Jump and event.name == "return"]
    layers = getattr(forward.receiver, "attrs", {}).get("<elements>")
    is_known = type(layers) is Seq and not layers.rest
    last = [event for event in events if is_known and type(event) is Call][-1:]
    return [jump for call in last for jump in _returns(found, call)]
