"""The kernel that has a window in each lane. A *strip* is a register of neighbouring results.

In a staged tile, the cells that a strip has under one tap are neighbours too. Where a stride or
a wide dilation would part them, each tap along the width gets a *strand* of the row to itself.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.operand import Launch
from numbapool._geometry.grid import ceil_divide, is_within, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.neighbourhoods.frame import Job, Neighbourhood
from numbapool._kernels.neighbourhoods.tiles import (
    UNKNOWN_CUT,
    Cut,
    Tile,
    cheapest,
    count_tiles,
    lengths_to_try,
)
from numbapool.cpu.neighbourhoods import staging
from numbapool.cpu.neighbourhoods.staging import Row, Stager, lanes_of
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import advance, peek, prefetch, store
from numbapool.cpu.runtime.pacing import Workload

#: The bytes of keys in a tile, unless one strip needs more.
TILE_BYTES = 2**17
#: Up to this stride, a strand is shuffled out of whole registers.
_MOST_SHUFFLED = 8
#: In cycles: for a tile, for a staged row, and for a staged register.
_TILE_COST, _ROW_COST, _REGISTER_COST = 300, 60, 5
_WORD = np.dtype(np.int64)


class Layout(NamedTuple):
    """The shape of a staged tile."""

    #: Along the width, its cells are neighbours, and are those of one strand.
    cuts: tuple[Cut, ...]
    strands: Lanes
    channels: Lanes
    #: The elements from one strand to the next.
    pitch: Lanes
    #: Where the first starts. That puts the cell after the padding at the start of a register.
    skew: Lanes
    taps: Lanes
    #: 1 if windows can be `whole`.
    exact: Lanes

    def position(self, layer: Lanes, row: Lanes, strand: Lanes) -> Lanes:
        """Return where a strand starts."""
        shape = None, self.cuts[1].cells, self.strands, self.pitch
        return offset_of(shape, (layer, row, strand, 0))


_UNKNOWN = Layout((UNKNOWN_CUT,) * 3, *[None] * 6)


class Bench(NamedTuple):
    """All that the steps of a strip are given."""

    job: Job
    layout: Layout
    #: For each tap: its distance from a window's first in the tile, and its label.
    distances: Any
    labels: Any
    #: The keys and the marks.
    scratch: Any
    #: More scratch memory for keys, if the kernel has asked for any.
    spare: Any

    def distance(self, tap: Any) -> Lanes:
        """Return that of a tap."""
        return peek(self.distances, _WORD, np.int64(tap) if type(tap) is int else tap)

    def staged(self, array: int, dtype: np.dtype[Any], strip: Strip, tap: Any, lanes: int) -> Lanes:
        """Load the keys or the marks that a strip has under a tap."""
        return peek(self.scratch[array], dtype, strip.at + self.distance(tap), lanes)

    def label(self, tap: int) -> Lanes:
        """Return that of a tap."""
        return peek(self.labels, _WORD, np.int64(tap))

    def store(self, strip: Strip, results: tuple[Lanes, ...], lanes: int) -> None:
        """Store a strip's results. Some may be scalars."""
        for array, values in zip(self.job.targets, results, strict=True):
            spread = np.where(np.ones(lanes, np.bool_), values, values)
            store(array, strip.stop, strip.target, spread)


class Strip(NamedTuple):
    """Some results that are neighbours in memory."""

    #: Where the first one's window starts in the tile.
    at: Lanes
    #: Its element, and the first that is not its to write.
    target: Lanes
    stop: Lanes
    #: Whether no window has an absent cell or a NaN. If so, no mark needs to be read.
    whole: Lanes


class Run(NamedTuple):
    """Strips that follow each other."""

    at: Lanes
    target: Lanes
    length: Lanes
    #: The range of its elements that can be whole.
    low: Lanes
    high: Lanes
    #: Where the last row of the window that is one tile further down starts, in the input.
    ahead: Lanes


def strip_of(stager: Stager, bench: Bench, run: Run, at: Lanes) -> Strip:
    """Find a strip, and ask for cells of the next tile, so that memory is busy meanwhile."""
    lanes, dtype = lanes_of(stager.reader), stager.reader.formula.keys.dtype
    prefetch(bench.job.sources[0], dtype, run.ahead + at * stager.stride, lanes * stager.stride)
    whole = (at >= run.low) & (np.minimum(at + lanes, run.length) <= run.high)
    return Strip(run.at + at, run.target + at, run.target + run.length, whole)


