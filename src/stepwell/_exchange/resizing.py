"""Resizes the frames of a source on their way in."""

import dataclasses
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from stepwell._errors import UsageError
from stepwell._exchange.extras import needing
from stepwell._exchange.source import Account, Piece, Source
from stepwell._schema import arguments, names
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, fixed_size
from stepwell._schema.pictures import picture_axes

Size = tuple[int, int]
_MAX_SIDE = 16384


def clean_size(size: Any) -> Size:
    """From "96x128", (96, 128) or 96."""
    sides = size
    if isinstance(size, str):
        sides = [int(side) if side.isdecimal() else side for side in re.split(r"\s*[xX*,]\s*", size.strip()[:40])]
    sides = list(sides) if np.iterable(sides) else [sides]
    if len(sides) == 1:
        sides *= 2
    try:
        height, width = (arguments.whole(side, "resize", 1, _MAX_SIDE) for side in sides)
    except ValueError:
        raise UsageError(f"resize: expected HxW, such as 96x128, of at most {_MAX_SIDE:,}, got {size!r:.60}.") from None
    return height, width


def resized(source: Source, size: Size, account: Account) -> Source:
    axes = {name: found for name, field in source.fields.items() if (found := picture_axes(field))}
    if not axes:
        raise UsageError(f"resize: none of {names.some(source.fields)} holds frames, whose sides are 16 or more.")
    with needing("resize"):
        import PIL.Image  # noqa: F401
    fields = source.fields | {name: _resized_field(source.fields[name], axes[name], size) for name in axes}
    account.note(f"Resized {names.some(axes)} to {size[0]}x{size[1]}.")
    shrinkage = sum(map(fixed_size, source.fields.values())) / sum(map(fixed_size, fields.values()))

    def pieces(at_once: int) -> Iterator[Piece]:
        for piece in source.pieces(max(1, int(at_once / max(1, shrinkage)))):
            frames = {name: _resize(np.asarray(piece.steps[name]), axes[name], size) for name in axes}
            yield piece._replace(steps=piece.steps | frames)

    return dataclasses.replace(source, fields=fields, pieces=pieces)


def _resized_field(field: Field, axes: tuple[int, int], size: Size) -> Field:
    shape = list(field.shape)
    shape[axes[0]], shape[axes[1]] = size
    return Field(shape, field.dtype, field.mutable)


def _resize(frames: Array, axes: tuple[int, int], size: Size) -> Array:
    """Colours are blended. A depth or a segment's number takes the nearest pixel's, as a blend would be neither."""
    planes = np.moveaxis(frames, axes, (-2, -1))
    is_colour = frames.dtype.kind == "f" and planes.ndim > 3 and planes.shape[-3] % 3 == 0
    if frames.dtype == np.uint8 or is_colour:
        blended = [_blend(plane, size) for plane in planes.reshape(-1, *planes.shape[-2:])]
        planes = np.stack(blended).astype(frames.dtype, copy=False).reshape(*planes.shape[:-2], *size)
    else:
        rows, columns = (
            (2 * np.arange(new) + 1) * old // (2 * new) for old, new in zip(planes.shape[-2:], size, strict=True)
        )
        planes = planes[..., rows[:, None], columns]
    return np.ascontiguousarray(np.moveaxis(planes, (-2, -1), axes))


def _blend(plane: Array, size: Size) -> Array:
    from PIL import Image

    image = Image.fromarray(np.ascontiguousarray(plane, np.uint8 if plane.dtype == np.uint8 else np.float32))
    return np.asarray(image.resize(size[::-1], Image.Resampling.BILINEAR))
