"""The CPU's scan along the height and the width, in one pass over memory.

An *item* is a tile of windows. Its columns are scanned first, with lanes along the rows, and their
states stay in scratch memory. Each square of them is transposed there. The rows are then scanned
with lanes along the columns, and the results are transposed back.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._formulas.base import Reduction, State, choose
from numbapool._geometry.border import UNKNOWN_BORDER, Border, no_border
from numbapool._geometry.grid import UNKNOWN_AXIS, Axis, ceil_divide, offset_of
from numbapool._jit.lanes import Lanes, either
from numbapool._kernels.broadcast import element_of, for_each_source
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.scan import Frame, Item, ScanPlan, ScanVariant, Stage
from numbapool._kernels.task import Task, index_dtype
from numbapool._kernels.trees import bind, converted, leaves, refill, unbaked
from numbapool._kernels.walk.borders import with_cval
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTERS, part_of_kernel
from numbapool.cpu.runtime.masks import load_sources
from numbapool.cpu.runtime.memory import clear, gather, peek, poke, store
from numbapool.cpu.runtime.pacing import Workload
from numbapool.cpu.scan.blocks import (
    LANES,
    block_length,
    block_scanner,
    inline,
    keep,
    state_at,
    with_scratch,
)
from numbapool.cpu.scan.lines import AHEAD

#: The bytes for a tile's states, which should stay in the second-level cache, and the most.
TILE_BYTES, _MOST_BYTES = 2**19, 2**22
#: A tile has at least so many windows for each tap along the width, and at most so many rows.
WINDOWS_PER_TAP, MOST_ROWS = 2, 64
#: It pays from so many taps along both axes together, or fewer where a walk would lack registers.
_TAPS_FROM, _FEWER_TAPS = 18, 10


class Across(NamedTuple):
    """The numbers for the width. A `Frame` has those for the height, with a row as its `inner`."""

    #: It includes the border.
    axis: Axis
    border: Border
    channels: Divider
    block: Lanes
    #: The windows of a tile.
    rows: Lanes
    columns: Lanes
    #: The slots of scratch memory that `LANES` rows take. There is one for each element.
    pitch: Lanes
    #: The tiles along the height and the width.
    counts: tuple[Divider, ...]

    @property
    def slots(self) -> Lanes:
        """The slots for all rows of a tile."""
        return ceil_divide(self.rows, LANES) * self.pitch


_UNKNOWN = Across(
    UNKNOWN_AXIS._replace(stride=1, dilation=1),
    UNKNOWN_BORDER,
    UNKNOWN_DIVIDER,
    block=None,
    rows=None,
    columns=None,
    pitch=None,
    counts=(UNKNOWN_DIVIDER,) * 2,
)


class _Scratch(NamedTuple):
    """The states of a block and of a tile, and the results of `LANES` rows."""

    block: Any
    tile: Any
    results: Any

    @classmethod
    def dtypes(cls, variant: ScanVariant) -> _Scratch:
        states, results = variant.formula.stage_dtypes(False, variant.finishes)
        return cls(states, states, results)

    @classmethod
    def sizes(cls, variant: ScanVariant, block: Lanes, across: Across) -> list[Lanes]:
        """Return the elements in each array."""
        slots = np.maximum(block, across.block), across.slots, across.pitch
        pairs = zip(slots, cls.dtypes(variant), strict=True)
        return [count * LANES for count, parts in pairs for _ in parts]


class _Job(NamedTuple):
    sources: Any
    targets: Any
    parameter: Lanes
    frame: Frame
    across: Across
    scratch: _Scratch


class _Tile(NamedTuple):
    """Its first window, and how many of its rows and columns exist."""

    plane: Lanes
    row: Lanes
    column: Lanes
    rows: Lanes
    columns: Lanes
    #: From `Frame.source_of`.
    source: tuple[Lanes, Lanes]


class _Columns(NamedTuple):
    """`LANES` elements of a tile's row, with its halo."""

    #: The first of them in the tile, and in the array's row, of which it may be outside.
    element: Lanes
    first: Lanes
    #: Whether all that show cells are in their own places. If not, which element each shows.
    plain: Lanes
    shown: Lanes
    holds_cval: Lanes
    holds_data: Lanes


