"""Medians, quantiles and majorities over windows, and the gradients of the first two."""

from __future__ import annotations

from typing import Any, NoReturn

from numbapool._arrays.operand import Operand, Spec
from numbapool._base import checks
from numbapool._base.dtypes import FLOAT32, FLOAT64, DType
from numbapool._engine.call import Call
from numbapool._formulas.order.statistics import (
    INTERPOLATING,
    SELECTING,
    Majority,
    Quantile,
    QuantileCells,
    Statistic,
    StatisticArrays,
)
from numbapool._formulas.pairwise import Added, Share
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import working_order
from numbapool._kernels.task import Pass
from numbapool._ops import pooling
from numbapool._ops.arguments import SLIDING, Pooling, stored_cell
from numbapool._ops.extremes import route_to_winners
from numbapool._ops.missing import cells_of, missing_in, too_few
from numbapool._ops.record import Arguments, Op, Saved, Specs, detaching

#: In more windows than this, a cell is chosen by many that are not neighbours.
STREWN_FROM = 48


class Ordering(Pooling):
    """The arguments of a statistic."""

    q, ignore = 0.0, b""

    def __init__(self, given: Arguments) -> None:
        super().__init__(given, SLIDING.window)

    def result_dtype(self, x: DType) -> DType:
        """Return the dtype of the statistic."""
        return x

    def formula(self, call: Call, x: Operand) -> Statistic:
        """Return the formula for `x`."""
        raise NotImplementedError

    def find(
        self, call: Call, formula: Statistic, x: Operand, *results: Operand, **more: Any
    ) -> None:
        """Run a pass of a formula."""
        cells = (int.from_bytes(one, "little", signed=True) for one in (self.cval, self.ignore))
        settings = self.min_count, *cells
        work = Pass(formula, self.window, self.q, stencil=self.stencil(call), settings=settings)
        call.run(work._replace(**more), StatisticArrays(x, x.mask, *results))


class Quantiles(Ordering):
    """The arguments of a quantile, or of the median if they name none."""

    def __init__(self, given: Arguments) -> None:
        super().__init__(given)
        dtype, methods = given["x"].dtype, (*INTERPOLATING, *SELECTING)
        self.q = checks.real(given.get("q", 0.5), "q")
        if not 0 <= self.q <= 1:
            hint = "; divide a percentile by 100" * (1 < self.q <= 100)
            raise ValueError(f"q must be from 0 to 1, not {checks.show(self.q)}{hint}")
        method = given.get("method", "midpoint" if dtype and dtype.kind == "f" else "lower")
        self.method = checks.choice(method, "method", methods)

    def result_dtype(self, x: DType) -> DType:
        return FLOAT64 if self.method in INTERPOLATING and x.kind != "f" else x

    def formula(self, call: Call, x: Operand) -> Quantile:
        missing = missing_in(x, self.omit)
        formula = Quantile(x.dtype, self.result_dtype(x.dtype), missing, self.method)
        if formula.has_gaps or not all(span.always_full(False) for span in self.window.spans):
            return formula
        return formula.over(self.stencil(call).taps(self.window), self.q)


class Majorities(Ordering):
    """The arguments of a majority."""

    def __init__(self, given: Arguments) -> None:
        super().__init__(given)
        if (ignore := given["ignore"]) is not None:
            self.ignore = stored_cell(ignore, "ignore", given["x"].dtype)
            if ignore != ignore:
                raise ValueError("ignore cannot be NaN; to leave NaN out, give nan_policy='omit'")

    def formula(self, call: Call, x: Operand) -> Majority:
        return Majority(x.dtype, x.dtype, missing_in(x, self.omit), bool(self.ignore))


def _results(parsed: Ordering, specs: Specs) -> list[Spec]:
    return pooling.pooled(parsed, specs["x"], parsed.result_dtype(specs["x"].dtype))


def _forward(parsed: Ordering, call: Call) -> Any:
    x, y = call.cells(cells_of(call, parsed.omit)), call.target()
    parsed.find(call, parsed.formula(call, x), x, y)
    if call.spec.masked:
        taps = call.window, parsed.stencil(call)
        y = y._replace(mask=too_few(call, parsed, x, *taps, as_mask=True))
    return call.result(y)


def _backward(parsed: Quantiles, call: Call) -> Any:
    """Label the one or two cells of each window, and send them their shares as a max does."""
    if not call.in_c_order:  # Kernels rank equal cells in the order of memory.
        call.order = working_order(call.window, tuple(sorted(call.order)))
    x, dx = call.dense(cells_of(call, parsed.omit)), call.target()
    grad, labelling = call.dense(call.inputs["grad"]), Labelling.compact(call.window)
    quantile, labels = parsed.formula(call, x), labelling.dtype
    weight = {"linear": FLOAT64, "midpoint": FLOAT32}.get(quantile.method)
    formula = QuantileCells(x.dtype, labels, quantile.missing, quantile.method, weight)
    found = [call.per_window(dtype) for dtype in formula.dtypes[2:] if dtype]
    parsed.find(call, formula, x, *found, labelling=labelling)
    strewn = call.window.most_windows > STREWN_FROM
    if not weight:
        route_to_winners(call, grad, found[0], labelling, dx, strewn)
        return call.gradient(dx)
    work = FLOAT64 if grad.dtype is FLOAT64 else FLOAT32
    shares, upper = call.per_window(work), call.allocate(dx.shape, work)
    lower = dx if dx.dtype is work else call.allocate(dx.shape, work)
    for side, sums in enumerate((lower, upper)):
        call.pairwise(Share, grad, found[2], shares, bool(side))
        route_to_winners(call, shares, found[side], labelling, sums, strewn)
    call.pairwise(Added, lower, upper, dx)
    return call.gradient(dx)


def _quantile_ops(name: str) -> tuple[Op[Quantiles], Op[Quantiles]]:
    saved = Saved(("x", *SLIDING.arrays))
    forward = pooling.sliding_op(
        name, Quantiles, _results, _forward, lambda parsed: saved, Ordering.among_cells
    )
    return pooling.with_gradient(forward, _backward, "its values tell which cells were chosen")


def _has_no_gradient(parsed: Majorities) -> NoReturn:
    raise ValueError(f"a majority cannot carry the gradient that x requires; {detaching('x')}")


MEDIAN_POOL, MEDIAN_POOL_BACKWARD = _quantile_ops("median_pool")
QUANTILE_POOL, QUANTILE_POOL_BACKWARD = _quantile_ops("quantile_pool")
MAJORITY_POOL = pooling.sliding_op(
    "majority_pool", Majorities, _results, _forward, _has_no_gradient, Ordering.among_cells
)
