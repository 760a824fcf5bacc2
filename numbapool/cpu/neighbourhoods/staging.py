"""Copies rows of cells to scratch memory: a key for each, and a *mark* that is 1 if it is absent.

After that, no kernel needs to know of strides, borders or masks.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Launch, address_of
from numbapool._geometry.grid import ceil_divide, is_within
from numbapool._jit.lanes import Lanes, constant, either
from numbapool._kernels.neighbourhoods.frame import ARRAYS, Job, Neighbourhood, Place, Reader
from numbapool._kernels.neighbourhoods.tiles import Tile
from numbapool._kernels.task import IDLE_LANES, index_dtype
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import (
    CACHE_LINE,
    REGISTER_BYTES,
    inliner_for,
    keep_loops_as_written,
    part_of_kernel,
)
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import poke
from numbapool.cpu.runtime.pacing import Workload

_INDEX = np.dtype(np.int64)


def lanes_of(own: Reader | Neighbourhood) -> int:
    """Return the keys in a register."""
    return REGISTER_BYTES // own.formula.source.size


class Stager(NamedTuple):
    """What tells one way to stage from another."""

    reader: Reader
    #: The dtype of the positions in a mask that is broadcast.
    index: np.dtype[Any]  # type: ignore[assignment]
    #: Single elements this far apart are loaded by the register. Others go pixel by pixel.
    stride: int = 1

    @classmethod
    def of(cls, own: Neighbourhood, stride: int = 1) -> Stager:
        """Choose one. Borders are rare enough in a row to take the general way."""
        largest = math.prod(own.frame.cell_shape) + IDLE_LANES if own.frame.broadcast else 0
        return cls(own.reader(_INDEX)._replace(reach="far"), index_dtype(largest), stride)

    @property
    def broadcast(self) -> Any:
        """That of the mask, as it is baked."""
        return self.reader.broadcast

    def open(
        self, packet: Any, band: Lanes, baked: Any, shared: int, scratch: int
    ) -> tuple[Job, Any, Any, Any]:
        """Undo `launcher`: return the job, its other numbers and arrays, and a band's scratch."""
        keep_loops_as_written(band)
        own, count = ARRAYS + shared, self.reader.count(baked)
        arrays, q, numbers = driver.unpack(packet, own + scratch, count, band, scratch)
        job, rest = self.reader.open(arrays, q, numbers, baked)
        return job, rest, tuple(arrays[ARRAYS:own]), tuple(arrays[own:])


class Row(NamedTuple):
    """Pixels along the width, and where their keys go."""

    #: That of the pixel at position 0.
    place: Place
    #: The position of the first pixel, the distance between two, and their number.
    start: Lanes
    step: Lanes
    pixels: Lanes
    #: The elements that are taken of each.
    channels: Lanes
    at: Lanes


class _Piece(NamedTuple):
    """Some pixels of a row that are all of one kind."""

    place: Place
    pixels: Lanes
    #: They are copied in so many runs, of so many elements.
    runs: Lanes
    length: Lanes
    at: Lanes


def row_place(job: Job, plane: Lanes, layer: Lanes, row: Lanes, channel: Lanes) -> Place:
    """Return the `place` of the row at two positions."""
    (depth, height, _), positions = job.frame.lines, (layer, row, np.int64(0))

    def place(reach: Any) -> Callable[[], list[Lanes]]:
        def find() -> list[Lanes]:
            element, is_data, is_cval = job.frame.place(plane, positions, channel, reach)
            return [element, is_data, is_data & is_cval]

        return find

    inside = is_within(layer, depth.border.cells) & is_within(row, height.border.cells)
    return Place(*either(inside, place("none"), place("far")))


def tile_row_place(job: Job, tile: Tile, layer: Lanes, row: Lanes) -> Place:
    """Do the same for a row of a tile's cells."""
    depth, height, _ = job.frame.lines
    positions = tile.starts[0] + layer * depth.dilation, tile.starts[1] + row * height.dilation
    return row_place(job, tile.plane, *positions, tile.channel)


