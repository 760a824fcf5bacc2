"""The majorities of a staged tile that has few values, whose votes are counted one value at a time.

The cells of a value go into a table of running sums (Crow, 1984), which may wrap around. A window's
votes are then the differences of a few entries, its *corners*, and neighbouring windows fill lanes.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._formulas.order.statistics import Found, Majority
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.neighbourhoods.frame import Job, Neighbourhood
from numbapool._kernels.neighbourhoods.tiles import Cut, Tile
from numbapool.cpu.neighbourhoods.sorting import POSITION, read, scalar, write
from numbapool.cpu.runtime.bits import bits_of, nth_bit
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek, poke

#: Values are numbered as they are met. The last number is that of no value.
_NUMBER, _NOBODY = np.dtype(np.uint8), 255
#: Shuffles within so many bytes of a register are the cheapest.
_GROUP_BYTES = 16
#: In cycles, for one value and a register of sums: to match each byte of their keys, to sum along
#: a row and along another axis, for a pair of corners, and to compare the votes.
_BYTE_COST, _ROW_COST, _AXIS_COST, _PAIR_COST, _LEAD_COST = 1, 10, 2, 1.5, 8


class Layout(NamedTuple):
    """Where a tile's cells lie while they are counted. Each row starts a register."""

    #: With more values than these, the tile is left alone.
    most_values: Lanes
    #: The rows, the cells in one, and the distance between two.
    rows: Lanes
    length: Lanes
    pitch: Lanes
    #: The position of the first cell. The sums before it are 0.
    first: Lanes
    #: From one window to the next, along each axis.
    steps: tuple[Lanes, ...]
    #: Where three lists end in the table: the distances along which sums run besides the rows, the
    #: corners that are added and subtracted in turn, and the registers in which windows start.
    axes: Lanes
    corners: Lanes
    strips: Lanes


UNKNOWN = Layout(None, None, None, None, None, (None,) * 3, None, None, None)


class Scratch(NamedTuple):
    """A band's scratch memory."""

    #: The key of each value, and their numbers in ascending order of those.
    values: Any
    order: Any
    #: At each position: the number of the cell's value, and the running sum.
    numbers: Any
    sums: Any
    #: For the window that starts there: its leader's number and votes, and its cells so far.
    leaders: Any
    votes: Any
    counts: Any


class Bench(NamedTuple):
    """All that the steps are given."""

    layout: Layout
    table: Any
    #: The keys and the marks.
    staged: Any
    scratch: Scratch


def counter_for(own: Neighbourhood) -> np.dtype[Any]:
    """Return the dtype of the votes."""
    return np.dtype(np.uint16 if own.taps < 2**16 else np.uint32)


def _lanes(counter: np.dtype[Any]) -> int:
    return REGISTER_BYTES // counter.itemsize


def scratch_dtypes(key: np.dtype[Any], counter: np.dtype[Any]) -> Scratch:
    """Return that of each array."""
    return Scratch(key, POSITION, _NUMBER, *[counter] * 4)


def scratch_counts(layout: Layout) -> Scratch:
    """Return the elements of each array."""
    return Scratch(*[_NOBODY + 1] * 2, *[layout.first + layout.rows * layout.pitch] * 5)


def _running_sums(counts: Lanes) -> Lanes:
    """Add to each lane all that come before it."""
    lane, group = np.arange(len(counts)), _GROUP_BYTES // counts.dtype.itemsize
    for span in (1 << power for power in range(len(counts).bit_length() - 1)):
        if span < group:
            adds, earlier = lane % group >= span, lane - span
        else:
            adds, earlier = lane & span != 0, lane // span * span - 1
        counts = counts + np.where(adds, counts[np.where(adds, earlier, -1)], 0)
    return counts


