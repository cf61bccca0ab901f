import re
from collections.abc import Iterable
from itertools import takewhile

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event, Store
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.devices import holds
from gpulint.analysis.questions.layers import PARAMETER, has_weights
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import Dict, Object, Seq, Value, parts
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint_rules.devices.signs import MIXED_DEVICES

_BUILT = r"(?:\w+\.)*[A-Z]\w*[a-zMU]\w*\("
_EMPTY = r"\s*=\s*(?:\[\s*\]|\{\s*\}|(?:list|dict|[\w.]*OrderedDict)\(\s*\))"
_NO_RECORD = r"(?![\s\[]*(?:dict\(|[{\d'\"]))"
_LATER = r"(?s:.{0,2000})self\."
_OPENED = r"\s*=\s*(?:[\[({]|(?:list|tuple|dict)\([\s\[]*)\s*(?:[^\n:=(]{1,40}[:=]\s*)?"
# A container of new layers, one that is filled later, and a local one that is stored.
_SHAPES = (
    rf"\bself\.\w+\b(?:{_OPENED}{_BUILT}|\s*=\s*\[{_NO_RECORD}\s*[\w.]+\([^\]]*\sfor\b)",
    rf"\bself\.(\w+)\b{_EMPTY}{_LATER}\1(?:\.(?:append|extend)\(|\s*\+=|\[[^\]]*\]\s*=){_NO_RECORD}",
    rf"(?m)\n(?=[^\n=]*= ?[\[{{])[ \t]+(\w+) ?= ?[\[{{]{_LATER}\w+\b\s*=\s*\1$",
)
_ONLY_LOOK = frozenset(
    {".append", ".extend", ".insert", ".update", ".__call__"}
    | {f"builtins.{name}" for name in ("len", "enumerate", "zip", "list", "tuple", "dict")}
    | {f"builtins.{name}" for name in ("reversed", "print", "isinstance")}
)
_HANDLED_BY_HAND = (
    ".parameters",
    ".named_parameters",
    ".eval",
    ".requires_grad_",
    ".load_state_dict",
)
_REGISTERS = re.compile(
    r"Sequential|Module(List|Dict)|Parameter(List|Dict)|_module|attr\(|parameters"
)


