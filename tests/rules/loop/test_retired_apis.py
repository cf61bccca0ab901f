"""Every entry of removed-torch-api's table, against PyTorch itself."""

import contextlib
import pkgutil
import warnings

import pytest

from gpulint_rules.loop.retired_apis import (
    FUNCTIONS,
    IMPORTS,
    KEYWORDS,
    SIX_MEMBERS,
    TENSOR_METHODS,
)
from tests.support.project import applicability

pytestmark = pytest.mark.torch
RULE = "removed-torch-api"

_CURRENT = {"requirements.txt": "torch>=2.13\n"}
_HEADER = """\
import torch
import torch.distributed.checkpoint
import torch.utils.checkpoint

A = torch.tensor([[2.0, 1.0], [9.0, 2.0]], requires_grad=True)
SGD = torch.optim.SGD([A], lr=0.1)
"""
_ARGUMENTS = {
    "autocast": "False",
    "GradScaler": "4.0, enabled=True",
    "custom_fwd": "lambda ctx, x: 2 * x",
    "custom_bwd": "lambda ctx, x: 2 * x",
    "set_autocast_gpu_dtype": "torch.float16",
    "set_autocast_cpu_dtype": "torch.bfloat16",
    "set_autocast_cpu_enabled": "False",
    "set_device_idx": "-1",
    "set_deterministic": "False",
    "set_default_tensor_type": "'torch.FloatTensor'",
    "save_state_dict": "{}, torch.distributed.checkpoint.FileSystemWriter('saved'), no_dist=True",
    "load_state_dict": "{}, torch.distributed.checkpoint.FileSystemReader('saved'), no_dist=True",
    "checkpoint": "torch.sin, A",
    "checkpoint_sequential": "[torch.sin, torch.cos], 2, A",
    "Variable": "A, volatile=True",
    "symeig": "A, True",
    "solve": "A, A",
    "lstsq": "A, A",
    "eig": "A",
    "fft": "A, 1",
    "matrix_rank": "A",
}
# What the removed functions gave for these arguments; symeig read the upper triangle.
_KNOWN = {
    "symeig": ("result.eigenvalues.tolist()", [1.0, 3.0]),
    "matrix_rank": ("result.item()", 2),
    "set_deterministic": ("result", None),
    "is_deterministic": ("result", False),
}


def for_each(apis):
    return pytest.mark.parametrize("api", list(apis), ids=lambda api: api.path)


@pytest.fixture
def torch(tmp_path, monkeypatch):
    import torch

    monkeypatch.chdir(tmp_path)
    always = torch.is_warn_always_enabled()
    torch.set_warn_always(True)
    yield torch
    torch.set_warn_always(always)


def program(api):
    arguments = "SGD, verbose=False" if api.keyword == "verbose" else _ARGUMENTS.get(api.word, "")
    return f"{_HEADER}result = {api.path}({arguments})\n"


def run(text):
    """The program's variables, its error, and its warnings about the API."""
    variables, error = {}, None
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            exec(text, variables)
            if isinstance(variables["result"], contextlib.AbstractContextManager):
                with variables["result"]:
                    pass
        except BaseException as raised:  # The distributed checkpoint's errors are no Exceptions.
            error = raised
    words = ("deprecated", "renamed", "removed", "now calls", "instead", "use_reentrant")
    texts = [str(warning.message) for warning in caught]
    return variables, error, [text for text in texts if any(word in text for word in words)]


def comparable(value):
    """Results as plain data. A decorated function is compared by what it computes."""
    if hasattr(value, "tolist"):
        return value.tolist()
    if hasattr(value, "__wrapped__"):
        context = type("Context", (), {"_fwd_used_autocast": False, "_dtype": None})()
        return value(context, 3), vars(context)
    return vars(value) if hasattr(value, "__dict__") else value


@for_each((*FUNCTIONS, *KEYWORDS))
def test_entry_is_true_and_reported(api, torch, lay_out):
    _, error, warned = run(program(api))
    if not api.removed:
        assert warned
    elif api.keyword == "volatile":
        assert "volatile was removed" in warned[0]
    else:
        log = f"{api.path}(A)\n{type(error).__name__}: {error}"
        assert RULE in lay_out({}).run("--diagnose", "-", stdin=log.encode()).out, log
    [finding] = lay_out({"train.py": program(api)}).findings(RULE)
    assert finding["level"] == ("error" if api.removed else "note")


@for_each(api for api in FUNCTIONS if api.instead.startswith("torch."))
def test_replacement_exists(api, torch):
    assert callable(pkgutil.resolve_name(api.instead.split()[0].rstrip(",")))


@for_each(
    api
    for api in (*FUNCTIONS, *KEYWORDS)
    if api.rewrite and api.rewrite not in ("solve", "drop")  # Those have cases of their own.
)
def test_safe_replacement_gives_the_same(api, torch, lay_out):
    project = lay_out({"train.py": program(api), **_CURRENT})
    assert [applicability(finding) for finding in project.findings(RULE)] == ["safe"]
    assert project.fix(RULE, unsafe=False) == []
    new, new_error, warned = run(project.texts()["train.py"])
    assert warned == []
    if api.removed:
        code, expected = _KNOWN[api.word]
        assert eval(code, new) == pytest.approx(expected)
        return
    old, old_error, _ = run(program(api))
    assert repr(new_error) == repr(old_error)  # Some need a GPU, and then fail alike.
    assert comparable(new.get("result")) == comparable(old.get("result"))


def test_autocast_keeps_its_type_inside_another_block(torch, lay_out):
    text = (
        "import torch\n"
        "with torch.amp.autocast('cpu', dtype=torch.float16), torch.cpu.amp.autocast():\n"
        "    result = (torch.ones(2, 2) @ torch.ones(2, 2)).dtype\n"
    )
    project = lay_out({"train.py": text, **_CURRENT})
    assert project.fix(RULE, unsafe=False) == []
    fixed = project.texts()["train.py"]
    assert run(fixed)[0]["result"] == run(text)[0]["result"] == torch.bfloat16


@for_each(IMPORTS)
def test_import_fails_and_is_reported(api, torch, lay_out):
    text = "from {} import {}\n".format(*api.path.rsplit(".", 1))
    with pytest.raises(ImportError) as raised:
        exec(text, {})
    assert RULE in lay_out({}).run("--diagnose", "-", stdin=str(raised.value).encode()).out
    assert len(lay_out({"train.py": text}).findings(RULE)) == 1


@pytest.mark.parametrize("name", TENSOR_METHODS)
def test_tensor_method_fails_and_is_reported(name, torch, lay_out):
    text = f"{_HEADER}result = A.{name}({'A' * (name in ('solve', 'lstsq'))})\n"
    assert "now removed" in (error := str(run(text)[1])) or f"no attribute '{name}'" in error
    assert len(lay_out({"train.py": text}).findings(RULE)) == 1


@pytest.mark.parametrize("name", SIX_MEMBERS)
def test_member_of_six_is_replaced(name, torch, lay_out):
    checks = {
        "inf": "inf == torch.inf",
        "nan": "nan != nan",
        "container_abcs": "isinstance({}, container_abcs.Mapping)",
        "queue": "queue.Queue().empty()",
        "string_classes": "isinstance('', string_classes) and isinstance(b'', string_classes)",
        "int_classes": "isinstance(1, int_classes)",
    }
    text = f"import torch\nfrom torch._six import {name}\nresult = {checks[name]}\n"
    project = lay_out({"train.py": text})
    assert project.fix(RULE, unsafe=False) == []
    assert run(project.texts()["train.py"])[0]["result"] is True
