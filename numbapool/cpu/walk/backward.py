"""The CPU's walk over cells, for every gradient."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._formulas.base import Gradient
from numbapool._geometry.grid import Run, Spot, follow, offset_of, tap_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.borders import copy_gatherer
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import load, peek, store
from numbapool.cpu.walk.bands import Job, band_steps, in_row, windows_at
from numbapool.cpu.walk.tiling import ALONG


def _tile_steps(variant: WalkVariant) -> tuple[Callable[..., Any], Callable[..., Lanes]]:
    """Return the step that starts a tile, and the part of the kernel that gathers over runs."""
    gradient, tile = cast(Gradient, variant.formula), variant.tile
    dtypes, inline = gradient.dtypes, inliner_for(tile.per_register)

    def read(array: Lanes, dtype: DType | None, shape: Any, spot: Any, count: int) -> Lanes:
        return dtype and load(array, dtype.stored, math.prod(shape), offset_of(shape, spot), count)

    @inline
    def load_cells(job: Job, spot: Spot) -> tuple[Lanes, Lanes]:
        x, shape = None, job.grid.cell_shape
        if dtypes.x:
            arrays = job.extras.broadcast, [job.arrays.x], [dtypes.x.stored]
            where = math.prod(shape), offset_of(shape, spot), tile.lanes
            (x,) = load_sources(variant, *arrays, *where)
        return x, np.zeros(tile.lanes, gradient.work)

    @inline
    def counts(job: Job, runs: tuple[Run, ...], steps: Any) -> Lanes:
        """Tell whether a tap is in the footprint."""
        if not variant.reads_footprint:
            return np.True_
        place = tap_of(job.grid, map(follow, runs, steps))
        return peek(job.tables[0], np.dtype(np.uint8), place) != 0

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

    @part_of_kernel
    def gather_runs(job: Job, spot: Spot, runs: Any, turns: Any, x: Lanes, total: Lanes) -> Lanes:
        """Gather for each cell from the windows that hold it, so that it is written only once."""
        layers, rows, columns = runs
        for layer in range(turns[0]):
            for row in range(turns[1]):
                for column in range(turns[2]):
                    there = layer < layers.steps and row < rows.steps and column < columns.steps
                    if there and counts(job, runs, (layer, row, column)):
                        total = add_strip(job, spot, x, total, runs, (layer, row, column))
        return total

    return load_cells, gather_runs


def _gatherer(variant: WalkVariant) -> tuple[Callable[..., Any], Callable[..., Lanes]]:
    """Do the same for any spot, as `copy_gatherer` needs."""
    load_cells, gather_runs = _tile_steps(variant)
    _, start_row, start_tile, *_ = band_steps(variant)

    @part_of_kernel
    def gather_spot(job: Job, spot: Spot, x: Lanes, total: Lanes) -> Lanes:
        layers, rows, _ = start_row(job, spot)
        first, runs, turns = start_tile(job, spot, layers, rows)
        return gather_runs(job, first, runs, turns, x, total)

    return load_cells, gather_spot


def backward_kernel(variant: WalkVariant) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of cells."""
    gradient, inline = cast(Gradient, variant.formula), inliner_for(variant.tile.per_register)
    start_band, start_row, start_tile, position, next_in_row, next_row = band_steps(variant)
    load_cells, gather_runs = _tile_steps(variant)
    gather_copies = copy_gatherer(variant, ALONG, inline, part_of_kernel, _gatherer)

    @inline
    def store_tile(job: Job, spot: Spot, x: Lanes, total: Lanes) -> None:
        store(
            job.arrays.dx, job.stop, offset_of(job.grid.cell_shape, spot), gradient.finish(total, x)
        )

    def backward(packet: Any, band: int, first: int, last: int) -> None:
        """Compute the tiles from `first` up to `last`, row by row."""
        job, spot = start_band(packet, first, last)
        while position(job, spot) < job.stop:
            layers, rows, row_end = start_row(job, spot)
            while position(job, spot) < row_end:
                spot, runs, turns = start_tile(job, spot, layers, rows)
                x, total = load_cells(job, spot)
                total = gather_runs(job, spot, runs, turns, x, total)
                store_tile(job, spot, x, gather_copies(job, spot, x, total))
                spot = next_in_row(job, spot)
            spot = next_row(job, spot)

    return backward
