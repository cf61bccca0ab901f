"""LibCST is imported once a process, so each way to import it gets its own."""

import subprocess
import sys

import pytest

QUICKLY = "from gpulint.syntax.loading import load_libcst; load_libcst()\n"
DESCRIBE_CLASSES = """
import dataclasses, libcst as cst
for name, cls in sorted(vars(cst).items()):
    if isinstance(cls, type) and dataclasses.is_dataclass(cls):
        methods = [getattr(cls, f"__{x}__").__qualname__ for x in ("repr", "eq", "hash")]
        print(name, [field.name for field in dataclasses.fields(cls)], cls.__match_args__, methods)
print(dataclasses.dataclass.__module__)
"""
BUILD_NODES = """
import dataclasses, pickle, libcst as cst

class Private(cst.Name):
    def __init__(self, value):
        super().__init__("_" + value)

@dataclasses.dataclass(frozen=True)
class Tagged(cst.Integer):
    tag: str = "tag"

call = cst.Call(Private("f"), [cst.Arg(Tagged("1"), keyword=cst.Name("x"))])
module = cst.parse_module("async def f(a, *, b=1):\\n    return [x async for x in a if b]\\n")
print(call, module.deep_clone().code, pickle.loads(pickle.dumps(module)).deep_equals(module))
for mistake in ("cst.Float('x')", "cst.Yield(nothing=1)", "cst.Await()", "call.func = None"):
    try:
        exec(mistake)
    except Exception as error:
        print(type(error), error)
"""


def printed_by(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True)


@pytest.mark.parametrize(
    ("code", "sign"),
    [(DESCRIBE_CLASSES, "Name ['value', 'lpar', 'rpar']"), (BUILD_NODES, "FrozenInstanceError")],
    ids=["classes", "nodes"],
)
def test_other_users_of_libcst_see_no_difference(code, sign):
    plain = printed_by(code)
    assert sign in plain
    assert printed_by(QUICKLY + code) == plain


def test_no_constructor_is_compiled_before_it_is_needed():
    code = "import libcst as cst; print(cst.Yield.__init__ is cst.Await.__init__)"
    assert printed_by(QUICKLY + code) == "True\n"
