"""Cuts work into *portions* that run one after another, so that arrays between launches stay small.

A portion is a stretch of memory in each dense array: some whole planes, or some rows of one.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import Literal, NamedTuple

from numbapool._arrays.operand import Operand
from numbapool._base.dtypes import WHERE
from numbapool._geometry.grid import ceil_divide
from numbapool._geometry.layout import Order, Shape, dense_strides
from numbapool._geometry.window import Span, Window

#: A portion is at least this many times as deep as what it shares with the next.
HALOS = 3

#: Which windows and cells a portion has along an axis that is cut:
#: - "forward": its own windows, and the cells that they hold.
#: - "anchored": its own windows, and all cells, for labels and borders that count from an edge.
#: - "backward": its own cells, and the windows that hold them. Its padding is not all padding.
#: - "shares": the same windows, and all cells that they hold.
View = Literal["forward", "anchored", "backward", "shares"]


class Portion(NamedTuple):
    """A window on a stretch of the arrays."""

    window: Window
    first_cell: int = 0
    first_window: int = 0
    #: Its first cell along each axis, unless it is the whole.
    corner: Shape = ()

    def cells(self, array: Operand) -> Operand:
        """Return its stretch of an array like `x`, or of a `where`, which may be broadcast."""
        if array.dtype is not WHERE:
            return array.stretch(self.first_cell, self.window.shape)
        along = zip(self.corner, array.shape, array.strides, strict=False)
        first = sum(at * step for at, length, step in along if length > 1)
        return array.stretch(first, tuple(map(min, array.shape, self.window.shape)))

    def windows(self, array: Operand) -> Operand:
        """Return its stretch of an array with an element for each window."""
        return array.stretch(self.first_window, self.window.result_shape)


def _cut(span: Span, first: int, stop: int, view: View) -> tuple[Span, int, int]:
    """Return the span, the first cell and the first window of a portion, given its own windows."""
    lowest = first
    if view in ("backward", "shares"):
        lowest = max(first - (span.extent - 1) // span.stride, 0)
    low, high = span.covered(lowest, stop)
    if view == "backward":
        low, high = span.start(first), span.start(stop) if stop < span.windows else span.cells
    elif view == "anchored" and span.active:
        low, high = 0, span.cells
    return *span.cut(lowest, stop, low, high), lowest


def _cuts(span: Span, count: int, view: View) -> list[tuple[Span, int, int]]:
    """Cut an axis into `count` portions or more, if they can be that short."""
    in_padding = span.before >= span.extent or span.start(span.windows - 1) >= span.cells
    # A cell's gradient needs the windows over all of its copies.
    folds = span.mode != "ignore" and view in ("backward", "shares")
    if span.adaptive or in_padding or folds:
        return [(span, 0, 0)]
    halo = max(span.extent - span.stride, 0)
    cells = max(span.cells // count - halo, HALOS * halo, span.stride)
    step = ceil_divide(span.windows, ceil_divide(span.windows, cells // span.stride))
    # No portion but the first may start in the padding.
    step = max(step, span.before // span.stride + 1)
    return [
        _cut(span, first, min(first + step, span.windows), view)
        for first in range(0, span.windows, step)
    ]


@lru_cache(maxsize=64)
def portions(window: Window, order: Order, count: int, view: View) -> Sequence[Portion]:
    """Cut dense arrays in some order into about `count` portions, along their slowest axes."""
    if count == 1:
        return [Portion(window)]
    cuts = [[(span, 0, 0)] for span in window.spans]
    for axis in order:
        span = window.spans[axis]
        cuts[axis] = _cuts(span, count, view)
        if span.active or span.cells >= count:
            break
        count = ceil_divide(count, span.cells)
    # Portions that are alike share a window, with all that it has worked out.
    window_of = cache(lambda spans: Window(spans, window.named))
    pitches = [dense_strides(shape, order, 1) for shape in (window.shape, window.result_shape)]
    found = []
    for along in itertools.product(*cuts):
        spans, *corners = zip(*along, strict=True)
        firsts = (
            sum(at * step for at, step in zip(corner, pitch, strict=True))
            for corner, pitch in zip(corners, pitches, strict=True)
        )
        found.append(Portion(window_of(spans), next(firsts), next(firsts), corners[0]))
    return found
