"""Variance and standard deviation, and their gradients.

A state measures its cells from one of them, its *origin*. Two states merge by moving the second to
the origin of the first. So no number is larger than the spread of its own window makes it, equal
cells give exactly 0, and unlike the merge of two means this takes no division.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from numbapool._base.dtypes import FLOAT64, DType
from numbapool._formulas.base import BackwardArrays, ForwardArrays, Links, Reduction, State, Windows
from numbapool._formulas.pairwise import Pairwise
from numbapool._formulas.total import Gathered, rounded
from numbapool._jit.lanes import Lanes, rough_ratio

_F64, _BITS = np.dtype(np.float64), np.dtype(np.int64)
_SMALLEST, _ONE, _LARGEST, _EXPONENT = np.array([2.0**-1022, 1, 2.0**1022, np.inf]).view(_BITS)
_TAME = 2.0**400


@dataclass(frozen=True)
class Variance(Reduction):
    """Its state is the origin, the count, and the sums of the distances and of their squares.

    The parameter is the fewest cells that have a result, which is more than `ddof`.
    """

    ddof: int
    #: Whether the result is the standard deviation.
    root: bool

    separable = merges_dearly = True

    @property
    def neutral(self) -> Lanes:
        return self.source.encode(np.float64(np.nan)) if self.missing.nan else super().neutral

    @property
    def pads_with_neutral(self) -> bool:
        return self.missing.nan and not self.missing.mask

    @property
    def _origin_dtype(self) -> np.dtype[Any]:
        # A float64 holds any value but that of a 64-bit integer.
        return self.source.exact if self.source.size == 8 else _F64

    def empty(self, count: int) -> State:
        return np.zeros(count, self._origin_dtype), *[np.zeros(count, _F64)] * 3

    def _present(self, stored: Lanes) -> tuple[Lanes, Lanes]:
        """Return the cells, with 0 for any that are omitted, and which are not."""
        cell = self.source.decode(stored)
        there = cell == cell if self.missing.nan else np.ones(len(stored), bool)
        return np.where(there, cell, 0), there

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        (cell, there), zeros = self._present(stored), np.zeros(len(stored), _F64)
        # A cell that is not finite is at no known distance from itself.
        distance = np.where(abs(cell) < np.inf, zeros, np.nan) if self.source.kind == "f" else zeros
        return cell.astype(self._origin_dtype), there.astype(_F64), distance, zeros

    def _moved(self, a: State, b: State) -> tuple[Lanes, Lanes]:
        """Return the origin of two states together, and how far beyond it that of the second is."""
        origin: Lanes = np.where(a[1] != 0, a[0], b[0])
        other = b[0]
        if origin.dtype.kind == "f":
            return origin, other - origin
        gap = np.maximum(origin, other).view(np.uint64) - np.minimum(origin, other).view(np.uint64)
        gap = gap.astype(_F64)
        return origin, np.where(other < origin, -gap, gap)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        origin, step = self._moved(a, b)
        return origin, *_merged(a[1:], b[1:], step)

    def add_cell(self, state: State, cell: State, parameter: Lanes) -> State:
        origin, step = self._moved(state, cell)
        step = step * cell[1]  # If the cell is not finite, the sums will make a NaN.
        return origin, state[1] + cell[1], state[2] + step, state[3] + step * step

    def unit(self, state: State) -> Lanes:
        """Return what the distances are multiples of."""
        return np.float64(1)

    def _excess(self, state: State) -> Lanes:
        """Return the count times the sum of the squared distances from the mean."""
        count, distances, squares = state[1:4]
        return squares * count - distances * distances

    def _fraction(self, state: State) -> tuple[Lanes, Lanes]:
        excess, count = self._excess(state), state[1].astype(_F64)
        return np.where(excess < 0, 0, excess), count * (count - self.ddof)

    def spread(self, state: State) -> Lanes:
        """Return the variance, as a multiple of the squared `unit`."""
        excess, divisor = self._fraction(state)
        return excess / divisor

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        if self.result.kind == "f" and self.result.size < 8:
            result = rough_ratio(*self._fraction(state), self.root)
        else:
            result = np.sqrt(self.spread(state)) if self.root else self.spread(state)
        unit = self.unit(state)
        result = result * unit if self.root else result * unit * unit
        nothing = rounded(np.float64(np.nan), self.result)
        return (np.where(state[1] < parameter, nothing, rounded(result, self.result)),)


def _merged(a: State, b: State, step: Lanes) -> State:
    """Add two counts and their sums, if the second origin is a `step` beyond the first."""
    moved = b[1] + b[0] * step
    return a[0] + b[0], a[1] + moved, a[2] + (b[2] + step * (b[1] + moved))


class ScaledVariance(Variance):
    """For float64, whose squares would leave its range. The state's last part is its `unit`.

    That is a power of two near the largest distance.
    """

    def empty(self, count: int) -> State:
        return *super().empty(count), np.full(count, _SMALLEST)

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return *super().lift(stored, links, parameter), np.full(len(stored), _SMALLEST)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        origin = np.where(a[1] != 0, a[0], b[0])
        other = np.where(b[1] != 0, b[0], origin)  # An empty state must not widen the unit.
        step = other - origin
        unit = np.maximum(
            np.maximum(a[4], b[4]), np.minimum(step.view(_BITS) & _EXPONENT, _LARGEST)
        )
        inverse = (_LARGEST - unit + _SMALLEST).view(_F64)

        def in_units(state: State) -> State:
            ratio = state[4].view(_F64) * inverse
            return state[1], state[2] * ratio, state[3] * ratio * ratio

        step = np.where(abs(step) < np.inf, step * inverse, other * inverse - origin * inverse)
        return origin, *_merged(in_units(a), in_units(b), step), unit

    add_cell = Reduction.add_cell

    def unit(self, state: State) -> Lanes:
        return state[4].view(_F64)


class TameVariance(Variance):
    """For float64 cells whose squares need no `unit`: 0, and those from 2**-400 to 2**400.

    Any other cell makes its windows NaN. If it is finite, it also raises the overflow flag.
    """

    minds_leftovers = True

    @staticmethod
    def takes(value: float) -> bool:
        """Tell whether a value is such a cell."""
        return value == 0 or 1 / _TAME < abs(value) < _TAME

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        origin, count, _, squares = super().lift(stored, links, parameter)
        size = abs(origin)
        rough_inverse = np.where(size != 0, (2 * _ONE - size.view(_BITS)).view(_F64), 0)
        larger = np.where(rough_inverse > size, rough_inverse, size)
        return origin, count, larger * (2.0**1023 / _TAME * 2) * 0, squares  # NaN if it overflows.

    def add_cell(self, state: State, cell: State, parameter: Lanes) -> State:
        origin, count, distances, squares = super().add_cell(state, cell, parameter)
        return origin, count, distances + cell[2], squares


class Moments(Variance):
    """Writes what a gradient needs: each window's factor, and as its label its mean.

    A cell's share is the window's gradient, times that factor, times its distance from the mean.
    """

    @property
    def dtypes(self) -> ForwardArrays:
        return super().dtypes._replace(labels=FLOAT64)

    def mean(self, state: State) -> Lanes:
        """Divide last, so that an origin far from the mean costs no bits."""
        origin, count, distances = state[:3]
        return (origin.astype(_F64) * count + distances) / count

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        count, spread, unit = state[1].astype(_F64), self.spread(state), self.unit(state)
        factor = 2 / (count - self.ddof)
        factor = factor / (2 * np.sqrt(spread)) / unit if self.root else factor
        passes = (count >= parameter) & (spread != 0)
        factor = np.where(spread == spread, factor, np.nan)
        return np.where(passes, factor, 0), np.where(passes, self.mean(state), 0)


class ScaledMoments(Moments, ScaledVariance):
    """The same for float64."""

    def mean(self, state: State) -> Lanes:
        origin, count, distances = state[:3]
        # Half of the distance between any two floats is in range.
        half = distances / count * 0.5 * self.unit(state)
        return origin + half + half


class Product(Pairwise):
    """``a * b`` in float64, but 0 wherever `b` is."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        a, b = self.a.decode(a).astype(_F64), self.b.decode(b).astype(_F64)
        return self.result.encode(np.where(b == 0, 0, a * b))


class Excess(Pairwise):
    """``a - b`` of two float64 arrays, rounded afterwards."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        return self.result.encode(a - b)


@dataclass(frozen=True)
class VarianceGradient(Gathered):
    """Takes the gradients times their `Moments`' factors, and the means."""

    source: DType

    @property
    def dtypes(self) -> BackwardArrays:
        return super().dtypes._replace(saved=FLOAT64, x=self.source)

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        return grad, saved

    def share(self, state: State, x: Lanes, links: Links, parameter: Lanes) -> Lanes:
        factor, mean = state
        return np.where(factor == 0, 0, factor * (self.source.decode(x).astype(_F64) - mean))
