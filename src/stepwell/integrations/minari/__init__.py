"""Tables to and from Minari's datasets, without its lossy image encoding."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from stepwell._api.store import Store
from stepwell._api.table import Table
from stepwell._api.view import View, require_table_or_view
from stepwell._errors import UsageError
from stepwell._exchange import importing, minari_ids
from stepwell._exchange.extras import needing
from stepwell._exchange.options import Options

with needing("minari"):
    import minari
    from minari.serialization import serialize_space

    from stepwell._exchange.readers.minari import Loaded
    from stepwell._exchange.writers.minari import export_minari

__all__ = ["from_minari", "to_minari"]


def to_minari(table: Table | View, dataset_id: str, **options: Any) -> minari.MinariDataset:
    """Writes the episodes of a table or a view as a new local dataset, where `MINARI_DATASETS_PATH` says.

    Args:
        table: The table or view. It needs `obs`, `next_obs`, `action`, `reward`, `terminated` and `truncated`.
        dataset_id: The new dataset's id, such as "pong/random-v0".
        **options: Are passed to `minari.create_dataset_from_buffers`, such as `env`, `action_space` or `author`.
            Without an env or a space, each field gets the widest `Box` of its dtype.

    Returns:
        The new dataset.

    Raises:
        FileExistsError: Minari has a dataset of that id already.
        FieldError: The table lacks one of those fields, has one that Minari has no type for, or doesn't fit the spaces.
        NotEnoughData: `table` is an empty view.
        ValueError: `dataset_id` isn't a Minari id, or an option is refused.
        gymnasium.error.Error: `env` is the id of an env that Gymnasium can't make.

    Examples:
        >>> import os, stepwell, tempfile
        >>> from unittest import mock
        >>> from stepwell.integrations.minari import to_minari
        >>> steps = {"obs": [0.0, 1.0], "next_obs": [1.0, 2.0], "action": [1, 0], "reward": [0.0, 1.0]}
        >>> table = stepwell.open().table("replay")
        >>> episode = table.add_episode(steps | {"terminated": [False, True], "truncated": [False, False]})
        >>> with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, MINARI_DATASETS_PATH=folder):
        ...     dataset = to_minari(table, "walk/random-v0")
        ...     dataset[0].observations.tolist()
        [0.0, 1.0, 2.0]
    """
    return export_minari(require_table_or_view(table, "table"), dataset_id, options, lambda share: None)


def from_minari(
    dataset: minari.MinariDataset | str | os.PathLike[str], store: Store, name: str = "replay", *, infos: bool = True
) -> Table:
    """Adds a new table with the dataset's episodes to the store. The table appears only when it is complete.

    Args:
        dataset: A `MinariDataset`, a local dataset's id, or its folder. Nothing is downloaded.
        store: The open store to add the table to.
        name: The name of the new table.
        infos: With False, the dataset's infos are left out.

    Returns:
        The new table.

    Raises:
        FileNotFoundError: There is no such local dataset or folder.
        FileExistsError: The store has a table of that name already.
        ValueError: `store` isn't a store, the dataset is damaged or doesn't state its spaces, or only some of its
            episodes have one of the infos.
        StoreFull: The steps won't fit the store's disk budget.

    Examples:
        >>> import os, stepwell, tempfile
        >>> from unittest import mock
        >>> from stepwell.integrations.minari import from_minari, to_minari
        >>> steps = {"obs": [0.0, 1.0], "next_obs": [1.0, 2.0], "action": [1, 0], "reward": [0.0, 1.0]}
        >>> table = stepwell.open().table("replay")
        >>> episode = table.add_episode(steps | {"terminated": [False, True], "truncated": [False, False]})
        >>> with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, MINARI_DATASETS_PATH=folder):
        ...     dataset = to_minari(table, "walk/random-v0")
        ...     copy = from_minari("walk/random-v0", stepwell.open())
        >>> copy.episode(0).read()["next_obs"].tolist()
        [1.0, 2.0]
    """
    if not isinstance(store, Store):
        raise UsageError(f"store: expected a store, such as stepwell.open(path), got {store!r:.60}.")
    if isinstance(dataset, minari.MinariDataset):
        found = importing.find_source(Path(dataset.storage.data_path))
        spaces = {name: str(serialize_space(getattr(dataset, name))) for name in ("observation_space", "action_space")}
        found = dataclasses.replace(found, loaded=Loaded([int(index) for index in dataset.episode_indices], spaces))
    else:
        is_id = isinstance(dataset, str) and not dataset.startswith(("/", "~", ".")) and not os.path.isdir(dataset)
        found = importing.find_source(f"{minari_ids.PREFIX}{dataset}" if is_id else dataset)
    return importing.run_import(found, store, name, Options.of(infos=infos))[0]
