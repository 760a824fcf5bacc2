"""Moves on the CPU: rearranging into blocks, and back."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbapool import _variant
from numbapool._divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._grid import ceil_divide
from numbapool._lanes import Lanes
from numbapool._moves import Digit, Move, sums_at, within
from numbapool._trees import bind, leaves
from numbapool.cpu import driver
from numbapool.cpu.instructions import REGISTER_BYTES, inliner_for, keep_loops_as_written
from numbapool.cpu.memory import load, peek, poke
from numbapool.cpu.threads import band_count

#: A longer row is cut into segments, for threads to share.
SEGMENT_BYTES = 2**15
_MOST_STRANDS = 8


class Kind(NamedTuple):
    """What tells one move kernel from another."""

    pads: bool
    unit: np.dtype[Any]
    #: The units that one instruction moves.
    lanes: int
    #: If above 1, the spatial array's rows interleave this many rows of the packed one.
    strands: int
    #: Otherwise runs are copied, and this says whether one is longer than `lanes`.
    in_pieces: bool
    digits: int
    guards: int
    index: np.dtype[Any]  # type: ignore[assignment]


class _Row(NamedTuple):
    """The innermost loop. Only the first guard changes along it."""

    length: Lanes
    steps: tuple[Lanes, ...]
    #: Its turns, and those of one segment.
    turns: Lanes
    segment: Lanes
    #: The length of a run, or else the distance between strands.
    extent: Lanes


class _Numbers(NamedTuple):
    #: For each outer digit but the first, and for the segments.
    counts: tuple[Divider, ...]
    steps: tuple[tuple[Lanes, ...], ...]
    starts: tuple[Lanes, ...]
    limits: tuple[Lanes, ...]
    row: _Row


class _Job(NamedTuple):
    source: Any
    target: Any
    numbers: _Numbers


class _Start(NamedTuple):
    """Where a row starts, and whether the guards that do not change along it hold."""

    source: Lanes
    target: Lanes
    guard: Lanes
    exists: Lanes


def _split_strands(kind: Kind, job: _Job, start: _Start, turn: Lanes, _: Lanes) -> None:
    """Load some blocks, clear their padding, and store a register of each strand."""
    row, limits, cells = job.numbers.row, job.numbers.limits, kind.lanes * kind.strands
    block = np.minimum(turn * kind.lanes, row.length - kind.lanes)
    first = start.guard + block * kind.strands
    loaded = load(job.source, kind.unit, limits[0], start.source + block * kind.strands, cells)
    # Compared at the data's own width, the answer is in the form that a select needs.
    narrow = f"u{max(kind.unit.itemsize, 1 + (cells > 255))}"
    low, high = (np.minimum(np.maximum(edge - first, 0), cells) for edge in (0, limits[2]))
    count = np.where(start.exists, high - low, 0).astype(narrow)
    loaded = np.where(np.arange(cells, dtype=narrow) - low.astype(narrow) < count, loaded, 0)
    for strand in range(kind.strands):
        values = loaded[np.arange(strand, cells, kind.strands)]
        poke(job.target, start.target + strand * row.extent + block, values)


def _join_strands(kind: Kind, job: _Job, start: _Start, turn: Lanes, _: Lanes) -> None:
    """Load a register of each strand, from whichever the first cell is in, and interleave them."""
    cells = kind.lanes * kind.strands
    first = np.minimum(turn * cells, job.numbers.limits[2] - cells) - start.guard
    strands = []
    for place in (first + more for more in range(kind.strands)):
        there = place % kind.strands * job.numbers.row.extent + place // kind.strands
        strands.append(peek(job.source, kind.unit, start.source + there, kind.lanes))
    order = np.arange(cells).reshape(kind.strands, -1).T.ravel()
    poke(job.target, start.target + first, np.concatenate(strands)[order])


def _copy_piece(kind: Kind, job: _Job, start: _Start, turn: Lanes, piece: Lanes) -> None:
    """Copy part of a run, or zeros. Under a crop, the turns in the padding have been left out."""
    row = job.numbers.row
    skipped = np.minimum(piece * kind.lanes, row.extent - kind.lanes) if kind.in_pieces else 0
    source, target, guard = (
        first + turn * step for first, step in zip(start, row.steps, strict=False)
    )
    inside = start.exists & within([guard], job.numbers.limits[2:3]) if kind.pads else np.True_
    values = peek(job.source, kind.unit, np.where(inside, source + skipped, 0), kind.lanes)
    poke(job.target, target + skipped, np.where(inside, values, 0))


def move_kernel(kind: Kind) -> Callable[..., None]:
    """Return the function that moves one band of rows.

    The last register of a row or of a run overlaps the one before it, so nothing runs over.
    """
    inline, sums = inliner_for(kind.lanes), (None,) * (2 + kind.guards)
    row = _Row(None, sums[:3], None, None, None)
    blank = _Numbers((UNKNOWN_DIVIDER,) * kind.digits, (sums,) * kind.digits, sums, sums, row)
    step = _copy_piece if kind.strands == 1 else _split_strands if kind.pads else _join_strands

    @inline
    def open_job(packet: Any, band: Lanes) -> tuple[_Job, Lanes]:
        """Also return the pieces in a run."""
        keep_loops_as_written(band)
        (source, target), _, given = driver.unpack(packet, 2, len(leaves(blank)))
        numbers = bind(blank, given, np.dtype(np.int64))
        pieces = ceil_divide(numbers.row.extent, kind.lanes) if kind.in_pieces else np.int64(1)
        return _Job(source, target, numbers), pieces

    @inline
    def start_segment(job: _Job, item: Lanes) -> tuple[_Start, Lanes, Lanes]:
        """Return where a segment's row starts, and the range of its turns."""
        counts, steps, starts, limits, row = job.numbers
        found = split_up(item.astype(kind.index), counts)
        *digits, segment = (digit.astype(np.int64) for digit in found)
        source, target, guard, *others = sums_at(starts, steps, digits)
        start = _Start(source, target, guard, within(others, limits[3:]))
        first, stop = segment * row.segment, np.minimum((segment + 1) * row.segment, row.turns)
        if not kind.pads and kind.strands == 1:
            low, high = (
                ceil_divide(np.maximum(edge - guard, 0), row.steps[2]) for edge in (0, limits[2])
            )
            first, stop = np.maximum(first, low), np.minimum(stop, high)
        return start, first, stop if kind.pads else np.where(start.exists, stop, 0)

    @inline
    def take_turn(job: _Job, start: _Start, turn: Lanes, piece: Lanes) -> None:
        step(kind, job, start, turn, piece)

    def move(packet: Any, band: int, first: int, last: int) -> None:
        """Go through the spatial array in its memory order, a segment of a row at a time."""
        job, pieces = open_job(packet, band)
        for item in range(first, last):
            start, first_turn, stop = start_segment(job, item)
            for turn in range(first_turn, stop):
                for piece in range(pieces):
                    take_turn(job, start, turn, piece)

    return move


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


