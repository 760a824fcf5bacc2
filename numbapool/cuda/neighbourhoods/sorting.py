"""A block's bitonic sort of a tile. Each thread takes 16 entries through four steps at a time.

An *entry* is a cell's key and then its position, in one word or in two.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from numbapool._formulas.order.comparators import comparators
from numbapool._jit.lanes import Inliner, Lanes
from numbapool.cuda.runtime.instructions import part_of_kernel
from numbapool.cuda.runtime.scratch import Scratch

#: The entries of a thread, and the bits that tell them apart.
HELD, _BITS = 16, 4


def padded(place: Lanes) -> Lanes:
    """Return where an entry is kept. The gaps put a warp's entries in different banks."""
    return place + (place >> _BITS)


class Entries:
    """Packs keys and positions of some dtypes."""

    def __init__(self, key: np.dtype[Any], position: np.dtype[Any], scratch: Scratch) -> None:
        self._key, self._position, self._scratch = key, position, scratch
        size = key.itemsize + position.itemsize
        #: Those of the words.
        self.dtypes = (key, position) if size > 8 else (np.dtype("u4" if size <= 4 else "u8"),)
        self._shift = 4 * self.dtypes[0].itemsize

    def packed(self, key: Lanes, position: Lanes) -> tuple[Lanes, ...]:
        """Return the words of an entry."""
        if len(self.dtypes) > 1:
            return key, position.astype(self._position)
        return (key.astype(self.dtypes[0]) << self._shift | position.astype(self.dtypes[0]),)

    def unpacked(self, words: tuple[Lanes, ...]) -> tuple[Lanes, ...]:
        """Undo that."""
        if len(self.dtypes) > 1:
            return words
        return (words[0] >> self._shift).astype(self._key), words[0].astype(self._position)

    def get(self, arrays: Any, places: Lanes) -> tuple[Lanes, ...]:
        """Load some entries."""
        pairs = zip(arrays, self.dtypes, strict=False)
        return tuple(self._scratch.get(array, dtype, padded(places)) for array, dtype in pairs)

    def put(self, arrays: Any, places: Lanes, words: tuple[Lanes, ...]) -> None:
        """Store some."""
        for array, word in zip(arrays, words, strict=False):
            self._scratch.put(array, padded(places), word)


def _compared(held: tuple[Any, ...], pairs: Iterable[tuple[int, int]]) -> tuple[Any, ...]:
    """Put some pairs of entries in order."""
    entries = list(held)
    for low, high in pairs:
        a, b = entries[low], entries[high]
        swap = b[0] < a[0]
        if len(a) > 1:
            swap = swap | (b[0] == a[0]) & (b[1] < a[1])
        entries[low], entries[high] = (
            tuple(np.where(swap, *words) for words in zip(*pair, strict=True))
            for pair in ((b, a), (a, b))
        )
    return tuple(entries)


def tile_sorter(
    entries: Entries, inline: Inliner, barrier: Callable[[], None]
) -> Callable[..., None]:
    """Return the part of a kernel that sorts a power of two of entries, given its exponent."""

    def places_of(item: Lanes, level: Lanes, shift: Lanes) -> list[Lanes]:
        """Return a thread's entries. Where their run is to descend, they come in reverse."""
        item, level, shift = (one.astype(np.int32) for one in (item, level, shift))
        step = np.int32(1) << shift
        first = (item >> shift << shift + _BITS) + (item & step - 1)
        descends = first >> level & 1 != 0
        first = np.where(descends, first + (HELD - 1) * step, first)
        step = np.where(descends, -step, step)
        return [first + at * step for at in range(HELD)]

    @inline
    def load(arrays: Any, item: Lanes, level: Lanes, shift: Lanes) -> Any:
        return tuple(entries.get(arrays, place) for place in places_of(item, level, shift))

    @inline
    def store(arrays: Any, item: Lanes, level: Lanes, shift: Lanes, held: Any) -> None:
        for place, words in zip(places_of(item, level, shift), held, strict=True):
            entries.put(arrays, place, words)

    def step_of(pairs: list[tuple[int, int]]) -> Any:
        return inline(lambda held: _compared(held, pairs))

    sort_held = step_of(list(comparators(HELD)))
    by_8, by_4, by_2, by_1 = (
        step_of([(at, at + bit) for at in range(HELD) if not at & bit]) for bit in (8, 4, 2, 1)
    )

    @part_of_kernel
    def sort_tile(arrays: Any, levels: Any, thread: Any, threads: Any) -> None:
        items, item = 1 << levels - _BITS, thread
        while item < items:
            store(arrays, item, _BITS, 0, sort_held(load(arrays, item, _BITS, 0)))
            item += threads
        barrier()
        for level in range(_BITS + 1, levels + 1):
            left = level
            while left:
                shift, steps, item = left - _BITS, (left - 1 & _BITS - 1) + 1, thread
                while item < items:
                    held = by_8(load(arrays, item, level, shift))
                    if steps > 1:
                        held = by_4(held)
                    if steps > 2:
                        held = by_2(held)
                    if steps > 3:
                        held = by_1(held)
                    store(arrays, item, level, shift, held)
                    item += threads
                barrier()
                left -= steps

    return sort_tile
