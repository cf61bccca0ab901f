from collections.abc import Iterator

import libcst as cst

from gpulint.analysis.choices import alternatives, objects
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.autograd import backwards_reaching, outputs_of
from gpulint.analysis.questions.batches import ELEMENTWISE, operation
from gpulint.analysis.questions.replicas import Pass
from gpulint.analysis.questions.wrappers import wrapped
from gpulint.analysis.values import Object, Value
from gpulint.findings import Edit
from gpulint.ruleset import codemod
from gpulint.ruleset.signature import Signature
from gpulint_rules.dataparallel.base import ReplicaRule

_MAX_STEPS = 200
_NOT_SCALAR = r"grad can be implicitly created only for scalar outputs"


class DataParallelVectorLoss(ReplicaRule):
    """`.backward()` is called on a loss that DataParallel gathered.

    ## Why

    When `forward` computes the loss, the wrapper returns one value for each GPU. On one GPU that
    is a scalar. On several it is a vector, and `backward()` raises `grad can be implicitly created
    only for scalar outputs`.

    ## Bad

    ```python
    import torch
    from torch import nn


    class WithLoss(nn.Linear):
        def forward(self, x):
            return super().forward(x).square().mean()


    model = nn.DataParallel(WithLoss(4, 1)).cuda()
    model(torch.ones(32, 4)).backward()
    ```

    ## Good

    ```python
    import torch
    from torch import nn


    class WithLoss(nn.Linear):
        def forward(self, x):
            return super().forward(x).square().mean()


    model = nn.DataParallel(WithLoss(4, 1)).cuda()
    model(torch.ones(32, 4)).mean().backward()
    ```

    ## Fix

    Unsafe: the loss is averaged with `.mean()` where it is computed or used. A loss that is a sum
    over the samples needs `.sum()` instead.

    ## Evidence

    Observed on PyTorch's own scatter and gather, with chunks on the CPU in place of GPUs.
    """

    code = "GPU307"
    name = "dataparallel-vector-loss"
    level = "error"
    advice = "Reduce it first with .mean(), or with .sum() if each replica returns a sum."
    fixes = "unsafe"
    signatures = (
        Signature(_NOT_SCALAR, frames=("all input tensors were scalars",)),
        Signature(_NOT_SCALAR, needs_finding=True),
    )

    def check_pass(self, found: Pass) -> None:
        backwards = [
            backward.call
            for backward in (backwards_reaching(self.model, found.call) if found.is_seen else ())
            if backward.call.name == ".backward" and not backward.call.context.replica
        ]
        guards = [(call, _unreduced(found, call)) for call in backwards]
        # Where some path reduces it, whatever chooses the path may be a count of the GPUs.
        is_aware = any(call.guard & found.guard & ~guard for call, guard in guards)
        given = found.guard.tests()
        for call, guard in guards:
            checks = [test for test in guard.tests() if is_aware and test not in given]
            if guard.regardless(checks) and not call.context.catches:
                self.report(
                    call,
                    "On several GPUs DataParallel returns one loss for each, so backward() raises "
                    "RuntimeError.",
                    related=[(found.built, "wrapped here"), (found.call, "gathered here")],
                    fix=codemod.unsafe("Average the replicas' losses", self._averaged(call)),
                )

    def _averaged(self, call: Call) -> Edit | None:
        method = getattr(call.node, "func", None)
        if type(method) is not cst.Attribute:
            return None
        # Later uses, such as `.item()`, need the scalar too.
        node = method.value
        if _is_scaled(call.receiver) and type(node) is cst.Call:
            node = node.args[0].value
        if type(node) is cst.Name and call.is_discarded:
            line = f"{node.value} = {node.value}.mean()"
            if edit := codemod.insert_before(call.place.at(call.statement), line):
                return edit
        return codemod.replace(
            call.place.at(method.value), codemod.method_call(method.value, "mean")
        )


def _is_scaled(value: Value | None) -> bool:
    call = value.call if type(value) is Object else None
    return call is not None and call.name == ".scale" and len(call.args) == 1


def _unreduced(found: Pass, backward: Call) -> Guard:
    """When the receiver still has one element for each replica."""
    if backward.receiver is None or backward.args or "gradient" in backward.keywords:
        return NEVER
    outputs, holds = outputs_of(found.call), NEVER
    if not _may_lead_to(outputs, found, backward.receiver):
        return NEVER
    pending = objects(backward.receiver, backward.guard & found.guard)
    for when, step in pending:
        if step in outputs:
            holds |= when
        elif len(pending) < _MAX_STEPS:
            pending += [arm for source in _same_shape(found, step) for arm in objects(source, when)]
    return holds


def _may_lead_to(outputs: list[Value], found: Pass, loss: Value) -> bool:
    """The same search without guards, which are most of its cost."""
    seen, pending = {loss}, [loss]
    for step in pending:
        earlier = _same_shape(found, step) if type(step) is Object else alternatives(step)
        fresh = set(earlier) - seen
        seen |= fresh
        pending += fresh
    return not seen.isdisjoint(outputs)


def _same_shape(found: Pass, value: Object) -> Iterator[Value]:
    """What the value was computed from without a reduction."""
    if value.owner is not None:
        # An index may pick one replica's loss, unless the output is known to be a tuple.
        is_tuple = all(
            made_by(inner).startswith("transformers.") for inner in wrapped(found.wrapper)
        )
        is_field = value.label.startswith(("<", "'")) or value.label == "loss"
        if is_field or (
            value.label.isdigit() and is_tuple and not getattr(value.owner, "owner", None)
        ):
            yield value.owner
    elif value.call is None:
        yield from value.sources if value.kind == "tensor" else ()
    elif _is_scaled(value):
        yield value.call.args[0]
    elif (made := operation(value))[0] in ELEMENTWISE:
        yield from made[1]
