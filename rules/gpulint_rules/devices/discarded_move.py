import re

import libcst as cst

from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.devices import cuda_arms
from gpulint.analysis.questions.layers import PARAMETER
from gpulint.analysis.questions.tensors import is_tensor
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import CLOCK, NONE, Object
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.syntax.outline import outline_of
from gpulint.syntax.walk import walk
from gpulint_rules.devices.signs import MIXED_DEVICES

# Two patterns, because one that starts with an alternation is searched for far more slowly.
_STARTS = (r"\A", r"[\n;:](?:(?<!:)|(?![^\n]*[}\]]))")
# The lookahead keeps the search from backing up through each line's spaces.
_STATEMENT = r"(?=([ \t]*))\1\[?\w+\b(?:\.\w+\b|\[[^\]=]*\]|\([^()]*\))*\.(?:to|cuda|cpu)\("


class DiscardedMove(Rule):
    """The result of a tensor's `.to()`, `.cuda()` or `.cpu()` is dropped.

    ## Why

    Modules move in place, and tensors do not: `x.to(device)` returns a copy and leaves `x` where
    it was. The script works on a CPU, and fails on a GPU when `x` meets the model. A value that
    is not known to be a tensor is not reported, nor is a move that only probes or times the GPU.

    ## Bad

    ```python
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Linear(4, 2).to(device)
    inputs = torch.ones(8, 4)
    inputs.to(device)
    outputs = model(inputs)
    ```

    ## Good

    ```python
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = torch.nn.Linear(4, 2).to(device)
    inputs = torch.ones(8, 4)
    inputs = inputs.to(device)
    outputs = model(inputs)
    ```

    ## Fix

    Unsafe, because later code gets the tensor on another device: the result is assigned. It is
    declined for a parameter, and for a variable that is not read again.

    ## Evidence

    That the tensor stays was observed with the `meta` device; the GPU's error,
    `Expected all tensors to be on the same device`, is taken from the source.
    """

    code = "GPU205"
    name = "discarded-move"
    level = "error"
    advice = "Assign the result: x = x.to(device)."
    fixes = "unsafe"
    triggers = tuple(
        Phrase(word, start + _STATEMENT) for word in ("to", "cuda", "cpu") for start in _STARTS
    )
    watches = (".to", ".cuda", ".cpu")
    signatures = (MIXED_DEVICES,)

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            tensor = call.receiver
            if not _is_dropped(call) or type(call.callee) is Function or type(tensor) is not Object:
                continue
            is_there = call.device is not None and call.device is tensor.device
            if (
                is_there
                or _keeps_its_type(call, tensor)
                or not isinstance(node.func, cst.Attribute)
            ):
                continue
            target = node.func.value
            if is_tensor(self.model, tensor, call) and self._is_meant_to_stay(call, target):
                is_move = call.name != ".to" or bool(cuda_arms(call.device))
                outcome = (
                    "on a GPU machine it stays on the wrong device"
                    if is_move
                    else "it keeps its device and type"
                )
                self.report(
                    call,
                    f"{call.name}() returns a copy of the tensor, which is dropped: {outcome}.",
                    related=[(tensor.call, "the tensor comes from here")],
                    fix=self._fix(call, tensor, target),
                )
                return

    def _is_meant_to_stay(self, call: Call, target: cst.BaseExpression) -> bool:
        """False for a move that only probes or times the GPU, or shows its result."""
        while isinstance(target, cst.Call) and isinstance(target.func, cst.Attribute):
            if self.model.at(target, Call)[0].receiver is None:
                return False
            target = target.func.value
        if not isinstance(target, (cst.Name, cst.Attribute, cst.Subscript)):
            return False
        context, frame = call.context, call.context.callers
        near = self.model.events[max(call.index - 30, 0) : call.index + 30]
        times = [e for e in near if getattr(e, "result", NONE).traits & CLOCK]
        if times and (call.name == ".cpu" or not _is_read_again(call, target)):
            return not any(event.context.callers == frame for event in times)
        is_probe = context.catches or context.managers or call.tree.source.language == "notebook"
        return _is_read_again(call, target) or not (is_probe and not context.loops)

    def _fix(self, call: Call, tensor: Object, target: cst.BaseExpression) -> Fix | None:
        while isinstance(target, cst.Call) and isinstance(target.func, cst.Attribute):
            target = target.func.value
        is_parameter = made_by(tensor) in (PARAMETER, ".parameters", ".named_parameters")
        is_parameter |= tensor.is_attribute and getattr(tensor.owner, "kind", "") == "module"
        is_pure = not any(isinstance(part, cst.Call) for part in walk(target))
        if is_parameter or not is_pure or not call.is_discarded or not _is_read_again(call, target):
            return None
        start = call.tree.offsets(call.statement)[0]
        edit = codemod.difference(start, "", f"{codemod.code_of(target)} = ")
        return codemod.unsafe("Assign the result", edit)


def _is_dropped(call: Call) -> bool:
    """Whether it is a statement, or an element of a tuple or comprehension that is one."""
    value = call.statement.value if type(call.statement) is cst.Expr else None
    if isinstance(value, (cst.Tuple, cst.List)):
        return any(element.value is call.node for element in value.elements)
    return call.node is (value.elt if isinstance(value, cst.ListComp) else value)


def _keeps_its_type(call: Call, tensor: Object) -> bool:
    """`.to()` of the very type that the tensor was made with returns the tensor itself."""
    wanted = call.written(0, "dtype") if len(call.inputs) == 1 else None
    made = tensor.call.written(None, "dtype") if tensor.call else None
    return wanted is not None and made is not None and wanted.value.deep_equals(made.value)


def _is_read_again(call: Call, target: cst.BaseExpression) -> bool:
    """An attribute or an item outlives the code at hand."""
    if not isinstance(target, cst.Name):
        return True
    is_local = isinstance(call.tree.root, cst.FunctionDef)
    end = call.tree.offsets(call.tree.root)[1] if is_local else None
    later = outline_of(call.tree.source).code[call.place.offsets[1] : end]
    return bool(re.search(rf"(?<![\w.]){target.value}\b", later))
