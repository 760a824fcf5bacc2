"""Lp pooling, without overflow or underflow where the result is representable."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from numbapool._base.dtypes import FLOAT16, FLOAT32, FLOAT64, DType
from numbapool._formulas import powers
from numbapool._formulas.base import Links, Reduction, State, Windows, choose
from numbapool._formulas.extreme import Extreme, SlidingWinner, Winner
from numbapool._formulas.total import float_work
from numbapool._jit.lanes import Lanes


def _decoded(formula: Reduction, stored: Lanes) -> Lanes:
    """Return the values of cells. A NaN that is missing adds as little to a norm as 0 does."""
    values = formula.source.decode(stored)
    return np.where(values == values, values, 0) if formula.missing.nan else values


@dataclass(frozen=True)
class Norm(Reduction):
    """The sum of powers as it is written, in a dtype that cannot overflow on the way."""

    work: np.dtype[Any]
    #: A small whole power, which takes only products, or None if the parameter is the power.
    power: int | None

    separable = True

    @property
    def lifts_dearly(self) -> bool:
        return self.power is None

    def value(self, stored: Lanes) -> Lanes:
        """Return the values of cells."""
        return _decoded(self, stored)

    def magnitude(self, stored: Lanes) -> Lanes:
        """Return absolute values."""
        return abs(self.value(stored).astype(self.work))

    def raised(self, values: Lanes, parameter: Lanes) -> Lanes:
        """Raise to the power p."""
        if self.power is None:
            return np.power(values, parameter.astype(self.work))
        return values * values if self.power == 2 else values

    def root(self, values: Lanes, parameter: Lanes) -> Lanes:
        """Undo `raised`."""
        if self.power is None:
            return np.power(values, (1 / parameter).astype(self.work))
        return np.sqrt(values) if self.power == 2 else values

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return (self.raised(self.magnitude(stored), parameter),)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        return (a[0] + b[0],)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        return (self.result.encode(self.root(state[0], parameter)),)


class WideNorm(Norm):
    """Powers and roots that are as precise as a float32, and their sum in a float64."""

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        if self.power:
            return (powers.product(self.magnitude(stored), self.power),)
        power = powers.raised(abs(self.value(stored)), parameter)
        mantissa, exponent = (part.astype(self.work) for part in power)
        return (mantissa * powers.two_to(exponent),)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        mantissa, exponent = (part.astype(np.float32) for part in powers.raised(state[0], 1))
        return (self.result.encode(powers.root(mantissa, exponent, parameter)),)


class ScaledNorm(Norm):
    """The largest magnitude so far, and the sum of the powers of the cells' ratios to it."""

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        scale = self.magnitude(stored)
        return scale, (scale != 0).astype(self.work)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        a_leads = a[0] > b[0]
        scale, lesser = np.maximum(a[0], b[0]), np.where(a_leads, b[0], a[0])
        # Equal scales may both be zero or infinite.
        shrink = self.raised(np.where(lesser == scale, 1, lesser / scale), parameter)
        return scale, np.where(a_leads, a[1] + b[1] * shrink, b[1] + a[1] * shrink)

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        # Only a window of zeros has a sum below 1.
        return (self.result.encode(state[0] * self.root(np.maximum(state[1], 1), parameter)),)


class RangedNorm(Norm):
    """The sum of powers as a mantissa and an exponent, which takes one power for each cell."""

    def lift(self, stored: Lanes, links: Links, parameter: Lanes) -> State:
        return powers.raised(self.magnitude(stored), self.power or parameter)

    def combine(self, a: State, b: State, parameter: Lanes) -> State:
        a_leads, shrink = a[1] > b[1], powers.two_to(-abs(a[1] - b[1]))
        lead, other = choose(a_leads, (a[0], b[0]), (b[0], a[0]))
        return lead + other * shrink, powers.at_least(a[1], b[1])

    def finish(self, state: State, windows: Windows, parameter: Lanes) -> tuple[Lanes, ...]:
        return (self.result.encode(powers.root(state[0], state[1], parameter)),)


class Peak(Extreme):
    """The largest magnitude: p is infinite."""

    takes_weights = False

    @property
    def neutral(self) -> Lanes:
        return self.source.stored.type(0)

    def value(self, stored: Lanes) -> Lanes:
        values = _decoded(self, stored)
        if self.source.kind == "i":
            # The lowest integer has a magnitude only in the unsigned type.
            bits = values.view(f"u{self.source.size}")
            return np.where(values < 0, ~bits + 1, bits)
        return abs(values) if self.source.kind == "f" else values


@dataclass(frozen=True)
class PeakWinner(Peak, Winner):
    """The largest magnitude and the label of its cell."""


@dataclass(frozen=True)
class SlidingPeakWinner(Peak, SlidingWinner):
    """The same in a slab."""


def whole_power(p: float) -> int | None:
    """Return p if it is a whole number that gets kernels of its own."""
    return int(p) if p in (1, 2, 3, 4) else None


def is_moderate(p: float) -> bool:
    """Tell whether powers of p, and their roots, are accurate as a mantissa and an exponent."""
    return 1 / 16 <= p <= 16


def norm_work(terms: int, p: float, *dtypes: DType) -> DType:
    """Return the type for norms and their gradients.

    A root with p below 1, and a gradient with a large p, magnify rounding errors. Up to 4,
    a float64 also has the range for any float32's power, which `WideNorm` needs.
    """
    single = 1 <= p <= 4 and float_work(terms, *dtypes) == np.float32
    return FLOAT32 if single else FLOAT64


@lru_cache(maxsize=1024)
def norm(source: DType, result: DType, terms: int, p: float) -> Reduction:
    """Choose the cheapest safe way to the p-norm of up to `terms` cells."""
    if p == math.inf:
        return Peak(source, result, largest=True)
    work = norm_work(terms, p, source, result).stored
    power = whole_power(p)
    if p not in (1, 2) and is_moderate(p):
        wide = norm_work(1, p, source, result) is FLOAT32 and (power or work == np.float64)
        if wide:
            return WideNorm(source, result, FLOAT64.stored, power)
        return RangedNorm(source, result, work, power)
    if p <= 1 or (p == 2 and source is FLOAT16):
        return Norm(source, result, work, power)
    if p == 2 and source is not FLOAT64:
        return Norm(source, result, FLOAT64.stored, 2)
    return ScaledNorm(source, result, work, power)
