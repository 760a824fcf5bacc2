"""The GPU's slab kernel: large boxes, footprints and weights."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from numba import cuda

from numbapool._formulas.base import State
from numbapool._jit.lanes import Lanes
from numbapool._kernels.slabs.frame import Job, SlabVariant
from numbapool._kernels.slabs.program import BUILD, LOAD, TERM_WORDS, Term
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cuda.slabs.steps import Shares, Steps
from numbapool.cuda.slabs.tiling import JOINED_TAPS
from numbapool.cuda.slabs.tries import FirstTry, SecondTry


def _term_adder(
    open_term: Any, add_tap: Any, next_tap: Any, most_taps: int
) -> Callable[..., State]:
    """Return the part of a kernel that adds the taps of one term to some states."""

    def taps_after(done: int) -> Callable[..., State]:
        """Unroll the loop over taps, which the compiler would not. Then no register moves."""

        @part_of_kernel
        def add_none(
            job: Job, shares: Shares, cells: Lanes, term: Term, held: State, state: State
        ) -> State:
            return state

        if done == most_taps:
            return add_none
        add_rest = taps_after(done + 1)

        @part_of_kernel
        def add_taps(
            job: Job, shares: Shares, cells: Lanes, term: Term, held: State, state: State
        ) -> State:
            if term.taps > done:
                below, moved = next_tap(job, shares, cells, term, held)
                state = add_rest(
                    job, shares, cells, below, moved, add_tap(job, below, moved, state)
                )
            return state

        return add_taps

    add_rest = taps_after(1)

    @part_of_kernel
    def add_term(
        job: Job, shares: Shares, cells: Lanes, word: Any, weights: Any, state: State
    ) -> State:
        term, held = open_term(job, cells, word, weights)
        return add_rest(job, shares, cells, term, held, add_tap(job, term, held, state))

    return add_term


def _tile_runner(
    variant: SlabVariant, capability: Capability, second_try: bool
) -> Callable[..., bool]:
    """Return the part of a kernel that computes a block's tiles."""
    kind = SecondTry if second_try else FirstTry if variant.rescue else Steps
    inline, steps, weighted = inliner_for(capability), kind(variant), variant.weighted
    open_job, find_tile = inline(steps.open_job), inline(steps.find_tile)
    read_command, plus = inline(steps.read_command), inline(steps.plus)
    place_slab, load_column = inline(steps.place_slab), inline(steps.load_column)
    # Finding the cell that padding repeats takes a division, which most slabs can do without.
    bordered, masked = variant.bordered, bool(variant.formula.missing.mask)
    load_inner_column = inline(kind(replace(variant, bordered=False)).load_column)
    start_strip, end_strip = inline(steps.start_strip), inline(steps.end_strip)
    start_column, resume_column = inline(steps.start_column), inline(steps.resume_column)
    keep_column, store_column = inline(steps.keep_column), inline(steps.store_column)
    add_term, add_padded_term = (
        _term_adder(
            inline(steps.open_term),
            inline(add_tap),
            inline(steps.next_tap),
            JOINED_TAPS if weighted else 1,
        )
        for add_tap in (steps.add_tap, steps.add_padded_tap)
    )

    @part_of_kernel
    def run_tiles(addresses: Any, tiles: int, parameter: float, numbers: Any) -> bool:
        """Run the program on one tile at a time. Tell whether this thread asks for a second try."""
        job, shares = open_job(addresses, parameter, numbers)
        tile, again = cuda.blockIdx.x, False
        while tile < tiles:
            corner, padded = find_tile(job, shares, tile), False
            for step in range(job.frame.steps):
                command, number = read_command(job, step), plus(cuda.threadIdx.x, 0)
                if command.kind == LOAD:
                    origin, padded = place_slab(job, corner, command)
                    while number < shares.slab.count:
                        if bordered and not padded:
                            again |= load_inner_column(job, shares.slab, origin, number)
                        else:
                            again |= load_column(job, shares.slab, origin, number)
                        number = plus(number, cuda.blockDim.x)
                elif not weighted and command.kind == BUILD:
                    while number < command.numbers[0]:
                        (state, cells), word = start_strip(number), command.first
                        while word < command.stop:
                            state = add_term(job, shares, cells, word, 0, state)
                            word = plus(word, TERM_WORDS)
                        end_strip(job, command, cells, state)
                        number = plus(number, cuda.blockDim.x)
                else:
                    while number < shares.tile.count:
                        state, cells, weights = start_column(job, shares, corner, number)
                        if command.resumes:
                            state = resume_column(job, shares.tile, command, number)
                        word = command.first
                        while weighted and (padded or masked) and word < command.stop:
                            state = add_padded_term(job, shares, cells, word, weights, state)
                            word = plus(word, TERM_WORDS)
                        while word < command.stop:
                            state = add_term(job, shares, cells, word, weights, state)
                            word = plus(word, TERM_WORDS)
                        if step + 1 < job.frame.steps:
                            keep_column(job, shares.tile, command, number, state)
                        else:
                            store_column(job, shares.tile, corner, number, state)
                        number = plus(number, cuda.blockDim.x)
                cuda.syncthreads()
            tile += cuda.gridDim.x
        return again

    return run_tiles


def slab_kernel(variant: SlabVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes every tile."""
    run_tiles = _tile_runner(variant, capability, second_try=False)

    def slabs(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        run_tiles(addresses, tiles, parameter, numbers)

    if not variant.rescue:
        return slabs
    run_again = _tile_runner(variant, capability, second_try=True)

    def slabs_in_range(addresses: Any, tiles: int, parameter: float, numbers: Any) -> None:
        if cuda.syncthreads_or(np.int32(run_tiles(addresses, tiles, parameter, numbers))):
            run_again(addresses, tiles, parameter, numbers)

    return slabs_in_range
