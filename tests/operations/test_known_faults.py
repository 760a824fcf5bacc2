"""Small inputs that other pooling code gets, or once got, wrong."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers.backends import BACKENDS, kernels


@pytest.fixture(params=[False, True], ids=["general", "specialised"])
def pool(request, backend):
    with kernels(specialised=request.param):
        yield backend


def f32(*values):
    return np.array(values, np.float32)


def test_no_window_starts_in_the_padding(pool):
    assert_array_equal(pool.max_pool(f32(1, 2, 3, 4, 5), 2, padding=1, ceil_mode=True), [1, 3, 5])


def test_the_overhang_is_not_counted(pool):
    y = pool.avg_pool(f32(2, 4, 6, 8), 3, 2, 1, ceil_mode=True, count_include_pad=True)
    assert_array_equal(y, [2, 6, 4])


def test_same_padding_allows_for_dilation(pool):
    assert_array_equal(pool.max_pool(f32(1, 2, 3, 4, 5, 6), 3, 2, "same", 2), [4, 6, 6])


def test_a_window_without_cells_has_no_index(pool):
    y, indices = pool.max_pool(f32(5), 2, 1, 1, 2, return_indices=True)
    assert (y.tolist(), indices.tolist()) == ([-inf], [-1])
    assert_array_equal(pool.max_pool_backward(f32(1), f32(5), 2, 1, 1, 2), [0])


def test_a_window_longer_than_the_input_is_an_error(backend):
    with pytest.raises(ValueError, match=r"window 4 .* length 3"):
        backend.max_pool(f32(1, 2, 3), 4)


def test_nan_wins_from_any_position(pool):
    x = f32(nan, 1, 1, nan, nan, nan)
    assert np.isnan(pool.max_pool(x, 2)).all()
    assert_array_equal(pool.max_pool(x, 2, return_indices=True)[1], [0, 3, 4])


def test_lp_takes_magnitudes(pool):
    assert_allclose(pool.lp_pool(f32(-1, 4), 2, p=1.5), [4.326749], rtol=3e-7)


def test_lp_powers_do_not_overflow(pool):
    assert_allclose(pool.lp_pool(f32(3e20, 4e20), 2, p=2), [5e20], rtol=2e-7)
    assert_allclose(pool.lp_pool_backward(f32(1), f32(3e20, 4e20), 2, p=2), [0.6, 0.8], rtol=3e-7)


@pytest.mark.parametrize("p", [0.5, 1, 2, 3, inf])
def test_the_lp_gradient_is_zero_at_zero(pool, p):
    dx = pool.lp_pool_backward(f32(1, 1), f32(0, 0, 0, -4), 2, p=p)
    assert_allclose(dx, [0, 0, 0, -1], rtol=2e-7)


def test_the_l2_gradient_beside_a_window_of_zeros(pool):
    assert_allclose(
        pool.lp_pool_backward(f32(1, 1), f32(0, 0, 3, 4), 2, p=2), [0, 0, 0.6, 0.8], rtol=2e-7
    )


def test_the_lp_gradient_keeps_the_fraction_of_p(pool):
    dx = pool.lp_pool_backward(
        f32(1).reshape(1, 1, 1, 1), f32(3, 4).reshape(1, 1, 1, 2), (1, 2), layout="NCHW", p=2.5
    )
    assert_allclose(dx.ravel(), [0.512, 0.788], atol=5e-4)


def test_a_spike_stays_in_its_windows(pool):
    assert_array_equal(pool.avg_pool(np.array([1e17, 1, 1, 1, 1]), 2, 1), [5e16, 1, 1, 1])


def test_halves_are_added_in_float32(pool):
    assert_array_equal(pool.avg_pool(np.float16([40000, 40000]), 2), np.float16([40000]))


def test_a_last_partial_block_is_not_darkened(pool):
    assert_array_equal(pool.avg_pool(f32(8, 8, 8, 8, 8), 2, ceil_mode=True), [8, 8, 8])


def test_an_empty_batch(backend):
    x = np.zeros((0, 2, 4, 4), np.float32)
    y, indices = backend.max_pool(x, 2, layout="NCHW", return_indices=True)
    assert y.shape == indices.shape == (0, 2, 2, 2)
    assert backend.lp_pool_backward(y, x, 2, layout="NCHW", p=3).shape == x.shape


@pytest.mark.large
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_more_than_2_to_the_31_cells(name):
    backend = BACKENDS[name]
    x = np.zeros(2**31 + 2, np.uint8)
    x[-1] = 7
    y = backend.max_pool(x, 2)
    assert (y.shape, y[-1], np.count_nonzero(y)) == ((2**30 + 1,), 7, 1)
    y, indices = backend.max_pool(x, 2, 2**10, return_indices=True)
    assert (y[-1], indices[-1]) == (7, 2**31 + 1)


def test_a_stride_that_would_wrap_is_an_error(backend):
    with pytest.raises(ValueError, match=r"stride must be at most 2147483647, not 4294967297"):
        backend.avg_pool(f32(1, 3, 5, 7), 2, 2**32 + 1)


def test_offsets_name_the_winner_and_not_the_last_tap(pool):
    x = f32([1, 9], [3, 2]).reshape(1, 1, 2, 2)
    _, offsets = pool.max_pool(x, 2, layout="NCHW", return_offsets=True)
    assert offsets.item() == 1
    dx = pool.max_pool_backward(np.ones((1, 1, 1, 1)), x.shape, 2, layout="NCHW", offsets=offsets)
    assert_array_equal(dx.ravel(), [0, 1, 0, 0])


def test_the_gradient_divides_as_the_mean_did_on_an_overhang(pool):
    dx = pool.avg_pool_backward(f32(3, 3, 3), (4,), 3, 2, 1, ceil_mode=True, count_include_pad=True)
    assert_allclose(dx, [1, 2, 1, 2.5], rtol=2e-7)


def test_a_window_of_negative_numbers(pool):
    y, indices = pool.max_pool(f32([-3, -2], [-4, -5]), 2, return_indices=True)
    assert (y.item(), indices.item()) == (-2, 1)


def test_a_window_of_minus_infinity_has_a_winner(pool):
    _, indices = pool.max_pool(f32(-inf, -inf, -inf), 2, 2, (1, 0), return_indices=True)
    assert_array_equal(indices, [0, 1])


def test_the_output_size_allows_for_dilation(pool):
    y = pool.max_pool(np.arange(25, dtype=np.float32).reshape(5, 5), 2, 1, dilation=3)
    assert_array_equal(y, [[18, 19], [23, 24]])


def test_the_cost_follows_the_cells_and_not_the_padding(pool):
    x, big = f32([1, 2, 6]).reshape(3, 1) * f32(1, 1), 2**31 - 1
    assert_array_equal(pool.max_pool(x, big, 1, "same"), np.full((3, 2), 6))
    assert_array_equal(pool.avg_pool(x, big, 1, "causal"), [[1, 1], [1.5, 1.5], [3, 3]])
    assert_array_equal(
        pool.sum_pool_backward(np.ones_like(x), x.shape, big, 1, "same"), np.full((3, 2), 6)
    )
    assert_array_equal(
        pool.max_pool_backward(np.ones_like(x), x, big, 1, "same"), [[0, 0], [0, 0], [6, 0]]
    )
    assert_array_equal(pool.max_pool(x, 2, big, big - 1), [[-inf, -inf], [-inf, 6]])
