import libcst as cst

from gpulint.analysis.events import Call
from gpulint.analysis.libraries.collectives import INIT
from gpulint.analysis.libraries.distributed import RANK_FLAGS
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions import devices, weights
from gpulint.analysis.questions.launchers import Launch, launches
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import Const, Object
from gpulint.findings import Edit, Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature

_ENVIRONMENT_READS = ("os.environ.get", "os.getenv", "os.environ.__getitem__")
_FROM_ENVIRONMENT = 'Read int(os.environ["LOCAL_RANK"]), which every launcher sets.'


class LocalRankFlag(Rule):
    """The script's parser and its launcher disagree about `--local-rank`.

    ## Why

    | Launcher | Passes |
    |---|---|
    | `python -m torch.distributed.launch`, from PyTorch 2.0 | `--local-rank=N` |
    | `deepspeed` | `--local_rank=N` |
    | `torchrun`, and `launch --use-env` | nothing |

    To argparse the two spellings are different options. `parse_args` refuses the one that it does
    not know. With `parse_known_args`, or when no flag is passed, every rank keeps the default and
    lands on one GPU. The rule reports only when a nearby shell script, notebook or README shows
    the launcher.

    ## Bad

    ```python
    import argparse

    import torch

    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", type=int, default=0)
    print(torch.device("cuda", parser.parse_args().local_rank))
    ```

    ```sh run.sh
    python -m torch.distributed.launch --nproc_per_node=2 train.py
    ```

    ## Good

    ```python
    import argparse

    import torch

    parser = argparse.ArgumentParser()
    parser.add_argument("--local_rank", "--local-rank", type=int, default=0)
    print(torch.device("cuda", parser.parse_args().local_rank))
    ```

    ```sh run.sh
    python -m torch.distributed.launch --nproc_per_node=2 train.py
    ```

    ## Fix

    Safe: the option accepts both spellings. There is no fix if the option is missing, or if the
    launcher passes nothing.

    ## Evidence

    Observed with `torch.distributed.launch` and `torchrun`. DeepSpeed is taken from its source.
    """

    code = "GPU508"
    name = "local-rank-flag"
    level = "error"
    advice = 'Accept both spellings: add_argument("--local-rank", "--local_rank", type=int).'
    fixes = "safe"
    triggers = (Phrase("local_rank", "--local_rank"), Phrase("rank", "--local-rank"))
    signatures = (
        Signature(r"unrecognized arguments: --local[-_]rank"),
        Signature(r"arguments are required: --local[-_]rank", remedy=_FROM_ENVIRONMENT),
    )

    def finish(self) -> None:
        model = self.model
        parses = [
            call
            for call in model.calls(".parse_args", ".parse_known_args")
            if call.receiver and made_by(call.receiver) == "argparse.ArgumentParser"
            if not (call.inputs or call.context.root)
        ]
        options = [x for x in model.calls(".add_argument") if _flags(x).intersection(RANK_FLAGS)]
        if parses and (options or model.calls(INIT)):
            strict = [call for call in parses if call.name == ".parse_args"]
            for launch in launches(model):
                if launch.flag:
                    self._check_spelling(launch, options, strict)
                elif options:
                    self._check_unfilled(launch, options[0])

    def _check_spelling(self, launch: Launch, options: list[Call], strict: list[Call]) -> None:
        if any(launch.flag in _flags(option) for option in options):
            return
        if strict and self._is_fully_seen(strict[0]):
            outcome = "every rank exits with 'unrecognized arguments'"
        elif options and not strict and self._selects_gpu(options[0]):
            outcome = "it is dropped, and every rank keeps the default and uses the same GPU"
        elif options and _is_required(options[0]):
            outcome = "every rank exits for want of the other spelling"
        else:
            return
        since = " from PyTorch 2.0 on" if launch.flag == "--local-rank" else ""
        self.report(
            options[0] if options else strict[0],
            f"{launch.launcher} passes {launch.flag}{since}, which this parser does not accept: "
            f"{outcome}.",
            related=[(launch.span, "launched here")],
            fix=_with_spelling(options[0], launch.flag) if options else None,
        )

    def _check_unfilled(self, launch: Launch, option: Call) -> None:
        if any(word.text.startswith(RANK_FLAGS) for word in launch.arguments):
            return
        if _is_required(option) and not option.guard.tests():
            outcome = "every rank exits because the option is required"
        elif launch.has_several and self._selects_gpu(option):
            outcome = "every rank keeps the default and uses the same GPU"
        else:
            return
        self.report(
            option,
            f"This launch by {launch.launcher} passes no rank flag: {outcome}.",
            advice=_FROM_ENVIRONMENT,
            related=[(launch.span, "launched here")],
        )

    def _is_fully_seen(self, parse: Call) -> bool:
        """Whether no unseen code can have given the parser more options."""
        parser = parse.receiver
        assert type(parser) is Object
        added = self.model.calls(".add_argument")
        if any(call.more_args or len(_flags(call)) < len(call.args) for call in added):
            return False
        parents = getattr(parser.built and parser.built.keywords.get("parents"), "contents", ())
        return all(parent.kind == "parser" for parent in parents) and not any(
            type(call) is Call and not call.followed and weights.is_handed(call, [parser])
            for call in self.model.events[: parse.index]
        )

    def _selects_gpu(self, option: Call) -> bool:
        """Whether the option's value, and not the environment's, becomes a GPU index."""
        reads = self.model.calls(*_ENVIRONMENT_READS)
        if any(getattr(call.argument(0, "key"), "value", "") == "LOCAL_RANK" for call in reads):
            return False
        return any(
            index.place == option.place
            for call in self.model.once(devices.device_calls)
            for _, index in devices.known_indices(call)
        )


def _flags(option: Call) -> set[str]:
    return {str(arg.value) for arg in option.args if type(arg) is Const}


def _is_required(option: Call) -> bool:
    return getattr(option.keywords.get("required"), "value", False) is True


def _with_spelling(option: Call, flag: str) -> Fix | None:
    """The new spelling goes last, so the name of the attribute stays."""
    last = option.written(len(option.args) - 1)
    if last is None or not isinstance(last.value, cst.SimpleString):
        return None
    end = option.tree.offsets(last.value, parentheses=True)[1]
    quote = last.value.quote
    return codemod.safe(f"Accept {flag} too", Edit(end, end, f", {quote}{flag}{quote}"))
