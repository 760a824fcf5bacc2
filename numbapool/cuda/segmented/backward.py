"""The GPU's backward segmented kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import numpy as np
from numba import cuda

from numbapool._formulas.base import Gradient
from numbapool._geometry.grid import Spot, offset_of
from numbapool._jit.lanes import Lanes
from numbapool._kernels.broadcast import element_of
from numbapool._kernels.segmented.borders import in_range, windows_near, with_copies
from numbapool._kernels.segmented.frame import Job, SegmentVariant
from numbapool._kernels.trees import bind, refill
from numbapool.cuda.runtime.driver import Capability
from numbapool.cuda.runtime.instructions import inliner_for
from numbapool.cuda.runtime.memory import gather, scatter


class Line(NamedTuple):
    """The cells that a thread has in each of its planes."""

    #: The height or the width, as 1 or 2.
    axis: int
    length: int
    #: The distance between the cells. So many threads share an item.
    gap: int


def spread_kernel(variant: SegmentVariant, capability: Capability) -> Callable[..., None]:
    """Return the kernel that computes the gradient of every cell."""
    gradient, dtypes, index = cast(Gradient, variant.formula), variant.dtypes, variant.index
    inline, line = inliner_for(capability), variant.layout
    plane_of, place_of = np.divmod(
        np.arange(variant.planes * line.length, dtype=index), line.length
    )

    def cells_at(spot: Spot) -> list[Lanes]:
        """Return each lane's layer, row and column."""
        cells = list(spot[1:4])
        if line.length > 1:
            cells[line.axis] = cells[line.axis] + place_of * line.gap
        return cells

    def own_cells(job: Job, spot: Spot) -> tuple[Lanes, Lanes]:
        """Return the flat position of each lane, and whether it exists."""
        shape, cells = job.frame.cell_shape, cells_at(spot)
        planes = spot.plane + plane_of * job.frame.apart.divisor
        exists = cells[line.axis] < shape[1 + line.axis] if line.length > 1 else np.True_
        return offset_of(shape, (planes, *cells, spot.channel)), exists

    @inline
    def open_job(addresses: Any, parameter: Lanes, numbers: Any) -> Job:
        frame = bind(variant.baked, numbers, index)
        return Job(refill(dtypes, iter(addresses)), parameter, frame, None)

    @inline
    def start_item(job: Job, thread: Lanes) -> tuple[Spot, Any, Lanes, Lanes]:
        """Return a thread's spot, its windows along each axis, its cells, and totals of 0."""
        item, aside = thread.astype(index), 0
        if line.gap > 1:  # Neighbouring threads have neighbouring channels, and then columns.
            pixel, channel = job.frame.counts[-1].divide(item)
            item, aside = pixel // line.gap * job.frame.inner + channel, pixel % line.gap
        spot = variant.spot(job.frame, item)
        spot = spot._replace(column=spot.column + aside)
        reach = (line.length - 1) * line.gap + 1
        ranges = tuple(
            windows_near(variant, job, at, spot[1 + at], reach if at == line.axis else 1)
            for at in range(3)
        )
        places, exists = own_cells(job, spot)
        places = element_of(job.frame.broadcast, places)
        x = None if dtypes.x is None else gather(job.arrays.x, dtypes.x, places, exists)
        return spot, ranges, x, np.zeros(len(plane_of), gradient.work)

    @inline
    def add_window(job: Job, spot: Spot, window: Any, x: Lanes, total: Lanes) -> Lanes:
        window, cells = in_range(variant, job, window), cells_at(spot)
        planes = spot.plane + np.arange(variant.planes, dtype=index) * job.frame.apart.divisor
        places = offset_of(job.frame.window_shape, (planes, *window, spot.channel))
        grad, saved = (
            None if dtype is None else gather(array, dtype, places)[plane_of]
            for array, dtype in zip(job.arrays[:2], dtypes[:2], strict=True)
        )
        windows = job.frame.windows(window)
        share = variant.share(job, windows, cells, grad, saved, x)
        if variant.bordered_axes:
            shown, (share,) = with_copies(variant, job, windows, cells, [share])
            return np.where(shown, total + share, total)
        if line.length == 1:
            return total + share
        axis = windows[line.axis][0]
        tap = cells[line.axis] + axis.before
        return np.where((tap >= 0) & (tap < axis.taps), total + share, total)

    @inline
    def end_item(job: Job, spot: Spot, x: Lanes, total: Lanes) -> None:
        places, exists = own_cells(job, spot)
        scatter(job.arrays.dx, places, gradient.finish(total, x), exists)

    def spread_windows(addresses: Any, threads: int, parameter: float, numbers: Any) -> None:
        """Gather for a few cells, which share their index arithmetic, from their windows."""
        job = open_job(addresses, parameter, numbers)
        thread = cuda.grid(1)
        while thread < threads:
            spot, (layers, rows, columns), x, total = start_item(job, thread)
            for layer in range(layers[0], layers[1]):
                for row in range(rows[0], rows[1]):
                    for column in range(columns[0], columns[1]):
                        total = add_window(job, spot, (layer, row, column), x, total)
            end_item(job, spot, x, total)
            thread += cuda.gridsize(1)

    return spread_windows
