import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.definitions import Class, Function, Module
from gpulint.analysis.events import Store
from gpulint.analysis.model import Model
from gpulint.analysis.questions.cargo import pickled
from gpulint.analysis.questions.script import Script, script_of
from gpulint.analysis.questions.workers import Start, possible_starts
from gpulint.analysis.relevance import is_main_guard
from gpulint.analysis.values import Const
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint_rules.workers import on_import


class GuardOnlyGlobal(Rule):
    """Workers read a global that only the `__main__` guard assigns.

    ## Why

    A forked worker inherits every global. A spawned one imports the script instead, and skips
    the guard and the functions that it calls. The global is then undefined, or silently still
    has its first value. A dataset class that is defined under the guard is missing in the same
    way. `__init__` and `__len__` run in the parent, and may read such globals.

    ## Bad

    ```python
    from torch.utils.data import DataLoader

    def collate(rows):
        return sum(rows) * gain

    if __name__ == "__main__":
        gain = 3
        print(list(DataLoader(range(8), num_workers=2, collate_fn=collate)))
    ```

    ## Good

    ```python
    from functools import partial

    from torch.utils.data import DataLoader

    def collate(rows, gain):
        return sum(rows) * gain

    if __name__ == "__main__":
        print(list(DataLoader(range(8), num_workers=2, collate_fn=partial(collate, gain=3))))
    ```

    ## Fix

    None: only the author knows whether the value belongs to the dataset or to the module.

    ## Evidence

    Observed under spawn and forkserver.
    """

    code = "GPU104"
    name = "guard-only-global"
    level = "error"
    advice = (
        "Store the value on the dataset or pass it as an argument, or assign it above the guard."
    )
    signatures = (
        Signature(
            r"NameError: (global )?name '\w+' is not defined", ("in DataLoader worker process",)
        ),
        Signature(r"NameError: (global )?name '\w+' is not defined", ("ProcessRaisedException",)),
        Signature(r"Can't get attribute '\w+' on <module '__(mp_)?main__' from"),
    )

    def finish(self) -> None:
        if self.model.outline.source.language != "python":
            return
        firsts = {start.cargo: start for start in reversed(self.model.once(possible_starts))}
        for start in reversed(firsts.values()):
            in_script = start.event.context.root is None and start.guard & ~worlds.FORKING
            if start.is_certain and start.imports_script and in_script:
                self._check(start)

    def _check(self, start: Start) -> None:
        where = on_import.where(start)
        sent = [
            value
            for value in pickled(self.model, start.cargo, start.event, surely=True)
            if isinstance(value, (Function, Class))
        ]
        for module in dict.fromkeys(value.scope.module for value in sent):
            if module.outline is self.model.outline:
                script = self.model.once(script_of)
                self._check_definitions(script, [v for v in sent if script.owns(v)], start, where)
                self._check_reads(script, start, where)
            elif module.outline and any(
                name in module.outline.code for name in self.model.once(_written_into_modules)
            ):
                self._check_reads(Script(module.outline), start, where)

    def _check_definitions(
        self, script: Script, sent: list[Function | Class], start: Start, where: str
    ) -> None:
        for value in sent:
            binders = script.binders.get(value.name, [])
            if not value.is_local and binders and all(is_main_guard(s.piece) for s in binders):
                self.report(
                    value.place,
                    f"Workers cannot find `{value.name}`, which only the guard defines, {where}.",
                    advice="Define it above the guard.",
                    related=[(start.event, "workers start here")],
                )

    def _check_reads(self, script: Script, start: Start, where: str) -> None:
        entry = self.model.outline.path
        usage = script.run_by_children(self.model, start, surely=True)
        for path, node in usage.reads.items():
            home, name = script.home_of(path, self.model)
            if name in usage.binds or path in usage.changes:
                continue
            stores = [store for store in self.model.stores(name) if _home(store) == home]
            if store := _assigned_in_parent(stores, start, entry):
                is_bound = home != entry or any(_runs_in_workers(s, entry) for s in stores)
                outcome = "silently miss its value" if is_bound else "raise NameError"
                self.report(
                    script.place_of(node),
                    f"Only the parent assigns `{name}`, so workers {outcome} here {where}.",
                    related=[(store, "assigned here"), (start.event, "workers start here")],
                    group=name,
                )
            elif not stores and _is_imported_in_guard(script, name):
                self.report(
                    script.place_of(node),
                    f"Only the guard imports `{name}`, so workers raise NameError here {where}.",
                    advice="Import it above the guard.",
                    related=[(start.event, "workers start here")],
                    group=name,
                )


def _is_imported_in_guard(script: Script, name: str) -> bool:
    binders = script.binders.get(name, [])
    is_imported = any(imported.binds == name for imported in script.outline.imports)
    is_only_source = "*" not in script.binders and all(is_main_guard(s.piece) for s in binders)
    return bool(binders) and is_imported and is_only_source


def _home(store: Store) -> str:
    """The file whose global the store assigns, if any."""
    if type(store.owner) is Module:
        return store.owner.path
    return store.path if store.is_global and not store.context.root else ""


def _written_into_modules(model: Model) -> set[str]:
    entry = model.outline.path
    stores = (event for event in model.events if type(event) is Store)
    return {
        s.name for s in stores if _home(s) not in ("", entry) and not _runs_in_workers(s, entry)
    }


def _runs_in_workers(store: Store, script: str) -> bool:
    """Workers run another module's top level when they unpickle, whenever the parent did."""
    is_top_level = store.is_global and not store.in_function
    return store.guard.meets(worlds.REIMPORT) or (is_top_level and store.path != script)


def _assigned_in_parent(stores: list[Store], start: Start, script: str) -> Store | None:
    imported = [store for store in stores if _runs_in_workers(store, script)]
    late = [
        store
        for store in stores
        if store.index < start.event.index and store.guard & start.guard and store not in imported
    ]
    return late[-1] if late and (not imported or _differs(imported[-1], late[-1])) else None


def _differs(imported: Store, late: Store) -> bool:
    """Only a constant is surely a placeholder; anything else may be built alike in both."""
    first, second = imported.value, late.value
    is_literal = (
        isinstance(imported.statement, (cst.Assign, cst.AnnAssign)) and type(first) is Const
    )
    is_same = (
        type(first) is Const
        and type(second) is Const
        and first.value == second.value
        and not second.traits
    )
    return is_literal and not is_same
