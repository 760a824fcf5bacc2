"""Copies rows of cells to scratch memory, as states that are already added up along the depth.

After that, no loop needs to know of dtypes, borders or masks.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State
from numbapool._formulas.linear import add_term
from numbapool._geometry.border import Border
from numbapool._geometry.grid import is_within
from numbapool._jit.lanes import Lanes, constant, either
from numbapool._kernels.lines.frame import Ends
from numbapool.cpu.lines.job import INDEX, MOST_COPIED, Job, Scratch, Variant
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import peek, poke

#: In place of a cell: a position that is left out, and one that holds `cval`.
NOTHING, CVAL = -1, -2


class Strip(NamedTuple):
    """Some columns of the result."""

    #: Its first element in a row, and their number.
    first: Lanes
    count: Lanes
    #: The position of the first staged pixel, and the number of *pieces* in a staged row. A
    #: piece is a first element in the cells' row, or `NOTHING` or `CVAL`, and a length.
    low: Lanes
    pieces: Lanes
    #: The number of elements in the border that are copied from others in a staged row.
    copies: Lanes


def shown(border: Border, position: Lanes) -> Lanes:
    """Return the cell that a position shows, or `NOTHING` or `CVAL`."""

    def beyond() -> Lanes:
        cell = np.where(border.holds_cval(position), CVAL, border.source(position)[0])
        return np.where(border.holds_data(position), cell, NOTHING)

    return either(is_within(position, border.cells), lambda: position, beyond)


def scalar_steps(variant: Variant) -> tuple[Callable[..., Any], ...]:
    """Return the steps that read an integer, read a float, and write either."""
    inline, work = inliner_for(1), variant.formula.work

    def integer_at(array: Lanes, at: Lanes) -> Lanes:
        return peek(array, INDEX, at)

    def float_at(array: Lanes, at: Lanes) -> Lanes:
        return peek(array, work, at)

    return inline(integer_at), inline(float_at), inline(poke)


def strip_maker(variant: Variant) -> Callable[..., Strip]:
    """Return the part of a kernel that lists a strip's pieces and its gains."""
    work, lanes = variant.formula.work, variant.lanes
    inline, (_, _, put) = inliner_for(lanes), scalar_steps(variant)

    @inline
    def bounds(job: Job, strip: Lanes) -> tuple[Lanes, ...]:
        width, tiling = job.frame.width, job.tiling
        first = strip * tiling.pixels
        low = job.start(width, first)[0] - tiling.slack
        return first, np.minimum(tiling.pixels, width.results - first), low

    @inline
    def find_piece(border: Border, position: Lanes, most: Lanes) -> tuple[Lanes, Lanes]:
        cell, end = shown(border, position), position + most
        for edge in border.cells + border.after, border.cells, 0, -border.before:
            end = np.where(position < edge, np.minimum(end, edge), end)
        return cell, np.where((cell < 0) | (cell == position), end - position, 1)

    @inline
    def find_gain(table: Lanes, ends: Ends, position: Lanes, most: Lanes) -> tuple[Lanes, Lanes]:
        plain = np.where(position > ends.last + ends.tail, most, ends.last + 1 - position)
        pixels = np.where(position < ends.head, ends.first - position, plain)
        return peek(table, work, ends.entry(position)), np.minimum(np.maximum(pixels, 1), most)

    @inline
    def repeat(array: Lanes, at: Lanes, value: Lanes) -> None:
        poke(array, at, value + np.zeros(lanes, work))

    @part_of_kernel
    def list_gains(job: Job, ends: Ends, at: Any, first: Any, count: Any) -> None:
        done, inner = 0, job.frame.inner
        while done < count:
            gain, pixels = find_gain(job.table, ends, first + done, count - done)
            for element in range(done * inner, (done + pixels) * inner, lanes):
                repeat(job.scratch.array, at + element, gain)
            done += pixels

    @part_of_kernel
    def make_strip(job: Job, number: Any) -> Strip:
        width, tiling, inner = job.frame.width, job.tiling, job.frame.inner
        first, count, low = bounds(job, number)
        list_gains(job, width.gains_out, tiling.gains_out, first, count)
        pieces, copies, length = 0, 0, tiling.run_pixels
        may_copy = tiling.runs == 1 and inner <= MOST_COPIED
        for run in range(tiling.runs):
            start, done = low + run * width.dilation, 0
            list_gains(job, width.gains_in, tiling.gains_in + run * length * inner, start, length)
            while done < length:
                cell, pixels = find_piece(width.border, start + done, length - done)
                if may_copy and max(low, 0) <= cell < low + length and cell != start + done:
                    for channel in range(inner):
                        put(job.integers, tiling.copies + 2 * copies, done * inner + channel)
                        put(
                            job.integers,
                            tiling.copies + 2 * copies + 1,
                            (cell - low) * inner + channel,
                        )
                        copies += 1
                    cell = NOTHING
                put(job.integers, tiling.pieces + 2 * pieces, cell * inner if cell >= 0 else cell)
                put(job.integers, tiling.pieces + 2 * pieces + 1, pixels * inner)
                pieces, done = pieces + 1, done + pixels
        return Strip(first * inner, count * inner, low, pieces, copies)

    return make_strip


