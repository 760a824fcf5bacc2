"""Moves elements of one or two bytes a word at a time, wherever they start."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from numbapool._jit.lanes import Lanes, Symbol, either
from numbapool.cuda.runtime.instructions import funnel_shift
from numbapool.cuda.runtime.memory import gather, load, scatter

WORD = np.dtype(np.uint32)


def packed(elements: Lanes) -> Lanes:
    """Return the words that some elements make."""
    size = elements.dtype.itemsize
    wide, group = elements.view(f"u{size}").astype(WORD), WORD.itemsize // size
    firsts = np.arange(0, len(elements), group)
    return reduce(operator.or_, (wide[firsts + at] << 8 * size * at for at in range(group)))


def unpacked(words: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """Return the elements of some words."""
    group = WORD.itemsize // dtype.itemsize
    word, member = np.divmod(np.arange(len(words) * group), group)
    shifts = (8 * dtype.itemsize * member).astype(WORD)
    return (words[word] >> shifts).astype(f"u{dtype.itemsize}").view(dtype)


def _address(array: Symbol, dtype: np.dtype[Any], start: Lanes) -> Lanes:
    return array + (start.astype(np.int64) * dtype.itemsize).view(np.uint64)


def load_words(
    array: Lanes, dtype: np.dtype[Any], start: Lanes, count: int, wanted: Lanes, fill: Lanes
) -> Lanes:
    """Load words from an element on, or else `fill`. The array must have one more on each side."""
    if not isinstance(array, Symbol):
        group = WORD.itemsize // dtype.itemsize
        elements = gather(array, dtype, start + np.arange(-group, (count + 1) * group), wanted)
        return np.where(wanted, packed(elements)[1:-1], fill)
    address, firsts = _address(array, dtype, start), np.arange(count)
    starts = [array.emitter.constant(np.int64(at)) for at in range(count + 1)]
    words = load(address & ~np.uint64(3), starts, [wanted] * len(starts), 1, fill)
    # A word of `fill` is the same after any shift by whole elements.
    return funnel_shift(words[firsts], words[firsts + 1], address.astype(WORD) * 8)


def store_word(
    array: Lanes, dtype: np.dtype[Any], start: Lanes, word: Lanes, wanted: Lanes
) -> None:
    """Store the elements of a word, if it is `wanted`."""

    def one_by_one() -> list[Lanes]:
        elements = unpacked(word | np.zeros(1, WORD), dtype)
        scatter(array, start + np.arange(len(elements), dtype=start.dtype), elements, wanted)
        return []

    def at_once() -> list[Lanes]:
        scatter(address, start * 0, word, wanted)
        return []

    if isinstance(array, Symbol):
        address = _address(array, dtype, start)
        either(address & 3 == 0, at_once, one_by_one)
    else:
        one_by_one()
