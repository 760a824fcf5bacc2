"""Chooses the shape of a GPU tile.

A thread computes a tile of a few rows in one column, so neighbouring threads
touch neighbouring memory, each has many loads in flight, and the rows that
windows share are loaded once.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from numbapool._formulas.base import Reduction
from numbapool._geometry.border import no_border
from numbapool._geometry.grid import Grid, idle_axis
from numbapool._kernels.slabs.task import OVERLAP_FROM
from numbapool._kernels.task import Task
from numbapool._kernels.walk.tile import Sideways, Tile
from numbapool._kernels.walk.variant import foldable
from numbapool.cuda.runtime.driver import WARP
from numbapool.cuda.runtime.memory import WIDEST_ACCESS

#: The axis that tiles run along, among the five.
ALONG = 2
#: The lanes that a thread should load or store, and the most that it has registers for.
_WANTED_LANES, _MOST_LANES = 13, 48
#: The most rows in a tile, for formulas whose states take many registers. It has one channel.
_DEAR_ROWS = 4
#: Finding a tile's copies costs the same for any length, so it gets this many times the lanes.
_WITH_COPIES = 2.4
#: The second is for formulas that take many registers to lift a cell.
MOST_CHANNELS, _DEAR_CHANNELS = 8, 2
#: A strip should be this many times as long as the part of it that the next one loads again.
_HALOS = 3
#: Two windows of this many rows that share none would push each other's lines out of the cache.
_TALL_FROM = 8
#: The bytes in a row of a window above which slabs beat a walk sooner.
_LONG_ROW = 100


def felt_overlap(task: Task, overlaps: Sequence[float]) -> float:
    """Return the greatest overlap, which counts twice where a window's rows are long.

    A walk shares no merges between layers, which matters if they are dear.
    """
    if cast(Reduction, task.formula).merges_dearly:
        return max(*overlaps, math.prod(overlaps) / OVERLAP_FROM)
    row = task.grid.width.taps * task.formula.dtypes[0].size
    return max(overlaps) * (2 if task.grid.inner == 1 and row > _LONG_ROW else 1)


def upright(task: Task) -> Task:
    """Make a lone pooled axis the height, along which tiles run, if warps can go across it."""
    grid = task.grid
    # The planes of a lone axis are the rows.
    alone = grid.outer == grid.depth.cells == 1 and grid.depth.idle and grid.height.idle
    if not (alone and grid.inner >= WARP // 2):
        return task
    one, pitches = idle_axis(1), task.pitches._replace(plane=task.pitches.row, row=grid.inner)
    footprint = None if task.footprint is None else task.footprint.swapaxes(1, 2)
    borders = task.borders and (no_border(1), task.borders[2], no_border(1))
    turned = Grid(grid.height.cells, one, grid.width, one, grid.inner)
    return replace(task, grid=turned, footprint=footprint, borders=borders, pitches=pitches)


def choose_tile(task: Task, aligned: bool, sideways: Sideways | None = None) -> Tile:
    """Return the tile for a task. `aligned` says that its arrays allow the widest accesses."""
    if not task.worth_specialising:
        return Tile(task.backward, 1, 1)
    widest = min(MOST_CHANNELS, WIDEST_ACCESS // task.formula.dtypes[0].size)
    if isinstance(task.formula, Reduction) and task.formula.lifts_dearly:
        widest = min(widest, _DEAR_CHANNELS)
    dear = isinstance(task.formula, Reduction) and task.formula.merges_dearly
    channels = math.gcd(task.grid.inner, widest) if aligned and not dear else 1
    height, rows = task.grid.height, task.result_shape[ALONG]
    fold = foldable(task, height)
    step = height.stride if fold and task.backward else 1
    single = Tile(task.backward, 1, channels, sideways=sideways)
    if not fold and height.stride > 1:
        return single
    tall = not task.backward and _TALL_FROM <= height.taps <= height.stride
    # A gradient that reads the input holds it in registers too.
    wanted = _WANTED_LANES // 2 + 1 if task.backward and task.formula.dtypes.x else _WANTED_LANES
    if task.backward and task.borders:
        wanted = round(wanted * _WITH_COPIES)
    if fold and not task.backward:
        wanted = max(wanted, _HALOS * (height.taps - height.stride))
    wanted, chosen = _MOST_LANES if sideways else wanted, single
    for length in range(step, rows + step, step):
        tile = replace(single, length=length, fold=fold)
        if tile.most_lanes > _MOST_LANES or (dear and length > _DEAR_ROWS):
            break
        chosen = tile
        if tall or (tile.most_lanes >= wanted and length > 1):
            break
    # On a short axis, rather lengthen or shorten the tiles than leave the last one nearly empty.
    tiles = max(1, round(rows / chosen.length))
    if chosen is single or tiles > 4:
        return chosen
    even = replace(chosen, length=math.ceil(rows / tiles / step) * step)
    return even if even.most_lanes <= _MOST_LANES else chosen