class Layer(NamedTuple):
    """Where the taps along the depth of some results are."""

    plane: Lanes
    start: Lanes
    #: Where their weights are, if they are separable.
    weights: Lanes


def row_stager(variant: Variant) -> Callable[..., None]:
    """Return the part of a kernel that stages a row. It may write a register too many."""
    formula, lanes, work = variant.formula, variant.lanes, variant.formula.work
    inline, (integer_at, _, put) = inliner_for(lanes), scalar_steps(variant)
    scalar = inliner_for(1)

    @scalar
    def find_row(job: Job, position: Lanes) -> tuple[Lanes, Lanes]:
        line = job.frame.height
        gain = peek(job.table, work, line.gains_in.entry(position))
        return shown(line.border, position), gain * job.scalars.shrink

    @scalar
    def find_layer(job: Job, layer: Layer, tap: Lanes, row: Lanes, gain: Lanes) -> Any:
        """Return where a tap's row starts, or else `NOTHING` or `CVAL`; and its weight."""
        depth = job.frame.depth
        position = layer.start + tap * depth.dilation
        cell, own = shown(depth.border, position), layer.weights + tap * job.tiling.separable
        weight = peek(job.table, work, own)
        element = job.frame.pitches.element((layer.plane, cell, row), 0)
        element = np.where((row == CVAL) | (cell == CVAL), CVAL, element)
        gain = gain * peek(job.table, work, depth.gains_in.entry(position))
        absent = (row == NOTHING) | (cell == NOTHING) | (weight == 0)
        return np.where(absent, NOTHING, element), weight * gain

    @scalar
    def add_cval(job: Job, state: State, weight: Lanes) -> State:
        return add_term(state, weight, job.scalars)

    @scalar
    def copy_element(job: Job, row: Lanes, listed: Lanes) -> None:
        target, source = (row + peek(job.integers, INDEX, listed + at) for at in range(2))
        job.scratch.put(target, job.scratch.get(formula, source, 1))

    @inline
    def fill(scratch: Scratch, at: Lanes, state: State) -> None:
        scratch.put(at, tuple(part + np.zeros(lanes, work) for part in state))

    def copier(count: int) -> tuple[Callable[..., Any], ...]:
        """Return the steps that add the first layer of some cells, add another, and keep them."""

        def add_layer(job: Job, state: State, layer: Lanes, element: Lanes) -> State:
            frame, weights = job.frame, job.tiling.layer_weights
            where = frame.pitches.size, peek(job.integers, INDEX, layer) + element, count
            loaded = load_sources(
                variant,
                frame.broadcast,
                job.sources,
                formula.read,
                *where,
                ahead=job.tiling.load_ahead,
            )
            weight = peek(job.scratch.array, work, weights + layer)
            return add_term(state, weight, formula.lift(loaded))

        def first_layer(job: Job, base: State, element: Lanes) -> State:
            return add_layer(job, base, np.int64(0), element)

        def keep(job: Job, row: Lanes, at: Lanes, state: State) -> None:
            gains = peek(job.scratch.array, work, job.tiling.gains_in + at, count)
            job.scratch.put(row + at, tuple(part * gains for part in state))

        return inline(first_layer), inline(add_layer), inline(keep)

    many, is_deep = lanes * max(variant.registers // 2, 1), not variant.baked[0].is_flat
    (first_many, add_many, keep_many), (first_one, add_one, keep_one) = copier(many), copier(lanes)
    has_many = many > lanes
    nothing = scalar(constant((work.type(0),) * formula.parts))

    @part_of_kernel
    def stage_row(job: Job, strip: Strip, layer: Layer, taps: Any, position: Any, row: Any) -> None:
        tiling, layers = job.tiling, 0
        cell, gain = find_row(job, position)
        # What `cval` adds to a cell's state through the depth, and the state of a column of it.
        base, padding = nothing(), nothing()
        for tap in range(taps[0], taps[1]):
            element, weight = find_layer(job, layer, tap, cell, gain)
            if element != NOTHING:
                padding = add_cval(job, padding, weight)
            if element == CVAL:
                base = add_cval(job, base, weight)
            if element >= 0:
                put(job.integers, layers, element)
                put(job.scratch.array, tiling.layer_weights + layers, weight)
                layers += 1
        at = 0
        for piece in range(strip.pieces):
            element = integer_at(job.integers, tiling.pieces + 2 * piece)
            stop = at + integer_at(job.integers, tiling.pieces + 2 * piece + 1)
            if element < 0 or layers == 0:
                state = nothing() if element == NOTHING else padding
                while at < stop:
                    fill(job.scratch, row + at, state)
                    at += lanes
                at = stop
            element -= at
            if has_many:
                while at + many <= stop:
                    run = first_many(job, base, element + at)
                    if is_deep:
                        for later in range(1, layers):
                            run = add_many(job, run, later, element + at)
                    keep_many(job, row, at, run)
                    at += many
            while at < stop:
                one = first_one(job, base, element + at)
                if is_deep:
                    for later in range(1, layers):
                        one = add_one(job, one, later, element + at)
                keep_one(job, row, at, one)
                at += lanes
            at = stop
        for listed in range(tiling.copies, tiling.copies + 2 * strip.copies, 2):
            copy_element(job, row, listed)

    return stage_row
