import re

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import constants
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER, Guard, Test
from gpulint.analysis.libraries.mindspore import GPU_COUNTS, SET_DEVICE
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.mindspore_setup import SETTER_WORDS, SETTERS, is_caught, target_of
from gpulint.analysis.questions.requirements import oldest_declared
from gpulint.analysis.values import NONE, OPTION, Const, ancestry
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.names import package_name
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import dotted_name

_PROBES = re.compile(r"shutil\.which|subprocess\.|os\.(system|popen)|ctypes\.|platform\.")
_DRIVER = re.compile("nvidia|cuda", re.IGNORECASE)
_FIRST_WITH_CHECK = (2, 3)


class MindsporeHardcodedDevice(Rule):
    """MindSpore's target is the GPU, and nothing checks that there is one.

    ## Why

    `set_context(device_target="GPU")` and `set_device("GPU")` raise at once where MindSpore's GPU
    plugin did not load: on a laptop, on an Ascend server, or with another version of CUDA.
    `device_context.gpu.is_available()`, `hal.is_available("GPU")`, a handler for `RuntimeError`
    and a target from an option or a configuration all avoid that. `gpu.device_count()` does not,
    because it raises on the same machines.

    ## Bad

    ```python
    import mindspore as ms

    ms.set_device("GPU")
    ```

    ## Good

    ```python
    import mindspore as ms

    ms.set_device("GPU" if ms.device_context.gpu.is_available() else "CPU")
    ```

    ## Fix

    Unsafe: the program falls back to the CPU, where it may be very slow. There is no fix if the
    project allows a MindSpore older than 2.3, which lacks the check.

    ## Evidence

    The error and the fix were observed with MindSpore 2.10.0 on a machine without CUDA.
    """

    code = "GPU701"
    name = "mindspore-hardcoded-device"
    level = "warning"
    advice = 'Check mindspore.hal.is_available("GPU") first, or let the user choose the target.'
    fixes = "unsafe"
    triggers = SETTER_WORDS
    signatures = (
        Signature(r"Unsupported device target GPU|Device_target GPU not exist"),
        Signature(r"Create device context failed, please make sure target device: ?GPU"),
        Signature(r"support '?device_target'? type .{1,40}, but got GPU"),
    )

    def finish(self) -> None:
        choices = [
            (when, call, target)
            for call in self.model.calls(*SETTERS)
            if not is_caught(call, "RuntimeError")
            for when, target in constants(target_of(call).value, call.guard & worlds.NO_GPU)
            if target.value == "GPU" and not target.traits & OPTION and not _is_configured(call)
        ]
        for _, call, target in choices:
            # Branches that all choose the GPU leave the user no way out either.
            failing = NEVER
            for when, other, _ in choices:
                failing |= when if other.context.root is call.context.root else NEVER
            if _is_unavoidable(failing & worlds.MAIN):
                self._report(call, target)

    def _report(self, call: Call, target: Const) -> None:
        counts = [count for count in self.model.calls(*GPU_COUNTS) if count.index < call.index]
        self.report(
            call,
            "Selecting the GPU raises on every machine where MindSpore's GPU plugin does not load.",
            related=[
                (target.place if target.place != _argument(call) else None, "target set here"),
                *((count, "device_count() raises there too") for count in counts[:1]),
            ],
            fix=self._fix(call, target),
            group="target",
        )

    def _fix(self, call: Call, target: Const) -> Fix | None:
        literal = target.place
        if not isinstance(literal, Place) or literal.source is not call.tree.source:
            return None
        oldest = oldest_declared(self.project, call.path, "mindspore[-_]?(?:gpu|ascend)?")
        found = package_name(literal, "mindspore")
        is_literal = isinstance(literal.node, cst.SimpleString) and literal.node.raw_value == "GPU"
        if found is None or not is_literal or (oldest and oldest < _FIRST_WITH_CHECK):
            return None
        (package, imports), gpu = found, literal.code
        check = "device_context.gpu.is_available()"
        if call.name != SET_DEVICE:
            check = f"hal.is_available({gpu})"
        code = f"{gpu} if {package}.{check} else {gpu.replace('GPU', 'CPU')}"
        parent = literal.tree.parent(literal.node)
        is_alone = isinstance(parent, (cst.Arg, cst.Assign, cst.AnnAssign, cst.Param, cst.Return))
        edit = codemod.replace(literal, codemod.expression(code if is_alone else f"({code})"))
        return codemod.unsafe("Fall back to the CPU", *imports, edit)


def _argument(call: Call) -> Place | None:
    written = target_of(call).written
    return call.place.at(written.value) if written else None


def _is_configured(call: Call) -> bool:
    """Whether the target is an entry of some settings, which are there to be edited."""
    argument = _argument(call)
    if argument is None:
        return True
    node = argument.node
    is_own = isinstance(node, cst.Attribute) and dotted_name(node.value) == "self"
    return isinstance(node, (cst.Attribute, cst.Subscript)) and not is_own


def _is_unavoidable(failing: Guard) -> bool:
    if any(map(_probes_the_machine, failing.tests())):
        return False
    return bool(failing.quantify(option="every", exception="every", opaque="every"))


def _probes_the_machine(test: Test) -> bool:
    return any(
        _DRIVER.search(str(step.value)) if type(step) is Const else _PROBES.match(made_by(step))
        for step in ancestry(test.value or NONE)
    )
