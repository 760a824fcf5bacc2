"""The majority of a tile that is one box: the longest run of equal keys, once it is sorted."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbapool._formulas.order.statistics import Found, Leader, Majority
from numbapool._jit.lanes import Inliner, Lanes, constant
from numbapool.cuda.neighbourhoods.counting import SMALL, Bench
from numbapool.cuda.neighbourhoods.tiles import RanksVariant
from numbapool.cuda.runtime.instructions import part_of_kernel


def run_finder(variant: RanksVariant, inline: Inliner, barrier: Any) -> Callable[..., Found]:
    """Return the part of a kernel that finds it, in a block's first thread. Leaders are ranks."""
    formula, scratch = cast(Majority, variant.reader.formula), variant.scratch
    nobody = Leader(SMALL.type(0), SMALL.type(0))

    def key_at(bench: Bench, rank: Lanes) -> tuple[Lanes, Lanes]:
        """Also tell whether a cell has that rank."""
        last = (SMALL.type(1) << bench.tiling.levels.astype(SMALL)) - 1
        inside = np.minimum(np.maximum(rank.astype(SMALL), 0), last)
        key, position = variant.entries.unpacked(variant.entries.get(bench.arrays, inside))
        return key, (inside == rank) & (position < variant.flags[0])

    def ties(bench: Bench, rank: Lanes, other: Lanes) -> Lanes:
        (key, _), (other_key, present) = key_at(bench, rank), key_at(bench, other)
        return present & (key == other_key)

    @inline
    def starts_longer_run(bench: Bench, rank: Lanes, leader: Leader) -> Lanes:
        idle = formula.abstains(key_at(bench, rank)[0], bench.job.settings)
        return ties(bench, rank, rank + leader.votes) & ~ties(bench, rank, rank - 1) & ~idle

    @inline
    def leader_of(first: Lanes, last: Lanes) -> Leader:
        return Leader((last + 1 - first).astype(SMALL), first.astype(SMALL))

    @inline
    def offer(bench: Bench, thread: Lanes, leader: Leader) -> None:
        for at, number in enumerate(leader):
            scratch.put(
                bench.arrays.order, 2 * thread.astype(SMALL) + at, number.astype(variant.position)
            )

    @inline
    def take(bench: Bench, thread: Lanes, leader: Leader) -> Leader:
        places = (2 * thread.astype(SMALL) + at for at in (0, 1))
        votes, rank = (
            scratch.get(bench.arrays.order, variant.position, at).astype(SMALL) for at in places
        )
        wins = votes + (rank < leader.key).astype(SMALL) > leader.votes
        return Leader(np.maximum(votes, leader.votes), np.where(wins, rank, leader.key))

    @inline
    def finish(bench: Bench, leader: Leader, last: Lanes) -> Found:
        (key, _), (last_key, _) = key_at(bench, leader.key), key_at(bench, last)
        key = np.where(leader.votes > 0, key, formula.ignored(bench.job.settings))
        key = np.where(formula.keys.is_nan(last_key), last_key, key)
        return Found(key, key, None, last + 1)

    @inline
    def is_cell(bench: Bench, rank: Lanes) -> Lanes:
        return key_at(bench, rank)[1]

    is_tied, start = inline(ties), inline(constant(nobody))

    @part_of_kernel
    def find(bench: Bench, thread: Any, threads: Any) -> Found:
        leader, rank, count = start(), thread, 1 << bench.tiling.levels
        while rank < count:
            if starts_longer_run(bench, rank, leader):
                last, step = rank, count
                while step:
                    last, step = last + step * is_tied(bench, rank, last + step), step // 2
                leader = leader_of(rank, last)
            rank += threads
        last, step = -1, count
        while step:
            last, step = last + step * is_cell(bench, last + step), step // 2
        half = threads // 2
        while half:
            if half <= thread < 2 * half:
                offer(bench, thread, leader)
            barrier()
            if thread < half:
                leader = take(bench, thread + half, leader)
            half //= 2
        return finish(bench, leader, last)

    return find
