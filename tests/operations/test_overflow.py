"""A sum or a mean of finite cells does not overflow on the way to its result."""

import ctypes
from contextlib import nullcontext
from fractions import Fraction
from functools import partial
from unittest import mock

import ml_dtypes
import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose, assert_array_equal

import numbapool
from numbapool import cpu
from numbapool._engine.call import Call
from numbapool.cpu.runtime import floats
from tests.helpers import checks
from tests.helpers.backends import BACKENDS, in_portions, kernels
from tests.helpers.processes import run_python

FLOATS = [np.float32, np.float64, ml_dtypes.bfloat16]
KERNELS = {
    "general walk": kernels,
    "walk": partial(kernels, "walk"),
    "slabs": partial(kernels, "slabs", "scatter"),
    "slabs in portions": partial(in_portions, 0.3),
    "segmented": partial(kernels, "segmented"),
    "segmented in parts": partial(kernels, "segmented", parts=True),
}


@pytest.mark.parametrize("dtype", FLOATS)
def test_a_block_of_one_huge_value_has_that_mean(backend, dtype):
    for value in ml_dtypes.finfo(dtype).min, ml_dtypes.finfo(dtype).max:
        x = np.full((16, 16), value, dtype)
        checks.assert_same(backend.avg_pool(x, 16), x[:1, :1])
        checks.assert_same(backend.adaptive_avg_pool(x, 4), x[:4, :4])
    assert_allclose(backend.avg_pool(np.full((16, 16), 1e37, np.float32), 16), 1e37, 3e-6)


def test_a_float32_raster_keeps_its_no_data_value_exactly():
    for value in np.finfo(np.float32).min, np.float32(-3.4e38):
        x = np.full((15, 17), value)
        assert (numbapool.avg_pool(x, 3, 1, 1) == value).all()
        assert (numbapool.adaptive_avg_pool(x, 2) == value).all()


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", FLOATS)
def test_huge_cells_cancel_in_any_memory_order(backend, dtype, order):
    x = np.array(np.array([[1, -1], [1, -1]], dtype) * ml_dtypes.finfo(dtype).max, order=order)
    assert backend.avg_pool(x, 2) == backend.sum_pool(x, 2) == 0


def test_other_divisors_and_dtypes(backend):
    x = np.array([1e308, 1e308, -1e308, -1e308, 8])
    assert backend.sum_pool(x, 5, dtype=np.int8) == backend.sum_pool(x, 5, dtype=np.float16) == 8
    assert backend.avg_pool(x[:2], 2, divisor=4) == 5e307
    assert backend.avg_pool(x[:2], 2, divisor=1) == backend.sum_pool(x[:2], 2) == inf
    # What is infinite in the input is not a matter of range.
    y = backend.avg_pool(np.array([1e308, 1e308, -inf, inf, nan]), 3, 1)
    assert_array_equal(y, [-inf, nan, nan])


def exact_means(x, size, stride):
    windows = np.lib.stride_tricks.sliding_window_view(x, (size, size))[::stride, ::stride]
    rows = [[one[~np.isnan(one)].tolist() for one in row] for row in windows]
    return [[float(sum(map(Fraction, one)) / len(one)) for one in row] for row in rows]


