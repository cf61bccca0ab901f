from gpulint.analysis.choices import objects
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.cargo import fetch, has_worker_setup, is_made_in_parent
from gpulint.analysis.questions.effects import GENERATORS
from gpulint.analysis.questions.workers import WORKER_INFO, Loader, worker_loaders
from gpulint.analysis.values import Object
from gpulint.ruleset.rule import Rule

_DRAWS = (
    *("default_rng", "RandomState", "Random", "Generator", "generator", "integers", "randint"),
    *("random", "uniform", "normal", "choice", "permutation", "shuffle", "rand", "randn"),
)
_MAKERS = ("default_rng(", "RandomState(", "Random(", "Generator(")
_RESEEDS = (WORKER_INFO, ".seed", ".manual_seed", ".set_state", ".setstate")


class RepeatedWorkerRandomness(Rule):
    """A random generator stored on the dataset gives the same numbers in every worker.

    ## Why

    Each worker gets a copy of the dataset, and so of its generator in the same state. All
    workers then draw the same augmentations, and draw them again every epoch, because the
    parent's generator never advances. PyTorch reseeds only the global generators of `torch`,
    `random` and `numpy.random` in each worker.

    ## Bad

    ```python
    import numpy as np
    from torch.utils.data import DataLoader, Dataset

    class Noisy(Dataset):
        def __init__(self):
            self.rng = np.random.default_rng()

        def __getitem__(self, index):
            return index + self.rng.normal()

    loader = DataLoader(Noisy(), num_workers=2)
    ```

    ## Good

    ```python
    import numpy as np
    from torch.utils.data import DataLoader, Dataset

    class Noisy(Dataset):
        def __getitem__(self, index):
            return index + np.random.normal()

    loader = DataLoader(Noisy(), num_workers=2)
    ```

    ## Fix

    None: any repair changes the random numbers, and there are several.

    ## Evidence

    Observed under fork and spawn.
    """

    code = "GPU110"
    name = "repeated-worker-randomness"
    level = "error"
    advice = "Use the global generator, or reseed this one in a worker_init_fn."

    def finish(self) -> None:
        for loader in self.model.once(worker_loaders):
            persists = getattr(loader.option("persistent_workers"), "value", True)
            is_one_stream = loader.workers.value == 1 and persists
            may_repeat = not is_one_stream and self._has_generators()
            if may_repeat and not has_worker_setup(self.model, loader):
                self._check(loader)

    def _has_generators(self) -> bool:
        paths = (path for path, module in self.model.modules.items() if module.outline)
        return any(self.project.mentions(path, _MAKERS) for path in paths)

    def _check(self, loader: Loader) -> None:
        events = fetch(self.model, loader.value, loader.built, _DRAWS).events
        calls = [event for event in events if type(event) is Call]
        if any(call.name in _RESEEDS for call in calls):
            return
        for call in calls:
            for generator in _generators(call):
                if generator.call and is_made_in_parent(generator, loader.built):
                    self.report(
                        generator.call,
                        "Every worker gets this generator in the same state, so its numbers "
                        "repeat across workers and epochs, silently and on every machine.",
                        related=[(call, "drawn here"), (loader.built, "loader built here")],
                    )


def _generators(call: Call) -> list[Object]:
    given = (call.receiver, call.keywords.get("generator"), call.keywords.get("random_state"))
    found = [arm for value in given if value for _, arm in objects(value, call.guard)]
    return [arm for arm in found if made_by(arm) in GENERATORS]
