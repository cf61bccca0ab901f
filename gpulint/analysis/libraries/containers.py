"""Lists, dicts, and all that iterates."""

from __future__ import annotations

import operator
from functools import reduce

from gpulint.analysis.choices import arms, boolean, with_default
from gpulint.analysis.events import Call
from gpulint.analysis.guards import ALWAYS
from gpulint.analysis.interpreter import calls, iteration, members
from gpulint.analysis.interpreter.iteration import endless, one_of
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.tables import function, method, result
from gpulint.analysis.values import (
    MISSING,
    NONE,
    OPAQUE,
    OPTION,
    Const,
    Dict,
    Object,
    Seq,
    Value,
    unknown,
)

_MAX_DECIDED = 8
_PROGRESS_BARS = (
    *("tqdm.tqdm", "rich.progress.track", "fastprogress.progress_bar", "progressbar.progressbar"),
    *("alive_progress.alive_it", "mmcv.track_iter_progress", "mmengine.track_iter_progress"),
)
_MAPPINGS = ("builtins.dict", "collections.OrderedDict")
_ATTRIBUTE_MAPPINGS = (
    *("easydict.EasyDict", "addict.Dict", "munch.Munch", "attrdict.AttrDict", "box.Box"),
    *("munch.munchify", "omegaconf.OmegaConf.create", "ml_collections.ConfigDict"),
    "yacs.config.CfgNode",
)

tables.synonym(
    r"tqdm\.(?:(?:auto|autonotebook|notebook|std|rich)\.)?tqdm(?:_notebook)?\b", "tqdm.tqdm"
)


def _started(run: Run, call: Call, position: int = 0) -> Seq:
    return iteration.elements(run, call.argument(position, default=Seq("tuple")), call.node)


@function(*_PROGRESS_BARS, "itertools.chain", "prefetch_generator.BackgroundGenerator")
def _lazy_wrapper(run: Run, call: Call) -> Value:
    """These start what they wrap only when they are iterated themselves."""
    wrapper = result(call, "iterable")
    inner = (
        members.any_of(call.args) if call.name == "itertools.chain" else call.given(0, "iterable")
    )
    if inner is not MISSING:
        wrapper.writable["<elements>"] = inner
    return wrapper


@function("builtins.list", "builtins.tuple", "builtins.iter")
def _copied(run: Run, call: Call) -> Value:
    seq = _started(run, call)
    kind = call.name.removeprefix("builtins.")
    if kind == "iter":
        return endless(one_of(seq))
    copy = run.new_seq(kind, seq.items, seq.rest)
    copy.traits |= seq.traits
    return copy


@function("builtins.sorted", "builtins.reversed", "builtins.set", "itertools.islice")
@function("itertools.cycle", "collections.deque")
def _reordered(run: Run, call: Call) -> Value:
    seq = _started(run, call)
    return run.new_seq(
        "set" if call.name == "builtins.set" else "list", [], iteration.loosened(seq)
    )


@function("builtins.filter")
def _filter(run: Run, call: Call) -> Value:
    return endless(one_of(_started(run, call, 1)))


@function("builtins.map")
def _map(run: Run, call: Call) -> Value:
    seq = _started(run, call, 1)

    def apply(element: Value) -> Value:
        return calls.call(run, call.argument(0), Call([element], {}, len(call.args) > 2), call.node)

    if seq.rest or len(seq.items) > 16:
        return endless(apply(one_of(seq)))
    return Seq("iterator", [apply(element) for element in seq.items])


@function("builtins.enumerate")
def _enumerate(run: Run, call: Call) -> Value:
    seq = iteration.elements(run, call.argument(0, "iterable"), call.node)
    if seq.rest or not seq.items or len(call.inputs) > 1:
        return endless(Seq("tuple", [Object("number", 0, (), call), one_of(seq)]))
    return Seq("iterator", [Seq("tuple", [Const(i), item]) for i, item in enumerate(seq.items)])


@function("builtins.zip", "itertools.zip_longest")
def _zip(run: Run, call: Call) -> Value | None:
    seqs = [iteration.elements(run, arg, call.node) for arg in call.args]
    if call.more_args:
        return None
    if any(seq.rest or not seq.items for seq in seqs):
        return endless(Seq("tuple", map(one_of, seqs)))
    rows = zip(*(seq.items for seq in seqs), strict=False)
    return Seq("iterator", [Seq("tuple", row) for row in rows])


@function("builtins.range", "tqdm.trange")
def _range(run: Run, call: Call) -> Value:
    counter = result(call, "number")
    counter.traits &= ~(OPAQUE | OPTION)
    return endless(counter)


