import re

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.questions import eval_mode, weights
from gpulint.analysis.questions.devices import LOADS, cuda_arms, mask_writes
from gpulint.analysis.questions.fallbacks import fallback_for
from gpulint.analysis.questions.protection import exposed, is_caught
from gpulint.analysis.triggers import MAY_FALL_BACK, Phrase
from gpulint.analysis.values import MISSING, NONE, Const, Object, Value, ancestry
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint_rules.devices.falling_back import available, quoted, repair
from gpulint_rules.devices.signs import CHECKS_FOR_GPU

_ZOO_FILE = re.compile(
    r"(.*/)?((resnet|densenet|vgg)\d+(_bn)?|resnext\d+_\d+x\dd|(mobilenet|shufflenet)_?v\d\w*)"
    r"(-pre|-[0-9a-f]{8})?\.pth"
)
"""torchvision's published weights, which are saved from a CPU."""


class LoadWithoutMapLocation(Rule):
    """A script that falls back to the CPU loads a checkpoint onto the GPU that saved it.

    ## Why

    `torch.load` puts each tensor back on the device that it was saved from. A checkpoint from a
    GPU machine therefore cannot be opened on the machine for which the fallback was written.
    Only files that hold a model, or that the program saves from a GPU, are reported. One that
    the same run has just written is not, nor are torchvision's published weights. All such loads
    in a file are one finding.

    ## Bad

    ```python
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Linear(4, 2).to(device)
    model.load_state_dict(torch.load("best.pt"))
    ```

    ## Good

    ```python
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Linear(4, 2).to(device)
    model.load_state_dict(torch.load("best.pt", map_location=device))
    ```

    ## Fix

    Safe: `map_location=None if torch.cuda.is_available() else "cpu"`, which leaves a GPU machine's
    behaviour as it is. It is unsafe in a program that sets `CUDA_VISIBLE_DEVICES` later.

    ## Evidence

    Observed without a GPU, on a file whose tensors are tagged `cuda:0`.
    """

    code = "GPU208"
    name = "load-without-map-location"
    level = "warning"
    advice = "Pass map_location=device."
    fixes = "safe"
    requires = MAY_FALL_BACK
    triggers = (
        CHECKS_FOR_GPU,
        Phrase("load", r"\b(torch|jit)\.load\((?![^\n]*map_location)"),
        Phrase("load_state_dict", r"\bload\((?![^\n]*map_location)"),
    )
    watches = LOADS
    supersedes = ("GPU207",)
    signatures = (Signature(r"Attempting to deserialize object on a CUDA device"),)

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            failing = NEVER if is_caught(call) else _unmapped(call)
            fallback = fallback_for(self.model, call) if failing else None
            if fallback is None or fallback.switch:
                continue
            # Testing whether a path was given says nothing about the machine.
            given = fallback.event.guard & truth(call.argument(0, "f"))
            if not exposed(failing, given or fallback.event.guard, "every"):
                continue
            saves = [save for save in self.model.calls("torch.save") if _is_same_file(save, call)]
            if not saves and _ZOO_FILE.fullmatch(str(getattr(call.argument(0, "f"), "value", ""))):
                continue
            if not _is_fresh(call, saves) and (
                self._holds_model(call) or any(map(_is_of_gpu, saves))
            ):
                self.report(
                    call,
                    "The script falls back to the CPU, but this load raises on machines without "
                    "a GPU if the file was saved from one.",
                    related=[(fallback.event, "the fallback")],
                    fix=self._fix(call, node),
                    group="load",
                )
                return

    def _holds_model(self, load: Call) -> bool:
        loaded = load.result
        if load.name == "torch.jit.load" or loaded.kind == "module":
            return True
        if type(loaded) is Object and any(
            use.name == ".__call__"
            and use.receiver is not None
            and getattr(use.receiver, "original", None) is loaded
            for use in loaded.uses
        ):
            return True
        switched = (switch.call.receiver for switch in eval_mode.switches(self.model))
        used = (network for value in switched for network in weights.networks(value))
        if any(network.owner is loaded and network.kind == "module" for network in used):
            return True
        return any(
            loaded in ancestry(state, stop=lambda step: step.kind in ("module", "wrapper"))
            for call in self.model.calls(".load_state_dict")
            if call.index > load.index
            for state in call.inputs[:1]
        )

    def _fix(self, call: Call, node: cst.Call) -> Fix | None:
        written = call.written(1, "map_location")
        if written and call.given(1, "map_location") is not MISSING:
            if codemod.code_of(written.value) != "None":
                return (
                    repair(self.model, call) if cuda_arms(call.given(1, "map_location")) else None
                )
        elif any(arg.star for arg in node.args):
            return None
        check, imports = available(call.place)
        location = codemod.expression(f"None if {check} else {quoted(call, 'cpu')}")
        if written:
            edit = codemod.replace(call.place.at(written.value), location)
        else:
            new = codemod.with_argument(node, codemod.keyword("map_location", location))
            edit = codemod.replace(call.place, new)
        is_late = any(write.event.index > call.index for write in self.model.once(mask_writes))
        offer = codemod.unsafe if is_late else codemod.safe
        return offer("Load onto the CPU where there is no GPU", edit, *imports)


def _unmapped(load: Call) -> Guard:
    """When it runs without a GPU, and leaves tensors where they were or sends them to a GPU."""
    guard = load.guard & worlds.NO_GPU & worlds.MAIN & worlds.ALONE
    failing = NEVER
    for when, target in arms(load.argument(1, "map_location", NONE), guard):
        is_none = type(target) is Const and target.value is None
        if not target.traits and (is_none or cuda_arms(target)):
            failing |= when
    return failing


def _is_fresh(load: Call, saves: list[Call]) -> bool:
    """Whether this run writes the file first, whatever the options are."""
    written = NEVER
    for save in saves:
        if save.index < load.index and save.context.root is load.context.root:
            written |= save.guard.quantify(option="keep", exception="some", opaque="some")
    return bool(written) and not exposed(
        load.guard & worlds.FIRST_RANK & ~written, load.guard, "some"
    )


def _is_same_file(save: Call, load: Call) -> bool:
    one, other = save.argument(1, "f"), load.argument(0, "f")
    if type(one) is Const and type(other) is Const:
        return bool(one.value == other.value)
    return one is other or (type(one) is Object and set() < _texts(one) <= _texts(other))


def _texts(path: Value) -> set[str]:
    steps = ancestry(path, stop=lambda step: step.kind != "str")
    return {step.value for step in steps if type(step) is Const and type(step.value) is str}


def _is_of_gpu(save: Call) -> bool:
    steps = ancestry(save.argument(0, "obj"), stop=lambda step: step.device is not None)
    return any(cuda_arms(step.device) for step in steps if type(step) is Object)
