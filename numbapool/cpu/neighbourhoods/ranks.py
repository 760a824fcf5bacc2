"""The CPU's ranks: sorts a tile, and then slides one window through it, back and forth.

So a result costs the cells on the window's edge, and not those within it. A majority first looks
whether the tile has so few values that counting the `votes` of each is quicker.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.order.statistics import Found, Majority, Statistic
from numbapool._geometry.grid import position_of
from numbapool._geometry.layout import dense_strides
from numbapool._jit.lanes import Lanes
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.neighbourhoods import ranks
from numbapool._kernels.neighbourhoods.frame import Job, Neighbourhood
from numbapool._kernels.neighbourhoods.ranks import cells_in, position_in, windows_in
from numbapool._kernels.neighbourhoods.tiles import UNKNOWN_CUT, Cut, Tile, count_tiles
from numbapool._kernels.task import Task
from numbapool.cpu.neighbourhoods import selection, sliding, staging, votes
from numbapool.cpu.neighbourhoods.sliding import Edges, Slider, Sorted
from numbapool.cpu.neighbourhoods.sorting import (
    DIGITS,
    POSITION,
    Sorting,
    read,
    scalar,
    tile_sorter,
)
from numbapool.cpu.neighbourhoods.staging import Row, Stager
from numbapool.cpu.runtime.instructions import part_of_kernel
from numbapool.cpu.runtime.memory import peek, poke
from numbapool.cpu.runtime.pacing import Workload

#: In cycles: for a tile and for a cell in each pass of the sort, for a staged row, for two cells
#: that swap, for a word that the cursor passes, and for the rest of a result.
_PASS_COST, _CELL_COST, _ROW_COST, _SWAP_COST, _WORD_COST, _RESULT_COST = 400, 5, 70, 3, 10, 50
#: For a majority: for two cells that swap, and for each value when all are compared.
_VOTE_COST, _VALUE_COST = 5, 0.15
#: A tile with more cells than this falls out of the cache, and takes about twice as long for each.
_CACHED_CELLS = 2**16


class RanksVariant(NamedTuple):
    """What tells one such kernel from another."""

    stager: Stager
    #: That of a majority's votes.
    counter: np.dtype[Any] | None

    @property
    def baked(self) -> tuple[Any, ...]:
        """The layouts whose numbers it takes. Each has a table."""
        return (_UNKNOWN,) if self.counter is None else (_UNKNOWN, votes.UNKNOWN)


class _Move(NamedTuple):
    """From one window to the next along an axis."""

    axis: Lanes
    #: The table has the cells that leave from `first` on, and then as many that enter.
    first: Lanes
    cells: Lanes
    #: What it adds to the window's position in the tile, and to its result's element.
    step: Lanes
    target_step: Lanes


class _Tiling(NamedTuple):
    cuts: tuple[Cut, ...]
    #: From the one that is made least often.
    moves: tuple[_Move, ...]
    #: How many runs of neighbouring cells a window has.
    runs: Lanes


class _Bench(NamedTuple):
    job: Job
    tiling: _Tiling
    #: Where each run starts and stops, and then the cells of the moves.
    table: Any
    sorting: Sorting
    contents: Any
    #: Only a majority has this.
    votes: votes.Bench | None


_UNKNOWN = _Tiling((UNKNOWN_CUT,) * 3, (_Move(None, None, None, None, None),) * 3, None)


def _slider(formula: Any) -> Slider:
    slider = sliding.majority_slider if isinstance(formula, Majority) else sliding.quantile_slider
    return slider(formula)


def _scratch_dtypes(variant: RanksVariant) -> list[np.dtype[Any]]:
    formula = variant.stager.reader.formula
    sorting = [formula.keys.dtype] * 2 + [POSITION] * 3
    if variant.counter is None:
        return [*sorting, sliding.FLAG]
    return [*sorting, POSITION, *votes.scratch_dtypes(formula.keys.dtype, variant.counter)]


@part_of_kernel
def _count_no_tile(job: Job, cuts: Any, tile: Tile, bench: Any) -> bool:
    return False


def ranks_kernel(variant: RanksVariant) -> Callable[..., None]:
    """Return the function that computes one band of tiles."""
    stager, formula = variant.stager, variant.stager.reader.formula
    begin, enter, move, find = _slider(formula)
    stage_row, sort_tile = staging.row_stager(stager), tile_sorter(formula.keys.dtype)
    count_tile = _count_no_tile
    if variant.counter is not None:
        count_tile = votes.tile_counter(cast(Majority, formula), variant.counter)

    @scalar
    def open_bench(packet: Any, band: Lanes) -> _Bench:
        baked, dtypes = variant.baked, _scratch_dtypes(variant)
        job, layouts, tables, scratch = stager.open(packet, band, baked, len(baked), len(dtypes))
        sorting = Sorting(*scratch[: len(Sorting._fields)])
        contents, *for_votes = scratch[len(sorting) :]
        bench = _Bench(job, layouts[0], tables[0], sorting, contents, None)
        if not for_votes:
            return bench
        own = votes.Bench(layouts[1], tables[1], sorting[:2], votes.Scratch(*for_votes))
        return bench._replace(votes=own)

    @scalar
    def open_tile(bench: _Bench, number: Lanes) -> tuple[Tile, Any, Lanes, Lanes]:
        """Also return its windows in the order of the moves, its first result, and its cells."""
        frame, (cuts, moves, _) = bench.job.frame, bench.tiling
        tile = Tile.at(frame, cuts, number)
        counts = tuple(
            sum(np.where(one.axis == axis, count, 0) for axis, count in enumerate(tile.counts))
            for one in moves
        )
        return tile, counts, tile.target(frame, cuts, (0, 0, 0)), cells_in(cuts)

    @scalar
    def find_row(bench: _Bench, tile: Tile, layer: Lanes, row: Lanes) -> Row:
        width, cuts = bench.job.frame.lines[2], bench.tiling.cuts
        place = staging.tile_row_place(bench.job, tile, layer, row)
        at = position_in(cuts, (layer, row, 0))
        return Row(place, tile.starts[2], width.dilation, cuts[2].cells, np.int64(1), at)

    @scalar
    def plan_move(
        bench: _Bench, one: _Move, turn: Any, origin: Any, target: Any
    ) -> tuple[Any, ...]:
        """Return its edges, and where it ends. On an odd `turn` it goes back."""
        back, sides = turn & 1 != 0, (one.first, one.first + one.cells)
        moved = origin + np.where(back, -one.step, one.step)
        leaving, entering = np.where(back, *sides[::-1]), np.where(back, *sides)
        edges = Edges(bench.table, np.minimum(origin, moved), leaving, entering, one.cells)
        return edges, moved, target + np.where(back, -one.target_step, one.target_step)

    def named(bench: _Bench, origin: Lanes, position: Lanes) -> Lanes:
        """Return the label or the key of the cell at a position."""
        cuts, cell = bench.tiling.cuts, np.maximum(position, 0)
        taps = position_of(tuple(cut.cells for cut in cuts), np.maximum(position - origin, 0))
        key = peek(bench.sorting.keys, formula.keys.dtype, cell)
        return ranks.name_of(formula, bench.job, taps, position, key)

    @scalar
    def finish(bench: _Bench, origin: Lanes, target: Lanes, found: Found) -> None:
        found = found.renamed(partial(named, bench, origin))
        results = formula.finish(found, bench.job.settings)
        for array, value in zip(bench.job.targets, results, strict=True):
            poke(array, target, value)

    def ranked(packet: Any, band: int, first: int, last: int) -> None:
        bench = open_bench(packet, band)
        (cuts, moves, runs), settings = bench.tiling, bench.job.settings
        for number in range(first, last):
            (tile, counts, target, cells), origin = open_tile(bench, number), 0
            for layer in range(cuts[0].cells):
                for row in range(cuts[1].cells):
                    stage_row(bench.job, bench.sorting, find_row(bench, tile, layer, row))
            if count_tile(bench.job, cuts, tile, bench.votes):
                continue
            order, slots, present = sort_tile(bench.sorting, cells)
            own = Sorted(bench.sorting.keys, order, slots, bench.contents, cells, present)
            state = begin(own, settings)
            for run in range(runs):
                for position in range(read(bench.table, 2 * run), read(bench.table, 2 * run + 1)):
                    state = enter(own, state, position)
            for slow in range(counts[0]):
                for middle in range(counts[1]):
                    for fast in range(counts[2]):
                        if slow or middle or fast:
                            one = moves[2] if fast else moves[1] if middle else moves[0]
                            turn = slow * counts[1] + middle if fast else slow if middle else 0
                            edges, origin, target = plan_move(bench, one, turn, origin, target)
                            state = move(own, state, edges)
                        state, found = find(own, state, settings)
                        finish(bench, origin, target, found)

    return ranked


def _tile_cost(own: Neighbourhood, cuts: Sequence[Cut], size: int) -> Any:
    """Return the cycles for one tile, in whose keys so many bytes vary."""
    cells, edges, moves, swaps = cells_in(cuts), ranks.edge_sizes(own), 1, own.taps
    for axis in np.argsort(edges)[::-1]:
        swaps = swaps + moves * (cuts[axis].length - 1) * edges[axis]
        moves = moves * cuts[axis].length
    sort = (min(size, 6) + 1) * (_PASS_COST + _CELL_COST * cells)
    if isinstance(own.formula, Majority):  # On noise, all values are compared when a leader leaves.
        slide = swaps * (_VOTE_COST + _VALUE_COST * np.minimum(cells, 256.0**size) / own.taps)
    else:  # The answer moves by about the root of the cells that are swapped.
        words = cells / own.taps * np.sqrt(swaps / moves) / sliding.WORD
        slide = _SWAP_COST * swaps + windows_in(cuts) * _WORD_COST * words
    rest = _ROW_COST * cuts[0].cells * cuts[1].cells + _RESULT_COST * windows_in(cuts)
    return sort + slide + rest


def _cost(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Return the cycles for all tiles."""
    cells, each = cells_in(cuts), _tile_cost(own, cuts, own.formula.source.size)
    return each * count_tiles(own.frame, cuts) * (1 + cells / (cells + _CACHED_CELLS))


