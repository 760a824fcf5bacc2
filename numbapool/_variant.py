"""What a backend is asked to do, and how much of that becomes constants of a kernel.

Constants make a kernel several times faster, and each new set of them costs a
compile. So small windows on large arrays are baked in, and everything else,
shapes included, is passed at run time to the same source.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.base import Formula, Gradient
from numbapool._grid import UNKNOWN_AXIS, Axis, Grid
from numbapool._operand import Extent
from numbapool._tile import Fold, Tile
from numbapool._trees import leaves

#: Below this many terms, a call is too short to be worth a compile of its own.
SPECIALISE_FROM = 2**11
#: The most taps along an axis that are baked in.
LONGEST_FOLD = 64
#: Index arithmetic is done in 32 bits if all of it stays below this.
NARROW_BELOW = 2**31

#: A grid with nothing baked in.
GENERAL = Grid(None, UNKNOWN_AXIS, UNKNOWN_AXIS, UNKNOWN_AXIS, None)


@dataclass(frozen=True)
class Task:
    """One pass over dense arrays."""

    formula: Formula
    grid: Grid
    parameter: float
    #: For a max or a min without strides: which taps count, over depth, height and width.
    footprint: NDArray[np.bool_] | None = None

    @property
    def backward(self) -> bool:
        """Whether the result has the shape of the cells, and not of the windows."""
        return isinstance(self.formula, Gradient)

    @property
    def result_shape(self) -> tuple[int, ...]:
        """The five lengths of what is written."""
        return self.grid.cell_shape if self.backward else self.grid.window_shape

    @property
    def most_cells(self) -> int:
        """A bound on the number of cells in one window."""
        return int(math.prod(min(axis.taps, axis.cells) for axis in self.grid.axes))

    @property
    def terms(self) -> int:
        """Roughly how many terms the pass handles."""
        return int(
            max(math.prod(self.grid.window_shape) * self.most_cells, math.prod(self.result_shape))
        )

    @property
    def worth_specialising(self) -> bool:
        """Whether the pass is long enough to get a kernel of its own."""
        return self.terms >= SPECIALISE_FROM

    @property
    def extents(self) -> list[Extent]:
        """The size and the dtype of each array."""
        cells, windows = math.prod(self.grid.cell_shape), math.prod(self.grid.window_shape)
        return [
            element and (cells if name in ("x", "mask", "dx") else windows, element.stored)
            for name, element in self.formula.elements._asdict().items()
        ]


@dataclass(frozen=True)
class Variant:
    """Everything that tells one compiled kernel from another."""

    formula: Formula
    #: None stands for a number that is passed at run time.
    baked: Grid
    tile: Tile
    index: np.dtype[Any]

    @property
    def number_count(self) -> int:
        """How many numbers are passed at run time."""
        return leaves(self.baked).count(None)

    def most_steps(self, axis: Axis) -> int | None:
        """Return the length of the longest run along an axis of `baked`, if it is a constant."""
        if axis.taps is None:
            return None
        return int(
            math.ceil(axis.taps * axis.common / axis.stride) if self.tile.backward else axis.taps
        )

    def strip_shifts(self, along: int) -> list[list[int]]:
        """List the cells from a window's first one to each strip of the tile's `footprint`."""
        axes = self.baked.axes
        taps = [1 if self.tile.fold and at == along else one.taps for at, one in enumerate(axes, 1)]
        return [
            [tap * axis.dilation for tap, axis in zip(place, axes, strict=True)]
            for place in np.ndindex(*taps)
        ]


def fold_of(axis: Axis) -> Fold | None:
    """Return an axis's window if it is of a kind to bake in.

    Boxes at stride 1 are often tried in many sizes, so they qualify only while small.
    """
    if (
        axis.taps > (8 if axis.stride == 1 else LONGEST_FOLD)
        or axis.stride > 64
        or axis.dilation > 8
    ):
        return None
    return Fold(axis.taps, axis.stride, axis.dilation, axis.before % axis.stride)


def _baked_axis(axis: Axis) -> Axis:
    if axis.idle and axis.cells == 1:
        return axis._replace(tap_weight=0, cell_weight=0)
    trivial = ("stride", "dilation", "common", "tap_weight", "cell_weight")
    names = [name for name in trivial if getattr(axis, name) <= 1]
    names += ["overhangs"] if axis.overhangs else ["overhangs", "before"]
    if fold_of(axis):
        names += ["taps", "stride", "dilation", "common", "inverse"]
    return UNKNOWN_AXIS._replace(**{name: getattr(axis, name) for name in names})


def _index_dtype(grid: Grid, tile: Tile) -> np.dtype[Any]:
    """Return int32 if no position overflows it, even in the padding or in a tile's idle lanes."""
    pitch, overshoot, products = grid.inner, tile.strip_lanes + tile.lanes, 0
    for axis in grid.axes[::-1]:
        extent = axis.taps * axis.dilation
        after = max(0, axis.windows * axis.stride - axis.cells)
        overshoot += (axis.before + after + 2 * extent + tile.length * axis.stride) * pitch
        pitch *= max(axis.cells, axis.windows)
        idle = axis.stride * (axis.stride + axis.dilation + tile.lanes + tile.strip_lanes)
        products = max(products, axis.counted_to + idle, axis.tap_weight, axis.cell_weight)
    narrow = grid.outer * pitch + overshoot + products < NARROW_BELOW
    return np.dtype(np.int32 if narrow else np.int64)


def _taps_of_strips(footprint: NDArray[np.bool_], tile: Tile, along: int) -> Any:
    rows = np.moveaxis(footprint, along - 1, -1) if tile.fold else footprint[..., None]
    return tuple(tuple(np.flatnonzero(row).tolist()) for row in rows.reshape(-1, rows.shape[-1]))


def variant_of(task: Task, tile: Tile, along: int) -> Variant:
    """Return the variant that runs a task with the tile that a backend chose, `along` an axis."""
    if task.footprint is not None:
        tile = replace(tile, footprint=_taps_of_strips(task.footprint, tile, along))
    grid, baked = task.grid, GENERAL
    if task.worth_specialising:
        depth, height, width = map(_baked_axis, grid.axes)
        baked = Grid(
            None, depth, height, width, grid.inner if grid.inner == tile.channels else None
        )
    return Variant(task.formula, baked, tile, _index_dtype(grid, tile))
