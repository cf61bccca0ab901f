"""The commands that Python code launches, and the text files that it writes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.guards import ALWAYS
from gpulint.analysis.interpreter.operators import FOLDED_BY
from gpulint.analysis.libraries.processes import PROCESS_CALLS, SHELL_CALLS, started_by
from gpulint.analysis.values import MISSING, OPTION, Const, Object, Seq, Value
from gpulint.sources.shell import run_shell
from gpulint.sources.shell_state import UNKNOWN_VALUE, ShellState
from gpulint.sources.source import Source
from gpulint.sources.words import UNKNOWN, Command, Script, Text, Word
from gpulint.syntax.tree import Place

if TYPE_CHECKING:
    from gpulint.analysis.model import Model

_MAX_DEPTH = 40
_MAX_TEXT = 20_000
_MAX_VARIANTS = 8
_ANY_FLAG = f"-{UNKNOWN}"
_GAP = re.compile(r"(?:[ \t\n]|\\\n)*")


def python_scripts(model: Model) -> dict[Source, Script]:
    """For each file, its `subprocess` and `os.system` calls. Ask through `model.once`."""
    scripts: dict[Source, Script] = {}
    moves = bool(model.calls("os.chdir"))
    for call in model.calls(*PROCESS_CALLS, ".write", ".write_text"):
        script = scripts.setdefault(call.tree.source, Script([], []))
        if call.name in PROCESS_CALLS:
            script.commands.extend(_commands(call, moves))
        elif type(name := _file_name(call)) is Const and call.args:
            rewrites = call.name == ".write_text" or _is_only_write(call)
            content = spelled(call.args[0]) if rewrites else UNKNOWN
            script.write(str(name.value), _Locator(call).lines(str(content), call.args[0]))
    return scripts


def argument_lists(value: Value, call: Call) -> Iterator[tuple[list[Word], bool]]:
    """Each list of words that a value may be, and whether there may be others."""
    variants = arms(value, call.guard)
    for _, variant in variants[:_MAX_VARIANTS]:
        locator, varies = _Locator(call), len(variants) > 1
        if type(variant) is Seq:
            words, before = [locator.item(item, varies) for item in variant.items], ALWAYS
            for guard, item in variant.rest if words else ():
                words += [locator.word(_ANY_FLAG)] * (guard != before or len(words) == 1)
                words.append(locator.item(item, varies)._replace(certain=False))
                before = guard
            yield words, varies or bool(variant.rest)
        else:
            texts = spelled(variant)
            texts = texts.split() if isinstance(texts, str) else texts
            words = [locator.word(str(text)) for text in texts] if type(texts) is list else []
            yield [_doubted(word, variant, varies) for word in words], varies


def spelled(value: Value) -> Any:
    """The value as Python would compute it, with UNKNOWN for each part that is not known."""
    known: dict[Value, Any] = {}

    def spell(part: Value, depth: int) -> Any:
        if type(part) is Const:
            return part.value
        if part not in known and depth:
            known[part] = UNKNOWN
            if type(part) is Seq:
                items = [spell(item, depth - 1) for item in part.items]
                items += [UNKNOWN] * bool(part.rest)
                known[part] = tuple(items) if part.kind == "tuple" else items
            elif type(part) is Object and (function := (part.memo or {}).get(FOLDED_BY)):
                operands = [spell(source, depth - 1) for source in part.sources]
                with suppress(ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
                    text = _recomputed(function, operands)
                    if UNKNOWN in "".join(text) and len(text) < _MAX_TEXT:
                        known[part] = text
        return known.get(part, UNKNOWN)

    return spell(value, _MAX_DEPTH)


def _recomputed(function: Any, operands: list[Any]) -> Any:
    try:
        return function(*operands)
    except (TypeError, ValueError):
        # A field for a number refuses the stand-in, which is text.
        template = re.sub(r"(?<=%)[\d.]*[dif]", "s", re.sub(r":[\d.]*[df]\}", "}", operands[0]))
        return function(template, *operands[1:])


def _commands(call: Call, moves: bool) -> Iterator[Command]:
    started = started_by(call)
    if started is None:
        return
    folder = call.argument(None, "cwd")
    state = ShellState(folder=UNKNOWN if moves else "")
    if folder is not MISSING:
        state.enter(str(spelled(folder) or ""))
    for name, value in started.environment.items():
        place = value.place if type(value) is Const and not value.traits & OPTION else None
        at = range(*(_own(place, call) or call.place).offsets)
        text = (Text.placed(str(spelled(value)), at.start),) if place else UNKNOWN_VALUE
        state.assign(str(name), [text], at, export=True)
    shell = call.name in SHELL_CALLS or spelled(call.argument(None, "shell")) is True
    variants = arms(started.command, call.guard)
    if not any(isinstance(spelled(variant), str) for _, variant in variants):
        for words, varies in argument_lists(started.command, call) if not shell else ():
            if words:
                yield Command(tuple(words), state.variables, state.folder, varies, argv=True)
        return
    for _, variant in variants[:_MAX_VARIANTS]:
        script, varies = Script([], []), len(variants) > 1
        if isinstance(line := spelled(variant), str):
            run_shell(_Locator(call).line(line), state.copy(), script)
        for command in script.commands:
            words = [_doubted(word, variant, varies) for word in command.words]
            yield command._replace(words=tuple(words), varies=command.varies or varies)


def _doubted(word: Word, whole: Value, varies: bool) -> Word:
    """What is computed into a command line may be an option's default, or one of several."""
    is_sure = word.literal or not (varies or whole.traits & OPTION)
    return word if is_sure else word._replace(certain=False)


