import libcst as cst

from gpulint.analysis.events import Call, Event, Loop, Store
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.questions import autograd, retention, training
from gpulint.analysis.questions.retention import Kept
from gpulint.analysis.questions.training import is_during
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import FALSE, Value
from gpulint.findings import Fix
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.walk import dotted_name, walk


class RetainedGraph(Rule):
    """Tensors that are kept across steps hold their autograd graphs.

    ## Why

    A loss or an output refers to the whole graph that made it. Added to a running total, a list
    or a meter, it keeps that graph for as long as they live. After `backward()` that is the
    graph's nodes, in host memory. A graph that is never backpropagated also keeps its
    activations, and fills the GPU. `.cpu()` does not detach. A total or list that is
    backpropagated later is correct.

    A recurrent state that goes from one step into the next undetached is the same fault. The
    second `backward()` raises, so that finding is an error.

    ## Bad

    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    total = 0
    for batch in torch.randn(8, 2, 4):
        loss = model(batch).sum()
        loss.backward()
        total += loss
    ```

    ## Good

    ```python
    import torch

    model = torch.nn.Linear(4, 1)
    total = 0
    for batch in torch.randn(8, 2, 4):
        loss = model(batch).sum()
        loss.backward()
        total += loss.detach()
    ```

    ## Fix

    Safe: `.detach()` is added. Unlike `.item()` it leaves a tensor, and does not wait for the GPU.
    The fix is unsafe where another script could still backpropagate what is kept, and there is
    none where this one may, or for a recurrent state.

    ## Evidence

    Observed: the total reaches every step's nodes, and saved activations stay alive.
    """

    code = "GPU601"
    name = "retained-graph"
    level = "warning"
    advice = "Keep tensor.detach(), or tensor.item() for a number."
    fixes = "safe, unsafe"
    triggers = (Phrase("backward", r"\.backward\("),)
    watches = (".backward",)
    signatures = (
        Signature(
            r"Trying to backward through the graph a second time",
            cause="A tensor from an earlier backward pass, such as a recurrent state or a running "
            "total, still holds that pass's graph.",
            remedy="Detach it before it is used again. retain_graph=True is right only for two "
            "backward passes within one step.",
        ),
        Signature(
            r"Can't call numpy\(\) on (Tensor|Variable) that requires grad",
            frames=("__array__",),
            cause="A list of losses or outputs was kept with their graphs, and NumPy rejects them.",
        ),
    )

    def finish(self) -> None:
        loops = dict.fromkeys(retention.step_loops(self.model))
        explained: set[Loop] = set()
        for loop in loops:
            if loop in explained:
                continue
            count = len(self.findings)
            for state, forward, backward in retention.carried_states(self.model, loop):
                self._report_state(state, forward, backward)
            for kept in retention.kept_in(self.model, loop):
                around = [other for other in kept.event.context.loops if other in loops]
                if around[-1:] == [loop] and autograd.recording(kept.event):
                    self._check(kept, loop, self.model.about(retention.graph_sources, loop))
            if len(self.findings) > count:
                # An outer loop mostly keeps what the inner one has summed.
                explained.update(loop.context.loops)

    def _report_state(self, state: Store, forward: Call, backward: Call) -> None:
        raises = _frees(backward)
        effect = "the second step raises" if raises else "each step is slower and needs more memory"
        self.report(
            state,
            f"This state carries its autograd graph into the next step, so {effect}.",
            advice="Detach the state before the next step.",
            related=[(backward, "backpropagated here")],
            level="error" if raises else None,
            group=f"{forward.path}:{forward.span.start}",
        )

    def _check(self, kept: Kept, loop: Loop, sources: dict[Value, Call]) -> None:
        source = retention.held_graph(kept.value, kept.event, sources)
        if source is None or self._is_needed(kept, loop):
            return
        blamed, value = self._blamed(kept, loop, sources)
        passes = [
            found.call
            for found in autograd.backwards_reaching(self.model, source)
            if found.call.guard & blamed.guard
        ]
        is_freed = any(map(_frees, passes))
        grows = "host memory" if is_freed else "GPU memory"
        shown_by = sources[source]
        self.report(
            blamed,
            f"Each step's autograd graph is kept alive here, so {grows} grows with every step.",
            related=[
                (shown_by, "backpropagated here" if shown_by in passes else "graph built here")
            ],
            fix=self._fix(kept, blamed, value, loop, passes, is_freed=is_freed),
            group=f"{loop.path}:{loop.span.start}",
        )

    def _blamed(self, kept: Kept, loop: Loop, sources: dict[Value, Call]) -> tuple[Event, Value]:
        """Where the tensor is handed to a meter or a logger, rather than inside that."""
        passes = [found.call for found in autograd.backward_passes(self.model)]
        for caller in kept.event.context.callers:
            if type(caller) is not Call or not (caller.is_discarded and is_during(caller, loop)):
                continue
            for value in () if any(is_during(b, caller) for b in passes) else caller.inputs:
                if retention.held_graph(value, caller, sources):
                    return caller, value
        return kept.event, kept.value

    def _is_needed(self, kept: Kept, loop: Loop) -> bool:
        """Whether a backward pass goes through what is kept, or is out of sight and may."""
        for found in autograd.backward_passes(self.model):
            is_later = found.call.index >= kept.event.end
            if is_later and kept.holder in found.reached:
                return True
            if found.call.index >= loop.end and kept.value in found.reached:
                return True
        return False

    def _fix(
        self, kept: Kept, at: Event, value: Value, loop: Loop, passes: list[Call], *, is_freed: bool
    ) -> Fix | None:
        node = _kept_expression(at, value)
        is_tensor = value.kind == "tensor" or (
            value.kind == "" and any(b.receiver in set(autograd.graph_of(value)) for b in passes)
        )
        if node is None or not is_tensor or any(_may_read(b, kept, loop) for b in passes):
            return None
        node = _without_factors(node)
        edit = codemod.replace(at.place.at(node), codemod.method_call(node, "detach"))
        others = [run for run in self.model.at(at.node, type(at)) if run is not at]
        if not all(self._is_alike(run, at, value) for run in others):
            return None
        is_private = at.path == self.model.outline.path and at.context.root is None
        make = codemod.safe if is_freed or is_private else codemod.unsafe
        return make("Detach what is kept", edit)

    def _is_alike(self, run: Event, at: Event, value: Value) -> bool:
        """Whether another execution of the same code also keeps a tensor that nothing needs."""
        if type(run) is Call and type(at) is Call:
            kept = dict(zip(at.inputs, run.inputs, strict=False)).get(value, run.result)
            holder = run.receiver
        else:
            assert type(run) is Store
            kept, holder = retention.stored_by(run), run.value
        loops = training.repeating_loops(run)
        if kept.kind != value.kind or holder is None:
            return False
        is_needed = not loops or self._is_needed(Kept(run, kept, holder), loops[0])
        return not (is_needed and autograd.recording(run))


