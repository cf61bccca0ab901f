"""MindSpore: cells, tensors, operators, datasets, and what it says about the machine."""

from __future__ import annotations

import re

from gpulint.analysis import worlds
from gpulint.analysis.choices import boolean, each
from gpulint.analysis.events import Call
from gpulint.analysis.interpreter import calls
from gpulint.analysis.interpreter.iteration import endless
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.distributed import global_rank, local_rank, world_size
from gpulint.analysis.libraries.tables import attribute, function, matching, method, result
from gpulint.analysis.values import OPAQUE, RANK, TRUE, Const, Object, Seq, Value, parts, unknown

SET_CONTEXT = "mindspore.set_context"
SET_DEVICE = "mindspore.set_device"
INITS = ("mindspore.communication.init", "mindspore.mint.distributed.init_process_group")
GPU_COUNTS = ("mindspore.device_context.gpu.device_count", "mindspore.hal.device_count")
TENSOR_MAKERS = ("mindspore.Tensor", "mindspore.tensor", "mindspore.Parameter")
OPERATORS = re.compile(
    r"mindspore\.(ops|mint|mint\.nn\.functional)\."
    r"(?!is_|get_|(shape|rank|size|dtype|numel|constexpr|v?map|grad|\w+_register)$)[a-z]\w*"
)
WORKERS_POSITION = {
    "GeneratorDataset": 5,
    "MindDataset": 2,
    "ImageFolderDataset": 2,
    "NumpySlicesDataset": 3,
    "TFRecordDataset": 4,
    "Cifar10Dataset": 3,
    "Cifar100Dataset": 3,
    "MnistDataset": 3,
    "FashionMnistDataset": 3,
    "map": 3,
    "batch": 2,
}
"""Where `num_parallel_workers` stands. The arguments that shard a dataset all come after it."""

_RUN_THEIR_PARTS = re.compile(r"mindspore\.nn\.(Sequential|With\w+|Train\w+)Cell")
_GRADIENTS = ("mindspore.grad", "mindspore.value_and_grad")
_PIPELINE_STEPS = (
    "map batch padded_batch bucket_batch_by_length shuffle repeat project rename skip take filter "
    "concat zip create_tuple_iterator create_dict_iterator"
)

tables.synonym(r"mindspore\.(?:context|device_manager)\.", "mindspore.")
tables.synonym(r"mindspore\.common\.(?:tensor\.|parameter\.)?(?=Tensor|Parameter)", "mindspore.")
tables.synonym(r"mindspore\.train\.(?:model\.|serialization\.)?(?=Model$|export$)", "mindspore.")
tables.synonym(r"mindspore\.communication\.management\.", "mindspore.communication.")
tables.synonym(
    r"mindspore\.(nn|ops|dataset)\.(?:[a-z_]+\.)+(?=Cell$|\w+Dataset$)", r"mindspore.\1."
)
tables.synonym(r"mindspore\.nn\.(?:layer|wrap|optim|loss)\.(?:[a-z_]+\.)?", "mindspore.nn.")
tables.synonym(
    r"mindspore\.ops\.(?:operations|functional|function|composite)\.(?:[a-z_]+\.)?",
    "mindspore.ops.",
)
tables.synonym(r"mindspore\.ops\.(?=grad$|value_and_grad$)", "mindspore.")
tables.classes(
    "ms optimizer",
    r"mindspore\.nn\.(Adam\w*|Ada[A-Za-z]+(?<!Pool)|A?SGD|Momentum|RMSProp|Rprop|Lamb|LARS|FTRL)",
    r"mindspore\.(nn\.Optimizer|(experimental|mint)\.optim\.[A-Z]\w*)",
)
tables.classes("cell", r"mindspore\.(mint\.)?nn\.[A-Z]\w*")
tables.classes("ms tensor", *(name.replace(".", r"\.") for name in TENSOR_MAKERS))
tables.classes("ms operator", r"mindspore\.ops\.(?!GradOperation|HyperMap|Multitype)[A-Z]\w*")
tables.classes("ms dataset", r"mindspore\.dataset\.\w+Dataset")
tables.classes("ms model", r"mindspore\.Model")
tables.DATA_KINDS.add("ms tensor")
tables.COMPUTING_KINDS.insert(0, "ms tensor")
tables.ELEMENTS["ms dataset"] = lambda dataset: Object("ms tensor", 0, [dataset])


@function("mindspore.device_context.gpu.is_available")
def _has_gpu(run: Run, call: Call) -> Value:
    return boolean(worlds.ANY_GPU)


