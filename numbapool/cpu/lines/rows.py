"""Adds up along staged rows, and stores a row of results."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.base import State, choose
from numbapool._formulas.linear import add_term
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.lines.chunks import add_taps, chunk_entries
from numbapool.cpu.lines.job import CHUNK, INDEX, OFFSET, Job, Scratch, Variant
from numbapool.cpu.lines.staging import Strip, scalar_steps
from numbapool.cpu.runtime.instructions import PERMUTED, REGISTERS, inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek, prefetch, store

#: The offset of a lane that is done.
_DONE = np.uint32(2**32 - 1)


class Row(NamedTuple):
    """A row of results in a strip."""

    #: Where the staged rows that it reads are listed, and their number.
    listed: Lanes
    count: Lanes
    weights: Lanes
    gain: Lanes
    #: Its first element in the result, and the first that its idle lanes must not overwrite.
    element: Lanes
    stop: Lanes
    #: The first element of some cells that will soon be staged.
    ahead: Lanes


Rows = tuple[Row, ...]


def _finisher(variant: Variant, count: int, stride: int = 1) -> Callable[..., None]:
    """Return the step that stores so many results in each of some rows, of sums a stride apart."""
    formula = variant.formula
    # Holding means to a limit takes their sums too, and both should fit in the registers.
    most = (
        REGISTERS // 4 * variant.lanes if formula.limited and formula.result.kind == "f" else count
    )

    def finish(job: Job, rows: Rows, at: Lanes, states: tuple[State, ...]) -> None:
        for row, state in zip(rows, states, strict=True):
            prefetch(job.sources[0], formula.read[0], row.ahead + at * stride, count * stride)
            for first in range(0, count, most):
                lanes, start = np.arange(first, min(first + most, count)), at + first
                gains = peek(
                    job.scratch.array, formula.work, job.tiling.gains_out + start, len(lanes)
                )
                sums = tuple(part[lanes * stride] for part in state)
                results = formula.finish(sums, row.gain, gains, job.scalars)
                for array, values in zip(job.targets, results, strict=True):
                    store(array, row.stop, row.element + start, values, job.tiling.store_ahead)

    return inliner_for(variant.lanes)(finish)


def even_rows(variant: Variant) -> Callable[..., None]:
    """Return the part of a kernel that does a row whose lanes differ by a shift alone."""
    formula, lanes, shift = variant.formula, variant.lanes, variant.shift
    count, (integer_at, _, _) = lanes * variant.registers, scalar_steps(variant)
    stride, results = variant.stride, count // variant.stride
    inline, finish = inliner_for(lanes), _finisher(variant, results, stride)
    empty = inline(constant(formula.empty(count)))
    chunk, entries = (CHUNK, chunk_entries(CHUNK)) if shift else (1, 1)
    loaded = count + ceil_divide((chunk - 1) * shift, lanes) * lanes

    @inline
    def add_chunk(scratch: Scratch, table: Lanes, state: State, at: Lanes, entry: Lanes) -> State:
        weights = [peek(table, formula.work, entry + tap) for tap in range(chunk)]
        # Only for integers does LLVM pick the instruction that shifts two registers as one.
        return add_taps(state, scratch.get(formula, at, loaded, as_bits=True), weights, shift)

    @part_of_kernel
    def do_rows(job: Job, strip: Strip, rows: Rows) -> None:
        row, taps, pitch = rows[0], job.frame.width.taps, job.tiling.tap_pitch * chunk
        for at in range(0, strip.count, results):
            state, entry = empty(), row.weights
            for staged in range(row.count):
                start, tap = integer_at(job.integers, row.listed + staged) + at * stride, 0
                while tap < taps:
                    state = add_chunk(job.scratch, job.table, state, start, entry)
                    start, entry, tap = start + pitch, entry + entries, tap + chunk
            finish(job, rows, at, (state,))

    return do_rows


def ragged_rows(variant: Variant) -> Callable[..., None]:
    """Return the same for some rows of any kind. Lanes whose taps are close share their loads."""
    formula, lanes = variant.formula, variant.lanes
    inline, reach = inliner_for(lanes), PERMUTED * lanes
    empty = inline(constant((formula.empty(lanes),) * variant.ragged))
    finish = _finisher(variant, lanes)

    @inline
    def locate(job: Job, strip: Strip, at: Lanes) -> tuple[Lanes, Lanes]:
        """Return where each lane starts in a staged row, and the first one's place in a period."""
        frame, element = job.frame, strip.first + at
        periods = element // job.tiling.period
        phase = element - periods * job.tiling.period
        moved = (periods * frame.width.advance - strip.low) * frame.inner
        offsets = peek(job.offsets, OFFSET, phase, lanes) + moved.astype(OFFSET)
        left = np.minimum(strip.count - at, lanes).astype(OFFSET)
        return np.where(np.arange(lanes, dtype=OFFSET) < left, offsets, _DONE), phase

    @inline
    def nearest(offsets: Lanes) -> tuple[Lanes, ...]:
        """Return the lowest offset, the lanes within reach of it, and the other offsets."""
        low = np.min(offsets)
        near = (offsets - low < reach) & (offsets != _DONE)
        others = np.where(near, _DONE, offsets)
        return low.astype(np.int64), near, (offsets - low) & (reach - 1), others

    @inline
    def staged_rows(job: Job, rows: Rows, staged: Lanes) -> tuple[Lanes, ...]:
        return tuple(peek(job.integers, INDEX, row.listed + staged) for row in rows)

    @inline
    def add(job: Job, rows: Rows, states: Any, starts: Any, tap: Any, near: Any, picks: Any) -> Any:
        """Add a tap, given how far it is into each staged row and into each row's weights."""

        def added(row: Row, start: Lanes, state: State) -> State:
            weights = peek(job.table, formula.work, row.weights + tap[1], lanes)
            term = [part[picks] for part in job.scratch.get(formula, start + tap[0], reach)]
            return choose(near & (weights != 0), add_term(state, weights, term), state)

        return tuple(map(added, rows, starts, states))

    @part_of_kernel
    def do_rows(job: Job, strip: Strip, rows: Rows) -> None:
        taps, pitch, entries = job.frame.width.taps, job.tiling.tap_pitch, job.tiling.tap_entries
        # The end comes first, as its idle lanes land on the start of the next row.
        for at in range((strip.count - 1) // lanes * lanes, -1, -lanes):
            states, (offsets, phase) = empty(), locate(job, strip, at)
            while True:
                low, near, picks, offsets = nearest(offsets)
                if low == _DONE:
                    break
                entry = phase
                for staged in range(rows[0].count):
                    starts, place = staged_rows(job, rows, staged), low
                    for _ in range(taps):
                        states = add(job, rows, states, starts, (place, entry), near, picks)
                        place, entry = place + pitch, entry + entries
            finish(job, rows, at, states)

    return do_rows
