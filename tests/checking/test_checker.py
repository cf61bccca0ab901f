import os

import pytest

from gpulint.checking.checker import Checker
from gpulint.sources import files
from tests.support.faults import failing_on
from tests.support.snippets import ACROSS_FILES, BROKEN, CLEAN, SET_DEVICE, found


def test_a_file_has_the_same_findings_alone_in_the_tree_and_on_stdin(lay_out):
    project = lay_out(ACROSS_FILES)
    whole = found(project)
    assert len(whole) == 1
    alone = [line for name in ACROSS_FILES for line in found(project, name, "--no-cache")]
    piped = [
        line
        for name, text in ACROSS_FILES.items()
        for line in found(project, "--stdin-filename", name, "-", stdin=text.encode())
    ]
    assert alone == piped == whole


def test_an_ignored_script_adds_no_findings(lay_out):
    project = lay_out({**ACROSS_FILES, ".gitignore": "train.py\n"})
    assert found(project) == found(project, "devices.py") == []


def test_buffers_win_over_the_disk_until_they_are_dropped(lay_out):
    project = lay_out({"train.py": ACROSS_FILES["train.py"]})
    checker = Checker(str(project.folder))
    paths = [str(project.folder / name) for name in ACROSS_FILES]
    assert checker.check(paths[0]) == []
    checker.update(paths[1], ACROSS_FILES["devices.py"].encode())
    assert [finding.code for path in paths for finding in checker.check(path)] == ["GPU201"]
    checker.update(paths[1])
    assert checker.check(paths[0]) == []


def test_one_bad_file_does_not_stop_the_others(lay_out, monkeypatch):
    failing_on("b.py", lambda: 1 / 0, monkeypatch)
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    project = lay_out({"a.py": BROKEN, "b.py": CLEAN, "c.py": SET_DEVICE, "d.py": CLEAN * 50})
    assert found(project) == ["a.py:2 GPU001", "b.py:1 GPU009", "c.py:2 GPU201", "d.py:1 GPU001"]
    assert "ZeroDivisionError" in project.run().out


def test_a_script_at_the_root_gets_the_findings_of_one_that_imports_it(lay_out):
    select = "import torch\ndef select(index):\n    torch.cuda.set_device(index)\n"
    engine = "from train \\\n    import select\ndef go(index):\n    select(index)\n"
    sweep = "from deep.down.engine import go\ngo(3)\n"
    main = 'if __name__ == "__main__":\n    pass\n'
    project = lay_out({"train.py": select + main, "deep/down/engine.py": engine, "sweep.py": sweep})
    assert found(project, "train.py") == found(project) == ["train.py:3 GPU201"]


@pytest.mark.skipif(os.name == "nt", reason="needs pipes and symlinks")
def test_pipes_and_symlink_loops_are_never_followed(lay_out):
    imports = "from pipe import a\nfrom knot import b\nfrom loop.loop.c import d\nprint(a, b, d)\n"
    project = lay_out({"a.py": imports + SET_DEVICE})
    for name in ("pipe.py", "run.sh", "requirements.txt", "pyproject.toml"):
        os.mkfifo(project.folder / name)
    (project.folder / "knot.py").symlink_to("knot.py")
    (project.folder / "loop").symlink_to(".")
    assert found(project) == ["a.py:6 GPU201"]
    assert project.run("pipe.py").status == 2
