import re

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms
from gpulint.analysis.definitions import Function
from gpulint.analysis.events import Call, Event, Loop, Store
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.libraries.mindspore import INITS, WORKERS_POSITION
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.model import Model
from gpulint.analysis.questions.mindspore_setup import may_follow, together
from gpulint.analysis.triggers import Beside
from gpulint.analysis.values import MISSING, OPTION, RANK, Const, Object, Value, ancestry
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.outline import words_in

_SET_MODE = "mindspore.set_auto_parallel_context"
_DATA_PARALLEL = ("mindspore.ParallelMode.DATA_PARALLEL", "data_parallel")
_SELECTING_STEPS = (".skip", ".filter", ".split", ".use_sampler", ".add_sampler")
# The functions, environment variables and command-line flags that tell a process its rank.
_RANK_SOURCE = re.compile(r"get_(local_)?rank|RANK|(NODE|DEVICE)_ID|^--?\S*(rank|shard|device.id)")


class MindsporeUnshardedDataset(Rule):
    """In MindSpore's data-parallel mode, every rank trains on the same data.

    ## Why

    Nothing shards a dataset by itself. Without `num_shards` and `shard_id`, a sampler, or a source
    that is sliced by rank, each rank reads every row and no warning is printed. An epoch then
    takes as long as on one device, and the ranks average copies of one gradient. Evaluation data
    and the automatic parallel modes are left alone.

    ## Bad

    ```python
    import mindspore as ms
    from mindspore.communication import init

    init()
    ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.DATA_PARALLEL)
    data = ms.dataset.MnistDataset("mnist").batch(32)
    ms.Model(ms.nn.Dense(784, 10)).train(1, data)
    ```

    ## Good

    ```python
    import mindspore as ms
    from mindspore.communication import get_group_size, get_rank, init

    init()
    ms.set_auto_parallel_context(parallel_mode=ms.ParallelMode.DATA_PARALLEL)
    data = ms.dataset.MnistDataset("mnist", num_shards=get_group_size(), shard_id=get_rank())
    ms.Model(ms.nn.Dense(784, 10)).train(1, data.batch(32))
    ```

    ## Fix

    None. The two keywords are rejected for a source without `__getitem__`, such as a generator,
    which has to skip the other ranks' rows itself.

    ## Evidence

    Observed with two MindSpore 2.10.0 workers on the CPU: each read every row.
    """

    code = "GPU705"
    name = "mindspore-unsharded-dataset"
    level = "error"
    advice = (
        "Pass num_shards=get_group_size() and shard_id=get_rank(); a generator must skip the "
        "other ranks' rows itself."
    )
    triggers = (
        "set_auto_parallel_context",
        *(Beside("mindspore", word) for word in ("get_rank", "use_sampler", "add_sampler")),
        *(Beside("mindspore", name) for name in WORKERS_POSITION if name.endswith("Dataset")),
    )
    signatures = (
        Signature(r"num_shards and shard_id need to be passed in together"),
        Signature(r"num_shards is not supported if source does not have attribute"),
    )

    def finish(self) -> None:
        modes = [call for call in self.model.calls(_SET_MODE) if "parallel_mode" in call.keywords]
        for training, data in _trainings(self.model) if modes else ():
            undecided = worlds.LAUNCHED
            for mode in reversed(modes):
                when = together(mode, training)
                self._check(mode, training, data, when & undecided & _is_data_parallel(mode))
                undecided &= ~when

    def _check(self, mode: Call, training: Event, data: Value, when: Guard) -> None:
        joined = NEVER
        for init in self.model.calls(*INITS):
            joined |= together(init, training)
        when &= joined
        steps = [step for _, arm in arms(data, when) for step in ancestry(arm)]
        if not may_follow(when, mode.guard) or self._may_depend_on_rank(steps):
            return
        built = [step.built for step in steps if step.kind == "ms dataset" and type(step) is Object]
        sources = [call for call in built if call and call.name.startswith("mindspore.")]
        if not all(map(_is_unsharded, sources)):
            return
        for source in sources:
            if may_follow(source.guard & when, mode.guard):
                self.report(
                    source,
                    "Every rank reads the same rows of this dataset, so more devices only repeat "
                    "the same work.",
                    related=[(mode, "data-parallel mode set here"), (training, "trained on here")],
                )

    def _may_depend_on_rank(self, steps: list[Value]) -> bool:
        words: set[str] = set()
        for step in steps:
            if step.traits & RANK or _RANK_SOURCE.search(getattr(step, "label", "")):
                return True
            if type(step) is Function:
                words |= words_in(step.place.code)
            elif type(step) is Object:
                words.update(*(cls.words for cls in step.cls.lineage) if step.cls else ())
                if (
                    any(use.name in _SELECTING_STEPS for use in step.uses)
                    and step.kind == "ms dataset"
                ):
                    return True
        holders = (store.value for store in self.model.named(Store, *words))
        return any(map(_RANK_SOURCE.search, words)) or any(
            value.traits & RANK or _RANK_SOURCE.search(getattr(value, "label", ""))
            for value in holders
        )


def _is_data_parallel(mode: Call) -> Guard:
    guard = NEVER
    for when, arm in arms(mode.argument(None, "parallel_mode"), mode.guard):
        if (arm.value if type(arm) is Const else made_by(arm)) in _DATA_PARALLEL:
            guard |= when
    return guard


def _trainings(model: Model) -> list[tuple[Event, Value]]:
    """`Model.train`, `Model.fit`, and the loops that update weights; each with its data."""
    found: list[tuple[Event, Value]] = [
        (call, call.argument(1, "train_dataset"))
        for call in model.calls(".train", ".fit")
        if call.receiver and call.receiver.kind == "ms model"
    ]
    loops: dict[Loop, None] = {}
    for call in model.calls(".__call__"):
        receiver = call.receiver
        if receiver and (receiver.kind == "ms optimizer" or "TrainOneStep" in made_by(receiver)):
            feeding = [loop for loop in call.context.loops if _reads_dataset(loop)]
            loops.update(dict.fromkeys(feeding[-1:]))
    return found + [(loop, loop.element) for loop in loops]


def _reads_dataset(loop: Loop) -> bool:
    steps = ancestry(loop.element, stop=lambda step: step.kind == "number")
    return any(step.kind == "ms dataset" for step in steps)


def _is_unsharded(source: Call) -> bool:
    last_plain = WORKERS_POSITION.get(source.name.rpartition(".")[2], 0)
    if source.more_keywords or source.more_args or len(source.args) > last_plain + 1:
        return False

    def is_only(keyword: str, *values: object) -> bool:
        return all(
            arm is MISSING
            or (type(arm) is Const and arm.value in values and not arm.traits & OPTION)
            for _, arm in arms(source.given(None, keyword), source.guard & worlds.LAUNCHED)
        )

    has_no_sampler = is_only("sampler", None) and is_only("batch_sampler", None)
    return has_no_sampler and (is_only("num_shards", None, 1) or is_only("shard_id", 0))
