"""Fits slabs to a backend's scratch memory: how many taps each serves, and for how many windows."""

from __future__ import annotations

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from numbapool._formulas.base import Reduction
from numbapool._geometry.grid import Axis, Channel
from numbapool._kernels.slabs.frame import SINGLE, Group
from numbapool._kernels.slabs.program import BUILD, GATHER, LOAD, STEP_COST, Step

#: A tile should be at least this long for each cell of its halo. Else the window is cut up.
_TILE_PER_HALO = 0.75

#: A cost, with the shapes of a tile and of its slab.
Choice: TypeAlias = tuple[float, tuple[int, ...], tuple[int, ...]]


class Work(NamedTuple):
    """What a program does for each tile."""

    loads: int
    #: The terms of the steps that build tables, and of those that gather, with their overheads.
    table_terms: int
    window_terms: int
    tables: int
    #: Whether windows keep a state from one step to another.
    accumulates: bool
    #: The distance in the array between the neighbours in a row of a slab.
    stride: int = 1

    @classmethod
    def of(cls, programs: Iterable[tuple[Sequence[Step], int]], stride: int) -> Work:
        """Count the work of the pieces' programs, each of which runs some number of times."""
        steps, terms, tables = [0, 0, 0], [0, 0, 0], 1
        for program, times in programs:
            for step in program:
                steps[step.kind] += times
                terms[step.kind] += times * (int(step.taps.sum()) + STEP_COST)
                tables = max(tables, step.target + 1)
        return cls(steps[LOAD], terms[BUILD], terms[GATHER], tables, steps[GATHER] > 1, stride)


