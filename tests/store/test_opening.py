"""Paths, sizes and folders."""

import json
import os
import pickle
import re
import subprocess
import sys
import tempfile
import zlib

import numpy as np
import pytest
from support import films
from support.steps import numbered

import stepwell
from stepwell._os import cgroups


def command(*arguments):
    return subprocess.run([sys.executable, "-m", "stepwell", *map(str, arguments)], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("size", "count"),
    [("512MB", 512 * 10**6), ("1.5 GiB", 3 << 29), ("2g", 2 << 30), (" 2 gb ", 2 * 10**9), (64e6, 64 * 10**6)],
)
def test_sizes_can_be_spelled_in_many_ways(path, size, count):
    with stepwell.open(path, ram=size, disk=size) as store:
        assert (store.usage().ram_budget, store.usage().disk_budget) == (count, count)
    with stepwell.open(str(path) + "/") as store:
        assert store.usage().disk_budget == count


@pytest.mark.parametrize(
    ("words", "options"),
    [
        ("ram: expected a positive size", {"ram": "lots"}),
        ("disk: expected a positive size", {"disk": -1}),
        ("disk: expected a positive size", {"disk": float("nan")}),
        ("The minimum is ram='4 MB'", {"ram": "1MB"}),
        ("The minimum is disk='250 kB'", {"disk": 512}),
        ("on_full: expected", {"on_full": "drop"}),
        ("seed: expected", {"seed": -1}),
        ("there is no store", {"readonly": True}),
    ],
)
def test_bad_options_make_nothing(path, words, options):
    with pytest.raises(stepwell.StepwellError, match=words):
        stepwell.open(path, **options)
    assert not path.exists()


def test_a_foreign_folder_or_a_file_is_left_alone(tmp_path):
    (tmp_path / "thesis.tex").write_text("mine")
    with pytest.raises(OSError, match="other files, such as 'thesis"):
        stepwell.open(tmp_path)
    with pytest.raises(stepwell.StepwellError, match="Not a directory"):
        stepwell.open(tmp_path / "thesis.tex")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("thesis.tex", "mine")]


def test_an_unwritable_folder_is_named():
    with tempfile.TemporaryDirectory() as folder:
        os.chmod(folder, 0o555)
        user = os.geteuid()
        os.seteuid(user or 65534)  # nothing is unwritable for root
        try:
            with pytest.raises(stepwell.StepwellError, match=f"{folder}/store': Permission denied"):
                stepwell.open(f"{folder}/store")
        finally:
            os.seteuid(user)
        assert not os.listdir(folder)


def test_resume_false_refuses_an_existing_store(path):
    with stepwell.open(path, resume=False) as store:
        store.table("replay").add({"x": 1})
        with pytest.raises(FileExistsError):
            stepwell.open(path, resume=False)
    with pytest.raises(FileExistsError):
        stepwell.open(path, resume=False)
    with stepwell.open(path) as store:
        assert len(store.tables["replay"]) == 1


def test_a_newer_format_is_refused(path):
    stepwell.open(path).close()
    with (path / "stepwell.data").open("r+b") as file:
        header = bytearray(file.read(28))
        header[8:12] = (3).to_bytes(4, "little")
        file.seek(0)
        file.write(header + zlib.crc32(header).to_bytes(4, "little"))
    before = {file: file.read_bytes() for file in path.iterdir()}
    with pytest.raises(stepwell.StepwellError, match=r"format version 3.*Upgrade Stepwell"):
        stepwell.open(path)
    assert {file: file.read_bytes() for file in path.iterdir()} == before


def test_handles_in_one_process_share_one_open_store(path, store):
    table = store.table("replay")
    descriptors = os.listdir("/proc/self/fd")
    with stepwell.open(path) as again:
        again.table("replay").add({"x": 1})
        pickle.loads(pickle.dumps(table)).add({"x": 2})
        assert os.listdir("/proc/self/fd") == descriptors
    assert table.get(table.add({"x": 3})).t == 2


def test_names_stay_text(path):
    names = ["../escape", "a/b", "[bold]☃\n", "$(ls)"]
    with stepwell.open(path) as store:
        for name in names:
            store.table(name).add({"[red]x": name})
    with stepwell.open(path) as store:
        assert [table.get(0)["[red]x"] for table in store.tables.values()] == list(store.tables) == names
    assert len(list(path.parent.rglob("*"))) == 5
    assert all(repr(name) in command("info", path).stdout for name in names[2:3])


def test_a_temporary_store_has_no_name_and_avoids_tmpfs(monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    with stepwell.open() as store:
        assert store.table("replay").add({"x": 1}) == 0
        data = store._handle._engine.files.data
        assert os.fstat(data).st_nlink == 0
        assert os.fstat(data).st_dev != os.stat("/dev/shm").st_dev


@pytest.mark.parametrize(
    ("line", "file"),
    [("0::/job/step", "job/memory.max"), ("4:cpu,memory:/job/step", "memory/job/step/memory.limit_in_bytes")],
)
def test_the_memory_limit_follows_cgroups(tmp_path, line, file):
    for name, text in {"proc/self/cgroup": line, f"sys/fs/cgroup/{file}": "800000000\n"}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(text)
    assert cgroups.memory_limit(tmp_path) == 800_000_000


def test_info_describes_a_live_store(path, store):
    store.table("replay", capacity=8, alpha=0.5).extend(numbered(10, terminated=[4]))
    table = json.loads(command("info", path, "--json").stdout)["tables"]["replay"]
    facts = {"steps": 8, "episodes": 2, "raw_bytes": 8 * 22, "ids": [2, 10], "capacity": 8, "alpha": 0.5}
    assert table.items() >= facts.items()
    sizes = {"raw_bytes": 32, "disk_bytes": 32}
    assert table["fields"]["reward"] == {"shape": [], "dtype": "float32", "mutable": False} | sizes
    assert "table 'replay': 8 steps in 2 episodes" in command("info", path).stdout


def test_info_splits_the_size_among_large_fields(path, store):
    steps = {"noise": films.noise(100, 50, 40), "still": np.ones((100, 50, 40), np.uint8), "a\nb": ["x" * 300] * 100}
    store.table("replay").extend(steps)
    store.table("declared", fields={"x": stepwell.Field(300, "float32")})
    fields = json.loads(command("info", path, "--json").stdout)["tables"]["replay"]["fields"]
    assert [field["raw_bytes"] for field in fields.values()] == [200_000, 200_000, 30_000]
    assert [field["disk_bytes"] / 100 for field in fields.values()] == pytest.approx([2000, 0, 0], abs=120)
    assert re.search(r"noise +uint8 \(50, 40\) +200 kB raw +2\d\d kB on disk +2.* a step", command("info", path).stdout)


def test_info_without_a_store_prints_one_line(path):
    result = command("info", path)
    assert (result.returncode, result.stderr) == (1, f"stepwell: there is no store at '{path}'.\n")


def test_importing_loads_no_framework():
    script = "import stepwell, sys; print({'torch', 'jax', 'gymnasium', 'ray', 'typer'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_errors_do_not_take_a_temporary_store_for_its_folder():
    with stepwell.open(ram="8MB") as store:
        table = store.table("replay")
        store.drop("replay")
        with pytest.raises(KeyError, match=r"^the temporary store in '/.*' has no table"):
            store.tables["replay"]
        with pytest.raises(ValueError, match="was dropped from the temporary store in '/"):
            len(table)
    with pytest.raises(ValueError, match=r"^the temporary store in '/.*' is closed\. To keep a store"):
        store.flush()
