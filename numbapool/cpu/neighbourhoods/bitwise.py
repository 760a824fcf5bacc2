"""The CPU's search for quantiles of short keys, with a window in each lane.

It lines a strip's cells up once, and then finds one bit of the result in each round. That takes
more rounds than a `Bisection`, but only a comparison and a sum for each tap.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._formulas.order.statistics import Found, Quantile, Statistic
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.neighbourhoods.frame import Neighbourhood
from numbapool._kernels.neighbourhoods.selection import counter_for
from numbapool._kernels.task import Task
from numbapool.cpu.neighbourhoods import ranks, selection, strips
from numbapool.cpu.neighbourhoods.staging import Stager, lanes_of
from numbapool.cpu.neighbourhoods.strips import Bench, Strip
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek, poke

#: The taps that are counted in one turn of a loop, and the sums that share them. Each sum has to
#: wait for its last term.
_TOGETHER, _SUMS = 8, 4
#: The sums are as narrow as keys. For so many taps, none overflows a byte.
_BLOCK = 255 * _SUMS // _TOGETHER * _TOGETHER
#: With more, the cells that are lined up would not stay in the cache.
_MOST_TAPS = 2**13
#: In cycles: to line a register up, to count it in a round, and the rest of a round.
_LINE_COST, _COUNT_COST, _BIT_COST = 3, 0.25, 12


class BitwiseVariant(NamedTuple):
    """What tells one such kernel from another."""

    stager: Stager
    counter: np.dtype[Any]


class _Census(NamedTuple):
    """What a window's cells are like."""

    count: Lanes
    nans: Lanes
    #: The least and the greatest key.
    low: Lanes
    high: Lanes


