"""Describes a reduction to the slab planner, and says what slabs can do and when they pay."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from numbapool._base.dtypes import DType
from numbapool._formulas.base import Reduction, State
from numbapool._formulas.extreme import Extreme, MaskedWinner, SlidingWinner, Winner, flipped
from numbapool._formulas.missing import Counting
from numbapool._formulas.norm import PeakWinner, SlidingPeakWinner
from numbapool._formulas.weighted import Weighted, WeightedWinner
from numbapool._geometry.border import Border, no_border
from numbapool._geometry.grid import SHARED, Axis, Channel, Grid
from numbapool._geometry.layout import borders_of, channel_of, extended_grid, grid_of, places_of
from numbapool._geometry.pitches import Pitches, pitches_of
from numbapool._geometry.stencil import Weights
from numbapool._kernels.broadcast import Broadcast
from numbapool._kernels.task import Task
from numbapool._kernels.walk.variant import fold_of

#: Slabs pay where a cell lies in more windows than this along one axis.
OVERLAP_FROM = 8
#: Footprints come in many shapes, so one gets a walk only for this many times the work of a box.
_WALKED_FROM = 512
_PHASES_PER_OVERLAP, _MOST_PHASES = 16, 4096
_SLIDING = {Winner: SlidingWinner, MaskedWinner: SlidingWinner, PeakWinner: SlidingPeakWinner}


class WeightPlaces(NamedTuple):
    """`Weights`, for the axes of a `Grid`."""

    tap_strides: tuple[int, ...] = (0, 0, 0)
    origin: int = 0
    span: int = 0
    channel: Channel = SHARED
    channel_pitch: int = 0


@dataclass(frozen=True)
class SlabTask:
    """A reduction for slab kernels."""

    formula: Reduction
    grid: Grid
    parameter: float
    #: Over depth, height and width. None is a box without weights.
    footprint: NDArray[np.bool_] | None
    weights: WeightPlaces
    #: Of those three axes, or of none.
    borders: tuple[Border, ...]
    cval: bytes
    broadcast: Broadcast
    reduced: bool
    #: Those of a view.
    pitches: Pitches | None

    @property
    def extended(self) -> Grid:
        """The grid that formulas see, whose cells include the borders."""
        return extended_grid(self.grid, self.borders)

    def border(self, at: int, axis: Axis) -> Border:
        """Return the border of one of the three axes, as a launch sees it."""
        return self.borders[at] if self.borders and not axis.idle else no_border(axis.cells)

    def padding(self, formula: Reduction, taps: int = 1) -> State:
        """Return the state of a tap that is left out, and in a second lane some taps' on `cval`."""
        cval = self.cval if any(border.constant for border in self.borders) else None
        return _padding(formula, cval, self.parameter, taps)


@lru_cache(maxsize=256)
@np.errstate(all="ignore")
def _padding(formula: Reduction, cval: bytes | None, given: float, taps: int) -> State:
    empty = formula.empty(1)
    if cval is None:
        return tuple(np.repeat(part, 2) for part in empty)
    stored, parameter = np.frombuffer(cval, formula.cval_dtype.stored), np.float64(given)
    constant = one = formula.constant(stored, parameter)
    for bit in "" if formula.idempotent else f"{taps:b}"[1:]:
        constant = formula.combine(constant, constant, parameter)
        constant = formula.combine(constant, one, parameter) if bit == "1" else constant
    return tuple(np.append(*pair) for pair in zip(empty, constant, strict=True))


def sharing_a_kernel(task: SlabTask, *floats: DType) -> SlabTask:
    """Give a plain max or min of integers, or of these floats, the formula that both can use."""
    formula = task.formula
    if not (isinstance(formula, Extreme) and formula.is_plain):
        return task
    if formula.source.kind == "f" and formula.source not in floats:
        return task
    either, parameter = flipped(formula)
    return replace(task, formula=either, parameter=parameter)


def label_steps(grid: Grid) -> list[int]:
    """Return what one tap along each axis adds to a label."""
    return [axis.tap_weight + axis.dilation * axis.cell_weight for axis in grid.axes]


def _highest_label(grid: Grid) -> int:
    """Return how far above a window's first label its last one is."""
    return int(sum((axis.taps - 1) * step for axis, step in grid.along(label_steps(grid))))


