"""Sum and mean pooling, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from numbapool._arrays.operand import Operand, Spec
from numbapool._base import checks
from numbapool._base.dtypes import DTYPES, FLOAT64, UNSIGNED, DType, result_dtype
from numbapool._engine.call import Call
from numbapool._engine.portions import Portion
from numbapool._formulas.base import NONE_MISSING, BackwardArrays, ForwardArrays, Missing
from numbapool._formulas.missing import Counts, SparseMean, SparseSpread
from numbapool._formulas.pairwise import Divided
from numbapool._formulas.total import Divisor, Gathered, Total, in_range, spread, total
from numbapool._geometry.stencil import Stencil
from numbapool._geometry.window import Window
from numbapool._kernels.task import Pass
from numbapool._ops import pooling
from numbapool._ops.arguments import ADAPTIVE, SLIDING, Geometry, Pooling
from numbapool._ops.missing import (
    cells_of,
    clear_missing,
    counting_pass,
    gradient_marks,
    is_sparse,
    missing_in,
    over_marks,
    too_few,
)
from numbapool._ops.overflow import may_retry, run_in_range
from numbapool._ops.record import Arguments, Op, Saved, Specs, Standard
from numbapool._ops.roles import DATA
from numbapool._ops.summing import pays, sum_in_slabs, summing_pass


class Mean(NamedTuple):
    """How a sum becomes a mean. The fields are those of a `Counting` formula."""

    counts_padding: bool
    divisor: float | None


#: Stands for a sum that has to count its cells.
_UNDIVIDED = Mean(False, 1.0)


class Totals(Pooling):
    """The arguments of a sum or a mean."""

    def __init__(self, given: Arguments, window: Callable[[Arguments], Window], mean: bool) -> None:
        self.least_count = int(mean)
        super().__init__(given, window)
        self.dtype = result_dtype(given["dtype"])
        self.mean = _checked_mean(given) if mean else None


def _checked_mean(given: Arguments) -> Mean:
    if (divisor := given.get("divisor")) is not None:
        divisor = checks.real(divisor, "divisor")
        if not 2.0**-1022 <= abs(divisor) < math.inf:
            raise ValueError(f"divisor must be finite and not zero or subnormal, not {divisor}")
    return Mean(checks.flag(given.get("count_include_pad", False), "count_include_pad"), divisor)


def _division(window: Window, stencil: Stencil, mean: Mean | None) -> tuple[Divisor, float, bool]:
    """Return the kind of divisor, its value if it is fixed, and whether padding is counted."""
    if mean is None:
        return "none", 1.0, False
    if mean.divisor is not None:
        return "fixed", mean.divisor, False
    if all(span.always_full(mean.counts_padding) for span in window.spans):
        return "fixed", float(stencil.taps(window)), False
    return "count", 1.0, mean.counts_padding


def _results(parsed: Totals, specs: Specs) -> list[Spec]:
    formula = total(specs["x"].dtype, parsed.dtype, 1, "count" if parsed.mean else "none", 1.0)
    return pooling.pooled(parsed, specs["x"], formula.result)


@lru_cache(maxsize=1024)
def _passes(
    parsed: Totals, stencil: Stencil, source: DType, missing: Missing, device: int | None
) -> tuple[Pass, Pass | None]:
    """Return the pass of a sum or a mean, and any that must follow it if it overflows.

    A processor flags an overflow for free. A GPU does not, so its kernels see to the range.
    """
    window, mean = parsed.window, parsed.mean
    divisor, by, count_padding = _division(window, stencil, mean)
    counts = parsed.min_count > 0 and is_sparse(parsed, missing)
    if counts and mean:
        divisor, by = "fixed", mean.divisor or 1.0

    def pass_of(formula: Total) -> Pass:
        if not counts:
            return Pass(formula, window, by, count_padding, stencil=stencil)
        fields = {"source": source, "result": formula.result, "total": formula, "missing": missing}
        division = (mean or _UNDIVIDED)._asdict()
        return counting_pass(SparseMean, window, stencil, parsed.min_count, **fields, **division)

    terms, depth = stencil.most_cells(window), stencil.depth(window)
    plain = replace(total(source, parsed.dtype, terms, divisor, by, depth), missing=missing)
    safe = in_range(plain, widen=device is None)
    if safe is plain or not may_retry(device, plain.result):
        return pass_of(safe), None
    return pass_of(plain), pass_of(safe)


def _forward(parsed: Totals, call: Call) -> Any:
    x, y, stencil = call.cells(cells_of(call, parsed.omit)), call.target(), parsed.stencil(call)
    work, rescue = _passes(parsed, stencil, x.dtype, missing_in(x, parsed.omit), x.device)
    arrays = ForwardArrays(x, y, mask=x.mask)
    if rescue:
        run_in_range(call, work, rescue, arrays)
    else:
        call.run(work, arrays)
    if call.spec.masked:
        y = y._replace(mask=too_few(call, parsed, x, call.window, stencil, as_mask=True))
    return call.result(y)


@lru_cache(maxsize=1024)
def _spreading(
    parsed: Totals,
    stencil: Stencil,
    dtype: DType,
    marks: DType | None,
    missing: Missing,
    in_slabs: bool = False,
) -> tuple[Pass | None, Pass, Pass | None]:
    """Return the pass that divides or counts, the walk, and the sum that can replace it.

    `marks` is the dtype of what tells the missing cells, if there can be any. It may have a mask.
    A sum that is known to be `in_slabs` does not hold the shares of a cell's copies.
    """
    window, first, by = parsed.window, None, None
    mean = parsed.mean or (_UNDIVIDED if parsed.min_count > 1 else None)
    terms = stencil.most_shares(window)
    terms = min(terms, stencil.taps(window)) if in_slabs else terms
    taps = Stencil(stencil.footprint)
    if stencil.footprint and window.transposed:  # Slabs add its shares as they add its cells.
        terms = terms * taps.depth(window.transposed) // taps.most_cells(window.transposed)
    if marks is None:
        divisor, fixed, count_padding = _division(window, stencil, mean)
        formula = spread(dtype, terms, divisor, fixed)
        walk, work = Pass(formula, window, fixed, count_padding, stencil=taps), formula.work
        if mean:
            dividing = Total(dtype, DTYPES[work.name], work, work, divisor)
            first = walk._replace(formula=dividing, stencil=taps._replace(reduced=True))
        if divisor == "count" and stencil.footprint:  # A walk cannot count those taps.
            walk = walk._replace(formula=Gathered(DTYPES[work.name], work, dtype))
    else:
        by, counts = parsed.mean and parsed.mean.divisor, None
        work = spread(dtype, terms, "fixed", by or 1.0).work
        if mean:
            most = window.taps if mean.counts_padding else window.most_cells
            counts = next((one for one in UNSIGNED[:3] if most <= one.limits[1]), FLOAT64)
            fields = mean._replace(divisor=mean.divisor and 1)._asdict()
            fields |= {"source": marks, "result": counts, "missing": missing}
            counted = over_marks(parsed, stencil, marks)
            first = counting_pass(Counts, window, counted, parsed.min_count, **fields)
        sparse = SparseSpread(dtype, work, marks, counts, bool(by))
        walk = Pass(sparse, window, by or 1.0, stencil=taps)
    shares = DTYPES[work.name] if mean else dtype
    return first, walk, summing_pass(window, stencil, shares, dtype, work, by)


def _backward(parsed: Totals, call: Call) -> Any:
    marks, counts = gradient_marks(call, parsed), None
    grad, dx = call.dense(call.inputs["grad"]), call.target()
    known = (marks.dtype, missing_in(marks, False)) if marks else (None, NONE_MISSING)
    spreading = partial(_spreading, parsed, parsed.stencil(call), grad.dtype, *known)
    first, walk, summing = spreading(call.window.repeats_cells and pays(call, spreading(True)[2]))
    if first and marks:
        counts = call.per_window(first.formula.dtypes[1])
        call.run(first, ForwardArrays(marks, counts, mask=marks.mask))

    def divide(whole: Portion, shares: Operand) -> None:
        if counts:
            call.pairwise(Divided, whole.windows(grad), whole.windows(counts), shares)
        elif first:
            call.run(
                first._replace(window=whole.window), ForwardArrays(whole.windows(grad), shares)
            )

    if not sum_in_slabs(call, summing, grad, dx, divide if first else None):
        shares = grad
        if isinstance(walk.formula, Gathered):
            shares = call.per_window(walk.formula.grad)
            divide(Portion(call.window), shares)
        call.run(walk, BackwardArrays(shares, counts, marks, dx))
        marks = marks and marks.mask  # The walk has seen to the rest.
    if marks:
        clear_missing(call, dx, marks)
    return call.gradient(dx)


def _saves(parsed: Totals) -> Saved:
    pooling.check_floating(parsed.dtype)
    return Saved(("window", "where", *["x"] * parsed.omit))


def _restated(standard: Standard, parsed: Totals, x: Any) -> Any:
    x, window = standard.extended(x, parsed.window, parsed.cval_number), parsed.window.extended
    sums, mean = standard.total(x, window), parsed.mean
    if not mean:
        return sums
    return sums / (mean.divisor or standard.counts(x, window, mean.counts_padding))


def _ops(name: str, geometry: Geometry, mean: bool) -> tuple[Op[Totals], Op[Totals]]:
    forward: Op[Totals] = Op(
        name=name,
        arrays={"x": DATA, **geometry.arrays},
        parse=partial(Totals, window=geometry.window, mean=mean),
        results=_results,
        run=_forward,
        saves=_saves,
        gradient=None,
        reach=geometry.reach,
        keeps=lambda parsed: parsed.among_cells() if parsed.mean == Mean(False, None) else "unit",
        restated=_restated,
        schema=geometry.schema("Tensor x, str options"),
    )
    return pooling.with_linear_gradient(forward, _backward, Saved(("window",)))


SUM_POOL, SUM_POOL_BACKWARD = _ops("sum_pool", SLIDING, mean=False)
AVG_POOL, AVG_POOL_BACKWARD = _ops("avg_pool", SLIDING, mean=True)
ADAPTIVE_AVG_POOL, ADAPTIVE_AVG_POOL_BACKWARD = _ops("adaptive_avg_pool", ADAPTIVE, mean=True)
