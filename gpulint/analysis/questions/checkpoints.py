"""The state dicts that a program saves and loads, and the files that they go through."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import partial
from itertools import islice
from typing import NamedTuple

import libcst as cst

from gpulint.analysis.choices import arms, objects
from gpulint.analysis.events import Call, Store
from gpulint.analysis.guards import Guard
from gpulint.analysis.importers import neighbours
from gpulint.analysis.model import Model
from gpulint.analysis.values import NONE, OPTION, Choice, Const, Dict, Object, Value, ancestry
from gpulint.sources.source import SourceError
from gpulint.syntax.walk import target_names

Keys = tuple[Hashable, ...]
ANY_TEXT = "*"
_PLACEHOLDER = re.compile(r"\{[^{}]*\}|%[-\d.]*[sdfi]")
_ONLY_LOOK = (".load_state_dict", "builtins.", "copy.", "torch.save")
_HANDLES_PREFIX = r"""["']\^?\.?module\\?\.|\[7:\]|consume_prefix_in_state_dict"""
_MAX_FILES_SEARCHED = 200
_MAX_NEIGHBOURS = 6
_MAX_DEPTH = 4


class Saved(NamedTuple):
    """`source` is the call of `state_dict()`, and `keys` lead to its result in the file."""

    source: Call
    keys: Keys
    path: Value


class Loaded(NamedTuple):
    """`call` is `load_state_dict`. `origin` is `torch.load`, or `state_dict()` for a copy."""

    call: Call
    keys: Keys
    origin: Call

    @property
    def path(self) -> Value:
        return self.origin.argument(0, "f", NONE)


class Checkpoints(NamedTuple):
    """`loads` holds the state dicts whose keys are unchanged; `targets` every load."""

    saves: list[Saved]
    loads: list[Loaded]
    targets: list[Call]


def checkpoints(model: Model) -> Checkpoints:
    """Ask through `model.once`."""
    saves = [
        Saved(source, keys, _file(call.argument(1, "f", NONE)))
        for call in model.calls("torch.save")
        for source, keys in _states_in(call.argument(0, "obj", NONE), call.guard, ())
        if not _is_edited(model, source.result, call)
    ]
    targets = [call for call in model.calls(".load_state_dict") if not call.followed]
    loads = [
        Loaded(call, keys, origin)
        for call in targets
        for origin, keys in _origins(model, call.argument(0, "state_dict", NONE), call, ())
    ]
    return Checkpoints(saves, loads, targets)


def nearby_checkpoints(model: Model) -> list[Checkpoints]:
    """Those of the scripts beside this one, each analysed as its own program."""
    project = model.project

    def analyse(path: str) -> Checkpoints:
        with suppress(SourceError):
            return checkpoints(Model(project, model.relevance, project.outline(path)))
        return Checkpoints([], [], [])

    paths = islice(neighbours(project, model.outline.path), _MAX_FILES_SEARCHED)
    likely = (path for path in paths if project.mentions(path, ("state_dict", "checkpoint(")))
    return [
        project.files.remember(("checkpoints", path), partial(analyse, path))
        for path in islice(likely, _MAX_NEIGHBOURS)
    ]


def handles_prefix(model: Model) -> bool:
    """Whether the program, or code beside it, may have the text to strip or add `module.`."""
    project, entry = model.project, model.outline.path
    if project.reaches_too_many(entry):
        return True
    nearby = list(islice(neighbours(project, entry), _MAX_FILES_SEARCHED))
    beside = [path for path in nearby if os.path.dirname(path) == os.path.dirname(entry)]
    imported = [module for path in beside for module in project.imported_files(path)]
    paths = dict.fromkeys([*project.reachable(entry), *nearby, *imported])
    outlines = (project.module_outline(path) or model.outline for path in paths)
    return any(outline.spans(_HANDLES_PREFIX, strings=True) for outline in outlines)


def _file(path: Value) -> Value:
    return path.attrs["name"] if type(path) is Object and path.kind == "file" else path


def _made_by_state_dict(value: Object) -> Call | None:
    """Also through `deepcopy`."""
    call = value.built
    return call if call and call.name == ".state_dict" and not call.inputs else None


def _states_in(value: Value, guard: Guard, keys: Keys) -> Iterator[tuple[Call, Keys]]:
    for when, arm in arms(value, guard) if len(keys) < _MAX_DEPTH else ():
        if type(arm) is Dict:
            for key, entry in arm.entries.items():
                yield from _states_in(entry, when, (*keys, repr(key)))
        elif type(arm) is Object and (source := _made_by_state_dict(arm)):
            yield source, keys
        elif type(arm) is Object and _is_merged(arm):
            yield from _states_in(arm.sources[0], when, keys)


def _is_merged(value: Object) -> bool:
    return not (value.call or value.owner) and [type(x) for x in value.sources] == [Choice]


def _origins(model: Model, value: Value, load: Call, keys: Keys) -> Iterator[tuple[Call, Keys]]:
    for _, arm in arms(value, load.guard) if len(keys) < _MAX_DEPTH else ():
        if type(arm) is Dict and (whole := _filtered(arm)):
            yield from _origins(model, whole, load, keys)
        if type(arm) is not Object or (not keys and _is_edited(model, arm, load)):
            continue
        call = arm.built
        if call and (call.name == "torch.load" or _made_by_state_dict(arm)):
            yield call, keys
        elif call and call.name == ".get" and call.receiver and type(call.given(0)) is Const:
            key = repr(getattr(call.given(0), "value", None))
            yield from _origins(model, call.receiver, load, (key, *keys))
        elif arm.owner is not None and arm.label and not arm.is_attribute:
            if (arm.label.strip("'"),) not in getattr(arm.owner, "attrs", ()):
                yield from _origins(model, arm.owner, load, (arm.label, *keys))
        elif _is_merged(arm):
            yield from _origins(model, arm.sources[0], load, keys)


def _filtered(state: Dict) -> Value | None:
    """The `whole` of `{k: v for k, v in whole.items() if ...}`."""
    node = state.place.node if state.place else None
    if type(node) is not cst.DictComp or len(state.rest) != 1 or state.entries:
        return None
    if [*target_names(node.key), *target_names(node.value)] != target_names(node.for_in.target):
        return None
    calls = (step.call for step in ancestry(state.rest[0]) if type(step) is Object)
    items = next((call for call in calls if call), None)
    return items.receiver if items and items.name == ".items" else None


def _is_edited(model: Model, state: Value, use: Call) -> bool:
    """Whether something may have renamed its keys in place."""
    source = state.built if type(state) is Object else None
    source = source or next((s.call for s in ancestry(state) if type(s) is Object and s.call), None)
    for event in model.events[source.index + 1 if source else 0 : use.index]:
        if (
            type(event) is Store
            and event.owner
            and any(x is state for _, x in objects(event.owner))
        ):
            return True
        is_handed = type(event) is Call and not event.followed and state in event.inputs
        if is_handed and not event.name.startswith(_ONLY_LOOK):
            return True
    return False


def path_patterns(path: Value, depth: int = _MAX_DEPTH) -> list[str]:
    """What a path can be, with options at their defaults and ANY_TEXT for what is unknown."""
    found = []
    for _, arm in arms(_file(path)):
        if type(arm) is Const:
            found.append(str(arm.value) if type(arm.value) is str else ANY_TEXT)
        elif type(arm) is Object and arm.kind == "str" and arm.sources and depth:
            first, *others = (path_patterns(source, depth - 1)[0] for source in arm.sources)
            if _PLACEHOLDER.search(first):
                found.append(_PLACEHOLDER.sub(ANY_TEXT, first))
            else:
                is_joined = arm.call is not None and arm.call.name.endswith((".join", ".Path"))
                found.append(("/" if is_joined else "").join([first, *others]))
        else:
            found.append(ANY_TEXT)
    return [text.replace("\\", "/").replace("//", "/").removeprefix("./") for text in found] or [""]


def is_same_file(saved: Value, loaded: Value) -> bool:
    """Whether the code names one file in both places."""
    return _file(loaded) is saved or any(
        _fits(one, other) or _fits(other, one)
        for one in path_patterns(saved)
        for other in path_patterns(loaded)
    )


def stem(pattern: str) -> str:
    """The known part of the file's own name, without its suffix."""
    return pattern.rpartition("/")[2].partition(".")[0].strip(ANY_TEXT)


def _fits(pattern: str, path: str) -> bool:
    return bool(stem(pattern) and stem(path)) and fnmatchcase(path, pattern.replace("[", "[[]"))


def is_users_choice(path: Value) -> bool:
    """Whether the whole file name is an option."""
    return any(
        arm.traits & OPTION and (type(arm) is Const or arm.kind != "str")
        for _, arm in arms(_file(path))
    )
