import re

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.guards import Guard
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_data import DATA_LOADER, DISTRIBUTED_SAMPLER
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.questions import autograd, ranks
from gpulint.analysis.questions.communication import wrapped_forwards
from gpulint.analysis.questions.samplers import data_behind, loaders_behind, samplers_of
from gpulint.analysis.questions.sharding import is_same_everywhere, seeds_may_vary, shared_seed
from gpulint.analysis.values import Const, Object, ancestry
from gpulint.ruleset.rule import Rule
from gpulint_rules.distributed.shared import JOB_WORDS, RANK_WORDS

_INGREDIENTS = ("dataset", "sampler", "batch_sampler", "collate_fn", "worker_init_fn")
_PLAIN_SAMPLER = re.compile(r"torch\.utils\.data\.(Sequential|\w*Random)Sampler")


class DdpWithoutSampler(Rule):
    """Every rank trains a `DistributedDataParallel` model on the same batches.

    ## Why

    The wrapper averages gradients; it does not divide the data. Ranks that read the same batches
    compute the same gradients, so more GPUs cost more and learn nothing more.

    The rule asks for full evidence. It is silent if the dataset, the batch or the seed can depend
    on the rank, if the sampler or dataset is not known, and if the loader shuffles without a seed
    that all ranks share, since each then draws its own order.

    ## Bad

    ```python
    import torch
    from torch.nn.parallel import DistributedDataParallel
    from torch.utils.data import DataLoader, TensorDataset

    torch.distributed.init_process_group("gloo")
    data = TensorDataset(torch.ones(64, 4))
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    for (x,) in DataLoader(data, batch_size=4):
        model(x).sum().backward()
    ```

    ## Good

    ```python
    import torch
    from torch.nn.parallel import DistributedDataParallel
    from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

    torch.distributed.init_process_group("gloo")
    data = TensorDataset(torch.ones(64, 4))
    model = DistributedDataParallel(torch.nn.Linear(4, 1))
    for (x,) in DataLoader(data, batch_size=4, sampler=DistributedSampler(data)):
        model(x).sum().backward()
    ```

    ## Fix

    None: a sampler shortens each epoch, and the schedule has to change with it.

    ## Evidence

    Observed with two gloo ranks: both received identical batches.
    """

    code = "GPU505"
    name = "ddp-without-sampler"
    level = "error"
    advice = "Pass sampler=DistributedSampler(dataset), and call its set_epoch in each epoch."
    triggers = (*JOB_WORDS, *RANK_WORDS, "DistributedSampler", "backward")

    def finish(self) -> None:
        model = self.model
        for backward in autograd.backward_passes(model) if model.calls(DDP) else ():
            for forward in wrapped_forwards(model, backward)[:1]:
                job = ranks.in_job(model, forward) & forward.guard & ranks.BOTH_RANKS
                loaders = [x for x in loaders_behind(backward.call) if x.born & job]
                if loaders:
                    self._check(loaders, forward, backward.call, job)

    def _check(self, loaders: list[Object], forward: Call, backward: Call, job: Guard) -> None:
        seed = shared_seed(self.model, forward, job)
        if not all(self._is_alike(loader, job, seeded=seed is not None) for loader in loaders):
            return
        if _picks_by_rank(backward):
            return
        used = [sampler for loader in loaders for _, sampler, _ in samplers_of(loader, job)]
        unused = [x for x in self.model.calls(DISTRIBUTED_SAMPLER) if x.result not in used]
        for loader in loaders:
            assert loader.call is not None
            dataset = loader.attrs["dataset"]
            self.report(
                loader.call,
                "This loader gives every rank the same batches, so with several processes "
                "DistributedDataParallel only repeats one rank's work.",
                related=[
                    (forward, "trained on here"),
                    (seed, "all ranks get this seed"),
                    *((x, "this sampler is not used") for x in unused if dataset in x.inputs),
                ],
            )

    def _is_alike(self, loader: Object, job: Guard, *, seeded: bool) -> bool:
        built = loader.built
        if built is None or built is not loader.call or built.name != DATA_LOADER:
            return False
        samplers = [sampler for _, sampler, _ in samplers_of(loader, job)]
        if not all(map(_is_plain_sampler, samplers)):
            return False
        shuffles = truth(loader.attrs["shuffle"]) & job or any(
            "Random" in made_by(sampler) for sampler in samplers
        )
        for _, generator in arms(loader.attrs["generator"], job) if shuffles else ():
            is_own = any(made_by(step) == "torch.Generator" for step in ancestry(generator))
            is_fixed = is_own and not seeds_may_vary(self.model, job)
            if not (seeded if type(generator) is Const else is_fixed):
                return False
        ingredients = [loader.attrs[name] for name in _INGREDIENTS]
        return (
            ranks.is_uniform(built.guard)
            and not any(ranks.may_vary_by_rank(x, job) for x in ingredients)
            and all(
                is_same_everywhere(self.model, x, seeded=seeded)
                for _, x in arms(ingredients[0], job)
            )
        )


def _is_plain_sampler(sampler: Object) -> bool:
    """One that knows nothing of ranks, or is told the same rank in every process."""
    if sampler.cls or sampler.built is None:
        return False
    if sampler.built.name == DISTRIBUTED_SAMPLER:
        rank = sampler.built.argument(2, "rank")
        return type(rank) is Const and type(rank.value) is int and not rank.traits
    return bool(_PLAIN_SAMPLER.fullmatch(sampler.built.name))


def _picks_by_rank(backward: Call) -> bool:
    """Whether each rank skips batches, or takes its own part of each."""
    if not ranks.is_uniform(backward.guard):
        return True
    tested = (test.value for test in backward.guard.tests() if test.value)
    if any(ranks.is_rank(x) for value in tested for x in ranks.settings_behind(value)):
        return True
    return any(
        type(step) is Object
        and step.kind in ("tensor", "")
        and not (step.call and step.call.device)
        and any(ranks.is_rank(x) for source in step.sources for x in ranks.settings_behind(source))
        for step in data_behind(backward)
    )
