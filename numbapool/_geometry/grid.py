"""The one shape that kernels know, and the index arithmetic on it.

To a kernel every array is ``(outer, depth, height, width, inner)`` in memory
order. The input has *cells* along each middle axis, the result has *windows*,
and a window has *taps*. Every function here works on lanes.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from numbapool._geometry.window import Span
from numbapool._jit.lanes import Lanes


class Axis(NamedTuple):
    """The windows along one axis."""

    cells: Lanes
    windows: Lanes
    taps: Lanes
    stride: Lanes
    dilation: Lanes
    before: Lanes
    #: 1 if any window reaches beyond the cells, else 0.
    overhangs: Lanes
    #: A mean counts the taps that lie on the cells ``[counted_from, counted_to)``.
    counted_from: Lanes
    counted_to: Lanes
    #: A winner's label is the sum over the axes of ``tap * tap_weight + cell * cell_weight``.
    tap_weight: Lanes
    cell_weight: Lanes
    #: The greatest common divisor of stride and dilation.
    common: Lanes
    #: The inverse of ``dilation / common``, modulo ``stride / common``.
    inverse: Lanes

    @property
    def extent(self) -> Lanes:
        """The cells from a window's first one to its last."""
        return (self.taps - 1) * self.dilation + 1

    @property
    def idle(self) -> bool:
        """Whether each window is one cell. Only for an axis of plain numbers."""
        return bool((self.taps, self.stride, self.before, self.windows) == (1, 1, 0, self.cells))


#: None stands for a number that a kernel is passed at run time.
UNKNOWN_AXIS = Axis(*[None] * len(Axis._fields))


def idle_axis(length: int) -> Axis:
    """Return an axis that is not pooled."""
    return Axis(length, length, 1, 1, 1, 0, 0, 0, length, 0, 0, 1, 0)


class Grid(NamedTuple):
    """All the geometry of one launch."""

    outer: Lanes
    depth: Axis
    height: Axis
    width: Axis
    inner: Lanes

    @property
    def axes(self) -> tuple[Axis, Axis, Axis]:
        """Depth, height and width."""
        return self.depth, self.height, self.width

    def along(self, values: Iterable[Any]) -> list[tuple[Axis, Any]]:
        """Pair each of the three axes with a value."""
        return list(zip(self.axes, values, strict=True))

    @property
    def cell_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of the input."""
        return self.outer, self.depth.cells, self.height.cells, self.width.cells, self.inner

    @property
    def window_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of the pooled result."""
        return self.outer, self.depth.windows, self.height.windows, self.width.windows, self.inner


class Spot(NamedTuple):
    """A position in one of the two five-dimensional arrays."""

    plane: Lanes
    layer: Lanes
    row: Lanes
    column: Lanes
    channel: Lanes


class Channel(NamedTuple):
    """The axis along which weights vary. It may have been merged with others into one place."""

    #: Which of the five places holds it.
    place: Lanes
    #: The product of the lengths of the later axes in that place.
    pitch: Lanes
    length: Lanes

    def position(self, spot: Iterable[Lanes]) -> Lanes:
        """Return where a spot is within the place."""
        return sum(np.where(self.place == place, at, 0) for place, at in enumerate(spot))

    def at(self, spot: Iterable[Lanes]) -> Lanes:
        """Return the channel of a spot."""
        return self.position(spot) // self.pitch % self.length


#: For weights that do not vary.
SHARED = Channel(0, 1, 1)
UNKNOWN_CHANNEL = Channel(None, None, None)


class Link(NamedTuple):
    """Along one axis: tap `tap` of window `window` lies on cell `cell`."""

    tap: Lanes
    window: Lanes
    cell: Lanes


class Run(NamedTuple):
    """Evenly spaced links. There are none if `steps` is 0 or less."""

    first: Link
    step: Link
    steps: Lanes


def follow(run: Run, steps: Lanes) -> Link:
    """Return the link `steps` into a run."""
    steps = steps.astype(run.steps.dtype)
    return Link(*(start + steps * step for start, step in zip(run.first, run.step, strict=True)))


def ceil_divide(a: Lanes, b: Lanes) -> Lanes:
    """Divide numbers that are not negative, rounding up."""
    return (a + b - 1) // b


