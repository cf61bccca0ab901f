"""Built-in functions, and the parts of the standard library that compute or wrap."""

from __future__ import annotations

import math
import os
from collections.abc import Callable
from typing import Any

from gpulint.analysis.choices import arms, boolean, choose, each
from gpulint.analysis.definitions import Class, Function, Partial
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER, Guard, union
from gpulint.analysis.interpreter import classes, expressions, iteration, members
from gpulint.analysis.interpreter.operators import bounded, fold, truth
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.tables import attribute, function, matching, method, result
from gpulint.analysis.values import (
    CLOCK,
    MACHINE,
    MISSING,
    NONE,
    OPAQUE,
    OPTION,
    RANDOM,
    Const,
    Dict,
    Object,
    Ref,
    Seq,
    Value,
    memo_of,
    unknown,
)

_PURE: dict[str, tuple[Callable[..., Any], str]] = {
    "builtins.int": (int, "number"),
    "builtins.float": (float, "number"),
    "builtins.abs": (abs, ""),
    "builtins.round": (bounded(round), "number"),
    "builtins.str": (str, "str"),
    "builtins.min": (min, ""),
    "builtins.max": (max, ""),
    "math.ceil": (math.ceil, "number"),
    "math.floor": (math.floor, "number"),
    "os.path.join": (os.path.join, "str"),
    "os.path.dirname": (os.path.dirname, "str"),
    "os.path.abspath": (os.path.normpath, "str"),
    "os.path.realpath": (os.path.normpath, "str"),
    "pathlib.Path": (os.path.join, "str"),
}
_TEXT_METHODS = "lower upper strip lstrip rstrip split rsplit replace startswith endswith isdigit"
_TYPES = {"list": "list", "tuple": "tuple", "dict": "dict", "str": "str", "set": "set"}
_TYPICAL_PROCESSORS = 8


@function(*_PURE)
def _pure(run: Run, call: Call) -> Value:
    compute, kind = _PURE[call.name]
    args = [expressions.text_of(run, arg) for arg in call.args]
    if compute in (min, max) and len(args) == 1:
        args = [iteration.elements(run, args[0], call.node)]
    value = fold(compute, args, run.guard, kind) if not call.keywords else result(call, kind)
    return each(value, run.guard, lambda arm: _credited(arm, call))


def _credited(value: Value, call: Call) -> Value:
    if type(value) is Object and value.call is None:
        value.call = value.built = call
    return value


@method("str", f"{_TEXT_METHODS} join")
def _text_method(run: Run, call: Call) -> Value:
    name = call.name[1:]
    args = (
        [iteration.elements(run, arg, call.node) for arg in call.args]
        if name == "join"
        else call.args
    )
    kind = "" if name.endswith(("split", "with", "digit")) else "str"
    return fold(getattr(str, name), [call.receiver or NONE, *args], run.guard, kind)


@method("str", "format")
def _format(run: Run, call: Call) -> Value:
    def spell(template: str, *values: Any) -> str:
        named = dict(zip(call.keywords, values[len(call.args) :], strict=True))
        return template.format(*values[: len(call.args)], **named)

    values = [expressions.text_of(run, value) for value in call.inputs]
    return fold(bounded(spell), [call.receiver or NONE, *values], run.guard, "str")


@method("str", "resolve absolute")
def _same_path(run: Run, call: Call) -> Value | None:
    return call.receiver


@attribute("str", "parent")
def _parent(run: Run, path: Value, name: str) -> Value:
    return fold(os.path.dirname, [path], run.guard, "str")


@function("os.path.exists", "os.path.isfile", "os.path.isdir")
@method("str", "exists is_file is_dir")
def _fact_about_files(run: Run, call: Call) -> Value:
    value = result(call, "bool")
    value.traits &= ~OPAQUE
    return value


@function("builtins.bool")
def _bool(run: Run, call: Call) -> Value:
    return boolean(truth(call.argument(0, default=NONE)))


