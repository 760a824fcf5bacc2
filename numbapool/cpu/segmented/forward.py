"""The CPU's forward segmented kernel, and what the backward one shares with it."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._geometry.grid import Run, Spot, ceil_divide, follow, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import Broadcast, for_each_source
from numbapool._kernels.segmented.borders import piece_reducer
from numbapool._kernels.segmented.frame import Frame, Job, SegmentVariant
from numbapool._kernels.trees import bind, leaves, refill
from numbapool.cpu.runtime.driver import unpack
from numbapool.cpu.runtime.instructions import (
    AMD,
    inliner_for,
    keep_loops_as_written,
    part_of_kernel,
)
from numbapool.cpu.runtime.masks import load_mask
from numbapool.cpu.runtime.memory import PREFETCH_DISTANCE, load_rows, store_rows

#: The most that is asked into the second-level cache at once, and a short way along a row.
_KEPT_BYTES, _SHORT_BYTES = 2**18, 1024


class Layout(NamedTuple):
    """What the lanes of one plane are."""

    per_register: int
    lanes: int
    #: The neighbours in a row whose channels they are. With 1, they may be only some channels.
    abreast: int
    #: Whether one load covers a row of any window.
    short: bool = False
    #: The rows in a backward item. With several, the last lanes of a row overlap the ones before.
    rows: int = 1

    @property
    def in_row(self) -> bool:
        """Whether the lanes have several columns."""
        return self.abreast > 1

    @property
    def channels(self) -> int:
        """The lanes for each column."""
        return self.lanes // self.abreast

    @property
    def columns(self) -> Lanes:
        """How far along the row each lane is."""
        return (
            np.arange(self.lanes, dtype=np.int32) // self.channels if self.in_row else np.int32(0)
        )


def wide(numbers: Any) -> tuple[Lanes, ...]:
    """Addresses are cheapest to work out in 64 bits."""
    return tuple(number.astype(np.int64) for number in numbers)


def place_in(frame: Frame, shape: Any, spot: Any) -> tuple[Lanes, Lanes, Lanes]:
    """Return an array's size, a spot's flat position, and the distance to its next plane."""
    shape = wide(shape)
    pitch = offset_of(shape, wide([frame.apart.divisor]))
    return math.prod(shape), offset_of(shape, wide(spot)), pitch


def load_planes(
    variant: SegmentVariant,
    array: Lanes,
    dtype: np.dtype[Any],
    broadcast: Broadcast,
    place: Any,
    ahead: Lanes = None,
    used: Lanes = None,
) -> list[Lanes]:
    """Load lanes from each of an item's planes, and ask for the memory some elements `ahead`.

    A mask is quicker to load if it is known how many lanes are `used`.
    """
    size, start, pitch = place
    if broadcast:
        mask = partial(load_mask, variant.baked.broadcast, variant.index, broadcast, array, size)
        lanes = variant.layout.lanes
        return [mask(start + at * pitch, lanes, used) for at in range(variant.planes)]
    distance = PREFETCH_DISTANCE if ahead is None else ahead * dtype.itemsize
    return load_rows(
        array, dtype, size, start, variant.layout.lanes, variant.planes, pitch, distance
    )


def between(layout: Layout, first: Lanes, stop: Lanes) -> Lanes:
    """Tell which lanes lie in a range."""
    if not layout.in_row:
        return np.True_
    first, stop = (
        np.minimum(np.maximum(edge, 0), layout.abreast).astype(np.int32) for edge in (first, stop)
    )
    return (layout.columns >= first) & (layout.columns < stop)


def band_steps(variant: SegmentVariant) -> tuple[Callable[..., Any], Callable[..., None]]:
    """Return the step that opens a job, and the function that stores an item."""
    blank, inline = variant.dtypes, inliner_for(variant.layout.per_register)

    @inline
    def open_stack(packet: Any, first: Lanes, last: Lanes) -> tuple[Job, Lanes]:
        """Return a job for the items from `first` on that lie in one stack, and where they end.

        The job's own part is where stores in an item's first plane must stop.
        """
        keep_loops_as_written(last)
        addresses, parameter, numbers = unpack(
            packet, len(leaves(blank)), leaves(variant.baked).count(None)
        )
        frame = bind(variant.baked, numbers, variant.index)
        shape, index = variant.target_shape(frame), variant.index
        in_plane = math.prod(wide(count.divisor for count in frame.counts))
        in_stack = in_plane * frame.apart.divisor
        end = np.minimum((first // in_stack + 1) * in_stack, last)
        # The item after the last one may be in another stack, so count from the last one's plane.
        plane = variant.spot(frame, (end - 1).astype(index)).plane
        beyond = variant.spot(frame, (end % in_plane).astype(index))
        stop = place_in(frame, shape, (plane + (end % in_plane == 0), *beyond[1:]))[1]
        if variant.layout.rows > 1:  # Then nothing runs over.
            stop = math.prod(wide(shape))
        return Job(refill(blank, iter(addresses)), parameter, frame, stop), end

    def store_item(job: Job, arrays: Any, spot: Spot, results: Any) -> None:
        _, start, pitch = place_in(job.frame, variant.target_shape(job.frame), spot)
        for array, planes in zip(arrays, zip(*results, strict=True), strict=True):
            store_rows(array, job.own, start, planes, pitch)

    return open_stack, store_item


def _ahead(frame: Frame, layout: Layout, spot: Spot, columns: Run, column: Lanes) -> Lanes:
    """Return what to ask memory for, counted from the lanes that are loaded.

    Items cross a row of many channels in strides, which memory serves slowly. So between
    them they ask for the stretch after it in plain order.
    """
    inner, channel, length = wide([frame.inner, spot.channel, columns.steps])
    further = length * (inner + channel) + column * (layout.lanes - inner) - channel
    return np.where(inner > layout.lanes, further, 32 * layout.per_register)


def _ahead_in_row(variant: SegmentVariant, frame: Frame, runs: tuple[Run, ...]) -> Lanes:
    """Do as `_ahead` for lanes of several columns, or return None for the usual distance.

    Narrow windows side by side share a band of rows. AMD's long distance may reach another row of
    that band, which is due at once or was read already. So they ask for the next band, if the
    second-level cache can keep it, or else for what is a short way along their own row.
    """
    if not AMD:
        return None
    _, _, _, width, inner = wide(variant.source_shape(frame))
    rows, columns = wide(run.steps for run in runs[1:])
    usual, kept, short = (
        count // variant.dtypes[0][0].itemsize
        for count in (PREFETCH_DISTANCE, _KEPT_BYTES, _SHORT_BYTES)
    )
    below = rows * width * inner
    side_by_side = (rows > 1) & (columns < width) & (columns * inner < usual)
    return np.where(side_by_side, np.where(below <= kept, np.maximum(below, usual), short), usual)


def reduce_kernel(variant: SegmentVariant) -> Callable[..., None]:
    """Return the function that reduces one band of windows."""
    reduction, layout = variant.reduction, variant.layout
    inline, (open_stack, store_item) = inliner_for(layout.per_register), band_steps(variant)
    abreast = layout.abreast

    @inline
    def start_item(job: Job, item: Lanes) -> tuple[Spot, tuple[Run, ...]]:
        spot = variant.spot(job.frame, item.astype(variant.index))
        return spot, variant.runs(job.frame, spot)

    @inline
    def start_runs(runs: tuple[Run, ...]) -> tuple[Any, tuple[State, ...]]:
        """Return the turns of each loop, and an empty state for each plane."""
        layers, rows, columns = runs
        whole = np.int64(0) if layout.short else np.maximum(columns.steps, 0) // abreast
        turns = wide([layers.steps, rows.steps, whole])
        return turns, (reduction.empty(layout.lanes),) * variant.planes

    def add_cells(
        job: Job, piece: Any, turn: Any, states: Any, last: bool = False
    ) -> tuple[State, ...]:
        spot, runs, holds_cval = piece
        steps = *turn[:2], turn[2] * abreast
        cells = [run.first.cell + step for run, step in zip(runs, steps, strict=True)]
        place = place_in(
            job.frame, variant.source_shape(job.frame), (spot.plane, *cells, spot.channel)
        )
        ahead = (
            _ahead_in_row(variant, job.frame, runs)
            if layout.in_row
            else _ahead(job.frame, layout, spot, runs[2], turn[2])
        )
        broadcasts = for_each_source(job.frame.broadcast, len(job.arrays[0]))
        arrays = zip(job.arrays[0], variant.dtypes[0], broadcasts, strict=True)
        used = None if layout.in_row else np.minimum(job.frame.inner - spot.channel, layout.lanes)
        loaded = (load_planes(variant, *one, place, ahead, used) for one in arrays)
        planes = zip(*loaded, strict=True)
        layer, row, column = map(follow, runs, steps)
        column = column._replace(tap=column.tap + layout.columns, cell=column.cell + layout.columns)
        inside = between(layout, np.int32(0), runs[2].steps - steps[2]) if last else np.True_
        lifted = (
            variant.lift(job, sources, (layer, row, column), holds_cval) for sources in planes
        )
        return tuple(
            variant.add(job, state, choose(inside, later, reduction.empty(layout.lanes)))
            for state, later in zip(states, lifted, strict=True)
        )

    @inline
    def add_whole(job: Job, piece: Any, turn: Any, states: Any) -> Any:
        return states if layout.short else add_cells(job, piece, turn, states)

    @inline
    def add_rest(job: Job, piece: Any, turn: Any, states: Any) -> Any:
        return add_cells(job, piece, turn, states, last=True) if layout.in_row else states

    def merged(job: Job, state: State) -> State:
        """Leave the state of all columns in the first, by folding halves onto each other."""
        count = layout.lanes
        while count > layout.channels:
            count //= 2
            lanes = np.arange(ceil_divide(count, layout.per_register) * layout.per_register)
            halves = [np.where(lanes < count, lanes + skipped, -1) for skipped in (0, count)]
            first, second = (tuple(part[half] for part in state) for half in halves)
            state = reduction.combine(first, second, job.parameter)
        return state

    @inline
    def end_item(job: Job, spot: Spot, states: tuple[State, ...]) -> None:
        results = [variant.finish(job, spot, merged(job, state)) for state in states]
        store_item(job, job.arrays[1], spot, results)

    @part_of_kernel
    def reduce_runs(job: Job, spot: Spot, runs: tuple[Run, ...], holds_cval: bool) -> Any:
        """Add rows to some registers a load at a time, in a few planes at once."""
        ((layers, rows, whole), states), piece = start_runs(runs), (spot, runs, holds_cval)
        for layer in range(layers):
            for row in range(rows):
                for column in range(whole):
                    states = add_whole(job, piece, (layer, row, column), states)
                states = add_rest(job, piece, (layer, row, whole), states)
        return states

    def combine(job: Job, a: Any, b: Any) -> tuple[State, ...]:
        return tuple(reduction.combine(*pair, job.parameter) for pair in zip(a, b, strict=True))

    reduce_window = piece_reducer(variant, inline, part_of_kernel, reduce_runs, combine)

    def reduce_windows(packet: Any, band: int, first: int, last: int) -> None:
        while first < last:
            job, end = open_stack(packet, first, last)
            for item in range(first, end):
                spot, runs = start_item(job, item)
                end_item(job, spot, reduce_window(job, spot, runs))
            first = end

    return reduce_windows
