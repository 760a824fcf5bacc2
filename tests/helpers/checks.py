"""Compares results: exactly, or within a bound on their rounding."""

from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from tests.helpers import reference


def _data(actual, mask):
    """Check that a result has this mask, or none, and return its data."""
    assert np.ma.isMaskedArray(actual) == (mask is not None)
    if mask is not None:
        np.testing.assert_array_equal(actual.mask, mask, strict=True)
    return np.array(actual)


def assert_same(actual, expected):
    """What is under a mask may differ."""
    mask = getattr(expected, "mask", None)
    actual, expected = _data(actual, mask), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if mask is not None:
        actual[mask] = expected[mask]
    if reference.is_float(expected.dtype):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)


def assert_close(actual, expected, dtype, error):
    """Allow one rounding to `dtype`, and an absolute `error` from the arithmetic before it."""
    assert (actual.shape, actual.dtype) == (expected.shape, dtype)
    info, actual, expected = (
        ml_dtypes.finfo(dtype),
        actual.astype(np.float64),
        expected.astype(np.float64),
    )
    with np.errstate(all="ignore"):
        allowed = (
            np.nan_to_num(error, posinf=0)
            + float(info.eps) * abs(expected)
            + float(info.smallest_subnormal)
        )
        close = np.isfinite(expected) & (abs(actual - expected) <= allowed)
        overflowed = (actual == np.sign(expected) * np.inf) & (
            abs(expected) + allowed > float(info.max)
        )
    good = close | overflowed | (np.isnan(actual) & np.isnan(expected))
    assert good.all(), f"at {np.argwhere(~good)[0]}: {actual[~good][0]} is not {expected[~good][0]}"


class Exact(NamedTuple):
    """A result that has one right value. Like the others, it checks one result or compares two."""

    values: np.ndarray

    def check(self, actual):
        assert_same(actual, self.values)

    def compare(self, a, b):
        assert_same(a, b)


class Close(NamedTuple):
    """A floating result, as for `assert_close`."""

    values: np.ndarray
    dtype: np.dtype
    error: np.ndarray
    #: The cells about which there is a promise.
    defined: Any = True

    def _assert_close(self, *pair):
        pair = (np.where(self.defined, _data(one, None), np.zeros_like(one)) for one in pair)
        assert_close(*pair, self.dtype, self.error)

    def check(self, actual):
        self._assert_close(actual, self.values)

    def compare(self, a, b):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        # Either may be the one that has overflowed.
        self._assert_close(np.where(np.isinf(b), b, a), np.where(np.isinf(b), a, b))


class Between(NamedTuple):
    """Integers that are rounded from floats, which may fall on either side of a tie."""

    low: np.ndarray
    high: np.ndarray

    def check(self, actual):
        actual = _data(actual, None)
        assert (actual.shape, actual.dtype) == (self.low.shape, self.low.dtype)
        assert ((self.low <= actual) & (actual <= self.high)).all()

    def compare(self, a, b):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        a, b, low, high = map(reference.numbers, (a, b, self.low, self.high))
        assert (abs(a - b) <= high - low).all()


class Masked(NamedTuple):
    """A result whose data are checked under its mask too. Only the host has them."""

    data: Exact | Close | Between
    mask: np.ndarray

    def check(self, actual):
        self.data.check(_data(actual, self.mask))


class Call(NamedTuple):
    """A call of a public function, and what each of its results should be."""

    function: str
    arguments: dict
    results: list

    def on(self, backend):
        found = getattr(backend, self.function)(**self.arguments)
        return found if isinstance(found, tuple) else (found,)

    def check(self, backend):
        for expected, actual in zip(self.results, self.on(backend), strict=True):
            expected.check(actual)

    def compare(self, one, other):
        for expected, a, b in zip(self.results, self.on(one), self.on(other), strict=True):
            expected.compare(a, b)
