import libcst as cst

from gpulint.analysis.choices import constants
from gpulint.analysis.events import Call
from gpulint.analysis.guards import NEVER
from gpulint.analysis.libraries.torch_data import LOADER_PARAMETERS
from gpulint.analysis.questions.cargo import CUDA_WORDS, fetch, tensors_on_gpu
from gpulint.analysis.questions.workers import loaders
from gpulint.analysis.worlds import ANY_GPU
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature


class PinnedCudaTensor(Rule):
    """`pin_memory` is on for batches that are already on the GPU.

    ## Why

    Only CPU tensors can be pinned. If the dataset or the collate function gives CUDA tensors,
    also inside a dict or a list, the first batch raises on every machine with a GPU.

    ## Bad

    ```python
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    rows = torch.ones(8, 3, device="cuda")
    loader = DataLoader(TensorDataset(rows), pin_memory=True)
    ```

    ## Good

    ```python
    import torch
    from torch.utils.data import DataLoader, TensorDataset

    rows = torch.ones(8, 3, device="cuda")
    loader = DataLoader(TensorDataset(rows), pin_memory=False)
    ```

    ## Fix

    Safe: turns pinning off, which changes no value.

    ## Evidence

    Taken from the source of `torch.utils.data._utils.pin_memory`.
    """

    code = "GPU109"
    name = "pinned-cuda-tensor"
    level = "error"
    advice = "Turn pin_memory off, or keep the samples on the CPU."
    fixes = "safe"
    signatures = (
        Signature(r"cannot pin '[\w.]+' only (dense )?CPU (tensors|memory) can be pinned"),
    )

    def finish(self) -> None:
        for call, loader in self.model.once(loaders):
            pins = NEVER
            for when, flag in constants(loader.attrs["pin_memory"], call.guard & ANY_GPU):
                pins |= when if flag.value else NEVER
            batch = fetch(self.model, loader, call, CUDA_WORDS).batch if pins else []
            placed = [at for when, at in tensors_on_gpu(batch, pins) if when.unprotected]
            if placed:
                self.report(
                    call,
                    "This loader pins batches that are already on the GPU, so it raises on every "
                    "machine that has one.",
                    related=[(placed[0], "put on the GPU here")],
                    fix=_unpin(call),
                )


def _unpin(call: Call) -> Fix | None:
    argument = call.written(LOADER_PARAMETERS.index("pin_memory"), "pin_memory")
    edit = codemod.replace(call.place.at(argument.value), cst.Name("False")) if argument else None
    return codemod.safe("Turn pin_memory off", edit)
