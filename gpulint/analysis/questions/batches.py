"""The first dimension of a tensor: where it comes from, and how long it can be."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from gpulint.analysis.choices import arms, objects
from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import Guard
from gpulint.analysis.interpreter.operators import FOLDED_BY
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_data import DATA_LOADER
from gpulint.analysis.model import Model
from gpulint.analysis.values import NONE, Choice, Const, Object, Seq, Value, unknown

_ELEMENTWISE = """to cuda cpu type type_as float half double long int bool bfloat16 contiguous clone
    detach pin_memory requires_grad_ Variable from_numpy as_tensor astype add sub mul div add_ sub_
    mul_ div_ neg abs exp log sqrt pow clamp clamp_ clip relu relu6 leaky_relu elu gelu silu
    hardswish sigmoid tanh softmax log_softmax normalize dropout"""
ELEMENTWISE = frozenset(_ELEMENTWISE.split())
"""Operations that keep the whole shape."""
_KEEP_ROWS = re.compile(r"\w+_pool\dd|conv\w+|linear|interpolate|pad|flip|masked_fill|\w+_norm")
_FIELDS = ("items", "values", "get", "pop")
"""Methods of a batch that is a dict."""
_ALONG_A_DIMENSION = ("flatten", "squeeze", "unsqueeze", "mean", "sum", "amax", "cat", "stack")
_SHAPED = ("view", "reshape", "zeros", "ones", "empty", "full", "rand", "randn")
_IN_PLACE = (".squeeze_", ".unsqueeze_", ".resize_", ".transpose_", ".t_")
_FOLDERS = ("ImageFolder", "DatasetFolder")
_MAX_STEPS = 400


class Batch(NamedTuple):
    """`origin` is a loader's batch, or a tensor that is made with `size` rows."""

    guard: Guard
    origin: Object
    size: Value

    @property
    def loader(self) -> Object | None:
        owner = self.origin.owner
        return owner if type(owner) is Object and owner.kind == "loader" else None

    @property
    def length(self) -> int | None:
        """Of a full batch. A collate function may make any number of rows from its samples."""
        is_collated = self.loader is not None and not _is_none(self.loader.attrs["collate_fn"])
        return None if is_collated else number(self.size)


def operation(tensor: Object) -> tuple[str, list[Value], dict[str, Value]]:
    """The name and arguments of the call that made it, alike for `x.f(a)` and `torch.f(x, a)`.

    The call of a library's layer has the name of its class.
    """
    call = tensor.call
    if call is None:
        return "", [], {}
    if call.receiver is None:
        is_known = call.name.startswith(("torch.", "numpy."))
        return call.name.rpartition(".")[2] if is_known else "", call.args, call.keywords
    if call.receiver.kind in ("module", "wrapper"):
        layer = made_by(getattr(call.receiver, "original", call.receiver))
        # `layer.cuda()` makes the same layer, not a move of its input.
        return "" if layer.startswith(".") else layer.rpartition(".")[2], call.args, call.keywords
    return call.name[1:], [call.receiver, *call.args], call.keywords


def number(value: Value | None) -> int | None:
    return value.value if type(value) is Const and type(value.value) is int else None


def _items(values: list[Value]) -> list[Value]:
    """Dimensions, whether they are given one by one or together."""
    return values[0].items if values and type(values[0]) is Seq else values


