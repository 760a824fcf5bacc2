"""The CPU's search of one window at a time, with neighbouring cells in its lanes.

It takes any window. One that fits in scratch memory is staged once, and others in every round.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from numbapool._formulas.order.search import Tally, search_for
from numbapool._geometry.grid import Spot, ceil_divide, offset_of, position_of
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.family import Plan
from numbapool._kernels.neighbourhoods import selection
from numbapool._kernels.neighbourhoods.frame import Job, Neighbourhood
from numbapool._kernels.neighbourhoods.selection import ENTRY, Box
from numbapool._kernels.trees import leaves, refill
from numbapool.cpu.neighbourhoods import staging
from numbapool.cpu.neighbourhoods.staging import Row, Stager, lanes_of
from numbapool.cpu.runtime.bits import first_lane
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek, poke
from numbapool.cpu.runtime.pacing import Workload

#: The bytes of keys that are staged at a time.
CHUNK_BYTES = 2**17
#: Windows are cut into about so many parts in all, of at least so many cells.
PARTS, PART_CELLS = 64, 2**17
_BYTE = np.dtype(np.uint8)


class AlongVariant(NamedTuple):
    """What tells one such kernel from another."""

    stager: Stager
    counter: np.dtype[Any]


class _Shares(NamedTuple):
    """How the work on a window is cut up."""

    parts: Lanes
    #: The cells that are staged at a time.
    chunk: Lanes
    #: 1 if there is an earlier round's ledger, and 1 if the window has a footprint.
    resumes: Lanes
    hollow: Lanes


class _Bench(NamedTuple):
    job: Job
    shares: _Shares
    earlier: Any
    ledger: Any
    #: A byte for each tap of the box, 1 if it counts.
    footprint: Any
    scratch: Any


class _Part(NamedTuple):
    window: Lanes
    box: Box
    #: The range of its ordinals.
    first: Lanes
    stop: Lanes


_UNKNOWN = _Shares(None, None, None, None)


def along_kernel(variant: AlongVariant) -> Callable[..., None]:
    """Return the function that computes one band of parts."""
    stager, counter = variant
    formula, lanes = stager.reader.formula, lanes_of(stager.reader)
    search, dtype, inline = search_for(formula, counter), formula.keys.dtype, inliner_for(lanes)
    scalar = inliner_for(1)
    stage_row = staging.row_stager(stager)
    entries = selection.entries_of(search)
    start, no_tally = scalar(constant(search.start(None))), scalar(constant(search.no_tally(None)))
    no_tallies = inline(constant(search.no_tally(lanes)))

    @scalar
    def open_bench(packet: Any, band: Lanes) -> _Bench:
        job, shares, arrays, scratch = stager.open(packet, band, _UNKNOWN, 3, 2)
        return _Bench._make([job, shares, *arrays, scratch])

    @scalar
    def open_part(bench: _Bench, number: Lanes) -> _Part:
        frame, parts = bench.job.frame, bench.shares.parts
        window, part = number // parts, number % parts
        box = Box.at(frame, Spot(*position_of(frame.window_shape, window)))
        cells = math.prod(box.counts)
        each = ceil_divide(cells, parts)
        return _Part(window, box, part * each, np.minimum((part + 1) * each, cells))

    @scalar
    def find_row(bench: _Bench, box: Box, ordinal: Any, first: Any, stop: Any) -> tuple[Row, Lanes]:
        """Return the rest of a row within a chunk, and its first tap in the footprint."""
        frame, steps = bench.job.frame, position_of(box.counts, ordinal)
        layer, row, column = box.positions(frame, steps)
        place = staging.row_place(bench.job, box.spot.plane, layer, row, box.spot.channel)
        pixels = np.minimum(box.counts[2] - steps[2], stop - ordinal)
        tap = offset_of(tuple(line.taps for line in frame.lines), box.taps(steps))
        return Row(
            place, column, frame.lines[2].dilation, pixels, np.int64(1), ordinal - first
        ), tap

    @inline
    def mark_holes(bench: _Bench, at: Lanes, tap: Lanes) -> None:
        marks = peek(bench.scratch[1], dtype, at, lanes)
        holes = peek(bench.footprint, _BYTE, tap, lanes) == 0
        poke(bench.scratch[1], at, marks | holes.astype(dtype))

    @inline
    def mark_end(bench: _Bench, at: Lanes) -> None:
        poke(bench.scratch[1], at, np.ones(lanes, dtype))

    @inline
    def count_cells(bench: _Bench, state: Any, seen: Tally, first: Lanes, at: Lanes) -> Tally:
        key, mark = (peek(array, dtype, at, lanes) for array in bench.scratch)
        ordinals = (first + at).astype(counter) + np.arange(lanes, dtype=counter)
        return search.tally(state, seen, key, mark == 0, ordinals)

    @inline
    def total_of(seen: Tally) -> Tally:
        for power in range(lanes.bit_length() - 1):
            seen = seen.merged(Tally(*(one[np.arange(lanes) ^ 1 << power] for one in seen)))
        return Tally(*map(first_lane, seen))

    @scalar
    def advance(bench: _Bench, state: Any, seen: Tally) -> Any:
        return search.advance(state, seen, bench.job.settings)

    @scalar
    def read_part(bench: _Bench, window: Lanes, part: Lanes, seen: Tally) -> tuple[Any, Tally]:
        blank = search.start(None), search.no_tally(None)
        first = (window * bench.shares.parts + part) * entries
        numbers = enumerate(leaves(blank))
        values = (peek(bench.earlier, ENTRY, first + at).astype(one.dtype) for at, one in numbers)
        state, own = refill(blank, values)
        return state, seen.merged(own)

    @scalar
    def write_part(bench: _Bench, number: Lanes, state: Any, seen: Tally) -> None:
        for at, one in enumerate(leaves((state, seen))):
            poke(bench.ledger, number * entries + at, one.astype(ENTRY))

    @scalar
    def finish(bench: _Bench, part: _Part, state: Any) -> None:
        job, found = bench.job, search.found(state, bench.job.settings)
        if formula.labelled:
            counts = tuple(np.maximum(count, 1) for count in part.box.counts)
            found = part.box.labelled(
                job.frame, found, lambda at: position_of(counts, at.astype(np.int64))
            )
        for array, value in zip(job.targets, formula.finish(found, job.settings), strict=True):
            poke(array, part.window, value)

    @part_of_kernel
    def stage_chunk(bench: _Bench, box: Box, first: Any, stop: Any) -> None:
        ordinal = first
        while ordinal < stop:
            row, tap = find_row(bench, box, ordinal, first, stop)
            stage_row(bench.job, bench.scratch, row)
            at = 0
            while at < row.pixels * bench.shares.hollow:
                mark_holes(bench, row.at + at, tap + at)
                at += lanes
            ordinal += row.pixels
        mark_end(bench, stop - first)

    @part_of_kernel
    def do_round(bench: _Bench, part: _Part, state: Any, staged: Any) -> Tally:
        seen, first, chunk = no_tallies(), part.first, bench.shares.chunk
        while first < part.stop:
            stop = first + chunk if first + chunk < part.stop else part.stop
            if not staged:
                stage_chunk(bench, part.box, first, stop)
            at = 0
            while at < stop - first:
                seen = count_cells(bench, state, seen, first, at)
                at += lanes
            first = stop
        return total_of(seen)

    def along(packet: Any, band: int, first: int, last: int) -> None:
        bench = open_bench(packet, band)
        parts = bench.shares.parts
        for number in range(first, last):
            part, state, seen, staged = open_part(bench, number), start(), no_tally(), False
            for other in range(parts * bench.shares.resumes):
                state, seen = read_part(bench, part.window, other, seen)
            if bench.shares.resumes and not state.done:
                state = advance(bench, state, seen)
            while not state.done:
                seen = do_round(bench, part, state, staged)
                if parts > 1:
                    break
                state = advance(bench, state, seen)
                staged = part.stop - part.first <= bench.shares.chunk
            if parts > 1:
                write_part(bench, number, state, seen)
            if state.done and number == part.window * parts:
                finish(bench, part, state)

    return along


def prepare(own: Neighbourhood) -> Plan:
    """Return the plan."""
    variant = AlongVariant(Stager.of(own), selection.counter_for(own, own.most_cells))
    cells = own.most_cells
    parts = selection.count_parts(own, PARTS, PART_CELLS)
    chunk = max(min(CHUNK_BYTES // own.formula.source.size, cells), 1)
    hollow = own.footprint is not None
    footprint = np.append(own.members if hollow else [], np.zeros(lanes_of(own))).astype(_BYTE)
    search = search_for(own.formula, variant.counter)
    entries = own.windows * parts * selection.entries_of(search)
    work = Workload(own.windows * parts, own.windows * (cells + 64) * (2 if parts > 1 else 32))

    def launch(resumes: bool) -> Any:
        numbers = _UNKNOWN, _Shares(parts, chunk, int(resumes), int(hollow))
        scratch = [(chunk, own.formula.keys.dtype)] * 2
        ledgers = [(entries, ENTRY) if parts > 1 else None] * 2
        kernel = along_kernel, variant
        return staging.launcher(own, kernel, work, numbers, [footprint], scratch, ledgers)

    return selection.in_rounds(own, search, parts, launch)
