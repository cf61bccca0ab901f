"""Which calls are worth following. What is not followed is unknown."""

from __future__ import annotations

from itertools import islice

from gpulint.analysis.choices import arms
from gpulint.analysis.definitions import Class, Function, Partial, Scope
from gpulint.analysis.events import Call
from gpulint.analysis.interpreter.frameworks import is_remote
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.values import RANK, Choice, Dict, Object, Seq, Value, parts
from gpulint.syntax.outline import Piece

MAX_STEPS = 12_000
"""Statements walked for a script, or for a function with no caller, before no call is followed."""
_MAX_DEPTH = 20
_MIN_ENTRIES = 3
_MAX_STEPS_IN_FUNCTION = 200
_MAX_STEPS_IN_LAYER = 20
_MAX_PARTS = 32
_SHORT_LINES = 12
_MAX_REMOTE_STEPS = 500
_MAX_REMOTE_DEPTH = 4
_REMOTE_LINES = (100, 40)
"""The longest function of a framework that is followed from outside it, and from such a one."""
_REMOTE_HOPS = 2
_NETWORKS = ("module", "cell")
_CARRIED_KINDS = frozenset(
    {"loader", "sampler", "optimizer", "scaler", "wrapper", "parser", "ms dataset"}
)
_SETTINGS_WORDS = frozenset({"add_argument", "parse_args", "parse_known_args", "safe_load"})


def can_enter(run: Run, function: Function, call: Call) -> bool:
    callers = run.context.callers
    return (
        run.steps < MAX_STEPS
        and len(callers) < _MAX_DEPTH
        and function.where not in run.active
        and (function.where not in run.spent or _is_worth_repeating(run, function))
        and (not is_remote(run, function.scope.module) or _is_worth_the_way(run, function, call))
    )


def _is_worth_the_way(run: Run, function: Function, call: Call) -> bool:
    """The deeper a call is in a framework, the less it is likely to tell of the caller."""
    piece = function.piece
    if piece is None:
        return True
    depth = run.remote_depth or int(is_remote(run, run.scope.module))
    lines = len(piece.lines)
    if run.remote_steps > _MAX_REMOTE_STEPS:
        return depth == 0 and lines <= _SHORT_LINES
    if depth < len(_REMOTE_LINES):
        return lines <= _REMOTE_LINES[depth]
    return depth < _MAX_REMOTE_DEPTH and (
        (lines <= _REMOTE_LINES[-1] and any(map(_carries, call.inputs)))
        or (lines <= _SHORT_LINES and run.relevance.matters(piece, 1))
    )


def _matters(run: Run, piece: Piece, scope: Scope) -> bool:
    """In a framework nearly everything leads to a trigger in the end, so the search is shorter."""
    if is_remote(run, scope.module):
        return run.relevance.matters(piece, _REMOTE_HOPS)
    return run.relevance.matters(piece)


def _is_worth_repeating(run: Run, function: Function) -> bool:
    """A small helper is walked for every call, a large function for its first few."""
    spent, entries = run.spent[function.where], run.entries[function.where]
    if _is_layer(function):
        is_inner = _is_layer(run.scope.function)
        return spent < _MAX_STEPS_IN_LAYER or (entries < _MIN_ENTRIES and not is_inner)
    if function.piece and not _matters(run, function.piece, function.scope):
        return spent < _MAX_STEPS_IN_FUNCTION // 2 or entries < _MIN_ENTRIES - 1
    # An uncalled function has only unknown values to add to what the script has shown.
    is_new_view = entries < _MIN_ENTRIES and run.context.root is None
    return spent < _MAX_STEPS_IN_FUNCTION or is_new_view


def _is_layer(function: Function | None) -> bool:
    owner = function.owner if function else None
    return owner is not None and owner.instance_kind in _NETWORKS


def worth_entering(run: Run, function: Function, call: Call, receiver: Value | None) -> bool:
    piece = function.piece
    if piece is None or _matters(run, piece, function.scope):
        return True
    # Any layer of a replicated model can be at fault.
    if run.context.replica:
        return True
    cls = receiver.cls if type(receiver) is Object else None
    if cls and cls.instance_kind in _NETWORKS and piece.name in ("forward", "construct"):
        return _is_replica(run, receiver) or _class_matters(run, cls)
    return (
        len(piece.lines) <= _SHORT_LINES
        or piece.name == "__init__"
        or (cls is not None and _class_matters(run, cls))
        or not _SETTINGS_WORDS.isdisjoint(piece.words)
        or any(_carries(value) for value in call.inputs)
        or ("return" in piece.words and any(map(_is_settings, call.inputs)))
    )


def initialises_now(run: Run, cls: Class, call: Call) -> bool:
    """Otherwise `__init__` runs when an attribute is first needed, which for most is never."""
    return (
        cls.instance_kind in _CARRIED_KINDS
        or _class_matters(run, cls)
        or (cls.instance_kind not in _NETWORKS and any(map(_carries, call.inputs)))
    )


def _is_replica(run: Run, model: Value | None) -> bool:
    wrapper = run.context.replica
    return wrapper is not None and any(arm is model for _, arm in arms(wrapper.attrs["module"]))


def _class_matters(run: Run, cls: Class) -> bool:
    return any(own.piece is None or _matters(run, own.piece, own.scope) for own in cls.lineage)


def _carries(value: Value, depth: int = 2) -> bool:
    """Whether the value is, or holds, something that the rules follow."""
    if type(value) in (Choice, Seq, Dict) and depth:
        return any(_carries(part, depth - 1) for part in islice(parts(value), _MAX_PARTS))
    return (
        value.kind in _CARRIED_KINDS
        or bool(value.traits & RANK)
        or type(value) in (Function, Partial)
    )


def _is_settings(value: Value) -> bool:
    return value.kind in ("namespace", "dict")
