import re

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Branch, Event
from gpulint.analysis.libraries.torch_data import DATA_LOADER
from gpulint.analysis.questions.devices import mask_writes
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import Ref, Value
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.syntax.tree import Place
from gpulint_rules.devices.signs import NO_CUDA

_CHECK = re.compile(r"torch\.[\w.]+\.is_available")
_TAKE_A_FLAG = (
    *("builtins.bool", "builtins.int", "pytest.mark.skipif", "unittest.skipIf", DATA_LOADER),
    *("unittest.skipUnless", "torch.autocast", "torch.amp.autocast", "torch.cuda.amp.autocast"),
    *("torch.amp.GradScaler", "torch.cuda.amp.GradScaler"),
)


class UncalledAvailabilityCheck(Rule):
    """`is_available` is used as a condition without being called.

    ## Why

    A function is always true. `if torch.cuda.is_available:` therefore takes the GPU branch on
    every machine, and the CPU fallback beside it never runs. A reference that the program also
    calls is a callback, and is not reported.

    ## Bad

    ```python
    import torch

    device = "cuda" if torch.cuda.is_available else "cpu"
    ```

    ## Good

    ```python
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    ```

    ## Fix

    Safe: the function is called. It is unsafe in a program that sets `CUDA_VISIBLE_DEVICES`
    later, because the call makes CUDA read that variable.

    ## Evidence

    Observed without a GPU: `Torch not compiled with CUDA enabled`.
    """

    code = "GPU206"
    name = "uncalled-availability-check"
    level = "error"
    advice = "Call it: is_available()."
    fixes = "safe"
    triggers = (Phrase("is_available", r"\bis_available\b(?!\s*\()"),)
    signatures = NO_CUDA

    def finish(self) -> None:
        names = self.model.names(_CHECK)
        uses: list[tuple[Event, Value]] = [
            (branch, branch.value) for branch in self.model.named(Branch, *names)
        ]
        uses += [
            (call, arm)
            for call in self.model.calls(*_TAKE_A_FLAG)
            for given in call.inputs
            for _, arm in arms(given)
        ]
        for use, value in uses:
            if type(value) is Ref and _CHECK.fullmatch(value.name):
                self._check(use, value)

    def _check(self, use: Event, check: Ref) -> None:
        place = check.place or self._imported_name(use, check)
        if place is None or not isinstance(place.node, cst.BaseExpression):
            return
        if check.place and any(call.callee is check for call in self.model.calls(check.name)):
            return
        called = cst.Call(place.node)
        is_late = any(write.event.index > use.index for write in self.model.once(mask_writes))
        # Whoever overrides a default may pass a function, for a call that was not seen.
        is_default = any(isinstance(node, cst.Param) for node in place.ancestors())
        offer = codemod.unsafe if is_late or is_default else codemod.safe
        self.report(
            place,
            f"{check.name} is not called, so it counts as true even on machines where it is not.",
            related=[(use, "used as a condition here")],
            fix=offer("Call it", codemod.replace(place, called)),
        )

    def _imported_name(self, use: Event, check: Ref) -> Place | None:
        """Where `from torch.cuda import is_available` is used, directly or by way of a variable."""
        places = [use.place]
        if isinstance(use, Branch) and isinstance(use.node, cst.Name):
            stores = [store for store in self.model.stores(use.node.value) if store.value is check]
            values = [(store, getattr(store.statement, "value", None)) for store in stores]
            is_called = any(
                getattr(call.node.func, "value", None) == use.node.value
                for call in self.model.calls(check.name)
                if isinstance(call.node, cst.Call)
            )
            places += [store.place.at(node) for store, node in values if node and not is_called]
        return next((p for p in places if p.code == codemod.spelling(p, check.name)), None)