@function("builtins.len")
def _len(run: Run, call: Call) -> Value:
    def length(value: Value) -> Value:
        if type(value) is Seq and not value.rest and (value.items or not run.context.loops):
            return Const(len(value.items), value.traits & OPTION)
        if type(value) is Seq and value.is_countable and value.loops == run.context.loops:
            lengths = value.lengths(len(value.rest)).items()
            return run.settled(choose([(w, Const(n, value.traits & OPTION)) for n, w in lengths]))
        if type(value) is Const:
            return fold(len, [value], run.guard, "number")
        return Object("number", OPAQUE if type(value) is Seq else 0, [value], call)

    return each(call.argument(0), run.guard, length)


@function("builtins.isinstance")
def _isinstance(run: Run, call: Call) -> Value:
    holds = NEVER
    for when, types in arms(call.argument(1), run.guard):
        for wanted in types.contents if type(types) is Seq else [types]:
            holds = union((holds, when & is_instance(call.argument(0), wanted, run.guard)))
    return boolean(holds)


def is_instance(value: Value, wanted: Value, guard: Guard) -> Guard:
    holds = NEVER
    for when, arm in arms(value, guard):
        verdict = _is_instance(arm, wanted)
        if verdict is None:
            key = "is", wanted.name if type(wanted) is Ref else wanted
            memo = memo_of(arm.original) if type(arm) is Object else {}
            asked = memo.setdefault(key, Object("bool", OPAQUE, [arm]))
            if type(wanted) is Ref and tables.kind_of(wanted.name) == "module":
                asked.traits = 0  # the kind of a layer says nothing of the machine
            holds = union((holds, when & truth(asked)))
        elif verdict:
            holds |= when
    return holds


def _is_instance(value: Value, wanted: Value) -> bool | None:
    cls = value.cls if type(value) is Object else None
    kind = type(value.value).__name__ if type(value) is Const else value.kind
    if type(wanted) is Class:
        return (
            wanted in cls.lineage if cls else (False if type(value) is not Object or kind else None)
        )
    if type(wanted) is not Ref or not (kind or cls):
        return None
    short = wanted.name.removeprefix("builtins.")
    if short in _TYPES or (type(value) is Const and short in ("int", "float", "bool")):
        return None if cls else kind == short or (kind, short) == ("bool", "int")
    if wanted.name == tables.made_by(value) or (cls and wanted in cls.libraries):
        return True
    wanted_kind = "device" if short == "torch.device" else tables.kind_of(wanted.name)
    if short in ("torch.nn.Module", "torch.Tensor", "torch.device") and kind:
        return kind == wanted_kind or (kind, wanted_kind) == ("wrapper", "module")
    if wanted_kind and kind:
        return None if kind == wanted_kind != "wrapper" else False
    return None


@function("builtins.getattr")
def _getattr(run: Run, call: Call) -> Value | None:
    name, default = call.argument(1), call.argument(2)
    if type(name) is not Const or not isinstance(name.value, str):
        return unknown(*call.args)

    def get(owner: Value) -> Value:
        if default is not MISSING and _has(run, owner, name.value) is False:
            return default
        return members.attribute(run, owner, name.value, None)

    return each(call.argument(0), run.guard, get)


@function("builtins.hasattr")
def _hasattr(run: Run, call: Call) -> Value | None:
    name = call.argument(1)

    def ask(owner: Value) -> Value:
        has = _has(run, owner, name.value) if type(name) is Const else None
        return result(call, "bool", OPAQUE) if has is None else Const(has)

    return each(call.argument(0), run.guard, ask)


def _has(run: Run, owner: Value, name: str) -> bool | None:
    if type(owner) is not Object:
        return None
    classes.complete(run, owner, name)
    if name in owner.attrs or (owner.cls and owner.cls.defines(name)):
        return True
    is_bare_model = owner.kind == "module" and owner.call is not None and name == "module"
    return False if is_bare_model else None


@function("builtins.setattr")
def _setattr(run: Run, call: Call) -> Value:
    if type(name := call.argument(1)) is Const:
        members.set_attribute(run, call.argument(0), name.value, call.argument(2))
    return NONE


@function("builtins.vars")
def _vars(run: Run, call: Call) -> Value | None:
    return each(call.argument(0), run.guard, lambda owner: _as_dict(run, owner))


@attribute(",namespace", "__dict__")
def _attributes(run: Run, owner: Value, name: str) -> Value:
    return _as_dict(run, owner)


