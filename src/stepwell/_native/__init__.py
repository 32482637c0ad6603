"""The loops over steps and bytes, compiled from `native/`."""

from stepwell._native._loops import *  # noqa: F403
