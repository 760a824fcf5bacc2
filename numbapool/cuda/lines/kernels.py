"""The two kernels: one whose threads work alone, and one that fuses the width through a block."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from numbapool._formulas.base import State
from numbapool._formulas.linear import add_term
from numbapool._jit.lanes import Lanes, constant
from numbapool._kernels.divider import split_up
from numbapool.cuda.lines.columns import Column, column_adder, column_at
from numbapool.cuda.lines.job import Band, Variant
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import inliner_for
from numbapool.cuda.runtime.memory import WIDEST_ACCESS, Access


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
        if variant.by_channel:
            first = job.result_at(band, pixel, channel)
            weights = weights + job.frame.channel_start(first[0] if variant.chunk else first)
        return band, (pixel, channel, start, phase, weights), (depth.taps, height.taps, width.taps)

    @inline
    def find(arrays: Any, numbers: Any, band: Band, own: Any, layer: Lanes, tap: Lanes) -> Column:
        job, layer, tap = variant.open(arrays, numbers), layer.astype(index), tap.astype(index)
        (_, depth, height, width, *_), (_, channel, start, phase, weights) = job.frame, own
        column = column_at(job, band, layer, start + tap * width.dilation, channel)
        along = phase * width.taps + tap
        if variant.dense:
            along += (band.layer_phase * depth.taps + layer) * (width.phases.divisor * width.taps)
            return column._replace(weights=weights + along * (height.phases.divisor * height.taps))
        weight = job.entry(width.weights + along)
        return column._replace(factor=column.factor * weight, counts=column.counts & (weight != 0))

    @inline
    def store(arrays: Any, numbers: Any, band: Band, own: Any, state: State) -> None:
        variant.open(arrays, numbers).store(band, own[0], own[1], state)

    def lines(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        for item in range(cuda.grid(1), items, cuda.gridsize(1)):
            band, own, taps = locate(arrays, numbers, item)
            state = empty()
            for layer in range(taps[0]):
                for tap in range(taps[2]):
                    column = find(arrays, numbers, band, own, layer, tap)
                    if column.counts:
                        state = add_column(arrays, numbers, band, column, taps[1], state)
            store(arrays, numbers, band, own, state)

    return lines


def shared_layout(rows: int, work: np.dtype[Any]) -> tuple[int, int]:
    """Return the elements of a group in shared memory, and the groups of a column.

    Those are odd, so that neighbouring threads use other banks.
    """
    group = min(rows, WIDEST_ACCESS // work.itemsize)
    return group, rows // group | 1


def fused_kernel(variant: Variant, capability: Capability) -> Callable[..., None]:
    """Return the kernel in which a block keeps a tile's column sums, and adds up along them."""
    inline, index, formula = inliner_for(capability), variant.index, variant.formula
    add_column, empty = column_adder(variant, inline), inline(constant(formula.empty(variant.rows)))
    group, pitch = shared_layout(variant.rows, formula.work)
    access, groups = Access(group, True), np.arange(variant.rows // group, dtype=np.int32)

    def places(at: Lanes) -> Lanes:
        return at.astype(np.int32) * pitch + groups

    @inline
    def locate(arrays: Any, numbers: Any, item: Lanes) -> tuple[Any, ...]:
        job = variant.open(arrays, numbers)
        (_, depth, height, width, inner, *_), tiling = job.frame, job.tiling
        *rows, strip, chunk = split_up(item.astype(index), tiling.counts)
        pixel, channels = strip * tiling.pixels, tiling.channels.divisor
        pixels, low = np.minimum(tiling.pixels, width.results - pixel), job.start(width, pixel)[0]
        reach = job.start(width, pixel + pixels - 1)[0] + (width.taps - 1) * width.dilation + 1
        # The last channels overlap those before them, if they are too few.
        tile = pixel, np.minimum(chunk * channels, inner - channels), low
        counts = (reach - low) * channels, pixels * channels, width.dilation * channels
        return job.band(*rows), tile, counts, (depth.taps, height.taps, width.taps)

    @inline
    def find(arrays: Any, numbers: Any, band: Band, tile: Any, layer: Lanes, at: Lanes) -> Column:
        job = variant.open(arrays, numbers)
        pixel, channel = job.tiling.channels.divide(at.astype(index))
        return column_at(job, band, layer.astype(index), tile[2] + pixel, tile[1] + channel)

    @inline
    def keep(arrays: Any, numbers: Any, at: Lanes, state: State) -> None:
        for array, part in zip(variant.open(arrays, numbers).shared, state, strict=True):
            access.poke(array, np.int32(0), places(at), part, np.True_)

    @inline
    def find_result(arrays: Any, numbers: Any, tile: Any, at: Lanes) -> tuple[Lanes, ...]:
        job = variant.open(arrays, numbers)
        width, (pixel, channel) = job.frame.width, job.tiling.channels.divide(at.astype(index))
        start, phase = job.start(width, tile[0] + pixel)
        first = (start - tile[2]) * job.tiling.channels.divisor + channel
        return tile[0] + pixel, tile[1] + channel, first, width.weights + phase * width.taps

    @inline
    def weight_at(arrays: Any, numbers: Any, entry: Lanes) -> Lanes:
        return variant.open(arrays, numbers).entry(entry)

    @inline
    def add(arrays: Any, numbers: Any, at: Lanes, weight: Lanes, state: State) -> State:
        shared = variant.open(arrays, numbers).shared
        term = [access.peek(array, formula.work, np.int32(0), places(at)) for array in shared]
        return add_term(state, weight, term)

    @inline
    def store(
        arrays: Any, numbers: Any, band: Band, pixel: Any, channel: Any, state: State
    ) -> None:
        variant.open(arrays, numbers).store(band, pixel, channel, state)

    def lines(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        for item in range(cuda.blockIdx.x, items, cuda.gridDim.x):
            band, tile, (columns, results, step), taps = locate(arrays, numbers, item)
            for at in range(cuda.threadIdx.x, columns, cuda.blockDim.x):
                state = empty()
                for layer in range(taps[0]):
                    column = find(arrays, numbers, band, tile, layer, at)
                    if column.counts:
                        state = add_column(arrays, numbers, band, column, taps[1], state)
                keep(arrays, numbers, at, state)
            cuda.syncthreads()
            for at in range(cuda.threadIdx.x, results, cuda.blockDim.x):
                pixel, channel, first, weights = find_result(arrays, numbers, tile, at)
                state = empty()
                for tap in range(taps[2]):
                    weight = weight_at(arrays, numbers, weights + tap)
                    if weight != 0:
                        state = add(arrays, numbers, first + tap * step, weight, state)
                store(arrays, numbers, band, pixel, channel, state)
            cuda.syncthreads()

    return lines
