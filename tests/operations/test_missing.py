"""NaN under ``nan_policy="omit"``. Random cases, and masked ones, are in test_properties.py."""

import warnings

import numpy as np
import pytest
from numpy import inf, nan
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import numbapool
from tests.helpers import strategies
from tests.helpers.backends import Simulator, kernels


@pytest.mark.parametrize(("window", "stride"), [(3, 1), (4, 4), (11, 1), (20, 20)])
def test_against_numpys_functions_over_sliding_windows(backend, window, stride):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40, 41) if isinstance(backend, Simulator) else (160, 203)).astype(
        np.float32
    )
    x[rng.random(x.shape) < 0.3], x[:20, :22] = nan, nan
    views = sliding_window_view(x, (window, window))[::stride, ::stride]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        means, maxima = np.nanmean(views, (2, 3), np.float64), np.nanmax(views, (2, 3))
    assert_allclose(backend.avg_pool(x, window, stride, nan_policy="omit"), means, atol=1e-6)
    assert_array_equal(backend.max_pool(x, window, stride, nan_policy="omit"), maxima)


def test_only_missing_cells_give_nan_but_a_sum_of_0(backend):
    x, omit = np.float32([nan, nan, -inf, nan]), {"nan_policy": "omit"}
    y, indices = backend.max_pool(x, 2, **omit, return_indices=True)
    assert_array_equal(y, [nan, -inf])
    assert_array_equal(indices, [-1, 2])
    assert_array_equal(backend.sum_pool(x, 2, **omit), [0, -inf])
    assert_array_equal(backend.avg_pool_backward(np.float32([nan, 3]), x, 2, **omit), [0, 0, 3, 0])


def test_a_window_of_only_padding_is_not_one_of_missing_cells(backend):
    x, omit = np.float32([nan, 5]), {"nan_policy": "omit"}
    assert_array_equal(backend.max_pool(x, 1, 1, 1, **omit), [-inf, nan, 5, -inf])
    assert_array_equal(backend.avg_pool(x, 1, 1, 1, **omit), [0, nan, 5, 0])
    assert_array_equal(backend.erode(x, [1, 0, 0], **omit), [inf, nan])


@pytest.mark.parametrize("dtype", strategies.FLOATS[2:], ids=str)
def test_every_half_is_a_number_or_missing(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    pairs = np.stack([x, np.random.default_rng(0).permutation(x)], 1)
    with np.errstate(invalid="ignore"):
        single = pairs.astype(np.float32)
        single[single != single] = nan
    assert_array_equal(
        numbapool.min_pool(pairs, 2, axes=1, nan_policy="omit")[:, 0].astype(np.float32),
        np.fmin(*single.T),
    )


def test_min_count_counts_cells_and_not_padding(backend):
    options = {"nan_policy": "omit", "min_count": 3, "count_include_pad": True}
    assert_array_equal(backend.avg_pool(np.uint8([3, 6, 9]), 3, 1, 1, **options), [nan, 6, nan])
    dx = backend.avg_pool_backward(
        np.float32([3, 3, 3]), np.array([True, False, True]), 3, 1, 1, **options
    )
    assert_allclose(dx, [1, 1, 1], rtol=2e-7)
    assert np.isnan(backend.avg_pool(np.float32([1, 2]), 2, nan_policy="omit", min_count=10**30))


def test_a_shape_does_not_say_what_is_missing():
    for function in numbapool.avg_pool_backward, numbapool.sum_pool_backward:
        with pytest.raises(TypeError, match=r"not a shape.*which cells are missing"):
            function([1.0], (2,), 2, nan_policy="omit")
        with pytest.raises(TypeError, match=r"not a shape.*which cells are missing"):
            function(np.ma.array([1.0]), (2,), 2)


@pytest.mark.parametrize("family", ["walk", "slabs", "packed"])
def test_each_step_of_a_compound_knows_which_windows_had_a_cell(backend, family):
    x, where = np.float32([1, 5, 2, 7, 3, 4, 9]), np.array([1, 1, 1, 1, 0, 0, 0], bool)
    with kernels(family):
        opened = backend.opening(x, size=3, where=where)
    assert_array_equal(opened, [1, 2, 2, 7, 7, 7, nan])
