import libcst as cst

from gpulint.analysis.choices import arms
from gpulint.analysis.events import Call
from gpulint.analysis.libraries.collectives import COLLECTIVES, TRANSFERS, parameter
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.questions.communication import destination_of
from gpulint.analysis.questions.variables import assigned_name, reads_of
from gpulint.analysis.values import FALSE, Const, Object
from gpulint.ruleset.rule import Rule
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import dotted_name

_BARRIER = "torch.distributed.barrier"
_DRAINS = ("torch.cuda.synchronize", "torch.accelerator.synchronize")


class UnawaitedCommunication(Rule):
    """An asynchronous send, receive or collective is never waited for.

    ## Why

    `isend`, `irecv` and a collective with `async_op=True` return a handle before the data has
    moved. Until `wait()` returns, the result may not be there and the input must not change.

    The rule reports a handle that is dropped, or kept in a local variable or list that nothing
    reads. A handle that leaves the function is taken to be waited for.

    ## Bad

    ```python
    import torch.distributed as dist

    def mean(total):
        dist.all_reduce(total, async_op=True)
        return total / dist.get_world_size()
    ```

    ## Good

    ```python
    import torch.distributed as dist

    def mean(total):
        work = dist.all_reduce(total, async_op=True)
        work.wait()
        return total / dist.get_world_size()
    ```

    ## Fix

    None: waiting at once can deadlock an exchange, and the right place depends on what overlaps.

    ## Evidence

    Observed with two gloo ranks: the tensor still holds its old value after the call.
    """

    code = "GPU509"
    name = "unawaited-communication"
    level = "error"
    advice = "Keep the handle, and call its wait() before the tensor is read or changed."
    triggers = ("isend", "irecv", "batch_isend_irecv", "async_op")
    watches = (*COLLECTIVES, *TRANSFERS)

    def visit_Call(self, node: cst.Call) -> None:
        for call in self.watched_calls(node):
            if _is_asynchronous(call) and not self._is_drained(call):
                last = destination_of(call)
                if self._is_dropped(last, call):
                    self.report(
                        last,
                        f"Nothing waits for this {call.name.rpartition('.')[2]}(), so with "
                        "several processes its tensor can be used before the data has moved.",
                        related=[(call, "started here")],
                    )

    def _is_drained(self, call: Call) -> bool:
        """Whether the function goes on to wait for everything, or a batch collects the call."""
        if any("coalescing" in made_by(manager) for manager in call.context.managers):
            return True
        names = _DRAINS if call.name in TRANSFERS else (*_DRAINS, _BARRIER)
        return any(
            later.index > call.index
            and later.context.callers == call.context.callers
            and later.context.loops == call.context.loops[: len(later.context.loops)]
            for later in self.model.calls(*names)
        )

    def _is_dropped(self, last: Call, started: Call) -> bool:
        if last.is_discarded:
            return True
        if name := assigned_name(last):
            reads = reads_of(last.place, name)
            if reads is None or not all(_method_called(read) for read in reads):
                return False
            # Another branch may wait for its own handle under this name.
            is_unused = type(started.result) is Object and not started.result.uses
            return not reads or (is_unused and self._are_elsewhere(reads, last))
        holder = self._list_holding(last)
        reads = reads_of(last.place, holder.value) if isinstance(holder, cst.Name) else None
        return reads is not None and all(_method_called(read) == "append" for read in reads)

    def _list_holding(self, call: Call) -> cst.BaseExpression | None:
        """`handles` in `handles = [call for ...]`, or in `handles.append(call)` if it is local."""
        statement = call.statement
        value = getattr(statement, "value", None)
        if isinstance(statement, cst.Assign) and isinstance(value, (cst.ListComp, cst.List)):
            items = (
                [x.value for x in value.elements] if isinstance(value, cst.List) else [value.elt]
            )
            return statement.targets[0].target if call.node in items else None
        if isinstance(value, cst.Call) and isinstance(value.func, cst.Attribute):
            holder = value.func.value
            is_local = any(
                store.context.callers == call.context.callers
                and isinstance(getattr(store.statement, "value", None), cst.List)
                for store in self.model.stores(dotted_name(holder))
            )
            return holder if is_local and any(x.value is call.node for x in value.args) else None
        return None

    def _are_elsewhere(self, reads: list[Place], call: Call) -> bool:
        waits = [x for x in self.model.calls(".wait") if x.context.callers == call.context.callers]
        is_apart = not any(wait.guard & call.guard for wait in waits)
        return len(waits) == len(reads) and is_apart and not call.context.loops


def _is_asynchronous(call: Call) -> bool:
    if call.name in TRANSFERS:
        return True
    flags = arms(parameter(call, "async_op", FALSE), call.guard)
    return all(type(flag) is Const and flag.value for _, flag in flags)


def _method_called(read: Place) -> str:
    attribute = read.parent
    if attribute is None or not isinstance(attribute.node, cst.Attribute):
        return ""
    return attribute.node.attr.value
