"""The GPU's slab kernel: large boxes, footprints and weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool._formulas.base import State
from numbapool._formulas.weighted import Weighted
from numbapool._grid import Spot, offset_of, position_of
from numbapool._lanes import Lanes
from numbapool._slabs.frame import (
    BLANK_ORDER,
    ORDER_WORDS,
    TERM_WORDS,
    Job,
    Order,
    SlabVariant,
    Term,
)
from numbapool._slabs.program import BUILD, LOAD
from numbapool._trees import bind, refill
from numbapool.cuda.columns import (
    LANES,
    UNKNOWN_COLUMNS,
    UNKNOWN_DIVIDER,
    WARP,
    Columns,
    Divider,
    split_up,
)
from numbapool.cuda.driver import Capability
from numbapool.cuda.instructions import inliner_for, part_of_kernel
from numbapool.cuda.memory import gather, peek, poke, scatter
from numbapool.cuda.slab_tiling import JOINED_TAPS


class Shares(NamedTuple):
    """How blocks share out the tiles, and threads a slab and a tile."""

    tiles: tuple[Divider, ...]
    slab: Columns
    tile: Columns
    #: What each further tap of a term adds to its label and to the place of its weight.
    label_step: Lanes
    weight_step: Lanes


UNKNOWN_SHARES = Shares((UNKNOWN_DIVIDER,) * 4, UNKNOWN_COLUMNS, UNKNOWN_COLUMNS, None, None)


def _read_state(variant: SlabVariant, job: Job, start: Lanes, cells: Lanes) -> State:
    pairs = zip(job.arrays.scratch, variant.dtypes.scratch, strict=True)
    return tuple(peek(array, dtype, start, cells) for array, dtype in pairs)


def _write_state(
    job: Job, start: Lanes, cells: Lanes, state: State, wanted: Lanes = np.True_
) -> None:
    for array, part in zip(job.arrays.scratch, state, strict=True):
        poke(array, start, cells, part, wanted)


def _read_words(variant: SlabVariant, job: Job, first: Lanes, count: int) -> list[Lanes]:
    first = first.astype(variant.index).astype(np.int64)
    return [gather(job.arrays.program, variant.index, first + at) for at in range(count)]


def _load_column(
    variant: SlabVariant, job: Job, columns: Columns, origin: Spot, number: Lanes
) -> None:
    """Copy one column of a slab to shared memory."""
    frame, dtypes, at = job.frame, variant.dtypes, columns.first(number, variant.one_channel)
    positions = [
        first + one * side.stride
        for first, one, side in zip(origin[1:], at, frame.sides, strict=True)
    ]
    spot, inside = [origin.plane], positions[3] < frame.sides[3].cells
    for axis, side in enumerate(frame.sides[:3]):
        cell, shown = variant.cell_at(side, positions[axis])
        spot.append(np.where(columns.axis == axis, 0, cell))
        inside = inside & (shown | (columns.axis == axis))
    cells, shown = variant.cell_at(
        columns.side, columns.spread(columns.pick(positions), columns.side.stride)
    )
    places = offset_of(frame.source_shape, (*spot, positions[3])) + cells * columns.array_pitch
    pairs = zip(job.arrays.source, dtypes.source, strict=True)
    found = variant.lift(
        job, [gather(array, dtype, places, inside & shown) for array, dtype in pairs]
    )
    pairs = zip(job.arrays.padding, dtypes.padding, strict=True)
    padding = [gather(array, dtype, origin.plane * 0) for array, dtype in pairs]
    state = tuple(np.where(inside & shown, *pair) for pair in zip(found, padding, strict=True))
    wanted = columns.spread(columns.pick(at)) < columns.side.slab
    _write_state(
        job, offset_of(frame.slab_shape, at), columns.spread(0, columns.slab_pitch), state, wanted
    )


def _store_column(
    variant: SlabVariant, job: Job, columns: Columns, corner: Spot, number: Lanes, state: State
) -> None:
    """Finish one column of a tile, and store it."""
    frame, at = job.frame, columns.first(number, variant.one_channel)
    spot = [first + one for first, one in zip(corner[1:], at, strict=True)]
    room = np.minimum(
        columns.side.tile - columns.pick(at), columns.side.results - columns.pick(spot)
    )
    for one, side in zip(spot, frame.sides, strict=True):
        room = np.where(one < side.results, room, 0)
    places = columns.spread(
        offset_of(frame.target_shape, (corner.plane, *spot)), columns.array_pitch
    )
    windows = [
        columns.spread(one, (columns.axis == axis).astype(one.dtype))
        for axis, one in enumerate(spot[:3])
    ]
    for array, values in zip(job.arrays.target, variant.finish(job, state, windows), strict=True):
        scatter(array, places, values, columns.spread(0) < room)


def slab_kernel(variant: SlabVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes every tile."""
    formula, index, weighted = variant.formula, variant.index, variant.weighted
    inline = inliner_for(capability)

    @inline
    def open_job(addresses: Any, parameter: Lanes, numbers: Any) -> tuple[Job, Shares]:
        frame, shares = bind((variant.baked, UNKNOWN_SHARES), numbers, index)
        return Job(refill(variant.dtypes, iter(addresses)), parameter, frame), shares

    @inline
    def find_tile(job: Job, shares: Shares, number: Lanes) -> Spot:
        if index == np.int32:
            return job.frame.corner(split_up(number.astype(index), shares.tiles))
        return job.frame.corner(position_of(job.frame.tile_counts, number.astype(index)))

    @inline
    def read_order(job: Job, step: Lanes) -> Order:
        return refill(BLANK_ORDER, iter(_read_words(variant, job, step * ORDER_WORDS, ORDER_WORDS)))

    @inline
    def place_slab(job: Job, corner: Spot, order: Order) -> tuple[Spot, Lanes]:
        return job.frame.place_slab(corner, order.numbers)

    @inline
    def plus(a: Lanes, b: Lanes) -> Lanes:
        """Add without widening to 64 bits, as Numba would."""
        return a.astype(index) + b.astype(index)

    @inline
    def load_column(job: Job, shares: Shares, origin: Spot, number: Lanes) -> None:
        _load_column(variant, job, shares.slab, origin, number)

    @inline
    def start_strip(number: Lanes) -> tuple[State, Lanes]:
        """Return empty states, and a thread's cells in a table. A warp takes consecutive ones."""
        first = number // WARP * (WARP * LANES) + number % WARP
        return formula.empty(LANES), first + WARP * np.arange(LANES, dtype=np.int32)

    @inline
    def end_strip(job: Job, order: Order, cells: Lanes, state: State) -> None:
        _write_state(job, order.target, cells, state)

    @inline
    def start_column(
        job: Job, shares: Shares, corner: Spot, number: Lanes
    ) -> tuple[State, Lanes, Lanes]:
        """Return empty states, the windows' first cells in the slab, and their weights' place."""
        frame, at = job.frame, shares.tile.first(number, variant.one_channel)
        spot = corner.plane, *(first + one for first, one in zip(corner[1:], at, strict=True))
        cells = shares.tile.spread(offset_of(frame.slab_shape, at), shares.tile.slab_pitch)
        return formula.empty(LANES), cells, frame.channel.at(spot) * frame.channel_pitch

    def kept_at(shares: Shares, number: Lanes) -> Lanes:
        return number + shares.tile.count * np.arange(LANES, dtype=np.int32)

    @inline
    def resume_column(job: Job, shares: Shares, order: Order, number: Lanes) -> State:
        return _read_state(variant, job, order.target, kept_at(shares, number))

    @inline
    def keep_column(job: Job, shares: Shares, order: Order, number: Lanes, state: State) -> None:
        _write_state(job, order.target, kept_at(shares, number), state)

    @inline
    def store_column(job: Job, shares: Shares, corner: Spot, number: Lanes, state: State) -> None:
        _store_column(variant, job, shares.tile, corner, number, state)

    @inline
    def open_term(job: Job, cells: Lanes, word: Lanes, weights: Lanes) -> tuple[Term, State]:
        term = Term(*_read_words(variant, job, word, TERM_WORDS))
        return term._replace(weight=term.weight + weights), _read_state(
            variant, job, term.start, cells
        )

    @inline
    def next_tap(
        job: Job, shares: Shares, cells: Lanes, term: Term, held: State
    ) -> tuple[Term, State]:
        """Move down a row. All but one of the cells that the column needs are in registers."""
        term = Term(
            term.start + shares.tile.slab_pitch,
            term.label + shares.label_step,
            term.weight + shares.weight_step,
            term.taps,
        )
        lane = np.arange(LANES)
        fresh = _read_state(variant, job, term.start, cells[lane[-1:]])
        pairs = zip(held, fresh, strict=True)
        return term, tuple(
            np.where(lane < LANES - 1, old[np.roll(lane, -1)], new[0]) for old, new in pairs
        )

    def term_adder(padded: bool) -> Callable[..., State]:
        @inline
        def add_tap(
            job: Job, shares: Shares, cells: Lanes, term: Term, held: State, state: State
        ) -> State:
            addend: State = ()
            if isinstance(formula, Weighted):
                addend = formula.addend(
                    gather(job.arrays.weights, variant.dtypes.weights, term.weight)
                )
            return formula.combine(
                state, formula.at_tap(held, term.label, addend, padded), job.parameter
            )

        def adder_from(tap: int) -> Callable[..., State]:
            """Unroll the loop over taps, which the compiler would not: then no register moves."""
            add_rest = adder_from(tap + 1) if tap + 1 < JOINED_TAPS else add_tap

            @part_of_kernel
            def add_taps(
                job: Job, shares: Shares, cells: Lanes, term: Term, held: State, state: State
            ) -> State:
                state = add_tap(job, shares, cells, term, held, state)
                if term.taps > tap:
                    below, moved = next_tap(job, shares, cells, term, held)
                    state = add_rest(job, shares, cells, below, moved, state)
                return state

            return add_taps

        return adder_from(1) if weighted else add_tap

    add_taps, add_padded_taps = term_adder(False), term_adder(True)

    def slabs(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        """Let each block run the program on one tile at a time, in shared memory."""
        job, shares = open_job(addresses, parameter, numbers)
        tile = cuda.blockIdx.x
        while tile < tiles:
            corner, padded = find_tile(job, shares, tile), False
            for step in range(job.frame.steps):
                order, number = read_order(job, step), plus(cuda.threadIdx.x, 0)
                if order.kind == LOAD:
                    origin, padded = place_slab(job, corner, order)
                    while number < shares.slab.count:
                        load_column(job, shares, origin, number)
                        number = plus(number, cuda.blockDim.x)
                elif order.kind == BUILD and not weighted:
                    while number < order.numbers[0]:
                        (state, cells), word = start_strip(number), order.first
                        while word < order.stop:
                            term, held = open_term(job, cells, word, 0)
                            state = add_taps(job, shares, cells, term, held, state)
                            word = plus(word, TERM_WORDS)
                        end_strip(job, order, cells, state)
                        number = plus(number, cuda.blockDim.x)
                else:
                    while number < shares.tile.count:
                        (state, cells, weights), word = (
                            start_column(job, shares, corner, number),
                            order.first,
                        )
                        if order.resumes:
                            state = resume_column(job, shares, order, number)
                        while word < order.stop:
                            term, held = open_term(job, cells, word, weights)
                            if weighted and padded:
                                state = add_padded_taps(job, shares, cells, term, held, state)
                            else:
                                state = add_taps(job, shares, cells, term, held, state)
                            word = plus(word, TERM_WORDS)
                        if step + 1 < job.frame.steps:
                            keep_column(job, shares, order, number, state)
                        else:
                            store_column(job, shares, corner, number, state)
                        number = plus(number, cuda.blockDim.x)
                cuda.syncthreads()
            tile += cuda.gridDim.x

    return slabs