def _value_finder(dtype: np.dtype[Any], lanes: int) -> Callable[..., Any]:
    """Return the part of a kernel that numbers and orders a tile's values.

    It returns how many there are, or -1 as soon as they are too many.
    """
    inline = inliner_for(lanes)

    @scalar
    def value_of(bench: Bench, number: Lanes) -> Lanes:
        return peek(bench.scratch.values, dtype, number)

    @inline
    def mark_end(bench: Bench) -> None:
        poke(bench.staged[1], bench.layout.rows * bench.layout.length, np.ones(lanes, dtype))

    @inline
    def open_cells(bench: Bench, cell: Lanes) -> tuple[Lanes, Lanes]:
        return peek(bench.staged[0], dtype, cell, lanes), np.full(lanes, _NOBODY, dtype)

    @inline
    def matched(bench: Bench, keys: Lanes, numbers: Lanes, number: Lanes) -> Lanes:
        value = peek(bench.scratch.values, dtype, number)
        return np.where(keys == value, number.astype(dtype), numbers)

    @inline
    def keep(bench: Bench, cell: Lanes, position: Lanes, numbers: Lanes) -> Lanes:
        """Return a bit for each cell whose value has no number yet."""
        present = peek(bench.staged[1], dtype, cell, lanes) == 0
        poke(bench.scratch.numbers, position, np.where(present, numbers, _NOBODY).astype(_NUMBER))
        return bits_of(present & (numbers == _NOBODY))

    @scalar
    def add_value(bench: Bench, cell: Lanes, unknown: Lanes, number: Lanes) -> None:
        lane = nth_bit(unknown, np.int64(0) * number).astype(np.int64)
        poke(bench.scratch.values, number, peek(bench.staged[0], dtype, cell + lane))

    @part_of_kernel
    def find_values(bench: Bench) -> Any:
        layout, count = bench.layout, 0
        mark_end(bench)
        for row in range(layout.rows):
            at = 0
            while at < layout.length:
                cell, position = row * layout.length + at, layout.first + row * layout.pitch + at
                keys, numbers = open_cells(bench, cell)
                for number in range(count):
                    numbers = matched(bench, keys, numbers, number)
                unknown = keep(bench, cell, position, numbers)
                while unknown:
                    if count == layout.most_values:
                        return -1
                    add_value(bench, cell, unknown, count)
                    numbers, count = matched(bench, keys, numbers, count), count + 1
                    unknown = keep(bench, cell, position, numbers)
                at += lanes
        for number in range(count):
            rank = 0
            for other in range(count):
                rank += value_of(bench, other) < value_of(bench, number)
            write(bench.scratch.order, rank, number)
        return count

    return find_values


def _value_counter(formula: Majority, counter: np.dtype[Any]) -> Callable[..., None]:
    """Return the part of a kernel that counts a value's votes. Smaller values must come first."""
    lanes = _lanes(counter)
    inline = inliner_for(lanes)
    nothing = inline(constant(np.zeros(lanes, counter)))

    @inline
    def sum_row(bench: Bench, number: Lanes, position: Lanes, before: Lanes) -> Lanes:
        voters = peek(bench.scratch.numbers, _NUMBER, position, lanes) == number.astype(_NUMBER)
        sums = _running_sums(voters.astype(counter))
        poke(bench.scratch.sums, position, before + sums)
        return before + sums[np.full(lanes, lanes - 1)]

    @inline
    def sum_across(bench: Bench, position: Lanes, distance: Lanes) -> None:
        own, earlier = (
            peek(bench.scratch.sums, counter, at, lanes) for at in (position, position - distance)
        )
        poke(bench.scratch.sums, position, own + earlier)

    @inline
    def add_pair(bench: Bench, strip: Lanes, entry: Lanes, votes: Lanes) -> Lanes:
        corners = (peek(bench.table, POSITION, entry + at).astype(np.int64) for at in range(2))
        more, less = (peek(bench.scratch.sums, counter, strip + at, lanes) for at in corners)
        return votes + (more - less)

    @scalar
    def standing(job: Job, bench: Bench, number: Lanes) -> tuple[Lanes, Lanes]:
        """Return masks for a value's votes and for the leader's. NaN beats any."""
        key = peek(bench.scratch.values, formula.keys.dtype, number)
        voids = formula.abstains(key, job.settings), formula.keys.is_nan(key)
        return tuple(one.astype(counter) - 1 for one in voids)

    @inline
    def challenge(bench: Bench, strip: Lanes, number: Lanes, masks: Any, cells: Lanes) -> None:
        arrays = bench.scratch.leaders, bench.scratch.votes, bench.scratch.counts
        leader, most, count = (peek(array, counter, strip, lanes) for array in arrays)
        votes, most = cells & masks[0], most & masks[1]
        leader = np.where(votes > most, number.astype(counter), leader)
        for array, new in zip(
            arrays, (leader, np.maximum(votes, most), count + cells), strict=True
        ):
            poke(array, strip, new)

    @part_of_kernel
    def count_value(job: Job, bench: Bench, number: Any) -> None:
        layout, masks = bench.layout, standing(job, bench, number)
        position, stop, before = layout.first, layout.first + layout.rows * layout.pitch, nothing()
        while position < stop:
            before = sum_row(bench, number, position, before)
            position += lanes
        for axis in range(layout.axes):
            position, distance = layout.first, read(bench.table, axis)
            while position < stop:
                sum_across(bench, position, distance)
                position += lanes
        for at in range(layout.corners, layout.strips):
            strip, entry, votes = read(bench.table, at), layout.axes, nothing()
            while entry < layout.corners:
                votes = add_pair(bench, strip, entry, votes)
                entry += 2
            challenge(bench, strip, number, masks, votes)

    return count_value


