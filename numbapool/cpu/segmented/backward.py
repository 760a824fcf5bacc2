"""The CPU's backward segmented kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, cast

import numpy as np

from numbapool._formulas.base import Gradient
from numbapool._geometry.grid import Spot
from numbapool._jit.lanes import Lanes
from numbapool._kernels.segmented.borders import in_range, windows_near, with_copies
from numbapool._kernels.segmented.frame import Job, SegmentVariant
from numbapool.cpu.runtime.instructions import inliner_for
from numbapool.cpu.runtime.memory import peek
from numbapool.cpu.segmented.forward import band_steps, between, load_planes, place_in, wide


def spread_kernel(variant: SegmentVariant) -> Callable[..., None]:
    """Return the function that computes the gradient of one band of cells."""
    gradient, layout, dtypes = cast(Gradient, variant.formula), variant.layout, variant.dtypes
    inline, (open_stack, store_item) = inliner_for(layout.per_register), band_steps(variant)
    uneven = not gradient.even

    def read(job: Job, name: str, shape: Any, spot: Any, repeated: bool) -> list[Lanes]:
        """Load lanes from each plane of an array, or one pixel, `repeated` for all columns."""
        array, dtype = getattr(job.arrays, name), getattr(dtypes, name)
        _, start, pitch = place = place_in(job.frame, shape, spot)
        if dtype is None:
            return [None] * variant.planes
        if repeated and layout.channels == 1:
            return [peek(array, dtype, start + plane * pitch) for plane in range(variant.planes)]
        planes = load_planes(variant, array, dtype, job.frame.broadcast * (name == "x"), place)
        channels = np.arange(layout.lanes) % layout.channels
        return [one[channels] for one in planes] if repeated else planes

    @inline
    def no_totals() -> tuple[Lanes, ...]:
        return (np.zeros(layout.lanes, gradient.work),) * variant.planes

    @inline
    def start_item(job: Job, item: Lanes) -> tuple[Spot, Any, Any, Lanes]:
        """Return an item's spot, its windows along the depth and the width, and its rows."""
        _, height, width = job.frame.axes
        spot, rows = variant.spot(job.frame, item.astype(variant.index)), np.int64(1)
        if layout.rows > 1:
            rows = np.minimum(height.cells - spot.row, layout.rows).astype(np.int64)
            column = np.minimum(spot.column, width.cells - layout.abreast)
            channel = np.minimum(spot.channel, job.frame.inner - layout.channels)
            spot = spot._replace(column=column, channel=channel)
        columns = windows_near(variant, job, 2, spot.column, layout.abreast)
        return spot, wide(windows_near(variant, job, 0, spot.layer)), wide(columns), rows

    @inline
    def start_row(job: Job, top: Spot, row: Lanes) -> tuple[Spot, Any, Lanes, Any]:
        """Return a row's spot, its windows along the height, whether it has copies, and cells."""
        spot, copied = top._replace(row=top.row + row.astype(variant.index)), np.False_
        cells = tuple(read(job, "x", job.frame.cell_shape, spot, False))
        if 1 in variant.bordered_axes:
            first, stop = job.frame.borders[1].laps_with(spot.row, 1)
            copied = stop - first > 1
        return spot, wide(windows_near(variant, job, 1, spot.row)), copied, cells

    @inline
    def add_window(job: Job, spot: Spot, numbers: Any, xs: Any, totals: Any) -> tuple[Lanes, ...]:
        window = in_range(variant, job, numbers)
        windows = job.frame.windows(window)
        cells = spot.layer, spot.row, spot.column + layout.columns
        first = -windows[2][0].before - spot.column
        inside = between(layout, first, first + windows[2][0].taps)
        there = job.frame.window_shape, (spot.plane, *window, spot.channel), layout.in_row
        planes = zip(read(job, "grad", *there), read(job, "saved", *there), xs, strict=True)
        shares = [variant.share(job, windows, cells, *plane) for plane in planes]
        if variant.bordered_axes:
            inside, shares = with_copies(variant, job, windows, cells, shares)
        pairs = zip(totals, shares, strict=True)
        return tuple(total + np.where(inside, share, 0) for total, share in pairs)

    @inline
    def end_row(job: Job, spot: Spot, xs: Any, totals: Any) -> None:
        results = [[gradient.finish(*plane)] for plane in zip(totals, xs, strict=True)]
        store_item(job, [job.arrays.dx], spot, results)

    def spread_windows(packet: Any, band: int, first: int, last: int) -> None:
        """Gather for some lanes of cells from the windows that reach them, in a few planes.

        Then go down a row. If shares are even, a row in the same windows has the same totals,
        unless either has copies.
        """
        while first < last:
            job, end = open_stack(packet, first, last)
            for item in range(first, end):
                top, layers, columns, height = start_item(job, item)
                totals, gathered = no_totals(), (0, 0)
                for down in range(height):
                    spot, rows, copied, xs = start_row(job, top, down)
                    if uneven or copied or rows != gathered:
                        totals, gathered = no_totals(), (-1, -1) if copied else rows
                        for layer in range(layers[0], layers[1]):
                            for row in range(rows[0], rows[1]):
                                for column in range(columns[0], columns[1]):
                                    totals = add_window(job, spot, (layer, row, column), xs, totals)
                    end_row(job, spot, xs, totals)
            first = end

    return spread_windows
