"""Each gradient of pooling as passes over arrays."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any, cast

from numbapool._arrays.operand import Operand
from numbapool._arrays.reading import read_array
from numbapool._base import checks
from numbapool._base.dtypes import BOOL, DTYPES, FLOAT64, UNSIGNED, DType
from numbapool._engine.call import Call
from numbapool._formulas.base import NONE_MISSING, BackwardArrays, ForwardArrays
from numbapool._formulas.extreme import Extreme, Routed
from numbapool._formulas.missing import Counts, SparseSpread
from numbapool._formulas.norm import PeakWinner, norm, norm_work
from numbapool._formulas.norm_gradient import (
    NormShares,
    NormSlopes,
    PeakGradient,
    SignGradient,
    has_factors,
    norm_gradient,
)
from numbapool._formulas.pairwise import Cleared, Divided
from numbapool._formulas.total import Total, float_work, spread
from numbapool._geometry.labels import Labelling
from numbapool._geometry.layout import OrderedShape
from numbapool._geometry.parsing import Adaptive, Geometry
from numbapool._geometry.stencil import Stencil
from numbapool._geometry.window import Window
from numbapool._kernels.task import Pass
from numbapool._ops.missing import missing_in, read_cells
from numbapool._ops.passes import Mean, division, find_winners, power_of, result_dtype
from numbapool._ops.summing import pays_in_slabs, sum_shares, summed_portions, summing_pass

#: The factors of an Lp gradient take two more passes. They pay where a cell is in more windows.
FACTORS_FROM = 96


def read_grad(grad: Any) -> Operand:
    """Describe the argument `grad`. A masked entry passes no gradient."""
    operand = read_array(grad, "grad", masks="zero")
    if operand.dtype.kind != "f":
        raise TypeError(f"grad must have a floating dtype, not {operand.dtype}")
    return operand


def read_gradient(
    grad: Operand, x: Any, omit: bool, needs: str
) -> tuple[dict[str, Operand], tuple[int, ...]]:
    """Return `grad` and `x`, and the shape of `x`. `needs` says why a shape will not do for it."""
    inputs = {"grad": grad}
    if not isinstance(x, tuple):
        inputs["x"] = read_cells(x, omit)
        return inputs, inputs["x"].shape
    if needs:
        raise TypeError(
            f"x must be the array itself, not a shape such as {checks.show(x)}: {needs}"
        )
    return inputs, x if isinstance(x, OrderedShape) else checks.shape_of(x, "the shape x")


def check_pooled_shape(name: str, shape: tuple[int, ...], window: Window, hint: str = "") -> None:
    """Refuse an array that has not one element for each window."""
    if shape != window.result_shape:
        raise ValueError(
            f"{name} must have the shape {window.result_shape} that pooling {window.shape} "
            f"gives, not {shape}{hint}"
        )


def check_per_window(
    window: Window, inputs: dict[str, Operand], x: Any, **saved: Any
) -> dict[str, Operand]:
    """Add what a forward pass saved to the inputs, and check that all but `x` fit the windows."""
    inputs = inputs | {
        name: read_array(array, name, masks="zero" if name == "y" else "refuse")
        for name, array in saved.items()
        if array is not None
    }
    hint = "; to give x's shape, use a tuple" if isinstance(x, list) else ""
    for name, operand in inputs.items():
        if name != "x":
            check_pooled_shape(name, operand.shape, window, hint)
    return inputs


def _backward_call(
    grad: Operand, x: Any, geometry: Geometry, omit: bool, out: Any, needs: str, **saved: Any
) -> tuple[Call, dict[str, Operand]]:
    inputs, shape = read_gradient(grad, x, omit, needs)
    window = geometry.on(tuple(shape))
    inputs = check_per_window(window, inputs, x, **saved)
    return Call(window, inputs, out, shape, inputs["grad"].dtype), inputs


def route(call: Call, grad: Operand, labels: Operand, labelling: Labelling, dx: Operand) -> Any:
    """Send each window's gradient to its winner, and return the caller's array."""
    window = call.window
    formula = Routed(grad.dtype, float_work(window.most_windows, grad.dtype), labels.dtype)
    call.run(
        Pass(formula, window, labelling=labelling),
        BackwardArrays(call.dense(grad), labels, None, dx),
    )
    return call.gradient(dx)


def extreme_backward(
    largest: bool,
    grad: Any,
    x: Any,
    geometry: Geometry,
    omit: bool,
    indices: Any,
    offsets: Any,
    out: Any,
) -> Any:
    """The gradient of max or min pooling. Winners that were not saved are found again."""
    if indices is not None and offsets is not None:
        raise ValueError("give indices or offsets, not both")
    saved = indices is not None or offsets is not None
    kinds = "indices" if isinstance(geometry, Adaptive) else "indices or offsets"
    needs = "" if saved else f"without {kinds}, its values tell which cells won"
    call, inputs = _backward_call(
        read_grad(grad), x, geometry, omit, out, needs, indices=indices, offsets=offsets
    )
    window = call.window
    with call:
        dx = call.target()
        if saved:
            labelling = Labelling("offsets" if indices is None else "indices", window)
            labelling.check(inputs[labelling.name].dtype)
            labels = call.dense_labels(inputs[labelling.name], labelling)
        else:
            labelling, source = Labelling.compact(window), call.dense(inputs["x"])
            extreme = Extreme(source.dtype, source.dtype, largest, missing=missing_in(source, omit))
            y = call.per_window(source.dtype, unused=dx)
            labels = find_winners(call, extreme, source, y, labelling)
        return route(call, inputs["grad"], labels, labelling, dx)


@lru_cache(maxsize=1024)
def _spreading(
    window: Window, dtype: DType, mean: Mean | None
) -> tuple[Pass, Pass | None, Pass | None]:
    """Return the walk that is a total's gradient; and to do without it, a division and a sum."""
    divisor, by, count_padding = division(window, mean)
    formula = spread(dtype, window.most_windows, divisor, by)
    walk, work = Pass(formula, window, by, count_padding), formula.work
    if divisor == "none":
        return walk, None, summing_pass(window, dtype, dtype, work)
    dividing = Total(dtype, DTYPES[work.name], work, work, divisor)
    return (
        walk,
        walk._replace(formula=dividing, stencil=Stencil(reduced=True)),
        summing_pass(window, dividing.result, dtype, work),
    )


