import re

import libcst as cst

from gpulint.analysis.choices import objects
from gpulint.analysis.events import Call, Event, Mention
from gpulint.analysis.interpreter.operators import truth
from gpulint.analysis.questions.requirements import oldest_declared
from gpulint.analysis.questions.versions import is_attempt, is_fallback
from gpulint.analysis.triggers import Phrase
from gpulint.analysis.values import MISSING, NONE, Object, Seq
from gpulint.findings import Fix, Level
from gpulint.ruleset import codemod
from gpulint.ruleset.names import is_given_by_caller, is_rebound
from gpulint.ruleset.rule import Rule
from gpulint.ruleset.signature import Signature
from gpulint.syntax.tree import Place
from gpulint.syntax.walk import dotted_name, walk
from gpulint_rules.loop.retired_apis import (
    FUNCTIONS,
    IMPORTS,
    ITERATOR_NEXT,
    KEYWORDS,
    TENSOR_METHODS,
    VOLATILE,
    Retired,
)
from gpulint_rules.loop.retired_fixes import call_fix, six_fix

_BY_PATH = {api.path: api for api in (*FUNCTIONS, *KEYWORDS)}
_NOT_BEFORE = (r"\w", r"linalg\.", r"fft\.", r"torch\.amp\.", r"torch\.(?=autocast)", "def ")
_GONE = "|".join(api.word for api in (*FUNCTIONS, *IMPORTS) if api.removed)
_OLDEST_IF_UNSTATED = (1, 11)
"""The first release for Python 3.10."""


def _trigger(api: Retired) -> str | Phrase:
    if api.removed and api.keyword:
        return Phrase(api.word, rf"\b{api.keyword}\b")
    if api.keyword:
        is_absent = rf"(?!(?:[^()]|\([^()]*\))*{api.keyword})"
        return Phrase(api.word, rf"checkpoint\.{api.word}\s*\({is_absent}")
    if api in IMPORTS:
        return Phrase(api.word, rf"torch[\w.]*(\.|\s+import\b[\w\s,(]*){api.word}\b")
    if api.word.endswith("_state_dict"):  # every model has a method of this name
        return Phrase(api.word, rf"checkpoint[\w.]*\.{api.word}\s*\(")
    is_old = "".join(f"(?<!{before}{api.word})" for before in _NOT_BEFORE)
    return api.word if "custom" in api.word else Phrase(api.word, rf"{api.word}{is_old}\s*\(")


