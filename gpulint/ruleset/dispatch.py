"""Shows each rule the nodes that it watches."""

from functools import cache

from gpulint.analysis.events import Event
from gpulint.analysis.guards import TangledError, renew_budget
from gpulint.analysis.model import Model
from gpulint.analysis.project import Project
from gpulint.analysis.relevance import Interest, Relevance
from gpulint.findings import Finding
from gpulint.ruleset.registry import all_rules
from gpulint.ruleset.rule import Rule


def relevance_in(project: Project) -> Relevance:
    """What all the rules together care about, whichever are selected."""

    def collect() -> Relevance:
        return Relevance(project, [Interest(rule.triggers, rule.requires) for rule in all_rules()])

    return project.files.remember("relevance", collect)


def visit_program(model: Model) -> list[Finding]:
    """Every rule's findings. Each node is visited once, however often the program executes it."""
    findings = []
    for rule_type in all_rules():
        rule = rule_type(model.project)
        rule.model = model
        renew_budget()
        try:  # noqa: SIM105
            _visit(rule, model)
        except TangledError:  # too many conditions to tell, so nothing more is known
            pass
        findings += rule.findings
    return findings


def _visit(rule: Rule, model: Model) -> None:
    visitors = _visitors(type(rule))
    if visitors and (events := model.named(Event, *rule.watches) if rule.watches else model.events):
        for node in {id(event.node): event.node for event in events}.values():
            if visitor := visitors.get(type(node).__name__):
                getattr(rule, visitor)(node)
    rule.finish()


@cache
def _visitors(rule_type: type[Rule]) -> dict[str, str]:
    own = rule_type.__mro__[: rule_type.__mro__.index(Rule)]
    names = [name for cls in own for name in vars(cls) if name.startswith("visit_")]
    return {name.removeprefix("visit_"): name for name in names}
