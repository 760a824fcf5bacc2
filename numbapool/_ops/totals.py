"""Sum and mean pooling, and their gradients."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from numbapool._arrays.operand import Operand, Spec
from numbapool._base import checks
from numbapool._base.dtypes import BOOL, DTYPES, FLOAT64, UNSIGNED, DType, result_dtype
from numbapool._engine.call import Call
from numbapool._engine.dispatch import backend
from numbapool._engine.portions import Portion
from numbapool._formulas.base import NONE_MISSING, BackwardArrays, ForwardArrays, Missing
from numbapool._formulas.missing import Counting, Counts, SparseMean, SparseSpread
from numbapool._formulas.pairwise import Cleared, Divided, Rescued
from numbapool._formulas.total import Divisor, Total, in_range, spread, total
from numbapool._geometry.stencil import Stencil
from numbapool._geometry.window import Window
from numbapool._kernels.task import Pass
from numbapool._ops import pooling
from numbapool._ops.missing import cells_of, mask_of_windows, missing_in
from numbapool._ops.pooling import ADAPTIVE, SLIDING, Geometry, Pooling
from numbapool._ops.record import Arguments, Op, Saved, Schema, Specs, Standard, Tape
from numbapool._ops.roles import DATA, DATA_OR_SHAPE, GRAD
from numbapool._ops.summing import sum_in_slabs, summing_pass


class Mean(NamedTuple):
    """How a sum becomes a mean."""

    count_padding: bool
    divisor: float | None
    min_count: int

    def counting(
        self, kind: type[Counting], window: Window, source: DType, result: DType, **more: Any
    ) -> Pass:
        """Return a pass of a formula that counts missing cells."""
        counter = np.dtype(np.int32 if window.most_cells < 2**31 - 1 else np.int64)
        formula = kind(source, result, counter, self.count_padding, self.divisor, **more)
        least = min(self.min_count, window.most_cells + 1)
        return Pass(formula, window, float(least), self.count_padding)


class Totals(Pooling):
    """The arguments of a sum or a mean."""

    def __init__(self, given: Arguments, window: Callable[[Arguments], Window], mean: bool) -> None:
        super().__init__(given, window)
        self.dtype = result_dtype(given["dtype"])
        self.mean = self._checked_mean(given) if mean else None

    def _checked_mean(self, given: Arguments) -> Mean:
        if (divisor := given.get("divisor")) is not None:
            divisor = checks.real(divisor, "divisor")
            if not 2.0**-1022 <= abs(divisor) < math.inf:
                raise ValueError(f"divisor must be finite and not zero or subnormal, not {divisor}")
        count_padding = checks.flag(given.get("count_include_pad", False), "count_include_pad")
        min_count = checks.integer(given.get("min_count", 1), "min_count", 1)
        if min_count > 1 and not (self.omit or given["x"].masked):
            raise ValueError(
                f"min_count={checks.show(min_count)} needs nan_policy='omit' or a masked "
                "array: otherwise no cell is missing"
            )
        return Mean(count_padding, divisor, min_count)


def _is_sparse(mean: Mean | None, missing: Missing) -> bool:
    """Tell whether it matters which of each window's cells are there."""
    return missing != NONE_MISSING or (mean is not None and mean.min_count > 1)


def _division(window: Window, mean: Mean | None) -> tuple[Divisor, float, bool]:
    """Return the kind of divisor, its value if it is fixed, and whether padding is counted."""
    if mean is None:
        return "none", 1.0, False
    if mean.divisor is not None:
        return "fixed", mean.divisor, False
    if all(span.always_full(mean.count_padding) for span in window.spans):
        return "fixed", float(window.taps), False
    return "count", 1.0, mean.count_padding


def _results(parsed: Totals, specs: Specs) -> list[Spec]:
    formula = total(specs["x"].dtype, parsed.dtype, 1, "count" if parsed.mean else "none", 1.0)
    return pooling.pooled(parsed, specs["x"], formula.result)


@lru_cache(maxsize=1024)
def _passes(
    parsed: Totals, source: DType, missing: Missing, device: int | None
) -> tuple[Pass, Pass | None]:
    """Return the pass of a sum or a mean, and any that must follow it if it overflows.

    A processor flags an overflow for free. A GPU does not, so its kernels see to the range.
    """
    window, mean = parsed.window, parsed.mean
    divisor, by, count_padding = _division(window, mean)
    counting = mean if _is_sparse(mean, missing) else None
    if counting:
        divisor, by = "fixed", counting.divisor or 1.0

    def pass_of(formula: Total) -> Pass:
        if not counting:
            return Pass(formula, window, by, count_padding)
        return counting.counting(
            SparseMean, window, source, formula.result, total=formula, missing=missing
        )

    plain = replace(total(source, parsed.dtype, window.most_cells, divisor, by), missing=missing)
    # An integer result would not show which windows overflowed.
    retries = backend(device).FLAGS_OVERFLOW and plain.result.kind == "f"
    safe = in_range(plain, widen=device is None)
    if safe is plain or not retries:
        return pass_of(safe), None
    return pass_of(plain), pass_of(safe)


def _forward(parsed: Totals, call: Call) -> Any:
    x, y, mean = call.dense(cells_of(call, parsed.omit)), call.target(), parsed.mean
    work, rescue = _passes(parsed, x.dtype, missing_in(x, parsed.omit), x.device)
    arrays = ForwardArrays(x, y, mask=x.mask)
    if not rescue:
        call.run(work, arrays)
    elif call.overflows(work, arrays):
        again = call.per_window(y.dtype)
        call.run(rescue, arrays._replace(y=again))
        call.pairwise(Rescued, y, again, y)
    if x.mask and mean and mean.min_count > 1:
        y = y._replace(mask=call.per_window(BOOL))
        call.run(mean.counting(Counting, call.window, BOOL, BOOL), ForwardArrays(x.mask, y.mask))
    elif x.mask:
        y = y._replace(mask=mask_of_windows(call, x.mask, call.window))
    return call.result(y)


