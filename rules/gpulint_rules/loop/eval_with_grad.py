from collections.abc import Sequence

import libcst as cst

from gpulint.analysis.events import Call, Event, With
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions import autograd, eval_mode, freezing, stepping, training, weights
from gpulint.analysis.questions.training import is_during
from gpulint.analysis.triggers import TRAINS, Phrase
from gpulint.analysis.values import Object, ancestry
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.syntax.walk import walk

_DUMMIES = ("torch.rand", "torch.zeros", "torch.ones", "torch.empty")
_READINGS = (
    *(".argmax", ".softmax", ".topk", "torch.argmax", "torch.softmax", "torch.topk", "torch.max"),
    *(f"torch.nn.functional.{name}" for name in ("softmax", "cross_entropy", "mse_loss")),
    *(".item", ".tolist"),
)
_GRADIENT_WORDS = ("grad", "backward")


class EvalWithGrad(Rule):
    """A model is evaluated with autograd on, and nothing is backpropagated.

    ## Why

    `model.eval()` only changes layers such as dropout. Every forward pass still saves its
    activations for a backward pass, so evaluation needs as much memory as training, and a batch
    that should fit runs out of it on a smaller GPU.

    A loop that only feeds batches to a trained model counts as evaluation, even without `eval()`.
    The rule needs the whole chain of callers, since any of them may hold `no_grad`. It is silent
    for frozen models, for evaluations that use gradients, and for one call that only tries the
    model on a dummy input.

    ## Bad

    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    model.eval()
    for batch in torch.utils.data.DataLoader(torch.randn(8, 4)):
        print(model(batch).argmax())
    ```

    ## Good

    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    model.eval()
    with torch.no_grad():
        for batch in torch.utils.data.DataLoader(torch.randn(8, 4)):
            print(model(batch).argmax())
    ```

    ## Fix

    Unsafe, because another caller may need the gradients: the loop, or else the statement, is put
    under `torch.no_grad()`. There is none if this program also trains through that code.

    ## Evidence

    Observed: every output requires a gradient, and none is backpropagated.
    """

    code = "GPU602"
    name = "eval-with-grad"
    level = "warning"
    advice = "Evaluate under torch.no_grad() or torch.inference_mode()."
    fixes = "unsafe"
    requires = TRAINS
    triggers = (
        "set_grad_enabled",
        Phrase("eval", r"\.eval\(\s*\)"),
        Phrase("grad", r"grad\((?:(?<=autograd\.grad\()|(?<![.\w]grad\())"),
    )
    watches = (".eval",)

    def finish(self) -> None:
        wrapped = set()
        for forward in training.outermost_forwards(self.model):
            for guard, start in self._evaluations(forward):
                if not self._is_wasted(forward, training.is_recorded(self.model, forward, guard)):
                    continue
                if self._trains_elsewhere(forward, start):
                    continue
                use = _use_of_model(forward, start)
                block = _block_around(use, start)
                if any(is_during(call, block) for call in training.gradient_passes(self.model)):
                    block = use
                if block.node not in wrapped:
                    self.report(
                        use,
                        "This evaluation builds an autograd graph that nothing uses, so it needs "
                        "the memory of training and can run out of it on a machine with less.",
                        related=[(start, "the evaluation starts here")],
                        fix=self._fix(block),
                        group=f"{start.path}:{start.span.start}",
                    )
                wrapped.add(block.node)

    def _evaluations(self, forward: Call) -> Sequence[tuple[Guard, Event]]:
        """After `eval()`, or in a loop of its own that feeds batches to a model trained earlier."""
        if switched := eval_mode.evaluation_mode(self.model, forward):
            return switched
        loops = training.repeating_loops(forward)
        steps = [step.call for step in stepping.optimizer_steps(self.model)]
        if not (loops and steps and steps[0].index < loops[0].index):
            return []
        learning = [*steps, *training.gradient_passes(self.model), *self.model.calls(".zero_grad")]
        if not training.reads_batches(loops[0]) or any(is_during(x, loops[0]) for x in learning):
            return []
        is_trained = stepping.is_trained(self.model, weights.networks(forward.receiver))
        is_seen = not any(
            training.is_unseen(self.model, event)
            for event in self.model.inside(loops[0])
            if type(event) is Call
        )
        return [(forward.guard, loops[0])] if is_trained and is_seen else []

    def _is_wasted(self, forward: Call, guard: Guard) -> bool:
        return bool(guard) and not (
            self._may_be_differentiated(forward, guard)
            or stepping.is_stepped_unseen(self.model, forward)
            or _has_special_input(forward)
            or self._is_trial(forward)
            or freezing.may_be_frozen(self.model, forward)
            or any(self._is_joined(event, forward) for event in self.model.named(With, "with"))
        )

    def _trains_elsewhere(self, forward: Call, start: Event) -> bool:
        """Whether another caller backpropagates this very evaluation."""
        return any(
            switch.node is start.node and found.call.guard.meets(guard)
            for other in self.model.at(forward.node, Call)
            for found in autograd.backwards_reaching(self.model, other)
            for guard, switch in eval_mode.evaluation_mode(self.model, other)
        )

    def _is_trial(self, forward: Call) -> bool:
        """One call on a dummy input, from whose output no prediction or loss is taken."""
        is_dummy = any(made_by(source).startswith(_DUMMIES) for source in _input_sources(forward))
        if not is_dummy or forward.context.loops:
            return False
        return not any(
            forward in autograd.forwards_behind(self.model, read.receiver or read.argument(0))
            for read in self.model.calls(*_READINGS)
            if read.index > forward.index
        )

    def _is_joined(self, block: With, forward: Call) -> bool:
        """A `no_grad` that `and` drops is another rule's finding."""
        return type(block.node) is cst.BooleanOperation and is_during(forward, block)

    def _may_be_differentiated(self, forward: Call, guard: Guard) -> bool:
        cls = getattr(forward.receiver, "cls", None)
        if cls and any(map(cls.mentions, _GRADIENT_WORDS)):
            return True
        reaching = autograd.backwards_reaching(self.model, forward)
        loops = training.repeating_loops(forward)
        for found in autograd.backward_passes(self.model):
            call = found.call
            if not call.guard.meets(guard) or call.context.root is not forward.context.root:
                continue
            if found in reaching or is_during(call, forward):
                return True
            is_near = is_during(call, loops[0]) if loops else call.index > forward.index
            roots = autograd.roots_of(call)
            if is_near and not any(autograd.forwards_behind(self.model, root) for root in roots):
                return True
        return False

    def _fix(self, block: Event) -> Fix | None:
        no_grad = codemod.spelling(block.place, "torch.no_grad")
        statement = block.node if isinstance(block.node, (cst.For, cst.While)) else block.statement
        if no_grad is None or any(isinstance(node, cst.Yield) for node in walk(statement)):
            return None
        if isinstance(statement, (cst.If, cst.With)):
            return None
        covered = set(walk(statement))
        needed = [found.call for found in autograd.backward_passes(self.model)] + [
            forward
            for forward in autograd.forward_calls(self.model)
            if autograd.backwards_reaching(self.model, forward)
        ]
        if any(step.node in covered for call in needed for step in (call, *call.context.callers)):
            return None
        edits = codemod.wrap(block.place.at(statement), f"with {no_grad}():")
        return codemod.unsafe("Evaluate without gradients", *edits)


