"""Chooses the shape of a GPU tile.

A thread computes a tile of a few rows in one column, so neighbouring threads
touch neighbouring memory, each has many loads in flight, and the rows that
windows share are loaded once.
"""

from __future__ import annotations

import math
from dataclasses import replace

from numbapool._tile import Tile
from numbapool._variant import Task, fold_of
from numbapool.cuda.memory import WIDEST_ACCESS

#: The axis that tiles run along, among the five.
ALONG = 2
#: The lanes that a thread should load or store, and the most that it has registers for.
_WANTED_LANES, _MOST_LANES = 13, 48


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
        if tile.most_lanes > _MOST_LANES:
            break
        chosen = tile
        if tile.most_lanes >= wanted and length > 1:
            break
    # On a short axis, rather lengthen or shorten the tiles than leave the last one nearly empty.
    tiles = max(1, round(rows / chosen.length))
    if chosen is single or tiles > 4:
        return chosen
    even = replace(chosen, length=math.ceil(rows / tiles / step) * step)
    return even if even.most_lanes <= _MOST_LANES else chosen
