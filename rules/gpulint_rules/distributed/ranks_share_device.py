import os
import re

import libcst as cst

from gpulint.analysis.choices import arms, objects
from gpulint.analysis.commands import scripts_near
from gpulint.analysis.events import Call
from gpulint.analysis.guards import Guard
from gpulint.analysis.libraries.collectives import COLLECTIVES, INIT
from gpulint.analysis.libraries.torch_devices import SELECTORS
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.questions import devices, ranks, training
from gpulint.analysis.questions.ranks import BOTH_RANKS
from gpulint.analysis.values import NONE, OPTION, RANK, Const, Device, Object, Value
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint_rules.distributed.shared import JOB_WORDS

_CHOOSERS = (*SELECTORS, "torch.cuda.device", "torch.set_default_device")
_FRAMEWORKS = re.compile(r".*\.(init_device_mesh|DeviceMesh|Accelerator|PartialState|Fabric)")
_OWN_GPU_FROM_LAUNCHER = re.compile(
    rb"gpus-per-task|gpu-bind|CUDA_VISIBLE_DEVICES=\S*(RANK|LOCALID|\$\{?\w\b)"
)


class RanksShareDevice(Rule):
    """Every rank puts its model or tensors on the same GPU.

    ## Why

    Neither the launcher nor `init_process_group` selects a GPU. Until `set_device` is called,
    `.cuda()` and `"cuda"` mean GPU 0 in every process, and `"cuda:0"` means it afterwards too.
    `device_ids` moves the inputs, not the model. NCCL then fails with `Duplicate GPU detected`.

    The rule is silent when something gives each rank its own GPU: `set_device`,
    `init_device_mesh`, or a `CUDA_VISIBLE_DEVICES` that the script or its launcher sets per rank.
    It is also silent for the gloo backend, which lets ranks share a GPU.

    ## Bad

    ```python
    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).cuda())
    ```

    ## Good

    ```python
    import os

    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1).cuda())
    ```

    ## Fix

    Unsafe, because data moves to other GPUs: where no GPU is selected, each rank selects its own
    after `init_process_group`. A fixed index has to be changed by hand.

    ## Evidence

    Taken from the source: a CUDA device without an index is the current one, which starts as 0.
    """

    code = "GPU504"
    name = "ranks-share-device"
    level = "error"
    advice = 'Call torch.cuda.set_device(int(os.environ["LOCAL_RANK"])) first, and name no index.'
    fixes = "unsafe"
    triggers = (*JOB_WORDS, "set_device", "set_device_index", "init_device_mesh", devices.MASK)
    supersedes = ("GPU201", "GPU202")
    signatures = (Signature(r"Duplicate GPU detected"),)

    def finish(self) -> None:
        model = self.model
        for use in model.calls(DDP, *COLLECTIVES) if model.calls(INIT) else ():
            joins = [call for call in ranks.joins_before(model, use) if _needs_own_gpu(call)]
            move = self._placement(use) if joins else None
            if move is not None and self._check(use, move, joins[-1]):
                return
            if joins and use.name == DDP:
                self._check_ids(use)

    def _check_ids(self, wrap: Call) -> None:
        indices = [device.index for when, device in devices.cuda_devices(wrap) if when & BOTH_RANKS]
        numbers = {x.value if type(x) is Const and not x.traits else None for x in indices}
        if len(numbers) == 1 and None not in numbers and not self._is_narrowed():
            self.report(
                wrap,
                f"Every rank's wrapper sends its inputs to GPU {numbers.pop()}: with several "
                "processes on a machine, all but one of them fail.",
                advice='Pass device_ids=[int(os.environ["LOCAL_RANK"])].',
            )

    def _placement(self, use: Call) -> Call | None:
        """The latest call that put the wrapped model, or the tensor that is sent, on a device."""
        sent = use.argument(0, "module" if use.name == DDP else "tensor")
        payloads = [arm for _, arm in objects(sent, use.guard & BOTH_RANKS)]
        for call in reversed(self.model.once(devices.device_calls)):
            if call.index < use.index and call.device and call.guard.meets(use.guard & BOTH_RANKS):
                moved = call.receiver if use.name == DDP and call.receiver else call.result
                if any(_is_moved(payload, moved) for payload in payloads):
                    return call if ranks.in_same_process(call, use) else None
        return None

    def _check(self, use: Call, move: Call, join: Call) -> bool:
        guard = use.guard & move.guard & ranks.in_job(self.model, use)
        indices = self._indices(move, guard)
        if len(indices) != 1 or self._is_narrowed():
            return False
        cause, index = move, indices[0]
        if index is None:
            # One that only an option enables counts too: without it, a process has its own node.
            selections = self.model.calls(*_CHOOSERS)
            earlier = [x for x in selections if x.index < move.index and x.guard & BOTH_RANKS]
            chosen = [self._indices(call, call.guard) for call in earlier]
            if any(x != chosen[0] or len(x) != 1 for x in chosen) or self._may_select(move):
                return False
            cause, index = (earlier[-1], chosen[0][0]) if earlier else (move, None)
        is_unselected = index is None and join.index < move.index
        why = "No GPU has been selected" if index is None else "This index is fixed"
        self.report(
            join if is_unselected else cause,
            f"{why}, so every rank uses GPU {index or 0}: with several processes on a machine, "
            "NCCL fails or that GPU runs out of memory.",
            related=[(join, "the ranks start here"), (move, "placed here"), (use, "used here")],
            fix=_select_own_gpu(join) if is_unselected else None,
        )
        return True

    def _indices(self, call: Call, guard: Guard) -> list[object]:
        """The GPUs that the call can mean on two ranks; several if any is unknown."""
        found: list[object] = []
        for world in ranks.RANKS:
            here = arms(call.device or NONE, guard & world)
            gpus = [arm.index for _, arm in here if type(arm) is Device and arm.type == "cuda"]
            if not gpus or any(type(arm) is not Device for _, arm in here):
                return []
            for index in (arm for gpu in gpus for _, arm in arms(gpu, guard & world)):
                if type(index) is not Const or (index.traits & OPTION and index.value is not None):
                    return []
                found.append(index.value)
        return list(dict.fromkeys(found))

    def _is_narrowed(self) -> bool:
        """Whether each rank may see a GPU of its own as number 0."""
        for event, mask in self.model.once(devices.mask_writes):
            is_open = any(type(arm) is not Const for _, arm in arms(mask, event.guard))
            if is_open or ranks.may_vary_by_rank(mask) or not ranks.is_uniform(event.guard):
                return True
        path = self.model.outline.path
        launchers = scripts_near(self.project, path, ("shell",), _OWN_GPU_FROM_LAUNCHER)
        return any(os.path.basename(path) in launcher.text for launcher in launchers)

    def _may_select(self, move: Call) -> bool:
        """Whether a framework, or unseen code that knows the rank, ran before the move."""
        return any(
            type(call) is Call
            and (
                _FRAMEWORKS.fullmatch(call.name)
                or (call.name == INIT and "device_id" in call.keywords)
                or (
                    call.name not in devices.MOVES
                    and training.is_unseen(self.model, call)
                    and any(x.traits & RANK and x.kind != "str" for x in call.inputs)
                    and call.receiver is None
                )
            )
            for call in self.model.events[: move.index]
        ) or (
            move.context.root is not None
            and self.project.mentions(self.model.outline.path, ("set_device",))
            and not any(ranks.in_same_process(x, move) for x in self.model.calls(*_CHOOSERS))
        )


def _needs_own_gpu(join: Call) -> bool:
    backends = arms(join.argument(0, "backend"), join.guard & BOTH_RANKS)
    return not all(getattr(backend, "value", "") == "gloo" for _, backend in backends)


def _is_moved(payload: Object, moved: Value) -> bool:
    if payload.kind == "tensor":
        return any(arm is payload for _, arm in arms(moved))
    return devices.holds(moved, payload)


def _select_own_gpu(join: Call) -> Fix | None:
    cuda = codemod.spelling(join.place, "torch.cuda")
    get_rank = codemod.spelling(join.place, "torch.distributed.get_rank")
    if cuda is None or get_rank is None or not isinstance(join.statement, cst.Expr):
        return None
    statement = join.place.at(join.statement)
    lines = [f"{cuda}.set_device({get_rank}() % {cuda}.device_count())"]
    if any(getattr(x, "value", "") != "nccl" for _, x in arms(join.argument(0, "backend"))):
        lines = codemod.block(statement, f"if {cuda}.is_available():", *lines)
    return codemod.unsafe("Select each rank's own GPU", codemod.insert_after(statement, *lines))
