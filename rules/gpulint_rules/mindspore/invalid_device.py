import re

import libcst as cst

from gpulint.analysis.choices import arms, constants
from gpulint.analysis.events import Call
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.mindspore import SET_CONTEXT
from gpulint.analysis.questions.mindspore_setup import (
    SETTER_WORDS,
    SETTERS,
    id_of,
    is_caught,
    target_of,
)
from gpulint.analysis.values import OPTION, Const, Value
from gpulint.findings import Edit, Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.names import is_given_by_caller, is_rebound
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.outline import outline_of
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import dotted_name

_TARGETS = ("CPU", "GPU", "Ascend")
_MEANT = {"cpu": "CPU", "gpu": "GPU", "cuda": "GPU"} | dict.fromkeys(
    ("ascend", "davinci", "npu"), "Ascend"
)
_ENVIRONMENT_READS = ("os.getenv", "os.environ.get", "os.environ.__getitem__")
_LAST_ID = 4095


class MindsporeInvalidDevice(Rule):
    """MindSpore is given a target name or a device id that it rejects.

    ## Why

    The targets are `"CPU"`, `"GPU"` and `"Ascend"`, and case counts: `"gpu"`, `"cuda"` and
    `"GPU:0"` raise `ValueError`. The id must be an integer from 0 to 4095. An environment variable
    is text, so it raises `TypeError`, and -1 does not mean the CPU.

    ## Bad

    ```python
    import os

    import mindspore as ms

    ms.set_context(device_target="cpu", device_id=os.getenv("DEVICE_ID", "0"))
    ```

    ## Good

    ```python
    import os

    import mindspore as ms

    ms.set_context(device_target="CPU", device_id=int(os.getenv("DEVICE_ID", "0")))
    ```

    ## Fix

    Safe: the name is corrected if nothing else reads it, and text is converted with `int()`.
    An id that is out of range has no fix.

    ## Evidence

    Each error and both fixes were observed with MindSpore 2.10.0 on the CPU.
    """

    code = "GPU702"
    name = "mindspore-invalid-device"
    level = "error"
    advice = 'Use "CPU", "GPU" or "Ascend" as the target, and an integer from 0 as the id.'
    fixes = "safe"
    triggers = SETTER_WORDS
    watches = SETTERS
    signatures = (
        Signature(r"argument 'device_target' must be one of|Target device name \S+ is invalid"),
        Signature(r"'?device_id'? must be (?:<class 'int'>|in range \[0, 4095\])"),
        Signature(r"Device id must be in \[0, 4095\]|device id must bigger than or equal to 0"),
    )

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            if not is_caught(call, "ValueError"):
                self._check_target(call)
                self._check_range(call)
            if not is_caught(call, "TypeError"):
                self._check_type(call)

    def _check_target(self, call: Call) -> None:
        value, written = target_of(call)
        valid = (*_TARGETS, "Davinci") if call.name == SET_CONTEXT else _TARGETS
        wrong = [
            name
            for when, name in constants(value, call.guard)
            if type(name.value) is str and name.value not in valid and _fails(when, name)
        ]
        if wrong:
            edits = [edit for name in wrong for edit in _respelled(call, name)]
            self.report(
                _place(call, written),
                f"MindSpore has no target {_described(wrong[0])}, and raises ValueError.",
                advice='Write "CPU", "GPU" or "Ascend", and give the index as device_id.',
                related=[(wrong[0].place, "target set here")],
                fix=codemod.safe("Spell the target as MindSpore does", *edits),
            )

    def _check_range(self, call: Call) -> None:
        value, written = id_of(call)
        for when, index in constants(value, call.guard):
            if type(index.value) is int and _fails(when, index):
                is_high = index.value > _LAST_ID and call.name == SET_CONTEXT
                if index.value < 0 or is_high:
                    self.report(
                        _place(call, written),
                        f"MindSpore has no device id {_described(index)}, and raises ValueError.",
                        advice='Give an id from 0. To use the CPU, set the target to "CPU".',
                        related=[(index.place, "id set here")],
                    )

    def _check_type(self, call: Call) -> None:
        value, written = id_of(call)
        reads = {
            arm: read
            for read in self.model.calls(*_ENVIRONMENT_READS)
            for _, arm in arms(read.result)
        }
        # `os.getenv("DEVICE_ID", 0)` is a number only as long as the variable is not set.
        texts = [
            arm
            for when, arm in arms(value, call.guard)
            if (_is_text(arm) or (arm in reads and not _is_tested(arm, when))) and when.unprotected
        ]
        if texts:
            origin = reads.get(texts[0]) or getattr(texts[0], "place", None)
            what = "an environment variable" if texts[0] in reads else "this one"
            self.report(
                _place(call, written),
                f"MindSpore raises TypeError: the id must be an integer, and {what} is text.",
                advice='Convert it, as in int(os.getenv("DEVICE_ID", "0")).',
                related=[(origin, "id comes from here")],
                fix=_converted(call, texts),
            )


