"""Means that leave missing cells out, and their gradients.

They count the cells that are missing, and the geometry says how many a window
has. So padding needs no mark of its own.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from numbapool._elements import BOOL, Element
from numbapool._formulas.base import BackwardArrays, Gradient, Links, Reduction, State, Windows
from numbapool._formulas.total import Total, rounded
from numbapool._grid import cells_under, counted_taps
from numbapool._lanes import Lanes, quick_divide


def is_missing(element: Element, stored: Lanes) -> Lanes:
    """Find the missing cells in what marks them: a mask, or else the values themselves."""
    value = element.decode(stored)
    return value != (0 if element is BOOL else value)


def cleared(values: Lanes, element: Element, marks: Lanes) -> Lanes:
    """Return 0 for the cells that are missing."""
    return np.where(is_missing(element, marks), 0, values)


def scaled(grad: Lanes, scale: Lanes) -> Lanes:
    """Multiply gradients by `Scales`. A window that has no mean passes nothing, not even NaN."""
    return np.where(scale != 0, grad.astype(scale.dtype) * scale, 0)


@dataclass(frozen=True)
class Counting(Reduction):
    """Counts the missing cells, in the state's last part. The parameter is `min_count`."""

    counter: np.dtype[Any]
    counts_padding: bool
    #: What to divide by, if that is not a count.
    divisor: float | None

    @property
    def reads_windows(self) -> bool:
        return True

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return (is_missing(self.source, stored).astype(self.counter),)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return (a[-1] + b[-1],)

    def cells(self, windows: Windows) -> Lanes:
        """Return how many cells each window has, missing or not."""
        return math.prod(
            np.maximum(cells_under(*one).steps, 0).astype(self.counter) for one in windows
        )

    def too_few(self, state: State, windows: Windows, parameter: Lanes) -> Lanes:
        """Tell which windows have no mean."""
        return self.cells(windows) - state[-1] < parameter.astype(self.counter)

    def count(self, state: State, windows: Windows, dtype: np.dtype[Any]) -> Lanes:
        """Return what each window's sum is divided by."""
        if self.divisor is not None:
            return np.full(len(state[-1]), self.divisor, dtype)
        if self.counts_padding:
            taps = math.prod(counted_taps(*one).astype(dtype) for one in windows)
            return np.maximum(taps - state[-1].astype(dtype), 1)
        return np.maximum(self.cells(windows) - state[-1], 1).astype(dtype)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        """Return the mask of the means."""
        return (self.result.encode(self.too_few(state, windows, parameter)),)


@dataclass(frozen=True)
class Scales(Counting):
    """What each window's gradient is multiplied by: 0 where there is no mean."""

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        scale = quick_divide(1, self.count(state, windows, self.result.stored))
        return (np.where(self.too_few(state, windows, parameter), 0, scale),)


@dataclass(frozen=True)
class SparseMean(Counting):
    """The mean of the cells that are there, or NaN if they are too few."""

    total: Total

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        value = self.source.decode(stored)
        missing = (value != value) & self.holes.nan
        return *self.total.lift(stored, links, parameter), missing.astype(self.counter)

    def masked(self, count: int) -> State:
        return *self.total.empty(count), np.ones(count, self.counter)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return *self.total.combine(a[:-1], b[:-1], parameter), a[-1] + b[-1]

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        mean = self.total.divided(state[:-1], self.count(state, windows, self.total.quotient))
        # Unless more cells are asked for, a window of only padding has its usual mean.
        too_few = self.too_few(state, windows, parameter) & ((state[-1] > 0) | (parameter > 1))
        with np.errstate(invalid="ignore"):
            nothing = rounded(np.array([np.nan]), self.result)[0]
        return (np.where(too_few, nothing, mean),)


@dataclass(frozen=True)
class SparseSpread(Gradient):
    """A window's gradient goes to each of its cells that is not missing."""

    #: The type of what marks the missing cells, and that of the `Scales` of a mean.
    marks: Element
    scales: Element | None

    @property
    def elements(self) -> BackwardArrays:
        return BackwardArrays(self.grad, self.scales, self.marks, self.grad)

    @property
    def even(self) -> bool:
        return True

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        (value,) = super().weigh(grad, saved, windows, parameter)
        return (scaled(value, saved) if self.scales else value,)

    def finish(self, total: Lanes, x: Lanes) -> Lanes:
        return self.grad.encode(cleared(total, self.marks, x))
