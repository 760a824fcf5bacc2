"""Describes a reduction to the slab planner, and says what slabs can do and when they pay."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.base import Reduction
from numbapool._formulas.extreme import Extreme, MaskedWinner, SlidingWinner, Winner
from numbapool._formulas.missing import Counting
from numbapool._formulas.weighted import Weighted, WeightedWinner
from numbapool._geometry.grid import SHARED, Channel, Grid
from numbapool._geometry.layout import channel_of, grid_of, places_of
from numbapool._geometry.stencil import Border, Weights
from numbapool._kernels.task import Task
from numbapool._kernels.walk.variant import fold_of

#: Slabs pay where a cell lies in more windows than this along one axis.
OVERLAP_FROM = 8
#: Footprints come in many shapes, so one gets a walk only for this many times the work of a box.
_WALKED_FROM = 512
_PHASES_PER_OVERLAP, _MOST_PHASES = 16, 4096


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
    border: Border
    reduced: bool


def label_steps(grid: Grid) -> list[int]:
    """Return what one tap along each axis adds to a label."""
    return [axis.tap_weight + axis.dilation * axis.cell_weight for axis in grid.axes]


def _highest_label(grid: Grid) -> int:
    """Return how far above a window's first label its last one is."""
    return int(sum((axis.taps - 1) * step for axis, step in grid.along(label_steps(grid))))


def can_slabs(task: Task) -> bool:
    """Slabs take a separable reduction over a box. For more, it must have more properties."""
    formula, (footprint, weights, border, _) = task.formula, task.work.stencil
    if task.work.window.adaptive or not (isinstance(formula, Reduction) and formula.separable):
        return False
    # `_sliding` has forms with weights or labels for these, but not for their subclasses.
    if (weights or formula.dtypes.labels) and type(formula) not in (Extreme, Winner, MaskedWinner):
        return False
    bordered = border != Border()
    if formula.dtypes.labels and (bordered or _highest_label(task.grid) >= 2**62):
        return False
    # The tables that cover a run overlap, and the taps that only repeat a cell are left out.
    plain = not (footprint or bordered)
    return (plain or formula.idempotent) and (not weights or formula.takes_weights)


def slabs_pay(task: Task, felt_overlap: Callable[[Task, Sequence[float]], float]) -> bool:
    """Tell whether slabs beat a walk.

    From the overlap along each axis, `felt_overlap` gives the one that the backend's walk pays for.
    """
    axes, formula = task.grid.axes, task.formula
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
        return SlidingWinner(*shared, missing=formula.missing)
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
    (formula, window, parameter, count_padding, labelling, stencil), order = task.work, task.order
    weights, located = stencil.weights, WeightPlaces()
    channel_axis = weights.channel_axis if weights else None
    places = places_of(window, order, channel_axis)
    if not places[1]:  # As layers, many small planes can share a tile.
        places[:2] = (), places[0]
    grid = grid_of(window, places, count_padding, labelling)
    if weights:
        located = WeightPlaces(
            tuple(weights.strides[axes[0]] if axes else 0 for axes in places[1:4]),
            weights.origin,
            weights.span,
            channel_of(window, places, channel_axis),
            0 if channel_axis is None else weights.strides[channel_axis],
        )
    sliding = _sliding(cast(Reduction, formula), grid, weights)
    footprint = stencil.cells(window, order, grid)
    return SlabTask(sliding, grid, parameter, footprint, located, stencil.border, stencil.reduced)
