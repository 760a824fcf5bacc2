"""What slabs cost on a CPU. Costs are rough counts of cycles."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbapool._formulas.base import Reduction
from numbapool._formulas.weighted import Weighted
from numbapool._geometry.grid import Channel
from numbapool._kernels.slabs.tiling import Machine, Work
from numbapool.cpu.runtime.instructions import CACHE_LINE, REGISTER_BYTES

#: Each thread's scratch memory, which should stay in its second-level cache.
SCRATCH_BYTES = 2**19
_FIRST_LEVEL_BYTES = 2**15
#: The registers that hold a strip's states.
_STRIP_REGISTERS = 8


class CpuMachine(Machine):
    """One thread works through a slab in ascending order, so a table can replace its source."""

    in_place = True
    workers = 8
    launch_cost = 1e5
    bakes_one_channel = False

    def __init__(self, formula: Reduction, longest_run: int = 0) -> None:
        """A very long run of taps gets the memory that it needs: cutting it up costs more."""
        super().__init__(formula)
        #: The lanes in one register.
        self.lanes = REGISTER_BYTES // self.sizes[0]
        # The mark that weights put on padding is no part of a window's state.
        state = self.sizes[0] if type(formula) is Weighted else sum(self.sizes)
        self.strip = self.lanes * max(1, _STRIP_REGISTERS * self.sizes[0] // state)
        self.capacity = max(SCRATCH_BYTES // sum(self.sizes), 4 * longest_run)
        self.short_row = 2 * self.lanes
        self.relay_cost = 32 * sum(self.sizes) / REGISTER_BYTES

    def most_across(self, place: int, channel: Channel) -> int | None:
        return 1 if place == channel.place and channel.length > 1 else None

    def width(self, needed: Any, channels: Any) -> Any:
        # Rows of an odd number of cache lines stay aligned, and do not evict each other.
        line = CACHE_LINE // self.sizes[0]
        odd_lines = (-(-needed // line) | 1) * line
        return np.where((channels == 1) & (needed >= 8 * line), odd_lines, needed)

    def table(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        return self._whole_strips(math.prod(slab)) + self.strip

    def accumulator(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        return self.table(tile, slab)

    def _whole_strips(self, cells: Any) -> Any:
        return -(-cells // self.strip) * self.strip

    def region(self, extent: Sequence[int], slab: Sequence[int]) -> tuple[int, int, int]:
        """Return layers, rows, and a length that runs on through the halo where that is shorter."""
        (layers, rows, columns), row_pitch = extent, slab[2] * slab[3]
        length = columns * slab[3]
        if self._whole_strips(length) > row_pitch:
            rows, length = 1, length + (rows - 1) * row_pitch
            if self._whole_strips(length) > slab[1] * row_pitch:
                layers, length = 1, length + (layers - 1) * slab[1] * row_pitch
        return layers, rows, length

    def cost(
        self, tile: Sequence[Any], slab: Sequence[Any], shape: Sequence[int], work: Work
    ) -> Any:
        registers = sum(self.sizes) / REGISTER_BYTES  # For each cell.
        # A row that does not continue the last one in memory starts with misses.
        row_cost = np.where((tile[2] < shape[2]) | (tile[3] < shape[3]), 250, 30)
        column_cost = np.where(tile[3] < shape[3], 40, 0)
        load, store = (
            depth * height * (row_cost + width * (column_cost + 3 * channels * registers))
            for depth, height, width, channels in (slab, tile)
        )
        if work.stride > 1:  # Then each pixel is copied by itself.
            load = load + 4 * math.prod(slab[:3])
        row = np.minimum(self._whole_strips(tile[2] * tile[3]), slab[2] * slab[3])
        terms = work.table_terms * math.prod(slab) + work.window_terms * tile[0] * tile[1] * row
        nearby = self.scratch(tile, slab, work) * sum(self.sizes) <= _FIRST_LEVEL_BYTES
        return work.loads * (200 + load) + terms * registers * np.where(nearby, 0.65, 0.8) + store
