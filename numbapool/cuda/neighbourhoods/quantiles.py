"""How a thread finds its window's quantile in a sorted tile.

A tile is `odd` if any of its cells is absent or NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbapool._formulas.order.statistics import Found, Quantile
from numbapool._jit.lanes import Lanes
from numbapool._kernels.neighbourhoods.ranks import nth_bit
from numbapool.cuda.neighbourhoods.counting import SMALL, Bench, Cursor, Steps
from numbapool.cuda.neighbourhoods.tiles import (
    COUNTED,
    LAST_BUCKET,
    NAN_PLANE,
    NO_RANK,
    SCANNED,
    WORD,
)
from numbapool.cuda.runtime.instructions import part_of_kernel


def quantile_finder(steps: Steps) -> Callable[..., Any]:
    """Return the part of a kernel that finds the positions of a quantile's cells.

    It bisects the planes for a rank's bucket, and scans from there. After a move, it counts only
    the cells that swap, and scans from the last answer.
    """
    inline = steps.inline
    count_in = steps.count_in
    plus = steps.plus
    formula = cast(Quantile, steps.variant.reader.formula)
    spoils, slides, zero = formula.spoils, steps.variant.slides, SMALL.type(0)

    @inline
    def start(bench: Bench) -> tuple[Lanes, Lanes]:
        """Return half of the buckets, and the taps."""
        levels = (bench.tiling.levels - bench.tiling.bucket_levels).astype(SMALL)
        return SMALL.type(1) << levels >> 1, bench.tiling.taps.astype(SMALL)

    @inline
    def wanted(bench: Bench, count: Lanes, nans: Lanes) -> tuple[Lanes, ...]:
        return formula.wanted(count, count - nans, bench.job.settings.q)

    @inline
    def halve(bucket: Any, half: Any, below: Any, count: Any, rank: Any) -> tuple[Lanes, ...]:
        later = count <= rank
        return np.where(later, bucket + half, bucket), half >> 1, np.where(later, count, below)

    @inline
    def first_rank(bench: Bench, bucket: Lanes) -> Lanes:
        return bucket << bench.tiling.bucket_levels.astype(SMALL)

    @inline
    def swap(bench: Bench, origin: Lanes, group: Lanes, cursor: Cursor) -> Cursor:
        first, below, count, nans = cursor
        origin, table = origin - bench.tiling.track.step.astype(SMALL), bench.arrays.ranks
        for sign, distances in zip(
            (-1, 1), steps.pairs(bench, bench.tiling.groups + group), strict=True
        ):
            ranks = steps.scratch.get(table, WORD, origin + distances.view(SMALL))
            for rank in (ranks[lane] for lane in range(COUNTED)):
                below = below + sign * (rank < 2 * first.view(WORD)).astype(SMALL)
                count = count + sign * (rank != NO_RANK).astype(SMALL)
                nans = nans + sign * (rank & int(spoils)).view(SMALL)
        return Cursor(first, below, count, nans)

    @inline
    def scan(bench: Bench, origin: Lanes, first: Lanes) -> tuple[Lanes, Lanes]:
        """Return a bit for each of some ranks, set if the window has it, and how many are."""
        members = steps.are_members(bench, origin, steps.positions(bench, first))
        bits = sum(members[lane] << lane for lane in range(SCANNED))
        return bits, np.bitwise_count(bits).astype(SMALL)

    @inline
    def pick(bench: Bench, first: Lanes, bits: Lanes, rank: Lanes) -> Lanes:
        return steps.position(bench, first + nth_bit(bits, rank, SCANNED).view(SMALL)).view(SMALL)

    @part_of_kernel
    def bisect(bench: Bench, origin: Any, odd: Any) -> Cursor:
        (half, count), nans = start(bench), zero
        if odd:
            count = count_in(bench, origin, LAST_BUCKET)
            if spoils:
                nans = count_in(bench, origin, NAN_PLANE)
        rank, bucket, below = wanted(bench, count, nans)[0], zero, zero
        while half:
            up_to = count_in(bench, origin, bucket + half - 1)
            bucket, half, below = halve(bucket, half, below, up_to, rank)
        return Cursor(first_rank(bench, bucket), below, count, nans)

    @part_of_kernel
    def find(bench: Bench, origin: Any, odd: Any, moved: Any, cursor: Cursor) -> Any:
        if slides and moved:
            for group in range(bench.tiling.track.groups):
                cursor = swap(bench, origin, group, cursor)
        else:
            cursor = bisect(bench, origin, odd)
        first, below, count, nans = cursor
        (rank, weight, sides), lower, upper = wanted(bench, count, nans), origin, origin
        while slides and below > rank:
            first = plus(first, -SCANNED)
            below = plus(below, -scan(bench, origin, first)[1])
        for side in range(sides):
            bits, more = scan(bench, origin, first)
            while plus(below, more) <= plus(rank, side):
                first, below = plus(first, SCANNED), plus(below, more)
                bits, more = scan(bench, origin, first)
            upper = pick(bench, first, bits, rank + side - below)
            lower = lower if side else upper
        return Cursor(first, below, count, nans), Found(lower, upper, weight, count)

    return find
