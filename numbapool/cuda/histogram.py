"""The gradient for weights on a GPU. Each thread has its own buckets, and needs no atomics."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from numbapool._arrays.operand import Launch
from numbapool._base.dtypes import FLOAT64, DType
from numbapool._geometry.grid import Grid, position_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels import histogram
from numbapool._kernels.histogram import SUMS, HistogramTask
from numbapool._kernels.task import index_dtype
from numbapool._kernels.trees import bind, leaves
from numbapool._kernels.walk.variant import GENERAL
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.instructions import inliner_for
from numbapool.cuda.runtime.memory import gather, scatter

_MOST_THREADS = 2**17
#: The windows whose loads a thread has in flight.
_LANES = 4
#: The partial sums that one thread adds up.
_FAN_IN = 64


class _Deal(NamedTuple):
    """How windows are dealt out. Each chunk has a thread for each channel."""

    channels: Lanes
    #: The consecutive windows in memory that have one channel, and all the windows that have it.
    run: Lanes
    windows: Lanes
    chunks: Lanes
    #: Neighbouring threads take this many chunks of one channel, to read neighbouring windows.
    abreast: Lanes


_BLANK = GENERAL, _Deal(None, None, None, None, None)


class _Share(NamedTuple):
    """One thread's work."""

    arrays: Any
    grid: Grid
    deal: _Deal
    channel: Lanes
    first_bucket: Lanes


class Kind(NamedTuple):
    """What tells one histogram kernel from another."""

    grad: DType
    labels: DType
    index: np.dtype[Any]  # type: ignore[assignment]


def histogram_kernel(kind: Kind, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that fills the buckets of every chunk."""
    inline = inliner_for(capability)

    @inline
    def open_share(arrays: Any, numbers: Any, thread: Lanes) -> tuple[_Share, Lanes, Lanes]:
        """Return a thread's work, its number of buckets, and its first window."""
        grid, deal = bind(_BLANK, numbers, kind.index)
        group, channel, member = position_of(
            (0, deal.channels, deal.abreast), thread.astype(kind.index)
        )
        chunk, taps = group * deal.abreast + member, histogram.taps_of(grid)
        first_bucket = (chunk * deal.channels + channel) * taps
        return _Share(arrays, grid, deal, channel, first_bucket), taps, chunk

    @inline
    def clear(share: _Share, tap: Lanes) -> None:
        scatter(share.arrays[2], share.first_bucket + tap, SUMS.type(0))

    @inline
    def read_windows(share: _Share, first: Lanes) -> tuple[tuple[Lanes, Lanes, Lanes], ...]:
        """Return the place, the gradient and the offset of each of a thread's next few windows."""
        deal, windows = share.deal, []
        for lane in range(_LANES):
            number = first.astype(kind.index) + lane * deal.chunks
            exists, runs = number < deal.windows, number // deal.run
            place = number + (runs * (deal.channels - 1) + share.channel) * deal.run
            grad = kind.grad.decode(gather(share.arrays[0], kind.grad.stored, place, exists))
            offset = histogram.checked_offset(
                share.grid, gather(share.arrays[1], kind.labels.stored, place, exists)
            )
            windows.append((place, grad.astype(SUMS), np.where(exists, offset, -1)))
        return tuple(windows)

    @inline
    def locate(share: _Share, place: Lanes) -> tuple[Any, Lanes]:
        window = position_of(share.grid.window_shape, place)[1:4]
        return window, histogram.is_whole(share.grid, window)

    @inline
    def on_a_cell(share: _Share, window: Any, offset: Lanes) -> Lanes:
        return histogram.names_a_cell(share.grid, window, offset)

    @inline
    def add(share: _Share, offset: Lanes, grad: Lanes) -> None:
        sums, place = share.arrays[2], share.first_bucket + offset
        scatter(sums, place, gather(sums, SUMS, place, changes=True) + grad)

    def fill_buckets(arrays: Any, threads: int, parameter: float, numbers: Any) -> None:
        """Add every so many of one channel's windows to a thread's own buckets."""
        thread = cuda.grid(1)
        while thread < threads:
            share, taps, first = open_share(arrays, numbers, thread)
            for tap in range(taps):
                clear(share, tap)
            while first < share.deal.windows:
                for place, grad, offset in read_windows(share, first):
                    if offset >= 0:
                        window, whole = locate(share, place)
                        if whole or on_a_cell(share, window, offset):
                            add(share, offset, grad)
                first += _LANES * share.deal.chunks
            thread += cuda.gridsize(1)

    return fill_buckets


def merge_kernel(result: DType, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that adds up the buckets of some chunks, times the parameter."""
    inline = inliner_for(capability)

    @inline
    def add_chunks(arrays: Any, numbers: Any, sums: Lanes, item: Lanes, first: Lanes) -> Lanes:
        places = item + sums * (first + np.arange(8))
        parts = gather(arrays[0], SUMS, places, places < numbers[0], changes=True)
        return sum(parts[lane] for lane in range(8))

    @inline
    def store(arrays: Any, item: Lanes, total: Lanes) -> None:
        scatter(arrays[1], item, result.encode(total))

    def merge(arrays: Any, sums: int, parameter: float, numbers: Any) -> None:
        """Add up values that are `sums` apart. The totals may replace the first of them."""
        item = cuda.grid(1)
        while item < sums:
            total = 0.0
            for first in range(0, _FAN_IN, 8):
                total += add_chunks(arrays, numbers, sums, item, first)
            store(arrays, item, total * parameter)
            item += cuda.gridsize(1)

    return merge


def _deal(task: HistogramTask) -> _Deal:
    place, pitch, channels = task.channel
    windows = task.windows // channels
    run = windows if channels == 1 else pitch * math.prod(task.grid.window_shape[place + 1 :])
    chunks = task.chunks(max(1, _MOST_THREADS // channels))
    abreast = min(run, chunks, driver.WARP)
    return _Deal(channels, run, windows, chunks // abreast * abreast, abreast)


def prepare(task: HistogramTask, device: int) -> tuple[int, Launch]:
    """Return the partial sums to allocate, and a launch on grad, labels, those and buckets."""
    deal, buckets = _deal(task), task.buckets
    extents = [(task.windows, one.stored) for one in (task.grad, task.labels)]
    partial = deal.chunks * buckets, SUMS
    threads, numbers = deal.chunks * deal.channels, leaves((task.grid, deal))
    reaches = (
        axis.before + axis.windows * axis.stride + axis.taps * axis.dilation
        for axis in task.grid.axes
    )
    index = index_dtype(task.windows * (1 + _LANES), buckets, *reaches, *task.numbers)
    source = driver.Source(histogram_kernel, Kind(task.grad, task.labels, index), index)
    fill = driver.launcher(source, device, threads, 0.0, numbers, [*extents, partial])

    def merging(result: DType, values: int, sums: int, sign: float) -> Launch:
        source = driver.Source(merge_kernel, result, np.dtype(np.int64))
        return driver.launcher(
            source, device, sums, sign, [values], [partial, (sums, result.stored)]
        )

    chunks, merges = deal.chunks, []
    while chunks > _FAN_IN:
        values, chunks = chunks * buckets, -(-chunks // _FAN_IN)
        merges.append(merging(FLOAT64, values, chunks * buckets, 1.0))
    finish = merging(task.grad, chunks * buckets, buckets, task.sign)

    def launch(addresses: Sequence[int], stream: int) -> None:
        fill(addresses[:3], stream)
        for merge in merges:
            merge([addresses[2]] * 2, stream)
        finish(addresses[2:], stream)

    return partial[0], launch
