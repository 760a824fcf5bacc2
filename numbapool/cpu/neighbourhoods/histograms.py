"""The CPU's quantiles of bytes over a box, at a cost that does not grow with it.

Each column of a tile keeps a histogram of its cells in the current row of windows, and a window's
is the sum of some of those (Perreault and Hébert, 2007). A histogram has *levels* of 16 running
counts: one for the upper four bits, and one for the lower bits under each value of those.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._formulas.order.statistics import Found, Quantile, Statistic
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.neighbourhoods.frame import Job, Neighbourhood
from numbapool._kernels.neighbourhoods.ranks import fits_a_tile
from numbapool._kernels.neighbourhoods.tiles import (
    UNKNOWN_CUT,
    Cut,
    Tile,
    cheapest,
    count_tiles,
    lengths_to_try,
)
from numbapool._kernels.task import Task
from numbapool.cpu.neighbourhoods import bitwise, ranks, selection, staging
from numbapool.cpu.neighbourhoods.staging import Row, Stager
from numbapool.cpu.runtime.bits import bits_of
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek, poke
from numbapool.cpu.runtime.pacing import Workload

_BINS = 16
_COARSE, _LEVELS = _BINS, _BINS + 1
_KEY, _COUNT, _PLACE = np.dtype(np.uint8), np.dtype(np.uint16), np.dtype(np.int64)
_SCRATCH: tuple[np.dtype[Any], ...] = _KEY, _KEY, _COUNT, _COUNT, _PLACE
#: What a cell in each bin adds to a level as it enters, and as it leaves. An absent one is last.
_STEPS = np.multiply.outer([1, -1], np.arange(_BINS) >= np.c_[:_LEVELS]).astype(_COUNT).ravel()
#: Further back than any window is wide.
_NEVER = -(2**32)
#: The most windows along a tile's width, unless they are wider, and along its height for each tap.
MOST_COLUMNS, ROWS_PER_TAP = 512, 16
#: In cycles: for a staged row, for a cell that enters or leaves, and for the rest of a result.
_ROW_COST, _CELL_COST, _RESULT_COST = 70, 5, 40

inline, scalar = inliner_for(_BINS), inliner_for(1)


class HistogramsVariant(NamedTuple):
    """What tells one such kernel from another."""

    stager: Stager


class _Bench(NamedTuple):
    job: Job
    cuts: tuple[Cut, ...]
    steps: Any
    #: The keys and the marks of one row.
    staged: Any
    #: By level: the counts of each column; those of the window; and the column that they are for.
    columns: Any
    window: Any
    seen: Any


def _slot(bench: _Bench, level: Lanes, column: Lanes) -> Lanes:
    # An odd pitch spreads the levels of a column over the sets of a cache.
    return (level * (bench.cuts[2].cells | 1) + column) * _BINS


def _column(bench: _Bench, level: Lanes, column: Lanes) -> Lanes:
    return peek(bench.columns, _COUNT, _slot(bench, level, column), _BINS)


def _level_finder() -> Callable[..., Lanes]:
    """Return the part of a kernel that brings one level of the window to a column.

    A fine level is left behind while no result needs it.
    """
    nothing = inline(constant(np.zeros(_BINS, _COUNT)))

    @inline
    def kept(bench: _Bench, level: Lanes) -> tuple[Lanes, Lanes]:
        return peek(bench.window, _COUNT, level * _BINS, _BINS), peek(bench.seen, _PLACE, level)

    @inline
    def added(bench: _Bench, counts: Lanes, level: Lanes, column: Lanes) -> Lanes:
        return counts + _column(bench, level, column)

    @inline
    def moved(bench: _Bench, counts: Lanes, level: Lanes, column: Lanes, taps: Lanes) -> Lanes:
        return counts + (_column(bench, level, column + taps) - _column(bench, level, column))

    keep, note = inline(poke), scalar(poke)

    @part_of_kernel
    def level_at(bench: _Bench, level: int, column: int) -> Lanes:
        (counts, seen), taps = kept(bench, level), bench.job.frame.lines[2].taps
        if 2 * (column - seen) > taps:
            counts, seen = nothing(), column
            for at in range(column, column + taps):
                counts = added(bench, counts, level, at)
        while seen < column:
            counts = moved(bench, counts, level, seen, taps)
            seen += 1
        keep(bench.window, level * _BINS, counts)
        note(bench.seen, level, column)
        return counts

    return level_at


def _row_finder(formula: Quantile) -> Callable[..., None]:
    """Return the part of a kernel that finds and stores a row of a tile's results."""
    level_at, note = _level_finder(), scalar(poke)

    @scalar
    def first_target(bench: _Bench, tile: Tile, row: Lanes) -> Lanes:
        return tile.target(bench.job.frame, bench.cuts, (0, row, 0))

    @scalar
    def wanted(bench: _Bench, count: Lanes) -> tuple[Lanes, ...]:
        return count, *formula.wanted(count, count, bench.job.settings.q)

    @inline
    def bin_of(counts: Lanes, rank: Lanes) -> Lanes:
        earlier = np.bitwise_count(bits_of(counts <= rank.astype(_COUNT)))
        return np.minimum(earlier.astype(_PLACE), _BINS - 1)

    @scalar
    def cells_below(bench: _Bench, level: Lanes) -> Lanes:
        count = peek(bench.window, _COUNT, _COARSE * _BINS + level - 1)
        return np.where(level > 0, count.astype(_PLACE), 0)

    @scalar
    def finish(bench: _Bench, target: Lanes, lower: Lanes, upper: Lanes, *rest: Lanes) -> None:
        found = Found(lower.astype(_KEY), upper.astype(_KEY), *rest)
        poke(bench.job.targets[0], target, *formula.finish(found, bench.job.settings))

    @part_of_kernel
    def find_row(bench: _Bench, tile: Tile, row: int) -> None:
        target, step = first_target(bench, tile, row), bench.cuts[2].apart * bench.job.frame.inner
        for level in range(_LEVELS):
            note(bench.seen, level, _NEVER)
        count, rank, weight, cells = wanted(bench, 0)
        for column in range(tile.counts[2] if tile.counts[0] else 0):
            coarse, lower, upper, done = level_at(bench, _COARSE, column), 0, 0, 0
            if cells_below(bench, _BINS) != count:  # That is seldom, and a rank takes long.
                count, rank, weight, cells = wanted(bench, cells_below(bench, _BINS))
            while done < cells:
                level = bin_of(coarse, rank + done)
                fine = level_at(bench, level, column)
                upper = level * _BINS + bin_of(fine, rank + done - cells_below(bench, level))
                lower, done = lower if done else upper, done + 1
            finish(bench, target + column * step, lower, upper, weight, count)

    return find_row


