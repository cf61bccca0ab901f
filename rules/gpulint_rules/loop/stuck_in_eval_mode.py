import re

import libcst as cst

from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event, Loop
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions import autograd, eval_mode, stepping, training, weights
from gpulint.analysis.questions.training import is_during
from gpulint.analysis.triggers import TRAINS, Phrase
from gpulint.analysis.values import Const, Object, Value, parts
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.walk import dotted_name

_SENSITIVE = re.compile(
    r"[dD]ropout|BatchNorm|batch_norm|InstanceNorm|RReLU|^training$|Transformer|Attention"
    r"|(LSTM|GRU|RNN)$"
)


class StuckInEvalMode(Rule):
    """Training goes on after an evaluation, without `.train()`.

    ## Why

    `model.eval()` lasts until `model.train()`. In between, dropout is off and BatchNorm neither
    uses the batch's statistics nor updates its own. So the first epoch trains one model and the
    others another, with no error, except that cuDNN's recurrent layers raise on a GPU.

    A model that is trained in evaluation mode on purpose, with no evaluation in between, is not
    reported. Nor is one whose layers are all known to ignore the mode.

    ## Bad

    ```python
    import torch

    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(3):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).sum().backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            print(model(torch.ones(4)))
    ```

    ## Good

    ```python
    import torch

    model = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for epoch in range(3):
        model.train()
        optimizer.zero_grad()
        model(torch.randn(8, 4)).sum().backward()
        optimizer.step()
        model.eval()
        with torch.no_grad():
            print(model(torch.ones(4)))
    ```

    ## Fix

    Unsafe, because training changes: `.train()` is called where training resumes.

    ## Evidence

    Observed: from the second epoch on, dropout is off and BatchNorm's statistics stand still.
    cuDNN's error is taken from the source.
    """

    code = "GPU607"
    name = "stuck-in-eval-mode"
    level = "error"
    advice = "Call model.train() before training resumes."
    fixes = "unsafe"
    requires = TRAINS
    triggers = (Phrase("train", r"\.train\(\s*(mode=)?\w*\s*\)"),)
    watches = (".eval",)
    signatures = (Signature(r"RNN backward can only be called in training mode"),)

    def finish(self) -> None:
        if not any(switch.evaluates for switch in eval_mode.switches(self.model)):
            return
        for forward in training.outermost_forwards(self.model):
            used = weights.networks(forward.receiver, forward.guard)
            switch = self._trains(forward, used) and self._left_evaluating(forward, used)
            if switch and self._minds_the_mode(used, forward):
                self.report(
                    forward,
                    "After the evaluation this model trains in evaluation mode, so on every "
                    "machine dropout is off and BatchNorm's statistics stand still; on a GPU, "
                    "recurrent layers raise.",
                    related=[(switch, "evaluation mode set here")],
                    fix=self._fix(forward, switch),
                    group=f"{switch.path}:{switch.span.start}",
                )

    def _left_evaluating(self, forward: Call, used: list[Object]) -> Call | None:
        """The switch of an evaluation before this call, or after it in an earlier pass."""
        for _, switch in eval_mode.evaluation_mode(self.model, forward)[:1]:
            span = self.model.events[switch.index : forward.index]
            is_left = self._evaluates(span, used) and not self._may_resume(span, switch, used)
            return switch if is_left else None
        loops = training.repeating_loops(forward)
        for switch, evaluates in eval_mode.switches_near(self.model, used):
            loop = next((x for x in loops if x in switch.context.loops), None)
            if loop is None or switch.index < forward.index or not evaluates & forward.guard:
                continue
            switched = weights.networks(switch.receiver, switch.guard)
            if any(weights.contains(one, other) for one in switched for other in used):
                events = self.model.events
                span = events[switch.index : loop.end] + events[loop.index : forward.index]
                if not self._may_resume(span, switch, used) and not _is_rebuilt(used, loop):
                    return switch
        return None

    def _evaluates(self, span: list[Event], used: list[Object]) -> bool:
        return any(
            weights.overlap(weights.networks(call.receiver), used)
            and not autograd.backwards_reaching(self.model, call)
            for call in training.outermost_forwards(self.model)
            if span[0].index < call.index <= span[-1].index
        )

    def _may_resume(self, span: list[Event], switch: Call, used: list[Object]) -> bool:
        """Whether training mode may come back, or the loop may end, in these events."""
        likeliest = [event for event in span[1:] if event.name == ".train"]
        for event in likeliest + span[1:]:
            if event.name == "break":
                loop = event.context.loops[-1]
                is_shared = is_during(switch, loop) and is_during(span[-1], loop)
                if is_shared and switch.guard.implies(event.guard):
                    return True
            elif event.name == "training" or (type(event) is Call and self._may_train(event, used)):
                return True
        return False

    def _may_train(self, call: Call, used: list[Object]) -> bool:
        if call.name == ".train":
            return not (call.followed or _is_false(call)) and weights.may_concern(call, used)
        return training.is_unseen(self.model, call) and (
            weights.is_handed(call, used) or type(call.callee) is Function
        )

    def _trains(self, forward: Call, used: list[Object]) -> bool:
        passes = [found.call for found in autograd.backwards_reaching(self.model, forward)]
        return bool(passes and autograd.recording(forward)) and any(
            step.call.index > forward.index
            and step.call.guard & forward.guard
            and is_during(step.call, loop)
            and (
                weights.overlap(owners, used)
                if (owners := weights.owners_of(step.optimizer))
                else forward.context.root is not None
            )
            for loop in training.repeating_loops(forward)
            for step in stepping.optimizer_steps(self.model)
        )

    def _minds_the_mode(self, values: list[Object] | list[Value], at: Call, depth: int = 4) -> bool:
        """False only if every layer is known, and the same in both modes."""
        for value in values:
            inner = list(parts(value))
            if type(value) is Object and value.kind in ("module", "wrapper", ""):
                name = made_by(value)
                if value.cls:
                    if any(_SENSITIVE.search(w) for cls in value.cls.lineage for w in cls.words):
                        return True
                    inner = list(self.model.attributes(value, at).values())
                elif not name.startswith("torch.nn.") or _SENSITIVE.search(name):
                    return True
                else:
                    inner = list(value.attrs.values())
            if inner and (not depth or self._minds_the_mode(inner, at, depth - 1)):
                return True
        return False

    def _fix(self, forward: Call, switch: Call) -> Fix | None:
        func = getattr(forward.node, "func", forward.node)
        name = dotted_name(func).removesuffix(".forward")
        own = [
            loop
            for loop in forward.context.loops
            if loop.context.callers == forward.context.callers
            and isinstance(loop.node, (cst.For, cst.While))
            and not is_during(switch, loop)
        ]
        statement = own[0].node if own else forward.statement
        stores = self.model.stores(name.partition(".")[0])
        if not name or (own and any(is_during(store, own[0]) for store in stores)):
            return None
        if isinstance(statement, cst.If):
            return None
        edit = codemod.insert_before(forward.place.at(statement), f"{name}.train()")
        return codemod.unsafe("Return to training mode", edit)


def _is_false(train: Call) -> bool:
    mode = train.argument(0, "mode")
    return type(mode) is Const and not mode.value


def _is_rebuilt(used: list[Object], loop: Loop) -> bool:
    """A model that each pass makes anew, as for each fold, starts in training mode."""
    return any(network.call and is_during(network.call, loop) for network in used)
