"""Sorts the positions in a staged tile by their keys, a byte at a time. Ties keep their order."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._jit.lanes import Lanes
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek, poke

#: Of positions in a tile, of ranks, and of counts.
POSITION = np.dtype(np.uint32)
DIGITS, _LANES = 256, REGISTER_BYTES // POSITION.itemsize
scalar = inliner_for(1)


class Sorting(NamedTuple):
    """A band's scratch memory. All but the last have an element for each cell of a tile."""

    keys: Any
    marks: Any
    order: Any
    spare: Any
    #: One for each digit.
    counts: Any


@scalar
def read(array: Any, at: Lanes) -> Lanes:
    """Load a `POSITION`."""
    return peek(array, POSITION, at).astype(np.int64)


@scalar
def write(array: Any, at: Lanes, value: Lanes) -> None:
    """Store one."""
    poke(array, at, value.astype(POSITION))


def tile_sorter(dtype: np.dtype[Any]) -> Callable[..., Any]:
    """Return the part of a kernel that sorts so many cells, given the dtype of their keys.

    It returns the array with their order, the one that is left over, and how many are not absent.
    """
    bits, no_bits = 8 * dtype.itemsize, (np.uint64(0), ~np.uint64(0))

    @scalar
    def list_cell(scratch: Sorting, at: Lanes, count: Lanes, seen: Any) -> tuple[Lanes, Any]:
        """`seen` has the bits that any key has, and those that all have."""
        key, present = peek(scratch.keys, dtype, at), peek(scratch.marks, dtype, at) == 0
        poke(scratch.order, count, at.astype(POSITION))
        pair = seen[0] | key.astype(np.uint64), seen[1] & key.astype(np.uint64)
        seen = tuple(np.where(present, *both) for both in zip(pair, seen, strict=True))
        return count + present.astype(np.int64), seen

    @scalar
    def varies(seen: Any, shift: Lanes) -> Lanes:
        return (seen[0] & ~seen[1]) >> shift.astype(np.uint64) & DIGITS - 1 != 0

    @inliner_for(_LANES)
    def clear(scratch: Sorting) -> None:
        poke(scratch.counts, np.int64(0), np.zeros(DIGITS, POSITION))

    @scalar
    def count_digit(scratch: Sorting, position: Lanes, shift: Lanes) -> Lanes:
        """Return the count before this cell."""
        digit = peek(scratch.keys, dtype, position).astype(np.uint64) >> shift.astype(np.uint64)
        digit = (digit & DIGITS - 1).astype(np.int64)
        count = peek(scratch.counts, POSITION, digit)
        poke(scratch.counts, digit, count + 1)
        return count.astype(np.int64)

    @part_of_kernel
    def sort_tile(scratch: Sorting, cells: Any) -> Any:
        count, seen, order, spare = 0, no_bits, scratch.order, scratch.spare
        for at in range(cells):
            count, seen = list_cell(scratch, at, count, seen)
        for shift in range(0, bits, 8):
            if varies(seen, shift):
                clear(scratch)
                for at in range(count):
                    count_digit(scratch, read(order, at), shift)
                first = 0
                for digit in range(DIGITS):
                    more = read(scratch.counts, digit)
                    write(scratch.counts, digit, first)
                    first += more
                for at in range(count):
                    position = read(order, at)
                    write(spare, count_digit(scratch, position, shift), position)
                order, spare = spare, order
        return order, spare, count

    return sort_tile
