"""The CPU's bin kernels: adaptive pooling, long windows, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._bins.frame import BinVariant, Frame, Job
from numbapool._formulas.base import Gradient, State, choose
from numbapool._grid import Run, Spot, follow, offset_of
from numbapool._lanes import Lanes
from numbapool._trees import bind, leaves, refill
from numbapool.cpu.driver import unpack
from numbapool.cpu.instructions import inliner_for, keep_loops_as_written
from numbapool.cpu.memory import load, peek, store


class Layout(NamedTuple):
    """What the lanes of one plane are."""

    per_register: int
    lanes: int
    #: Whether they are neighbours in a row. Otherwise they are the channels of one pixel.
    in_row: bool
    #: Whether one load covers a row of any window, so that its mask is worked out only once.
    short: bool = False

    @property
    def columns(self) -> Lanes:
        """How far along the row each lane is."""
        return np.arange(self.lanes, dtype=np.int32) if self.in_row else np.int32(0)


def _wide(numbers: Any) -> tuple[Lanes, ...]:
    """Addresses are cheapest to work out in 64 bits."""
    return tuple(number.astype(np.int64) for number in numbers)


def _in_planes(variant: BinVariant, frame: Frame, shape: Any, spot: Any) -> Iterator[Lanes]:
    """Yield the flat position of a spot in each of an item's planes."""
    first, distance = (
        offset_of(_wide(shape), _wide(spot)),
        offset_of(_wide(shape), _wide([frame.apart])),
    )
    return (first + plane * distance for plane in range(variant.planes))


def _between(layout: Layout, first: Lanes, stop: Lanes) -> Lanes:
    """Tell which lanes lie in a range."""
    first, stop = (
        np.minimum(np.maximum(edge, 0), layout.lanes).astype(np.int32) for edge in (first, stop)
    )
    return (layout.columns >= first) & (layout.columns < stop)


def _band_steps(variant: BinVariant) -> tuple[Callable[..., Any], Callable[..., None]]:
    """Return the step that opens a job, and the function that stores an item."""
    blank = variant.dtypes

    @inliner_for(variant.layout.per_register)
    def open_job(packet: Any, last: Lanes) -> Job:
        """The job's own part is where the band ends in each stretch of planes."""
        keep_loops_as_written(last)
        addresses, parameter, numbers = unpack(packet, len(leaves(blank)), variant.number_count)
        frame = bind(variant.baked, numbers, variant.index)
        shape, end = variant.target_shape(frame), frame.spot(last.astype(variant.index))
        size = math.prod(_wide(shape))
        stops = tuple(np.minimum(stop, size) for stop in _in_planes(variant, frame, shape, end))
        return Job(refill(blank, iter(addresses)), parameter, frame, stops)

    def store_item(job: Job, arrays: Any, spot: Spot, results: Any) -> None:
        starts = _in_planes(variant, job.frame, variant.target_shape(job.frame), spot)
        for start, stop, plane in zip(starts, job.own, results, strict=True):
            for array, values in zip(arrays, plane, strict=True):
                store(array, stop, start, values)

    return open_job, store_item


