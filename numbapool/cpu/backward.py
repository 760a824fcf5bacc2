"""The CPU's walk over cells, for every gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbapool._elements import Element
from numbapool._formulas.base import Gradient
from numbapool._grid import Run, Spot, follow, offset_of, windows_over
from numbapool._lanes import Lanes
from numbapool._variant import Variant
from numbapool.cpu.instructions import inline
from numbapool.cpu.memory import load, store
from numbapool.cpu.tiling import Job, band_steps, in_row


def backward_kernel(variant: Variant) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of cells."""
    gradient, tile = cast(Gradient, variant.formula), variant.tile
    elements = gradient.elements
    start_band, left_in_row, next_in_row, next_row = band_steps(variant)

    def read(array: Lanes, element: Element | None, shape: Any, spot: Any, count: int) -> Lanes:
        return element and load(
            array, element.stored, math.prod(shape), offset_of(shape, spot), count
        )

    @inline
    def find_rows(job: Job, spot: Spot) -> tuple[Run, Run]:
        return windows_over(job.grid.depth, spot.layer), windows_over(job.grid.height, spot.row)

    @inline
    def start_tile(job: Job, spot: Spot) -> tuple[Run, Lanes, Lanes]:
        x = read(job.arrays.x, elements.x, job.grid.cell_shape, spot, tile.lanes)
        return tile.run(job.grid.width, spot.column), x, np.zeros(tile.lanes, gradient.work)

    @inline
    def add_strip(
        job: Job, spot: Spot, x: Lanes, total: Lanes, runs: tuple[Run, ...], steps: Any
    ) -> Lanes:
        grid = job.grid
        layer, row, column = links = list(map(follow, runs, steps))
        source = spot.plane, layer.window, row.window, column.window, spot.channel
        grad = read(job.arrays.grad, elements.grad, grid.window_shape, source, tile.strip_lanes)
        saved = read(job.arrays.saved, elements.saved, grid.window_shape, source, tile.strip_lanes)
        positions = layer.window, row.window, column.window + tile.strip_positions
        strip = gradient.weigh(grad, saved, grid.along(positions), job.parameter)
        inside = in_row(tile, column.window, grid.width.windows, strip[0].dtype)
        strip = tuple(np.where(inside, part, 0) for part in strip)
        return tile.gather(gradient, total, strip, x, grid.along(links), job.parameter)

    @inline
    def store_tile(job: Job, spot: Spot, x: Lanes, total: Lanes) -> None:
        store(
            job.arrays.dx, job.stop, offset_of(job.grid.cell_shape, spot), gradient.finish(total, x)
        )

    def backward(packet: Any, first: int, last: int) -> None:
        """Gather for each cell from the windows that hold it, so that it is written only once."""
        job, spot = start_band(packet, first, last)
        while first < last:
            layers, rows = find_rows(job, spot)
            tiles = left_in_row(job, spot, last - first)
            for _ in range(tiles):
                columns, x, total = start_tile(job, spot)
                for layer in range(layers.steps):
                    for row in range(rows.steps):
                        for column in range(columns.steps):
                            total = add_strip(
                                job, spot, x, total, (layers, rows, columns), (layer, row, column)
                            )
                store_tile(job, spot, x, total)
                spot = next_in_row(job, spot)
            first += tiles
            spot = next_row(job, spot)

    return backward
