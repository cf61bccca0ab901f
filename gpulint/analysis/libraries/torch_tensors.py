"""Tensors: where they come from, and which device they are on."""

from __future__ import annotations

import re

from gpulint.analysis.choices import arms, boolean, each
from gpulint.analysis.events import Call
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.python_builtins import is_instance
from gpulint.analysis.libraries.tables import attribute, function, matching, method, result
from gpulint.analysis.libraries.torch_devices import CPU, as_device, cuda_device, device_of_type
from gpulint.analysis.values import (
    MISSING,
    NONE,
    OPAQUE,
    RANDOM,
    Const,
    Device,
    Object,
    Ref,
    Seq,
    Value,
    unknown,
)

_NOT_TENSORS = re.compile(
    r"torch\.(is_|get_|set_|use_|are_|_|\w*(seed|save|load|compile|info|equal|allclose|numel)).*"
)
_FACTORIES = re.compile(
    r"torch\.(zeros|ones|empty|full|rand|randn|randint|randperm|arange|linspace|eye|tensor"
    r"|as_tensor|from_numpy|(Float|Long|Int|Byte|Bool|Double|Half)?Tensor)"
)
_NUMBERS = "item numel dim ndimension nelement get_device element_size data_ptr"
_ONLY_TENSORS_HAVE = (
    "detach unsqueeze unsqueeze_ permute contiguous view_as expand_as masked_fill softmax "
    "log_softmax sigmoid long type_as new_zeros new_ones new_tensor new_full topk"
)
_KEEP_THE_DEVICE = "view reshape squeeze transpose mean sum clone flatten argmax max min t expand"

tables.synonym(r"torch\.autograd\.variable\.", "torch.autograd.")
tables.synonym(r"torch\.nn\.parameter\.", "torch.nn.")
tables.classes("tensor", r"torch\.(Float|Long|Int|Byte|Bool|Double|Half)?Tensor")
tables.classes("tensor", r"torch\.nn\.Parameter", r"torch\.autograd\.Variable")
tables.classes("array", r"numpy\.ndarray")


def new_tensor(call: Call, device: Value | None = None, traits: int = 0) -> Object:
    """On `device`, or else where the call's receiver or arguments are."""
    tensor = result(call, "tensor", traits)
    if device is None:
        operands: list[Value] = []
        for source in tensor.sources:
            operands += source.contents if type(source) is Seq else (source,)
        device = tables.device_among([x for x in operands if x.kind != "module"])
    tensor.device = device
    return tensor


@method("tensor", "<new>")
@matching(r"torch\.([a-z]\w*|(nn\.functional|linalg|fft|special)\.\w+)")
def _operation(run: Run, call: Call) -> Value | None:
    if _NOT_TENSORS.fullmatch(call.name):
        return None
    device = None
    if "device" in call.keywords:
        call.device = device = as_device(run, call.argument(None, "device", CPU))
    elif _FACTORIES.fullmatch(call.name):
        copies = call.name.endswith("tensor") and tables.device_among(call.args)
        device = None if copies or call.more_keywords else CPU
    return new_tensor(
        call, device, RANDOM if call.name.startswith(("torch.rand", "torch.normal")) else 0
    )


@matching(r"torch\.cuda\.\w+Tensor")
def _cuda_constructor(run: Run, call: Call) -> Value:
    call.device = cuda_device(run, call, call.argument(None, "device"))
    return new_tensor(call, call.device)


@matching(r"numpy\.(?!random\.|save|is|all|any|ndim|size)[a-z]\w*")
def _array(run: Run, call: Call) -> Value:
    return result(call, "array")


@function("torch.Generator")
def _generator(run: Run, call: Call) -> Value:
    return result(call, "random generator", RANDOM)


@method("random generator", "manual_seed")
def _seeded(run: Run, call: Call) -> Value | None:
    return call.receiver


@function("torch.is_tensor")
def _is_tensor(run: Run, call: Call) -> Value:
    return boolean(is_instance(call.argument(0), tables.reference("torch.Tensor"), run.guard))


