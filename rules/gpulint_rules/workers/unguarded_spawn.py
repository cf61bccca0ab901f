from gpulint.analysis.questions.workers import top_level_event
from gpulint.analysis.triggers import Phrase
from gpulint.ruleset.rule import Rule
from gpulint_rules.workers import on_import


class UnguardedSpawn(Rule):
    """A process, pool or manager is started while the script is imported.

    ## Why

    A spawned child imports the script again, reaches the same line, and dies trying to start a
    child of its own. A `Pool` replaces its dead workers for ever, so it hangs. `mp.spawn` fails
    on every system; the others wherever fork is not the default. `Pool()` and `Manager()` start
    processes when built, `Process` at `start()`, and an executor at its first task.

    ## Bad

    ```python
    import torch.multiprocessing as mp

    def work(rank):
        print(rank)

    mp.spawn(work, nprocs=2)
    ```

    ## Good

    ```python
    import torch.multiprocessing as mp

    def work(rank):
        print(rank)

    if __name__ == "__main__":
        mp.spawn(work, nprocs=2)
    ```

    ## Fix

    Safe: the guard of unguarded-workers, with the same limits.

    ## Evidence

    Observed under spawn.
    """

    code = "GPU102"
    name = "unguarded-spawn"
    level = "error"
    advice = 'Start processes under `if __name__ == "__main__":`.'
    fixes = "safe"
    triggers = (
        *("Pool", "Process", "ProcessPoolExecutor", "start_processes", "process_map", "num_proc"),
        Phrase("spawn", r"\bspawn\("),
        Phrase("Manager", r"\bManager\(\)"),
    )
    signatures = tuple(
        on_import.bootstrap_signature(frame, unless=("dataloader.py",))
        for frame in ("pool.py", "managers.py", "start_processes", "futures", "process.py")
    )

    def finish(self) -> None:
        starts = self.model.once(on_import.unguarded_starts)
        by_event = {start.event: start for start in starts if not start.loader}
        for event in on_import.first_in_each_file(by_event):
            where = on_import.where(by_event[event])
            repair = on_import.repair(self.model, event)
            self.report(
                top_level_event(event),
                "This starts processes while the script is imported, so it crashes or hangs "
                f"{where}, where each child imports it again.{repair.why}",
                related=[(event, "started here"), (repair.obstacle, "in the way of the fix")],
                fix=repair.fix,
            )
