"""Sum and mean pooling."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, replace
from typing import Any, Literal

import numpy as np

from numbapool._base.dtypes import FLOAT16, FLOAT64, INT64, UINT64, DType
from numbapool._formulas.base import (
    BackwardArrays,
    Gradient,
    Links,
    Reduction,
    State,
    Windows,
    taps_in,
)
from numbapool._geometry.grid import counted_taps
from numbapool._jit.lanes import Lanes, quick_divide, saturated

#: What a sum is divided by: nothing, the parameter, or each window's own count.
Divisor = Literal["none", "fixed", "count"]

_F32, _F64 = np.dtype(np.float32), np.dtype(np.float64)
#: The most additions in a row that are made in float32, whose error grows with their number.
_FLOAT32_TERMS = 256


def float_work(terms: int, *dtypes: DType) -> np.dtype[Any]:
    """Return the dtype in which to add up to `terms` floats that involve these types."""
    single = terms <= _FLOAT32_TERMS and all(one.exact == _F32 for one in dtypes)
    return _F32 if single else _F64


def most_terms(work: np.dtype[Any]) -> float:
    """Return a power of two that no count of terms exceeds, if they are added in some dtype."""
    # That many may be the runs of a footprint and the cells of each, together.
    return (_FLOAT32_TERMS / 2) ** 2 if work == _F32 else 2.0**64


def rounded(values: Lanes, dtype: DType) -> Lanes:
    """Store floats. An integer type rounds half to even, saturates and makes NaN 0."""
    if dtype.kind == "f":
        return dtype.encode(values)
    return saturated(values, dtype.stored, *dtype.limits)


@dataclass(frozen=True)
class Total(Reduction):
    """A sum, perhaps divided. Each window is added afresh, so no error outlives it."""

    accumulator: np.dtype[Any]
    #: The dtype of the division, or the accumulator's for a sum that is stored as it is.
    quotient: np.dtype[Any]
    divisor: Divisor

    separable = True

    @property
    def counts_taps(self) -> bool:
        return self.divisor == "count"

    @property
    def adds_exactly(self) -> bool:
        return self.source.kind != "f"

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        value = self.source.decode(stored)
        value = np.where(value == value, value, 0) if self.missing.nan else value
        return (value.astype(self.accumulator),)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return (a[0] + b[0],)

    def count(self, windows: Windows, parameter: Lanes) -> Lanes:
        """Return what each window's sum is divided by."""
        if self.divisor == "count":
            return taps_in(windows, self.quotient)
        return parameter.astype(self.quotient) if self.divisor == "fixed" else self.quotient.type(1)

    def _quotient(self, total: Lanes, count: Lanes) -> Lanes:
        total = total.astype(self.quotient)
        return total if self.divisor == "none" else quick_divide(total, count)

    def divided(self, state: State, count: Lanes) -> Lanes:
        """Return the lanes to store, given what each sum is divided by."""
        if self.quotient.kind != "f":
            return self.result.encode(state[0])
        return rounded(self._quotient(state[0], count), self.result)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        return (self.divided(state, self.count(windows, parameter)),)


def _as(kind: type[Total], formula: Total) -> Total:
    return kind(**{field.name: getattr(formula, field.name) for field in fields(formula)})


class ScaledTotal(Total):
    """A sum of floats that cannot overflow on the way. It also adds the cells scaled down.

    That second sum loses the smallest numbers, so it serves only where the first is not finite.
    """

    @property
    def _scale(self) -> float:
        return most_terms(self.accumulator)

    @property
    def unscaled(self) -> Total:
        return _as(Total, self)

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        (value,) = super().lift(stored, links, parameter)
        return value, value * (1 / self._scale)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return a[0] + b[0], a[1] + b[1]

    def divided(self, state: State, count: Lanes) -> Lanes:
        fits = abs(state[0]) < np.inf
        quotient = self._quotient(np.where(fits, *state), count)
        return rounded(np.where(fits, quotient, quotient * self._scale), self.result)


