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


def sliding_parts(span: Span, chunks: Sequence[int], steps: int = 0) -> list[Part]:
    """Give each chunk the windows whose place is in it. `steps` is as in `Local`.

    Chunks shorter than the padding or the overlap of windows are joined. Then only
    a few blocks read a chunk, however wide the window, so the graph stays linear.
    """
    cells, windows, _, stride, _, before, after, _, mode = span
    cuts = [-(-end // stride) for end in accumulate(chunks) if max(end, before, after) < cells]
    shares = ranges(cuts, windows, -(-max(span.extent - stride, before, after, 1) // stride))
    if len(shares) == 1:
        return [Part(((0, cells),), windows, 0, (before, after))]
    if halo := steps * max(before, after):
        span = Span(cells, cells, 2 * halo + 1, before=halo, after=halo)

    def part(first: int, stop: int) -> Part:
        low, high = span.covered(first, stop)
        if mode == "wrap":
            return Part(_wrapped(low, min(high, cells + span.after), cells), stop - first, halo)
        # A border mirrors as many cells as it overhangs. More windows bring those into the block.
        start = max(first - max(-(-(low + high + 1 - 2 * cells) // stride), 0) * (high > cells), 0)
        end = stop + max(-(-(1 - low - high) // stride), 0) * (low < 0)
        own, low = span.cut(start, end, *span.covered(start, end))
        skipped = first - (low if halo else start)
        return Part(((low, low + own.cells),), stop - first, skipped, (own.before, own.after))

    return [part(*share) for share in shares]


def adaptive_parts(span: Span, chunks: Sequence[int]) -> list[Part]:
    """Cut uneven bins only where their pattern starts again."""
    periods = math.gcd(span.cells, span.windows)
    period, bins = span.cells // periods, span.windows // periods
    parts = sliding_parts(Span(span.cells, periods, period, period), chunks)
    return [part._replace(length=part.length * bins) for part in parts]
