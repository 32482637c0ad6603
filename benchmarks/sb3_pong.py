"""SB3's DQN on Pong, end to end, with its own buffer and with ours.

Both are in one process and take turns, with the same seed. A buffer's RAM is the RSS that goes when it is deleted;
for ours, what its store counts, if that is more.
"""

import functools
from collections.abc import Iterator
from typing import Any

from benchmarks.measure import Row, in_turns, rss_in_use

# Steps in a turn, and rounds. `in_turns` takes two turns a round, and one round more.
_FILLING, _TRAINING = (250, 15), (40, 11)
_RANDOM_STEPS = 8_000


def _model(buffer_class: Any) -> Any:
    """SB3's defaults, but for its Atari wrappers, a buffer that fits in RAM, and a first stretch of random play."""
    import ale_py
    from stable_baselines3 import DQN
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.logger import Logger
    from stable_baselines3.common.vec_env import VecFrameStack

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = VecFrameStack(make_atari_env("PongNoFrameskip-v4", seed=0), 4)
    options = {"buffer_size": 100_000, "learning_starts": _RANDOM_STEPS, "replay_buffer_class": buffer_class}
    model = DQN("CnnPolicy", env, seed=0, device="cpu", **options)
    model.set_logger(Logger(None, []))
    return model


def _freed(model: Any) -> int:
    before = rss_in_use()
    model.replay_buffer = None
    return before - rss_in_use()


def run() -> Iterator[Row]:
    from stepwell.integrations.sb3 import ReplayBuffer

    models = {"Stepwell": _model(ReplayBuffer), "SB3": _model(None)}
    for phase, (steps, rounds) in {"in random play": _FILLING, "in training": _TRAINING}.items():
        calls = {name: functools.partial(m.learn, steps, reset_num_timesteps=False) for name, m in models.items()}
        rates = {name: steps / seconds for name, seconds in in_turns(calls, 1, rounds).items()}
        yield Row.against_best(f"SB3's DQN on Pong, {phase}", rates, 1, "/s")
    work = f"Its buffer's RAM, at {models['SB3'].replay_buffer.size():,} steps"
    claimed = models["Stepwell"].replay_buffer._ring.table._store.usage().ram_bytes
    freed = {name: _freed(model) for name, model in models.items()}
    print(f"  the store counts {claimed:,} B, and deleting it freed {freed['Stepwell']:,} B", flush=True)
    yield Row.against_best(work, freed | {"Stepwell": max(claimed, freed["Stepwell"])}, 10, "B")
