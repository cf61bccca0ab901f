from collections.abc import Callable
from typing import Any, NamedTuple

import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.libraries.torch_data import DATA_LOADER, LOADER_PARAMETERS
from gpulint.analysis.values import GPU_COUNT, OPTION, Const, Object, Seq, Value
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.walk import dotted_name


def _constant(test: Callable[[Any], bool]) -> Callable[[Value], bool]:
    return lambda value: type(value) is Const and test(value.value)


def _given(value: Value) -> bool:
    is_made = type(value) is Object and bool(value.kind or value.cls)
    return is_made or type(value) is Seq or _constant(lambda x: x is not None)(value)


def _is_stream(value: Value) -> bool:
    return value.kind == "iterable dataset"


_TRUE = _constant(bool)
_ZERO = _constant(lambda count: count == 0)
_NEGATIVE = _constant(lambda number: isinstance(number, (int, float)) and number < 0)


class _Conflict(NamedTuple):
    """The first option is the one to change."""

    why: str
    options: dict[str, Callable[[Value], bool]]


_CONFLICTS = (
    *(
        _Conflict(f"{name} needs num_workers above 0", {name: test, "num_workers": _ZERO})
        for name, test in (
            ("persistent_workers", _TRUE),
            ("prefetch_factor", _given),
            ("multiprocessing_context", _given),
            (
                "timeout",
                _constant(lambda seconds: isinstance(seconds, (int, float)) and seconds > 0),
            ),
        )
    ),
    *(
        _Conflict(f"an IterableDataset takes no {name}", {name: test, "dataset": _is_stream})
        for name, test in (("shuffle", _TRUE), ("sampler", _given), ("batch_sampler", _given))
    ),
    *(
        _Conflict(f"batch_sampler excludes {name}", {name: test, "batch_sampler": _given})
        for name, test in (
            ("batch_size", _constant(lambda size: size != 1)),
            ("shuffle", _TRUE),
            ("sampler", _given),
            ("drop_last", _TRUE),
        )
    ),
    _Conflict("sampler excludes shuffle", {"shuffle": _TRUE, "sampler": _given}),
    _Conflict(
        "batch_size=None excludes drop_last",
        {"drop_last": _TRUE, "batch_size": _constant(lambda size: size is None)},
    ),
    _Conflict("num_workers cannot be negative", {"num_workers": _NEGATIVE}),
    _Conflict("timeout cannot be negative", {"timeout": _NEGATIVE}),
    _Conflict(
        "batch_size must be a positive integer",
        {
            "batch_size": _constant(
                lambda size: isinstance(size, (int, float)) and (type(size) is not int or size < 1)
            )
        },
    ),
)


class InvalidLoaderOptions(Rule):
    """DataLoader is given arguments that it rejects.

    ## Why

    The constructor raises `ValueError` for a sampler beside `shuffle=True`, a `batch_sampler`
    beside other batching options, `persistent_workers` or `prefetch_factor` without workers, and
    shuffling an `IterableDataset`. Such pairs often meet on only one path, such as the
    distributed one. It tests values, not presence: `batch_sampler` accepts `batch_size=1`.

    ## Bad

    ```python
    from torch.utils.data import DataLoader

    workers = 0
    loader = DataLoader(range(8), num_workers=workers, persistent_workers=True)
    ```

    ## Good

    ```python
    from torch.utils.data import DataLoader

    workers = 0
    loader = DataLoader(range(8), num_workers=workers, persistent_workers=workers > 0)
    ```

    ## Fix

    Safe, where there is one reading: a worker option applies only with workers, and `shuffle`
    only without a sampler. Conflicts over batching or a stream are left to the author.

    ## Evidence

    Observed.
    """

    code = "GPU107"
    name = "invalid-loader-options"
    level = "error"
    advice = "Remove one of the options, or make it depend on the other."
    fixes = "safe"
    watches = (DATA_LOADER,)
    signatures = (
        Signature(r"sampler option is mutually exclusive with"),
        Signature(r"persistent_workers option needs num_workers > 0"),
        Signature(r"prefetch_factor option could only be specified in multiprocessing"),
        Signature(r"DataLoader with IterableDataset: expected unspecified"),
        Signature(r"batch_size=None option disables auto-batching"),
        Signature(r"(num_workers|timeout) option should be non-negative"),
        Signature(r"multiprocessing_context can only be used with multi-process loading"),
        Signature(r"batch_size should be a positive integ\w+ value"),
    )

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            loader = call.instance or call.result
            if type(loader) is Object and not call.context.catches:
                for conflict in _CONFLICTS:
                    if _happens(call, loader, conflict):
                        self._report(call, loader, conflict)
                        break

    def _report(self, call: Call, loader: Object, conflict: _Conflict) -> None:
        related = [
            (getattr(arm, "place", None) or getattr(arm, "call", None), f"{name} set here")
            for name, test in conflict.options.items()
            for _, arm in arms(loader.attrs[name], call.guard)
            if test(arm)
        ]
        message = f"DataLoader raises here on every machine: {conflict.why}."
        self.report(call, message, related=related, fix=_fix(call, loader, conflict))


