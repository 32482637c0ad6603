"""What each of a table's fields becomes in LeRobot: a video, an image or an array, under its usual name."""

import dataclasses
import io
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import pyarrow
from PIL import Image

from stepwell._errors import FieldError
from stepwell._schema import bfloat16
from stepwell._schema.convert import Array
from stepwell._schema.field import Field, fixed_size
from stepwell._schema.pictures import picture_axes
from stepwell._tables.stats import LEVELS, FieldStats

# LeRobot finds frames, episodes and tasks by these, so an export makes them anew.
BOOKKEEPING = {
    "timestamp": "float32",
    "frame_index": "int64",
    "episode_index": "int64",
    "index": "int64",
    "task_index": "int64",
}
_USUAL = {"reward": "next.reward", "terminated": "next.done", "truncated": "next.truncated"}
_MOST_AXES = 5

Kind = Literal["video", "depth", "array", "text"]


@dataclasses.dataclass(frozen=True)
class Feature:
    name: str  # of the field
    field: Field
    kind: Kind
    key: str

    @property
    def dtype(self) -> Any:
        return np.dtype("float32") if bfloat16.is_it(self.field.dtype) else self.field.dtype

    def frames(self, column: Array) -> Array:
        """With their channels last, also if there is only one."""
        if column.ndim == 3:
            return column[..., None]
        return np.moveaxis(column, 1, -1) if picture_axes(self.field) == (-2, -1) else column

    def describe(self) -> dict[str, Any]:
        """For meta/info.json."""
        if self.kind in ("array", "text"):
            dtype = "string" if self.kind == "text" else self.dtype.name
            return {"dtype": dtype, "shape": self.field.shape or (1,), "names": None}
        height, width = (self.field.shape[axis] for axis in picture_axes(self.field) or ())
        return {
            "dtype": "video" if self.kind == "video" else "image",
            "shape": (height, width, 3 if self.kind == "video" else 1),
            "names": ("height", "width", "channels"),
            "info": {"is_depth_map": self.kind == "depth"},
        }

    def to_arrow(self, column: Any) -> Any:
        if self.kind == "text":
            return pyarrow.array(column, pyarrow.string())
        if self.kind == "depth":
            images = [{"bytes": _encoded(frame[..., 0]), "path": None} for frame in self.frames(column)]
            return pyarrow.array(images, pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()}))
        values = pyarrow.array(column.astype(self.dtype, copy=False).reshape(-1))
        for length in reversed(self.field.shape) if self.field.shape != (1,) else ():
            values = pyarrow.FixedSizeListArray.from_arrays(values, length)
        return values

    def stats(self, stats: FieldStats) -> dict[str, Any]:
        """For meta/stats.json. Each broadcasts against the tensor that LeRobot gives for a step."""
        figures = {"min": stats.min, "max": stats.max, "mean": stats.mean, "std": stats.std}
        figures |= {f"q{level * 100:02.0f}": values for level, values in zip(LEVELS, stats.quantiles, strict=True)}
        return {**{name: self._shaped(values).tolist() for name, values in figures.items()}, "count": [stats.count]}

    def _shaped(self, values: Array) -> Array:
        if self.kind == "video":
            return np.broadcast_to(np.reshape(values, (-1, 1, 1)) / 255, (3, 1, 1))
        if self.kind == "depth":
            return np.reshape(values, (1, 1, 1))
        return np.atleast_1d(np.expand_dims(values, picture_axes(self.field) or ()))


def plan(fields: Mapping[str, Field], where: str) -> tuple[list[Feature], dict[str, str]]:
    """The features, and the fields that are left out, each with the reason."""
    features: dict[str, Feature] = {}
    left_out: dict[str, str] = {}
    for name, field in fields.items():
        if name in BOOKKEEPING or is_task(name, field):
            continue
        if reason := _why_not(name, field, fields):
            left_out[name] = reason
            continue
        feature = Feature(name, field, kind := _kind(field), _key(name, kind))
        if (other := features.setdefault(feature.key, feature)) is not feature:
            raise FieldError(
                f"{where}: {other.name!r} and {name!r} would both be LeRobot's {feature.key!r}. "
                "Rename or drop one of them with `store.copy_table`."
            )
    return list(features.values()), left_out


def is_task(name: str, field: Field) -> bool:
    return name == "task" and field.dtype is str


def _why_not(name: str, field: Field, fields: Mapping[str, Field]) -> str | None:
    if name.partition("/")[0] == "next_obs" and name.removeprefix("next_") in fields:
        return "LeRobot takes it from the next step, so that of an episode's last step is lost"
    if field.dtype is not str and (not fixed_size(field) or field.dtype.kind == "c" or len(field.shape) > _MOST_AXES):
        return f"LeRobot has no type for {field}"
    return None


def _kind(field: Field) -> Kind:
    if field.dtype is str:
        return "text"
    if not (axes := picture_axes(field)) or len(field.shape) > 3:
        return "array"
    channels = 1 if len(field.shape) == 2 else field.shape[0 if axes == (-2, -1) else -1]
    if field.dtype == np.uint8 and channels in (1, 3):
        return "video"
    # A matrix of floats is more often no picture.
    is_depth = channels == 1 and (field.dtype == np.uint16 or (field.dtype == np.float32 and len(field.shape) == 3))
    return "depth" if is_depth else "array"


def _key(name: str, kind: Kind) -> str:
    top, *rest = name.split("/")
    if top != "obs":
        # Each of LeRobot's items has a `task` of its own.
        return "source.task" if name == "task" else _USUAL.get(name, name.replace("/", "."))
    if kind in ("video", "depth"):
        return ".".join(["observation.images", *rest]) if rest else "observation.image"
    return ".".join(["observation", *(rest or ["text" if kind == "text" else "state"])])


def _encoded(depth: Array) -> bytes:
    """Both formats are lossless."""
    Image.fromarray(depth).save(file := io.BytesIO(), "PNG" if depth.dtype == np.uint16 else "TIFF")
    return file.getvalue()
