"""The CPU's walk over cells, for every gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._formulas.base import Gradient
from numbapool._geometry.grid import Run, Spot, follow, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import load, store
from numbapool.cpu.walk.bands import Job, band_steps, in_row, windows_at


def backward_kernel(variant: WalkVariant) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of cells."""
    gradient, tile = cast(Gradient, variant.formula), variant.tile
    dtypes = gradient.dtypes
    inline = inliner_for(tile.per_register)
    start_band, start_row, start_tile, position, next_in_row, next_row = band_steps(variant)

    def read(array: Lanes, dtype: DType | None, shape: Any, spot: Any, count: int) -> Lanes:
        return dtype and load(array, dtype.stored, math.prod(shape), offset_of(shape, spot), count)

    @inline
    def load_cells(job: Job, spot: Spot) -> tuple[Lanes, Lanes]:
        x = read(job.arrays.x, dtypes.x, job.grid.cell_shape, spot, tile.lanes)
        return x, np.zeros(tile.lanes, gradient.work)

    @inline
    def add_strip(
        job: Job, spot: Spot, x: Lanes, total: Lanes, runs: tuple[Run, ...], steps: Any
    ) -> Lanes:
        grid = job.grid
        layer, row, column = links = list(map(follow, runs, steps))
        source = spot.plane, layer.window, row.window, column.window, spot.channel
        grad = read(job.arrays.grad, dtypes.grad, grid.window_shape, source, tile.strip_lanes)
        saved = read(job.arrays.saved, dtypes.saved, grid.window_shape, source, tile.strip_lanes)
        windows = windows_at(variant, grid, source[1:4], tile.strip_positions)
        strip = gradient.weigh(grad, saved, windows, job.parameter)
        inside = in_row(variant, column.window, grid.width.windows, strip[0].dtype)
        strip = tuple(np.where(inside, part, 0) for part in strip)
        return tile.gather(gradient, total, strip, x, grid.along(links), job.parameter)

    @inline
    def store_tile(job: Job, spot: Spot, x: Lanes, total: Lanes) -> None:
        store(
            job.arrays.dx, job.stop, offset_of(job.grid.cell_shape, spot), gradient.finish(total, x)
        )

    @part_of_kernel
    def gather_tile(job: Job, spot: Spot, runs: tuple[Run, ...], turns: Any) -> None:
        """Gather for each cell from the windows that hold it, so that it is written only once."""
        layers, rows, columns = runs
        x, total = load_cells(job, spot)
        for layer in range(turns[0]):
            for row in range(turns[1]):
                for column in range(turns[2]):
                    if layer < layers.steps and row < rows.steps and column < columns.steps:
                        total = add_strip(job, spot, x, total, runs, (layer, row, column))
        store_tile(job, spot, x, total)

    def backward(packet: Any, band: int, first: int, last: int) -> None:
        """Compute the tiles from `first` up to `last`, row by row."""
        job, spot = start_band(packet, first, last)
        while position(job, spot) < job.stop:
            layers, rows, row_end = start_row(job, spot)
            while position(job, spot) < row_end:
                spot, runs, turns = start_tile(job, spot, layers, rows)
                gather_tile(job, spot, runs, turns)
                spot = next_in_row(job, spot)
            spot = next_row(job, spot)

    return backward
