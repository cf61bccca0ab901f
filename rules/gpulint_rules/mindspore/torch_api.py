import re

from gpulint.analysis.choices import arms, objects
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.mindspore import OPERATORS, TENSOR_MAKERS
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.triggers import Beside
from gpulint.analysis.values import Const, Device, Object, Value, ancestry
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature

_IMITATIONS = frozenset({"mindnlp", "msadapter", "ms_adapter", "mindtorch"})
_GPU = re.compile(r"(cuda|GPU)(:\d+)?")
_TORCH_KINDS = ("tensor", "loader", "module")


class MindsporeTorchApi(Rule):
    """A MindSpore object is moved as in PyTorch, or MindSpore is given a PyTorch tensor.

    ## Why

    MindSpore's cells and tensors have no `.cuda()`, and `.to("cuda")` raises: the whole process
    uses the device that `set_device` chose. Its operators, cells and `Tensor` reject a PyTorch
    tensor, which has to cross as a NumPy array. Programs that import MindNLP or MSAdapter are left
    alone, because those add PyTorch's methods.

    ## Bad

    ```python
    from mindspore import nn

    net = nn.Dense(4, 2).cuda()
    ```

    ## Good

    ```python
    from mindspore import nn

    net = nn.Dense(4, 2)
    ```

    ## Fix

    None. Delete the move, or convert with `mindspore.Tensor(x.detach().cpu().numpy())`.

    ## Evidence

    Observed with MindSpore 2.10.0 on the CPU. On a cell without parameters, `.to()` does nothing
    instead of raising; it is reported all the same.
    """

    code = "GPU707"
    name = "mindspore-torch-api"
    level = "error"
    advice = "Delete the move, and choose the device once with mindspore.set_device."
    triggers = tuple(Beside("mindspore", word) for word in ("cuda", "to", "torch"))
    signatures = (
        Signature(r"AttributeError: The '\w+' object has no attribute 'cuda'"),
        Signature(r"'(?:Stub)?Tensor' object has no attribute 'cuda'", unless=("tensorflow",)),
        Signature(r"Failed to convert the value \S+ of input 'device' of 'to'"),
        Signature(r"Failed calling \w+ with .{0,200}<class 'torch\."),
        Signature(
            r"For (?:primitive\[\w+\]|'Tensor'), .{0,400}but got .{0,400}'(?:torch\.)?Tensor'"
        ),
    )

    def finish(self) -> None:
        outlines = [module.outline for module in self.model.modules.values() if module.outline]
        packages = {package for outline in outlines for package in outline.packages}
        if "mindspore" not in packages or packages & _IMITATIONS:
            return
        if not self.model.stores("cuda", "to"):
            for call in self.model.calls(".cuda", ".to"):
                self._check_move(call)
        operators = self.model.names(OPERATORS)
        reported: set[Call] = set()
        for call in self.model.calls(".__call__", *TENSOR_MAKERS, *operators):
            if reported.isdisjoint(call.context.callers) and self._check_inputs(call):
                reported.add(call)

    def _check_move(self, call: Call) -> None:
        is_caught = {"AttributeError", "ValueError"}.intersection(call.context.catches)
        if is_caught or type(call.callee) is not Object or not _is_mindspores(call):
            return
        devices = arms(call.argument(0, "device"), call.guard)
        if call.name == ".cuda" and call.guard.unprotected:
            outcome = "have no .cuda(), so this raises AttributeError"
        elif call.name == ".to" and any(_is_gpu(x) and when.unprotected for when, x in devices):
            outcome = "cannot be moved to a GPU with .to(), so this raises"
        else:
            return
        made = getattr(call.receiver, "call", None)
        self.report(
            call,
            f"MindSpore's cells and tensors {outcome}.",
            related=[(made, "made by MindSpore here")],
            group="move",
        )

    def _check_inputs(self, call: Call) -> bool:
        receiver = call.receiver
        if type(receiver) is Object:
            converts = receiver.cls and receiver.cls.mentions("numpy")
            if receiver.kind not in ("cell", "ms operator") or converts:
                return False
        for value in call.inputs if "TypeError" not in call.context.catches else ():
            for when, tensor in objects(value, call.guard, "tensor"):
                if when.unprotected and (origin := _torch_origin(tensor)):
                    self.report(
                        call,
                        "MindSpore rejects a PyTorch tensor with TypeError.",
                        advice="Convert it with mindspore.Tensor(x.detach().cpu().numpy()).",
                        related=[(origin, "made by PyTorch here")],
                    )
                    return True
        return False


def _is_mindspores(call: Call) -> bool:
    receiver = call.receiver
    if type(receiver) is not Object:
        return False
    if receiver.kind == "cell":
        cls = receiver.cls
        return cls is None or (
            cls.complete and all(base.name.startswith("mindspore.") for base in cls.libraries)
        )
    return receiver.kind == "ms tensor" or _is_input_of_cell(receiver, call.context.root)


def _is_input_of_cell(value: Object, root: Function | None) -> bool:
    """What an unseen caller gives to a cell's `construct` is MindSpore's."""
    if not (root and root.name == "construct" and root.owner) or value.kind or value.sources:
        return False
    names = [parameter.name.value for parameter in root.node.params.params]
    return root.owner.instance_kind == "cell" and value.label in names


def _is_gpu(device: Value) -> bool:
    if type(device) is Const:
        return bool(_GPU.fullmatch(str(device.value)))
    return type(device) is Device and device.type == "cuda"


def _torch_origin(tensor: Object) -> Call | None:
    """An unknown object also counts as a tensor once it is used like one, which is no proof."""
    for step in ancestry(tensor, stop=lambda step: step.kind not in _TORCH_KINDS):
        if type(step) is Object and step.kind in _TORCH_KINDS and made_by(step).startswith("torch"):
            return step.built
    return None