def _as_dict(run: Run, owner: Value) -> Value:
    if type(owner) is not Object or not (owner.cls or owner.kind):
        return unknown(owner)
    classes.complete(run, owner)
    view = Dict(owner.writable)
    view.born = owner.born
    return view


@function("builtins.super")
def _super(run: Run, call: Call) -> Value:
    scope = run.scope
    if scope.receiver is None or scope.owner is None:
        return unknown()
    return Object("super", 0, (scope.receiver, scope.owner))


@function("builtins.exit", "builtins.quit", "sys.exit", "os._exit")
def _exit(run: Run, call: Call) -> Value:
    run.stop()
    return NONE


@function("functools.partial")
def _partial(run: Run, call: Call) -> Value | None:
    if not call.args or call.more_keywords or call.more_args:
        return None
    return Partial(call.args[0], None, tuple(call.args[1:]), call.keywords)


@function("typing.cast")
def _cast(run: Run, call: Call) -> Value:
    return call.argument(1, default=unknown())


@function("dataclasses.field")
def _field(run: Run, call: Call) -> Value:
    return call.argument(None, "default", unknown())


@function("copy.copy", "copy.deepcopy")
def _copy(run: Run, call: Call) -> Value:
    def duplicate(value: Value) -> Value:
        if type(value) is Dict:
            return run.new_dict(dict(value.entries), value.rest)
        if type(value) is Seq:
            return run.new_seq(value.kind, value.items, value.rest)
        if type(value) is not Object:
            return value
        classes.complete(run, value, "" if value.kind != "module" else "<none>")
        twin = Object(value.kind, 0, [value], call)
        twin.cls, twin.device, twin.attrs = value.cls, value.device, dict(value.attrs)
        twin.built = value.built
        if call.name == "copy.deepcopy" and value.kind == "wrapper" and "module" in value.attrs:
            twin.writable["module"] = each(value.attrs["module"], run.guard, duplicate)
        return twin

    return each(call.argument(0, default=unknown()), run.guard, duplicate)


@function("os.cpu_count", "multiprocessing.cpu_count", "psutil.cpu_count")
def _processors(run: Run, call: Call) -> Value:
    return Const(_TYPICAL_PROCESSORS, OPTION | MACHINE, call.place)


@function("os.sched_getaffinity")
def _affinity(run: Run, call: Call) -> Value:
    return Seq("set", [Const(n, OPTION | MACHINE) for n in range(_TYPICAL_PROCESSORS)])


@function(*(f"time.{name}" for name in ("time", "perf_counter", "monotonic", "time_ns")))
@function("timeit.default_timer", "time.perf_counter_ns", "datetime.datetime.now")
def _clock(run: Run, call: Call) -> Value:
    return result(call, "number", CLOCK)


@matching(r"(numpy\.)?random\.\w+|uuid\.uuid[14]|secrets\.\w+")
def _random(run: Run, call: Call) -> Value:
    return result(call, "", RANDOM)


@function("builtins.open", "io.open", "codecs.open", "gzip.open")
@method("str", "open read_text")
def _open(run: Run, call: Call) -> Value:
    file = result(call, "str" if call.name == ".read_text" else "file")
    file.writable["name"] = call.receiver or call.argument(0, "file")
    return file


@method("file", "read")
def _read(run: Run, call: Call) -> Value:
    text = result(call, "str")
    text.writable["name"] = members.attribute(run, call.receiver or NONE, "name", None)
    return text


def _styled(style: Any) -> Callable[[Function, Value], None]:
    return lambda decorated, _: setattr(decorated, "style", style)


def transparent(*names: str) -> None:
    """Decorators that leave a function's behaviour as it is."""
    tables.DECORATORS.update(dict.fromkeys(names, lambda decorated, _: None))


tables.DECORATORS.update(
    {
        "builtins.staticmethod": _styled("static"),
        "builtins.classmethod": _styled("class"),
        "builtins.property": _styled("property"),
        "functools.cached_property": _styled("property"),
        "contextlib.contextmanager": _styled("context"),
    }
)
transparent("functools.wraps", "functools.lru_cache", "functools.cache", "abc.abstractmethod")
transparent("typing.override", "typing.final", "typing_extensions.override")
