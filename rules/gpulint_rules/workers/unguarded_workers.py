from gpulint.analysis.questions.workers import top_level_event
from gpulint.analysis.triggers import Phrase
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint_rules.workers import on_import

_WORKER_DIED = r"DataLoader worker \(pid\(s\) [\d, ]+\) exited unexpectedly"


class UnguardedWorkers(Rule):
    """A DataLoader with workers is iterated while the script is imported.

    ## Why

    Windows and macOS start workers with spawn, and Linux uses forkserver from Python 3.14. Both
    import the script again in the child. If that import iterates the loader, the child tries to
    start workers of its own and dies. Building a loader starts nothing, so one that is built at
    the top level and iterated under the guard is correct, and so is choosing fork explicitly.

    ## Bad

    ```python
    from torch.utils.data import DataLoader

    loader = DataLoader(range(8), num_workers=2)
    for batch in loader:
        print(batch)
    ```

    ## Good

    ```python
    from torch.utils.data import DataLoader

    if __name__ == "__main__":
        loader = DataLoader(range(8), num_workers=2)
        for batch in loader:
            print(batch)
    ```

    ## Fix

    Safe: adds the guard, and keeps globals global. Outside it stay imports, definitions, and all
    that workers, class bodies, defaults or importing files need, with the seeds and random draws
    behind those. Definitions move above the guard where that provably changes nothing;
    elsewhere there are several guards, as there are in a script with `# %%` cells. Where a
    statement that workers need also prints or writes, that line gets a guard of its own. If it
    prints from a function, workers run it with their standard output redirected. A CUDA call that
    is part of a value which workers need stays.

    The fix declines, and names the statement in the way, when a global that workers read comes
    from iterating a loader, changes between epochs or would differ in each process (unseeded
    random numbers, the clock, the order of a set, a queue or shared memory), when one statement
    both sets such a global and starts the workers, and when another file imports the loop's result.

    ## Evidence

    Observed under spawn and forkserver.
    """

    code = "GPU101"
    name = "unguarded-workers"
    level = "error"
    advice = 'Put the code that uses the loader under `if __name__ == "__main__":`.'
    fixes = "safe"
    triggers = ("DataLoader", "dataloader_num_workers", Phrase("num_workers", r"Loader\("))
    signatures = (
        on_import.bootstrap_signature("dataloader.py"),
        Signature(on_import.BOOTSTRAPPING),
        Signature(
            _WORKER_DIED,
            ("spawn_main", "_fixup_main_from_path"),
            unless=("context has already been set",),
        ),
        Signature(_WORKER_DIED, needs_finding=True),
        Signature(r"BrokenPipeError: \[Errno 32\]", ("popen_spawn_win32", "dataloader.py")),
        Signature(
            r"cuda runtime error \(\d+\)|CUDA error: (unknown error|out of memory)",
            ("spawn_main", "_fixup_main_from_path"),
            cause="A worker imported the script again and died in its CUDA set-up, which has no "
            "`__main__` guard. The parent's BrokenPipeError only follows from that.",
        ),
    )

    def finish(self) -> None:
        starts = self.model.once(on_import.unguarded_starts)
        loaders = {start.event: (start, start.loader) for start in starts if start.loader}
        for event in on_import.first_in_each_file(loaders):
            (start, loader), repair = loaders[event], on_import.repair(self.model, event)
            self.report(
                top_level_event(event),
                "This starts DataLoader workers while the script is imported, so it crashes "
                f"{on_import.where(start)}, where each worker imports it again.{repair.why}",
                related=[
                    (loader.workers.place, "workers set here"),
                    (loader.built, "loader built here"),
                    (event, "iterated here"),
                    (repair.obstacle, "in the way of the fix"),
                ],
                fix=repair.fix,
            )
