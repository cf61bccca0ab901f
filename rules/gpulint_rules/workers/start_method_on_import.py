import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import constants
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.values import FALSE, Const
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature


class StartMethodOnImport(Rule):
    """`set_start_method` runs again in every child, and raises there.

    ## Why

    A spawned child has its start method set before it imports the script. A top-level
    `set_start_method("spawn")` without `force` then raises `context has already been set`, on
    every system. Forked children import nothing, so choosing fork is not reported.

    ## Bad

    ```python
    import torch.multiprocessing as mp

    mp.set_start_method("spawn")
    ```

    ## Good

    ```python
    import torch.multiprocessing as mp

    if __name__ == "__main__":
        mp.set_start_method("spawn")
    ```

    ## Fix

    Safe: adds `force=True`, which changes nothing where the call succeeded.

    ## Evidence

    Observed.
    """

    code = "GPU111"
    name = "start-method-on-import"
    level = "error"
    advice = 'Call it under `if __name__ == "__main__":`, or pass force=True.'
    fixes = "safe"
    triggers = ("set_start_method",)
    watches = ("multiprocessing.set_start_method",)
    signatures = (Signature(r"context has already been set"),)

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            force = call.argument(1, "force", FALSE)
            methods = constants(call.argument(0, "method"), call.guard & worlds.REIMPORT)
            reimports = any(
                m.value in ("spawn", "forkserver") and when.unprotected for when, m in methods
            )
            if reimports and type(force) is Const and not force.value and not _is_caught(call):
                is_plain = call.written(1, "force") is None and force is FALSE
                forced = codemod.with_argument(node, codemod.keyword("force", cst.Name("True")))
                self.report(
                    call,
                    "Every child runs this again when it imports the script, and dies with "
                    "`context has already been set`, on every system.",
                    fix=codemod.safe(
                        "Pass force=True", codemod.replace(call.place, forced) if is_plain else None
                    ),
                )


def _is_caught(call: Call) -> bool:
    suppressed = any(made_by(manager) == "contextlib.suppress" for manager in call.context.managers)
    return suppressed or not {"RuntimeError", "Exception", "BaseException"}.isdisjoint(
        call.context.catches
    )
