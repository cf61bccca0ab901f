import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Branch, With
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import Object, Value
from gpulint.findings import Edit, Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule

_MANAGER_KINDS = ("grad mode", "autocast", "context", "file")
_MANAGERS = (
    *("torch.cuda.device", "torch.cuda.stream", "torch.profiler.", "torch.autograd.profiler."),
    *("torch.autograd.detect_anomaly", "torch.autograd.set_detect_anomaly", "torch.random.fork"),
    *("torch.nn.attention.sdpa_kernel", "torch.backends.", "torch.cuda.nvtx.range"),
    *("contextlib.", "tqdm.tqdm", ".no_sync", ".autocast", ".accumulate"),
)


class AndJoinedContexts(Rule):
    """Context managers are joined with `and` or `or`, so only one is entered.

    ## Why

    `with a and b:` is an ordinary expression whose value is `b`, and `with a or b:` gives `a`.
    The other manager is built and dropped. With `torch.no_grad() and autocast(...)` the block
    builds graphs; the other way round it runs in full precision. Nothing raises.

    ## Bad

    ```python
    import torch

    with torch.no_grad() and torch.autocast("cpu"):
        print(torch.is_grad_enabled())
    ```

    ## Good

    ```python
    import torch

    with torch.no_grad(), torch.autocast("cpu"):
        print(torch.is_grad_enabled())
    ```

    ## Fix

    Unsafe, because the dropped manager starts to act: the operator becomes a comma.

    ## Evidence

    Observed: autograd stays on in the block, or its results stay float32.
    """

    code = "GPU608"
    name = "and-joined-contexts"
    level = "error"
    advice = "Separate context managers with a comma."
    fixes = "unsafe"
    triggers = (Phrase("with", r"with[\s(]+[\w.]+(\(.*\))?[\s\\]+(and|or)[\s\\]+[\w.]+(\(|\)?:)"),)
    watches = ("with",)

    def visit_BooleanOperation(self, node: cst.BooleanOperation) -> None:
        runs = self.model.at(node, With)
        lefts = [branch.value for branch in self.model.at(node.left, Branch)]
        is_and = isinstance(node.operator, cst.And)
        # `given or default()` picks one on purpose.
        is_choice = not is_and and not isinstance(node.left, (cst.Call, cst.BooleanOperation))
        if not runs or not lefts or is_choice or not all(map(_is_manager, lefts)):
            return
        place = runs[0].place
        dropped = " ".join(place.at(node.left if is_and else node.right).code.split())
        self.report(
            runs[0],
            f"`{'and' if is_and else 'or'}` gives only one of its operands, so on every machine "
            f"the block runs without `{dropped}`.",
            fix=_fix(runs[0], node),
        )


def _is_manager(value: Value) -> bool:
    return all(
        arm.cls.defines("__enter__")
        if type(arm) is Object and arm.cls
        else arm.kind in _MANAGER_KINDS or made_by(arm).startswith(_MANAGERS)
        for _, arm in arms(value)
    )


def _fix(block: With, node: cst.BooleanOperation) -> Fix | None:
    operands: list[cst.BaseExpression] = []
    rest: cst.BaseExpression = node
    while isinstance(rest, cst.BooleanOperation):
        operands.insert(0, rest.right)
        rest = rest.left
    operands.insert(0, rest)
    start, end = block.tree.offsets(node, parentheses=True)
    if "#" in block.tree.source.text[start:end]:
        return None
    text = ", ".join(block.place.at(operand).code for operand in operands)
    return codemod.unsafe("Enter every context manager", Edit(start, end, text))
