"""A job that catches its errors stops growing at its limit, and isn't cleared for that."""

import pytest
from support import traces
from support.doctor import marked_line

from stepwell._doctor.run.replay import replay

RESOURCES = {"stuck_at_its_descriptors": "descriptors", "stuck_at_its_memory": "memory"}


@pytest.fixture(scope="module", params=traces.RECORDED_AND_LIVE)
def runs(request, tmp_path_factory):
    return traces.of_jobs_that_end(request.param, RESOURCES, tmp_path_factory.mktemp("stuck"))


@pytest.mark.parametrize("name", RESOURCES)
def test_a_leak_that_rests_at_its_limit_is_still_named(runs, name):
    run = runs[name]
    assert (run.report["verdict"], run.report["exit_code"], run.report["settled"]) == ("leak", 0, True), run.err
    (finding,) = run.report["findings"]
    assert (finding["resource"], finding["site"]) == (RESOURCES[name], marked_line("dying.py", name))
    assert finding["seconds_to_limit"] == 0 and "it has reached the" in finding["advice"]


@pytest.mark.parametrize("name", RESOURCES)
def test_it_is_not_cleared_at_any_time_in_between(runs, name):
    assert {report.verdict for report in traces.over_time(runs[name].log) if report.seconds > 25} == {"leak"}


@pytest.mark.parametrize("name", RESOURCES)
def test_the_same_curve_far_from_any_limit_has_stopped(runs, name, tmp_path):
    def without_limits(events):
        return [event | {"rlimits": {}} if "rlimits" in event else event for event in events]

    assert replay(traces.edited(runs[name].log, tmp_path, without_limits)).verdict == "stable"
