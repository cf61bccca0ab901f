"""The shared questions about devices."""

import pytest

from gpulint.analysis import worlds
from gpulint.analysis.choices import arms, constants
from gpulint.analysis.model import Model
from gpulint.analysis.project import Project
from gpulint.analysis.questions import devices
from gpulint.analysis.relevance import Everything
from gpulint.sources.files import Files


@pytest.fixture
def model_of(lay_out):
    def build(code):
        folder = lay_out({"train.py": f"import os\nimport torch\n{code}"}).folder
        project = Project(Files(), str(folder))
        return Model(project, Everything(project, ()), project.outline(str(folder / "train.py")))

    return build


def test_list_of_conditional_items_has_a_length_and_an_order(model_of):
    model = model_of(
        "ids = [i for i in (3, 1, 0) if i < torch.cuda.device_count()]\nprint(len(ids), ids[0])\n"
    )
    (call,) = model.calls("builtins.print")
    for gpus, expected in {1: [1, 0], 2: [2, 1], 4: [3, 3]}.items():
        known = [x.value for arg in call.args for _, x in constants(arg, worlds.WITH_GPUS[gpus])]
        assert known == expected


def test_every_spelling_of_the_mask_is_a_write(model_of):
    model = model_of(
        'NAME = "CUDA_VISIBLE_DEVICES"\n'
        'os.environ[NAME] = "0"\n'
        'os.environ.setdefault(NAME, "1")\n'
        'os.environ.update({NAME: "2"})\n'
        'os.environ.update(CUDA_VISIBLE_DEVICES="3")\n'
        'os.putenv(NAME, "4")\n'
        'os.environ.copy()[NAME] = "5"\n'
    )
    assert [write.value.value for write in devices.mask_writes(model)] == list("01234")


def test_probe_reads_the_mask_but_creates_no_context(model_of):
    model = model_of(
        'torch.manual_seed(0)\ngpu = torch.device("cuda")\ntorch.cuda.device_count()\n'
        "torch.cuda.is_available()\ntorch.ones(1).to(gpu)\n"
    )
    readers = [call for _, call in devices.mask_readers(model)]
    assert [call.name for call in readers] == ["torch.cuda.is_available", ".to"]
    assert [bool(devices.creates_context(call)) for call in readers] == [False, True]


def test_layer_is_where_the_model_that_holds_it_was_at_that_time(model_of):
    model = model_of(
        "layer = torch.nn.Linear(2, 2)\nnet = torch.nn.Sequential(layer)\n"
        "print(layer)\nnet.cuda(1)\nprint(layer)\nnet.cpu()\nprint(layer)\n"
    )
    places = [
        device.type
        for call in model.calls("builtins.print")
        for _, device in arms(devices.module_device(model, call.args[0], call))
    ]
    assert places == ["cpu", "cuda", "cpu"]