def can_slabs(task: Task) -> bool:
    """Slabs take a separable reduction over any box or footprint, with any border."""
    formula, weights = task.formula, task.work.stencil.weights
    if task.work.window.adaptive or not (isinstance(formula, Reduction) and formula.separable):
        return False
    # `_sliding` has forms with weights or labels for these, but not for their subclasses.
    if weights and not (formula.takes_weights and type(formula) in (Extreme, Winner, MaskedWinner)):
        return False
    if not isinstance(formula, Winner):
        return True
    return type(formula) in _SLIDING and _highest_label(task.grid) < 2**62


def slabs_pay(task: Task, felt_overlap: Callable[[Task, Sequence[float]], float]) -> bool:
    """Tell whether slabs beat a walk.

    From the overlap along each axis, `felt_overlap` gives the one that the backend's walk pays for.
    """
    axes, formula = extended_grid(task.grid, task.borders).axes, task.formula
    if task.footprint is not None:
        return not task.worth_a_compile(_WALKED_FROM)
    if not task.worth_specialising:
        return False
    overlaps = [
        min(axis.taps, axis.cells / axis.dilation, axis.windows * axis.stride)
        * axis.common
        / axis.stride
        for axis in axes
    ]
    # Slabs hold their padding, which a walk skips, and there is one for each phase of a stride.
    phases = min(_PHASES_PER_OVERLAP * math.prod(max(1, one) for one in overlaps), _MOST_PHASES)
    if any(
        axis.stride > phases or (axis.windows - 1) * axis.stride > 4 * axis.cells for axis in axes
    ):
        return False
    slow = not all(map(fold_of, axes)) or cast(Reduction, formula).lifts_dearly
    return felt_overlap(task, overlaps) > OVERLAP_FROM or (
        slow and math.prod(overlaps) >= OVERLAP_FROM / 2
    )


def _sliding(formula: Reduction, grid: Grid, weights: Weights | None) -> Reduction:
    """Return the form of a formula that slabs need."""
    if isinstance(formula, Winner):
        size = np.min_scalar_type(2 * _highest_label(grid) + 1).itemsize
        carried = np.dtype(f"u{max(size, formula.result.exact.itemsize)}")
        shared = formula.source, formula.result, formula.largest, formula.labels, carried, False
        if weights:
            return WeightedWinner(*shared, weights.dtype, missing=formula.missing)
        return _SLIDING[type(formula)](*shared, missing=formula.missing)
    if isinstance(formula, Counting):  # Then more of a slab fits in scratch memory.
        most = math.prod(min(axis.taps, axis.cells) for axis in grid.axes)
        return replace(formula, counter=np.min_scalar_type(most)) if most < 2**16 else formula
    if weights and isinstance(formula, Extreme):
        return Weighted(
            formula.source, formula.result, formula.largest, weights.dtype, missing=formula.missing
        )
    return formula


def slab_task(task: Task) -> SlabTask:
    """Restate a task that slabs can do."""
    formula, window, parameter, count_padding, labelling, stencil, *_ = task.work
    order = task.order
    weights, located = stencil.weights, WeightPlaces()
    channel_axis = weights.channel_axis if weights else None
    places = places_of(window, order, channel_axis)
    if not places[1]:  # As layers, many small planes can share a tile.
        places = (), places[0], *places[2:]
    grid = grid_of(window, places, count_padding, labelling)
    if weights:
        located = WeightPlaces(
            tuple(weights.strides[axes[0]] if axes else 0 for axes in places[1:4]),
            weights.origin,
            weights.span,
            channel_of(window, places, channel_axis),
            0 if channel_axis is None else weights.strides[channel_axis],
        )
    borders = borders_of(window, places, grid)
    if stencil.reduced:  # Then only the formula needs to know of them.
        grid, borders = extended_grid(grid, borders), ()
    sliding = _sliding(cast(Reduction, formula), extended_grid(grid, borders), weights)
    taps = stencil.cells(window, order, grid), located, borders, stencil.cval
    pitches = pitches_of(window.shape, task.work.steps, places) if task.work.steps else None
    return SlabTask(sliding, grid, parameter, *taps, task.broadcast, stencil.reduced, pitches)
