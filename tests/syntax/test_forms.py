import pytest

from tests.support.snippets import CALLED, UNCALLED, found

VALID = [
    "(x): int = 1",
    "class A:\n    (x): int = 1\nA().x",
    "\\\nx = 1",
    "x = 1\n\\\n",
    "if a:\n    b = 1\n\\\n    c = 1",
    "if a:\n    \\\n  b = 1\n    c = 1",
    'match a:\n    case [1, *r] if r: pass\n    case {"a": b} | A(b): pass',
    "match = type = lazy = else_ = import_x = 1",
    "async def f():\n    async with a as b: yield [await j async for j in b]\nf()",
    "if (n := 1): print(n); n += 1;",
    "type X[T] = list[T]\ndef f[T: int, *Ts, **P](x: T = 1): pass\nclass A[T = int]: pass\nf(A())",
    'x = f"{d["("]} {x:{"["}>3} {{"',
    'x = f"{d["#"] # it\'s (\n}" + rf\'\\{f"{"("}"}\'',
    'x = f"""{"""("""}""" if "{" else f"{y:\'^9}{{"',
    'x = f"{a["`"]} {b["007"]} {c["`"]}"',
    'print if 1.05 else t"{a}" * 00 * 1e-05',
    "lazy import json\nlazy from a import b",
    "try: pass\nexcept A, B: pass",
    "try: pass\nexcept* A : pass",
    "@a[1].b\n# why\n\n@(lambda f: f)\nclass A: x = 1; y = 2\nA()",
    "\f\nif a:\n\f    b = '\u2028\f'\n  \f    c = 1",
    "from . import (a,\n b as c,)\nfrom...x import*",
]
PYTHON_2 = [
    'if a: print"x"',
    "x = 1; print x",
    "exec code",
    "x = 0777",
    "x = 0xFFL",
    "a <> b",
    "x = `a`",
    'x = ur"a"',
    'raise Error, "a"',
    "def f(a, (b, c)): pass",
    "f = lambda (a, b): a",
    "try: pass\nexcept Error, e:\n    print e",
]
BROKEN = {
    "x = 1.05 +": "syntax",
    "```python": "syntax",
    "x = (": "never closed",
    'x = """': "unterminated",
    'x = f"{a}': "unterminated",
    "# \0": "NUL",
    "  x = 1": "indent",
    "x.cuda(async=True)": "since Python 3.7",
}


@pytest.mark.parametrize("code", VALID)
def test_what_follows_rare_python_is_found_and_fixed(lay_out, code):
    project, row = lay_out({"a.py": f"{code}\n{UNCALLED}"}), code.count("\n") + 3
    assert found(project) == [f"a.py:{row} GPU206"]
    assert found(project, "--fix") == []
    assert project.texts() == {"a.py": f"{code}\n{CALLED}"}


@pytest.mark.parametrize("code", PYTHON_2)
def test_python_2_is_named_once(lay_out, code):
    (finding,) = lay_out({"a.py": f"{UNCALLED}{code}\n{code}\n"}).check()
    assert "it is Python 2" in finding["message"]
    assert finding["location"]["row"] == code.count("\n") + 4


@pytest.mark.parametrize(("code", "cause"), BROKEN.items())
def test_an_error_is_not_blamed_on_newer_syntax_before_it(lay_out, code, cause):
    (finding,) = lay_out({"a.py": f'x = t"{{a}}"\ny = 1\n{code}\n'}).check()
    assert (finding["code"], finding["location"]["row"]) == ("GPU001", 3)
    assert cause in finding["message"]


@pytest.mark.parametrize("text", ["", "\n", "#", "\ufeff", "\f", "# torch\n  "])
def test_a_file_without_code_is_clean(lay_out, text):
    assert lay_out({"a.py": text}).check() == []


@pytest.mark.parametrize(
    "flaw",
    [
        "    def unused(self):\n        return 1 +\n",
        "  def misplaced(self): pass\n",
        "else: pass\n",
    ],
)
def test_an_error_beside_code_that_was_parsed_is_still_reported(lay_out, flaw):
    text = "import torch\nclass A:\n    def used(self):\n        torch.cuda.set_device(1)\n"
    assert found(lay_out({"a.py": f"{text}A().used()\n"})) == ["a.py:4 GPU201"]
    (finding,) = lay_out({"a.py": f"{text}{flaw}A().used()\n"}).check()
    assert finding["code"] == "GPU001"
    assert finding["location"]["row"] == 4 + flaw.count("\n")


def test_a_fix_beside_a_bracketed_target_is_in_its_place(lay_out):
    text = "import torch\n(ready): bool = bool(torch.cuda.is_available%s)\n"
    project = lay_out({"a.py": text % ""})
    assert found(project, "--fix") == []
    assert project.texts() == {"a.py": text % "()"}