class RemovedTorchApi(Rule):
    """PyTorch has removed this API, or deprecated this device, AMP or checkpoint API.

    ## Why

    A removed API is an error, because the program stops there on a current PyTorch. Such are the
    old linear algebra and Fourier functions (`solve`, `symeig`, `eig`, `lstsq`, `matrix_rank`,
    `rfft`), modules such as `torch._six`, `.next()` on a loader's iterator, and a scheduler's
    `verbose`. `Variable(volatile=True)` still runs, but builds the graph that it was to prevent.

    A deprecated API is a note: `torch.cuda.amp`, `memory_cached`, `set_default_tensor_type`,
    `checkpoint` without `use_reentrant`, and their kin. Fallbacks for old releases are left alone:
    code in an exception handler, or behind `hasattr` or a test of the version.

    ## Bad

    ```python
    import torch

    values, vectors = torch.symeig(torch.eye(3), eigenvectors=True)
    ```

    ## Good

    ```python
    import torch

    values, vectors = torch.linalg.eigh(torch.eye(3), UPLO="U")
    ```

    ## Fix

    Safe where the replacement gives the same result. `autocast` is given its old default type,
    since the new class would inherit that of an enclosing block. Imports stay, as other modules
    may rely on them. A fix is unsafe if pyproject.toml, setup.py, setup.cfg, a requirements file or
    a conda environment allows a PyTorch that lacks the replacement. If none of those states a
    release, any that a README, INSTALL or Dockerfile names counts, also under `docs`. A project
    that names none may run on 1.11, so state `torch>=2.4` to make the `torch.amp` fixes safe.
    `torch.solve` has an unsafe fix, because its successor broadcasts differently. `volatile` is
    dropped only where autograd is already off.

    ## Evidence

    The tests check every entry, and the result of every safe replacement, against PyTorch 2.13 on
    the CPU. What a removed function returned is taken from PyTorch's error texts. The release that
    brought each replacement is model-labelled, and was not checked on old releases.
    """

    code = "GPU606"
    name = "removed-torch-api"
    level = "error"
    advice = "Use the API that replaced it."
    fixes = "safe, unsafe"
    triggers = (*map(_trigger, (*FUNCTIONS, *KEYWORDS, *IMPORTS)), Phrase("next", r"\.next\(\s*\)"))
    signatures = (
        Signature(r"This function was deprecated since version 1\.9 and is now removed"),
        Signature(rf"module 'torch[\w.]*' has no attribute '(?:{_GONE})'"),
        Signature(rf"No module named 'torch[\w.]*\.(?:{_GONE})'"),
        Signature(rf"cannot import name '(?:{_GONE})' from 'torch|from 'torch\._six'"),
        Signature(r"'module' object is not callable", frames=("torch.fft(",)),
        Signature(r"'Tensor' object has no attribute 'i?r?fft'|torch\.utils\.ffi is deprecated"),
        Signature(r"DataLoaderIter' object has no attribute 'next'"),
        Signature(
            r"(?:LR|Plateau|Restarts)\.__init__\(\) got an unexpected keyword argument 'verbose'"
        ),
    )

    def finish(self) -> None:
        for piece in self.model.outline.pieces:
            if piece.kind == "import" and any(_imported(name.dotted) for name in piece.imports):
                self._check_imports(Place(piece.tree, piece.tree.root))
        for mention in self.model.named(Mention, "<mention>"):
            is_import = isinstance(mention.node, cst.ImportAlias)
            api = _imported(mention.dotted) if is_import else _mentioned(mention.dotted)
            if api and _is_reached(mention, api):
                self._report(mention.place, api, _fix(mention.place, api))
        for call in self.model.calls(*_BY_PATH):
            self._check_call(call, _BY_PATH[call.name])
        for call in self.model.calls(*(f".{name}" for name in TENSOR_METHODS)):
            api = _BY_PATH[f"torch{call.name}"]
            # Other libraries have the other names too.
            kinds = ("tensor", "") if api.word == "symeig" else ("tensor",)
            is_tensor = type(call.callee) is Object and (call.receiver or NONE).kind in kinds
            if is_tensor and _is_reached(call, api):
                self._report(call.place, api._replace(path=f"Tensor{call.name}"), None)
        for call in self.model.calls(".next"):
            if _iterates_loader(call) and _is_reached(call, ITERATOR_NEXT):
                self._report(call.place, ITERATOR_NEXT, self._next_fix(call))

    def _check_imports(self, line: Place) -> None:
        nodes = list(walk(line.node))
        modules = [
            dotted_name(x.module) for x in nodes if isinstance(x, cst.ImportFrom) and x.module
        ]
        for node in nodes:
            name = dotted_name(node.name) if isinstance(node, cst.ImportAlias) else ""
            if isinstance(node, cst.ImportFrom) and isinstance(node.names, cst.ImportStar):
                name = "*"
            if name and (api := _imported(".".join((*modules, name)))):
                self._report(line.at(node), api, _fix(line.at(node), api))

    def _check_call(self, call: Call, api: Retired) -> None:
        level: Level | None = None
        has_fix = isinstance(call.node, cst.Call) and call.instance is None
        if api is VOLATILE:
            wanted = call.guard & truth(call.given(2, api.keyword))
            if not wanted:
                return
            is_off = not any(x.guard & truth(x.grad) for x in self.model.at(call.node, Call))
            level = "note" if is_off else None
            has_fix &= is_off and any(isinstance(x, cst.With) for x in call.place.ancestors())
        elif api.keyword:
            position = 3 if api.word == "checkpoint_sequential" else None
            is_given = call.given(position, api.keyword) is not MISSING
            if is_given != api.removed or (call.more_keywords and not is_given):
                return
        if api.word == "GradScaler":
            # The new class is the old one's base, so a test for the old one would turn false.
            has_fix &= not re.search(r"isinstance\(.*GradScaler", call.tree.source.text)
        if _is_reached(call, api):
            self._report(call.place, api, call_fix(call.place, api) if has_fix else None, level)

    def _next_fix(self, call: Call) -> Fix | None:
        """`next()` works on whatever `iter()` gave; a caller might pass a prefetcher instead."""
        callee = getattr(call.node, "func", None)
        if not isinstance(callee, cst.Attribute) or is_rebound(call.place, "next"):
            return None
        iterator = callee.value
        name = dotted_name(iterator).rpartition(".")[2]
        stores = [store for store in self.model.stores(name) if store.path == call.path]
        values = (
            [getattr(store.statement, "value", None) for store in stores] if name else [iterator]
        )
        is_sure = bool(values) and all(
            dotted_name(getattr(x, "func", callee)) == "iter" for x in values
        )
        if isinstance(iterator, cst.Name) and is_given_by_caller(call.place.at(iterator)):
            is_sure = False
        edit = codemod.replace(call.place, cst.Call(cst.Name("next"), [cst.Arg(iterator)]))
        return (codemod.safe if is_sure else codemod.unsafe)("Use next()", edit)

    def _report(self, at: Place, api: Retired, fix: Fix | None, level: Level | None = None) -> None:
        advice = f"Use {api.instead}" + (f' with the device "{api.device}".' if api.device else ".")
        oldest = oldest_declared(self.project, at.source.path, "torch", "pytorch")
        if (oldest or _OLDEST_IF_UNSTATED) < api.needs:
            project = "allows older ones" if oldest else "states no release"
            advice += " That needs PyTorch {}.{}, and the project {}.".format(*api.needs, project)
            fix = fix and fix._replace(applicability="unsafe")
        level = level or ("error" if api.removed else "note")
        self.report(at, _message(api), advice=advice, fix=fix, level=level, group=api.path)


