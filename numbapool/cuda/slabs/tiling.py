"""What slabs cost on a GPU. Costs are rough counts of instructions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from numbapool._kernels.slabs.frame import SINGLE, Group
from numbapool._kernels.slabs.task import SlabTask
from numbapool._kernels.slabs.tiling import Machine, Work, spacing
from numbapool.cuda.runtime.driver import MOST_SHARED_BYTES, WARP
from numbapool.cuda.slabs.columns import column_length

#: A block's shared memory and its threads.
SCRATCH_BYTES, THREADS = MOST_SHARED_BYTES, 256
#: Each part of a state starts at a multiple of this many cells, which keeps it aligned.
PART_GRAIN = 16
#: The most taps in a term. They share the registers that hold their cells.
JOINED_TAPS = 8
#: The most bytes of state in a group, for which a thread has registers.
_GROUP_BYTES = 20
_SECTOR_BYTES = 32


class GpuMachine(Machine):
    """A block's threads sweep a slab together, so a step cannot write the table that it reads."""

    in_place = False
    workers = 512
    launch_cost = 3e8

    def __init__(self, task: SlabTask, group: Group = SINGLE) -> None:
        super().__init__(task.formula, group)
        self._task, self.grain = task, column_length(self.formula, group.size)
        self.strip = WARP * self.grain
        self.capacity = SCRATCH_BYTES // sum(self.sizes) // PART_GRAIN * PART_GRAIN
        self.short_row = _SECTOR_BYTES * group.size // (self.sizes[0] * group.neighbours)
        self.relay_cost = 6.0 * sum(self.sizes)
        height, channel = task.grid.height, task.weights.channel
        # The windows of a column share each weight.
        self._axes = [axis for axis in range(3) if axis + 1 != channel.place]
        if task.weights.span and height.taps > 1 and spacing(height) == 1:
            self._axes, self.joined_taps = [1], JOINED_TAPS

    def groupings(self, neighbours: int, parts: int) -> list[GpuMachine]:
        weights = self._task.weights
        if weights.channel.place == 4:  # Then a group's weights must be a group as well.
            adjacent = weights.channel.pitch == weights.channel_pitch == 1
            starts = weights.channel.length, weights.origin, *weights.tap_strides
            neighbours = math.gcd(neighbours, *starts) if adjacent else 1
        largest = next((size for size in (4, 2) if size * sum(self.sizes) <= _GROUP_BYTES), 1)
        neighbours, parts = math.gcd(neighbours, largest), math.gcd(parts, largest)
        if neighbours > 1:
            return [GpuMachine(self._task, Group(neighbours))]
        # With these, less of the array fits in a slab, which a large halo may not allow.
        return [self, GpuMachine(self._task, Group(parts, apart=True))] if parts > 1 else [self]

    def _rounded_up(self, length: Any) -> Any:
        return -(-length // self.grain) * self.grain

    def column_axis(self, shape: Sequence[Any], of_tile: bool) -> Any:
        """Return the axis along which columns cover a tile or a slab with the least waste."""
        waste = [self._rounded_up(length) / length for length in shape[:3]]
        # Along the width a column's cells are spread out, and a warp's may not be neighbours.
        waste[2] = waste[2] * np.where(shape[2] * shape[3] < self.strip, 1.5, 1.01)
        allowed = self._axes if of_tile else [0, 1, 2]
        return np.take(allowed, np.argmin(np.broadcast_arrays(*(waste[at] for at in allowed)), 0))

    def _in_columns(self, shape: Sequence[Any], of_tile: bool) -> Any:
        """Return the cells in the columns that cover a tile or a slab."""
        length = np.choose(self.column_axis(shape, of_tile), shape[:3])
        return math.prod(shape) // length * self._rounded_up(length)

    def table(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        # The idle cells of the last columns are read too.
        idle = [
            (self._rounded_up(tile[at]) - tile[at]) * math.prod(slab[at + 1 :]) for at in range(3)
        ]
        return math.prod(slab) + np.maximum(
            np.choose(self.column_axis(tile, True), idle), self.strip
        )

    def accumulator(self, tile: Sequence[Any], slab: Sequence[Any]) -> Any:
        return self._in_columns(tile, True)

    def region(self, extent: Sequence[int], slab: Sequence[int]) -> tuple[int, int, int]:
        """Return, first, how many threads cover the cells up to the last one that is needed."""
        layers, rows, columns = extent
        cells = (((layers - 1) * slab[1] + rows - 1) * slab[2] + columns) * slab[3]
        return -(-cells // self.strip) * WARP, 0, 0

    def cost(
        self, tile: Sequence[Any], slab: Sequence[Any], shape: Sequence[int], work: Work
    ) -> Any:
        def busy(cells: Any) -> Any:
            """Count some of the idle lanes of a last round: other blocks fill in for the rest."""
            round_cells = THREADS * self.grain
            return cells + 0.3 * (-cells % round_cells)

        def moved(lengths: Sequence[Any]) -> Any:
            """Rate a load or a store for each cell. Short stretches waste memory and its banks."""
            stretch = np.where(tile[3] < shape[3], lengths[3], lengths[2] * lengths[3])
            whole = (tile[2] == shape[2]) & (tile[3] == shape[3])
            traffic = 2.5 * self.sizes[0] * np.where(whole, 1, 1 + 4 * self.short_row / stretch)
            return 7 + 3 * self.group.size // self.group.neighbours + 60 / self.grain + traffic

        per_element = 2.5 if self._task.weights.span else 3 * len(self.sizes)
        per_term = 1.5 + self.group.size * per_element
        loads = work.loads * busy(self._in_columns(slab, False)) * moved(slab)
        tables = busy(math.prod(slab)) * per_term * work.table_terms
        windows = busy(self._in_columns(tile, True)) * (moved(tile) + per_term * work.window_terms)
        return 200 * THREADS + loads + tables + windows


class PlainMachine(GpuMachine):
    """Plans for the one kernel that has no groups, in a single launch wherever that can do."""

    launch_cost = 1e18

    def groupings(self, neighbours: int, parts: int) -> list[GpuMachine]:
        return [self]
