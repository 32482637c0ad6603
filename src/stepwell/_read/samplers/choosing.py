"""Which sampler a read gets."""

from stepwell._engine.open_table import OpenTable
from stepwell._read.request import ALL_STEPS, ANY_STEP, Rule, Window
from stepwell._read.samplers.base import TableSampler
from stepwell._read.samplers.prioritized import PrioritizedSampler
from stepwell._read.samplers.subset import SubsetSampler
from stepwell._read.samplers.uniform import UniformSampler
from stepwell._read.samplers.windows import WindowSampler
from stepwell._read.subsets import is_plain


def sampler_for(table: OpenTable, window: Window | None, rule: Rule = ALL_STEPS) -> TableSampler:
    """The choice must be made again when the table gets its first deleted episode, or loses its last."""
    is_uniform = table.layout.alpha is None
    if window:
        return WindowSampler(table, rule, window)
    if is_plain(table, rule):
        return UniformSampler(table) if is_uniform else PrioritizedSampler(table)
    return SubsetSampler(table, rule) if is_uniform else WindowSampler(table, rule, ANY_STEP)