def _transpose(array: Lanes, dtype: np.dtype[Any], slot: Lanes) -> None:
    """Transpose a square in scratch memory. A step swaps one bit of the row and of the lane."""
    square, places = peek(array, dtype, slot * LANES, LANES**2), np.arange(LANES**2)
    for bit in range(LANES.bit_length() - 1):
        differ = (places >> bit ^ places // LANES >> bit) & 1
        square = square[places ^ differ * (LANES + 1 << bit)]
    poke(array, slot * LANES, square)


def _column_scanner(variant: ScanVariant) -> Callable[..., None]:
    """Return the part of the kernel that leaves a tile's columns in scratch memory, transposed."""
    formula = variant.formula

    @inline
    def find_columns(job: _Job, tile: _Tile, element: Lanes) -> _Columns:
        (axis, border, channels, *_), index = job.across, variant.index
        start = tile.column - axis.before - border.before
        first = start * channels.divisor + element
        inside = (first >= 0) & (first + LANES <= job.frame.inner)
        plain = inside | ~border.repeats_cells
        border = converted(border, index)
        column, channel = channels.divide(element.astype(index) + np.arange(LANES, dtype=index))
        column = column + start.astype(index)
        shown = border.safe_source(column) * channels.divisor.astype(index) + channel
        return _Columns(
            element, first, plain, shown, border.holds_cval(column), border.holds_data(column)
        )

    def cells(job: _Job, block: tuple[_Tile, _Columns, Lanes], tap: Lanes) -> State:
        (tile, columns, row), frame = block, job.frame
        arrays, dtypes = job.sources, variant.dtypes[0]

        def load(start: Lanes) -> list[Lanes]:
            def in_order() -> list[Lanes]:
                where = math.prod(frame.cell_shape), start + columns.first, LANES
                return load_sources(variant, frame.broadcast, arrays, dtypes, *where, ahead=AHEAD)

            def one_by_one() -> list[Lanes]:
                places = start.astype(variant.index) + columns.shown
                each = zip(
                    arrays, dtypes, for_each_source(frame.broadcast, len(arrays)), strict=True
                )
                return [gather(one, dtype, element_of(own, places)) for one, dtype, own in each]

            sources = either(columns.plain, in_order, one_by_one)
            return with_cval(formula, frame.cval, sources, columns.holds_cval)

        return variant.cells(
            job, Item(tile.plane, tile.row + row, row * 0, *tile.source), tap, load
        )

    def keep_row(job: _Job, block: Any, step: Lanes, state: State) -> None:
        _, columns, first = block
        square, row = (first + step) // LANES, (first + step) % LANES
        state = choose(columns.holds_data, state, formula.empty(LANES))
        keep(job.scratch.tile, square * job.across.pitch + columns.element + row, state)

    @inline
    def transpose_states(job: _Job, slot: Lanes) -> None:
        for array, part in zip(job.scratch.tile, formula.empty(1), strict=True):
            _transpose(array, part.dtype, slot)

    scan_block = block_scanner(formula, cells, variant.add, keep_row)

    @part_of_kernel
    def scan_columns(job: _Job, tile: _Tile) -> None:
        frame, across = job.frame, job.across
        elements = (tile.columns + across.axis.taps - 1) * across.channels.divisor
        for element in range(0, elements, LANES):
            columns = find_columns(job, tile, element)
            for row in range(0, tile.rows, frame.block):
                windows = frame.block if row + frame.block < tile.rows else tile.rows - row
                scan_block(job, (tile, columns, row), job.scratch.block, frame.axis.taps, windows)
            for row in range(0, tile.rows, LANES):
                transpose_states(job, row // LANES * across.pitch + element)

    return scan_columns


def _row_scanner(variant: ScanVariant) -> Callable[..., None]:
    """Return the part of the kernel that finishes `LANES` rows of a tile, and stores them."""
    formula = variant.formula
    dtypes = _Scratch.dtypes(variant).results

    def cells(job: _Job, block: tuple[_Tile, Lanes, Lanes, Lanes], tap: Lanes) -> State:
        (_, row, column, channel), across = block, job.across
        element = (column + tap) * across.channels.divisor + channel
        return state_at(formula, job.scratch.tile, row // LANES * across.pitch + element)

    def keep_results(job: _Job, block: Any, step: Lanes, state: State) -> None:
        (tile, row, column, channel), across, index = block, job.across, variant.index
        height = converted(job.frame.axis, index)
        rows = (tile.row + row).astype(index) + np.arange(LANES, dtype=index)
        windows = [(height, rows), (across.axis, tile.column + column + step)]
        element = (column + step) * across.channels.divisor + channel
        keep(job.scratch.results, element, variant.finish(state, windows, job.parameter))

    @inline
    def transpose_results(job: _Job, slot: Lanes) -> None:
        for array, dtype in zip(job.scratch.results, dtypes, strict=True):
            _transpose(array, dtype, slot)

    @inline
    def store_results(job: _Job, tile: _Tile, row: Lanes, element: Lanes) -> None:
        frame, channels = job.frame, job.across.channels.divisor
        shape = frame.planes, frame.axis.windows, job.across.axis.windows, channels
        start = offset_of(shape, (tile.plane, tile.row + row, tile.column))
        for target, array, dtype in zip(job.targets, job.scratch.results, dtypes, strict=True):
            values = peek(array, dtype, (element + row % LANES) * LANES, LANES)
            store(target, start + tile.columns * channels, start + element, values)

    scan_block = block_scanner(formula, cells, formula.combine, keep_results)

    @part_of_kernel
    def scan_rows(job: _Job, tile: _Tile, top: int) -> None:
        across, channels = job.across, job.across.channels.divisor
        for column in range(0, tile.columns, across.block):
            left = tile.columns - column
            windows = across.block if across.block < left else left
            for channel in range(channels):
                block = tile, top, column, channel
                scan_block(job, block, job.scratch.block, across.axis.taps, windows)
        for element in range(0, tile.columns * channels, LANES):
            transpose_results(job, element)
        for row in range(top, top + LANES if top + LANES < tile.rows else tile.rows):
            for element in range(0, tile.columns * channels, LANES):
                store_results(job, tile, row, element)

    return scan_rows


def plane_kernel(variant: ScanVariant) -> Callable[..., None]:
    """Return the function that computes one band of items."""
    baked, blank = (variant.baked, _UNKNOWN), _Scratch.dtypes(variant)
    read, count = len(variant.dtypes[0]), len(leaves(variant.dtypes))
    scan_columns, scan_rows = _column_scanner(variant), _row_scanner(variant)

    @inline
    def open_job(packet: Any, band: Lanes) -> _Job:
        counts = count + len(leaves(blank)), leaves(baked).count(None)
        arrays, parameter, numbers = driver.unpack(packet, *counts, band, len(leaves(blank)))
        frame, across = bind(baked, numbers, np.dtype(np.int64))
        own, sizes = arrays[count:], _Scratch.sizes(variant, frame.block, across)
        if variant.formula.minds_leftovers:
            for array, dtype, size in zip(own, leaves(blank), sizes, strict=True):
                clear(array, dtype, size)
        return _Job(
            tuple(arrays[:read]),
            tuple(arrays[read:count]),
            parameter,
            frame,
            across,
            refill(blank, iter(own)),
        )

    @inline
    def find_tile(job: _Job, number: Lanes) -> _Tile:
        across = job.across
        plane, row, column = split_up(number, across.counts)
        row, column = row * across.rows, column * across.columns
        rows = np.minimum(across.rows, job.frame.axis.windows - row)
        columns = np.minimum(across.columns, across.axis.windows - column)
        return _Tile(plane, row, column, rows, columns, job.frame.source_of(plane))

    def scan(packet: Any, band: int, first: int, last: int) -> None:
        job = open_job(packet, band)
        for number in range(first, last):
            tile = find_tile(job, number)
            scan_columns(job, tile)
            for top in range(0, tile.rows, LANES):
                scan_rows(job, tile, top)

    return scan


def _state_bytes(task: Task) -> int:
    return sum(part.nbytes for part in cast(Reduction, task.formula).empty(1))


def _tiling(task: Task) -> tuple[int, Across]:
    """Return the block along the height, and a tile of whole blocks that leaves few lanes idle."""
    height, width, channels = task.grid.height, task.grid.width, task.grid.inner
    block = block_length(height.taps, MOST_ROWS)
    choices = (min(rows, height.windows) for rows in range(block, MOST_ROWS + 1, block))
    rows = min(choices, key=lambda rows: ceil_divide(rows, LANES) / rows)
    room = TILE_BYTES // (_state_bytes(task) * (rows + -rows % LANES) * channels)
    most = max(room - width.taps, WINDOWS_PER_TAP * width.taps)
    columns = ceil_divide(width.windows, ceil_divide(width.windows, most))
    columns += -columns % (LANES // math.gcd(LANES, channels))
    # A scan reads one column more than it needs.
    pitch = ceil_divide((columns + width.taps) * channels, LANES) * LANES
    counts = ceil_divide(height.windows, rows), ceil_divide(width.windows, columns)
    sizes = block_length(width.taps), rows, columns, pitch, tuple(map(Divider.of, counts))
    border = task.borders[2] if task.borders else no_border(width.cells)
    return block, Across(border.extended(width), border, Divider.of(channels), *sizes)


def prepare(task: Task, stage: Stage) -> tuple[ScanPlan, Launch]:
    """Prepare the launch of a stage along the height, in which a row is one long pixel."""
    block, across = _tiling(task)
    plan = ScanPlan.of(task, stage, LANES, block)
    variant, windows = plan.variant, stage.target_planes * math.prod(task.result_shape[2:])
    reach = across.axis.cells + across.axis.counted_to + abs(across.axis.before) + across.pitch
    if index_dtype(2 * reach * task.grid.inner) == np.int64:
        variant = replace(variant, index=np.dtype(np.int64))
    plan = plan._replace(variant=variant, written=[(windows, one) for one in variant.dtypes[1]])
    items = stage.target_planes * math.prod(count.divisor for count in across.counts)
    sizes = map(int, _Scratch.sizes(variant, block, across))
    scratch = list(zip(sizes, leaves(_Scratch.dtypes(variant)), strict=True))
    merges = across.slots * LANES * (task.grid.height.taps // block + 5)
    work = Workload(items, 4 * items * merges)
    return with_scratch(task, plane_kernel, plan, work, unbaked(_UNKNOWN, across), scratch)


def pays(task: Task) -> bool:
    """Tell whether it beats the other families, and keeps to its memory."""
    height, width = task.grid.axes[1:]
    spills = (REGISTERS < 32 or task.grid.inner > 1) and min(height.taps, width.taps) > 1
    return bool(
        height.taps + width.taps >= (_FEWER_TAPS if spills else _TAPS_FROM)
        and min(height.windows, width.windows * task.grid.inner) >= LANES
        and _tiling(task)[1].slots * LANES * _state_bytes(task) <= _MOST_BYTES
    )
