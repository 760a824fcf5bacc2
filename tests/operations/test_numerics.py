"""Exactness and range where the obvious arithmetic loses them."""

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbapool
from tests.helpers import checks, reference
from tests.helpers.backends import BACKENDS
from tests.helpers.processes import run_python
from tests.helpers.reference import Geometry


def check_every_half(dtype):
    halves = np.arange(2**16, dtype=np.uint16).view(dtype)
    with np.errstate(all="ignore"):
        singles = halves.astype(np.float32)
        checks.assert_same(numbapool.sum_pool(halves, 1, dtype=np.float32), singles)
        # Each half's two neighbours in float32, and the ties between halves, which round to even.
        ties = singles[:-1] / 2 + singles[1:] / 2
        floats = np.concatenate(
            [
                singles,
                ties,
                np.nextafter(ties, 0),
                np.nextafter(ties, 2 * ties),
                np.float32([65520, 65519.99, 3.4e38]),
            ]
        )
        checks.assert_same(numbapool.sum_pool(floats, 1, dtype=dtype), floats.astype(dtype))
        pairs = np.stack([halves, np.random.default_rng(0).permutation(halves)], 1)
        for pool, extreme in (numbapool.max_pool, np.max), (numbapool.min_pool, np.min):
            checks.assert_same(
                pool(pairs, (1, 2))[:, 0], extreme(pairs.astype(np.float32), 1).astype(dtype)
            )


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_every_half(dtype):
    check_every_half(dtype)


@pytest.mark.slow
def test_every_half_on_a_cpu_without_conversions():
    code = "import numpy, tests.operations.test_numerics as t; t.check_every_half(numpy.float16)"
    run_python(code, NUMBA_CPU_NAME="generic")


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_float64_beside_a_tie_is_rounded_to_a_half_once(backend, dtype):
    top = np.array(ml_dtypes.finfo(dtype).max, dtype).view(np.uint16).item()
    bits = np.r_[0:4, 4 : top : 1 if backend is BACKENDS["cpu"] else 499, top].astype(np.uint16)
    low, high = bits.view(dtype), (bits + 1).view(dtype)
    ties = low.astype(float) / 2 + high.astype(float) / 2
    ties[-1] = float(low[-1]) + (float(low[-1]) - float((bits[-1:] - 1).view(dtype)[0])) / 2
    x = np.concatenate([np.nextafter(ties, 0), ties, np.nextafter(ties, np.inf)])
    expected = np.concatenate([low, np.where(bits % 2, high, low), high])
    checks.assert_same(backend.sum_pool(np.r_[x, -x], 1, dtype=dtype), np.r_[expected, -expected])


def test_every_way_to_a_half_rounds_once(backend):
    assert backend.sum_pool(np.array([65519.999]), 1, dtype="f2") == 65504
    bf16, above_a_tie = np.dtype(ml_dtypes.bfloat16), 1 + 2.0**-8 + 2.0**-30
    y = backend.dilate(np.zeros(1, bf16), size=3, mode="constant", cval=above_a_tie)
    assert y.astype(float) == 1 + 2.0**-7
    y = backend.sum_pool(np.int64([2**60 + 2**52 + 1, -(2**60 + 2**52 + 1)]), 1, dtype=bf16)
    assert y.astype(float).tolist() == [2.0**60 + 2.0**53, -(2.0**60 + 2.0**53)]
    # The quotient is 1 + 2**-11 + 2**-25, which is a tie once it is a float32.
    y = backend.avg_pool(np.int16([16391]), 1, divisor=16383, dtype="f2")
    assert y.astype(float) == 1 + 2.0**-10


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_integers_never_pass_through_a_float(backend, dtype):
    info = np.iinfo(dtype)
    x = np.array(
        [2**53 + 1, 2**53 + 2, info.max, info.max - 1, info.min, info.min + 3, info.max, info.max],
        dtype,
    )
    assert backend.min_pool(x, 2).tolist() == [2**53 + 1, info.max - 1, info.min, info.max]
    assert backend.avg_pool(x, 2, dtype=dtype).tolist() == [
        2**53 + 2,
        info.max - 1,
        info.min + 2,
        info.max,
    ]
    assert_allclose(backend.avg_pool(x, 2)[[1, 3]], float(info.max), rtol=1e-15)


def test_large_integers_cancel_exactly(backend):
    assert backend.avg_pool(np.array([2**62 + 1, -(2**62), -4]), 3).tolist() == [-1.0]


