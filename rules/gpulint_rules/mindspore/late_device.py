from gpulint.analysis import worlds
from gpulint.analysis.choices import constants
from gpulint.analysis.events import Call, any_of
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.mindspore import INITS, SET_CONTEXT, SET_DEVICE
from gpulint.analysis.questions.mindspore_setup import (
    SETTER_WORDS,
    SETTERS,
    id_of,
    is_caught,
    may_follow,
    runtime_starts,
    target_of,
    together,
)
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import MISSING, OPTION, RANK, Const, Value
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature

_MEMORY_SETTINGS = ("max_device_memory", "variable_memory_max_size", "mempool_block_size")
_COMPUTED_ON_IMPORT = r"\A\w+ *=[\s\S]*(\bops\.\w+\(|\.asnumpy\()"


class MindsporeLateDevice(Rule):
    """MindSpore's device is set after its runtime has started.

    ## Why

    The first operator, or `communication.init()`, starts the runtime and fixes the device. After
    that a first `set_device` raises, and so does `set_context` with another `device_id`, or on the
    GPU with another memory limit. A second `set_device` with other values always raises.
    Operators run asynchronously, so a call right after one may pass in one run and fail in the
    next. Creating a tensor or a layer starts nothing.

    ## Bad

    ```python
    import mindspore as ms
    from mindspore.communication import init

    init()
    ms.set_device("CPU")
    ```

    ## Good

    ```python
    import mindspore as ms
    from mindspore.communication import init

    ms.set_device("CPU")
    init()
    ```

    ## Fix

    None. Move the call before the first operator, also those that imported modules run.

    ## Evidence

    Observed with MindSpore 2.10.0 on the CPU. The memory limits are taken from the source.
    """

    code = "GPU703"
    name = "mindspore-late-device"
    level = "error"
    advice = "Set the device once, before any operator runs and before communication.init()."
    triggers = (
        *SETTER_WORDS,
        Phrase("ops", _COMPUTED_ON_IMPORT),
        Phrase("asnumpy", _COMPUTED_ON_IMPORT),
    )
    signatures = (
        Signature(r"runtime has been initialized, please set it before the kernel is executed"),
        Signature(r"the parameter \w+ can not be set repeatedly"),
        Signature(r"'mindspore\.set_device' can not be modified"),
    )

    def finish(self) -> None:
        setters = self.model.calls(*SETTERS)
        for position, call in enumerate(setters):
            earlier = setters[:position]
            if call.name == SET_DEVICE and not is_caught(call, "RuntimeError"):
                self._check_set_device(call, [x for x in earlier if x.name == SET_DEVICE])
            elif call.name == SET_CONTEXT and not is_caught(call, "TypeError"):
                self._check_id(call, earlier)
                self._check_memory(call, earlier)

    def _starts_before(self, call: Call) -> list[tuple[Guard, Call]]:
        starts = [(together(start, call), start) for start in self.model.once(runtime_starts)]
        return [(when, start) for when, start in starts if may_follow(when, start.guard)]

    def _check_set_device(self, call: Call, earlier: list[Call]) -> None:
        for first in earlier:
            when = together(first, call)
            pairs = (target_of(first).value, target_of(call).value), (_id(first), _id(call))
            if any(_differ(old, new, when) for old, new in pairs):
                self.report(
                    call,
                    "The device is already set to other values, so set_device raises RuntimeError.",
                    related=[(first, "first set here")],
                )
        for when, start in self._starts_before(call):
            if may_follow(when & ~any_of(earlier), start.guard):
                self._report(call, start, "set_device raises RuntimeError")
                return

    def _check_id(self, call: Call, earlier: list[Call]) -> None:
        index = id_of(call).value
        if index is MISSING or index.traits & RANK:
            return
        choosers = [setter for setter in earlier if id_of(setter).value is not MISSING]
        starts = self._starts_before(call)
        joins = any_of([start for _, start in starts if start.name in INITS])
        for when, start in starts:
            if start.name in INITS:
                is_fixed = not index.traits & OPTION and not any(
                    setter.name == SET_DEVICE for setter in choosers
                )
                if is_fixed and any(
                    may_follow(guard & worlds.SECOND_RANK, start.guard)
                    for guard, _ in constants(index, when)
                ):
                    self._report(call, start, "a fixed device_id raises TypeError on other ranks")
                continue
            when &= ~joins
            in_use = next((id_of(x).value for x in reversed(choosers) if x.guard & when), Const(0))
            if _differ(in_use, index, when):
                self._report(call, start, "another device_id raises TypeError")
                return

    def _check_memory(self, call: Call, earlier: list[Call]) -> None:
        """The limits are read, and so fixed, when the first operator takes a GPU's memory."""
        names = [name for name in _MEMORY_SETTINGS if name in call.keywords]
        names = [name for name in names if not any(name in x.keywords for x in earlier)]
        for when, start in self._starts_before(call) if names else ():
            targets = [target_of(x).value for x in earlier if x.index < start.index]
            is_gpu = any(x.value == "GPU" for t in targets for _, x in constants(t, when))
            if is_gpu and start.name not in INITS:
                self._report(call, start, f"changing {names[0]} raises TypeError on the GPU")
                return

    def _report(self, call: Call, start: Call, outcome: str) -> None:
        cause = "init()" if start.name in INITS else "An operator"
        self.report(
            call,
            f"{cause} has already started MindSpore's runtime, so {outcome}.",
            related=[(start, "the runtime starts here")],
        )


def _id(call: Call) -> Value:
    index = id_of(call).value
    return Const(0) if index is MISSING or getattr(index, "value", 0) is None else index


def _differ(old: Value, new: Value, when: Guard) -> bool:
    """Whether two constants differ in one run; options count with their defaults."""
    return any(
        first.value != second.value
        and (guard.certain if (first.traits | second.traits) & OPTION else guard.unprotected)
        for before, first in constants(old, when)
        for guard, second in constants(new, before)
    )