def is_within(position: Lanes, length: Lanes) -> Lanes:
    """Tell whether a position lies in ``[0, length)``."""
    unsigned = f"u{position.dtype.itemsize}"  # Then a negative one is beyond the end.
    return position.view(unsigned) < length.view(unsigned)


def offset_of(shape: tuple[Lanes, ...], spot: Iterable[Lanes]) -> Lanes:
    """Return the flat position of a spot in a C-ordered array."""
    # In a sum of products, the compiler can move each term out of the loops that do not change it.
    return sum(position * math.prod(shape[axis + 1 :]) for axis, position in enumerate(spot))


def position_of(shape: tuple[Lanes, ...], offset: Lanes) -> tuple[Lanes, ...]:
    """Undo `offset_of`, for an offset inside the array."""
    positions = []
    for length in shape[:0:-1]:
        quotient = offset // length
        positions.append(offset - quotient * length)
        offset = quotient
    return offset, *positions[::-1]


def taps_between(axis: Axis | Span, window: Lanes, low: Lanes, high: Lanes) -> tuple[Lanes, Lanes]:
    """Return the first of a window's taps on the cells ``[low, high)``, and their number."""
    start = window * axis.stride - axis.before
    first = ceil_divide(np.maximum(low - start, 0), axis.dilation)
    end = np.minimum(ceil_divide(np.maximum(high - start, 0), axis.dilation), axis.taps)
    return first, end - first


def cells_under(axis: Axis, window: Lanes, together: int = 1) -> Run:
    """Link a window to its cells, leaving out the padding however wide it is.

    With `together`, keep each tap that reaches a cell in any of that many windows.
    """
    tap, steps = taps_between(axis, window, (1 - together) * axis.stride, axis.cells)
    tap, steps = np.where(axis.overhangs, tap, 0), np.where(axis.overhangs, steps, axis.taps)
    cell = window * axis.stride - axis.before + tap * axis.dilation
    zero = tap * 0
    return Run(Link(tap, window, cell), Link(zero + 1, zero, axis.dilation), steps)


def windows_over(axis: Axis, cell: Lanes, together: int = 1) -> Run:
    """Link a cell to the windows that hold it, without trying those that do not.

    These are the solutions of ``window * stride + tap * dilation == cell + before``,
    a linear Diophantine equation. With `together`, which needs a stride of 1,
    keep each tap that has a window for any of that many cells.
    """
    padded = cell + axis.before
    tap_step, window_step = axis.stride // axis.common, axis.dilation // axis.common
    tap = padded // axis.common % tap_step * axis.inverse % tap_step
    start = padded - tap * axis.dilation
    window = np.maximum(start, 0) // axis.stride
    skipped = ceil_divide(np.maximum(window + 1 - axis.windows, 0), window_step)
    end = np.minimum(
        ceil_divide(axis.taps - tap, tap_step), ceil_divide(window + together, window_step)
    )
    steps = np.where((padded % axis.common == 0) & (start >= 0), end - skipped, 0)
    first = Link(tap + skipped * tap_step, window - skipped * window_step, cell)
    return Run(first, Link(tap_step, -window_step, tap * 0), steps)


def first_cells(grid: Grid, spot: Spot) -> list[Lanes]:
    """Return where the window at a spot starts along each axis, even if that is in the padding."""
    return [window * axis.stride - axis.before for axis, window in grid.along(spot[1:4])]


def tap_of(grid: Grid, links: Iterable[Link]) -> Lanes:
    """Return the flat position of a tap in its window's box."""
    return offset_of(tuple(axis.taps for axis in grid.axes), (link.tap for link in links))


def counted_taps(axis: Axis, window: Lanes) -> Lanes:
    """Return how many of a window's taps a mean counts along one axis, but at least 1."""
    return np.maximum(taps_between(axis, window, axis.counted_from, axis.counted_to)[1], 1)


def label_of(links: Iterable[tuple[Axis, Link]], dtype: np.dtype[Any]) -> Lanes:
    """Return what these axes add to a winner's label, in an unsigned `dtype`."""
    return sum(
        link.tap.astype(dtype) * axis.tap_weight.astype(dtype)
        + link.cell.astype(dtype) * axis.cell_weight.astype(dtype)
        for axis, link in links
    )
