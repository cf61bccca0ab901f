"""Attributes and items."""

from __future__ import annotations

import operator
from collections.abc import Hashable

import libcst as cst

from gpulint.analysis.choices import alternatives, arms, choose, each, with_default
from gpulint.analysis.definitions import Class, Function, Module, Partial
from gpulint.analysis.events import Call, Mention, Read
from gpulint.analysis.guards import ALWAYS, NEVER
from gpulint.analysis.interpreter import calls, classes, modules, names
from gpulint.analysis.interpreter.operators import combinations, fold, literal
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.values import (
    MISSING,
    OPAQUE,
    RANK,
    Choice,
    Const,
    Dict,
    Object,
    Ref,
    Seq,
    Value,
    memo_of,
    unknown,
)


def attribute(run: Run, base: Value, name: str, node: cst.CSTNode | None) -> Value:
    if type(base) is Object:
        return _object_attribute(run, base, name, node)
    if type(base) is Ref:
        ref = tables.reference(f"{base.written}.{name}")
        if node is not None and "._" in base.name:
            run.record(Mention(ref.name), "<mention>", node)
        is_located = name in tables.LOCATED_NAMES
        return Ref(ref.name, ref.written, run.place(node)) if node and is_located else ref
    if type(base) is Choice:
        before, results = run.guard, []
        for when, arm in base.arms:
            run.guard = before.both(when)
            if run.guard is not NEVER:
                results.append((when, attribute(run, arm, name, node)))
        run.guard = before
        return choose(results)
    if type(base) is Module:
        return modules.member(run, base, name)
    if type(base) is Class and (member := classes.class_member(run, base, name)) is not None:
        return Partial(member, base) if getattr(member, "style", "") == "class" else member
    if type(base) is Dict and name in base.entries and not tables.has_method(base, name):
        return _entry(run, base, name)
    return tables.library_attribute(run, base, name) or part_of(base, name)


def _object_attribute(run: Run, base: Object, name: str, node: cst.CSTNode | None) -> Value:
    if base.kind == "super":
        instance, after = base.sources
        cls = instance.cls if type(instance) is Object else instance
        if type(cls) is not Class or type(after) is not Class:
            return unknown()
        member = classes.class_member(run, cls, name, after)
        return part_of(instance, name) if member is None else _bound(run, member, instance, node)
    if base.kind in tables.WATCHED_KINDS and node is not None:
        run.record(Read(base), name, node)
    member = None
    if base.cls is not None and name not in base.attrs:
        member = classes.class_member(run, base.cls, name)
        if type(member) is not Function:
            classes.complete(run, base, name)
    if (value := base.original.attrs.get(name)) is not None and value is not MISSING:
        if type(value) in names.SETTLED and not run.revealed:
            return value
        return names.counted(run, name, run.settled(value))
    if member is not None:
        return _bound(run, member, base, node)
    return tables.library_attribute(run, base, name) or part_of(base, name)


def _bound(run: Run, member: Value, instance: Value, node: cst.CSTNode | None) -> Value:
    if type(member) is Choice:
        return each(member, run.guard, lambda arm: _bound(run, arm, instance, node))
    if type(member) is not Function or member.style == "static":
        return member
    if member.style == "class" and type(instance) is Object:
        return Partial(member, instance.cls)
    bound = Partial(member, instance)
    if member.style == "property":
        return calls.call(run, bound, Call([], {}), node or run.statement)
    return bound


def part_of(base: Value, label: str, *, is_attribute: bool = True) -> Object:
    """The unknown attribute or item of a value: the same one each time it is asked for."""
    memo = memo_of(base.original) if type(base) is Object else {}
    key = label, is_attribute
    part: Object | None = memo.get(key)
    if part is None or part.owner is not base:
        is_data = base.kind in tables.DATA_KINDS or type(base) is Const
        fresh = Object("", 0 if is_data else OPAQUE, (base,))
        fresh.owner, fresh.label, fresh.is_attribute = base, label, is_attribute
        fresh.original = part.original if part else fresh
        part = memo[key] = fresh
    return part


def set_attribute(run: Run, base: Value, name: str, value: Value) -> None:
    before = run.guard
    for run.guard, owner in arms(base, before):
        if type(owner) is Object:
            classes.complete(run, owner, name)
            run.assign(owner.original.writable, name, value, owner.original.born)
        elif type(owner) is Dict:
            run.assign(owner.entries, name, value, owner.born)
        elif type(owner) is Module:
            run.assign(modules.started(run, owner).scope.names, name, value, owner.scope.born)
        elif type(owner) is Class:
            run.assign(owner.scope.names, name, value, owner.scope.born)
    run.guard = before


