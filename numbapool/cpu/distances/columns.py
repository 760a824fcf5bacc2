"""A later pass on the CPU. A *strip* is as many columns as a register has lanes.

Its lanes share their bounds. That costs little, since nearest sites change as slowly from column
to column, on average, as they do from row to row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._geometry.grid import ceil_divide, position_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.distances import BLOCK, Stage, Variant
from numbapool.cpu.distances.job import Job, lanes_of, store_found, unpacked
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import advance, gather, load, peek, poke
from numbapool.cpu.runtime.pacing import Workload

#: A tile has as many strips as fit in these bytes, up to the most.
TILE_BYTES, _MOST_STRIPS = 2**19, 16
#: But it has so many bytes of each row: with fewer, a tall plane's pages are walked too often.
LEAST_ROW_BYTES = 256
#: The cells that a bisection tries before it asks whether any further one could be nearer.
_TRIED = 4
#: How many rows ahead to ask for memory.
_LEAD = 16
_TERMS = 12
_PLACE = np.dtype(np.int64)


class _Tiling(NamedTuple):
    #: The strips in a tile, and the tiles along a row.
    strips: Lanes
    across: Lanes
    blocks: Lanes
    #: The first step of a bisection, in blocks.
    step: Lanes
    #: In scratch memory: the states from one row of a strip to the next, and in a whole strip.
    pitch: Lanes
    span: Lanes


class _Scratch(NamedTuple):
    states: Any
    #: For each strip and block, the least and the greatest row that its last row's sites come from.
    #: Before a strip's first block is one that bounds nothing.
    bounds: Any
    #: The least sums of one block, and then the steps to them.
    found: Any


class _Strip(NamedTuple):
    #: Its first cell in the array, and how many of its lanes are in the row.
    start: Lanes
    used: Lanes
    #: Its own parts of the scratch memory.
    states: Any
    bounds: Any


def _sizes(tiling: _Tiling, lanes: int) -> list[Lanes]:
    """Return the elements of one band's `_Scratch`."""
    return [
        tiling.strips * tiling.span,
        tiling.strips * 2 * (tiling.blocks + 1),
        np.int64(2 * BLOCK * lanes),
    ]


def _dtypes(variant: Variant) -> list[np.dtype[Any]]:
    return [variant.formula.state, _PLACE, variant.formula.work]


def _bisection(variant: Variant) -> Callable[..., None]:
    """Return the part of a kernel that finds the bounds of a strip."""
    formula, lanes = variant.formula, lanes_of(variant)
    inline, work = inliner_for(lanes), formula.work
    lane, unsigned = np.arange(lanes, dtype=work), np.dtype(f"u{work.itemsize}")

    @inliner_for(1)
    def keep(strip: _Strip, block: Lanes, least: Lanes, greatest: Lanes) -> None:
        poke(strip.bounds, 2 * block + 2, least)
        poke(strip.bounds, 2 * block + 3, greatest)

    @inline
    def open_row(job: Job, tiling: _Tiling, strip: _Strip, block: Lanes, step: Lanes) -> Any:
        """Return the block's last row, its range, where to start in that, and the best so far."""
        row = np.minimum(block * BLOCK + BLOCK, job.length) - 1
        low = peek(strip.bounds, _PLACE, 2 * (block - step) + 2)
        later = np.where(block + step < tiling.blocks, block + step + 1, 0)
        high = peek(strip.bounds, _PLACE, 2 * later + 1)
        low = np.maximum(low, row - job.scalars.reach)
        high = np.minimum(high, row + job.scalars.reach)
        idle = lane >= np.minimum(strip.used, lanes).astype(work)
        best = np.where(idle, work.type(0), np.iinfo(work).max), np.zeros(lanes, work)
        return row, low, high, np.minimum(np.maximum(row, low), high), best

    @inline
    def try_rows(
        job: Job, tiling: _Tiling, strip: _Strip, row: Lanes, at: Any, side: Lanes, best: Any
    ) -> Any:
        """Try a few rows away from `row`. Tell whether there is any point in going on."""
        (place, low, high), (least, steps), weight = at, best, job.scalars.weight
        for turn in range(_TRIED):
            other = np.minimum(np.maximum(place + side * turn, low), high)
            state = peek(strip.states, formula.state, other * tiling.pitch, lanes)
            way = (weight * (other - row) * (other - row)).astype(work)
            total = formula.total(job.scalars, state) + way
            steps = np.where(total < least, (other - row).astype(work), steps)
            least = np.minimum(least, total)
        return (least, steps), np.any(way < least)

    @inline
    def extremes(job: Job, strip: _Strip, row: Lanes, best: Any) -> tuple[Lanes, Lanes]:
        reach, used = job.scalars.reach, lane < np.minimum(strip.used, lanes).astype(work)
        below, above = (
            np.min(np.where(used, reach.astype(work) + steps, -1).view(unsigned)).astype(_PLACE)
            for steps in (best[1], -best[1])
        )
        return row - reach + below, row + reach - above

    @part_of_kernel
    def bisect(job: Job, tiling: _Tiling, strip: _Strip) -> None:
        keep(strip, -1, 0, job.length - 1)
        step = tiling.step
        while step:
            block = step - 1
            while block < tiling.blocks:
                row, low, high, nearest, best = open_row(job, tiling, strip, block, step)
                for side in (-1, 1):
                    place, hopeful = nearest + (side > 0), True
                    while hopeful and low <= place <= high:
                        at = place, low, high
                        best, hopeful = try_rows(job, tiling, strip, row, at, side, best)
                        place += side * _TRIED
                least, greatest = extremes(job, strip, row, best)
                keep(strip, block, least, greatest)
                block += 2 * step
            step >>= 1

    return bisect


