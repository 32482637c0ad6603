"""Tianshou's DQN on Pong, end to end, with its own buffer and with ours. It needs tianshou, ale-py and OpenCV.

The settings are those of Tianshou's Atari example, whose buffer already holds each frame only once, but for half
its size. The runs are in one process, on one thread, and take turns.

After each collection the trainer calls `hasnull`, for which the stock buffer copies all that it holds. So the runs
are timed while the buffers are nearly empty, where that costs the least. They are timed again with full buffers,
beside a stock buffer whose `hasnull` does nothing. A buffer's RAM is its arrays, and for ours also what its store
counts.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

import stepwell
from benchmarks.measure import Row, in_turns, scratch

_SIZE, _ENVS, _BATCH = 50_000, 10, 32
_OPTIONS = {"ignore_obs_next": True, "save_only_last_obs": True, "stack_num": 4}


class _Run:
    """A call is one step of the trainer: a step of each env, the check, and one update."""

    def __init__(self, buffer: Any) -> None:
        import torch
        from tianshou.algorithm import DQN
        from tianshou.algorithm.modelfree.dqn import DiscreteQLearningPolicy
        from tianshou.algorithm.optim import AdamOptimizerFactory
        from tianshou.data import Collector
        from tianshou.env.atari.atari_network import DQNet
        from tianshou.trainer import OffPolicyTrainerParams

        envs = _envs()
        torch.manual_seed(0)
        actions = envs.action_space[0]
        policy = DiscreteQLearningPolicy(model=DQNet(4, 84, 84, actions.n), action_space=actions, eps_training=1.0)
        dqn = DQN(policy=policy, optim=AdamOptimizerFactory(lr=1e-4), n_step_return_horizon=3, target_update_freq=500)
        self.collector = Collector(dqn, envs, buffer, exploration_noise=True)
        schedule = {"collection_step_num_env_steps": _ENVS, "update_step_num_gradient_steps_per_sample": 0.1}
        quiet = {"verbose": False, "show_progress": False}
        self._trainer = dqn.create_trainer(
            OffPolicyTrainerParams(training_collector=self.collector, batch_size=_BATCH, **schedule, **quiet)
        )
        self._trainer.reset()
        self.collector.collect(n_step=_BATCH * _ENVS, random=True)

    def __call__(self) -> None:
        self._trainer._training_step()


def _envs() -> Any:
    import ale_py
    import gymnasium
    from tianshou.env import DummyVectorEnv
    from tianshou.env.atari.atari_wrapper import wrap_deepmind

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    envs = DummyVectorEnv([lambda: wrap_deepmind(gymnasium.make("PongNoFrameskip-v4"))] * _ENVS)
    envs.seed(0)
    return envs


def _rates(runs: dict[str, _Run], rounds: int) -> dict[str, float]:
    return {name: _ENVS / seconds for name, seconds in in_turns(runs, 1, rounds).items()}


def _fill(run: _Run, other: Any) -> None:
    """Both buffers get the same random play."""
    run.collector.set_on_step_hook(lambda _, step: other.add(step))
    run.collector.collect(n_step=_SIZE, random=True)
    run.collector.set_on_step_hook(None)


def _array_bytes(value: Any) -> int:
    from tianshou.data import Batch

    if isinstance(value, Batch | dict):
        return sum(map(_array_bytes, value.values()))
    return value.nbytes if isinstance(value, np.ndarray) else 0


def run() -> Iterator[Row]:
    import torch
    from tianshou import data

    from stepwell.integrations.tianshou import VectorReplayBuffer

    torch.set_num_threads(1)
    with scratch() as folder, stepwell.open(folder / "store") as store:
        ours = VectorReplayBuffer(_SIZE, _ENVS, store=store, **_OPTIONS)
        stock = data.VectorReplayBuffer(_SIZE, _ENVS, **_OPTIONS)
        runs = {"Stepwell": _Run(ours), "Tianshou": _Run(stock)}
        rates = _rates(runs, 15)
        yield Row.against_best(f"Tianshou's DQN on Pong, in its first {len(stock):,} steps", rates, 1, "/s")

        _fill(runs["Stepwell"], stock)
        stock.hasnull = lambda: False
        rates = _rates({"Stepwell": runs["Stepwell"], "Tianshou without its check": runs["Tianshou"]}, 60)
        yield Row.against_best(f"The same at {len(stock):,} steps", rates, 1, "/s")

        steps = ours._arrays.steps
        held = store.usage().ram_bytes + _array_bytes(vars(steps))
        yield Row.against_best("Its buffer's RAM", {"Stepwell": held, "Tianshou": _array_bytes(vars(stock))}, 10, "B")
