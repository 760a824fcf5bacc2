"""Chooses the shape of a CPU tile.

Tiles run along the width. With few channels, a register holds several whole
pixels; with many, a tile is part of one pixel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache

import numpy as np

from numbapool._base.dtypes import FLOAT32, FLOAT64
from numbapool._formulas.base import Formula, Reduction
from numbapool._formulas.extreme import Extreme
from numbapool._formulas.missing import SparseMean
from numbapool._jit.lanes import Lanes
from numbapool._kernels import task as tasks
from numbapool._kernels.slabs.task import OVERLAP_FROM
from numbapool._kernels.task import Task
from numbapool._kernels.walk.tile import Fold, Row, Tile
from numbapool._kernels.walk.variant import foldable
from numbapool.cpu.runtime.instructions import CACHE_LINE, REGISTER_BYTES, REGISTERS

#: The axis that tiles run along, among the five.
ALONG = 3
#: The share of the vector registers that a strip may fill; the rest hold constants and temporaries.
_STRIP_SHARE = 3 / 8
#: The most registers' worth of lanes in any tile.
_MOST_SPILLED = 16
#: Each length of a tile is a compile, and fitting one to the rows saves part of a tile in each. So
#: arrays of few rows share one, whatever their widths. This counts rows, in `SPECIALISE_FROM`s.
FITTED_FROM = 1 / 8
#: Each length and mode of a baked row is a compile, which saves some nanoseconds for each row. So
#: it takes more rows than a single image has, as those come in many widths.
BAKED_FROM = 2**15
#: The most bytes that such a row's states or sums may take. More would spill from the registers.
_BAKED_BYTES = REGISTERS * REGISTER_BYTES * 3 // 4
#: The most shares that one of its cells may get. Each is a shuffle of the whole row to compile.
_BAKED_SHARES = 16
#: Rows that are a multiple of these bytes apart share a set of the first-level cache.
_CACHE_WAY = 4096
#: The rows that fill a set's eight lines, with the result's row and what is asked for ahead.
_CROWDED_FROM = 6
#: The reads of each cell at which a walk takes as long as slabs, with registers of 32 bytes.
_LEVEL_READS = 16
#: The same for dear merges, whose states spill. With channels they count several times.
_LEVEL_MERGES = 12 if REGISTERS < 32 else 64
_WITH_CHANNELS = 4
#: The most cells in the box of a footprint over which narrow registers walk a max of float32.
_CHEAP_FOOTPRINT = 9


@lru_cache(maxsize=256)
def _lane_sizes(formula: Formula) -> tuple[int, ...]:
    """Return the bytes per lane of each array of lanes that a kernel keeps in registers."""
    if isinstance(formula, Reduction):
        return tuple(part.dtype.itemsize for part in formula.empty(1))
    return (formula.work.itemsize,) * (1 + (formula.dtypes.saved is not None))


def lanes_in_register(formula: Formula) -> int:
    """Return the lanes to a register. Sums wider than their terms take several for each load."""
    return int(REGISTER_BYTES // min(_lane_sizes(formula)[0], max(4, formula.dtypes[0].size)))


def registers_for(formula: Formula) -> int:
    """Return how many registers the states of that many lanes take."""
    return -(-lanes_in_register(formula) * sum(_lane_sizes(formula)) // REGISTER_BYTES)


def _baked_row(task: Task, fold: Fold, most_pixels: int) -> Row | None:
    """Return a row with its border, if it is short and worth a kernel of its own."""
    if not task.borders or math.prod(task.result_shape[:ALONG]) < BAKED_FROM:
        return None
    border, axis = task.borders[2], task.grid.width
    covered = (axis.windows - 1) * axis.stride + axis.extent
    fits = max(border.cells, axis.windows) <= most_pixels and border.is_near
    matters = border.exists and not (task.backward and border.constant)
    if not (fits and matters and covered <= border.before + border.cells + border.after):
        return None
    border, positions = border.in_numpy, np.arange(covered) - border.before
    shown: Lanes = np.where(
        border.holds_cval(positions), border.cells, border.near_source(positions)
    )
    row = Row(int(border.cells), tuple(shown.tolist()))
    if task.backward and np.bincount([link.cell for link in row.links(fold)]).max() > _BAKED_SHARES:
        return None
    return row


def _cost(tile: Tile) -> float:
    """Count a tile's registers, and two more for its scalar work."""
    return (tile.strip_lanes + tile.lanes) / tile.per_register + 2


@lru_cache(maxsize=256)
def _tiles_along(
    backward: bool, channels: int, fold: Fold | None, per_register: int, most_lanes: int
) -> tuple[Sequence[Tile], Tile]:
    """List the tiles of whole pixels that fit in some lanes. Also return the best for long rows."""
    step = fold.stride if fold and backward else 1
    tiles: list[Tile] = []
    for length in itertools.count(step, step):
        tile = Tile(backward, length, channels, fold, per_register)
        # The shortest tile may spill out of the registers: that still beats a lane at a time.
        if tile.most_lanes > (most_lanes if tiles else _MOST_SPILLED * per_register):
            break
        tiles.append(tile)
    pixel = Tile(backward, 1, channels, per_register=per_register)
    return tiles, min(tiles[::-1], key=lambda tile: _cost(tile) / tile.length, default=pixel)


