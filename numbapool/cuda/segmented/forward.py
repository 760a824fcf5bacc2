"""The GPU's forward segmented kernel: adaptive pooling, and long windows."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
from numba import cuda

from numbapool._formulas.base import Reduction, State, choose
from numbapool._geometry.grid import Run, Spot, follow, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.segmented.borders import piece_reducer
from numbapool._kernels.segmented.frame import Frame, Job, SegmentVariant
from numbapool._kernels.trees import bind, refill
from numbapool.cuda.runtime import rescue
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cuda.runtime.memory import Access, gather, load, scatter


class Layout(NamedTuple):
    """How a thread goes over its cells of a window."""

    #: The cells of each plane whose loads it has in flight.
    unrolled: int
    #: Whether those are below each other. Then a team has a member for each column.
    down: bool
    #: Whether sums get a second try. Those that pass between launches carry their scaled sum.
    retries: bool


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
    exists: Lanes
    member: Lanes
    #: Where its state goes in shared memory.
    slot: Lanes


class _Piece(NamedTuple):
    """What a thread's team reduces."""

    runs: tuple[Run, ...]
    holds_cval: Lanes
    #: Where the thread starts in each of its planes.
    starts: Lanes


def in_planes(variant: SegmentVariant, frame: Frame, shape: Any, spot: Any) -> Lanes:
    """Return the flat position of a spot in each of an item's planes, one to a lane."""
    pitch = offset_of(shape, [frame.apart.divisor])
    return offset_of(shape, spot) + np.arange(variant.planes, dtype=variant.index) * pitch


