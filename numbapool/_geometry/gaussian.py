"""The taps of a Gaussian, which are never many more than the cells that they can reach."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from numbapool._geometry.border import cycle
from numbapool._geometry.window import Span

#: Beyond so many sigmas a weight is 0, so that the product of three is in the range of a float64.
REACH = 20
#: From so many steps to a sigma, a sum of taps is taken from their integral.
_SMOOTH_FROM = 16
#: The Bernoulli numbers B2 to B8, over the factorials of 2 to 8.
_EULER_MACLAURIN = 1 / 12, -1 / 720, 1 / 30240, -1 / 1209600
_erfc = np.vectorize(math.erfc, otypes=[float])


@np.errstate(over="ignore", under="ignore")
def _bell(offsets: NDArray[np.int64], sigma: float) -> NDArray[np.float64]:
    return np.exp(-0.5 * (offsets / sigma) ** 2)


def _sums(firsts: NDArray[np.int64], last: int, step: int, sigma: float) -> NDArray[np.float64]:
    """Add up the taps from each of some offsets, a step apart, up to the last offset."""
    counts = np.maximum((last - firsts) // step + 1, 0)
    if sigma < _SMOOTH_FROM * step or counts.max() <= _SMOOTH_FROM:
        terms = (_bell(firsts + at * step, sigma) * (at < counts) for at in range(counts.max()))
        return sum(terms, np.zeros(len(firsts)))
    h, ends = step / sigma, np.stack([firsts, firsts + (counts - 1) * step])
    at, heights = ends / sigma, _bell(ends, sigma)
    if h * counts.max() < 1e-3:  # A difference of error functions would cancel.
        area = h * (counts - 1) * (heights.sum(0) + 4 * _bell(ends.mean(0), sigma)) / 6
    else:
        beyond = _erfc(at * np.where(at.sum(0) < 0, -1, 1) / math.sqrt(2))
        area = math.sqrt(math.pi / 2) * abs(beyond[0] - beyond[1])
    # The odd derivatives of the bell are multiples of it, by Hermite's polynomials.
    series = [part for k, b in enumerate(_EULER_MACLAURIN) for part in (0, b * h ** (2 * k + 1))]
    slopes = np.polynomial.hermite_e.hermeval(at, series) * heights
    return area / h + heights.mean(0) + slopes[0] - slopes[1]  # type: ignore[no-any-return]


def gaussian_taps(span: Span, sigma: float) -> tuple[Span, NDArray[np.float64]]:
    """Return windows that give the same results as these, and their weights, whose sum is 1.

    Taps that would show the same cell, or only the same padding, are added into one.
    """
    if span.taps == 1:
        return span, np.ones(1)
    radius, period = span.taps // 2, cycle(span.mode, span.cells)[0]
    reach = min(radius, int(REACH * sigma))
    centre, travel = radius - span.before, (span.windows - 1) * span.stride
    if 0 < period < 2 * radius:
        low, high = -(period // 2), period // 2
        half = _sums((np.arange(high + 1) + reach) % period - reach, reach, period, sigma)
        half[-1] /= 2 - period % 2  # Under an even period, both ends show one cell.
        weights, before = np.concatenate([half[:0:-1], half]), (high - centre) % period
    else:
        low, high = -radius, radius
        if not period:
            low = min(max(-centre - travel - 1, low), high)
            high = min(max(span.cells - centre, low), high)
        offsets, before = np.arange(low, high + 1), -centre - low
        weights = _bell(offsets, sigma) * (abs(offsets) <= reach)
        for end, beyond in ((0, 1 - low), (-1, high + 1)) * (span.mode != "ignore"):
            if beyond <= reach:
                weights[end] += _sums(np.array([max(beyond, -reach)]), reach, 1, sigma)[0]
    after = max(travel + high - low + 1 - before - span.cells, 0)
    span = span._replace(taps=len(weights), before=before, after=after)
    return span, weights / (weights.sum() or 1)
