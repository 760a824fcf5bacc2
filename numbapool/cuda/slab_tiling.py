"""What slabs cost on a GPU. Costs are rough counts of instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbapool._formulas.base import Reduction
from numbapool._slabs.tiling import Machine, Work

#: A block's shared memory: the most that every GPU grants.
SCRATCH_BYTES = 48 * 1024
THREADS, WARP = 256, 32
#: The cells that a thread has in registers at a time.
LANES = 8
#: Positions in a slab stay below this, so that a multiplication can divide them.
MOST_CELLS = 2**15
_SECTOR_BYTES = 32


class GpuMachine(Machine):
    """A block's threads sweep a slab together, so a step cannot write the table that it reads."""

    in_place = False
    workers = 512
    strip = WARP * LANES

    def __init__(self, formula: Reduction) -> None:
        super().__init__(formula)
        # Each part's buffers start at a multiple of eight cells, which keeps them aligned.
        cells = SCRATCH_BYTES // sum(self.sizes) // 8 * 8
        self.capacity = max(min(cells, MOST_CELLS), 10 * self.strip)
        self.short_row = _SECTOR_BYTES // self.sizes[0]
        self.relay_cost = 8.0 * sum(self.sizes)

    def accumulator(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        return math.prod(tile)

    def region(self, extent: Sequence[int], slab: Sequence[int]) -> tuple[int, int, int]:
        """Return, first, the cells up to the last one that is needed."""
        layers, rows, columns = extent
        return (((layers - 1) * slab[1] + rows - 1) * slab[2] + columns) * slab[3], 0, 0

    def cost(
        self, tile: Sequence[Any], slab: Sequence[Any], shape: Sequence[int], work: Work
    ) -> Any:
        def busy(cells: Any) -> Any:
            """Count half of the idle lanes of a last round: other blocks fill in for some."""
            return (cells + -(-cells // (THREADS * LANES)) * THREADS * LANES) / 2

        def traffic(lengths: Sequence[Any]) -> Any:
            """Rate the memory traffic for each cell: a stretch wastes about a sector."""
            stretch = np.where(tile[3] < shape[3], lengths[3], lengths[2] * lengths[3])
            whole = (tile[2] == shape[2]) & (tile[3] == shape[3])
            return 3 * self.sizes[0] * np.where(whole, 1, 1 + self.short_row / stretch)

        per_term = 3 * len(self.sizes)
        per_cell = work.loads * (16 + traffic(slab)) + per_term * work.table_terms
        per_window = 24 + traffic(tile) + per_term * work.window_terms
        return 200 * THREADS + busy(math.prod(slab)) * per_cell + busy(math.prod(tile)) * per_window
