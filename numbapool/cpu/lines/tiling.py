"""Cuts a stage into tiles whose staged rows stay in a core's cache."""

from __future__ import annotations

import itertools
from bisect import bisect_right

import numpy as np

from numbapool._geometry.grid import ceil_divide
from numbapool._kernels.lines.chunks import in_chunks
from numbapool._kernels.lines.stages import Stage
from numbapool.cpu.lines.job import CHUNK, MOST_COPIED, Tiling
from numbapool.cpu.runtime.instructions import CACHE_LINE, REGISTER_BYTES, REGISTERS
from numbapool.cpu.runtime.memory import PREFETCH_DISTANCE, distance_ahead

#: What a thread's rows should fit in, and the most that one of them is worth.
SCRATCH_BYTES, ROW_BYTES = 2**19, 2**15
#: The registers of sums fit in a strip so many times, at least.
LEAST_CHUNKS = 2
#: The rows of a block, and of a band in a plane.
BLOCK, BAND = 4, 16
#: A band of several strips is so many times as high as a window.
HALOS = 8
#: Staging reads each cell once for each tap along the depth. More than so many do not pay.
#: Cores with narrow registers tend to have a small second-level cache, which the layers outgrow.
MOST_FUSED_LAYERS = 17 if REGISTER_BYTES >= CACHE_LINE else 8
#: The most channels whose taps are shuffled out of registers.
MOST_SHIFT = 4
#: From so many channels, they serve as the width.
TURNED_FROM = 256
#: A ragged row has its weights once for each channel. With more, a register's worth is enough.
MOST_RAGGED_ENTRIES = 2**14


def turned(stage: Stage) -> Stage:
    """Return a stage as the kernel is to see it."""
    width = stage.filters[2]
    is_long = not width.is_steady and width.weights.size * stage.inner > MOST_RAGGED_ENTRIES
    least = REGISTER_BYTES // stage.formula.work.itemsize if is_long else TURNED_FROM
    return stage.turned if stage.inner >= least and not varies_in_rows(stage) else stage


def varies_in_rows(stage: Stage) -> bool:
    """Tell whether the channels of one pixel have different weights."""
    return bool(stage.channels and stage.channels.length > 1 and stage.channels.pitch < stage.inner)


def stride_for(stage: Stage) -> int:
    """Return that of a `Variant`. Sums at every cell cost less than picking the cells of some."""
    width = stage.filters[2]
    is_short = stage.is_specialised and 0 < width.advance <= min(_most_registers(stage), width.taps)
    return width.advance if width.phases == 1 and stage.inner == 1 and is_short else 1


def is_ragged(stage: Stage) -> bool:
    """Tell whether the lanes of a row may differ by more than a shift."""
    width = stage.filters[2]
    is_even = width.phases == 1 and width.advance == stride_for(stage)
    return varies_in_rows(stage) or not (is_even and stage.is_specialised)


def ragged_for(stage: Stage) -> int:
    """Return that of a `Variant`."""
    has_rows = stage.is_specialised and stage.filters[1].span.windows >= BLOCK
    return is_ragged(stage) * (BLOCK if has_rows else 1)


