"""Makes `open`, `table` and a first `add` fail after part of their work, and prints what each left behind."""

import contextlib
import gc
import json
import os
import sys
from pathlib import Path

import numpy as np

import stepwell

FOLDER = Path(sys.argv[1]).resolve()


def holdings():
    return {
        "descriptors": sorted(os.listdir("/proc/self/fd")),
        "mappings": Path("/proc/self/maps").read_text().count(str(FOLDER)),
        "files": sorted(str(path) for path in FOLDER.rglob("*")),
    }


@contextlib.contextmanager
def only_spare(descriptors):
    taken = []
    with contextlib.suppress(OSError):
        while True:
            taken.append(os.open(os.devnull, os.O_RDONLY))
    for _ in range(descriptors):
        os.close(taken.pop())
    try:
        yield
    finally:
        for descriptor in taken:
            os.close(descriptor)


def attempt(call, observe=holdings):
    before = observe()
    try:
        call()
    except Exception as error:
        # The traceback is still held here, so nothing may depend on its frames being freed.
        text, ours = f"{type(error).__name__}: {error}", isinstance(error, stepwell.StepwellError)
        return {"error": text, "ours": ours, "before": before, "after": observe()}
    return {"error": None}


def open_with_ever_more_descriptors(path):
    def call():
        with only_spare(len(attempts)):
            stepwell.open(path, ram="16MB").close()

    attempts = []
    while len(attempts) < 16 and (not attempts or attempts[-1]["error"]):
        attempts.append(attempt(call))
    return attempts


def main():
    gc.disable()
    os.environ["TMPDIR"] = str(FOLDER)
    paths = {"new": FOLDER / "store", "existing": FOLDER / "store", "temporary": None}
    results = {"open": {kind: open_with_ever_more_descriptors(path) for kind, path in paths.items()}}

    with stepwell.open(FOLDER / "store", ram="64MB", disk="1MB") as store:
        table = store.table("replay")

        def observe():
            return holdings() | {"tables": list(store.tables), "fields": list(table.fields), "steps": len(table)}

        frame = np.zeros((100, 100, 3), np.uint8)
        noise = np.random.default_rng(0).integers(256, size=2_000_000, dtype=np.uint8)
        fields = {"obs": stepwell.Field(frame.shape, frame.dtype), "last": object()}
        results["table"] = attempt(lambda: store.table("other", fields=fields), observe)
        results["add, bad field"] = attempt(lambda: table.add({"obs": frame, "last": object()}), observe)
        results["add, no room"] = attempt(lambda: table.add({"obs": frame, "last": noise}), observe)
        first = table.add({"other": 7})
        results["afterwards"] = {"id": first, "other": int(table.get(first)["other"]), "problems": store.check()}
    print(json.dumps(results))


if __name__ == "__main__":
    main()
