"""The oldest release that a project allows, however it is declared."""

import pytest

from gpulint.analysis.project import Project
from gpulint.analysis.questions.requirements import oldest_declared
from gpulint.sources.files import Files


@pytest.mark.parametrize(
    ("name", "text", "oldest"),
    [
        ("requirements.txt", "numpy\r\ntorch==1.7.1+cu110\r\n", (1, 7)),
        ("requirements-dev.txt", "torch <3, >=2.1  # not torch==1.0\n", (2, 1)),
        ("requirements/base.txt", "Torch[opt-einsum]~=1.13.0\n", (1, 13)),
        ("requirements/fabric/base.txt", "torch >=2.1.0, <2.10.0\n", (2, 1)),
        ("requirements.txt", "torch<2\n", (0, 0)),
        ("requirements.txt", "torch\ntorchvision==0.8\npytorch-msssim==1.2\ngpytorch==1.1", None),
        ("pyproject.toml", '[project]\ndependencies = ["torch>=2.2,!=2.3.0"]\n', (2, 2)),
        ("pyproject.toml", '[tool.poetry.dependencies]\ntorch = "^1.9"\n', (1, 9)),
        ("pyproject.toml", 'torch = { source = "cpu", version = ">=2.0" }\n', (2, 0)),
        ("setup.py", "setup(install_requires=['torch >= 1.4.0', 'six'])\n", (1, 4)),
        ("setup.cfg", "[options]\ninstall_requires =\n    torch>=1.10\n", (1, 10)),
        ("environment.yml", "dependencies:\n  - pytorch::pytorch=1.8.1=py3.8_0\n", (1, 8)),
        ("README.md", "## Requirements\n* PyTorch 1.7.0+ and torchvision 0.8.1+\n", (1, 7)),
        ("README.md", "Tested on PyTorch v2.4 and `pytorch>=1.13`.\n", (1, 13)),
        ("README.md", "Needs PyTorch, pytorch-image-models 0.3.2 and CUDA 11.1.\n", None),
        ("docs/README_video.md", "> - Python 3.8, PyTorch >= 1.9.1\n", (1, 9)),
        ("README.md", b"PyTorch 1.4, by Jos\xe9\n", (1, 4)),
        ("INSTALL.md", "pip install torch==1.8.0+cu111 torchvision==0.9.0\n", (1, 8)),
        ("Dockerfile", "FROM pytorch/pytorch:1.9.0-cuda10.2-cudnn7-runtime\n", (1, 9)),
        ("Dockerfile", "FROM nvidia/pytorch:21.08-py3\n", None),
        ("notes.txt", "torch==1.0\n", None),
    ],
)
def test_oldest_declared(name, text, oldest, lay_out):
    folder = lay_out({name: text, "src/train.py": ""}).folder
    project = Project(Files(), str(folder))
    assert oldest_declared(project, str(folder / "src/train.py"), "torch", "pytorch") == oldest


def test_cache_notices_a_new_requirement(lay_out):
    project = lay_out({"train.py": "import torch\n\ntorch.cuda.amp.GradScaler()\n"})

    def offered():
        [finding] = project.check(select="removed-torch-api", cache=True)
        return finding["fix"]["applicability"]

    assert offered() == "unsafe"
    project.write({"README.md": "Written for PyTorch 2.5.\n"})
    assert offered() == "safe"
    project.write({"requirements.txt": "torch>=1.13\n"})
    assert offered() == "unsafe"
    project.write({"requirements.txt": "torch>=2.4.0\n"})
    assert offered() == "safe"
