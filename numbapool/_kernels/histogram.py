"""The gradient for weights: each window's gradient is added to the bucket of the tap that won it.

The windows are dealt into *chunks*, each of which fills buckets of its own, and
the chunks are then added up. Their number depends on the shapes alone, so the
order of every addition is fixed.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._geometry.grid import Channel, Grid
from numbapool._jit.lanes import Lanes
from numbapool._kernels.trees import leaves

#: The type of every partial sum.
SUMS = np.dtype(np.float64)


@dataclass(frozen=True)
class HistogramTask:
    """The sums to take. The result has a row of taps, in the order of offsets, for each channel."""

    grad: DType
    labels: DType
    #: -1 for an erosion, which subtracts its weights.
    sign: float
    grid: Grid
    channel: Channel

    @property
    def windows(self) -> int:
        """The number of gradients."""
        return int(math.prod(self.grid.window_shape))

    @property
    def buckets(self) -> int:
        """The number of sums."""
        return int(self.channel.length * taps_of(self.grid))

    @property
    def numbers(self) -> list[int]:
        """The grid and the channel, for a kernel."""
        return leaves((self.grid, self.channel))

    def chunks(self, most: int) -> int:
        """Return a number of chunks whose buckets are smaller than the gradients, if any does."""
        room = self.windows * self.grad.size // SUMS.itemsize
        return max(1, min(most, room // (2 * self.buckets)))


def taps_of(grid: Grid) -> Lanes:
    """Return the number of taps in a window."""
    return math.prod(axis.taps for axis in grid.axes)


def is_whole(grid: Grid, window: Sequence[Lanes]) -> Lanes:
    """Tell whether every tap of the window at a layer, a row and a column lies on a cell."""
    whole: Any = np.True_
    for axis, at in grid.along(window):
        first = at * axis.stride - axis.before
        whole = whole & (first >= 0) & (first + (axis.taps - 1) * axis.dilation < axis.cells)
    return whole


def names_a_cell(grid: Grid, window: Sequence[Lanes], offset: Lanes) -> Lanes:
    """Tell whether one of a window's taps lies on a cell."""
    named: Any = np.True_
    for axis, at in grid.along(window):
        tap = offset // np.maximum(axis.tap_weight, 1) % axis.taps
        cell = at * axis.stride - axis.before + tap * axis.dilation
        named = named & (cell >= 0) & (cell < axis.cells)
    return named


def checked_offset(grid: Grid, stored: Lanes) -> Lanes:
    """Return a saved offset in the grid's own type, or -1 if a window has no such tap."""
    taps = taps_of(grid)
    return np.where(
        stored.astype(np.uint64) < taps.astype(np.uint64), stored.astype(taps.dtype), -1
    )
