"""Gaussian blur, correlation and area pooling, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from numbapool._arrays.operand import Operand, Spec
from numbapool._base.dtypes import FLOAT32, FLOAT64, DType
from numbapool._engine.call import Call
from numbapool._formulas.base import NONE_MISSING
from numbapool._formulas.linear import Linear, Scalars, Sums
from numbapool._formulas.pairwise import Divided
from numbapool._geometry.stencil import Stencil
from numbapool._geometry.window import Window
from numbapool._kernels.lines.stages import LinesTask, order_for
from numbapool._ops import pooling
from numbapool._ops.arguments import ADAPTIVE, schema_with
from numbapool._ops.filtering import GIVEN, Areas, Blur, Correlation, Filtering, Weighing
from numbapool._ops.missing import (
    cells_of,
    clear_missing,
    fill,
    gradient_marks,
    may_lack_cells,
    missing_in,
    too_few,
    without_cells,
)
from numbapool._ops.record import Local, Op, Role, Saved, Specs
from numbapool._ops.roles import DATA, WHERE
from numbapool._ops.summing import folded

#: The most terms in a row that are added in float32. For a result of 16-bit integers they are
#: fewer, so that no error of a mean reaches half a unit.
_FLOAT32_TERMS, _SHORT_TERMS = 1024, 120
#: The smallest weight in float32. Among gaps it may be all that a mean has, and so must be larger.
_LEAST_WEIGHT, _LEAST_AMONG_GAPS = 2.0**-90, 2.0**-36


def _work(weighing: Weighing, source: DType, result: DType, has_gaps: bool) -> DType:
    """Return the dtype in which to add."""
    taps, whole = [one.taps for one in weighing.filters], result.kind != "f"
    terms = math.prod(taps) if weighing.dense else sum(taps)
    fixed = [one for one in weighing.filters if not one.is_given]
    least = math.prod(one.least_weight for one in fixed)
    suits = (
        all(one.size <= 2 or one is FLOAT32 for one in (source, result))
        and terms <= (_SHORT_TERMS if whole and result.size > 1 else _FLOAT32_TERMS)
        and least >= (_LEAST_AMONG_GAPS if has_gaps else _LEAST_WEIGHT)
        # The caller's weights may make terms far larger than their sum, which must still be exact.
        and (bool(fixed) or not whole or source.size == 1)
    )
    return FLOAT32 if suits else FLOAT64


class _Sums:
    """The weighted sums of one call."""

    def __init__(self, parsed: Filtering, call: Call) -> None:
        self.parsed, self.call = parsed, call
        self._weights = [call.brought(name) for name in GIVEN if name in call.inputs]
        self.forward = parsed.weighing(self._weights, False)
        axes = {axis for pairs in self.forward.rounds for axis, _ in pairs}
        call.order = order_for(call.window.shape, sorted(axes), call.spec.order)
        self.stencil = Stencil(cval=parsed.cval)

    def backward(self) -> Weighing:
        return self.parsed.weighing(self._weights, True)

    def run(self, weighing: Weighing, sums: Sums, x: Operand, y: Operand, is_forward: bool) -> None:
        """Filter an array. Only a forward pass has constant padding, and may be a mean."""
        parsed, work = self.parsed, _work(weighing, x.dtype, y.dtype, sums != "cells").stored
        missing = NONE_MISSING if sums == "cells" else missing_in(x, parsed.omit)
        divides = weighing.divisor is not None and sums != "both"
        formula = Linear(x.dtype, y.dtype, work, missing, sums, divides, parsed.is_mean)

        present = float(bool(parsed.cval) and is_forward and not parsed.cval_is_missing)
        cval = parsed.cval_number if present else 0.0
        state = {"cells": (cval, 0.0), "weights": (present, 0.0), "both": (cval, present)}[sums]
        # With a little to spare, as the weights are rounded.
        shrink = 2.0 ** -math.ceil(math.log2(weighing.total) + 1e-3)
        scale = weighing.divisor * shrink if weighing.divisor else 1 / shrink
        limit = float(np.finfo(work).max) if parsed.is_mean and is_forward else math.inf
        scalars = Scalars(*state, shrink, scale, limit)

        given = tuple((math.prod(one.shape), one.dtype) for one in self._weights)
        shape = self.call.window.shape if is_forward else x.shape  # Marks may be broadcast.
        task = LinesTask(
            formula, scalars, shape, self.call.order, weighing.rounds, (), given, weighing.dense
        )
        self.call.lines(task, [x, *filter(None, [x.mask])], y, self._weights)

    def too_few(self, x: Operand, as_mask: bool) -> Operand:
        """Mark the windows with too few cells. Only a count needs each copy in a wide border."""
        parsed, window = self.parsed, self.forward.window
        if parsed.min_count > 1:
            pairs = zip(parsed.window.spans, window.spans, strict=True)
            spans = (short if own.mode == "ignore" else own for own, short in pairs)
            window = Window(tuple(spans), window.named)
        return too_few(self.call, parsed, x, window, self.stencil, as_mask)


def _forward(parsed: Filtering, call: Call) -> Any:
    sums = _Sums(parsed, call)
    x, y, window = call.cells(cells_of(call, parsed.omit)), call.target(), sums.forward.window
    has_gaps = missing_in(x, parsed.omit) != NONE_MISSING
    sums.run(sums.forward, "both" if has_gaps else "cells", x, y, True)
    if has_gaps and may_lack_cells(window, None):
        fill(call, y, without_cells(call, parsed, x, window, sums.stencil), 0)
    if parsed.min_count > 1:
        fill(call, y, sums.too_few(x, as_mask=False), math.nan if y.dtype.kind == "f" else 0)
    if call.spec.masked:
        y = y._replace(mask=sums.too_few(x, as_mask=True))
    return call.result(y)


def _backward(parsed: Filtering, call: Call) -> Any:
    sums = _Sums(parsed, call)
    marks = gradient_marks(call, parsed)
    shares, dx, adjoint = call.dense(call.inputs["grad"]), call.target(), sums.backward()
    work = _work(sums.forward, shares.dtype, dx.dtype, bool(marks))
    if marks:
        weights = call.per_window(work)
        sums.run(sums.forward, "weights", marks, weights, True)
        if parsed.min_count > 1:
            # A mask stands in for the cells that it belongs to.
            x = marks if marks.dtype.kind != "b" else marks._replace(mask=marks)
            fill(call, weights, sums.too_few(x, as_mask=True), 0)
        call.pairwise(Divided, shares, weights, weights)
        shares = weights
    folded(
        call, adjoint.window, work, lambda _, y: sums.run(adjoint, "cells", shares, y, False), dx
    )
    if marks:
        clear_missing(call, dx, marks)
    return call.gradient(dx)


def _results(parsed: Filtering, specs: Specs) -> list[Spec]:
    return pooling.pooled_floats(parsed, specs["x"], parsed.dtype)


def _ops(
    name: str,
    parse: type[Filtering],
    arrays: Mapping[str, Role],
    reach: Callable[[Any], Local],
) -> Sequence[Op[Filtering]]:
    def saves(parsed: Filtering) -> Saved:
        pooling.check_floating(parsed.dtype)
        return Saved((*arrays, *["x"] * parsed.omit))

    forward: Op[Filtering] = Op(
        name=name,
        arrays={"x": DATA, **arrays},
        parse=parse,
        results=_results,
        run=_forward,
        saves=saves,
        gradient=None,
        reach=reach,
        keeps=lambda parsed: parsed.among_cells() if parsed.is_mean else "unit",
        restated=None,
        schema=schema_with("Tensor x, str options", arrays),
    )
    return pooling.with_linear_gradient(forward, _backward, Saved(tuple(GIVEN)))


def _reach(parsed: Correlation) -> Local:
    axis = parsed.channel_axis
    return Local("padding", varying=None if axis is None else ("weights", axis))


GAUSSIAN_BLUR, GAUSSIAN_BLUR_BACKWARD = _ops(
    "gaussian_blur", Blur, {"where": WHERE}, lambda _: Local("padding")
)
CORRELATE, CORRELATE_BACKWARD = _ops("correlate", Correlation, GIVEN, _reach)
AREA_POOL, AREA_POOL_BACKWARD = _ops("area_pool", Areas, ADAPTIVE.arrays, ADAPTIVE.reach)
