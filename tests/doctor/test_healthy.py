"""What only looks like a leak, and real training."""

import functools
import mmap
import os
import re
import sys
import time

import pytest
from support import traces
from support.doctor import JOBS, Run, has_settled, in_turns, marked_line

from stepwell._doctor.observe.surveys import Pages
from stepwell._doctor.run.replay import replay

FILLING = {
    "preallocated": ("preallocated", "ReplayBuffer.observations"),
    "bounded_deque": ("bounded", "bounded_deque.replay"),
    "ring_in_a_list": ("bounded", "ReplayBuffer.items"),
    "capped_list": ("bounded", "Agent.memory"),
    "mapped_file": ("page_cache", None),
}
STABLE = ["warm_up", "levelling_off", "sawtooth", "tidy", "one_checkpoint", "long_load"]
OTHERS = ["too_large", "retention", "long_rollouts", "past_its_cap"]
ALGORITHMS = ["DQN", "PPO"]
SECONDS = 80


def is_ready(name, run):
    if name in (*STABLE, *ALGORITHMS, "long_rollouts", "past_its_cap"):
        return time.monotonic() - run.began > SECONDS
    return has_settled(name, run) and time.monotonic() - run.began > 25


@pytest.fixture(scope="module", params=traces.RECORDED_AND_LIVE)
def runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("healthy")
    if request.param == "recorded":
        return {
            name: traces.Recorded(name, folder) for name in (*FILLING, *STABLE, *OTHERS, *ALGORITHMS, "native_disk")
        }
    starters = {name: functools.partial(Run.planted, folder, "not_leaking.py", name) for name in STABLE}
    starters["native_disk"] = functools.partial(Run.planted, folder, "leaking_handles.py", "native_disk")
    starters |= {name: functools.partial(Run.planted, folder, "not_leaking.py", name) for name in (*OTHERS, *FILLING)}
    script = JOBS / "healthy_sb3.py"
    starters |= {name: functools.partial(Run, folder / name, sys.executable, script, name) for name in ALGORITHMS}
    return traces.saved_if_asked(in_turns(starters, is_ready, at_once=12))


@pytest.mark.parametrize("name", [*STABLE, "PPO"])
def test_growth_that_ends_is_stable(runs, name):
    report = runs[name].report
    assert (report["verdict"], report["exit_code"], report["findings"]) == ("stable", 0, []), runs[name].err


def test_nothing_is_found_in_dqn_but_its_buffer(runs):
    """The buffer fills all the while. Whether that is enough to show depends on the machine's speed."""
    report = runs["DQN"].report
    found = [(each["kind"], each["holder"]) for each in report["findings"]]
    right = [("stable", 0, []), ("filling", 0, [("preallocated", "ReplayBuffer.observations")])]
    assert (report["verdict"], report["exit_code"], found) in right, runs["DQN"].err


@pytest.mark.parametrize("name", [*FILLING, *STABLE, *ALGORITHMS, "retention", "long_rollouts"])
def test_a_healthy_job_never_has_a_settled_leak(runs, name):
    assert not [
        each.as_text() for each in traces.over_time(runs[name].log) if each.verdict == "leak" and each.is_settled
    ]


@pytest.mark.parametrize("name", ["long_load", "capped_list", "long_rollouts"])
def test_a_load_a_capped_list_and_a_rollout_are_not_called_leaks_even_at_first(runs, name):
    verdicts = {each.verdict for each in traces.over_time(runs[name].log)}
    assert verdicts == {"stable", "filling"}


def test_a_job_is_cleared_only_after_a_minute(runs):
    reports = list(traces.over_time(runs["tidy"].log))
    assert not any(each.is_settled for each in reports if each.seconds < 60) and reports[-1].is_settled
    assert "too early to tell" in reports[10].as_text() and "too early" not in reports[-1].as_text()


def test_the_neighbour_that_fills_the_disk_is_the_one_blamed(runs):
    run = runs["native_disk"]
    assert (run.report["verdict"], run.finding["resource"]) == ("leak", "disk"), run.err
    assert "runs/first/model_*.pt" in run.finding["advice"]
    assert run.finding["site"] == marked_line("pacing.py", "write_natively")


