"""Calls that start another program, and the parsers of programs that are called in process."""

from __future__ import annotations

import shlex
from collections.abc import Hashable
from typing import NamedTuple

from gpulint.analysis.choices import each
from gpulint.analysis.events import Call
from gpulint.analysis.interpreter.operators import fold
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.libraries import tables
from gpulint.analysis.libraries.tables import function, result
from gpulint.analysis.values import MISSING, Dict, Object, Ref, Seq, Value, memo_of

SHELL_CALLS = ("os.system", "os.popen", "subprocess.getoutput", "subprocess.getstatusoutput")
PROCESS_CALLS = (
    *SHELL_CALLS,
    *(f"subprocess.{name}" for name in ("run", "call", "check_call", "check_output", "Popen")),
)

tables.classes("parser", r"onmt\.utils\.parse\.ArgumentParser", r"onmt\.bin\.\w+\._get_parser")


class Started(NamedTuple):
    """The command and the environment as they were at the call; both may be changed later."""

    command: Value
    environment: dict[Hashable, Value]


def started_by(call: Call) -> Started | None:
    return memo_of(call.result).get("started") if type(call.result) is Object else None


@function(*PROCESS_CALLS)
def _start(run: Run, call: Call) -> Value:
    def frozen(value: Value) -> Value:
        return Seq(value.kind, value.items, value.rest) if type(value) is Seq else value

    given = call.argument(None, "env")
    inherits = given is MISSING or (type(given) is Ref and given.name == "os.environ")
    variables = run.environment if inherits else given
    entries = variables.entries if type(variables) is Dict else {}
    process = result(call)
    memo_of(process)["started"] = Started(
        each(call.argument(0, "args"), run.guard, frozen),
        {name: run.settled(value) for name, value in entries.items()},
    )
    return process


@function("shlex.split", "shlex.quote", "shlex.join")
def _shell_words(run: Run, call: Call) -> Value:
    name = call.name.removeprefix("shlex.")
    return fold(getattr(shlex, name), call.args, run.guard, "" if name == "split" else "str")
