"""Made-up films, each of the kind that one of the codecs is for. Each is `[frames, height, width, ...]`."""

import numpy as np


def _scrolled(world, frames, height, width):
    """A camera that pans over the world, and rests now and then."""
    moves = np.random.default_rng(1).integers(-2, 3, (frames, 2)) * (np.arange(frames) % 5 > 0)[:, None]
    corners = np.cumsum(moves, axis=0) % 16
    return np.array([world[top : top + height, left : left + width] for top, left in corners])


def _landscape(height, width):
    y, x = np.mgrid[: height + 16, : width + 16]
    return np.sin(x / 19) * np.cos(y / 13) / 2 + 0.5


def sprites(frames, height, width):
    film = np.tile(np.random.default_rng(0).integers(0, 256, (height, width), np.uint8), (frames, 1, 1))
    for index, frame in enumerate(film):
        frame[index % (height - 3) :][:3, index // 3 % (width - 3) :][:, :3] = index % 256
        frame[-3:-1] = index // 7 % 256
        frame[-1] = frame[0] + index // 9 % 256
    return film


def camera(frames, height, width, channels=3):
    world = _landscape(height, width)[..., None] * [200, 180, 150, 90][:channels]
    grain = np.random.default_rng(0).integers(0, 4, (frames, height, width, channels))
    return (_scrolled(world, frames, height, width) + grain).astype(np.uint8)


def render(frames, height, width):
    """A shaded ball before a textured wall that stands still."""
    film = np.tile(np.random.default_rng(0).integers(0, 256, (height, width, 3), np.uint8), (frames, 1, 1, 1))
    film[:, height // 2 :] += np.random.default_rng(1).integers(0, 2, film[:, height // 2 :].shape, np.uint8)
    return film


def tiles(frames, height, width):
    random = np.random.default_rng(0)
    chosen = random.integers(0, 256, (12, 8, 8, 3), np.uint8)[
        random.integers(12, size=(height // 8 + 3, width // 8 + 3))
    ]
    return _scrolled(np.concatenate(np.concatenate(chosen, axis=1), axis=1), frames, height, width)


def palette(frames, height, width, colours=150):
    random = np.random.default_rng(0)
    table = random.integers(0, 256, (colours, 3), np.uint8)
    table = table[np.argsort(table.sum(axis=1))]
    shades = _scrolled(_landscape(height, width), frames, height, width) * (colours - 4)
    return table[shades.astype(int) + random.integers(0, 4, shades.shape)]


def depth(frames, height, width, dtype=np.uint16):
    distances = _scrolled(_landscape(height, width), frames, height, width) * 600 + 30_000
    return (distances + np.random.default_rng(0).integers(0, 4, distances.shape)).astype(int).astype(dtype)


def noise(frames, height, width):
    return np.random.default_rng(0).integers(0, 256, (frames, height, width), np.uint8)


def _channels_first(make):
    return lambda *size: np.ascontiguousarray(np.moveaxis(make(*size), -1, 1))


FILMS = {
    "sprites": sprites,
    "camera": camera,
    "camera, channels first": _channels_first(camera),
    "camera, grey": lambda *size: camera(*size)[..., 0],
    "camera, four channels": lambda *size: camera(*size, channels=4),
    "render": render,
    "tiles": tiles,
    "tiles, channels first": _channels_first(tiles),
    "palette": palette,
    "palette, channels first": _channels_first(palette),
    "depth": depth,
    "depth, float32": lambda *size: depth(*size, np.float32),
    "noise": noise,
}

# Each takes stacks shaped `[steps, frames, ...]`.
STACKINGS = {
    "single": lambda stacks: stacks[:, -1],
    "first axis": lambda stacks: stacks,
    "newest first": lambda stacks: stacks[:, ::-1],
    "last axis": lambda stacks: np.moveaxis(stacks, 1, -1),
    "joined first": lambda stacks: np.concatenate(list(stacks.swapaxes(0, 1)), axis=1),
    "joined last": lambda stacks: np.concatenate(list(stacks.swapaxes(0, 1)), axis=-1),
}


def transitions(film, stacking="single", count=3):
    """One episode, whose first stack repeats the first frame."""
    times = np.maximum(np.arange(len(film) - 1)[:, None] + np.arange(1 - count, 2), 0)
    obs, next_obs = (np.ascontiguousarray(STACKINGS[stacking](film[part])) for part in (times[:, :-1], times[:, 1:]))
    return {"obs": obs, "next_obs": next_obs, "terminated": np.arange(len(times)) == len(times) - 1}
