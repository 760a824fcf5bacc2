"""What a walk can do, and how much of a task becomes constants of its kernel.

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

from numbapool._formulas.base import Formula, Reduction
from numbapool._geometry.grid import UNKNOWN_AXIS, Axis, Grid
from numbapool._geometry.stencil import BOX
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.walk.tile import Fold, Tile

#: The most taps along an axis that are baked in.
LONGEST_FOLD = 64
#: The most taps in the box of a footprint, each of which gets a kernel of its own.
_FOOTPRINT_TAPS = 27

#: A grid with nothing baked in.
GENERAL = Grid(None, UNKNOWN_AXIS, UNKNOWN_AXIS, UNKNOWN_AXIS, None)


@dataclass(frozen=True)
class WalkVariant:
    """Everything that tells one compiled kernel from another."""

    formula: Formula
    #: None stands for a number that is passed at run time.
    baked: Grid
    tile: Tile
    index: np.dtype[Any]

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


def can_walk(task: Task) -> bool:
    """A walk takes any formula over an ordinary box, and an extreme over a small footprint."""
    formula, work = task.formula, task.work
    if work.window.adaptive or work.stencil._replace(footprint=None) != BOX:
        return False
    return task.footprint is None or (
        isinstance(formula, Reduction)
        and formula.idempotent
        and not formula.reads_windows
        and task.worth_specialising
        and task.footprint.size <= _FOOTPRINT_TAPS
        and all(axis.stride == 1 and fold_of(axis) for axis in task.grid.axes)
    )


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
    return index_dtype(grid.outer * pitch + overshoot + products)


def _taps_of_strips(footprint: NDArray[np.bool_], tile: Tile, along: int) -> Any:
    rows = np.moveaxis(footprint, along - 1, -1) if tile.fold else footprint[..., None]
    return tuple(tuple(np.flatnonzero(row).tolist()) for row in rows.reshape(-1, rows.shape[-1]))


def variant_of(task: Task, tile: Tile, along: int) -> WalkVariant:
    """Return the variant that runs a task with the tile that a backend chose, `along` an axis."""
    if task.footprint is not None:
        tile = replace(tile, footprint=_taps_of_strips(task.footprint, tile, along))
    grid, baked = task.grid, GENERAL
    if task.worth_specialising:
        depth, height, width = map(_baked_axis, grid.axes)
        baked = Grid(
            None, depth, height, width, grid.inner if grid.inner == tile.channels else None
        )
    return WalkVariant(task.formula, baked, tile, _index_dtype(grid, tile))
