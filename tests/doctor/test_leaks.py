"""Each planted leak gets its process, its kind, its line and its holder."""

import functools
import sys

import pytest
from support import traces
from support.doctor import JOBS, Run, has_settled, in_turns, marked_line

MEMORY = {
    "a_list": ("python", "Trainer.history"),
    "small_objects": ("python", "CACHE"),
    "only_arrays": ("python", "only_arrays.frames"),
    "growing_array": ("python", "Trainer.log"),
    "a_cache": ("python", "render"),
    "cycles": ("python", None),
    "in_a_spawned_worker": ("python", "Trainer.frames"),
    "in_a_forked_worker": ("python", "Trainer.frames"),
    "graphs": ("autograd", "Trainer.history"),
    "in_reset": ("native", None),
    "in_step": ("native", None),
    "in_render": ("native", None),
    "in_a_thread": ("native", None),
    "beside_a_full_ring": ("native", None),
    "stalled": ("native", None),
    "summed_graphs": ("autograd", "Trainer.total"),
    "a_backlog": ("python", "Trainer.pending.queue"),
    "a_string": ("python", "Trainer.text"),
    "in_sqlite": ("native", None),
}
HANDLES = {
    "files": ("descriptors", "file", 10, "episode_*.log"),
    "pipes": ("descriptors", "pipe", 10, "both ends"),
    "sockets": ("descriptors", "socket", 10, "KEPT"),
    "tensors": ("descriptors", "tensor", 10, "/dev/shm/torch_"),
    "mappings": ("mappings", "file", 25, "shard_*.bin"),
    "threads": ("threads", "thread", 5, "join()"),
    "children": ("processes", "process", 4, "(sleep)"),
    "zombies": ("processes", "zombie", 4, "wait()"),
    "shared_memory": ("shared_memory", "file", 1e6, "/dev/shm/planted"),
    "disk": ("disk", "file", 1e7, "checkpoint_*.bin"),
    "renamed": ("disk", "file", 1e7, "saved/model_*.pt"),
    "native_disk_elsewhere": ("disk", "file", 1e7, "elsewhere/model_*.pt"),
}


@pytest.fixture(scope="module", params=traces.RECORDED_AND_LIVE)
def runs(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaks")
    if request.param == "recorded":
        return {name: traces.Recorded(name, folder) for name in (*MEMORY, *HANDLES)}
    starters = {name: functools.partial(Run.planted, folder, "leaking_memory.py", name) for name in MEMORY}
    starters |= {name: functools.partial(Run.planted, folder, "leaking_handles.py", name) for name in HANDLES}
    # This one runs outside the virtual environment, where Stepwell can't be imported.
    starters["a_list"] = lambda: Run(folder / "a_list", sys._base_executable, JOBS / "leaking_memory.py", "a_list")
    return traces.saved_if_asked(in_turns(starters, has_settled))


@pytest.mark.parametrize("name", MEMORY)
def test_a_memory_leak_is_traced_to_its_line_and_holder(runs, name):
    run = runs[name]
    assert (run.report["verdict"], run.report["exit_code"]) == ("leak", 0), run.err
    assert (run.finding["resource"], run.finding["kind"], run.finding["holder"]) == ("memory", *MEMORY[name]), run.err
    assert run.finding["site"] == marked_line("leaking_memory.py", name)
    assert len(run.report["findings"]) == 1
    assert 1e6 < run.finding["rate_per_second"] < (8e6 if name.endswith(("graphs", "small_objects")) else 4e6)


@pytest.mark.parametrize("name", HANDLES)
def test_a_leak_of_handles_or_files_is_named(runs, name):
    run, (resource, kind, rate, words) = runs[name], HANDLES[name]
    assert (run.report["verdict"], run.report["exit_code"]) == ("leak", 0), run.err
    finding = next(each for each in run.report["findings"] if each["resource"] == resource)
    assert (finding["kind"], finding["site"]) == (kind, marked_line("leaking_handles.py", name)), run.err
    assert words in finding["advice"]
    assert rate / 2 < finding["rate_per_second"] < rate * 2
    assert 0 < finding["seconds_to_limit"] <= finding["limit"] / finding["rate_per_second"]


@pytest.mark.parametrize("name", ["in_a_spawned_worker", "in_a_forked_worker"])
def test_the_leaking_worker_is_blamed_and_the_others_cleared(runs, name):
    assert "(worker " in runs[name].finding["advice"]
    assert "other processes are stable: the driver" in runs[name].err


def test_a_few_seconds_do_not_settle_that_a_leak_is_only_filling(tmp_path):
    """The trace is of the first 6 seconds of `stalled`, in which little grew but the stack of the probe's thread."""
    report = traces.Recorded("stalled_at_once", tmp_path).report
    assert not any(each["settled"] for each in report["findings"])


def test_advice_fits_the_finding(runs):
    assert "memray" in runs["in_step"].finding["advice"]
    assert "detach()" in runs["graphs"].finding["advice"]
    assert "gc.collect()" in runs["cycles"].finding["advice"]


def test_the_json_has_the_documented_keys(runs):
    assert list(runs["a_list"].report) == ["verdict", "exit_code", "findings", "settled"]
    keys = ["resource", "pid", "kind", "rate_per_second", "limit", "seconds_to_limit", "site", "holder", "advice"]
    assert list(runs["a_list"].finding) == [*keys, "first_seen", "settled"]


@pytest.mark.parametrize("name", ["a_list", "in_step", "files"])
def test_a_leak_is_unsettled_at_first_and_keeps_the_time_when_it_was_first_seen(runs, name):
    found = [(report, report.findings[0]) for report in traces.over_time(runs[name].log) if report.findings]
    (early, first), (late, last) = found[0], found[-1]
    assert (early.as_json()["settled"], first.as_json()["settled"]) == (False, False)
    assert "too early to tell" in early.as_text() and "too early to tell" in first.as_json()["advice"]
    assert runs[name].report["settled"] and "too early" not in runs[name].err
    assert 0 < last.first_seen <= early.seconds < late.seconds
