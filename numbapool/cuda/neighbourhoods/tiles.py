"""How a block keeps a tile for ranks, and how large a tile it takes.

The sorted cells are cut into 64 *buckets*. A *plane* has a bit for each position, which is set if
that cell is in some bucket or an earlier one. One more plane has the cells that are NaN.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.gpu import SIMULATED
from numbapool._formulas.order.statistics import Majority, Statistic
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider
from numbapool._kernels.neighbourhoods.frame import Neighbourhood, Reader
from numbapool._kernels.neighbourhoods.ranks import cells_in, cut_tiles, windows_in
from numbapool._kernels.neighbourhoods.tiles import UNKNOWN_CUT, Cut, count_tiles
from numbapool.cuda.neighbourhoods.sorting import HELD, Entries, padded
from numbapool.cuda.runtime.memory import WIDEST_ACCESS
from numbapool.cuda.runtime.scratch import Scratch

BUCKETS, WORD_BITS = 64, 32
LAST_BUCKET, NAN_PLANE, PLANES = BUCKETS - 1, BUCKETS, BUCKETS + 1
#: The ranks that a thread looks at together, and the words of a plane.
SCANNED, COUNTED = 16, 4
WORD, BYTE = np.dtype(np.uint32), np.dtype(np.uint8)
#: The exponent of the fewest entries in a tile. The simulator takes long for each.
LEAST_LEVELS = 5 if SIMULATED else 9
#: That of the most in shared memory, for keys of up to 4 bytes.
SHARED_LEVELS = 12
#: In instructions: for a step of the sort on a word, for the rest of an entry, for a word of a
#: plane, and for a rank in a bucket. In global memory, all take so many times as long.
_STEP_COST, _ENTRY_COST, _WORD_COST, _RANK_COST, _GLOBAL_COST = 2, 100, 11, 5, 3


class Tiling(NamedTuple):
    """The numbers of a launch."""

    cuts: tuple[Cut, ...]
    #: For the last two axes of a tile's cells, and of its windows.
    cells: tuple[Divider, ...]
    windows: tuple[Divider, ...]
    tiles: Lanes
    #: The exponents of the entries in a tile, and in a bucket.
    levels: Lanes
    bucket_levels: Lanes
    taps: Lanes
    #: The groups of words that a window's bits take, and the distance from its first cell to its end.
    groups: Lanes
    span: Lanes
    #: Where each array starts in a block's global memory, in bytes, and then where the last ends.
    starts: tuple[Lanes, ...]


class Arrays(NamedTuple):
    """A block's scratch memory. The planes replace the entries, and `members` the `buckets`."""

    entries: Any
    entry_positions: Any
    planes: Any
    #: The position of each rank, with its flags.
    order: Any
    #: For each bucket: 0 if no value starts in it.
    changes: Any
    #: For each position: a byte with its bucket and flags.
    buckets: Any
    #: For each distance from a window's first cell: 1 if the window has that cell.
    members: Any


UNKNOWN_TILING = Tiling(
    (UNKNOWN_CUT,) * 3, *[(UNKNOWN_DIVIDER,) * 2] * 2, *[None] * 6, (None,) * (len(Arrays._fields) + 1)
)


