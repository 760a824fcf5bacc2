"""The CPU's kernel for lines: it stages rows in a ring, and adds up down them and then along."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._geometry.grid import position_of
from numbapool._jit.lanes import Lanes
from numbapool.cpu.lines.columns import listed_columns, sliding_columns
from numbapool.cpu.lines.job import Job, Variant
from numbapool.cpu.lines.rows import Row, Rows, even_rows, ragged_rows
from numbapool.cpu.lines.staging import Layer, Strip, row_stager, scalar_steps, strip_maker
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import clear, peek

#: Below any position.
_NONE_STAGED = -(2**62)


class _Tile(NamedTuple):
    strip: Lanes
    layer: Layer
    #: The depth's phase, and the gain of its result.
    phase: Lanes
    gain: Lanes
    #: Counted in layers: where it is in the result.
    sheet: Lanes
    first_row: Lanes
    stop_row: Lanes


def _tile_at(job: Job, item: Lanes, work: np.dtype[Any]) -> _Tile:
    frame, tiling, depth = job.frame, job.tiling, job.frame.depth
    shape = frame.outer, tiling.bands, tiling.strips, depth.results
    plane, band, strip, layer = position_of(shape, item)
    start, phase = job.start(depth, layer)
    return _Tile(
        strip,
        Layer(plane, start, depth.weights + phase * depth.taps * tiling.separable),
        phase,
        peek(job.table, work, depth.gains_out.entry(layer)),
        plane * depth.results + layer,
        band * tiling.band,
        np.minimum((band + 1) * tiling.band, frame.height.results),
    )


def _row_at(job: Job, tile: _Tile, strip: Strip, row: Lanes, member: Lanes, work: Any) -> Row:
    frame, tiling = job.frame, job.tiling
    depth, height, width = frame.depth, frame.height, frame.width
    length, (start, phase) = width.results * frame.inner, job.start(height, row)
    element = (tile.sheet * height.results + row) * length + strip.first
    listed = height.taps * np.where(tiling.separable, 1, depth.taps)
    entries = listed * tiling.row_entries
    dense = frame.channel_start(element) + (tile.phase * height.phases.divisor + phase) * entries
    layer, coming = tile.layer.start + depth.taps - 1, start + height.taps - 1 + tiling.block
    return Row(
        np.where(
            tiling.sums < tiling.part, tiling.sum_rows + member, tiling.rows + member * listed
        ),
        np.where(tiling.separable, 1, listed),
        width.weights + np.where(tiling.separable, 0, dense),
        tile.gain * peek(job.table, work, height.gains_out.entry(row)),
        element,
        element + np.where(tiling.strips == 1, tile.stop_row - row, 1) * strip.count,
        frame.pitches.element((tile.layer.plane, layer, coming, strip.low), frame.inner),
    )


def _block_stager(variant: Variant) -> Callable[..., Any]:
    """Return the part of a kernel that stages what a block lacks, and lists each result's rows."""
    stage_row, (_, _, put), slides = row_stager(variant), scalar_steps(variant), variant.sliding > 0

    @inliner_for(1)
    def first_row(job: Job, row: Lanes, member: Lanes) -> tuple[Lanes, Lanes]:
        height, tiling = job.frame.height, job.tiling
        start = job.start(height, row)[0]
        turned = (start - _NONE_STAGED) % tiling.slots
        return start, np.where(tiling.shares, turned, member * height.taps)

    @part_of_kernel
    def stage_block(job: Job, strip: Strip, layer: Layer, first: Any, count: Any, top: Any) -> Any:
        tiling, height, deep = job.tiling, job.frame.height, job.frame.depth.taps
        slots, listed = tiling.slots, tiling.rows
        rings, fused = (1, deep) if tiling.separable else (deep, 1)
        # The slots from one tap to the next, and the positions from one slot to the next.
        step, gap = (height.dilation, 1) if tiling.shares else (1, height.dilation)
        length = (height.taps - 1) * step + 1
        for member in range(count):
            start, slot = first_row(job, first + member, member)
            for ring in range(rings):
                for at in range(max(top - start, 0), length):
                    own = slot + at - slots * (slot + at >= slots)
                    row = (ring * slots + own) * tiling.pitch
                    stage_row(job, strip, layer, (ring, ring + fused), start + at * gap, row)
                # A sliding window needs each row listed only once.
                at = length - 1 if slides and member else 0
                while at < length:
                    own = slot + at - slots * (slot + at >= slots)
                    put(job.integers, listed, (ring * slots + own) * tiling.pitch)
                    listed, at = listed + 1, at + step
            if tiling.shares:
                top = start + length
        return top

    return stage_block


def lines_kernel(variant: Variant) -> Callable[..., None]:
    """Return the function that computes one band of tiles."""
    work, scalar = variant.formula.work, inliner_for(1)
    make_strip, stage_block = strip_maker(variant), _block_stager(variant)
    add_columns = sliding_columns(variant) if variant.sliding else listed_columns(variant)
    together = max(variant.ragged, 1)
    do_rows = ragged_rows(variant) if variant.ragged else even_rows(variant)

    @scalar
    def open_job(packet: Any, band: Lanes) -> Job:
        job = variant.open(packet, band)
        # Idle lanes must not meet subnormal numbers, which some processors are slow with.
        clear(job.scratch.array, work, job.tiling.floats)
        return job

    @scalar
    def tile_at(job: Job, item: Lanes) -> _Tile:
        return _tile_at(job, item, work)

    @scalar
    def rows_at(
        job: Job, tile: _Tile, strip: Strip, row: Lanes, first: Lanes, count: Lanes
    ) -> Rows:
        """Describe some members of a block. Its last one stands in for any that it lacks."""
        members = (np.minimum(first + at, count - 1) for at in range(together))
        return tuple(_row_at(job, tile, strip, row + member, member, work) for member in members)

    (_, _, put), may_be_separable = scalar_steps(variant), variant.baked[1].separable != 0

    def lines(packet: Any, band: int, first: int, last: int) -> None:
        job = open_job(packet, band)
        for at in range(job.tiling.rows, job.tiling.sum_rows):  # A short block reads all.
            put(job.integers, at, 0)
        for at in range(job.tiling.block):
            put(job.integers, job.tiling.sum_rows + at, job.tiling.sums + at * job.tiling.pitch)
        strip, number, sheet, top = Strip(0, 0, 0, 0, 0), -1, -1, _NONE_STAGED
        for item in range(first, last):
            tile = tile_at(job, item)
            if tile.strip != number or tile.sheet != sheet:
                top = _NONE_STAGED
            if tile.strip != number:
                strip = make_strip(job, tile.strip)
            number, sheet = tile.strip, tile.sheet
            for row in range(tile.first_row, tile.stop_row, job.tiling.block):
                members = min(job.tiling.block, tile.stop_row - row)
                top = stage_block(job, strip, tile.layer, row, members, top)
                if may_be_separable and job.tiling.sums < job.tiling.part:
                    add_columns(job, row, members)
                for member in range(0, members, together):
                    do_rows(job, strip, rows_at(job, tile, strip, row, member, members))

    return lines