def _file_name(call: Call) -> Value | None:
    file = call.receiver
    return file.attrs.get("name") if type(file) is Object and file.kind == "file" else file


def _is_only_write(call: Call) -> bool:
    file = call.receiver
    if type(file) is not Object or file.call is None or call.context.loops:
        return False
    mode = spelled(file.call.argument(0 if file.call.name == ".open" else 1, "mode"))
    return "w" in str(mode) and sum(use.name.startswith(".write") for use in file.uses) <= 1


def _own(place: object, call: Call) -> Place | None:
    return place if isinstance(place, Place) and place.source is call.tree.source else None


class _Locator:
    """Finds where the parts of a computed string are written in the calling file.

    A part that could be written in several places gets a position, but no editable range.
    """

    def __init__(self, call: Call) -> None:
        self._call = call
        self._text = call.tree.source.text
        self._start, self._end = call.place.offsets
        self._at: int | None = None

    def item(self, value: Value, varies: bool) -> Word:
        text = spelled(value)
        text = str(text) if isinstance(text, (str, int, float)) else UNKNOWN
        place = _own(value.place, self._call) if type(value) is Const else None
        if place and type(place.node) is cst.SimpleString and place.code[1:-1] == text:
            self._at = None
            return Word(text, *place.offsets, literal=True, certain=not value.traits & OPTION)
        return _doubted(self.word(text), value, varies)

    def word(self, text: str) -> Word:
        word = self._token(text).word(self._start)
        return word._replace(literal=word.literal and self._at is not None)

    def line(self, command: str) -> Text:
        tokens = re.findall(r"\s+|\S+", command)
        return Text.joined(Text.placed(t, 0) if t.isspace() else self._token(t) for t in tokens)

    def lines(self, content: str, value: Value) -> Text:
        place = _own(value.place, self._call) if type(value) is Const else None
        if place and (at := self._text.find(content, *place.offsets)) >= 0:
            return Text.written(self._text, range(at, at + len(content)))
        parts = []
        for line in content.splitlines(keepends=True):
            key = re.match(r"\s*[\w-]+:", line)
            at = self._text.rfind(key.group(), 0, self._end) if key else -1
            parts.append(Text.placed(line, max(at, 0) or self._start))
        return Text.joined(parts)

    def _token(self, token: str) -> Text:
        gap = _GAP.match(self._text, self._at) if self._at is not None else None
        found = [gap.end()] if gap and self._text.startswith(token, gap.end()) else []
        if not found and token.startswith(("-", "CUDA_")) and token != _ANY_FLAG:
            name = re.escape(re.split(f"[={UNKNOWN}]", token)[0])
            pattern = re.compile(rf"(?<![\w-]){name}(?![\w-])")
            inside = [
                match.start() for match in pattern.finditer(self._text, self._start, self._end)
            ]
            found = inside or [
                match.start() for match in pattern.finditer(self._text, 0, self._end)
            ]
        if len(found) == 1 and self._text.startswith(token, found[0]):
            self._at = found[0] + len(token)
            return Text.written(self._text, range(found[0], self._at))
        self._at = None
        return Text.placed(token, found[-1] if found else self._start)