def tile_counter(formula: Majority, counter: np.dtype[Any]) -> Callable[..., Any]:
    """Return the part of a kernel that stores a tile's results, and tells whether it could."""
    lanes, dtype = _lanes(counter), formula.keys.dtype
    find_values, count_value = _value_finder(dtype, lanes), _value_counter(formula, counter)
    inline = inliner_for(lanes)

    @inline
    def clear_sums(bench: Bench, position: Lanes) -> None:
        poke(bench.scratch.sums, position, np.zeros(lanes, counter))

    @inline
    def clear_strip(bench: Bench, strip: Lanes) -> None:
        poke(bench.scratch.leaders, strip, np.full(lanes, _NOBODY, counter))
        for array in bench.scratch.votes, bench.scratch.counts:
            poke(array, strip, np.zeros(lanes, counter))

    @scalar
    def name_nobody(job: Job, bench: Bench) -> None:
        poke(bench.scratch.values, np.int64(_NOBODY), formula.ignored(job.settings))

    @scalar
    def first_target(job: Job, cuts: Any, tile: Tile, layer: Lanes, row: Lanes) -> Lanes:
        return tile.target(job.frame, cuts, (layer, row, 0))

    @scalar
    def finish(job: Job, bench: Bench, position: Lanes, target: Lanes) -> None:
        arrays = bench.scratch.leaders, bench.scratch.counts
        leader, count = (peek(array, counter, position).astype(np.int64) for array in arrays)
        key = peek(bench.scratch.values, dtype, leader)
        poke(job.targets[0], target, *formula.finish(Found(key, key, None, count), job.settings))

    @part_of_kernel
    def count_tile(job: Job, cuts: Any, tile: Tile, bench: Bench) -> Any:
        layout, values = bench.layout, find_values(bench) if bench.layout.most_values else -1
        if values < 0:
            return False
        for position in range(0, layout.first, lanes):
            clear_sums(bench, position)
        for at in range(layout.corners, layout.strips):
            clear_strip(bench, read(bench.table, at))
        for rank in range(values):
            count_value(job, bench, read(bench.scratch.order, rank))
        name_nobody(job, bench)
        steps, apart = layout.steps, cuts[2].apart * job.frame.inner
        for layer in range(tile.counts[0]):
            for row in range(tile.counts[1]):
                position = layer * steps[0] + row * steps[1]
                target = first_target(job, cuts, tile, layer, row)
                for column in range(tile.counts[2]):
                    finish(job, bench, position + column * steps[2], target + column * apart)
        return True

    return count_tile


def room_for(own: Neighbourhood, cuts: Sequence[Cut]) -> Any:
    """Return about how many positions a tile has. The cuts may be arrays to choose from."""
    return cuts[0].cells * cuts[1].cells * (cuts[2].cells + _lanes(counter_for(own)) / 2)


def _corners(members: NDArray[np.bool_], pitches: Sequence[int], axes: Sequence[int]) -> Any:
    """Return them in pairs, for sums that run along some axes."""
    signs = members.astype(np.int8)
    for axis in axes:
        signs = -np.diff(signs, axis=axis, prepend=np.int8(0), append=np.int8(0))
    taps = np.nonzero(signs)
    places, signs = np.dot(pitches, taps) - sum(pitches[axis] for axis in axes), signs[taps]
    return np.column_stack([places.repeat(np.maximum(side * signs, 0)) for side in (1, -1)])


def lay_out(own: Neighbourhood, cuts: Sequence[Cut], budget: float) -> tuple[Layout, NDArray[Any]]:
    """Also return the table. A tile gets as many values as can be counted in some cycles."""
    lanes, shape = _lanes(counter_for(own)), [cut.cells for cut in cuts]
    along, *across = [axis for axis in (2, 1, 0) if shape[axis] > 1] or [2]
    length, rows = shape[along], math.prod(shape[:along])
    shape[along] = pitch = ceil_divide(length, lanes) * lanes
    pitches = [math.prod(shape[axis + 1 :]) for axis in range(3)]
    steps = tuple(cut.step * one for cut, one in zip(cuts, pitches, strict=True))
    starts = sum(
        np.ix_(*(np.arange(cut.length) * one for cut, one in zip(cuts, steps, strict=True)))
    )
    strips = np.unique(starts // lanes) * lanes

    def rated(axes: list[int]) -> tuple[float, list[int], Any]:
        corners = _corners(own.members, pitches, [along, *axes])
        each = _BYTE_COST * own.formula.source.size + _ROW_COST + _AXIS_COST * len(axes)
        cost = each * rows * pitch / lanes + len(strips) * (_LEAD_COST + _PAIR_COST * len(corners))
        return cost, [pitches[axis] for axis in axes], corners

    choices = (rated(across[:count]) for count in range(len(across) + 1))
    cost, distances, corners = min(choices, key=lambda choice: choice[0])
    first, lists = lanes + sum(distances), (distances, corners.ravel(), strips)
    table = np.concatenate([distances, first + corners.ravel(), strips]).astype(POSITION)
    ends = np.cumsum(list(map(len, lists))).tolist()
    return Layout(min(int(budget / cost), _NOBODY), rows, length, pitch, first, steps, *ends), table
