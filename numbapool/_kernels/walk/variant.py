"""What a walk can do, and how much of a task becomes constants of its kernel.

Constants make a kernel several times faster, and each new set of them costs a
compile. So small windows on large arrays are baked in, and everything else,
shapes included, is passed at run time to the same source.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.base import Formula, Reduction
from numbapool._geometry.border import UNKNOWN_BORDER, Border, no_border
from numbapool._geometry.grid import UNKNOWN_AXIS, Axis, Grid
from numbapool._geometry.layout import extended_grid
from numbapool._geometry.pitches import UNKNOWN_PITCHES
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import Broadcast, baked_broadcast
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.trees import unbaked
from numbapool._kernels.walk.tile import Fold, Tile

#: The most taps along an axis that are baked in.
LONGEST_FOLD = 64
#: The most taps in the box of a footprint, each of which gets a kernel of its own.
_FOOTPRINT_TAPS = 27

#: A grid with nothing baked in.
GENERAL = Grid(None, UNKNOWN_AXIS, UNKNOWN_AXIS, UNKNOWN_AXIS, None)


class Extras(NamedTuple):
    """The numbers that only some walks need. Each is empty in the others."""

    #: Of depth, height and width.
    borders: tuple[Border, ...]
    #: The two halves of its stored bits.
    cval: tuple[Lanes, ...]
    broadcast: Broadcast
    #: Those of the cells, in a forward walk.
    pitches: Any

    @classmethod
    def of(cls, task: Task) -> Extras:
        """Collect them."""
        words = np.frombuffer(task.work.stencil.cval.ljust(8, b"\0"), np.int32).tolist()
        constant = any(border.constant for border in task.borders)
        pitches = () if task.backward else task.pitches
        return cls(task.borders, tuple(words) if constant else (), task.broadcast, pitches)


@dataclass(frozen=True)
class WalkVariant:
    """Everything that tells one compiled kernel from another."""

    formula: Formula
    #: None stands for a number that is passed at run time.
    baked: Grid
    tile: Tile
    index: np.dtype[Any]
    extras: Extras
    #: Whether a footprint comes after the other arrays, and says which taps of a gradient count.
    reads_footprint: bool
    #: On the CPU: whether it is told how far ahead to ask for memory. That takes a register.
    skips_gaps: bool = False

    @property
    def broadcast(self) -> Broadcast:
        """That of the mask, as it is baked."""
        return self.extras.broadcast

    @property
    def always_on_data(self) -> bool:
        """Whether every tap of a forward kernel is known to lie on a cell or in a border."""
        return all(axis.overhangs == 0 for axis in self.baked.axes) and not self.tile.backward

    @property
    def pads_with_cval(self) -> bool:
        """Whether every tap beyond the array is known to hold `cval`."""
        constant = all(one.constant or one.before == 0 for one in self.extras.borders)
        return bool(self.extras.cval) and constant and self.always_on_data

    def has_border(self, at: int) -> bool:
        """Tell whether depth, height or width may have one that is not in the tile's `row`."""
        return bool(self.extras.borders) and self.extras.borders[at].before is None

    def numbers(self, task: Task) -> list[int]:
        """Return what is passed at run time."""
        return unbaked((self.baked, self.extras), (task.grid, Extras.of(task)))

    def tables(self, task: Task) -> list[NDArray[np.uint8]]:
        """Return the arrays that come after the formula's."""
        return [np.array(task.footprint, np.uint8).ravel()] if self.reads_footprint else []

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


def foldable(task: Task, axis: Axis) -> Fold | None:
    """Do as `fold_of` for a tile's axis. A gradient looks up each tap of a footprint by itself."""
    return None if task.backward and task.footprint is not None else fold_of(axis)


def as_walked(task: Task) -> Task:
    """Give a forward task the grid that includes its borders. A gradient's tiles are real cells."""
    return task if task.backward else replace(task, grid=extended_grid(task.grid, task.borders))


