import pytest
from scenarios.running import run, summary
from scipy import stats


@pytest.fixture(scope="module")
def result():
    return summary(run("many_tables.py"))


def test_a_thousand_tables_take_the_handles_of_one(result):
    assert result["all_tables"] == result["one_table"]
    assert 1 <= result["all_tables"]["mappings"] <= 8


def test_tables_larger_than_ram_stay_inside_it(result):
    assert result["disk_bytes"] > 3 * result["ram_budget"]
    assert result["rss_rise"] <= result["ram_budget"]


def test_tables_are_drawn_evenly_whatever_their_sizes(result):
    assert result["draws"] >= 100 * 1_000
    assert 0.001 < stats.chi2.cdf(result["chi_square"], 1_000 - 1) < 0.999


def test_samples_and_reads_by_id_give_the_named_step(result):
    assert result["wrong"] == 0