def strip_kernel(stager: Stager, compute: Callable[..., None]) -> Callable[..., None]:
    """Return the function that stages one band of tiles, and calls `compute` for each `Run`."""
    lanes, stage_row = lanes_of(stager.reader), staging.row_stager(stager)
    inline, dtype = inliner_for(lanes), stager.reader.formula.keys.dtype

    @inline
    def open_bench(packet: Any, band: Lanes) -> Bench:
        job, layout, tables, (*scratch, spare) = stager.open(packet, band, _UNKNOWN, 2, 3)
        keys, marks = (advance(one, dtype, layout.skew) for one in scratch)
        return Bench(job, layout, tables[0], tables[1], (keys, marks), spare)

    @inline
    def open_tile(bench: Bench, number: Lanes) -> tuple[Tile, Lanes, Lanes, Lanes]:
        """Also return the layers and the rows to stage, and the runs in a row of results."""
        layout, frame = bench.layout, bench.job.frame
        tile = Tile.at(frame, layout.cuts, number, layout.channels)
        along = zip(layout.cuts[:2], tile.counts, strict=False)
        layers, rows = (cut.cells - (cut.length - count) * cut.step for cut, count in along)
        return tile, layers, rows, np.where(layout.channels == frame.inner, 1, tile.counts[2])

    @inline
    def find_row(bench: Bench, tile: Tile, layer: Lanes, row: Lanes) -> Row:
        width, layout = bench.job.frame.lines[2], bench.layout
        place = staging.tile_row_place(bench.job, tile, layer, row)
        pixels = layout.cuts[2].cells - layout.cuts[2].length + tile.counts[2]
        at = layout.position(layer, row, 0)
        return Row(place, tile.starts[2], width.stride, pixels, layout.channels, at)

    @inline
    def strand_of(bench: Bench, row: Row, strand: Lanes) -> Row:
        start = row.start + strand * bench.job.frame.lines[2].dilation
        return row._replace(start=start, at=row.at + strand * bench.layout.pitch)

    @inline
    def find_run(bench: Bench, tile: Tile, odd: Any, layer: Any, row: Any, column: Any) -> Run:
        layout, frame, steps = bench.layout, bench.job.frame, (layer, row, column)
        windows, joined = tile.windows(layout.cuts, steps), layout.channels == frame.inner
        whole = ~odd & (layout.exact != 0)
        for line, window in zip(frame.lines[:2], windows, strict=False):
            whole = whole & is_within(window - line.first_whole, line.stop_whole - line.first_whole)
        first = layout.position(layer * layout.cuts[0].step, row * layout.cuts[1].step, 0)
        length = np.minimum(layout.channels, frame.inner - tile.channel)
        later = windows[0], windows[1] + layout.cuts[1].length, windows[2]
        cells = [line.start(window) for line, window in zip(frame.lines, later, strict=True)]
        cells[:2] = (
            at + (line.taps - 1) * line.dilation
            for at, line in zip(cells, frame.lines[:2], strict=False)
        )
        return Run(
            first + column * layout.channels,
            tile.target(frame, layout.cuts, steps),
            np.where(joined, tile.counts[2], 1) * length,
            (frame.lines[2].first_whole - windows[2]) * layout.channels,
            np.where(whole, (frame.lines[2].stop_whole - windows[2]) * layout.channels, 0),
            frame.element((tile.plane, *cells, tile.channel)),
        )

    def strips(packet: Any, band: int, first: int, last: int) -> None:
        bench = open_bench(packet, band)
        for number in range(first, last):
            (tile, layers, rows, runs), odd = open_tile(bench, number), np.False_
            for layer in range(layers):
                for row in range(rows):
                    found = find_row(bench, tile, layer, row)
                    for strand in range(bench.layout.strands):
                        odd |= stage_row(bench.job, bench.scratch, strand_of(bench, found, strand))
            for layer in range(tile.counts[0]):
                for row in range(tile.counts[1]):
                    for column in range(runs):
                        compute(bench, find_run(bench, tile, odd, layer, row, column))

    return strips


