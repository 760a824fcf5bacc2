"""Turns offsets into indices or back on the CPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from numbapool._arrays.operand import Launch
from numbapool._geometry.grid import ceil_divide
from numbapool._jit.lanes import Lanes
from numbapool._kernels.relabel import Frame, RelabelTask, RelabelVariant, Search
from numbapool._kernels.trees import bind, leaves
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import REGISTER_BYTES, inliner_for
from numbapool.cpu.runtime.memory import load, store
from numbapool.cpu.runtime.pacing import Workload

_LANES = REGISTER_BYTES // 4


def relabel_kernel(variant: RelabelVariant) -> Callable[..., None]:
    """Return the function that relabels one band of windows."""
    inline, searches = inliner_for(_LANES), not variant.to_indices
    try_taps = inline(variant.try_taps)

    @inline
    def open_job(packet: Any) -> tuple[Any, Frame]:
        arrays, _, numbers = driver.unpack(packet, 2, len(leaves(variant.baked)))
        return tuple(arrays), bind(variant.baked, numbers, variant.dtype)

    @inline
    def start(arrays: Any, frame: Frame, tile: Lanes) -> Search:
        size, first = frame.windows.astype(np.int64), tile * _LANES
        places = first.astype(variant.dtype) + np.arange(_LANES, dtype=variant.dtype)
        return variant.start(
            frame, places, load(arrays[0], variant.source.stored, size, first, _LANES)
        )

    @inline
    def finish(arrays: Any, frame: Frame, tile: Lanes, search: Search) -> None:
        size = frame.windows.astype(np.int64)
        store(arrays[1], size, tile * _LANES, variant.finish(frame, search))

    def relabel(packet: Any, band: int, first: int, last: int) -> None:
        """Compute one register at a time."""
        arrays, frame = open_job(packet)
        for tile in range(first, last):
            search = start(arrays, frame, tile)
            for step in range(frame.tries if searches else 0):
                search = try_taps(frame, search, step)
            finish(arrays, frame, tile, search)

    return relabel


def prepare(task: RelabelTask, device: object) -> Launch:
    """Return a function that relabels the array at one address into that at another."""
    frame = task.frame
    work = Workload(ceil_divide(frame.windows, _LANES), 8 * frame.windows * (1 + frame.tries))
    return driver.launcher(relabel_kernel, task.variant, work, 0.0, leaves(frame), task.extents)
