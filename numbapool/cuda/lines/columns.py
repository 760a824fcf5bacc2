"""Adds up along the depth and the height: a thread has some rows of one column, in registers."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._formulas.linear import add_term
from numbapool._geometry.grid import is_within
from numbapool._jit.lanes import Inliner, Lanes, either
from numbapool._kernels.broadcast import element_of, for_each_source
from numbapool._kernels.lines.chunks import chunk_entries, slide
from numbapool.cuda.lines.job import Band, Job, Variant
from numbapool.cuda.runtime.instructions import afresh, part_of_kernel
from numbapool.cuda.runtime.memory import gather, prefetch


class Column(NamedTuple):
    """The cells under one tap along the depth and the width."""

    #: That of row 0.
    element: Lanes
    #: Whether they are cells, and not `cval`; and whether they add anything.
    is_cell: Lanes
    counts: Lanes
    #: What the weights along the height are multiplied by, and where they are.
    factor: Lanes
    weights: Lanes


def column_at(job: Job, band: Band, tap: Lanes, position: Lanes, channel: Lanes) -> Column:
    """Locate the column at a position along the width, for a tap along the depth."""
    _, depth, height, width, inner, *_ = job.frame
    deep = band.layer_start + tap * depth.dilation
    (layer, *of_layer), (pixel, *of_pixel) = map(
        job.shown, (depth.border, width.border), (deep, position)
    )
    is_data, is_cell = (a & b for a, b in zip(of_layer, of_pixel, strict=True))
    layer, pixel = np.where(is_cell, layer, 0), np.where(is_cell, pixel, 0)
    gain = job.gain_in(depth, layer) * job.gain_in(width, pixel)
    factor = gain * job.scalars(tap).shrink
    if not (job.variant.dense or job.variant.is_flat):
        weight = job.entry(depth.weights + band.layer_phase * depth.taps + tap)
        factor, is_data = factor * weight, is_data & (weight != 0)
    element = job.frame.pitches.element((band.plane, layer, 0, pixel, channel), inner)
    return Column(element, is_cell, is_data, factor, height.weights)


def ask_ahead(job: Job, band: Band, pixel: Lanes, channel: Lanes) -> None:
    """Ask for the cells of a later band. Between them, the threads of a warp name all its rows."""
    if not job.variant.chunk:
        return
    pitches, along = job.frame.pitches, pixel * job.frame.inner + channel
    row = band.starts + job.tiling.ahead + (along & job.variant.rows - 1)
    spot = [one.astype(np.int64) for one in (band.plane, band.layer, row, along)]
    element, size = pitches.element(spot, 1), pitches.size.astype(np.int64)
    prefetch(job.sources[0], job.variant.formula.read[0], element, is_within(element, size))


def _load(job: Job, band: Band, column: Column, positions: Lanes) -> State:
    """Return the states at some positions along the height."""
    frame, formula = job.frame, job.variant.formula
    height, pitch = frame.height, frame.pitches.row
    broadcasts = for_each_source(frame.broadcast, len(job.sources))

    def lifted(rows: Lanes, wanted: Lanes) -> list[Lanes]:
        elements = column.element + rows * pitch
        loaded = [
            gather(array, dtype, element_of(own, elements), wanted)
            for array, dtype, own in zip(job.sources, formula.read, broadcasts, strict=True)
        ]
        return list(formula.lift(loaded))

    def at_an_edge() -> list[Lanes]:
        rows, is_data, is_cell = job.shown(height.border, positions)
        is_cell = is_cell & column.is_cell
        gains, scalars = job.gain_in(height, rows), job.scalars(band.row)
        parts = zip(lifted(rows, is_cell), scalars, strict=False)
        return [np.where(is_cell, part * gains, np.where(is_data, cval, 0)) for part, cval in parts]

    is_plain = band.is_plain & column.is_cell
    return tuple(either(is_plain, lambda: lifted(positions, np.True_), at_an_edge))


def _sliding(variant: Variant, inline: Inliner) -> Callable[..., State]:
    """Each cell is loaded once, and a window of them moves through the registers."""
    rows, chunk, index, integer = variant.rows, variant.chunk, variant.index, variant.index.type

    @inline
    def first_cells(arrays: Any, numbers: Any, band: Band, column: Column) -> State:
        positions = afresh(band.starts) + np.arange(rows - 1, dtype=index)
        return _load(variant.open(arrays, numbers), band, column, positions)

    @inline
    def add_chunk(
        arrays: Any, numbers: Any, band: Band, column: Column, done: Any, kept: State, state: State
    ) -> tuple[State, State]:
        job, done = variant.open(arrays, numbers), done.astype(index)
        positions = afresh(band.starts) + done * chunk + np.arange(chunk, dtype=index) + (rows - 1)
        entry = column.weights + done * chunk_entries(chunk)
        weights = job.chunk(entry, chunk)
        return slide(state, kept, _load(job, band, column, positions), weights, 1, column.factor)

    @part_of_kernel
    def add_column(
        arrays: Any, numbers: Any, band: Band, column: Column, taps: Any, state: State
    ) -> State:
        kept, done = first_cells(arrays, numbers, band, column), integer(0)
        while integer(done * chunk) < taps:
            kept, state = add_chunk(arrays, numbers, band, column, done, kept, state)
            done = integer(done + 1)
        return state

    return add_column


def _row_by_row(variant: Variant, inline: Inliner) -> Callable[..., State]:
    """Each row has cells and weights of its own."""

    @inline
    def add_tap(
        arrays: Any, numbers: Any, band: Band, column: Column, tap: Any, state: State
    ) -> State:
        job, tap = variant.open(arrays, numbers), tap.astype(variant.index)
        height = job.frame.height
        weights = job.entry(column.weights + band.phases * height.taps + tap)
        term = _load(job, band, column, band.starts + tap * height.dilation)
        return choose(weights != 0, add_term(state, weights * column.factor, term), state)

    @part_of_kernel
    def add_column(
        arrays: Any, numbers: Any, band: Band, column: Column, taps: Any, state: State
    ) -> State:
        for tap in range(taps):
            state = add_tap(arrays, numbers, band, column, tap, state)
        return state

    return add_column


def column_adder(variant: Variant, inline: Inliner) -> Callable[..., State]:
    """Return the part of a kernel that adds a column's weighted cells to the states of its rows."""
    return (_sliding if variant.chunk else _row_by_row)(variant, inline)
