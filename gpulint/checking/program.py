"""Checks one file as the start of a program. This is the unit of work and of caching."""

import sys

from gpulint.analysis.importers import is_script_near
from gpulint.analysis.project import Project
from gpulint.findings import Finding
from gpulint.ruleset.registry import all_rules, file_words, library_words, rules_for
from gpulint.sources.languages import language_of
from gpulint.sources.source import Source
from gpulint.syntax.limits import with_room_to_recurse
from gpulint.syntax.outline import Outline
from gpulint.syntax.validity import check_grammar


def check_program(
    path: str, project: Project, *, parsed: bool = False, gate: bool = True
) -> list[Finding]:
    """Every rule's findings, also those in the nearby files that this one reaches.

    `parsed` says that the host has checked the syntax. Without the `gate`, all code is analysed.
    Raises SourceError if the file cannot be read or parsed, or is past a limit.
    """
    files = project.files
    if language_of(path, b"") in ("json", "yaml", "shell"):
        data = files.read(path)
        if gate and not any(word.encode() in data for word in file_words()):
            return []
    source = files.source(path)
    if source.language not in ("python", "notebook"):
        return _check_source(source, project)
    outline = project.outline(path)
    try:
        return _check_outline(outline, project, gate=gate)
    finally:
        # Last, because only what the analysis has left unparsed needs it. A syntax error
        # replaces the findings, or whatever exception the broken code has caused.
        if not parsed and sys.exc_info()[0] is not KeyboardInterrupt:
            check_grammar(outline)


def load_analysis() -> None:
    """Imports all that `check_program` may need, so that forked workers share it."""
    rules = all_rules()  # first, since it knows the quick way to LibCST
    from gpulint.analysis.model import fill_tables
    from gpulint.analysis.triggers import compile_phrases
    from gpulint.syntax import nodes

    compile_phrases(trigger for rule in rules for trigger in rule.triggers)
    fill_tables()
    nodes.prepare()


def _check_outline(outline: Outline, project: Project, *, gate: bool) -> list[Finding]:
    modules, words = project.reachable(outline.path), library_words()
    if gate and not any(project.mentions(module, words) for module in modules):
        return []
    return with_room_to_recurse(
        lambda: _check_source(outline.source, project) + _check_python(outline, project, gate=gate)
    )


def _check_source(source: Source, project: Project) -> list[Finding]:
    findings = []
    for rule_type in rules_for(source.language):
        rule = rule_type(project)
        rule.check_source(source)
        findings += rule.findings
    return findings


def _check_python(outline: Outline, project: Project, *, gate: bool) -> list[Finding]:
    from gpulint.analysis.guards import forget_guards
    from gpulint.analysis.model import Model
    from gpulint.analysis.relevance import Everything
    from gpulint.ruleset.dispatch import relevance_in, visit_program

    relevance = relevance_in(project)
    if gate and not relevance.file_matters(outline):
        return []
    relevance = relevance if gate else Everything(project, ())
    try:
        found = visit_program(Model(project, relevance, outline))
    finally:
        forget_guards()
    path = outline.path
    return [x for x in found if x.span.path == path or is_script_near(project, path, x.span.path)]
