"""Makes consecutive steps, as envs do, in each of the shapes that a table stores in its own way."""

import numpy as np

from stepwell import Field

FRAME = (12, 10)
STACKS = {
    "first axis": np.stack,
    "last axis": lambda frames: np.stack(frames, -1),
    "newest first": lambda frames: np.stack(frames[::-1]),
    "joined channels": lambda frames: np.concatenate([np.stack([f, ~f, f // 2], -1) for f in frames], -1),
    "one image": lambda frames: np.tile(frames[-1], (2, 2)),
    "vector": lambda frames: frames[-1].sum(0, dtype=np.float32),
}
EXTRAS = {"state": Field((3,), "float32", mutable=True), "seen": Field((None, 2), "int16")}
EXTRAS["next_seen"] = EXTRAS["seen"]


class World:
    """Steps are flat dicts. With `extras` they are nested, and have mutable, ragged and text fields."""

    def __init__(self, stack, extras, seed):
        self.random = np.random.default_rng(seed)
        self.fields = EXTRAS if extras else {}
        self._stack, self._frames = STACKS[stack], {}

    def step(self, stream, ending):
        """`ending` is the chance of an episode's end, and also of a reset that no flag announces."""
        random = self.random
        if stream not in self._frames or random.random() < ending:
            self._frames[stream] = [self._changed(np.zeros(FRAME, np.uint8))] * 4
        frames = self._frames[stream]
        later = self._frames[stream] = [*frames[1:], self._changed(frames[-1])]
        terminated, truncated = random.random(2) < ending / 2
        if terminated or truncated:
            del self._frames[stream]
        step = {"action": np.int64(random.integers(9)), "reward": np.float32(random.integers(-4, 5) / 2)}
        step |= {"terminated": terminated, "truncated": truncated}
        step |= self._observe(frames, "") | self._observe(later, "next_")
        if self.fields:
            step |= {"state": random.random(3, np.float32), "note": "é" * random.integers(3)}
        return step

    def _observe(self, frames, prefix):
        if not self.fields:
            return {f"{prefix}obs": self._stack(frames)}
        total = int(frames[-1].sum())
        seen = np.full((total % 3, 2), total, np.int16)
        return {f"{prefix}obs/view": self._stack(frames), f"{prefix}obs/sum": np.int32(total), f"{prefix}seen": seen}

    def _changed(self, frame):
        frame, luck = frame.copy(), self.random.random()
        if luck < 0.05:
            frame[:] = self.random.integers(256, size=FRAME)
        elif luck < 0.15:
            frame[self.random.integers(FRAME[0]) :] = self.random.integers(256)
        elif luck < 0.9:
            frame.flat[self.random.integers(frame.size, size=3)] = self.random.integers(256, size=3)
        return frame


def nested(flat):
    tree = {}
    for name, value in flat.items():
        branch, _, leaf = name.rpartition("/")
        (tree.setdefault(branch, {}) if branch else tree)[leaf] = value
    return tree


def columns(steps):
    """Many steps as one dict."""
    lists = {name: [step[name] for step in steps] for name in steps[0]}
    return nested({name: rows if name.endswith(("seen", "note")) else np.stack(rows) for name, rows in lists.items()})
