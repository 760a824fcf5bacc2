"""The CPU's bin kernels: adaptive pooling, long windows, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._bins.frame import BinVariant, Frame, Job
from numbapool._formulas.base import Gradient, State, choose
from numbapool._grid import Run, Spot, follow, offset_of
from numbapool._lanes import Lanes
from numbapool._trees import bind, leaves, refill
from numbapool.cpu.driver import unpack
from numbapool.cpu.instructions import inliner_for, keep_loops_as_written
from numbapool.cpu.memory import load_rows, peek, store_rows


class Layout(NamedTuple):
    """What the lanes of one plane are."""

    per_register: int
    lanes: int
    #: Whether they are neighbours in a row. Otherwise they are the channels of one pixel.
    in_row: bool
    #: Whether one load covers a row of any window.
    short: bool = False

    @property
    def columns(self) -> Lanes:
        """How far along the row each lane is."""
        return np.arange(self.lanes, dtype=np.int32) if self.in_row else np.int32(0)


def _wide(numbers: Any) -> tuple[Lanes, ...]:
    """Addresses are cheapest to work out in 64 bits."""
    return tuple(number.astype(np.int64) for number in numbers)


def _place(frame: Frame, shape: Any, spot: Any) -> tuple[Lanes, Lanes, Lanes]:
    """Return an array's size, a spot's flat position, and the distance to its next plane."""
    shape = _wide(shape)
    pitch = offset_of(shape, _wide([frame.apart.divisor]))
    return math.prod(shape), offset_of(shape, _wide(spot)), pitch


def _load(variant: BinVariant, array: Lanes, dtype: np.dtype[Any], place: Any) -> list[Lanes]:
    size, start, pitch = place
    return load_rows(array, dtype, size, start, variant.layout.lanes, variant.planes, pitch)


def _between(layout: Layout, first: Lanes, stop: Lanes) -> Lanes:
    """Tell which lanes lie in a range."""
    if not layout.in_row:
        return np.True_
    first, stop = (
        np.minimum(np.maximum(edge, 0), layout.lanes).astype(np.int32) for edge in (first, stop)
    )
    return (layout.columns >= first) & (layout.columns < stop)


def _band_steps(variant: BinVariant) -> tuple[Callable[..., Any], Callable[..., None]]:
    """Return the step that opens a job, and the function that stores an item."""
    blank, inline = variant.dtypes, inliner_for(variant.layout.per_register)

    @inline
    def open_stack(packet: Any, first: Lanes, last: Lanes) -> tuple[Job, Lanes]:
        """Return a job for the items from `first` on that lie in one stack, and where they end.

        The job's own part is where stores in an item's first plane must stop.
        """
        keep_loops_as_written(last)
        addresses, parameter, numbers = unpack(packet, len(leaves(blank)), variant.number_count)
        frame = bind(variant.baked, numbers, variant.index)
        shape, index = variant.target_shape(frame), variant.index
        in_plane = math.prod(_wide(count.divisor for count in frame.counts))
        in_stack = in_plane * frame.apart.divisor
        end = np.minimum((first // in_stack + 1) * in_stack, last)
        # The item after the last one may be in another stack, so count from the last one's plane.
        plane = variant.spot(frame, (end - 1).astype(index)).plane
        beyond = variant.spot(frame, (end % in_plane).astype(index))
        stop = _place(frame, shape, (plane + (end % in_plane == 0), *beyond[1:]))[1]
        return Job(refill(blank, iter(addresses)), parameter, frame, stop), end

    def store_item(job: Job, arrays: Any, spot: Spot, results: Any) -> None:
        _, start, pitch = _place(job.frame, variant.target_shape(job.frame), spot)
        for array, planes in zip(arrays, zip(*results, strict=True), strict=True):
            store_rows(array, job.own, start, planes, pitch)

    return open_stack, store_item


def reduce_kernel(variant: BinVariant) -> Callable[..., None]:
    """Return the function that reduces one band of windows."""
    reduction, layout = variant.reduction, variant.layout
    inline, (open_stack, store_item) = inliner_for(layout.per_register), _band_steps(variant)
    abreast = layout.lanes if layout.in_row else 1

    @inline
    def start_item(job: Job, item: Lanes) -> tuple[Spot, Any, Any, tuple[State, ...]]:
        """Return an item's spot, its runs, the turns of each loop, and an empty state per plane."""
        spot = variant.spot(job.frame, item.astype(variant.index))
        layers, rows, columns = runs = variant.runs(job.frame, spot)
        whole = np.int64(0) if layout.short else np.maximum(columns.steps, 0) // abreast
        turns = _wide([layers.steps, rows.steps, whole])
        return spot, runs, turns, (reduction.empty(layout.lanes),) * variant.planes

    def add_cells(
        job: Job, spot: Spot, runs: tuple[Run, ...], turn: Any, states: Any, last: bool = False
    ) -> tuple[State, ...]:
        steps = *turn[:2], turn[2] * abreast
        cells = [run.first.cell + step for run, step in zip(runs, steps, strict=True)]
        place = _place(
            job.frame, variant.source_shape(job.frame), (spot.plane, *cells, spot.channel)
        )
        pairs = zip(job.arrays[0], variant.dtypes[0], strict=True)
        planes = zip(*(_load(variant, *pair, place) for pair in pairs), strict=True)
        layer, row, column = map(follow, runs, steps)
        column = column._replace(tap=column.tap + layout.columns, cell=column.cell + layout.columns)
        inside = _between(layout, np.int32(0), runs[2].steps - steps[2]) if last else np.True_
        lifted = (variant.lift(job, sources, (layer, row, column)) for sources in planes)
        return tuple(
            variant.add(job, state, choose(inside, later, reduction.empty(layout.lanes)))
            for state, later in zip(states, lifted, strict=True)
        )

    @inline
    def add_whole(job: Job, spot: Spot, runs: Any, turn: Any, states: Any) -> Any:
        return states if layout.short else add_cells(job, spot, runs, turn, states)

    @inline
    def add_rest(job: Job, spot: Spot, runs: Any, turn: Any, states: Any) -> Any:
        return add_cells(job, spot, runs, turn, states, last=True) if layout.in_row else states

    def merged(job: Job, state: State) -> State:
        """Give the first register the state of all lanes, by folding halves onto each other."""
        count = abreast
        while count > 1:
            lanes, count = np.arange(max(count // 2, layout.per_register)), count // 2
            halves = (tuple(part[half] for part in state) for half in (lanes, lanes ^ count))
            state = reduction.combine(next(halves), next(halves), job.parameter)
        return state

    @inline
    def end_item(job: Job, spot: Spot, states: tuple[State, ...]) -> None:
        results = [variant.finish(job, spot, merged(job, state)) for state in states]
        store_item(job, job.arrays[1], spot, results)

    def reduce_bins(packet: Any, band: int, first: int, last: int) -> None:
        """Add a window's rows to some registers a piece at a time, in a few planes at once."""
        while first < last:
            job, end = open_stack(packet, first, last)
            for item in range(first, end):
                spot, runs, (layers, rows, whole), states = start_item(job, item)
                for layer in range(layers):
                    for row in range(rows):
                        for column in range(whole):
                            states = add_whole(job, spot, runs, (layer, row, column), states)
                        states = add_rest(job, spot, runs, (layer, row, whole), states)
                end_item(job, spot, states)
            first = end

    return reduce_bins


def spread_kernel(variant: BinVariant) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of cells."""
    gradient, layout, dtypes = cast(Gradient, variant.formula), variant.layout, variant.dtypes
    inline, (open_stack, store_item) = inliner_for(layout.per_register), _band_steps(variant)

    def read(job: Job, name: str, shape: Any, spot: Any, each_lane: bool) -> list[Lanes]:
        """Load lanes from each plane of an array, or one element for all of them."""
        array, dtype = getattr(job.arrays, name), getattr(dtypes, name)
        _, start, pitch = place = _place(job.frame, shape, spot)
        if dtype is None:
            return [None] * variant.planes
        if each_lane:
            return _load(variant, array, dtype, place)
        return [peek(array, dtype, start + plane * pitch) for plane in range(variant.planes)]

    @inline
    def start_item(job: Job, item: Lanes) -> tuple[Spot, Any, Any, tuple[Lanes, ...]]:
        """Return an item's spot, its windows along each axis, its cells, and totals of 0."""
        spot, together = (
            variant.spot(job.frame, item.astype(variant.index)),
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
        inside = _between(layout, first, first + windows[2][0].taps)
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
        while first < last:
            job, end = open_stack(packet, first, last)
            for item in range(first, end):
                spot, (layers, rows, columns), xs, totals = start_item(job, item)
                for layer in range(layers[0], layers[1]):
                    for row in range(rows[0], rows[1]):
                        for column in range(columns[0], columns[1]):
                            totals = add_window(job, spot, (layer, row, column), xs, totals)
                end_item(job, spot, xs, totals)
            first = end

    return spread_bins
