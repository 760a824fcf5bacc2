"""How a CPU kernel moves over its tiles.

Tiles are numbered in memory order, and each thread takes one *band* of
consecutive numbers, so that a single plane, or a single row, is shared out as
well as many.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import Windows
from numbapool._geometry.grid import Axis, Grid, Run, Spot, offset_of, position_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.trees import bind, converted, leaves
from numbapool._kernels.walk.variant import Extras, WalkVariant
from numbapool.cpu.runtime.driver import unpack
from numbapool.cpu.runtime.instructions import inliner_for
from numbapool.cpu.runtime.memory import PREFETCH_DISTANCE
from numbapool.cpu.walk.tiling import ALONG


def position_dtype(variant: WalkVariant, data: np.dtype[Any]) -> np.dtype[Any]:
    """Compared at the data's own width, positions give what a select needs."""
    return np.dtype(f"u{max(data.itemsize, 1 + (variant.tile.strip_lanes > 255))}")


def in_row(variant: WalkVariant, first: Lanes, length: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """Tell which lanes of a strip that starts at position `first` lie in a row of `length`."""
    tile = variant.tile
    if tile.row:
        return np.True_  # No shuffle takes the others.
    if (tile.span == 1 and not tile.fold) or not (tile.backward or variant.baked.width.overhangs):
        return np.True_  # Its run was cut to the row already, or only idle lanes leave the row.
    unsigned = position_dtype(variant, dtype)
    if unsigned.itemsize < variant.index.itemsize:
        low = np.minimum(np.maximum(-first, 0), tile.span)
        first, length = -low, np.minimum(np.maximum(length - first, low), tile.span) - low
    return first.astype(unsigned) + tile.strip_positions.astype(unsigned) < length.astype(unsigned)


def meets_an_end(variant: WalkVariant, first: Lanes, length: Lanes) -> Lanes:
    """Tell whether a strip needs `in_row`. Most strips of a long row do not, and save its masks."""
    if variant.tile.whole:  # Then the masks are made once, before the loops.
        return np.True_
    return (first < 0) | (first + variant.tile.span > length)


def windows_at(
    variant: WalkVariant, grid: Grid, position: tuple[Lanes, ...], lanes: Lanes
) -> Windows:
    """Describe the windows `lanes` to the right of a position, in as few bits as will do."""
    layer, row, column = position
    width = converted(grid.width, variant.index)
    return [(grid.depth, layer), (grid.height, row), (width, column.astype(variant.index) + lanes)]


class Job(NamedTuple):
    """What a thread knows while it walks over its band."""

    arrays: Any
    parameter: Lanes
    grid: Grid
    #: The flat position in the result at which the band ends.
    stop: Lanes
    extras: Extras
    #: From `WalkVariant.tables`.
    tables: tuple[Any, ...]
    #: How many bytes ahead of a forward kernel's loads to ask for memory.
    ahead: Lanes


def band_steps(variant: WalkVariant) -> tuple[Callable[..., Any], ...]:
    """Return the steps that move a kernel through its band."""
    tile, baked, dtypes = variant.tile, variant.baked, variant.formula.dtypes
    inline = inliner_for(tile.per_register)

    def result_shape(grid: Grid) -> tuple[Lanes, ...]:
        return grid.cell_shape if tile.backward else grid.window_shape

    def turns(run: Run, axis: Axis) -> Lanes:
        """Bound a loop by a constant if there is one, so that it can be unrolled."""
        most = variant.most_steps(axis)
        return run.steps if most is None else np.int64(most)

    def spot_of(grid: Grid, number: Lanes) -> Spot:
        counts = variant.tile.counts(result_shape(grid), ALONG)
        plane, layer, row, column, channel = position_of(counts, number)
        return Spot(plane, layer, row, column * tile.length, channel * tile.channels)

    @inline
    def start_band(packet: Any, first: Lanes, last: Lanes) -> tuple[Job, Spot]:
        """Unpack the addresses, the parameter and the grid, and find the first tile."""
        blank, count = (baked, variant.extras), len(dtypes)
        arrays, parameter, (ahead, *numbers) = unpack(
            packet, count + variant.reads_footprint, 1 + leaves(blank).count(None)
        )
        grid, extras = bind(blank, numbers, np.dtype(np.int64))
        stop = offset_of(result_shape(grid), spot_of(grid, last))
        own, tables = type(dtypes)(*arrays[:count]), tuple(arrays[count:])
        ahead = ahead if variant.skips_gaps else PREFETCH_DISTANCE
        job = Job(own, parameter, grid, stop, extras, tables, ahead)
        return job, spot_of(grid, first)

    @inline
    def start_row(job: Job, spot: Spot) -> tuple[Run, Run, Lanes]:
        """Return a row's runs along depth and height, and the flat position where its tiles end."""
        across, shape = tile.across, result_shape(job.grid)
        end = np.minimum(offset_of(shape, (*spot[:2], spot.row + 1)), job.stop)
        return across(job.grid.depth, spot.layer), across(job.grid.height, spot.row), end

    @inline
    def start_tile(
        job: Job, spot: Spot, layers: Run, rows: Run
    ) -> tuple[Spot, tuple[Run, ...], Any]:
        """Return a tile's first spot, its run along each axis, and the turns of each loop."""
        if tile.whole:  # Then the compiler can work out the masks and counts before the loops.
            spot = spot._replace(column=np.int64(0))
        columns = tile.run(job.grid.width, spot.column)
        single = tile.length == 1 and not tile.fold
        along = turns(columns, baked.width) if single else columns.steps
        across = turns(layers, baked.depth), turns(rows, baked.height)
        return spot, (layers, rows, columns), (*across, along)

    @inline
    def position(job: Job, spot: Spot) -> Lanes:
        return offset_of(result_shape(job.grid), spot)

    @inline
    def next_in_row(job: Job, spot: Spot) -> Spot:
        if baked.inner:
            return spot._replace(column=spot.column + tile.length)
        done = spot.channel + tile.channels >= job.grid.inner
        return spot._replace(
            column=spot.column + done, channel=np.where(done, 0, spot.channel + tile.channels)
        )

    @inline
    def next_row(job: Job, spot: Spot) -> Spot:
        _, layers, rows, _, _ = result_shape(job.grid)
        new_layer = spot.row + 1 == rows
        layer = spot.layer + new_layer
        new_plane = layer >= layers
        zero = spot.row * 0
        layer, row = np.where(new_plane, 0, layer), np.where(new_layer, 0, spot.row + 1)
        return Spot(spot.plane + new_plane, layer, row, zero, zero)

    return start_band, start_row, start_tile, position, next_in_row, next_row
