"""Turns offsets into indices or back on a GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numba import cuda

from numbapool._arrays.operand import Launch
from numbapool._jit.lanes import Lanes
from numbapool._kernels.relabel import Frame, RelabelTask, RelabelVariant, Search
from numbapool._kernels.trees import bind, leaves
from numbapool.cuda.runtime import driver
from numbapool.cuda.runtime.instructions import inliner_for
from numbapool.cuda.runtime.memory import gather, scatter
from numbapool.cuda.runtime.sweep import strip_of, strips_in


def relabel_kernel(variant: RelabelVariant, capability: driver.Capability) -> Callable[..., None]:
    """Return the kernel that relabels every window."""
    inline, searches = inliner_for(capability), not variant.to_indices
    try_taps = inline(variant.try_taps)

    @inline
    def start(arrays: Any, numbers: Any, item: Lanes) -> tuple[Frame, Lanes, Search]:
        frame = bind(variant.baked, numbers, variant.dtype)
        places = strip_of(item.astype(variant.dtype))
        labels = gather(arrays[0], variant.source.stored, places, places < frame.windows)
        return frame, places, variant.start(frame, places, labels)

    @inline
    def finish(arrays: Any, frame: Frame, places: Lanes, search: Search) -> None:
        scatter(arrays[1], places, variant.finish(frame, search), places < frame.windows)

    def relabel(arrays: Any, items: int, parameter: float, numbers: Any) -> None:
        """Stride over strips of windows with the whole grid."""
        item = cuda.grid(1)
        while item < items:
            frame, places, search = start(arrays, numbers, item)
            for step in range(frame.tries if searches else 0):
                search = try_taps(frame, search, step)
            finish(arrays, frame, places, search)
            item += cuda.gridsize(1)

    return relabel


def prepare(task: RelabelTask, device: int) -> Launch:
    """Return a function that relabels the array at one address into that at another."""
    source, frame = driver.Source(relabel_kernel, task.variant, task.variant.dtype), task.frame
    items = strips_in(frame.windows)
    return driver.launcher(source, device, items, 0.0, leaves(frame), task.extents)