def _frees(backward: Call) -> bool:
    flags = (backward.argument(None, name, FALSE) for name in ("retain_graph", "create_graph"))
    return not any(map(truth, flags))


def _may_read(backward: Call, kept: Kept, loop: Loop) -> bool:
    """Whether the backward pass may take its loss out of the container, as `losses[-1]`."""
    event = kept.event
    if backward.index < event.end:
        return False
    written = event.node if type(event) is Store else getattr(event.node, "func", event.node)
    names = [
        n for n in walk(written) if isinstance(n, (cst.Name, cst.Attribute)) and dotted_name(n)
    ]
    holder = names[type(event) is Call] if len(names) > (type(event) is Call) else None
    if holder is None or backward.tree is not event.tree or loop.tree is not event.tree:
        return True
    own = set(walk(event.statement))
    return any(holder.deep_equals(node) for node in walk(loop.node) if node not in own)


def _kept_expression(event: Event, value: Value) -> cst.BaseExpression | None:
    if type(event) is Call and value is event.result and type(event.node) is cst.Call:
        return event.node
    if type(event) is Call:
        position = event.args.index(value) if value in event.args else None
        keyword = next((name for name, given in event.keywords.items() if given is value), "")
        argument = event.written(position, keyword)
        return argument.value if argument else None
    statement = event.statement
    if not isinstance(statement, (cst.Assign, cst.AugAssign)):
        return None
    if isinstance(statement, cst.Assign) and statement.targets[0].target is not event.node:
        return None
    node = statement.value
    if isinstance(node, cst.BinaryOperation) and node.left.deep_equals(event.node):
        return node.right
    return node


def _without_factors(node: cst.BaseExpression) -> cst.BaseExpression:
    """`loss` of `loss * len(batch)`."""
    while isinstance(node, cst.BinaryOperation):
        if _is_number(node.right):
            node = node.left
        elif _is_number(node.left):
            node = node.right
        else:
            break
    return node


def _is_number(node: cst.BaseExpression) -> bool:
    if isinstance(node, cst.Call):
        return dotted_name(node.func) == "len" or dotted_name(node.func).endswith(".size")
    if isinstance(node, cst.Subscript):
        return dotted_name(node.value).endswith(".shape")
    return isinstance(node, (cst.Integer, cst.Float))
