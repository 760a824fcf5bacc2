"""Counts the taps of a footprint that an array's edges leave to each window.

Only the windows in the *rim* of each axis are cut, so one small table has all counts.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._geometry.grid import Axis, Grid, ceil_divide, offset_of, taps_between
from numbapool._jit.lanes import Lanes

COUNTS = np.dtype(np.int32)


class Rim(NamedTuple):
    """The windows along one axis. Those from `first` to `last` are whole, and share an entry."""

    first: Lanes
    last: Lanes
    windows: Lanes

    @classmethod
    def of(cls, axis: Axis) -> Rim:
        """Find the windows that are cut."""
        extent, highest = axis.extent, axis.windows - 1
        first = min(ceil_divide(max(axis.before, 0), axis.stride), highest)
        last = (axis.cells + axis.before - extent) // axis.stride
        return cls(first, min(max(last, first), highest), axis.windows)

    @property
    def entries(self) -> Lanes:
        """The length of the table along this axis."""
        return self.windows - self.last + self.first

    def entry(self, window: Lanes) -> Lanes:
        """Return a window's place along it."""
        window = np.minimum(window, self.windows - 1)
        return np.minimum(window, self.first) + np.maximum(window - self.last, 0)


UNKNOWN_RIM = Rim(None, None, None)


def entry_of(rims: Sequence[Rim], windows: Sequence[Lanes]) -> Lanes:
    """Return the flat place in the table for a layer, a row and a column."""
    return offset_of(tuple(rim.entries for rim in rims), map(Rim.entry, rims, windows))


def count_tables(footprint: NDArray[np.bool_], grid: Grid) -> list[NDArray[np.int32]]:
    """Return the flat tables of the taps that hold data, and of those that a mean counts."""
    tables = []
    for counted in False, True:
        table = footprint.astype(COUNTS)
        for at, axis in enumerate(grid.axes):
            rim = Rim.of(axis)
            windows = np.r_[: rim.first + 1, rim.last + 1 : rim.windows]
            bounds = (axis.counted_from, axis.counted_to) if counted else (0, axis.cells)
            first, taps = taps_between(axis, windows, *bounds)
            sums = np.insert(table.cumsum(at, COUNTS), 0, 0, at)
            stop = first + np.maximum(taps, 0)
            table = sums.take(stop, at, mode="clip") - sums.take(first, at, mode="clip")
        tables.append(table.ravel())
    return tables
