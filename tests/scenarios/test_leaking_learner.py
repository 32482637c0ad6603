"""Real RLlib PPO: diagnosed as it dies at a limit; finished under that limit with the guard; and left alone if healthy."""

import re
import sys

import pytest
from scenarios.running import EXAMPLES, summary
from support import STRESS
from support.doctor import Run

SCRIPT = EXAMPLES / "leaking_learner.py"
LEAKING = ["--headroom", "300MB", "--pace", 0.5, "--iterations", 45]


@pytest.fixture(scope="module")
def runs(tmp_path_factory, local_ray):
    folder = tmp_path_factory.mktemp("ppo")
    jobs = {
        "unguarded": LEAKING,
        "guarded": [*LEAKING, "--guard", "checkpoints", "--pace", 0],
        "healthy": ["--healthy", "--pace", 0.3, "--iterations", 500 if STRESS else 60],
    }
    ray = {"before": local_ray.prefix, "env": local_ray.env, "options": ["--restart"]}
    runs = {name: Run(folder / name, sys.executable, SCRIPT, *words, **ray) for name, words in jobs.items()}
    return {name: run.wait(900) for name, run in runs.items()}


def iterations(run):
    return [int(number) for number in re.findall(r"^iteration (\d+)", run.out, re.MULTILINE)]


def test_without_the_guard_the_run_dies_at_its_limit(runs):
    assert runs["unguarded"].report["exit_code"] != 0
    assert 10 < iterations(runs["unguarded"])[-1] < 45
    assert runs["unguarded"].finding["seconds_to_limit"] == 0


def test_the_doctor_names_the_driver_and_the_line_and_clears_the_worker(runs):
    run = runs["unguarded"]
    line = next(number for number, text in enumerate(SCRIPT.read_text().splitlines(), 1) if "# the leak" in text)
    assert (run.report["verdict"], run.finding["kind"], run.finding["site"]) == ("leak", "native", f"{SCRIPT}:{line}")
    assert len(run.report["findings"]) == 1 and run.finding["rate_per_second"] > 1e6
    assert re.search(r"\(the driver\) gains .* native memory, under .*data limit.* away", run.err), run.err
    assert re.search(r"are stable: .*ray::MultiAgentEnvRunner", run.err)


def test_with_the_guard_the_run_restarts_and_finishes(runs):
    run = runs["guarded"]
    assert run.report["exit_code"] == 0, run.err
    assert "restart 1 of the job, before it runs out of memory" in run.err
    result = summary(run.out)
    assert 10 < result["resumed_at"] < result["iterations"] == 45
    # No iteration is run twice, and the counters carry on.
    assert iterations(run) == sorted(set(iterations(run)))
    assert result["steps"] >= 45 * 64
    assert [path.name for path in (run.folder / "checkpoints").iterdir()] == [f"guard-{result['resumed_at']:09}"]


def test_the_callback_puts_metrics_in_the_results(runs):
    metrics = summary(runs["guarded"].out)["guard"]
    assert metrics["processes"] > 3 and metrics["memory"] > 2e8 and 0 < metrics["memory_share"] < 1


def test_a_healthy_run_raises_no_alarm(runs):
    assert runs["healthy"].report == {"verdict": "stable", "exit_code": 0, "findings": []}, runs["healthy"].err
    assert "gains" not in runs["healthy"].err
