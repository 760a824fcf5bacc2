"""The GPU's walk over cells, for every gradient."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from numba import cuda

from numbapool._base.dtypes import DType
from numbapool._formulas.base import Gradient
from numbapool._geometry.grid import Grid, Run, Spot, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.borders import copy_gatherer
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cuda.runtime.memory import Access, load, store
from numbapool.cuda.walk.strips import Column, Job, column_of, strips, tile_steps
from numbapool.cuda.walk.tiling import ALONG


def _tile_steps(variant: WalkVariant, capability: Capability) -> tuple[Callable[..., Any], ...]:
    """Return the step that starts a tile, and the part of the kernel that gathers over runs."""
    gradient, tile = cast(Gradient, variant.formula), variant.tile
    dtypes, inline = gradient.dtypes, inliner_for(capability)

    def read(array: Lanes, dtype: DType | None, column: Column) -> Lanes:
        return dtype and load(array, *column, tile.channels, dtype.stored.type(0))

    @inline
    def start_tile(job: Job, spot: Spot) -> tuple[Lanes, Lanes]:
        shape, total = job.grid.cell_shape, np.zeros(tile.lanes, gradient.work)
        if not variant.broadcast:
            return read(job.arrays.x, dtypes.x, column_of(shape, spot, tile.length)), total
        rows = spot.row + np.arange(tile.length, dtype=variant.index)
        where = offset_of(shape, spot._replace(row=rows)), rows < job.grid.height.cells
        marks = partial(Access(tile.channels, True).gather, job.arrays.x, dtypes.x.stored)
        return marks(*where, broadcast=job.extras.broadcast), total

    @inline
    def add_strips(
        job: Job, spot: Spot, x: Lanes, total: Lanes, runs: tuple[Run, ...], turn: Any
    ) -> Lanes:
        grid = job.grid
        for (layer, row, column), source, _ in strips(variant, job, spot, runs, turn):
            grad = read(job.arrays.grad, dtypes.grad, source)
            saved = read(job.arrays.saved, dtypes.saved, source)
            windows = grid.along((layer.window, row.window + tile.strip_positions, column.window))
            strip = gradient.weigh(grad, saved, windows, job.parameter)
            links = [(grid.depth, layer), (grid.width, column), (grid.height, row)]
            total = tile.gather(gradient, total, strip, x, links, job.parameter)
        return total

    @part_of_kernel
    def gather_runs(job: Job, spot: Spot, runs: Any, turns: Any, x: Lanes, total: Lanes) -> Lanes:
        layers, rows, columns = turns
        for row in range(rows):
            for layer in range(layers):
                for column in range(columns):
                    total = add_strips(job, spot, x, total, runs, (layer, row, column))
        return total

    return start_tile, gather_runs


def _gatherer(capability: Capability, variant: WalkVariant) -> tuple[Any, Callable[..., Lanes]]:
    """Do the same for any spot, as `copy_gatherer` needs."""
    if variant.tile.length > 1:  # Few windows reach a copy, so a loop beats unrolling all taps.
        outer, depth, height, width, inner = variant.baked
        depth, width = (one if one.taps == 1 else one._replace(taps=None) for one in (depth, width))
        variant = replace(variant, baked=Grid(outer, depth, height, width, inner))
    start_tile, gather_runs = _tile_steps(variant, capability)
    find_runs = inliner_for(capability)(tile_steps(variant)[2])

    @part_of_kernel
    def gather_spot(job: Job, spot: Spot, x: Lanes, total: Lanes) -> Lanes:
        runs, turns = find_runs(job, spot)
        return gather_runs(job, spot, runs, turns, x, total)

    return start_tile, gather_spot


def backward_kernel(variant: WalkVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes the gradient of every cell."""
    gradient, tile, inline = cast(Gradient, variant.formula), variant.tile, inliner_for(capability)
    open_job, find_tile, _ = map(inline, tile_steps(variant))
    start_tile, gather_runs = _tile_steps(variant, capability)
    gatherer = partial(_gatherer, capability)
    gather_copies = copy_gatherer(variant, ALONG, inline, part_of_kernel, gatherer)

    @inline
    def store_tile(job: Job, spot: Spot, x: Lanes, total: Lanes) -> None:
        target = column_of(job.grid.cell_shape, spot, tile.length)
        store(job.arrays.dx, *target, tile.channels, gradient.finish(total, x))

    def backward(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        """Gather for each cell from its windows. Without atomics, every run gives the same bits."""
        job = open_job(addresses, parameter, numbers)
        number = cuda.grid(1)
        while number < tiles:
            spot, runs, turns = find_tile(job, number)
            x, total = start_tile(job, spot)
            total = gather_runs(job, spot, runs, turns, x, total)
            store_tile(job, spot, x, gather_copies(job, spot, x, total))
            number += cuda.gridsize(1)

    return backward
