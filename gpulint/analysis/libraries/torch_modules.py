"""Models, their parallel wrappers, optimizers and autograd modes."""

from __future__ import annotations

import copy
from functools import partial

from gpulint.analysis.choices import arms, each, either
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call
from gpulint.analysis.guards import ALWAYS
from gpulint.analysis.interpreter import calls, members
from gpulint.analysis.interpreter.iteration import endless
from gpulint.analysis.interpreter.operators import negate
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.python_builtins import transparent
from gpulint.analysis.libraries.tables import function, method, result
from gpulint.analysis.libraries.torch_devices import as_device
from gpulint.analysis.libraries.torch_tensors import destination, new_tensor
from gpulint.analysis.values import FALSE, NONE, OPAQUE, TRUE, Dict, Object, Seq, Value, unknown

DATA_PARALLEL = "torch.nn.DataParallel"
DDP = "torch.nn.DistributedDataParallel"
_MAX_NESTING = 3
_CONTAINERS = ("torch.nn.Sequential", "torch.nn.ModuleList", "torch.nn.ModuleDict")
_GRAD_MODES = (
    "torch.no_grad",
    "torch.enable_grad",
    "torch.set_grad_enabled",
    "torch.inference_mode",
)
_SAME_MODEL = (
    *("torch.compile", "torch.jit.script", "torch.nn.SyncBatchNorm.convert_sync_batchnorm"),
    *("torch.nn.utils.spectral_norm", "torch.nn.utils.weight_norm"),
)

tables.synonym(r"torch\.nn\.(?:modules|parallel)\.(?:[a-z_]+\.)?(?=[A-Z])", "torch.nn.")
tables.synonym(r"torch\.optim\.(?!lr_scheduler|swa_utils)[a-z_]+\.(?=[A-Z])", "torch.optim.")
tables.synonym(r"(torch\.(?:cuda\.)?amp\.)(?:autocast_mode|grad_scaler)\.", r"\1")
tables.synonym(r"torch\.autograd\.(?:grad_mode\.)?(?=\w+_grad\b|set_grad|inference)", "torch.")
tables.synonym(r"torch\.nn\.utils\.clip_grad\.", "torch.nn.utils.")
tables.synonym(r"torch\.serialization\.(?=load$|save$)", "torch.")
tables.synonym(r"(?:lightning\.pytorch|lightning|pytorch_lightning)\.", "lightning.")
tables.classes("wrapper", r"torch\.nn\.(Distributed)?DataParallel")
tables.classes(
    "module",
    r"torch\.nn\.(?!Parameter$|Buffer$)[A-Z]\w*",
    r"torchvision\.models\.([a-z_]+\.)*(?!get_|list_)(?!\w+_Weights)\w+",
    r"timm\.(models\.)?create_model",
    r"transformers\.\w*(Model|For[A-Z])\w*(?<!Config)(?<!Output)(\.from_pretrained)?",
    r"segmentation_models_pytorch\.[A-Z]\w+",
    r"lightning\.LightningModule",
)
tables.classes("optimizer", r"torch\.optim\.[A-Z]\w*", r"transformers\.AdamW")
tables.classes("scaler", r"torch\.((cuda\.)?amp\.)?GradScaler")
tables.classes("autocast", r"torch\.(((cuda|cpu)\.)?amp\.)?autocast")
transparent("torch.compile", "torch.jit.script", "torch.jit.export", "torch.jit.ignore")
transparent("torch.autocast", "torch.amp.autocast", "torch.cuda.amp.autocast")
transparent("torch.distributed.elastic.multiprocessing.errors.record")


@method("module", "<new>")
def _module(run: Run, call: Call) -> Value:
    module = result(call, "module")
    if call.name in _CONTAINERS:
        layers = run.new_seq("list", [], [(ALWAYS, unknown())] * call.more_args)
        for arg in call.args:
            if type(arg) is Dict:
                module.writable.update(arg.entries)
                layers.items += arg.contents
            elif type(arg) is Seq:
                layers.items += arg.items
                layers.rest += arg.rest
            else:
                layers.items.append(arg)
        module.writable["<elements>"] = layers
    elif "device" in call.keywords:
        module.device = call.device = as_device(run, call.keywords["device"])
    return module


