"""GPU tiles: their shape, and where each one lies.

A thread computes a tile of a few rows in one column, so neighbouring threads
touch neighbouring memory, each has many loads in flight, and the rows that
windows share are loaded once.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numbapool._grid import (
    Grid,
    Link,
    Run,
    Spot,
    cells_under,
    follow,
    offset_of,
    position_of,
    windows_over,
)
from numbapool._lanes import Lanes
from numbapool._tile import Tile
from numbapool._variant import Task, Variant, fold_of
from numbapool.cuda.memory import WIDEST_ACCESS

#: The axis that tiles run along, among the five.
ALONG = 2
#: The lanes that a thread should load or store, and the most that it has registers for.
_WANTED_LANES, _MOST_LANES = 13, 48
#: The most lanes that one turn of a kernel's loops loads.
_MOST_UNROLLED = 160


def choose_tile(task: Task, aligned: bool) -> Tile:
    """Return the tile for a task. `aligned` says that its arrays allow the widest accesses."""
    if not task.worth_specialising:
        return Tile(task.backward, 1, 1)
    widest = min(8, WIDEST_ACCESS // task.formula.elements[0].size)
    channels = math.gcd(task.grid.inner, widest) if aligned else 1
    height, rows = task.grid.height, task.result_shape[ALONG]
    fold = fold_of(height)
    step = height.stride if fold and task.backward else 1
    single = Tile(task.backward, 1, channels)
    if not fold and height.stride > 1:
        return single
    # A gradient that reads the input holds it in registers too.
    wanted = _WANTED_LANES // 2 + 1 if task.backward and task.formula.elements.x else _WANTED_LANES
    chosen = single
    for length in range(step, rows + step, step):
        tile = Tile(task.backward, length, channels, fold)
        if max(tile.lanes, tile.strip_lanes) > _MOST_LANES:
            break
        chosen = tile
        if max(tile.lanes, tile.strip_lanes) >= wanted and length > 1:
            break
    # On a short axis, rather lengthen or shorten the tiles than leave the last one nearly empty.
    tiles = max(1, round(rows / chosen.length))
    even = replace(chosen, length=math.ceil(rows / tiles / step) * step)
    return (
        even
        if chosen is not single and tiles <= 4 and max(even.lanes, even.strip_lanes) <= _MOST_LANES
        else chosen
    )


class Job(NamedTuple):
    """A kernel's arguments."""

    arrays: Any
    parameter: Lanes
    grid: Grid


def column_of(
    shape: tuple[Lanes, ...], top: Any, rows: int, aside: Any = (), wanted: Lanes = True
) -> tuple[list[Lanes], list[Lanes]]:
    """Return the flat positions of `rows` rows from the spot `top` down, and which to touch.

    `aside` moves the column. Added last, it becomes a constant in the load instruction if it can.
    """
    start, pitch, moved = (
        np.int64(0) + one
        for one in (offset_of(shape, top), shape[3] * shape[4], offset_of(shape, aside))
    )
    # As unsigned numbers, rows above the array are beyond its end. None is below a limit of 0.
    unsigned = f"u{top[ALONG].dtype.itemsize}"
    limit = np.where(wanted, shape[ALONG], 0).view(unsigned)
    return [start + row * pitch + moved for row in range(rows)], [
        (top[ALONG] + row).view(unsigned) < limit for row in range(rows)
    ]


def unrolled_steps(variant: Variant) -> tuple[int | None, int | None]:
    """Return how many layers and columns one step takes at once, so that their loads overlap.

    None means one, in each turn of a loop.
    """
    layers, columns = (
        variant.most_steps(variant.baked.depth),
        variant.most_steps(variant.baked.width),
    )
    room = _MOST_UNROLLED // variant.tile.strip_lanes
    if columns is None or columns > room:
        return (1 if layers == 1 else None), None
    return (layers if layers and layers * columns <= room else None), columns


def strips(
    variant: Variant, job: Job, spot: Spot, runs: tuple[Run, ...], turn: Any
) -> Iterator[tuple[tuple[Link, Link, Link], tuple[list[Lanes], list[Lanes]]]]:
    """Yield the links and the `column_of` each strip that one turn of the loops reads."""
    backward, (layers, rows, columns) = variant.tile.backward, runs
    shape = job.grid.window_shape if backward else job.grid.cell_shape

    def source(link: Link) -> Lanes:
        return link.window if backward else link.cell

    top = spot.plane, *map(source, map(follow, runs, turn)), spot.channel
    for layer, column in np.ndindex(*(count or 1 for count in unrolled_steps(variant))):
        down, across = (
            (turn[0] + layer).astype(variant.index),
            (turn[2] + column).astype(variant.index),
        )
        aside = 0, layer * source(layers.step), 0, column * source(columns.step)
        exists = (down < layers.steps) & (across < columns.steps)
        links = follow(layers, down), follow(rows, turn[1]), follow(columns, across)
        yield links, column_of(shape, top, variant.tile.span, aside, exists)


def tile_steps(variant: Variant) -> tuple[Callable[..., Any], ...]:
    """Return the steps that take a kernel from its arguments to a tile and what it reads."""
    tile, (fixed_layers, fixed_columns) = variant.tile, unrolled_steps(variant)

    def open_job(addresses: Any, parameter: Lanes, numbers: Any) -> Job:
        return Job(
            type(variant.formula.elements)(*addresses),
            parameter,
            variant.bind(numbers, variant.index),
        )

    def find_tile(job: Job, number: Lanes) -> tuple[Spot, tuple[Run, ...], tuple[Lanes, ...]]:
        """Return a tile's first spot, its run along each axis, and the turns of each loop."""
        grid = job.grid
        counts = variant.tile_counts(grid.cell_shape if tile.backward else grid.window_shape, ALONG)
        plane, layer, row, column, chunk = position_of(counts, number.astype(variant.index))
        spot = Spot(plane, layer, row * tile.length, column, chunk * tile.channels)
        across = windows_over if tile.backward else cells_under
        layers, columns = across(grid.depth, layer), across(grid.width, column)
        rows = tile.run(grid.height, spot.row)
        once = variant.index.type(1)
        turns = (
            once if fixed_layers else layers.steps,
            rows.steps,
            once if fixed_columns else columns.steps,
        )
        return spot, (layers, rows, columns), turns

    return open_job, find_tile
