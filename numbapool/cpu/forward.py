"""The CPU's walk over windows, for every forward operation."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbapool._formulas.base import Reduction, State
from numbapool._grid import Run, Spot, cells_under, follow, offset_of
from numbapool._lanes import Lanes
from numbapool._variant import Variant
from numbapool.cpu.instructions import inline
from numbapool.cpu.memory import load, store
from numbapool.cpu.tiling import Job, band_steps, in_row


def forward_kernel(variant: Variant) -> Callable[..., None]:
    """Return the function that computes one band of windows."""
    reduction, tile = cast(Reduction, variant.formula), variant.tile
    stored = reduction.source.stored
    start_band, left_in_row, next_in_row, next_row = band_steps(variant)

    @inline
    def find_rows(job: Job, spot: Spot) -> tuple[Run, Run]:
        return cells_under(job.grid.depth, spot.layer), cells_under(job.grid.height, spot.row)

    @inline
    def start_tile(job: Job, spot: Spot) -> tuple[Run, State, State]:
        columns = tile.run(job.grid.width, spot.column)
        return columns, reduction.empty(tile.lanes), reduction.empty(tile.strip_lanes)

    @inline
    def add_row(job: Job, spot: Spot, strip: State, runs: tuple[Run, ...], steps: Any) -> State:
        grid = job.grid
        layer, row, column = map(follow, runs, steps)
        start = offset_of(
            grid.cell_shape, (spot.plane, layer.cell, row.cell, column.cell, spot.channel)
        )
        cells = load(job.arrays.x, stored, math.prod(grid.cell_shape), start, tile.strip_lanes)
        links = [(grid.depth, layer), (grid.height, row)]
        lifted = reduction.lift(cells, np.ones(tile.strip_lanes, bool), links, job.parameter)
        return reduction.combine(strip, lifted, job.parameter)

    @inline
    def add_strip(job: Job, state: State, strip: State, columns: Run, step: Lanes) -> State:
        # Lanes beyond the row's ends have read its neighbours. They are dropped only here, once.
        width, column = job.grid.width, follow(columns, step)
        inside = in_row(tile, column.cell, width.cells, strip[0].dtype)
        pairs = zip(strip, reduction.empty(tile.strip_lanes), strict=True)
        strip = tuple(np.where(inside, part, nothing) for part, nothing in pairs)
        return tile.reduce(reduction, state, strip, width, column, job.parameter)

    @inline
    def store_tile(job: Job, spot: Spot, state: State) -> None:
        positions = spot.layer, spot.row, spot.column + tile.positions
        results = reduction.finish(state, job.grid.along(positions), job.parameter)
        for array, values in zip(job.arrays[1:], results, strict=False):
            store(array, job.stop, offset_of(job.grid.window_shape, spot), values)

    def forward(packet: Any, first: int, last: int) -> None:
        """Reduce a tile's rows into one strip of registers, then reduce along the strip."""
        job, spot = start_band(packet, first, last)
        while first < last:
            layers, rows = find_rows(job, spot)
            tiles = left_in_row(job, spot, last - first)
            for _ in range(tiles):
                columns, state, empty_strip = start_tile(job, spot)
                for column in range(columns.steps):
                    strip = empty_strip
                    for layer in range(layers.steps):
                        for row in range(rows.steps):
                            strip = add_row(
                                job, spot, strip, (layers, rows, columns), (layer, row, column)
                            )
                    state = add_strip(job, state, strip, columns, column)
                store_tile(job, spot, state)
                spot = next_in_row(job, spot)
            first += tiles
            spot = next_row(job, spot)

    return forward
