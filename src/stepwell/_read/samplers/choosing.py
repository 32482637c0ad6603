"""Which sampler a read gets."""

from stepwell._engine.open_table import OpenTable
from stepwell._read.request import Window
from stepwell._read.samplers.base import TableSampler
from stepwell._read.samplers.prioritized import PrioritizedSampler
from stepwell._read.samplers.uniform import UniformSampler
from stepwell._read.samplers.windows import WindowSampler


def sampler_for(table: OpenTable, window: Window | None) -> TableSampler:
    if window:
        return WindowSampler(table, window)
    return UniformSampler(table) if table.layout.alpha is None else PrioritizedSampler(table)
