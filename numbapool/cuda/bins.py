"""The GPU's bin kernels: adaptive pooling, long windows, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numba import cuda

from numbapool._bins.frame import BinVariant, Frame, Job
from numbapool._divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._formulas.base import Gradient, State
from numbapool._grid import Run, Spot, follow, offset_of
from numbapool._lanes import Lanes
from numbapool._trees import bind, refill
from numbapool.cuda.driver import Capability
from numbapool.cuda.instructions import inliner_for
from numbapool.cuda.memory import Access, gather, load, scatter


class Layout(NamedTuple):
    """How a thread goes over its cells of a window."""

    #: The cells of each plane whose loads it has in flight.
    unrolled: int
    #: Whether those are below each other. Then a team has a member for each column.
    down: bool


class Teams(NamedTuple):
    """How a block shares out its items. Each has a team of `members` for each of its channels."""

    items: Lanes
    per_block: Lanes
    members: Divider
    channels: Divider
    #: The turns that a member takes along a row.
    turns: Lanes
    #: The distance in shared memory between the states of a team's members.
    pitch: Lanes


UNKNOWN_TEAMS = Teams(None, None, UNKNOWN_DIVIDER, UNKNOWN_DIVIDER, None, None)


class _Seat(NamedTuple):
    """One thread's share of an item."""

    spot: Spot
    runs: tuple[Run, ...]
    member: Lanes
    #: Where each of its planes starts in the source, and where its state goes in shared memory.
    starts: Lanes
    slot: Lanes


def _planes(variant: BinVariant, frame: Frame, spot: Spot) -> Lanes:
    """Return the planes of an item, one to a lane. The last ones may not exist."""
    return spot.plane + np.arange(variant.planes, dtype=variant.index) * frame.apart


def _plane_starts(variant: BinVariant, frame: Frame, spot: Spot, shape: Any) -> Lanes:
    """Return where to read each plane. Reading the last one again is cheaper than a guard."""
    return np.minimum(_planes(variant, frame, spot), frame.outer - 1) * math.prod(shape[1:])


def _store(
    variant: BinVariant, job: Job, array: Lanes, spot: Spot, values: Lanes, wanted: Lanes = True
) -> None:
    planes = _planes(variant, job.frame, spot)
    places = offset_of(variant.target_shape(job.frame), (planes, *spot[1:]))
    scatter(array, places, values, (planes < job.frame.outer) & wanted)


