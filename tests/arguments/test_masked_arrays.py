"""Masked arrays as readers of rasters return them: what comes back, and what is refused."""

import numpy as np
import pytest
from numpy import nan
from numpy.testing import assert_allclose, assert_array_equal

import numbapool
from tests.helpers import strategies


def raster(dtype=np.int16):
    return np.ma.array([2, 99, 4, 6, 99, 99], dtype, mask=[0, 1, 0, 0, 1, 1], fill_value=99)


def test_the_mask_is_not_dropped():
    y = numbapool.avg_pool(raster(), 2)
    assert (y.tolist(), y.dtype, y.fill_value) == ([2, 5, None], np.float64, 99)
    assert numbapool.sum_pool(raster(), 2).tolist() == [2, 10, None]
    assert numbapool.avg_pool(raster(), 2, min_count=2).tolist() == [None, 5, None]


@pytest.mark.parametrize("dtype", strategies.DTYPES, ids=str)
def test_every_dtype(dtype):
    x = np.ma.array(np.array([0, 1, 1, 0, 1, 1]).astype(dtype), mask=raster().mask)
    y = numbapool.max_pool(x, 2)
    assert (y.dtype, y.mask.tolist(), y.data[:2].tolist()) == (dtype, [False, False, True], [0, 1])


def test_a_masked_cell_loses_a_tie_with_the_lowest_value():
    x = np.ma.array(np.uint8([0, 0, 7, 7]), mask=[1, 0, 1, 1])
    y, indices = numbapool.max_pool(x, 2, return_indices=True)
    assert (y.tolist(), type(indices), indices.tolist()) == ([0, None], np.ndarray, [1, -1])


def test_nan_is_data_unless_it_is_omitted_too():
    x = np.ma.array([nan, 1, nan, 1, 2, nan], mask=[0, 0, 0, 1, 0, 1])
    assert_array_equal(numbapool.max_pool(x, 2).filled(-1), [nan, nan, 2])
    assert numbapool.max_pool(x, 2, nan_policy="omit").tolist() == [1, None, 2]
    assert x.mask.tolist() == [0, 0, 0, 1, 0, 1]


def test_an_omitted_nan_is_masked_wherever_it_came_from():
    x, omit = raster(np.float32), {"nan_policy": "omit"}
    y = numbapool.dilate(x, size=3, mode="constant", cval=nan, **omit)
    assert y.tolist() == [2, 4, 6, 6, 6, None]
    assert numbapool.dilate(x, weights=[nan], **omit).mask.all()


def test_however_the_array_was_made():
    class Variable:
        def __array__(self, dtype=None, copy=None):
            return raster()

    for x in raster(">i2"), Variable(), raster().repeat(2)[::2], raster()[::-1].copy()[::-1]:
        y = numbapool.max_pool(x, 2)
        assert (y.tolist(), y.dtype, y.fill_value) == ([2, 6, None], np.int16, 99)
    unmarked = numbapool.max_pool(np.ma.array(np.int16([1, 2])), 2)
    assert (type(unmarked), unmarked.tolist()) == (np.ma.MaskedArray, [2])
    columns = np.ma.array(np.asfortranarray([raster().data] * 2), mask=[raster().mask] * 2)
    y = numbapool.max_pool(columns, 2, axes=1)
    assert (y.tolist(), y.flags.f_contiguous) == ([[2, 6, None]] * 2, True)


def test_a_fill_value_is_kept_only_if_it_was_given_and_fits():
    default = np.ma.array([1.0]).fill_value
    assert numbapool.avg_pool(np.ma.array(np.int16([1, 2])), 2).fill_value == default
    x = np.ma.array([1.0, 2.0], fill_value=-9999)
    assert (
        numbapool.avg_pool(x, 2, dtype=np.uint8).fill_value == np.ma.array(np.uint8([1])).fill_value
    )
    assert np.isnan(numbapool.max_pool(np.ma.array([1.0, 2.0], fill_value=nan), 2).fill_value)


@pytest.mark.parametrize("p", [2, np.inf])
def test_lp_pooling(p):
    x = np.ma.array([3, nan, 3, -4, 9, 9], mask=raster().mask)
    y = numbapool.lp_pool(x, 2, p=p)
    assert y.tolist() == [3, 5 if p == 2 else 4, None]
    dx = numbapool.lp_pool_backward(np.ones_like(y), x, 2, p=p, y=y)
    assert_array_equal(dx.mask, x.mask)
    assert_allclose(dx.data, [1, 0, 0.6, -0.8, 0, 0] if p == 2 else [1, 0, 0, -1, 0, 0])


