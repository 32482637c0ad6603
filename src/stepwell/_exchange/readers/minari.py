"""Reads a Minari data set from its files, a piece at a time. Minari itself reads whole episodes."""

import contextlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from stepwell._exchange import notes
from stepwell._exchange.arrays.column import Block, Column, Container, Sliced
from stepwell._exchange.arrays.folders import files_in
from stepwell._exchange.layout import flags, parts, survey
from stepwell._exchange.layout.parts import Part
from stepwell._exchange.naming import usual_name
from stepwell._exchange.source import Request, Source, inside, read_json
from stepwell._schema import arguments

METADATA, MAIN_FILE = "metadata.json", "main_data.hdf5"
_FLAGS = ("terminations", "truncations")
# An episode's arrays, their keys as `columns_of` takes them, and its metadata.
Episode = tuple[Container, dict[str, str], dict[str, Any]]


class Loaded(NamedTuple):
    """What a `MinariDataset` that the user has loaded knows beyond its files."""

    indices: Sequence[int]
    spaces: dict[str, str]  # as the metadata would have them


def data_folder(path: Path) -> Path | None:
    """If the path is a Minari data set, its `data` folder, or the HDF5 file in that."""
    for folder in (path.parent,) if path.name == MAIN_FILE else (path / "data", path):
        if (folder / METADATA).is_file() and ((folder / MAIN_FILE).exists() or (folder / "0" / METADATA).is_file()):
            return folder
    return None


@contextlib.contextmanager
def open_minari(data: Path, request: Request, loaded: Loaded | None) -> Iterator[Source]:
    with contextlib.ExitStack() as closing:
        dataset = _Dataset(data, _json(data, METADATA) | (loaded.spaces if loaded else {}), request, closing)
        indices = loaded.indices if loaded else dataset.indices
        source = survey.survey(lambda: map(dataset.part, indices), request)
        yield notes.restore(source, dataset.ours, request) if dataset.ours else source


class _Dataset:
    def __init__(self, data: Path, metadata: dict[str, Any], request: Request, closing: contextlib.ExitStack) -> None:
        self._data, self._request = data, request
        self._format, self.ours = metadata.get("data_format", "hdf5"), metadata.get(notes.NOTES)
        self._fields = notes.fields_in(self.ours) if self.ours else {}
        self._shapes = _shapes_of_spaces(metadata)
        if self._format == "hdf5":
            from stepwell._exchange.arrays.hdf5 import open_hdf5

            self._file = closing.enter_context(open_hdf5(inside(data, MAIN_FILE), request))
            groups = parts.find_groups(self._file, request)
            self._groups = groups.episodes if groups else {}
            count = len(self._groups)
        elif self._format in ("arrow", "parquet"):
            count = sum(folder.name.isdigit() for folder in data.iterdir())
        else:
            raise ValueError(f"its data_format is {self._format!r:.40}, and not hdf5, arrow or parquet")
        self.indices = range(max(count, arguments.whole(metadata.get("total_episodes", 0), "total_episodes", 0)))

    def part(self, index: int) -> Part:
        container, keys, metadata = self._hdf5_episode(index) if self._format == "hdf5" else self._arrow_episode(index)
        names = {key: self._name_of(key) for key in keys}
        columns = parts.columns_of(container, keys, self._request, names)
        columns = {key: self._as_stored(key, names[key], column) for key, column in columns.items()}
        is_finished = any(columns[key].rows - 1 in flags.true_rows(columns[key]) for key in _FLAGS)
        part = Part(f"episode {index}", columns, {}, names, is_time_aligned=True, is_finished=is_finished)
        if self.ours:
            part.place, part.labels = notes.of_episode(metadata, is_finished=is_finished)
        return part

    def _hdf5_episode(self, index: int) -> Episode:
        group = f"episode_{index}"
        keys = {_numbered_plainly(key): whole_key for key, whole_key in self._groups[group].items()}
        return self._file, keys, self._file.attributes(group) if self.ours else {}

    def _arrow_episode(self, index: int) -> Episode:
        from stepwell._exchange.arrays.arrow import ArrowEpisode

        found = files_in(inside(self._data, str(index)), [f".{self._format}"], "*")
        if not (files := [inside(self._data, file.relative_to(self._data)) for file in found]):
            raise ValueError(f"it lacks the {self._format} file of episode {index}")
        episode = ArrowEpisode(files, self._format, self._shapes)
        return (
            episode,
            {key: key for key in episode.keys},
            _json(self._data, f"{index}/{METADATA}") if self.ours else {},
        )

    def _name_of(self, key: str) -> str:
        """An export of ours has put the fields that Minari has no place for among the infos."""
        top, _, rest = key.partition("/")
        if top != "infos":
            return usual_name(key)
        return rest if self.ours and f"next_info/{rest}" not in self._fields else f"info/{rest}"

    def _as_stored(self, key: str, name: str, column: Column) -> Column:
        if key.startswith("infos/") and name == key.removeprefix("infos/"):
            return Sliced(column, 1, column.rows)
        shape = self._shapes.get(key, ())
        is_bytes = column.dtype.kind == "S" or (column.dtype == np.uint8 and len(column.shape) == 2)
        return _Jpegs(column, shape) if len(shape) > 1 and is_bytes else column


class _Jpegs(Column):
    def __init__(self, encoded: Column, frame_shape: tuple[int, ...]) -> None:
        self._encoded, self.shape, self.dtype = encoded, (encoded.rows, *frame_shape), np.dtype(np.uint8)

    def blocks(self, rows: int) -> Iterator[Block]:
        from PIL import Image

        for block in self._encoded.blocks(rows):
            frames = [np.asarray(Image.open(io.BytesIO(bytes(row)), formats=["JPEG"])) for row in block]
            yield np.stack(frames).reshape(len(frames), *self.shape[1:])


def _json(data: Path, name: str) -> dict[str, Any]:
    with inside(data, name).open("rb") as file:
        return read_json(file, name)


def _numbered_plainly(key: str) -> str:
    """A tuple's parts are numbered as `record` numbers them."""
    return key if key.startswith("infos/") else re.sub(r"/_index_(\d+)", r"/\1", key)


def _shapes_of_spaces(metadata: dict[str, Any]) -> dict[str, tuple[int, ...]]:
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise ValueError(
            "it doesn't state its spaces, so Minari would run the env that it names. If you trust it, pass "
            "`minari.load_dataset(...)` to `stepwell.integrations.minari.from_minari`"
        )
    observed, acted = (json.loads(metadata[name]) for name in ("observation_space", "action_space"))
    return _shapes_in(observed, "observations") | _shapes_in(acted, "actions")


def _shapes_in(space: dict[str, Any], key: str) -> dict[str, tuple[int, ...]]:
    """Of the arrays in a space, from its JSON."""
    if (inner := space.get("subspaces")) is not None:
        named = inner.items() if isinstance(inner, dict) else enumerate(inner)
        return {leaf: shape for name, part in named for leaf, shape in _shapes_in(part, f"{key}/{name}").items()}
    match space.get("type"):
        case "Box":
            return {key: tuple(space["shape"])}
        case "MultiDiscrete":
            return {key: np.shape(space["nvec"])}
        case "MultiBinary":
            return {key: tuple(np.atleast_1d(space["n"]).tolist())}
    return {}