def _use_of_model(forward: Call, start: Event) -> Call:
    """The call of a method such as `model.encode`, which training may share, if it is in one."""
    for caller in forward.context.callers:
        is_method = type(caller) is Call and caller.receiver and caller.receiver.kind == "module"
        if type(caller) is Call and is_method and caller.index > start.index:
            return caller
    return forward


def _block_around(forward: Call, start: Event) -> Event:
    """The innermost loop, if it is in the same function and starts in evaluation mode."""
    for loop in reversed(forward.context.loops):
        is_own = loop.context.callers == forward.context.callers and loop.tree is forward.tree
        if is_own and loop.index >= start.index and isinstance(loop.node, (cst.For, cst.While)):
            return loop
    return forward


def _input_sources(forward: Call) -> list[Object]:
    return [
        step
        for value in forward.inputs
        for step in ancestry(value, lambda x: x.kind in ("loader", "module", "number", "size"))
        if type(step) is Object
    ]


def _has_special_input(forward: Call) -> bool:
    """One that asks for gradients, or an old `volatile` one."""
    for source in _input_sources(forward):
        keywords = source.call.keywords if source.call else {}
        if "volatile" in keywords or getattr(keywords.get("requires_grad"), "value", False):
            return True
        if "requires_grad" in source.attrs or made_by(source) == ".requires_grad_":
            return True
    return False
