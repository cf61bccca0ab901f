import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event, Store
from gpulint.analysis.libraries.tables import kind_of, made_by
from gpulint.analysis.questions.layers import PARAMETER, is_trainable
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import Device, Object, Value, parts
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature

_ARGUMENTS = r"\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
_MOVE = r"\s*\.(?:to|cuda)\("

_MOVED_LATER = rf"(?<!\w)(\w+) *= *[\w.]*Parameter\((?s:.{{0,2000}})=[ \w.]*\b\1{_MOVE}"


class MovedParameter(Rule):
    """A parameter is moved with `.to()` or `.cuda()`, and the copy is kept in its place.

    ## Why

    On a CPU, `nn.Parameter(...).to(device)` returns the parameter itself. On a GPU it returns a
    plain tensor computed from it. A module does not register that, so it is silently neither
    trained nor saved, and an optimizer that is given it refuses. The same holds for a tensor
    made with `requires_grad=True` that goes to an optimizer.

    ## Bad

    ```python
    import torch
    from torch import nn


    class Scale(nn.Module):
        def __init__(self, device):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(8)).to(device)
    ```

    ## Good

    ```python
    import torch
    from torch import nn


    class Scale(nn.Module):
        def __init__(self, device):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(8).to(device))
    ```

    ## Fix

    Unsafe, because the parameter starts to train: the data is moved before it is wrapped.

    ## Evidence

    Observed with the `meta` device, which copies as a GPU does.
    """

    code = "GPU211"
    name = "moved-parameter"
    level = "error"
    advice = "Move the data and then wrap it, nn.Parameter(data.to(device)), or move the module."
    fixes = "unsafe"
    triggers = (
        Phrase("Parameter", rf"Parameter{_ARGUMENTS}{_MOVE}"),
        # The look-ahead spares code that moves nothing a slow search.
        Phrase("Parameter", rf"\A(?=(?s:.*)\.(?:to|cuda)\()(?s:.*?){_MOVED_LATER}"),
        Phrase("requires_grad", rf"requires_grad\s*=\s*True[^()]*\){_MOVE}"),
    )
    watches = (".to", ".cuda")
    signatures = (
        Signature(r"can't optimize a non-leaf (?:Tensor|Variable)", needs_finding=True),
        Signature(r"cannot assign 'torch\.[\w.]+Tensor' as parameter", needs_finding=True),
    )

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            leaf = call.receiver
            if type(leaf) is not Object or not _is_leaf(leaf) or not _may_copy(call, leaf):
                continue
            if keeper := self._optimizer(call) or self._attribute(call, leaf):
                is_stored = isinstance(keeper, Store)
                outcome = "it is not registered or trained" if is_stored else "the optimizer raises"
                self.report(
                    call,
                    f"On a GPU this move returns a plain copy of the parameter, so {outcome}.",
                    related=[(keeper, "kept here" if is_stored else "optimised here")],
                    fix=_fix(call, node, leaf),
                )
                return

    def _optimizer(self, move: Call) -> Event | None:
        names = [name for name in self.model.names(r".*\..*") if kind_of(name) == "optimizer"]
        calls = self.model.calls(*names, ".add_param_group")
        return next((c for c in calls if _has(c.argument(0, "params"), move.result)), None)

    def _attribute(self, move: Call, leaf: Object) -> Event | None:
        """None if the parameter itself is registered under another name."""
        events = self.model.events[leaf.call.index if leaf.call else 0 :]
        stores = [
            e for e in events if type(e) is Store and getattr(e.owner, "kind", "") == "module"
        ]
        kept = next((store for store in stores if _has(store.value, move.result, 0)), None)
        names = {store.name for store in stores if store.value is leaf}
        is_registered = any(leaf in call.inputs for call in self.model.calls(".register_parameter"))
        if kept is None or made_by(leaf) != PARAMETER or is_registered or names - {kept.name}:
            return None
        return kept


def _is_leaf(tensor: Object) -> bool:
    if made_by(tensor) == PARAMETER:
        return is_trainable(tensor)
    flag = tensor.built.keywords.get("requires_grad") if tensor.built else None
    return tensor.kind == "tensor" and getattr(flag, "value", None) is True


def _may_copy(move: Call, leaf: Object) -> bool:
    """False for a cast, and where the data may be on that device already."""
    places = [device for _, device in arms(leaf.device, move.guard)] if leaf.device else []
    targets = [device for _, device in arms(move.device, move.guard)] if move.device else []
    return all(map(_is_cpu, places)) and not all(map(_is_cpu, targets))


def _is_cpu(device: Value) -> bool:
    return type(device) is Device and device.type == "cpu"


def _has(value: Value, wanted: Value, depth: int = 3) -> bool:
    return any(
        arm is wanted or (depth and any(_has(part, wanted, depth - 1) for part in parts(arm)))
        for _, arm in arms(value)
    )


def _fix(move: Call, node: cst.Call, leaf: Object) -> Fix | None:
    made = leaf.call
    if made is None or not isinstance(node.func, cst.Attribute) or made.node is not node.func.value:
        return None
    assert isinstance(made.node, cst.Call)
    if made.name != PARAMETER:
        leaf_again = codemod.method_call(codemod.method_call(node, "detach"), "requires_grad_")
        return codemod.unsafe("Make the copy a leaf", codemod.replace(move.place, leaf_again))
    if (data := made.written(0, "data")) is None:
        return None
    moved = codemod.method_call(data.value, node.func.attr.value, *node.args)
    new = made.node.with_changes(
        args=[arg.with_changes(value=moved) if arg is data else arg for arg in made.node.args]
    )
    return codemod.unsafe("Move the data, then wrap it", codemod.replace(move.place, new))
