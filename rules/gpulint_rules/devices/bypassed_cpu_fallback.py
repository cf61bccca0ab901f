import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, objects
from gpulint.analysis.events import Branch, Call
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.questions.devices import PROBES, cuda_devices, device_calls
from gpulint.analysis.questions.fallbacks import Fallback, fallback_for, fallbacks
from gpulint.analysis.questions.layers import may_hold_data
from gpulint.analysis.questions.protection import exposed, is_caught
from gpulint.analysis.triggers import MAY_FALL_BACK, Phrase
from gpulint.analysis.values import NONE, OPTION, Const, Device
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.syntax.tree import Place
from gpulint_rules.devices.falling_back import repair
from gpulint_rules.devices.indices import selects_cpu
from gpulint_rules.devices.signs import CHECKS_FOR_GPU, NO_CUDA, REJECTED_CPU

_WORK_WITHOUT_CUDA = (DDP, "torch.cuda.is_bf16_supported")
_IGNORE_A_NEGATIVE_INDEX = ("torch.cuda.set_device", "torch.cuda.device")


class BypassedCpuFallback(Rule):
    """A script that falls back to the CPU uses CUDA regardless.

    ## Why

    The script chooses the CPU when there is no GPU, and then calls `.cuda()`, names `"cuda"` or
    asks `torch.cuda` for something that needs one. The fallback promises what the script cannot
    keep. All such places in a file are one finding. A script with no fallback simply needs a GPU,
    and is not reported. A switch such as `--no-cuda` counts as a fallback too. One inside a
    large package that the script imports does not.

    ## Bad

    ```python
    import torch

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = torch.nn.Linear(4, 2).to(device)
    outputs = model(torch.ones(8, 4).cuda())
    ```

    ## Good

    ```python
    import torch

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    model = torch.nn.Linear(4, 2).to(device)
    outputs = model(torch.ones(8, 4).to(device))
    ```

    ## Fix

    Safe: every place uses the script's own device variable where that is provably the same GPU,
    and otherwise checks `is_available()` itself. The fix is declined if one place in the file
    cannot be repaired, and where only a switch chooses the CPU.

    ## Evidence

    Observed without a GPU: `Torch not compiled with CUDA enabled`.
    """

    code = "GPU207"
    name = "bypassed-cpu-fallback"
    level = "warning"
    advice = "Use the device that the script chose: .to(device) instead of .cuda()."
    fixes = "safe"
    requires = MAY_FALL_BACK
    triggers = (
        CHECKS_FOR_GPU,
        Phrase("cuda", r"\.cuda\(|\bcuda\.(\w+Tensor|synchronize|get_device_|current_device)"),
        Phrase("cuda", r"""(?<![=!]= )(?<!type=)(?<!autocast\()['"]cuda(:\d+)?['"]"""),
    )
    signatures = (*NO_CUDA, REJECTED_CPU)

    def finish(self) -> None:
        model = self.model
        # An uncalled check makes every fallback look bypassed, and has its own rule.
        if not model.once(fallbacks) or model.named(Branch, *PROBES):
            return
        files: dict[str, dict[object, tuple[Call, Fallback]]] = {}
        for call in model.once(device_calls):
            if call.node not in files.get(call.path, ()) and (fallback := self._bypassed(call)):
                files.setdefault(call.path, {})[call.node] = call, fallback
        for places in files.values():
            fixes = [None if back.switch else repair(model, call) for call, back in places.values()]
            for (call, fallback), fix in zip(places.values(), fixes, strict=True):
                when = f"whatever {fallback.switch} says" if fallback.switch else "regardless"
                self.report(
                    call,
                    f"The script falls back to the CPU but uses CUDA here {when}, "
                    "so it raises on machines without a GPU.",
                    related=[(fallback.event, "the fallback")],
                    fix=fix if all(fixes) else None,
                    group="cuda",
                )

    def _bypassed(self, call: Call) -> Fallback | None:
        is_on_request = call.context.root is not None and call.context.root.name == "cuda"
        if call.name in _WORK_WITHOUT_CUDA or is_on_request or is_caught(call):
            return None
        failing: list[Guard] = [
            guard & worlds.NO_GPU & worlds.MAIN & worlds.ALONE
            for guard, device in cuda_devices(call)
            if guard.worlds & worlds.NO_GPU.worlds and _is_imposed(call, device)
        ]
        if any(failing) and any(_has_alternative(device) for _, device in cuda_devices(call)):
            return None
        failing.append(selects_cpu(call) & worlds.MAIN & worlds.ALONE)
        fallback = fallback_for(self.model, call) if any(failing) else None
        if fallback is None or not any(exposed(x, fallback.event.guard, "every") for x in failing):
            return None
        modules = objects(call.receiver or NONE, call.guard, "module")
        return fallback if all(may_hold_data(self.model, x, call) for _, x in modules) else None


def _is_imposed(call: Call, device: Device) -> bool:
    """False if the user can choose the CPU instead, or the device is that of other data."""
    index = device.index
    if call.name in _IGNORE_A_NEGATIVE_INDEX:
        return type(index) is Const and type(index.value) is int and index.value >= 0
    if call.name.startswith("torch.cuda."):
        return type(index) is Const
    if call.name == ".cuda":
        return True
    may_be_cpu = any(getattr(arm, "type", "") != "cuda" for _, arm in arms(call.device or device))
    return isinstance(device.place, Place) and not (may_be_cpu or index.traits & OPTION)


def _has_alternative(device: Device) -> bool:
    """Whether it is one side of a choice such as `"cuda" if use_cuda else "cpu"`."""
    place = device.place
    around = place.ancestors() if isinstance(place, Place) else ()
    choices = (node for node in around if isinstance(node, cst.IfExp))
    return any("cpu" in codemod.code_of(choice) for choice in choices)
