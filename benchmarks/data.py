"""The experience that every buffer gets: real Atari play, and vectors of HalfCheetah's size."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

CACHE = Path(__file__).parent.parent / "build" / "recordings"
FIVE_GAMES = ("Pong", "Breakout", "MsPacman", "Seaquest", "Enduro")
Step = dict[str, Any]


@dataclass
class Recording:
    """Step i sees `frames[stacks[i, :-1]]`, and then `frames[stacks[i, 1:]]`, as `arrange` lays them out."""

    frames: np.ndarray
    stacks: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    arrange: Callable[[np.ndarray], np.ndarray] = np.asarray

    def __len__(self) -> int:
        return len(self.stacks)

    @property
    def is_stacked_first(self) -> bool:
        """Whether an observation's first axis counts its frames."""
        return self.arrange is np.asarray

    def rows(self, index: Any) -> Step:
        small = {name: getattr(self, name)[index] for name in ("action", "reward", "terminated", "truncated")}
        obs, next_obs = (self.arrange(self.frames[self.stacks[index, part]]) for part in (slice(-1), slice(1, None)))
        return {"obs": obs, "next_obs": next_obs, **small}

    def chunks(self, steps: int) -> Iterator[Step]:
        """Past its end, the recording plays again."""
        at_once = min(500, 20_000_000 // self.frames[0].nbytes)
        for start in range(0, steps, at_once):
            yield self.rows(np.arange(start, min(steps, start + at_once)) % len(self))


def every_fifth_game() -> list[str]:
    import ale_py  # noqa: F401
    import gymnasium

    return sorted(name[4:-3] for name in gymnasium.registry if name.startswith("ALE/") and name.endswith("-v5"))[::5]


def atari(game: str, steps: int = 20_000) -> Recording:
    """Random play with the standard preprocessing: 84x84 grey frames, 4 skipped, stacked by 4."""
    path = CACHE / f"{game}-{steps}.npz"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        np.savez(path.with_suffix(".partial.npz"), **_play(game, steps))
        path.with_suffix(".partial.npz").rename(path)
    with np.load(path) as saved:
        return Recording(**saved)


def _play(game: str, steps: int) -> dict[str, np.ndarray]:
    import ale_py
    import gymnasium

    ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
    env = gymnasium.wrappers.AtariPreprocessing(gymnasium.make(f"ALE/{game}-v5", frameskip=1))
    env.action_space.seed(0)
    frames, stack, rows = [env.reset(seed=0)[0]], [0] * 4, []
    for step in range(steps):
        action = env.action_space.sample()
        frame, reward, terminated, truncated, _ = env.step(action)
        stack = [*stack[-4:], len(frames)]
        frames.append(frame)
        rows.append((stack, action, np.float32(reward), terminated, truncated or step == steps - 1))
        if terminated or truncated:
            stack = [len(frames)] * 4
            frames.append(env.reset()[0])
    names = ("stacks", "action", "reward", "terminated", "truncated")
    return {"frames": np.array(frames)} | dict(zip(names, map(np.array, zip(*rows, strict=True)), strict=True))


def noise(steps: int) -> Recording:
    """Incompressible frames, in episodes of 1,000 steps."""
    index = np.arange(steps)
    stacks = np.maximum(index[:, None] % 1000 + np.arange(-3, 2), 0) + (index // 1000 * 1001)[:, None]
    frames = np.random.default_rng(0).integers(0, 256, (stacks.max() + 1, 84, 84), np.uint8)
    return Recording(frames, stacks, index % 6, np.zeros(steps, np.float32), index % 1000 == 999, index < 0)


def vectors(steps: int, streams: int = 0, width: int = 17) -> Step:
    """`width` floats of observation and 6 of action, in episodes of 1,000 steps, as `[steps, (streams,) ...]`."""
    random, shape = np.random.default_rng(0), (steps, streams) if streams else (steps,)
    obs, next_obs = random.standard_normal((2, *shape, width), np.float32)
    truncated = np.zeros(shape, bool)
    truncated[999::1000] = True
    obs[1:][~truncated[:-1]] = next_obs[:-1][~truncated[:-1]]
    return {
        "obs": obs,
        "next_obs": next_obs,
        "action": random.standard_normal((*shape, 6), np.float32),
        "reward": random.standard_normal(shape, np.float32),
        "terminated": np.zeros(shape, bool),
        "truncated": truncated,
    }


def rows(steps: Step, index: Any) -> Step:
    return {name: column[index] for name, column in steps.items()}
