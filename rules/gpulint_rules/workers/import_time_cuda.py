from gpulint.analysis import worlds
from gpulint.analysis.questions.devices import creates_context, device_calls
from gpulint.analysis.questions.workers import all_starts, top_level_event
from gpulint.ruleset.rule import Rule
from gpulint_rules.workers import on_import


class ImportTimeCuda(Rule):
    """CUDA is initialised on import, so every spawned worker initialises it again.

    ## Why

    Each spawned worker runs the script's top level. If that selects a device or moves a model,
    every worker takes seconds to start, and holds a CUDA context of several hundred megabytes
    and a copy of the weights. Seeding, `torch.device` and `is_available()` create no context.

    ## Bad

    ```python
    import torch
    from torch.utils.data import DataLoader

    model = torch.nn.Linear(3, 1).cuda()

    if __name__ == "__main__":
        for batch in DataLoader(range(8), num_workers=4):
            print(batch)
    ```

    ## Good

    ```python
    import torch
    from torch.utils.data import DataLoader

    if __name__ == "__main__":
        model = torch.nn.Linear(3, 1).cuda()
        for batch in DataLoader(range(8), num_workers=4):
            print(batch)
    ```

    ## Fix

    Safe: the guard of unguarded-workers, from this statement on. It declines if workers or
    importing files need what the statement makes.

    ## Evidence

    Taken from the source of `multiprocessing.spawn` and `torch.cuda`.
    """

    code = "GPU106"
    name = "import-time-cuda"
    level = "warning"
    advice = 'Move the CUDA set-up under `if __name__ == "__main__":`.'
    fixes = "safe"

    def finish(self) -> None:
        model = self.model
        starts = [
            s for s in model.once(all_starts) if s.imports_script and not s.event.context.root
        ]
        # Without a guard the workers crash, which is the finding.
        if not starts or any(start.guard & worlds.REIMPORT for start in starts):
            return
        if model.once(on_import.unguarded_starts):
            return
        calls = [
            call
            for call in model.once(device_calls)
            if creates_context(call) & worlds.REIMPORT and model.has_known_order(call)
        ]
        for call in on_import.first_in_each_file(calls):
            repair = on_import.repair(model, call, from_here=True)
            self.report(
                top_level_event(call),
                "This initialises CUDA on import, so each worker holds its own CUDA context "
                f"{on_import.where(starts[0])}.{repair.why}",
                related=[(call, "CUDA used here"), (starts[0].event, "workers start here")],
                fix=repair.fix,
            )
