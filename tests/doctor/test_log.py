"""`--log` and `--replay`, and the few runs that CI makes from end to end."""

import json
import os
import signal
import subprocess
import sys

import pytest
from support import traces
from support.doctor import DOCTOR, JOBS, TIMEOUT, Run, marked_line, wait_for

from stepwell._doctor.record import log
from stepwell._doctor.run.replay import replay


def doctor(folder, *words):
    return subprocess.run([*DOCTOR, *map(str, words)], cwd=folder, capture_output=True, text=True, timeout=TIMEOUT)


def through_a_script(folder, python):
    """As a launch script does, it replaces PYTHONPATH."""
    script = f'export PYTHONPATH=src; "$0" {JOBS / "leaking_memory.py"} a_list'
    return Run(folder, "sh", "-c", script, python, start_new_session=True)


def test_the_probe_survives_a_launch_script_and_the_log_outlives_the_job_and_the_doctor(tmp_path):
    run = through_a_script(tmp_path, sys.executable)
    try:
        wait_for(lambda: any(each["site"] for each in run.report["findings"]) and replay(run.log).findings)
    finally:
        os.killpg(run.process.pid, signal.SIGKILL)
        run.process.wait()
    replayed = doctor(tmp_path, "--replay", "doctor.log", "--json", "again.json", "--html", "again.html")
    report = json.loads((tmp_path / "again.json").read_text())
    assert (replayed.returncode, report["verdict"], report["exit_code"]) == (0, "leak", None), replayed.stderr
    assert report["findings"][0]["site"] == marked_line("leaking_memory.py", "a_list")
    assert "The log ends while the job was running" in replayed.stderr
    assert "Trainer.history" in (tmp_path / "again.html").read_text()


def test_where_the_probe_is_lost_the_doctor_says_how_to_keep_it_and_a_replay_says_the_same(tmp_path):
    run = through_a_script(tmp_path, sys._base_executable)
    try:
        wait_for(lambda: run.report["findings"])
    finally:
        run.stop()
    assert "PYTHONPATH was replaced" in run.wait().finding["advice"] and ':$PYTHONPATH"' in run.finding["advice"]
    assert replay(run.log).as_json() == run.report


@pytest.fixture
def trace(tmp_path):
    return traces.unpack("a_list", tmp_path)


def test_a_log_that_is_cut_anywhere_after_its_first_line_still_gives_a_report(trace):
    whole = trace.read_bytes()
    verdicts = set()
    for end in range(whole.index(b"\n"), len(whole), 997):
        trace.write_bytes(whole[:end])
        verdicts.add(replay(trace).verdict)
    assert verdicts == {"stable", "leak"}


def test_a_damaged_line_is_left_out_and_named(trace):
    lines = trace.read_bytes().splitlines(keepends=True)
    trace.write_bytes(b"".join([*lines[:20], b"\x00\xff{\n", *lines[20:]]))
    report = replay(trace)
    assert (report.verdict, report.exit_code) == ("leak", 0) and "Line 21 of the log" in report.as_text()


def test_a_second_job_is_appended_even_after_a_torn_line(trace, tmp_path):
    torn = trace.read_bytes()[:-20]
    trace.write_bytes(torn)
    assert doctor(tmp_path, "--log", trace, "--", "sh", "-c", "exit 4").returncode == 4
    assert trace.read_bytes().startswith(torn)
    report = replay(trace)
    assert (report.exit_code, report.findings) == (4, []) and "holds 2 jobs" in report.as_text()


def test_a_log_that_cannot_be_written_leaves_the_job_running(tmp_path):
    limited = ["sh", "-c", 'ulimit -f 1; exec "$@"', "sh", *DOCTOR, "--log", "doctor.log"]
    done = subprocess.run([*limited, "--", "sh", "-c", "sleep 1; echo done"], cwd=tmp_path, capture_output=True)
    assert (done.returncode, done.stdout) == (0, b"done\n") and b"the log of this run ends here" in done.stderr


def test_a_long_run_logs_ever_fewer_readings_but_every_other_event(tmp_path):
    written = log.Log(tmp_path / "long.log")
    for second in range(1, 86_400):
        written.append([{"event": "told" if second % 10_000 == 1 else "look", "time": second}])
    written.close()
    events = [json.loads(line) for line in (tmp_path / "long.log").read_text().splitlines()]
    assert [each["time"] for each in events[:600]] == list(range(1, 601)) and len(events) < 6_000
    assert sum(each["event"] == "told" for each in events) == 9 and events[-1]["time"] > 86_400 - 31


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--replay", "missing"], "can't read 'missing'"),
        (["--replay", "notes.txt"], "isn't a log"),
        (["--replay", "newer.log"], "has version 99"),
        (["--replay", "a_list.log", "--", "true"], "expected either"),
        (["--replay", "a_list.log", "--json", "a_list.log"], "would overwrite the log"),
        (["--replay", "a_list.log", "--json", "report", "--html", "report"], "its own file"),
        (["--replay", "a_list.log", "--log", "other.log"], "only one of them"),
        (["--log", "notes.txt", "--", "touch", "ran"], "isn't a doctor's log"),
        (["--log", ".", "--", "touch", "ran"], "--log: can't write"),
    ],
)
def test_a_wrong_file_is_refused_and_left_as_it_was(trace, tmp_path, words, message):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "newer.log").write_text(trace.read_text().replace('doctor_log":1', 'doctor_log":99'))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    done = doctor(tmp_path, *words)
    assert done.returncode == 1 and message in done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
