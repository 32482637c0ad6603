"""The sizes by field that `stepwell info` and `stepwell view` show."""

import numpy as np

from stepwell._report.field_sizes import field_sizes


def test_the_raw_sizes_leave_out_deleted_episodes(store):
    table = store.table("demos")
    episodes = [table.add_episode({"obs": np.zeros((10, 4), "float32")}) for _ in range(3)]
    table.delete_episodes(episodes[1:2])
    assert field_sizes(table)["obs"].raw_bytes == table.usage().raw_bytes == 320
