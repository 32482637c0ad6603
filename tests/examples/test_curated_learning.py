"""Short runs of the examples that learn from labelled episodes, goals and demonstrations."""

import pytest
from scenarios.running import run, summary
from support import STRESS

pytestmark = pytest.mark.long


def test_cloning_learns_from_the_successes_and_resumes_in_mid_epoch(tmp_path):
    def clone(name, *more):
        return summary(
            run(
                "behaviour_cloning.py",
                "--run",
                tmp_path / name,
                "--takes",
                80,
                "--epochs",
                4,
                "--eval-episodes",
                4,
                *more,
            )
        )

    whole, stopped = clone("whole"), clone("resumed", "--stop-after", 133)
    assert stopped["stopped_at"] % stopped["per_epoch"]
    assert clone("resumed")["weights"] == whole["weights"]
    assert whole["trained_on"] < whole["takes"] < 80
    assert whole["return"] > -500  # random play scores about -1,200


def test_hindsight_solves_what_the_same_agent_fails_without_it():
    short = ("--bits", 14, "--updates", 1500, "--eval-every", 10_000)
    assert summary(run("hindsight.py", *short))["success"] > 0.6
    assert summary(run("hindsight.py", *short, "--hindsight", 0))["success"] < 0.1


def test_rlpd_keeps_its_ratio_and_gets_rewards_that_the_actor_never_saw():
    """When it swings up depends on the processes' timing, so only the long form asks for that."""
    updates = 6000 if STRESS else 600
    result = summary(run("rlpd.py", "--updates", updates, "--eval-every", 10_000))
    assert result["exit_code"] == 0
    assert abs(result["steps"] - (200 + updates / 2)) <= 100
    assert result["mean_reward"] < -0.5
    assert result["return"] > -400 or not STRESS  # random play scores about -1,200