class UnregisteredLayers(Rule):
    """A module keeps layers in a plain list, tuple or dict.

    ## Why

    `nn.Module` finds its layers among its attributes, and does not look inside Python's own
    containers. Layers in one are missing from `parameters()` and `state_dict()`, and `.to()` leaves
    them behind: on a CPU they silently never train, and on a GPU the forward pass fails. Layers
    that have no weights, are registered elsewhere too, or are frozen are not reported.

    ## Bad

    ```python
    from torch import nn


    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = [nn.Linear(8, 8) for _ in range(3)]
    ```

    ## Good

    ```python
    from torch import nn


    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.ModuleList([nn.Linear(8, 8) for _ in range(3)])
    ```

    ## Fix

    Unsafe, because the layers start to train and checkpoints gain keys: the container becomes a
    `ModuleList`, `ModuleDict`, `ParameterList` or `ParameterDict`.

    ## Evidence

    Observed: the layers are missing from `parameters()`, and stay behind in a move.
    """

    code = "GPU210"
    name = "unregistered-layers"
    level = "error"
    advice = "Keep them in an nn.ModuleList or nn.ModuleDict, or its Parameter counterpart."
    fixes = "unsafe"
    triggers = tuple(Phrase("__init__", shape) for shape in _SHAPES)
    signatures = (
        Signature(r"optimizer got an empty parameter list", needs_finding=True),
        MIXED_DEVICES,
    )

    def finish(self) -> None:
        for start in self.model.calls("torch.nn.Module", "lightning.LightningModule"):
            module = start.instance
            for name, value in list(module.attrs.items()) if module else ():
                if module and isinstance(name, str) and type(value) in (Seq, Dict):
                    self._check(module, name, value)

    def _check(self, module: Object, name: str, container: Value) -> None:
        stores = [store for store in self.model.stores(name) if store.owner is module]
        layers = [layer for layer in _leaves(container) if _is_built_by(module, layer)]
        if not stores or not layers or _may_register(module, name):
            return
        lost = [
            layer
            for layer in layers
            if not self._is_kept(module, layer) and has_weights(self.model, layer, stores[-1])
        ]
        if lost:
            what = "Parameters" if made_by(lost[0]) == PARAMETER else "Layers"
            self.report(
                stores[-1],
                f"{what} in a plain {container.kind} are not registered: they are never trained "
                "or saved, and on a GPU machine they stay on the CPU.",
                related=[(lost[0].call, "built here")],
                fix=self._fix(stores[-1], container),
            )

    def _is_kept(self, module: Object, layer: Object) -> bool:
        """Whether it is registered after all, or is left out on purpose."""
        own = [arm for value in module.attrs.values() for _, arm in arms(value)]
        if any(holds(value, layer) for value in own if type(value) is Object):
            return True
        if any(use.name in _HANDLED_BY_HAND for use in layer.uses):
            return True
        later: Iterable[Event] = self.model.events[layer.call.index + 1 if layer.call else 0 :]
        later = takewhile(lambda event: module.call in event.context.callers, later)
        return any(type(event) is Call and _may_take(event, module, layer) for event in later)

    def _fix(self, store: Store, container: Value) -> Fix | None:
        assignment = store.statement
        if not isinstance(assignment, (cst.Assign, cst.AnnAssign)) or assignment.value is None:
            return None
        contents = _leaves(container)
        kinds = {"Parameter" if made_by(x) == PARAMETER else x.kind for x in contents}
        is_flat = all(type(part) is Object for part in parts(container))
        keys = container.entries if type(container) is Dict else {}
        if not is_flat or kinds not in ({"module"}, {"Parameter"}):
            return None
        if any(type(key) is not str or "." in key for key in keys):
            return None
        written = assignment.value
        is_filled_later = any(x.call and x.call.index > store.index for x in contents)
        if is_filled_later and isinstance(written, cst.Name):
            return None
        shape = "Dict" if type(container) is Dict else "List"
        name, imports = codemod.imported(store.place, f"torch.nn.{kinds.pop().title()}{shape}")
        start, end = store.tree.offsets(written, parentheses=True)
        old = store.tree.source.text[start:end]
        is_bare = isinstance(written, cst.Tuple) and not written.lpar
        inner = "" if old in ("[]", "{}", "list()", "dict()") else f"[{old}]" if is_bare else old
        edit = codemod.difference(start, old, f"{name}({inner})")
        return codemod.unsafe("Register them", edit, *imports)


def _may_take(call: Call, module: Object, layer: Object) -> bool:
    """Whether a call that may register the layer is given it, other than inside its module."""
    if call.name in _ONLY_LOOK or (call.followed and type(call.callee) is Function):
        return False
    given = (value for value in (*call.inputs, *call.starred) if not holds(value, module))
    return any(holds(value, layer) for value in given)


def _leaves(value: Value, depth: int = 3) -> list[Object]:
    if type(value) is Object:
        return [value]
    return [leaf for part in parts(value) for leaf in _leaves(part, depth - 1)] if depth else []


def _is_built_by(module: Object, layer: Object) -> bool:
    """A layer that is handed in may be registered by its owner."""
    is_layer = layer.kind == "module" or made_by(layer) == PARAMETER
    if not is_layer or layer.call is None or layer.call.name.startswith("."):
        return False
    return module.call in layer.call.context.callers


def _may_register(module: Object, name: str) -> bool:
    """Whether its class has methods, which may not have run, that look after the container."""
    for cls in module.cls.lineage if module.cls else ():
        if any(map(cls.defines, ("parameters", "named_parameters", "_apply"))):
            return True
        for member in cls.piece.members if cls.piece else ():
            if (
                member.name != "__init__"
                and name in member.words
                and _REGISTERS.search(member.code)
            ):
                return True
    return False