def choose_tile(task: Task) -> Tile:
    """Return the tile that covers a task's rows with the least work."""
    if not task.worth_specialising:
        return Tile(task.backward, 1, 4, per_register=4)
    inner, axis, columns = task.grid.inner, task.grid.width, task.result_shape[ALONG]
    sizes, per_register = _lane_sizes(task.formula), lanes_in_register(task.formula)
    if isinstance(task.formula, SparseMean):  # Spilling its counts costs less than shorter tiles.
        sizes = sizes[:-1]
    share = _STRIP_SHARE / (1 if task.footprint is None or task.backward else 2)  # For its strips.
    most_lanes = per_register * max(
        2, int(share * REGISTERS * REGISTER_BYTES / sum(sizes) / per_register)
    )

    def cost(tile: Tile) -> tuple[float, int]:
        tiles = math.ceil(columns / tile.length) * math.ceil(inner / tile.channels)
        # Of equal tiles the longest wins, so that rows of similar lengths share a kernel.
        return tiles * _cost(tile), -tile.length

    if inner >= per_register:
        chunks = range(per_register, most_lanes + 1, per_register)
        return min(
            (Tile(task.backward, 1, chunk, per_register=per_register) for chunk in chunks), key=cost
        )
    fold = foldable(task, axis)
    pixel_bytes = inner * (sizes[0] if task.backward else sum(sizes))
    if fold and (row := _baked_row(task, fold, _BAKED_BYTES // pixel_bytes)):
        return Tile(task.backward, columns, inner, fold, per_register, whole=True, row=row)
    if not fold and axis.stride > 1:
        return Tile(task.backward, 1, inner, per_register=per_register)
    tiles, usual = _tiles_along(task.backward, inner, fold, per_register, most_lanes)
    if not tiles or math.prod(task.result_shape[:ALONG]) < FITTED_FROM * tasks.SPECIALISE_FROM:
        return usual
    best = min(tiles, key=cost)
    return replace(best, whole=best.length >= columns)


def felt_overlap(task: Task, overlaps: Sequence[float]) -> float:
    """Return the greatest overlap, or more where a walk reads each cell too many times.

    Windows share their reads only along the width, and not if a tile is one pixel. Nor does
    a max gain if its rows evict each other before narrow registers have read a whole line.
    """
    grid, formula = task.grid, task.formula
    # Slabs compare wide floats by rank, in one instruction. A walk also has to look for NaN.
    minds_nan = type(formula) is Extreme and formula.source in (FLOAT32, FLOAT64)
    pitch = grid.width.cells * grid.inner * formula.dtypes[0].size
    crowded = pitch % _CACHE_WAY == 0 and overlaps[1] >= _CROWDED_FROM
    evicts = crowded and minds_nan and REGISTER_BYTES < CACHE_LINE
    # Without padding, a short axis has far fewer windows than cells.
    layers, rows, columns = (
        overlap * min(1, axis.windows * axis.stride / axis.cells)
        for axis, overlap in grid.along(overlaps)
    )
    if grid.inner < lanes_in_register(formula) and not evicts:
        # One read serves a whole row of taps, while slabs copy a strided row pixel by pixel.
        columns = 1 / grid.width.stride
    dilation = max(axis.dilation for axis in grid.axes)  # It widens a slab's halo.
    reads = layers * rows * columns * (2 if minds_nan else 1) / dilation
    level = _LEVEL_READS * max(1, REGISTER_BYTES // 32)
    if isinstance(formula, Reduction) and formula.merges_dearly:
        merges = math.prod(overlaps) * (_WITH_CHANNELS if grid.inner > 1 else 1)
        reads = max(reads, level * merges / _LEVEL_MERGES)
    return max(*overlaps, OVERLAP_FROM * reads / level)


def footprint_is_dear(task: Task) -> bool:
    """Tell whether slabs beat a walk that has a footprint baked in, as it has to look for NaN."""
    formula, narrow = task.formula, REGISTER_BYTES < CACHE_LINE
    is_large = task.footprint is not None and task.footprint.size > _CHEAP_FOOTPRINT
    return narrow and is_large and type(formula) is Extreme and formula.source is FLOAT32


def gather_cost(task: Task) -> float:
    """Estimate the cycles that a walk takes for the gradient of a max."""
    tile = choose_tile(task)
    counts = tile.counts(task.result_shape, ALONG)
    layers, rows, columns = (
        min(axis.taps * axis.common / axis.stride, axis.windows + tile.length)
        for axis in task.grid.axes
    )
    registers = tile.strip_lanes + len(tile.rounds) * tile.lanes
    strip = 3 + 1.5 * registers / tile.per_register
    each = 4 + layers * rows * (1 if tile.fold else columns) * strip
    return float(math.prod(counts) * each + 10 * math.prod(counts[:ALONG]))
