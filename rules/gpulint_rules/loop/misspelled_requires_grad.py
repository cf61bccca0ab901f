import libcst as cst

from gpulint.analysis.choices import objects
from gpulint.analysis.events import Store
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import Const, Object, Value
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule

_FLAG = "requires_grad"
_MISSPELLINGS = (
    *("required_grad", "requires_grads", "require_grads", "requires_gradient", "require_gradient"),
    *("requiresGrad", "requireGrad", "require_grad_"),
    # One letter is left out, or two are swapped.
    *(_FLAG[:i] + _FLAG[i + 1 :] for i in range(len(_FLAG))),
    *(_FLAG[: i - 1] + _FLAG[i] + _FLAG[i - 1] + _FLAG[i + 1 :] for i in range(1, len(_FLAG))),
)
_WEIGHTS = ("weight", "bias")
_FRESH = ("torch.zeros", "torch.ones", "torch.empty", "torch.rand", "torch.tensor", "torch.arange")


class MisspelledRequiresGrad(Rule):
    """An assignment that is meant to set `requires_grad` sets a new attribute instead.

    ## Why

    Tensors and modules accept any attribute. `parameter.require_grad = False` and
    `parameter.requires_grad_ = False` raise nothing and freeze nothing, so the layers go on
    training. So does `module.requires_grad = False`: only tensors have that flag.

    ## Bad

    ```python
    import torch

    backbone = torch.nn.Linear(4, 4)
    for parameter in backbone.parameters():
        parameter.require_grad = False
    ```

    ## Good

    ```python
    import torch

    backbone = torch.nn.Linear(4, 4)
    for parameter in backbone.parameters():
        parameter.requires_grad = False
    ```

    ## Fix

    Unsafe, because training changes: the name is corrected, and a module gets
    `requires_grad_(...)`.

    ## Evidence

    Observed: the parameters still get gradients, and the optimizer moves them.
    """

    code = "GPU610"
    name = "misspelled-requires-grad"
    level = "error"
    advice = "Set requires_grad on a tensor, or call requires_grad_() on a module."
    fixes = "unsafe"
    triggers = (
        *(Phrase(name, rf"\.{name}\s*=[^=]") for name in (*_MISSPELLINGS, "requires_grad_")),
        Phrase(
            "requires_grad",
            r"\A(?![\s\S]* in .*parameters\()[\s\S]*(?<!weight)(?<!bias)\.requires_grad *= *False",
        ),
    )
    watches = (*_MISSPELLINGS, "requires_grad_", "requires_grad")

    def visit_Attribute(self, node: cst.Attribute) -> None:
        for store in self.model.at(node, Store, *self.watches):
            owners = (
                [owner for _, owner in objects(store.owner, store.guard)] if store.owner else []
            )
            if not owners:
                continue
            is_module = all(_is_plain_module(owner, store) for owner in owners)
            is_tensor = store.name != "requires_grad" and all(map(_is_tensor, owners))
            if is_module or (is_tensor and not all(_is_moot(x, store.value) for x in owners)):
                effect = "frozen" if getattr(store.value, "value", None) is False else "changed"
                self.report(
                    store,
                    f"A {'module' if is_module else 'tensor'} has no flag `{store.name}`, so on "
                    f"every machine this only adds an attribute, and nothing is {effect}.",
                    fix=_fix(store, node, is_module=is_module),
                )


def _is_plain_module(owner: Object, store: Store) -> bool:
    """A module of the project's that has this word may read the attribute itself."""
    is_own = owner.cls is not None and (owner.cls.mentions(store.name) or not owner.cls.complete)
    return owner.kind in ("module", "wrapper") and not is_own


def _is_tensor(owner: Object) -> bool:
    """Unknown objects count if they are a layer's weights, or one of many that a loop sets."""
    is_element = owner.owner is not None and not owner.is_attribute
    is_likely = owner.kind == "" and not owner.cls and (is_element or owner.label in _WEIGHTS)
    return owner.kind == "tensor" or is_likely


def _is_moot(tensor: Object, flag: Value) -> bool:
    """A new tensor needs no gradient anyway."""
    while tensor.call and tensor.call.name in (".float", ".to", ".unsqueeze"):
        tensor = tensor.call.receiver if type(tensor.call.receiver) is Object else Object()
    is_fresh = made_by(tensor).startswith(_FRESH) and tensor.call is not None
    is_plain = is_fresh and tensor.call is not None and "requires_grad" not in tensor.call.keywords
    return is_plain and type(flag) is Const and not flag.value


def _fix(store: Store, node: cst.Attribute, *, is_module: bool) -> Fix | None:
    if not is_module:
        edit = codemod.replace(store.place.at(node.attr), cst.Name("requires_grad"))
        return codemod.unsafe("Set requires_grad", edit)
    statement = store.statement
    if not isinstance(statement, cst.Assign) or [t.target for t in statement.targets] != [node]:
        return None
    call = codemod.method_call(node.value, "requires_grad_", cst.Arg(statement.value))
    edit = codemod.replace(store.place.at(statement), cst.Expr(call))
    return codemod.unsafe("Call requires_grad_()", edit)
