"""The training runs of RLlib that are too slow for CI."""

import pytest
from integrations.rllib_launch import launch

RUNS = [
    "ends_with_the_same_weights_as_on_rllibs_buffer",
    "stateful_dqn_ends_with_the_same_weights",
    "multi_agent_dqn_in_its_checkpoint",
    "priorities_reach_the_steps_whose_errors_they_are",
    "a_turn_based_game_gives_the_same_transitions",
    "dqn_under_the_guard",
    "sac_with_remote_runners",
    "the_pages_code_runs",
]


@pytest.fixture(scope="module")
def outcome(local_ray, tmp_path_factory):
    return launch(local_ray, tmp_path_factory.mktemp("rllib"), RUNS)


@pytest.mark.parametrize("name", RUNS)
def test_a_run_passes_its_checks(name, outcome):
    passed, errors = outcome
    assert name in passed, errors