@function("mindspore.hal.is_available")
def _has_target(run: Run, call: Call) -> Value:
    def ask(target: Value) -> Value:
        name = target.value if type(target) is Const else ""
        return {"GPU": boolean(worlds.ANY_GPU), "CPU": TRUE}.get(name) or unknown(target)

    return each(call.argument(0, "device_target"), run.guard, ask)


@function(*GPU_COUNTS)
def _count(run: Run, call: Call) -> Value:
    """It raises where the GPU plugin is absent, so it proves nothing."""
    return result(call, "number")


@function("mindspore.communication.get_rank", "mindspore.mint.distributed.get_rank")
def _rank(run: Run, call: Call) -> Value:
    return result(call, "number", RANK) if call.inputs else run.settled(global_rank(call.place))


@function("mindspore.communication.get_local_rank")
def _local_rank(run: Run, call: Call) -> Value:
    return run.settled(local_rank(call.place))


@function("mindspore.communication.get_group_size", "mindspore.mint.distributed.get_world_size")
def _group_size(run: Run, call: Call) -> Value:
    return run.settled(world_size(call.place))


@matching(r"mindspore\.(get_\w+|(device_context|hal|runtime)\..*)")
def _about_the_machine(run: Run, call: Call) -> Value:
    return result(call, "", OPAQUE)


@function("mindspore.from_numpy", "mindspore.Tensor.from_numpy")
@matching(rf"{OPERATORS.pattern}|mindspore\.numpy\.[a-z]\w*")
@method("ms tensor", "*")
@method("ms operator", "__call__")
def _tensor(run: Run, call: Call) -> Value:
    return result(call, "ms tensor")


@method("ms tensor,foreign,", "asnumpy")
@method("ms tensor", "numpy")
def _array(run: Run, call: Call) -> Value:
    return result(call, "array")


@method("ms tensor", "item numel dim ndimension")
def _number(run: Run, call: Call) -> Value:
    return result(call, "number")


@attribute("ms tensor", "T data")
def _view(run: Run, tensor: Value, name: str) -> Value:
    return tables.part(tensor, name)


@method("cell", "set_train set_grad to_float to cuda cpu add_flags add_flags_recursive apply")
def _itself(run: Run, call: Call) -> Value | None:
    return call.receiver


@method("cell", "trainable_params untrainable_params get_parameters")
def _parameters(run: Run, call: Call) -> Value:
    return endless(result(call, "ms tensor"))


@method("cell", "__call__")
def _construct(run: Run, call: Call) -> Value:
    cell = call.receiver
    assert type(cell) is Object
    output = calls.call_member(run, cell, "construct", call)
    if output is not None and (type(output) is not Object or output.kind or output.cls):
        return output
    if cell.built and _RUN_THEIR_PARTS.fullmatch(cell.built.name):
        _run_cells(run, call, cell.built.inputs)
    return result(call, "ms tensor")


@method("ms model", "train fit eval predict")
def _run_model(run: Run, call: Call) -> Value:
    model = call.receiver
    if type(model) is Object and (built := model.built):
        loss = [] if call.name == ".predict" else [built.argument(1, "loss_fn")]
        _run_cells(run, call, [built.argument(0, "network"), *loss])
    return result(call, "ms tensor" if call.name == ".predict" else "")


@function("mindspore.export")
def _export(run: Run, call: Call) -> None:
    _run_cells(run, call, [call.argument(0, "net")])


def _run_cells(run: Run, call: Call, values: list[Value]) -> None:
    """The calls that a library makes of the cells that it was given."""
    for value in values:
        cells = parts(value) if value.kind in ("list", "tuple", "dict") else [value]
        for cell in cells:
            if any(arm.kind == "cell" for arm in (cell, *parts(cell))):
                calls.call_back(run, call, cell, Call([], {}, more_args=True))


@function(*_GRADIENTS)
def _gradient_function(run: Run, call: Call) -> Value:
    return result(call, "ms gradient")


@method("ms gradient", "__call__")
def _differentiate(run: Run, call: Call) -> Value:
    gradient = call.receiver
    assert type(gradient) is Object
    if gradient.built:
        calls.call_back(run, call, gradient.built.argument(0, "fn", unknown()), call.copy())
    return result(call, "ms tensor")


@method("ms dataset", _PIPELINE_STEPS)
def _next_step(run: Run, call: Call) -> Value:
    return result(call, "ms dataset")


@method("ms dataset", "split")
def _split(run: Run, call: Call) -> Value:
    return Seq("tuple", (), [(run.guard, result(call, "ms dataset"))])


@method("ms dataset", "get_dataset_size get_batch_size get_repeat_count num_classes")
def _measure(run: Run, call: Call) -> Value:
    return result(call, "number")
