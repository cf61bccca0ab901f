import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import constants
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.mindspore import INITS, SET_DEVICE
from gpulint.analysis.questions.mindspore_setup import id_of, may_follow, together
from gpulint.analysis.triggers import Beside
from gpulint.analysis.values import OPTION, RANK, Const
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule


class MindsporePinnedRankDevice(Rule):
    """Every rank of a MindSpore job is given the same device.

    ## Why

    `communication.init()` gives each process the device of its local rank, unless `set_device`
    was given an id before. With a fixed id all ranks of a host share one card, and the others
    stay idle. `set_context(device_id=0)` before `init()` is harmless: `init()` overwrites it.

    ## Bad

    ```python
    import sys

    import mindspore as ms
    from mindspore.communication import init

    ms.set_device(sys.argv[1], 0)
    init()
    ```

    ## Good

    ```python
    import sys

    import mindspore as ms
    from mindspore.communication import init

    ms.set_device(sys.argv[1])
    init()
    ```

    ## Fix

    Unsafe: the id is dropped, so each rank gets its own device and a lone process gets device 0.

    ## Evidence

    With two MindSpore 2.10.0 workers on the CPU, both kept id 0, and got 0 and 1 after the fix.
    That the GPU backend takes its card from this id is taken from the source.
    """

    code = "GPU704"
    name = "mindspore-pinned-rank-device"
    level = "error"
    advice = "Call set_device without an id: init() then gives each rank its own device."
    fixes = "unsafe"
    triggers = (
        "set_device",
        Beside("mindspore", "init"),
        Beside("mindspore", "init_process_group"),
    )
    watches = (SET_DEVICE,)

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            for init in self.model.calls(*INITS):
                for when, index in constants(id_of(call).value, together(call, init)):
                    is_fixed = type(index.value) is int and not index.traits & (OPTION | RANK)
                    ranks = worlds.FIRST_RANK, worlds.SECOND_RANK
                    if is_fixed and all(may_follow(when & rank, init.guard) for rank in ranks):
                        self._report(call, init, index)

    def _report(self, call: Call, init: Call, index: Const) -> None:
        self.report(
            call,
            f"Every rank keeps device {index.value}, so the ranks of a host share one card.",
            related=[(index.place, "id set here"), (init, "the ranks are joined here")],
            fix=_without_id(call),
        )


def _without_id(call: Call) -> Fix | None:
    written = id_of(call).written
    if written is None or not isinstance(call.node, cst.Call):
        return None
    edit = codemod.replace(call.place, codemod.without_argument(call.node, written))
    return codemod.unsafe("Let init() choose each rank's device", edit)
