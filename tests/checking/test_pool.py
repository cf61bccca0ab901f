"""Worker processes change no finding, whatever happens to them."""

import multiprocessing
import os
import signal

import pytest

from gpulint.checking import head_start, memory, pool, programs
from gpulint.sources.files import Files
from tests.support.faults import failing_on
from tests.support.snippets import ACROSS_FILES, BROKEN, CLEAN, UNCALLED, found

MANY = {f"m{number}.py": UNCALLED for number in range(7)}
FOR_BATCHES = {f"m{number:02}.py": UNCALLED for number in range(60)}

forked = pytest.mark.skipif(pool.START_METHOD != "fork", reason="it needs the parent's state")


@pytest.mark.parametrize("method", sorted({pool.START_METHOD, "spawn"}))
def test_the_pool_changes_no_finding(lay_out, monkeypatch, method):
    monkeypatch.setattr(pool, "START_METHOD", method)
    monkeypatch.setattr(programs, "BYTES_PER_JOB", 1)
    project = lay_out({**MANY, **ACROSS_FILES, "broken.py": BROKEN})
    assert project.check(jobs=2) == project.check(jobs=1) != []


@forked
def test_a_dead_worker_costs_only_its_file(lay_out, monkeypatch):
    monkeypatch.setattr(programs, "BYTES_PER_JOB", 1)
    project = lay_out(MANY)
    with monkeypatch.context() as patch:
        failing_on("m1.py", lambda: os.kill(os.getpid(), signal.SIGKILL), patch)
        assert found(project, "--jobs=2", "--fix") == ["m1.py:1 GPU009"]
    assert found(project) == ["m1.py:2 GPU206"]


@pytest.mark.parametrize("jobs", [1, 2])
def test_dropping_trees_or_workers_to_save_memory_changes_no_finding(lay_out, monkeypatch, jobs):
    project = lay_out({**MANY, **ACROSS_FILES})
    expected = project.check()
    monkeypatch.setattr(memory, "MAX_HELD_BYTES", 0)
    monkeypatch.setattr(programs, "BYTES_PER_JOB", 1)
    assert project.check(jobs=jobs) == expected


@forked
def test_a_death_in_a_batch_is_blamed_on_its_file_alone(lay_out, monkeypatch):
    monkeypatch.setattr(programs, "BYTES_PER_JOB", 1)
    failing_on("m02.py", lambda: os.kill(os.getpid(), signal.SIGKILL), monkeypatch)
    expected = [f"{name}:2 GPU206" for name in FOR_BATCHES]
    expected[2] = "m02.py:1 GPU009"
    assert found(lay_out(FOR_BATCHES), "--jobs=2") == expected


@forked
def test_a_program_that_overflows_its_worker_starts_again_in_a_new_one(lay_out, monkeypatch):
    project = lay_out(FOR_BATCHES)
    expected, attempts = project.check(), project.folder / "attempts"

    def grow():
        with attempts.open("a") as file:
            file.write(f"{os.getpid()}\n")
        return [[] for _ in range(memory.MAX_PEAK_BYTES // 100)][:0]

    monkeypatch.setattr(programs, "BYTES_PER_JOB", 1)
    failing_on("m02.py", grow, monkeypatch)
    assert project.check(jobs=2) == expected[:2] + expected[3:]
    assert len(set(attempts.read_text().split())) == 2


@forked
def test_the_head_start_vouches_only_for_the_valid_text_that_it_saw(lay_out):
    project = lay_out({"a.py": BROKEN, "b.py": "x = 1\0\n", "c.py": CLEAN, "d.py": CLEAN})
    paths = [str(project.folder / f"{name}.py") for name in ("gone", "a", "b", "c", "d")]
    valid = head_start.valid_meanwhile(join_children, paths, Files())
    project.write({"d.py": BROKEN})
    assert [path for path in paths if head_start.is_valid(path, valid, Files())] == [paths[3]]


def join_children():
    for child in multiprocessing.active_children():
        child.join()
