"""Tells what an export's target is, and hands the table to its writer."""

import os
from pathlib import Path
from typing import Any

from stepwell._api.table import Table
from stepwell._api.view import StepsOfTable, View, require_table_or_view
from stepwell._errors import UsageError
from stepwell._exchange import minari_ids
from stepwell._exchange.exporting import Progress
from stepwell._exchange.extras import needing
from stepwell._exchange.writers.npz import export_npz
from stepwell._schema import arguments

_LEROBOT, _NPZ, _HDF5 = "lerobot:", ".npz", ".hdf5"
_SUFFIXES = {".npz": _NPZ, ".hdf5": _HDF5, ".h5": _HDF5}
_MAX_FPS = 1000


def export_table(
    source: Table | View, target: str | os.PathLike[str], *, env: Any = None, fps: float | None = None
) -> None:
    """Writes a table or a view in another format, as `stepwell export` does.

    Nothing is overwritten, and an export that fails leaves no target. Every format but LeRobot's is lossless, so that
    importing it gives back the fields, the episodes, the labels and the priorities.

    Args:
        source: The table or view to write.
        target: The path of a new `.npz` file, or of a new `.hdf5` or `.h5` file in robomimic's layout. Or "minari:ID"
            for a local Minari dataset, or "lerobot:FOLDER" for a LeRobot data set.
        env: A Gymnasium env or its id. It gives a Minari dataset its spaces, and an HDF5 file its `env_args`. The other
            formats refuse it.
        fps: How many steps make a second. LeRobot needs it, and the other formats refuse it.

    Raises:
        FileExistsError: The target exists.
        NotEnoughData: `source` is an empty view.
        ValueError: `target` names no known format, the format has no place for one of the fields, `env` or `fps`
            doesn't suit the format, or the extra that the format needs isn't installed.

    Examples:
        >>> import numpy as np, stepwell, tempfile
        >>> table = stepwell.open().table("demos")
        >>> episode = table.add_episode({"obs": [10, 11, 12]})
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     stepwell.export_table(table, f"{folder}/demos.npz")
        ...     with np.load(f"{folder}/demos.npz") as arrays:
        ...         arrays["obs"].tolist()
        [10, 11, 12]
    """
    Target(target, env, fps).write(require_table_or_view(source, "source"), lambda share: None)


class Target:
    def __init__(self, target: Any, env: Any, fps: Any) -> None:
        text = os.fsdecode(target) if isinstance(target, str | bytes | os.PathLike) else ""
        prefix = next((prefix for prefix in (minari_ids.PREFIX, _LEROBOT) if text.startswith(prefix)), "")
        self._kind, self._name = prefix or _SUFFIXES.get(Path(text).suffix.lower()), text.removeprefix(prefix)
        if not self._kind or not self._name:
            raise UsageError(
                "expected a file such as pong.npz or pong.hdf5, or a data set such as minari:pong/random-v0 or "
                f"lerobot:FOLDER, got {target!r:.200}."
            )
        if env is not None and self._kind not in (minari_ids.PREFIX, _HDF5):
            raise UsageError("--env is for a Minari dataset or an HDF5 file. Other targets have no place for it.")
        if env is not None and not isinstance(env, str) and not hasattr(env, "step"):
            raise UsageError(f"env: expected a Gymnasium env or its id, got {env!r:.60}.")
        if (fps is None) == (self._kind == _LEROBOT):
            raise UsageError("LeRobot, and no other target, needs --fps: the steps a second, such as 30.")
        self.env, self._fps = env, None if fps is None else arguments.real(fps, "fps", _MAX_FPS)
        if self._fps == 0:
            raise UsageError("fps: expected the steps a second, such as 30, got 0.")

    @property
    def is_minari(self) -> bool:
        return self._kind == minari_ids.PREFIX

    def write(self, source: StepsOfTable, progress: Progress) -> int:
        """Returns the number of steps."""
        if self.is_minari:
            with needing("minari"):
                from stepwell._exchange.writers.minari import export_minari

                options = {} if self.env is None else {"env": self.env}
                return int(export_minari(source, self._name, options, progress).total_steps)
        path = Path(self._name).expanduser()
        if self._fps:
            with needing("lerobot"):
                from stepwell._exchange.writers.lerobot import export_lerobot

                return export_lerobot(source, path, self._fps, progress)
        if self._kind == _HDF5:
            with needing("hdf5"):
                from stepwell._exchange.writers.hdf5 import export_hdf5
            return export_hdf5(source, path, self.env, progress)
        return export_npz(source, path, progress)
