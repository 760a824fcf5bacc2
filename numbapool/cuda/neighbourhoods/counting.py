"""How a thread finds its window's statistic in a tile that is sorted, and has its planes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._formulas.order.statistics import Found, Leader, Majority, Quantile
from numbapool._jit.lanes import Inliner, Lanes
from numbapool._kernels.neighbourhoods.frame import Job
from numbapool._kernels.neighbourhoods.ranks import nth_bit
from numbapool._kernels.trees import leaves, refill
from numbapool.cuda.neighbourhoods.tiles import (
    BYTE,
    COUNTED,
    LAST_BUCKET,
    NAN_PLANE,
    NO_RANK,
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


def quantile_finder(steps: Steps) -> Callable[..., Any]:
    """Return the part of a kernel that finds the positions of a quantile's cells.

    It bisects the planes for a rank's bucket, and scans from there. After a move, it counts only
    the cells that swap, and scans from the last answer.
    """
    inline, count_in, plus, formula = (
        steps.inline,
        steps.count_in,
        steps.plus,
        cast(Quantile, steps.variant.reader.formula),
    )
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


class _Poll(NamedTuple):
    """A majority's votes so far. Its keys are positions, or -1."""

    leader: Leader
    #: The value that is being counted. It has a flag if it gets no votes.
    current: Lanes
    votes: Lanes
    #: The window's cells before it.
    below: Lanes


def majority_finder(steps: Steps) -> Callable[..., Any]:
    """Return the part of a kernel that finds a position of the majority, or -1 if none has a vote.

    It counts the votes in the order of the ranks. The planes skip each run of buckets of one value.
    """
    inline, count_in, plus = steps.inline, steps.count_in, steps.plus
    spoils, (_, new, abstains) = steps.variant.reader.formula.spoils, steps.variant.flags
    zero = SMALL.type(0)

    @inline
    def start(bench: Bench) -> tuple[_Poll, Lanes, Lanes]:
        """Also return the buckets, and the ranks in each."""
        levels, each = (
            one.astype(SMALL) for one in (bench.tiling.levels, bench.tiling.bucket_levels)
        )
        poll = _Poll(Leader(zero, zero - 1), zero, zero, zero)
        return poll, SMALL.type(1) << levels - each, SMALL.type(1) << each

    def close(poll: _Poll) -> _Poll:
        leader = poll.leader.against(np.where(poll.current & abstains, 0, poll.votes), poll.current)
        return _Poll(leader, poll.current, zero, poll.below + poll.votes)

    @inline
    def count_ranks(bench: Bench, origin: Lanes, first: Lanes, poll: _Poll) -> _Poll:
        flagged = steps.positions(bench, first)
        members = steps.are_members(bench, origin, flagged & ~WORD.type(new | abstains)).view(SMALL)
        for lane in range(SCANNED):
            next_value = close(poll)._replace(current=(flagged[lane] & ~WORD.type(new)).view(SMALL))
            pairs = zip(leaves(next_value), leaves(poll), strict=True)
            poll = refill(poll, (np.where(flagged[lane] & new, *pair) for pair in pairs))
            poll = poll._replace(votes=poll.votes + members[lane])
        return poll

    @inline
    def changes(bench: Bench, bucket: Lanes) -> Lanes:
        """Tell whether any value starts in a bucket."""
        return steps.scratch.get(bench.arrays.changes, BYTE, bucket.astype(SMALL)) != 0

    @inline
    def skip_to(poll: _Poll, count: Lanes) -> _Poll:
        return poll._replace(votes=count - poll.below)

    @inline
    def finish(poll: _Poll, nans: Lanes) -> Found:
        leader, last, _, count = close(poll)
        position = np.where(nans > 0, last, leader.key)
        return Found(position, position, np.float64(0), count)

    @part_of_kernel
    def find(bench: Bench, origin: Any, odd: Any, moved: Any, cursor: Cursor) -> Any:
        (poll, buckets, ranks), bucket = start(bench), zero
        while bucket < buckets:
            if changes(bench, bucket):
                for first in range(bucket * ranks, (bucket + 1) * ranks, SCANNED):
                    poll = count_ranks(bench, origin, first, poll)
            elif bucket + 1 == buckets or changes(bench, bucket + 1):
                poll = skip_to(poll, count_in(bench, origin, bucket))
            bucket = plus(bucket, 1)
        return cursor, finish(poll, count_in(bench, origin, NAN_PLANE) if spoils and odd else zero)

    return find


def finder(variant: RanksVariant, inline: Inliner) -> Callable[..., Any]:
    """Return the part of a kernel that finds a window's cells.

    A tile is `odd` if any of its cells is absent or NaN.
    """
    is_majority = isinstance(variant.reader.formula, Majority)
    return (majority_finder if is_majority else quantile_finder)(Steps(variant, inline))
