import libcst as cst

from gpulint.analysis.events import Call
from gpulint.analysis.libraries.collectives import COLLECTIVES, is_blocking
from gpulint.analysis.questions.communication import destination_of
from gpulint.analysis.questions.variables import assigned_name, reads_of
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import dotted_name
from gpulint_rules.distributed.shared import COLLECTIVE_WORDS

_NEEDS_A_VALUE = (cst.Attribute, cst.Subscript, cst.BinaryOperation, cst.AugAssign, cst.Arg)
_PASSES_ON = (cst.Return, cst.For, cst.CompFor, cst.FormattedStringExpression, cst.Element)
_OUTPUTS = {"gather": 1, "gather_object": 1}
_NONE_USED = r"'NoneType' object (has no attribute|is not)|operand type\(s\) for \S+ 'NoneType'"


class AssignedCollective(Rule):
    """The result of a collective is used, but it is `None`.

    ## Why

    The collectives of `torch.distributed` work in place. Unless `async_op=True` asks for a
    handle, they return `None`, so `x = dist.all_reduce(x)` loses `x`. The line often runs only
    with several processes, and the error comes later, where `x` is next used.

    ## Bad

    ```python
    import torch.distributed as dist

    def mean(total):
        total = dist.all_reduce(total)
        return total / dist.get_world_size()
    ```

    ## Good

    ```python
    import torch.distributed as dist

    def mean(total):
        dist.all_reduce(total)
        return total / dist.get_world_size()
    ```

    ## Fix

    Safe: the call becomes a statement, and the argument that it filled takes the place of its
    result. There is no fix if the call is inside a larger expression or that argument has no name.

    ## Evidence

    Observed with gloo: `TypeError: unsupported operand type(s) for /: 'NoneType' and 'int'`.
    """

    code = "GPU510"
    name = "assigned-collective"
    level = "error"
    advice = "Make the call a statement of its own, then use the tensor that it changed in place."
    fixes = "safe"
    triggers = COLLECTIVE_WORDS
    watches = tuple(COLLECTIVES)
    signatures = tuple(
        Signature(_NONE_USED, frames=(f"dist.{name}(",), unless=("distributed_c10d.py",))
        for name in ("all_reduce", "all_gather", "broadcast", "reduce")
    )

    def visit_Call(self, node: cst.Call) -> None:
        calls = self.model.at(node, Call)
        returns_none = all(call.name in COLLECTIVES and is_blocking(call) for call in calls)
        if calls[0].is_discarded or not returns_none:
            return
        call, output = calls[0], _output(calls[0])
        for last in map(destination_of, calls):
            if _is_used(last, output if last.node is node else None):
                self.report(
                    call,
                    f"{call.name.rpartition('.')[2]}() works in place and returns None, so every "
                    "distributed run gets None here instead of the result.",
                    related=[(last, "result used here")],
                    fix=_fix(call, output),
                )
                return


def _output(call: Call) -> cst.BaseExpression | None:
    """The argument that the call fills."""
    position = _OUTPUTS.get(call.name.rpartition(".")[2], 0)
    arg = call.written(position, COLLECTIVES[call.name][position])
    return arg.value if arg and not call.name.endswith("barrier") else None


def _is_used(call: Call, output: cst.BaseExpression | None) -> bool:
    if _needs_a_value(call.place):
        return True
    statement = call.statement
    if not isinstance(statement, (cst.Assign, cst.AnnAssign)) or statement.value is not call.node:
        return False
    targets = [x.target for x in statement.targets] if type(statement) is cst.Assign else []
    if output and any(target.deep_equals(output) for target in targets):
        return True
    name = assigned_name(call)
    if name is None:
        return not call.name.endswith("barrier")
    return any(
        _needs_a_value(read) or isinstance(read.tree.parent(read.node), _PASSES_ON)
        for read in reads_of(call.place, name) or ()
        if read.offsets > call.place.offsets and not _is_handle(read)
    )


def _needs_a_value(place: Place) -> bool:
    return isinstance(place.tree.parent(place.node), _NEEDS_A_VALUE) and not _is_collected(place)


def _is_collected(place: Place) -> bool:
    """`handles.append(result)` treats it as a handle, which may be None."""
    outer = place.parent and place.parent.parent
    func = getattr(outer.node, "func", None) if outer else None
    return isinstance(func, cst.Attribute) and func.attr.value == "append"


def _is_handle(read: Place) -> bool:
    """Whether it is used only after a test that it is not None."""
    name = dotted_name(read.node)
    tests = (node.test for node in read.ancestors() if isinstance(node, (cst.If, cst.IfExp)))
    return any(name == dotted_name(getattr(test, "left", test)) for test in tests)


def _fix(call: Call, output: cst.BaseExpression | None) -> Fix | None:
    statement = call.statement
    if output is None or getattr(statement, "value", None) is not call.node:
        return None
    place, bare = call.place.at(statement), cst.Expr(cst.ensure_type(call.node, cst.Call))
    title = "Use the tensor that the call changed in place"
    targets = [x.target for x in statement.targets] if isinstance(statement, cst.Assign) else []
    if targets and all(target.deep_equals(output) for target in targets):
        return codemod.safe(title, codemod.replace(place, bare))
    if not dotted_name(output) or _is_waited(call):
        return None
    after = codemod.code_of(statement.with_changes(value=output))
    return codemod.safe(title, codemod.replace(place, bare), codemod.insert_after(place, after))


def _is_waited(call: Call) -> bool:
    """Whether the author wanted a handle, not the tensor."""
    return any(use.name == ".wait" for use in getattr(call.result, "uses", ()))
