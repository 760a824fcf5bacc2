"""Moves on a GPU: rearranging into blocks and back. The same kernel does strided copies."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.moves import Digit, Move, in_units, sums_at, within
from numbapool._kernels.task import index_dtype
from numbapool._kernels.trees import bind, unbaked
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.memory import gather, scatter
from numbapool.cuda.runtime.sweep import sweep_kernel

_WIDEST_UNIT = 8
#: The elements that threads write one after another.
_STRETCH = 4096
_MOST_STRANDS = 4


class _Numbers(NamedTuple):
    """A move in the units that are copied."""

    #: For each digit but the first.
    counts: tuple[Divider, ...]
    steps: tuple[tuple[Lanes, ...], ...]
    starts: tuple[Lanes, ...]
    #: Of the guards.
    limits: tuple[Lanes, ...]
    #: Of the digit that a thread's lanes share out: its length, and the steps from one thread
    #: and from one lane to the next.
    length: Lanes
    jump: Lanes
    apart: Lanes
    #: The steps of the digit that each thread has all of.
    weave: tuple[Lanes, ...]


class Kind(NamedTuple):
    """What tells one move kernel from another."""

    source: np.dtype[Any]
    target: np.dtype[Any]
    pads: bool
    shifts: bool
    #: A thread's elements, and the digit that they share out.
    lanes: int
    shared: int
    #: The length of a digit that each thread has all of, with that many times the lanes.
    strands: int
    #: None stands for a number that is passed at run time.
    baked: _Numbers
    index: np.dtype[Any]  # type: ignore[assignment]


def move_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel for one kind of move.

    Neighbouring threads take neighbouring elements. Each takes several, which differ
    in only one or two digits, so that it works out where it is just once.
    """

    def move(arrays: Any, given: Any, item: Lanes) -> None:
        numbers = bind(kind.baked, given, kind.index)
        digits = split_up(item.astype(kind.index), numbers.counts)
        digits[kind.shared] = digits[kind.shared] * numbers.jump
        lane, strand = np.divmod(
            np.arange(kind.lanes * kind.strands, dtype=kind.index), kind.strands
        )
        further = lane * numbers.apart
        exists = digits[kind.shared] + further < numbers.length
        firsts = sums_at(numbers.starts, numbers.steps, digits)
        source, target, *rest = sums_at(
            firsts, [numbers.steps[kind.shared], numbers.weave], [further, strand]
        )
        inside = exists if kind.shifts else exists & within(rest, numbers.limits)
        values = gather(arrays[0], kind.source, source, inside).astype(kind.target)
        if kind.shifts:
            values = np.where(values < 0, values, values + rest[0])
        scatter(arrays[1], target, values, exists if kind.pads else inside)

    return sweep_kernel(move, capability)


def _woven(digits: list[Digit]) -> Digit:
    """Take out a short digit that is the fastest in the source, but not in the target.

    A thread that has all of it uses the whole of each line that it loads.
    """
    finest = [min(digits, key=lambda digit: abs(digit.steps[side])) for side in (0, 1)]
    if finest[0] is finest[1] or finest[0].length > _MOST_STRANDS:
        return Digit(1, (0,) * len(finest[0].steps))
    digits.remove(finest[0])
    return finest[0]


def _arranged(digits: Sequence[Digit], lanes: int) -> tuple[list[Digit], int]:
    """Return the digits in the order of the threads, and the one that their lanes share out.

    Stores are dear unless they fill whole lines, so the fastest digits follow the target.
    The others follow the source, whose lines are then used up while they are in the cache.
    """
    slow, fast = sorted(digits, key=lambda digit: -abs(digit.steps[1])), list[Digit]()
    while slow and (wanted := ceil_divide(_STRETCH, math.prod(one.length for one in fast))) > 1:
        length, steps = slow.pop()
        factors = (
            part for part in range(wanted, min(8 * wanted, length // 8)) if length % part == 0
        )
        part = next(factors, length)  # Of a long digit, only take a part.
        fast.insert(0, Digit(part, steps))
        slow += [Digit(length // part, tuple(step * part for step in steps))] * (part < length)
    digits = sorted(slow, key=lambda digit: -abs(digit.steps[0])) + fast
    lengths = [digit.length for digit in digits]
    choices = [*range(len(slow))[::-1], *range(len(slow), len(digits))]
    fitting = (at for at in choices if 4 * (-lengths[at] % lanes) <= lengths[at])
    return digits, next(fitting, lengths.index(max(lengths)))


def _launcher(move: Move, device: int, alignment: int) -> Launch:
    if move.shifts:
        dtypes, digits = move.shifts, list(move.digits)
    else:  # Runs move in the widest pieces that all of them are aligned to.
        steps = (step for digit in move.digits for step in digit.steps[:2])
        unit = math.gcd(alignment, move.run, *move.starts[:2], *steps)
        dtypes = (np.dtype(f"u{unit}"),) * 2
        digits = [*move.digits, Digit(move.run // unit, (unit, unit, *[0] * len(move.starts[2:])))]

    counted = partial(in_units, source=dtypes[0].itemsize, target=dtypes[1].itemsize)
    digits = [one for one in digits if one.length > 1] or [Digit(1, (0,) * len(move.starts))]
    weave = _woven(digits)
    # Fewer loads in flight leave memory idle, and more streams of stores slow it down.
    lanes = (4 if dtypes[0].itemsize >= 4 else 8) // weave.length
    digits, shared = _arranged(digits, lanes)
    counts = [digit.length for digit in digits]
    counts[shared] = ceil_divide(counts[shared], lanes)
    # Lanes stay close together, unless that would part neighbouring threads.
    spacing = (lanes, 1) if math.prod(counts[shared + 1 :]) >= driver.WARP else (1, counts[shared])
    starts, limits = counted(move.starts), counted(move.limits)
    numbers = _Numbers(
        tuple(map(Divider.of, counts[1:])),
        tuple(counted(digit.steps) for digit in digits),
        starts,
        limits[2:],
        digits[shared].length,
        *spacing,
        counted(weave.steps),
    )
    baked = _Numbers(
        (UNKNOWN_DIVIDER,) * len(numbers.counts),
        # Most digits leave a guard alone.
        tuple((None, None, *(None if step else 0 for step in own[2:])) for own in numbers.steps),
        (None,) * len(starts),
        (None,) * len(numbers.limits),
        None,
        None,
        None,
        tuple(None if step else 0 for step in numbers.weave),
    )
    ends = [digit.length + lanes * (at == shared) for at, digit in enumerate(digits)]
    sizes = [tuple(map(abs, own)) for own in (*numbers.steps, numbers.weave)]
    index = index_dtype(math.prod(ends), *sums_at(map(abs, starts), sizes, [*ends, weave.length]))
    kind = Kind(*dtypes, move.pads, bool(move.shifts), lanes, shared, weave.length, baked, index)
    source = driver.Source(move_kernel, kind, index)
    extents = list(zip(limits, dtypes, strict=False))
    return driver.launcher(source, device, math.prod(counts), 0.0, unbaked(baked, numbers), extents)


def prepare(move: Move, device: int) -> Launch:
    """Return a function that moves between the arrays whose lowest addresses it is given."""

    @cache
    def launcher(alignment: int) -> Launch:
        return _launcher(move, device, alignment)

    return lambda addresses, stream: launcher(math.gcd(_WIDEST_UNIT, *addresses))(addresses, stream)
