"""Memory order, and the reduction of any array and window to a `Grid`."""

from __future__ import annotations

import math
from functools import lru_cache
from itertools import groupby
from typing import TypeAlias

from numbapool._grid import Axis, Grid
from numbapool._labels import Labelling
from numbapool._window import Span, Window

#: An array's axes, from the slowest in memory to the fastest.
Order: TypeAlias = tuple[int, ...]
Shape: TypeAlias = tuple[int, ...]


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
def memory_order(shape: Shape, strides: Shape, size: int) -> Order:
    """Return an array's order. Broadcast axes, which have none, keep their places."""
    order = tuple(range(len(shape)))
    if is_dense(shape, strides, order, size):
        return order
    moving = iter(
        sorted((axis for axis in order if strides[axis]), key=lambda axis: -abs(strides[axis]))
    )
    return tuple(next(moving) if strides[axis] else axis for axis in order)


def _places(window: Window, order: Order) -> tuple[int, list[tuple[int | None, Span]], int]:
    """Split the axes into outer, middle and inner, merging neighbours that pooling leaves alone."""
    places: list[tuple[int | None, Span]] = []
    present = [axis for axis in order if window.spans[axis] != Span(1, 1)]
    for active, axes in groupby(present, lambda axis: window.spans[axis].active):
        if active:
            places += [(axis, window.spans[axis]) for axis in axes]
        else:
            length = math.prod(window.spans[axis].cells for axis in axes)
            places.append((None, Span(length, length)))
    inner = places.pop()[1].cells if len(places) > 1 and places[-1][0] is None else 1
    # With one pooled axis, the planes serve as rows, which kernels take several at a time.
    outer = places.pop(0)[1].cells if len(places) > 2 and places[0][0] is None else 1
    return outer, places, inner


@lru_cache(maxsize=1024)
def working_order(window: Window, order: Order) -> Order:
    """Return `order` if a kernel can work in it, or else one with the active axes together."""
    if len(_places(window, order)[1]) <= 3:
        return order
    return tuple(sorted(order, key=lambda axis: window.spans[axis].active))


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
        overhangs=int(not span.always_full(False)),
        counted_from=counted_from,
        counted_to=counted_to,
        tap_weight=weights[0],
        cell_weight=weights[1],
        common=common,
        inverse=pow(span.dilation // common, -1, span.stride // common),
    )


def grid_of(window: Window, order: Order, count_padding: bool, labelling: Labelling | None) -> Grid:
    """Describe a window to a kernel, for dense arrays in a `working_order`."""
    outer, places, inner = _places(window, order)
    depth, height, width = (
        _axis(
            span,
            count_padding,
            labelling.weights(axis) if labelling and axis is not None else (0, 0),
        )
        for axis, span in [(None, Span(1, 1))] * (3 - len(places)) + places
    )
    return Grid(outer, depth, height, width, inner)
