"""One shard without Ray around it, so that it can be killed hundreds of times, at any instant."""

import os
import shutil
import signal
import time

import numpy as np
import pytest
from support import STRESS
from support.steps import numbered

import stepwell
from stepwell._read.request import Window
from stepwell._schema import schema
from stepwell.integrations.ray import _messages, _receipts, _shard
from stepwell.integrations.ray._messages import ACROSS, END, RUN, Query, Settings, Write
from stepwell.integrations.ray._shard import Shard

FIELDS = schema.to_text(schema.infer(numbered(1), {}, True, "test"))
# Each of the many operations is published by itself.
OPERATIONS = [(RUN, 9, stop) if stop % 10 else (ACROSS, [0, 1, 2, 3, 4], stop) for stop in range(5, 505, 5)]
ROWS = OPERATIONS[-1][2]


def opened(path, **options):
    shard = Shard(Settings("replay", str(path), 16_000_000, 500_000_000, **options))
    shard.serve("length", 0)
    return shard


def write(shard, writer, number, start, operations=OPERATIONS):
    columns = numbered(start, start + operations[-1][2])
    spans = shard.serve("write", 0, Write(writer, number, FIELDS, operations, columns, None)).value
    return [id for span in spans for id in range(*span)]


def contents(shard):
    return shard._table.get(shard._table.ids)["obs"].astype(int)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_message_is_stored_once_whenever_its_shard_is_killed(path):
    """Three writers each send their next message when the last was acknowledged, and else the same again."""
    random, acknowledged, partial = np.random.default_rng(0), {}, 0
    numbers = [0, 0, 0]

    def serve(shard, report):
        while True:
            writer = int(random.integers(3))
            start = (3 * numbers[writer] + writer) * ROWS
            ids = write(shard, str(writer), numbers[writer], start)
            # Some answers are lost on their way.
            if random.random() < 0.8:
                report(np.array([start, *ids]).tobytes())
                numbers[writer] += 1

    for _ in range(1500 if STRESS else 60):
        source, sink = os.pipe()
        random = random.spawn(1)[0]
        if not (pid := os.fork()):
            try:
                shard = opened(path)
                os.write(sink, b".")
                serve(shard, lambda data, sink=sink: os.write(sink, data))
            finally:
                os._exit(1)
        os.close(sink)
        with open(source, "rb") as pipe:
            assert pipe.read(1)
            first = pipe.read(8 * (ROWS + 1) * random.integers(2))
            time.sleep(random.uniform(0, 0.006))
            os.kill(pid, signal.SIGKILL)
            assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == -signal.SIGKILL
            answers = np.frombuffer(first + pipe.read(), np.int64).reshape(-1, ROWS + 1)
        for start, *ids in answers.tolist():
            acknowledged[start] = ids
            numbers[start // ROWS % 3] += 1

    shard = opened(path)
    for writer, number in enumerate(numbers):
        start = (3 * number + writer) * ROWS
        acknowledged[start] = write(shard, str(writer), number, start)
    stored = contents(shard)
    assert len(stored) == ROWS * len(acknowledged)
    for start, ids in acknowledged.items():
        assert stored[ids].tolist() == list(range(start, start + ROWS))
        partial += ids[-1] - ids[0] >= ROWS
    print(f"{len(acknowledged)} messages, of which {partial} were cut short and finished after another's")
    assert partial and shard._store.check() == []
    shard.close()


def test_a_repeated_or_overtaken_message_changes_nothing(path):
    shard, operations = opened(path), [(RUN, 0, 2), (END, 0, 2), (RUN, 0, 5)]
    assert write(shard, "a", 1, 0, operations) == [0, 1, 2, 3, 4]
    assert write(shard, "b", 1, 5, [(RUN, 0, 1)]) == [5]
    assert write(shard, "a", 1, 0, operations) == [0, 1, 2, 3, 4]
    assert write(shard, "a", 2, 6, [(RUN, 0, 1)]) == [6]
    assert write(shard, "a", 1, 0, operations) == []
    episodes = [(episode.read()["obs"].tolist(), episode.finished) for episode in shard._table.episodes()]
    assert episodes == [([0, 1], True), ([2, 3, 4, 6], False), ([5], False)]
    shard.close()


def test_rows_that_a_power_loss_took_are_stored_again(path, tmp_path):
    shard = opened(path)
    write(shard, "a", 1, 0)
    shard._store.snapshot(tmp_path / "durable")
    write(shard, "a", 2, ROWS), write(shard, "b", 1, 2 * ROWS)
    shard.close()
    shutil.rmtree(path / "store")
    (tmp_path / "durable").rename(path / "store")
    shard = opened(path)
    write(shard, "b", 1, 2 * ROWS), write(shard, "a", 2, ROWS)
    assert sorted(contents(shard)) == list(range(3 * ROWS))
    shard.close()


def test_receipts_stay_small_and_outlive_a_busy_neighbour(path, monkeypatch):
    monkeypatch.setattr(_receipts, "MAX_SPANS", 100)
    shard, one = opened(path), [(RUN, 0, 1)]
    write(shard, "quiet", 1, 0, one)
    for number in range(600):
        write(shard, "busy", number, 1, one)
    assert write(shard, "quiet", 1, 0, one) == [0]
    for number in range(1000):
        write(shard, f"task {number}", 1, 1, one)
    assert shard._receipts._db.execute("select count(*) from spans").fetchone()[0] <= 356
    shard.close()


def test_a_silent_writers_episodes_are_cut(path, monkeypatch):
    shard, query = opened(path), Query(None, window=Window(0, 10, 1, True, False))
    write(shard, "a", 1, 0, [(RUN, 0, 4)])
    assert shard.serve("draw", 0, query, 1, False).value.mass == 0
    monkeypatch.setattr(_messages, "LEASE", 0)
    assert shard.serve("draw", 0, query, 1, False).value.mass == 4
    assert shard._table._handle._table.native.stream_count() == 0
    shard.close()


def test_a_shard_has_one_process_and_one_set_of_fields(path, monkeypatch):
    monkeypatch.setattr(_shard, "_HANDOVER_SECONDS", 0)
    shard, other = opened(path), schema.to_text({"x": stepwell.Field((), int)})
    with pytest.raises(OSError, match="Another ShardedTable has this shard open"):
        opened(path)
    assert [shard.serve("agree", 0, fields).value for fields in (other, FIELDS)] == [other, other]
    with pytest.raises(stepwell.FieldError, match="has the fields"):
        write(shard, "a", 1, 0)
    shard.close()


def test_the_stores_warnings_reach_the_caller(path):
    shard = Shard(Settings("replay", str(path), 16_000_000, 300_000, capacity=10**6))
    reply = shard.serve("write", 0, Write("a", 1, FIELDS, [(RUN, 0, 20_000)], numbered(20_000), None))
    assert "The oldest steps are evicted" in reply.warnings[0]
    shard.close()
