"""Rewrites a use of CUDA so that it stays the same on a GPU, and uses the CPU without one."""

import re

import libcst as cst

from gpulint.analysis.events import Call
from gpulint.analysis.model import Model
from gpulint.analysis.questions.device_variables import device_variable
from gpulint.analysis.questions.devices import LOADS, cuda_devices, mask_writes
from gpulint.findings import Edit, Fix
from gpulint.ruleset import codemod
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import dotted_name

_OWN_MOVE = r"def (cuda|to)\("


def repair(model: Model, call: Call) -> Fix | None:
    node = call.node
    if not isinstance(node, cst.Call) or any(
        isinstance(outer, cst.FormattedString) for outer in call.place.ancestors()
    ):
        return _only_with_gpu(call)
    if call.name == ".cuda":
        edits = _move(model, call, node)
    elif call.name.endswith("Tensor"):
        edits = _tensor_type(model, call, node.func)
    elif call.name.startswith("torch.cuda."):
        return _only_with_gpu(call)
    elif call.name in (".type", "torch.set_default_tensor_type"):
        edits = _tensor_type(model, call, node.args[0].value) if node.args else [None]
    else:
        edits = _argument(model, call)
    return codemod.safe("Use the GPU only where there is one", *edits)


def available(place: Place) -> tuple[str, list[Edit | None]]:
    """The code of the check, and the import that it may need."""
    function, imports = codemod.imported(place, "torch.cuda.is_available")
    return f"{function}()", imports


def quoted(call: Call, text: str) -> str:
    """With the quotes that the file prefers."""
    source = call.tree.source.text
    return f"'{text}'" if source.count("'") > source.count('"') else f'"{text}"'


def _or_cpu(
    model: Model, call: Call, gpu: str, *, is_current: bool
) -> tuple[str, list[Edit | None]]:
    if is_current and (variable := device_variable(model, call)):
        return variable, []
    check, imports = available(call.place)
    return f"{gpu} if {check} else {quoted(call, 'cpu')}", imports


def _move(model: Model, call: Call, node: cst.Call) -> list[Edit | None]:
    if not isinstance(node.func, cst.Attribute) or any(arg.star for arg in node.args):
        return [None]
    index = call.written(0, "device")
    others = [arg for arg in node.args if arg is not index]
    is_plain = index is None or isinstance(index.value, cst.Integer)
    if not is_plain or any(not arg.keyword for arg in others) or _may_lack_to(model, call):
        return _conditional_move(call, node, node.func.value)
    gpu = quoted(call, f"cuda:{codemod.code_of(index.value)}" if index else "cuda")
    device, imports = _or_cpu(model, call, gpu, is_current=index is None)
    # Only the text after the receiver changes, so that moves inside the receiver are repaired too.
    start, end = call.tree.offsets(node.func.attr)[0], call.place.offsets[1]
    if "#" in call.tree.source.text[start:end]:
        return [None]
    keywords = [codemod.code_of(arg).rstrip(", \n") for arg in others]
    return [Edit(start, end, f"to({', '.join([device, *keywords])})"), *imports]


def _may_lack_to(model: Model, call: Call) -> bool:
    """Whether the receiver may be of a class of the project's whose `to` is not its `cuda`."""
    outlines = (module.outline for module in model.modules.values() if module.outline)
    is_tensor = call.receiver is not None and call.receiver.kind == "tensor"
    return not is_tensor and any(outline.spans(_OWN_MOVE) for outline in outlines)


def _conditional_move(call: Call, node: cst.Call, data: cst.BaseExpression) -> list[Edit | None]:
    check, imports = available(call.place)
    if call.is_discarded:
        return [*codemod.wrap(call.place.at(call.statement), f"if {check}:"), *imports]
    either = cst.IfExp(codemod.expression(check), node.with_changes(lpar=(), rpar=()), data)
    if "\n" in call.place.code or not isinstance(call.tree.parent(node), (cst.Assign, cst.Return)):
        either = either.with_changes(lpar=[cst.LeftParen()], rpar=[cst.RightParen()])
    return [codemod.replace(call.place, either), *imports]


def _tensor_type(model: Model, call: Call, written: cst.BaseExpression) -> list[Edit | None]:
    place = call.place.at(written)
    if isinstance(written, cst.Name):
        # An alias is repaired where it is defined, unless that would read the mask too early.
        stores = [
            s for s in model.stores(written.value) if s.path == call.path and s.index < call.index
        ]
        value = getattr(stores[-1].statement, "value", None) if stores else None
        if value is None or model.once(mask_writes):
            return [None]
        place = stores[-1].place.at(value)
    gpu = place.code
    if not re.fullmatch(r"""['"]?\w+\.cuda\.\w+Tensor['"]?""", gpu):
        return [None]
    check, imports = available(place)
    either = f"{gpu} if {check} else {gpu.replace('.cuda.', '.')}"
    is_called = place.node is getattr(call.node, "func", None)
    return [
        codemod.replace(place, codemod.expression(f"({either})" if is_called else either)),
        *imports,
    ]


def _argument(model: Model, call: Call) -> list[Edit | None]:
    is_first = call.name in (".to", "torch.set_default_device")
    given = call.written(0 if is_first else None, "device")
    given = call.written(1, "map_location") if call.name in LOADS else given
    if given is None or isinstance(given.value, (cst.IfExp, cst.Lambda)):
        return [None]
    gpu = codemod.code_of(given.value)
    is_literal = re.fullmatch(r"""([\w.]+\(\s*)?['"]cuda['"]\s*\)?""", gpu) is not None
    is_current = is_literal and all(
        getattr(device.index, "value", 0) is None for _, device in cuda_devices(call)
    )
    device, imports = _or_cpu(model, call, gpu, is_current=is_current)
    start, end = call.tree.offsets(given.value, parentheses=True)
    old = call.tree.source.text[start:end]
    new = device.replace(gpu, old, 1) if device.startswith(f"{gpu} if ") else device
    return [codemod.difference(start, old, new), *imports]


def _only_with_gpu(call: Call) -> Fix | None:
    """Skips a statement that is only the call, or that only prints what it gives."""
    statement = call.statement
    outer = statement.value if isinstance(statement, cst.Expr) else None
    is_printed = isinstance(outer, cst.Call) and dotted_name(outer.func) == "print"
    if not call.name.startswith("torch.cuda.") or not (call.is_discarded or is_printed):
        return None
    check, imports = available(call.place)
    edits = codemod.wrap(call.place.at(statement), f"if {check}:")
    return codemod.safe("Use the GPU only where there is one", *edits, *imports)
