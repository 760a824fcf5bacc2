"""Networks of comparators, which sort a few keys or find those of some ranks."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence

import numpy as np

from numbapool._jit.lanes import Lanes

#: Nine keys as a square: sorts its rows, its columns, and what that leaves open (Floyd, 1964).
#: A median then takes 30 minima and maxima, and not 36, if the last column finds its least first.
_SQUARE = [
    *(
        (first + low * step, first + high * step)
        for step, firsts in ((1, (0, 3, 6)), (3, (0, 1)))
        for first in firsts
        for low, high in ((0, 1), (1, 2), (0, 1))
    ),
    *((5, 8), (2, 5), (5, 8)),
    *((2, 6), (4, 6), (2, 4), (1, 3), (5, 7), (2, 3), (5, 6)),
]
#: These find only the median, in 166 and 184 minima and maxima, and not 184 and 202. They sort
#: groups of five, or the rows and columns of squares. The rest was found by simulated annealing.
_MEDIANS = {
    25: (
        "0-1 3-4 2-4 2-3 0-3 0-2 1-4 1-3 1-2 5-6 8-9 7-9 7-8 5-8 5-7 6-9 6-8 6-7 10-11 13-14 "
        "12-14 12-13 10-13 10-12 11-14 11-13 11-12 15-16 18-19 17-19 17-18 15-18 15-17 16-19 "
        "16-18 16-17 2-17 1-16 3-18 20-21 23-24 22-24 22-23 20-23 20-22 21-24 21-23 21-22 17-22 "
        "12-17 11-21 13-23 13-21 18-21 1-13 14-24 10-20 10-16 3-16 16-23 13-16 3-11 11-18 6-13 "
        "8-16 8-13 8-11 13-18 7-20 2-7 9-22 9-17 5-12 7-12 4-24 4-20 19-20 17-19 0-4 4-14 14-17 "
        "4-9 9-14 12-14 4-7 9-11 0-15 12-15 7-15 7-12 9-12 11-15 11-13 11-12 12-13 "
    ),
    27: (
        "0-1 1-2 0-1 3-4 4-5 3-4 0-3 1-4 2-5 6-7 7-8 6-7 4-7 1-4 5-8 2-5 3-6 0-3 9-10 10-11 9-10 "
        "12-13 13-14 12-13 9-12 10-13 11-14 15-16 16-17 15-16 13-16 10-13 14-17 11-14 12-15 9-12 "
        "5-14 18-19 19-20 18-19 21-22 22-23 21-22 18-21 19-22 20-23 24-25 25-26 24-25 22-25 19-22 "
        "23-26 20-23 21-24 18-21 12-18 5-25 14-25 16-23 13-22 7-16 16-17 6-20 15-20 6-15 5-15 "
        "20-26 20-23 2-24 11-24 2-11 8-24 8-20 1-21 10-21 3-19 1-3 3-13 18-19 11-19 16-19 7-11 "
        "11-16 11-21 7-10 5-11 6-10 15-21 14-16 8-14 8-22 8-15 9-18 0-18 4-13 13-22 4-10 11-13 "
        "8-11 2-10 10-18 11-18 13-18 13-15 11-13 "
    ),
}


def comparators(size: int) -> Iterator[tuple[int, int]]:
    """Yield the pairwise sorting network (Parberry, 1992). It prunes better than Batcher's."""
    if size == 9:
        yield from _SQUARE
        return
    bits = [1 << power for power in range((size - 1).bit_length())]
    for bit in bits:
        yield from ((at, at + bit) for at in range(size - bit) if not at & bit)
    for depth, bit in enumerate(reversed(bits[:-1]), 1):
        for power in range(depth, 0, -1):
            distance = (bit << power) - bit
            yield from ((at, at + distance) for at in range(size - distance) if at & bit)


def _depth_first(pairs: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """Put each comparator just before the first that needs it, so that keys stay in registers."""
    latest, needs, done = dict[int, int](), [], dict[int, tuple[int, int]]()
    for at, pair in enumerate(pairs):
        needs.append([latest[wire] for wire in pair if wire in latest])
        latest |= dict.fromkeys(pair, at)

    def visit(at: int) -> None:
        for earlier in () if at in done else needs[at]:
            visit(earlier)
        done.setdefault(at, pairs[at])

    for at in latest.values():
        visit(at)
    return list(done.values())


def _network_for(size: int, ranks: Collection[int]) -> list[tuple[int, int]]:
    if size in _MEDIANS and list(ranks) == [middle(size)]:
        pairs = (pair.split("-") for pair in _MEDIANS[size].split())
        return [(int(low), int(high)) for low, high in pairs]
    return _depth_first(list(comparators(size)))


def in_order(
    keys: Sequence[Lanes],
    ranks: Collection[int],
    minimum: Callable[..., Lanes] = np.minimum,
    maximum: Callable[..., Lanes] = np.maximum,
) -> list[Lanes]:
    """Return the keys of some ranks, with only the minima and maxima that these depend on."""
    needed, steps = set(ranks), []
    for low, high in reversed(_network_for(len(keys), ranks)):
        steps.append((low, high, low in needed, high in needed))
        if needed & {low, high}:
            needed |= {low, high}
    wires = list(keys)
    for low, high, smaller, larger in reversed(steps):
        a, b = wires[low], wires[high]
        wires[low] = minimum(a, b) if smaller else None
        wires[high] = maximum(a, b) if larger else None
    return [wires[rank] for rank in ranks]


def middle(size: int) -> int:
    """Return the rank that a quantile's network finds."""
    return (size - 1) // 2
