"""Writes and samples 20 times `ram` in a fresh process, and prints how far its peak RSS rose."""

import json
import sys
from pathlib import Path

import numpy as np
from ram_loads import status

import stepwell


def main(path, source, ram, batch_size, alpha):
    steps = dict(np.load(source))
    count = len(steps["obs"])

    def work(table, start, repeats):
        table.extend({name: column[start : start + count // 10] for name, column in steps.items()})
        for _ in range(repeats):
            batch = table.sample(batch_size)
            assert np.array_equal(batch["obs"][0], steps["obs"][batch.ids[0] % count])
            if alpha:
                table.set_priorities(batch, batch.ids % 7 + 1)

    # NumPy's code is paged in on first use, whoever uses it.
    with stepwell.open(ram=min(ram, 8_000_000)) as store:
        work(store.table("replay", alpha=alpha), 0, 2)
    Path("/proc/self/clear_refs").write_text("5")
    before = status("VmRSS")
    with stepwell.open(path, ram=ram) as store:
        table = store.table("replay", alpha=alpha)
        while store.usage().disk_bytes < 20 * ram:
            for start in range(0, count, count // 10):
                work(table, start, 1)
        work(table, 0, 2000)
        print(json.dumps({"rise": status("VmHWM") - before, "claimed": store.usage().ram_bytes, "steps": len(table)}))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), int(sys.argv[4]), json.loads(sys.argv[5]))
