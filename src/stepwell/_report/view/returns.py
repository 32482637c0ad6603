"""Episodes' returns and lengths over time."""

import contextlib
from typing import NamedTuple

import numpy as np

from stepwell._api import episodes
from stepwell._api.episodes import Episode
from stepwell._api.handles import handle_of
from stepwell._api.view import StepsOfTable
from stepwell._errors import Missing
from stepwell._report.page import Html, tag
from stepwell._report.plot import plot
from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size

_MAX_EPISODES = 600
_MAX_STEPS = 20_000_000


class Score(NamedTuple):
    episode: Episode
    reward: float


class Scores:
    """The returns of evenly spaced episodes."""

    def __init__(self, table: StepsOfTable) -> None:
        listed, self._rewarded = table.episodes(), has_reward(table)
        self._total = len(listed)
        count = min(self._total, _MAX_EPISODES, 2 + _MAX_STEPS * self._total // (len(table) + 1))
        self._scores: list[Score] = []
        for index in np.linspace(0, self._total - 1, count).round().astype(int).tolist():
            with contextlib.suppress(Missing):
                episode = listed[index]
                pieces = episodes.pieces(episode, "reward", rewards_at_once(table)) if self._rewarded else ()
                self._scores.append(Score(episode, sum(float(rewards(piece["reward"]).sum()) for piece in pieces)))
        self._complete = [score for score in self._scores if score.episode.finished and score.episode.whole]

    def episodes(self) -> list[Episode]:
        return [score.episode for score in self._scores]

    def notable(self) -> dict[str, Episode]:
        """Up to three different episodes, by what is notable about them."""
        scores = self._complete or self._scores
        found = {"Newest": scores[-1].episode} if scores else {}
        if ranked := sorted((s for s in scores if np.isfinite(s.reward) and self._rewarded), key=lambda s: s.reward):
            found = {"Highest return": ranked[-1].episode, "Lowest return": ranked[0].episode} | found
        return {why: episode for why, episode in found.items() if why == _first_key(found, episode)}

    def render(self) -> list[Html]:
        scores = self._complete or self._scores
        ids = np.array([score.episode.id for score in scores])
        curves = {"Return": [score.reward for score in scores]} if self._rewarded else {}
        curves["Length"] = [len(score.episode) for score in scores]
        kind = "finished, whole episodes" if self._complete else "episodes, none of them both finished and whole"
        spaced = f", picked evenly from {self._total:,}" if len(self._scores) < self._total else ""
        odd = sum(not np.isfinite(score.reward) for score in scores)
        note = f"{len(scores):,} {kind}{spaced}." + f" {odd:,} returns aren't finite." * bool(odd)
        plots = (_curve(f"{title} by episode", ids, np.array(values, float)) for title, values in curves.items())
        return [tag("div", *plots, class_="grid"), tag("p", note, class_="dim")]


def has_reward(table: StepsOfTable) -> bool:
    field = table.fields.get("reward")
    return field is not None and fixed_size(field) > 0 and field.dtype.kind != "c"


def rewards_at_once(table: StepsOfTable) -> int:
    reward_bytes = fixed_size(table.fields["reward"]) if has_reward(table) else 0
    return max(1, handle_of(table).store.piece_bytes // (64 + 8 * reward_bytes))


def rewards(column: Array) -> Array:
    """One for each step: a reward of several parts is their sum."""
    with np.errstate(all="ignore"):
        return np.asarray(column.reshape(len(column), -1).sum(axis=1, dtype=np.float64))


def _first_key(found: dict[str, Episode], episode: Episode) -> str:
    return next(why for why, other in found.items() if other is episode)


def _curve(title: str, ids: Array, values: Array) -> Html:
    shown = np.abs(values) < 1e300
    ids, values = ids[shown], values[shown]
    if len(values) < 2:
        return tag("figure", tag("h3", title), tag("p", *(f"Episode {ids[0]:,}: {value:,g}" for value in values)))
    curves = {"each": (ids, values)}
    if (width := len(values) // 15) > 1:
        mean = np.ones(width) / width
        curves[f"mean of {width}"] = (np.convolve(ids, mean, "valid"), np.convolve(values, mean, "valid"))
    return plot(title, curves, x_label="{:,.0f}".format, from_zero=False)