def _happens(call: Call, loader: Object, conflict: _Conflict) -> bool:
    guard, conditional = call.guard, 0
    for name, test in conflict.options.items():
        holds: Guard = NEVER
        for when, arm in arms(loader.attrs[name], call.guard):
            holds |= when if test(arm) else NEVER
        if holds is NEVER:
            return False
        # An option's value is only its default, so it counts only where all options have theirs.
        conditional += 2 if loader.attrs[name].traits & OPTION else holds is not call.guard
        guard &= holds
    if conditional > 1 and any(
        t.kind == "data" for t in set(guard.tests()) - set(call.guard.tests())
    ):
        return False
    # A size that is the number of GPUs is zero only where the script cannot train anyway.
    if any(loader.attrs[name].traits & GPU_COUNT for name in conflict.options):
        guard &= worlds.ANY_GPU
    return bool(guard.certain if conditional > 1 else guard.unprotected)


def _fix(call: Call, loader: Object, conflict: _Conflict) -> Fix | None:
    name, *others = conflict.options
    mine = call.written(LOADER_PARAMETERS.index(name), name)
    other = call.written(LOADER_PARAMETERS.index(others[0]), others[0]) if others else None
    if (
        mine is None
        or not isinstance(call.node, cst.Call)
        or others not in (["num_workers"], ["sampler"])
    ):
        return None
    is_variable = other is not None and bool(dotted_name(other.value))
    is_literal = other is None or isinstance(other.value, (cst.Integer, cst.Call))
    if others == ["sampler"] and not _shuffles(loader.attrs["sampler"], call):
        return None
    if other and is_variable:
        code, old = codemod.code_of(other.value), codemod.code_of(mine.value)
        test = f"{code} is None" if others == ["sampler"] else f"{code} > 0"
        if not (dotted_name(mine.value) or isinstance(mine.value, (cst.Integer, cst.SimpleString))):
            old = f"({old})"
        off = "0" if name == "timeout" else "None"
        is_flag = name in ("shuffle", "persistent_workers")
        new = (
            (test if old == "True" else f"{old} and {test}")
            if is_flag
            else f"{old} if {test} else {off}"
        )
        edit = codemod.replace(call.place.at(mine.value), codemod.expression(new))
        return codemod.safe(f"Apply {name} only where it is allowed", edit)
    is_fixed = is_literal and not call.more_keywords and not any(a.star for a in call.node.args)
    is_made_here = (
        not (other and isinstance(other.value, cst.Call))
        or getattr(getattr(loader.attrs[others[0]], "call", None), "node", None) is other.value
    )
    if is_fixed and is_made_here and mine.keyword:
        return codemod.safe(
            f"Remove {name}", codemod.replace(call.place, codemod.without_argument(call.node, mine))
        )
    return None


def _shuffles(sampler: Value, call: Call) -> bool:
    """Whether dropping `shuffle=True` keeps its meaning."""
    made = [arm.built for _, arm in arms(sampler, call.guard) if type(arm) is Object]
    return all(
        built
        and (
            "Random" in built.name
            or ("Distributed" in built.name and "shuffle" not in built.keywords)
            or _TRUE(built.given(None, "shuffle"))
        )
        for built in made
    )
