import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.torch_modules import DATA_PARALLEL
from gpulint.analysis.questions.devices import MASK, device_calls, mask_writes
from gpulint.analysis.questions.masks import Hidden, hidden_devices
from gpulint.analysis.questions.protection import is_caught
from gpulint.analysis.values import Const
from gpulint.findings import Edit
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import walk
from gpulint_rules.devices import indices


class DeviceOutsideVisible(Rule):
    """The script uses a GPU index that its own `CUDA_VISIBLE_DEVICES` hides.

    ## Why

    The visible GPUs are renumbered from 0. After `CUDA_VISIBLE_DEVICES = "2"` the only GPU is
    `cuda:0`, and `cuda:2` fails on every machine. One option that gives both the mask and the
    index works only for the first GPUs, so it is reported whatever its default is.

    ## Bad

    ```python
    import os
    import torch

    os.environ["CUDA_VISIBLE_DEVICES"] = "2"
    weights = torch.ones(4, device="cuda:2")
    ```

    ## Good

    ```python
    import os
    import torch

    os.environ["CUDA_VISIBLE_DEVICES"] = "2"
    weights = torch.ones(4, device="cuda:0")
    ```

    ## Fix

    Unsafe: the index becomes the GPU's position in the mask, and DataParallel loses its
    `device_ids`, so that it uses every visible GPU.

    ## Evidence

    Taken from the source: `invalid device ordinal`, or `Invalid device id` from DataParallel.
    """

    code = "GPU204"
    name = "device-outside-visible"
    level = "error"
    advice = "Count the visible GPUs from 0, or drop the mask."
    fixes = "unsafe"
    triggers = (MASK,)
    supersedes = ("GPU201", "GPU207")
    signatures = (Signature(r"invalid device ordinal|Invalid device id", frames=(MASK,)),)

    def finish(self) -> None:
        if not self.model.once(mask_writes):
            return
        for call in self.model.once(device_calls):
            for hidden in hidden_devices(self.model, call)[-1:] if not is_caught(call) else ():
                self.report(
                    call,
                    _message(hidden),
                    related=[
                        (hidden.write.event, "mask set here"),
                        (getattr(hidden.number, "place", None), "index set here"),
                    ],
                    fix=codemod.unsafe("Count the visible GPUs from 0", self._edit(call, hidden)),
                    group=str(hidden.write.event.span),
                )

    def _edit(self, call: Call, hidden: Hidden) -> Edit | None:
        index, cards = hidden.number, hidden.cards
        if call.name == DATA_PARALLEL:
            return indices.without_ids(call)
        named = str(index.value) if type(index) is Const else ""
        if len(cards) > 1 and (hidden.option or named not in cards):
            return None
        position = cards.index(named) if named in cards else 0
        literal = indices.literal_of(index) if type(index) is Const and cards else None
        if literal and literal.source is call.tree.source and not _is_computed(hidden):
            return indices.renumbered(literal, position)
        if not cards and not hidden.option:
            return None
        makers = [call, *(c for c in self.model.calls("torch.device") if _gives(c, hidden))]
        edits = (_respelled(maker, position) for maker in makers if maker.path == call.path)
        return next(filter(None, edits), None)


def _is_computed(hidden: Hidden) -> bool:
    """Whether the mask is more than a literal, so that it may come from the index."""
    mask = hidden.write.value
    place = mask.place if type(mask) is Const else None
    return (
        bool(hidden.option)
        or not isinstance(place, Place)
        or place.code[1:-1] != getattr(mask, "value", "")
    )


def _gives(maker: Call, hidden: Hidden) -> bool:
    return any(arm is hidden.device for _, arm in arms(maker.result))


def _respelled(call: Call, position: int) -> Edit | None:
    """Replaces an index that is computed among the call's arguments."""
    for node in walk(call.node):
        if isinstance(node, cst.FormattedString) and call.place.at(node).code[2:7] == "cuda:":
            name = cst.SimpleString(f"{node.end}cuda:{position}{node.end}")
            return codemod.replace(call.place.at(node), name)
    is_number = call.name in (".cuda", "torch.cuda.set_device")
    written = call.written(0, "device") if is_number else None
    written = call.written(1, "index") if call.name == "torch.device" else written
    number = cst.Integer(str(position))
    return codemod.replace(call.place.at(written.value), number) if written else None


def _message(hidden: Hidden) -> str:
    if hidden.option:
        return (
            f"{hidden.option} gives both {MASK} and the index, but visible GPUs are renumbered "
            "from 0: choosing any but the first raises on every machine."
        )
    count = len(hidden.cards)
    left = {0: "no GPU", 1: "only cuda:0"}.get(count, f"only cuda:0 to cuda:{count - 1}")
    index = getattr(hidden.number, "value", None) or 0
    return f"{MASK} leaves {left}, so using GPU {index} raises on every machine."
