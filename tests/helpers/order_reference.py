"""Quantiles and majorities as plain loops over Python numbers, and the calls that a case makes."""

import math
from collections import Counter
from fractions import Fraction

import numpy as np

from tests.helpers import expected, reference
from tests.helpers.checks import Call, Close, Exact
from tests.helpers.reference import NONE_MISSING

INTERPOLATING = "linear", "midpoint"


def _chosen(values, window, q, method):
    """Return the positions of the cells that a quantile comes from, with their weights."""
    positions = [cell[0] for cell in window.cells]
    if nans := [one for one in positions if values[one] != values[one]]:
        return [(nans[0], 1)]
    positions.sort(key=values.__getitem__)
    place = (len(positions) - 1) * q
    low, high = math.floor(place), math.ceil(place)
    if method not in INTERPOLATING or low == high:
        return [(positions[{"higher": high, "nearest": round(place)}.get(method, low)], 1)]
    weight = Fraction(place) - low if method == "linear" else Fraction(1, 2)
    return [(positions[low], 1 - weight), (positions[high], weight)]


def _method(x, method):
    """That of the median, if none is given."""
    return method or ("midpoint" if reference.is_float(x.dtype) else "lower")


def _array(results, shape, dtype):
    kind = np.float64 if reference.is_float(dtype) else dtype
    return np.array(results, kind).reshape(shape)


def quantile(x, geometry, q=0.5, method=None, missing=None, min_count=1, sizes=False):
    """Floats come as float64. With `sizes`, it weighs the magnitudes of the same cells."""
    values, method, results = reference._Values(x, geometry), _method(x, method), []
    dtype = np.dtype(np.float64) if method in INTERPOLATING else x.dtype
    for window in reference.windows(x.shape, geometry, missing):
        if len(window.cells) < min_count:
            results.append(math.nan if reference.is_float(dtype) else 0)
            continue
        terms = [(values[at], weight) for at, weight in _chosen(values, window, q, method)]
        terms = [(abs(value), 1) for value, _ in terms] if sizes else terms
        exact = Fraction if all(math.isfinite(value) for value, _ in terms) else float
        total = sum(exact(value) * exact(weight) for value, weight in terms)
        results.append(min(total, 1e308) if sizes else total)
    return _array(
        results, reference.output_shape(x.shape, geometry), np.float64 if sizes else dtype
    )


def quantile_backward(grad, x, geometry, q=0.5, method=None, missing=None, min_count=1):
    def slopes(window):
        return [
            (at, float(weight)) for at, weight in _chosen(values, window, q, _method(x, method))
        ]

    values = reference._Values(x, geometry)
    return reference._scatter(grad, x.shape, geometry, slopes, missing, min_count)


def majority(x, geometry, ignore=None, missing=None, min_count=1):
    values, results = reference._Values(x, geometry), []
    if ignore is not None:
        with np.errstate(over="ignore"):
            ignore = reference.numbers(np.array([ignore]).astype(x.dtype))[0]
    for window in reference.windows(x.shape, geometry, missing):
        cells = values.of(window)
        if len(cells) < min_count or any(one != one for one in cells):
            results.append(math.nan if reference.is_float(x.dtype) else ignore or 0)
            continue
        votes = Counter(one for one in cells if one != ignore)
        results.append(min(votes, key=lambda one: (-votes[one], one), default=ignore))
    return _array(results, reference.output_shape(x.shape, geometry), x.dtype).astype(x.dtype)


def expect_quantile(name, x, geometry, grad, missing=NONE_MISSING, **options):
    """A cell that is picked is exact. Between two, float64 is rounded a few times."""
    arguments = {"x": missing.on(x)} | vars(geometry) | options | missing.keywords
    options["missing"], least = missing.cells(x), options.get("min_count", 1)
    y = quantile(x, geometry, **options)
    if _method(x, options.get("method")) in INTERPOLATING:
        error = 2.0**-51 * quantile(x, geometry, **options, sizes=True)
        result = Close(y, reference.floating(x.dtype), error)
    else:
        result = Exact(y.astype(x.dtype))
    yield Call(name, arguments, [expected._per_window(result, x, geometry, missing, least)])

    dx, scale = (
        quantile_backward(one, x, geometry, **options) for one in (grad, expected._magnitudes(grad))
    )
    error = (expected._shares(x, geometry) + 2) * expected._work_epsilon(grad.dtype) * scale
    result = expected._per_cell(Close(dx, grad.dtype, error), x, missing)
    yield Call(f"{name}_backward", {"grad": grad} | arguments, [result])


def expect_majority(name, x, geometry, grad, missing=NONE_MISSING, **options):
    arguments = {"x": missing.on(x)} | vars(geometry) | options | missing.keywords
    y = Exact(majority(x, geometry, missing=missing.cells(x), **options))
    least = options.get("min_count", 1)
    yield Call(name, arguments, [expected._per_window(y, x, geometry, missing, least)])
