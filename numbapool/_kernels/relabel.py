"""Turns offsets into indices or back, where padding is data and a cell may lie under many taps.

An index names the original of a repeated cell. Its offset is that of the first tap that shows it.
"""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Extent
from numbapool._base.dtypes import DType
from numbapool._geometry.border import UNKNOWN_BORDER, Border
from numbapool._geometry.grid import ceil_divide
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import Order, dense_strides
from numbapool._geometry.window import Window
from numbapool._jit.lanes import Lanes
from numbapool._kernels.divider import UNKNOWN_DIVIDER, Divider, split_up
from numbapool._kernels.task import IDLE_LANES, index_dtype


class LabelAxis(NamedTuple):
    """One pooled axis."""

    #: The distance in memory between its windows, and their number.
    pitch: Divider
    windows: Divider
    stride: Lanes
    dilation: Lanes
    before: Lanes
    #: The bases of its digit in an offset, and in an index.
    taps: Divider
    cells: Divider
    border: Border

    def start(self, place: Lanes) -> Lanes:
        """Return where the window at a flat place starts."""
        return self.windows.divide(self.pitch.divide(place)[0])[1] * self.stride - self.before


class Frame(NamedTuple):
    """The numbers of one launch."""

    windows: Lanes
    #: How many labels the source tells apart.
    positions: Lanes
    #: The taps to try along each axis, in search of a cell.
    tries: Lanes
    axes: tuple[LabelAxis, ...]


class Search(NamedTuple):
    """Some windows' labels. The tuples have an entry for each axis."""

    valid: Lanes
    starts: tuple[Lanes, ...]
    digits: tuple[Lanes, ...]
    #: The first tap that is known to show the digit's cell, or -1.
    taps: tuple[Lanes, ...]


class RelabelVariant(NamedTuple):
    """What tells one such kernel from another. Its methods are the steps of both backends."""

    to_indices: bool
    source: DType
    target: DType
    axes: int
    #: Whether every border `is_near`.
    near: bool
    dtype: np.dtype[Any]

    @property
    def baked(self) -> Frame:
        """None stands for a number that is passed at run time."""
        divider = UNKNOWN_DIVIDER
        axis = LabelAxis(divider, divider, None, None, None, divider, divider, UNKNOWN_BORDER)
        return Frame(None, None, None, (axis,) * self.axes)

    def _cell(self, axis: LabelAxis, position: Lanes) -> Lanes:
        """Return the cell that a position shows, or -1."""
        border = axis.border
        cell = border.near_source(position) if self.near else border.source(position)[0]
        return np.where(border.holds_data(position) & ~border.holds_cval(position), cell, -1)

    def start(self, frame: Frame, places: Lanes, labels: Lanes) -> Search:
        """Take apart the labels at some flat places."""
        valid = labels.astype(np.uint64) < frame.positions.astype(np.uint64)
        bases = [axis.taps if self.to_indices else axis.cells for axis in frame.axes]
        digits = split_up(np.where(valid, labels.astype(self.dtype), 0), bases[1:])
        starts = tuple(axis.start(places) for axis in frame.axes)
        return Search(valid, starts, tuple(digits), tuple(start * 0 - 1 for start in starts))

    def try_taps(self, frame: Frame, search: Search, step: Lanes) -> Search:
        """Look at one more tap along each axis, counted from the first that holds data."""
        taps = []
        for axis, start, cell, found in zip(frame.axes, *search[1:], strict=True):
            skipped = ceil_divide(np.maximum(-axis.border.before - start, 0), axis.dilation)
            tap = np.minimum(skipped + step.astype(self.dtype), axis.taps.divisor - 1)
            shows = self._cell(axis, start + tap * axis.dilation) == cell
            taps.append(np.where((found < 0) & shows, tap, found))
        return search._replace(taps=tuple(taps))

    def finish(self, frame: Frame, search: Search) -> Lanes:
        """Return the labels to store."""
        valid, label = search.valid, self.dtype.type(0)
        for axis, start, digit, tap in zip(frame.axes, *search[1:], strict=True):
            base = (axis.cells if self.to_indices else axis.taps).divisor
            digit = self._cell(axis, start + digit * axis.dilation) if self.to_indices else tap
            valid, label = valid & (digit >= 0), label * base + np.maximum(digit, 0)
        return np.where(valid, label.astype(self.target.stored), ~self.target.stored.type(0))


class RelabelTask(NamedTuple):
    """Dense labels in some order, of the kind that is not the one wanted."""

    wanted: Labelling
    source: DType
    order: Order

    @property
    def _window(self) -> Window:
        return self.wanted.window

    @property
    def _given(self) -> Labelling:
        return self.wanted._replace(name="offsets" if self.wanted.name == "indices" else "indices")

    @property
    def frame(self) -> Frame:
        """The numbers."""
        window, axes, tries = self._window, [], 0
        pitches = dense_strides(window.result_shape, self.order, 1)
        for at in window.pooled:
            span = window.spans[at]
            pitch, windows = Divider.of(pitches[at]), Divider.of(span.windows)
            placing = span.stride, span.dilation, span.before
            bases = Divider.of(span.taps), Divider.of(span.cells)
            axes.append(LabelAxis(pitch, windows, *placing, *bases, Border.of(span)))
            tries = max(tries, min(span.taps, span.extended.cells))
        tries *= self.wanted.name == "offsets"
        return Frame(math.prod(window.result_shape), self._given.positions, tries, tuple(axes))

    @property
    def variant(self) -> RelabelVariant:
        """Its kernel."""
        frame, spans = self.frame, self._window.spans
        reach = max(2 * (span.before + span.cells + span.after + span.extent) for span in spans)
        dtype = index_dtype(
            frame.windows + IDLE_LANES, frame.positions, self.wanted.positions, reach
        )
        near = all(axis.border.is_near for axis in frame.axes)
        dtypes = self.source, self.wanted.dtype
        return RelabelVariant(self.wanted.name == "indices", *dtypes, len(frame.axes), near, dtype)

    @property
    def extents(self) -> list[Extent]:
        """The size and the dtype of the source and of the target."""
        return [(self.frame.windows, dtype.stored) for dtype in (self.source, self.wanted.dtype)]