def reduce_kernel(variant: BinVariant) -> Callable[..., None]:
    """Return the function that reduces one band of windows."""
    reduction, layout = variant.reduction, variant.layout
    inline, (open_job, store_item) = inliner_for(layout.per_register), _band_steps(variant)
    abreast = layout.lanes if layout.in_row else 1

    @inline
    def start_item(job: Job, item: Lanes) -> tuple[Spot, Any, Any, tuple[State, ...]]:
        """Return an item's spot, its runs, the turns of each loop, and an empty state per plane."""
        spot = job.frame.spot(item.astype(variant.index))
        layers, rows, columns = runs = variant.runs(job.frame, spot)
        across = (
            np.int64(1) if layout.short else (np.maximum(columns.steps, 0) + abreast - 1) // abreast
        )
        turns = _wide([layers.steps, rows.steps, across])
        return spot, runs, turns, (reduction.empty(layout.lanes),) * variant.planes

    @inline
    def add_cells(
        job: Job, spot: Spot, runs: tuple[Run, ...], turn: Any, states: tuple[State, ...]
    ) -> tuple[State, ...]:
        done = turn[2] * abreast
        layer, row, column = map(follow, runs, (*turn[:2], done))
        shape = variant.source_shape(job.frame)
        cells = [run.first.cell + steps for run, steps in zip(runs, (*turn[:2], done), strict=True)]
        column = column._replace(tap=column.tap + layout.columns, cell=column.cell + layout.columns)
        inside = _between(layout, np.int32(0), runs[2].steps - done) if layout.in_row else np.True_
        added = []
        starts = _in_planes(variant, job.frame, shape, (spot.plane, *cells, spot.channel))
        for start, state in zip(starts, states, strict=True):
            sources = [
                load(array, dtype, math.prod(_wide(shape)), start, layout.lanes)
                for array, dtype in zip(job.arrays[0], variant.dtypes[0], strict=True)
            ]
            later = variant.lift(job, sources, (layer, row, column))
            added.append(
                variant.add(job, state, choose(inside, later, reduction.empty(layout.lanes)))
            )
        return tuple(added)

    def merged(job: Job, state: State) -> State:
        """Give every lane the state of all of them, by exchanging ever nearer halves."""
        for bit in reversed(range(abreast.bit_length() - 1)):
            other = tuple(part[np.arange(abreast) ^ 1 << bit] for part in state)
            state = reduction.combine(state, other, job.parameter)
        return state

    @inline
    def end_item(job: Job, spot: Spot, states: tuple[State, ...]) -> None:
        results = [variant.finish(job, spot, merged(job, state)) for state in states]
        store_item(job, job.arrays[1], spot, results)

    def reduce_bins(packet: Any, band: int, first: int, last: int) -> None:
        """Add a window's rows to a register a piece at a time, in a few planes at once."""
        job = open_job(packet, last)
        for item in range(first, last):
            spot, runs, (layers, rows, columns), states = start_item(job, item)
            for layer in range(layers):
                for row in range(rows):
                    for column in range(columns):
                        states = add_cells(job, spot, runs, (layer, row, column), states)
            end_item(job, spot, states)

    return reduce_bins


def spread_kernel(variant: BinVariant) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of cells."""
    gradient, layout, dtypes = cast(Gradient, variant.formula), variant.layout, variant.dtypes
    inline, (open_job, store_item) = inliner_for(layout.per_register), _band_steps(variant)

    def read(job: Job, name: str, shape: Any, spot: Any, each_lane: bool) -> list[Lanes]:
        """Load lanes from each plane of an array, or one element for all of them."""
        array, dtype = getattr(job.arrays, name), getattr(dtypes, name)
        size = math.prod(_wide(shape))
        return [
            None
            if dtype is None
            else load(array, dtype, size, start, layout.lanes)
            if each_lane
            else peek(array, dtype, np.minimum(start, size - 1))
            for start in _in_planes(variant, job.frame, shape, spot)
        ]

    @inline
    def start_item(job: Job, item: Lanes) -> tuple[Spot, Any, Any, tuple[Lanes, ...]]:
        """Return an item's spot, its windows along each axis, its cells, and totals of 0."""
        spot, together = (
            job.frame.spot(item.astype(variant.index)),
            layout.lanes if layout.in_row else 1,
        )
        ranges = tuple(
            _wide(bins.windows_over(cell, count))
            for bins, cell, count in zip(job.frame.axes, spot[1:4], (1, 1, together), strict=True)
        )
        cells = tuple(read(job, "x", job.frame.cell_shape, spot, True))
        return spot, ranges, cells, (np.zeros(layout.lanes, gradient.work),) * variant.planes

    @inline
    def add_window(job: Job, spot: Spot, window: Any, xs: Any, totals: Any) -> tuple[Lanes, ...]:
        windows = job.frame.windows([at.astype(variant.index) for at in window])
        cells = spot.layer, spot.row, spot.column + layout.columns
        first = -windows[2][0].before - spot.column
        inside = _between(layout, first, first + windows[2][0].taps) if layout.in_row else np.True_
        there = job.frame.window_shape, (spot.plane, *window, spot.channel), not layout.in_row
        planes = zip(read(job, "grad", *there), read(job, "saved", *there), xs, strict=True)
        return tuple(
            total + np.where(inside, variant.share(job, windows, cells, *plane), 0)
            for total, plane in zip(totals, planes, strict=True)
        )

    @inline
    def end_item(job: Job, spot: Spot, xs: Any, totals: Any) -> None:
        results = [[gradient.finish(*plane)] for plane in zip(totals, xs, strict=True)]
        store_item(job, [job.arrays.dx], spot, results)

    def spread_bins(packet: Any, band: int, first: int, last: int) -> None:
        """Gather for a register of cells from the windows that reach it, in a few planes."""
        job = open_job(packet, last)
        for item in range(first, last):
            spot, (layers, rows, columns), xs, totals = start_item(job, item)
            for layer in range(layers[0], layers[1]):
                for row in range(rows[0], rows[1]):
                    for column in range(columns[0], columns[1]):
                        totals = add_window(job, spot, (layer, row, column), xs, totals)
            end_item(job, spot, xs, totals)

    return spread_bins
