from collections.abc import Iterator

import libcst as cst

from gpulint.analysis.choices import arms, either
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_devices import SELECTORS
from gpulint.analysis.questions.batches import number
from gpulint.analysis.questions.devices import MOVES, cuda_arms, module_device, moves_of
from gpulint.analysis.questions.replicas import Pass, range_stop
from gpulint.analysis.questions.wrappers import wrapped
from gpulint.analysis.values import NONE, OPTION, Const, Device, Seq, Value
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.signature import Signature
from gpulint_rules.dataparallel.base import ReplicaRule

_PLACING_WORDS = ("cuda", "to", "device")
_WITH_WEIGHTS = ("Linear", "Conv1d", "Conv2d", "Conv3d", "Embedding", "LSTM", "GRU", "Parameter")


class DataParallelWrongPrimary(ReplicaRule):
    """A model in DataParallel is not on the first of its `device_ids`.

    ## Why

    DataParallel copies the model from `device_ids[0]`, which is GPU 0 by default, and raises at the
    first call if any weight is elsewhere. `.cuda()` means the current device, not the first id. A
    wrapper with a single id moves the model itself, so a model that is never moved works on one GPU
    and fails on two.

    ## Bad

    ```python
    import torch
    from torch import nn

    if torch.cuda.device_count() > 2:
        model = nn.DataParallel(nn.Linear(4, 2), device_ids=[1, 2]).cuda()
        scores = model(torch.ones(32, 4))
    ```

    ## Good

    ```python
    import torch
    from torch import nn

    if torch.cuda.device_count() > 2:
        model = nn.DataParallel(nn.Linear(4, 2), device_ids=[1, 2]).cuda(1)
        scores = model(torch.ones(32, 4))
    ```

    ## Fix

    Unsafe: the model is moved to the first id. Targets and other tensors may have to follow it.

    ## Evidence

    Taken from the source of `DataParallel.forward`.
    """

    code = "GPU305"
    name = "dataparallel-wrong-primary"
    level = "error"
    advice = "Move the model to device_ids[0], or list its device first."
    fixes = "unsafe"
    signatures = (Signature(r"module must have its parameters and buffers on device"),)

    def check_pass(self, found: Pass) -> None:
        # Without a call, only the model's last place says where it will run.
        at = found.call if found.is_seen else self.model.events[-1]
        several = NEVER
        for spread in found.spreads:
            several |= spread.guard & found.guard if spread.replicas != 1 else NEVER
        for when, first in self._first_ids(found.built, several):
            for inner in wrapped(found.wrapper):
                moves = [call for call in moves_of(self.model, inner) if call.index <= at.index]
                place = module_device(self.model, inner, at)
                if moves and not found.is_seen and moves[-1] is at:
                    place = moves[-1].device or place
                for guard, device in arms(place, when & inner.born):
                    if type(device) is Device:
                        self._check(found, guard, first, device, moves)

    def _check(
        self, found: Pass, guard: Guard, first: Const, device: Device, moves: list[Call]
    ) -> None:
        move = next((call for call in reversed(moves) if call.guard & guard), None)
        if device.type == "cpu":
            is_left = not moves and found.is_seen and self._stays_on_cpu(found)
            places = [(guard, "the CPU", 0)] if is_left else []
        else:
            places = [
                (when, f"GPU {number(index)}", index.traits)
                for when, index in self._indices(device, guard, move or found.built)
                if number(index) not in (None, first.value)
            ]
        for when, name, traits in places:
            fails = when.ignoring(found.guard.tests())
            if (
                (when.usual and fails.certain)
                if (traits | first.traits) & OPTION
                else fails.certain
            ):
                self.report(
                    found.built,
                    f"The model is on {name} but device_ids[0] is GPU {first.value}, so on several "
                    "GPUs the first call raises RuntimeError.",
                    related=[
                        (move, "moved here"),
                        (found.call if found.is_seen else None, "called here"),
                    ],
                    fix=_fix(found.built, move, first),
                )

    def _first_ids(self, built: Call, guard: Guard) -> Iterator[tuple[Guard, Const]]:
        for when, ids in arms(built.argument(1, "device_ids", NONE), guard):
            if (type(ids) is Const and ids.value is None) or range_stop(self.model, ids):
                yield when, Const(0)
            elif type(ids) is Seq and ids.items:
                for both, device in cuda_arms(ids.items[0], when):
                    if type(device.index) is Const and number(device.index) is not None:
                        yield both, device.index

    def _indices(self, device: Device, guard: Guard, at: Call) -> list[tuple[Guard, Value]]:
        """With no index, it is the device that was current when the model was moved."""
        if type(device.index) is not Const or device.index.value is not None:
            return arms(device.index, guard)
        if any(made_by(manager) == "torch.cuda.device" for manager in at.context.managers):
            return []
        current: Value = Const(0)
        for call in self.model.calls(*SELECTORS):
            for when, selected in (
                cuda_arms(call.device, call.guard) if call.index < at.index else ()
            ):
                current = either(when, selected.index, current)
        return arms(current, guard)

    def _stays_on_cpu(self, found: Pass) -> bool:
        """Whether the model has weights, and nothing at all may have put them on a GPU."""
        model = self.model
        if model.calls("torch.set_default_device", "torch.set_default_tensor_type"):
            return False
        if (
            found.built.context.managers
            or found.call.context.root
            or any(
                call.device and call.receiver and call.receiver.kind != "tensor"
                for call in model.calls(*MOVES)
            )
        ):
            return False
        return all(
            any(map(inner.cls.mentions, _WITH_WEIGHTS))
            and not any(map(inner.cls.mentions, _PLACING_WORDS))
            if inner.cls
            else made_by(inner).endswith((*_WITH_WEIGHTS, "Sequential"))
            or made_by(inner).startswith("torchvision.")
            for inner in wrapped(found.wrapper)
        )


def _fix(built: Call, move: Call | None, first: Const) -> Fix | None:
    node = move.node if move else None
    if move is None or type(node) is not cst.Call or move.path != built.path:
        return None
    # The move must not also run on machines without that GPU.
    if first.traits & OPTION or not move.guard.implies(built.guard) or move.name == ".type":
        return None
    argument = move.written(0, "device")
    if move.name == ".cuda":
        target = codemod.expression(str(first.value))
    elif all(getattr(arm, "type", "") == "cuda" for _, arm in arms(move.device or NONE)):
        target = codemod.expression(f'"cuda:{first.value}"')
    else:
        return None
    if argument is None:
        edit = codemod.replace(move.place, codemod.with_argument(node, cst.Arg(target)))
    else:
        edit = codemod.replace(move.place.at(argument.value), target)
    return codemod.unsafe("Move the model to the first id", edit)
