"""What the rules about work done on import share."""

import os
from collections.abc import Iterable

from gpulint.analysis import worlds
from gpulint.analysis.events import Event, Load
from gpulint.analysis.importers import importers_of
from gpulint.analysis.model import Model
from gpulint.analysis.questions.workers import Start, all_starts, exits_in_children, top_level_event
from gpulint.analysis.relevance import is_main_guard
from gpulint.ruleset.signature import Signature
from gpulint_rules.workers.main_guard.codemod import Repair, add_guard

BOOTSTRAPPING = "An attempt has been made to start a new process before the current process"


def bootstrap_signature(*frames: str, unless: tuple[str, ...] = ()) -> Signature:
    return Signature(BOOTSTRAPPING, frames, unless)


def where(start: Start) -> str:
    """The systems on which the children import the script again."""
    if start.depends_on_system:
        return "wherever it runs without fork (the default only on Linux before Python 3.14)"
    return "on every system" if start.method else "on Windows, macOS and Linux from Python 3.14"


def unguarded_starts(model: Model) -> list[Start]:
    """The starts that a child repeats when it imports the script."""
    exits = exits_in_children(model)
    starts = [
        start
        for start in model.once(all_starts)
        if start.imports_script
        and (start.guard & worlds.REIMPORT or (exits and not start.event.context.root))
    ]
    return [] if starts and is_imported_only_late(model) else starts


def is_imported_only_late(model: Model) -> bool:
    """A module with no guard of its own, which others import only in functions or guards."""
    project, path = model.project, model.outline.path
    importers = importers_of(project, path)
    return (
        bool(importers)
        and not any(map(is_main_guard, model.outline.pieces))
        and not any(
            path in project.modules_of(imported, other)
            for other in importers
            for piece in project.outline(other).pieces
            if piece.kind == "import"
            for imported in piece.imports
        )
    )


def first_in_each_file(events: Iterable[Event]) -> list[Event]:
    """A missing guard is one mistake, however much it fails to guard."""
    firsts: dict[str, Event] = {}
    for event in events:
        firsts.setdefault(top_level_event(event).path, event)
    return list(firsts.values())


def repair(model: Model, event: Event, *, from_here: bool = False) -> Repair:
    if any(isinstance(caller, Load) for caller in event.context.callers):
        importer = os.path.basename(model.outline.path)
        return Repair(why=f" {importer} imports this module, so move the work into a function.")
    return add_guard(model, event) if from_here else model.once(add_guard)
