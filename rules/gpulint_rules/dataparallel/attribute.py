import libcst as cst

from gpulint.analysis.choices import objects
from gpulint.analysis.definitions import Class
from gpulint.analysis.events import Event, Read, Store
from gpulint.analysis.guards import NEVER, Guard
from gpulint.analysis.libraries.tables import made_by
from gpulint.analysis.libraries.torch_modules import DATA_PARALLEL, DDP
from gpulint.analysis.questions.wrappers import meets_wrapper, unwrapping, wrapped, wrapper_name
from gpulint.analysis.values import Object
from gpulint.findings import Edit
from gpulint.ruleset import codemod
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature

_MODULE_MEMBERS = """T_destination add_module apply bfloat16 buffers call_super_init children
    compile cpu cuda double dump_patches eval extra_repr float forward get_buffer get_extra_state
    get_parameter get_submodule half ipu load_state_dict module modules mtia named_buffers
    named_children named_modules named_parameters parameters requires_grad_ set_extra_state
    set_submodule share_memory state_dict to to_empty train training type xpu zero_grad
    device_ids dim gather output_device parallel_apply scatter"""
MEMBERS = {
    DATA_PARALLEL: frozenset(f"{_MODULE_MEMBERS} replicate src_device_obj".split()),
    DDP: frozenset(
        f"""{_MODULE_MEMBERS} broadcast_bucket_size broadcast_buffers bucket_bytes_cap
        batched_grad_copy bucket_bytes_cap_list forward_sync_buffers
        bucket_bytes_cap_default device device_mesh device_type find_unused_parameters
        gradient_as_bucket_view is_multi_device_module join join_device join_hook
        join_process_group logger mixed_precision modules_buffers named_module_buffers no_sync
        parameters_to_ignore process_group reducer require_backward_grad_sync
        require_forward_param_sync skip_all_reduce_unused_params static_graph to_kwargs
        use_side_stream_for_tensor_copies will_sync_module_buffers""".split()
    ),
}
_REGISTERS = ("register_",)
_USUAL_HEADS = ("fc", "classifier", "head", "heads", "conv1")
_HANDLERS = {"AttributeError", "Exception", "BaseException"}


