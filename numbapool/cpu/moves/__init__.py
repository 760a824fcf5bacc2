"""Plans and runs moves on the CPU."""

from __future__ import annotations

import math
from functools import partial

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.divider import Divider
from numbapool._kernels.moves import Digit, Move, in_units
from numbapool._kernels.task import index_dtype
from numbapool._kernels.trees import leaves
from numbapool.cpu.moves.kernel import Allotment, Kind, Numbers, Row, move_kernel
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES
from numbapool.cpu.runtime.pacing import Workload

#: An item has about this many bytes: part of a long row, or a few short ones.
ITEM_BYTES = 2**13
_MOST_STRANDS = 8


def _power_of_two(most: int) -> int:
    return 1 << most.bit_length() - 1


def _strands(move: Move) -> int:
    """Return how many strands the last two digits interleave, or 1 if they do something else."""
    if len(move.digits) < 2 or move.run not in (1, 2, 4, 8):
        return 1
    blocks, places = move.digits[-2:]
    spatial, packed = (0, 1) if move.pads else (1, 0)
    positions = [move.starts, move.limits, *(digit.steps for digit in move.digits)]
    woven = (
        places.length <= _MOST_STRANDS
        and places.steps[spatial] == blocks.steps[packed] == move.run
        and all(
            blocks.steps[at] == places.length * places.steps[at]
            for at in (spatial, *range(2, len(move.starts)))
        )
        and not any(number % move.run for one in positions for number in one[:2])
    )
    # A crop may leave less than one block.
    cropped = [limit for step, limit in zip(places.steps[2:], move.limits[2:], strict=True) if step]
    return places.length if woven and min(cropped, default=math.inf) >= places.length else 1


def _with_row_guard(move: Move, row: Digit, strands: int) -> tuple[Move, Digit]:
    """Put the guard that changes along a row first. If there is none, add one that holds."""
    at = next((at for at in range(2, len(row.steps)) if row.steps[at]), None)

    def arranged(sums: tuple[int, ...], otherwise: int) -> tuple[int, ...]:
        if at is None:
            return *sums[:2], otherwise, *sums[2:]
        return *sums[:2], sums[at], *sums[2:at], *sums[at + 1 :]

    return move._replace(
        digits=tuple(Digit(length, arranged(steps, 0)) for length, steps in move.digits),
        starts=arranged(move.starts, 0),
        limits=arranged(move.limits, row.length * strands),
    ), Digit(row.length, arranged(row.steps, strands)[:3])


def prepare(move: Move, device: object) -> Launch:
    """Return a function that moves between the arrays whose lowest addresses it is given."""
    single, strands = Digit(1, (0,) * len(move.starts)), _strands(move)
    *outer, before, last = single, single, *move.digits
    if strands > 1:
        row, size, extent = before, move.run, last.steps[move.pads] // move.run
    else:  # A very short loop goes outside the one before it.
        swap = last.length < min(before.length, _MOST_STRANDS)
        row, size, extent = before if swap else last, 1, move.run
        outer.append(last if swap else before)
    outer = [digit for digit in outer if digit.length > 1] or [single]
    move, row = _with_row_guard(move._replace(digits=tuple(outer)), row, strands)

    counted = partial(in_units, source=size, target=size)
    length = row.length if move.pads or strands == 1 else move.limits[2] // strands
    lanes = _power_of_two(min(length if strands > 1 else move.run, REGISTER_BYTES // size))
    cells = row.length * strands if move.pads else move.limits[2]
    turns = ceil_divide(cells, lanes * strands) if strands > 1 else row.length
    turn_bytes = move.run * (lanes * strands if strands > 1 else 1)
    counts = [digit.length for digit in move.digits]
    stacked = max(range(len(counts))[-2:], key=counts.__getitem__)
    rows = Allotment(counts[stacked], ceil_divide(ITEM_BYTES, turn_bytes * turns))
    segments = Allotment(turns, ceil_divide(ITEM_BYTES, turn_bytes))
    counts[stacked] = ceil_divide(*rows)
    counts.append(ceil_divide(*segments))
    items, limits = math.prod(counts), counted(move.limits)
    pieces = 1 if strands > 1 else ceil_divide(move.run, lanes)
    kind = Kind(
        move.pads,
        np.dtype(f"u{size}"),
        lanes,
        strands,
        pieces if pieces <= 2 else None,
        len(move.digits),
        stacked,
        len(limits) - 2,
        index_dtype(items),
    )
    numbers = Numbers(
        tuple(map(Divider.of, counts[1:])),
        tuple(counted(digit.steps) for digit in move.digits),
        counted(move.starts),
        limits,
        Row(row.length, counted(row.steps), extent),
        rows,
        segments,
    )
    extents = [(limit, kind.unit) for limit in limits[:2]]
    work = Workload(items, move.limits[1] // 2)
    return driver.launcher(move_kernel, kind, work, 0.0, leaves(numbers), extents)