def _block_search(variant: Variant) -> Callable[..., None]:
    """Return the part of a kernel that finds and stores the results for a block of a strip."""
    formula, lanes = variant.formula, lanes_of(variant)
    inline, work, tracks = inliner_for(lanes), formula.work, formula.tracks

    @inline
    def open_block(job: Job, strip: _Strip, block: Lanes) -> Any:
        top, reach = block * BLOCK, job.scalars.reach
        low = np.maximum(peek(strip.bounds, _PLACE, 2 * block), top - reach)
        high = peek(strip.bounds, _PLACE, 2 * block + 3)
        least, steps = np.full(lanes, np.iinfo(work).max, work), np.zeros(lanes, work)
        return top, low, high, (least,) * BLOCK + (steps,) * BLOCK * tracks

    @inline
    def try_row(job: Job, tiling: _Tiling, strip: _Strip, top: Lanes, row: Lanes, best: Any) -> Any:
        """Without each row's own square, sums change by one slope from row to row."""
        state = peek(strip.states, formula.state, row * tiling.pitch, lanes)
        half_slope, best = job.scalars.weight * (top - row), list(best)
        total = formula.total(job.scalars, state) + (half_slope * (top - row)).astype(work)
        for at in range(BLOCK):
            if tracks:
                step = (row - top).astype(work)
                best[BLOCK + at] = np.where(total < best[at], step, best[BLOCK + at])
            best[at] = np.minimum(best[at], total)
            total = total + (2 * half_slope).astype(work)
        return tuple(best)

    @inline
    def keep(found: Any, best: Any) -> None:
        poke(found, np.int64(0), np.concatenate(best))

    @inline
    def finish(job: Job, tiling: _Tiling, strip: _Strip, found: Any, top: Lanes, at: Lanes) -> None:
        scalars, row, state, steps = job.scalars, top + at, None, None
        total = peek(found, work, at * lanes, lanes) + (scalars.weight * at * at).astype(work)
        total = formula.with_edges(scalars, total, row, job.length)
        if tracks:
            steps = peek(found, work, (BLOCK + at) * lanes, lanes)
            places = (top + steps.astype(_PLACE)) * tiling.pitch + np.arange(lanes)
            state, steps = gather(strip.states, formula.state, places), steps - at.astype(work)
        start, lead = strip.start + row * scalars.pitch, _LEAD * scalars.pitch
        store_found(
            variant, job, start, strip.used, start + strip.used, (total, state, steps), lead
        )

    @part_of_kernel
    def search(job: Job, tiling: _Tiling, strip: _Strip, found: Any, block: int) -> None:
        top, row, high, best = open_block(job, strip, block)
        while True:
            best = try_row(job, tiling, strip, top, row, best)
            row += 1
            if row > high:
                break
        keep(found, best)
        for at in range(min(BLOCK, job.length - top)):
            finish(job, tiling, strip, found, top, at)

    return search


