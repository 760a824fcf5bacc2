"""How a thread counts its window's cells in a tile that is sorted, and has its planes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._jit.lanes import Inliner, Lanes
from numbapool._kernels.neighbourhoods.frame import Job
from numbapool.cuda.neighbourhoods.tiles import (
    BYTE,
    COUNTED,
    PLANES,
    SCANNED,
    WORD,
    WORD_BITS,
    Arrays,
    RanksVariant,
    Tiling,
)
from numbapool.cuda.runtime.instructions import funnel_shift, part_of_kernel
from numbapool.cuda.runtime.memory import Access

#: All numbers within a tile are of this dtype. Numba's own arithmetic would widen them.
SMALL = np.dtype(np.int32)


class Bench(NamedTuple):
    """All that a block's steps are given."""

    job: Job
    tiling: Tiling
    #: The tables of `tiling_of`.
    pairs: Any
    members: Any
    arrays: Arrays


def _plus(a: Lanes, b: Lanes) -> Lanes:
    return a.astype(SMALL) + b.astype(SMALL)


class Steps:
    """What quantiles and majorities have in common. A window is given by its first position."""

    def __init__(self, variant: RanksVariant, inline: Inliner) -> None:
        self.variant, self.scratch, self.inline = variant, variant.scratch, inline
        self.plus = inline(_plus)
        self.count_in = self._counter()

    def pairs(self, bench: Bench, group: Lanes) -> tuple[Lanes, Lanes]:
        """Load a group of pairs from the table."""
        first = group.astype(SMALL) * (2 * COUNTED) + np.arange(0, 2 * COUNTED, 4, dtype=SMALL)
        table, even = Access(4, True).gather(bench.pairs, WORD, first), np.arange(0, 2 * COUNTED, 2)
        return table[even], table[even + 1]

    def _count_group(self, bench: Bench, origin: Any, plane: Any, group: Any, count: Any) -> Lanes:
        distances, wanted = self.pairs(bench, group)
        position = origin + distances.view(SMALL)
        place = (position >> WORD_BITS.bit_length() - 1) * PLANES + plane.astype(SMALL)
        low, high = (self.scratch.get(bench.arrays.planes, WORD, place + at) for at in (0, PLANES))
        bits = funnel_shift(low, high, position) & wanted
        counts = np.bitwise_count(bits).astype(SMALL)
        return sum((counts[lane] for lane in range(COUNTED)), start=count)

    def _counter(self) -> Callable[..., Any]:
        count_group, plus, zero = self.inline(self._count_group), self.plus, SMALL.type(0)

        @part_of_kernel
        def count_in(bench: Bench, origin: Any, plane: Any) -> Any:
            """Count a window's cells in a plane."""
            count = group = zero
            while group < bench.tiling.groups:
                count = count_group(bench, origin, plane, group, count)
                group = plus(group, 1)
            return count

        return count_in

    def place(self, bench: Bench, rank: Lanes) -> Lanes:
        """Return where a rank is in the order."""
        levels = bench.tiling.bucket_levels.astype(SMALL)
        return self.variant.place_in_order(rank.astype(SMALL), levels)

    def position(self, bench: Bench, rank: Lanes) -> Lanes:
        """Return that of a rank, with its flags."""
        dtype = self.variant.position
        return self.scratch.get(bench.arrays.order, dtype, self.place(bench, rank)).astype(WORD)

    def positions(self, bench: Bench, rank: Lanes) -> Lanes:
        """Do so for the ranks that are scanned together."""
        group = self.variant.group
        places = self.place(bench, rank) + np.arange(0, SCANNED, group, dtype=SMALL)
        return self.scratch.groups(bench.arrays.order, self.variant.position, places, group).astype(
            WORD
        )

    def are_members(self, bench: Bench, origin: Lanes, positions: Lanes) -> Lanes:
        """Return 1 for the positions in a window. One with a flag is in none."""
        distances = np.minimum(positions - origin.view(WORD), bench.tiling.span.astype(WORD))
        return self.scratch.get(bench.arrays.members, BYTE, distances.view(SMALL)).astype(WORD)


class Cursor(NamedTuple):
    """What a thread knows of its window, and hands on along a track."""

    #: A rank at which a scan can start, and the window's cells below it.
    first: Lanes
    below: Lanes
    #: All of its cells, and those that are NaN.
    count: Lanes
    nans: Lanes
