"""What a GPU's kernels for lines are told, and the steps that both of them take."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State
from numbapool._formulas.linear import Linear, Scalars
from numbapool._geometry.border import Border
from numbapool._geometry.grid import ceil_divide, is_within
from numbapool._geometry.pitches import Pitches
from numbapool._jit.lanes import Lanes, either
from numbapool._kernels.divider import Divider
from numbapool._kernels.lines.frame import Frame, Line, scalars_in
from numbapool._kernels.trees import bind
from numbapool.cuda.runtime.instructions import afresh
from numbapool.cuda.runtime.memory import WIDEST_ACCESS, gather, load, scatter

#: Baked in for a dense array. Its pitches follow from its lengths, which saves registers.
FROM_LENGTHS = Pitches(0, 0, 0, 0, 0)


class Tiling(NamedTuple):
    """How results are shared out. A thread has a few rows of one column."""

    #: The number of tiles along the depth, the height, the width and the channels.
    counts: tuple[Divider, ...]
    #: The pixels and the channels of a block's tile.
    pixels: Lanes
    channels: Divider
    #: What the weights along the height take in the table.
    column_entries: Lanes
    #: How many rows ahead to ask for memory.
    ahead: Lanes


class Variant(NamedTuple):
    """What tells one compiled kernel from another."""

    formula: Linear
    #: The results of a thread.
    rows: int
    #: If neighbouring rows share their cells: the taps that are loaded together. Otherwise 0.
    chunk: int
    #: The same for neighbouring pixels, where the width is fused.
    row_chunk: int
    dense: bool
    #: Whether a border is wider than the array, and whether any filter has `gains_in`.
    far: bool
    scales_cells: bool
    index: np.dtype[Any]  # type: ignore[assignment]
    #: The `Frame` and the `Tiling`, with None for the numbers that are passed.
    baked: tuple[Frame, Tiling]

    @property
    def is_flat(self) -> bool:
        """Whether there is only one layer, which is not filtered."""
        return self.baked[0].is_flat

    def open(self, arrays: Any, numbers: Any) -> Job:
        """Return what a launch was given."""
        read = len(self.formula.read)
        own = read + len(self.formula.written)
        table, firsts, *shared = arrays[own:]
        sources, targets = tuple(arrays[:read]), tuple(arrays[read:own])
        frame, tiling = bind(self.baked, numbers, self.index)
        if self.baked[0].pitches == FROM_LENGTHS:
            lengths = (line.border.cells for line in frame[1:4])
            frame = frame._replace(pitches=Pitches.dense([frame.outer, *lengths, frame.inner]))
        return Job(self, frame, tiling, sources, targets, table, firsts, tuple(shared))


class Band(NamedTuple):
    """A thread's rows."""

    plane: Lanes
    layer: Lanes
    row: Lanes
    #: Where the taps start along the depth, and its phase.
    layer_start: Lanes
    layer_phase: Lanes
    #: The same along the height: of each row, or if they share cells of the first.
    starts: Lanes
    phases: Lanes
    #: Whether all of their taps lie on cells that have the gain 1.
    is_plain: Lanes


class Job(NamedTuple):
    """The numbers and the arrays of a launch. Each step makes it anew, which costs nothing."""

    variant: Variant
    frame: Frame
    tiling: Tiling
    sources: tuple[Lanes, ...]
    targets: tuple[Lanes, ...]
    table: Lanes
    firsts: Lanes
    #: An array in shared memory for each part of a state.
    shared: tuple[Lanes, ...]

    def entry(self, at: Lanes) -> Lanes:
        """Load from the table of floats."""
        return gather(self.table, self.variant.formula.work, at)

    def chunk(self, at: Lanes, taps: int) -> Lanes:
        """Load the weights of a chunk."""
        work = self.variant.formula.work
        group = WIDEST_ACCESS // work.itemsize
        starts = [at + first for first in range(0, taps, group)]
        loaded = load(self.table, starts, [np.True_] * len(starts), group, work.type(0))
        return loaded[np.arange(taps)]

    def gain_in(self, line: Line, cell: Lanes) -> Lanes:
        """Return what a cell is multiplied by."""
        if not self.variant.scales_cells or (self.variant.is_flat and line is self.frame.depth):
            return self.variant.formula.work.type(1)
        return self.entry(line.gains_in.entry(cell))

    def scalars(self, like: Lanes) -> Scalars:
        """Load the `Scalars`, given any number of the kernel's."""
        return scalars_in(lambda at: self.entry(like * 0 + at))

    def start(self, line: Line, result: Lanes) -> tuple[Lanes, Lanes]:
        """Do as `Line.start`."""
        return line.start(result, lambda at: gather(self.firsts, self.variant.index, at))

    def shown(self, border: Border, position: Lanes) -> tuple[Lanes, Lanes, Lanes]:
        """Return the cell that a position shows, whether it holds data, and whether that is one."""
        cell = border.source(position)[0] if self.variant.far else border.near_source(position)
        is_data = border.holds_data(position)
        return cell.astype(position.dtype), is_data, is_data & ~border.holds_cval(position)

    def band(self, plane: Lanes, layer: Lanes, number: Lanes) -> Band:
        """Locate some rows."""
        variant, height = self.variant, self.frame.height
        row = number * variant.rows
        if variant.chunk:
            starts, phases = self.start(height, row)
            idle = ceil_divide(height.taps, variant.chunk) * variant.chunk - height.taps
            low, high = starts, starts + variant.rows - 1 + idle
        else:
            rows = np.minimum(row + np.arange(variant.rows, dtype=row.dtype), height.results - 1)
            starts, phases = self.start(height, rows)
            low = high = starts[0]
            for at in range(1, variant.rows):
                low, high = np.minimum(low, starts[at]), np.maximum(high, starts[at])
        is_plain = height.gains_in.are_plain(low, high + (height.taps - 1) * height.dilation)
        layers = self.start(self.frame.depth, layer)
        return Band(plane, layer, row, *layers, starts, phases, is_plain)

    def result_at(self, band: Band, pixel: Lanes, channel: Lanes) -> Lanes:
        """Return the elements of a column of results."""
        _, depth, height, width, inner, *_ = self.frame
        row = (band.plane * depth.results + band.layer) * height.results + band.row
        rows = np.arange(self.variant.rows, dtype=row.dtype)
        return (row * width.results + pixel) * inner + channel + rows * (width.results * inner)

    def store(self, band: Band, pixel: Lanes, channel: Lanes, state: State) -> None:
        """Finish a column of results."""
        (_, depth, height, width, *_), variant = self.frame, self.variant
        gain = self.entry(width.gains_out.entry(pixel))
        gain = gain if variant.is_flat else gain * self.entry(depth.gains_out.entry(band.layer))
        band = band._replace(row=afresh(band.row))
        elements, scalars = self.result_at(band, pixel, channel), self.scalars(pixel)
        rows = band.row + np.arange(variant.rows, dtype=band.row.dtype)

        def finish(gains: Lanes, wanted: Lanes) -> list[Lanes]:
            results = variant.formula.finish(state, gain, gains, scalars)
            for array, values in zip(self.targets, results, strict=True):
                scatter(array, elements, values, wanted)
            return []

        either(
            height.gains_out.are_plain(band.row, band.row + variant.rows - 1),
            lambda: finish(1, np.True_),
            lambda: finish(
                self.entry(height.gains_out.entry(rows)), is_within(rows, height.results)
            ),
        )
