import re

from gpulint.analysis.choices import constants
from gpulint.analysis.events import Call, Store
from gpulint.analysis.libraries.torch_devices import SELECTORS
from gpulint.analysis.libraries.torch_modules import DATA_PARALLEL
from gpulint.analysis.questions.devices import (
    MASK,
    cuda_arms,
    device_calls,
    device_stores,
    known_indices,
)
from gpulint.analysis.questions.masks import hidden_devices
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import OPTION, Const
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.outline import outline_of
from gpulint_rules.devices import indices


class HardcodedDeviceIndex(Rule):
    """A GPU other than the first is named, and nothing proves that it is there.

    ## Why

    `"cuda:1"`, `.cuda(2)` and `device_ids=[0, 1]` describe the author's machine. On one with
    fewer GPUs the first use fails, although `is_available()` is true: that proves only device 0.
    `torch.device("cuda:7")` alone never fails, so only devices that are used are reported. An
    option counts if its default is above 0 and nothing checks it.

    ## Bad

    ```python
    import torch

    device = torch.device("cuda:1" if torch.cuda.is_available() else "cpu")
    model = torch.nn.Linear(4, 2).to(device)
    ```

    ## Good

    ```python
    import torch

    device = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
    model = torch.nn.Linear(4, 2).to(device)
    ```

    ## Fix

    Unsafe, because it changes which GPUs are used: the index becomes 0, and DataParallel loses
    its `device_ids`, so that it uses every visible GPU. Choose the GPUs with
    `CUDA_VISIBLE_DEVICES` when you start the script.

    ## Evidence

    Taken from the source: `invalid device ordinal`, or `Invalid device id` from DataParallel.
    """

    code = "GPU202"
    name = "hardcoded-device-index"
    level = "warning"
    advice = (
        "Check torch.cuda.device_count() first, or use the first GPU and choose it with "
        "CUDA_VISIBLE_DEVICES."
    )
    fixes = "unsafe"
    triggers = (
        Phrase("cuda", r"""cuda:(?!0['"])|device\(\s*['"]cuda['"]\s*,|cuda\.device\(\s*[1-9]"""),
        Phrase("cuda", r"\.cuda\(\s*(?!non_blocking)[^\s)]"),
        Phrase("DataParallel", r"device_ids|DataParallel\([^()]*,"),
        Phrase("to", r"\.to\(\s*[1-9]"),
        Phrase("device", r"\bdevice\s*[=(]\s*[1-9]"),
    )
    signatures = (
        Signature(r"invalid device ordinal", unless=("set_device",)),
        Signature(r"AssertionError: Invalid device id"),
        Signature(r"deserialize object on CUDA device \d+ but torch\.cuda\.device_count\(\) is"),
    )

    def finish(self) -> None:
        reported: set[object] = set()
        used: set[object] = set()
        for call in self.model.once(device_calls):
            named = [(guard, index) for guard, index in known_indices(call) if index.value > 0]
            used.update(index.place for _, index in named)
            absent = [
                index
                for guard, index in (named if call.name not in SELECTORS else ())
                if (index.place or call.node) not in reported
                and indices.may_be_absent(call, guard, index)
            ]
            if absent and not hidden_devices(self.model, call):
                reported.update(index.place or call.node for index in absent)
                self._report(call, max(absent, key=lambda index: index.value))
        for store in self.model.once(device_stores):
            self._check_unseen_use(store, used)

    def _check_unseen_use(self, store: Store, used: set[object]) -> None:
        """A device that only functions which were not walked send data to."""
        for when, device in cuda_arms(store.value, store.guard):
            for guard, index in constants(device.index, when):
                if not index.value or index.place in used or type(index.value) is not int:
                    continue
                code = outline_of(store.tree.source).code
                is_sent = re.search(
                    rf"(\.to\(|device=)\s*(\w+\.)?{re.escape(store.name)}\s*[,)]", code
                )
                is_last = self.model.stores(store.name)[-1] is store
                is_open = is_sent and is_last and "device_count" not in code and MASK not in code
                if is_open and indices.may_be_absent(store, guard, index):
                    self._report(store, index)

    def _report(self, use: Call | Store, index: Const) -> None:
        is_wrapper = isinstance(use, Call) and use.name == DATA_PARALLEL
        ids = use.written(1, "device_ids") if isinstance(use, Call) and is_wrapper else None
        literal = indices.literal_of(index)
        if ids and isinstance(use, Call):
            at, edit = use.place.at(ids.value), indices.without_ids(use)
        else:
            at, edit = literal or use.place, indices.renumbered(literal, 0) if literal else None
        source = f", from the default of {index.label}," if index.traits & OPTION else ""
        is_shown = isinstance(use, Call) and not ids and use.context.root is None
        self.report(
            at,
            f"GPU {index.value}{source} does not exist on machines "
            f"{indices.machines_without(index.value)}, so using it raises there.",
            related=[(index.place, "index set here"), (use if is_shown else None, "used here")],
            fix=codemod.unsafe("Use the GPUs that are visible", edit),
            group="index",
        )
