"""What only looks like a leak, and real training."""

import re
import sys
import time

import pytest
from support import STRESS
from support.doctor import JOBS, Run, marked_line, side_by_side

FILLING = {
    "preallocated": ("preallocated", "ReplayBuffer.observations"),
    "bounded_deque": ("bounded", "bounded_deque.replay"),
    "ring_in_a_list": ("bounded", "ReplayBuffer.items"),
    "mapped_file": ("page_cache", None),
}
STABLE = ["warm_up", "levelling_off", "sawtooth", "tidy", "one_checkpoint"]
ALGORITHMS = ["DQN", "PPO"] if STRESS else ["DQN"]
SECONDS = 120 if STRESS else 12


def is_ready(name, run):
    if name in (*STABLE, *ALGORITHMS):
        began = run.folder / "began"
        return began.exists() and time.time() - began.stat().st_mtime > SECONDS
    if name == "native_disk" and not (run.folder.parent / "one_checkpoint" / "stop").exists():
        return False
    return any(each["site"] or name in ("mapped_file", "retention") for each in run.report["findings"])


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    runs = {name: Run.planted(folder, "not_leaking.py", name) for name in [*FILLING, *STABLE, "too_large", "retention"]}
    runs |= {name: Run(folder / name, sys.executable, JOBS / "healthy_sb3.py", name) for name in ALGORITHMS}
    runs["native_disk"] = Run.planted(folder, "leaking_handles.py", "native_disk")
    return side_by_side(runs, is_ready, timeout=200)


@pytest.mark.parametrize("name", STABLE)
def test_growth_that_ends_is_stable(runs, name):
    assert runs[name].report == {"verdict": "stable", "exit_code": 0, "findings": []}, runs[name].err


def test_the_neighbour_that_fills_the_disk_is_the_one_blamed(runs):
    run = runs["native_disk"]
    assert (run.report["verdict"], run.finding["resource"]) == ("leak", "disk"), run.err
    assert "runs/first/model_*.pt" in run.finding["advice"]
    assert run.finding["site"] == marked_line("pacing.py", "write_natively")


@pytest.mark.parametrize("name", ALGORITHMS)
def test_stock_sb3_raises_no_alarm(runs, name):
    assert runs[name].report == {"verdict": "stable", "exit_code": 0, "findings": []}, runs[name].err
    assert int(runs[name].out) > 200
    assert "gains" not in runs[name].err


@pytest.mark.parametrize("name", FILLING)
def test_a_buffer_is_filling_and_its_final_level_is_given(runs, name):
    run = runs[name]
    assert (run.report["verdict"], run.finding["kind"], run.finding["holder"]) == ("filling", *FILLING[name]), run.err
    assert run.finding["site"] == (None if name == "mapped_file" else marked_line("not_leaking.py", name))
    assert run.finding["seconds_to_limit"] is None
    assert 700 < float(re.search(r"will stop at about ([\d.]+) MB", run.finding["advice"])[1]) < 950


def test_a_buffer_that_will_not_fit_gets_a_warning(runs):
    run = runs["too_large"]
    assert (run.report["verdict"], run.finding["limit"]) == ("filling", 600_000_000), run.err
    assert run.finding["seconds_to_limit"] > 0
    assert "won't fit" in run.finding["advice"]


def test_freed_pages_are_told_from_a_leak(runs):
    run = runs["retention"]
    assert (run.report["verdict"], run.finding["kind"]) == ("stable", "allocator"), run.err
    assert 85 < float(re.search(r"held ([\d.]+) MB", run.finding["advice"])[1]) <= 101
