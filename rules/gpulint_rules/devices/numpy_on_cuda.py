import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import objects
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call
from gpulint.analysis.guards import Guard
from gpulint.analysis.questions.devices import cuda_arms
from gpulint.analysis.questions.protection import asks_about_hardware, exposed
from gpulint.analysis.triggers import USES_A_DEVICE, Phrase
from gpulint.analysis.values import OPTION, Device, Object, ancestry
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature

_HANDLERS = frozenset({"BaseException", "Exception", "TypeError"})

_AFTER_CPU = ("", r"\.data", r"\.detach\(\)")


class NumpyOnCuda(Rule):
    """A tensor on a GPU is converted to a NumPy array.

    ## Why

    NumPy arrays live in host memory. `.numpy()`, `np.array` and `np.asarray` raise for a tensor
    on a GPU, so a script that was only tried on a CPU fails as soon as it finds one.

    ## Bad

    ```python
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    scores = torch.ones(8, device=device)
    print(scores.numpy())
    ```

    ## Good

    ```python
    import torch

    device = "cuda" if torch.cuda.is_available() else "cpu"
    scores = torch.ones(8, device=device)
    print(scores.cpu().numpy())
    ```

    ## Fix

    Safe: `.cpu()` is called first, which returns a CPU tensor unchanged. For `np.array` in a
    function it is unsafe, because another caller may pass a list.

    ## Evidence

    Taken from the source; the same refusal was observed with the `meta` device.
    """

    code = "GPU209"
    name = "numpy-on-cuda"
    level = "error"
    advice = "Copy it to the host first: .cpu().numpy()."
    fixes = "safe"
    requires = USES_A_DEVICE
    triggers = (
        Phrase("numpy", r"\.numpy\(" + "".join(rf"(?<!cpu\(\){x}\.numpy\()" for x in _AFTER_CPU)),
    )
    watches = (".numpy", "numpy.array", "numpy.asarray")
    signatures = (
        Signature(r"can't convert (?:\S+ device type|CUDA) tensor to numpy"),
        Signature(r"numpy conversion for \w+ is not supported"),
    )

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            if getattr(call.argument(None, "force"), "value", False) or call.more_keywords:
                continue
            if not _HANDLERS.isdisjoint(call.context.catches):
                continue
            given = call.receiver or call.argument(0)
            for guard, tensor in objects(given, call.guard & worlds.MAIN, "tensor", ""):
                for when, device in cuda_arms(tensor.device, guard):
                    if _is_reached(call, when, device):
                        self.report(
                            call,
                            "NumPy cannot read a tensor on a GPU, so this raises on machines "
                            "that have one.",
                            related=[(_move_of(tensor) or device.place, "sent to the GPU here")],
                            fix=_fix(call, node, self.model.at(node, Call)),
                        )
                        return


def _is_reached(call: Call, on_gpu: Guard, device: Device) -> bool:
    tests = on_gpu.tests()
    if device.traits & OPTION or sum(map(asks_about_hardware, tests)) > 1:
        # Options that describe one machine depend on each other.
        return bool(on_gpu.usual & exposed(on_gpu) & worlds.ANY_GPU)
    # If the tensor is on a GPU whatever the machine, no unseen check can make this right.
    is_always = on_gpu is call.guard & worlds.MAIN and bool(on_gpu & worlds.NO_GPU)
    return is_always or bool(exposed(on_gpu & worlds.ANY_GPU, hardware="some"))


def _move_of(tensor: Object) -> Call | None:
    made = (step.call for step in ancestry(tensor) if type(step) is Object and step.call)
    return next((call for call in made if cuda_arms(call.device)), None)


def _fix(call: Call, node: cst.Call, runs: list[Call]) -> Fix | None:
    title = "Copy it to the host first"
    if call.name == ".numpy" and isinstance(node.func, cst.Attribute):
        if any(type(run.callee) is Function for run in runs):
            return None  # another caller's object has its own numpy(), and perhaps no cpu()
        start = call.tree.offsets(node.func.attr)[0]
        return codemod.safe(title, codemod.difference(start, "", "cpu()."))
    if call.receiver or (written := call.written(0)) is None:
        return None
    is_only_use = not call.context.callers and type(call.argument(0)) is Object
    edit = codemod.replace(call.place.at(written.value), codemod.method_call(written.value, "cpu"))
    return (codemod.safe if is_only_use else codemod.unsafe)(title, edit)
