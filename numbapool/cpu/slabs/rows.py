"""Copies rows between an array and a slab on the CPU."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._geometry.grid import Spot, ceil_divide, offset_of
from numbapool._jit.lanes import Lanes, either
from numbapool._kernels.slabs.frame import Job, SlabVariant
from numbapool._kernels.slabs.rims import COUNTS
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import PREFETCH_DISTANCE, gather, peek, poke, store
from numbapool.cpu.slabs.tiling import CpuMachine

#: How many rows ahead of each load to ask for memory.
_ROWS_AHEAD = 2
#: In place of a position in the array: the two kinds of padding.
_LEFT_OUT, _CVAL = np.int64(-1), np.int64(-2)


class _Stretch(NamedTuple):
    """Part of a row that is copied in one way: some equal pieces, evenly spaced."""

    #: In the array, or else `_LEFT_OUT` or `_CVAL`.
    there: Lanes
    pitch: Lanes
    pieces: Lanes
    #: The elements in each piece, and the columns in all of them.
    length: Lanes
    columns: Lanes


def state_at(variant: SlabVariant, job: Job, start: Lanes, count: int) -> State:
    """Load some states from scratch memory."""
    pairs = zip(job.arrays.scratch, variant.dtypes.scratch, strict=True)
    return tuple(peek(array, dtype, start, count) for array, dtype in pairs)


def slab_loader(variant: SlabVariant, machine: CpuMachine) -> Callable[..., bool]:
    """Return the part of the kernel that copies a slab to scratch memory."""
    dtypes, lanes, bordered = variant.dtypes, machine.lanes, variant.bordered
    inline = inliner_for(lanes)

    @inline
    def find_row(job: Job, origin: Spot, layer: Lanes, row: Lanes) -> tuple[Lanes, Lanes]:
        """Return where a slab's row starts in the array, if it is there, and in the slab."""
        frame = job.frame
        (deep, has_layer, cval_layer), (down, has_row, cval_row) = (
            variant.cell_at(axis, first + at * axis.stride)
            for axis, first, at in zip(frame.axes, origin[1:], (layer, row), strict=False)
        )
        start = frame.pitches.element((origin.plane, deep, down, 0, origin.channel), 0)
        start = np.where(has_layer & has_row, np.where(cval_layer | cval_row, _CVAL, start), -1)
        return start, offset_of(frame.slab_shape, (layer, row))

    @inline
    def find_edges(job: Job, origin: Spot) -> tuple[Lanes, ...]:
        """Return the slab's first column in the array, and its first one beyond.

        With a border, those of the data follow.
        """
        width = job.frame.axes[2]
        data = (-width.border.before, width.cells + width.border.after) if bordered else ()
        return tuple(
            np.minimum(ceil_divide(np.maximum(edge - origin.column, 0), width.stride), width.slab)
            for edge in (0, width.cells, *data)
        )

    @inline
    def find_stretch(
        job: Job, origin: Spot, edges: Any, row_start: Lanes, column: Lanes
    ) -> _Stretch:
        width, channels = job.frame.axes[2:]
        position, stop, step = origin.column + column * width.stride, width.slab, width.stride
        cell, has_data, cval = variant.cell_at(width, position)
        for edge in edges:
            stop = np.where(column < edge, np.minimum(stop, edge), stop)
        columns, shown = stop - column, has_data & ~cval & (row_start >= 0)
        if bordered:  # A stretch also ends where the cells turn back or start again.
            way = width.border.source(position)[1]
            ahead = np.where(way < 0, cell, width.cells - 1 - cell) // width.stride + 1
            columns = np.where(shown & (way != 0), np.minimum(columns, ahead), columns)
            step = way * step
        kind = np.where(has_data, _CVAL, _LEFT_OUT)
        joined = ~shown | (step == 1) & (channels.slab == channels.cells)
        return _Stretch(
            np.where(shown, row_start + cell * channels.cells, kind),
            step * channels.cells,
            np.where(joined, 1, columns),
            np.where(joined, columns, 1) * channels.slab,
            columns,
        )

    def load_cells(job: Job, there: Lanes) -> list[Lanes]:
        pitches, height = job.frame.pitches, job.frame.axes[1]
        ahead = _ROWS_AHEAD * height.stride * pitches.row
        usual = PREFETCH_DISTANCE // dtypes.source[0].itemsize
        ahead = np.where(height.slab > _ROWS_AHEAD, np.maximum(ahead, usual // 2), 2 * usual)
        arrays, ahead = (job.arrays.source, dtypes.source), ahead * dtypes.source[0].itemsize
        where = pitches.size, there, lanes
        return load_sources(variant, job.frame.broadcast, *arrays, *where, ahead=ahead)

    def padding(job: Job, kind: Lanes) -> State:
        start = np.where(kind == _CVAL, np.int64(lanes), 0) if bordered else np.int64(0)
        pairs = zip(job.arrays.padding, dtypes.padding, strict=True)
        return tuple(peek(*pair, start, lanes) for pair in pairs)

    def put(job: Job, here: Lanes, state: State) -> Lanes:
        """Write a register to the slab, and tell if a lane is NaN."""
        for array, part in zip(job.arrays.scratch, state, strict=True):
            poke(array, here, part)
        return np.any(state[0] != state[0])

    @inline
    def copy_cells(job: Job, there: Lanes, here: Lanes) -> Lanes:
        return put(job, here, variant.lift(job, load_cells(job, there)))

    @inline
    def copy_padding(job: Job, kind: Lanes, here: Lanes) -> None:
        put(job, here, padding(job, kind))

    @inline
    def copy_border(job: Job, row_start: Lanes, position: Lanes, here: Lanes) -> Lanes:
        """Copy what lies beside a row, from some element on. Its cells may run any way."""
        if not bordered:
            return np.False_
        border, channels = job.frame.axes[2].border, job.frame.axes[3].cells
        first = (
            np.where(position < 0, border.below, border.above) * channels + border.way * position
        )
        forward = np.arange(lanes)
        stored = [
            np.where(
                border.way > 0, one, np.where(border.way < 0, one[forward[::-1]], one[forward * 0])
            )
            for one in load_cells(job, row_start + first - np.where(border.way < 0, lanes - 1, 0))
        ]
        return put(
            job, here, choose(border.constant != 0, padding(job, _CVAL), variant.lift(job, stored))
        )

    @inline
    def find_parts(job: Job, edges: Any) -> tuple[Lanes, ...]:
        """Return the elements of a slab's row at which its data and its cells start, and end.

        First tell whether its cells are one stretch, and `copy_border` can do each side.
        """
        width, channels = job.frame.axes[2:]
        simple = (width.stride == 1) & (channels.slab == channels.cells)
        if bordered:
            border = width.border
            near = np.maximum(border.before, border.after) <= border.lap
            repeats = border.repeats_cells
            simple = simple & near & ((channels.cells == 1) | (border.way > 0) | ~repeats)
        left, right, start, stop = (
            edge * channels.slab for edge in (edges if bordered else edges * 2)
        )
        return simple, start, left, right, stop

    @part_of_kernel
    def load_slab(job: Job, origin: Spot) -> bool:
        """Copy row by row. Whole registers are written, and later ones overwrite what ran over.

        Return whether there may be a NaN.
        """
        depth, height, width, channels = job.frame.axes
        edges, has_nan = find_edges(job, origin), False
        in_parts, data_start, left, right, data_stop = find_parts(job, edges)
        for layer in range(depth.slab):
            for row in range(height.slab):
                row_start, start = find_row(job, origin, layer, row)
                column = 0
                if row_start == _LEFT_OUT:
                    for lane in range(0, width.slab * channels.slab, lanes):
                        copy_padding(job, _LEFT_OUT, start + lane)
                    column = width.slab
                elif in_parts and row_start >= 0:
                    # For short rows, finding each stretch would take longer than copying it.
                    first = origin.column * channels.cells
                    for lane in range(0, data_start, lanes):
                        copy_padding(job, _LEFT_OUT, start + lane)
                    for lane in range(data_start, left, lanes):
                        has_nan |= copy_border(job, row_start, first + lane, start + lane)
                    for lane in range(left, right, lanes):
                        has_nan |= copy_cells(job, row_start + first + lane, start + lane)
                    for lane in range(right, data_stop, lanes):
                        has_nan |= copy_border(job, row_start, first + lane, start + lane)
                    for lane in range(data_stop, width.slab * channels.slab, lanes):
                        copy_padding(job, _LEFT_OUT, start + lane)
                    column = width.slab
                while column < width.slab:
                    stretch = find_stretch(job, origin, edges, row_start, column)
                    here, there = start + column * channels.slab, stretch.there
                    if there < 0:
                        for lane in range(0, stretch.length, lanes):
                            copy_padding(job, there, here + lane)
                    else:
                        for _ in range(stretch.pieces):
                            for lane in range(0, stretch.length, lanes):
                                has_nan |= copy_cells(job, there + lane, here + lane)
                            here, there = here + stretch.length, there + stretch.pitch
                    column += stretch.columns
        return has_nan

    return load_slab


def _look_up(table: Lanes, places: Lanes, whole: Lanes) -> Lanes:
    """Load counts. Most strips have only whole windows."""
    return either(
        ~np.any(places != whole),
        lambda: np.zeros(len(places), COUNTS) + peek(table, COUNTS, whole.astype(np.int64)),
        lambda: gather(table, COUNTS, places),
    )


def store_steps(variant: SlabVariant, machine: CpuMachine) -> tuple[Callable[..., Any], ...]:
    """Return the steps that take states to their place in the target."""
    inline = inliner_for(machine.lanes)

    @inline
    def clip_tile(job: Job, corner: Spot) -> tuple[Lanes, ...]:
        """Return the layers and rows that exist, and a row's pieces and their length."""
        axes = job.frame.axes
        layers, rows, columns, channels = (
            np.minimum(axis.tile, axis.results - at)
            for axis, at in zip(axes, corner[1:], strict=True)
        )
        joined = axes[3].tile == axes[3].results
        return layers, rows, np.where(joined, 1, columns), np.where(joined, columns, 1) * channels

    @inline
    def find_piece(
        job: Job, corner: Spot, place: Any, rows: Lanes, length: Lanes
    ) -> tuple[Lanes, ...]:
        """Return where a piece is in the slab and in the target, and how far a store may run."""
        frame, (layer, row, column) = job.frame, place
        plane, front, top, left, channel = corner
        spot = plane, front + layer, top + row, left + column, channel
        there = offset_of(frame.target_shape, spot)
        whole_rows = length == math.prod(frame.target_shape[3:])
        stop = there + length * np.where(whole_rows, rows - row, 1)
        return offset_of(frame.slab_shape, place), there, stop

    @inline
    def store_state(
        job: Job, corner: Spot, place: Any, piece: Any, lane: Lanes, state: State
    ) -> None:
        """Finish the states from some lane of a piece on, and store them."""
        _, there, stop = piece
        # Lanes have no integer division, but this is exact.
        middles = lane.astype(np.float64) + (np.arange(len(state[0])) + 0.5)
        across = (middles * (1 / job.frame.axes[3].tile.astype(np.float64))).astype(variant.index)
        layer, row, column = (first + at for first, at in zip(corner[1:4], place, strict=True))
        windows = layer, row, column.astype(variant.index) + across
        results = variant.finish(job, state, windows, _look_up)
        for array, values in zip(job.arrays.target, results, strict=True):
            store(array, stop, there + lane, values)

    return clip_tile, find_piece, store_state


def tile_storer(variant: SlabVariant, machine: CpuMachine) -> Callable[..., None]:
    """Return the part of the kernel that stores a tile whose states are in scratch memory."""
    (clip_tile, find_piece, store_state), lanes = store_steps(variant, machine), machine.lanes

    @inliner_for(lanes)
    def read_state(job: Job, start: Lanes) -> State:
        return state_at(variant, job, start, lanes)

    @part_of_kernel
    def store_tile(job: Job, corner: Spot, states: int) -> None:
        layers, rows, pieces, length = clip_tile(job, corner)
        for layer in range(layers):
            for row in range(rows):
                for column in range(pieces):
                    place = layer, row, column
                    piece = find_piece(job, corner, place, rows, length)
                    for lane in range(0, length, lanes):
                        state = read_state(job, states + piece[0] + lane)
                        store_state(job, corner, place, piece, lane, state)

    return store_tile
