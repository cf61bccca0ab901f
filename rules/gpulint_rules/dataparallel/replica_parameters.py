import libcst as cst

from gpulint.analysis.events import Call
from gpulint.analysis.questions.replicas import Pass, replicated
from gpulint.analysis.values import Object, Value, ancestry
from gpulint.ruleset.signature import Signature
from gpulint_rules.dataparallel.base import ReplicaRule


class DataParallelReplicaParameters(ReplicaRule):
    """Code that runs in a DataParallel replica asks the model for its parameters.

    ## Why

    Since PyTorch 1.5 a replica holds its weights as plain tensors, so `self.parameters()` is empty
    there. `next(self.parameters())`, a common way to find the device or dtype, raises
    `StopIteration`, and a penalty summed over the parameters is silently zero. With one GPU or none
    there are no replicas.

    ## Bad

    ```python
    from torch import nn


    class Encoder(nn.Linear):
        def forward(self, x):
            return super().forward(x.to(next(self.parameters()).dtype))


    model = nn.DataParallel(Encoder(4, 2)).cuda()
    ```

    ## Good

    ```python
    from torch import nn


    class Encoder(nn.Linear):
        def forward(self, x):
            return super().forward(x.to(self.weight.dtype))


    model = nn.DataParallel(Encoder(4, 2)).cuda()
    ```

    ## Fix

    None: only the author knows which weight or input to ask instead.

    ## Evidence

    Observed on PyTorch's own `replicate`, with copies on the CPU in place of GPUs.
    """

    code = "GPU308"
    name = "dataparallel-replica-parameters"
    level = "error"
    advice = "Ask the input or a named weight, as in x.device or self.fc.weight.dtype."
    signatures = (
        Signature(r"Caught StopIteration in replica \d+"),
        Signature(r"IndexError: list index out of range", frames=("in replica", "parameters())[")),
    )

    def check_pass(self, found: Pass) -> None:
        for call in found.calls():
            if call.name not in (".parameters", ".named_parameters") or call.followed:
                continue
            if call.context.catches or not _is_replicated(found, call.receiver):
                continue
            if found.reaches(call.guard) and (effect := _effect(found, call)):
                self.report_inside(
                    found,
                    call,
                    f"A DataParallel replica has no parameters, so on several GPUs {effect}.",
                    advice="" if "raises" in effect else "Do this outside forward().",
                )


def _is_replicated(found: Pass, model: Value | None) -> bool:
    """A layer whose `__init__` was not followed is only known as an attribute of its parent."""
    layers = replicated(found.wrapper)
    while type(model) is Object and model not in layers and model.is_attribute:
        model = model.owner
    return model in layers


def _effect(found: Pass, call: Call) -> str | None:
    """None if the code copes with an empty result, or may."""
    for first in found.calls():
        is_first = first.name == "builtins.next" and first.args and first.index > call.index
        if is_first and any(
            getattr(step, "call", None) is call for step in ancestry(first.args[0])
        ):
            return "next() raises StopIteration" if len(first.args) == 1 else None
    parent, *around = call.place.ancestors()
    if type(parent) is cst.Arg and type(around[1]) is cst.Subscript:
        return "this raises IndexError"
    if isinstance(parent, (cst.For, cst.CompFor)):
        # Freezing weights on every call is redundant, but needs no report.
        is_freezing = type(parent) is cst.For and "requires_grad" in call.place.at(parent).code
        return None if is_freezing else "this loop silently does nothing"
    return None