def destination(run: Run, call: Call) -> Value | None:
    """Where `.to()`, `.cuda()`, `.cpu()` or `.type()` sends its receiver; None for a mere cast."""
    if call.name == ".cpu":
        return CPU
    if call.name == ".cuda":
        return cuda_device(run, call, call.argument(0, "device"))
    target = call.argument(0, "device")
    if all(arm is MISSING or _is_dtype(arm) for _, arm in arms(target, run.guard)):
        return None
    return device_of_type(run, call, target) if call.name == ".type" else as_device(run, target)


def _is_dtype(value: Value) -> bool:
    if type(value) is Ref:
        return value.name.startswith("torch.") and not value.name.endswith("Tensor")
    return getattr(value, "label", "") == "dtype" and type(value) is Object


@method("tensor,", "to cuda cpu type")
@method("", "float half double")
def _move(run: Run, call: Call) -> Value | None:
    receiver = call.receiver
    if type(receiver) is not Object:
        return None
    call.device = destination(run, call)
    if call.name == ".type" and not call.inputs:
        return None
    moved = result(call, receiver.kind)
    moved.device = call.device or receiver.device
    if receiver.kind == "":
        moved.original, moved.cls = receiver.original, receiver.cls
    return moved


@method("tensor", "*")
@method("", _ONLY_TENSORS_HAVE)
def _tensor_method(run: Run, call: Call) -> Value | None:
    if "device" in call.keywords:
        call.device = as_device(run, call.argument(None, "device", CPU))
    is_like = call.name == ".type_as"
    return new_tensor(
        call, (tables.device_among(call.args) or unknown()) if is_like else call.device
    )


@method("", _KEEP_THE_DEVICE)
def _method_of_moved(run: Run, call: Call) -> Value | None:
    """Modules have none of these, so an unknown object that was moved is a tensor."""
    return new_tensor(call) if getattr(call.receiver, "device", None) else None


@method("tensor,array", _NUMBERS)
@method("", "item numel")
def _number(run: Run, call: Call) -> Value:
    return result(call, "number")


@method("tensor", "size")
def _size(run: Run, call: Call) -> Value:
    return result(call, "number" if call.inputs else "size")


@method("tensor,", "numpy")
@method("array", "*")
def _to_array(run: Run, call: Call) -> Value:
    return result(call, "array")


@method("tensor,array,ms tensor,", "tolist")
def _to_list(run: Run, call: Call) -> Value:
    return run.new_seq("list", [], [(run.guard, result(call, "number"))])


@method("tensor", "backward register_hook retain_grad record_stream is_contiguous is_pinned")
def _no_tensor(run: Run, call: Call) -> Value:
    return result(call)


@attribute("tensor", "data T mT grad real indices logits loss")
def _view(run: Run, tensor: Value, name: str) -> Value | None:
    return tables.part(tensor, name)


@attribute("tensor,array", "shape ndim")
def _shape(run: Run, tensor: Value, name: str) -> Value:
    shape = Object("size" if name == "shape" else "number", 0, [tensor])
    shape.owner, shape.label = tensor, name
    return shape


@attribute("tensor", "device")
def _device_of(run: Run, tensor: Value, name: str) -> Value:
    device = tensor.device if type(tensor) is Object else None
    if device is not None:
        return each(run.settled(device), run.guard, _inherited)
    unseen = unknown(tensor)
    unseen.owner, unseen.label = tensor, name
    return unseen


def _inherited(device: Value) -> Value:
    """The same device, but no longer written in the code: it is wherever the tensor is."""
    if type(device) is Device and device.type == "cuda":
        return Device("cuda", Object("number", OPAQUE, [device.index]))
    return device


@attribute("tensor", "is_cuda")
def _is_cuda(run: Run, tensor: Value, name: str) -> Value:
    def ask(device: Value) -> Value:
        return Const(device.type == "cuda") if type(device) is Device else unknown(tensor)

    return each(getattr(tensor, "device", None) or NONE, run.guard, ask)