@pytest.mark.parametrize("missing", [None, "omit"])
@pytest.mark.parametrize("dtype", [np.float32, pytest.param(np.float64, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", KERNELS)
def test_huge_windows_beside_tiny_ones_in_every_kind_of_kernel(backend, kind, dtype, missing):
    info, rng, stride = np.finfo(dtype), np.random.default_rng(0), 3 if "segmented" in kind else 1
    tiny = (rng.integers(1, 99, (12, 15)) * float(info.smallest_subnormal)).astype(dtype)
    tiny[::3, ::4] = nan if missing else 0
    x, options = tiny.copy(), {"nan_policy": missing or "propagate"}
    x[5:, 8:] = info.min * rng.uniform(0.6, 1, (7, 7)).astype(dtype)
    with KERNELS[kind]():
        usual, y = (backend.avg_pool(one, 3, stride, **options) for one in (tiny, x))
    assert_allclose(y, exact_means(x, 3, stride), 4 * info.eps, info.smallest_subnormal)
    assert_array_equal(y[y > 0], usual[y > 0])
    assert (y > 0).sum() > 10


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_sums_of_every_size_pass_between_three_launches(backend, dtype):
    info, rng = np.finfo(dtype), np.random.default_rng(0)
    sizes = info.max / 2.0 ** np.array([0, 0, 3, 7, 8, 9, 11, 16, 17, 63, 64, 65, 67, 128, 129])
    x = rng.uniform(-0.5, 1, (len(sizes), 3, 3, 4)) * sizes[:, None, None, None]
    x[0, ..., 0], x[1, 0, 0, :2] = -inf, (inf, nan)
    x = x.astype(dtype)
    with kernels("slabs", "scatter", one_by_one=True):
        y = backend.avg_pool(x, 3, 1, layout="NDHW")
    with np.errstate(invalid="ignore"):
        expected = np.lib.stride_tricks.sliding_window_view(x / 32, 3, 3).sum((1, 2, 4)) * (32 / 27)
    assert_allclose(y[:, 0, 0] / sizes[:, None], expected / sizes[:, None], atol=2 * info.eps)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "geometry", [(2,), (3, 1, 1), (11, 1, 5), (31, 2, 15), (15,), (300,)], ids=str
)
def test_a_few_huge_cells_among_many_blocks(geometry, dtype):
    rng, top = np.random.default_rng(0), np.finfo(dtype).max
    x = rng.uniform(1, 2, (3, 900, 901)).astype(dtype)
    for plane, row, column in rng.integers(0, x.shape, (20, 3)):
        x[plane, row : row + 3, column : column + 3] = top * dtype(rng.uniform(0.6, 1))
    expected = numbapool.avg_pool(x.astype(float) / 2**70, *geometry, layout="NHW") * 2**70
    y = BACKENDS["cuda"].avg_pool(x, *geometry, layout="NHW")
    assert_allclose(y, expected, 40 * np.finfo(dtype).eps)


def test_a_masked_array():
    x = np.ma.array(np.float32([3e38, 3e38, nan, 1, 2, 3]), mask=[0, 0, 1, 1, 1, 1])
    assert numbapool.avg_pool(x, 3).tolist() == [np.float32(3e38), None]


@pytest.mark.parametrize("threaded", [False, True])
@pytest.mark.parametrize("into", ["a new array", "out", "x"])
def test_a_call_that_is_replayed_notices_too(into, threaded):
    with kernels() if threaded else nullcontext():
        for value in 1, 3e38, 2, 3e38:
            x = np.zeros((40, 9), np.float32)
            x[-1] = value  # In the last thread's band.
            expected, out = x.copy(), {"out": np.empty_like(x), "x": x}.get(into)
            assert_array_equal(numbapool.avg_pool(x, (1, 2), 1, "same", out=out), expected)


@pytest.mark.slow
def test_without_the_compiler():
    code = """
        import numpy as np, numbapool
        for x in np.float32([3e38, 3e38]), np.float64([1e308, 1e308]):
            assert numbapool.avg_pool(x, 2) == x[0]
    """
    run_python(code, NUMBA_DISABLE_JIT=1)


def test_what_is_left_on_the_stack_is_not_taken_for_an_overflow():
    class Litter(ctypes.Structure):
        _fields_ = (("floats", ctypes.c_float * 2**13),)

    def watched(launch):
        def littered(addresses, stream):
            floats.C.abs(0, litter)  # A structure is passed on the stack.
            launch(addresses, stream)

        return floats.watched(littered)

    litter, x = Litter((3e38,) * 2**13), np.ones((200, 3), np.float32)
    with (
        mock.patch.object(cpu, "watched", watched),
        mock.patch.object(Call, "pairwise", pytest.fail),
    ):
        assert (numbapool.avg_pool(x, 3, 1, 1, mode="reflect") == 1).all()
