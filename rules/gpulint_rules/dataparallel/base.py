"""What the rules about a replica's code share."""

from collections.abc import Iterable

from gpulint.analysis.events import Event
from gpulint.analysis.importers import scripts_reaching
from gpulint.analysis.questions.replicas import Pass, passes
from gpulint.findings import Fix, Span
from gpulint.ruleset.rule import Located, Rule


class ReplicaRule(Rule):
    triggers = ("DataParallel",)

    def finish(self) -> None:
        for found in self.model.once(passes):
            self.check_pass(found)

    def check_pass(self, found: Pass) -> None:
        """Called for each call of a wrapper that can be split over several GPUs."""
        raise NotImplementedError

    def report_inside(
        self,
        found: Pass,
        event: Event,
        message: str,
        *,
        advice: str = "",
        related: Iterable[tuple[Located | Span | None, str]] = (),
        fix: Fix | None = None,
        group: str | None = None,
    ) -> None:
        """Reports at the event, or at the wrapper if this program is not checked with that file."""
        entry = self.model.outline.path
        chain = [*related, (found.built, "wrapped here")]
        chain += [(found.call, "called here")] if found.is_seen else []
        if event.path == entry or entry in scripts_reaching(self.project, event.path):
            self.report(event, message, advice=advice, related=chain, fix=fix, group=group)
        elif found.built.path == entry:
            chain.insert(0, (event, "the fault is here"))
            self.report(found.built, message, advice=advice, related=chain)