@function("builtins.next")
@method("iterator", "next __next__")
def _next(run: Run, call: Call) -> Value:
    return one_of(iteration.elements(run, call.receiver or call.argument(0), call.node))


@function("builtins.sum", "builtins.any", "builtins.all")
def _reduced(run: Run, call: Call) -> Value:
    seq = _started(run, call)
    contents, is_sum = seq.contents, call.name == "builtins.sum"
    is_decided = all(type(arm) is Const for value in contents for _, arm in arms(value))
    if not is_sum and is_decided and not seq.rest and 0 < len(contents) <= _MAX_DECIDED:
        combine = operator.and_ if call.name == "builtins.all" else operator.or_
        return boolean(reduce(combine, map(truth, contents)))
    total = tables.computed_from(run, contents, tables.SUM) if is_sum else None
    return total or Object("", 0, contents, call)


@method("list,set", "append add")
def _append(run: Run, call: Call) -> Value:
    if type(call.receiver) is Seq:
        run.extend(call.receiver, call.argument(0, default=unknown()))
    return NONE


@method("list,set", "extend update")
def _extend(run: Run, call: Call) -> Value:
    if type(call.receiver) is Seq:
        iteration.extend(run, call.receiver, _started(run, call))
    return NONE


@method("list,set", "insert pop remove sort reverse clear")
def _rearrange(run: Run, call: Call) -> Value:
    seq = call.receiver
    assert type(seq) is Seq
    seq.rest = iteration.loosened(seq) + [(ALWAYS, arg) for arg in call.args[1:]]
    seq.items, seq.optional, seq.memo = [], [], None
    return one_of(seq) if call.name == ".pop" else NONE


@method("list,set", "copy")
def _copy_seq(run: Run, call: Call) -> Value | None:
    seq = call.receiver
    return run.new_seq(seq.kind, seq.items, seq.rest) if type(seq) is Seq else None


@function(*_MAPPINGS, *_ATTRIBUTE_MAPPINGS, "collections.defaultdict")
def _new_mapping(run: Run, call: Call) -> Value | None:
    if call.instance is not None:
        return None
    made = run.new_dict({}, [])
    args = call.args
    if call.name == "collections.defaultdict":
        holds_lists = bool(args) and tables.made_by(args[0]) == "builtins.list"
        lists = run.new_seq("list", [], [(ALWAYS, result(call))])
        made.rest = [lists if holds_lists else result(call)]
        if args and args[0].kind == "class":
            made.rest = [calls.call(run, args[0], Call([], {}), call.node)]
        args = args[1:]
    _fill(run, made, args, call)
    return made


@method("dict", "update")
def _update(run: Run, call: Call) -> Value:
    if type(call.receiver) is Dict:
        _fill(run, call.receiver, call.args, call)
    return NONE


def _fill(run: Run, target: Dict, args: list[Value], call: Call) -> None:
    for source in args[:1]:
        pairs = source.items if type(source) is Seq and not source.rest else None
        if pairs is not None and all(type(p) is Seq and len(p.items) == 2 for p in pairs):
            for pair in pairs:
                members.set_item(run, target, *iteration.unpack(run, pair, 2, None, call.node))
        else:
            members.merge(run, target, source)
    members.merge(run, target, Dict({**call.keywords}, [unknown()] * call.more_keywords))


@method("dict", "get pop setdefault")
def _get(run: Run, call: Call) -> Value | None:
    mapping, key, default = call.receiver, call.argument(0), call.argument(1, "default", NONE)
    if type(mapping) is not Dict or type(key) is not Const:
        return members.item(run, mapping or NONE, key, call.node)
    entry = run.settled(mapping.entries.get(key.value, MISSING))
    value = with_default(entry, unknown(default) if mapping.rest else default, run.guard)
    if call.name != ".get":
        run.insert(mapping, key.value, MISSING if call.name == ".pop" else value)
    return value


@method("dict", "items keys values")
def _view(run: Run, call: Call) -> Value | None:
    mapping = call.receiver
    if type(mapping) is not Dict:
        return None

    def element(key: Value, value: Value) -> Value:
        value = with_default(run.settled(value), unknown(), run.guard)
        return {".keys": key, ".values": value}.get(call.name) or Seq("tuple", [key, value])

    known = [element(Const(k), v) for k, v in mapping.entries.items() if v is not MISSING]
    return Seq("iterator", known, [(ALWAYS, element(Object(), value)) for value in mapping.rest])


@method("dict", "copy clone")
def _copy_dict(run: Run, call: Call) -> Value | None:
    mapping = call.receiver
    return run.new_dict(dict(mapping.entries), mapping.rest) if type(mapping) is Dict else None
