"""The CPU's walk over windows, for every forward operation."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from numbapool._formulas.base import Links, Reduction, State, choose
from numbapool._geometry.grid import Run, Spot, first_cells, follow, is_within, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.borders import element_at, shown, with_cval
from numbapool._kernels.walk.tile import Tile
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import store
from numbapool.cpu.walk import edges
from numbapool.cpu.walk.bands import (
    Job,
    band_steps,
    in_row,
    meets_an_end,
    windows_at,
)
from numbapool.cpu.walk.formulas import RescaledL2
from numbapool.cpu.walk.tiling import ALONG


def forward_kernel(variant: WalkVariant) -> Callable[..., None]:
    """Return the function that computes one band of windows."""
    reduction, tile = cast(Reduction, variant.formula), variant.tile
    inline = inliner_for(tile.per_register)
    after_row = tile.row and tile.strip_positions == tile.row.cells
    start_band, start_row, start_tile, position, next_in_row, next_row = band_steps(variant)

    @inline
    def empty_state() -> State:
        return reduction.empty(tile.lanes)

    def load_strip(job: Job, first: Spot, links: Links, tile: Tile, at_edge: bool = True) -> State:
        """Lanes that are yet to be patched hold anything.

        Only a strip `at_edge` may lie in a border.
        """
        dtypes = [one.stored for one in reduction.dtypes.sources]
        spot, cval = shown(variant, job, first, edges.mapped_axes(tile) * at_edge)
        arrays = (job.arrays.x, job.arrays.mask)[: len(dtypes)], dtypes
        where = job.extras.pitches.size, element_at(job, spot), tile.strip_lanes
        ahead = edges.prefetch_distance(variant, job, at_edge)
        sources = load_sources(variant, job.extras.broadcast, *arrays, *where, ahead=ahead)
        if tile.row:
            sources = with_cval(reduction, job.extras.cval, sources, after_row)
        sources = with_cval(reduction, job.extras.cval * at_edge, sources, cval)
        return reduction.lift_sources(sources, links, job.parameter)

    def row_adder(tile: Tile, at_edge: bool = True) -> Callable[..., State]:
        """Return the part of the kernel that reduces the strips of a tile at some column."""

        @inline
        def start_strip() -> State:
            return reduction.empty(tile.strip_lanes)

        @inline
        def add_row(job: Job, spot: Spot, strip: State, runs: Any, steps: Any, at: Lanes) -> State:
            layer, row = map(follow, runs, steps)
            first = Spot(spot.plane, layer.cell, row.cell, at, spot.channel)
            links = [(job.grid.depth, layer), (job.grid.height, row)]
            cells = load_strip(job, first, links, tile, at_edge)
            return reduction.append(strip, cells, job.parameter)

        @part_of_kernel
        def add_rows(job: Job, spot: Spot, runs: tuple[Run, ...], turns: Any, at: Lanes) -> State:
            strip = start_strip()
            for layer in range(turns[0]):
                for row in range(turns[1]):
                    if layer < runs[0].steps and row < runs[1].steps:
                        strip = add_row(job, spot, strip, runs, (layer, row), at)
            return strip

        return add_rows

    patches = edges.needs_patches(variant)
    # Numba compiles even a call that is never reached, so one that is not needed is empty.
    add_rows = row_adder(tile, at_edge=False)
    add_pixels: Callable[..., Any] = row_adder(tile.pixel) if patches else inline(lambda *_: None)
    add_edge_rows: Callable[..., Any] = (
        row_adder(tile)
        if any(map(variant.has_border, range(edges.mapped_axes(tile))))
        else inline(lambda *_: reduction.empty(tile.strip_lanes))
    )

    @inline
    def is_at_edge(job: Job, spot: Spot, column: Lanes) -> Lanes:
        return edges.meets_border(variant, job, spot, column, edges.mapped_axes(tile))

    @inline
    def first_column(columns: Run, step: Lanes) -> Lanes:
        return follow(columns, step).cell

    @inline
    def first_patch(job: Job, first: Lanes) -> edges.Patch:
        return edges.first_patch(variant, job, first)

    @inline
    def next_patch(job: Job, patch: edges.Patch) -> edges.Patch:
        return edges.next_patch(variant, job, patch)

    @inline
    def patch_strip(strip: State, first: Lanes, patch: edges.Patch, pixel: State) -> State:
        return edges.patched(variant, strip, first, patch, pixel)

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
    def meets_padding(job: Job, spot: Spot) -> tuple[Lanes, Lanes]:
        """Also return the column at which the strips start."""
        meets, width = np.False_, job.grid.width.cells
        for first, exists in strip_starts(job, spot):
            meets = meets | ~exists | meets_an_end(variant, first.column, width)
            meets = meets | edges.meets_border(variant, job, spot, first.column)
        return meets, first_cells(job.grid, spot)[2]

    @inline
    def load_strips(job: Job, spot: Spot) -> tuple[State, ...]:
        return tuple(
            load_strip(job, first, (), tile, False) for first, _ in strip_starts(job, spot)
        )

    @inline
    def load_edge_strips(job: Job, spot: Spot) -> tuple[State, ...]:
        return tuple(load_strip(job, first, (), tile) for first, _ in strip_starts(job, spot))

    @inline
    def patch_strips(job: Job, spot: Spot, strips: Any, patch: edges.Patch) -> tuple[State, ...]:
        if not patches:
            return strips  # type: ignore[no-any-return]
        kept = []
        for strip, (first, _) in zip(strips, strip_starts(job, spot), strict=True):
            pixel = load_strip(job, first._replace(column=patch.column), (), tile.pixel)
            kept.append(edges.patched(variant, strip, first.column, patch, pixel))
        return tuple(kept)

    @inline
    def trim_strips(job: Job, spot: Spot, strips: Any) -> tuple[State, ...]:
        width, kept, empty = job.grid.width.cells, [], reduction.empty(tile.strip_lanes)
        for strip, (first, inside) in zip(strips, strip_starts(job, spot), strict=True):
            if tile.span == 1:
                inside = inside & is_within(first.column, width)
            inside = inside & in_row(variant, first.column, width, empty[0].dtype)
            kept.append(choose(inside, strip, empty))
        return tuple(kept)

    @inline
    def over_footprint(job: Job, strips: Any) -> State:
        return tile.over_footprint(reduction, strips, job.parameter)

    @part_of_kernel
    def reduce_footprint(job: Job, spot: Spot, runs: tuple[Run, ...], turns: Any) -> State:
        """Load every strip, be it in the padding or not, and reduce them all at once."""
        meets, first = meets_padding(job, spot)
        if not meets:
            return over_footprint(job, load_strips(job, spot))
        strips, patch = load_edge_strips(job, spot), first_patch(job, first)
        while patch.column < patch.stop:
            strips, patch = patch_strips(job, spot, strips, patch), next_patch(job, patch)
        return over_footprint(job, trim_strips(job, spot, strips))

    @part_of_kernel
    def reduce_box(job: Job, spot: Spot, runs: tuple[Run, ...], turns: Any) -> State:
        """Reduce a tile's rows into one strip of registers, then reduce along the strip."""
        state, columns = empty_state(), runs[2]
        for step in range(turns[2]):
            if step < columns.steps:
                first = first_column(columns, step)
                if is_at_edge(job, spot, first):
                    strip = add_edge_rows(job, spot, runs, turns, first)
                else:
                    strip = add_rows(job, spot, runs, turns, first)
                patch = first_patch(job, first)
                while patch.column < patch.stop:
                    pixel = add_pixels(job, spot, runs, turns, patch.column)
                    strip, patch = patch_strip(strip, first, patch, pixel), next_patch(job, patch)
                if needs_trimming(job, columns, step):
                    strip = trimmed(job, strip, columns, step)
                state = add_strip(job, state, strip, columns, step)
        return state

    reduce_tile = reduce_footprint if tile.footprint else reduce_box

    def forward(packet: Any, band: int, first: int, last: int) -> None:
        """Compute the tiles from `first` up to `last`, row by row."""
        job, spot = start_band(packet, first, last)
        while position(job, spot) < job.stop:
            layers, rows, row_end = start_row(job, spot)
            while position(job, spot) < row_end:
                spot, runs, turns = start_tile(job, spot, layers, rows)
                state, again = empty_state(), True
                while again:
                    fresh = reduce_tile(job, spot, runs, turns)
                    job, state, again = review(job, spot, state, fresh)
                store_tile(job, spot, state)
                spot = next_in_row(job, spot)
            spot = next_row(job, spot)

    return forward
