"""What the user chooses: command-line options, the environment, and settings files."""

from __future__ import annotations

import os
from collections.abc import Hashable

from gpulint.analysis import worlds
from gpulint.analysis.choices import boolean, each, either, with_default
from gpulint.analysis.events import Call
from gpulint.analysis.guards import ALWAYS
from gpulint.analysis.interpreter import calls, members
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.distributed import (
    LAUNCHER_VARIABLES,
    RANK_FLAGS,
    RANK_VARIABLES,
    local_rank,
)
from gpulint.analysis.libraries.tables import function, method, result
from gpulint.analysis.values import (
    ENVIRONMENT,
    FALSE,
    MISSING,
    NONE,
    OPAQUE,
    OPTION,
    TRUE,
    Const,
    Dict,
    Object,
    Ref,
    Seq,
    Value,
    memo_of,
    unknown,
)
from gpulint.sources.documents import Node, read_json
from gpulint.sources.source import Source, SourceError
from gpulint.syntax.tree import Stretch

_MAX_SETTINGS_BYTES = 100_000
_MAX_SETTINGS_DEPTH = 4
_MAX_SETTINGS_ITEMS = 16
_CONVERSIONS = ("builtins.int", "builtins.float", "builtins.str")

tables.classes("parser", r"(configargparse|argparse)\.Arg\w*Parser", r"optparse\.OptionParser")
tables.classes("namespace", r"argparse\.Namespace", r"types\.SimpleNamespace")


@method("parser", "<new>")
def _parser(run: Run, call: Call) -> Value:
    parser = result(call, "parser")
    parents = call.keywords.get("parents")
    for parent in parents.contents if type(parents) is Seq else ():
        if type(parent) is Object:
            _defaults(parser).update(_defaults(parent))
    return parser


def _defaults(parser: Value | None) -> dict[Hashable, Value]:
    assert type(parser) is Object
    defaults: dict[Hashable, Value] = memo_of(parser).setdefault("defaults", {})
    return defaults


@method("parser", "add_argument_group add_mutually_exclusive_group add_subparsers add_parser")
def _group(run: Run, call: Call) -> Value | None:
    return call.receiver


def flags_of(call: Call) -> list[str]:
    return [arg.value for arg in call.args if type(arg) is Const and type(arg.value) is str]


@method("parser", "add_argument add_option add")
def _add_argument(run: Run, call: Call) -> Value:
    flags = flags_of(call)
    if not flags:
        return NONE
    flag = next((flag for flag in flags if flag.startswith("--")), flags[0])
    dest = call.keywords.get("dest")
    name = dest.value if type(dest) is Const else flag.lstrip("-").replace("-", "_")
    action, required = call.keywords.get("action"), call.keywords.get("required", FALSE)
    implied = {"store_true": FALSE, "store_false": TRUE}.get(getattr(action, "value", ""), NONE)
    default = call.argument(None, "default", implied)
    conversion = call.keywords.get("type")
    if getattr(required, "value", True) or (flag[:1] != "-" and "default" not in call.keywords):
        default = MISSING
    elif conversion and type(default) is Const and type(default.value) is str:
        if tables.made_by(conversion) in _CONVERSIONS:
            default = calls.call(run, conversion, Call([default], {}), call.node)
        elif type(conversion) is not Ref or conversion.name != "pathlib.Path":
            default = MISSING
    option = as_option(default, flag, call)
    if any(spelling in RANK_FLAGS for spelling in flags):
        option = either(worlds.LAUNCHED, local_rank(call.place), option)
    defaults = _defaults(call.receiver)
    if name in defaults:
        # A second flag can change what the first could not.
        first = defaults[name]
        defaults[name] = as_option(first, flag, call) if first in (TRUE, FALSE) else first
    elif implied is not NONE and type(default) is Const and default.value is (implied is FALSE):
        defaults[name] = TRUE if default.value else FALSE  # the flag stores its own default
    else:
        defaults[name] = option
    return NONE


@method("parser", "set_defaults")
def _set_defaults(run: Run, call: Call) -> Value:
    for name, value in call.keywords.items():
        _defaults(call.receiver)[name] = as_option(value, f"--{name}", call)
    return NONE


def as_option(default: Value, label: str, call: Call, traits: int = OPTION) -> Value:
    def mark(value: Value) -> Value:
        if type(value) is Const:
            return Const(value.value, value.traits | traits, value.place or call.place, label)
        if type(value) is Seq and not value.rest:
            marked = Seq(value.kind, map(mark, value.items))
            marked.traits |= traits
            marked.place = value.place
            return marked
        if value is not MISSING and type(value) is not Object:
            return value
        chosen = Object("", OPAQUE | traits, [value], call)
        chosen.label = label
        return chosen

    return each(default, call.guard, mark)