class Machine(ABC):
    """What the planner must know of a backend, for one formula.

    Shapes are depth, height, width and channels. `cost` and `scratch` are also
    given arrays of lengths, to rate many tiles at once.
    """

    #: Whether a step may write the buffer that it reads.
    in_place: bool
    #: The cells of scratch memory, and the fewest in a row that memory serves well.
    capacity: int
    short_row: int
    #: The cells that a step computes at a time. It may run this far past a table's end.
    strip: int
    #: About how many tiles are at work at once.
    workers: int
    #: What another launch costs, and what each cell does that passes through an array before it.
    launch_cost: float
    relay_cost: float
    #: A target that costs less as one tile is not cut up.
    one_tile_below = 0.0
    #: Tiles whose depth or height is a multiple of this are worth trying.
    grain = 1
    #: How many weighted taps below each other a term may stand for.
    joined_taps = 1
    #: Whether a kernel of its own pays for arrays with one channel.
    bakes_one_channel = True

    def __init__(self, formula: Reduction, group: Group = SINGLE) -> None:
        self.formula, self.group = formula, group
        #: The bytes of each part of a cell's state.
        self.sizes = [part.dtype.itemsize * group.size for part in formula.empty(1)]

    def groupings(self, neighbours: int, parts: int) -> Sequence[Machine]:
        """Return a machine for each `Group` worth trying, whose size divides one of these."""
        return [self]

    @abstractmethod
    def cost(
        self, tile: Sequence[Any], slab: Sequence[Any], shape: Sequence[int], work: Work
    ) -> Any:
        """Estimate the time for one tile of a target of some shape."""

    @abstractmethod
    def accumulator(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        """Return the cells in which a tile's windows keep their states between steps."""

    @abstractmethod
    def region(self, extent: Sequence[int], slab: Sequence[int]) -> tuple[int, int, int]:
        """Tell a kernel how to sweep over the first layers, rows and columns of a slab."""

    def most_across(self, place: int, channel: Channel) -> int | None:
        """Return a limit on a tile's depth or height, given where the weights vary."""
        return None

    def width(self, needed: Any, channels: Any) -> Any:
        """Return the width of a slab that needs at least some columns."""
        return needed

    @abstractmethod
    def table(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        """Return the cells of one buffer, with room for a strip that runs over its end."""

    def scratch(self, tile: Sequence[Any], slab: Sequence[Any], work: Work) -> Any:
        """Return the cells of all buffers."""
        return work.tables * self.table(tile, slab) + work.accumulates * self.accumulator(
            tile, slab
        )


def spacing(axis: Axis) -> int:
    """Return the distance in a slab between neighbouring taps of a piece."""
    return int(axis.dilation // axis.common)


def cut_window(
    axes: Sequence[Axis], taps: Sequence[list[range]], inner: int, cells: int, short_row: int
) -> list[list[range]]:
    """Cut the taps along each axis into groups, so that a buffer of some `cells` serves any piece.

    With a stride, a slab holds only every so many cells, and a group the taps that fall on them.
    """
    phases = [
        [run[phase::step] for run in runs for phase in range(min(step, len(run)))]
        for runs, step in zip(taps, (axis.stride // axis.common for axis in axes), strict=True)
    ]
    longest = [max(map(len, runs)) for runs in phases]
    parts = [1, 1, 1]
    while True:
        most = [-(-length // count) for length, count in zip(longest, parts, strict=True)]
        halo = [(count - 1) * spacing(axis) for count, axis in zip(most, axes, strict=True)]
        depth, height, width = (
            reach + min(axis.windows, max(1, int(reach * _TILE_PER_HALO)))
            for reach, axis in zip(halo, axes, strict=True)
        )
        row = max(width * min(inner, short_row), min(short_row, axes[2].windows * inner))
        if depth * height * row <= cells or not any(halo):
            break
        # Runs are mostly along the width, and cutting one doubles its terms.
        cut = int(np.argmax([halo[0], halo[1], halo[2] / 2]))
        parts[cut] += -(-parts[cut] // 4)
    return [
        [run[at : at + count] for run in runs for at in range(0, len(run), count)]
        for runs, count in zip(phases, most, strict=True)
    ]


def halo_of(axes: Sequence[Axis], groups: Sequence[Sequence[range]]) -> list[int]:
    """Return how much longer than its tile a slab must be, along each of the three axes."""
    return [
        (max(map(len, runs)) - 1) * spacing(axis) for runs, axis in zip(groups, axes, strict=True)
    ]


def _even(length: Any, most: Any) -> Any:
    """Return the shortest tile that covers a length in as few parts as one of `most` does."""
    return -(-length // -(-length // np.maximum(most, 1)))


def _lengths(length: int, most: int, growth: float, grain: int = 1) -> Any:
    most = min(length, most)
    series = itertools.takewhile(lambda one: one < most, (growth**n for n in itertools.count()))
    even = _even(length, np.array([*series, most], np.int64))
    # `np.unique` would import a module, outside the lock that a fork waits for.
    return np.array(sorted({*even, *np.where(even < grain, even, even // grain * grain)}))


def _one_tile(
    machine: Machine, shape: Sequence[int], most: Sequence[int], halo: Sequence[int], work: Work
) -> Choice | None:
    """Return the tile that is the whole target, if that is done too soon to look for a better."""
    outer, *tile = shape
    if outer > 1 or tile[0] > most[0] or tile[1] > most[1] or not machine.one_tile_below:
        return None
    width = int(machine.width(tile[2] + halo[2], tile[3]))
    slab = tile[0] + halo[0], tile[1] + halo[1], width, tile[3]
    if machine.scratch(tile, slab, work) > machine.capacity:
        return None
    cost = float(machine.cost(tile, slab, tile, work))
    return (cost, tuple(tile), slab) if cost < machine.one_tile_below else None


def choose_tile(
    machine: Machine, shape: Sequence[int], most: Sequence[int], halo: Sequence[int], work: Work
) -> Choice:
    """Return the least cost of a target's five-dimensional `shape`, and its tile and slab."""
    if found := _one_tile(machine, shape, most, halo, work):
        return found
    outer, *lengths = shape
    depth, height, channels, share = np.ix_(
        _lengths(lengths[0], min(most[0], machine.capacity), 2**0.5, machine.grain),
        _lengths(lengths[1], min(most[1], machine.capacity), 2**0.25, machine.grain),
        _lengths(lengths[3], machine.capacity, 2),
        np.array([1, 0.95, 0.85, 0.7, 0.5, 0.3, 0.15, 0.06, 0]),
    )
    # The width takes what is left of a share of the memory.
    cells = (share * (machine.capacity // work.tables - 2 * machine.strip)).astype(np.int64)
    columns = cells // ((depth + halo[0]) * (height + halo[1]) * channels) - halo[2]
    tile = np.broadcast_arrays(depth, height, _even(lengths[2], columns), channels)
    width = machine.width(tile[2] + halo[2], tile[3])
    slab = [tile[0] + halo[0], tile[1] + halo[1], width, tile[3]]
    rated = [[one.astype(np.float64) for one in lengths] for lengths in (tile, slab)]
    tiles = outer * math.prod(np.ceil(n / one) for n, one in zip(lengths, rated[0], strict=True))
    costs = (tiles + machine.workers / 2) * machine.cost(rated[0], rated[1], lengths, work)
    costs[machine.scratch(rated[0], rated[1], work) > machine.capacity] = np.inf
    best = np.unravel_index(np.argmin(costs), costs.shape)
    return costs[best], tuple(int(one[best]) for one in tile), tuple(int(one[best]) for one in slab)
