"""The CPU's walk over windows, for every forward operation."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from numbapool._formulas.base import Links, Reduction, State, choose
from numbapool._geometry.grid import Run, Spot, first_cells, follow, is_within, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import load, store
from numbapool.cpu.walk.bands import Job, band_steps, in_row, meets_an_end, windows_at
from numbapool.cpu.walk.formulas import RescaledL2
from numbapool.cpu.walk.tiling import ALONG


def forward_kernel(variant: WalkVariant) -> Callable[..., None]:
    """Return the function that computes one band of windows."""
    reduction, tile = cast(Reduction, variant.formula), variant.tile
    inline = inliner_for(tile.per_register)
    start_band, start_row, start_tile, position, next_in_row, next_row = band_steps(variant)

    @inline
    def empty_states() -> tuple[State, State]:
        return reduction.empty(tile.lanes), reduction.empty(tile.strip_lanes)

    def load_strip(job: Job, first: Sequence[Lanes], links: Links) -> State:
        shape = job.grid.cell_shape
        sources = [
            load(array, dtype.stored, math.prod(shape), offset_of(shape, first), tile.strip_lanes)
            for array, dtype in zip(
                (job.arrays.x, job.arrays.mask), reduction.dtypes.sources, strict=False
            )
        ]
        return reduction.lift_sources(sources, links, job.parameter)

    @inline
    def add_row(job: Job, spot: Spot, strip: State, runs: tuple[Run, ...], steps: Any) -> State:
        layer, row, column = map(follow, runs, steps)
        first = spot.plane, layer.cell, row.cell, column.cell, spot.channel
        cells = load_strip(job, first, [(job.grid.depth, layer), (job.grid.height, row)])
        return reduction.append(strip, cells, job.parameter)

    @inline
    def needs_trimming(job: Job, columns: Run, step: Lanes) -> Lanes:
        return meets_an_end(variant, follow(columns, step).cell, job.grid.width.cells)

    @inline
    def trimmed(job: Job, strip: State, columns: Run, step: Lanes) -> State:
        """Drop the lanes beyond the row's ends, which have read its neighbours."""
        inside = in_row(variant, follow(columns, step).cell, job.grid.width.cells, strip[0].dtype)
        return choose(inside, strip, reduction.empty(tile.strip_lanes))

    @inline
    def add_strip(job: Job, state: State, strip: State, columns: Run, step: Lanes) -> State:
        terms = tile.terms(reduction, state, strip, job.grid.width, follow(columns, step))
        return reduce(partial(reduction.combine, parameter=job.parameter), terms)

    @inline
    def review(job: Job, spot: Spot, kept: State, state: State) -> tuple[Job, State, Lanes]:
        """Return the tile's state, and whether to walk it again with the job that is returned."""
        if not isinstance(reduction, RescaledL2):
            return job, state, np.False_
        width, columns = windows_at(variant, job.grid, spot[1:4], tile.positions)[2]
        wanted = (columns < width.windows) & (tile.rounds[0].lane >= 0)
        kept, scale = reduction.review(kept, state, wanted, job.parameter)
        return job._replace(parameter=scale), kept, scale != 1

    @inline
    def store_tile(job: Job, spot: Spot, state: State) -> None:
        windows = windows_at(variant, job.grid, spot[1:4], tile.positions)
        results = reduction.finish(state, windows, job.parameter)
        for array, values in zip(job.arrays[1:], results, strict=False):
            store(array, job.stop, offset_of(job.grid.window_shape, spot), values)

    def strip_starts(job: Job, spot: Spot) -> Iterator[tuple[Lanes, ...]]:
        """Yield the first cell of each strip of a footprint, and whether its row exists."""
        grid = job.grid
        for shifts in variant.strip_shifts(ALONG):
            layer, row, column = map(operator.add, first_cells(grid, spot), shifts)
            exists = is_within(layer, grid.depth.cells) & is_within(row, grid.height.cells)
            yield Spot(spot.plane, layer, row, column, spot.channel), exists

    @inline
    def meets_padding(job: Job, spot: Spot) -> Lanes:
        meets = np.False_
        for first, exists in strip_starts(job, spot):
            meets = meets | ~exists | meets_an_end(variant, first.column, job.grid.width.cells)
        return meets

    @inline
    def footprint_inside(job: Job, spot: Spot) -> State:
        strips = [load_strip(job, first, ()) for first, _ in strip_starts(job, spot)]
        return tile.over_footprint(reduction, strips)

    @inline
    def footprint_at_edge(job: Job, spot: Spot) -> State:
        width, strips, empty = job.grid.width.cells, [], reduction.empty(tile.strip_lanes)
        for first, inside in strip_starts(job, spot):
            if tile.span == 1:
                inside = inside & is_within(first.column, width)
            inside = inside & in_row(variant, first.column, width, empty[0].dtype)
            strips.append(choose(inside, load_strip(job, first, ()), empty))
        return tile.over_footprint(reduction, strips)

    @part_of_kernel
    def reduce_footprint(job: Job, spot: Spot, runs: tuple[Run, ...], turns: Any) -> State:
        """Load every strip, be it in the padding or not, and reduce them all at once."""
        if meets_padding(job, spot):
            return footprint_at_edge(job, spot)
        return footprint_inside(job, spot)

    @part_of_kernel
    def reduce_box(job: Job, spot: Spot, runs: tuple[Run, ...], turns: Any) -> State:
        """Reduce a tile's rows into one strip of registers, then reduce along the strip."""
        layers, rows, columns = runs
        state, empty_strip = empty_states()
        for column in range(turns[2]):
            if column < columns.steps:
                strip = empty_strip
                for layer in range(turns[0]):
                    for row in range(turns[1]):
                        if layer < layers.steps and row < rows.steps:
                            strip = add_row(job, spot, strip, runs, (layer, row, column))
                if needs_trimming(job, columns, column):
                    strip = trimmed(job, strip, columns, column)
                state = add_strip(job, state, strip, columns, column)
        return state

    reduce_tile = reduce_footprint if tile.footprint else reduce_box

    def forward(packet: Any, band: int, first: int, last: int) -> None:
        """Compute the tiles from `first` up to `last`, row by row."""
        job, spot = start_band(packet, first, last)
        while position(job, spot) < job.stop:
            layers, rows, row_end = start_row(job, spot)
            while position(job, spot) < row_end:
                spot, runs, turns = start_tile(job, spot, layers, rows)
                state, again = empty_states()[0], True
                while again:
                    fresh = reduce_tile(job, spot, runs, turns)
                    job, state, again = review(job, spot, state, fresh)
                store_tile(job, spot, state)
                spot = next_in_row(job, spot)
            spot = next_row(job, spot)

    return forward