def histograms_kernel(variant: HistogramsVariant) -> Callable[..., None]:
    """Return the function that computes one band of tiles."""
    stager = variant.stager
    stage_row = staging.row_stager(stager)
    find_row = _row_finder(cast(Quantile, stager.reader.formula))

    @scalar
    def open_bench(packet: Any, band: Lanes) -> _Bench:
        job, cuts, tables, scratch = stager.open(packet, band, (UNKNOWN_CUT,) * 3, 1, len(_SCRATCH))
        return _Bench(job, cuts, tables[0], scratch[:2], *scratch[2:])

    @scalar
    def open_tile(bench: _Bench, number: Lanes) -> tuple[Tile, Lanes, Lanes]:
        """Also return its columns, and the counts of all levels."""
        tile = Tile.at(bench.job.frame, bench.cuts, number)
        return tile, tile.counts[2] + bench.job.frame.lines[2].taps - 1, _slot(bench, _LEVELS, 0)

    @inline
    def clear(bench: _Bench, at: Lanes) -> None:
        poke(bench.columns, at, np.zeros(_BINS, _COUNT))

    @scalar
    def row_at(bench: _Bench, tile: Tile, layer: Lanes, row: Lanes, columns: Lanes) -> Row:
        place, width = staging.tile_row_place(bench.job, tile, layer, row), bench.job.frame.lines[2]
        return Row(place, tile.starts[2], width.dilation, columns, np.int64(1), np.int64(0))

    @inline
    def count_cell(bench: _Bench, leaves: Lanes, column: Lanes) -> None:
        key, mark = (peek(array, _KEY, column).astype(_PLACE) for array in bench.staged)
        for level, own in (_COARSE, key >> 4), (key >> 4, key & 15):
            entry = leaves * _LEVELS + np.where(mark != 0, _BINS, own)
            counts = _column(bench, level, column) + peek(bench.steps, _COUNT, entry * _BINS, _BINS)
            poke(bench.columns, _slot(bench, level, column), counts)

    def histograms(packet: Any, band: int, first: int, last: int) -> None:
        bench = open_bench(packet, band)
        layers, taps = bench.job.frame.lines[0].taps, bench.job.frame.lines[1].taps
        for number in range(first, last):
            tile, columns, size = open_tile(bench, number)
            for at in range(0, size, _BINS):
                clear(bench, at)
            for row in range(tile.counts[1] + taps - 1):
                for turn in range(layers * (2 if row >= taps else 1)):
                    leaves = 1 if turn >= layers else 0
                    found = row_at(
                        bench, tile, turn - leaves * layers, row - leaves * taps, columns
                    )
                    stage_row(bench.job, bench.staged, found)
                    for column in range(columns):
                        count_cell(bench, leaves, column)
                if row >= taps - 1:
                    find_row(bench, tile, row - taps + 1)

    return histograms


