"""Loads lanes of a mask that is broadcast, as if it had the shape of the cells."""

from __future__ import annotations

from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir

from numbapool._jit.lanes import Lanes, Symbol, either
from numbapool._kernels.broadcast import Broadcast, element_of, for_each_source
from numbapool.cpu.runtime.memory import gather, load, peek

_BYTE = np.dtype(np.uint8)


def _picked(marks: Symbol, places: Lanes) -> Lanes:
    """Shuffle a register of marks by lanes that are not constants, as a word of bits."""
    emitter, flags = marks.emitter, marks.astype(bool)
    word = np.dtype(np.uint32 if emitter.width <= 32 else np.uint64)
    bits = emitter.builder.bitcast(flags.registers[0], ir.IntType(emitter.width))
    bits = emitter.scalar(emitter.builder.zext(bits, ir.IntType(8 * word.itemsize)), word)
    return (bits >> places.astype(word) & 1).astype(_BYTE)


def load_mask(
    baked: Broadcast,
    index: np.dtype[Any],
    broadcast: Broadcast,
    array: Lanes,
    cells: Lanes,
    start: Lanes,
    count: int,
    used: Lanes = None,
) -> Lanes:
    """Do as `load`, for the mask of so many `cells`, whose positions fit in the dtype `index`.

    If only some lanes are `used`, the later ones hold anything.
    """

    def clipped(position: Lanes) -> Lanes:
        return np.minimum(np.maximum(position.astype(index), 0), (cells - 1).astype(index))

    def lane_by_lane() -> Lanes:
        positions = clipped(start.astype(index) + np.arange(count, dtype=index))
        return gather(array, _BYTE, element_of(broadcast, positions))

    if not isinstance(array, Symbol):
        return lane_by_lane()
    # Single elements that repeat, as over the channels of a pixel, are spread in registers.
    spreads, width = baked[0].stretch.divisor == 1, array.emitter.width
    ends = clipped(start), clipped(start + (count if used is None else used) - 1)
    first, last = (element_of(broadcast, end) for end in ends)
    low, high = (element_of(broadcast[:spreads], end) for end in ends)
    size = element_of(broadcast, clipped(cells)) + 1

    def spread(skipped: int) -> Lanes:
        period = broadcast[0].period
        element, phase = period.divide((start + skipped).astype(index))
        marks = load(array, _BYTE, size, first + (element - low), width)
        return _picked(marks, period.divide(phase + np.arange(width, dtype=index))[0])

    unbroken = last - first == high - low
    if not spreads:
        in_order = partial(load, array, _BYTE, size, first + (start - low), count)
        return either(unbroken, in_order, lane_by_lane)

    def all_spread() -> Lanes:
        return np.concatenate([spread(skipped) for skipped in range(0, count, width)])

    return either(
        low == high,
        lambda: np.zeros(count, _BYTE) + peek(array, _BYTE, first),
        lambda: either(unbroken & (start >= 0), all_spread, lane_by_lane),
    )


def load_sources(
    variant: Any, broadcast: Broadcast, arrays: Any, dtypes: Any, *where: Any, **more: Any
) -> list[Lanes]:
    """Do as `load` for each of some arrays, of which the last may be a mask that is broadcast.

    The kernel's `variant` has that `broadcast` as it is baked, and an `index` dtype.
    """
    return [
        load_mask(variant.broadcast, variant.index, own, array, *where)
        if own
        else load(array, dtype, *where, **more)
        for array, dtype, own in zip(
            arrays, dtypes, for_each_source(broadcast, len(arrays)), strict=True
        )
    ]