def _fails(when: Guard, value: Const) -> bool:
    return bool(when.usual if value.traits & OPTION else when)


def _is_text(value: Value) -> bool:
    return type(value.value) is str if type(value) is Const else value.kind == "str"


def _is_tested(default: Value, when: Guard) -> bool:
    """Whether a test of the variable may let only its default through."""
    label = getattr(default, "label", "")
    return not label or any(getattr(test.value, "label", "") == label for test in when.tests())


def _place(call: Call, written: cst.Arg | None) -> Place:
    return call.place.at(written.value) if written else call.place


def _described(value: Const) -> str:
    source = f" (the default of {value.label})" if value.traits & OPTION else ""
    return f"{value.value!r}{source}"


def _respelled(call: Call, name: Const) -> list[Edit | None]:
    literal, written = name.place, target_of(call).written
    match = re.fullmatch(r"(\w+)(?::(0|[1-9]\d{0,2}))?", name.value.lower())
    if not (isinstance(literal, Place) and match and match[1] in _MEANT and written):
        return [None]
    node = literal.node
    if not isinstance(node, cst.SimpleString) or node.raw_value != name.value:
        return [None]
    if literal.source is not call.tree.source or not _feeds_only(literal, written):
        return [None]
    new = node.with_changes(value=f"{node.quote}{_MEANT[match[1]]}{node.quote}")
    if match[2] in (None, "0"):
        return [codemod.replace(literal, new)]
    if written.value is not node or id_of(call).written or call.more_keywords:
        return [None]
    changed = cst.ensure_type(call.node.deep_replace(node, new), cst.Call)
    index = codemod.keyword("device_id", cst.Integer(match[2]))
    return [codemod.replace(call.place, codemod.with_argument(changed, index))]


def _feeds_only(literal: Place, argument: cst.Arg) -> bool:
    """Whether the literal is in the argument, or in a variable that only the argument reads."""
    holder = next(node for node in literal.ancestors() if not isinstance(node, cst.IfExp))
    if isinstance(holder, cst.Assign) and len(holder.targets) == 1:
        name = dotted_name(holder.targets[0].target)
        uses = re.findall(rf"\b{re.escape(name)}\b(?!\s*=[^=])", outline_of(literal.source).code)
        return name == dotted_name(argument.value) and len(uses) == 1
    defaults = argument.value.args[1:] if isinstance(argument.value, cst.Call) else ()
    return holder is argument or holder in defaults


def _converted(call: Call, texts: list[Value]) -> Fix | None:
    value, written = id_of(call)
    if written is None or is_rebound(call.place, "int"):
        return None
    known = [text.value for text in texts if type(text) is Const]
    if not all(re.fullmatch(r"\d{1,4}", str(text)) for text in known):
        return None
    if call.name != SET_CONTEXT and _may_be_none(call, value, written):
        return None
    node = written.value
    is_literal = isinstance(node, cst.SimpleString) and known
    new = (
        cst.Integer(str(int(known[0])))
        if is_literal
        else cst.Call(cst.Name("int"), [cst.Arg(node)])
    )
    return codemod.safe("Convert the id to an integer", codemod.replace(call.place.at(node), new))


def _may_be_none(call: Call, value: Value, written: cst.Arg) -> bool:
    """`set_device` accepts None, which `int()` does not, and another caller may pass it."""
    has_none = any(index.value is None for _, index in constants(value))
    return has_none or is_given_by_caller(call.place.at(written.value))
