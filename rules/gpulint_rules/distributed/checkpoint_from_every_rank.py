import re

import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call, any_of
from gpulint.analysis.guards import Guard, Test
from gpulint.analysis.libraries.collectives import INIT
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.questions import ranks
from gpulint.analysis.values import CLOCK, OPAQUE, OPTION, RANDOM, Const, Object, Value
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint_rules.distributed.shared import JOB_WORDS, RANK_WORDS

_SAVERS = {"torch.save": "f", "torch.jit.save": "f", "safetensors.torch.save_file": "filename"}
_RESULT_KINDS = ("tensor", "loader", "module", "wrapper")
_PRIVATE = re.compile(r"io\.BytesIO|tempfile\..*|os\.getpid|socket\.gethostname")
_MAY_NAME_RANK = re.compile(r"(?i)rank|node|master|main|chief")
_DAMAGED = "The file is cut short or mixed. In a distributed job, several ranks wrote it at once."


class CheckpointFromEveryRank(Rule):
    """All ranks write a checkpoint to the same path.

    ## Why

    The ranks hold the same weights, so one copy is enough. Several processes that write one file
    at once can leave it damaged, and that shows only when training is resumed.

    The rule looks for a test of the rank in callers, decorators and objects that exist on one
    rank only. It is silent if the path can differ between ranks, or if a condition that it cannot
    see into may be such a test.

    ## Bad

    ```python
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    torch.save(torch.nn.Linear(4, 1).state_dict(), "model.pt")
    ```

    ## Good

    ```python
    import torch
    import torch.distributed as dist

    dist.init_process_group("gloo")
    if dist.get_rank() == 0:
        torch.save(torch.nn.Linear(4, 1).state_dict(), "model.pt")
    ```

    ## Fix

    Unsafe: only rank 0 saves. There is no fix if every rank opens the file or loads it afterwards,
    which needs a barrier, nor with sharded models, whose `state_dict` every rank must call.

    ## Evidence

    Observed with two gloo ranks: both wrote the same file.
    """

    code = "GPU507"
    name = "checkpoint-from-every-rank"
    level = "warning"
    advice = "Save only where dist.get_rank() == 0, or put the rank in the file's name."
    fixes = "unsafe"
    triggers = (*JOB_WORDS, *RANK_WORDS)
    signatures = (
        Signature(r"PytorchStreamReader failed reading", cause=_DAMAGED, needs_finding=True),
    )

    def finish(self) -> None:
        model = self.model
        saves = model.calls(*_SAVERS) if model.calls(INIT, DDP) else []
        for save in saves:
            joins = ranks.joins_before(model, save) or ranks.wrappers_before(model, save)
            joins = [call for call in joins if ranks.in_same_process(call, save)]
            job = any_of(joins) & ranks.in_job(model, save)
            path = _path(save)
            if not save.guard & job & ranks.RANKS[1] or not _is_shared(path, save, job):
                continue
            # A script that tests the rank in its spawned workers runs once a node without them.
            others = (x for x in saves if x.node is save.node and x.context.process)
            if not save.context.process and not all(ranks.is_uniform(x.guard) for x in others):
                continue
            twins = [x for x in saves if _is_same(_path(x), path) or x is save]
            first = ranks.on_rank(any_of(twins) & job, 0)
            second = ranks.on_rank(any_of(twins) & job, 1)
            doubts = [test for test in save.guard.tests() if test not in job.tests()]
            if first and first.implies(second) and not any(map(_may_test_rank, doubts)):
                self.report(
                    save,
                    "Every rank writes this file: with several processes they overwrite each "
                    "other, and the checkpoint can be damaged.",
                    related=[(joins[-1], "all ranks run from here")],
                    fix=self._fix(save, joins[-1]),
                )

    def _fix(self, save: Call, join: Call) -> Fix | None:
        dist = codemod.spelling(save.place, "torch.distributed")
        is_sharded = self.model.names(".*fsdp.*")
        ended = self.model.calls("torch.distributed.destroy_process_group")
        if dist is None or is_sharded or any(x.index < save.index for x in ended):
            return None
        if not save.is_discarded or not isinstance(save.node, cst.Call):
            return None
        # The other ranks would still empty an open file, or read one that is not written yet.
        path = _path(save)
        readers = [x for x in self.model.calls("torch.load") if x.index > save.index]
        if path.kind == "file" or any(_is_same(x.argument(0, "f"), path) for x in readers):
            return None
        test = f"{dist}.get_rank() == 0"
        if save.context.callers != join.context.callers or not save.guard.implies(join.guard):
            test = f"not {dist}.is_initialized() or {test}"
        edits = codemod.wrap(save.place.at(save.statement), f"if {test}:")
        return codemod.unsafe("Save on rank 0 only", *edits)


def _path(save: Call) -> Value:
    return save.argument(1, _SAVERS[save.name])


def _is_same(one: Value, other: Value) -> bool:
    return one is other or (type(one) is type(other) is Const and repr(one) == repr(other))


def _is_shared(path: Value, save: Call, job: Guard) -> bool:
    """Whether all ranks are seen to name one file."""
    if ranks.may_vary_by_rank(path, save.guard & job):
        return False
    steps = [
        step
        for _, arm in arms(path, save.guard & job & ranks.BOTH_RANKS)
        for step in ranks.settings_behind(arm)
    ]
    return not any(
        step.traits & (RANDOM | CLOCK)
        or step.kind == "tensor"
        or _is_private(step, save)
        or _may_be_rank(step, save.context.root is not None)
        for step in steps
    )


def _is_private(value: Value, save: Call) -> bool:
    """A buffer or temporary file that each rank makes for itself."""
    made = value.built if type(value) is Object else None
    return bool(made and _PRIVATE.fullmatch(made.name) and ranks.in_same_process(made, save))


def _may_test_rank(test: Test) -> bool:
    if test.value is None:
        return test.kind == "opaque"
    steps = ranks.settings_behind(test.value)
    if any(ranks.is_rank(step) or _may_be_rank(step, False) for step in steps):
        return True
    # A test of a result or of the epoch says nothing about the rank.
    is_progress = any(x.kind in _RESULT_KINDS or "range" in made_by(x) for x in steps)
    return test.kind == "opaque" and not is_progress and not test.value.traits & OPTION


def _may_be_rank(value: Value, is_caller_unseen: bool) -> bool:
    label = getattr(value, "label", "")
    if is_caller_unseen and type(value) is Object and value.traits & OPAQUE and not value.sources:
        return True
    return bool(value.traits & (OPTION | OPAQUE) and _MAY_NAME_RANK.search(label))