def test_a_masked_gradient_passes_nothing():
    grad = np.ma.array([nan, 4, 8], mask=[1, 0, 0])
    dx = numbapool.avg_pool_backward(grad, raster(), 2)
    assert (dx.tolist(), dx.data.tolist()) == ([0, None, 2, 2, None, None], [0, 0, 2, 2, 0, 0])
    assert not np.shares_memory(dx.mask, grad.mask)


def test_a_mask_moves_with_its_cells():
    y = numbapool.space_to_batch(raster()[None], 2, 1, axes=1)
    assert y.tolist() == [[0, None, 6, None], [2, 4, None, 0]]
    assert numbapool.batch_to_space(y, 2, 1, axes=1).tolist() == [raster().tolist()]
    spread = numbapool.max_unpool(raster()[:2], [2, 0], (3,))
    assert spread.tolist() == [None, 0, 2]


def test_out_takes_the_mask():
    for out in np.ma.zeros(3, np.int16), np.ma.masked_all(6, np.int16)[::2]:
        assert numbapool.max_pool(raster(), 2, out=out) is out
        assert out.tolist() == [2, 6, None]
    x = raster()
    assert numbapool.dilate(x, size=3, out=x).tolist() == [2, 4, 6, 6, 6, None]


def test_out_does_not_change_a_mask_that_it_shares_with_grad():
    grad = np.ma.array(np.ones(6), mask=False)
    out = np.ma.array(np.zeros(6), mask=grad.mask)
    assert_array_equal(numbapool.sum_pool_backward(grad, raster(), 1, out=out).mask, raster().mask)
    assert not grad.mask.any()


@pytest.mark.parametrize("dtype", ["<i2", ">i2"])
def test_out_does_not_change_a_mask_that_it_shares_with_x(dtype):
    x = raster(dtype)
    out = np.ma.array(np.zeros(6, np.int16), mask=x.mask)
    assert numbapool.dilate(x, size=3, out=out).tolist() == [2, 4, 6, 6, 6, None]
    assert x.tolist() == raster().tolist()


def test_out_does_not_change_a_mask_that_arithmetic_gave_it():
    x = raster()
    out = -x
    assert numbapool.dilate(x, size=3, out=out).tolist() == [2, 4, 6, 6, 6, None]
    assert x.tolist() == raster().tolist()


@pytest.mark.parametrize(
    "view", [lambda a: a[:], lambda a: a[::-1], lambda a: a.T, lambda a: a.reshape(6), np.ma.ravel]
)
@pytest.mark.parametrize("whole", [lambda x: np.ma.zeros(6, x.dtype), np.ma.MaskedArray.__neg__])
def test_a_view_whose_mask_cannot_reach_its_array_is_refused(view, whole):
    x = raster()
    big = whole(x)
    before = big.data.tolist(), big.tolist()
    with pytest.raises(ValueError, match=r"could not reach that array.*masked_all"):
        numbapool.dilate(x, size=3, out=view(big))
    assert (big.data.tolist(), big.tolist(), x.tolist()) == (*before, raster().tolist())


def test_a_view_does_not_write_to_the_mask_beside_an_input():
    x = raster()
    with pytest.raises(ValueError, match="shares its mask with an input"):
        numbapool.max_pool(x[:3], 1, out=(-x)[3:])
    assert x.tolist() == raster().tolist()


def test_slices_of_an_array_with_a_mask_of_its_own_are_filled():
    x = raster()
    for big in np.ma.masked_all(6, np.int16), (-x).copy(), np.ma.array(x.data * 0, mask=False):
        numbapool.max_pool(x, 2, out=big[:3])
        numbapool.min_pool(x, 2, out=big[3:])
        assert (big.tolist(), x.tolist()) == ([2, 6, None, 2, 4, None], raster().tolist())
    numbapool.dilate(x[:4], size=3, out=x[:4])
    assert x.tolist() == [2, 4, 6, 6, None, None]


@pytest.mark.parametrize(
    ("x", "out", "error", "message"),
    [
        (raster(), np.zeros(3, np.int16), TypeError, "out must be a masked array"),
        (raster().data, raster()[:3], TypeError, "out is a masked array, but the result has no"),
        (raster(), raster()[:3].harden_mask(), ValueError, "a mask that can be changed"),
    ],
)
def test_a_mask_that_would_be_lost_is_an_error(x, out, error, message):
    with pytest.raises(error, match=message):
        numbapool.max_pool(x, 2, out=out)
