"""Reads a LeRobot folder of version 2 or 3, without LeRobot."""

from stepwell._exchange.readers.lerobot.surveying import survey

__all__ = ["survey"]
