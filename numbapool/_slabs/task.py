"""Describes a reduction to the slab planner, and says when a plain box should go there."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from numbapool import _variant
from numbapool._formulas.base import Reduction
from numbapool._formulas.extreme import Extreme, MaskedWinner, SlidingWinner, Winner
from numbapool._formulas.missing import Counting
from numbapool._formulas.weighted import Weighted, WeightedWinner
from numbapool._grid import SHARED, Channel, Grid
from numbapool._labels import Labelling
from numbapool._layout import Order, channel_of, grid_of, places_of
from numbapool._stencil import Border, Stencil, Weights
from numbapool._variant import Task, fold_of
from numbapool._window import Window

#: Slabs pay where a cell lies in more windows than this along one axis.
OVERLAP_FROM = 8
#: Each footprint of up to this many taps gets a walk of its own. As they come in many shapes,
#: that takes this many times the work for which a box does.
_WALKED_TAPS, _WALKED_FROM = 27, 512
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


def suits_slabs(task: Task, felt_overlap: Callable[[Task, Sequence[float]], float]) -> bool:
    """Tell whether slabs beat a walk, which can do plain boxes and a few small footprints.

    From the overlap along each axis, `felt_overlap` gives the one that the backend's walk pays for.
    """
    axes, formula = task.grid.axes, task.formula
    if task.footprint is not None:
        small = task.footprint.size <= _WALKED_TAPS
        plain = type(formula) is Extreme and all(one.stride == 1 and fold_of(one) for one in axes)
        return not (small and plain and task.terms >= _WALKED_FROM * _variant.SPECIALISE_FROM)
    if task.backward or not task.worth_specialising:
        return False
    if isinstance(formula, Winner) and (
        type(formula) not in (Winner, MaskedWinner) or _highest_label(task.grid) >= 2**62
    ):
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
            return WeightedWinner(*shared, weights.element, holes=formula.holes)
        return SlidingWinner(*shared, holes=formula.holes)
    if isinstance(formula, Counting):  # Then more of a slab fits in scratch memory.
        most = math.prod(min(axis.taps, axis.cells) for axis in grid.axes)
        return replace(formula, counter=np.min_scalar_type(most)) if most < 2**16 else formula
    if weights and isinstance(formula, Extreme):
        return Weighted(
            formula.source, formula.result, formula.largest, weights.element, holes=formula.holes
        )
    return formula


def slab_task(
    formula: Reduction,
    window: Window,
    order: Order,
    parameter: float,
    count_padding: bool,
    labelling: Labelling | None,
    stencil: Stencil,
) -> SlabTask:
    """Restate a reduction over an array's own axes, for dense arrays in a `working_order`."""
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
    formula, footprint = _sliding(formula, grid, weights), stencil.cells(window, order, grid)
    return SlabTask(formula, grid, parameter, footprint, located, stencil.border, stencil.reduced)
