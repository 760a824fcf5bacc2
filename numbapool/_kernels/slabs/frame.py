"""What a slab kernel is given, and the steps that both backends' kernels share."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numbapool._base.memo import cached_property
from numbapool._formulas.base import Counted, Reduction, State
from numbapool._formulas.weighted import Weighted
from numbapool._geometry.border import UNKNOWN_BORDER
from numbapool._geometry.grid import (
    UNKNOWN_AXIS,
    UNKNOWN_CHANNEL,
    Axis,
    Channel,
    Grid,
    Spot,
    is_within,
)
from numbapool._geometry.pitches import UNKNOWN_PITCHES, Pitches
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import Broadcast
from numbapool._kernels.slabs.rims import COUNTS, UNKNOWN_RIM, Rim, entry_of


class SlabAxis(NamedTuple):
    """One of a slab's four axes: depth, height, width and channels."""

    #: The lengths of the source, the target, a tile and a slab.
    cells: Lanes
    results: Lanes
    tile: Lanes
    slab: Lanes
    #: Neighbours in a slab are this many cells apart, so that a stride needs no other code.
    stride: Lanes
    #: Empty in a kernel that knows no borders.
    border: Any


def unknown_axis(bordered: bool) -> SlabAxis:
    """Return an axis whose numbers are all passed at run time."""
    return SlabAxis(None, None, None, None, None, UNKNOWN_BORDER if bordered else ())


class Frame(NamedTuple):
    """The numbers of one launch."""

    #: The whole operation's geometry, borders included. This launch may do only some axes.
    grid: Grid
    axes: tuple[SlabAxis, ...]
    steps: Lanes
    channel: Channel
    #: The distance between two channels' weights.
    channel_pitch: Lanes
    broadcast: Broadcast
    #: One for each of the three axes, if a footprint's taps are counted.
    rims: tuple[Rim, ...]
    #: Those of the source.
    pitches: Pitches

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
    #: From `SlabTask.padding`.
    padding: tuple[Any, ...]
    #: The `count_tables`, if there are rims.
    counts: tuple[Any, ...]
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
    bordered: bool
    #: Whether neighbours in memory have different weights.
    weights_in_lanes: bool
    one_channel: bool
    undilated: bool
    index: np.dtype[Any]
    group: Group
    #: As it is baked.
    broadcast: Broadcast
    has_rims: bool
    #: Whether the arrays allow a group of neighbours to move in one instruction.
    aligned: bool = True
    #: On the CPU: the lanes after which weights repeat within a strip, or 0.
    weight_period: int = 0
    #: On the CPU: whether layers are small, and are copied down their columns.
    small_layers: bool = False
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
        counts = (COUNTS, COUNTS) if self.has_rims else ()
        return Arrays(source, target, weights, self.index, state, counts, state)

    @cached_property
    def baked(self) -> Frame:
        """The frame's constants. None stands for a number that is passed at run time."""
        pooled = UNKNOWN_AXIS._replace(dilation=1 if self.undilated else None)
        axis, channels = unknown_axis(self.bordered), 1 if self.one_channel else None
        axes = axis, axis, axis, SlabAxis(channels, channels, channels, channels, 1, ())
        grid, rims = Grid(None, pooled, pooled, pooled, None), (UNKNOWN_RIM,) * 3 * self.has_rims
        return Frame(grid, axes, None, UNKNOWN_CHANNEL, None, self.broadcast, rims, UNKNOWN_PITCHES)

    def cell_at(self, axis: SlabAxis, position: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """Return the cell that a position shows, whether it holds data, and if that is `cval`."""
        if not self.bordered:
            return position, is_within(position, axis.cells), np.False_
        border = axis.border
        return border.source(position)[0], border.holds_data(position), border.holds_cval(position)

    def lift(self, job: Job, stored: Sequence[Lanes]) -> State:
        """Make a state of what was loaded from the source."""
        return self.formula.lift_sources(stored, (), job.parameter) if self.lifts else tuple(stored)

    def finish(
        self, job: Job, state: State, windows: Sequence[Lanes], look_up: Callable[..., Lanes]
    ) -> tuple[Lanes, ...]:
        """Return what to store in the target, for the windows at a layer, a row and a column.

        `look_up` takes a table of counts, some places in it, and the place of the whole windows.
        """
        if not self.finishes:
            return state
        axes = [Axis(*(one.astype(self.index) for one in axis)) for axis in job.frame.grid.axes]
        positions = [position.astype(self.index) for position in windows]
        located = list(zip(axes, positions, strict=True))
        if self.has_rims:
            rims = [Rim(*(one.astype(self.index) for one in rim)) for rim in job.frame.rims]
            places = entry_of(rims, positions), entry_of(rims, [rim.first for rim in rims])
            tables = (partial(look_up, table, *places) for table in job.arrays.counts)
            located = Counted(located, *tables)
        return self.formula.finish(state, located, job.parameter)
