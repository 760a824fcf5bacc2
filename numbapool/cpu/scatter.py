"""The gradient of a max or a min on the CPU, where a cell lies in many windows.

A gather would test every one of them. Here a thread owns a tile of cells, and
adds the gradient of each window that reaches the tile to the winner. A cell
meets its windows in their memory order, however the tiles are shared out.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._divider import DIVIDES_BELOW, UNKNOWN_DIVIDER, Divider
from numbapool._formulas.extreme import Routed
from numbapool._grid import Grid, Spot, ceil_divide, offset_of, position_of
from numbapool._lanes import Lanes
from numbapool._trees import bind, leaves
from numbapool._variant import GENERAL, Task
from numbapool.cpu import driver
from numbapool.cpu.instructions import inliner_for, keep_loops_as_written, part_of_kernel
from numbapool.cpu.memory import advance, peek, poke, store
from numbapool.cpu.threads import band_count

#: Scattering pays where a cell lies in more windows than this.
SCATTER_FROM = 90
TILE_CELLS = 2**15
_MOST_CHANNELS, _LANES = 64, 8


class _Digit(NamedTuple):
    """Takes the tap or the cell along one axis out of a label."""

    weight: Divider
    base: Divider
    dilation: Divider


class _Job(NamedTuple):
    grad: Any
    labels: Any
    dx: Any
    sums: Any
    grid: Grid
    tile: tuple[Lanes, ...]
    digits: tuple[_Digit, ...]


class Kind(NamedTuple):
    """What tells one scatter kernel from another."""

    formula: Routed
    by_indices: bool
    #: Whether anything is pooled along the depth, the height and the width.
    active: tuple[bool, ...]


_BLANK = GENERAL, (None,) * 4, (_Digit(*[UNKNOWN_DIVIDER] * 3),) * 3


def _winner(
    kind: Kind, job: _Job, window: Sequence[Lanes], label: Lanes
) -> tuple[list[Lanes], Lanes]:
    """Return the cell that a label names along each axis, and whether it is in the window."""
    cells, rebuilt, inside = [], 0, np.True_
    for active, (axis, at), digit in zip(
        kind.active, job.grid.along(window), job.digits, strict=True
    ):
        if not active:
            cells.append(at)
            continue
        start = at * axis.stride - axis.before
        number = digit.base.split(digit.weight.split(label % DIVIDES_BELOW)[0])[1]
        rebuilt = rebuilt + number * digit.weight.divisor
        cells.append(number if kind.by_indices else start + number * axis.dilation)
        if kind.by_indices:
            tap, rest = digit.dilation.split(np.maximum(number - start, 0))
            inside = inside & (number >= start) & (tap < axis.taps) & (rest == 0)
    return cells, inside & (rebuilt == label)


def scatter_kernel(kind: Kind) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of tiles."""
    formula, inline, in_lanes = kind.formula, inliner_for(1), inliner_for(_LANES)

    @inline
    def open_job(packet: Any, band: Lanes) -> _Job:
        keep_loops_as_written(band)
        (grad, labels, _, dx, sums), _, numbers = driver.unpack(packet, 5, len(leaves(_BLANK)))
        grid, tile, digits = bind(_BLANK, numbers, np.dtype(np.int64))
        return _Job(
            grad, labels, dx, advance(sums, formula.work, band * _scratch(tile)), grid, tile, digits
        )

    @inline
    def find_tile(job: _Job, number: Lanes) -> tuple[Spot, tuple[Lanes, ...], Any]:
        """Return a tile's first cell, its lengths, and the range of windows along each axis."""
        outer, *shape = job.grid.cell_shape
        plane, *at = position_of((outer, *map(ceil_divide, shape, job.tile)), number)
        first = [one * length for one, length in zip(at, job.tile, strict=True)]
        lengths = tuple(
            np.minimum(length, whole - cell)
            for length, whole, cell in zip(job.tile, shape, first, strict=True)
        )
        ranges = []
        for axis, cell, length in zip(job.grid.axes, first, lengths, strict=False):
            earliest = np.maximum(cell + axis.before - (axis.taps - 1) * axis.dilation, 0)
            end = np.minimum(ceil_divide(cell + length + axis.before, axis.stride), axis.windows)
            ranges.append((ceil_divide(earliest, axis.stride), end))
        return Spot(plane, *first), lengths, tuple(ranges)

    @in_lanes
    def clear(job: _Job, start: Lanes) -> None:
        poke(job.sums, start, np.zeros(_LANES, formula.work))

    @inline
    def add_window(job: _Job, corner: Spot, window: Any, channel: Lanes) -> None:
        place = offset_of(job.grid.window_shape, (corner.plane, *window, corner.channel + channel))
        label = peek(job.labels, formula.labels.stored, place).astype(np.uint64)
        cells, wanted = _winner(
            kind, job, window, np.minimum(label, DIVIDES_BELOW).astype(np.int64)
        )
        within = [cell - first for cell, first in zip(cells, corner[1:], strict=False)]
        for at, length in zip(within, job.tile, strict=False):
            wanted = wanted & (at.view(np.uint64) < length.view(np.uint64))
        # Without a branch to mispredict, a winner elsewhere is added to a cell beyond the tile.
        cell = np.where(wanted, offset_of(job.tile, (*within, channel)), math.prod(job.tile))
        grad = formula.grad.decode(peek(job.grad, formula.grad.stored, place)).astype(formula.work)
        poke(job.sums, cell, peek(job.sums, formula.work, cell) + grad)

    @in_lanes
    def store_lanes(job: _Job, corner: Spot, place: Any, lane: Lanes, length: Lanes) -> None:
        spot = (
            corner.plane,
            *(first + at for first, at in zip(corner[1:], (*place, 0), strict=True)),
        )
        there = offset_of(job.grid.cell_shape, spot)
        sums = peek(job.sums, formula.work, offset_of(job.tile, place) + lane, _LANES)
        store(job.dx, there + length, there + lane, formula.finish(sums, None))

    @part_of_kernel
    def store_tile(job: _Job, corner: Spot, lengths: Any) -> None:
        layers, rows, columns, length = lengths
        if job.tile[3] == job.grid.inner:
            columns, length = 1, columns * length
        for layer in range(layers):
            for row in range(rows):
                for column in range(columns):
                    for lane in range(0, length, _LANES):
                        store_lanes(job, corner, (layer, row, column), lane, length)

    def scatter(packet: Any, band: int, first: int, last: int) -> None:
        """Add up each tile's gradients in scratch memory, then round and store them."""
        job = open_job(packet, band)
        for number in range(first, last):
            corner, lengths, (layers, rows, columns) = find_tile(job, number)
            for start in range(0, job.tile[0] * job.tile[1] * job.tile[2] * job.tile[3], _LANES):
                clear(job, start)
            for layer in range(layers[0], layers[1]):
                for row in range(rows[0], rows[1]):
                    for column in range(columns[0], columns[1]):
                        for channel in range(lengths[3]):
                            add_window(job, corner, (layer, row, column), channel)
            store_tile(job, corner, lengths)

    return scatter


