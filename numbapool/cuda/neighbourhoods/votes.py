"""How a thread finds its window's majority in a sorted tile.

A tile is `odd` if any of its cells is absent or NaN.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.order.statistics import Found, Leader
from numbapool._jit.lanes import Lanes
from numbapool._kernels.trees import leaves, refill
from numbapool.cuda.neighbourhoods.counting import SMALL, Bench, Cursor, Steps
from numbapool.cuda.neighbourhoods.tiles import (
    BYTE,
    NAN_PLANE,
    SCANNED,
    WORD,
)
from numbapool.cuda.runtime.instructions import part_of_kernel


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
