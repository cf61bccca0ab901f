"""A module's top-level statements, and the globals on which each depends."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterable
from functools import cached_property

import libcst as cst

from gpulint.analysis.definitions import Class, Function
from gpulint.analysis.events import Event
from gpulint.analysis.model import Model
from gpulint.analysis.questions.cargo import WORKER_METHODS, is_unpicklable, pickled
from gpulint.analysis.questions.workers import Start
from gpulint.syntax.flow import Flow, flow_of
from gpulint.syntax.outline import Outline, Piece
from gpulint.syntax.tree import Place
from gpulint.syntax.usage import Usage, usage_of
from gpulint.syntax.walk import walk

_CONSTRUCTORS = ("__init__", "__post_init__")
_PARENT_METHODS = (*_CONSTRUCTORS, "__len__")


class Statement:
    """A top-level statement; one for each part of a line with semicolons."""

    def __init__(self, piece: Piece, part: cst.CSTNode | None = None) -> None:
        self.piece = piece
        self.part = part

    @property
    def place(self) -> Place:
        return Place(self.piece.tree, self.part or self.piece.tree.root)

    @property
    def is_definition(self) -> bool:
        return self.piece.kind in ("function", "class")

    @cached_property
    def now(self) -> Usage:
        """What reaching the statement does. Function bodies are not parsed for this."""
        return _when_reached(self.piece) if self.part is None else usage_of(self.part)

    @cached_property
    def flow(self) -> Flow:
        if self.piece.kind == "other":
            return flow_of(self.place.node)
        return Flow(frozenset(self.now.names), frozenset(self.now.binds))

    @cached_property
    def deferred(self) -> Usage:
        """What calling the functions, or the methods of the class, that it defines does."""
        if self.piece.kind == "class":
            later = [Statement(member).deferred for member in self.piece.members]
        else:
            later = (usage_of(self.piece.tree.root) if self.is_definition else self.now).later
        return Usage(later=later).when_called()


def _when_reached(piece: Piece) -> Usage:
    if piece.kind == "import":
        return Usage(binds={imported.binds for imported in piece.imports})
    heading = piece.heading.rstrip().removesuffix(":")
    if piece.kind == "text" or (piece.kind == "function" and not set(heading) & set("@=:>")):
        return Usage(binds={piece.name} if piece.kind == "function" else set())
    usage = usage_of(piece.tree.root)
    for member in piece.members:
        inner = _when_reached(member)
        inner.binds.clear()
        usage.absorb(inner)
    return usage


class Script:
    def __init__(self, outline: Outline) -> None:
        self.outline = outline
        self.statements: list[Statement] = []
        for piece in outline.pieces:
            has_parts = piece.kind == "other" and ";" in outline.skeleton[piece.start : piece.end]
            line = piece.tree.root if has_parts else None
            parts = line.body if isinstance(line, cst.SimpleStatementLine) else [None]
            self.statements += [Statement(piece, part) for part in parts]
        self._starts = [statement.piece.start for statement in self.statements]
        self.binders: dict[str, list[Statement]] = {}
        for statement in self.statements:
            for name in sorted(statement.now.binds):
                self.binders.setdefault(name, []).append(statement)

    def statement_of(self, event: Event) -> Statement | None:
        """The top-level statement during which the event happens."""
        first = event.context.callers[0] if event.context.callers else event
        if event.context.root or first.tree.source.path != self.outline.path:
            return None
        index = bisect_right(self._starts, first.tree.start) - 1
        while self.statements[index].part not in (None, first.statement):
            index -= 1
        return self.statements[index]

    def place_of(self, node: cst.CSTNode) -> Place:
        """Where a node that a Usage names stands."""
        pieces = [part for s in self.statements for part in (s.piece, *s.piece.members)]
        trees = (piece.tree for piece in pieces if "tree" in vars(piece))
        return Place(next(t for t in trees if any(part is node for part in walk(t.root))), node)

    def owns(self, definition: Function | Class) -> bool:
        return definition.scope.module.outline is self.outline

    def home_of(self, path: str, model: Model) -> tuple[str, str]:
        """The file and name of the global that a path reads, also in an imported module."""
        name, _, attribute = path.partition(".")
        targets = model.project.targets(self.outline.path) if attribute else {}
        for imported, (chain, modules) in targets.items():
            is_module = not imported.name or modules != chain
            if imported.binds == name and is_module:
                return modules[-1], attribute
        return self.outline.path, name

    def calling(self, start: Usage) -> Usage:
        """`start`, and what the script's functions and classes that it names may do."""
        total = self.called_through(start.names)
        total.absorb(start)
        return total

    def called_through(self, names: Iterable[str]) -> Usage:
        total, seen = Usage(), set()
        pending = sorted(names)
        for name in pending:
            for statement in self.binders.get(name, ()):
                if statement not in seen and (statement.is_definition or statement.now.later):
                    seen.add(statement)
                    total.absorb(statement.deferred)
                    pending += sorted(statement.deferred.names)
        return total

    def run_by_children(self, model: Model, start: Start, *, surely: bool) -> Usage:
        """What the code of this script does in child processes, `surely` or possibly."""
        usage = Usage()
        for value in pickled(model, start.cargo, start.event, surely=surely):
            if type(value) is Function and self.owns(value):
                if surely and is_unpicklable(value):
                    continue  # no child gets as far as running it
                usage.absorb(usage_of(value.node).when_called(), _enclosed(value))
            elif type(value) is Class:
                usage.absorb(self._methods_in_children(value, surely=surely), _enclosed(value))
        return self.calling(usage)

    def _methods_in_children(self, cls: Class, *, surely: bool) -> Usage:
        methods = [
            (name, usage_of(node).when_called())
            for own in cls.lineage
            if self.owns(own)
            for name, node in _methods(own)
        ]
        wanted = {*WORKER_METHODS, "run", "__setstate__"}
        if not surely:
            # A library's base class may call any method that is not just a step of `__init__`.
            steps = {
                a for name, used in methods if name in _PARENT_METHODS for a in used.attributes
            }
            wanted |= {name for name, _ in methods} - steps - set(_PARENT_METHODS)
        usage = Usage()
        while reached := [(name, used) for name, used in methods if name in wanted]:
            methods = [method for method in methods if method[0] not in wanted]
            for name, used in reached:
                used.binds.discard(name)
                usage.absorb(used)
                wanted |= used.attributes - set(_CONSTRUCTORS)
        return usage


def _enclosed(definition: Function | Class) -> list[str]:
    """Its own name, and the variables of the functions around it: these are no globals."""
    names, scope = [definition.name], definition.scope
    while scope.parent is not None:
        names += map(str, scope.names) if scope.function else ()
        scope = scope.parent
    return names


def _methods(cls: Class) -> list[tuple[str, cst.CSTNode]]:
    if cls.piece:
        return [(m.name, m.tree.root) for m in cls.piece.members if m.kind != "text"]
    body = cst.ensure_type(cls.place.node, cst.ClassDef).body.body
    return [(node.name.value, node) for node in body if isinstance(node, cst.FunctionDef)]


def script_of(model: Model) -> Script:
    return Script(model.outline)
