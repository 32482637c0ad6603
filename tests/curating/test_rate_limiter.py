"""Actors and learners keep their ratio."""

import contextlib
import multiprocessing
import pickle
import random

import numpy as np
import pytest
from curating.takes import act

import stepwell


def test_a_timeout_says_which_side_is_behind_and_copies_share_the_count(store):
    table = store.table("replay")
    table.extend({"x": np.arange(5)})
    limiter, other = (stepwell.RateLimiter(table, 4, min_steps=10, slack=8) for _ in range(2))
    copy = pickle.loads(pickle.dumps(limiter))
    with pytest.raises(TimeoutError, match="actors are behind: the table has 5 steps"):
        limiter.wait_to_sample(1, timeout=0.01)
    table.extend({"x": np.arange(8)})
    with pytest.raises(TimeoutError, match="learners are behind: they have drawn 0 of the 12"):
        limiter.wait_to_add(timeout=0)
    copy.wait_to_sample(20, timeout=0)
    limiter.wait_to_add(timeout=0)
    with pytest.raises(TimeoutError, match="earned 12 rows, and 20 have been drawn"):
        limiter.wait_to_sample(1, timeout=0)
    other.wait_to_sample(20, timeout=0)


@pytest.mark.parametrize(("ratio", "slack"), [(0.3, 0), (1, 0), (7.5, 3), (64, None)])
def test_one_side_can_always_go_on_whatever_the_counts(store, ratio, slack):
    table, rng = store.table("replay", capacity=50), random.Random(0)
    limiter = stepwell.RateLimiter(table, ratio, min_steps=20, slack=slack)
    for _ in range(200):
        steps, rows, moved = rng.choice([1, 3, 200]), rng.choice([1, 32, 5000]), False
        with contextlib.suppress(TimeoutError):
            limiter.wait_to_add(steps, timeout=0)
            moved = len(table.extend({"x": np.zeros(steps)}))
        with contextlib.suppress(TimeoutError):
            limiter.wait_to_sample(rows, timeout=0)
            moved = True
        assert moved


def test_processes_are_held_to_the_ratio(store):
    table = store.table("replay")
    limiter = stepwell.RateLimiter(table, 8, min_steps=100, slack=64)
    actors = [multiprocessing.get_context(way).Process(target=act, args=(table, limiter)) for way in ("fork", "spawn")]
    for actor in actors:
        actor.start()
    for update in range(1, 126):
        limiter.wait_to_sample(32, timeout=60)
        # Each actor may have been let through for a step that it hadn't added when the other looked.
        assert abs(8 * (len(table) - 100) - 32 * update) <= 64 + 2 * 8
    for actor in actors:
        actor.join()
    assert [actor.exitcode for actor in actors] == [0, 0]
