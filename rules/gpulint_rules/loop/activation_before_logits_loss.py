import re

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions import autograd, weights
from gpulint.analysis.values import Choice, Object, Seq, Value
from gpulint.ruleset.rule import Rule

_LOSSES = {
    "torch.nn.CrossEntropyLoss": "softmax",
    "torch.nn.functional.cross_entropy": "softmax",
    "torch.nn.BCEWithLogitsLoss": "sigmoid",
    "torch.nn.functional.binary_cross_entropy_with_logits": "sigmoid",
    "torch.nn.MultiLabelSoftMarginLoss": "sigmoid",
    "torch.nn.functional.multilabel_soft_margin_loss": "sigmoid",
    "torchvision.ops.sigmoid_focal_loss": "sigmoid",
}
_ACTIVATION = re.compile(r"(?:torch(?:\.nn(?:\.functional)?)?)?\.(softmax|sigmoid)(?:2d|_)?", re.I)
_RESHAPING = re.compile(
    r"(torch)?\.(view|reshape|squeeze|unsqueeze|flatten|permute|transpose|contiguous|float|double"
    r"|to|cuda|cpu|clone|view_as|type_as)"
)
_CLASSIFIERS = ("torchvision.models.", "timm.")
_HEADS = ("fc", "classifier", "head", "heads")
_MAX_STEPS = 12


class ActivationBeforeLogitsLoss(Rule):
    """Softmax or sigmoid feeds a loss that applies it again.

    ## Why

    `CrossEntropyLoss` and `BCEWithLogitsLoss` take raw scores. Given probabilities, they see
    scores between 0 and 1: with ten classes the loss cannot fall below 1.46, gradients are small,
    and the model learns slowly with no error. The activation is often the last line of a
    `forward` in another file. `log_softmax` is harmless, and so are probabilities as the target.

    ## Bad

    ```python
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(4, 3), nn.Softmax(dim=1))
    loss = nn.functional.cross_entropy(model(torch.randn(2, 4)), torch.tensor([0, 2]))
    ```

    ## Good

    ```python
    import torch
    from torch import nn

    model = nn.Sequential(nn.Linear(4, 3))
    loss = nn.functional.cross_entropy(model(torch.randn(2, 4)), torch.tensor([0, 2]))
    ```

    ## Fix

    None: other code may rely on the probabilities.

    ## Evidence

    Observed: the loss of a perfect prediction stays at its floor instead of reaching 0.
    """

    code = "GPU609"
    name = "activation-before-logits-loss"
    level = "error"
    advice = "Give the loss the raw scores, and apply the activation only for predictions."
    requires = ("softmax", "Softmax", "sigmoid", "Sigmoid", "training_step")
    triggers = (*(name.rpartition(".")[2] for name in _LOSSES), "training_step")
    watches = tuple(_LOSSES)

    def finish(self) -> None:
        found = self.model.calls(*_LOSSES)
        if not found:
            return
        losses = [(call, call.name) for call in found if call.name.rpartition(".")[2].islower()] + [
            (call, made_by(call.receiver))
            for call in autograd.forward_calls(self.model)
            if type(call.receiver) is Object and not call.receiver.cls
        ]
        for call, name in losses:
            if name not in _LOSSES:
                continue
            scores = call.argument(0, "inputs" if "focal" in name else "input")
            for guard, arm in arms(scores, call.guard):
                activation = self._activation(arm, guard, _LOSSES[name], call, _MAX_STEPS)
                if activation and _is_sure(guard, call):
                    self.report(
                        call,
                        f"This loss applies {_LOSSES[name]} to values that have had it already, so "
                        "on every machine gradients are too small and the loss cannot reach 0.",
                        related=[(activation, f"{_LOSSES[name]} applied here")],
                        group=f"{activation.path}:{activation.span.start}",
                    )

    def _activation(
        self, value: Value, guard: Guard, wanted: str, loss: Call, steps: int
    ) -> Call | None:
        """The call of the wanted activation, if the value is its result."""
        if not steps:
            return None
        if type(value) is Choice:
            found = [
                (w, self._activation(x, w, wanted, loss, steps - 1)) for w, x in arms(value, guard)
            ]
            return next((call for when, call in found if call and _is_sure(when, loss)), None)
        if type(value) is not Object:
            return None
        call = value.call
        if call is not None and call.name in (".__call__", ".forward"):
            layer = _last_layer(call.receiver)
            if type(layer) is Object and not layer.cls:
                return layer.call if _applies(made_by(layer), wanted) else None
        elif call is not None and _applies(call.name, wanted):
            return call
        earlier = self._before(value, wanted)
        return self._activation(earlier, guard, wanted, loss, steps - 1) if earlier else None

    def _before(self, value: Object, wanted: str) -> Value | None:
        """The same numbers, one step earlier."""
        call = value.call
        if call is None and value.owner is None:
            return value.sources[0] if [type(x) for x in value.sources] == [Choice] else None
        if call is None:
            inner = self._before(value.owner, wanted) if type(value.owner) is Object else None
            index = value.label.strip("<>")
            if type(inner) is Seq:
                is_known = index.isdigit() and int(index) < len(inner.items)
                return inner.items[int(index)] if is_known else None
            return value.owner if not value.is_attribute else None
        if _RESHAPING.fullmatch(call.name):
            return call.receiver or call.argument(0)
        if call.name not in (".__call__", ".forward"):
            return None
        if len(value.sources) > len(call.inputs) + 1:
            return value.sources[-1]
        models = weights.networks(call.receiver)
        may_apply = any(x.cls and wanted in x.cls.place.source.text.lower() for x in models)
        return self.model.look_inside(call) if may_apply else None


def _applies(name: str, wanted: str) -> bool:
    match = _ACTIVATION.fullmatch(name)
    return match is not None and match[1].lower() == wanted


def _is_sure(guard: Guard, loss: Call) -> bool:
    """Whether the loss gets it with the default options, whatever unseen code decides."""
    missed = loss.guard & ~guard
    return not missed.quantify(option="default", exception="default", opaque="some")


def _last_layer(model: Value | None) -> Value | None:
    """The layer whose output a library's container returns, or else the model itself."""
    if type(model) is Object and made_by(model).startswith(_CLASSIFIERS) and not model.cls:
        model = next((model.attrs[name] for name in _HEADS if name in model.attrs), None)
    while type(model) is Object and made_by(model) == "torch.nn.Sequential" and not model.cls:
        layers = model.attrs.get("<elements>")
        if type(layers) is not Seq or layers.rest or not layers.items:
            return None
        model = layers.items[-1]
    return model
