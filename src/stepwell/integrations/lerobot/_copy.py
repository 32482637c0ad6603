"""Makes the training copy of a data set. It needs no LeRobot."""

import json
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

import stepwell
from stepwell._errors import UsageError
from stepwell._exchange.exporting import Progress
from stepwell._exchange.importing import find_source, run_import
from stepwell._exchange.options import Options
from stepwell._exchange.readers.lerobot import episodes, files, metadata
from stepwell._exchange.readers.lerobot.metadata import INFO, Record
from stepwell._exchange.source import Account, reading
from stepwell._os.atomic import whole_folder
from stepwell._schema import names
from stepwell._schema.field import Field
from stepwell._schema.pictures import picture_axes
from stepwell.integrations.lerobot._layout import STORAGE_FORMAT, STORE, TABLE

_CAMERAS, _KIND = ("video", "image"), "a LeRobot data set"


def make_copy(source: Path, target: Path, resize: str | None, ram: str, disk: str | None, progress: Progress) -> int:
    """Returns its number of steps."""
    with reading(source, _KIND):
        info = metadata.read_info(source)
        _require_plain_features(info, resize is not None)
        _require_every_step(source, info)
        meta_files = [str(path.relative_to(source)) for path in (source / "meta").rglob("*") if not path.is_dir()]
        originals = {name: files.checked(source, name) for name in meta_files}
    # No key gets the name that is usual in Stepwell.
    options = Options.of(rename={key: key for key in info["features"]}, resize=resize)
    with whole_folder(target) as draft:
        with stepwell.open(draft / STORE, ram=ram, disk=disk) as store:
            fields = run_import(find_source(source), store, TABLE, options, progress)[0].fields
        for name, original in originals.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(original, draft / name)
        (draft / INFO).write_text(json.dumps(_info_of_copy(info, fields, source), indent=4))
    return int(info["total_frames"])


def bytes_in(folder: Path) -> int:
    """Of a data set or a copy, without such as `.git`. A store's file has holes, which take no room."""
    found = (
        path.stat()
        for part in ("meta", "data", "videos", STORE)
        for path in (folder / part).rglob("*")
        if path.is_file()
    )
    return sum(min(each.st_size, each.st_blocks * 512) for each in found)


def _require_plain_features(info: Record, resizes: bool) -> None:
    if not str(info.get("codebase_version")).startswith("v3"):
        version = info.get("codebase_version")
        raise ValueError(f"LeRobot trains on version 3, and it is of {version!r:.20}. Convert it with LeRobot first")
    for key, feature in info["features"].items():
        if feature["dtype"] == "language":
            raise ValueError(f"a copy can't serve the language annotations in {key!r}")
        if resizes and feature["dtype"] not in _CAMERAS and picture_axes(Field(feature["shape"], "uint8")):
            raise ValueError(f"--resize would take {key!r} for frames too, by its shape. Copy it without --resize")


def _require_every_step(source: Path, info: Record) -> None:
    """LeRobot's sampler goes by the metadata, so each step must be in the row that is stated there."""
    records, first = metadata.read_episodes(source), 0
    found = [episode for file in episodes.find_files(source, info, Account()) for episode in file.episodes]
    for number, episode in enumerate(found):
        record = records.get(number, {})
        stated = (number, record.get("dataset_from_index"), record.get("dataset_to_index"))
        if stated != (episode.index, first, first + episode.length):
            raise ValueError(
                f"its data files lack episode {number}, or don't have it in the rows that meta/episodes gives"
            )
        first += episode.length
    if (len(found), len(found), first) != (len(records), info.get("total_episodes"), info.get("total_frames")):
        raise ValueError(f"its data files have {first:,} steps in {len(found):,} episodes, but its metadata has others")


def _info_of_copy(info: Record, fields: Mapping[str, Field], source: Path) -> Record:
    if absent := [key for key in info["features"] if key not in fields]:
        raise UsageError(f"can't copy {str(source)!r}: its data files lack {names.some(absent)}.")
    features = {
        key: _camera(key, feature, fields[key]) if feature["dtype"] in _CAMERAS else feature
        for key, feature in info["features"].items()
    }
    return info | {"features": features, "storage_format": STORAGE_FORMAT}


def _camera(key: str, feature: Record, field: Field) -> dict[str, Any]:
    """With the size that its frames have now, since a policy is built for the stated one."""
    if feature["dtype"] == "video" and metadata.is_depth(feature) == (field.dtype == np.uint8):
        raise UsageError(f"can't copy {key!r}: its video's pixels are {field.dtype}, which `is_depth_map` contradicts.")
    height, width, channels = field.shape
    # That is how LeRobot tells the order of a stated shape.
    channels_last = list(feature.get("names") or ())[2:] in (["channel"], ["channels"])
    described = feature | {"shape": [height, width, channels] if channels_last else [channels, height, width]}
    if "video.height" in (feature.get("info") or ()):
        described["info"] = feature["info"] | {"video.height": height, "video.width": width}
    return described
