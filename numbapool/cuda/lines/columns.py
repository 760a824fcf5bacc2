"""Adds up along the depth and the height: a thread has some rows of one column, in registers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._formulas.linear import add_term
from numbapool._jit.lanes import Inliner, Lanes, either
from numbapool._kernels.broadcast import element_of, for_each_source
from numbapool.cuda.lines.job import Band, Job, Variant
from numbapool.cuda.runtime.instructions import part_of_kernel
from numbapool.cuda.runtime.memory import gather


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
    row = (band.plane * depth.border.cells + layer) * height.border.cells
    gain = job.entry(depth.gains_in.entry(layer)) * job.entry(width.gains_in.entry(pixel))
    factor = gain * job.scalars(tap).shrink
    if not job.variant.dense:
        weight = job.entry(depth.weights + band.layer_phase * depth.taps + tap)
        factor, is_data = factor * weight, is_data & (weight != 0)
    element = (row * width.border.cells + pixel) * inner + channel
    return Column(element, is_cell, is_data, factor, height.weights)


def _load(job: Job, band: Band, column: Column, positions: Lanes, wanted: Lanes) -> State:
    """Return the states at some positions along the height. Others than `wanted` are anything."""
    frame, formula = job.frame, job.variant.formula
    height, pitch = frame.height, frame.width.border.cells * frame.inner
    broadcasts = for_each_source(frame.broadcast, len(job.sources))

    def lifted(rows: Lanes, wanted: Lanes) -> list[Lanes]:
        elements = column.element + rows * pitch
        sources = zip(job.sources, formula.read, broadcasts, strict=True)
        loaded = [
            gather(one, dtype, element_of(own, elements), wanted) for one, dtype, own in sources
        ]
        return list(formula.lift(loaded))

    def at_an_edge() -> list[Lanes]:
        rows, is_data, is_cell = job.shown(height.border, positions)
        is_cell = is_cell & column.is_cell
        rows = np.where(is_cell, rows, 0)
        gains, scalars = job.entry(height.gains_in.entry(rows)), job.scalars(band.row)
        parts = zip(lifted(rows, is_cell & wanted), scalars, strict=False)
        return [np.where(is_cell, part * gains, np.where(is_data, cval, 0)) for part, cval in parts]

    return tuple(
        either(band.is_plain & column.is_cell, lambda: lifted(positions, wanted), at_an_edge)
    )


def _sliding(variant: Variant, inline: Inliner) -> Callable[..., State]:
    """Each cell is loaded once, and a window of them moves through the registers."""
    rows, chunk, index = variant.rows, variant.chunk, variant.index

    @inline
    def first_cells(arrays: Any, numbers: Any, band: Band, column: Column) -> State:
        positions = band.starts + np.arange(rows - 1, dtype=index)
        return _load(variant.open(arrays, numbers), band, column, positions, np.True_)

    @inline
    def add_chunk(
        arrays: Any, numbers: Any, band: Band, column: Column, tap: Any, kept: State, state: State
    ) -> tuple[State, State]:
        job, taps = variant.open(arrays, numbers), tap.astype(index) + np.arange(chunk, dtype=index)
        exists = taps < job.frame.height.taps
        weights = job.entry(column.weights + taps, exists)
        more = _load(job, band, column, band.starts + (rows - 1) + taps, exists)
        window = [np.concatenate(pair) for pair in zip(kept, more, strict=True)]

        def added(state: State, at: int) -> list[Lanes]:
            term = [part[at + np.arange(rows)] for part in window]
            return list(add_term(state, weights[at] * column.factor, term))

        for at in range(chunk):
            state = either(weights[at] != 0, partial(added, state, at), partial(list, state))
        return tuple(part[chunk + np.arange(rows - 1)] for part in window), tuple(state)

    @part_of_kernel
    def add_column(
        arrays: Any, numbers: Any, band: Band, column: Column, taps: Any, state: State
    ) -> State:
        kept = first_cells(arrays, numbers, band, column)
        for tap in range(0, taps, chunk):
            kept, state = add_chunk(arrays, numbers, band, column, tap, kept, state)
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
        term = _load(job, band, column, band.starts + tap * height.dilation, np.True_)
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
