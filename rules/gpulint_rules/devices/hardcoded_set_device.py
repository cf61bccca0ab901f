import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.torch_devices import SELECTORS, device_named
from gpulint.analysis.questions.devices import known_indices
from gpulint.analysis.values import OPTION, Const, Device, Value
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import dotted_name, walk
from gpulint_rules.devices.indices import literal_of, machines_without, may_be_absent, selects_cpu
from gpulint_rules.devices.signs import REJECTED_CPU

_REPEATABLE = ("int", "os.environ.get", "os.getenv")


class HardcodedSetDevice(Rule):
    """`set_device` is given a fixed index that nothing proves present.

    ## Why

    `torch.cuda.set_device(1)` raises on a machine with one GPU, and any index raises on a
    machine with none. `is_available()` proves only device 0; a comparison with `device_count()`
    proves the others. An index that the user can choose is not hardcoded, unless its default is
    above 0 and nothing checks it. A CPU fallback is no check, since `set_device("cpu")` raises too.

    ## Bad

    ```python
    import torch

    torch.cuda.set_device(1)
    ```

    ## Good

    ```python
    import torch

    if torch.cuda.device_count() > 1:
        torch.cuda.set_device(1)
    ```

    ## Fix

    Safe: the call is made only where its GPU exists. In a distributed program the fix is unsafe
    instead: the index becomes the process's local rank.

    ## Evidence

    The failure without a GPU was observed; `invalid device ordinal` is taken from the source.
    """

    code = "GPU201"
    name = "hardcoded-set-device"
    level = "warning"
    advice = "Check torch.cuda.device_count() first, or let the user choose the index."
    fixes = "safe, unsafe"
    triggers = ("set_device", "set_device_index", "set_device_idx")
    watches = SELECTORS
    supersedes = ("GPU207",)
    signatures = (
        Signature(r"has no attribute '_cuda_setDevice'"),
        Signature(r"invalid device ordinal", frames=("set_device",)),
        REJECTED_CPU,
    )

    def visit_Call(self, node: cst.Call) -> None:
        calls = self.model.at(node, Call)
        for call in self.watched_calls(node):
            for guard, index in known_indices(call):
                if may_be_absent(call, guard | selects_cpu(call), index):
                    source = (
                        f", from the default of {index.label}," if index.traits & OPTION else ""
                    )
                    self.report(
                        call,
                        f"Selecting GPU {index.value}{source} raises on every machine "
                        f"{machines_without(index.value)}.",
                        related=[(index.place, "index set here")],
                        fix=self._fix(call, calls, index),
                    )
                    return

    def _fix(self, call: Call, calls: list[Call], index: Const) -> Fix | None:
        argument = call.written(0, "device")
        if argument is None or not call.is_discarded:
            return None
        if self.model.calls("torch.distributed.init_process_group") and not call.context.process:
            environ, imports = codemod.imported(call.place, "os.environ")
            rank = codemod.expression(f'int({environ}.get("LOCAL_RANK", 0))')
            edit = codemod.replace(call.place.at(argument.value), rank)
            return codemod.unsafe("Select the local rank's GPU", edit, *imports)
        needed = _needed_index(call, calls, argument.value, index)
        if needed is None:
            return None
        cuda, imports = codemod.imported(call.place, "torch.cuda")
        test = f"{cuda}.is_available()" if needed == "0" else f"{cuda}.device_count() > {needed}"
        edits = codemod.wrap(call.place.at(call.statement), f"if {test}:")
        return codemod.safe("Select the GPU only where it exists", *edits, *imports)


def _needed_index(
    call: Call, calls: list[Call], argument: cst.BaseExpression, index: Const
) -> str | None:
    """Code for the index that is right for every caller, if there is any."""
    given = [arm for each in calls for _, arm in arms(each.argument(0, "device"), each.guard)]
    called = (dotted_name(part.func) for part in walk(argument) if isinstance(part, cst.Call))
    is_pure = all(name in _REPEATABLE for name in called)
    is_simple = isinstance(argument, (cst.Name, cst.Attribute, cst.Subscript, cst.Call))
    if is_simple and is_pure and all(type(getattr(x, "value", None)) is int for x in given):
        is_number = isinstance(argument, cst.Call) or not any(map(_is_untyped_option, given))
        return codemod.code_of(argument) if is_number else None
    indices = [known for each in calls for _, known in known_indices(each)]
    gpus = [x for x in given if getattr(device_named(x), "type", "") != "cpu"]
    is_fixed = len(indices) == len(gpus) and all(isinstance(x, (Const, Device)) for x in gpus)
    if not is_fixed or any(x.place != index.place or x.traits & OPTION for x in indices):
        return None
    literal = literal_of(index)
    is_local = literal is not None and (not call.context.callers or _is_beside(literal, call))
    return str(index.value) if is_local else None


def _is_untyped_option(value: Value) -> bool:
    """Whatever its default, users may give it text such as "cuda:1"."""
    place = getattr(value, "place", None)
    return isinstance(place, Place) and any(
        isinstance(node, cst.Call)
        and dotted_name(node.func).endswith("add_argument")
        and not any(arg.keyword and arg.keyword.value == "type" for arg in node.args)
        for node in place.ancestors()
    )


def _is_beside(literal: Place, call: Call) -> bool:
    """Whether it is written in the same function, and is not a parameter's default."""
    is_default = any(isinstance(node, cst.Param) for node in literal.ancestors())
    return literal.tree is call.tree and not is_default