class WideTotal(Total):
    """A sum of integers in 128 bits, for when a float64 would not hold it exactly."""

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        value = self.source.decode(stored)
        return np.where(value < 0, np.int64(-1), np.int64(0)), value.astype(np.uint64)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        low = a[1] + b[1]
        return a[0] + b[0] + (low < a[1]).astype(np.int64), low

    def divided(self, state: State, count: Lanes) -> Lanes:
        high, low = state
        # Read as signed, the low word holds a small negative sum without cancellation.
        signed = low.view(np.int64)
        high = high + (signed < 0).astype(np.int64)
        if self.result.kind == "f" and self.result.size < 8:
            # Round to odd, as `DType.encode` does, where a float64 lacks the last bits.
            odd = (signed & -2048) | np.where((signed & 2047) != 0, 2048, 0)
            signed = np.where((signed >= 2**53) | (signed <= -(2**53)), odd, signed)
        total = high.astype(_F64) * 2.0**64 + signed.astype(_F64)
        if self.result.size < 8 or self.result.kind == "f":
            return rounded(total / count, self.result)
        return self._exact_quotient(total / count, low, count)

    def _exact_quotient(self, estimate: Lanes, low: Lanes, count: Lanes) -> Lanes:
        """Repair the bits that a float64 quotient lacks, from the division's remainder."""
        grain = 4096  # Multiples of this are exact in float64, and even, which keeps ties right.
        lowest, highest = self.result.limits
        last = float(highest + 1 - grain)
        base = np.minimum(np.maximum(np.rint(estimate / grain) * grain, float(lowest)), last)
        whole_base = base.astype(self.result.stored).view(np.uint64)
        # The remainder is small, so the low words give all of it.
        whole_count = (count == np.rint(count)) & (abs(count) < 2.0**36)
        factor = np.where(whole_count, count, 0).astype(np.int64).view(np.uint64)
        remainder = (low - whole_base * factor).view(np.int64).astype(_F64)
        near = whole_count & (abs(estimate - base) < 4 * grain)
        rest = np.rint(np.where(near, remainder / count, estimate - base))
        rest = np.minimum(np.maximum(rest, float(lowest) - base), last - base + (grain - 1))
        return (whole_base + rest.astype(np.int64).view(np.uint64)).view(self.result.stored)


@dataclass(frozen=True)
class Spread(Gradient):
    """A window's gradient, divided as its sum was, goes to each of its cells."""

    divisor: Divisor

    @property
    def even(self) -> bool:
        return True

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        (value,) = super().weigh(grad, saved, windows, parameter)
        if self.divisor == "count":
            # One reciprocal per axis, because each of them serves many windows.
            shares = (quick_divide(1, counted_taps(*one).astype(self.work)) for one in windows)
            return (value * math.prod(shares),)
        return (value * (1 / parameter.astype(self.work)) if self.divisor == "fixed" else value,)


@dataclass(frozen=True)
class Gathered(Gradient):
    """Shares that are divided already go to each cell of their windows."""

    result: DType

    @property
    def dtypes(self) -> BackwardArrays:
        return BackwardArrays(self.grad, None, None, self.result)

    def finish(self, total: Lanes, x: Lanes) -> Lanes:
        return self.result.encode(total)


def _suits_float32(divisor: float) -> bool:
    return 2.0**-100 < abs(divisor) < 2.0**100 and float(np.float32(divisor)) == divisor


def total(
    source: DType, result: DType | None, terms: int, divisor: Divisor, by: float, depth: int = 0
) -> Total:
    """Choose the cheapest accurate way to add up to `terms` cells and divide.

    Without a `result`, the type is that of `np.sum` or `np.mean`. `by` is the fixed divisor.
    `depth` says that no cell passes through more additions than that.
    """
    if source.kind == "f":
        result = result or source
        work = float_work(depth or terms, source, result)
        return Total(source, result, work, work if _suits_float32(by) else _F64, divisor)

    bound = terms * max(-source.limits[0], source.limits[1])
    narrow = np.dtype(np.int32)
    if result is None and divisor == "none":
        # Unsigned arithmetic wraps, as NumPy's sum does.
        accumulator = narrow if bound < 2**31 else UINT64.stored
        return Total(
            source, UINT64 if source.kind == "u" else INT64, accumulator, accumulator, divisor
        )
    result = result or FLOAT64
    if bound >= 2**52:
        return WideTotal(source, result, UINT64.stored, _F64, divisor)
    # Below this bound a float32 quotient is too close to the true one to round differently.
    # It could still land on a tie between two halves, if the divisor is large.
    narrow_result = result.size <= 4 and not (result.kind == "f" and result.size == 2)
    single = bound < 2**23 and narrow_result and by >= 1 and by.is_integer() and _suits_float32(by)
    accumulator = narrow if bound < 2**31 else INT64.stored
    return Total(source, result, accumulator, _F32 if single else _F64, divisor)


def in_range(formula: Total, widen: bool = False) -> Total:
    """Return a formula whose sums cannot overflow on the way. It may `widen` them to float64."""
    source = formula.source
    if source.kind != "f" or source is FLOAT16 or formula.accumulator != source.exact:
        return formula
    if widen and formula.accumulator == _F32:
        return replace(formula, accumulator=_F64, quotient=_F64)
    return _as(ScaledTotal, formula)


def spread(grad: DType, terms: int, divisor: Divisor, by: float) -> Spread:
    """Choose the gradient of `total`, for cells that lie in up to `terms` windows."""
    return Spread(grad, float_work(terms, grad) if _suits_float32(by) else _F64, divisor)
