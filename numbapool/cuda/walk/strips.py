"""How a GPU thread finds its tile, and the strips that the tile reads."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from numbapool._geometry.grid import (
    Grid,
    Link,
    Run,
    Spot,
    follow,
    is_within,
    position_of,
    tap_of,
)
from numbapool._geometry.pitches import Pitches
from numbapool._jit.lanes import Lanes
from numbapool._kernels.trees import bind
from numbapool._kernels.walk.borders import shown, source_shape
from numbapool._kernels.walk.tile import Tile
from numbapool._kernels.walk.variant import Extras, WalkVariant
from numbapool.cuda.runtime.memory import gather
from numbapool.cuda.walk.tiling import ALONG

#: The most lanes that one turn of a kernel's loops loads.
_MOST_UNROLLED = 160


class Job(NamedTuple):
    """A kernel's arguments."""

    arrays: Any
    parameter: Lanes
    grid: Grid
    extras: Extras
    #: From `WalkVariant.tables`.
    tables: tuple[Any, ...]


class Column(NamedTuple):
    """The flat position of each of some rows, and whether it may be touched."""

    starts: list[Lanes]
    inside: list[Lanes]


def column_of(
    shape: tuple[Lanes, ...],
    top: Any,
    rows: int,
    aside: Any = (),
    wanted: Lanes = True,
    pitches: Pitches | None = None,
) -> Column:
    """Describe `rows` rows from the spot `top` down, by default in a dense array.

    `aside` moves the column. Added last, it becomes a constant in the load instruction if it can.
    """
    wide, pitches = np.int64(0), pitches or Pitches.dense(shape)
    start, moved = wide + pitches.element(top, shape[4]), wide + pitches.step(aside, shape[4])
    pitch = wide + pitches.row
    limit = np.where(wanted, shape[ALONG], 0)  # No row is within a length of 0.
    inside = [is_within(top[ALONG] + row, limit) for row in range(rows)]
    return Column([start + row * pitch + moved for row in range(rows)], inside)


def strip_at(variant: WalkVariant, job: Job, top: Spot, aside: Any, wanted: Lanes) -> Column:
    """Describe a strip of what a kernel reads. In a border that repeats cells, it is of no use."""
    shape = job.grid.window_shape if variant.tile.backward else job.grid.cell_shape
    if variant.pads_with_cval:
        shape, top = source_shape(job), shown(variant, job, top, axes=0)[0]
        for at in 1, 3:
            if variant.has_border(at - 1):
                wanted = wanted & is_within(top[at] + aside[at], shape[at])
    return column_of(shape, top, variant.tile.span, aside, wanted, job.extras.pitches)


def unrolled_steps(variant: WalkVariant) -> tuple[int | None, int | None]:
    """Return how many layers and columns one step takes at once, so that their loads overlap.

    None means one, in each turn of a loop.
    """
    layers = variant.most_steps(variant.baked.depth)
    columns = variant.most_steps(variant.baked.width)
    room = _MOST_UNROLLED // variant.tile.strip_lanes
    if columns is None or columns > room:
        return (1 if layers == 1 else None), None
    return (layers if layers and layers * columns <= room else None), columns


def strips(
    variant: WalkVariant, job: Job, spot: Spot, runs: tuple[Run, ...], turn: Any
) -> Iterator[tuple[tuple[Link, Link, Link], Column, Lanes]]:
    """Yield the links and the memory of each strip that a turn reads, and whether it exists."""
    backward, (layers, rows, columns) = variant.tile.backward, runs

    def source(link: Link) -> Lanes:
        return link.window if backward else link.cell

    top = Spot._make([spot.plane, *map(source, map(follow, runs, turn)), spot.channel])
    for layer, column in np.ndindex(*(count or 1 for count in unrolled_steps(variant))):
        down = (turn[0] + layer).astype(variant.index)
        across = (turn[2] + column).astype(variant.index)
        aside = 0, layer * source(layers.step), 0, column * source(columns.step)
        exists = (down < layers.steps) & (across < columns.steps)
        links = follow(layers, down), follow(rows, turn[1]), follow(columns, across)
        if variant.tile.sideways:
            exists = exists & (links[2].cell >= 0) & (links[2].cell < job.grid.width.cells)
        if variant.reads_footprint:
            exists = gather(job.tables[0], np.dtype(np.uint8), tap_of(job.grid, links), exists) != 0
        yield links, strip_at(variant, job, top, aside, exists), exists


def tile_steps(variant: WalkVariant, whole: Tile | None = None) -> tuple[Callable[..., Any], ...]:
    """Return the steps that take a kernel from its arguments to a tile and what it reads.

    The variant's tile may be a part of a `whole` one, of which it skips some rows.
    """
    tile, (fixed_layers, fixed_columns) = variant.tile, unrolled_steps(variant)
    whole = whole or tile

    def open_job(addresses: Any, parameter: Lanes, numbers: Any) -> Job:
        dtypes, baked = variant.formula.dtypes, (variant.baked, variant.extras)
        arrays, tables = type(dtypes)(*addresses[: len(dtypes)]), addresses[len(dtypes) :]
        return Job(arrays, parameter, *bind(baked, numbers, variant.index), tuple(tables))

    def find_tile(job: Job, number: Lanes, skipped: Lanes = 0) -> tuple[Any, ...]:
        """Return a tile's first spot, and what `find_runs` does."""
        counts = whole.counts(
            job.grid.cell_shape if tile.backward else job.grid.window_shape, ALONG
        )
        plane, layer, row, column, chunk = position_of(counts, number.astype(variant.index))
        row = (row * whole.length + skipped).astype(variant.index)
        spot = Spot(plane, layer, row, column, chunk * tile.channels)
        return spot, *find_runs(job, spot)

    def find_runs(job: Job, spot: Spot) -> tuple[tuple[Run, ...], tuple[Lanes, ...]]:
        """Return a tile's run along each axis, and the turns of each loop."""
        grid, layer, column = job.grid, spot.layer, spot.column
        # Shifts count on every column being in its place, so then those in the padding stay.
        width = grid.width._replace(overhangs=np.False_) if tile.sideways else grid.width
        layers, columns = tile.across(grid.depth, layer), tile.across(width, column)
        rows = tile.run(grid.height, spot.row)
        once = variant.index.type(1)
        # Whole warps may be in a layer that lies between a gradient's windows.
        skips = tile.backward and (variant.baked.depth.common or 1) > 1
        turns = (
            (np.minimum(layers.steps, once) if skips else once) if fixed_layers else layers.steps,
            rows.steps,
            once if fixed_columns else columns.steps,
        )
        return (layers, rows, columns), turns

    return open_job, find_tile, find_runs
