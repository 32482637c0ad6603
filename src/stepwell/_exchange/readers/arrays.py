"""Reads files that are named arrays and little else: `.npz`, HDF5 and Zarr, alone or one for each episode."""

import contextlib
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from stepwell._exchange import notes, npz_keys
from stepwell._exchange.arrays.column import Container
from stepwell._exchange.layout import parts, survey
from stepwell._exchange.layout.parts import Groups, Part
from stepwell._exchange.source import Request, Source, reading
from stepwell._schema import names

Opener = Callable[[Path, Request], contextlib.AbstractContextManager[Container]]
_MASKS = "mask/"
_SPLITS = ("train", "valid", "val", "test")
_NAMES_AT_ONCE = 1024


def survey_file(container: Container, request: Request) -> Source:
    groups = parts.find_groups(container, request)
    if groups is None:
        _note_attributes(container, "", request)
        part = Part("", parts.columns_of(container, parts.flat_keys(container), request))
        return survey.survey(lambda: iter([part]), request)
    ours = json.loads(container.attributes("").get(notes.NOTES, "null"))
    source = survey.survey(lambda: _parts_of_groups(container, groups, "", ours, request), request)
    return notes.restore(source, ours, request) if ours else source


def survey_files(folder: Path, files: list[Path], open_file: Opener, request: Request) -> Source:
    """Only one is open at a time."""

    def parts_of_files() -> Iterator[Part]:
        for file in files:
            name = file.relative_to(folder).as_posix()
            with reading(file, "an episode"), open_file(file, request) as container:
                if npz_keys.TABLE in container.keys:
                    raise ValueError("it is an export of a whole table. Import that file alone")
                if groups := parts.find_groups(container, request):
                    yield from _parts_of_groups(container, groups, f"{name}, ", None, request)
                    continue
                if not request.episodes:
                    request.account.note("Each file is an episode.")
                columns = parts.columns_of(container, parts.flat_keys(container), request)
                yield Part(name, columns, _labels(container.attributes(""), request))

    return survey.survey(parts_of_files, request)


def _parts_of_groups(container: Container, groups: Groups, prefix: str, ours: Any, request: Request) -> Iterator[Part]:
    if not ours and not request.episodes:
        request.account.note(f"Each set of arrays, such as {next(iter(groups.episodes))!r}, is an episode.")
    if not ours:
        for outer in dict.fromkeys(["", next(iter(groups.episodes)).rpartition("/")[0]]):
            _note_attributes(container, outer, request)
    masks = _read_masks(container, groups, ours["masks"] if ours else [], request)
    for group, keys in groups.episodes.items():
        is_group = next(iter(keys.values())).startswith(group + "/")
        attributes = container.attributes(group) if is_group else {}
        its_masks = _labels_of_masks([name for name, groups in masks.items() if group.rpartition("/")[2] in groups])
        if not ours:
            columns = parts.columns_of(container, keys, request)
            yield Part(prefix + group, columns, _labels(attributes | its_masks, request))
            continue
        keys = {key: whole_key for key, whole_key in keys.items() if key not in ours["derived"]}
        place, labels = notes.of_episode(attributes)
        columns = parts.columns_of(container, keys, request, ours["keys"])
        yield Part(group, columns, labels | its_masks, ours["keys"], is_time_aligned=True, place=place)


def _note_attributes(container: Container, group: str, request: Request) -> None:
    """Of a group that is no episode. Most files have some, so they are no cause for a warning."""
    if found := container.attributes(group):
        owner = repr(group) if group else "the file"
        request.account.note(
            f"The attributes of {owner} belong to no one episode, and are left out: {names.some(found)}."
        )


def _labels(attributes: dict[str, Any], request: Request) -> dict[str, Any]:
    kept = (key for key in attributes if key not in ("num_samples", notes.NOTES) and not request.naming.skips(key, key))
    return {request.naming.name_of(key, key): attributes[key] for key in kept}


def _read_masks(container: Container, groups: Groups, known: list[str], request: Request) -> dict[str, set[str]]:
    """robomimic's splits: the names of the groups in each. Any other array outside the groups is left out."""
    masks = {}
    for key in (key for key in groups.others if key.removeprefix(_MASKS) not in known):
        column = parts.columns_of(container, {key: key}, request).get(key)
        if column is None or request.naming.skips(key):
            continue
        if key.startswith(_MASKS) and len(column.shape) == 1 and column.rows <= len(container.keys):
            found = (name for block in column.blocks(_NAMES_AT_ONCE) for name in block)
            masks[key.removeprefix(_MASKS)] = {name.decode() if isinstance(name, bytes) else name for name in found}
            request.account.note("Each mask, such as `mask/train`, is a label of its episodes.")
        else:
            request.account.leave_out(key, "lies outside the episodes' groups")
    return masks


def _labels_of_masks(masks: list[str]) -> dict[str, Any]:
    splits = [name for name in masks if name in _SPLITS]
    return dict.fromkeys(masks, True) | ({"split": splits[0]} if len(splits) == 1 else {})
