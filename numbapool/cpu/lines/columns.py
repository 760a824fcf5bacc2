"""Adds up down the staged rows of a block, into a row of sums for each of its results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._formulas.base import State
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.lines.chunks import add_taps, slide
from numbapool.cpu.lines.job import INDEX, Job, Variant
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek


def _listed(job: Job, variant: Variant, place: Lanes, at: Lanes, count: int) -> State:
    """Load some states from the row that is at a place in the list."""
    row = peek(job.integers, INDEX, job.tiling.rows + place)
    return job.scratch.get(variant.formula, row + at, count)


def sliding_columns(variant: Variant) -> Callable[..., None]:
    """Return the part of a kernel for rows that share their cells, which it loads once each."""
    formula, lanes, rows = variant.formula, variant.lanes, variant.sliding
    inline = inliner_for(lanes)
    empty = inline(constant(formula.empty(rows * lanes)))

    @inline
    def first_cells(job: Job, at: Lanes) -> State:
        cells = [_listed(job, variant, row, at, lanes) for row in range(rows - 1)]
        return tuple(map(np.concatenate, zip(*cells, strict=True)))

    @inline
    def add_tap(job: Job, at: Lanes, tap: Lanes, kept: State, state: State) -> Any:
        weights = [peek(job.table, formula.work, job.frame.height.weights + tap)]
        return slide(state, kept, _listed(job, variant, tap + rows - 1, at, lanes), weights, lanes)

    @inline
    def keep(job: Job, at: Lanes, state: State) -> None:
        for row in range(rows):
            sums = tuple(part[row * lanes + np.arange(lanes)] for part in state)
            job.scratch.put(job.tiling.sums + row * job.tiling.pitch + at, sums)

    @part_of_kernel
    def add_columns(job: Job, first: Any, members: Any) -> None:
        for at in range(0, job.tiling.runs * job.tiling.run_pixels * job.frame.inner, lanes):
            kept, state = first_cells(job, at), empty()
            for tap in range(job.frame.height.taps):
                kept, state = add_tap(job, at, tap, kept, state)
            keep(job, at, state)

    return add_columns


def listed_columns(variant: Variant) -> Callable[..., None]:
    """Return the same for rows that have cells and weights of their own."""
    formula, count = variant.formula, variant.lanes * variant.registers
    inline = inliner_for(variant.lanes)
    empty = inline(constant(formula.empty(count)))

    @inline
    def add_tap(job: Job, state: State, place: Lanes, at: Lanes, entry: Lanes) -> State:
        weights = [peek(job.table, formula.work, entry)]
        return add_taps(state, _listed(job, variant, place, at, count), weights, 0)

    @inline
    def keep(job: Job, member: Lanes, at: Lanes, state: State) -> None:
        job.scratch.put(job.tiling.sums + member * job.tiling.pitch + at, state)

    @part_of_kernel
    def add_columns(job: Job, first: Any, members: Any) -> None:
        tiling, height = job.tiling, job.frame.height
        taps, phases = height.taps, height.phases.divisor
        lowest = first % phases
        # The members may read the same rows, and then find them in the first cache.
        for at in range(0, tiling.runs * tiling.run_pixels * job.frame.inner, count):
            phase = lowest
            for member in range(members):
                state, weights = empty(), height.weights + phase * taps
                for tap in range(taps):
                    state = add_tap(job, state, member * taps + tap, at, weights + tap)
                keep(job, member, at, state)
                phase = phase + 1 if phase + 1 < phases else 0

    return add_columns
