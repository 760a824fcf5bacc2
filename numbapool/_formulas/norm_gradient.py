"""The gradient of Lp pooling."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from numbapool._base.dtypes import DType
from numbapool._formulas import powers
from numbapool._formulas.base import BackwardArrays, Gradient, Links, State, Windows
from numbapool._formulas.extreme import Routed
from numbapool._formulas.norm import is_moderate, norm_work, whole_power
from numbapool._formulas.pairwise import Pairwise
from numbapool._jit.lanes import Lanes, quick_divide


def _signed(total: Lanes, x: Lanes) -> Lanes:
    # A zero gets 0 whatever the total is; a NaN gets NaN if a gradient reaches it.
    unsigned = np.where((x == 0) | (total == 0), 0, x.astype(total.dtype))
    return np.where(x > 0, total, np.where(x < 0, -total, unsigned))


@dataclass(frozen=True)
class SignGradient(Gradient):
    """Each cell gets its windows' gradients with its own sign: p is 1."""

    source: DType

    @property
    def dtypes(self) -> BackwardArrays:
        return super().dtypes._replace(x=self.source)

    def finish(self, total: Lanes, x: Lanes) -> Lanes:
        return self.grad.encode(_signed(total, self.source.decode(x)))


@dataclass(frozen=True)
class PeakGradient(SignGradient, Routed):
    """Only the first cell of the largest magnitude gets a gradient: p is infinite."""


@dataclass(frozen=True)
class NormGradient(SignGradient):
    """A window passes ``grad * (|x| / y) ** (p - 1)``, or NaN if y is not finite."""

    norm: DType

    @property
    def dtypes(self) -> BackwardArrays:
        return super().dtypes._replace(saved=self.norm)

    def magnitude(self, x: Lanes) -> Lanes:
        """Return ``|x|``."""
        return abs(self.source.decode(x).astype(self.work))

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        norm = self.norm.decode(saved).astype(self.work)
        return *super().weigh(grad, saved, windows, parameter), np.where(
            norm == np.inf, np.nan, norm
        )

    def share(self, state: State, x: Lanes, links: Links, parameter: Lanes) -> Lanes:
        grad, norm = state
        ratio = self.magnitude(x) / norm
        return np.where(norm == 0, 0, grad * np.power(ratio, (parameter - 1).astype(self.work)))


class RangedGradient(NormGradient):
    """The same with one power for each window and one for each cell, instead of each pair."""

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        grad, norm = super().weigh(grad, saved, windows, parameter)
        return grad, *powers.raised(norm, 1 - parameter)

    def share(self, state: State, x: Lanes, links: Links, parameter: Lanes) -> Lanes:
        # Compilers take this out of the loop over the windows.
        of_cell = powers.raised(self.magnitude(x), parameter - 1)
        grad, *of_norm = state
        slope = powers.joined(of_norm[0] * of_cell[0], of_norm[1] + of_cell[1])
        return np.where(of_norm[0] == 0, 0, grad * slope)


@dataclass(frozen=True)
class WholeGradient(NormGradient):
    """The same for a small whole p, with one division per window and none per cell.

    ``1 / y`` could overflow, so x and y are first scaled by a power of two near it.
    """

    power: int

    def weigh(self, grad: Lanes, saved: Lanes, windows: Windows, parameter: Lanes) -> State:
        grad, norm = (
            dtype.decode(one).astype(self.work)
            for dtype, one in ((self.grad, grad), (self.norm, saved))
        )
        bits = np.dtype(f"i{self.work.itemsize}")
        lowest, highest = np.array([np.finfo(self.work).smallest_normal, np.inf], self.work).view(
            bits
        )
        # This negates the exponent. An infinite norm gets 0, and so an inverse of NaN.
        scale = (highest - np.maximum(norm.view(bits) & highest, lowest)).view(self.work)
        inverse = quick_divide(1, norm * scale)
        return tuple(np.where(norm == 0, 0, part) for part in (grad, scale, inverse))

    def share(self, state: State, x: Lanes, links: Links, parameter: Lanes) -> Lanes:
        grad, scale, inverse = state
        magnitude = self.magnitude(x)
        # A cell that is not finite must get nothing from an absent window's zeros.
        ratio = np.where(magnitude < np.inf, magnitude, 0) * scale * inverse
        return grad * powers.product(ratio, self.power - 1)


@dataclass(frozen=True)
class _Factor(Pairwise):
    """One of the two passes around the sum in ``sum(grad / y ** (p - 1)) * |x| ** (p - 1)``."""

    p: float

    def slope(self, stored: Lanes) -> Lanes:
        """Return ``|b| ** (p - 1)``."""
        magnitude = abs(self.b.decode(stored).astype(np.float64))
        if power := whole_power(self.p - 1):
            return powers.product(magnitude, power)
        return powers.joined(*powers.raised(magnitude, np.float64(self.p - 1)))


class NormShares(_Factor):
    """The terms of that sum, from gradients `a` and norms `b`."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        norm, share = self.b.decode(b), self.a.decode(a).astype(np.float64) / self.slope(b)
        return np.where(norm == 0, 0, np.where(norm == np.inf, np.nan, share))


class NormSlopes(_Factor):
    """The gradient, from those sums `a` and the cells `b`."""

    def of(self, a: Lanes, b: Lanes) -> Lanes:
        total = a if self.p == 1 else np.where(a == 0, 0, a * self.slope(b))
        return self.result.encode(_signed(total, self.b.decode(b)))


def has_factors(p: float, *dtypes: DType) -> bool:
    """Tell whether a float64 has the range for the factors of a gradient with these types."""
    narrow = all(dtype.exact == np.float32 for dtype in dtypes)
    # At worst, 2**128 is divided by the fifth power of 2**-149.
    return p == 1 or (narrow and is_moderate(p) and p <= 6)


def norm_gradient(grad: DType, source: DType, y: DType, terms: int, p: float) -> NormGradient:
    """Choose the gradient of `norm` for a finite p but 1, and cells in up to `terms` windows."""
    shared = grad, norm_work(terms, p, grad, source, y).stored, source, y
    if power := whole_power(p):
        return WholeGradient(*shared, power)
    return (RangedGradient if is_moderate(p) else NormGradient)(*shared)
