"""The GPU's walk over cells, for every gradient."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np
from numba import cuda

from numbapool._base.dtypes import DType
from numbapool._formulas.base import Gradient
from numbapool._geometry.grid import Run, Spot
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import inliner_for
from numbapool.cuda.runtime.memory import load, store
from numbapool.cuda.walk.strips import Column, Job, column_of, strips, tile_steps


def backward_kernel(variant: WalkVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes the gradient of every cell."""
    gradient, tile = cast(Gradient, variant.formula), variant.tile
    dtypes = gradient.dtypes
    inline = inliner_for(capability)
    open_job, find_tile = map(inline, tile_steps(variant))

    def read(array: Lanes, dtype: DType | None, column: Column) -> Lanes:
        return dtype and load(array, *column, tile.channels, dtype.stored.type(0))

    @inline
    def start_tile(job: Job, spot: Spot) -> tuple[Lanes, Lanes]:
        x = read(job.arrays.x, dtypes.x, column_of(job.grid.cell_shape, spot, tile.length))
        return x, np.zeros(tile.lanes, gradient.work)

    @inline
    def add_strips(
        job: Job, spot: Spot, x: Lanes, total: Lanes, runs: tuple[Run, ...], turn: Any
    ) -> Lanes:
        grid = job.grid
        for (layer, row, column), source in strips(variant, job, spot, runs, turn):
            grad = read(job.arrays.grad, dtypes.grad, source)
            saved = read(job.arrays.saved, dtypes.saved, source)
            windows = grid.along((layer.window, row.window + tile.strip_positions, column.window))
            strip = gradient.weigh(grad, saved, windows, job.parameter)
            links = [(grid.depth, layer), (grid.width, column), (grid.height, row)]
            total = tile.gather(gradient, total, strip, x, links, job.parameter)
        return total

    @inline
    def store_tile(job: Job, spot: Spot, x: Lanes, total: Lanes) -> None:
        target = column_of(job.grid.cell_shape, spot, tile.length)
        store(job.arrays.dx, *target, tile.channels, gradient.finish(total, x))

    def backward(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        """Gather for each cell from its windows. Without atomics, every run gives the same bits."""
        job = open_job(addresses, parameter, numbers)
        number = cuda.grid(1)
        while number < tiles:
            spot, runs, (layers, rows, columns) = find_tile(job, number)
            x, total = start_tile(job, spot)
            for row in range(rows):
                for layer in range(layers):
                    for column in range(columns):
                        total = add_strips(job, spot, x, total, runs, (layer, row, column))
            store_tile(job, spot, x, total)
            number += cuda.gridsize(1)

    return backward