def bitwise_kernel(variant: BitwiseVariant) -> Callable[..., None]:
    """Return the function that computes one band of tiles."""
    stager, counter = variant
    formula, lanes = cast(Quantile, stager.reader.formula), lanes_of(stager.reader)
    keys, inline = formula.keys, inliner_for(lanes)
    dtype, signed = keys.dtype, np.dtype(f"i{keys.dtype.itemsize}")
    top_bit, interpolates = 1 << (8 * dtype.itemsize - 1), formula.interpolates
    zeros, lasts = np.zeros(lanes, counter), np.full(lanes, keys.last)
    no_census = inline(constant(_Census(zeros, zeros, lasts, ~lasts)))
    no_count, no_key = inline(constant(zeros)), inline(constant(lasts))
    no_sums = inline(constant((~lasts,) * _SUMS))

    def comparable(key: Lanes) -> Lanes:
        """Before AVX-512, only signed numbers are compared in one instruction."""
        return (key ^ top_bit).view(signed)

    def in_line(bench: Bench, tap: Lanes) -> Lanes:
        return peek(bench.spare, dtype, tap * lanes, lanes).view(signed)

    def line_up(bench: Bench, tap: Lanes, key: Lanes) -> None:
        poke(bench.spare, tap * lanes, comparable(key).view(dtype))

    @inline
    def take_cell(bench: Bench, strip: Strip, tap: Lanes, seen: _Census) -> _Census:
        key = bench.staged(0, dtype, strip, tap, lanes)
        line_up(bench, tap, key)
        return _Census(seen[0] + 1, seen[1], np.minimum(seen.low, key), np.maximum(seen.high, key))

    @inline
    def take_tap(bench: Bench, strip: Strip, tap: Lanes, seen: _Census) -> _Census:
        """One that is absent gets the last key, which is below no other."""
        key, mark = (bench.staged(array, dtype, strip, tap, lanes) for array in (0, 1))
        filled, present = np.where(mark == 0, key, keys.last), mark == 0
        line_up(bench, tap, filled)
        return _Census(
            seen.count + present.astype(counter),
            seen.nans + (present & keys.is_nan(key)).astype(counter),
            np.minimum(seen.low, filled),
            np.maximum(seen.high, np.where(present, key, 0)),
        )

    @inline
    def open_search(bench: Bench, seen: _Census) -> tuple[Lanes, ...]:
        """Return the rank, its weight, and the least and the greatest key that it can have."""
        for tap in range(_TOGETHER - 1):
            line_up(bench, bench.layout.taps + tap, lasts)
        wanted = formula.rank_with_nans(seen.count, seen.count - seen.nans, bench.job.settings.q)
        return *wanted, seen.low, np.maximum(seen.low, seen.high)

    @inline
    def raised(key: Lanes, high: Lanes, bit: Lanes) -> tuple[Lanes, Lanes]:
        """Also tell whether the bit can be needed."""
        room = high - key
        return key + np.minimum(room, bit.astype(dtype)), np.any(room >= bit.astype(dtype))

    @inline
    def count_below(bench: Bench, first: Lanes, pivot: Lanes, sums: Any) -> tuple[Lanes, ...]:
        below = [in_line(bench, first + tap) < comparable(pivot) for tap in range(_TOGETHER)]
        terms = (sum(one.astype(dtype) for one in below[at::_SUMS]) for at in range(_SUMS))
        return tuple(map(np.add, sums, terms))

    @inline
    def added(count: Lanes, sums: Any) -> Lanes:
        return count + sum(one.astype(counter) for one in sums)

    @inline
    def settled(key: Lanes, pivot: Lanes, below: Lanes, rank: Lanes) -> Lanes:
        return np.where(below <= rank, pivot, key)

    @inline
    def look_above(bench: Bench, tap: Lanes, key: Lanes, count: Lanes, nearest: Lanes) -> Any:
        """Count the keys up to one, and find the next."""
        own = in_line(bench, tap).view(dtype) ^ top_bit
        following = np.minimum(nearest, np.where(own > key, own, keys.last))
        return count + (own <= key).astype(counter), following

    @inline
    def finish(bench: Bench, strip: Strip, found: Found, rank: Lanes, up_to: Lanes) -> None:
        found = found._replace(upper=np.where(up_to > rank + 1, found.lower, found.upper))
        bench.store(strip, formula.finish(found, bench.job.settings), lanes)

    @part_of_kernel
    def search_strip(bench: Bench, strip: Strip) -> None:
        taps, seen = bench.layout.taps, no_census()
        for tap in range(taps if strip.whole else 0):
            seen = take_cell(bench, strip, tap, seen)
        for tap in range(0 if strip.whole else taps):
            seen = take_tap(bench, strip, tap, seen)
        (rank, weight, key, high), bit = open_search(bench, seen), top_bit
        while bit:
            (pivot, needed), below, tap = raised(key, high, bit), no_count(), 0
            if needed:
                while tap < taps:
                    sums, stop = no_sums(), tap + _BLOCK if tap + _BLOCK < taps else taps
                    while tap < stop:
                        sums = count_below(bench, tap, pivot, sums)
                        tap += _TOGETHER
                    below = added(below, sums)
                key = settled(key, pivot, below, rank)
            bit >>= 1
        up_to, upper = no_count(), no_key()
        for tap in range(taps * interpolates):
            up_to, upper = look_above(bench, tap, key, up_to, upper)
        finish(bench, strip, Found(key, upper, weight, seen.count), rank, up_to)

    return strips.search_kernel(stager, search_strip)


def _strip_cost(own: Neighbourhood) -> int:
    bits = 8 * own.formula.source.size
    return math.ceil(own.taps * _LINE_COST + bits * (own.taps * _COUNT_COST + _BIT_COST))


def cost(own: Neighbourhood) -> float:
    """Return about how many cycles a pass takes, or infinity if it cannot be done this way."""
    if not (type(own.formula) is Quantile and own.formula.source.size <= 2):
        return math.inf
    return own.windows * selection.cost_in_strips(own, _strip_cost(own), _MOST_TAPS)


def _can(task: Task) -> bool:
    return cost(Neighbourhood.of(task)) < math.inf


def _pays(task: Task) -> bool:
    own = Neighbourhood.of(task)
    return task.worth_specialising and cost(own) < min(
        ranks.cost(own), own.windows * selection.cost(own)
    )


def _prepare(task: Task, device: object) -> Plan:
    own = Neighbourhood.of(task)
    kernel = bitwise_kernel, BitwiseVariant(strips.stager_for(own), counter_for(own, own.taps))
    taps = np.argwhere(own.members).T
    return single(strips.prepare(own, kernel, taps, True, _strip_cost(own), own.taps + _TOGETHER))


BITWISE = Family("bitwise", _can, _pays, _prepare, (Statistic,), reads_views=True)
