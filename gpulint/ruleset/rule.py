"""The base class of every rule."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, ClassVar, Protocol

import libcst as cst

from gpulint.analysis.events import Call
from gpulint.findings import Finding, Fix, Level, Related, Span
from gpulint.ruleset.signature import Signature
from gpulint.sources.source import Language, Source

if TYPE_CHECKING:
    from gpulint.analysis.model import Model
    from gpulint.analysis.project import Project
    from gpulint.analysis.triggers import Trigger


class Located(Protocol):
    """An event, or any other place in Python code."""

    @property
    def span(self) -> Span: ...


class Rule(cst.CSTVisitor):
    """A LibCST visitor that asks the model and reports. One instance checks one program.

    The docstring is the rule's page: a summary line, then the sections `## Why`, `## Bad`,
    `## Good`, `## Fix` and `## Evidence`.
    """

    code: ClassVar[str]
    name: ClassVar[str]
    level: ClassVar[Level]
    advice: ClassVar[str]
    """What to do, in a sentence."""
    default: ClassVar[bool] = True
    fixes: ClassVar[str] = ""
    """For the rule index: "", "safe", "unsafe" or "safe, unsafe"."""
    triggers: ClassVar[tuple[Trigger, ...]] = ()
    """Code that has none of any rule's trigger words, and reaches none, is not parsed."""
    requires: ClassVar[tuple[str, ...]] = ()
    """Uncalled code is walked for these triggers only in a file that has one of these words."""
    watches: ClassVar[tuple[str, ...]] = ()
    """`visit_*` sees only nodes with an event of one of these names; empty means all."""
    languages: ClassVar[tuple[Language, ...]] = ()
    """The kinds of file for which `check_source` is called."""
    supersedes: ClassVar[tuple[str, ...]] = ()
    signatures: ClassVar[tuple[Signature, ...]] = ()

    model: Model
    """Set before any `visit_*` or `finish`. Files that are not Python have none."""

    def __init__(self, project: Project) -> None:
        self.project = project
        self.findings: list[Finding] = []

    def finish(self) -> None:
        """Called after the last visit, for conclusions about the whole program."""

    def check_source(self, source: Source) -> None:
        """Called with the checked file if it is in one of `languages`."""

    def watched_calls(self, node: cst.Call) -> list[Call]:
        """Each execution of the node that calls what the rule watches. Others may call anything."""
        return self.model.at(node, Call, *self.watches)

    def report(
        self,
        at: Located | Span,
        message: str,
        *,
        advice: str = "",
        related: Iterable[tuple[Located | Span | None, str]] = (),
        fix: Fix | None = None,
        level: Level | None = None,
        group: str | None = None,
    ) -> None:
        """Of several reports at one place, the first is kept."""
        span = _span(at)
        places = (Related(_span(place), text) for place, text in related if place is not None)
        self.findings.append(
            Finding(
                self.code,
                self.name,
                level or self.level,
                message,
                advice or self.advice,
                span,
                tuple(dict.fromkeys(place for place in places if place.span != span)),
                fix,
                group,
                self.supersedes,
            )
        )


def _span(place: Located | Span) -> Span:
    return place if isinstance(place, Span) else place.span
