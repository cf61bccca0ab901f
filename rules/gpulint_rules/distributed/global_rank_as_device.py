import libcst as cst

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, constants
from gpulint.analysis.events import Call, Event, Store
from gpulint.analysis.libraries.collectives import INIT, ONE_NODE, is_remote_rank
from gpulint.analysis.libraries.torch_modules import DDP
from gpulint.analysis.questions import devices
from gpulint.analysis.values import RANK, Const, Seq, Value
from gpulint.findings import Edit
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import dotted_name
from gpulint_rules.distributed.shared import RANK_WORDS

_SECOND_NODE = worlds.REMOTE & worlds.MAIN & worlds.ANY_GPU
_PARAMETERS: dict[str, tuple[tuple[int | None, str], ...]] = {
    DDP: ((1, "device_ids"), (2, "output_device")),
    "torch.load": ((1, "map_location"),),
}


class GlobalRankAsDevice(Rule):
    """The global rank is used as the index of a GPU.

    ## Why

    `get_rank()`, `RANK` and `SLURM_PROCID` count across all nodes, while each node numbers its
    GPUs from 0. The two agree on the first node only, so the program works until it gets a second
    one. The rule follows the value, whatever its variable is called. It is silent for a job that
    cannot leave its machine: one that meets on `localhost`, or whose ranks are the indices that
    `mp.spawn` hands out.

    ## Bad

    ```python
    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl")
    torch.cuda.set_device(dist.get_rank())
    ```

    ## Good

    ```python
    import os

    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl")
    torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    ```

    ## Fix

    Unsafe, because it assumes that nodes are alike: the index becomes the rank modulo
    `torch.cuda.device_count()`, which needs no particular launcher.

    ## Evidence

    Taken from the source of `torchrun`: `RANK` counts across nodes, `LOCAL_RANK` restarts on each.
    """

    code = "GPU503"
    name = "global-rank-as-device"
    level = "warning"
    advice = 'Use int(os.environ["LOCAL_RANK"]), or the rank modulo torch.cuda.device_count().'
    fixes = "unsafe"
    triggers = RANK_WORDS
    supersedes = ("GPU201", "GPU202", "GPU204")
    signatures = (Signature(r"invalid device ordinal", frames=("set_device", "get_rank()")),)

    def finish(self) -> None:
        model = self.model
        joins = [getattr(call.result, "attrs", {}).get(ONE_NODE) for call in model.calls(INIT)]
        if joins and all(type(one_node) is Const and one_node.value for one_node in joins):
            return
        for call in model.once(devices.device_calls):
            for guard, index in devices.known_indices(call):
                if is_remote_rank(index) and (guard & _SECOND_NODE).unprotected:
                    self._report(call, index)
        for event, value in model.once(devices.mask_writes):
            for _, mask in constants(value, event.guard & _SECOND_NODE):
                if is_remote_rank(mask):
                    self.report(
                        event,
                        "The global rank selects the visible GPU, so the ranks of every node "
                        "after the first see none.",
                        related=[(mask.place, "global rank read here")],
                    )

    def _report(self, call: Call, index: Const) -> None:
        sites: list[Place | None] = [
            site
            for position, keyword in _PARAMETERS.get(call.name, _device_parameter(call))
            if (arg := call.written(position, keyword))
            if (site := self._site(call, arg.value, call.given(position, keyword)))
        ]
        for site in sites or [None]:
            self.report(
                site or call,
                "The global rank is used as a GPU index: on every node after the first there is "
                "no such GPU, and using it raises.",
                related=[(index.place, "global rank read here"), (call, "used here")],
                fix=codemod.unsafe("Take it modulo the number of GPUs", site and _reduced(site)),
                group=repr(index.place and index.place.span),
            )

    def _site(self, use: Event, node: cst.BaseExpression, value: Value) -> Place | None:
        """The rank in the code of a device, going back to where the device was made."""
        remote = [arm for _, arm in arms(value, _SECOND_NODE) if arm.traits & RANK]
        if not remote:
            return None
        if any(type(arm) is Const and type(arm.value) is int for arm in remote):
            return use.place.at(node) if any(map(is_remote_rank, remote)) else None
        if type(value) is Seq and isinstance(node, (cst.List, cst.Tuple)) and value.items:
            return self._site(use, node.elements[0].value, value.items[0])
        if (hole := _hole(node)) is not None:
            return use.place.at(hole)
        for event in self.model.events[: use.index]:
            if type(event) is Call and event.name == "torch.device" and event.inputs:
                made, given, code = event.result, event.inputs[-1], event.written(0, "type")
                code = event.written(1, "index") or code
                origin = code.value if code else None
            elif type(event) is Store and isinstance(event.statement, cst.Assign):
                made, given, origin = event.value, event.value, event.statement.value
            else:
                continue
            if origin and any(arm in remote for _, arm in arms(made, _SECOND_NODE)):
                return self._site(event, origin, given)
        return None


def _device_parameter(call: Call) -> tuple[tuple[int | None, str], ...]:
    by_position = call.name in devices.MOVES or call.name.startswith(("torch.cuda.", "torch.acc"))
    return ((0 if by_position else None, "device"),)


def _hole(node: cst.BaseExpression) -> cst.BaseExpression | None:
    """The number in `f"cuda:{n}"`, `"cuda:%d" % n`, `"cuda:" + str(n)` or `"...".format(n)`."""
    if isinstance(node, cst.IfExp):
        return _hole(node.body)
    if isinstance(node, cst.FormattedString):
        holes = [x.expression for x in node.parts if isinstance(x, cst.FormattedStringExpression)]
        return holes[0] if len(holes) == 1 else None
    if isinstance(node, cst.BinaryOperation) and isinstance(node.left, cst.SimpleString):
        is_plain = isinstance(node.operator, cst.Modulo) and not isinstance(node.right, cst.Tuple)
        return node.right if is_plain else _hole(node.right)
    if isinstance(node, cst.Call) and len(node.args) == 1:
        is_format = isinstance(getattr(node.func, "value", None), cst.SimpleString)
        return node.args[0].value if is_format or dotted_name(node.func) == "str" else None
    return None


def _reduced(place: Place) -> Edit | None:
    rank = place.node
    cuda = codemod.spelling(place, "torch.cuda")
    if cuda is None or not isinstance(rank, cst.BaseExpression):
        return None
    code = codemod.code_of(rank)
    is_tight = isinstance(rank, (cst.Name, cst.Attribute, cst.Call, cst.Subscript)) or rank.lpar
    code = f"{code if is_tight else f'({code})'} % {cuda}.device_count()"
    is_operand = isinstance(place.tree.parent(rank), cst.BinaryOperation)
    return codemod.replace(place, codemod.expression(f"({code})" if is_operand else code))
