"""Dilation and erosion of a mask by a large disk or ball, as a threshold on distances."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._base.dtypes import BOOL
from numbapool._engine.call import Call
from numbapool._engine.dispatch import backend
from numbapool._formulas.nearest import Covered
from numbapool._geometry.balls import ball_metric
from numbapool._geometry.layout import innermost_order
from numbapool._geometry.metric import Metric
from numbapool._kernels.distances import DistanceTask
from numbapool._ops.arguments import Pooling


class Ball(NamedTuple):
    """A footprint, along its axes from the slowest in memory."""

    axes: tuple[int, ...]
    metric: Metric
    #: What constant padding holds.
    cval: bool

    def extremes(self, largest: bool, call: Call, x: Operand, y: Operand) -> None:
        """Write those of `x`. A mirrored or repeated cell is never nearer than its own."""
        spans = [call.window.spans[axis] for axis in self.axes]
        lengths = tuple(span.cells for span in spans)
        edged = tuple(span.mode == "constant" and self.cval == largest for span in spans)
        outer = math.prod(x.shape) // math.prod(lengths)
        task = DistanceTask(BOOL, largest, outer, lengths, self.metric, edged, Covered(BOOL))
        call.distances(task, x, [y])


def ball_of(parsed: Pooling, call: Call) -> Ball | None:
    """Return the ball that a call is by, if distances pay. They need a memory order, so set it."""
    window, footprint = call.window, call.inputs.get(parsed.footprint_name)
    plain = not (parsed.labels or parsed.has_where or call.spec.masked or "weights" in call.inputs)
    if not (footprint and plain and parsed.min_count == 1 and call.spec.dtype is BOOL):
        return None
    axes = tuple(axis for axis in call.spec.order if window.spans[axis].active)
    spans = [window.spans[axis] for axis in axes]
    centred = all(
        one.stride == one.dilation == 1 and one.before == one.after == one.taps // 2 > 0
        for one in spans
    )
    rows = math.prod(one.taps for one in spans[:-1])
    least = backend(call.inputs["x"].device).BALL_ROWS.get(len(axes), math.inf)
    if not centred or "wrap" in window.modes or rows < least:
        return None
    if not (taps := parsed.stencil(call).footprint):
        return None
    cells = np.frombuffer(taps, np.bool_).reshape(window.tap_shape)
    if not (metric := ball_metric(cells.transpose(call.spec.order).squeeze())):
        return None
    call.order = innermost_order(window.shape, axes, call.spec.order)
    return Ball(axes, metric, bool(parsed.cval_number))
