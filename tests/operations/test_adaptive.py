"""Adaptive pooling, and ordinary pooling by long windows, which share their kernels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbapool
from tests.helpers import reference, strategies
from tests.helpers.backends import BACKENDS, kernels
from tests.helpers.operations import OPERATIONS


@pytest.mark.parametrize("channels", [1, 19])
@pytest.mark.parametrize(
    ("name", "options"),
    [("max_pool", {"labels": ["offsets"]}), ("avg_pool", {}), ("lp_pool", {"p": 2})],
)
def test_gradients_of_overlapping_windows_in_segmented_kernels(name, options, channels):
    geometry = reference.Geometry((1, 2), (9, 12), (2, 5), ((4, 1), (13, 2)), (1, 1), True)
    rng = np.random.default_rng(0)
    x = strategies.values(rng, (3, 14, 23, channels), np.float32, "plain")
    grad = strategies.values(rng, (3, 6, 7, channels), np.float32, "plain")
    with kernels("segmented"):
        OPERATIONS[name].check(BACKENDS["cpu"], x, geometry, grad, **options)


def test_the_bins_of_a_larger_size(backend):
    x = np.float32([2, 4, 8])
    assert_array_equal(backend.adaptive_avg_pool(x, 5), [2, 3, 4, 6, 8])
    assert_array_equal(backend.adaptive_max_pool(x, 5, return_indices=True)[1], [0, 1, 1, 2, 2])
    assert_array_equal(
        backend.adaptive_avg_pool_backward(np.ones(5, np.float32), (3,), 5), [1.5, 2, 1.5]
    )


def test_none_keeps_a_length(backend):
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    y, indices = backend.adaptive_max_pool(x, (None, 1), layout="CHW", return_indices=True)
    assert_array_equal(y, x[..., -1:])
    assert_array_equal(indices[..., 0], [[3, 7, 11]] * 2)


def test_an_index_outside_its_bin_passes_no_gradient(backend):
    grad, indices = np.float32([1, 2, 4]), np.array([4, 2, 2**40])
    assert_array_equal(
        backend.adaptive_max_pool_backward(grad, (5,), 3, indices=indices), [0, 0, 2, 0, 0]
    )


@pytest.mark.large
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_mean_over_10_to_the_8_cells_is_as_accurate_as_numpys(name):
    backend, x = BACKENDS[name], np.random.default_rng(0).random((10**4, 10**4), np.float32)
    x += 100
    exact = x.mean(dtype=np.float64)
    for y in backend.adaptive_avg_pool(x, 1), backend.avg_pool(x, x.shape):
        assert y.item() == np.float32(exact)
        assert abs(y.item() - exact) <= abs(x.mean() - exact)
    x[9876, 5432] = 102
    assert backend.adaptive_max_pool(x, 1, return_indices=True)[1].item() == 98765432
    quarters = x.reshape(2, 5000, 2, 5000).mean((1, 3), np.float64)
    assert_allclose(backend.adaptive_avg_pool(x, 2), quarters, rtol=2**-24)


@pytest.mark.large
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_bins_of_more_than_2_to_the_31_cells(name):
    x = np.zeros(2**31 + 3, np.uint8)
    x[-1] = 7
    for size in 1, 2:
        y, indices = BACKENDS[name].adaptive_max_pool(x, size, return_indices=True)
        assert (y[-1], indices[-1]) == (7, 2**31 + 2)


@pytest.mark.parametrize(
    ("shape", "size", "keywords", "error", "message"),
    [
        ((4, 4), 0, {}, ValueError, "output_size must be at least 1, not 0"),
        ((4, 4), 2.0, {}, TypeError, "output_size must be an integer, not 2.0"),
        ((4, 4), None, {}, TypeError, "output_size must be an integer, not None"),
        ((4, 4), (True, 1), {}, TypeError, "output_size must be an integer, not True"),
        ((4, 4), 2**31, {}, ValueError, "output_size must be at most 2147483647"),
        ((2, 3, 4, 4), 1, {}, ValueError, "output_size 1 does not say which.*layout='NCHW'"),
        ((2, 3, 4), (1, 1, 1), {"layout": "CHW"}, ValueError, r"one entry per pooled axis \(2\)"),
        ((2, 2, 2, 2), (1, 1, 1, 1), {}, ValueError, "at most three axes"),
        ((2, 0), 1, {"axes": 1}, ValueError, "pooled axis 1 is empty"),
    ],
)
def test_a_wrong_size(shape, size, keywords, error, message):
    with pytest.raises(error, match=message):
        numbapool.adaptive_avg_pool(np.zeros(shape), size, **keywords)


def test_an_empty_batch(backend):
    y = backend.adaptive_avg_pool(np.zeros((0, 2, 5, 5), np.float32), 3, layout="NCHW")
    assert y.shape == (0, 2, 3, 3)
    assert backend.adaptive_avg_pool_backward(y, (0, 2, 5, 5), 3, layout="NCHW").shape == (
        0,
        2,
        5,
        5,
    )
