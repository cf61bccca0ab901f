import re

import libcst as cst

from gpulint.analysis.choices import objects
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event, Jump, Loop, Store, within
from gpulint.analysis.questions import stepping, training, weights
from gpulint.analysis.questions.stepping import Step
from gpulint.analysis.questions.training import is_during
from gpulint.analysis.triggers import TRAINS, Phrase
from gpulint.analysis.values import Object, Value, ancestry
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.syntax.walk import dotted_name

_MAY_CLEAR = re.compile(r"zero|(clear|reset|clean)\w*grad", re.IGNORECASE)
_IN_PLACE = (".zero_", ".fill_", ".mul_", ".copy_", "torch._foreach_zero_")


class MissingZeroGrad(Rule):
    """An optimizer steps in a loop that never clears its gradients.

    ## Why

    `backward()` adds to `.grad`, and neither `optimizer.step()` nor a GradScaler resets it. So
    each step applies the gradients of all earlier steps again, and training diverges or stalls
    with no error. Clearing through the model, setting `.grad` to None, and clearing once for
    several accumulated batches are all correct.

    ## Bad

    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(8, 2, 4):
        model(batch).sum().backward()
        optimizer.step()
    ```

    ## Good

    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in torch.randn(8, 2, 4):
        optimizer.zero_grad()
        model(batch).sum().backward()
        optimizer.step()
    ```

    ## Fix

    Unsafe, because training changes: `zero_grad()` is added before the backward pass, or after
    the step if gradients are accumulated.

    ## Evidence

    Observed: every step after the first reuses gradients that were already applied.
    """

    code = "GPU603"
    name = "missing-zero-grad"
    level = "error"
    advice = "Call the optimizer's zero_grad() once for each step()."
    fixes = "unsafe"
    requires = TRAINS
    triggers = (
        "zero_grad",
        Phrase("backward", r"\.backward\("),
        Phrase("step", r"\.step\(\w*\.?\w*\)"),
        Phrase("grad", r"\.grad(\s*=[^=]|(\.data)?\.(zero|fill)_)"),
    )
    watches = (".step",)

    def finish(self) -> None:
        for step in stepping.optimizer_steps(self.model):
            for loop in training.repeating_loops(step.call):
                passes = [
                    backward
                    for backward in within(training.gradient_passes(self.model), loop)
                    if is_during(backward, loop) and self._feeds(backward, step)
                ]
                if passes:
                    self._check(step, loop, passes)
                    break

    def _feeds(self, backward: Call, step: Step) -> bool:
        return backward.guard.meets(step.call.guard) and backward.receiver is not step.optimizer

    def _check(self, step: Step, loop: Loop, passes: list[Call]) -> None:
        clears = self._clears(step, (*loop.context.loops, loop)[0])
        inside = [clear for clear in clears if is_during(clear, loop)]
        backward = next(
            (b for b in passes if not any(self._covers(c, b, step, loop) for c in inside)), None
        )
        if backward is None or self._is_hidden(step, loop):
            return
        outer = [c for c in clears if any(is_during(c, around) for around in loop.context.loops)]
        if (
            outer
            and not backward.guard.implies(step.call.guard)
            and not training.is_periodic(step.call)
        ):
            return
        self.report(
            step.call,
            "This optimizer's gradients are not cleared between steps, so on every machine each "
            "step applies the gradients of the earlier ones again.",
            related=[
                (backward, "gradients added here"),
                *((clear, "cleared only here") for clear in [*inside, *outer][:1]),
            ],
            fix=self._fix(step, passes),
        )

    def _clears(self, step: Step, outermost: Loop) -> list[Event]:
        model = self.model
        targets: list[tuple[Event, Value | None]] = [
            *((call, call.receiver) for call in model.during(outermost, Call, ".zero_grad")),
            *(
                (store, store.owner)
                for store in model.during(outermost, Store, "grad")
                if store.owner
            ),
            *((call, _gradient_in(call)) for call in model.during(outermost, Call, *_IN_PLACE)),
        ]
        return [
            event
            for event, target in targets
            if target is not None
            and is_during(event, outermost)
            and weights.may_share_parameters(target, step.optimizer)
        ]

    def _covers(self, clear: Event, backward: Call, step: Step, loop: Loop) -> bool:
        """A clear in another branch may run in another pass, unless that has its own step."""
        trains = backward.guard & step.call.guard
        if clear.guard.meets(trains):
            return True
        sometimes = clear.guard.quantify(option="keep", exception="some", opaque="some")
        return sometimes.meets(trains) and not any(
            other.call is not step.call
            and other.optimizer is step.optimizer
            and is_during(other.call, loop)
            and clear.guard.implies(other.call.guard)
            for other in stepping.optimizer_steps(self.model)
        )

    def _is_hidden(self, step: Step, loop: Loop) -> bool:
        """Whether there is only one step, or something unseen may clear the gradients."""
        optimizers = [optimizer for _, optimizer in objects(step.optimizer, step.call.guard)]
        for optimizer in optimizers:
            if optimizer.call and is_during(optimizer.call, loop):
                return True
            if any("hook" in use.name for use in optimizer.uses):
                return True
        for event in self.model.inside(loop):
            if type(event) is Jump and event.name in ("break", "return"):
                leaves = event.context is step.call.context and event.index > step.call.index
                if leaves and step.call.guard.implies(event.guard):
                    return True
            elif type(event) is Call and self._may_clear(event, optimizers):
                return True
        return False

    def _may_clear(self, call: Call, optimizers: list[Object]) -> bool:
        if call.followed or call.name == ".zero_grad":
            return False
        if _MAY_CLEAR.search(call.name) and not call.name.endswith(("zeros", "_like", "zero", "_")):
            return True
        if call.receiver in stepping.scalers(self.model):
            return False
        owner = call.receiver
        holds = type(owner) is Object and any(x in optimizers for x in owner.attrs.values())
        return training.is_unseen(self.model, call) and (
            holds or weights.is_handed(call, optimizers) or type(call.callee) is Function
        )

    def _fix(self, step: Step, passes: list[Call]) -> Fix | None:
        call = step.call
        argument = call.written(0, "optimizer") if step.scaler else None
        func = getattr(call.node, "func", None)
        name = dotted_name(argument.value if argument else getattr(func, "value", call.node))
        if not name:
            return None
        statement, line = call.place.at(call.statement), f"{name}.zero_grad()"
        if call.inputs and not step.scaler:
            # A closure runs several times in one step, so it must clear them itself.
            inner = passes[0]
            if inner.tree is not call.tree or not is_during(inner, call):
                return None
            edit = codemod.insert_before(inner.place.at(inner.statement), line)
            return codemod.unsafe("Clear the gradients in the closure", edit)
        steps = [s.call.index for s in stepping.optimizer_steps(self.model)]
        earlier = max((index for index in steps if index < call.index), default=0)
        first = next((b for b in passes if earlier < b.index < call.index), None)
        if first and first.context is call.context and first.guard is call.guard:
            stores = (e for e in self.model.events[first.index : call.index] if type(e) is Store)
            if not any(store.name in name.split(".") for store in stores):
                edit = codemod.insert_before(first.place.at(first.statement), line)
                return codemod.unsafe("Clear the gradients before the backward pass", edit)
        is_simple = isinstance(call.statement, (cst.Expr, cst.Assign))
        edit = codemod.insert_after(statement, line) if is_simple else None
        return codemod.unsafe("Clear the gradients after the step", edit)


def _gradient_in(call: Call) -> Value | None:
    """The `.grad` that an in-place operation overwrites, if it does."""
    steps = ancestry(call.receiver or call.argument(0), lambda value: value.owner is None)
    return next((step for step in steps if getattr(step, "label", "") == "grad"), None)
