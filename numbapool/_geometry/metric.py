"""Squared distances as whole numbers, so that every comparison of two is exact."""

from __future__ import annotations

import math
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from numbapool._base.checks import LimitError

#: Kernels also work out the sums of cells that are up to so many steps out of reach.
OVERSHOOT = 32
#: Numbers this close are taken for equal: 0.3 is three times 0.1, and 3 ** 0.5 reaches a corner.
_ROUNDING = Fraction(1, 2**49)
#: The most by which a rounded weight may be off, as a share of it.
_COARSEST = 2.0**-26


class Metric(NamedTuple):
    """A cell's *sum* is that of its squared steps along the axes, each times its weight."""

    weights: tuple[int, ...]
    #: The least sum that is out of reach.
    far: int
    #: The distance whose sum is 1, as a quotient. With that, 5 steps of 0.1 give just 0.5.
    unit: tuple[float, float] = (1.0, 1.0)
    #: If the weights are rounded: the spacings in units. Distances are then made of these.
    spacings: tuple[float, ...] = ()


def steps_within(distance: float, spacing: float, most: int) -> int:
    """Return how many steps along one axis stay within a distance, up to the `most`."""
    if distance == math.inf:
        return most
    return min(math.floor(Fraction(distance) / Fraction(spacing) * (1 + _ROUNDING)), most)


def _scale(squares: list[Fraction], room: int) -> tuple[Fraction, int]:
    """Return the least error with which some numbers are whole, and the least factor for that."""

    def error(scale: int) -> Fraction:
        return max(_ROUNDING, *(abs(round(one * scale) / (one * scale) - 1) for one in squares))

    if room and all(one.denominator == 1 for one in squares):
        return _ROUNDING, 1
    scales = [room] if room else []
    for bits in range(0, 62, 2):
        scale = math.lcm(*(one.limit_denominator(2**bits).denominator for one in squares))
        if scale <= room and error(scale) == _ROUNDING:
            return _ROUNDING, scale
        scales += [scale] * (scale <= room)
    return min(((error(scale), scale) for scale in scales), default=(Fraction(1), 0))


@lru_cache(maxsize=256)
def _unit(spacing: float, scale: int) -> tuple[float, float]:
    root = math.isqrt(scale)
    decimal = Fraction(repr(spacing)) / root
    if root**2 == scale and max(decimal.as_integer_ratio()) < 2**53:
        return float(decimal.numerator), float(decimal.denominator)
    return spacing / math.sqrt(scale), 1.0


@lru_cache(maxsize=256)
def metric_of(spacings: tuple[float, ...], lengths: tuple[int, ...], distance: float) -> Metric:
    """Return the metric for axes of some lengths, which reaches as far as a distance."""
    pairs = zip(spacings, lengths, strict=True)
    reaches = [steps_within(distance, spacing, length - 1) for spacing, length in pairs]
    reached = {axis: reach for axis, reach in enumerate(reaches) if reach}
    if not reached:
        return Metric((1,) * len(lengths), 1)
    finest = min(spacings[axis] for axis in reached)
    squares = {axis: (Fraction(spacings[axis]) / Fraction(finest)) ** 2 for axis in reached}
    diagonal = sum(squares[axis] * (reach + OVERSHOOT) ** 2 for axis, reach in reached.items())
    # A step that is out of reach has the weight of all that is not.
    most_sum = 2**62 // (OVERSHOOT**2 if distance < max(spacings) else 1)
    error, scale = _scale(list(squares.values()), most_sum // diagonal)
    if error > _COARSEST:
        raise LimitError(
            f"with the spacing {spacings}, distances across {lengths} cells are too many of the "
            "finest steps to be exact; bound them more tightly, or give simpler ratios"
        )
    weights = {axis: round(square * scale) for axis, square in squares.items()}
    most = sum(weights[axis] * reach**2 for axis, reach in reached.items())
    if distance < math.inf:
        bound = (Fraction(distance) / Fraction(finest)) ** 2 * scale
        most = min(most, math.floor(bound * (1 + 2 * error)))
    listed = tuple(weights.get(axis, most + 1) for axis in range(len(lengths)))
    if error == _ROUNDING:
        return Metric(listed, most + 1, _unit(finest, scale))
    unit = 2.0 ** (math.frexp(finest)[1] - 1)
    units = tuple(one / unit if axis in reached else 0.0 for axis, one in enumerate(spacings))
    return Metric(listed, most + 1, (unit, 1.0), units)
