"""How segmented kernels take borders.

In each lap, a window shows one stretch of cells, some number of times. So a reduction is made of up
to three *pieces* along each axis, and a gradient multiplies a share by how often its cell is shown.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._formulas.base import Gradient, Windows
from numbapool._geometry.border import Border
from numbapool._geometry.grid import Axis, Run, is_within
from numbapool._jit.lanes import Lanes
from numbapool._kernels.segmented.frame import Job, SegmentVariant


class _Stretch(NamedTuple):
    """The cells that some positions in one lap show."""

    first: Lanes
    cells: Lanes
    times: Lanes


def _stretch(border: Border, lap: Lanes, start: Lanes, stop: Lanes) -> _Stretch:
    """Find what a range of positions shows before the array, in it or after it, by `lap`'s sign."""
    low = np.where(lap < 0, -border.before, np.where(lap > 0, border.cells, 0))
    high = np.where(lap < 0, 0, border.cells + np.where(lap > 0, border.after, 0))
    start, stop = np.maximum(start, low), np.minimum(stop, high)
    count, stands = np.maximum(stop - start, 0), (border.way == 0) & (lap != 0)
    first = np.minimum(border.near_source(start), border.near_source(stop - 1))
    return _Stretch(
        first, np.where(stands, np.minimum(count, 1), count), np.where(stands, count, 1)
    )


def piece_reducer(
    variant: SegmentVariant,
    inline: Callable[[Any], Any],
    part_of_kernel: Callable[[Any], Any],
    reduce_runs: Callable[..., Any],
    combine: Callable[..., Any],
) -> Callable[..., Any]:
    """Return the part of a kernel that reduces a window's runs, which may be in borders.

    `reduce_runs` does that for cells of the array, and is told whether to take `cval` for them.
    """

    @part_of_kernel
    def reduce_whole(job: Job, own: Any, runs: tuple[Run, ...]) -> Any:
        return reduce_runs(job, own, runs, False)

    if not variant.baked.borders:
        return reduce_whole  # type: ignore[no-any-return]

    def positions(border: Border, run: Run) -> tuple[Lanes, Lanes]:
        start = run.first.cell - border.before
        return start, start + run.steps

    @inline
    def count_pieces(job: Job, runs: tuple[Run, ...]) -> tuple[Lanes, ...]:
        counts = [np.int64(1)] * 3
        for at in variant.bordered_axes:
            start, stop = positions(job.frame.borders[at], runs[at])
            counts[at] = counts[at] + (start < 0) + (stop > job.frame.borders[at].cells)
        return tuple(counts)

    @inline
    def find_piece(job: Job, whole: tuple[Run, ...], turns: Any) -> tuple[Any, Lanes, Lanes]:
        """Return its runs, whether it holds `cval`, and how often it counts. Lap 0 comes first."""
        runs, holds_cval, times = list(whole), np.False_, np.int64(1)
        for at in variant.bordered_axes:
            border, run, turn = job.frame.borders[at], runs[at], turns[at].astype(variant.index)
            start, stop = positions(border, run)
            lap = np.where((turn == 1) & (start < 0), -turn, turn)
            first, cells, repeats = _stretch(border, lap, start, stop)
            runs[at] = Run(run.first._replace(cell=first), run.step, cells)
            holds_cval, times = holds_cval | ((border.constant != 0) & (lap != 0)), times * repeats
        return tuple(runs), holds_cval, times

    merge = inline(combine)

    @part_of_kernel
    def reduce_pieces(job: Job, own: Any, whole: tuple[Run, ...]) -> Any:
        """Add a piece that counts several times by doubling it."""
        layers, rows, columns = count_pieces(job, whole)
        total = reduce_runs(job, own, find_piece(job, whole, (0, 0, 0))[0], False)
        for layer in range(layers):
            for row in range(rows):
                for column in range(layer == 0 and row == 0, columns):
                    runs, holds_cval, times = find_piece(job, whole, (layer, row, column))
                    piece = reduce_runs(job, own, runs, holds_cval)
                    while times > 1:
                        if times & 1:
                            total = merge(job, total, piece)
                        piece, times = merge(job, piece, piece), times >> 1
                    total = merge(job, total, piece)
        return total

    return reduce_pieces  # type: ignore[no-any-return]


def windows_near(
    variant: SegmentVariant, job: Job, at: int, cell: Lanes, together: int = 1
) -> tuple[Lanes, Lanes]:
    """Return a range of windows along an axis, with all that hold some cells or their copies.

    If the axis wraps around, so may the range. See `in_range`.
    """
    axis = job.frame.axes[at]
    first, stop = axis.windows_over(cell, together)
    if at not in variant.bordered_axes:
        return first, stop
    border = job.frame.borders[at]
    for lap in -1, 1:
        copies = border.copies(np.int32(lap), cell, together)
        exist = (copies.start < copies.stop) & border.repeats_cells
        around = np.where(border.way > 0, -lap * axis.windows, 0)
        start = np.where(exist, copies.start, 0)
        low, high = axis.windows_over(start, np.where(exist, copies.stop - start, 0))
        first = np.where(exist, np.minimum(first, low + around), first)
        stop = np.where(exist, np.maximum(stop, high + around), stop)
    return first, np.minimum(stop, first + axis.windows)


def in_range(variant: SegmentVariant, job: Job, window: Any) -> list[Lanes]:
    """Return the window that some numbers from `windows_near` stand for."""
    found = [number.astype(variant.index) for number in window]
    for at in variant.bordered_axes:
        number, count = found[at], job.frame.axes[at].windows
        found[at] = np.where(
            number < 0, number + count, number - np.where(number < count, 0, count)
        )
    return found


def _times_shown(border: Border, window: Axis, cell: Lanes) -> Lanes:
    start, stop = -window.before, window.taps - window.before
    count = is_within(cell - start, window.taps).astype(cell.dtype)
    for lap in np.array([-1, 1], np.int32):
        first, cells, times = _stretch(border, lap, start, stop)
        shown = is_within(cell - first, np.where(border.constant != 0, 0, cells))
        count = count + np.where(shown, times, 0)
    return count


def with_copies(
    variant: SegmentVariant, job: Job, windows: Windows, cells: Any, shares: Sequence[Lanes]
) -> tuple[Lanes, list[Lanes]]:
    """Tell which cells a window shows, and multiply their shares by how often it does."""
    triples = zip(job.frame.borders, windows, cells, strict=True)
    work = cast(Gradient, variant.formula).work
    times = math.prod(
        _times_shown(border, axis, cell).astype(work) for border, (axis, _), cell in triples
    )
    return times != 0, [share * times for share in shares]