def rows_from(tensor: Object) -> Value | None:
    """The value that this was computed from, if both have the same first dimension."""
    call = tensor.call
    if any(use.name in _IN_PLACE and use.is_discarded for use in tensor.uses):
        return None
    if tensor.owner is not None:
        return tensor.owner if _takes_all_rows(tensor) else None
    if call is None:
        operands = [x for x in tensor.sources if x.kind == "tensor" or type(x) is Choice]
        return operands[0] if operands and tensor.kind == "tensor" else None
    name, args, keywords = operation(tensor)
    if not args:
        return None
    if call.receiver is not None and call.receiver.kind in ("module", "wrapper"):
        inner = tensor.sources[1 + len(call.inputs) :]
        return None if name.endswith("Loss") else inner[0] if inner else args[0]
    if name in ("view", "reshape"):
        is_kept = any(measured(first) for first in _items(args[1:])[:1])
        return args[0] if is_kept else None
    if name in _ALONG_A_DIMENSION or name in ("transpose", "permute"):
        given = _items(args[1:] or [keywords.get("dim") or keywords.get("start_dim") or NONE])
        dimensions = [number(dimension) for dimension in given if type(dimension) is not Choice]
        is_kept = dimensions[:1] == [0] if name == "permute" else all(dimensions[:2])
        if name in ("mean", "sum", "amax") and type(args[-1]) is not Seq:
            is_kept = all(dimensions[:1])
        return _items(args)[0] if is_kept and dimensions and _items(args) else None
    is_kept = name in ELEMENTWISE or name in _FIELDS or bool(_KEEP_ROWS.fullmatch(name))
    return args[0] if is_kept else None


def _takes_all_rows(part: Object) -> bool:
    """A field of a batch, or `x[:, ...]`, as opposed to one row."""
    whole, label = part.owner, part.label
    if type(whole) is not Object or whole.kind == "loader":
        return False
    if label == "data" or label.startswith(("<", "'")) or operation(whole)[0] in _FIELDS[:2]:
        return True
    if label.isdigit() or (not label and len(part.sources) == 1):
        loader = whole.owner
        if type(loader) is not Object or loader.kind != "loader":
            return False
        has_fields = "1" in (whole.memo or ()) or "torch" in made_by(loader.attrs["dataset"])
        return has_fields and loader.attrs["dataset"].kind != "tensor"
    first = _first_key(part)
    return type(first) is Seq and all(bound is NONE for bound in first.items)


def _first_key(part: Object) -> Value | None:
    key = part.sources[1] if part.owner is not None and len(part.sources) == 2 else None
    return key.items[0] if type(key) is Seq and key.kind == "tuple" else key


def same_rows(value: Value, guard: Guard) -> Iterator[tuple[Guard, Object]]:
    """The tensor, then all the earlier ones that have its first dimension."""
    pending = objects(value, guard)
    for when, tensor in pending:
        yield when, tensor
        if len(pending) < _MAX_STEPS and (earlier := rows_from(tensor)) is not None:
            pending += objects(earlier, when)


def batches(value: Value, guard: Guard) -> list[Batch]:
    """What decides the number of the tensor's rows, where that is known."""
    found, broadcasts = [], False
    for when, tensor in same_rows(value, guard):
        loader = tensor.owner
        if type(loader) is Object and loader.kind == "loader":
            if _has_batch_size(loader):
                sizes = arms(loader.attrs["batch_size"], when)
                found += [Batch(both, tensor, size) for both, size in sizes if not _is_none(size)]
        elif not broadcasts and (size := _made_with(tensor)) is not None:
            found += [Batch(both, tensor, n) for both, n in arms(size, when) if number(n)]
        operands = [source for source in tensor.sources if source.kind == "tensor"]
        broadcasts |= tensor.call is None and len(operands) > 1
    return found


def _is_none(value: Value) -> bool:
    return type(value) is Const and value.value is None


def _has_batch_size(loader: Object) -> bool:
    is_plain = made_by(loader) == DATA_LOADER and loader.cls is None
    return is_plain and _is_none(loader.attrs.get("batch_sampler", loader))


def _made_with(tensor: Object) -> Value | None:
    """The first dimension, if the operation itself sets it."""
    name, args, keywords = operation(tensor)
    if name in ("unsqueeze", "expand_dims"):
        at = args[1] if len(args) > 1 else keywords.get("dim") or keywords.get("axis")
        return Const(1) if number(at) == 0 else None
    if name in _SHAPED:
        dimensions = _items(args[1:] if name in ("view", "reshape") else args)
        return dimensions[0] if dimensions and number(dimensions[0]) != -1 else None
    if name in ("tensor", "LongTensor", "FloatTensor") and args and type(args[0]) is Seq:
        return None if args[0].rest else Const(len(args[0].items))
    key = _first_key(tensor)
    if type(key) is Seq and key.kind == "slice" and not number(key.items[0]):
        start, stop = key.items[:2]
        if type(start) is Const:
            return stop if number(stop) == 1 else None
        steps = stop.sources if type(stop) is Object else ()
        return steps[1] if len(steps) == 2 and steps[0] is start and number(steps[1]) == 1 else None
    return Const(1) if key is not None and _is_none(key) else None


