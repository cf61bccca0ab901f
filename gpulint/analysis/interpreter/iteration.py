"""What iterating a value gives, and what that sets going."""

from __future__ import annotations

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.definitions import Partial
from gpulint.analysis.events import Call, Iteration
from gpulint.analysis.guards import ALWAYS, Guard
from gpulint.analysis.interpreter import calls, classes, members
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.values import MISSING, Choice, Const, Dict, Object, Seq, Value, unknown


def elements(run: Run, value: Value, node: cst.CSTNode) -> Seq:
    """Starts iterating the value."""
    if type(value) is Seq:
        return value
    if type(value) is Dict:
        keys = [Const(key) for key in value.entries]
        return Seq("iterator", keys, [(ALWAYS, Object())] if value.rest else ())
    if type(value) is Choice:
        before, rest = run.guard, []
        for run.guard, arm in arms(value, before):
            rest.append((run.guard, one_of(elements(run, arm, node))))
        run.guard = before
        return endless(tables.merged(rest))
    if type(value) is not Object:
        return endless(Object("", 0, [value]))
    if own := classes.own_method(run, value, "__iter__"):
        iterator = calls.call(run, Partial(own, value), Call([], {}), node)
        if iterator is not value:
            return elements(run, iterator, node)
    return library_elements(run, value, node)


def library_elements(run: Run, value: Object, node: cst.CSTNode) -> Seq:
    if value.resume is not None:
        resume, value.resume = value.resume, None
        yielded: list[tuple[Guard, Value]] = []
        resume(lambda element: yielded.append((run.guard, element)))
        value.writable["<elements>"] = endless(tables.merged(yielded))
    if (inner := value.attrs.get("<elements>")) is not None:
        return elements(run, inner, node)
    if value.kind in tables.ITERATED_KINDS:
        run.record(Iteration(value), value.kind, node)
    return endless(tables.element_of(value))


def endless(element: Value) -> Seq:
    """Any number of such elements."""
    return Seq("iterator", (), [(ALWAYS, element)])


def loosened(seq: Seq) -> list[tuple[Guard, Value]]:
    return [(ALWAYS, item) for item in seq.items] + seq.rest


def one_of(seq: Seq) -> Value:
    """What a pass over the sequence gets."""
    if not seq.items and len(seq.rest) == 1:
        return seq.rest[0][1]
    contents = seq.contents
    if len(contents) > 1 and all(type(x) is Seq and not x.rest for x in contents):
        rows = [x.items for x in contents if type(x) is Seq]
        if len({len(row) for row in rows}) == 1:
            return Seq("tuple", [members.any_of(list(x)) for x in zip(*rows, strict=True)])
    return members.any_of(contents)


def extend(run: Run, target: Seq, other: Seq) -> None:
    rest = list(other.rest)
    for value in list(other.items):
        run.extend(target, value)
    target.rest += [(when & run.guard, value) for when, value in rest[:8]]
    target.traits |= other.traits


def unpack(run: Run, value: Value, count: int, star: int | None, node: cst.CSTNode) -> list[Value]:
    """The values for `count` targets, of which the one at `star` is starred."""
    if type(value) is Choice:
        before, rows = run.guard, []
        for run.guard, arm in arms(value, before):
            rows.append((run.guard, unpack(run, arm, count, star, node)))
        run.guard = before
        return [tables.merged([(when, row[i]) for when, row in rows]) for i in range(count)]
    if type(value) is Object and value.cls and value.cls.record == "namedtuple":
        classes.complete(run, value)
        value = Seq("tuple", [value.attrs.get(name, MISSING) for name in value.cls.fields])
    if type(value) is Object and value.kind == "loader":
        elements(run, value, node)
    if type(value) is Object and not (value.resume or "<elements>" in value.attrs):
        return [tables.part(value, f"<{index}>") for index in range(count)]
    seq = elements(run, value, node)
    items = [unknown() if item is MISSING else item for item in seq.items]
    if seq.rest and seq.kind == "tuple" and len(seq.contents) > 1:
        # After a starred value of unknown length, nothing says which item goes where.
        known = items[: count if star is None else star]
        return [*known, *(unknown(seq) for _ in range(count - len(known)))]
    if seq.rest:
        element = one_of(seq)
        is_shared = type(element) is not Object or element.kind not in tables.DATA_KINDS | {""}
        return [element if is_shared else tables.part(element, f"<{i}>") for i in range(count)]
    if star is not None and len(items) >= count - 1:
        end = len(items) - (count - star - 1)
        return [*items[:star], run.new_seq("list", items[star:end], []), *items[end:]]
    return items if len(items) == count else [unknown() for _ in range(count)]
