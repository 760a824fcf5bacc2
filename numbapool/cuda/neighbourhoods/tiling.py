"""Chooses the tiles for ranks on a GPU, and works out the numbers and tables of their launch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbapool._arrays.gpu import SIMULATED
from numbapool._formulas.order.statistics import Majority, Statistic
from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.divider import Divider
from numbapool._kernels.neighbourhoods.frame import Neighbourhood
from numbapool._kernels.neighbourhoods.ranks import (
    cells_in,
    cut_tiles,
    edge_sizes,
    edges_of,
    members_in,
    windows_in,
)
from numbapool._kernels.neighbourhoods.tiles import Cut, count_tiles
from numbapool.cuda.neighbourhoods.selection import FULL_THREADS
from numbapool.cuda.neighbourhoods.sorting import HELD
from numbapool.cuda.neighbourhoods.tiles import (
    BUCKETS,
    BYTE,
    COUNTED,
    WORD,
    WORD_BITS,
    RanksVariant,
    Tiling,
    Track,
    bucket_levels,
    whole_accesses,
)

#: The exponent of the fewest entries in a tile. The simulator takes long for each.
LEAST_LEVELS = 5 if SIMULATED else 9
#: That of the most in shared memory, for keys of up to 4 bytes.
SHARED_LEVELS = 12
#: In instructions: for a step of the sort on a word, for the rest of an entry, for a word of a
#: plane, and for a rank in a bucket. In global memory, all take so many times as long.
_STEP_COST, _ENTRY_COST, _WORD_COST, _RANK_COST, _GLOBAL_COST = 1.5, 300, 11, 5, 5
#: The same for two cells that swap in a move, and for the scan after it.
_SWAP_COST, _MOVE_COST = 10, 500
#: The most threads in a block, with tiles in global memory and in shared memory.
MOST_THREADS = 512, 256
#: Tiles in global memory: the bytes that they may take if the input has fewer, and an entry's.
ROOM, _ENTRY_BYTES = 2**28, 20


def levels_of(cuts: Sequence[Cut]) -> Any:
    """Return the exponent of the entries in a tile."""
    return np.maximum(np.ceil(np.log2(cells_in(cuts))), LEAST_LEVELS)


def is_shared(formula: Statistic, levels: Any) -> Any:
    """Tell whether a tile fits in shared memory."""
    return levels <= SHARED_LEVELS - (formula.source.size > 4)


def threads_for(formula: Statistic, levels: Any) -> Any:
    """Return the threads in a block."""
    return np.minimum(2**levels // HELD, np.where(is_shared(formula, levels), *MOST_THREADS[::-1]))


def blocks_for(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Return how many tiles are in global memory at a time."""
    room = max(ROOM, math.prod(own.frame.cell_shape) * own.formula.source.size)
    levels, tiles = levels_of(cuts), count_tiles(own.frame, cuts)
    fit = np.maximum(room // (_ENTRY_BYTES * 2**levels), 1)
    return np.minimum(np.minimum(fit, tiles), FULL_THREADS // threads_for(own.formula, levels))


def is_lone(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Tell whether a tile is the box of one majority."""
    return (windows_in(cuts) == 1) & (isinstance(own.formula, Majority) and own.footprint is None)


def _track_axis(own: Neighbourhood) -> int:
    """Return the axis with the shortest edge. It is not the width if another does as well."""
    lines = own.frame.lines
    sizes = zip(edge_sizes(own), lines, strict=True)
    return int(np.argmin([size if line.windows > 1 else math.inf for size, line in sizes]))


def _track_length(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Return the windows in a track with which a tile has about one for each thread."""
    length, threads = cuts[_track_axis(own)].length, threads_for(own.formula, levels_of(cuts))
    return ceil_divide(length, np.maximum(threads * length // windows_in(cuts), 1))


def _search_cost(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Return the instructions for a window."""
    levels, (layers, rows, taps) = levels_of(cuts), own.box
    in_layer = ceil_divide((rows - 1) * cuts[2].cells + taps, WORD_BITS)
    count = _WORD_COST * layers * np.minimum(rows * ceil_divide(taps, WORD_BITS), in_layer)
    scan = _RANK_COST * 2.0 ** bucket_levels(levels)
    first = 6 * count + scan
    if isinstance(own.formula, Majority):  # The larger a tile, the more labels it has.
        return 6 * count + scan * np.clip(2**levels / own.taps, 16, BUCKETS)
    move = _SWAP_COST * edge_sizes(own)[_track_axis(own)] + _MOVE_COST
    return np.where(is_shared(own.formula, levels), first, first / _track_length(own, cuts) + move)


def cost(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Return the instructions for all tiles, with those that idle threads could have done."""
    levels, words = levels_of(cuts), ceil_divide(own.formula.source.size + 2, 4)
    sort = 2**levels * (_STEP_COST * words * levels * (levels + 1) / 2 + _ENTRY_COST)
    threads = threads_for(own.formula, levels)
    search = _search_cost(own, cuts) * np.ceil(windows_in(cuts) / threads) * threads
    in_shared, tiles = is_shared(own.formula, levels), count_tiles(own.frame, cuts)
    at_once = np.where(in_shared, tiles, blocks_for(own, cuts)) * threads
    each = sort + np.where(is_lone(own, cuts), 0, search)
    return (
        each * tiles * np.where(in_shared, 1, _GLOBAL_COST) * np.maximum(FULL_THREADS / at_once, 1)
    )


def choose_cuts(own: Neighbourhood) -> tuple[Cut, ...]:
    """Return those of the least cost."""
    return cut_tiles(own, lambda cuts: cost(own, cuts))


def _grouped(pairs: Any) -> Any:
    """Return a table of pairs in whole groups. Pairs of zeros do nothing."""
    table = np.reshape(pairs, (-1, 2)).astype(WORD)
    return np.pad(table, [(0, -len(table) % COUNTED), (0, 0)]).ravel()


def _words_of(members: Any) -> Any:
    """Cover a window's cells with words. Return each one's distance and its bits."""
    cells, found = np.flatnonzero(members), []
    bits, at = np.packbits(members, bitorder="little"), 0
    while at < len(cells):
        first = int(cells[at])
        word = int.from_bytes(bits[first // 8 :][:5], "little") >> first % 8 & 2**WORD_BITS - 1
        found.append((first, word))
        at += word.bit_count()
    return found


def tiling_of(own: Neighbourhood, variant: RanksVariant, cuts: Sequence[Cut]) -> tuple[Tiling, Any]:
    """Also return the tables of a window: its words and then the cells that swap; its `members`."""
    levels, axis = int(levels_of(cuts)), _track_axis(own)
    members = np.ones(1, np.bool_) if variant.lone else members_in(own, cuts)
    step, *edges = edges_of(members, cuts, axis) if variant.slides else (0, [], [])
    length = int(_track_length(own, cuts)) if variant.slides else 1
    tables = _grouped(_words_of(members)), _grouped(np.transpose(edges))
    words, swaps = (len(table) // (2 * COUNTED) for table in tables)
    lengths = tuple(length if at == axis else 1 for at in range(3))
    extents = variant.extents(levels)
    tracks = (ceil_divide(cut.length, one) for cut, one in zip(cuts, lengths, strict=True))
    tiling = Tiling(
        tuple(cuts),
        tuple(Divider.of(cut.cells) for cut in cuts[1:]),
        tuple(map(Divider.of, tracks))[1:],
        Track(lengths, step, swaps),
        count_tiles(own.frame, cuts),
        levels,
        int(bucket_levels(levels)),
        own.taps,
        words,
        len(members),
        (*(start for start, _, _ in extents), whole_accesses(sum(extents[-1][:2]))),
    )
    return tiling, [np.concatenate(tables), np.append(members, False).astype(BYTE)]
