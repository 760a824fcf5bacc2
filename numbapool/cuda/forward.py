"""The GPU's walk over windows, for every forward operation."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, reduce
from typing import Any, cast

from numba import cuda

from numbapool._formulas.base import Reduction, State
from numbapool._grid import Run, Spot, follow
from numbapool._lanes import Lanes
from numbapool._variant import Variant
from numbapool.cuda.driver import Capability
from numbapool.cuda.instructions import inliner_for
from numbapool.cuda.memory import load, store
from numbapool.cuda.strips import Job, column_of, strips, tile_steps, unrolled_steps


def forward_kernel(variant: Variant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes every window."""
    reduction, tile = cast(Reduction, variant.formula), variant.tile
    inline = inliner_for(capability)
    open_job, find_tile = map(inline, tile_steps(variant))

    @inline
    def start_tile() -> tuple[State, State]:
        return reduction.empty(tile.lanes), reduction.empty(tile.strip_lanes)

    @inline
    def add_columns(job: Job, spot: Spot, strip: State, runs: tuple[Run, ...], turn: Any) -> State:
        grid = job.grid
        terms, (layers, columns) = [], unrolled_steps(variant)
        for (layer, _, column), source in strips(variant, job, spot, runs, turn):
            cells = load(job.arrays.x, *source, tile.channels, reduction.neutral)
            terms.append(
                reduction.lift(cells, [(grid.depth, layer), (grid.width, column)], job.parameter)
            )
        if tile.sideways and columns:
            rows = (terms[at : at + columns] for at in range(0, len(terms), columns))
            terms = [term for row in rows for term in tile.shifted(row)]
        terms = terms if layers and columns else [strip, *terms]
        return reduce(partial(reduction.append, parameter=job.parameter), terms)

    @inline
    def add_strip(job: Job, state: State, strip: State, rows: Run, step: Lanes) -> State:
        # Later rows come later in memory, unless a strip holds several layers.
        merge = reduction.append if variant.baked.depth.taps == 1 else reduction.combine
        terms = tile.terms(reduction, state, strip, job.grid.height, follow(rows, step))
        return reduce(partial(merge, parameter=job.parameter), terms)

    @inline
    def store_tile(job: Job, spot: Spot, state: State) -> None:
        positions = spot.layer, spot.row + tile.positions, spot.column
        results = reduction.finish(state, job.grid.along(positions), job.parameter)
        for array, values in zip(job.arrays[1:], results, strict=False):
            store(
                array, *column_of(job.grid.window_shape, spot, tile.length), tile.channels, values
            )

    def forward(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        """Reduce a tile's columns into one strip of registers, then reduce along the strip."""
        job = open_job(addresses, parameter, numbers)
        number = cuda.grid(1)
        while number < tiles:
            spot, runs, (layers, rows, columns) = find_tile(job, number)
            state, empty_strip = start_tile()
            for row in range(rows):
                strip = empty_strip
                for layer in range(layers):
                    for column in range(columns):
                        strip = add_columns(job, spot, strip, runs, (layer, row, column))
                state = add_strip(job, state, strip, runs[1], row)
            store_tile(job, spot, state)
            number += cuda.gridsize(1)

    return forward