@method("module", "append add_module extend")
def _add_layer(run: Run, call: Call) -> Value | None:
    layers = getattr(call.receiver, "attrs", {}).get("<elements>")
    if type(layers) is Seq and call.args:
        run.extend(layers, call.args[-1] if call.name != ".extend" else unknown(*call.args))
    return call.receiver


@method("wrapper", "<new>")
def _wrapper(run: Run, call: Call) -> Value:
    wrapper = result(call, "wrapper")
    wrapper.writable["module"] = inner = call.argument(0, "module", unknown())
    wrapper.device = tables.device_among([inner])
    for _, model in arms(inner, run.guard):
        _is_a_module(model)
    return wrapper


def _is_a_module(value: Value | None) -> None:
    """An unknown object is a module once it is used as only modules are."""
    if type(value) is Object and value.kind == "":
        value.kind = value.original.kind = "module"


@function(*_SAME_MODEL)
def _same_model(run: Run, call: Call) -> Value | None:
    return call.args[0] if call.args else None


@method("module,wrapper", "to cuda cpu type")
def _move(run: Run, call: Call) -> Value | None:
    call.device = destination(run, call)
    if call.device is not None and call.receiver is not None:
        _place(run, call.receiver, call.device)
    return call.receiver


def _place(run: Run, model: Value, device: Value, depth: int = _MAX_NESTING) -> None:
    for when, arm in arms(model, run.guard):
        if type(arm) is Object:
            is_sure = arm.born.implies(when)
            arm.device = device if is_sure else either(when, device, arm.device or unknown())
            for name, inner in arm.attrs.items() if depth else ():
                if inner.kind in ("module", "wrapper") or (arm.kind, name) == ("wrapper", "module"):
                    _place(run, inner, device, depth - 1)


@tables.attribute("module", "weight")
def _weight(run: Run, layer: Value, name: str) -> Value | None:
    if type(layer) is not Object or layer.cls or not tables.made_by(layer).startswith("torch.nn."):
        return None
    weight = members.part_of(layer, name)
    weight.kind, weight.device = "tensor", layer.device
    return weight


@method("module,wrapper", "float half double bfloat16 apply requires_grad_ share_memory train eval")
def _itself(run: Run, call: Call) -> Value | None:
    return call.receiver


@method("", "eval")
def _eval(run: Run, call: Call) -> Value | None:
    if call.inputs or getattr(call.receiver, "cls", None):
        return None
    _is_a_module(call.receiver)
    return call.receiver


@method("module,wrapper,", "parameters named_parameters")
def _parameters(run: Run, call: Call) -> Value:
    _is_a_module(call.receiver)
    parameter = result(call, "tensor")
    parameter.device = getattr(call.receiver, "device", None)
    is_named = call.name == ".named_parameters"
    return endless(Seq("tuple", [result(call, "str"), parameter]) if is_named else parameter)


@method("module,wrapper", "modules children")
def _children(run: Run, call: Call) -> Value:
    return endless(result(call, "module", OPAQUE))


@method("module", "register_buffer register_parameter")
def _register(run: Run, call: Call) -> Value:
    if call.receiver and isinstance(name := getattr(call.argument(0, "name"), "value", None), str):
        members.set_attribute(run, call.receiver, name, result(call, "tensor"))
    return NONE


@method("module", "__call__ forward")
def _forward(run: Run, call: Call) -> Value:
    model = call.receiver
    assert type(model) is Object
    if call.name == ".__call__" and (output := calls.call_member(run, model, "forward", call)):
        if type(output) is not Object or output.kind or output.cls:
            return output
        return _output(call, model, output)
    layers = model.attrs.get("<elements>")
    if type(layers) is Seq and (
        run.context.replica or any(getattr(layer, "cls", None) for layer in layers.contents)
    ):
        output = call.argument(0, default=unknown())
        for layer in layers.contents:
            output = calls.call_back(run, call, layer, Call([output], {}))
        is_structured = type(output) in (Seq, Dict) or output.kind == "array"
        return output if is_structured and not layers.rest else _output(call, model, output)
    return _output(call, model)


