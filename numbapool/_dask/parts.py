"""Cuts one axis into the parts that blocks are made of. Each part knows the cells it needs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from itertools import accumulate, pairwise
from typing import NamedTuple, TypeAlias

from numbapool._geometry.window import Span

#: The cells from one number up to, but without, another.
Run: TypeAlias = tuple[int, int]


class Part(NamedTuple):
    """What one block reads along one axis, and which of its results it keeps."""

    #: They are laid end to end.
    runs: tuple[Run, ...]
    #: How many results are kept, after `skipped` ones.
    length: int
    skipped: int = 0
    #: The padding or the crops of the call on the block.
    edges: tuple[int, int] = (0, 0)


def ranges(cuts: Iterable[int], length: int, least: int = 1) -> list[Run]:
    """Cut a range at those of some ascending points that leave at least `least` on each side."""
    kept = [0]
    for cut in cuts:
        if cut - kept[-1] >= least and length - cut >= least:
            kept.append(cut)
    return list(pairwise([*kept, length]))


def _wrapped(low: int, high: int, cells: int) -> tuple[Run, ...]:
    """Return the cells that a range stands for, on an axis that repeats."""
    starts = range(low - low % cells, high, cells)
    return tuple((max(low - start, 0), min(high - start, cells)) for start in starts)


def sliding(span: Span, chunks: Sequence[int], wraps: bool = False) -> list[Part]:
    """Give each chunk the windows whose place is in it.

    Chunks shorter than the padding or the overlap of windows are joined. Then only
    a few blocks read a chunk, however wide the window, so the graph stays linear.
    """
    (cells, windows, _, stride, _, before, after, _), extent = span, span.extent
    cuts = [-(-end // stride) for end in accumulate(chunks) if max(end, before, after) < cells]
    shares = ranges(cuts, windows, -(-max(extent - stride, before, after, 1) // stride))

    def reach(first: int, stop: int) -> Run:
        return span.start(first), span.start(stop - 1) + extent

    def part(first: int, stop: int) -> Part:
        low, high = reach(first, stop)
        if wraps and len(shares) > 1:
            return Part(_wrapped(low, high, cells), stop - first)
        # A border mirrors as many cells as it overhangs. More windows bring those into the block.
        start = first - max(-(-(low - (2 * cells - 1 - high)) // stride), 0) * (high > cells)
        end = stop + max(-(-(1 - low - high) // stride), 0) * (low < 0)
        low, high = reach(max(start, 0), end)
        to_the_end = end >= windows or high >= cells
        run = max(low, 0), cells if to_the_end else high
        edges = max(-low, 0), after if to_the_end else 0
        return Part((run,), stop - first, first - max(start, 0), edges)

    return [part(*share) for share in shares]


def twice_sliding(span: Span, chunks: Sequence[int], wraps: bool) -> list[Part]:
    """Give each chunk the cells around it that two steps of morphology can reach."""
    cells, halo = span.cells, 2 * max(span.before, span.after)
    shares = ranges(accumulate(chunks), cells, max(halo, 1))
    if wraps and len(shares) > 1:
        return [Part(_wrapped(a - halo, b + halo, cells), b - a, halo) for a, b in shares]
    return [
        Part(((max(a - halo, 0), min(b + halo, cells)),), b - a, min(a, halo)) for a, b in shares
    ]


def adaptive(span: Span, chunks: Sequence[int]) -> list[Part]:
    """Cut uneven bins only where their pattern starts again."""
    periods = math.gcd(span.cells, span.windows)
    period, bins = span.cells // periods, span.windows // periods
    parts = sliding(Span(span.cells, periods, period, period), chunks)
    return [part._replace(length=part.length * bins) for part in parts]
