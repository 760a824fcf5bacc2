"""What a window remembers as it slides through a sorted tile, for each kind of statistic.

Each cell of the tile gets a *slot*. A move takes the slots of some cells out, and puts others in.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.order.statistics import Found, Majority, Quantile
from numbapool._jit.lanes import Lanes, constant
from numbapool.cpu.neighbourhoods.sorting import POSITION, read, scalar, write
from numbapool.cpu.runtime.bits import bits_of, nth_bit
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import advance, peek, poke

#: The ranks whose flags are counted at a time.
WORD = 64
FLAG = np.dtype(np.uint8)
#: The slots whose votes are compared at a time.
SLOTS = 2 * REGISTER_BYTES // POSITION.itemsize
_wide, _by_slots = inliner_for(REGISTER_BYTES), inliner_for(SLOTS // 2)


class Sorted(NamedTuple):
    """A tile."""

    keys: Any
    #: The positions of the cells that are present, in their order, and the slot at each position.
    order: Any
    slots: Any
    #: What a window has in each slot.
    contents: Any
    cells: Lanes
    present: Lanes


class Edges(NamedTuple):
    """The cells of a move."""

    #: Distances from the position `origin`.
    table: Any
    origin: Lanes
    #: Where those of the cells that leave start in it, and those that enter; and how many each are.
    leaving: Lanes
    entering: Lanes
    cells: Lanes


class Slider(NamedTuple):
    """The parts of a kernel for one statistic. All take a `Sorted`, and pass a state on."""

    #: Gives each cell its slot, and returns the state of an empty window.
    begin: Callable[..., Any]
    #: Puts in the cell at a position, and makes a move.
    enter: Callable[..., Any]
    move: Callable[..., Any]
    #: Also returns a `Found` that has positions, or -1 for the value that a majority ignores.
    find: Callable[..., Any]


@scalar
def _slots_of(tile: Sorted, edges: Edges, at: Lanes) -> tuple[Lanes, ...]:
    """Return the slot that leaves, and the one that enters."""
    slots = advance(tile.slots, POSITION, edges.origin)
    tables = (advance(edges.table, POSITION, first) for first in (edges.leaving, edges.entering))
    distances = (peek(table, POSITION, at).astype(np.int64) for table in tables)
    return tuple(peek(slots, POSITION, one).astype(np.int64) for one in distances)


@part_of_kernel
def _fill(array: Any, count: Any, value: Any) -> None:
    for at in range(count):
        write(array, at, value)


def quantile_slider(formula: Quantile) -> Slider:
    """A slot is a rank, and holds a flag (after Suomela, 2014). A cursor stays near the answer.

    The state is the cursor, the window's cells below it, all of them, those that are numbers, and
    the first rank of a NaN. Absent cells share a slot beyond the others.
    """
    keys, wanted = formula.keys, scalar(formula.wanted)

    @scalar
    def is_nan(tile: Sorted, position: Lanes) -> Lanes:
        return keys.is_nan(peek(tile.keys, keys.dtype, position))

    @scalar
    def flag(tile: Sorted, slot: Lanes, value: Lanes) -> None:
        poke(tile.contents, slot, value.astype(FLAG))

    @_wide
    def clear(tile: Sorted, first: Lanes) -> None:
        poke(tile.contents, first, np.zeros(WORD, FLAG))

    @_wide
    def word_at(tile: Sorted, first: Lanes) -> tuple[Lanes, Lanes]:
        word = bits_of(peek(tile.contents, FLAG, first, WORD) != 0)
        return word, np.bitwise_count(word).astype(np.int64)

    @scalar
    def position_of(tile: Sorted, first: Lanes, word: Lanes, rank: Lanes) -> Lanes:
        slot = first + nth_bit(word, rank).astype(np.int64)
        return peek(tile.order, POSITION, slot).astype(np.int64)

    @scalar
    def change(leaving: Lanes, entering: Lanes, bound: Lanes) -> Lanes:
        """Return what a swap adds to the number of slots below a bound."""
        return (leaving - bound >> 63) - (entering - bound >> 63)

    @part_of_kernel
    def begin(tile: Sorted, settings: Any) -> Any:
        if tile.present < tile.cells:
            _fill(tile.slots, tile.cells, tile.cells + WORD)
        for rank in range(tile.present):
            write(tile.slots, read(tile.order, rank), rank)
        for first in range(0, tile.present, WORD):
            clear(tile, first)
        nans = tile.present
        while nans > 0 and is_nan(tile, read(tile.order, nans - 1)):
            nans -= 1
        return 0, 0, 0, 0, nans

    @part_of_kernel
    def enter(tile: Sorted, state: Any, position: Any) -> Any:
        (cursor, below, count, numbers, nans), slot = state, read(tile.slots, position)
        flag(tile, slot, 1)
        return cursor, below, count + (slot < tile.present), numbers + (slot < nans), nans

    @part_of_kernel
    def move(tile: Sorted, state: Any, edges: Edges) -> Any:
        cursor, below, count, numbers, nans = state
        for at in range(edges.cells):
            leaving, entering = _slots_of(tile, edges, at)
            flag(tile, leaving, 0)
            flag(tile, entering, 1)
            below += change(leaving, entering, cursor)
        if nans < tile.cells:
            for at in range(edges.cells):
                leaving, entering = _slots_of(tile, edges, at)
                count += change(leaving, entering, tile.present)
                numbers += change(leaving, entering, nans)
        return cursor, below, count, numbers, nans

    @part_of_kernel
    def find(tile: Sorted, state: Any, settings: Any) -> Any:
        cursor, below, count, numbers, nans = state
        (rank, weight, sides), lower, upper = wanted(count, numbers, settings.q), 0, 0
        for side in range(sides):
            while below > rank + side:
                cursor -= WORD
                below -= word_at(tile, cursor)[1]
            word, more = word_at(tile, cursor)
            while below + more <= rank + side:
                cursor, below = cursor + WORD, below + more
                word, more = word_at(tile, cursor)
            upper = position_of(tile, cursor, word, rank + side - below)
            lower = lower if side else upper
        return (cursor, below, count, numbers, nans), Found(lower, upper, weight, count)

    return Slider(begin, enter, move, find)


def majority_slider(formula: Majority) -> Slider:
    """A slot is a value, and holds its votes. The first three are for cells that cast none.

    The state is the leader's slot, the `most` votes or at first -1, the number of slots, and the
    taps. No slot has more votes, and none before the leader as many. So all are compared only if
    the leader has lost some, and no later one has as many. `order` is cut down to a position for
    each value.
    """
    keys, (absent, spoilt, abstaining, voting) = formula.keys, range(4)

    @scalar
    def key_at(tile: Sorted, position: Lanes, settings: Any) -> tuple[Lanes, Lanes]:
        """Also return the slot of a cell that casts no vote, or else `voting`."""
        key = peek(tile.keys, keys.dtype, position)
        other = np.where(formula.abstains(key, settings), abstaining, np.int64(voting))
        return key, np.where(keys.is_nan(key), spoilt, other)

    @scalar
    def vote(tile: Sorted, slot: Lanes, votes: Lanes) -> Lanes:
        votes = peek(tile.contents, POSITION, slot).astype(np.int64) + votes
        poke(tile.contents, slot, votes.astype(POSITION))
        return votes

    @_by_slots
    def greater(tile: Sorted, first: Lanes, votes: Lanes) -> Lanes:
        return np.maximum(votes, peek(tile.contents, POSITION, first, SLOTS))

    @_by_slots
    def greatest(votes: Lanes) -> Lanes:
        halves = (votes[half] for half in np.split(np.arange(SLOTS), 2))
        return (~np.min(~np.maximum(*halves))).astype(np.int64)

    @_by_slots
    def rivals(tile: Sorted, first: Lanes, most: Lanes) -> Lanes:
        """Return how many slots come before one with so many votes, or else `SLOTS`."""
        found = bits_of(peek(tile.contents, POSITION, first, SLOTS) == most.astype(POSITION))
        return np.bitwise_count(~found & (found - 1) & (2**SLOTS - 1)).astype(np.int64)

    no_key, no_votes = keys.first, _by_slots(constant(np.zeros(SLOTS, POSITION)))

    @part_of_kernel
    def first_with(tile: Sorted, most: Any, slot: Any, stop: Any) -> Any:
        passed = SLOTS
        while passed == SLOTS and slot < stop:
            passed = rivals(tile, slot, most)
            slot += passed
        return slot

    @part_of_kernel
    def begin(tile: Sorted, settings: Any) -> Any:
        if tile.present < tile.cells:
            _fill(tile.slots, tile.cells, absent)
        values, previous = 0, no_key
        for rank in range(tile.present):
            position = read(tile.order, rank)
            key, slot = key_at(tile, position, settings)
            if slot != abstaining and (values == 0 or key != previous):
                write(tile.order, values, position)
                values, previous = values + 1, key
            write(tile.slots, position, slot + values - 1 if slot == voting else slot)
        _fill(tile.contents, voting + values + SLOTS, 0)
        return voting, -1, voting + values, 0

    @part_of_kernel
    def enter(tile: Sorted, state: Any, position: Any) -> Any:
        vote(tile, read(tile.slots, position), 1)
        return state[0], state[1], state[2], state[3] + 1

    @part_of_kernel
    def move(tile: Sorted, state: Any, edges: Edges) -> Any:
        leader, most, slots, taps = state
        for at in range(edges.cells):
            leaving, entering = _slots_of(tile, edges, at)
            if leaving != entering:
                vote(tile, leaving, -1)
                votes = vote(tile, entering, 1)
                if most >= 0 and entering >= voting and votes + (entering < leader) > most:
                    leader, most = entering, votes
        return leader, most, slots, taps

    @part_of_kernel
    def find(tile: Sorted, state: Any, settings: Any) -> Any:
        leader, most, slots, taps = state
        if most > 0 and read(tile.contents, leader) < most:
            leader = first_with(tile, most, leader, slots)
        if most < 0 or (most > 0 and leader >= slots):
            votes = no_votes()
            for slot in range(voting, slots, SLOTS):
                votes = greater(tile, slot, votes)
            most = greatest(votes)
            leader = first_with(tile, most, voting, slots)
        position = read(tile.order, leader - voting) if most else -1
        if read(tile.contents, spoilt):  # NaN is the last value.
            position = read(tile.order, slots - voting - 1)
        count = taps - read(tile.contents, absent)
        return (leader, most, slots, taps), Found(position, position, 0.0, count)

    return Slider(begin, enter, move, find)
