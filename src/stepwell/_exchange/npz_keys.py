"""The keys of an `.npz` file that we write."""

import re

# A file has the second only if it has labels, which a reader of the first would lose.
VERSION, VERSION_WITH_LABELS = 1, 2
OURS = "_stepwell/"
TABLE, PRIORITY, LENGTHS = OURS + "table", OURS + "priority", OURS + "lengths/"
LABELS, LABEL_LENGTHS = OURS + "labels", OURS + "label_lengths"

# What would lead `unzip` out of its folder, what a zip can't hold, and what would pass for a key of ours.
_UNSAFE = re.compile(r"(?<![^/])\.(?=\.?(/|$))|[\x00-\x1f%\\:\ud800-\udfff]|^_(?=stepwell(/|$))")


def key_of(field: str) -> str:
    return _UNSAFE.sub(lambda match: f"%{ord(match[0]):02X}", field)
