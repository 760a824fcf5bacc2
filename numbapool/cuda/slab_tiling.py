"""What slabs cost on a GPU. Costs are rough counts of instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbapool._elements import BFLOAT16, FLOAT16
from numbapool._formulas.extreme import ranked
from numbapool._slabs.task import SlabTask
from numbapool._slabs.tiling import Machine, Work, spacing
from numbapool.cuda.columns import LANES, WARP, column_axis, rounded_up

#: A block's shared memory, which is the most that every GPU grants, and its threads.
SCRATCH_BYTES, THREADS = 48 * 1024, 256
#: The most taps in a term. They share the registers that hold their cells.
JOINED_TAPS = 8
_SECTOR_BYTES = 32


class GpuMachine(Machine):
    """A block's threads sweep a slab together, so a step cannot write the table that it reads."""

    in_place = False
    workers = 512
    strip = WARP * LANES
    grain = LANES

    def __init__(self, task: SlabTask) -> None:
        super().__init__(ranked(task.formula, FLOAT16, BFLOAT16))
        # Each part's buffers start at a multiple of eight cells, which keeps them aligned.
        self.capacity = SCRATCH_BYTES // sum(self.sizes) // 8 * 8
        self.short_row = _SECTOR_BYTES // self.sizes[0]
        self.relay_cost = 8.0 * sum(self.sizes)
        height, channel = task.grid.height, task.weights.channel
        # The windows of a column share each weight.
        self._axes = [axis for axis in range(3) if axis + 1 != channel.place]
        if task.weights.span and height.taps > 1 and spacing(height) == 1:
            self._axes, self.joined_taps = [1], JOINED_TAPS

    def tile_axis(self, tile: Sequence[Any]) -> Any:
        """Return the axis of a tile's columns."""
        return column_axis(tile, self._axes)

    def table(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        # The idle cells of the last columns are read too.
        beyond = [(rounded_up(tile[at]) - tile[at]) * math.prod(slab[at + 1 :]) for at in range(3)]
        return math.prod(slab) + np.maximum(np.choose(self.tile_axis(tile), beyond), self.strip)

    def accumulator(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        return _in_columns(tile, self.tile_axis(tile))

    def region(self, extent: Sequence[int], slab: Sequence[int]) -> tuple[int, int, int]:
        """Return, first, how many threads cover the cells up to the last one that is needed."""
        layers, rows, columns = extent
        cells = (((layers - 1) * slab[1] + rows - 1) * slab[2] + columns) * slab[3]
        return -(-cells // self.strip) * WARP, 0, 0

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
            return 2 * self.sizes[0] * np.where(whole, 1, 1 + self.short_row / stretch)

        per_term = 3 * len(self.sizes)
        loads = (
            work.loads * busy(_in_columns(slab, column_axis(slab, range(3)))) * (14 + traffic(slab))
        )
        tables = busy(math.prod(slab)) * per_term * work.table_terms
        windows = busy(self.accumulator(tile, slab)) * (
            14 + traffic(tile) + per_term * work.window_terms
        )
        return 150 * THREADS + loads + tables + windows


def _in_columns(shape: Sequence[Any], axis: Any) -> Any:
    """Return the cells in the columns that cover a shape along an axis."""
    length = np.choose(axis, shape[:3])
    return math.prod(shape) // length * rounded_up(length)
