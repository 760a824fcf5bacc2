"""The gradient for weights on the CPU."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Launch, host_array
from numbapool._base.dtypes import DType
from numbapool._geometry.grid import UNKNOWN_CHANNEL, Channel, Grid, Spot, position_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels import histogram
from numbapool._kernels.histogram import SUMS, HistogramTask
from numbapool._kernels.trees import bind, leaves
from numbapool._kernels.walk.variant import GENERAL
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import inliner_for, part_of_kernel
from numbapool.cpu.runtime.memory import peek, poke
from numbapool.cpu.runtime.pacing import Workload

_MOST_CHUNKS = 64
_BLANK = GENERAL, UNKNOWN_CHANNEL, None


class _Job(NamedTuple):
    grad: Any
    labels: Any
    sums: Any
    grid: Grid
    channel: Channel
    #: The pixels in a chunk. A pixel is a window's position with all its channels.
    chunk: Lanes


def histogram_kernel(dtypes: tuple[DType, DType]) -> Callable[..., None]:
    """Return the function that fills some chunks' buckets, given the types of grad and labels."""
    grad, labels = dtypes
    inline = inliner_for(1)

    @inline
    def open_job(packet: Any) -> _Job:
        (grads, offsets, sums), _, numbers = driver.unpack(packet, 3, len(leaves(_BLANK)))
        return _Job(grads, offsets, sums, *bind(_BLANK, numbers, np.dtype(np.int64)))

    @inline
    def start_row(job: _Job, chunk: Lanes, pixel: Lanes) -> tuple[Spot, Lanes, Lanes]:
        """Return a pixel's spot, the pixels left in its row or chunk, and its first bucket."""
        grid, shape = job.grid, job.grid.window_shape
        spot = Spot(*position_of((*shape[:4], 1), pixel))
        left = np.minimum(shape[3] - spot.column, (chunk + 1) * job.chunk - pixel)
        first_bucket = (chunk * job.channel.length + job.channel.at(spot)) * histogram.taps_of(grid)
        return spot, np.where(spot.plane < grid.outer, left, 0), first_bucket

    @inline
    def whole_at(job: _Job, spot: Spot, step: Lanes) -> Lanes:
        return histogram.is_whole(job.grid, (spot.layer, spot.row, spot.column + step))

    @inline
    def read_offset(job: _Job, window: Lanes) -> Lanes:
        return histogram.checked_offset(job.grid, peek(job.labels, labels.stored, window))

    @inline
    def on_a_cell(job: _Job, spot: Spot, step: Lanes, offset: Lanes) -> Lanes:
        return histogram.names_a_cell(job.grid, (spot.layer, spot.row, spot.column + step), offset)

    @inline
    def add(job: _Job, window: Lanes, bucket: Lanes) -> None:
        value = grad.decode(peek(job.grad, grad.stored, window)).astype(SUMS)
        poke(job.sums, bucket, peek(job.sums, SUMS, bucket) + value)

    @part_of_kernel
    def add_pixel(job: _Job, spot: Spot, step: int, pixel: int, first_bucket: int) -> None:
        grid, channel, whole = job.grid, job.channel, whole_at(job, spot, step)
        taps = grid.depth.taps * grid.height.taps * grid.width.taps
        # Counted and not divided out: the channel changes after every `pitch` inner elements.
        number, left = 0, channel.pitch
        for window in range(pixel * grid.inner, (pixel + 1) * grid.inner):
            offset = read_offset(job, window)
            if offset >= 0 and (whole or on_a_cell(job, spot, step, offset)):
                add(job, window, first_bucket + number * taps + offset)
            left -= 1
            if channel.place == 4 and left == 0:
                number, left = (number + 1 if number + 1 < channel.length else 0), channel.pitch

    def fill_buckets(packet: Any, band: int, first: int, last: int) -> None:
        """Go through each chunk's windows in memory order."""
        job = open_job(packet)
        for chunk in range(first, last):
            pixel, count = chunk * job.chunk, 1
            while count > 0:
                spot, count, first_bucket = start_row(job, chunk, pixel)
                for step in range(count):
                    add_pixel(job, spot, step, pixel + step, first_bucket)
                pixel += count

    return fill_buckets


def prepare(task: HistogramTask, device: object) -> tuple[int, Launch]:
    """Return the partial sums to allocate, and a launch on grad, labels, those and buckets."""
    pixels, buckets, dtype = task.windows // task.grid.inner, task.buckets, task.grad
    chunks = min(pixels, task.chunks(_MOST_CHUNKS))
    extents = [(task.windows, one.stored) for one in (dtype, task.labels)]
    work, numbers = Workload(chunks, 8 * task.windows), [*task.numbers, -(-pixels // chunks)]
    extents.append((chunks * buckets, SUMS))
    run = driver.launcher(histogram_kernel, (dtype, task.labels), work, 0.0, numbers, extents)

    @np.errstate(all="ignore")
    def launch(addresses: Sequence[int], stream: object) -> None:
        sums = host_array(addresses[2], chunks * buckets, SUMS).reshape(chunks, buckets)
        sums[:] = 0
        run(addresses[:3], stream)
        host_array(addresses[3], buckets, dtype.stored)[:] = dtype.encode(task.sign * sums.sum(0))

    return chunks * buckets, launch
