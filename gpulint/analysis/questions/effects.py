"""What a stretch of a program does to the world outside its variables."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from gpulint.analysis.choices import constants
from gpulint.analysis.definitions import Module
from gpulint.analysis.events import Call, Event, Iteration, Store
from gpulint.analysis.libraries.tables import kind_of, made_by
from gpulint.analysis.questions.devices import creates_context
from gpulint.analysis.values import CLOCK, OPAQUE, RANDOM, Object, Ref, Value
from gpulint.syntax.usage import CHANGING_METHODS

_PRINTS = re.compile(
    r"builtins\.print|pprint\.pprint|sys\.std(out|err)\.\w+|tqdm\.tqdm\.write|rich\.print"
    r"|(logging|loguru\.logger|)\.(debug|info|warning|error|critical|exception)"
)
_WRITES = re.compile(
    r"torch\.save|numpy\.save\w*|(json|pickle|yaml|joblib)\.dump|shutil\.(copy\w*|move|rmtree)"
    r"|os\.(mkdir|makedirs|remove|unlink|rename|system|chdir)|subprocess\.\w+|cv2\.im(write|show)"
    r"|matplotlib\.pyplot\.\w+|wandb\.\w+|[\w.]*SummaryWriter|logging\.FileHandler"
    r"|\.(write|writelines|write_text|write_bytes|mkdir|unlink|to_csv|save|savefig)"
)
_OPENS = ("builtins.open", "io.open", "codecs.open", "gzip.open")
_BUFFERS = ("io.StringIO", "io.BytesIO")
_UNREPEATABLE = re.compile(
    r"builtins\.input|os\.(getpid|urandom)|(tempfile|uuid|secrets)\.\w+|\.share_memory_?"
    r"|multiprocessing\.(\w*Queue|\w*Value|\w*Array|R?Lock|\w*Semaphore|Event|Barrier|Pipe)"
)
GENERATORS = (
    *("numpy.random.default_rng", "numpy.random.RandomState", "numpy.random.Generator"),
    *("random.Random", "torch.Generator"),
)
_SEEDS = {
    "random.seed": {"random"},
    "numpy.random.seed": {"numpy"},
    "torch.manual_seed": {"torch"},
    "torch.random.manual_seed": {"torch"},
}
_ALL_LIBRARIES = frozenset({"random", "numpy", "torch"})
_SEEDS_ALL = ("seed_everything", "set_seed")
_DRAWS_FROM_TORCH = re.compile(
    r"torch\.(rand\w*|normal|bernoulli|multinomial|nn\.init\.\w+|utils\.data\.random_split)"
    r"|\.(uniform|normal|random|bernoulli)_"
)
_CONFIGURES = re.compile(
    r"sys\.(path\.\w+|setrecursionlimit)|warnings\.(filterwarnings|simplefilter)|matplotlib\.use"
    r"|torch\.set_default_dtype|multiprocessing\.set_sharing_strategy|numpy\.seterr"
    r"|cv2\.(setNumThreads|ocl\.setUseOpenCL)|torchvision\.set_\w+_backend|\w+\.register_\w+_opener"
)
_PARENT_ONLY_SETTINGS = ("torch.backends", "torch.cuda", "os.environ", "sys.std", "matplotlib")


@dataclass
class Effects:
    """draws, seeds: the libraries whose global random state is surely used, or set.

    may_draw: something unseen runs. unrepeatable: another process would get other values.
    configures: it changes a library's settings. changes: objects, each with the attribute
    that is assigned, or "". touches: objects that unseen code may change.
    """

    prints: list[Call] = field(default_factory=list)
    writes: list[Call] = field(default_factory=list)
    cuda: list[Call] = field(default_factory=list)
    draws: set[str] = field(default_factory=set)
    seeds: set[str] = field(default_factory=set)
    may_draw: bool = False
    unrepeatable: bool = False
    configures: bool = False
    changes: list[tuple[Value, str]] = field(default_factory=list)
    touches: list[Value] = field(default_factory=list)

    @property
    def is_visible(self) -> bool:
        return bool(self.prints or self.writes or self.cuda)

    @property
    def may_change(self) -> bool:
        return bool(self.changes or self.touches)

    @property
    def is_random(self) -> bool:
        return bool(self.draws or self.seeds or self.may_draw)


def effects_of(events: Iterable[Event]) -> Effects:
    effects = Effects()
    for event in events:
        if type(event) is Call:
            _add_output(effects, event)
            _add_randomness(effects, event)
            _add_changes(effects, event)
        elif type(event) is Iteration:
            effects.draws.add("torch")  # a loader draws the seed of its workers
        elif type(event) is Store and type(event.owner) is Ref:
            effects.configures |= not event.owner.name.startswith(_PARENT_ONLY_SETTINGS)
        elif type(event) is Store and (owner := event.owner or event.previous):
            effects.changes.append((owner, event.name if event.owner else ""))
            effects.configures |= type(owner) is Module
    return effects


def _add_output(effects: Effects, call: Call) -> None:
    modes = constants(call.argument(1, "mode")) if call.name in _OPENS else ()
    if creates_context(call):
        effects.cuda.append(call)
    elif call.followed:
        return
    elif buffers := [v for v in (call.receiver, *call.inputs) if v and made_by(v) in _BUFFERS]:
        effects.changes += [(buffer, "") for buffer in buffers if call.is_discarded]
    elif _PRINTS.fullmatch(call.name):
        effects.prints.append(call)
    elif _WRITES.fullmatch(call.name) or any(set(str(m.value)) & set("wax") for _, m in modes):
        effects.writes.append(call)
    effects.configures |= bool(_CONFIGURES.fullmatch(call.name))


def _add_randomness(effects: Effects, call: Call) -> None:
    name = call.name
    if name in _SEEDS or (name.endswith(_SEEDS_ALL) and not call.followed):
        is_fixed = any(getattr(seed, "value", 0) is not None for seed in call.inputs)
        effects.seeds |= _SEEDS.get(name, _ALL_LIBRARIES) if is_fixed else set()
    elif name in GENERATORS:
        effects.unrepeatable |= not call.inputs and name != "torch.Generator"
    elif _UNREPEATABLE.fullmatch(name) or (call.result.traits & CLOCK and not call.inputs):
        effects.unrepeatable = True
    elif name.startswith(("random.", "numpy.random.")):
        effects.draws.add(name.partition(".")[0])
    elif name.endswith(".train_test_split") and "random_state" not in call.keywords:
        effects.draws.add("numpy")
    elif _DRAWS_FROM_TORCH.fullmatch(name) or (kind_of(name) == "module" and call.inputs):
        effects.draws |= set() if "generator" in call.keywords else {"torch"}
    elif not call.followed and (name == ".__call__" or _is_unseen(call)):
        effects.may_draw = True


def _is_unseen(call: Call) -> bool:
    return bool(call.result.traits & OPAQUE) and getattr(call.result, "call", None) is call


def _add_changes(effects: Effects, call: Call) -> None:
    method, receiver = call.name.rpartition(".")[2], call.receiver
    if call.followed or _PRINTS.fullmatch(call.name):
        return
    in_place = method in CHANGING_METHODS or (method.endswith("_") and method[-2:] != "__")
    if receiver is not None and (in_place or made_by(receiver) in GENERATORS):
        effects.changes.append((receiver, ""))
    elif receiver is None and (in_place or method in ("next", "setattr")):
        effects.changes += [(value, "") for value in call.args[:1]]
    elif call.is_discarded or type(call.callee) not in (Ref, Object):
        effects.touches += [*call.inputs, *([receiver] if receiver else [])]
    effects.changes += [
        (v, "") for v in call.inputs if v.traits & RANDOM and made_by(v) in GENERATORS
    ]