def _spread(call: Call, mean: Mean | None, grad: Operand, dx: Operand) -> None:
    walk, dividing, summing = _spreading(call.window, grad.dtype, mean)
    if not (summing and pays_in_slabs(call, summing)):
        call.run(walk, BackwardArrays(grad, None, None, dx))
        return
    dtype = summing.formula.dtypes.x
    for whole, own in summed_portions(call, summing, dtype.size if dividing else 0):
        shares = own.windows(grad)
        if dividing:
            shares = call.allocate(shares.shape, dtype)
            call.run(
                dividing._replace(window=whole.window), ForwardArrays(own.windows(grad), shares)
            )
        sum_shares(call, summing, own.window, shares, own.cells(dx))


@lru_cache(maxsize=1024)
def _spreading_around_holes(
    window: Window, dtype: DType, mean: Mean | None, marks: DType
) -> tuple[Pass | None, Pass, Pass | None]:
    """Return the pass that counts for a mean; then the walk, or else the sum, as `_spreading`."""
    by, counting, counts = mean.divisor if mean else None, None, None
    work = spread(dtype, window.most_windows, "fixed", by or 1.0).work
    if mean:
        most = window.taps if mean.count_padding else window.most_cells
        counts = next((one for one in UNSIGNED[:3] if most <= one.limits[1]), FLOAT64)
        counting = mean._replace(divisor=by and 1).counting(Counts, window, marks, counts)
    return (
        counting,
        Pass(SparseSpread(dtype, work, marks, counts, bool(by)), window, by or 1.0),
        summing_pass(window, DTYPES[work.name] if mean else dtype, dtype, work, by),
    )


def _spread_around_holes(
    call: Call, mean: Mean | None, grad: Operand, marks: Operand, dx: Operand
) -> None:
    """Do as `_spread`. `marks` is a mask, or else the values, of which NaN is missing."""
    counting, walk, summing = _spreading_around_holes(call.window, grad.dtype, mean, marks.dtype)
    counts = counting and call.per_window(cast(Counts, counting.formula).result)
    if counting:
        call.run(counting, ForwardArrays(marks, counts))
    if not (summing and pays_in_slabs(call, summing)):
        call.run(walk, BackwardArrays(grad, counts, marks, dx))
        return
    dtype = summing.formula.dtypes.x
    for _, own in summed_portions(call, summing, dtype.size if counts else 0):
        shares = own.windows(grad)
        if counts:
            shares = call.allocate(shares.shape, dtype)
            call.pairwise(Divided, own.windows(grad), own.windows(counts), shares)
        sum_shares(call, summing, own.window, shares, own.cells(dx))
    call.pairwise(Cleared, dx, marks, dx)


