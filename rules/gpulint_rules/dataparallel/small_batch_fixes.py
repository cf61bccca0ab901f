"""The repairs of a batch that is too small for its replicas."""

import libcst as cst

from gpulint.analysis.events import Call
from gpulint.analysis.importers import importers_of
from gpulint.analysis.model import Model
from gpulint.analysis.questions.batches import Batch
from gpulint.analysis.questions.replicas import Pass, forward_of
from gpulint.analysis.questions.weights import networks
from gpulint.analysis.values import Object
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.syntax.walk import dotted_name

_FEWER_GPUS = "Use only as many GPUs as the batch can fill"
_LITERALS = (cst.Integer, cst.Float, cst.SimpleString)


def by_position(model: Model, found: Pass) -> Fix | None:
    """Positional arguments are cut to the number of chunks, together with the tensors."""
    call, node = found.call, found.call.node
    if type(node) is not cst.Call or any(arg.star for arg in node.args):
        return None
    callees = [x for run in model.at(node, Call) for x in networks(run.receiver, run.guard)]
    versions = [_positional(model, callee, call, node) for callee in dict.fromkeys(callees)]
    if not versions or not all(
        new and versions[0] and new.deep_equals(versions[0]) for new in versions
    ):
        return None
    assert versions[0] is not None
    # Another script may hand this code a model whose parameters come in another order.
    is_private = call.context.callers == found.built.context.callers and not call.context.root
    is_private |= call.path == found.built.path and not importers_of(model.project, call.path)
    # A hook sees the positional arguments only.
    has_hooks = model.calls(".register_forward_hook", ".register_forward_pre_hook")
    make = codemod.safe if is_private and not has_hooks else codemod.unsafe
    return make("Pass the keywords by position", codemod.replace(call.place, versions[0]))


def _positional(model: Model, module: Object, at: Call, node: cst.Call) -> cst.Call | None:
    forward = forward_of(model, module, at)
    if forward is None or forward.hidden or (module.cls and module.cls.defines("__call__")):
        return None
    args = [arg for arg in node.args if not arg.keyword]
    named = {arg.keyword.value: arg for arg in node.args if arg.keyword}
    parameters = [*forward.node.params.posonly_params, *forward.node.params.params][1 + len(args) :]
    is_movable = all(_is_constant(arg.value) or dotted_name(arg.value) for arg in named.values())
    for parameter in parameters:
        if not named:
            break
        if parameter.name.value in named:
            if parameter.name.value != next(iter(named)) and not is_movable:
                return None
            args.append(named.pop(parameter.name.value))
        elif parameter.default and _is_constant(parameter.default):
            args.append(cst.Arg(parameter.default))
        else:
            return None
    if named:
        return None
    # Each place in the list keeps its separator, and so its line break and comment.
    layout = [*node.args[:-1], *[None] * (len(args) - len(node.args)), node.args[-1]]
    return node.with_changes(
        args=[
            old.with_changes(value=arg.value, keyword=None, equal=cst.MaybeSentinel.DEFAULT)
            if old
            else cst.Arg(arg.value)
            for arg, old in zip(args, layout, strict=True)
        ]
    )


def _is_constant(node: cst.BaseExpression) -> bool:
    return isinstance(node, _LITERALS) or dotted_name(node) in ("None", "True", "False")


def drop_last(found: Pass, batch: Batch) -> Fix | None:
    """Only for training: an evaluation must see every sample."""
    built = batch.loader.built if batch.loader else None
    if built is None or built.path != found.call.path or type(built.node) is not cst.Call:
        return None
    true = cst.Name("True")
    if old := built.written(8, "drop_last"):
        edit = codemod.replace(built.place.at(old.value), true)
    elif any(arg.star for arg in built.node.args):
        return None
    else:
        new = codemod.with_argument(built.node, codemod.keyword("drop_last", true))
        edit = codemod.replace(built.place, new)
    return codemod.unsafe("Drop the short last batch", edit)


def limit_ids(found: Pass, count: int) -> Fix | None:
    built = found.built
    old = built.written(1, "device_ids")
    if old is None:
        return _add_ids(found, str(count))
    if built.path != found.call.path or not isinstance(old.value, (cst.List, cst.Tuple)):
        return None
    *kept, last = old.value.elements[:count]
    new = cst.List([*kept, last.with_changes(comma=cst.MaybeSentinel.DEFAULT)])
    return codemod.unsafe(_FEWER_GPUS, codemod.replace(built.place.at(old.value), new))


def follow_option(model: Model, found: Pass, batch: Batch) -> Fix | None:
    """The ids follow the loader's batch size, if the wrapper can read it under the same name."""
    built, loader = found.built, batch.loader.built if batch.loader else None
    size = loader.written(1, "batch_size") if loader else None
    name = dotted_name(size.value) if size else ""
    if loader is None or not name or loader.context.callers != built.context.callers:
        return None
    is_set_later = any(store.index > built.index for store in model.stores(*name.split(".")))
    return None if is_set_later else _add_ids(found, name)


def _add_ids(found: Pass, limit: str) -> Fix | None:
    built, node = found.built, found.built.node
    if built.path != found.call.path or type(node) is not cst.Call or built.instance:
        return None
    cuda = codemod.spelling(built.place, "torch.cuda")
    if len(node.args) > 1 or any(arg.star for arg in node.args) or not (cuda or limit == "1"):
        return None
    ids = "[0]" if limit == "1" else f"list(range(min({limit}, {cuda}.device_count())))"
    new = codemod.with_argument(node, codemod.keyword("device_ids", codemod.expression(ids)))
    return codemod.unsafe(_FEWER_GPUS, codemod.replace(built.place, new))