def columns_kernel(variant: Variant) -> Callable[..., None]:
    """Return the function that serves one band of tiles. A tile is some strips, side by side."""
    lanes, state = lanes_of(variant), variant.formula.state
    inline, bisect, search = inliner_for(lanes), _bisection(variant), _block_search(variant)

    @inline
    def open_job(packet: Any, band: Lanes) -> tuple[Job, _Tiling, _Scratch]:
        job, arrays, numbers = unpacked(variant, packet, band, 3, len(_Tiling._fields))
        return job, _Tiling(*numbers), _Scratch(*arrays)

    @inline
    def open_tile(job: Job, tiling: _Tiling, tile: Lanes) -> tuple[Any, Lanes]:
        """Return its first cell and the cells from there to the row's end, and its strips."""
        width, pitch = job.scalars.width, job.scalars.pitch
        outer, line, part = position_of((0, pitch // width, tiling.across), tile)
        column = part * tiling.strips * lanes
        place = outer * job.length * pitch + line * width + column, width - column
        return place, np.minimum(ceil_divide(width - column, lanes), tiling.strips)

    @inline
    def strip_of(tiling: _Tiling, scratch: _Scratch, place: Any, at: Lanes) -> _Strip:
        return _Strip(
            place[0] + at * lanes,
            place[1] - at * lanes,
            advance(scratch.states, state, at * tiling.span),
            advance(scratch.bounds, _PLACE, at * 2 * (tiling.blocks + 1)),
        )

    @inline
    def stage(job: Job, tiling: _Tiling, strip: _Strip, row: Lanes) -> None:
        pitch = job.scalars.pitch
        start, ahead = strip.start + row * pitch, _LEAD * pitch * state.itemsize
        states = load(job.states, state, job.count, start, lanes, ahead)
        used = np.arange(lanes, dtype=state) < np.minimum(strip.used, lanes).astype(state)
        poke(strip.states, row * tiling.pitch, np.where(used, states, 0))

    def columns(packet: Any, band: int, first: int, last: int) -> None:
        """Copy a tile's states to scratch memory, so that its results may replace them."""
        job, tiling, scratch = open_job(packet, band)
        for tile in range(first, last):
            place, strips = open_tile(job, tiling, tile)
            for row in range(job.length):
                for at in range(strips):
                    stage(job, tiling, strip_of(tiling, scratch, place, at), row)
            for at in range(strips):
                bisect(job, tiling, strip_of(tiling, scratch, place, at))
            for block in range(tiling.blocks):
                for at in range(strips):
                    search(job, tiling, strip_of(tiling, scratch, place, at), scratch.found, block)

    return columns


def prepare(stage: Stage) -> Launch:
    """Return a function of the addresses that the stage's `extents` are for."""
    lanes, width, dtypes = lanes_of(stage.variant), stage.scalars.width, _dtypes(stage.variant)
    pitch, in_row = min(width, lanes), ceil_divide(width, lanes)
    fitting = max(TILE_BYTES // stage.length, LEAST_ROW_BYTES) // REGISTER_BYTES
    strips = max(min(fitting, _MOST_STRIPS, in_row), 1)
    step = 1 << stage.blocks.bit_length() - 1
    span = (ceil_divide(stage.length * pitch, lanes) + 1) * lanes
    tiling = _Tiling(strips, ceil_divide(in_row, strips), stage.blocks, step, pitch, span)
    scratch = list(zip(map(int, _sizes(tiling, lanes)), dtypes, strict=True))
    return driver.launcher(
        columns_kernel,
        stage.variant,
        Workload(stage.cells // (stage.length * width) * tiling.across, _TERMS * stage.cells),
        0.0,
        [stage.cells, stage.length, *stage.scalars, *tiling],
        [*stage.extents, *scratch],
        len(scratch),
    )
