"""CPU tiles: their shape, and the order in which a thread walks over them.

Tiles run along the width. With few channels, a vector holds several whole
pixels; with many, a tile is part of one pixel. Tiles are numbered in memory
order, and each thread takes one *band* of consecutive numbers, so that a single
plane, or a single row, is shared out as well as many.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import Windows
from numbapool._grid import Axis, Grid, Run, Spot, cells_under, offset_of, position_of, windows_over
from numbapool._lanes import Lanes, Symbol
from numbapool._tile import Tile
from numbapool._variant import Task, Variant, fold_of
from numbapool.cpu.instructions import inline
from numbapool.cpu.memory import load_word

#: The axis that tiles run along, among the five.
ALONG = 3
#: A cache line. LLVM splits it where registers are shorter.
_VECTOR_BYTES = int(__import__("os").environ.get("VB", 64))
_OV=float(__import__("os").environ.get("OV", .5))
_MOST_VECTORS = 4


def choose_tile(task: Task) -> Tile:
    """Return the tile that wastes the fewest lanes on a task."""
    if not task.worth_specialising:
        return Tile(task.backward, 1, 4, padded=True)
    inner, width = task.grid.inner, task.grid.width
    vector = _VECTOR_BYTES // task.formula.elements[0].exact.itemsize

    def cost(tile: Tile) -> float:
        """Vectors handled per result, with half of one for the scalar work around them."""
        vectors = math.ceil(tile.strip_lanes / vector) + math.ceil(tile.lanes / vector) + _OV
        return vectors * math.ceil(inner / tile.channels) / tile.length

    if 2 * inner > vector:
        return min((Tile(task.backward, 1, vector * n, padded=True) for n in (1, 2, 4)), key=cost)
    fold = fold_of(width)
    lengths = range(1, _MOST_VECTORS * vector // inner + 1)
    if fold and task.backward:
        lengths = range(width.stride, max(lengths.stop, width.stride + 1), width.stride)
    elif not fold and width.stride > 1:
        lengths = range(0)
    tiles = [Tile(task.backward, length, inner, fold, padded=True) for length in lengths]
    tiles = [tile for tile in tiles if max(tile.lanes, tile.strip_lanes) <= _MOST_VECTORS * vector]
    return min(tiles, key=cost, default=Tile(task.backward, 1, inner, padded=True))


def in_row(variant: Variant, first: Lanes, length: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """Tell which lanes of a strip that starts at position `first` lie in a row of `length`."""
    tile = variant.tile
    if (tile.span == 1 and not tile.fold) or not (tile.backward or variant.baked.width.overhangs):
        return np.True_  # Its run was cut to the row already, or only idle lanes leave the row.
    # Compared at the data's own width, the answer is in the form that a select needs.
    unsigned = np.dtype(f"u{max(dtype.itemsize, 1 + (tile.span > 255))}")
    if unsigned.itemsize < variant.index.itemsize:
        low = np.minimum(np.maximum(-first, 0), tile.span)
        first, length = -low, np.minimum(np.maximum(length - first, low), tile.span) - low
    return first.astype(unsigned) + tile.strip_positions.astype(unsigned) < length.astype(unsigned)


def windows_at(variant: Variant, grid: Grid, position: tuple[Lanes, ...], lanes: Lanes) -> Windows:
    """Describe the windows `lanes` to the right of a position, in as few bits as will do."""
    layer, row, column = position
    width = Axis(*(number.astype(variant.index) for number in grid.width))
    return [(grid.depth, layer), (grid.height, row), (width, column.astype(variant.index) + lanes)]


class Job(NamedTuple):
    """What a thread knows while it walks over its band."""

    arrays: Any
    parameter: Lanes
    grid: Grid
    #: The flat position in the result at which the band ends.
    stop: Lanes


def band_steps(variant: Variant) -> tuple[Callable[..., Any], ...]:
    """Return the steps that move a kernel through its band."""
    tile, baked, elements = variant.tile, variant.baked, variant.formula.elements

    def result_shape(grid: Grid) -> tuple[Lanes, ...]:
        return grid.cell_shape if tile.backward else grid.window_shape

    def spot_of(grid: Grid, number: Lanes) -> Spot:
        counts = variant.tile_counts(result_shape(grid), ALONG)
        *row, column, channel = position_of(counts, number)
        return Spot(*row, column * tile.length, channel * tile.channels)

    @inline
    def start_band(packet: Any, first: Lanes, last: Lanes) -> tuple[Job, Spot]:
        """Unpack the addresses, the parameter and the grid, and find the first tile."""
        count = len(elements)
        if isinstance(packet, Symbol):
            kinds = [np.uint64] * count + [np.float64] + [np.int64] * variant.number_count
            packet = [load_word(packet, place, kind) for place, kind in enumerate(kinds)]
        grid = variant.bind(packet[count + 1 :], np.dtype(np.int64))
        stop = offset_of(result_shape(grid), spot_of(grid, last))
        return Job(type(elements)(*packet[:count]), packet[count], grid, stop), spot_of(grid, first)

    @inline
    def start_row(job: Job, spot: Spot) -> tuple[Run, Run, Lanes]:
        """Return a row's runs along depth and height, and the flat position where its tiles end."""
        across, shape = windows_over if tile.backward else cells_under, result_shape(job.grid)
        end = np.minimum(offset_of(shape, (*spot[:2], spot.row + 1)), job.stop)
        return across(job.grid.depth, spot.layer), across(job.grid.height, spot.row), end

    @inline
    def start_tile(job: Job, spot: Spot, layers: Run, rows: Run) -> tuple[tuple[Run, ...], Any]:
        """Return a tile's run along each axis, and the turns of each loop."""
        columns = tile.run(job.grid.width, spot.column)
        turns = variant.turns(layers, baked.depth), variant.turns(rows, baked.height)
        whole = tile.length == 1 and not tile.fold
        return (layers, rows, columns), (*turns, variant.turns(columns, baked.width) if whole else columns.steps)

    @inline
    def position(job: Job, spot: Spot) -> Lanes:
        return offset_of(result_shape(job.grid), spot)

    @inline
    def next_in_row(job: Job, spot: Spot) -> Spot:
        if baked.inner:
            return spot._replace(column=spot.column + tile.length)
        done = spot.channel + tile.channels >= job.grid.inner
        return spot._replace(column=spot.column + done, channel=np.where(done, 0, spot.channel + tile.channels))

    @inline
    def next_row(job: Job, spot: Spot) -> Spot:
        _, layers, rows, _, _ = result_shape(job.grid)
        new_layer = spot.row + 1 == rows
        layer = spot.layer + new_layer
        new_plane = layer >= layers
        zero = spot.row * 0
        return Spot(
            spot.plane + new_plane,
            np.where(new_plane, 0, layer),
            np.where(new_layer, 0, spot.row + 1),
            zero,
            zero,
        )

    return start_band, start_row, start_tile, position, next_in_row, next_row