class DataParallelAttribute(Rule):
    """An attribute of the model is used on its DataParallel or DistributedDataParallel wrapper.

    ## Why

    The wrapper passes on calls, not attributes. Reading the model's own attribute or method from
    it raises `AttributeError`. Writing one is silent: the value lands on the wrapper, and the model
    keeps its old one. A script that wraps only on several GPUs fails only there.

    ## Bad

    ```python
    from torch import nn

    model = nn.DataParallel(nn.Linear(4, 2)).cuda()
    print(model.in_features)
    ```

    ## Good

    ```python
    from torch import nn

    model = nn.DataParallel(nn.Linear(4, 2)).cuda()
    print(model.module.in_features)
    ```

    ## Fix

    Safe: a read goes through `model.module`, or through `getattr(model, "module", model)` where
    the model may also be bare. The same change to a write is unsafe, because the value then
    takes effect, unless its statement raised on such a read.

    ## Evidence

    Observed, on both wrappers.
    """

    code = "GPU303"
    name = "dataparallel-attribute"
    level = "error"
    advice = "Use the wrapper's .module, or keep the bare model in a variable of its own."
    fixes = "safe, unsafe"
    triggers = ("DataParallel", "DistributedDataParallel")
    signatures = (Signature(r"'(Distributed)?DataParallel' object has no attribute '\w+'"),)

    def finish(self) -> None:
        self._raising: dict[tuple[cst.CSTNode, Object], Guard] = {}
        built = self.model.calls(DATA_PARALLEL, DDP)
        for event in self.model.events[built[0].index :] if built else ():
            if type(event) is Read:
                self._check_read(event, event.owner)
            elif type(event) is Store and event.owner and type(event.node) is cst.Attribute:
                for _, wrapper in objects(event.owner, event.guard, "wrapper"):
                    self._check_write(event, wrapper)

    def _check_read(self, read: Read, wrapper: Object) -> None:
        name = read.name
        if _is_own(wrapper, name) or not _HANDLERS.isdisjoint(read.context.catches):
            return
        is_set = any(
            store.owner and store.statement is not read.statement and wrapper in _owners(store)
            for store in self.model.stores(name)
        )
        is_registered = any(use.name[1:].startswith(_REGISTERS) for use in wrapper.uses)
        is_set |= name in wrapper.attrs and not self.model.stores(name)
        if not (is_set or is_registered) and meets_wrapper(self.model, wrapper, read):
            self._raising[read.statement, wrapper] = read.guard
            self.report(
                read,
                f"The {wrapper_name(wrapper)} wrapper has no attribute `{name}`, so this raises "
                "AttributeError wherever the model is wrapped.",
                related=[(wrapper.built, "wrapped here")],
                fix=codemod.safe("Use the wrapped model", self._edit(read, wrapper)),
                group=str(wrapper.built and wrapper.built.span),
            )

    def _check_write(self, store: Store, wrapper: Object) -> None:
        name = store.name
        if _is_own(wrapper, name) or store.previous is not None:
            return
        meant = [inner for inner in wrapped(wrapper) if self._has(inner, store)]
        # A value that is set on both, or that the model already has, is a copy for the wrapper.
        if not meant or any(inner.attrs.get(name) is store.value for inner in meant):
            return
        since = wrapper.built.index if wrapper.built else 0
        if any(
            other.index > since and not set(meant).isdisjoint(_owners(other))
            for other in self.model.stores(name)
            if other.node is not store.node and other.context.callers == store.context.callers
        ):
            return
        if meets_wrapper(self.model, wrapper, store):
            # Repairing only the read in `model.x = f(model.x)` would turn a crash into silence.
            raises = self._raising.get((store.statement, wrapper), NEVER)
            never_ran = (store.guard & wrapper.born).implies(raises)
            make = codemod.safe if never_ran else codemod.unsafe
            self.report(
                store,
                f"This sets `{name}` on the {wrapper_name(wrapper)} wrapper, so wherever the model "
                "is wrapped it silently keeps its old value.",
                related=[(wrapper.built, "wrapped here")],
                fix=make("Set it on the wrapped model", self._edit(store, wrapper)),
            )

    def _has(self, inner: Object, store: Store) -> bool:
        if inner.cls is None and made_by(inner).startswith(("torchvision.", "timm.")):
            return store.name in _USUAL_HEADS
        if inner.cls is None or not any(_is_used(cls, store.name) for cls in inner.cls.lineage):
            return False
        return inner.cls.defines(store.name) or store.name in self.model.attributes(inner, store)

    def _edit(self, use: Event, wrapper: Object) -> Edit | None:
        if type(use.node) is not cst.Attribute:
            return None
        code = unwrapping(self.model, wrapper, use, use.node.value)
        is_in_text = any(type(node) is cst.FormattedString for node in use.place.ancestors())
        if code and is_in_text and '"' in code:
            code = _requoted(code, use)
        return (
            codemod.replace(use.place.at(use.node.value), codemod.expression(code))
            if code
            else None
        )


def _requoted(code: str, use: Event) -> str | None:
    """Before Python 3.12 a field of an f-string cannot hold that string's own quote."""
    quotes = {node.end[0] for node in use.place.ancestors() if type(node) is cst.FormattedString}
    return code if '"' not in quotes else None if "'" in quotes else code.replace('"', "'")


def _is_used(cls: Class, name: str) -> bool:
    """A value that the model only stores may be meant for whoever reads the wrapper."""
    if cls.piece is None:
        return name in cls.words
    return any(name in member.words for member in cls.piece.members if member.name != "__init__")


def _owners(store: Store) -> list[Object]:
    return [owner for _, owner in objects(store.owner, store.guard)] if store.owner else []


def _is_own(wrapper: Object, name: str) -> bool:
    members, cls = MEMBERS.get(made_by(wrapper)), wrapper.cls
    if cls and (not cls.complete or any(map(cls.mentions, (name, "__getattr__", "setattr")))):
        return True
    is_private = name.startswith("_") and not any(
        inner.cls and inner.cls.defines(name) and not name.endswith("__")
        for inner in wrapped(wrapper)
    )
    return members is None or name in members or name.startswith(_REGISTERS) or is_private
