"""Tells the user of fields that a table would take otherwise than their file means them."""

import numpy as np

from stepwell._exchange.layout import filler, flags, jumps, vocabulary
from stepwell._exchange.layout.entries import Entry
from stepwell._exchange.source import Account


def advise(entries: list[Entry], account: Account) -> None:
    kept = {entry.name: entry for entry in entries if not entry.is_skipped}
    if "reward" not in kept and (key := next((entry.key for entry in kept.values() if entry.is_reward), None)):
        account.note(f"An n-step return sums only a field `reward`: for that, use --rename {key}=reward.")
    for entry, later in jumps.find_pairs(list(kept.values())):
        if not later.name.startswith("next_"):
            account.doubt(
                f"an n-step sample takes only fields named `next_...` from its last step, so not {later.name!r}. "
                f"For that, use --rename {later.key}=next_{entry.name}."
            )
    _doubt_lone_renames(kept, account)
    if "terminated" in kept and "truncated" in kept:
        _doubt_timeouts(kept["terminated"], kept["truncated"], account)
    if filler.is_chunk(entries):
        account.doubt(
            "DreamerV3's replay files are taken one by one, with their rows as they are. An episode that spans two "
            "is split, and a row's reward is for the action in the row before."
        )


def _doubt_lone_renames(kept: dict[str, Entry], account: Account) -> None:
    """X has been renamed to `obs`, and next_X has kept its name."""
    tops = {name.partition("/")[0] for name in kept}
    keys = {entry.key.partition("/")[0] for name, entry in kept.items() if name.partition("/")[0] == "obs"}
    for key in sorted(keys - {"obs"}):
        if f"next_{key}" in tops and "next_obs" not in tops:
            account.doubt(
                f"{key!r} becomes `obs`, but 'next_{key}' keeps its name, so both are stored in full, and jumps "
                f"between them go unnoticed. Use --rename next_{key}=next_obs too."
            )


def _doubt_timeouts(terminated: Entry, truncated: Entry, account: Account) -> None:
    """Stable-Baselines3's `dones` are true at its `timeouts` too."""
    is_done = "done" in vocabulary.plain(terminated.key) and terminated.column.shape == truncated.column.shape
    if is_done and np.intersect1d(flags.true_rows(terminated.column), flags.true_rows(truncated.column)).size:
        account.doubt(
            f"{terminated.key!r} is also true where {truncated.key!r} is, so as `terminated` it gives a timeout a "
            "discount of 0. `store.copy_table` with a `transform` can store `terminated & ~truncated`."
        )
