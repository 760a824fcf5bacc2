"""Arrays that only one block uses, so that the same steps serve shared memory and global memory."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbapool._jit.lanes import Lanes, Symbol
from numbapool.cuda.runtime.memory import Access, gather, scatter

_START = np.int32(0)


def _as_lanes(values: Symbol) -> Lanes:
    return values.emitter.lanes(values.registers, values.dtype)


class Scratch(NamedTuple):
    """Loads and stores for a scalar or for each lane. Places count elements."""

    shared: bool

    def get(self, array: Lanes, dtype: np.dtype[Any], places: Lanes) -> Lanes:
        """Load an element from each place."""
        if not (self.shared and isinstance(array, Symbol)):
            return gather(array, dtype, places, changes=True)
        values = Access(1, True).peek(array, dtype, _START, places.astype(np.int32))
        return values if places.count else values[0]

    def groups(self, array: Lanes, dtype: np.dtype[Any], places: Lanes, group: int) -> Lanes:
        """Load a group of neighbours from each place, which is a multiple of their number."""
        if not self.shared:
            return Access(group, True).gather(array, dtype, places, changes=True)
        return Access(group, True).peek(array, dtype, _START, places // group)

    def put(self, array: Lanes, places: Lanes, values: Lanes, wanted: Lanes = np.True_) -> None:
        """Store each element that is `wanted`."""
        if not (self.shared and isinstance(array, Symbol)):
            scatter(array, places, values, wanted)
            return
        Access(1, True).poke(array, _START, _as_lanes(places.astype(np.int32)), values, wanted)


def part_of(memory: Lanes, start: Lanes, dtype: np.dtype[Any]) -> Lanes:
    """Return the array that starts some bytes into global memory."""
    if isinstance(memory, Symbol):
        return memory + start.astype(np.uint64)
    return memory[start:].view(dtype)
