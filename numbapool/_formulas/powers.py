"""Powers that can neither overflow nor underflow, in arithmetic that every lane can do at once.

A power is a *mantissa* near 1 and a whole *exponent* of 2, both floats of one dtype.
"""

from __future__ import annotations

import math
from typing import Any, TypeAlias

import numpy as np

from numbapool._jit.lanes import Lanes, quick_divide

#: A mantissa and an exponent.
Power: TypeAlias = tuple[Lanes, Lanes]
#: By the size of a float: the terms of the series for a logarithm and for an exponential, and the
#: bits of a number whose product with any exponent is exact.
_PRECISIONS = {4: (5, 8, 13), 8: (11, 14, 37)}
#: Lies below the exponent of any power but 0.
_NOTHING = -(2.0**20)


def _polynomial(x: Lanes, coefficients: list[float]) -> Lanes:
    """Evaluate by Horner's rule. The constant term comes first."""
    *rest, value = coefficients
    for coefficient in reversed(rest):
        value = value * x + coefficient
    return value


def _bits(values: Any) -> Lanes:
    return values.view(f"u{values.dtype.itemsize}")


def at_least(values: Lanes, least: Lanes) -> Lanes:
    """Do as `np.maximum`, without its care for NaN."""
    return np.where(values > least, values, least)


def product(values: Lanes, count: int) -> Lanes:
    """Raise to a small positive power by squaring."""
    if count == 1:
        return values
    square = product(values * values, count // 2)
    return square * values if count % 2 else square


def two_to(exponent: Lanes) -> Lanes:
    """Return a power of two that is not too large, or 0 if it would be subnormal."""
    info = np.finfo(exponent.dtype)
    bias = info.maxexp - 1
    # Adding a large number leaves a whole one in the lowest bits.
    return (_bits(at_least(exponent, -bias) + (2.0**info.nmant + bias)) << info.nmant).view(
        info.dtype
    )


def joined(mantissa: Lanes, exponent: Lanes) -> Lanes:
    """Round a power to a float. Two factors reach the subnormal numbers, and infinity."""
    most = 2.0 * (np.finfo(exponent.dtype).maxexp - 1)
    exponent = np.where(exponent < most, exponent, most)
    half = np.rint(exponent * 0.5)
    return mantissa * two_to(half) * two_to(exponent - half)


def _apart(values: Lanes) -> tuple[Lanes, Lanes]:
    """Split positive floats into a fraction between the roots of 1/2 and 2, and an exponent."""
    info = np.finfo(values.dtype)
    one, root, large = (_bits(info.dtype.type(n)) for n in (1, 0.5**0.5, 2.0**info.nmant))
    tiny = values < info.smallest_normal
    bits = _bits(np.where(tiny, values * 2.0**info.nmant, values))
    biased = (bits + (one - root)) >> info.nmant
    exponent = (biased | large).view(info.dtype) - (2.0**info.nmant + info.maxexp - 1)
    fraction = (bits - (biased << info.nmant) + one).view(info.dtype)
    return fraction, np.where(tiny, exponent - info.nmant, exponent)


def _leading(number: Lanes, bits: int) -> Lanes:
    """Keep the first bits of a float64."""
    return (_bits(number) >> 53 - bits << 53 - bits).view(np.float64)


def _exponential(fraction: Lanes, exponent: Lanes, high: Lanes, low: Lanes) -> Power:
    """Raise to the power ``high + low``, of which the first gives exact products with exponents."""
    (logarithms, exponentials, _), dtype = _PRECISIONS[fraction.dtype.itemsize], fraction.dtype
    power, high, low = (number.astype(dtype) for number in (high + low, high, low))
    ratio = quick_divide(fraction - 1, fraction + 1)
    odd = range(1, 2 * logarithms, 2)
    logarithm = ratio * _polynomial(ratio * ratio, [2 / math.log(2) / n for n in odd])
    nearest = np.rint((exponent + logarithm) * power)
    rest = (exponent * high - nearest + exponent * low) + logarithm * power
    series = [math.log(2) ** n / math.factorial(n) for n in range(exponentials)]
    return _polynomial(rest, series), nearest


def _unless_special(values: Lanes, power: Power) -> Power:
    """Make values that are 0 or not finite their own mantissas."""
    positive = values > 0
    mantissa = np.where(positive & (values < np.inf), power[0], values)
    return mantissa, np.where(positive, power[1], _NOTHING)


def raised(values: Lanes, power: Lanes) -> Power:
    """Raise magnitudes to a float64 of at most 16 in size, or to a positive Python int."""
    fraction, exponent = _apart(values)
    if type(power) is int:
        return _unless_special(values, (product(fraction, power), exponent * power))
    high = _leading(power, _PRECISIONS[values.dtype.itemsize][2])
    return _unless_special(values, _exponential(fraction, exponent, high, power - high))


def root(mantissa: Lanes, exponent: Lanes, degree: Lanes) -> Lanes:
    """Undo `raised`, and round to a float."""
    fraction, more = _apart(mantissa)
    bits = _PRECISIONS[mantissa.dtype.itemsize][2]
    high, first = _leading(1 / degree, bits), _leading(degree, 53 - bits)
    # A rounded reciprocal would be off by as many roundings as the exponent is large.
    low = (1 - high * first - high * (degree - first)) / degree
    mantissa, exponent = _unless_special(
        mantissa, _exponential(fraction, exponent + more, high, low)
    )
    # The largest floats must not become infinite through rounding errors alone.
    info = np.finfo(mantissa.dtype)
    barely = (exponent == info.maxexp) & (mantissa >= 1) & (mantissa < 1 + 32 * info.eps)
    return joined(np.where(barely, 1 - info.epsneg, mantissa), exponent)
