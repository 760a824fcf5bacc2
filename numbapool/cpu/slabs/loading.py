"""Copies cells from an array to a slab on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._geometry.grid import Spot, ceil_divide, is_within, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.slabs.frame import Job, SlabAxis, SlabVariant
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import PREFETCH_DISTANCE, peek, poke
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


def _first_from(axis: SlabAxis, origin: Lanes, edge: Lanes) -> Lanes:
    """Return a slab's first position along an axis that is not before some edge in the array."""
    return np.minimum(ceil_divide(np.maximum(edge - origin, 0), axis.stride), axis.slab)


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
        return tuple(_first_from(width, origin.column, edge) for edge in (0, width.cells, *data))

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

    @inline
    def find_layer(job: Job, origin: Spot, layer: Lanes) -> tuple[Lanes, ...]:
        """Return the first row of a slab's layer that is in the array, and the first beyond.

        Then where that first row would start there.
        """
        depth, height = job.frame.axes[:2]
        deep = origin.layer + layer * depth.stride
        top, bottom = (
            np.where(is_within(deep, depth.cells), _first_from(height, origin.row, edge), 0)
            for edge in (0, height.cells)
        )
        first = origin._replace(layer=deep, row=origin.row + top * height.stride)
        return top, bottom, job.frame.pitches.element(first, job.frame.axes[3].cells)

    @inline
    def lanes_between(lane: Lanes, left: Lanes, right: Lanes) -> Lanes:
        places = np.arange(lanes, dtype=np.int16) + (lane - left).astype(np.int16)
        return (places >= 0) & (places < (right - left).astype(np.int16))

    @inline
    def copy_some(job: Job, there: Lanes, here: Lanes, inside: Lanes) -> Lanes:
        cells = variant.lift(job, load_cells(job, there))
        return put(job, here, choose(inside, cells, padding(job, _LEFT_OUT)))

    @part_of_kernel
    def load_small_layers(job: Job, origin: Spot) -> bool:
        """Copy down a register's columns, from the last, which runs over into the next row."""
        depth, height, width, channels = job.frame.axes
        pitch, has_nan = width.slab * channels.slab, False
        _, _, left, right, _ = find_parts(job, find_edges(job, origin))
        for layer in range(depth.slab):
            top, bottom, first = find_layer(job, origin, layer)
            start = layer * height.slab * pitch
            for here in range(start, start + top * pitch, lanes):
                copy_padding(job, _LEFT_OUT, here)
            for lane in range((pitch - 1) // lanes * lanes, -1, -lanes):
                there, here = first + lane, start + top * pitch + lane
                inside = lanes_between(lane, left, right)
                for _ in range(top, bottom):
                    has_nan |= copy_some(job, there, here, inside)
                    there, here = there + height.stride * job.frame.pitches.row, here + pitch
            for here in range(start + bottom * pitch, start + height.slab * pitch, lanes):
                copy_padding(job, _LEFT_OUT, here)
        return has_nan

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

    return load_small_layers if variant.small_layers and not bordered else load_slab
