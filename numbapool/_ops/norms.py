"""Lp pooling, and its gradient."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import partial
from typing import Any, cast

from numbapool._arrays.operand import Operand, Spec
from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.dtypes import FLOAT64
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
from numbapool._formulas.pairwise import Cleared
from numbapool._formulas.total import float_work
from numbapool._geometry.labels import Labelling
from numbapool._geometry.stencil import BOX, Stencil
from numbapool._kernels.task import Pass
from numbapool._ops import pooling
from numbapool._ops.arguments import SLIDING, Pooling
from numbapool._ops.extremes import find_winners
from numbapool._ops.missing import (
    cells_of,
    clear_missing,
    fill,
    is_sparse,
    marks_of,
    missing_in,
    too_few,
)
from numbapool._ops.record import Arguments, Op, Role, Saved, Specs, Standard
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
        self.source = given["x"].dtype


def _saves(parsed: Norms) -> Saved:
    p, dtype = parsed.p, parsed.source
    is_exact = p not in (1, math.inf) and norm_work(1, p, dtype, dtype) is dtype
    return Saved(("x", *SLIDING.arrays), result="y" if is_exact else None)


def _results(parsed: Norms, specs: Specs) -> list[Spec]:
    x = specs["x"]
    return pooling.pooled_floats(parsed, x)


def _norms(parsed: Norms, call: Call, x: Operand, y: Operand) -> Operand:
    """Write the norms of the cells that are there."""
    stencil = parsed.stencil(call)
    formula = norm(x.dtype, y.dtype, stencil.most_cells(call.window), parsed.p)
    formula = replace(formula, missing=missing_in(x, parsed.omit))
    call.run(
        Pass(formula, call.window, parsed.p, stencil=stencil), ForwardArrays(x, y, mask=x.mask)
    )
    return y


def _forward(parsed: Norms, call: Call) -> Any:
    x = call.cells(cells_of(call, parsed.omit))
    y, masked = _norms(parsed, call, x, call.target()), call.spec.masked
    if is_sparse(parsed, missing_in(x, parsed.omit)):
        few = too_few(call, parsed, x, call.window, parsed.stencil(call), masked)
        if masked:
            return call.result(y._replace(mask=few))
        fill(call, y, few, math.nan)
    return call.result(y)


def _gradient_spec(parsed: Norms, specs: Specs) -> list[Spec]:
    result = pooling.gradient_for_x(parsed, specs, "the gradient depends on its values")
    if "y" in specs and specs["y"].dtype.kind != "f":
        raise TypeError(
            f"y must be the floating result of lp_pool, not of dtype {specs['y'].dtype}"
        )
    return result


def _cleared(call: Call, array: Operand, few: Operand) -> Operand:
    copy = call.per_window(array.dtype)
    call.pairwise(Cleared, array, few, copy)
    return copy


def _backward(parsed: Norms, call: Call) -> Any:
    window, p, dtype, stencil = call.window, parsed.p, call.spec.dtype, parsed.stencil(call)
    x, dx, labelling, saved = call.dense(cells_of(call, parsed.omit)), call.target(), None, None
    grad, taps = call.dense(call.inputs["grad"]), Stencil(stencil.footprint)
    terms = stencil.most_shares(window)
    formula = SignGradient(dtype, float_work(terms, dtype), x.dtype)
    if p == math.inf:
        peak = Extreme(x.dtype, dtype, True, missing=missing_in(x, parsed.omit))
        labelling, y, taps = Labelling.compact(window), call.per_window(dtype, dx), BOX
        saved = find_winners(call, PeakWinner, peak, x, y, labelling, stencil)
        formula = PeakGradient(dtype, formula.work, labels=saved.dtype, source=x.dtype)
    elif p != 1:
        if "y" in call.inputs:
            saved = call.dense(call.inputs["y"])
        else:  # The forward result again, which is not rounded to a half.
            saved = _norms(parsed, call, x, call.per_window(norm_work(1, p, dtype, x.dtype)))
        formula = norm_gradient(dtype, x.dtype, saved.dtype, terms, p)
    if parsed.min_count > 1:  # A window whose gradient and norm are 0 passes nothing.
        few = too_few(call, parsed, x, window, stencil, as_mask=False)
        grad = _cleared(call, grad, few)
        saved = _cleared(call, saved, few) if saved and not labelling else saved
    arrays = BackwardArrays(grad, saved, x, dx)
    if not _in_factors(call, p, taps, arrays):
        call.run(Pass(formula, window, p, labelling=labelling, stencil=taps), arrays)
    clear_missing(call, dx, cast(Operand, marks_of(call, x, parsed.omit)))
    return call.gradient(dx)


def _in_factors(call: Call, p: float, stencil: Stencil, arrays: BackwardArrays) -> bool:
    """Compute the gradient by way of that of a sum, if that is safe and pays."""
    (grad, y, x, dx), window = arrays, call.window
    safe = has_factors(p, *(array.dtype for array in arrays if array))
    if not safe or window.most_windows <= FACTORS_FROM:
        return False

    def divide(whole: Portion, shares: Operand) -> None:
        call.pairwise(NormShares, whole.windows(grad), whole.windows(y), shares, p)

    def multiply(own: Portion, sums: Operand) -> None:
        call.pairwise(NormSlopes, sums, own.cells(x), own.cells(dx), p)

    summing = summing_pass(window, stencil, FLOAT64 if y else grad.dtype, FLOAT64, FLOAT64.stored)
    return sum_in_slabs(call, summing, grad, dx, divide if y else None, multiply)


def _restated(standard: Standard, parsed: Norms, x: Any) -> Any:
    x, window = standard.extended(x, parsed.window, parsed.cval_number), parsed.window.extended
    if parsed.p == math.inf:
        return standard.extreme(abs(x), window, True).clip(0, None)
    return standard.total(abs(x) ** parsed.p, window) ** (1 / parsed.p)


LP_POOL_BACKWARD = Op(
    name="lp_pool_backward",
    arrays={
        "grad": GRAD,
        "x": DATA_OR_SHAPE,
        "y": Role(partial(read_array, masks="zero")),
        **SLIDING.arrays,
    },
    parse=Norms,
    results=_gradient_spec,
    run=_backward,
    saves=lambda parsed: Saved(),
    gradient=lambda tape, key, grad: pooling.no_second_derivative("lp_pool"),
    reach="plane",
    keeps=None,
    restated=None,
    schema=SLIDING.schema(
        "Tensor grad, Tensor? x, Tensor? y, SymInt[]? shape, int[]? order, str options"
    ),
)
LP_POOL = Op(
    name="lp_pool",
    arrays={"x": DATA, **SLIDING.arrays},
    parse=Norms,
    results=_results,
    run=_forward,
    saves=_saves,
    gradient=lambda tape, key, grad: tape.apply(LP_POOL_BACKWARD, grad),
    reach=SLIDING.reach,
    keeps=lambda parsed: "unit",
    restated=_restated,
    schema=SLIDING.schema("Tensor x, str options"),
)
