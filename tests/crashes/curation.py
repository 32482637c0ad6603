"""The calls that curate episodes, each with the two states in which an interrupt may leave their table."""

import numpy as np

# Each episode's labels, by its id.
BEFORE = {0: {"good": True}, 1: {"good": False}, 2: {"good": True}}
LENGTH = 3


def _add(table, number, labels):
    table.add_episode({"number": np.full(LENGTH, number)}, labels=labels)


# Each call, and the labels once it has been made.
CALLS = {
    "label": (lambda table: table.label(1, {"good": True, "n": 1}), BEFORE | {1: {"good": True, "n": 1}}),
    "delete_episodes": (lambda table: table.delete_episodes([0, 1]), {2: BEFORE[2]}),
    "add_episode": (lambda table: _add(table, 3, {"good": True}), BEFORE | {3: {"good": True}}),
}


class Curation:
    """A table whose indexes are in use, and one call that is about to be made on it."""

    def __init__(self, store, subject):
        self._table = store.table("curated")
        self._call, self._after = CALLS[subject]
        for number, labels in BEFORE.items():
            _add(self._table, number, labels)
        self._assert_among([BEFORE])

    def call(self):
        self._call(self._table)
        # These bring the samplers and the indexes up to date, which can be interrupted too.
        self._table.sample(1)
        self._table.select_episodes({"good": True}).sample(1)

    def assert_whole(self):
        self._assert_among([BEFORE, self._after])

    def _assert_among(self, states):
        """Also, the table's count, its draws and those of a view must agree with its episodes."""
        table, good = self._table, self._table.select_episodes({"good": True})
        labels = {episode.id: episode.labels for episode in table.episodes()}
        assert labels in states
        for steps, episodes in (table, set(labels)), (good, {id for id in labels if labels[id]["good"]}):
            assert len(steps) == LENGTH * len(episodes)
            assert set(steps.sample(200)["number"].tolist()) == episodes
