"""The same calls on DreamerV3's own buffer and on ours, under one seed."""

import collections

import numpy as np
import pytest
from support.dreamer import assert_same_bits, fill, latents, step

from stepwell.integrations.dreamerv3 import Replay


def assert_same_batch(ours, stock, mode="train"):
    batches = [replay.sample(5, mode) for replay in (ours, stock)]
    assert_same_bits(*batches, but=["stepid"])
    assert len({(batch["stepid"].shape, batch["stepid"].dtype) for batch in batches}) == 1
    return batches


@pytest.mark.parametrize("online", [False, True])
@pytest.mark.parametrize(
    ("length", "capacity", "shares"),
    [(1, 2, [1]), (1, 9, [1, 1]), (2, 2, [1]), (5, 40, [1, 1, 1]), (6, 30, [20, 5, 1]), (9, None, [3, 1])],
)
def test_every_batch_is_the_same(embodied, length, capacity, shares, online):
    pair = [kind(length, capacity, chunksize=16, online=online, seed=3) for kind in (Replay, embodied.replay.Replay)]
    random, turns = np.random.default_rng(0), collections.Counter()
    for count in range(1200):
        worker = int(random.choice(len(shares), p=np.divide(shares, sum(shares))))
        for replay in pair:
            replay.add(step(worker, turns[worker]) | {"log/score": 1.0}, worker)
        turns[worker] += 1
        assert len(pair[0]) == len(pair[1])
        # Training must keep up: stock may serve a fresh window that it has evicted, where ours leaves it out.
        if len(pair[0]) and (count % 5 == 0 or (capacity or 10) < 10):
            assert_same_batch(*pair, "report")
            values = latents(random, 5, max(1, length - 1))
            if count >= 600:
                values["dyn/stoch"][0, 0, 0, :3] = -0.0, np.nan, 0.1
            for replay, batch in zip(pair, assert_same_batch(*pair), strict=True):
                replay.update({"stepid": batch["stepid"][:, min(1, length - 1) :], **values})
    ours, stock = (replay.stats() for replay in pair)
    assert list(ours) == list(stock)
    assert all(ours[name] == stock[name] for name in ours.keys() - {"chunks", "ram_gb"})


def every_window(replay):
    batch = replay.sample(3000, "eval")
    places = zip(batch["worker"][:, 0], batch["t"][:, 0], strict=True)
    return {
        place: [batch[key][row].tobytes() for key in sorted(batch) if key != "stepid"]
        for row, place in enumerate(places)
    }


def test_elements_checkpoint_resumes_both_alike(embodied, tmp_path):
    import elements

    def resumed(kind):
        folder = elements.Path(str(tmp_path / kind.__module__))
        checkpoint = elements.Checkpoint(folder / "ckpt")
        checkpoint.replay = replay = kind(4, 200, folder / "replay", save_wait=True)
        checkpoint.load_or_save()
        return replay, checkpoint

    windows = []
    for kind in Replay, embodied.replay.Replay:
        replay, checkpoint = resumed(kind)
        fill(replay, range(20), workers=2)
        checkpoint.save()
        windows.append(every_window(fill(resumed(kind)[0], range(50, 60), workers=2)))
    assert windows[0] == windows[1] and len(windows[0]) == 2 * (17 + 7)


@pytest.mark.parametrize("amount", [None, 20])
def test_it_loads_the_chunks_that_stock_has_saved(embodied, tmp_path, amount):
    stock = embodied.replay.Replay(4, 200, tmp_path, chunksize=500, save_wait=True)
    for start in range(0, 30, 10):
        fill(stock, range(start, start + 10), workers=2).save()
    pair = [kind(4, 200, tmp_path) for kind in (Replay, embodied.replay.Replay)]
    for replay in pair:
        replay.load(amount=amount)
    assert every_window(pair[0]) == every_window(pair[1])
    assert len(pair[0]) == len(pair[1]) >= (amount or 54)
