from gpulint.analysis.events import Call
from gpulint.analysis.questions import scaling, stepping, training, weights
from gpulint.analysis.questions.scaling import Scaler
from gpulint.analysis.questions.stepping import Step
from gpulint.analysis.questions.training import go_together, is_during
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import ancestry
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint_rules.loop import scaler_fixes

_CLIPS = tuple(f"torch.nn.utils.clip_grad_{kind}" for kind in ("norm_", "norm", "value_"))
_WHERE = "Wherever the scaler is enabled, as on a GPU, "


class ScalerMisuse(Rule):
    """A GradScaler's steps are missing or out of order.

    ## Why

    The order is `scale(loss).backward()`, optionally `unscale_` and clipping, `step`, `update`.

    | Mistake | Result |
    |---|---|
    | `optimizer.step()` on scaled gradients | An SGD step is 65536 times too large |
    | Clipping before `unscale_` | The step is 65536 times too small |
    | `scaler.step` after a plain `loss.backward()` | Raises, or the step is far too small |
    | No `update()` after `scaler.step` | The second step raises |
    | `update()` with no step before it | Raises |
    | `unscale_` twice for one step, or after it | Raises |

    A scaler that is disabled, as `torch.cuda.amp.GradScaler` is without a GPU, hides them all.

    ## Bad

    ```python
    import torch

    def train(model, loader, optimizer, scaler):
        for batch in loader:
            optimizer.zero_grad()
            scaler.scale(model(batch).sum()).backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
    ```

    ## Good

    ```python
    import torch

    def train(model, loader, optimizer, scaler):
        for batch in loader:
            optimizer.zero_grad()
            scaler.scale(model(batch).sum()).backward()
            scaler.unscale_(optimizer)
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            scaler.step(optimizer)
            scaler.update()
    ```

    ## Fix

    Unsafe, because training changes: the missing `scale`, `unscale_`, `step` or `update` is
    added. Calls that are out of order must be moved by hand.

    ## Evidence

    Every row of the table was observed with a scaler for the CPU.
    """

    code = "GPU604"
    name = "scaler-misuse"
    level = "error"
    advice = "Keep the order: scale(loss).backward(), unscale_(), clip, step(), update()."
    fixes = "unsafe"
    triggers = ("GradScaler", "unscale_", Phrase("scale", r"\.scale\(.*\)\.backward\("))
    watches = (".scale",)
    signatures = (
        Signature(r"(step|unscale_)\(\) has already been called (on this optimizer )?since the"),
        Signature(r"unscale_\(\) is being called after step\(\)"),
        Signature(r"No inf checks were recorded prior to update"),
        Signature(r"Attempted (step|unscale_|update) but _scale is None"),
    )

    def finish(self) -> None:
        for scaler in scaling.used_scalers(self.model):
            steps = stepping.optimizer_steps(self.model)
            own = [step for step in steps if step.scaler is scaler.value]
            for step in steps:
                if step.scaler is None:
                    self._check_plain_step(scaler, step, own)
                elif step in own and step.call.guard & scaler.enabled:
                    self._check_scaling(scaler, step)
                    self._check_update(scaler, step)
                    self._check_unscaling(scaler, step)
                    self._check_clipping(scaler, step)

    def _check_plain_step(self, scaler: Scaler, step: Step, own: list[Step]) -> None:
        call = step.call
        backward = scaler.scaled_before(self.model, call)
        if backward is None or self._unscales(scaler, backward, call, step):
            return
        twins = [s.call for s in own if s.optimizer is step.optimizer and s.call.guard & call.guard]
        if twins and not any(go_together(twin, call) for twin in twins):
            return
        effect = "steps a second time" if twins else "steps with gradients that are still scaled"
        self.report(
            call,
            f"{_WHERE}this optimizer {effect}, and does not skip infinite ones.",
            advice="Step through scaler.step(optimizer) alone, then call scaler.update().",
            related=[(backward, "gradients scaled here")],
            fix=None if twins else scaler_fixes.step_through(scaler, call, backward),
        )

    def _unscales(self, scaler: Scaler, first: Call, last: Call, step: Step) -> bool:
        """Whether the gradients may be unscaled between two calls, perhaps out of sight."""
        return any(
            weights.may_share_parameters(call.argument(0, "optimizer"), step.optimizer)
            for call in scaler.between(".unscale_", first, last)
        ) or any(self._is_handed_on(scaler, e) for e in self.model.events[first.index : last.index])

    def _is_handed_on(self, scaler: Scaler, call: object) -> bool:
        return (
            type(call) is Call
            and training.is_unseen(self.model, call)
            and weights.is_handed(call, [scaler.value])
        )

    def _check_scaling(self, scaler: Scaler, step: Step) -> None:
        guard = step.call.guard & scaler.enabled
        passes = [b for b in scaling.backwards_before(self.model, step.call) if b.guard & guard]
        if not passes or any(b in scaler.backwards or b.args for b in passes):
            return
        if go_together(passes[-1], step.call) and not scaler.calls(".get_scale"):
            self.report(
                passes[-1],
                f"{_WHERE}scaler.step() raises or shrinks the step, since this loss is not scaled.",
                advice="Call scaler.scale(loss).backward().",
                related=[(step.call, "stepped here")],
                fix=scaler_fixes.scale_loss(passes[-1], step.call),
            )

    def _check_update(self, scaler: Scaler, step: Step) -> None:
        call, loops = step.call, training.repeating_loops(step.call)
        passes = scaling.backwards_before(self.model, call)
        loop = next((loop for loop in loops if any(is_during(b, loop) for b in passes)), None)
        if loop is None or (scaler.value.call and is_during(scaler.value.call, loop)):
            return
        updates = [update for update in scaler.calls(".update") if is_during(update, loop)]
        is_hidden = any(self._is_handed_on(scaler, event) for event in self.model.inside(loop))
        if not is_hidden and not any(update.guard & call.guard for update in updates):
            last = [s for s in scaler.calls(".step") if is_during(s, loop) and s.guard & call.guard]
            self.report(
                last[-1],
                f"{_WHERE}the second step raises, since update() is not called between them.",
                advice="Call scaler.update() after the last scaler.step() of each pass.",
                fix=scaler_fixes.add_update(last[-1]),
            )
        steps = [*scaler.calls(".step"), *scaler.calls(".unscale_")]
        for update in updates:
            stepped = [s for s in steps if is_during(s, loop) and s.guard & update.guard]
            is_early = all(update.index < s.index for s in stepped) and go_together(update, call)
            is_eager = stepped == [call] and _is_periodic_part(call, update)
            if stepped and (is_early or is_eager) and not update.inputs:
                self.report(
                    update,
                    f"{_WHERE}update() raises in a pass in which no step came before it.",
                    advice="Call scaler.update() right after scaler.step(), and only then.",
                    related=[(call, "stepped here")],
                )

    def _check_unscaling(self, scaler: Scaler, step: Step) -> None:
        call = step.call
        passes = scaling.backwards_before(self.model, call)
        own = [u for u in scaler.calls(".unscale_") if u.argument(0, "optimizer") is step.optimizer]
        for unscale in own if passes else ():
            if passes[-1] not in scaling.backwards_before(self.model, unscale):
                continue
            earlier = [call, *own]
            is_repeated = any(
                passes[-1].index < other.index < unscale.index
                and go_together(other, unscale)
                and not scaler.between(".update", other, unscale)
                for other in earlier
            )
            is_alone = len(scaler.calls(".step")) == 1 or go_together(unscale, passes[-1])
            if is_repeated or (is_alone and _is_periodic_part(call, unscale)):
                self.report(
                    unscale,
                    f"{_WHERE}this raises: gradients are unscaled once for a step, and before it.",
                    advice="Call unscale_() once, between the last backward pass and the step.",
                    related=[(call, "stepped here")],
                )

    def _check_clipping(self, scaler: Scaler, step: Step) -> None:
        for clip in self.model.calls(*_CLIPS):
            backward = scaler.scaled_before(self.model, clip)
            if backward is None or not backward.guard & clip.guard & step.call.guard:
                continue
            if backward not in scaling.backwards_before(self.model, step.call):
                continue
            limit = clip.argument(1, "clip_value" if "value" in clip.name else "max_norm")
            scales = [call.result for call in scaler.calls(".get_scale")]
            if (
                clip.index > step.call.index
                or getattr(limit, "value", None) == float("inf")
                or getattr(limit, "name", "").endswith(".inf")
                or any(value in scales for value in ancestry(limit))
                or not weights.may_share_parameters(clip.argument(0, "parameters"), step.optimizer)
                or self._unscales(scaler, backward, clip, step)
            ):
                continue
            self.report(
                clip,
                f"{_WHERE}this clips gradients that are still scaled, so they end up as much as "
                "65536 times too small.",
                advice="Call scaler.unscale_(optimizer) before clipping.",
                related=[(backward, "gradients scaled here")],
                fix=scaler_fixes.add_unscale(scaler, clip, step.call),
            )


def _is_periodic_part(step: Call, other: Call) -> bool:
    """Whether the step is taken every few passes, while the other call is made in each."""
    return (
        step.guard.implies(other.guard)
        and step.guard is not other.guard
        and training.is_periodic(step)
        and not training.is_periodic(other)
    )
