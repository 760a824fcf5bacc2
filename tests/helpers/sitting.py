"""Filters whose compiles are postponed, with NumPy's answers, for a process that is new."""

from collections import Counter
from contextlib import contextmanager
from unittest import mock

import numpy as np

import numbapool as nb
from numbapool import ndimage
from numbapool._engine import call as engine

SAME = {"stride": 1, "padding": "same", "mode": "nearest"}
#: A call, and what it does with each window of 3 x 3.
FILTERS = {
    "max": (lambda x: nb.max_pool(x, 3, **SAME), np.max),
    "median": (lambda x: nb.median_pool(x, 3, **SAME), np.median),
    "ndimage": (lambda x: ndimage.minimum_filter(x, 3, mode="nearest"), np.min),
}
#: How many passes did without their own kernel, and how many had to compile it.
passes = Counter()


def _counted(*arguments, real=engine.postponed):
    waits = real(*arguments)
    passes["postponed" if waits else "compiled"] += 1
    return waits


engine.postponed = _counted


def image(seed=0):
    """No two cells are equal."""
    return np.random.default_rng(seed).permutation(300 * 310).reshape(300, 310).astype(np.float32)


def _windows(x):
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 1, "edge"), (3, 3))
    return windows.reshape(*x.shape, 9)


def expected(name, x):
    return FILTERS[name][1](_windows(x), -1)


def expected_gradient(name, x):
    """Return that of the sum of the results: how many of them each cell of an `image` is."""
    counts = np.bincount(expected(name, x).astype(int).ravel(), minlength=x.size)
    return counts[x.astype(int)].astype(x.dtype)


def is_right(name, seed=0):
    x = image(seed)
    return FILTERS[name][0](x).tobytes() == expected(name, x).tobytes()


@contextmanager
def only_replays():
    with mock.patch.object(engine.Call, "__init__", side_effect=AssertionError("not a replay")):
        yield


def check_first_calls(check):
    """Six calls are right, and the next is a replay. Tell whether a compile was postponed."""
    before = passes.copy()
    assert all(check(seed) for seed in range(6))
    with only_replays():
        assert check(6)
    return set(passes - before) == {"postponed", "compiled"}
