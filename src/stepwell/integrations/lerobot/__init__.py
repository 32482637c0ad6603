"""Lets LeRobot train on a Stepwell copy of a data set. `python -m stepwell.integrations.lerobot` makes one."""

from stepwell._exchange.extras import needing_package
from stepwell.integrations.lerobot._layout import STORAGE_FORMAT

__all__ = ["register"]


def register() -> None:
    """Lets `LeRobotDataset` open a Stepwell copy as it does any other folder, from now on in this process.

    Calling it again does no harm, and a `DataLoader`'s workers needn't call it.

    Raises:
        ModuleNotFoundError: LeRobot isn't installed, or is older than 0.7.1.

    Examples:
        This needs LeRobot, and a copy made by `python -m stepwell.integrations.lerobot copy so101_pick so101_fast`.

        >>> from stepwell.integrations.lerobot import register
        >>> from lerobot.datasets.lerobot_dataset import LeRobotDataset  # doctest: +SKIP
        >>> register()  # doctest: +SKIP
        >>> data = LeRobotDataset("me/so101_pick", root="so101_fast")  # doctest: +SKIP
        >>> int(data[0]["frame_index"])  # doctest: +SKIP
        0
    """
    with needing_package("LeRobot itself, which `pip install 'lerobot[training]'` brings"):
        from lerobot.datasets.storage import register_dataset_reader

    register_dataset_reader(STORAGE_FORMAT, f"{__name__}._reader")
