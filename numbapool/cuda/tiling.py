"""GPU tiles: their shape, and where each one lies.

A thread computes a tile of a few rows in one column, so neighbouring threads
touch neighbouring memory, each has many loads in flight, and the rows that
windows share are loaded once.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from numbapool._grid import Axis, Grid, Run, Spot, cells_under, offset_of, position_of, windows_over
from numbapool._lanes import Lanes
from numbapool._tile import Tile
from numbapool._variant import Task, Variant, fold_of
from numbapool.cuda.memory import WIDEST_ACCESS

#: The axis that tiles run along, among the five.
ALONG = 2
#: How many lanes a thread should load or store at once, and how many it has registers for.
_WANTED_LANES, _MOST_LANES = 12, 48


def choose_tile(task: Task, aligned: bool) -> Tile:
    """Return the tile for a task. `aligned` says that its arrays allow the widest accesses."""
    if not task.worth_specialising:
        return Tile(task.backward, 1, 1)
    widest = min(8, WIDEST_ACCESS // task.formula.elements[0].size)
    channels = math.gcd(task.grid.inner, widest) if aligned else 1
    height, rows = task.grid.height, task.result_shape[ALONG]
    fold = fold_of(height)
    step = height.stride if fold and task.backward else 1
    chosen = Tile(task.backward, 1, channels)
    for length in range(step, rows + step, step) if fold or height.stride == 1 else ():
        tile = Tile(task.backward, length, channels, fold)
        if max(tile.lanes, tile.strip_lanes) > _MOST_LANES:
            break
        chosen = tile
        if max(tile.lanes, tile.strip_lanes) >= _WANTED_LANES and length > 1:
            break
    return chosen


class Job(NamedTuple):
    """A kernel's arguments."""

    arrays: Any
    parameter: Lanes
    grid: Grid


def column_of(
    shape: tuple[Lanes, ...], top: Any, rows: int, runs: Any = (), steps: Any = ()
) -> tuple[list[Lanes], list[Lanes]]:
    """Return the flat positions of `rows` rows from the spot `top` down, and which of them exist.

    None does if `top` is some `steps` into `runs` that have ended.
    """
    wanted = reduce(
        operator.and_,
        (step.astype(run.steps.dtype) < run.steps for run, step in zip(runs, steps, strict=True)),
        True,
    )
    start, pitch = offset_of(shape, top), shape[3] * shape[4]
    # As unsigned numbers, rows above the array are beyond its end.
    unsigned = f"u{start.dtype.itemsize}"
    inside = [
        ((top[ALONG] + row).view(unsigned) < shape[ALONG].view(unsigned)) & wanted
        for row in range(rows)
    ]
    return [start + row * pitch for row in range(rows)], inside


def tile_steps(variant: Variant) -> tuple[Callable[..., Any], ...]:
    """Return the steps that take a kernel from its arguments to a tile and what it reads."""
    tile, baked = variant.tile, variant.baked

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
        return (
            spot,
            (layers, rows, columns),
            (variant.turns(layers, baked.depth), rows.steps, variant.turns(columns, baked.width)),
        )

    return open_job, find_tile
