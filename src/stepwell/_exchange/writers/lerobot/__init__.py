"""Writes a LeRobot folder of version 3, without LeRobot."""

from stepwell._exchange.writers.lerobot.export import export_lerobot

__all__ = ["export_lerobot"]
