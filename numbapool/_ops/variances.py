"""Variance and standard deviation over windows, and their gradients."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple, cast

from numbapool._arrays.operand import Operand, Spec
from numbapool._base import checks
from numbapool._base.dtypes import FLOAT64, DType, result_dtype
from numbapool._engine.call import Call
from numbapool._engine.portions import Portion
from numbapool._formulas.base import BackwardArrays, ForwardArrays
from numbapool._formulas.power_sums import PowerMoments, PowerSums, exact_sums
from numbapool._formulas.variance import (
    Excess,
    Moments,
    Product,
    ScaledMoments,
    ScaledVariance,
    TameVariance,
    Variance,
    VarianceGradient,
)
from numbapool._geometry.parsing import LIMIT
from numbapool._geometry.stencil import Stencil
from numbapool._kernels.task import Pass
from numbapool._ops import pooling, summing
from numbapool._ops.arguments import SLIDING, Pooling
from numbapool._ops.missing import cells_of, clear_missing, marks_of, missing_in, too_few
from numbapool._ops.overflow import may_retry, run_in_range
from numbapool._ops.record import Arguments, Keeps, Op, Saved, Specs

#: A gradient in factors takes two sums. They pay where a cell is in more windows than this.
FACTORS_FROM = 24


class _Kinds(NamedTuple):
    """The formulas that give one kind of result."""

    plain: type[Variance]
    scaled: type[Variance]
    summed: type[Variance]


_VARIANCES = _Kinds(Variance, ScaledVariance, PowerSums)
_MOMENTS = _Kinds(Moments, ScaledMoments, PowerMoments)


class Variances(Pooling):
    """The arguments of a variance, or of its `root`."""

    def __init__(self, given: Arguments, root: bool) -> None:
        super().__init__(given, SLIDING.window)
        self.root, self.dtype = root, result_dtype(given["dtype"])
        self.ddof = checks.integer(given["ddof"], "ddof", 0, LIMIT)

    def pass_of(
        self, call: Call, kind: type[Variance], x: Operand, result: DType, **fields: Any
    ) -> Pass:
        """Return the pass of a formula, given the `fields` that only its kind has."""
        missing = missing_in(x, self.omit)
        formula = kind(x.dtype, result, self.ddof, self.root, missing=missing, **fields)
        least = min(max(self.min_count, self.ddof + 1), self.window.most_cells + 1)
        return Pass(formula, self.window, float(least), stencil=self.stencil(call))

    def general_pass(self, call: Call, kinds: _Kinds, x: Operand, result: DType) -> Pass:
        """Return the quickest pass that suits any values."""
        cells = self.stencil(call).most_cells(self.window)
        if x.device is None and (fields := exact_sums(x.dtype, cells)):
            return self.pass_of(call, kinds.summed, x, result, **fields)
        return self.pass_of(call, kinds.scaled if x.dtype is FLOAT64 else kinds.plain, x, result)


def _results(parsed: Variances, specs: Specs) -> list[Spec]:
    return pooling.pooled_floats(parsed, specs["x"], parsed.dtype)


def _forward(parsed: Variances, call: Call) -> Any:
    x, y = call.cells(cells_of(call, parsed.omit)), call.target()
    work, arrays = (
        parsed.general_pass(call, _VARIANCES, x, y.dtype),
        ForwardArrays(x, y, None, x.mask),
    )
    # A plan may work out the state of `cval` itself, and then no kernel would flag it.
    if (
        x.dtype is FLOAT64
        and may_retry(x.device, y.dtype)
        and TameVariance.takes(parsed.cval_number)
    ):
        run_in_range(call, parsed.pass_of(call, TameVariance, x, y.dtype), work, arrays)
    else:
        call.run(work, arrays)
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
    call.run(
        parsed.general_pass(call, _MOMENTS, x, FLOAT64), ForwardArrays(x, factors, means, x.mask)
    )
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
