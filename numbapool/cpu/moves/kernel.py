"""The CPU's move kernel: rearranging into blocks, and back."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.moves import sums_at, within
from numbapool._kernels.trees import bind, leaves
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import inliner_for, keep_loops_as_written
from numbapool.cpu.runtime.memory import load, peek, poke


class Kind(NamedTuple):
    """What tells one move kernel from another."""

    pads: bool
    unit: np.dtype[Any]
    #: The units that one instruction moves.
    lanes: int
    #: If above 1, the spatial array's rows interleave this many rows of the packed one.
    strands: int
    #: Otherwise runs are copied, in this many pieces. None is more than two.
    pieces: int | None
    #: The number of digits around a row, and the one of which an item has several rows.
    digits: int
    stacked: int
    guards: int
    index: np.dtype[Any]  # type: ignore[assignment]


class Row(NamedTuple):
    """The innermost loop. Only the first guard changes along it."""

    length: Lanes
    steps: tuple[Lanes, ...]
    #: The length of a run, or else the distance between strands.
    extent: Lanes


class Allotment(NamedTuple):
    """How many rows, or turns along a row, there are, and how many of them an item takes."""

    total: Lanes
    each: Lanes

    def of(self, number: Lanes) -> tuple[Lanes, Lanes]:
        """Return the range of one item."""
        return number * self.each, np.minimum((number + 1) * self.each, self.total)


class Numbers(NamedTuple):
    """A move in the units that are copied."""

    #: The items along each digit but the first, and along a row.
    counts: tuple[Divider, ...]
    steps: tuple[tuple[Lanes, ...], ...]
    starts: tuple[Lanes, ...]
    limits: tuple[Lanes, ...]
    row: Row
    rows: Allotment
    turns: Allotment


class _Job(NamedTuple):
    source: Any
    target: Any
    numbers: Numbers


class _Start(NamedTuple):
    """Where a row starts, and whether the guards that do not change along it hold."""

    source: Lanes
    target: Lanes
    guard: Lanes
    exists: Lanes


def _first_block(kind: Kind, job: _Job, turn: Lanes) -> Lanes:
    return np.minimum(turn * kind.lanes, job.numbers.row.length - kind.lanes)


def _split_strands(kind: Kind, job: _Job, start: _Start, turn: Lanes, padded: bool) -> None:
    """Load some blocks, clear any padding, and store a register of each strand."""
    limits, cells = job.numbers.limits, kind.lanes * kind.strands
    block = _first_block(kind, job, turn)
    loaded = load(job.source, kind.unit, limits[0], start.source + block * kind.strands, cells)
    if padded:
        # Compared at the data's own width, the answer is in the form that a select needs.
        narrow = f"u{max(kind.unit.itemsize, 1 + (cells > 255))}"
        first = start.guard + block * kind.strands
        low, high = (np.minimum(np.maximum(edge - first, 0), cells) for edge in (0, limits[2]))
        count = np.where(start.exists, high - low, 0).astype(narrow)
        loaded = np.where(np.arange(cells, dtype=narrow) - low.astype(narrow) < count, loaded, 0)
    for strand in range(kind.strands):
        values = loaded[np.arange(strand, cells, kind.strands)]
        poke(job.target, start.target + strand * job.numbers.row.extent + block, values)


def _join_strands(kind: Kind, job: _Job, start: _Start, turn: Lanes) -> None:
    """Load a register of each strand, from whichever the first cell is in, and interleave them."""
    cells = kind.lanes * kind.strands
    first = np.minimum(turn * cells, job.numbers.limits[2] - cells) - start.guard
    strands = []
    for place in (first + more for more in range(kind.strands)):
        there = place % kind.strands * job.numbers.row.extent + place // kind.strands
        strands.append(peek(job.source, kind.unit, start.source + there, kind.lanes))
    order = np.arange(cells).reshape(kind.strands, -1).T.ravel()
    poke(job.target, start.target + first, np.concatenate(strands)[order])


def _copy_pieces(
    kind: Kind, job: _Job, start: _Start, turn: Lanes, piece: Lanes, padded: bool
) -> None:
    """Copy a run, or one piece of a long one, or else write zeros."""
    row = job.numbers.row
    source, target = (
        first + turn * step for first, step in zip(start, row.steps[:2], strict=False)
    )
    last = row.extent - kind.lanes
    for skipped in (
        [0, last][: kind.pieces] if kind.pieces else [np.minimum(piece * kind.lanes, last)]
    ):
        values = (
            np.zeros(kind.lanes, kind.unit)
            if padded
            else peek(job.source, kind.unit, source + skipped, kind.lanes)
        )
        poke(job.target, target + skipped, values)


def move_kernel(kind: Kind) -> Callable[..., None]:
    """Return the function that moves one band of rows.

    The last register of a row or of a run overlaps the one before it, so nothing runs over.
    """
    inline = inliner_for(kind.lanes)
    sums, allotment = (None,) * (2 + kind.guards), Allotment(None, None)
    digits = (UNKNOWN_DIVIDER,) * kind.digits, (sums,) * kind.digits
    blank = Numbers(*digits, sums, sums, Row(None, sums[:3], None), allotment, allotment)

    @inline
    def open_job(packet: Any, band: Lanes) -> tuple[_Job, Lanes]:
        """Also return the turns of the loop over a run's pieces."""
        keep_loops_as_written(band)
        (source, target), _, given = driver.unpack(packet, 2, len(leaves(blank)))
        numbers = bind(blank, given, np.dtype(np.int64))
        pieces = np.int64(1) if kind.pieces else ceil_divide(numbers.row.extent, kind.lanes)
        return _Job(source, target, numbers), pieces

    @inline
    def start_item(job: _Job, item: Lanes) -> tuple[Any, Any, Any]:
        """Return the sums without the stacked digit, and the ranges of that and of the turns."""
        numbers = job.numbers
        found = split_up(item.astype(kind.index), numbers.counts)
        *digits, segment = (digit.astype(np.int64) for digit in found)
        rows, digits[kind.stacked] = numbers.rows.of(digits[kind.stacked]), 0
        firsts = tuple(sums_at(numbers.starts, numbers.steps, digits))
        return firsts, rows, numbers.turns.of(segment)

    @inline
    def start_row(job: _Job, sums: Any, row: Lanes) -> _Start:
        source, target, guard, *others = sums_at(sums, [job.numbers.steps[kind.stacked]], [row])
        return _Start(source, target, guard, within(others, job.numbers.limits[3:]))

    @inline
    def is_inside(job: _Job, start: _Start, turn: Lanes) -> Lanes:
        """Tell whether a turn meets no padding."""
        limit = job.numbers.limits[2]
        if kind.strands == 1:
            return start.exists & within([start.guard + turn * job.numbers.row.steps[2]], [limit])
        first = start.guard + _first_block(kind, job, turn) * kind.strands
        whole = within([first], [np.maximum(limit - kind.lanes * kind.strands + 1, 0)])
        return start.exists & whole if kind.pads else start.exists

    @inline
    def move_cells(job: _Job, start: _Start, turn: Lanes, piece: Lanes) -> None:
        if kind.strands == 1:
            _copy_pieces(kind, job, start, turn, piece, padded=False)
        elif kind.pads:
            _split_strands(kind, job, start, turn, padded=False)
        else:
            _join_strands(kind, job, start, turn)

    @inline
    def move_padding(job: _Job, start: _Start, turn: Lanes, piece: Lanes) -> None:
        """What is cropped is skipped."""
        if kind.pads and kind.strands == 1:
            _copy_pieces(kind, job, start, turn, piece, padded=True)
        elif kind.pads:
            _split_strands(kind, job, start, turn, padded=True)

    def move(packet: Any, band: int, first: int, last: int) -> None:
        """Go through the spatial array in about its memory order, a few rows at a time."""
        job, pieces = open_job(packet, band)
        for item in range(first, last):
            sums, rows, turns = start_item(job, item)
            for row in range(rows[0], rows[1]):
                start = start_row(job, sums, row)
                for turn in range(turns[0], turns[1]):
                    if is_inside(job, start, turn):
                        for piece in range(pieces):
                            move_cells(job, start, turn, piece)
                    else:
                        for piece in range(pieces):
                            move_padding(job, start, turn, piece)

    return move
