import io
import os
import pickle
import signal
import subprocess
import sys
import time
import zipfile

import numpy as np
import pytest
from support.commands import command, rss_rise
from support.contents import bits, by_episode, in_order, options

import stepwell
from stepwell import Field


def awkward_table(store, seed, steps=400):
    """Streams that interleave, pause, finish by flag or by call, and are cut; on a ring that wraps."""
    rng = np.random.default_rng(seed)
    fields = {"points": Field((None, 2), "int16"), "state": Field(3, "float16", mutable=True)}
    table = store.table("../odd name", capacity=steps * 3 // 4, alpha=0.5, fields=fields)
    keys, last = [0, 1, 2, "a", ("b", 1)], {}
    for _ in range(steps // 4):
        for key in [keys[i] for i in rng.integers(5, size=4)] if seed % 2 else [keys[rng.integers(5)]] * 4:
            obs = last.get(key) if key in last and rng.random() < 0.9 else rng.bytes(300)
            last[key] = rng.bytes(300)
            step = {
                "obs": {"pixels": np.frombuffer(obs, np.uint8).reshape(10, 30)},
                "next_obs": {"pixels": np.frombuffer(last[key], np.uint8).reshape(10, 30)},
                "reward": np.frombuffer(rng.bytes(8))[0],
                "terminated": rng.random() < 0.05,
                "points": rng.integers(9, size=(rng.integers(3), 2)),
                "state": rng.random(3),
                "../text": "é\0\udc80" * rng.integers(3),
                "_stepwell": {"t": rng.bytes(rng.integers(3))},
                "nothing": np.zeros((0, 2)),
            }
            table.add(step, stream=key, priority=rng.random())
            if (chance := rng.random()) < 0.06:
                (table.end_episode if chance < 0.03 else table.cut)(key)
    return table


def streams_of(table):
    """Every pair of rows that follow each other in a stream, across episodes too."""
    ids = table.sample_sequences(20_000, 2, across_episodes=True, pad=False, fields=()).ids
    return set(map(tuple, (ids - table.ids.start).tolist()))


@pytest.mark.parametrize("seed", range(6))
def test_a_round_trip_keeps_every_bit_and_every_boundary(seed, tmp_path):
    with stepwell.open(tmp_path / "a", seed=0) as store:
        table = awkward_table(store, seed)
        command("export", tmp_path / "a", tmp_path / "a.npz", "--ram", "4MB")
        command("import", tmp_path / "a.npz", tmp_path / "b", "--ram", "4MB")
        with stepwell.open(tmp_path / "b", seed=0) as other:
            (copy,) = other.tables.values()
            assert (copy.name, options(copy)) == (table.name, options(table))
            assert in_order(copy) == in_order(table)
            assert sorted(by_episode(copy), key=repr) == sorted(by_episode(table), key=repr)
            for each in (table, copy):
                each.set_priorities(each.ids, np.ones(len(each)))
            assert streams_of(copy) == streams_of(table)
            assert other.check() == []
    assert not any(".." in name.split("/") for name in zipfile.ZipFile(tmp_path / "a.npz").namelist())


def test_numpy_reads_an_export_of_real_atari(tmp_path):
    command("record", "ALE/Pong-v5", tmp_path / "a", "--steps", 200)
    assert "200 steps" in command("export", tmp_path / "a", tmp_path / "a.npz")
    with stepwell.open(tmp_path / "a") as store, np.load(tmp_path / "a.npz", allow_pickle=False) as arrays:
        batch = store.tables["replay"].get(range(200))
        assert {name: bits(arrays[name]) for name in batch} == {name: bits(batch[name]) for name in batch}
        assert arrays["_stepwell/t"].tolist() == list(range(200))


def test_an_empty_table_makes_the_round_trip(tmp_path):
    with stepwell.open(tmp_path / "a") as store:
        table = store.table("t", capacity=5, fields={"x": Field((None,), "int8")})
        command("export", tmp_path / "a", tmp_path / "a.npz")
        command("import", tmp_path / "a.npz", tmp_path / "a", "--table", "u")
        assert (options(store.tables["u"]), len(store.tables["u"])) == (options(table), 0)


def d4rl(steps=50):
    rng = np.random.default_rng(0)
    obs = rng.random((steps + 1, 3, 2), np.float32)
    return {
        "observations": obs[:-1],
        "next_observations": obs[1:],
        "actions": rng.random((steps, 2)),
        "rewards": rng.random(steps),
        "terminals": (np.arange(steps) == 9).astype(np.float32),
        "timeouts": np.arange(steps) == 29,
        "infos/note": np.array(["é" * (t % 3) for t in range(steps)]),
    }


@pytest.mark.parametrize("spell", [np.asarray, np.asfortranarray, lambda a: a.astype(a.dtype.newbyteorder(">"))])
@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_d4rls_keys_become_ours(save, spell, tmp_path):
    arrays = d4rl(3000)
    save(tmp_path / "d.npz", **{key: spell(a) for key, a in arrays.items()}, **{"metadata/weight": np.ones(7)})
    with pytest.warns(UserWarning, match="left out 'metadata/weight'"):
        command("import", tmp_path / "d.npz", tmp_path / "s", "--ram", "4MB")
    with stepwell.open(tmp_path / "s") as store:
        table = store.tables["replay"]
        batch = table.get(table.ids)
        ours = ["obs", "next_obs", "action", "reward", "terminated", "truncated"]
        assert [bits(batch[name]) for name in ours] == [bits(array) for array in list(arrays.values())[:6]]
        assert batch["infos/note"] == arrays["infos/note"].tolist()
        assert [(len(e), e.finished) for e in table.episodes()] == [(10, True), (20, True), (2970, False)]


def saved(**arrays):
    np.savez(file := io.BytesIO(), **arrays)
    return file.getvalue()


def with_header(shape, data=b""):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive, archive.open("obs.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
        member.write(data)
    return file.getvalue()


def flipped_near_the_end():
    whole = bytearray(saved(**d4rl(30_000)))
    whole[len(whole) - 2000] ^= 1
    return bytes(whole)


class Explodes:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


BAD = {
    "not a zip file": lambda: pickle.dumps(Explodes()),
    "pickled Python objects": lambda: saved(obs=np.array([Explodes()])),
    "a row for each step": lambda: saved(**d4rl() | {"rewards": np.ones(49)}),
    "would both be the field 'obs'": lambda: saved(**d4rl(), obs=np.ones(50)),
    "holds no steps": lambda: with_header((10**18, 0)),
    "which isn't float64": lambda: with_header((10**15, 3), b"12345678"),
    "'when': expected a bool, integer": lambda: saved(when=np.zeros(3, "datetime64[s]")),
    "limit of 1024 fields": lambda: saved(**{f"f{i}": np.ones(1) for i in range(3000)}),
    "Bad CRC": flipped_near_the_end,
    "version 3": lambda: saved(**{"_stepwell/table": np.array([b'{"version": 3}'])}),
}


@pytest.mark.parametrize("cause", BAD)
def test_a_bad_file_is_refused_and_leaves_no_table(cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bad.npz").write_bytes(BAD[cause]())
    with stepwell.open("s") as store:
        with pytest.raises(stepwell.StepwellError, match=rf"bad\.npz.*{cause}"):
            command("import", "bad.npz", "s", "--ram", "4MB")
        assert not store.tables
    assert sorted(os.listdir()) == ["bad.npz", "s"]


def test_a_damaged_export_is_refused_or_read_right(tmp_path):
    with stepwell.open(tmp_path / "s") as store:
        table = awkward_table(store, 1, steps=12)
        command("export", tmp_path / "s", tmp_path / "a.npz")
        whole, rng, refused = (tmp_path / "a.npz").read_bytes(), np.random.default_rng(0), 0
        for at in rng.integers(len(whole), size=150).tolist():
            rest = b"" if at % 10 == 0 else bytes([whole[at] ^ 1 << at % 8]) + whole[at + 1 :]
            (tmp_path / "b.npz").write_bytes(whole[:at] + rest)
            try:
                command("import", tmp_path / "b.npz", tmp_path / "s", "--table", "copy")
                assert in_order(store.tables["copy"]) == in_order(table)
                store.drop("copy")
            except stepwell.StepwellError:
                refused += 1
            assert list(store.tables) == [table.name]
        assert refused > 100


def test_nothing_is_overwritten_or_evicted(tmp_path):
    np.savez(tmp_path / "d.npz", **d4rl(30_000))
    with stepwell.open(tmp_path / "s", disk="1MB") as store:
        store.table("replay", capacity=10_000).extend({"x": np.arange(10_000)})
        before = (tmp_path / "d.npz").read_bytes()
        with pytest.raises(FileExistsError, match="exists already"):
            command("export", tmp_path / "s", tmp_path / "d.npz")
        with pytest.raises(FileExistsError, match="exists already"):
            command("view", tmp_path / "s", "-o", tmp_path / "d.npz")
        with pytest.raises(FileExistsError, match="has a table 'replay' already"):
            command("import", tmp_path / "d.npz", tmp_path / "s")
        with pytest.raises(stepwell.StoreFull):
            command("import", tmp_path / "d.npz", tmp_path / "s", "--table", "new")
        assert {name: len(table) for name, table in store.tables.items()} == {"replay": 10_000}
        assert (tmp_path / "d.npz").read_bytes() == before


def test_a_killed_import_makes_no_table_and_the_next_clears_up(tmp_path):
    np.savez_compressed(tmp_path / "big.npz", obs=np.zeros(50_000_000, bool), terminals=np.zeros(50_000_000, bool))
    np.savez(tmp_path / "d.npz", **d4rl())
    with stepwell.open(tmp_path / "s") as store:
        process = subprocess.Popen([sys.executable, "-m", "stepwell", "import", tmp_path / "big.npz", tmp_path / "s"])
        while not store.usage().steps and process.poll() is None:
            time.sleep(0.01)
        process.kill()
        assert process.wait() == -signal.SIGKILL
        assert [name[:17] for name in store.tables] == ["unfinished import"]
        command("import", tmp_path / "d.npz", tmp_path / "s")
        assert list(store.tables) == ["replay"]


def test_a_ring_that_is_being_written_exports_one_moment(live_store, tmp_path):
    command("export", live_store, tmp_path / "live.npz")
    with np.load(tmp_path / "live.npz") as arrays:
        assert np.array_equal(arrays["reward"], arrays["obs"][:, 0])
        assert np.diff(arrays["reward"]).tolist() == [1] * 1999
    assert sorted(os.listdir(tmp_path)) == ["live", "live.npz"]


def test_both_ways_keep_to_the_ram_budget(tmp_path):
    with stepwell.open(tmp_path / "small") as small, stepwell.open(tmp_path / "big") as big:
        small.table("t").add({"obs": 0})
        for seed in range(10):
            noise = np.random.default_rng(seed).integers(2, size=(1000, 10_000), dtype=np.uint8)
            big.table("t").extend({"obs": noise, "reward": np.ones(1000)})
    for verb, source, to in [("export", "", ".npz"), ("import", ".npz", ".copy")]:
        runs = ([verb, tmp_path / (size + source), tmp_path / (size + to), "--ram", "8MB"] for size in ("small", "big"))
        assert rss_rise(*runs) < 8e6


def test_an_import_ends_an_episode_where_a_reset_has_no_flag(tmp_path):
    obs = np.concatenate([100 * episode + np.arange(10.0) for episode in range(3)])
    np.savez(tmp_path / "flat.npz", observations=obs, next_observations=obs + 1, terminals=np.zeros(30, bool))
    with pytest.warns(UserWarning, match="in 2 places that no flag marks"):
        command("import", tmp_path / "flat.npz", tmp_path / "store")
    with stepwell.open(tmp_path / "store") as store:
        table = store.tables["replay"]
        assert [len(episode) for episode in table.episodes()] == [10, 10, 10]
        assert (np.diff(table.sample_sequences(500, 4, pad=False)["obs"]) == 1).all()