@method("", "__call__")
def _forward_moved(run: Run, call: Call) -> Value | None:
    """An unknown object that is moved, and then called on data that was moved, is a module."""
    model = call.receiver
    if type(model) is not Object or model.cls or tables.device_among(call.args) is None:
        return None
    if not any(use.name in (".to", ".cuda") for use in model.original.uses):
        return None
    _is_a_module(model)
    return _output(call, model)


def _output(call: Call, model: Object, *inner: Value) -> Value:
    output = new_tensor(call)
    output.sources += inner
    may_leave_device = model.cls is not None and model.cls.mentions("cpu")
    output.device = None if may_leave_device else output.device or model.device
    return output


@method("wrapper", "__call__ forward")
def _forward_wrapped(run: Run, call: Call) -> Value | None:
    wrapper = call.receiver
    assert type(wrapper) is Object
    if "module" not in wrapper.attrs:
        return None
    context, run.context = run.context, run.context.called_from(call)
    if tables.made_by(wrapper) == DATA_PARALLEL:
        run.context = run.context._replace(replica=wrapper)
    output = calls.call(run, run.settled(wrapper.attrs["module"]), call.copy(), call.node)
    run.context = context
    return _gathered(run, output) if tables.made_by(wrapper) == DATA_PARALLEL else output


def _gathered(run: Run, output: Value, depth: int = 4) -> Value:
    """Containers are built anew, so what the caller adds to them is not the model's output."""

    def copy(value: Value) -> Value:
        inner = partial(_gathered, run, depth=depth - 1)
        if type(value) is Seq:
            rest = [(when, inner(item)) for when, item in value.rest]
            return run.new_seq(value.kind, list(map(inner, value.items)), rest)
        if type(value) is Dict:
            entries = {key: inner(entry) for key, entry in value.entries.items()}
            return run.new_dict(entries, list(map(inner, value.rest)))
        return value

    return each(output, run.guard, copy) if depth else output


@method("optimizer", "step")
def _step(run: Run, call: Call) -> Value | None:
    closure = call.argument(0, "closure")
    if type(closure) is not Function:
        return None
    return calls.call_back(run, call, closure, Call([], {}))


@method("scaler", "scale")
def _scale(run: Run, call: Call) -> Value:
    return new_tensor(call)


@function(*_GRAD_MODES)
def _grad_mode(run: Run, call: Call) -> Value:
    mode = result(call, "grad mode")
    mode.writable["enabled"] = enabled = _enabled_by(call.name, call.argument(0, "mode", TRUE))
    if call.name == "torch.set_grad_enabled" and call.is_discarded:
        run.grad = either(run.guard, enabled, run.grad)
    return mode


@method("grad mode", "__enter__")
@method("", "enter_context")
def _enter_grad_mode(run: Run, call: Call) -> None:
    """The mode then lasts until the `with` block around the call ends."""
    manager = call.argument(0, default=call.receiver or NONE)
    run.grad = either(run.guard, tables.grad_inside(manager, run.grad, run.guard), run.grad)


@method("grad mode", "__call__")
def _with_grad_mode(run: Run, call: Call) -> Value | None:
    decorated = copy.copy(call.argument(0))
    if type(decorated) is not Function or call.receiver is None:
        return None
    _decorate_with_grad_mode(decorated, call.receiver)
    return decorated


def _enabled_by(name: str, flag: Value) -> Value:
    if name == "torch.inference_mode":
        return negate(flag)
    return FALSE if name == "torch.no_grad" else flag


def _decorate_with_grad_mode(decorated: Function, mode: Value) -> None:
    decorated.grad = (
        mode.attrs["enabled"] if type(mode) is Object else _enabled_by(tables.made_by(mode), TRUE)
    )


tables.DECORATORS.update(dict.fromkeys(_GRAD_MODES, _decorate_with_grad_mode))


@function("torch.is_grad_enabled")
def _is_grad_enabled(run: Run, call: Call) -> Value:
    return run.grad


@function("torch.load")
def _load(run: Run, call: Call) -> Value:
    return result(call, "", OPAQUE)
