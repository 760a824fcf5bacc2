"""The gradient of a max or a min on the CPU, where windows are few beside the tests of a gather.

A thread owns a band of cells. It adds the gradient of each window that reaches them to
the winner's sum. A cell meets its windows in their memory order, whatever the bands.

Sums of the result's dtype are kept in place. Wider ones are kept in a *ring* that is as deep as
a window, and are rounded and stored once no later window can reach them. Those in float64 come
from large windows, which have few winners: a *flag* tells which of its registers were added to.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from numbapool._base.dtypes import DTYPES
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels import scatter
from numbapool._kernels.divider import DIVIDES_BELOW
from numbapool._kernels.family import Family, Plan, single
from numbapool._kernels.scatter import POSITION, ScatterAxis, ScatterTask, ScatterVariant
from numbapool._kernels.task import Task
from numbapool._kernels.trees import bind, leaves, unbaked
from numbapool.cpu.runtime import driver, instructions
from numbapool.cpu.runtime.instructions import (
    CACHE_LINE,
    REGISTER_BYTES,
    inliner_for,
    part_of_kernel,
)
from numbapool.cpu.runtime.memory import advance, load, peek, poke, store
from numbapool.cpu.runtime.pacing import Workload
from numbapool.cpu.walk.tiling import gather_cost

#: The cells that are stored at a time, and the windows whose winners are found at a time.
CHUNK, _BATCH = 2048, 256
LANES = REGISTER_BYTES // 4
#: Cycles for each window, and for each cell.
_WINDOW_COST, _CELL_COST = 5, 0.1
_FLAG = np.dtype(np.uint8)


class _Job(NamedTuple):
    grad: Any
    labels: Any
    dx: Any
    ring: Any
    flags: Any
    #: For a batch of windows: where each adds, and what.
    places: Any
    shares: Any
    planes: Lanes
    axes: tuple[ScatterAxis, ...]
    capacity: Lanes
    #: The cell at which the band ends.
    stop: Lanes

    @property
    def pitches(self) -> tuple[Lanes, Lanes]:
        """The cells and the windows in a *slice*, which is one position on the first axis."""
        one, later = np.int64(1), self.axes[1:]
        cells = math.prod((axis.cells for axis in later), start=one)
        return cells, math.prod((axis.windows.divisor for axis in later), start=one)


def _rings(bands: Lanes, depth: Lanes, cells: Lanes) -> Lanes:
    """Return the room for the rings of some bands, with a gap that keeps threads apart."""
    return np.minimum(bands * depth, cells) + bands * CACHE_LINE * LANES


def _in_place(variant: ScatterVariant) -> bool:
    return bool(variant.formula.work == variant.formula.grad.stored)


def scatter_kernel(variant: ScatterVariant) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of chunks."""
    formula, in_place = variant.formula, _in_place(variant)
    flagged = formula.work == np.float64 and not in_place
    blank: Any = None, variant.baked, None, None
    inline, one_by_one = inliner_for(LANES), inliner_for(1)

    @inline
    def open_job(packet: Any, band: Lanes, first: Lanes, last: Lanes) -> tuple[_Job, Lanes, Lanes]:
        """Also return the cells in a chunk, and the first window that can reach the band."""
        instructions.keep_loops_as_written(band)
        arrays, _, numbers = driver.unpack(packet, 8, leaves(blank).count(None))
        grad, labels, _, dx, rings, flags, places, shares = arrays
        planes, axes, chunk, depth = bind(blank, numbers, np.dtype(np.int64))
        capacity = np.minimum(depth, (last - first) * chunk)
        taken = _rings(band, depth, first * chunk)
        ring, flags = advance(rings, formula.work, taken), advance(flags, _FLAG, taken // LANES)
        stop = np.minimum(last * chunk, planes * math.prod(axis.cells for axis in axes))
        places = advance(places, POSITION, band * _BATCH)
        shares = advance(shares, formula.work, band * _BATCH)
        job = _Job(grad, labels, dx, ring, flags, places, shares, planes, axes, capacity, stop)
        return job, chunk, windows_from(job, first * chunk, axes[0].extent)

    def windows_from(job: _Job, cell: Lanes, behind: Lanes) -> Lanes:
        """Return the first window that starts less than some slices `behind` that of a cell."""
        (cells, windows), axis = job.pitches, job.axes[0]
        plane, at = cell // cells // axis.cells, cell // cells % axis.cells
        earlier = ceil_divide(np.maximum(at + axis.before + 1 - behind, 0), axis.stride)
        return (plane * axis.windows.divisor + np.minimum(earlier, axis.windows.divisor)) * windows

    @inline
    def start_chunk(job: _Job, start: Lanes, chunk: Lanes, window: Lanes) -> tuple[Lanes, ...]:
        """Return where a chunk ends, and the windows that can reach it; then an `origin`."""
        end, (cells, windows), axis = np.minimum(start + chunk, job.stop), job.pitches, job.axes[0]
        in_plane = windows * axis.windows.divisor
        plane, layer = window // in_plane, window % in_plane // windows
        origin = plane * in_plane + layer * windows, layer, plane * axis.cells * cells - start
        return end, windows_from(job, end - 1, 0), origin

    @inline
    def find_places(
        job: _Job, start: Lanes, head: Lanes, origin: Any, batch: Lanes, lane: Lanes
    ) -> None:
        """Note where some windows add, and what. `head` is where cell `start` is in the ring.

        Counted from the `origin`, all numbers fit in 32 bits.
        """
        count = job.planes * job.axes[0].windows.divisor * job.pitches[1]
        labels = load(job.labels, formula.labels.stored, count, batch + lane, LANES)
        rest = (batch + lane - origin[0]).astype(POSITION) + np.arange(LANES, dtype=POSITION)
        windows: list[Lanes] = []
        for at, axis in reversed(list(enumerate(job.axes))):
            rest, window = axis.windows.split(rest if at else rest + origin[1].astype(POSITION))
            windows.insert(0, window)
        cells, _, named = variant.winners(job.axes, windows, labels)
        for axis, cell in zip(job.axes, cells, strict=True):
            rest = rest * axis.cells.astype(POSITION) + cell
        ahead, capacity = rest + origin[2].astype(POSITION), job.capacity.astype(POSITION)
        reach = np.minimum(job.stop - start, job.capacity).astype(POSITION)
        named = named & (ahead < reach)
        # Without a branch to mispredict, any other window adds 0, and each to another cell.
        place = np.where(named, ahead, np.minimum(np.arange(LANES, dtype=POSITION), reach - 1))
        if not in_place:
            place = place + head.astype(POSITION)
            place = np.minimum(place, place - capacity)
        grads = load(job.grad, formula.grad.stored, count, batch + lane, LANES)
        poke(job.places, lane, place)
        poke(job.shares, lane, np.where(named, formula.grad.decode(grads), 0).astype(formula.work))

    @one_by_one
    def add_window(job: _Job, start: Lanes, at: Lanes) -> None:
        sums = advance(job.dx, formula.work, start) if in_place else job.ring
        place = peek(job.places, POSITION, at).astype(np.int64)
        poke(sums, place, peek(sums, formula.work, place) + peek(job.shares, formula.work, at))
        if flagged:
            poke(job.flags, place // LANES, _FLAG.type(1))

    @inline
    def is_used(job: _Job, place: Lanes) -> Lanes:
        return peek(job.flags, _FLAG, place // LANES) != 0 if flagged else np.True_

    @one_by_one
    def clear_flag(job: _Job, place: Lanes) -> None:
        if flagged:
            poke(job.flags, place // LANES, _FLAG.type(0))

    @inline
    def clear_sums(job: _Job, place: Lanes) -> None:
        poke(job.ring, place, np.zeros(LANES, formula.work))

    @inline
    def store_sums(job: _Job, cell: Lanes, place: Lanes) -> None:
        sums = peek(job.ring, formula.work, place, LANES)
        store(job.dx, job.stop, cell, formula.finish(sums, None))

    @inline
    def store_zeros(job: _Job, cell: Lanes) -> None:
        store(job.dx, job.stop, cell, np.zeros(LANES, formula.grad.stored))

    @part_of_kernel
    def add_windows(job: _Job, start: Any, head: Any, origin: Any, window: Any, stop: Any) -> None:
        for batch in range(window, stop, _BATCH):
            count = stop - batch if stop - batch < _BATCH else _BATCH
            for lane in range(0, count, LANES):
                find_places(job, start, head, origin, batch, lane)
            for at in range(count):
                add_window(job, start, at)

    def scatter_in_place(packet: Any, band: int, first: int, last: int) -> None:
        """Clear the cells up to a window beyond a chunk, then add the windows that can reach it."""
        job, chunk, window = open_job(packet, band, first, last)
        cleared = first * chunk
        for start in range(first * chunk, job.stop, chunk):
            while cleared < start + job.capacity and cleared < job.stop:
                store_zeros(job, cleared)
                cleared += LANES
            _, beyond, origin = start_chunk(job, start, chunk, window)
            add_windows(job, start, 0, origin, window, beyond)
            window = beyond

    def scatter_to_ring(packet: Any, band: int, first: int, last: int) -> None:
        """Add the windows that can reach a chunk of cells, then round and store it."""
        (job, chunk, window), head = open_job(packet, band, first, last), 0
        for place in range(0, job.capacity, LANES):
            clear_flag(job, place)
            clear_sums(job, place)
        for start in range(first * chunk, job.stop, chunk):
            end, beyond, origin = start_chunk(job, start, chunk, window)
            add_windows(job, start, head, origin, window, beyond)
            for cell in range(start, end, LANES):
                place = head + cell - start
                if is_used(job, place):
                    store_sums(job, cell, place)
                    clear_flag(job, place)
                    clear_sums(job, place)
                else:
                    store_zeros(job, cell)
            window, head = beyond, 0 if head + chunk == job.capacity else head + chunk

    return scatter_in_place if in_place else scatter_to_ring


def _depth(axes: Sequence[ScatterAxis]) -> int:
    """Return the cells in a ring that is ahead of any chunk by a window."""
    cells = min(axes[0].extent, axes[0].cells) * math.prod(axis.cells for axis in axes[1:])
    return int(ceil_divide(cells, CHUNK) + 1) * CHUNK


def _can(task: Task) -> bool:
    """Positions in a ring, and the windows that can reach a chunk, must fit in 31 bits."""
    if not scatter.can_scatter(task):
        return False
    own = scatter.scatter_task(task)
    planes_in_reach = CHUNK * own.planes // own.cells + 2
    return max(2 * _depth(own.axes), planes_in_reach * own.windows // own.planes) < DIVIDES_BELOW


def _pays(task: Task) -> bool:
    own = scatter.scatter_task(task)
    cost = _WINDOW_COST * own.windows + _CELL_COST * own.cells
    return task.worth_specialising and cost < gather_cost(task)


def _as_bits(task: Task, own: ScatterTask) -> tuple[Task, ScatterTask]:
    """Where no cell has two windows, nothing is rounded. So halves can stay in place, as bits."""
    formula, bits = own.variant.formula, DTYPES["uint16"]
    if formula.grad.size > 2 or any(axis.taps > axis.tap_step.divisor for axis in own.axes):
        return task, own
    variant = own.variant._replace(formula=replace(formula, grad=bits, work=bits.stored))
    return replace(task, formula=variant.formula), own._replace(variant=variant)


def _prepare(task: Task, device: object) -> Plan:
    task, own = _as_bits(task, scatter.scatter_task(task))
    (variant, planes, axes), chunk, depth = own, CHUNK, _depth(own.axes)
    chunks, work = ceil_divide(own.cells, chunk), variant.formula.work
    dtypes: list[np.dtype[Any]] = [work, _FLAG, POSITION, work]

    def counts(bands: int) -> tuple[int, ...]:
        rings = 0 if _in_place(variant) else int(_rings(bands, depth, chunks * chunk))
        return rings, rings // LANES, bands * _BATCH, bands * _BATCH

    launch = driver.launcher(
        scatter_kernel,
        variant,
        Workload(chunks, 16 * own.windows + own.cells, 4 * depth // chunk),
        0.0,
        [planes, *unbaked(variant.baked, axes), chunk, depth],
        [*task.extents, *zip(counts(1), dtypes, strict=True)],
        len(dtypes),
        lambda bands: [n * dtype.itemsize for n, dtype in zip(counts(bands), dtypes, strict=True)],
    )
    return single(launch)


SCATTER = Family("scatter", _can, _pays, _prepare)
