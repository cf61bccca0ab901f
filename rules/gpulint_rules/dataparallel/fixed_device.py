from gpulint.analysis.choices import arms, objects
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.autograd import outputs_of
from gpulint.analysis.questions.batches import number
from gpulint.analysis.questions.devices import MOVES, cuda_arms, known_indices
from gpulint.analysis.questions.replicas import Pass, replicated
from gpulint.analysis.values import OPTION, Object, Value, ancestry
from gpulint.ruleset.signature import Signature
from gpulint_rules.dataparallel.base import ReplicaRule
from gpulint_rules.dataparallel.fixed_device_fix import follow_input
from gpulint_rules.dataparallel.splits import is_one_sample

_MISMATCH = (
    r"(?:Expected all tensors to be on|tensors are not at) the same device.{0,80}cuda:\d+.{0,80}"
    r"cuda:\d|arguments are located on different GPUs|but device \d+ does not equal \d+"
)


class DataParallelFixedDevice(ReplicaRule):
    """Code that runs in a DataParallel replica uses one fixed GPU.

    ## Why

    Each replica runs on its own GPU. A tensor that `forward` puts on `cuda:0` meets the other
    replicas' data on the wrong device, and so does one that `__init__` put on a GPU without making
    it a buffer. Inside a replica, `.cuda()` and `"cuda"` with no index are correct.

    ## Bad

    ```python
    import torch
    from torch import nn


    class Positions(nn.Module):
        def forward(self, x):
            return x + torch.arange(x.size(1), device="cuda:0")


    model = nn.DataParallel(Positions()).cuda()
    ```

    ## Good

    ```python
    import torch
    from torch import nn


    class Positions(nn.Module):
        def forward(self, x):
            return x + torch.arange(x.size(1), device=x.device)


    model = nn.DataParallel(Positions()).cuda()
    ```

    ## Fix

    Safe: the device becomes that of a tensor argument, where the two tensors are combined and the
    argument is not moved.

    ## Evidence

    Taken from the source of `parallel_apply` and `replicate`.
    """

    code = "GPU306"
    name = "dataparallel-fixed-device"
    level = "error"
    advice = "Use the input's device, as in device=x.device."
    fixes = "safe"
    supersedes = ("GPU202",)
    signatures = (Signature(_MISMATCH, frames=("in replica",)),)

    def check_pass(self, found: Pass) -> None:
        if is_one_sample(found):
            return
        outputs = [output for forward in found.forwards for output in outputs_of(forward)]
        for call in found.calls():
            for guard, index in known_indices(call) if call.device else ():
                if found.reaches(guard) and _meets_replica(found, call.result, outputs):
                    source = f", the default of {index.label}" if index.traits & OPTION else ""
                    self.report_inside(
                        found,
                        call,
                        f"Every DataParallel replica puts this on GPU {index.value}{source}, so on "
                        "several GPUs the others raise a device mismatch.",
                        related=[(index.place, "index set here")],
                        fix=follow_input(self.model, found, call),
                        group=str(index.place and index.place.span),
                    )
        self._check_attributes(found, outputs)

    def _check_attributes(self, found: Pass, outputs: list[Value]) -> None:
        """Only parameters and buffers are copied to the replicas."""
        registered = {
            getattr(call.argument(0, "name"), "value", None)
            for call in self.model.calls(".register_buffer", ".register_parameter")
        }
        for layer in replicated(found.wrapper):
            for name, value in layer.attrs.items():
                for when, tensor in objects(value, found.guard, "tensor"):
                    made = tensor.call
                    if (
                        made is None
                        or made.device is None
                        or made.context.replica
                        or name in registered
                    ):
                        continue
                    on_gpu = any(found.reaches(guard) for guard, _ in cuda_arms(made.device, when))
                    if on_gpu and not _is_moved_on(tensor) and _is_combined(tensor, outputs):
                        self.report_inside(
                            found,
                            made,
                            f"`{name}` is no parameter or buffer, so it stays on one GPU, and on "
                            "several the other DataParallel replicas raise a device mismatch.",
                            advice="Register it with register_buffer().",
                        )


def _meets_replica(found: Pass, tensor: Value, outputs: list[Value]) -> bool:
    """Whether it is computed with. Gather takes its tensors from any device."""
    if type(tensor) is not Object or tensor.kind not in ("tensor", "") or _is_moved_on(tensor):
        return False
    if made_by(tensor).startswith("torch.cuda.") and tensor.kind != "tensor":
        return False
    is_passed = any(tensor in call.inputs for call in found.calls())
    return is_passed or any(tensor in ancestry(other) for other in outputs if other is not tensor)


def _is_moved_on(tensor: Object) -> bool:
    return any(
        use.name == ".type_as"
        or (use.device and not any(number(d.index) is not None for _, d in cuda_arms(use.device)))
        for use in tensor.uses
    )


def _is_combined(tensor: Object, outputs: list[Value]) -> bool:
    """Whether some operation on the way to the output takes it together with another tensor."""
    if any(made_by(step) == "torch.nn.Parameter" for step in ancestry(tensor)):
        return False
    for output in outputs:
        for step in ancestry(output, lambda step: step.kind != "tensor"):
            if type(step) is Object and step.kind == "tensor" and step.owner is None:
                operands = [
                    x for source in step.sources for _, x in arms(source) if x.kind == "tensor"
                ]
                is_move = step.call is not None and step.call.name in (*MOVES, ".type_as")
                if len(operands) > 1 and not is_move and any(_is_view(x, tensor) for x in operands):
                    return True
    return False


def _is_view(value: Value, tensor: Object) -> bool:
    return value is tensor or (type(value) is Object and value.owner is tensor)
