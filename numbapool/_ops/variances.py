"""Variance and standard deviation over windows, and their gradients."""

from __future__ import annotations

from functools import partial
from typing import Any, cast

from numbapool._arrays.operand import Operand, Spec
from numbapool._base import checks
from numbapool._base.dtypes import FLOAT64, result_dtype
from numbapool._engine.call import Call
from numbapool._engine.portions import Portion
from numbapool._formulas.base import BackwardArrays, ForwardArrays
from numbapool._formulas.variance import (
    Excess,
    Moments,
    Product,
    ScaledMoments,
    ScaledVariance,
    Variance,
    VarianceGradient,
)
from numbapool._geometry.parsing import LIMIT
from numbapool._geometry.stencil import Stencil
from numbapool._kernels.task import Pass
from numbapool._ops import pooling, summing
from numbapool._ops.arguments import SLIDING, Pooling
from numbapool._ops.missing import cells_of, clear_missing, marks_of, missing_in, too_few
from numbapool._ops.record import Arguments, Keeps, Op, Saved, Specs

#: A gradient in factors takes two sums. They pay where a cell is in more windows than this.
FACTORS_FROM = 24


class Variances(Pooling):
    """The arguments of a variance, or of its `root`."""

    def __init__(self, given: Arguments, root: bool) -> None:
        super().__init__(given, SLIDING.window)
        self.root, self.dtype = root, result_dtype(given["dtype"])
        self.ddof = checks.integer(given["ddof"], "ddof", 0, LIMIT)

    def measure(self, call: Call, kinds: Any, x: Operand, *results: Operand) -> None:
        """Run a pass of a formula. Of its two `kinds`, the second is for float64."""
        kind, missing = kinds[x.dtype is FLOAT64], missing_in(x, self.omit)
        formula = kind(x.dtype, results[0].dtype, self.ddof, self.root, missing=missing)
        least = min(max(self.min_count, self.ddof + 1), self.window.most_cells + 1)
        work = Pass(formula, self.window, float(least), stencil=self.stencil(call))
        call.run(work, ForwardArrays(x, *results)._replace(mask=x.mask))


def _results(parsed: Variances, specs: Specs) -> list[Spec]:
    return pooling.pooled_floats(parsed, specs["x"], parsed.dtype)


def _forward(parsed: Variances, call: Call) -> Any:
    x, y = call.cells(cells_of(call, parsed.omit)), call.target()
    parsed.measure(call, (Variance, ScaledVariance), x, y)
    if call.spec.masked:
        taps = call.window, parsed.stencil(call)
        y = y._replace(mask=too_few(call, parsed, x, *taps, as_mask=True, least=parsed.ddof + 1))
    return call.result(y)


def _in_factors(call: Call, stencil: Stencil, arrays: BackwardArrays) -> bool:
    """Compute the gradient as ``x * sum(factors) - sum(factors * means)``, if that pays.

    In float64 that loses a few times what the rounding of the means has. Equal cells have no
    factor.
    """
    (factors, means, x, dx), window = arrays, call.window
    work = summing.summing_pass(window, stencil, FLOAT64, FLOAT64, FLOAT64.stored)
    if window.most_windows <= FACTORS_FROM or not summing.pays(call, work):
        return False
    offsets = call.allocate(window.shape, FLOAT64)

    def finish(own: Portion, sums: Operand) -> None:
        call.pairwise(Product, own.cells(x), sums, sums)
        call.pairwise(Excess, sums, own.cells(offsets), own.cells(dx))

    call.pairwise(Product, means, factors, means)
    summing.sum_in_slabs(call, work, means, offsets, None)
    return summing.sum_in_slabs(call, work, factors, dx, None, finish)


def _backward(parsed: Variances, call: Call) -> Any:
    x, dx = call.dense(cells_of(call, parsed.omit)), call.target()
    factors, means = call.per_window(FLOAT64), call.per_window(FLOAT64)
    parsed.measure(call, (Moments, ScaledMoments), x, factors, means)
    call.pairwise(Product, call.dense(call.inputs["grad"]), factors, factors)
    arrays, stencil = BackwardArrays(factors, means, x, dx), Stencil(parsed.stencil(call).footprint)
    if not _in_factors(call, stencil, arrays):
        formula = VarianceGradient(FLOAT64, FLOAT64.stored, dx.dtype, x.dtype)
        call.run(Pass(formula, call.window, stencil=stencil), arrays)
    clear_missing(call, dx, cast(Operand, marks_of(call, x, parsed.omit)))
    return call.gradient(dx)


def _saves(parsed: Variances) -> Saved:
    pooling.check_floating(parsed.dtype)
    return Saved(("x", *SLIDING.arrays))


def _ops(name: str, root: bool) -> tuple[Op[Variances], Op[Variances]]:
    keeps: Keeps = "unit" if root else "nothing"
    parse = partial(Variances, root=root)
    forward = pooling.sliding_op(name, parse, _results, _forward, _saves, lambda _: keeps)
    return pooling.with_gradient(forward, _backward, "the gradient depends on its values")


VAR_POOL, VAR_POOL_BACKWARD = _ops("var_pool", root=False)
STD_POOL, STD_POOL_BACKWARD = _ops("std_pool", root=True)
