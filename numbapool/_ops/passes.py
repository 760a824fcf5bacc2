"""Each forward pooling operation as passes over arrays: which formulas run, and on what."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple, cast

import numpy as np

from numbapool._arrays.operand import Operand
from numbapool._base import checks
from numbapool._base.dtypes import BOOL, FLOAT64, DType, dtype_named
from numbapool._engine.call import Call
from numbapool._engine.dispatch import backend
from numbapool._formulas.base import NONE_MISSING, ForwardArrays, Missing, Reduction
from numbapool._formulas.extreme import Extreme, MaskedWinner, Winner
from numbapool._formulas.missing import Counting, SparseMean
from numbapool._formulas.norm import norm
from numbapool._formulas.pairwise import Rescued
from numbapool._formulas.total import Divisor, Total, in_range, total
from numbapool._geometry.labels import Labelling
from numbapool._geometry.parsing import Geometry
from numbapool._geometry.stencil import BOX, Stencil
from numbapool._geometry.window import Window
from numbapool._kernels.task import Pass
from numbapool._ops.missing import mask_of_windows, missing_in, read_cells, settled


class Mean(NamedTuple):
    """How a sum becomes a mean."""

    count_padding: bool = False
    divisor: float | None = None
    min_count: int = 1

    @classmethod
    def checked(cls, count_include_pad: Any, divisor: Any, min_count: Any) -> Mean:
        """Validate the arguments of a mean."""
        if divisor is not None:
            divisor = checks.real(divisor, "divisor")
            if not 2.0**-1022 <= abs(divisor) < math.inf:
                raise ValueError(f"divisor must be finite and not zero or subnormal, not {divisor}")
        return cls(
            checks.flag(count_include_pad, "count_include_pad"),
            divisor,
            checks.integer(min_count, "min_count", 1),
        )

    def check_count(self, x: Operand | None, omit: bool) -> None:
        """Refuse a `min_count` where no cell can be missing."""
        if self.min_count > 1 and not (omit or (x and x.mask)):
            raise ValueError(
                f"min_count={checks.show(self.min_count)} needs nan_policy='omit' or a masked "
                "array: otherwise no cell is missing"
            )

    def needs_counting(self, missing: Missing) -> bool:
        """Tell whether the cells that are there must be counted in each window."""
        return missing != NONE_MISSING or self.min_count > 1

    def counting(
        self, kind: type[Counting], window: Window, source: DType, result: DType, **more: Any
    ) -> Pass:
        """Return a pass of a formula that counts missing cells."""
        counter = np.dtype(np.int32 if window.most_cells < 2**31 - 1 else np.int64)
        formula = kind(source, result, counter, self.count_padding, self.divisor, **more)
        least = min(self.min_count, window.most_cells + 1)
        return Pass(formula, window, float(least), self.count_padding)


def division(window: Window, mean: Mean | None) -> tuple[Divisor, float, bool]:
    """Return the kind of divisor, its value if it is fixed, and whether padding is counted."""
    if mean is None:
        return "none", 1.0, False
    if mean.divisor is not None:
        return "fixed", mean.divisor, False
    if all(span.always_full(mean.count_padding) for span in window.spans):
        return "fixed", float(window.taps), False
    return "count", 1.0, mean.count_padding


def result_dtype(dtype: Any) -> DType | None:
    """Validate the `dtype` of a sum or a mean."""
    if dtype is None:
        return None
    if (found := dtype_named(dtype)) and found.kind != "b":
        return found
    named = isinstance(dtype, np.dtype) or checks.is_instance(dtype, "torch", "dtype")
    given = dtype if named else getattr(dtype, "__name__", checks.show(dtype))
    raise TypeError(
        f"dtype must be an integer type, float16, bfloat16, float32 or float64, not {given}"
    )


def power_of(p: Any) -> float:
    """Validate the `p` of a norm."""
    power = checks.real(p, "p")
    if not power > 0:
        raise ValueError(f"p must be above 0, or inf, not {p}")
    return power


@lru_cache(maxsize=1024)
def _extreme_pass(window: Window, dtype: DType, largest: bool, missing: Missing) -> Pass:
    return Pass(Extreme(dtype, dtype, largest, missing=missing), window)


@lru_cache(maxsize=1024)
def _total_passes(
    window: Window,
    source: DType,
    result: DType | None,
    mean: Mean | None,
    missing: Missing,
    on_host: bool,
) -> tuple[Pass, Pass | None]:
    """Return the pass of a sum or a mean, and any that must follow it if it overflows.

    A processor flags an overflow for free. A GPU does not, so its kernels see to the range.
    """
    divisor, by, count_padding = division(window, mean)
    counting = mean if mean and mean.needs_counting(missing) else None
    if counting:
        divisor, by = "fixed", counting.divisor or 1.0

    def pass_of(formula: Total) -> Pass:
        if not counting:
            return Pass(formula, window, by, count_padding)
        return counting.counting(
            SparseMean, window, source, formula.result, total=formula, missing=missing
        )

    plain = replace(total(source, result, window.most_cells, divisor, by), missing=missing)
    # An integer result would not show which windows overflowed.
    retries = backend(None if on_host else 0).FLAGS_OVERFLOW and plain.result.kind == "f"
    safe = in_range(plain, widen=on_host)
    if safe is plain or not retries:
        return pass_of(safe), None
    return pass_of(plain), pass_of(safe)


@lru_cache(maxsize=1024)
def _norm_pass(window: Window, source: DType, p: float, missing: Missing) -> Pass:
    formula = norm(source, source if source.kind == "f" else FLOAT64, window.most_cells, p)
    return Pass(replace(formula, missing=missing), window, p)


def _reduce(
    source: Operand, work: Pass, out: Any, mean: Mean | None = None, rescue: Pass | None = None
) -> Any:
    window, result = work.window, cast(Reduction, work.formula).result
    with Call(window, {"x": source}, out, window.result_shape, result) as call:
        x, y = call.dense(source), call.target()
        arrays = ForwardArrays(x, y, mask=x.mask)
        if not rescue:
            call.run(work, arrays)
        elif call.overflows(work, arrays):
            again = call.per_window(result)
            call.run(rescue, arrays._replace(y=again))
            call.pairwise(Rescued, y, again, y)
        if x.mask and mean and mean.min_count > 1:
            y = y._replace(mask=call.per_window(BOOL))
            call.run(mean.counting(Counting, window, BOOL, BOOL), ForwardArrays(x.mask, y.mask))
        elif x.mask:
            y = y._replace(mask=mask_of_windows(call, x.mask, window))
        return call.result(y)


def find_winners(
    call: Call,
    extreme: Extreme,
    x: Operand,
    y: Operand,
    labelling: Labelling,
    stencil: Stencil = BOX,
    kind: type[Winner] = Winner,
) -> Operand:
    """Write each window's extreme to `y`, and return the winners' labels."""
    labels, missing = call.per_window(labelling.dtype), extreme.missing
    formula = (MaskedWinner if missing.mask and not missing.nan else kind)(
        x.dtype,
        y.dtype,
        extreme.largest,
        labels.dtype,
        labelling.carried(x.dtype),
        call.in_c_order,
        missing=missing,
    )
    call.run(
        Pass(formula, call.window, labelling=labelling, stencil=stencil),
        ForwardArrays(x, y, labels, x.mask),
    )
    return labels


def extreme_forward(
    largest: bool, x: Any, geometry: Geometry, omit: bool, indices: Any, offsets: Any, out: Any
) -> Any:
    """Max or min pooling."""
    source = read_cells(x, omit)
    window, dtype = geometry.on(source.shape), source.dtype
    labellings = [Labelling("indices", window)] if checks.flag(indices, "return_indices") else []
    labellings += [Labelling("offsets", window)] if checks.flag(offsets, "return_offsets") else []
    work = _extreme_pass(window, dtype, largest, missing_in(source, omit))
    formula = cast(Extreme, work.formula)
    with Call(window, {"x": source}, out, window.result_shape, dtype) as call:
        dense, y = call.dense(source), call.target()
        labels = [
            call.labels(find_winners(call, formula, dense, y, one), one) for one in labellings
        ]
        if not labels:
            call.run(work, ForwardArrays(dense, y, mask=dense.mask))
        result = call.result(settled(call, formula, dense, y, window))
        return (result, *labels) if labels else result


def total_forward(
    mean: Mean | None, x: Any, geometry: Geometry, omit: bool, dtype: Any, out: Any
) -> Any:
    """Sum pooling, or mean pooling."""
    source = read_cells(x, omit)
    window, result = geometry.on(source.shape), result_dtype(dtype)
    if mean:
        mean.check_count(source, omit)
    missing, on_host = missing_in(source, omit), source.device is None
    work, rescue = _total_passes(window, source.dtype, result, mean, missing, on_host)
    return _reduce(source, work, out, mean, rescue)


def norm_forward(x: Any, geometry: Geometry, p: Any, out: Any) -> Any:
    """Lp pooling."""
    source = read_cells(x, False)
    work = _norm_pass(
        geometry.on(source.shape), source.dtype, power_of(p), missing_in(source, False)
    )
    return _reduce(source, work, out)
