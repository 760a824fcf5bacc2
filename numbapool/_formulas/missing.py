"""Counts of the cells that are not missing, means that leave the others out, and gradients.

They count the cells that are missing, and the geometry says how many a window
has. So padding needs no mark of its own.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._formulas.base import (
    BackwardArrays,
    Gradient,
    Links,
    Reduction,
    State,
    Windows,
    cells_in,
    taps_in,
)
from numbapool._formulas.total import Total, rounded
from numbapool._jit.lanes import Lanes, quick_divide


def is_missing(dtype: DType, stored: Lanes) -> Lanes:
    """Find the missing cells in what marks them: a mask, or else the values themselves."""
    value = dtype.decode(stored)
    return value != (0 if dtype.kind == "b" else value)


def cleared(values: Lanes, dtype: DType, marks: Lanes) -> Lanes:
    """Return 0 for the cells that are missing."""
    return np.where(is_missing(dtype, marks), 0, values)


def divided(grad: Lanes, count: Lanes) -> Lanes:
    """Divide gradients by their `Counts`. A window without a mean passes nothing, not even NaN."""
    return np.where(count != 0, quick_divide(grad, count.astype(grad.dtype)), 0)


@dataclass(frozen=True)
class Counting(Reduction):
    """Counts the missing cells, in the state's last part. The parameter is `min_count`.

    The source may be a mask itself.
    """

    counter: np.dtype[Any]
    counts_padding: bool
    #: What to divide by, if that is not a count.
    divisor: float | None

    separable = True

    @property
    def neutral(self) -> Lanes:
        return self.source.encode(np.zeros((), self.source.exact))[()]

    @property
    def counts_taps(self) -> bool:
        return True

    def masked(self, count: int) -> State:
        return (np.ones(count, self.counter),)

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return (is_missing(self.source, stored).astype(self.counter),)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return (a[-1] + b[-1],)

    def remaining(self, state: State, windows: Windows, if_empty: int = 0) -> Lanes:
        """Return how many of each window's cells are not missing."""
        dtype = np.promote_types(self.counter, np.int32)
        return np.maximum(cells_in(windows, dtype), if_empty) - state[-1].astype(dtype)

    def counted(self, state: State, windows: Windows, dtype: np.dtype[Any]) -> tuple[Lanes, ...]:
        """Return what each window's sum is divided by, and what `min_count` is compared with."""
        # So a window of only padding has its usual mean, unless several cells are asked for.
        remaining = self.remaining(state, windows, if_empty=1)
        if self.divisor is not None:
            return dtype.type(self.divisor), remaining
        if self.counts_padding:
            return taps_in(windows, dtype) - state[-1].astype(dtype), remaining
        return remaining.astype(dtype), remaining

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        """Return a masked array's mask: where too few cells are left."""
        return (self.result.encode(_too_few(self.remaining(state, windows), parameter)),)


def _too_few(remaining: Lanes, min_count: Lanes) -> Lanes:
    return remaining < min_count.astype(remaining.dtype)


class TooFew(Counting):
    """Marks where too few cells are left, but like a mean spares a window of only padding."""

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        remaining = self.remaining(state, windows, if_empty=1)
        return (self.result.encode(_too_few(remaining, parameter)),)


class Counts(Counting):
    """What each window's gradient is divided by, besides any fixed divisor. 0 is for no mean."""

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        count, remaining = self.counted(
            state, windows, np.promote_types(self.result.stored, np.int32)
        )
        return (self.result.encode(np.where(_too_few(remaining, parameter), 0, count)),)


@dataclass(frozen=True)
class SparseMean(Counting):
    """The mean or the sum of the cells that are there, or NaN if they are too few."""

    total: Total

    @property
    def unscaled(self) -> Reduction | None:
        total = self.total.unscaled
        return replace(self, total=total) if isinstance(total, Total) else None

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        value = self.source.decode(stored)
        absent = (value != value) & self.missing.nan
        return *self.total.lift(stored, links, parameter), absent.astype(self.counter)

    def masked(self, count: int) -> State:
        return *self.total.empty(count), np.ones(count, self.counter)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return *self.total.combine(a[:-1], b[:-1], parameter), a[-1] + b[-1]

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        count, remaining = self.counted(state, windows, self.total.quotient)
        with np.errstate(invalid="ignore"):
            nothing = rounded(np.array([np.nan]), self.result)[0]
        mean = self.total.divided(state[:-1], count)
        return (np.where(_too_few(remaining, parameter), nothing, mean),)


@dataclass(frozen=True)
class SparseSpread(Gradient):
    """A window's gradient goes to each of its cells that is not missing."""

    #: The type of what marks the missing cells, and that of the `Counts` of a mean.
    marks: DType
    counts: DType | None
    #: Whether the parameter is a divisor too.
    fixed: bool

    @property
    def dtypes(self) -> BackwardArrays:
        return BackwardArrays(self.grad, self.counts, self.marks, self.grad)

    @property
    def even(self) -> bool:
        return True

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        (value,) = super().weigh(grad, saved, windows, parameter)
        value = value * (1 / parameter.astype(self.work)) if self.fixed else value
        return (divided(value, saved) if self.counts else value,)

    def finish(self, total: Lanes, x: Lanes) -> Lanes:
        return self.grad.encode(cleared(total, self.marks, x))
