"""Real RLlib PPO with a leaking learner: diagnosed, and finished under a limit that it would otherwise pass.

Starting Ray is slow, so the run that dies and the healthy one belong to the long form.
"""

import re
import sys

import pytest
from scenarios.running import EXAMPLES, summary
from support import STRESS
from support.doctor import Run

SCRIPT = EXAMPLES / "leaking_learner.py"
ITERATIONS = 42
# The leak reaches its limit after 30 iterations. Under stress another suite shares the cores, and slows the doctor.
PACE = 2.0 if STRESS else 0.8
LEAKING = ["--headroom", "300MB", "--pace", PACE, "--iterations", ITERATIONS]


@pytest.fixture(scope="module")
def ppo(tmp_path_factory, local_ray):
    def run(*words):
        confined = {"before": local_ray.prefix, "env": local_ray.env, "options": ["--restart"]}
        return Run(tmp_path_factory.mktemp("ppo"), sys.executable, SCRIPT, *words, **confined).wait(900)

    return run


@pytest.fixture(scope="module")
def guarded(ppo):
    return ppo(*LEAKING, "--guard", "checkpoints")


def iterations(run):
    return [int(number) for number in re.findall(r"^iteration (\d+)", run.out, re.MULTILINE)]


def check_diagnosis(run):
    line = next(number for number, text in enumerate(SCRIPT.read_text().splitlines(), 1) if "# the leak" in text)
    assert (run.report["verdict"], len(run.report["findings"])) == ("leak", 1), run.err
    assert (run.finding["kind"], run.finding["site"]) == ("native", f"{SCRIPT}:{line}"), run.err
    assert run.finding["rate_per_second"] > 1e6
    assert re.search(r"\(the driver\) gains .* native memory, under .*data limit.* away", run.err), run.err
    assert re.search(r"are stable: .*ray::MultiAgentEnvRunner", run.err), run.err


@pytest.mark.long
def test_the_doctor_names_the_driver_and_the_line_and_clears_the_worker(guarded):
    check_diagnosis(guarded)


def test_with_the_guard_the_run_restarts_and_finishes(guarded):
    assert guarded.report["exit_code"] == 0, guarded.err
    assert "restart 1 of the job, before it runs out of memory" in guarded.err
    result = summary(guarded.out)
    assert 10 < result["resumed_at"] < result["iterations"] == ITERATIONS
    # No iteration is run twice, and the counters carry on.
    assert iterations(guarded) == sorted(set(iterations(guarded)))
    assert result["steps"] >= ITERATIONS * 64
    saved = [path.name for path in (guarded.folder / "checkpoints").iterdir()]
    assert saved == [f"guard-{result['resumed_at']:09}"]


def test_the_callback_puts_metrics_in_the_results(guarded):
    metrics = summary(guarded.out)["guard"]
    assert metrics["processes"] > 3 and metrics["memory"] > 2e8 and 0 < metrics["memory_share"] < 1


if STRESS:

    def test_without_the_guard_the_run_fails_at_its_limit(ppo):
        run = ppo(*LEAKING)
        if run.report["exit_code"]:
            assert 10 < iterations(run)[-1] < ITERATIONS
        else:
            # RLlib swallows a MemoryError that comes as it fetches the samples, and goes on without any.
            assert "MemoryError" in run.err and 10 * 64 < summary(run.out)["steps"] < ITERATIONS * 64
        assert run.finding["seconds_to_limit"] == 0
        check_diagnosis(run)

    def test_a_healthy_run_raises_no_alarm(ppo):
        run = ppo("--healthy", "--pace", 0.3, "--iterations", 200)
        assert run.report == {"verdict": "stable", "exit_code": 0, "findings": [], "settled": True}, run.err
        assert "gains" not in run.err, run.err
