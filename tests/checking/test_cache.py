import os
import subprocess
import sys

import pytest

from gpulint.checking.checker import Checker
from tests.support.snippets import ACROSS_FILES, BOTH, CALLED, UNCALLED, found, notebook

REPORT_IMPORTS = "import sys, gpulint.hosts.cli as c; c.main(); sys.exit('libcst' in sys.modules)"


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GPULINT_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"


def test_a_cached_run_says_the_same_without_libcst(lay_out):
    project = lay_out({**ACROSS_FILES, "a.py": BOTH, "n.ipynb": notebook(UNCALLED)})
    arguments = ["--output-format=json", "--select=ALL"]
    first = project.run(*arguments).out
    command = [sys.executable, "-c", REPORT_IMPORTS, *arguments]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, first)


def test_content_counts_and_not_the_clock(lay_out):
    project = lay_out({"a.py": UNCALLED + "##"})
    assert found(project) == ["a.py:2 GPU206"]
    before = (project.folder / "a.py").stat()
    project.write({"a.py": CALLED})
    os.utime(project.folder / "a.py", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert found(project) == []


def test_an_import_that_appears_or_changes_is_noticed(lay_out):
    project = lay_out({"train.py": ACROSS_FILES["train.py"]})
    assert found(project) == []
    project.write(ACROSS_FILES)
    assert len(found(project)) == 1
    project.write({"devices.py": "def select(index): pass\n"})
    assert found(project) == []


@pytest.mark.parametrize(
    "damage", [lambda data: data[:-9], lambda data: data.replace(b"GPU206", b"GPU201")]
)
def test_a_damaged_cache_is_a_miss(lay_out, cache, damage):
    project = lay_out({"a.py": UNCALLED})
    expected = found(project)
    (file,) = cache.iterdir()
    file.write_bytes(damage(file.read_bytes()))
    assert found(project) == expected


def test_a_cache_that_cannot_be_written_is_no_error(lay_out, cache):
    cache.write_text("a file where the folder should be")
    assert found(lay_out({"a.py": UNCALLED})) == ["a.py:2 GPU206"]


def test_no_cache_writes_nothing(lay_out, cache):
    lay_out({"a.py": UNCALLED}).run("--no-cache")
    assert not cache.exists()


def test_concurrent_runs_agree_and_leave_one_whole_cache(lay_out, cache):
    project = lay_out({**ACROSS_FILES, "a.py": BOTH})
    arguments = ["--output-format=json", "--select=ALL"]
    expected = project.run("--no-cache", *arguments).out
    command = [sys.executable, "-c", REPORT_IMPORTS, *arguments]
    options = {"cwd": project.folder, "stdout": subprocess.PIPE, "text": True}
    runs = [subprocess.Popen(command, **options) for _ in range(4)]
    assert [run.communicate()[0] for run in runs] == [expected] * 4
    assert len(list(cache.iterdir())) == 1
    done = subprocess.run(command, **options)
    assert (done.returncode, done.stdout) == (0, expected)


def test_naming_ten_times_the_scripts_of_one_folder_keeps_ten_times_as_much(lay_out, cache):
    """Each script's answer rests on all its neighbours, which might import or launch it."""
    project, sizes = lay_out({}), []
    for count in (10, 100):
        project.write({f"s{n:03}.py": TAKES_OPTIONS + STARTS_WORKERS for n in range(count)})
        project.write({f"s{n:03}.sh": f"torchrun s{n:03}.py\n" for n in range(count)})
        assert len(found(project, *project.names)) >= count
        (file,) = cache.iterdir()
        sizes.append(file.stat().st_size)
    assert sizes[1] < 11 * sizes[0]


STARTS_WORKERS = "for batch in torch.utils.data.DataLoader(range(8), num_workers=2):\n    pass\n"
READS_SETTINGS = """import json, torch
torch.cuda.set_device(json.load(open("run.json"))["gpu"])
"""
TAKES_OPTIONS = """import argparse, torch
parser = argparse.ArgumentParser()
parser.add_argument("--local_rank", type=int)
torch.cuda.set_device(parser.parse_args().local_rank)
torch.distributed.init_process_group("nccl")
"""


@pytest.mark.parametrize(
    ("script", "name", "text"),
    [
        (READS_SETTINGS, "run.json", '{"gpu": 1}'),
        (TAKES_OPTIONS, "run.sh", "torchrun --nproc_per_node=2 train.py\n"),
        (UNCALLED, "pyproject.toml", '[tool.gpulint]\nignore = ["GPU206"]\n'),
    ],
    ids=["configuration", "launch script", "settings"],
)
def test_a_file_that_comes_or_goes_is_noticed(lay_out, script, name, text):
    project = lay_out({"train.py": script})
    without = found(project)
    project.write({name: text})
    assert found(project) == found(project, "--no-cache") != without
    (project.folder / name).unlink()
    assert found(project) == without


@pytest.mark.parametrize(
    ("files", "name", "text"),
    [
        ({"devices.py": ACROSS_FILES["devices.py"]}, "z.py", ACROSS_FILES["train.py"]),
        ({"a.py": TAKES_OPTIONS}, "z.sh", "torchrun --nproc_per_node=2 a.py\n"),
        ({"a.py": "import torch\n" + STARTS_WORKERS}, "z.py", "def late():\n    import a\n"),
    ],
    ids=["script", "launch script", "importer"],
)
def test_an_edit_of_one_of_many_neighbours_is_noticed(lay_out, files, name, text):
    project = lay_out({**files, **{f"m{n}.py": "print()\n" for n in range(20)}, name: "\n"})
    (checked,) = files
    path, editor = str(project.folder / checked), Checker(str(project.folder))
    before, shown = found(project, checked), len(editor.check(path))
    project.write({name: text})
    editor.update(str(project.folder / name))
    after = found(project, checked)
    assert after == found(project, checked, "--no-cache") != before
    assert (shown, len(editor.check(path))) == (len(before), len(after))