def _scratch(tile: Sequence[Lanes]) -> Lanes:
    """Return one thread's cells. The spare ones also keep threads off each other's cache lines."""
    return math.prod(tile) + 4 * _LANES


def _tile(grid: Grid) -> tuple[int, ...]:
    """Halve the axis that costs the fewest extra windows, until a tile fits."""
    tile, channels = [axis.cells for axis in grid.axes], min(grid.inner, _MOST_CHANNELS)
    while math.prod(tile) * channels > TILE_CELLS and max(tile) > 1:
        costs = [
            (axis.taps - 1) * axis.dilation / length if length > 1 else math.inf
            for axis, length in grid.along(tile)
        ]
        at = costs.index(min(costs))
        tile[at] = -(-tile[at] // 2)
    return *tile, channels


def suits_scatter(task: Task) -> bool:
    """Tell whether a task is a gradient that this kernel does faster than a gather."""
    axes = task.grid.axes
    if type(task.formula) is not Routed or not task.worth_specialising:
        return False
    overlap = math.prod(min(axis.taps * axis.common / axis.stride, axis.windows) for axis in axes)
    labels = max(axis.taps * axis.tap_weight + axis.cells * axis.cell_weight for axis in axes)
    reach = max(axis.cells + axis.before for axis in axes)
    return overlap > SCATTER_FROM and max(labels, reach) < DIVIDES_BELOW


def prepare_scatter(task: Task) -> Callable[[Sequence[int], object], None]:
    """Return a function that runs a task on the arrays at some addresses."""
    formula, grid, tile = cast(Routed, task.formula), task.grid, _tile(task.grid)
    by_indices = any(axis.cell_weight for axis in grid.axes)
    digits = tuple(
        _Digit(
            *map(
                Divider.of,
                (
                    axis.tap_weight + axis.cell_weight or 1,
                    axis.cells if by_indices else axis.taps,
                    axis.dilation,
                ),
            )
        )
        for axis in grid.axes
    )
    tiles = grid.outer * math.prod(map(ceil_divide, grid.cell_shape[1:], tile))
    kind = Kind(formula, by_indices, tuple(not axis.idle for axis in grid.axes))
    extents = [*task.extents, (_scratch(tile), formula.work)]
    run = driver.launcher(scatter_kernel, kind, tiles, 0.0, leaves((grid, tile, digits)), extents)

    def launch(addresses: Sequence[int], stream: object) -> None:
        bands = band_count(tiles, 16 * math.prod(grid.window_shape))
        sums = np.zeros(bands * _scratch(tile), formula.work)
        run([*addresses, sums.ctypes.data], bands)

    return launch