@method("parser", "parse_args parse_known_args")
def _parse(run: Run, call: Call) -> Value:
    namespace = Object("namespace", 0, (), call)
    namespace.writable.update(_defaults(call.receiver))
    words = call.argument(0, "args")
    for word in words.contents if type(words) is Seq else ():
        if type(word) is Const and str(word.value).startswith("-"):
            name = str(word.value).lstrip("-").partition("=")[0].replace("-", "_")
            namespace.writable[name] = Object("", OPAQUE | OPTION)
    is_optparse = "optparse" in tables.made_by(call.receiver or NONE)
    gives_pair = call.name == ".parse_known_args" or is_optparse
    return Seq("tuple", [namespace, unknown()]) if gives_pair else namespace


@method("parser", "error exit")
def _refuse(run: Run, call: Call) -> Value:
    run.stop()
    return NONE


@method("namespace", "<new>")
def _namespace(run: Run, call: Call) -> Value:
    namespace = result(call, "namespace")
    namespace.traits = 0
    namespace.writable.update(
        {name: call.argument(None, name, unknown()) for name in call.keywords}
    )
    return namespace


@function("os.environ.get", "os.getenv", "os.environ.__getitem__", "os.environ.setdefault")
def _read_environment(run: Run, call: Call) -> Value:
    key = call.argument(0, "key")
    name = key.value if type(key) is Const else ""
    is_required = call.name.endswith("__getitem__")
    default = MISSING if is_required else call.argument(1, "default", NONE)
    if name in RANK_VARIABLES:
        launched = RANK_VARIABLES[name](call.place)
        inherited = launched if is_required else either(worlds.LAUNCHED, launched, default)
    else:
        inherited = as_option(default, f"${name}", call, OPTION | ENVIRONMENT)
        if is_required and type(inherited) is Object:
            inherited.kind = "str"
    value = with_default(
        run.settled(run.environment.entries.get(name, MISSING)), inherited, run.guard
    )
    if call.name.endswith("setdefault"):
        run.insert(run.environment, name, value)
    return run.settled(value)


@function("os.environ.__contains__")
def _in_environment(run: Run, call: Call) -> Value:
    key = call.args[0]
    if type(key) is Const and key.value in LAUNCHER_VARIABLES:
        return boolean(worlds.LAUNCHED)
    return Const(False, OPTION | ENVIRONMENT, call.place, f"${getattr(key, 'value', '')}")


@function("os.environ.update", "os.putenv")
def _write_environment(run: Run, call: Call) -> Value:
    if call.name == "os.putenv":
        members.set_item(run, run.environment, call.argument(0), call.argument(1))
    else:
        for mapping in (*call.args, Dict({**call.keywords})):
            members.merge(run, run.environment, mapping)
    return NONE


@function("json.load", "json.loads", "yaml.load", "yaml.safe_load", "yaml.full_load")
@function("omegaconf.OmegaConf.load")
def _load_settings(run: Run, call: Call) -> Value:
    file = call.argument(0, default=NONE)
    path = file.attrs.get("name") if type(file) is Object else file
    if type(path) is Const and isinstance(path.value, str):
        for folder in run.project.folders(os.path.dirname(run.outline.path)):
            try:
                found = _read_settings(run, os.path.normpath(os.path.join(folder, path.value)))
            except (SourceError, ValueError):
                continue
            if found is not None:
                return found
    return result(call, "", OPAQUE)


def _read_settings(run: Run, path: str) -> Value | None:
    files = run.project.files
    is_settings = path.endswith((".json", ".yaml", ".yml")) and files.exists(path)
    if not is_settings or not os.path.isfile(path) or os.path.getsize(path) > _MAX_SETTINGS_BYTES:
        return None
    source = files.source(path)
    if source.language == "json":
        return _setting(run, source, read_json(source), "", 0, {})
    from gpulint.sources.yaml_document import read_yaml

    root = read_yaml(source.text, source)
    return _setting(run, source, root, "", 0, {}) if root else None


def _setting(
    run: Run, source: Source, node: Node, label: str, depth: int, seen: dict[int, Value]
) -> Value:
    """`seen` keeps YAML aliases from being expanded again and again."""
    if node.shape == "scalar":
        is_plain = isinstance(node.scalar, (str, int, float, type(None)))
        place = Stretch(source, node.start, node.end)
        return Const(node.scalar, OPTION, place, label) if is_plain else unknown()
    key = node.start * _MAX_SETTINGS_DEPTH + depth
    if depth >= _MAX_SETTINGS_DEPTH or key in seen:
        return seen.get(key) or unknown()
    if node.shape == "list":
        items = [
            _setting(run, source, x, label, depth + 1, seen)
            for x in node.items[:_MAX_SETTINGS_ITEMS]
        ]
        more = [(ALWAYS, unknown())] if len(node.items) > _MAX_SETTINGS_ITEMS else []
        seen[key] = Seq("list", items, more)
    else:
        entries = node.entries.items()
        settings = {
            name: _setting(run, source, e.value, name, depth + 1, seen) for name, e in entries
        }
        seen[key] = run.new_dict({**settings}, [unknown()])
    return seen[key]