def can_walk(task: Task) -> bool:
    """A walk takes any gradient, and a reduction over a box or a small footprint.

    A reduction's borders must be no wider than the array.
    """
    formula, stencil = task.formula, task.work.stencil
    if task.work.window.adaptive or stencil.weights or stencil.reduced:
        return False
    if not isinstance(formula, Reduction):
        return True
    if not all(border.is_near for border in task.borders):
        return False
    return task.footprint is None or (
        not formula.reads_windows
        and task.worth_specialising
        and task.footprint.size <= _FOOTPRINT_TAPS
        and task.is_filter
        and all(map(fold_of, task.grid.axes))
    )


@lru_cache(maxsize=1024)
def _baked_axis(axis: Axis) -> Axis:
    if axis.idle and axis.cells == 1:
        return axis._replace(tap_weight=0, cell_weight=0)
    trivial = ("stride", "dilation", "common", "tap_weight", "cell_weight")
    names = [name for name in trivial if getattr(axis, name) <= 1]
    names += ["overhangs"] if axis.overhangs else ["overhangs", "before"]
    if fold_of(axis):
        names += ["taps", "stride", "dilation", "common", "inverse"]
    return UNKNOWN_AXIS._replace(**{name: getattr(axis, name) for name in names})


def _index_dtype(task: Task, tile: Tile) -> np.dtype[Any]:
    """Return int32 if no position overflows it, even in the padding or in a tile's idle lanes."""
    grid, (plane, layer, row, _, size) = task.grid, map(abs, task.pitches)
    pitch, overshoot, products = grid.inner, tile.strip_lanes + tile.lanes, 0
    for axis, next_pitch in zip(grid.axes[::-1], (row, layer, plane), strict=True):
        extent = axis.taps * axis.dilation
        after = max(0, axis.windows * axis.stride - axis.cells)
        overshoot += (axis.before + after + 2 * extent + tile.length * axis.stride) * pitch
        pitch = max(pitch * max(axis.cells, axis.windows), next_pitch)
        idle = axis.stride * (axis.stride + axis.dilation + tile.lanes + tile.strip_lanes)
        products = max(products, axis.counted_to + idle, axis.tap_weight, axis.cell_weight)
    return index_dtype(max(grid.outer * pitch, size) + overshoot + products)


def _taps_of_strips(footprint: NDArray[np.bool_], tile: Tile, along: int) -> Any:
    rows = np.moveaxis(footprint, along - 1, -1) if tile.fold else footprint[..., None]
    return tuple(tuple(np.flatnonzero(row).tolist()) for row in rows.reshape(-1, rows.shape[-1]))


@lru_cache(maxsize=1024)
def baked_border(border: Border, in_tile: bool = False) -> Border:
    """One kernel serves all modes that repeat cells."""
    if border.exists and not in_tile:
        return UNKNOWN_BORDER._replace(constant=border.constant)
    return no_border(1)._replace(cells=None)


def variant_of(task: Task, tile: Tile, along: int) -> WalkVariant:
    """Return the variant that runs a task with the tile that a backend chose, `along` an axis."""
    if task.footprint is not None and not task.backward:
        tile = replace(tile, footprint=_taps_of_strips(task.footprint, tile, along))
    grid, baked = task.grid, GENERAL
    borders, cval = tuple(UNKNOWN_BORDER for _ in task.borders), len(Extras.of(task).cval)
    if task.worth_specialising:
        depth, height, width = map(_baked_axis, grid.axes)
        baked = Grid(
            None, depth, height, width, grid.inner if grid.inner == tile.channels else None
        )
        in_tile = (at == along and tile.row is not None for at in (1, 2, 3))
        borders = tuple(map(baked_border, task.borders, in_tile))
    pitches = () if task.backward else UNKNOWN_PITCHES
    extras = Extras(borders, (None,) * cval, baked_broadcast(task.broadcast), pitches)
    reads_footprint = task.backward and task.footprint is not None
    return WalkVariant(task.formula, baked, tile, _index_dtype(task, tile), extras, reads_footprint)
