"""Runs jobs under `stepwell doctor`, as a user would."""

import json
import subprocess
import sys
import time
from pathlib import Path

JOBS = Path(__file__).parents[1] / "doctor" / "jobs"
DOCTOR = [sys.executable, "-m", "stepwell", "doctor"]
# Only for a hang, or a diagnosis that never comes.
TIMEOUT = 240


class Run:
    """One job, started at once, with `folder` as its working folder."""

    def __init__(self, folder, *command, options=(), before=(), doctor=None, **popen):
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)
        words = [*before, *(doctor or [*DOCTOR, "--json", "report.json", *options, "--"]), *command]
        with open(folder / "out", "w") as out, open(folder / "err", "w") as err:
            self.process = subprocess.Popen(list(map(str, words)), cwd=folder, stdout=out, stderr=err, **popen)
        self.began = time.monotonic()

    @classmethod
    def planted(cls, folder, script, name, **options):
        return cls(folder / name, sys.executable, JOBS / script, name, **options)

    out = property(lambda self: (self.folder / "out").read_text())
    err = property(lambda self: (self.folder / "err").read_text())
    # The share of its planned speed that a planted job kept up.
    pace = property(lambda self: min(map(float, (self.folder / "pace").read_text().split())))

    @property
    def report(self):
        path = self.folder / "report.json"
        return json.loads(path.read_text()) if path.exists() else {"verdict": None, "findings": []}

    @property
    def finding(self):
        assert self.report["findings"], self.err
        return self.report["findings"][0]

    def wait(self, timeout=TIMEOUT):
        try:
            self.process.wait(timeout)
        finally:
            self.process.terminate()
        assert "The doctor itself failed" not in self.err, self.err
        return self

    def stop(self):
        (self.folder / "stop").touch()


def wait_for(condition):
    deadline = time.monotonic() + TIMEOUT
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return result


def side_by_side(runs, is_ready, linger=4, timeout=100):
    """Stops each run a while after it is first ready, whatever the doctor then thinks of it."""
    ready = {}
    try:
        while not all(run.process.poll() is not None for run in runs.values()):
            for name, run in runs.items():
                if name not in ready and (is_ready(name, run) or time.monotonic() > run.began + timeout):
                    ready[name] = time.monotonic()
                if time.monotonic() > ready.get(name, float("inf")) + linger:
                    run.stop()
            time.sleep(0.25)
    finally:
        for run in runs.values():
            run.stop()
    return {name: run.wait() for name, run in runs.items()}


def marked_line(script, name):
    """The site of the one line whose comment has that name."""
    path = JOBS / script
    lines = path.read_text().splitlines()
    (number,) = (number for number, line in enumerate(lines, 1) if name in line.partition("  # ")[2].split())
    return f"{path}:{number}"
