"""RLlib's DQN on Pong, end to end, with its own prioritized buffer and with ours. It needs RLlib, torch and ale-py.

Both are in one confined process and take turns, with the same seed. A buffer's RAM is the RSS that goes when it is
deleted; for ours, with what its store counts.
"""

import importlib
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.measure import Row, in_turns, keep_freed_pages, rss_in_use, scratch

# The tests' confinement keeps Ray on this machine.
sys.path.append(str(Path(__file__).parents[1] / "tests"))
from support.ray import confined

# Steps in a turn, and rounds. `in_turns` takes two turns a round, and one round more.
_FILLING, _TRAINING = (200, 11), (12, 11)
_RANDOM_STEPS = 2 * _FILLING[0] * (_FILLING[1] + 1)


def run() -> Iterator[Row]:
    with confined() as local, scratch() as folder:
        command = [*local.prefix, sys.executable, "-m", "benchmarks.rllib_pong", str(folder)]
        output = subprocess.run(command, env=local.env, stdout=subprocess.PIPE, text=True, check=True).stdout
    rates, steps, ram = json.loads(output.splitlines()[-1])
    for phase, figures in rates.items():
        yield Row.against_best(f"RLlib's DQN on Pong, {phase}", figures, 1, "/s")
    yield Row.against_best(f"Its buffer's RAM, at {steps:,} steps", ram, 10, "B")


def _pong(config: Any) -> Any:
    import ale_py
    import gymnasium
    from ray.rllib.env.wrappers.atari_wrappers import wrap_atari_for_new_api_stack

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    return wrap_atari_for_new_api_stack(gymnasium.make("PongNoFrameskip-v4"), framestack=4)


def _config() -> Any:
    """RLlib's defaults and Atari wrappers, but for Atari's usual update every 4 steps, and a first stretch of play."""
    from ray import tune
    from ray.rllib.algorithms.dqn import DQNConfig

    tune.register_env("pong", _pong)
    config = DQNConfig().environment("pong").debugging(seed=0).env_runners(rollout_fragment_length=4)
    config.reporting(min_sample_timesteps_per_iteration=0)
    return config.training(num_steps_sampled_before_learning_starts=_RANDOM_STEPS + 1)


def _stepping(algorithm: Any, steps: int) -> Any:
    def step() -> None:
        for _ in range(steps // 4):
            algorithm.training_step()

    return step


def _freed(algorithm: Any) -> int:
    before = rss_in_use()
    algorithm.local_replay_buffer = None
    return before - rss_in_use()


def _measure(folder: Path) -> list[Any]:
    # RLlib imports DeepMind Control if it is there, and Triton crashes if it is loaded after that one's LLVM.
    importlib.import_module("torch._dynamo")
    import ray

    import stepwell
    from stepwell.integrations.rllib import PrioritizedEpisodeReplayBuffer

    keep_freed_pages()
    ray.init(num_cpus=1, include_dashboard=False, object_store_memory=100 << 20, log_to_driver=False)
    store = stepwell.open(folder / "store")
    ours = _config().training(replay_buffer_config={"store": store, "name": "replay"})
    ours.callbacks(on_algorithm_init=PrioritizedEpisodeReplayBuffer.install)
    algorithms, rates = {"Stepwell": ours.build_algo(), "RLlib": _config().build_algo()}, {}
    for phase, (steps, rounds) in {"before it learns": _FILLING, "in training": _TRAINING}.items():
        calls = {name: _stepping(algorithm, steps) for name, algorithm in algorithms.items()}
        rates[phase] = {name: steps / seconds for name, seconds in in_turns(calls, 1, rounds).items()}
    buffers = [algorithm.local_replay_buffer for algorithm in algorithms.values()]
    assert all(buffer.get_sampled_timesteps() for buffer in buffers) and len(buffers[0]) == len(buffers[1])
    steps, claimed = len(buffers[0]), store.usage().ram_bytes
    del buffers
    freed = {name: _freed(algorithm) for name, algorithm in algorithms.items()}
    return [rates, steps, freed | {"Stepwell": max(freed["Stepwell"], 0) + claimed}]


if __name__ == "__main__":
    print(json.dumps(_measure(Path(sys.argv[1]))))