def is_matrix(tensor: Object) -> bool:
    """Whether it is made with two dimensions, or is a batch of the rows of such a tensor."""
    loader = tensor.owner
    if type(loader) is Object and loader.kind == "loader":
        data = loader.attrs["dataset"]
        return type(data) is Object and is_matrix(data)
    name, args, _ = operation(tensor)
    return name in ("rand", "randn", "ones", "zeros") and len(_items(args)) == 2


def measured(value: Value) -> Value | None:
    """The `x` of `len(x)`, `x.size(0)` or `x.shape[0]`."""
    if type(value) is not Object:
        return None
    call, whole = value.call, value.owner
    if call is not None and call.name == "builtins.len":
        return value.sources[0]
    if call is not None and call.name == ".size" and number(call.argument(0, "dim")) == 0:
        return call.receiver
    is_first = value.label in ("0", "<0>") and type(whole) is Object
    if is_first and type(whole) is Object and (whole.kind == "size" or whole.label == "shape"):
        return whole.sources[0]
    return None


def is_length_of(value: Value, batch: Batch) -> bool:
    tensor = measured(value)
    return tensor is not None and any(x is batch.origin for _, x in same_rows(tensor, batch.guard))


def with_length(value: Value, batch: Batch, length: int, guard: Guard) -> Any:
    """The Python value of an expression when the batch is that long. Raises LookupError."""
    live = [arm for _, arm in arms(value, guard)]
    if len(live) == 1 and type(known := live[0]) is Const:
        return known.value
    if len(live) == 1 and is_length_of(live[0], batch):
        return length
    if len(live) != 1 or type(result := live[0]) is not Object:
        raise LookupError
    compute = (result.memo or {})[FOLDED_BY]
    try:
        return compute(*(with_length(x, batch, length, guard) for x in result.sources))
    except (ArithmeticError, TypeError, ValueError) as error:
        raise LookupError from error


def last_lengths(model: Model, batch: Batch, at: Event, limit: int) -> list[int]:
    """The lengths, up to `limit`, that the loader's last batch may have if it is a short one."""
    loader, size = batch.loader, number(batch.size)
    if loader is None or not all(
        type(drops) is Const and not drops.value
        for _, drops in arms(loader.attrs["drop_last"], batch.guard)
    ):
        return []
    dataset = loader.attrs["dataset"]
    total = _length(model, dataset, at) if _is_none(loader.attrs["sampler"]) else None
    if total is not None and size:
        return [total % size] if total % size and batch.length else []
    # The published sets have round sizes.
    if made_by(dataset).startswith("torchvision.") and not made_by(dataset).endswith(_FOLDERS):
        return []
    return list(range(1, min(size or limit, limit)))


def _length(model: Model, data: Value, at: Event, depth: int = 4) -> int | None:
    if type(data) is Seq and data.items and not data.rest:
        return len(data.items)
    if type(data) is not Object or not depth:
        return number(data)
    inner: Value | None = measured(data)
    if data.cls and data.cls.defines("__len__"):
        inner, _ = model.suppose_call(model.attribute(data, "__len__", at), [], at)
    elif made_by(data).endswith(".TensorDataset") and type(data.built) is Call:
        inner = data.built.argument(0, default=unknown())
    elif made_by(data) == "torch.arange" and data.call and len(data.call.args) == 1:
        inner = data.call.args[0]
    elif data.kind == "tensor":
        inner = next((found.size for found in batches(data, at.guard) if not found.loader), None)
    return None if inner is None else _length(model, inner, at, depth - 1)


def chunks(length: int, count: int) -> list[int]:
    """How `torch.chunk` cuts a batch for `count` GPUs. There may be fewer chunks than that."""
    step = -(-length // count)
    return [min(step, length - start) for start in range(0, length, step)]
