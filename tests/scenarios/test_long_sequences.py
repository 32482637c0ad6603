import pytest
from scenarios.running import run, summary


@pytest.fixture(scope="module")
def result():
    return summary(run("long_sequences.py", "--ram-mb", 16))


def test_peak_rss_stays_inside_a_twentieth_of_the_data(result):
    assert result["raw_bytes"] >= 20 * result["ram_budget"]
    assert 0 < result["peak_rise"] <= result["ram_budget"]


def test_windows_hold_their_steps_and_what_was_written_back(result):
    assert result["windows"] > result["rewritten"] > 1_000
    assert result["wrong"] == 0