def item(run: Run, base: Value, key: Value, node: cst.CSTNode) -> Value:
    if type(base) is Choice or (type(key) is Choice and type(base) in (Seq, Dict)):
        ways = combinations((base, key), run.guard)
        return tables.merged([(when, item(run, arm, at, node)) for when, (arm, at) in ways])
    if type(base) is Ref:
        return tables.ask_library(run, base, "__getitem__", key)
    if type(base) is Class:
        return base
    if type(base) is Dict:
        if type(key) is Const and key.value in base.entries:
            return _entry(run, base, key.value)
        return _looked_up(base.rest if type(key) is Const else base.contents, key)
    if type(base) is Seq:
        return _seq_item(run, base, key)
    if type(base) is Const:
        return fold(_indexed, (base, key), run.guard, "str")
    if type(base) is Object and type(key) is Const and _item_name(base, key) in base.attrs:
        return with_default(run.settled(base.attrs[_item_name(base, key)]), unknown(), run.guard)
    return tables.part(base, repr(key.value) if type(key) is Const else "", key)


def _looked_up(values: list[Value], key: Value) -> Value:
    """An unknown key may be what chooses the device, as in a cache with an entry for each."""
    picked = any_of(values, key)
    devices = (alternatives(getattr(value, "device", None) or MISSING) for value in values)
    kinds = {frozenset(getattr(arm, "type", "") for arm in device) for device in devices}
    if len(kinds) > 1 and type(picked) is Object and picked not in values:
        picked.device = None
    return picked


def _item_name(owner: Object, key: Const) -> Hashable:
    """An object's items are kept with its attributes, under names that no attribute has."""
    return key.value if owner.kind == "namespace" else (key.value,)


def _indexed(sequence: str, key: int | list[int]) -> str:
    return operator.getitem(sequence, slice(*key)) if isinstance(key, list) else sequence[key]


def _entry(run: Run, base: Dict, key: Hashable) -> Value:
    return with_default(run.settled(base.entries[key]), unknown(), run.guard)


def _seq_item(run: Run, seq: Seq, key: Value) -> Value:
    if key.traits & RANK and (seq.rest or key.kind == "slice"):
        return unknown(seq, key)  # each rank has its own part
    if key.kind == "slice":
        try:
            kept = seq.items[slice(*literal(key))]
        except (LookupError, TypeError, ValueError):
            kept = None
        if kept is None or seq.rest:
            return run.new_seq(seq.kind, [], [(ALWAYS, value) for value in seq.contents])
        return run.new_seq(seq.kind, kept, [])
    index = key.value if type(key) is Const else None
    if type(index) is int and (0 if seq.rest else -len(seq.items)) <= index < len(seq.items):
        return run.settled(seq.items[index])
    if type(index) is int and index >= 0 and seq.is_countable:
        found = [
            (seq.lengths(earlier).get(index, NEVER) & when, value)
            for earlier, (when, value) in enumerate(seq.rest)
        ]
        return run.settled(choose(found))
    return any_of(seq.contents, key)


def any_of(values: list[Value], *selectors: Value) -> Value:
    """One of the values, where nothing says which."""
    values = [value for value in values if value is not MISSING]
    if not values:
        return unknown(*selectors)
    if all(type(arm) is Const for value in values for _, arm in arms(value)):
        return Object("", 0, [*values, *selectors])
    return tables.merged([(ALWAYS, value) for value in values])


def set_item(run: Run, base: Value, key: Value, value: Value) -> None:
    before = run.guard
    for run.guard, owner in arms(base, before):
        if type(owner) is Ref and owner.name == "os.environ":
            owner = run.environment
        if type(owner) is Dict:
            if type(key) is Const:
                run.insert(owner, key.value, value)
            elif len(owner.rest) < 16:
                owner.rest.append(value)
        elif type(owner) is Seq:
            owner.rest = [(ALWAYS, old) for old in owner.contents[:15]] + [(run.guard, value)]
            owner.items = []
        elif type(owner) is Object and type(key) is Const:
            run.assign(owner.writable, _item_name(owner, key), value, owner.born)
    run.guard = before


def merge(run: Run, target: Dict, other: Value) -> None:
    """`target.update(other)`."""
    before = run.guard
    for when, source in arms(other, before):
        if type(source) is not Dict:
            target.rest.append(unknown(source))
            continue
        target.rest += source.rest[:4]
        for key, entry in list(source.entries.items()):
            for run.guard, value in arms(run.forced(entry), when):  # noqa: B020
                if value is not MISSING:
                    run.insert(target, key, value)
    run.guard = before


def contains(run: Run, container: Value, key: Value) -> Value | None:
    """`key in container` where a library knows the answer."""
    if type(container) is Ref:
        return tables.ask_library(run, container, "__contains__", key)
    return None
