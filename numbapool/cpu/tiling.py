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

from numbapool._grid import Grid, Spot, offset_of, position_of
from numbapool._lanes import Lanes, Symbol
from numbapool._tile import Tile
from numbapool._variant import Task, Variant, fold_of
from numbapool.cpu.instructions import inline
from numbapool.cpu.memory import load_word

#: The axis that tiles run along, among the five.
ALONG = 3
#: A cache line. LLVM splits it where registers are shorter.
_VECTOR_BYTES = 64
_MOST_VECTORS = 4


def choose_tile(task: Task) -> Tile:
    """Return the tile that wastes the fewest lanes on a task."""
    if not task.worth_specialising:
        return Tile(task.backward, 1, 4, padded=True)
    inner, width = task.grid.inner, task.grid.width
    vector = _VECTOR_BYTES // task.formula.elements[0].exact.itemsize

    def cost(tile: Tile) -> float:
        """Vectors handled per result, with half of one for the scalar work around them."""
        vectors = math.ceil(tile.strip_lanes / vector) + math.ceil(tile.lanes / vector) + 0.5
        return vectors * math.ceil(inner / tile.channels) / tile.length

    if 2 * inner > vector:
        return min((Tile(task.backward, 1, vector * n, padded=True) for n in (1, 2, 4)), key=cost)
    fold = fold_of(width)
    lengths = range(1, (1 + task.backward) * vector // inner + 1)
    if fold and task.backward:
        lengths = range(width.stride, max(lengths.stop, width.stride + 1), width.stride)
    elif not fold and width.stride > 1:
        lengths = range(0)
    tiles = [Tile(task.backward, length, inner, fold, padded=True) for length in lengths]
    tiles = [tile for tile in tiles if max(tile.lanes, tile.strip_lanes) <= _MOST_VECTORS * vector]
    return min(tiles, key=cost, default=Tile(task.backward, 1, inner, padded=True))


def in_row(tile: Tile, first: Lanes, length: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """Tell which lanes of a strip that starts at position `first` lie in a row of `length`."""
    if tile.span == 1 and not tile.fold:
        return np.True_  # Its run was cut to the row already.
    # Compared at the data's own width, the answer is in the form that a select needs.
    unsigned = np.dtype(f"u{max(dtype.itemsize, 1 + (tile.span > 255))}")
    low = np.minimum(np.maximum(-first, 0), tile.span)
    high = np.minimum(np.maximum(length - first, low), tile.span)
    return tile.strip_positions.astype(unsigned) - low.astype(unsigned) < (high - low).astype(
        unsigned
    )


class Job(NamedTuple):
    """What a thread knows while it walks over its band."""

    arrays: Any
    parameter: Lanes
    grid: Grid
    #: The flat position in the result at which the band ends.
    stop: Lanes


def band_steps(variant: Variant) -> tuple[Callable[..., Any], ...]:
    """Return the steps that move a kernel through its band."""
    tile, elements = variant.tile, variant.formula.elements

    def result_shape(grid: Grid) -> tuple[Lanes, ...]:
        return grid.cell_shape if tile.backward else grid.window_shape

    def spot_of(grid: Grid, number: Lanes) -> Spot:
        counts = variant.tile_counts(result_shape(grid), ALONG)
        *row, column, channel = position_of(counts, number.astype(variant.index))
        return Spot(*row, column * tile.length, channel * tile.channels)

    @inline
    def start_band(packet: Any, first: Lanes, last: Lanes) -> tuple[Job, Spot]:
        """Unpack the addresses, the parameter and the grid, and find the first tile."""
        count = len(elements)
        if isinstance(packet, Symbol):
            kinds = [np.uint64] * count + [np.float64] + [np.int64] * variant.number_count
            packet = [load_word(packet, place, kind) for place, kind in enumerate(kinds)]
        grid = variant.bind(packet[count + 1 :])
        stop = offset_of(result_shape(grid), spot_of(grid, last))
        return Job(type(elements)(*packet[:count]), packet[count], grid, stop), spot_of(grid, first)

    @inline
    def left_in_row(job: Job, spot: Spot, most: Lanes) -> Lanes:
        """Count the tiles from this one to the end of its row, but no more than `most`."""
        *_, columns, chunks = variant.tile_counts(result_shape(job.grid), ALONG)
        left = (columns - spot.column // tile.length) * chunks - spot.channel // tile.channels
        return np.minimum(left, most)

    @inline
    def next_in_row(job: Job, spot: Spot) -> Spot:
        channel = spot.channel + tile.channels
        done = channel >= job.grid.inner
        if variant.baked.inner:
            return spot._replace(column=spot.column + tile.length)
        return spot._replace(
            column=np.where(done, spot.column + tile.length, spot.column),
            channel=np.where(done, 0, channel),
        )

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

    return start_band, left_in_row, next_in_row, next_row
