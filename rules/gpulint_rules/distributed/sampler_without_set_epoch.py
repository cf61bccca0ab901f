import libcst as cst

from gpulint.analysis.choices import arms, objects
from gpulint.analysis.events import Call, Iteration, Loop
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_data import DISTRIBUTED_SAMPLER
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.questions import ranks, training, weights
from gpulint.analysis.questions.samplers import samplers_of, trained_loaders
from gpulint.analysis.questions.variables import spellings
from gpulint.analysis.values import CLOCK, RANDOM, TRUE, Object, Value, ancestry
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule

_CYCLED = (
    "cycle() replays the first pass, so the DistributedSampler never shuffles again: on any "
    "machine every epoch trains on the same batches in the same order."
)


class SamplerWithoutSetEpoch(Rule):
    """A shuffling `DistributedSampler` is never told the epoch.

    ## Why

    The sampler seeds its shuffle with `seed + epoch`, and its epoch stays 0 until `set_epoch` is
    called. Without that call each rank sees the same samples in the same order in every epoch.
    Building a new sampler or calling `torch.manual_seed` changes nothing; `seed=epoch` does.
    Only loaders that the program trains on more than once are reported.

    ## Bad

    ```python
    from torch.utils.data import DataLoader, DistributedSampler

    def train(data, step):
        sampler = DistributedSampler(data)
        loader = DataLoader(data, sampler=sampler)
        for epoch in range(10):
            for batch in loader:
                step(batch).backward()
    ```

    ## Good

    ```python
    from torch.utils.data import DataLoader, DistributedSampler

    def train(data, step):
        sampler = DistributedSampler(data)
        loader = DataLoader(data, sampler=sampler)
        for epoch in range(10):
            sampler.set_epoch(epoch)
            for batch in loader:
                step(batch).backward()
    ```

    ## Fix

    Unsafe, because the order of the data changes: `set_epoch` is called at the top of the epoch
    loop. There is no fix if the loop has no counter, or no name for the sampler or its loader.

    ## Evidence

    Observed with two gloo ranks: three epochs, one order.
    """

    code = "GPU501"
    name = "sampler-without-set-epoch"
    level = "warning"
    advice = "Call sampler.set_epoch(epoch) before each pass over the loader."
    fixes = "unsafe"
    triggers = ("DistributedSampler", "set_epoch", "backward")

    def finish(self) -> None:
        if not self.model.calls(DISTRIBUTED_SAMPLER):
            return
        for start in self.model.named(Iteration, "loader"):
            loader = start.iterable
            loops = [loop for loop in training.repeating_loops(start) if self._continues(loop)]
            is_cycled = any(x.name == "itertools.cycle" for x in self.model.at(start.node, Call))
            if not (loops or is_cycled) or loader not in self.model.once(trained_loaders):
                continue
            for _, sampler, path in samplers_of(loader, start.guard):
                if not self._repeats(sampler, loops):
                    continue
                if not loops:
                    self.report(start, _CYCLED, related=[(sampler.call, "sampler built here")])
                elif not self._is_told(sampler, loader, loops):
                    self._report(start, loops[0], sampler, path)

    def _continues(self, loop: Loop) -> bool:
        """Whether the passes train one model, unlike the folds of a cross-validation."""
        wrappers = self.model.calls(DDP)
        return not wrappers or not all(training.is_during(call, loop) for call in wrappers)

    def _repeats(self, sampler: Object, loops: list[Loop]) -> bool:
        built = sampler.built
        if built is None or built.name != DISTRIBUTED_SAMPLER or built.more_keywords:
            return False
        if sampler.cls and sampler.cls.defines("__iter__"):
            return False
        if not built.guard & truth(built.argument(3, "shuffle", TRUE)):
            return False
        if not any(training.is_during(built, loop) for loop in loops):
            return True
        # A sampler that is built for each pass may get another seed, or other data.
        return not any(
            step.traits & (RANDOM | CLOCK) or type(step) is Object
            for step in ancestry(built.argument(4, "seed"))
        ) and not any(
            step is loop.element
            for step in ancestry(built.argument(0, "dataset"))
            for loop in loops
        )

    def _is_told(self, sampler: Object, loader: Object, loops: list[Loop]) -> bool:
        model = self.model
        calls = model.calls(".set_epoch")
        if any(_may_be(call.receiver, sampler) and _is_effective(call, loops) for call in calls):
            return True
        if any(_may_be(store.owner, sampler) for store in model.stores("epoch", "seed")):
            return True
        if any(
            type(event) is Call
            and training.is_unseen(model, event)
            and weights.is_handed(event, [sampler, loader])
            for event in model.inside(loops[-1])
        ):
            return True
        # A hook in another file may make the call.
        walked = {model.outline.path, *(call.path for call in calls)}
        if not loops[0].context.callers:
            return False
        return self.project.reaches_too_many(model.outline.path) or any(
            path not in walked and self.project.mentions(path, (".set_epoch(",))
            for path in self.project.reachable(model.outline.path)
        )

    def _report(self, start: Iteration, loop: Loop, sampler: Object, path: str) -> None:
        assert sampler.call is not None
        useless = [x for x in self.model.calls(".set_epoch") if _may_be(x.receiver, sampler)]
        lack = "is not given a new epoch on every rank" if useless else "never gets set_epoch()"
        self.report(
            loop,
            f"The DistributedSampler {lack} in this loop, so on any machine every epoch trains on "
            "the same batches in the same order.",
            related=[
                (sampler.call, "sampler built here"),
                (start, "its loader is iterated here"),
                *((call, "this call does not advance it") for call in useless[:1]),
            ],
            fix=None if useless else self._fix(start, loop, sampler, path),
            group=repr(sampler.call.span),
        )

    def _fix(self, start: Iteration, loop: Loop, sampler: Object, path: str) -> Fix | None:
        node = loop.node
        if not isinstance(node, cst.For) or not isinstance(node.body, cst.IndentedBlock):
            return None
        if not isinstance(node.target, cst.Name) or loop.element.kind != "number":
            return None
        names = list(spellings(self.model, loop))
        codes = [name for name, value in names if _is_among(sampler, value)]
        codes += [f"{name}.{path}" for name, value in names if _is_among(start.iterable, value)]
        if not codes:
            return None
        lines = [f"{codes[0]}.set_epoch({node.target.value})"]
        if len(self.model.at(node, Loop)) > 1 or not loop.guard.implies(sampler.born):
            lines = codemod.block(loop.place, f'if hasattr({codes[0]}, "set_epoch"):', *lines)
        first = loop.place.at(node.body.body[0])
        return codemod.unsafe("Call set_epoch in each epoch", codemod.insert_before(first, *lines))


def _is_among(wanted: Object, value: Value) -> bool:
    return any(arm is wanted for _, arm in arms(value))


def _may_be(value: Value | None, sampler: Object) -> bool:
    """Anything may be the sampler or hold it, except another sampler and unrelated objects."""
    return value is not None and any(
        arm is sampler or (not arm.kind and not arm.cls) or _holds(arm, sampler)
        for _, arm in objects(value)
    )


def _holds(value: Object, sampler: Object) -> bool:
    is_other = made_by(value) == DISTRIBUTED_SAMPLER or value.kind == "namespace"
    return not is_other and value.kind != "" and sampler in ancestry(value)


def _is_effective(call: Call, loops: list[Loop]) -> bool:
    written = call.written(0, "epoch")
    if written is not None and isinstance(written.value, cst.Integer):
        return False
    is_repeated = bool(call.context.loops) or call.context.root is not loops[0].context.root
    return is_repeated and ranks.only_rank(call.guard) is None
