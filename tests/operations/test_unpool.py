"""Max unpooling and its gradient."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbapool
from numbapool._base.dtypes import INT64
from numbapool._kernels.unpool import UnpoolTask
from numbapool._ops import unpool
from numbapool.cuda.runtime import driver
from numbapool.cuda.unpool import prepare
from tests.helpers import strategies
from tests.helpers.backends import BACKENDS, in_bands, kernels


@pytest.mark.parametrize("index", [4, -2, 2**40, -(2**63), 2**63 - 1])
def test_an_index_out_of_range_is_named_and_nothing_is_written(backend, index):
    y, indices, out = (
        np.float32([7, 8]),
        np.array([1, index]),
        backend.put(np.full(4, 9, np.float32)),
    )
    with pytest.raises(ValueError, match=f"from 0 to 3.* one of them is {index};"):
        numbapool.max_unpool(backend.put(y), backend.put(indices), (4,), out=out)
    assert_array_equal(backend.get(out), [9] * 4)
    with pytest.raises(ValueError, match=f"one of them is {index};"):
        backend.max_unpool_backward(np.ones(4, np.float32), indices)


@pytest.mark.parametrize("band_bytes", [0, 16])
def test_kernels_skip_the_bad_indices_that_a_cuda_graph_cannot_check(backend, band_bytes):
    y, indices = np.float32([[1, 2, 3], [4, 5, 6]]), np.array([[1, 0, 4], [-2, 2, 2**32]])
    with in_bands(band_bytes), mock.patch.object(unpool, "_check_range"):
        x = backend.max_unpool(y, indices, (2, 4), axes=1)
        grad = backend.max_unpool_backward(np.ones_like(x), indices, axes=1)
    assert_array_equal(x, [[2, 1, 0, 0], [0, 0, 5, 0]])
    assert_array_equal(grad, [[1, 1, 0], [0, 1, 0]])


def test_the_top_unsigned_index_is_not_minus_one(backend):
    with pytest.raises(ValueError, match=f"one of them is {2**64 - 1}"):
        backend.max_unpool(np.float32([7]), np.uint64([2**64 - 1]), (4,))


def test_a_repeated_index_is_counted_once(backend):
    x = np.float32([1, 9, 2])
    y, indices = backend.max_pool(x, 2, 1, return_indices=True)
    assert_array_equal(backend.max_unpool(y, indices, x.shape), [0, 9, 0])
    dy = backend.max_unpool_backward(np.ones_like(x), indices)
    assert_array_equal(backend.max_pool_backward(dy, x, 2, 1), [0, 1, 0])


@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize("shape", [(1, 10**6), (50, 20_001), (10**4, 100)], ids=str)
def test_a_million_collisions_give_the_same_every_time(name, shape):
    indices = np.random.default_rng(0).integers(0, 50, shape) * (shape[1] // 50)
    y, last = np.arange(1, indices.size + 1, dtype=np.float32).reshape(shape), np.zeros(shape)
    np.maximum.at(last, (np.arange(shape[0])[:, None], indices), y)
    for _ in range(5):
        assert_array_equal(BACKENDS[name].max_unpool(y, indices, shape, axes=1), last)
        dy = BACKENDS[name].max_unpool_backward(np.ones_like(y), indices, axes=1)
        assert_array_equal(y[dy != 0], np.sort(last[last != 0]))


@pytest.mark.parametrize("wide", [False, True])
@pytest.mark.parametrize(
    ("cells", "entries", "channels", "shared"),
    [
        (14**2, 7**2, 1, [True, True]),
        (111**2, 55**2, 1, [True, True]),
        (2**20, 32**2, 1, [True, True]),
        (7**2, 9**2, 1, [True, False]),
        (56**2, 28**2, 64, [False, False]),
        (720 * 960, 360 * 480, 1, [False, False]),
    ],
)
def test_bids_are_in_shared_memory_where_they_fit_and_pay(cells, entries, channels, shared, wide):
    for backward, expected in enumerate(shared):
        with kernels(wide=wide), mock.patch.object(driver, "launcher") as launcher:
            task = UnpoolTask(bool(backward), 4, INT64, 512, cells, entries, channels)
            needs_array, _ = prepare(task, 0)
        team = launcher.call_args.args[-1]
        assert (needs_array is None, team is not None) == (expected, expected)
        assert team is None or 12 * 1024 < team.shared_bytes <= 48 * 1024


@pytest.mark.parametrize(("entries", "size"), [(2**28, 4), (2**31, 8)])
def test_bids_are_only_as_wide_as_the_count_of_indices_needs(entries, size):
    with mock.patch.object(driver, "launcher"):
        bids, _ = prepare(UnpoolTask(False, 2, INT64, 1, 2**32, entries, 1), 0)
    assert bids.itemsize == size


def test_channels_last_stays_so(backend):
    x = strategies.in_memory_order(
        np.random.default_rng(0).random((2, 3, 4, 4), np.float32), (0, 2, 3, 1)
    )
    y, indices = backend.max_pool(x, 2, layout="NCHW", return_indices=True)
    spread = backend.max_unpool(y, indices, x.shape, layout="NCHW")
    assert spread.strides == x.strides
    assert_array_equal(spread, np.where(x == y.repeat(2, 2).repeat(2, 3), x, 0))


def test_an_empty_batch(backend):
    y, indices = np.zeros((0, 2), np.float32), np.zeros((0, 2), np.int64)
    assert backend.max_unpool(y, indices, (0, 4), axes=1).shape == (0, 4)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"axes": None}, ValueError, "needs axes= or layout="),
        ({"shape": (4,)}, ValueError, "shape must be the whole shape"),
        ({"shape": (3, 4)}, ValueError, r"only along the axes \(1,\), not \(3, 4\)"),
        ({"shape": (2, 0)}, ValueError, "axis 1 is empty"),
        ({"shape": 4}, TypeError, "shape must be a tuple"),
        ({"indices": np.zeros((2, 2))}, TypeError, "indices must have an integer dtype"),
        ({"indices": np.zeros((2, 3), int)}, ValueError, r"indices must have the shape \(2, 2\)"),
        ({"indices": np.ma.zeros((2, 2), int)}, TypeError, "indices is a masked array"),
    ],
)
def test_wrong_arguments(keywords, error, message):
    right = {"indices": np.zeros((2, 2), int), "shape": (2, 4), "axes": 1}
    with pytest.raises(error, match=message):
        numbapool.max_unpool(np.ones((2, 2)), **right | keywords)


def test_offsets_are_not_taken_for_indices(backend):
    x = np.float32([[1, 5, 2, 2], [4, 3, 2, 7]])
    y, indices, offsets = backend.max_pool(x, 2, return_indices=True, return_offsets=True)
    message = r"uint8, as offsets.*return_indices.*max_pool_backward.*astype\(np.int64\)"
    with pytest.raises(TypeError, match=message):
        backend.max_unpool(y, offsets, x.shape, layout="HW")
    with pytest.raises(TypeError, match=message):
        backend.max_unpool_backward(x, offsets, layout="HW")
    spread = backend.max_unpool(y, indices.astype(np.uint16), x.shape, layout="HW")
    assert_array_equal(spread, [[0, 5, 0, 0], [0, 0, 0, 7]])
    assert_array_equal(backend.max_pool_backward(y, x.shape, 2, offsets=offsets), spread)
