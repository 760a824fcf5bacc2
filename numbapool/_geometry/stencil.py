"""What morphology adds to a window: a footprint, weights, and cells beyond the array's edges."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._base.dtypes import DType
from numbapool._geometry.grid import Axis, Grid
from numbapool._geometry.window import Window
from numbapool._jit.lanes import Lanes

MODES = ("ignore", "constant", "nearest", "reflect", "mirror", "wrap")


class Border(NamedTuple):
    """What lies beyond an array's edges."""

    mode: str = "ignore"
    #: The stored bits of the constant, in the result's type.
    constant: bytes = b""

    @property
    def repeats_cells(self) -> bool:
        """Whether the padding holds cells of the array."""
        return self.mode not in ("ignore", "constant")

    def cycle(self, cells: int) -> tuple[int, int]:
        """Return the period of the extended axis (0 if it has none) and where it turns back."""
        if self.mode == "reflect":
            return 2 * cells, 2 * cells - 1
        if self.mode == "mirror":
            return max(2 * cells - 2, 1), 2 * cells - 2
        return (cells if self.mode == "wrap" else 0), 0

    def telling_taps(self, axis: Axis) -> list[range]:
        """Return the taps of a box that matter: the others bring no window a new value."""
        period = self.cycle(axis.cells)[0]
        if period:
            return [range(min(axis.taps, period))]

        def between(first: int, last: int) -> range:
            """List the taps that are on or next to the array, for the windows `first` to `last`."""
            low = (axis.before - last * axis.stride - 1) // axis.dilation
            high = -((first * axis.stride - axis.before - axis.cells) // axis.dilation)
            low, high = (min(max(tap, 0), axis.taps - 1) for tap in (low, high))
            return range(low, high + 1)

        whole = between(0, axis.windows - 1)
        if len(whole) <= axis.windows * (axis.cells + 2):
            return [whole]
        return list(dict.fromkeys(between(window, window) for window in range(axis.windows)))


def source_cell(cell: Lanes, cells: Lanes, period: Lanes, turn: Lanes) -> tuple[Lanes, Lanes]:
    """Return the cell that a position on an extended axis repeats, given `Border.cycle`.

    Also return which way the next positions move through the cells: 1, -1 or 0.
    """
    # Lanes divide only numbers that are not negative.
    rest = np.where(cell < 0, ~cell, cell) % np.maximum(period, 1)
    phase = np.where(cell < 0, period - 1 - rest, rest)
    nearest, forward = np.minimum(np.maximum(cell, 0), cells - 1), phase < cells
    return (
        np.where(period == 0, nearest, np.where(forward, phase, turn - phase)),
        np.where(period == 0, (nearest == cell).astype(np.int64), np.where(forward, 1, -1)),
    )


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
    """A window's taps, if it is more than a box whose padding is ignored."""

    #: A byte for each tap in the C order of the array's axes, 1 if it counts. None is a full box.
    footprint: bytes | None = None
    weights: Weights | None = None
    border: Border = Border()
    #: Whether the source is reduced already, and each element is only finished as its window is.
    reduced: bool = False

    def cells(self, window: Window, order: Sequence[int], grid: Grid) -> NDArray[np.bool_] | None:
        """Return the footprint over a grid's depth, height and width, for arrays in some order."""
        if self.footprint is None:
            return None
        taps = np.frombuffer(self.footprint, np.bool_).reshape(window.tap_shape)
        return taps.transpose(order).reshape([axis.taps for axis in grid.axes])


BOX = Stencil()