def row_stager(stager: Stager) -> Callable[..., Any]:
    """Return the part of a kernel that stages a row. It may write a register too many.

    It tells whether the row may have an absent cell that is not padding, or a NaN.
    """
    reader, stride, lanes = stager.reader, stager.stride, lanes_of(stager.reader)
    formula, inline = reader.formula, inliner_for(lanes)
    keys, no_flags = formula.keys, np.zeros(lanes, np.bool_)

    @inline
    def find_piece(job: Job, row: Row, done: Lanes) -> _Piece:
        line, inner = job.frame.lines[2], job.frame.inner
        position, left = row.start + done * row.step, row.pixels - done

        def on_cells() -> list[Lanes]:
            room = line.border.cells - position
            fit = either(left * row.step <= room, lambda: left, lambda: ceil_divide(room, row.step))
            return [position, fit, left > 0, left < 0]

        def beyond() -> list[Lanes]:
            cell, is_data, is_cval = line.source(position, "far")
            return [cell, left * 0 + 1, is_data, is_cval]

        cell, pixels, is_data, is_cval = either(
            is_within(position, line.border.cells), on_cells, beyond
        )
        is_data, is_cval = is_data & row.place.is_data, is_cval | row.place.is_cval
        joined = (row.step == stride) & (row.channels == inner) | ~is_data | is_cval
        return _Piece(
            Place(row.place.element + cell * inner, is_data, is_cval),
            pixels,
            np.where(joined, 1, pixels),
            np.where(joined, pixels, 1) * row.channels,
            row.at + done * row.channels,
        )

    def put(scratch: Any, at: Lanes, key: Lanes, absent: Lanes) -> None:
        poke(scratch[0], at, key)
        poke(scratch[1], at, absent.astype(keys.dtype))

    @inline
    def copy(job: Job, scratch: Any, row: Row, piece: _Piece, run: Any, at: Any, odd: Any) -> Lanes:
        frame = job.frame
        start = piece.place.element + run * (row.step * frame.inner) + at * stride
        where = frame.pitches.size, start, lanes * stride
        loaded = load_sources(stager, frame.broadcast, job.sources, reader.source_dtypes, *where)
        key, absent = formula.lift([one[np.arange(lanes) * stride] for one in loaded])
        put(scratch, piece.at + run * row.channels + at, key, absent)
        return odd | absent | keys.is_nan(key)

    @inline
    def fill(job: Job, scratch: Any, piece: _Piece, at: Lanes, odd: Lanes) -> Lanes:
        (key, absent), is_data = formula.lift_cval(job.settings), piece.place.is_data
        put(scratch, piece.at + at, key + np.zeros(lanes, keys.dtype), absent | ~is_data | no_flags)
        return odd | keys.is_nan(key) & is_data

    none, any_of = inline(constant(no_flags)), inline(np.any)

    @part_of_kernel
    def stage_row(job: Job, scratch: Any, row: Row) -> Any:
        done, odd = 0, none()
        while done < row.pixels:
            piece = find_piece(job, row, done)
            if piece.place.is_data and not piece.place.is_cval:
                for run in range(piece.runs):
                    at = 0
                    while at < piece.length:
                        odd = copy(job, scratch, row, piece, run, at, odd)
                        at += lanes
            else:
                at = 0
                while at < piece.length:
                    odd = fill(job, scratch, piece, at, odd)
                    at += lanes
            done += piece.pixels
        return any_of(odd)

    return stage_row


def launcher(
    own: Neighbourhood,
    kernel: tuple[driver.Build, Any],
    work: Workload,
    numbers: tuple[Any, Any],
    tables: Sequence[NDArray[Any]],
    scratch: Sequence[tuple[int, np.dtype[Any]]],
    ledgers: Sequence[Any] = (),
) -> Launch:
    """Return a launch of a kernel, whose variant has a `stager`.

    `numbers` are those after the job's: as they are baked, and as they are. The launch takes the
    job's arrays and any `ledgers`. The kernel also gets some `tables`, and `scratch` for each band.
    """
    # Idle lanes need room too.
    sizes = [((count // CACHE_LINE + 3) * CACHE_LINE, dtype) for count, dtype in scratch]
    run = driver.launcher(
        *kernel,
        work,
        own.task.parameter,
        own.numbers(kernel[1].stager.reader, *numbers),
        [*own.task.extents, *ledgers, *((one.size, one.dtype) for one in tables), *sizes],
        len(sizes),
    )
    return lambda addresses, stream: run([*addresses, *map(address_of, tables)], stream)
