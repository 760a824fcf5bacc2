"""Memory order, and the reduction of any array and window to a `Grid`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from itertools import accumulate, groupby
from typing import TypeAlias

import numpy as np

from numbapool._geometry.border import Border, no_border
from numbapool._geometry.grid import SHARED, Axis, Channel, Grid, idle_axis
from numbapool._geometry.labels import Labelling
from numbapool._geometry.window import Span, Window

#: An array's axes, from the slowest in memory to the fastest.
Order: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]
#: The axes of an array that each axis of a kernel stands for.
Places: TypeAlias = tuple[Order, ...]

_LONE = Span(1, 1)


@lru_cache(maxsize=1024)
def dense_strides(shape: Shape, order: Order, size: int) -> Shape:
    """Return the strides of an array without gaps, whose elements have `size`."""
    strides = [0] * len(shape)
    for axis in reversed(order):
        strides[axis] = size
        size *= max(shape[axis], 1)
    return tuple(strides)


@lru_cache(maxsize=1024)
def is_dense(shape: Shape, strides: Shape, order: Order, size: int) -> bool:
    """Tell whether an array has this order and no gaps. An axis of length 1 may have any stride."""
    wanted = dense_strides(shape, order, size)
    return all(length == 1 or a == b for length, a, b in zip(shape, strides, wanted, strict=True))


@lru_cache(maxsize=1024)
def overlaps_itself(shape: Shape, strides: Shape, size: int) -> bool:
    """Tell whether two elements of an array share a byte."""
    steps = sorted((abs(step), n) for step, n in zip(strides, shape, strict=True) if n > 1)
    spans = list(accumulate((step * (n - 1) for step, n in steps), initial=size))
    if 0 in shape or all(step >= span for (step, _), span in zip(steps, spans, strict=False)):
        return False  # Each axis steps over all of the faster ones, as in any slice.
    if spans[-1] < size * math.prod(shape) or steps[0][0] < size:
        return True
    starts = reduce(np.add.outer, [step * np.arange(n) for step, n in steps])
    return bool((np.diff(np.sort(starts, None)) < size).any())


@lru_cache(maxsize=1024)
def memory_order(shape: Shape, strides: Shape, size: int) -> Order:
    """Return an array's order. Broadcast axes, which have none, keep their places."""
    order = tuple(range(len(shape)))
    # An axis of length 1 could go anywhere, which matters once it is made longer.
    for usual in order, order[::-1]:
        if is_dense(shape, strides, usual, size):
            return usual
    moving = iter(
        sorted((axis for axis in order if strides[axis]), key=lambda axis: -abs(strides[axis]))
    )
    return tuple(next(moving) if strides[axis] else axis for axis in order)


def places_of(window: Window, order: Order, channel_axis: int | None = None) -> Places:
    """List the axes in the outer place, in three or more middle ones, and in the inner one.

    Neighbours that pooling leaves alone share a place. An axis along which
    weights vary is never in the width.
    """
    kinds = tuple(None if span == _LONE else span.active for span in window.spans)
    return _places(kinds, order, channel_axis)


@lru_cache(maxsize=1024)
def _places(kinds: tuple[bool | None, ...], order: Order, channel_axis: int | None) -> Places:
    """Each axis is active or not, or None if it has one cell and is left alone."""
    places: list[Order] = []
    present = [axis for axis in order if kinds[axis] is not None]
    for active, group in groupby(present, kinds.__getitem__):
        axes = tuple(group)
        places += [(axis,) for axis in axes] if active else [axes]
    if len(places) == 1 and channel_axis in present:  # The window is a single tap.
        at = present.index(channel_axis)
        return (), (), (), tuple(present[:at]), tuple(present[at:])
    inner = places.pop() if len(places) > 1 and not kinds[places[-1][0]] else ()
    # With one pooled axis, the planes serve as rows, which kernels take several at a time.
    outer = places.pop(0) if len(places) > 2 and not kinds[places[0][0]] else ()
    return outer, *[()] * (3 - len(places)), *places, inner


def lengths_in(shape: Shape, places: Places) -> list[int]:
    """Return the length of each place."""
    lengths = [1] * len(places)
    for at, axes in enumerate(places):
        for axis in axes:
            lengths[at] *= shape[axis]
    return lengths


@lru_cache(maxsize=1024)
def working_order(window: Window, order: Order) -> Order:
    """Return `order` if a kernel can work in it, or else one with the active axes together."""
    if len(places_of(window, order)) == 5:
        return order
    return tuple(sorted(order, key=lambda axis: window.spans[axis].active))


@lru_cache(maxsize=1024)
def joined_order(shape: Shape, axes: tuple[int, ...], order: Order) -> Order:
    """Return `order` if some axes follow each other in it as given, or else one where they do."""
    present = [axis for axis in order if shape[axis] > 1 or axis in axes]
    first = min(map(present.index, axes))
    if tuple(present[first : first + len(axes)]) == axes:
        return order
    return *(axis for axis in order if axis not in axes), *axes


def innermost_order(shape: Shape, axes: tuple[int, ...], order: Order) -> Order:
    """Return `order` if some axes are its fastest, as given, or else one where they are."""
    moved = (*(axis for axis in order if axis not in axes), *axes)
    old, new = ([axis for axis in one if shape[axis] > 1] for one in (order, moved))
    return order if old == new else moved


@lru_cache(maxsize=1024)
def _axis(span: Span, count_padding: bool, weights: tuple[int, int]) -> Axis:
    common = math.gcd(span.stride, span.dilation)
    counted_from, counted_to = span.counted(count_padding)
    return Axis(
        cells=span.cells,
        windows=span.windows,
        taps=span.taps,
        stride=span.stride,
        dilation=span.dilation,
        before=span.before,
        overhangs=int(not span._replace(mode="ignore").always_full(False)),
        counted_from=counted_from,
        counted_to=counted_to,
        tap_weight=weights[0],
        cell_weight=weights[1],
        common=common,
        inverse=pow(span.dilation // common, -1, span.stride // common),
    )


def grid_of(
    window: Window, places: Places, count_padding: bool, labelling: Labelling | None
) -> Grid:
    """Describe a window to a kernel, for dense arrays with their axes in five places."""

    def middle(axes: Order, length: int) -> Axis:
        if not (axes and window.spans[axes[0]].active):
            return idle_axis(length)
        weights = labelling.weights(axes[0]) if labelling else (0, 0)
        return _axis(window.spans[axes[0]], count_padding, weights)

    outer, *lengths, inner = lengths_in(window.shape, places)
    depth, height, width = map(middle, places[1:4], lengths)
    return Grid(outer, depth, height, width, inner)


def borders_of(window: Window, places: Places, grid: Grid) -> tuple[Border, ...]:
    """Describe the borders of depth, height and width, unless no padding is data."""
    if not window.bordered:
        return ()
    return tuple(
        Border.of(window.spans[axes[0]]) if len(axes) == 1 else no_border(axis.cells)
        for axis, axes in grid.along(places[1:4])
    )


def extended_grid(grid: Grid, borders: Sequence[Border]) -> Grid:
    """Return the grid whose cells include the borders."""
    if not borders:
        return grid
    depth, height, width = map(Border.extended, borders, grid.axes)
    return Grid(grid.outer, depth, height, width, grid.inner)


def channel_of(window: Window, places: Places, axis: int | None) -> Channel:
    """Tell a kernel where one unpooled axis is."""
    for place, axes in enumerate(places):
        if axis in axes:
            later = axes[axes.index(axis) + 1 :]
            return Channel(place, math.prod(window.shape[one] for one in later), window.shape[axis])
    return SHARED
