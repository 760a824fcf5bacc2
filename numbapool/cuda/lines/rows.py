"""Adds up along the width, over column sums that a block keeps in shared memory."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State
from numbapool._formulas.linear import add_term
from numbapool._jit.lanes import Inliner, Lanes, constant
from numbapool._kernels.lines.chunks import chunk_entries, slide
from numbapool.cuda.lines.job import Job, Variant
from numbapool.cuda.runtime.instructions import part_of_kernel
from numbapool.cuda.runtime.memory import WIDEST_ACCESS, Access

#: The neighbouring pixels that a thread has, where they share their cells.
RUN = 4
_START = np.int32(0)


class Tile(NamedTuple):
    """A block's columns."""

    #: Those of its first result, and the position of its first column sum.
    pixel: Lanes
    channel: Lanes
    low: Lanes
    #: The columns of sums, and those of results.
    columns: Lanes
    results: Lanes
    #: The threads' items, if each has a run of pixels in a group of rows.
    runs: Lanes


class Shared(NamedTuple):
    """How a column lies in shared memory: as groups of rows, each of which takes one access."""

    work: np.dtype[Any]
    rows: int

    @property
    def group(self) -> int:
        """The rows of a group."""
        return min(self.rows, WIDEST_ACCESS // self.work.itemsize)

    @property
    def groups(self) -> int:
        """The groups of a column."""
        return self.rows // self.group

    @property
    def pitch(self) -> int:
        """The groups from one column to the next. Being odd, they spread over the banks."""
        return self.groups | 1

    def column(self, at: Lanes) -> Lanes:
        """Return the places of a column's groups."""
        return at.astype(np.int32) * self.pitch + np.arange(self.groups, dtype=np.int32)

    def get(self, job: Job, places: Lanes) -> State:
        """Load the states of some groups."""
        access = Access(self.group, True)
        return tuple(access.peek(array, self.work, _START, places) for array in job.shared)

    def put(self, job: Job, places: Lanes, state: State) -> None:
        """Store them."""
        for array, part in zip(job.shared, state, strict=True):
            Access(self.group, True).poke(array, _START, places, part, np.True_)


def column_by_column(variant: Variant, inline: Inliner) -> Callable[..., State]:
    """Return the part of a kernel that adds up one column of results, with weights of its own."""
    shared, index = Shared(variant.formula.work, variant.rows), variant.index
    empty: Callable[[], State] = inline(constant(variant.formula.empty(variant.rows)))

    @inline
    def locate(arrays: Any, numbers: Any, tile: Tile, at: Lanes) -> tuple[Lanes, ...]:
        job = variant.open(arrays, numbers)
        width, channels = job.frame.width, job.tiling.channels
        pixel, channel = channels.divide(at.astype(index))
        start, phase = job.start(width, tile.pixel + pixel)
        first, step = (start - tile.low) * channels.divisor, width.dilation * channels.divisor
        return first + channel, step, width.weights + phase * width.taps, width.taps

    @inline
    def weight_at(arrays: Any, numbers: Any, entry: Lanes) -> Lanes:
        return variant.open(arrays, numbers).entry(entry.astype(index))

    @inline
    def add(arrays: Any, numbers: Any, at: Lanes, weight: Lanes, state: State) -> State:
        return add_term(state, weight, shared.get(variant.open(arrays, numbers), shared.column(at)))

    @part_of_kernel
    def add_along(arrays: Any, numbers: Any, tile: Tile, at: Any) -> State:
        first, step, weights, taps = locate(arrays, numbers, tile, at)
        state = empty()
        for tap in range(taps):
            weight = weight_at(arrays, numbers, weights + tap)
            if weight != 0:
                state = add(arrays, numbers, first + tap * step, weight, state)
        return state

    return add_along


def run_by_run(variant: Variant, inline: Inliner) -> tuple[Callable[..., Any], ...]:
    """Return the parts of a kernel that start a run, add it up, and put it over its first cells."""
    formula, chunk, integer = variant.formula, variant.row_chunk, variant.index.type
    shared, entries = Shared(formula.work, variant.rows), chunk_entries(chunk)
    empty = inline(constant(formula.empty(RUN * shared.group)))

    def places(job: Job, item: Lanes, first: Lanes, count: int) -> Lanes:
        """Return where some pixels of an item are, counted from the first of its run."""
        channels, item = job.tiling.channels, item.astype(np.uint32)
        run, channel = channels.divide((item // shared.groups).astype(np.int32))
        step = channels.divisor.astype(np.int32) * shared.pitch
        start = channel * shared.pitch + (item % shared.groups).astype(np.int32)
        return start + (run * RUN + first) * step + np.arange(count, dtype=np.int32) * step

    @inline
    def first_cells(arrays: Any, numbers: Any, item: Lanes) -> tuple[Any, ...]:
        job = variant.open(arrays, numbers)
        width = job.frame.width
        return shared.get(job, places(job, item, 0, RUN - 1)), width.weights, width.taps

    @inline
    def add_chunk(
        arrays: Any, numbers: Any, item: Any, tap: Any, entry: Any, kept: State, state: State
    ) -> tuple[State, State]:
        job = variant.open(arrays, numbers)
        more = shared.get(job, places(job, item, tap.astype(np.int32) + (RUN - 1), chunk))
        weights = job.chunk(entry, chunk)
        return slide(state, kept, more, weights, shared.group)

    @part_of_kernel
    def add_run(arrays: Any, numbers: Any, item: Any, state: State) -> State:
        (kept, entry, taps), tap = first_cells(arrays, numbers, item), integer(0)
        while tap < taps:
            kept, state = add_chunk(arrays, numbers, item, tap, entry, kept, state)
            tap, entry = integer(tap + chunk), integer(entry + entries)
        return state

    @inline
    def keep_run(arrays: Any, numbers: Any, item: Lanes, state: State) -> None:
        job = variant.open(arrays, numbers)
        shared.put(job, places(job, item, 0, RUN), state)

    return empty, add_run, keep_run
