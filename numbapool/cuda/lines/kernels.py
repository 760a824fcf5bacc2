"""The two kernels: one whose threads work alone, and one that fuses the width through a block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbapool._formulas.base import State
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.divider import split_up
from numbapool.cuda.lines.columns import Column, ask_ahead, column_adder, column_at
from numbapool.cuda.lines.job import Band, Variant
from numbapool.cuda.lines.rows import RUN, Shared, Tile, column_by_column, run_by_run
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import inliner_for


def direct_kernel(variant: Variant, capability: Capability) -> Callable[..., None]:
    """Return the kernel in which a thread goes through the columns under all of its taps."""
    inline, index = inliner_for(capability), variant.index
    add_column = column_adder(variant, inline)
    empty = inline(constant(variant.formula.empty(variant.rows)))

    @inline
    def locate(arrays: Any, numbers: Any, item: Lanes) -> tuple[Any, ...]:
        job = variant.open(arrays, numbers)
        *rows, pixel, channel = split_up(item.astype(index), job.tiling.counts)
        (_, depth, height, width, *_), band = job.frame, job.band(*rows)
        (start, phase), weights = job.start(width, pixel), height.weights
        ask_ahead(job, band, pixel, channel)
        if variant.dense and variant.baked[0].channels.divisor is None:
            first = job.result_at(band, pixel, channel)
            weights = weights + job.frame.channel_start(first[0] if variant.chunk else first)
        return band, (pixel, channel, start, phase, weights), (depth.taps, height.taps, width.taps)

    @inline
    def find(arrays: Any, numbers: Any, band: Band, own: Any, layer: Lanes, tap: Lanes) -> Column:
        job, layer, tap = variant.open(arrays, numbers), layer.astype(index), tap.astype(index)
        (_, depth, _, width, *_), (_, channel, start, phase, weights) = job.frame, own
        column = column_at(job, band, layer, start + tap * width.dilation, channel)
        along = phase * width.taps + tap
        if variant.dense:
            sheet = band.layer_phase * depth.taps + layer
            along = along + sheet * (width.phases.divisor * width.taps)
            return column._replace(weights=weights + along * job.tiling.column_entries)
        weight = job.entry(width.weights + along)
        return column._replace(factor=column.factor * weight, counts=column.counts & (weight != 0))

    @inline
    def store(arrays: Any, numbers: Any, band: Band, own: Any, state: State) -> None:
        variant.open(arrays, numbers).store(band, own[0], own[1], state)

    def lines(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        item = cuda.grid(1)
        while item < items:
            band, own, taps = locate(arrays, numbers, item)
            state = empty()
            for layer in range(taps[0]):
                for tap in range(taps[2]):
                    column = find(arrays, numbers, band, own, layer, tap)
                    if column.counts:
                        state = add_column(arrays, numbers, band, column, taps[1], state)
            store(arrays, numbers, band, own, state)
            item += cuda.gridsize(1)

    return lines


def fused_kernel(variant: Variant, capability: Capability) -> Callable[..., None]:
    """Return the kernel in which a block keeps a tile's column sums, and adds up along them."""
    inline, index, formula = inliner_for(capability), variant.index, variant.formula
    add_column, empty = column_adder(variant, inline), inline(constant(formula.empty(variant.rows)))
    shared, slides = Shared(formula.work, variant.rows), bool(variant.row_chunk)

    @inline
    def locate(arrays: Any, numbers: Any, item: Lanes) -> tuple[Any, ...]:
        job = variant.open(arrays, numbers)
        (_, depth, height, width, inner, *_), tiling = job.frame, job.tiling
        *rows, strip, chunk = split_up(item.astype(index), tiling.counts)
        pixel, channels = strip * tiling.pixels, tiling.channels.divisor
        pixels, low = np.minimum(tiling.pixels, width.results - pixel), job.start(width, pixel)[0]
        reach = job.start(width, pixel + pixels - 1)[0] + (width.taps - 1) * width.dilation + 1
        counts = reach - low, pixels, ceil_divide(pixels, RUN) * shared.groups
        # The last channels overlap those before them, if they are too few.
        channel = np.minimum(chunk * channels, inner - channels)
        tile = Tile(pixel, channel, low, *((one * channels).astype(np.int32) for one in counts))
        return job.band(*rows), tile, depth.taps, height.taps

    @inline
    def find(arrays: Any, numbers: Any, band: Band, tile: Tile, layer: Lanes, at: Lanes) -> Column:
        job = variant.open(arrays, numbers)
        pixel, channel = job.tiling.channels.divide(at.astype(index))
        ask_ahead(job, band, tile.pixel + pixel, tile.channel + channel)
        return column_at(job, band, layer.astype(index), tile.low + pixel, tile.channel + channel)

    @inline
    def keep(arrays: Any, numbers: Any, at: Lanes, state: State) -> None:
        shared.put(variant.open(arrays, numbers), shared.column(at), state)

    def kept(arrays: Any, numbers: Any, tile: Tile, at: Lanes) -> State:
        return shared.get(variant.open(arrays, numbers), shared.column(at))

    @inline
    def store(arrays: Any, numbers: Any, band: Band, tile: Tile, at: Lanes, state: State) -> None:
        job = variant.open(arrays, numbers)
        pixel, channel = job.tiling.channels.divide(at.astype(index))
        job.store(band, tile.pixel + pixel, tile.channel + channel, state)

    empty_run, add_run, keep_run = run_by_run(variant, inline)
    results_of = inline(kept) if slides else column_by_column(variant, inline)

    def lines(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        item, thread, threads = cuda.blockIdx.x, cuda.threadIdx.x, cuda.blockDim.x
        while item < items:
            band, tile, layers, taps = locate(arrays, numbers, item)
            at = np.int32(thread)
            while at < tile.columns:
                state = empty()
                for layer in range(layers):
                    column = find(arrays, numbers, band, tile, layer, at)
                    if column.counts:
                        state = add_column(arrays, numbers, band, column, taps, state)
                keep(arrays, numbers, at, state)
                at = np.int32(at + threads)
            cuda.syncthreads()
            if slides:
                # Runs replace only the sums that no later round reads.
                at = np.int32(thread)
                while at - thread < tile.runs:
                    run = empty_run()
                    if at < tile.runs:
                        run = add_run(arrays, numbers, at, run)
                    cuda.syncthreads()
                    if at < tile.runs:
                        keep_run(arrays, numbers, at, run)
                    at = np.int32(at + threads)
                cuda.syncthreads()
            at = np.int32(thread)
            while at < tile.results:
                store(arrays, numbers, band, tile, at, results_of(arrays, numbers, tile, at))
                at = np.int32(at + threads)
            item += cuda.gridDim.x
            if item < items:
                cuda.syncthreads()

    return lines
