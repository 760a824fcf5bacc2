"""Moves: copies in which every position is a weighted sum of a few digits.

A strided copy is one. So is a rearrangement into blocks, where an axis has two
digits, the block and the place within it, and padding is where a further sum,
a *guard*, leaves its range.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from numbapool._geometry.grid import is_within
from numbapool._jit.lanes import Lanes


class Digit(NamedTuple):
    """One loop of a move."""

    length: int
    #: What each turn adds to the byte in the source, to that in the target, and to each guard.
    steps: tuple[Lanes, ...]


class Move(NamedTuple):
    """Bytes count from the lowest address of each array."""

    #: The slowest first.
    digits: tuple[Digit, ...]
    #: The bytes that are copied in one piece at each position.
    run: int
    #: Each sum where all digits are 0, and the end of its range: a size, or a guard's limit.
    starts: tuple[int, ...]
    limits: tuple[int, ...]
    #: Whether a position beyond a guard is missing in the source, and gives zeros.
    #: Otherwise it is missing in the target.
    pads: bool = False
    #: For indices: their two dtypes. The third sum is then no guard, but added to each of them.
    shifts: tuple[np.dtype[Any], np.dtype[Any]] | None = None


def simplified(digits: Iterable[Digit], size: int, lead: int) -> tuple[tuple[Digit, ...], int]:
    """Sort digits as array `lead` has them in memory, and join those that continue each other.

    Also return the run, for elements of `size` bytes. With a size of 0 there is none.
    """
    ordered = sorted(
        (one for one in digits if one.length > 1), key=lambda one: -abs(one.steps[lead])
    )
    joined: list[Digit] = []
    for digit in ordered:
        if joined and joined[-1].steps == tuple(step * digit.length for step in digit.steps):
            digit = digit._replace(length=digit.length * joined.pop().length)
        joined.append(digit)
    if joined and joined[-1].steps[:2] == (size, size) and not any(joined[-1].steps[2:]):
        size *= joined.pop().length
    return tuple(joined), size


def in_units(sums: tuple[int, ...], source: int, target: int) -> tuple[int, ...]:
    """Count the first two sums in units of some bytes, and leave the guards as they are."""
    return sums[0] // source, sums[1] // target, *sums[2:]


def sums_at(starts: Any, steps: Any, digits: Any) -> list[Lanes]:
    """Return each of a move's sums, given the steps and the value of each digit."""
    return [
        start + sum(digit * own[at] for digit, own in zip(digits, steps, strict=True))
        for at, start in enumerate(starts)
    ]


def within(guards: Iterable[Lanes], limits: Iterable[Lanes]) -> Lanes:
    """Tell where all guards are in their ranges."""
    inside: Lanes = np.True_
    for guard, limit in zip(guards, limits, strict=True):
        inside = inside & is_within(guard, limit)
    return inside
