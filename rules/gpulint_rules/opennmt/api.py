"""OpenNMT called as a library: parsed options, what is assigned to them, and server dicts."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import libcst as cst

from gpulint.analysis.events import Call, Event, Store
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.python_commands import argument_lists, spelled
from gpulint.analysis.values import OPTION, Choice, Const, Dict, Object, Seq, Value
from gpulint.sources.words import UNKNOWN, Command
from gpulint.syntax.tree import Place
from gpulint_rules.opennmt.installation import installation_near
from gpulint_rules.opennmt.launches import Launch, config_name, with_config
from gpulint_rules.opennmt.parser import NUMBER_OPTIONS, Program
from gpulint_rules.opennmt.run import Run, ServerModel
from gpulint_rules.opennmt.settings import Setting, flag_settings, server_texts

if TYPE_CHECKING:
    from gpulint.analysis.model import Model

BUILDERS = (
    *("onmt.translate.translator.build_translator", "onmt.translate.build_translator"),
    *("onmt.inference_engine.InferenceEnginePY", "onmt.bin.translate.translate"),
)
_PARSERS: dict[str, Program] = {
    "onmt.opts.translate_opts": "translate",
    "onmt.bin.translate._get_parser": "translate",
    "onmt.opts.train_opts": "train",
    "onmt.bin.train._get_parser": "train",
}
_SERVER = re.compile(r"onmt\.translate\.(?:translation_server\.)?(ServerModel|TranslationServer)")
_ASSIGNABLE = (*NUMBER_OPTIONS, "master_ip", "parallel_mode")


class Options(NamedTuple):
    """An options object, with its first use to build a translator, and its state by then."""

    namespace: Value
    launch: Launch
    build: Call | None


def parsed_options(model: Model) -> list[Options]:
    """Ask through `model.once`."""
    found = [
        options
        for call in model.calls(".parse_args", ".parse_known_args")
        for options in _parsed(model, call)
    ]
    seen = {options.namespace for options in found}
    for build in model.calls(*BUILDERS):
        namespace = build.argument(0, "opt")
        if type(namespace) is Object and namespace not in seen:
            seen.add(namespace)
            made = namespace.call if namespace.kind == "namespace" else None
            given = [s for name in NUMBER_OPTIONS if made and (s := keyword_setting(made, name))]
            launch = Launch("translate", given, installation_near(model.project, build.path), True)
            found.append(_assigned(model, namespace, launch))
    return found


def server_runs(model: Model) -> Iterator[Run]:
    names = [name for name in model.names(_SERVER) if name.endswith("Model")]
    for call in model.calls(*names, ".preload_model", ".load_model"):
        opt = call.argument(0, "opt")
        if type(opt) is Dict and _SERVER.fullmatch(made_by(call.receiver or call.callee)):
            settings = [_entry_setting(call, opt, str(name)) for name in opt.entries]
            load = call.argument(None, "load")
            entry = ServerModel(preloads=type(load) is Const and bool(load.value))
            installation = installation_near(model.project, call.path)
            yield Run("server", settings, installation, bool(opt.rest), server=entry)


def stored_setting(store: Store) -> Setting:
    statement = store.statement
    is_plain = type(statement) is cst.Assign and len(statement.targets) == 1
    key = store.node.attr if type(store.node) is cst.Attribute else store.node
    value = statement.value if is_plain and type(statement) is cst.Assign else None
    return _python_setting(store.name, store.value, store.place.at(key), value)


def keyword_setting(call: Call, name: str, position: int | None = None) -> Setting | None:
    written = call.written(position, name)
    if written is None:
        return None
    key = call.place.at(written.keyword or written.value)
    return _python_setting(name, call.argument(position, name), key, written.value)


def stores_to(model: Model, namespace: Value, *names: str) -> list[Store]:
    return [store for store in model.stores(*names) if store.owner is namespace]


def _parsed(model: Model, call: Call) -> Iterator[Options]:
    parser = call.receiver
    makers = [c for c in model.calls(*_PARSERS) if parser in (c.result, c.given(0, "parser"))]
    programs = {_PARSERS[maker.name] for maker in makers}
    if len(programs) != 1:
        return
    added = (c for c in model.calls(".add_argument", ".add") if c.receiver is parser)
    own = repr([spelled(flag) for addition in added for flag in addition.args])
    installation = installation_near(model.project, call.path).with_script(own)
    installation = installation._replace(lenient=call.name == ".parse_known_args")
    namespace = call.result.items[0] if type(call.result) is Seq else call.result
    for words, varies in argument_lists(call.argument(0, "args"), call):
        flags, incomplete = flag_settings(words, call.tree.source, argv=True, varies=varies)
        launch = Launch(
            min(programs), flags, installation, incomplete or not words, None, config_name(flags)
        )
        launch = with_config(model.project, launch, call.path, Command((), {}))
        yield _assigned(model, namespace, launch)


def _assigned(model: Model, namespace: Value, launch: Launch) -> Options:
    """Adds what is assigned to the options before they are first used."""
    build = next((c for c in model.calls(*BUILDERS) if c.given(0, "opt") is namespace), None)
    settings = [
        stored_setting(store)._replace(certain=_surely_before(store, build))
        for store in stores_to(model, namespace, *_ASSIGNABLE)
        if build is None or store.index < build.index
    ]
    reflective = model.calls("builtins.vars", "builtins.setattr")
    opened = any(call.given(0) is namespace for call in reflective)
    launch = launch._replace(
        flags=[*launch.flags, *settings],
        incomplete=launch.incomplete or opened or "__dict__" in model.outline.source.text,
        ranks_suffice=build is None,
    )
    return Options(namespace, launch, build)


def _surely_before(store: Store, build: Event | None) -> bool:
    return build is not None and build.guard.implies(store.guard)


def _python_setting(name: str, value: Value, key: Place, written: cst.CSTNode | None) -> Setting:
    """Only a constant that the user cannot choose is known."""
    loaded = UNKNOWN if value.traits & OPTION else spelled(value)
    if type(value) is Choice and all(type(spelled(arm)) is bool for _, arm in value.arms):
        loaded = True  # As in `opt.gpu = torch.cuda.is_available()`.
    listed = type(loaded) in (list, tuple) and name == "gpu_ranks"
    is_literal = type(value) is Const and getattr(value.place, "node", None) is written
    return Setting(
        name,
        tuple(map(str, loaded)) if listed else (str(loaded),),
        "attribute",
        key.source,
        range(*key.offsets),
        range(*key.at(written).offsets) if written and is_literal and key.node != written else None,
        loaded=loaded,
        listed=listed,
    )


def _entry_setting(call: Call, opt: Dict, name: str) -> Setting:
    place = opt.place if isinstance(opt.place, Place) else call.place
    key, written = place, None
    for element in place.node.elements if type(place.node) is cst.Dict else ():
        if type(element) is cst.DictElement and place.at(element.key).code[1:-1] == name:
            key, written = place.at(element.key), element.value
    setting = _python_setting(name, opt.entries[name], key, written)
    return setting._replace(syntax="json", values=server_texts(setting.loaded))