class RanksVariant(NamedTuple):
    """What tells one such kernel from another."""

    reader: Reader
    #: Whether tiles are in shared memory, or else in global memory.
    shared: bool

    @property
    def scratch(self) -> Scratch:
        """The way to reach them."""
        return Scratch(self.shared)

    @property
    def position(self) -> np.dtype[Any]:
        """The dtype of a position. Its top three bits are flags."""
        return np.dtype(np.uint16 if self.shared else np.uint32)

    @property
    def flags(self) -> tuple[int, ...]:
        """For a cell that is absent, one with the first rank of a value, and one without a vote."""
        return tuple(1 << 8 * self.position.itemsize - bit for bit in (1, 2, 3))

    @property
    def entries(self) -> Entries:
        """What is sorted."""
        return Entries(self.reader.formula.keys.dtype, self.position, self.scratch)

    @property
    def group(self) -> int:
        """The positions that one instruction loads."""
        return WIDEST_ACCESS // self.position.itemsize

    def place_in_order(self, rank: Lanes, bucket_levels: Lanes) -> Lanes:
        """Return where a rank's position is kept. Gaps put the buckets in different banks."""
        return rank + (rank >> bucket_levels) * self.group

    def extents(self, levels: int) -> list[tuple[int, int, np.dtype[Any]]]:
        """Return the start in bytes, the size and the dtype of each of the `Arrays`."""
        count, (first, *second) = 1 << levels, self.entries.dtypes
        entries = [(padded(count), first), (padded(count) if second else 1, self.position)]
        planes = (count // WORD_BITS + 2) * PLANES, WORD
        order = int(self.place_in_order(count, bucket_levels(levels))), self.position
        arrays = [*entries, planes, order, (BUCKETS, BYTE), (count, BYTE), (count + 1, BYTE)]
        sizes = [ceil_divide(n * one.itemsize, WIDEST_ACCESS) * WIDEST_ACCESS for n, one in arrays]
        shared = max(sizes[0] + sizes[1], sizes[2])
        starts = 0, sizes[0], 0, *itertools.accumulate([shared, sizes[3], sizes[4], 0])
        return [(start, *array) for start, array in zip(starts, arrays, strict=True)]


def bucket_levels(levels: Any) -> Any:
    """Return the exponent of the ranks in a bucket."""
    return np.maximum(levels - BUCKETS.bit_length() + 1, SCANNED.bit_length() - 1)


def levels_of(cuts: Sequence[Cut]) -> Any:
    """Return the exponent of the entries in a tile."""
    return np.maximum(np.ceil(np.log2(cells_in(cuts))), LEAST_LEVELS)


def is_shared(formula: Statistic, levels: Any) -> Any:
    """Tell whether a tile fits in shared memory."""
    return levels <= SHARED_LEVELS - (formula.source.size > 4)


def threads_for(levels: int) -> int:
    """Return the threads in a block."""
    return min((1 << levels) // HELD, 256)


def cost(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Return the instructions for all tiles."""
    levels, (layers, rows, taps) = levels_of(cuts), own.box
    words = ceil_divide(own.formula.source.size + 2, 4)
    sort = 2**levels * (_STEP_COST * words * levels * (levels + 1) / 2 + _ENTRY_COST)
    in_layer = ceil_divide((rows - 1) * cuts[2].cells + taps, WORD_BITS)
    count = _WORD_COST * layers * np.minimum(rows * ceil_divide(taps, WORD_BITS), in_layer)
    # Labels are rarely as many as the buckets, but a tile has more of them the larger it is.
    scans = np.maximum(2**levels / own.taps, 16) if isinstance(own.formula, Majority) else 1
    each = 6 * count + _RANK_COST * 2.0 ** bucket_levels(levels) * np.minimum(scans, BUCKETS)
    threads = np.minimum(2**levels / HELD, 256)
    search = each * np.ceil(windows_in(cuts) / threads) * threads
    factor = np.where(is_shared(own.formula, levels), 1, _GLOBAL_COST)
    return (sort + search) * factor * count_tiles(own.frame, cuts)


def choose_cuts(own: Neighbourhood) -> tuple[Cut, ...]:
    """Return those of the least cost."""
    return cut_tiles(own, lambda cuts: cost(own, cuts))


def words_of(members: Any) -> Any:
    """Cover a window's cells with words. Return each one's distance and its bits, in whole groups."""
    cells, found = np.flatnonzero(members), []
    bits = np.packbits(np.append(members, np.zeros(2 * WORD_BITS, np.bool_)), bitorder="little")
    at = 0
    while at < len(cells):
        first = int(cells[at])
        word = int.from_bytes(bits[first // 8 :][:5], "little") >> first % 8 & 2**WORD_BITS - 1
        found.append((first, word))
        at += word.bit_count()
    return np.array(found + [(0, 0)] * (-len(found) % COUNTED), WORD).ravel()


def tiling_of(own: Neighbourhood, variant: RanksVariant, cuts: Sequence[Cut], words: Any, span: int) -> Tiling:
    """Return the numbers for some cuts, and for a window of some words."""
    levels = int(levels_of(cuts))
    extents = variant.extents(levels)
    end = math.ceil(sum(extents[-1][:2]) / WIDEST_ACCESS) * WIDEST_ACCESS
    return Tiling(
        tuple(cuts),
        tuple(Divider.of(cut.cells) for cut in cuts[1:]),
        tuple(Divider.of(cut.length) for cut in cuts[1:]),
        count_tiles(own.frame, cuts),
        levels,
        int(bucket_levels(levels)),
        own.taps,
        len(words) // (2 * COUNTED),
        span,
        (*(int(start) for start, _, _ in extents), end),
    )