def search_kernel(stager: Stager, search: Callable[..., None]) -> Callable[..., None]:
    """Return a `strip_kernel` that calls `search` for each `Strip`."""
    lanes = lanes_of(stager.reader)

    @inliner_for(lanes)
    def find_strip(bench: Bench, run: Run, at: Lanes) -> Strip:
        return strip_of(stager, bench, run, at)

    @part_of_kernel
    def compute(bench: Bench, run: Run) -> None:
        at = 0
        while at < run.length:
            search(bench, find_strip(bench, run, at))
            at += lanes

    return strip_kernel(stager, compute)


def stager_for(own: Neighbourhood) -> Stager:
    """Return the way to stage a task's strands."""
    stride = own.frame.lines[2].stride
    return Stager.of(own, stride if own.frame.inner == 1 and stride <= _MOST_SHUFFLED else 1)


def _layout(own: Neighbourhood, layers: Any, rows: Any, columns: Any, channels: Any) -> Layout:
    """Lay out a tile of so many windows. They may be arrays of lengths to choose from."""
    (depth, height, width), lanes = own.frame.lines, lanes_of(own)
    shared = (width.stride == 1) & (width.dilation <= columns)
    pixels = columns + shared * (width.taps - 1) * width.dilation
    across = Cut(columns, 1, 1, pixels, ceil_divide(width.windows, columns))
    cuts = Cut.of(depth, layers), Cut.of(height, rows), across
    pitch = ceil_divide(pixels * channels, lanes) * lanes
    skew = -width.before * channels % lanes * shared
    return Layout(cuts, np.where(shared, 1, width.taps)[()], channels, pitch, skew, own.taps, 0)


def _choose_layout(own: Neighbourhood, strip_cost: int) -> Layout:
    frame, lanes = own.frame, lanes_of(own)
    by_register = frame.lines[2].stride == stager_for(own).stride

    def cost(layers: Any, rows: Any, columns: Any, channels: Any) -> Any:
        layout, joined = _layout(own, layers, rows, columns, channels), channels == frame.inner
        strands = layout.cuts[0].cells * layout.cuts[1].cells * layout.strands
        pixel = ceil_divide(channels, lanes)
        copies = np.where(joined & by_register, layout.pitch / lanes, layout.cuts[2].cells * pixel)
        strips = np.where(joined, ceil_divide(columns * channels, lanes), columns * pixel)
        staged = strands * (_ROW_COST + _REGISTER_COST * copies)
        each = _TILE_COST + staged + layers * rows * (_ROW_COST + strip_cost * strips)
        excess = np.maximum(strands * layout.pitch * own.formula.source.size / TILE_BYTES, 1)
        return each * count_tiles(frame, layout.cuts, channels) * excess

    def in_registers(count: int) -> NDArray[np.int64]:
        return np.unique(np.minimum(lengths_to_try(ceil_divide(count, lanes), 2) * lanes, count))

    depth, height, width = frame.lines
    counts = (ceil_divide(line.windows, Cut.of(line, 1).apart) for line in (depth, height))
    columns = np.union1d(in_registers(width.windows), np.minimum([1, 2, 4, 8, 16], width.windows))
    options = [*(lengths_to_try(count, 2) for count in counts), columns, in_registers(frame.inner)]
    return _layout(own, *cheapest(options, cost))


def prepare(
    own: Neighbourhood,
    kernel: Any,
    taps: NDArray[np.int64],
    exact: bool,
    strip_cost: int,
    spare: int = 0,
) -> Launch:
    """Return a launch of a kernel and its variant, for `taps` with a row for each axis.

    The kernel gets so many `spare` registers of scratch memory.
    """
    layout, width = _choose_layout(own, strip_cost)._replace(exact=int(exact)), own.frame.lines[2]
    across = layout.pitch if layout.strands > 1 else width.dilation * layout.channels
    distances = layout.position(taps[0], taps[1], 0) + taps[2] * across
    tables = [np.asarray(one, _WORD) for one in (distances, own.frame.offset(taps))]
    size = int(layout.skew + layout.position(layout.cuts[0].cells, 0, 0))
    terms = own.windows * strip_cost * 4 // lanes_of(own) + math.prod(own.frame.cell_shape)
    work = Workload(int(count_tiles(own.frame, layout.cuts, layout.channels)), terms)
    scratch = [(count, own.formula.keys.dtype) for count in (size, size, spare * lanes_of(own))]
    return staging.launcher(own, kernel, work, (_UNKNOWN, layout), tables, scratch)
