"""A project's own large packages, which most of its programs only use.

Hundreds of examples and tests may import one, and each would walk all of it again.
"""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from gpulint.analysis.definitions import Lazy, Module, Scope
from gpulint.analysis.interpreter.run import Run
from gpulint.analysis.values import NONE, Value, unknown
from gpulint.syntax.outline import Piece

_MAX_STATEMENT_TEXT = 4000


def is_remote(run: Run, module: Module) -> bool:
    """Whether it is in a framework, and no finding of this walk could be shown there."""
    is_spared = module.is_in_framework and run.relevance.is_gated
    return is_spared and (run.context.root is not None or not module.is_near)


def can_wait(run: Run, piece: Piece) -> bool:
    """Whether a top-level statement need not run until its variables are read."""
    module = run.scope.module
    if run.scope is not module.scope or not (module.is_in_framework and run.relevance.is_gated):
        return False
    is_wiring = module.path.endswith("__init__.py") or is_remote(run, module)
    return is_wiring and (_is_long(piece) or not run.relevance.is_triggered(piece))


def _is_long(piece: Piece) -> bool:
    return piece.end - piece.start > _MAX_STATEMENT_TEXT


def put_off(run: Run, piece: Piece, execute: Callable[[Run, Piece], None]) -> None:
    """The statement gets a scope of its own, with the variables as they are now."""
    scope = run.scope
    if _is_long(piece):
        variables = {other.name for other in piece.outline.pieces if other.kind == "assignment"}
        scope.names.update((name, unknown()) for name in variables & piece.words)
        return
    inner = Scope(scope.module, scope, run.guard)
    inner.names.update((name, scope.names[name]) for name in piece.words if name in scope.names)

    def catch_up() -> Value:
        run.scope = inner
        execute(run, piece)
        return NONE

    def read(name: str) -> Value:
        run.forced(done)
        return run.forced(inner.names[name]) if name in inner.names else unknown()

    done = Lazy(catch_up, run.guard, run.context)
    for name in piece.writes:
        scope.names[name] = Lazy(partial(read, name), run.guard, run.context)