def _most_registers(stage: Stage) -> int:
    row_bytes = stage.filters[2].span.cells * stage.inner * stage.formula.work.itemsize
    is_long = row_bytes > 6 * REGISTER_BYTES and stage.is_specialised
    return min(8, REGISTERS // 2 // stage.formula.parts) if is_long else 2


def registers_for(stage: Stage) -> int:
    """Return how many registers of sums to keep, for each part of a state."""
    most = _most_registers(stage)
    return most - most % stride_for(stage)


def shift_for(stage: Stage) -> int:
    """Return that of a `Variant`. A narrower register is loaded sooner than it is shuffled."""
    width = stage.filters[2]
    near = width.dilation == 1 and stage.inner <= MOST_SHIFT and REGISTER_BYTES >= CACHE_LINE
    return stage.inner if near and not is_ragged(stage) else 0


def sliding_for(stage: Stage) -> int:
    """Return that of a `Variant`."""
    height = stage.filters[1]
    shares = height.is_steady and height.dilation == 1 and not height.idle
    shares = shares and stage.is_specialised
    # A row has a register for its sum and one for its cell, and two are left for the weight.
    rows = min(8, (REGISTERS - 2) // 2) // stage.formula.parts
    return rows if shares and not stage.channels else 0


def _ring(stage: Stage, block: int) -> tuple[int, bool]:
    """Return the slots of a ring, and whether results share them."""
    height = stage.filters[1]
    shared, own = height.spread(block) - 1 + height.extent, block * height.taps
    return (own, False) if height.slack or own < shared else (shared, True)


def _runs(stage: Stage, pixels: int) -> tuple[int, int]:
    """Return the runs of a staged row, and the pixels of each."""
    width = stage.filters[2]
    spread = width.spread(pixels)
    return (width.taps, spread) if width.dilation > spread else (1, spread - 1 + width.extent)


def _ahead(stage: Stage, pixels: int) -> tuple[int, int]:
    """Return those of a `Tiling`. What follows a strip's row in memory is not needed soon."""
    width, formula = stage.filters[2], stage.formula
    size = formula.read[0].itemsize
    length, pitch = width.span.cells * stage.inner * size, stage.pitches.row * size
    if pixels == width.span.windows:
        return distance_ahead(length, pitch), int(PREFETCH_DISTANCE)
    return pitch, width.span.windows * stage.inner * formula.written[0].itemsize


def tiling_of(stage: Stage) -> Tiling:
    """Choose the tiles."""
    (depth, height, width), inner, formula = stage.filters, stage.inner, stage.formula
    size, separable = formula.work.itemsize, stage.channels is None
    block, rings = (
        sliding_for(stage) or min(BLOCK, height.span.windows),
        1 if separable else depth.taps,
    )
    slots, shares = _ring(stage, block)
    sums = block * (separable and not height.idle)
    rows, chunk = rings * slots + sums, registers_for(stage) * REGISTER_BYTES // size

    def staged(pixels: int) -> int:
        runs, length = _runs(stage, pixels)
        return runs * length * inner

    # A strip is narrowed to fit, but not below a few chunks, or until it is mostly halo.
    room = min(SCRATCH_BYTES // (rows * formula.parts), ROW_BYTES) // size
    room, results = max(room, LEAST_CHUNKS * chunk, 2 * staged(1)), width.span.windows
    most = bisect_right(range(2, min(results, room) + 1), room, key=staged) + 1
    pixels, unit = ceil_divide(results, ceil_divide(results, most)), ceil_divide(chunk, inner)
    if 2 * unit <= pixels < results:
        pixels += -pixels % unit
    runs, run_pixels = _runs(stage, pixels)

    line = CACHE_LINE // size
    # An odd number of lines spreads a column over the sets of a cache.
    pitch = (ceil_divide(staged(pixels) + chunk + CHUNK * shift_for(stage) + line, line) | 1) * line
    # A band that is cut into strips stages its halo afresh for each.
    band = BAND if pixels == results else max(BAND, HALOS * height.extent // height.advance)
    if depth.taps > 1:  # The next layer should find the cells of this one in the cache.
        band = max(SCRATCH_BYTES // (depth.taps * pitch * size), 4 * height.extent, BAND)
    band = ceil_divide(height.span.windows, ceil_divide(height.span.windows, band))
    band += -band % block
    lengths = rows * pitch * formula.parts, pitch, pixels * inner + chunk, depth.taps
    floats = list(itertools.accumulate(length + -length % line for length in lengths))
    copies = min(run_pixels, width.span.before + width.span.after) * MOST_COPIED
    integers = itertools.accumulate(
        [
            depth.taps,
            block * rings * height.taps,
            block,
            2 * runs * run_pixels,
            2 * copies + CACHE_LINE,
        ]
    )
    period = width.phases * inner
    entries = period + REGISTER_BYTES // size if is_ragged(stage) else 1
    return Tiling(
        pixels,
        band,
        block,
        ceil_divide(results, pixels),
        ceil_divide(height.span.windows, band),
        width.slack * (pixels > 1),
        runs,
        run_pixels,
        (run_pixels if runs > 1 else width.dilation) * inner,
        slots,
        shares,
        separable,
        period,
        entries,
        in_chunks(np.empty(width.taps), shift_for(stage) and CHUNK).size * entries,
        *_ahead(stage, pixels),
        pitch,
        rings * slots * pitch,
        rows * pitch,
        *floats,
        *integers,
    )


def fuses(stage: Stage) -> bool:
    """Tell whether the axes of a stage are done sooner together than apart."""
    stage = turned(stage)
    fits = tiling_of(stage).floats * stage.formula.work.itemsize <= 4 * SCRATCH_BYTES
    return fits and stage.filters[0].reads <= MOST_FUSED_LAYERS