def total_backward(
    mean: Mean | None, grad: Any, x: Any, geometry: Geometry, omit: bool, dtype: Any, out: Any
) -> Any:
    """The gradient of sum or mean pooling."""
    result_dtype(dtype)
    grad = read_grad(grad)
    masked = grad.given is not None
    cause = "under nan_policy='omit'" if omit else "as grad is masked" if masked else ""
    needs = cause and f"{cause}, it must tell which cells are missing"
    call, inputs = _backward_call(grad, x, geometry, omit, out, needs)
    source = inputs.get("x")
    missing = missing_in(source, omit) if source else NONE_MISSING
    if mean:
        mean.check_count(source, omit)
    sparse = mean.needs_counting(missing) if mean else missing != NONE_MISSING
    with call:
        grad, dx = call.dense(inputs["grad"]), call.target()
        if sparse and source:
            # Values of dtype bool would be taken for a mask.
            values = source._replace(dtype=UNSIGNED[0]) if source.dtype is BOOL else source
            _spread_around_holes(call, mean, grad, call.dense(source.mask or values), dx)
        else:
            _spread(call, mean, grad, dx)
        return call.gradient(dx)


def norm_backward(grad: Any, x: Any, geometry: Geometry, p: Any, y: Any, out: Any) -> Any:
    """The gradient of Lp pooling."""
    power, needs = power_of(p), "the gradient depends on its values"
    call, inputs = _backward_call(read_grad(grad), x, geometry, False, out, needs, y=y)
    if "y" in inputs and inputs["y"].dtype.kind != "f":
        raise TypeError(
            f"y must be the floating result of lp_pool, not of dtype {inputs['y'].dtype}"
        )
    window, dtype = call.window, inputs["grad"].dtype
    work = float_work(window.most_windows, dtype)
    with call:
        source, dx, labelling, saved = inputs["x"], call.target(), None, None
        # A cell of 0 adds nothing to a norm, and gets no gradient.
        source = call.dense(read_array(source.given, "x", masks="zero") if source.mask else source)
        formula: SignGradient
        if power == 1:
            formula = SignGradient(dtype, work, source.dtype)
        elif power == math.inf:
            labelling, peak = Labelling.compact(window), Extreme(source.dtype, dtype, True)
            peaks = call.per_window(dtype, unused=dx)
            saved = find_winners(call, peak, source, peaks, labelling, kind=PeakWinner)
            formula = PeakGradient(dtype, work, labels=saved.dtype, source=source.dtype)
        else:
            saved = call.dense(inputs["y"]) if "y" in inputs else _norms(call, source, dtype, power)
            formula = norm_gradient(dtype, source.dtype, saved.dtype, window.most_windows, power)
        arrays = BackwardArrays(call.dense(inputs["grad"]), saved, source, dx)
        if not _in_factors(call, power, arrays):
            call.run(Pass(formula, window, power, labelling=labelling), arrays)
        return call.gradient(dx)


def _in_factors(call: Call, p: float, arrays: BackwardArrays) -> bool:
    """Compute the gradient of Lp pooling by way of that of a sum, if that is safe and pays."""
    (grad, y, x, dx), window = arrays, call.window
    safe = has_factors(p, *(array.dtype for array in arrays if array))
    if not safe or window.most_windows <= FACTORS_FROM:
        return False
    summing = summing_pass(window, FLOAT64 if y else grad.dtype, FLOAT64, FLOAT64.stored)
    if not (summing and pays_in_slabs(call, summing)):
        return False
    for _, own in summed_portions(call, summing, FLOAT64.size if y else 0, FLOAT64.size):
        shares = own.windows(grad)
        if y:
            shares = call.allocate(shares.shape, FLOAT64)
            call.pairwise(NormShares, own.windows(grad), own.windows(y), shares, p)
        totals = call.allocate(own.window.shape, FLOAT64)
        sum_shares(call, summing, own.window, shares, totals)
        call.pairwise(NormSlopes, totals, own.cells(x), own.cells(dx), p)
        del totals  # Or it would still be there beside the next one.
    return True


def _norms(call: Call, x: Operand, grad: DType, p: float) -> Operand:
    """Compute the forward result again, without rounding it to a half."""
    y = call.per_window(norm_work(1, p, grad, x.dtype))
    formula = norm(x.dtype, y.dtype, call.window.most_cells, p)
    call.run(Pass(formula, call.window, p), ForwardArrays(x, y))
    return y
