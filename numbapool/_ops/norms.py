"""Lp pooling, and its gradient."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from numbapool._arrays.operand import Operand, Spec
from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.dtypes import FLOAT64, DType
from numbapool._engine.call import Call
from numbapool._engine.portions import Portion
from numbapool._formulas.base import BackwardArrays, ForwardArrays
from numbapool._formulas.extreme import Extreme
from numbapool._formulas.norm import PeakWinner, norm, norm_work
from numbapool._formulas.norm_gradient import (
    NormShares,
    NormSlopes,
    PeakGradient,
    SignGradient,
    has_factors,
    norm_gradient,
)
from numbapool._formulas.total import float_work
from numbapool._geometry.labels import Labelling
from numbapool._geometry.stencil import Border
from numbapool._kernels.task import Pass
from numbapool._ops import pooling
from numbapool._ops.extremes import find_winners
from numbapool._ops.pooling import SLIDING, Pooling
from numbapool._ops.record import Arguments, Op, Role, Saved, Schema, Specs, Standard
from numbapool._ops.roles import DATA, DATA_OR_SHAPE, GRAD
from numbapool._ops.summing import sum_in_slabs, summing_pass

#: The factors of a gradient take two more passes. They pay where a cell is in more windows.
FACTORS_FROM = 96


class Norms(Pooling):
    """The arguments of Lp pooling."""

    def __init__(self, given: Arguments) -> None:
        super().__init__(given, SLIDING.window)
        self.p = checks.real(given["p"], "p")
        if not self.p > 0:
            raise ValueError(f"p must be above 0, or inf, not {given['p']}")


def _results(parsed: Norms, specs: Specs) -> list[Spec]:
    x = specs["x"]
    return pooling.pooled(parsed, x, x.dtype if x.dtype.kind == "f" else FLOAT64)


def _forward(parsed: Norms, call: Call) -> Any:
    formula = norm(call.inputs["x"].dtype, call.spec.dtype, call.window.most_cells, parsed.p)
    return pooling.reduce_windows(parsed, call, formula, parsed.p)


def _gradient_spec(parsed: Norms, specs: Specs) -> list[Spec]:
    result = pooling.gradient_for_x(parsed, specs, "the gradient depends on its values")
    if "y" in specs and specs["y"].dtype.kind != "f":
        raise TypeError(
            f"y must be the floating result of lp_pool, not of dtype {specs['y'].dtype}"
        )
    return result


def _backward(parsed: Norms, call: Call) -> Any:
    window, p, dtype = call.window, parsed.p, call.spec.dtype
    x, dx, labelling, saved = call.inputs["x"], call.target(), None, None
    # A cell of 0 adds nothing to a norm, and gets no gradient.
    x = call.dense(read_array(x.given, "x", masks="zero") if x.mask else x)
    work = float_work(window.most_windows, dtype)
    formula = SignGradient(dtype, work, x.dtype)
    if p == math.inf:
        labelling, peak = Labelling.compact(window), Extreme(x.dtype, dtype, True)
        saved = find_winners(call, peak, x, call.per_window(dtype, dx), labelling, kind=PeakWinner)
        formula = PeakGradient(dtype, work, labels=saved.dtype, source=x.dtype)
    elif p != 1:
        saved = call.dense(call.inputs["y"]) if "y" in call.inputs else _norms(call, x, dtype, p)
        formula = norm_gradient(dtype, x.dtype, saved.dtype, window.most_windows, p)
    arrays = BackwardArrays(call.dense(call.inputs["grad"]), saved, x, dx)
    if not _in_factors(call, p, arrays):
        call.run(Pass(formula, window, p, labelling=labelling), arrays)
    return call.gradient(dx)


def _norms(call: Call, x: Operand, grad: DType, p: float) -> Operand:
    """Compute the forward result again, without rounding it to a half."""
    y = call.per_window(norm_work(1, p, grad, x.dtype))
    formula = norm(x.dtype, y.dtype, call.window.most_cells, p)
    call.run(Pass(formula, call.window, p), ForwardArrays(x, y))
    return y


def _in_factors(call: Call, p: float, arrays: BackwardArrays) -> bool:
    """Compute the gradient by way of that of a sum, if that is safe and pays."""
    (grad, y, x, dx), window = arrays, call.window
    safe = has_factors(p, *(array.dtype for array in arrays if array))
    if not safe or window.most_windows <= FACTORS_FROM:
        return False

    def divide(whole: Portion, shares: Operand) -> None:
        call.pairwise(NormShares, whole.windows(grad), whole.windows(y), shares, p)

    def multiply(own: Portion, sums: Operand) -> None:
        call.pairwise(NormSlopes, sums, own.cells(x), own.cells(dx), p)

    summing = summing_pass(window, FLOAT64 if y else grad.dtype, FLOAT64, FLOAT64.stored)
    return sum_in_slabs(call, summing, grad, dx, divide if y else None, multiply)


def _restated(standard: Standard, parsed: Norms, x: Any) -> Any:
    if parsed.p == math.inf:
        return standard.extreme(abs(x), parsed.window, True, Border()).clip(0, None)
    return standard.total(abs(x) ** parsed.p, parsed.window) ** (1 / parsed.p)


LP_POOL_BACKWARD = Op(
    name="lp_pool_backward",
    arrays={"grad": GRAD, "x": DATA_OR_SHAPE, "y": Role(partial(read_array, masks="zero"))},
    parse=Norms,
    results=_gradient_spec,
    run=_backward,
    saves=lambda parsed: Saved(),
    gradient=lambda tape, key, grad: pooling.no_second_derivative("lp_pool"),
    reach="plane",
    restated=None,
    schema=Schema("Tensor grad, Tensor? x, Tensor? y, SymInt[]? shape, int[]? order, str options"),
)
LP_POOL = Op(
    name="lp_pool",
    arrays={"x": DATA},
    parse=Norms,
    results=_results,
    run=_forward,
    saves=lambda parsed: Saved(("x",)),
    gradient=lambda tape, key, grad: tape.apply(LP_POOL_BACKWARD, grad),
    reach=SLIDING.reach,
    restated=_restated,
    schema=Schema("Tensor x, str options"),
)