def _cuts(own: Neighbourhood) -> tuple[Cut, ...]:
    def rating(cuts: Sequence[Cut]) -> Any:
        """A majority weighs sliding, of which a halo is a small part, against counting votes."""
        if not isinstance(own.formula, Majority):
            return _cost(own, cuts)
        room = votes.room_for(own, cuts)
        counting = room * count_tiles(own.frame, cuts) * (1 + room / _CACHED_CELLS)
        return _cost(own, cuts) * np.sqrt(counting)

    return ranks.cut_tiles(own, rating)


def cost(own: Neighbourhood) -> float:
    """Return about how many cycles all windows take."""
    return float(_cost(own, _cuts(own)))


def _pays(task: Task) -> bool:
    own = ranks.ranked_task(task)
    return task.worth_specialising and cost(own) < own.windows * selection.cost(own)


def _tiling(own: Neighbourhood, cuts: tuple[Cut, ...]) -> tuple[_Tiling, NDArray[Any]]:
    """Also return the table."""
    members, moves = ranks.members_in(own, cuts), []
    pitches = dense_strides(own.frame.window_shape, tuple(range(5)), 1)[1:4]
    parts = [np.flatnonzero(np.diff(members, prepend=False, append=False))]
    for axis in np.argsort(ranks.edge_sizes(own))[::-1].tolist():
        cut, first = cuts[axis], sum(map(len, parts))
        step, *edges = ranks.edges_of(members, cuts, axis)
        parts += edges
        moves.append(_Move(axis, first, len(parts[-1]), step, cut.apart * pitches[axis]))
    return _Tiling(cuts, tuple(moves), len(parts[0]) // 2), np.concatenate(parts).astype(POSITION)


def _prepare(task: Task, device: object) -> Plan:
    own = ranks.ranked_task(task)
    cuts = _cuts(own)
    (tiling, table), cells = _tiling(own, cuts), cells_in(cuts)
    counts = [*[cells] * 4, DIGITS, cells + 2 * sliding.WORD]
    work = Workload(count_tiles(own.frame, cuts), math.ceil(2 * _cost(own, cuts)))
    variant, tables = RanksVariant(Stager.of(own), None), [table]
    layouts: list[Any] = [tiling]
    if isinstance(own.formula, Majority):
        layout, table = votes.lay_out(own, cuts, _tile_cost(own, cuts, 1))
        variant = variant._replace(counter=votes.counter_for(own))
        layouts, tables = [*layouts, layout], [*tables, table]
        counts += votes.scratch_counts(layout)
    numbers = variant.baked, tuple(layouts)
    scratch = list(zip(counts, _scratch_dtypes(variant), strict=True))
    return single(staging.launcher(own, (ranks_kernel, variant), work, numbers, tables, scratch))


RANKS = Family("ranks", ranks.can_rank, _pays, _prepare, (Statistic,), reads_views=True)
