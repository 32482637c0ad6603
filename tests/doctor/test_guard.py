import pickle
import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest
from support.doctor import Run

import stepwell
from stepwell._doctor.observe import proc
from stepwell._doctor.run import restarts

# Takes something at each of 60 steps, and saves its step as its checkpoint.
JOB = """
    import os, pathlib, resource, sys, threading, time, stepwell
    from stepwell._doctor.observe import proc
    saved, kept = pathlib.Path("step"), []
    def limit(kind, soft):
        resource.setrlimit(kind, (int(soft), int(soft)))
    def run(guard, take):
        for step in range(int(saved.read_text()) if saved.exists() else 0, 60):
            kept.append(take())
            print(step, flush=True)
            if short := guard.check():
                print(short, file=sys.stderr)
                saved.write_text(str(step + 1))
                guard.restart()
    now = proc.read(os.getpid())
    ram, block = now.anon + now.file + 2e8, lambda: b"x" * 5_000_000
"""
WAYS = {
    "descriptors": "limit(resource.RLIMIT_NOFILE, 64); run(stepwell.Guard(), os.pipe)",
    "ram": "run(stepwell.Guard(ram=ram), block)",
    "address space": "limit(resource.RLIMIT_AS, (now.size + 2e8) / 0.9); run(stepwell.Guard(), block)",
    "thread": "threading.Thread(target=run, args=(stepwell.Guard(ram=ram), block), daemon=True).start()\n"
    "while threading.active_count() > 1 or not kept or len(kept) > 30: time.sleep(0.05)",
    "no progress": "run(stepwell.Guard(ram='1 mb'), list)",
    "failing": "try: stepwell.Guard().restart()\nfinally: raise OSError('the checkpoint')",
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("guard")
    jobs = {name: [sys.executable, "-c", textwrap.dedent(JOB) + way] for name, way in WAYS.items()}
    runs = {name: Run(folder / name, *job, options=["--restart"]) for name, job in jobs.items()}
    runs["not offered"] = Run(folder / "not offered", *jobs["descriptors"])
    return {name: run.wait() for name, run in runs.items()}


@pytest.mark.parametrize("name", ["descriptors", "ram", "address space", "thread"])
def test_a_guarded_job_runs_each_step_once_and_finishes(runs, name):
    run = runs[name]
    assert run.report["exit_code"] == 0, run.err
    assert run.out.split() == [str(step) for step in range(60)]
    assert (
        f"restart 1 of the job, before it runs out of {'descriptors' if name == 'descriptors' else 'memory'}" in run.err
    )


def test_restarts_stop_when_they_get_nowhere(runs):
    run = runs["no progress"]
    assert (run.process.returncode, len(run.out.split())) == (75, restarts.MAX_STALLS)
    assert "made no progress" in run.err


def test_a_job_that_fails_on_its_way_out_is_not_restarted(runs):
    assert (runs["failing"].process.returncode, runs["failing"].err.count("OSError: the checkpoint")) == (1, 1)


def test_restarts_are_capped_and_a_stuck_count_is_no_progress():
    policy = restarts.Policy()
    refusals = [policy.refusal(restarts.Request(progress=step), 60) for step in range(restarts.MAX_RESTARTS + 1)]
    assert not any(refusals[:-1]) and "the most" in refusals[-1]
    policy = restarts.Policy()
    refusals = [policy.refusal(restarts.Request(passed=99, progress=7), 60) for _ in range(restarts.MAX_STALLS + 1)]
    assert not any(refusals[:-1]) and "no progress" in refusals[-1]


def test_restart_raises_where_no_doctor_would_answer(runs):
    with pytest.raises(stepwell.StepwellError, match="stepwell doctor --restart"):
        stepwell.Guard().restart()
    assert runs["not offered"].process.returncode == 1 and "no doctor with" in runs["not offered"].err


def test_a_childs_memory_counts():
    code = "import sys; kept = b'x' * 300_000_000; print(flush=True); sys.stdin.read()"
    guard = stepwell.Guard(ram="1000 GB")
    assert guard.check() is None
    ram = guard._metrics()["memory"] + 200e6
    assert stepwell.Guard(at=1, ram=ram).check() is None
    with subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        child.stdout.readline()
        exact = stepwell.Guard(at=1, ram=300e6)
        assert exact.check() == "memory" and exact._metrics()["memory"] > ram


def test_a_guard_pickles_as_its_settings():
    guard = stepwell.Guard(at=0.8, ram="2 tb")
    guard.check()
    assert repr(pickle.loads(pickle.dumps(guard))) == "Guard(at=0.8, ram=2000000000000)"


@pytest.mark.parametrize(
    "options", [{"at": 90}, {"at": 0}, {"at": "high"}, {"at": float("nan")}, {"ram": "lots"}, {"ram": 16}]
)
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))}: expected"):
        stepwell.Guard(**options)


def test_the_manuals_loop_runs(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "doctor.md").read_text()
    (code,) = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    result = subprocess.run([sys.executable, "-c", f"{code}print(step)"], cwd=tmp_path, capture_output=True, text=True)
    assert (result.stderr, result.stdout) == ("", "999\n")


def test_it_sees_memory_where_the_status_file_has_only_a_total(monkeypatch):
    """As under gVisor."""
    text = proc.text
    monkeypatch.setattr(proc, "text", lambda path: re.sub(r"(?m)^(Rss\w+|VmSwap):.*\n", "", text(path)))
    assert stepwell.Guard(ram="5MB").check() and not stepwell.Guard(ram="100GB").check()
