"""Histograms, as inline SVG."""

import numpy as np

from stepwell._report.page import Html, tag
from stepwell._schema.convert import Array

_BINS = 40
_WIDTH, _HEIGHT = 480, 130
_LEFT, _RIGHT, _TOP, _BOTTOM = 58, 456, 10, 108


def histogram(title: str, values: Array) -> Html:
    """A few distinct values get a bar each. Positive ones that span orders of magnitude get a logarithmic axis."""
    finite = values[np.isfinite(values)].astype(np.float64).clip(-1e150, 1e150)
    odd = f" · {len(values) - len(finite):,} not finite" * (len(finite) < len(values))
    if not len(finite):
        return tag("figure", tag("h3", title), tag("figcaption", "No value is finite."))
    labels, counts, logarithmic = _bins(finite)
    step, every = (_RIGHT - _LEFT) / len(counts), -(-len(counts) * (max(map(len, labels)) + 2) // 60)
    parts = [tag("line", x1=_LEFT, x2=_RIGHT, y1=y, y2=y) for y in (_TOP, _BOTTOM)]
    parts.append(tag("text", f"{counts.max() / len(finite):.0%}", x=_LEFT - 6, y=_TOP + 4, text_anchor="end"))
    for index, (label, count) in enumerate(zip(labels, counts.tolist(), strict=True)):
        # A rare value must not vanish.
        height, x = max(min(1, count), round((_BOTTOM - _TOP) * count / int(counts.max()), 1)), _LEFT + index * step
        size = {"x": f"{x + 0.05 * step:.1f}", "y": f"{_BOTTOM - height:.1f}", "width": f"{0.9 * step:.1f}"}
        parts.append(tag("rect", tag("title", f"{label}: {count:,}"), **size, height=height, fill="#2e6fdb"))
        if index % every == 0:
            parts.append(tag("text", label, x=f"{x + step / 2:.1f}", y=_HEIGHT - 6, text_anchor="middle"))
    facts = f"min {finite.min():.4g} · mean {finite.mean():.4g} · max {finite.max():.4g}"
    picture = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("h3", title), picture, tag("figcaption", facts + " · log scale" * logarithmic + odd))


def _bins(values: Array) -> tuple[list[str], Array, bool]:
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= _BINS // 2:
        return [f"{value:.6g}" for value in distinct], counts, False
    logarithmic = bool(distinct[0] > 0 and distinct[-1] > 100 * np.median(values))
    edges = (np.geomspace if logarithmic else np.linspace)(distinct[0], distinct[-1], _BINS + 1)
    counts = np.bincount(np.searchsorted(edges[1:-1], values, "right"), minlength=_BINS)
    return [f"{middle:.3g}" for middle in (edges[1:] + edges[:-1]) / 2], counts, logarithmic
