"""What a slab kernel is given, and the steps that both backends' kernels share."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from numbapool._base.memo import cached_property
from numbapool._formulas.base import Reduction, State
from numbapool._formulas.weighted import Weighted
from numbapool._geometry.grid import (
    UNKNOWN_AXIS,
    UNKNOWN_CHANNEL,
    Axis,
    Channel,
    Grid,
    Spot,
    is_within,
)
from numbapool._geometry.stencil import source_cell
from numbapool._jit.lanes import Lanes


class SlabAxis(NamedTuple):
    """One of a slab's four axes: depth, height, width and channels."""

    #: The lengths of the source, the target, a tile and a slab.
    cells: Lanes
    results: Lanes
    tile: Lanes
    slab: Lanes
    #: Neighbours in a slab are this many cells apart, so that a stride needs no other code.
    stride: Lanes
    #: From `Border.cycle`.
    period: Lanes
    turn: Lanes


UNKNOWN_SLAB_AXIS = SlabAxis(*[None] * len(SlabAxis._fields))


class Frame(NamedTuple):
    """The numbers of one launch."""

    #: The whole operation's geometry, of which this launch may do only some axes.
    grid: Grid
    axes: tuple[SlabAxis, ...]
    steps: Lanes
    channel: Channel
    #: The distance between two channels' weights.
    channel_pitch: Lanes

    @property
    def source_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of what is read."""
        return self.grid.outer, *(axis.cells for axis in self.axes)

    @property
    def target_shape(self) -> tuple[Lanes, ...]:
        """The five lengths of what is written."""
        return self.grid.outer, *(axis.results for axis in self.axes)

    @property
    def tile_shape(self) -> tuple[Lanes, ...]:
        """The four lengths of a tile."""
        return tuple(axis.tile for axis in self.axes)

    @property
    def slab_shape(self) -> tuple[Lanes, ...]:
        """The four lengths of a slab."""
        return tuple(axis.slab for axis in self.axes)

    @property
    def tile_counts(self) -> tuple[Lanes, ...]:
        """The number of tiles along each of the five axes."""
        return self.grid.outer, *((axis.results + axis.tile - 1) // axis.tile for axis in self.axes)

    def corner(self, tile: Sequence[Lanes]) -> Spot:
        """Return the first result of a tile, given its number along each axis."""
        plane, *rest = tile
        return Spot(plane, *(at * axis.tile for at, axis in zip(rest, self.axes, strict=True)))

    def place_slab(self, corner: Spot, shift: Sequence[Lanes]) -> tuple[Spot, Lanes]:
        """Return the first cell of a tile's slab, and whether the slab leaves the array."""
        origin, padded = [corner.plane], np.False_
        for axis, at, moved in zip(self.axes, corner[1:], (*shift, 0), strict=True):
            first = at * axis.stride + moved
            padded = padded | (first < 0) | (first + (axis.slab - 1) * axis.stride >= axis.cells)
            origin.append(first)
        return Spot(*origin), padded


class Arrays(NamedTuple):
    """One entry for each array of a slab kernel. A state has an array for each of its parts."""

    #: The input, or the states that an earlier launch left.
    source: tuple[Any, ...]
    #: The results, or the states for a later launch.
    target: tuple[Any, ...]
    weights: Any
    program: Any
    #: The state of one cell of constant or ignored padding.
    padding: tuple[Any, ...]
    scratch: tuple[Any, ...]


class Group(NamedTuple):
    """Some elements that every tap shifts alike, and that a kernel takes for one cell."""

    size: int = 1
    #: Whether each is in its own equal part of the array. Otherwise they are neighbours.
    apart: bool = False

    @property
    def neighbours(self) -> int:
        """The elements that are adjacent in the array."""
        return 1 if self.apart else self.size


SINGLE = Group()


class Job(NamedTuple):
    """A kernel's arguments."""

    arrays: Arrays
    parameter: Lanes
    frame: Frame


@dataclass(frozen=True)
class SlabVariant:
    """Everything that tells one compiled slab kernel from another."""

    formula: Reduction
    #: Whether the source holds cells and the target results. Otherwise they hold states.
    lifts: bool
    finishes: bool
    repeats_cells: bool
    #: Whether neighbours in memory have different weights.
    weights_in_lanes: bool
    one_channel: bool
    undilated: bool
    index: np.dtype[Any]
    group: Group
    #: Whether the arrays allow a group of neighbours to move in one instruction.
    aligned: bool = True
    #: On a GPU: the formula of which this one is the `unscaled` form, for tiles that overflow.
    rescue: Reduction | None = None

    @property
    def weighted(self) -> bool:
        """Whether each tap has a weight."""
        return isinstance(self.formula, Weighted)

    @cached_property
    def dtypes(self) -> Arrays:
        """What each array holds."""
        state = tuple(part.dtype for part in self.formula.empty(1))
        weights = self.formula.weights.stored if isinstance(self.formula, Weighted) else None
        source, target = self.formula.stage_dtypes(self.lifts, self.finishes)
        return Arrays(source, target, weights, self.index, state, state)

    @cached_property
    def baked(self) -> Frame:
        """The frame's constants. None stands for a number that is passed at run time."""
        pooled = UNKNOWN_AXIS._replace(dilation=1 if self.undilated else None)
        axis, channels = UNKNOWN_SLAB_AXIS, 1 if self.one_channel else None
        axes = axis, axis, axis, SlabAxis(channels, channels, channels, channels, 1, 0, 0)
        return Frame(Grid(None, pooled, pooled, pooled, None), axes, None, UNKNOWN_CHANNEL, None)

    def cell_at(self, axis: SlabAxis, position: Lanes) -> tuple[Lanes, Lanes]:
        """Return the cell that a position on a padded axis shows, and whether it shows one."""
        if self.repeats_cells:
            return source_cell(position, axis.cells, axis.period, axis.turn)[0], np.True_
        return position, is_within(position, axis.cells)

    def lift(self, job: Job, stored: Sequence[Lanes]) -> State:
        """Make a state of what was loaded from the source."""
        return self.formula.lift_sources(stored, (), job.parameter) if self.lifts else tuple(stored)

    def finish(self, job: Job, state: State, windows: Sequence[Lanes]) -> tuple[Lanes, ...]:
        """Return what to store in the target, for the windows at a layer, a row and a column."""
        if not self.finishes:
            return state
        axes = [Axis(*(one.astype(self.index) for one in axis)) for axis in job.frame.grid.axes]
        positions = [position.astype(self.index) for position in windows]
        return self.formula.finish(state, list(zip(axes, positions, strict=True)), job.parameter)
