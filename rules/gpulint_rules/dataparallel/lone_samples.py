"""Operations of a model that fail on a chunk of one sample."""

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.autograd import outputs_of
from gpulint.analysis.questions.batches import ELEMENTWISE, is_matrix, number, operation, same_rows
from gpulint.analysis.questions.replicas import Pass
from gpulint.analysis.values import NONE, Object, Seq, Value

_BATCH_NORMS = tuple(f"torch.nn.BatchNorm{rank}d" for rank in (1, 2, 3))
_SHAPE_KEEPING_LAYERS = ("ReLU", "ReLU6", "GELU", "SiLU", "ELU", "Tanh", "Sigmoid", "Dropout")


def starved_norms(found: Pass) -> list[tuple[Guard, Call]]:
    """Each BatchNorm that trains on a single value for each channel and sample."""
    trains = found.training & truth(found.call.grad)
    norms = []
    for call in found.calls():
        if (
            call.name == ".__call__"
            and made_by(call.receiver or NONE) in _BATCH_NORMS
            and call.args
        ):
            guard = _has_rows_of_chunk(found, call.args[0], call.guard & trains)
            if found.reaches(guard) and _has_no_extent(call.args[0], guard):
                norms.append((found.narrowed(guard), call))
    return norms


def bare_squeezes(found: Pass) -> list[tuple[Guard, Call]]:
    """Each `squeeze()` with no dimension whose result keeps its shape until it is returned."""
    squeezes = []
    for forward in found.forwards:
        for output in outputs_of(forward):
            for when, tensor in same_rows(output, forward.guard):
                name, args, keywords = operation(tensor)
                if name in ("view", "reshape"):
                    break
                if name == "squeeze" and len(args) == 1 and not keywords and tensor.call:
                    guard = _has_rows_of_chunk(found, args[0], when & tensor.call.guard)
                    if found.reaches(guard):
                        squeezes.append((found.narrowed(guard), tensor.call))
    return squeezes


def gives_one_number_a_sample(squeeze: Call) -> bool:
    """Gather stacks the scalars that chunks of one give, as long as every chunk is one."""
    for _, tensor in same_rows(squeeze.receiver or squeeze.args[0], squeeze.guard):
        name = operation(tensor)[0]
        if name == "Linear":
            return number(_layer(tensor).argument(1, "out_features")) == 1
        if not _keeps_shape(name):
            break
    return False


def _has_rows_of_chunk(found: Pass, value: Value, guard: Guard) -> Guard:
    given = [arm for argument in found.call.inputs for _, arm in arms(argument)]
    holds = NEVER
    for when, tensor in same_rows(value, guard):
        name, args, _ = operation(tensor)
        if tensor in given:
            holds |= when
        elif name in ("view", "reshape") and _is_flat(tensor) and _has_no_extent(args[0], when):
            holds |= _has_rows_of_chunk(found, args[0], when)
    return holds


def _has_no_extent(value: Value, guard: Guard) -> bool:
    """Whether a sample is one vector, as opposed to a sequence or a feature map."""
    for _, tensor in same_rows(value, guard):
        name, args, keywords = operation(tensor)
        if name.startswith("Adaptive"):
            return _all_ones(_layer(tensor).argument(0, "output_size"))
        if name.startswith("adaptive_"):
            return _all_ones(args[1] if len(args) > 1 else keywords.get("output_size", NONE))
        if name in ("Linear", "linear", "Flatten") or _is_flat(tensor) or is_matrix(tensor):
            return True
        is_pointwise = name.startswith("Conv") and _all_ones(
            _layer(tensor).argument(2, "kernel_size")
        )
        if not (is_pointwise or _keeps_shape(name)):
            break
    return False


def _is_flat(tensor: Object) -> bool:
    name, args, keywords = operation(tensor)
    if name == "flatten":
        return len(args) + len(keywords) == 2 and number([*args, *keywords.values()][1]) == 1
    if name == "mean":
        over = args[1] if len(args) > 1 else keywords.get("dim")
        return type(over) is Seq and len(over.items) > 1
    return name in ("view", "reshape") and len(args) == 3


def _keeps_shape(name: str) -> bool:
    return name in ELEMENTWISE or name.endswith((*_SHAPE_KEEPING_LAYERS, "Sequential"))


def _layer(output: Object) -> Call:
    """The constructor call of the layer that gave this output."""
    layer = output.call.receiver if output.call else None
    return layer.built if type(layer) is Object and layer.built else Call([], {})


def _all_ones(size: Value) -> bool:
    return all(number(each) == 1 for each in (size.contents if type(size) is Seq else [size]))
