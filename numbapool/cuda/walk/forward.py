"""The GPU's walk over windows, for every forward operation."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial, reduce
from typing import Any, cast

import numpy as np
from numba import cuda

from numbapool._formulas.base import Links, Reduction, State
from numbapool._geometry.grid import (
    Run,
    Spot,
    ceil_divide,
    first_cells,
    follow,
    is_within,
)
from numbapool._jit.lanes import Lanes
from numbapool._kernels.walk.variant import WalkVariant
from numbapool.cuda.runtime import rescue
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cuda.runtime.memory import load, store
from numbapool.cuda.walk.groups import in_order
from numbapool.cuda.walk.lifting import lift
from numbapool.cuda.walk.strips import (
    Column,
    Job,
    column_of,
    strip_at,
    strips,
    tile_steps,
    unrolled_steps,
)
from numbapool.cuda.walk.tiling import ALONG


def _tile_runner(
    variant: WalkVariant, capability: Capability, second_try: bool
) -> Callable[..., bool]:
    """Return the part of a kernel that computes a thread's tiles."""
    formula, whole = cast(Reduction, variant.formula), variant.tile
    reduction, inline = rescue.first_try(formula) or formula, inliner_for(capability)
    # The second try takes half a tile at a time, so that it needs no more registers than the first.
    tile = replace(whole, length=ceil_divide(whole.length, 2)) if second_try else whole
    variant, last_part = replace(variant, tile=tile), whole.length - tile.length
    open_job, find_tile, _ = map(inline, tile_steps(variant, whole))

    def lift_strip(job: Job, top: Spot, source: Column, exists: Lanes, links: Links) -> State:
        state = lift(replace(variant, formula=reduction), job, top, source, exists, links)
        return rescue.scaled_down(state) if second_try else state

    def shifted(job: Job, spot: Spot, terms: list[State]) -> list[State]:
        columns = variant.baked.width.taps
        rows = (terms[at : at + columns] for at in range(0, len(terms), columns))
        return [term for row in rows for term in tile.shifted(in_order(tile, job, spot, row))]

    @inline
    def start_tile() -> tuple[State, State]:
        return reduction.empty(tile.lanes), reduction.empty(tile.strip_lanes)

    @inline
    def add_columns(job: Job, spot: Spot, strip: State, runs: tuple[Run, ...], turn: Any) -> State:
        grid = job.grid
        terms, (layers, columns) = [], unrolled_steps(variant)
        for (layer, row, column), source, exists in strips(variant, job, spot, runs, turn):
            top = Spot(spot.plane, layer.cell, row.cell, column.cell, spot.channel)
            links = [(grid.depth, layer), (grid.width, column)]
            terms.append(lift_strip(job, top, source, exists, links))
        terms = shifted(job, spot, terms) if tile.sideways else terms
        terms = terms if layers and columns else [strip, *terms]
        return reduce(partial(reduction.add_cell, parameter=job.parameter), terms)

    @inline
    def add_strip(job: Job, state: State, strip: State, rows: Run, step: Lanes) -> State:
        # Later rows come later in memory, unless a strip holds several layers.
        merge = reduction.append if variant.baked.depth.taps == 1 else reduction.combine
        terms = tile.terms(reduction, state, strip, job.grid.height, follow(rows, step))
        return reduce(partial(merge, parameter=job.parameter), terms)

    @inline
    def store_tile(job: Job, spot: Spot, state: State) -> Lanes:
        """Also tell whether the tile needs a second try."""
        windows = job.grid.along((spot.layer, spot.row + tile.positions, spot.column))
        target = column_of(job.grid.window_shape, spot, tile.length)
        if second_try:
            zero = formula.result.stored.type(0)
            first = load(job.arrays.y, *target, tile.channels, zero, changes=True)
            second = formula.finish(rescue.after_overflow(state), windows, job.parameter)
            results: State = (rescue.rescued(formula, first, *second),)
        else:
            results = reduction.finish(state, windows, job.parameter)
        for array, values in zip(job.arrays[1:], results, strict=False):
            store(array, *target, tile.channels, values)
        return np.False_ if reduction is formula else rescue.overflowed(state)

    @inline
    def reduce_footprint(job: Job, spot: Spot, runs: tuple[Run, ...], turns: Any) -> State:
        """Load every strip that is not in the padding, and reduce them all at once."""
        grid, terms, (layer, row, column) = job.grid, [], first_cells(job.grid, spot)
        for deep, down, across in variant.strip_shifts(ALONG):
            exists = is_within(layer + deep, grid.depth.cells)
            exists = exists & is_within(column + across, grid.width.cells)
            top = Spot(spot.plane, layer, row + down, column, spot.channel)
            source = strip_at(variant, job, top, (0, deep, 0, across), exists)
            first = Spot(spot.plane, layer + deep, row + down, column + across, spot.channel)
            terms.append(lift_strip(job, first, source, exists, ()))
        terms = shifted(job, spot, terms) if tile.sideways else terms
        return tile.over_footprint(reduction, terms, job.parameter)

    @part_of_kernel
    def reduce_box(job: Job, spot: Spot, runs: tuple[Run, ...], turns: Any) -> State:
        """Reduce a tile's columns into one strip of registers, then reduce along the strip."""
        (layers, rows, columns), (state, empty_strip) = turns, start_tile()
        for row in range(rows):
            strip = empty_strip
            for layer in range(layers):
                for column in range(columns):
                    strip = add_columns(job, spot, strip, runs, (layer, row, column))
            state = add_strip(job, state, strip, runs[1], row)
        return state

    reduce_tile = reduce_footprint if tile.footprint else reduce_box

    @part_of_kernel
    def run_tiles(addresses: Any, tiles: int, parameter: float, numbers: Any) -> bool:
        """Stride over the tiles with the whole grid. Tell whether any needs a second try."""
        job, again = open_job(addresses, parameter, numbers), False
        number = cuda.grid(1)
        while number < tiles:
            spot, runs, turns = find_tile(job, number)
            again |= store_tile(job, spot, reduce_tile(job, spot, runs, turns))
            number += cuda.gridsize(1)
        return again

    @part_of_kernel
    def run_halves(addresses: Any, tiles: int, parameter: float, numbers: Any) -> bool:
        """Do the same tiles again."""
        job, number = open_job(addresses, parameter, numbers), cuda.grid(1)
        while number < tiles:
            skipped = 0
            while skipped <= last_part:
                spot, runs, turns = find_tile(job, number, skipped)
                store_tile(job, spot, reduce_tile(job, spot, runs, turns))
                skipped += last_part or 1
            number += cuda.gridsize(1)
        return False

    return run_halves if second_try else run_tiles


def forward_kernel(variant: WalkVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes every window."""
    run_tiles = _tile_runner(variant, capability, second_try=False)

    def forward(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        run_tiles(addresses, tiles, parameter, numbers)

    if not rescue.first_try(cast(Reduction, variant.formula)):
        return forward
    run_again = _tile_runner(variant, capability, second_try=True)

    def forward_in_range(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        if run_tiles(addresses, tiles, parameter, numbers):
            run_again(addresses, tiles, parameter, numbers)

    return forward_in_range
