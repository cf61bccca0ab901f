from gpulint.analysis.events import Call
from gpulint.analysis.libraries.collectives import COLLECTIVES
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.questions import autograd, ranks, stepping, training, weights
from gpulint.analysis.questions.communication import wrapped_forwards
from gpulint.analysis.values import Object, ancestry
from gpulint.ruleset.rule import Rule
from gpulint_rules.distributed.shared import COLLECTIVE_WORDS, JOB_WORDS

_NOT_FORWARD = (".to", ".cuda", ".cpu", ".train", ".eval", ".float", ".half")


class DdpForwardBypassed(Rule):
    """The model is trained without going through its `DistributedDataParallel` wrapper.

    ## Why

    The wrapper's `forward` prepares the averaging of the gradients in the next `backward()`.
    Calling `ddp.module`, one of its methods, or the variable that was wrapped skips that. Nothing
    fails: each rank trains its own copy, and the checkpoint holds what one of them learnt.

    One call through the wrapper in the same step is enough, as in `ddp.module.head(ddp(x))`.
    The rule is also silent if the program reduces the gradients itself.

    ## Bad

    ```python
    import torch
    from torch.nn.parallel import DistributedDataParallel

    torch.distributed.init_process_group("gloo")
    net = torch.nn.Linear(4, 1)
    ddp = DistributedDataParallel(net)
    net(torch.randn(2, 4)).sum().backward()
    ```

    ## Good

    ```python
    import torch
    from torch.nn.parallel import DistributedDataParallel

    torch.distributed.init_process_group("gloo")
    net = torch.nn.Linear(4, 1)
    ddp = DistributedDataParallel(net)
    ddp(torch.randn(2, 4)).sum().backward()
    ```

    ## Fix

    None: a method other than `forward` has to be called from `forward` first.

    ## Evidence

    Observed with two gloo ranks: no error, and the ranks end with different weights.
    """

    code = "GPU506"
    name = "ddp-forward-bypassed"
    level = "error"
    advice = "Call the wrapper itself, and let the model's forward call any other method."
    triggers = (*JOB_WORDS, *COLLECTIVE_WORDS, "backward")

    def finish(self) -> None:
        model = self.model
        for backward in autograd.backward_passes(model) if model.calls(DDP) else ():
            for built in ranks.wrappers_before(model, backward.call):
                bypass = self._bypass(built, backward) if backward.fills_gradients else None
                if bypass is not None and not self._is_synchronised(built, backward):
                    self.report(
                        training.seen_from(bypass, backward.call),
                        "This call bypasses the DistributedDataParallel wrapper, so gradients are "
                        "never averaged: with several processes each rank trains its own model.",
                        related=[
                            (built, "wrapped here"),
                            (bypass, "bare model called here"),
                            (backward.call, "backpropagated here"),
                        ],
                        group=repr(built.span),
                    )

    def _bypass(self, built: Call, backward: autograd.Backward) -> Call | None:
        """The first call of the bare model, or of a part of it, that the loss comes from."""
        job = built.guard & backward.call.guard & ranks.BOTH_RANKS
        wrapped = weights.networks(built.argument(0, "module"), job)
        for call in self.model.events[built.end : backward.call.index]:
            if type(call) is not Call or call.receiver is None or call.name in _NOT_FORWARD:
                continue
            if call.receiver.kind == "wrapper" or not autograd.recording(call).meets(job):
                continue
            outputs = [x for x in autograd.outputs_of(call) if type(x) is Object]
            if not backward.reached.isdisjoint(outputs) and any(
                weights.contains(outer, inner) and inner.kind != "tensor"
                for outer in wrapped
                for inner in weights.networks(call.receiver)
            ):
                return call if self._is_trained(wrapped) else None
        return None

    def _is_trained(self, wrapped: list[Object]) -> bool:
        """A wrapped teacher or critic that no optimizer holds has nothing to average."""
        steps = stepping.optimizer_steps(self.model)
        owners = [weights.owners_of(step.optimizer) for step in steps]
        return not (owners and all(owners)) or any(weights.overlap(x, wrapped) for x in owners)

    def _is_synchronised(self, built: Call, backward: autograd.Backward) -> bool:
        model, wrapper = self.model, built.result
        assert type(wrapper) is Object
        through = [x for x in wrapper.uses if x.name in (".__call__", ".forward")]
        through = [call for call in through if autograd.recording(call)]
        step = backward.call.context.loops
        if any(x.context.loops[: len(step)] == step for x in through):
            return True
        # Gradients may be accumulated bare, and averaged by the step's last pass.
        for call in through if step else ():
            if call.context.loops[:1] == step[:1] and autograd.backwards_reaching(model, call):
                return True
        # One model of a GAN is called bare on purpose while the other is trained.
        if through and wrapped_forwards(model, backward):
            return True
        if any(
            type(x) is Object and x.call and wrapper in x.call.inputs and not x.call.followed
            for x in backward.reached
        ):
            return True
        return any(
            getattr(source, "label", "") == "grad"
            or getattr(getattr(source, "call", None), "name", "").endswith("parameters")
            for call in model.calls(*COLLECTIVES)
            for value in call.inputs
            if call.index > backward.call.index
            for source in ancestry(value, lambda x: x in backward.reached)
        )
