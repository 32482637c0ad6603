"""Which labels a table's episodes have."""

import collections
import contextlib
import json
from typing import Any

from stepwell._api.episodes import Episode
from stepwell._errors import Missing
from stepwell._report.page import Html, table, tag

_MAX_KEYS, _MAX_VALUES, _MAX_TEXT = 30, 6, 80


def shown(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "…"


def of_episode(episode: Episode) -> Html:
    pairs = list(episode.labels.items())[:_MAX_KEYS]
    return tag("p", " · ".join(f"{shown(key)}: {shown(value)}" for key, value in pairs), class_="labels")


def render(episodes: list[Episode]) -> list[Html]:
    values: dict[str, collections.Counter[str]] = {}
    for episode in episodes:
        with contextlib.suppress(Missing):
            for key, value in episode.labels.items():
                if key in values or len(values) < _MAX_KEYS:
                    values.setdefault(key, collections.Counter())[shown(value)] += 1
    rows = ([shown(key), f"{counts.total():,}", _commonest(counts)] for key, counts in values.items())
    heads = ["Label", f"Of {len(episodes):,} episodes", "Commonest values"]
    return [tag("h3", "Labels"), table(heads, rows)] if values else []


def _commonest(counts: collections.Counter[str]) -> str:
    listed = ", ".join(f"{value} ({count:,})" for value, count in counts.most_common(_MAX_VALUES))
    return listed + ", …" * (len(counts) > _MAX_VALUES)
