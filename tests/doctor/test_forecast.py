"""A slow death was forecast, and under Slurm the doctor says whether it comes before the job's end time."""

import os
import time

import pytest
from support import traces
from support.doctor import Run
from support.traces import edited

from stepwell._doctor.observe import slurm
from stepwell._doctor.run.replay import replay

SLOW = ["slowly_of_descriptors", "slowly_of_memory"]


@pytest.fixture(scope="module", params=traces.RECORDED_AND_LIVE)
def runs(request, tmp_path_factory):
    return traces.of_jobs_that_end(request.param, SLOW, tmp_path_factory.mktemp("forecasts"))


@pytest.mark.parametrize("name", SLOW)
def test_a_quarter_of_the_way_the_forecast_is_within_a_fifth(runs, name):
    run, died = runs[name], replay(runs[name].log).seconds
    early = replay(run.log, until=died / 4)
    print(f"{name}: died after {died:.1f} s; forecast {early.seconds + early.findings[0].seconds_to_limit:.1f} s")
    assert early.seconds + early.findings[0].seconds_to_limit == pytest.approx(died, rel=0.2)
    assert (run.report["verdict"], run.report["exit_code"], run.finding["seconds_to_limit"]) == ("leak", 1, 0)


def test_a_memory_error_is_put_down_to_the_limit_that_was_hit(runs):
    assert "MemoryError: it had reached its address space limit" in runs["slowly_of_memory"].finding["advice"]


def test_descriptors_that_were_never_surveyed_are_named_from_the_last_words(runs, tmp_path):
    """As when a leak first shows at the moment that the job dies."""
    log = edited(runs["slowly_of_descriptors"].log, tmp_path, lambda all: [e for e in all if e["event"] != "survey"])
    finding = replay(log).as_json()["findings"][0]
    assert finding["kind"] == "file" and "Most were for files (/dev/null)" in finding["advice"], finding
    assert "unknown" not in finding["advice"]


@pytest.mark.parametrize(("seconds", "words"), [(30, "will last until"), (7_200, "won't last until")])
def test_the_forecast_is_held_against_slurms_end_time(runs, tmp_path, seconds, words):
    deadline = {"event": "deadline", "time": 0, "seconds_left": seconds}
    report = replay(edited(runs["slowly_of_memory"].log, tmp_path, lambda all: [all[0], deadline, *all[1:]]), until=20)
    assert f"{words} its Slurm end time" in report.as_text() and words in report.as_json()["findings"][0]["advice"]


def test_slurms_end_time_reaches_the_report(tmp_path):
    environment = os.environ | {"SLURM_JOB_END_TIME": str(int(time.time()) + 10 * 86_400)}
    assert "will last until its Slurm end time, 10 days from now" in Run(tmp_path, "true", env=environment).wait().err


@pytest.mark.parametrize(
    ("answer", "seconds"), [("2-03:00:10", 183_610), ("1:00:00", 3_600), ("4:05", 245), ("UNLIMITED", None), ("", None)]
)
def test_an_older_slurm_is_asked_for_the_time_left(tmp_path, monkeypatch, answer, seconds):
    (tmp_path / "squeue").write_text(f'#!/bin/sh\n[ "$*" = "--noheader --jobs=77 --format=%L" ] && echo "{answer}"\n')
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("SLURM_JOB_ID", "77")
    monkeypatch.delenv("SLURM_JOB_END_TIME", raising=False)
    assert slurm.seconds_left() == seconds
