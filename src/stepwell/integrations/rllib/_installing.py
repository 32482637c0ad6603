"""Puts a buffer into an `Algorithm`, and into its checkpoints, which RLlib's new API stack leaves buffers out of."""

import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pyarrow.fs
from ray.rllib.algorithms.dqn import DQN
from ray.rllib.utils import force_list

from stepwell._errors import warn
from stepwell.integrations._refusals import Unsupported
from stepwell.integrations.rllib._counts import Counting

FOLDER = "replay_buffer"


def options_of(algorithm: Any) -> dict[str, Any]:
    config = algorithm.config
    # SAC is a DQN too.
    if not isinstance(algorithm, DQN) or not config.enable_env_runner_and_connector_v2:
        raise Unsupported(f"expected DQN or SAC on RLlib's new API stack, got {type(algorithm).__name__}.")
    smoothing = {"metrics_num_episodes_for_smoothing": config.metrics_num_episodes_for_smoothing}
    return {**config.replay_buffer_config, **smoothing}


def install_early(algorithm: Any) -> None:
    """For a callback that restores a checkpoint, since RLlib runs callback objects before functions."""
    for function in force_list(algorithm.config.callbacks_on_algorithm_init):
        owner = getattr(function, "__self__", None)
        if isinstance(owner, type) and issubclass(owner, Counting):
            function(algorithm=algorithm)


def join_checkpoints(algorithm: Any, save: Callable[[Path], None], load: Callable[[Path], None]) -> None:
    """Wraps the two methods by which every checkpoint of this algorithm is written and read."""
    if not algorithm.config.get("store_buffer_in_checkpoints") or "save_to_path" in vars(algorithm):
        return
    save_the_rest, restore_the_rest = algorithm.save_to_path, algorithm.restore_from_path

    @functools.wraps(save_the_rest)
    def save_to_path(path: Any = None, **options: Any) -> Any:
        _local(path or "", options)
        saved = save_the_rest(path, **options)
        save(Path(saved) / FOLDER)
        return saved

    @functools.wraps(restore_the_rest)
    def restore_from_path(path: Any, **options: Any) -> None:
        folder = _local(path, options) / FOLDER
        restore_the_rest(path, **options)
        if options.get("component") is not None:
            return
        if folder.is_dir():
            load(folder)
        else:
            warn(f"the checkpoint at {str(path)!r} holds no replay buffer.")

    algorithm.save_to_path, algorithm.restore_from_path = save_to_path, restore_from_path


def _local(path: Any, options: dict[str, Any]) -> Path:
    text, filesystem = os.fspath(path).removeprefix("file://"), options.get("filesystem")
    if "://" in text or not isinstance(filesystem, pyarrow.fs.LocalFileSystem | None):
        raise Unsupported(
            f"store_buffer_in_checkpoints needs a checkpoint on a local or mounted filesystem, got {str(path)!r}."
        )
    return Path(text)
