"""A project's large package is followed only as far as the program can gain from it."""

import pytest

from gpulint.analysis.model import Model
from gpulint.analysis.packages import FRAMEWORK_MODULES
from gpulint.analysis.project import MAX_REACHED, Project
from gpulint.analysis.relevance import MAX_STARS
from gpulint.ruleset.dispatch import relevance_in
from gpulint.sources.files import Files
from tests.support.snippets import SET_DEVICE, found

STEPS = 6
DEEP = "import torch\n" + "".join(
    f"def step{n}(index):\n    torch.cuda.synchronize()\n    step{n + 1}(index)\n"
    for n in range(STEPS)
).replace("synchronize()\n", "synchronize()\n" + "    index = int(index)\n" * 12)
DEEP += f"def step{STEPS}(index):\n    torch.cuda.set_device(index)\n"
SELECTS = "import torch\nfrom kit.settings import GPU\n"
SELECTS += "if torch.cuda.is_available():\n    torch.cuda.set_device(GPU)\n"


def package(modules, folder="kit", size=FRAMEWORK_MODULES):
    texts = {"__init__.py": "", **{f"part{n}.py": "" for n in range(size)}, **modules}
    return {f"{folder}/{name}": text for name, text in texts.items()}


def followed(project, script):
    analysed = Project(Files(), str(project.folder))
    outline = analysed.outline(str(project.folder / script))
    model = Model(analysed, relevance_in(analysed), outline)
    return [call.name for call in model.calls(*model.names(r"step\d")) if call.followed]


@pytest.mark.parametrize(
    ("size", "script", "depth"),
    [
        (FRAMEWORK_MODULES, "examples/a/train.py", 2),
        (FRAMEWORK_MODULES, "tools/train.py", STEPS + 1),
        (FRAMEWORK_MODULES // 2, "examples/a/train.py", STEPS + 1),
    ],
    ids=["far script", "near script", "small package"],
)
def test_only_a_far_script_stops_early_in_a_large_package(lay_out, size, script, depth):
    start = "from kit.engine import step0\nstep0(1)\n"
    project = lay_out({**package({"engine.py": DEEP}, size=size), script: start})
    assert len(followed(project, script)) == depth


def test_packages_under_one_namespace_count_together(lay_out):
    engine = "from space.small import part0\n" + DEEP
    files = {**package({}, "space/large"), **package({"engine.py": engine}, "space/small", 2)}
    start = "from space.small.engine import step0\nstep0(1)\n"
    project = lay_out({**files, "examples/a/train.py": start})
    assert len(followed(project, "examples/a/train.py")) == 2


def test_a_near_script_finds_a_fault_deep_in_a_framework(lay_out):
    start = "from kit.engine import step0\nstep0(1)\n"
    project = lay_out({**package({"engine.py": DEEP}), "train.py": start, "examples/a/b.py": start})
    row = DEEP.count("\n")
    assert found(project) == found(project, "kit/engine.py") == [f"kit/engine.py:{row} GPU201"]


def test_an_example_still_sees_the_loader_that_a_framework_builds(lay_out):
    data = """import torch
class Batches(torch.utils.data.DataLoader):
    def __init__(self, data, **options):
        super().__init__(data, **options)
def batches(data, workers):
    return Batches(data, num_workers=workers)
"""
    start = "from kit.data import batches\nfor batch in batches(range(8), 2):\n    print(batch)\n"
    project = lay_out({**package({"data.py": data}), "examples/a/train.py": start})
    assert found(project) == ["examples/a/train.py:2 GPU101"]


@pytest.mark.parametrize(
    ("settings", "fires"),
    [
        ("GPU = 0\nif True:\n    GPU = 1\n", True),
        ("GPU = 1\nif True:\n    GPU = 0\n", False),
        ("GPU = 0\nif True:\n    GPU += 2\nif True:\n    GPU -= 1\n", True),
        ("IDS = [0]\nIDS.append(1)\nGPU = IDS[-1]\n", True),
        ("if True:\n    OTHER = GPU = 1\nGPU = 0\nGPU = GPU * OTHER\n", False),
        ("FIRST = 0\nif True:\n    GPU = FIRST\nFIRST = 1\n", False),
        ("GPU = 1\nif True:\n    GPU = 0\n" + "    OTHER = 0\n" * 400, False),
    ],
    ids=[
        "raised",
        "lowered",
        "in order",
        "changed in place",
        "rebound later",
        "read early",
        "too long to run",
    ],
)
def test_statements_that_wait_give_the_values_that_they_would_have(lay_out, settings, fires):
    project = lay_out({**package({"settings.py": settings}), "examples/a/train.py": SELECTS})
    assert found(project) == ["examples/a/train.py:4 GPU201"] * fires


def test_the_search_for_a_library_ends_in_a_project_without_end(lay_out):
    chain = {f"m{n}.py": f"import m{n + 1}\n" for n in range(MAX_REACHED + 10)}
    project = lay_out({**chain, f"m{MAX_REACHED + 10}.py": SET_DEVICE})
    analysed = Project(Files(), str(project.folder))
    first, late = (str(project.folder / name) for name in ("m0.py", "m100.py"))
    assert len(list(analysed.reachable(first))) == MAX_REACHED
    assert (analysed.reaches_too_many(first), analysed.reaches_too_many(late)) == (True, False)
    assert found(project) == [f"m{MAX_REACHED + 10}.py:2 GPU201"]


@pytest.mark.parametrize(("size", "fires"), [(FRAMEWORK_MODULES, False), (2, True)])
def test_a_frameworks_own_fallback_is_not_the_scripts(lay_out, size, fires):
    settings = 'import torch\nDEVICE = "cuda" if torch.cuda.is_available() else "cpu"\n'
    start = "import torch\nimport kit.settings\ntorch.ones(2).cuda()\n"
    project = lay_out({**package({"settings.py": settings}, size=size), "train.py": start})
    assert found(project) == ["train.py:3 GPU207"] * fires


@pytest.mark.parametrize(("stars", "fires"), [(MAX_STARS, True), (MAX_STARS + 1, False)])
def test_a_name_behind_too_many_star_imports_is_unknown(lay_out, stars, fires):
    parts = {f"part{n}.py": "GPU = 3\n" * (n == 0) for n in range(stars)}
    index = "".join(f"from .part{n} import *\n" for n in range(stars))
    project = lay_out({**package({**parts, "settings.py": index}, size=0), "train.py": SELECTS})
    assert found(project) == ["train.py:4 GPU201"] * fires


@pytest.mark.parametrize(("depth", "fires"), [(1, True), (5, False)])
def test_cuda_in_a_module_of_unknown_order_is_not_blamed_on_the_reader(lay_out, depth, fires):
    chain = {f"m{n}.py": f"from m{n + 1} import SCALE\n" for n in range(depth - 1)}
    chain[f"m{depth - 1}.py"] = "import torch\nSCALE = torch.ones(1).cuda()\n"
    train = "from torch.utils.data import DataLoader\nfrom m0 import SCALE\n"
    train += 'if __name__ == "__main__":\n'
    train += "    for batch in DataLoader(range(8), num_workers=2):\n        print(batch, SCALE)\n"
    assert bool(lay_out({**chain, "train.py": train}).findings("import-time-cuda")) == fires
