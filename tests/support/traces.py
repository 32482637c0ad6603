"""Logs of real runs under the doctor, on which the diagnosis is tested with no clock.

The same tests also run live, under `make long`. `STEPWELL_RECORD=1 pytest -m long tests/doctor` saves those runs as
the new traces, which is needed after a change to the jobs, the probe or the observer.
"""

import functools
import gzip
import json
import os
import re
import sys
from pathlib import Path

import pytest

from stepwell._doctor.diagnose.diagnosis import diagnose
from stepwell._doctor.record.record import Record
from stepwell._doctor.run.replay import replay
from support.doctor import Run

ROOT = Path(__file__).parents[2]
TRACES = ROOT / "tests" / "doctor" / "traces"
RECORDED_AND_LIVE = ["recorded", pytest.param("live", marks=pytest.mark.long)]


def save(name, log):
    """Without the paths of the machine that it was recorded on."""
    text = log.read_text().replace(str(log.parent.parent), "/runs")
    for path, name_there in ((sys.prefix, "/venv"), (ROOT, "/project"), (sys.base_prefix, "/python")):
        text = re.sub(rf"(?<![\w/]){re.escape(str(path))}(?=/)", name_there, text)
    (TRACES / f"{name}.log.gz").write_bytes(gzip.compress(text.encode(), mtime=0))


def saved_if_asked(runs):
    for name, run in runs.items() if os.environ.get("STEPWELL_RECORD") else ():
        save(name, run.folder / "doctor.log")
    return runs


def of_jobs_that_end(way, names, folder):
    """The runs of these jobs of `dying.py`, in one of the ways of `RECORDED_AND_LIVE`."""
    if way == "recorded":
        return {name: Recorded(name, folder) for name in names}
    started = {name: Run.planted(folder, "dying.py", name) for name in names}
    return saved_if_asked({name: run.wait() for name, run in started.items()})


def unpack(name, folder):
    text = gzip.decompress((TRACES / f"{name}.log.gz").read_bytes()).decode()
    (folder / f"{name}.log").write_text(text.replace("/project/", f"{ROOT}/"))
    return folder / f"{name}.log"


def write(events, folder):
    (folder / "edited.log").write_text("".join(json.dumps(each, separators=(",", ":")) + "\n" for each in events))
    return folder / "edited.log"


def edited(log, folder, edit):
    return write(edit([json.loads(line) for line in log.read_text().splitlines()]), folder)


def over_time(log, every=1.0):
    """The report as it stood, again and again during the run."""
    start, *events = map(json.loads, log.read_text().splitlines())
    record, due = Record(start), 0.0
    for event in events:
        record.apply(event)
        if event["event"] == "look" and record.now >= due:
            due = record.now + every
            yield diagnose(record).report


class Recorded:
    """Looks like a `Run` that has ended."""

    def __init__(self, name, folder):
        self.log = unpack(name, folder)

    @functools.cached_property
    def replayed(self):
        return replay(self.log)

    report = property(lambda self: self.replayed.as_json())
    err = property(lambda self: self.replayed.as_text())
    finding = property(lambda self: self.report["findings"][0])