def _gradient_spec(parsed: Totals, specs: Specs) -> list[Spec]:
    masked = specs["grad"].masked
    cause = "under nan_policy='omit'" if parsed.omit else "as grad is masked" if masked else ""
    needs = cause and f"{cause}, it must tell which cells are missing"
    return pooling.gradient_for_x(parsed, specs, needs)


@lru_cache(maxsize=1024)
def _spreading(
    parsed: Totals, dtype: DType, marks: DType | None
) -> tuple[Pass | None, Pass, Pass | None]:
    """Return the pass that divides or counts for a mean, the walk, and the sum that can replace it.

    `marks` is the dtype of what tells the missing cells, if there can be any.
    """
    window, mean, first, by = parsed.window, parsed.mean, None, None
    if marks is None:
        divisor, fixed, count_padding = _division(window, mean)
        formula = spread(dtype, window.most_windows, divisor, fixed)
        walk, work = Pass(formula, window, fixed, count_padding), formula.work
        if mean:
            dividing = Total(dtype, DTYPES[work.name], work, work, divisor)
            first = walk._replace(formula=dividing, stencil=Stencil(reduced=True))
    else:
        by, counts = mean.divisor if mean else None, None
        work = spread(dtype, window.most_windows, "fixed", by or 1.0).work
        if mean:
            most = window.taps if mean.count_padding else window.most_cells
            counts = next((one for one in UNSIGNED[:3] if most <= one.limits[1]), FLOAT64)
            first = mean._replace(divisor=by and 1).counting(Counts, window, marks, counts)
        walk = Pass(SparseSpread(dtype, work, marks, counts, bool(by)), window, by or 1.0)
    return first, walk, summing_pass(window, DTYPES[work.name] if mean else dtype, dtype, work, by)


def _backward(parsed: Totals, call: Call) -> Any:
    x = cells_of(call, parsed.omit) if "x" in call.inputs else None
    grad, dx, marks, counts = call.dense(call.inputs["grad"]), call.target(), None, None
    if x and _is_sparse(parsed.mean, missing_in(x, parsed.omit)):
        # Values of dtype bool would be taken for a mask.
        marks = call.dense(x.mask or (x._replace(dtype=UNSIGNED[0]) if x.dtype is BOOL else x))
    first, walk, summing = _spreading(parsed, grad.dtype, marks.dtype if marks else None)
    if first and marks:
        counts = call.per_window(first.formula.dtypes[1])
        call.run(first, ForwardArrays(marks, counts))

    def divide(whole: Portion, shares: Operand) -> None:
        if counts:
            call.pairwise(Divided, whole.windows(grad), whole.windows(counts), shares)
        elif first:
            call.run(
                first._replace(window=whole.window), ForwardArrays(whole.windows(grad), shares)
            )

    if not sum_in_slabs(call, summing, grad, dx, divide if first else None):
        call.run(walk, BackwardArrays(grad, counts, marks, dx))
    elif marks:
        call.pairwise(Cleared, dx, marks, dx)
    return call.gradient(dx)


def _saves(parsed: Totals) -> Saved:
    if parsed.dtype and parsed.dtype.kind != "f":
        raise ValueError(
            f"a result of dtype {parsed.dtype} cannot carry the gradient that x requires; "
            "give a floating dtype, or pass x.detach()"
        )
    return Saved(("x",) if parsed.omit else ())


def _restated(standard: Standard, parsed: Totals, x: Any) -> Any:
    sums, mean = standard.total(x, parsed.window), parsed.mean
    if not mean:
        return sums
    return sums / (mean.divisor or standard.counts(x, parsed.window, mean.count_padding))


def _ops(name: str, geometry: Geometry, mean: bool) -> tuple[Op[Totals], Op[Totals]]:
    def second(tape: Tape, key: str, grad: Any) -> Any:
        if tape.parsed.omit:
            pooling.no_second_derivative(f"{name} under nan_policy='omit'")
        return tape.call(forward, grad, dtype=None) if key == "grad" else None

    forward = Op(
        name=name,
        arrays={"x": DATA},
        parse=partial(Totals, window=geometry.window, mean=mean),
        results=_results,
        run=_forward,
        saves=_saves,
        gradient=lambda tape, key, grad: tape.apply(backward, grad),
        reach=geometry.reach,
        restated=_restated,
        schema=Schema("Tensor x, str options"),
    )
    backward = Op(
        name=f"{name}_backward",
        arrays={"grad": GRAD, "x": DATA_OR_SHAPE},
        parse=forward.parse,
        results=_gradient_spec,
        run=_backward,
        saves=lambda parsed: Saved(),
        gradient=second,
        reach="plane",
        restated=None,
        schema=Schema("Tensor grad, Tensor? x, SymInt[]? shape, int[]? order, str options"),
    )
    return forward, backward


SUM_POOL, SUM_POOL_BACKWARD = _ops("sum_pool", SLIDING, mean=False)
AVG_POOL, AVG_POOL_BACKWARD = _ops("avg_pool", SLIDING, mean=True)
ADAPTIVE_AVG_POOL, ADAPTIVE_AVG_POOL_BACKWARD = _ops("adaptive_avg_pool", ADAPTIVE, mean=True)