def test_an_integer_dtype_rounds_to_even_and_saturates(backend):
    x = np.float32([0.5, 1.5, 2.5, -1, 300, np.nan, np.inf, -np.inf])
    assert backend.avg_pool(x, 1, dtype=np.uint8).tolist() == [0, 2, 2, 0, 255, 0, 255, 0]
    assert backend.sum_pool(np.uint8([200, 100, 1, 2]), 2, dtype=np.uint8).tolist() == [255, 3]


def test_any_nonzero_byte_is_true(backend):
    x = np.uint8([2, 255, 0, 7]).view(bool)
    assert backend.sum_pool(x, 2).tolist() == [2, 1]
    assert backend.max_pool(x, 2, return_indices=True)[1].tolist() == [0, 3]


def test_a_long_float32_sum_keeps_its_accuracy():
    x = np.random.default_rng(0).random(2_000_000, np.float32) + 1000
    assert_allclose(numbapool.avg_pool(x, x.size), x.mean(dtype=np.float64), rtol=1.2e-7)


@pytest.mark.parametrize("p", [0.25, 1, 2, 3.5, 1000])
@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_lp_at_both_ends_of_the_range(backend, dtype, p):
    info = np.finfo(dtype)
    scales = np.array(
        [info.smallest_subnormal * 64, info.smallest_normal, 1, info.max / 128], dtype
    )
    x = scales[:, None] * np.array([3, -4, 0], dtype)
    geometry = Geometry((1,), (3,), (1,), "valid", (1,))
    rtol = float(info.eps) * (2 if p >= 1 else 400)
    assert_allclose(
        backend.lp_pool(x, 3, axes=1, p=p),
        reference.norm(x, geometry, p),
        rtol,
        float(info.smallest_subnormal),
    )
    grad = np.ones((3, 1), dtype)
    dx = backend.lp_pool_backward(grad, x[1:], 3, axes=1, p=p)
    assert_allclose(
        dx,
        reference.norm_backward(grad, x[1:], geometry, p),
        rtol * max(p, 2),
        float(info.smallest_subnormal),
    )


@pytest.mark.parametrize(
    ("taps", "dtype"),
    [(255, np.uint8), (256, np.uint16), (2**16, np.uint32), (2**31 - 1, np.uint32)],
)
def test_offsets_leave_their_top_value_free(backend, taps, dtype):
    _, offsets = backend.max_pool(
        np.float32([1]), taps, taps, (taps - 1, taps), return_offsets=True
    )
    assert offsets.dtype == dtype
    assert_array_equal(offsets[[0, -1]], [taps - 1, np.iinfo(dtype).max])


@pytest.mark.parametrize("p", [1.001, 1.5, 3, 16])
def test_float32_powers_over_the_whole_range(backend, p):
    """With y given as 1, the gradient is a bare power of each cell."""
    x = np.exp2(np.linspace(-149, 7, 1500)).astype(np.float32)
    ones = np.ones_like(x)
    expected = x.astype(np.float64) ** float(np.float32(p - 1))
    checks.assert_close(
        backend.lp_pool_backward(ones, x, 1, p=p, y=ones), expected, np.float32, 2.0**-22 * expected
    )


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_an_l2_window_is_not_changed_by_extreme_neighbours(dtype):
    info = np.finfo(dtype)
    x = np.random.default_rng(0).standard_normal((64, 300)).astype(dtype)
    plain = numbapool.lp_pool(x, 2, p=2)
    scales = np.resize(
        np.array([1, 2.0 ** (info.maxexp - 9), 1, 2.0 ** (info.minexp + 30), 0], dtype), 150
    )
    assert_array_equal(numbapool.lp_pool(x * np.repeat(scales, 2), 2, p=2), plain * scales)


@pytest.mark.parametrize("p", [1 / 16, 0.5, 1.3, 3, 3.99, 16])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_root_undoes_a_power_over_the_whole_range(backend, dtype, p):
    info = np.finfo(dtype)
    x = np.exp2(np.linspace(info.minexp - info.nmant, info.maxexp - 1e-3, 700)).astype(dtype)
    x[-1] = info.max
    rtol = 2 * float(info.eps) / min(p, 1)
    assert_allclose(backend.lp_pool(x, 1, p=p), x, rtol, float(info.smallest_subnormal))


@pytest.mark.parametrize("p", [1.5, 2, 3, 4])
def test_a_large_gradient_through_a_tiny_norm_and_the_reverse(backend, p):
    x, grad = np.float32([1e-45, 0, 1.9, 0, 3e38, 0]), np.float32([1e35, 1e-44, 1e-37])
    dx = backend.lp_pool_backward(grad, x, 2, p=p)
    assert_allclose(dx[::2], grad, rtol=1e-6)
    assert not dx[1::2].any()