def _message(api: Retired) -> str:
    if api is VOLATILE:
        return "volatile was removed and has no effect, so it does not stop autograd's graph."
    if api.removed:
        what = f"{api.word}'s {api.keyword}" if api.keyword else api.path
        return f"PyTorch removed {what}, so this raises on every current release."
    what = f"{api.word} without {api.keyword}" if api.keyword else api.path
    return f"{what} is deprecated: PyTorch warns, and a later release may raise."


def _imported(dotted: str) -> Retired | None:
    """Importing a function that is only deprecated is harmless, and `torch.fft` is a module now."""
    api = _BY_PATH.get(dotted)
    is_gone = api and api.removed and not api.keyword and api.word != "fft"
    return api if is_gone else _within_removed(dotted)


def _mentioned(dotted: str) -> Retired | None:
    api = _BY_PATH.get(dotted)
    return api if api and not api.keyword else _within_removed(dotted)


def _within_removed(dotted: str) -> Retired | None:
    paths = IMPORTS if dotted.startswith("torch.") else ()
    return next((api for api in paths if f"{dotted}.".startswith(f"{api.path}.")), None)


def _fix(place: Place, api: Retired) -> Fix | None:
    if api.word == "_six" and isinstance(place.node, (cst.ImportAlias, cst.Attribute)):
        return six_fix(place)
    is_decorator = api in FUNCTIONS and isinstance(place.node, cst.BaseExpression)
    return call_fix(place, api) if is_decorator else None


def _is_reached(event: Event, api: Retired) -> bool:
    """Whether a current PyTorch gets here, and nothing is ready for its failure."""
    successor = api.instead.partition(" ")[0].rstrip(",")
    return not is_fallback(event, successor) and not (api.removed and is_attempt(event))


def _iterates_loader(call: Call) -> bool:
    iterator = call.receiver
    batches = iterator.contents if type(iterator) is Seq and iterator.kind == "iterator" else []
    return any(
        type(batch.owner) is Object and batch.owner.kind == "loader"
        for value in batches
        for _, batch in objects(value)
    )