def prepare_move(move: Move, device: object = None) -> Callable[[Sequence[int], object], None]:
    """Return a function that moves between the arrays whose lowest addresses it is given."""
    single, strands = Digit(1, (0,) * len(move.starts)), _strands(move)
    *outer, before, last = single, single, *move.digits
    if strands > 1:
        row, size, extent = before, move.run, last.steps[move.pads] // move.run
    else:  # The longer loop goes inside, unless that would come back to a row that is gone.
        swap = last.length < min(before.length, _MOST_STRANDS)
        row, size, extent = before if swap else last, 1, move.run
        outer.append(last if swap else before)
    outer = [digit for digit in outer if digit.length > 1] or [single]
    move, row = _with_row_guard(move._replace(digits=tuple(outer)), row, strands)

    def in_units(sums: tuple[int, ...]) -> tuple[int, ...]:
        return sums[0] // size, sums[1] // size, *sums[2:]

    length = row.length if move.pads or strands == 1 else move.limits[2] // strands
    lanes = _power_of_two(min(length if strands > 1 else move.run, REGISTER_BYTES // size))
    cells = row.length * strands if move.pads else move.limits[2]
    turns = ceil_divide(cells, lanes * strands) if strands > 1 else row.length
    segment = ceil_divide(SEGMENT_BYTES, move.run * (lanes * strands if strands > 1 else 1))
    counts = [digit.length for digit in move.digits] + [ceil_divide(turns, segment)]
    items, limits = math.prod(counts), in_units(move.limits)
    kind = Kind(
        move.pads,
        np.dtype(f"u{size}"),
        lanes,
        strands,
        strands == 1 and move.run > lanes,
        len(move.digits),
        len(limits) - 2,
        np.dtype(np.int32 if items < _variant.NARROW_BELOW else np.int64),
    )
    numbers = _Numbers(
        tuple(map(Divider.of, counts[1:])),
        tuple(in_units(digit.steps) for digit in move.digits),
        in_units(move.starts),
        limits,
        _Row(row.length, in_units(row.steps), turns, segment, extent),
    )
    extents = [(limit, kind.unit) for limit in limits[:2]]
    run = driver.launcher(move_kernel, kind, items, 0.0, leaves(numbers), extents)
    return lambda addresses, stream: run(addresses, band_count(items, move.limits[1] // 2))