def _can(task: Task) -> bool:
    own = Neighbourhood.of(task)
    formula, slides = own.formula, all(Cut.of(one, 1).step == 1 for one in own.frame.lines[1:])
    of_bytes = type(formula) is Quantile and formula.source.size == 1
    return of_bytes and slides and own.footprint is None and own.taps < 2**16 and fits_a_tile(own)


def _cost(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Return the cycles for all tiles."""
    (layers, taps, _), (_, rows, columns) = own.box, cuts
    per_cell = _CELL_COST + 3 * (own.frame.inner * own.frame.lines[2].dilation > 1)
    counting = layers * (2 * rows.length + taps) * (_ROW_COST + per_cell * columns.cells)
    finding = rows.length * (_RESULT_COST * columns.length + 3 * own.box[2])
    return (_LEVELS * columns.cells + counting + finding) * count_tiles(own.frame, cuts)


def _cuts(own: Neighbourhood) -> tuple[Cut, ...]:
    lines, (_, height, width) = own.frame.lines, own.box
    mosts = 1, ROWS_PER_TAP * height, max(MOST_COLUMNS, width)
    options = [lengths_to_try(math.ceil(one.windows / Cut.of(one, 1).apart), 1.2) for one in lines]
    options = [lengths[lengths <= most] for lengths, most in zip(options, mosts, strict=True)]
    lengths = cheapest(options, lambda *lengths: _cost(own, list(map(Cut.of, lines, lengths))))
    return tuple(map(Cut.of, lines, lengths))


def _pays(task: Task) -> bool:
    own = Neighbourhood.of(task)
    others = bitwise.cost(own), ranks.cost(own), own.windows * selection.cost(own)
    return task.worth_specialising and _cost(own, _cuts(own)) < min(others)


def _prepare(task: Task, device: object) -> Plan:
    own = Neighbourhood.of(task)
    cuts = _cuts(own)
    cells, levels = cuts[2].cells | 1, _LEVELS * _BINS
    scratch = list(zip((cells, cells, cells * levels, levels, _LEVELS), _SCRATCH, strict=True))
    work = Workload(count_tiles(own.frame, cuts), math.ceil(2 * _cost(own, cuts)))
    kernel, numbers = (
        (histograms_kernel, HistogramsVariant(Stager.of(own))),
        ((UNKNOWN_CUT,) * 3, cuts),
    )
    return single(staging.launcher(own, kernel, work, numbers, [_STEPS], scratch))


HISTOGRAMS = Family("histograms", _can, _pays, _prepare, (Statistic,), reads_views=True)
