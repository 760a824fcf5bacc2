"""The CPU's walk over windows, for every forward operation."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterator
from functools import partial, reduce
from typing import Any, cast

import numpy as np

from numbapool._formulas.base import Links, Reduction, State, choose
from numbapool._geometry.grid import Run, Spot, first_cells, follow, is_within, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.borders import shown, source_shape, with_cval
from numbapool._kernels.walk.tile import Tile
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import PREFETCH_DISTANCE, store
from numbapool.cpu.walk.bands import (
    Job,
    ahead_of_edge,
    band_steps,
    in_row,
    meets_an_end,
    position_dtype,
    windows_at,
)
from numbapool.cpu.walk.formulas import RescaledL2
from numbapool.cpu.walk.tiling import ALONG


def _mapped_axes(tile: Tile) -> int:
    """Count the first axes, along which a whole strip is in the border or is not."""
    return 3 if tile.span == 1 else 2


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
        """Lanes of a longer strip that repeat cells of the row hold anything.

        Only a strip `at_edge` may lie in a border.
        """
        shape, dtypes = source_shape(job), [one.stored for one in reduction.dtypes.sources]
        spot, cval = shown(variant, job, first, _mapped_axes(tile) * at_edge)
        arrays = (job.arrays.x, job.arrays.mask)[: len(dtypes)], dtypes
        where = math.prod(shape), offset_of(shape, spot), tile.strip_lanes
        ahead = ahead_of_edge(variant, job) if at_edge else PREFETCH_DISTANCE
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

    # Where a strip leaves the row, the pixels of the border are put into it one by one.
    patches = variant.has_border(2) and tile.span > 1
    # Numba compiles even a call that is never reached, so one that is not needed is empty.
    add_rows = row_adder(tile, at_edge=False)
    add_pixels: Callable[..., Any] = row_adder(tile.pixel) if patches else inline(lambda *_: None)
    add_edge_rows: Callable[..., Any] = (
        row_adder(tile)
        if any(map(variant.has_border, range(_mapped_axes(tile))))
        else inline(lambda *_: reduction.empty(tile.strip_lanes))
    )

    def meets_border(job: Job, spot: Spot, column: Lanes, axes: int = 3) -> Lanes:
        """Tell whether a tile's strips at some column reach a border of the first few `axes`."""
        extents = [(axis.taps - 1) * axis.dilation + 1 for axis in job.grid.axes[:2]]
        firsts, meets = (*first_cells(job.grid, spot)[:2], column), np.False_
        for at, (first, extent) in enumerate(zip(firsts, (*extents, tile.span), strict=True)):
            if at < axes and variant.has_border(at):
                border = job.extras.borders[at]
                meets = (
                    meets
                    | (first < border.before)
                    | (first + extent > border.before + border.cells)
                )
        return meets

    @inline
    def is_at_edge(job: Job, spot: Spot, column: Lanes) -> Lanes:
        return meets_border(job, spot, column, _mapped_axes(tile))

    @inline
    def first_column(columns: Run, step: Lanes) -> Lanes:
        return follow(columns, step).cell

    def in_border(job: Job, column: Lanes) -> Lanes:
        """Return the first column from some one on that is not among the row's cells."""
        before, cells = job.extras.borders[2].before, job.extras.borders[2].cells
        return np.where(is_within(column - before, cells), before + cells, column)

    @inline
    def find_patches(job: Job, first: Lanes) -> tuple[Lanes, Lanes]:
        """Return the first column of the border in a strip, and where the strip's data end."""
        if not patches:
            return np.int64(0), np.int64(0)
        stop = np.minimum(first + tile.span, job.grid.width.cells)
        return in_border(job, np.maximum(first, 0)), stop

    @inline
    def next_patch(job: Job, column: Lanes) -> Lanes:
        return in_border(job, column + 1) if patches else column

    def patched(strip: State, pixel: State, position: Lanes) -> State:
        if not patches:
            return strip
        unsigned, lanes = position_dtype(variant, strip[0].dtype), np.arange(tile.strip_lanes)
        here = tile.strip_positions.astype(unsigned) == position.astype(unsigned)
        return choose(here, tuple(part[lanes % tile.channels] for part in pixel), strip)

    patch_strip = inline(patched)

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
            meets = meets | meets_border(job, spot, first.column)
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
    def patch_strips(job: Job, spot: Spot, strips: Any, column: Lanes) -> tuple[State, ...]:
        if not patches:
            return strips  # type: ignore[no-any-return]
        return tuple(
            patched(
                strip,
                load_strip(job, first._replace(column=column), (), tile.pixel),
                column - first.column,
            )
            for strip, (first, _) in zip(strips, strip_starts(job, spot), strict=True)
        )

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
        strips, (column, stop) = load_edge_strips(job, spot), find_patches(job, first)
        while column < stop:
            strips, column = patch_strips(job, spot, strips, column), next_patch(job, column)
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
                column, stop = find_patches(job, first)
                while column < stop:
                    pixel = add_pixels(job, spot, runs, turns, column)
                    strip = patch_strip(strip, pixel, column - first)
                    column = next_patch(job, column)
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
