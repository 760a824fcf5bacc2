"""What a window can have besides its box: a footprint, weights, and a value for its padding."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._base.dtypes import DType
from numbapool._geometry.grid import Grid
from numbapool._geometry.window import Window


class Weights(NamedTuple):
    """Where weights are in memory, counted in elements from their lowest address."""

    dtype: DType
    #: One for each axis of the array, pooled or not.
    strides: tuple[int, ...]
    origin: int
    #: The number of elements from the lowest address to the highest.
    span: int
    #: The unpooled axis along which they vary, if there is one.
    channel_axis: int | None


class Stencil(NamedTuple):
    """What a pass must know of its taps, besides its window."""

    #: A byte for each tap in the C order of the array's axes, 1 if it counts. None is a full box.
    footprint: bytes | None = None
    weights: Weights | None = None
    #: The stored bits of what constant padding holds: as a cell, or with weights as a result.
    cval: bytes = b""
    #: Whether the source is reduced already, and each element is only finished as its window is.
    reduced: bool = False

    @property
    def is_box(self) -> bool:
        """Whether the window itself says which taps count, and how."""
        return not (self.footprint or self.weights or self.reduced)

    def most_cells(self, window: Window) -> int:
        """Return a bound on the number of cells in one window."""
        return min(window.most_cells, self.taps(window))

    def depth(self, window: Window) -> int:
        """Return about how many additions a cell passes through. A run is added up by itself."""
        cells = self.most_cells(window)
        if not self.footprint or any(span.stride > 1 for span in window.spans):
            return cells
        taps = np.frombuffer(self.footprint, np.int8).reshape(window.tap_shape)
        runs = ((np.diff(taps, axis=axis, prepend=0) > 0).sum() for axis in window.pooled)
        return min(cells, int(min(runs)) + max(window.tap_shape))

    def is_symmetric(self, window: Window, axis: int) -> bool:
        """Tell whether the same taps count when an axis is reversed."""
        if not self.footprint:
            return True
        taps = np.frombuffer(self.footprint, np.bool_).reshape(window.tap_shape)
        return np.array_equal(taps, np.flip(taps, axis))

    def most_shares(self, window: Window) -> int:
        """Return a bound on the terms in a cell's gradient, with those of its copies."""
        copies = math.prod(span.most_copies for span in window.spans)
        return min(math.prod(span.most_shares for span in window.spans), self.taps(window) * copies)

    def taps(self, window: Window) -> int:
        """Return the number of taps that count."""
        return self.footprint.count(1) if self.footprint else window.taps

    def cells(self, window: Window, order: Sequence[int], grid: Grid) -> NDArray[np.bool_] | None:
        """Return the footprint over a grid's depth, height and width, for arrays in some order."""
        if self.footprint is None:
            return None
        taps = np.frombuffer(self.footprint, np.bool_).reshape(window.tap_shape)
        return taps.transpose(order).reshape([axis.taps for axis in grid.axes])


BOX = Stencil()