def test_files_that_are_removed_at_the_end_are_still_the_ones_named(tmp_path):
    """The trace is of `native_disk`, and its last look found only the job's log."""
    assert "runs/first/model_*.pt" in traces.Recorded("native_disk_tidied", tmp_path).finding["advice"]


@pytest.mark.parametrize("name", FILLING)
def test_a_buffer_is_filling_and_its_final_level_is_given(runs, name):
    run = runs[name]
    assert (run.report["verdict"], run.finding["kind"], run.finding["holder"]) == ("filling", *FILLING[name]), run.err
    assert run.finding["site"] == (None if name == "mapped_file" else marked_line("not_leaking.py", name))
    assert run.finding["seconds_to_limit"] is None
    assert 700 < float(re.search(r"will stop at about ([\d.]+) MB", run.finding["advice"])[1]) < 950


def test_a_small_buffer_that_fills_in_huge_pages_is_never_called_a_leak(tmp_path):
    """The trace is of `healthy_sb3.py DQN`, for 150 seconds on a core of its own, where NumPy gets huge pages."""
    reports = list(traces.over_time(traces.unpack("DQN_in_huge_pages", tmp_path)))
    assert {each.verdict for each in reports} == {"stable", "filling"}
    assert reports[-1].as_json()["findings"][0]["holder"] == "ReplayBuffer.observations"


def test_the_memory_that_the_probe_takes_is_not_held_against_the_job(tmp_path):
    """The trace is of `healthy_sb3.py DQN` on a busy core. It gains 16 MB, nearly half of it from its examination."""
    assert {each.verdict for each in traces.over_time(traces.unpack("DQN_on_a_busy_core", tmp_path))} == {"stable"}


def test_nor_is_that_of_an_examination_which_the_end_of_the_job_cut_short(tmp_path):
    assert traces.Recorded("DQN_ending_while_examined", tmp_path).report["verdict"] == "stable"


def test_reserved_memory_is_still_known_while_it_waits_for_its_next_huge_page():
    pages, size, written = Pages("anon"), 64 << 20, 6 << 20
    with mmap.mmap(-1, size, mmap.MAP_PRIVATE) as reserved:
        pages.look(os.getpid())
        for offset in range(0, written, mmap.PAGESIZE):
            reserved[offset] = 1
        assert all(pages.look(os.getpid())["untouched"] >= size - 2 * written for _ in range(12))


def test_a_buffer_that_will_not_fit_is_not_called_harmless(runs):
    run = runs["too_large"]
    assert (run.report["verdict"], run.finding["limit"]) == ("filling", 600_000_000), run.err
    assert run.finding["seconds_to_limit"] > 0
    assert "won't fit" in run.finding["advice"] and "isn't a leak" not in run.finding["advice"]


def test_a_bound_that_is_passed_without_effect_is_given_up(runs):
    run = runs["past_its_cap"]
    assert (run.report["verdict"], run.finding["site"]) == ("leak", marked_line("not_leaking.py", "past_its_cap"))
    late = [each for each in traces.over_time(run.log) if each.seconds > 35]
    assert not [each for each in late if each.verdict != "leak" and each.is_settled]


def test_freed_pages_are_told_from_a_leak(runs):
    run = runs["retention"]
    assert (run.report["verdict"], run.finding["kind"]) == ("stable", "allocator"), run.err
    assert 85 < float(re.search(r"held ([\d.]+) MB", run.finding["advice"])[1]) <= 101


@pytest.mark.parametrize("name", ["preallocated", "in_sqlite"])
def test_the_task_history_of_ray_is_not_reported_however_it_grows(name, tmp_path):
    log = traces.unpack(name, tmp_path)
    assert replay(log).findings
    log.write_text(log.read_text().replace('"name":"the driver"', '"name":"gcs_server"'))
    report = replay(log).as_json()
    assert (report["verdict"], report["findings"]) == ("stable", [])