def _block_runner(
    whole: SegmentVariant, capability: Capability, second_try: bool
) -> Callable[..., bool]:
    """Return the part of a kernel that reduces a block's windows."""
    (unrolled, down, retries), index = whole.layout, whole.index
    variant = (
        replace(whole, formula=cast(Reduction, rescue.first_try(whole.reduction)))
        if retries
        else whole
    )
    reduction = variant.reduction
    inline, shared, nothing = inliner_for(capability), Access(1, False), reduction.empty(1)
    fills = [reduction.neutral] if variant.lifts else [part[0] for part in nothing]
    has_fills = not variant.lifts or (
        reduction.pads_with_neutral and not (variant.baked.broadcast or variant.baked.cval)
    )
    planes = np.arange(variant.planes)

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
        spot = variant.spot(job.frame, item)
        spot = spot._replace(channel=spot.channel + channel)
        return spot, (item < job.own.items) & (spot.channel < job.frame.inner)

    def in_shared(job: Job) -> Lanes:
        return np.arange(variant.planes, dtype=index) * (job.own.members.divisor * job.own.pitch)

    @inline
    def empty_state() -> State:
        return reduction.empty(variant.planes)

    @inline
    def take_seat(job: Job, block: Lanes, thread: Lanes) -> tuple[_Seat, tuple[Run, ...]]:
        teams = job.own
        item, member, channel = split_up(thread.astype(index), (teams.members, teams.channels))
        spot, exists = find_team(job, block, item, channel)
        slot = member * teams.pitch + item * teams.channels.divisor + channel
        return _Seat(spot, exists, member, slot), variant.runs(job.frame, spot)

    @inline
    def start_runs(job: Job, seat: _Seat, runs: Any, holds_cval: Lanes) -> tuple[_Piece, Any]:
        """Also return the turns of each loop."""
        (layers, rows, columns), (spot, exists, member, _) = runs, seat
        first = spot.plane, layers.first.cell, rows.first.cell, columns.first.cell + member
        shape = variant.source_shape(job.frame)
        piece = _Piece(
            runs, holds_cval, in_planes(variant, job.frame, shape, (*first, spot.channel))
        )
        turns = rows.steps, job.own.turns
        if down:
            turns = (np.maximum(rows.steps, 0) + unrolled - 1) // unrolled, index.type(1)
        return piece, (np.where(exists & (member < columns.steps), layers.steps, 0), *turns)

    def load_cells(job: Job, places: Lanes, inside: Lanes) -> list[Lanes]:
        if not has_fills:
            arrays = job.arrays[0], variant.dtypes[0], job.frame.broadcast
            return shared.gather_sources(*arrays, places, inside & (planes >= 0))
        starts, pairs = (
            [places[plane] for plane in planes.tolist()],
            zip(job.arrays[0], fills, strict=True),
        )
        return [load(array, starts, [inside] * len(starts), 1, fill) for array, fill in pairs]

    @inline
    def add_cells(job: Job, seat: _Seat, piece: _Piece, turn: Any, state: State) -> State:
        shape, members = variant.source_shape(job.frame), job.own.members.divisor
        layer, row, column = (one.astype(index) for one in turn)
        terms = []
        for more in range(unrolled):
            if down:
                steps = layer, row * unrolled + more, column
            else:
                steps = layer, row, (column * unrolled + more) * members
            places = piece.starts + offset_of(shape, (0, *steps))
            steps = *steps[:2], steps[2] + seat.member
            inside = steps[2 - down] < piece.runs[2 - down].steps
            links = list(map(follow, piece.runs, steps))
            terms.append((load_cells(job, places, inside), links, inside))
        for sources, links, inside in terms:  # Only now, so that no load waits for another.
            cells = variant.lift(job, sources, links, piece.holds_cval)
            cells = cells if has_fills else choose(inside, cells, reduction.empty(variant.planes))
            state = variant.add(job, state, rescue.scaled_down(cells) if second_try else cells)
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
    def store_team(job: Job, block: Lanes, slot: Lanes, state: State) -> Lanes:
        """Also tell whether the block needs a second try."""
        spot, exists = find_team(job, block, *job.own.channels.divide(slot.astype(index)))
        places = in_planes(variant, job.frame, variant.target_shape(job.frame), spot)
        if second_try:
            first = gather(job.arrays[1][0], reduction.result.stored, places, exists, changes=True)
            second = whole.finish(job, spot, rescue.after_overflow(state))
            results: State = (rescue.rescued(reduction, first, *second),)
        else:
            results = variant.finish(job, spot, state)
        for array, values in zip(job.arrays[1], results, strict=True):
            scatter(array, places, values, exists)
        return rescue.overflowed(state) if retries else np.False_

    @part_of_kernel
    def reduce_runs(job: Job, seat: _Seat, runs: tuple[Run, ...], holds_cval: bool) -> State:
        (piece, (layers, rows, columns)), state = (
            start_runs(job, seat, runs, holds_cval),
            empty_state(),
        )
        for layer in range(layers):
            for row in range(rows):
                for column in range(columns):
                    state = add_cells(job, seat, piece, (layer, row, column), state)
        return state

    def combine(job: Job, a: State, b: State) -> State:
        return reduction.combine(a, b, job.parameter)

    reduce_share = piece_reducer(variant, inline, part_of_kernel, reduce_runs, combine)

    @part_of_kernel
    def run_blocks(addresses: Any, blocks: int, parameter: float, numbers: Any) -> bool:
        """Let a team read neighbouring cells of a window, and one thread merge what it found."""
        job, threads, slots = open_job(addresses, parameter, numbers)
        block, again = cuda.blockIdx.x, False
        while block < blocks:
            thread = cuda.threadIdx.x
            while thread < threads:
                seat, runs = take_seat(job, block, thread)
                leave_seat(job, seat, reduce_share(job, seat, runs))
                thread += cuda.blockDim.x
            cuda.syncthreads()
            slot = cuda.threadIdx.x
            while slot < slots:
                state = empty_state()
                for member in range(job.own.members.divisor):
                    state = add_member(job, slot, member, state)
                again |= store_team(job, block, slot, state)
                slot += cuda.blockDim.x
            block += cuda.gridDim.x
            if block < blocks:
                cuda.syncthreads()
        return again

    return run_blocks


def reduce_kernel(variant: SegmentVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that reduces every window."""
    run_blocks = _block_runner(variant, capability, second_try=False)

    def reduce_windows(addresses: Any, blocks: int, parameter: float, numbers: Any) -> None:
        run_blocks(addresses, blocks, parameter, numbers)

    if not variant.layout.retries:
        return reduce_windows
    run_again = _block_runner(variant, capability, second_try=True)

    def reduce_in_range(addresses: Any, blocks: int, parameter: float, numbers: Any) -> None:
        if cuda.syncthreads_or(np.int32(run_blocks(addresses, blocks, parameter, numbers))):
            run_again(addresses, blocks, parameter, numbers)

    return reduce_in_range
