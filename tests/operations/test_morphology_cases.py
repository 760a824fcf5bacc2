"""Morphology on inputs that other libraries get wrong, and at the limits of its arguments."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from numpy import inf, nan
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

import numbapool
from numbapool.cpu.walk.tiling import choose_tile
from tests.helpers import checks
from tests.helpers.backends import kernels


def f32(*values):
    return np.array(values, np.float32)


def nhwc(*rows):
    return f32(*rows)[None, :, :, None]


@pytest.mark.parametrize(
    "element", [{"size": 3}, {"footprint": [1, 0, 1]}, {"weights": [0, 0, 0]}], ids=str
)
def test_integers_never_pass_through_a_double(backend, element):
    x = 2**53 + np.array([1, 3, 1, 1], np.int64)
    expected = [3, 1, 1, 1] if "footprint" in element else [1, 1, 1, 1]
    assert (backend.erode(x, **element) - 2**53).tolist() == expected


def test_an_even_element_does_not_shift_the_image(backend):
    x = f32(0, 0, 9, 9, 0, 0)
    assert_array_equal(backend.opening(x, size=2), x)
    assert_array_equal(backend.closing(-x, size=2), -x)


def test_byte_order():
    assert_array_equal(numbapool.dilate(np.array([2, 256], ">u2"), size=3), [256, 256])
    swapped = np.array([1, 0, 256], ">i2")
    assert_array_equal(numbapool.dilate([0, 0, 0], swapped != 1, weights=swapped), [256, 256, 0])


def test_weights_saturate(backend):
    checks.assert_same(backend.dilate(np.uint8([250, 10]), weights=[10]), np.uint8([255, 20]))
    checks.assert_same(backend.erode(np.uint8([250, 3]), weights=[10]), np.uint8([240, 0]))
    checks.assert_same(backend.dilate(np.int8([-100, 0]), weights=[200]), np.int8([100, 127]))
    limits = np.iinfo(np.int64)
    x, widest = np.array([limits.min, -1, limits.max]), np.uint64([2**64 - 2])
    assert backend.dilate(x, weights=widest).tolist() == [limits.max - 1, limits.max, limits.max]
    assert backend.erode(x, weights=[limits.min]).tolist() == [0, limits.max, limits.max]


def test_a_difference_saturates(backend):
    checks.assert_same(
        backend.white_tophat(np.int8([-100, 100, -100]), size=3), np.int8([0, 127, 0])
    )
    # This element leaves out its own centre, so the last window is empty.
    edges = backend.morphological_gradient(np.int8([5, 7]), [0, 0, 1])
    checks.assert_same(edges, np.int8([0, -128]))


def test_masks(backend):
    mask = np.array([0, 1, 0, 1, 1, 1, 0], bool)
    checks.assert_same(backend.white_tophat(mask, size=2), np.array([0, 1, 0, 0, 0, 0, 0], bool))
    checks.assert_same(backend.black_tophat(mask, size=2), np.array([0, 0, 1, 0, 0, 0, 1], bool))


@pytest.mark.parametrize("weight", [inf, nan])
def test_no_weight_makes_padding_win(backend, weight):
    assert_array_equal(backend.dilate(f32(1, 2), weights=f32(weight, 0, 0)), [2, weight])


@pytest.mark.parametrize("name", ["dilate", "erode"])
@pytest.mark.parametrize("at", range(3))
def test_a_nan_outlasts_the_later_slabs_of_its_tile(backend, name, at):
    x = np.where(np.arange(3) == at, f32(nan), f32(1))
    assert np.isnan(getattr(backend, name)(x, weights=f32(0, 0, 0), stride=3, padding=0)).all()


def test_a_float64_weight_is_rounded_to_a_half_only_once(backend):
    weight = np.array([1 + 2.0**-11 + 2.0**-30])
    assert backend.dilate(np.float16([0]), weights=weight) == np.float16(1 + 2.0**-10)


def test_halves_are_compared_before_the_sum_is_rounded_to_one(backend):
    x, weights = np.float16([2048, 2048]), np.float16([0, 0.5])
    y, offsets = backend.dilate(x, weights=weights, padding="valid", return_offsets=True)
    assert (y.item(), offsets.item()) == (2048, 1)


class TestTheDefectsOfTensorFlow:
    """Its gradients also vary from run to run; tests/test_gpu.py repeats ours."""

    def test_its_dilation2d(self, backend):
        x, taps = nhwc([1, 2, 3], [4, 5, 6], [7, 8, 9]), f32([4, 3], [1, 0])[:, :, None]
        y = backend.dilate(
            x, weights=taps, layout="NHWC", stride=(1, 2), dilation=(2, 1), padding="same"
        )
        assert_array_equal(y, nhwc([5, 7], [8, 10], [8, 10]))

    def test_nan_is_kept(self, backend):
        x, taps = nhwc([1, nan, 9, 2]), np.zeros((1, 2, 1), np.float32)
        y = backend.dilate(x, weights=taps, layout="NHWC", padding="valid")
        assert_array_equal(y.ravel(), [nan, nan, 9])

    def test_an_empty_window_sends_no_gradient(self, backend):
        x, grad = nhwc([5]), nhwc([1])
        element = {"weights": f32([[1], [2]]), "layout": "NHWC", "dilation": 2, "padding": "same"}
        y, offsets = backend.dilate(x, **element, return_offsets=True)
        assert (y.item(), offsets.item()) == (-inf, 255)
        assert not backend.dilate_backward(grad, x, **element).any()
        assert not backend.dilate_backward_weights(grad, x, **element).any()

    def test_the_first_tie_wins(self, backend):
        x, grad = nhwc([3, 2], [1, 0]), nhwc([1])
        element = {"weights": f32([[0], [1]], [[2], [3]]), "layout": "NHWC", "padding": "valid"}
        assert_array_equal(backend.dilate_backward(grad, x, **element).ravel(), [1, 0, 0, 0])
        assert_array_equal(
            backend.dilate_backward_weights(grad, x, **element).ravel(), [1, 0, 0, 0]
        )


@pytest.mark.parametrize("dtype", [np.uint8, np.int8, np.int64])
def test_an_offset_that_names_no_cell_passes_no_gradient(backend, dtype):
    grad, offsets = f32(1, 2, 4, 8, 16), np.array([0, 3, -1, 1, 2]).astype(dtype)
    element = {"weights": [0, 0, 0], "offsets": offsets}
    assert_array_equal(backend.erode_backward(grad, (5,), **element), [0, 0, 0, 8, 0])
    assert_array_equal(backend.erode_backward_weights(grad, (5,), **element), [0, -8, 0])


@pytest.mark.parametrize("windows", [300, 520, 800])
def test_a_weight_gets_the_gradients_of_many_windows(backend, windows):
    """A GPU adds up to 64 partial sums at a time, and these lengths make 32, 64 and 96 of them."""
    grad, offsets = np.arange(windows, dtype=np.float32), np.arange(windows, dtype=np.uint8) % 2
    element = {"weights": f32(0, 0), "padding": "valid", "offsets": offsets}
    dw = backend.dilate_backward_weights(grad, (windows + 1,), **element)
    assert_array_equal(dw, [grad[::2].sum(), grad[1::2].sum()])


def test_an_empty_batch(backend):
    x, weights = np.zeros((0, 4, 4, 2), np.float32), np.ones((3, 3, 2), np.float32)
    assert backend.white_tophat(x, weights=weights, layout="NHWC").shape == x.shape
    checks.assert_same(
        backend.dilate_backward_weights(x, x, weights=weights, layout="NHWC"), 0 * weights
    )
    no_channels = np.zeros((2, 4, 4, 0), np.float32)
    dw = backend.dilate_backward_weights(
        no_channels, no_channels, weights=weights[..., :0], layout="NHWC"
    )
    assert dw.shape == (3, 3, 0)


@pytest.mark.parametrize("mode", ["ignore", "constant", "nearest", "reflect", "mirror", "wrap"])
def test_the_cost_follows_the_cells_and_not_the_box(backend, mode):
    x, top = f32([1, 5, 2], [3, 0, 4]), 7 if mode == "constant" else 5
    border = {"mode": mode, "cval": 0 if mode == "ignore" else 7}
    assert_array_equal(backend.dilate(x, size=10**9, **border), np.full((2, 3), top))
    y = backend.dilate(x[0], size=2**30, stride=2**29, padding=2**30, **border)
    ends = {"ignore": -inf, "constant": 7, "nearest": 1}.get(mode, 5)
    assert_array_equal(y, [ends, top, top])


def test_a_spike_or_a_nan_stays_in_its_own_large_windows(backend):
    x = np.ones((2, 120))
    x[:, 50] = 1e17, nan
    with kernels("slabs", "scatter"):
        y = backend.sum_pool(x, 31, 1, axes=1)
    assert_array_equal(np.delete(y, np.s_[20:51], 1), np.full((2, 59), 31))
    assert_array_equal(y[1, 20:51], nan)
    assert (y[0, 20:51] >= 1e17).all()


def test_a_mean_counts_exactly_in_a_row_too_long_for_float32():
    assert (numbapool.avg_pool(np.ones(2**24 + 99), 2**24 + 1, 1, "same") == 1).all()


@pytest.mark.parametrize(
    "footprint", [np.ones((3, 3), bool), numbapool.disk(1)], ids=["box", "disk"]
)
def test_a_tile_at_any_distance_from_the_end_of_a_row_sees_no_other_row(footprint):
    def short_tile(task):
        return replace(choose_tile(task), length=4, whole=False)

    rng = np.random.default_rng(0)
    with kernels(specialised=True), mock.patch("numbapool.cpu.walk.choose_tile", short_tile):
        for width in range(12, 16):
            x = rng.random((4, 9, width), np.float32)
            windows = sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1)]), (3, 3), (1, 2))
            expected = windows[..., footprint].max(-1)
            assert_array_equal(numbapool.dilate(x, footprint, axes=(1, 2)), expected)


def test_disks_and_balls():
    assert [numbapool.disk(radius).sum() for radius in (0, 1, 1.5, 2, 5, 25)] == [
        1,
        5,
        9,
        13,
        81,
        1961,
    ]
    assert [numbapool.ball(radius).sum() for radius in (0, 1, 2**0.5, 3**0.5, 5)] == [
        1,
        7,
        19,
        27,
        515,
    ]
    assert (numbapool.disk(2.9).shape, numbapool.ball(2).dtype) == ((5, 5), bool)
