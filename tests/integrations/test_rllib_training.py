"""Real DQN and SAC, with a checkpoint and a resume. tests/with_rllib has the other runs."""

from integrations.rllib_launch import launch

RUNS = ["dqn_in_its_checkpoint", "multi_agent_sac_by_name"]


def test_training_goes_on_after_a_checkpoint_with_the_same_steps_and_priorities(local_ray, tmp_path):
    passed, errors = launch(local_ray, tmp_path, RUNS)
    assert passed == RUNS, errors
