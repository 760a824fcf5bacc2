"""How a block keeps a tile for ranks.

The sorted cells are cut into 64 *buckets*. A *plane* has a bit for each position, which is set if
that cell is in some bucket or an earlier one. One more plane has the cells that are NaN.
"""

from __future__ import annotations

import itertools
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.order.statistics import Majority
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider
from numbapool._kernels.neighbourhoods.frame import Reader
from numbapool._kernels.neighbourhoods.tiles import UNKNOWN_CUT, Cut
from numbapool.cuda.neighbourhoods.sorting import Entries, padded
from numbapool.cuda.runtime.memory import WIDEST_ACCESS
from numbapool.cuda.runtime.scratch import Scratch

BUCKETS, WORD_BITS = 64, 32
LAST_BUCKET, NAN_PLANE, PLANES = BUCKETS - 1, BUCKETS, BUCKETS + 1
#: The ranks that a thread looks at together, and the words of a plane.
SCANNED, COUNTED = 16, 4
WORD, BYTE = np.dtype(np.uint32), np.dtype(np.uint8)
NO_RANK = WORD.type(2**32 - 2)


class Track(NamedTuple):
    """The windows that a thread takes one after another. In shared memory it is one."""

    #: How many along each axis. All but one are 1.
    lengths: tuple[Lanes, ...]
    #: How far a move goes in the tile, and the groups of cells that swap.
    step: Lanes
    groups: Lanes


class Tiling(NamedTuple):
    """The numbers of a launch."""

    cuts: tuple[Cut, ...]
    #: For the last two axes of a tile's cells, and of its tracks.
    cells: tuple[Divider, ...]
    tracks: tuple[Divider, ...]
    track: Track
    tiles: Lanes
    #: The exponents of the entries in a tile, and in a bucket.
    levels: Lanes
    bucket_levels: Lanes
    taps: Lanes
    #: The groups of words that a window's bits take, and the positions that it spans.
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
    #: Only for tracks. For each position: twice its rank, plus 1 for NaN; or `NO_RANK`.
    ranks: Any
    #: For each bucket: 0 if no value starts in it.
    changes: Any
    #: For each position: a byte with its bucket and flags.
    buckets: Any
    #: For each distance from a window's first cell: 1 if the window has that cell.
    members: Any


UNKNOWN_TILING = Tiling._make([None] * len(Tiling._fields))._replace(
    cuts=(UNKNOWN_CUT,) * 3,
    cells=(UNKNOWN_DIVIDER,) * 2,
    tracks=(UNKNOWN_DIVIDER,) * 2,
    track=Track((None,) * 3, None, None),
    starts=(None,) * (len(Arrays._fields) + 1),
)


class RanksVariant(NamedTuple):
    """What tells one such kernel from another."""

    reader: Reader
    #: Whether tiles are in shared memory, or else in global memory.
    shared: bool
    #: Whether a tile is the box of one majority, so that it needs only to be sorted.
    lone: bool

    @property
    def slides(self) -> bool:
        """Whether a track has several windows."""
        return not (self.shared or isinstance(self.reader.formula, Majority))

    @property
    def scratch(self) -> Scratch:
        """The loads and stores for the tile's kind of memory."""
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
        ranks = count if self.slides else 1, WORD
        arrays = [*entries, planes, order, ranks, (BUCKETS, BYTE), (count, BYTE), (count + 1, BYTE)]
        sizes = [whole_accesses(count * dtype.itemsize) for count, dtype in arrays]
        overlaid = max(sizes[0] + sizes[1], sizes[2])
        starts = 0, sizes[0], 0, *itertools.accumulate([overlaid, *sizes[3:6], 0])
        return [(start, *array) for start, array in zip(starts, arrays, strict=True)]


def bucket_levels(levels: Any) -> Any:
    """Return the exponent of the ranks in a bucket."""
    return np.maximum(levels - BUCKETS.bit_length() + 1, SCANNED.bit_length() - 1)


def whole_accesses(size: int) -> int:
    """Round some bytes up, so that what follows them is aligned."""
    return int(ceil_divide(size, WIDEST_ACCESS) * WIDEST_ACCESS)
