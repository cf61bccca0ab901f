"""What the rules about fixed GPU indices share."""

import re

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, Event
from gpulint.analysis.guards import Guard, union
from gpulint.analysis.libraries.torch_devices import SELECTORS
from gpulint.analysis.libraries.torch_modules import DATA_PARALLEL
from gpulint.analysis.questions.protection import exposed, is_caught
from gpulint.analysis.values import OPTION, RANK, Const
from gpulint.findings import Edit
from gpulint.ruleset import codemod
from gpulint.syntax.tree import Place

_ANY_MACHINE = worlds.MAIN & (worlds.ALONE | worlds.FIRST_RANK)
_INDEX_TEXT = re.compile(r"""(['"](?:cuda:)?)(\d+)(['"])""")


def may_be_absent(use: Event, guard: Guard, index: Const) -> bool:
    """Whether the event can be reached on a machine that has no GPU of this index."""
    device = getattr(use, "device", None) or index
    if (index.traits | device.traits) & RANK or is_caught(use) or _checked_around(use):
        return False
    if use.context.process and literal_of(index) is None:
        return False  # the number of a process that the program started
    failing = guard & _ANY_MACHINE & worlds.lacking_gpu(index.value)
    if index.traits & OPTION:
        return index.value > 0 and bool(exposed(failing) and failing.usual)
    return bool(exposed(failing, hardware="default" if index.value else "every"))


def selects_cpu(call: Call) -> Guard:
    """When `set_device` is handed the CPU that the script fell back to, which it rejects."""
    devices = arms(call.device, call.guard) if call.name in SELECTORS and call.device else []
    on_cpu = union(when for when, device in devices if getattr(device, "type", "") == "cpu")
    return on_cpu & worlds.NO_GPU


def _checked_around(use: Event) -> bool:
    """A marker on a test class or module, or a caller that was not seen, may count the GPUs."""
    root = use.context.root
    if root is None or root.piece is None:
        return False
    piece = root.piece
    marker = r"(?i)skip.*?\s*.*?(device_count|is_available|gpu|cuda)"
    markers = piece.outline.spans(marker, strings=True)
    return any(end <= piece.start or start >= piece.end for start, end in markers)


def machines_without(index: int) -> str:
    return f"with fewer than {index + 1} GPUs" if index else "without a GPU"


def literal_of(index: Const) -> Place | None:
    """The `1` or "cuda:1" in which the index is written, if it is written as it is."""
    place = index.place
    if not isinstance(place, Place):
        return None
    text = place.node.value if isinstance(place.node, (cst.Integer, cst.SimpleString)) else ""
    match = _INDEX_TEXT.fullmatch(text)
    return place if (match[2] if match else text) == str(index.value) else None


def renumbered(literal: Place, index: int) -> Edit | None:
    text = re.sub(r"\d+", str(index), literal.code)
    return codemod.replace(literal, literal.node.with_changes(value=text))


def without_ids(call: Call) -> Edit | None:
    """Makes a DataParallel use every visible GPU."""
    ids = call.written(1, "device_ids")
    if call.name != DATA_PARALLEL or ids is None or not isinstance(call.node, cst.Call):
        return None
    if ids.keyword or ids is call.node.args[-1]:
        return codemod.replace(call.place, codemod.without_argument(call.node, ids))
    return codemod.replace(call.place.at(ids.value), cst.Name("None"))
