"""A store's page. It reads a bounded share of each table, so a store may be of any size, and in use."""

import itertools
from typing import Any

from stepwell._api.store import Store
from stepwell._api.table import Table
from stepwell._api.view import StepsOfTable, View, rule_of, table_of
from stepwell._errors import NotEnoughData
from stepwell._exchange.exporting import Progress
from stepwell._os.sizes import show_size
from stepwell._report.page import Html, page, table, tag
from stepwell._report.view import films, labels, returns, space, spreads

_LISTED, _DETAILED = 200, 6


def render(store: Store, title: str, only: list[str], progress: Progress, where: dict[str, Any] | None = None) -> str:
    """`only` names the tables to show in detail. Without it they are the largest. `where` picks their episodes."""
    largest = sorted(store.tables, key=lambda name: -len(store.tables[name]))
    tables = (store.tables[name] for name in only or largest)
    filled = filter(len, (each.select_episodes(where) if where else each for each in tables))
    if not (chosen := list(itertools.islice(filled, None if only else _DETAILED))) and where:
        raise NotEnoughData(f"no episode has the labels {where!r:.200}. `stepwell info` lists the labels' keys.")
    usage, details = store.usage(), []
    for done, each in enumerate(chosen):
        progress(done / len(chosen))
        # A reader leaves unused the three sixteenths of `ram` that are for writing. Text and its copies fit in there.
        details += _detail(each, usage.ram_budget // 48 // len(chosen))
    notes = []
    if len(largest) > _LISTED:
        notes.append(f"The {_LISTED} largest of {len(largest):,} tables are listed.")
    if len(largest) > _DETAILED and not only:
        notes.append(f"The {_DETAILED} largest are shown in detail; --table picks others.")
    summary = (
        f"{usage.steps:,} steps in {usage.episodes:,} episodes · {show_size(usage.raw_bytes)} raw · "
        f"{show_size(usage.disk_bytes)} on disk, of a budget of {show_size(usage.disk_budget)}"
    )
    heads = ["Table", "Steps", "Episodes", "Capacity", "Alpha", "Raw", "On disk"]
    return page(
        f"Stepwell: {title}",
        tag("h1", title),
        tag("p", summary, class_="dim"),
        table(heads, (_row(store.tables[name]) for name in largest[:_LISTED])),
        tag("p", " ".join(notes), class_="dim"),
        *details,
        films.assets(),
    )


def _row(each: Table) -> list[object]:
    usage = each.usage()
    options = ("" if value is None else f"{value:,}" for value in (each.capacity, each.alpha))
    sizes = show_size(usage.raw_bytes), show_size(usage.disk_bytes)
    return [each.name, f"{usage.steps:,}", f"{usage.episodes:,}", *options, *sizes]


def _detail(each: StepsOfTable, film_bytes: int) -> list[Html]:
    scores, heading = returns.Scores(each), [tag("h2", "Table ", tag("code", table_of(each).name))]
    if isinstance(each, View):
        heading.append(tag("p", f"Only the {len(each):,} steps of the episodes with {rule_of(each)}.", class_="dim"))
    return [
        *heading,
        *scores.render(),
        *labels.render(scores.episodes()),
        *films.render(each, scores.notable(), film_bytes),
        *spreads.render(each),
        *space.render(table_of(each)),
    ]
