"""Episodes that play in the page. `player.js` reads what this writes."""

import base64
import contextlib
import json
import zlib
from importlib import resources
from typing import Any

import numpy as np

from stepwell._api import episodes
from stepwell._api.episodes import Episode
from stepwell._api.view import StepsOfTable
from stepwell._errors import Missing
from stepwell._report.page import Html, tag
from stepwell._report.view import labels, pictures, returns
from stepwell._schema.convert import Array
from stepwell._schema.field import fixed_size

_MAX_FRAMES = 1000
_MAX_PIXELS = 100_000_000  # the browser unpacks a film whole
_MAX_CAPTIONS, _MAX_TRACES, _MAX_TEXT = 10, 8, 80


def assets() -> Html:
    files = resources.files(__package__)
    style, script = (Html(files.joinpath(name).read_text("utf-8")) for name in ("player.css", "player.js"))
    return Html(tag("style", style) + tag("script", script))


def render(table: StepsOfTable, episodes: dict[str, Episode], most_bytes: int) -> list[Html]:
    players = []
    for why, episode in episodes.items():
        with contextlib.suppress(Missing):
            players.append(_Film(table, episode, most_bytes // len(episodes)).player(why))
    return [tag("div", *players, class_="films")]


class _Film:
    """An episode's steps, or evenly spaced ones if they don't fit in `most_bytes`."""

    def __init__(self, table: StepsOfTable, episode: Episode, most_bytes: int) -> None:
        self._table, self._episode, fields = table, episode, table.fields
        self._cameras = pictures.cameras(fields)
        small = [name for name in fields if fixed_size(fields[name]) < 4096 and not name.startswith("next_")]
        self._captions = [name for name in small if name not in self._cameras][:_MAX_CAPTIONS]
        numeric = [name for name in small if fixed_size(fields[name]) and fields[name].dtype.kind != "c"]
        self._traced = None if self._cameras else min(numeric, key=lambda name: name[:3] != "obs", default=None)
        span = episodes.span_of(episode)
        samples = [self._frame(id, 0) for id in {span.first, span.last, episodes.id_at(episode, len(episode) // 2)}]
        cost = max(len(json.dumps(texts)) + len(zlib.compress(pixels.tobytes())) for texts, pixels in samples)
        most = min(_MAX_FRAMES, most_bytes // cost, _MAX_PIXELS // max(1, samples[0][1].size))
        self._stride = -(-len(episode) // max(1, most - 1))

    def player(self, why: str) -> Html:
        packer, packed, captions, before = zlib.compressobj(), bytearray(), [], None
        for id, total in self._chosen():
            texts, pixels = self._frame(id, total)
            captions.append(texts)
            packed += packer.compress((pixels if before is None or self._traced else pixels ^ before).tobytes())
            before = pixels
        film = {
            "names": ["t", *["return so far"] * returns.has_reward(self._table), *self._captions],
            "captions": captions,
            "shape": pixels.shape,
            "packed": base64.b64encode(packed + packer.flush()).decode(),
        }
        episode, shown = self._episode, ", ".join(self._cameras) or self._traced
        note = f"{len(episode):,} steps" + f", one in {self._stride} shown" * (self._stride > 1)
        return tag(
            "figure",
            tag("h3", f"{why}: episode {episode.id:,}"),
            tag("figcaption", f"{shown} · {note}" if shown else note),
            labels.of_episode(episode),
            # Inside a script, only "<" can end the element or begin a comment.
            tag("script", Html(json.dumps(film).replace("<", "\\u003c")), type="application/json"),
            class_="film",
        )

    def _chosen(self) -> list[tuple[int, float]]:
        """Each frame's id, and the return up to it."""
        chosen: list[tuple[int, float]] = []
        done, total, rewarded = 0, 0.0, returns.has_reward(self._table)
        for piece in episodes.pieces(self._episode, ["reward"] * rewarded, returns.rewards_at_once(self._table)):
            with np.errstate(all="ignore"):
                totals = total + np.cumsum(returns.rewards(piece["reward"]) if rewarded else np.zeros(len(piece.ids)))
            rows = slice(-done % self._stride, None, self._stride)
            chosen += zip(piece.ids[rows].tolist(), totals[rows].tolist(), strict=True)
            done, total = done + len(totals), float(totals[-1])
        last = episodes.span_of(self._episode).last
        return chosen if chosen[-1][0] == last else [*chosen, (last, total)]

    def _frame(self, id: int, total: float) -> tuple[list[str], Array]:
        """Its captions; and its pictures, or the numbers to trace."""
        step = self._table.get(id, fields=[*self._captions, *self._cameras, *filter(None, [self._traced])])
        texts = [f"{step.t:,}", *[f"{total:,.6g}"] * returns.has_reward(self._table)]
        texts += [_text(step[name]) for name in self._captions]
        if self._traced:
            return texts, step[self._traced].reshape(-1)[:_MAX_TRACES].astype("<f8")
        shown = [pictures.picture(step[name]) for name in self._cameras]
        return texts, pictures.side_by_side(shown) if shown else np.empty(0, np.uint8)


def _text(value: Any) -> str:
    if isinstance(value, str | bytes):
        text = value[: _MAX_TEXT + 1] if isinstance(value, str) else repr(value[: _MAX_TEXT + 1])
    else:
        items = value.reshape(-1)[: _MAX_TRACES + 1].tolist()
        text = ", ".join(f"{item:.4g}" if isinstance(item, float) else str(item) for item in items[:_MAX_TRACES])
        text += ", …" * (len(items) > _MAX_TRACES)
    return text if len(text) <= _MAX_TEXT else text[:_MAX_TEXT] + "…"