def reduce_kernel(variant: BinVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that reduces every window."""
    reduction, (unrolled, down), index = variant.reduction, variant.layout, variant.index
    inline, shared, nothing = inliner_for(capability), Access(1, False), reduction.empty(1)
    fills = [reduction.neutral] if variant.lifts else [part[0] for part in nothing]

    @inline
    def open_job(addresses: Any, parameter: Lanes, numbers: Any) -> tuple[Job, Lanes, Lanes]:
        """Also return how many threads a block's teams have, and how many teams there are."""
        frame, teams = bind((variant.baked, UNKNOWN_TEAMS), numbers, index)
        arrays = refill((*variant.dtypes, nothing), iter(addresses))
        slots = teams.per_block * teams.channels.divisor
        return Job(arrays, parameter, frame, teams), slots * teams.members.divisor, slots

    def find_team(job: Job, block: Lanes, item: Lanes, channel: Lanes) -> tuple[Spot, Lanes]:
        """Return the spot in the target for one of a block's items, and whether it exists."""
        item = block.astype(index) * job.own.per_block + item
        spot = job.frame.spot(item)
        spot = spot._replace(channel=spot.channel + channel)
        return spot, (item < job.own.items) & (spot.channel < job.frame.inner)

    def in_shared(job: Job) -> Lanes:
        return np.arange(variant.planes, dtype=index) * (job.own.members.divisor * job.own.pitch)

    @inline
    def empty_state() -> State:
        return reduction.empty(variant.planes)

    @inline
    def take_seat(job: Job, block: Lanes, thread: Lanes) -> tuple[_Seat, tuple[Lanes, ...]]:
        """Return a thread's share, and the turns of each loop."""
        teams, shape = job.own, variant.source_shape(job.frame)
        item, member, channel = split_up(thread.astype(index), (teams.members, teams.channels))
        spot, exists = find_team(job, block, item, channel)
        layers, rows, columns = runs = variant.runs(job.frame, spot)
        first = offset_of(shape, (0, *(run.first.cell for run in runs), spot.channel))
        starts = _plane_starts(variant, job.frame, spot, shape) + first + member * shape[4]
        slot = member * teams.pitch + item * teams.channels.divisor + channel
        turns = rows.steps, teams.turns
        if down:
            turns = (np.maximum(rows.steps, 0) + unrolled - 1) // unrolled, index.type(1)
        busy = exists & (member < columns.steps)
        return _Seat(spot, runs, member, starts, slot), (np.where(busy, layers.steps, 0), *turns)

    @inline
    def add_cells(job: Job, seat: _Seat, turn: Any, state: State) -> State:
        shape, members = variant.source_shape(job.frame), job.own.members.divisor
        layer, row, column = (one.astype(index) for one in turn)
        terms = []
        for more in range(unrolled):
            if down:
                steps = layer, row * unrolled + more, column
            else:
                steps = layer, row, (column * unrolled + more) * members
            places = seat.starts + offset_of(shape, (0, *steps))
            steps = *steps[:2], steps[2] + seat.member
            inside = steps[2 - down] < seat.runs[2 - down].steps
            starts = [places[plane] for plane in range(variant.planes)]
            sources = [
                load(array, starts, [inside] * variant.planes, 1, fill)
                for array, fill in zip(job.arrays[0], fills, strict=True)
            ]
            terms.append((sources, list(map(follow, seat.runs, steps))))
        for term in terms:  # Only now, so that no load waits for another.
            state = variant.add(job, state, variant.lift(job, *term))
        return state

    @inline
    def leave_seat(job: Job, seat: _Seat, state: State) -> None:
        for array, part in zip(job.arrays[2], state, strict=True):
            shared.poke(array, seat.slot, in_shared(job), part, np.True_)

    @inline
    def add_member(job: Job, slot: Lanes, member: Lanes, state: State) -> State:
        start = slot.astype(index) + member.astype(index) * job.own.pitch
        pairs = zip(job.arrays[2], nothing, strict=True)
        other = tuple(
            shared.peek(array, part.dtype, start, in_shared(job)) for array, part in pairs
        )
        return reduction.combine(state, other, job.parameter)

    @inline
    def store_team(job: Job, block: Lanes, slot: Lanes, state: State) -> None:
        spot, exists = find_team(job, block, *job.own.channels.divide(slot.astype(index)))
        for array, values in zip(job.arrays[1], variant.finish(job, spot, state), strict=True):
            _store(variant, job, array, spot, values, exists)

    def reduce_bins(addresses: Any, blocks: int, parameter: float, numbers: Any) -> None:
        """Let a team read neighbouring cells of a window, and one thread merge what it found."""
        job, threads, slots = open_job(addresses, parameter, numbers)
        block = cuda.blockIdx.x
        while block < blocks:
            thread = cuda.threadIdx.x
            while thread < threads:
                (seat, (layers, rows, columns)), state = (
                    take_seat(job, block, thread),
                    empty_state(),
                )
                for layer in range(layers):
                    for row in range(rows):
                        for column in range(columns):
                            state = add_cells(job, seat, (layer, row, column), state)
                leave_seat(job, seat, state)
                thread += cuda.blockDim.x
            cuda.syncthreads()
            slot = cuda.threadIdx.x
            while slot < slots:
                state = empty_state()
                for member in range(job.own.members.divisor):
                    state = add_member(job, slot, member, state)
                store_team(job, block, slot, state)
                slot += cuda.blockDim.x
            block += cuda.gridDim.x
            if block < blocks:
                cuda.syncthreads()

    return reduce_bins


def spread_kernel(variant: BinVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes the gradient of every cell."""
    gradient, dtypes, index = cast(Gradient, variant.formula), variant.dtypes, variant.index
    inline = inliner_for(capability)

    def read(job: Job, name: str, shape: Any, spot: Spot) -> Lanes:
        dtype = getattr(dtypes, name)
        places = _plane_starts(variant, job.frame, spot, shape) + offset_of(shape, (0, *spot[1:]))
        return None if dtype is None else gather(getattr(job.arrays, name), dtype, places)

    @inline
    def open_job(addresses: Any, parameter: Lanes, numbers: Any) -> Job:
        frame = bind(variant.baked, numbers, index)
        return Job(refill(dtypes, iter(addresses)), parameter, frame, None)

    @inline
    def start_item(job: Job, item: Lanes) -> tuple[Spot, Any, Lanes, Lanes]:
        """Return an item's spot, its windows along each axis, its cells, and totals of 0."""
        spot = job.frame.spot(item.astype(index))
        pairs = zip(job.frame.axes, spot[1:4], strict=True)
        ranges = tuple(bins.windows_over(cell) for bins, cell in pairs)
        x = read(job, "x", job.frame.cell_shape, spot)
        return spot, ranges, x, np.zeros(variant.planes, gradient.work)

    @inline
    def add_window(job: Job, spot: Spot, window: Any, x: Lanes, total: Lanes) -> Lanes:
        layer, row, column = window = [at.astype(index) for at in window]
        there = job.frame.window_shape, Spot(spot.plane, layer, row, column, spot.channel)
        grad, saved = read(job, "grad", *there), read(job, "saved", *there)
        return total + variant.share(job, job.frame.windows(window), spot[1:4], grad, saved, x)

    @inline
    def end_item(job: Job, spot: Spot, x: Lanes, total: Lanes) -> None:
        _store(variant, job, job.arrays.dx, spot, gradient.finish(total, x))

    def spread_bins(addresses: Any, items: int, parameter: float, numbers: Any) -> None:
        """Gather for one cell from the windows that hold it, in a few planes at once."""
        job = open_job(addresses, parameter, numbers)
        item = cuda.grid(1)
        while item < items:
            spot, (layers, rows, columns), x, total = start_item(job, item)
            for layer in range(layers[0], layers[1]):
                for row in range(rows[0], rows[1]):
                    for column in range(columns[0], columns[1]):
                        total = add_window(job, spot, (layer, row, column), x, total)
            end_item(job, spot, x, total)
            item += cuda.gridsize(1)

    return spread_bins
