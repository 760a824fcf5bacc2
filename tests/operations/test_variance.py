"""A variance neither cancels nor lingers, in any kernel family."""

from fractions import Fraction
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose

import numbapool
from numbapool._ops import overflow
from tests.helpers.backends import kernels
from tests.helpers.checks import assert_same


@pytest.fixture(params=["scan", "slabs", "segmented", "walk"])
def family(request):
    with kernels(request.param):
        yield


def test_a_spike_touches_only_its_own_windows(backend):
    y = backend.std_pool(np.float64([1e9, 1, 2, 3, 4]), 3, 1, ddof=1)
    assert y[1:].tolist() == [1, 1]


def test_temperatures_in_float32(backend, family):
    x = (300 + 0.5 * np.random.default_rng(0).standard_normal((60, 2))).astype(np.float32)
    x[45], x[:35, 1] = 3e38, 300.1
    expected = sliding_window_view(x.astype(np.float64), 31, 0).std(-1)
    y = backend.std_pool(x, 31, 1, axes=0)
    assert_allclose(y, expected, 2e-7)
    assert not y[:5, 1].any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "padding"), [("ignore", "constant"), ("reflect", "symmetric"), ("wrap", "wrap")]
)
@pytest.mark.parametrize(
    ("shape", "taps"), [((70, 900, 1), (9, 11)), ((75, 40, 3), (67, 4)), ((20, 22, 96), (25, 27))]
)
def test_a_large_box_over_several_tiles(shape, taps, mode, padding):
    rng = np.random.default_rng(0)
    x, where = 300 + rng.random(shape, np.float32), rng.random((*shape[:2], 1)) < 0.9
    x[len(x) // 2, 17] = 3e38
    widths = [*((n // 2, n - 1 - n // 2) for n in taps), (0, 0)]
    cells, there = (
        sliding_window_view(np.pad(one, widths, padding), taps, (0, 1)) for one in (x, where)
    )
    y = numbapool.std_pool(x, taps, 1, widths[:2], layout="HWC", mode=mode, where=where)
    assert_allclose(y, cells.std((-2, -1), np.float64, where=there), 2e-7)


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["ignore", "wrap"])
@pytest.mark.parametrize(("shape", "taps"), [((150, 2), (61, 1)), ((3, 170), (2, 139))])
def test_a_long_window_whose_middle_comes_from_chunks(backend, shape, taps, mode):
    rng = np.random.default_rng(0)
    x, widths = 300 + rng.random(shape, np.float32), [(n - 1, 0) for n in taps]
    x[rng.random(shape) < 0.1], x[0, :2] = np.nan, [3e38, 300]
    how = {"mode": "wrap"} if mode == "wrap" else {"constant_values": np.nan}
    cells = sliding_window_view(np.pad(x.astype(np.float64), widths, **how), taps)
    with kernels("scan"):
        y = backend.std_pool(x, taps, 1, "causal", mode=mode, nan_policy="omit")
    assert_allclose(y, np.nanstd(cells, (-2, -1)), 2e-7)


@pytest.mark.parametrize("cell", [np.inf, -np.inf, np.nan])
def test_a_cell_that_is_not_finite_makes_its_own_windows_nan(backend, family, cell):
    x = np.ones((9, 9), np.float32)
    x[4, 4] = cell
    assert_same(backend.std_pool(x, 3, 1), np.pad(np.full((3, 3), np.nan, np.float32), 2))


@pytest.mark.parametrize("size", [1e-44, 1e-19, 1.0, 3.0, 1e19, 3e38])
def test_a_float32_result_is_rounded_from_the_exact_one(backend, size):
    x = np.float32([size, -size] * 3)
    with np.errstate(over="ignore"):
        assert_same(backend.var_pool(x, 6), np.float32([float(x[0]) ** 2]))
    assert_same(backend.std_pool(x, 6), x[:1])


@pytest.mark.parametrize("size", [5e-324 * 2**20, 1e-200, 1e200, 1.7e308])
def test_a_deviation_has_the_range_of_its_dtype(backend, size):
    x = np.array([size, -size, size, -size])
    assert_allclose(backend.std_pool(x, 4), [size], 1e-15)


def test_a_variance_beyond_the_range_is_infinite(backend):
    assert backend.var_pool(np.float64([1.7e308, -1.7e308, 0]), 3).tolist() == [np.inf]


def test_large_integers_are_subtracted_exactly(backend):
    assert backend.var_pool(np.uint64([2**64 - 1, 2**64 - 3]), 2).tolist() == [1]
    assert backend.std_pool(np.int64([-(2**63), 2**63 - 1]), 2).tolist() == [2.0**63]


def test_too_few_cells_for_ddof():
    x = np.ma.masked_invalid([1, 3, 5, np.nan])
    assert_same(numbapool.var_pool(x.data, 2, ddof=1, nan_policy="omit"), np.array([2, np.nan]))
    assert_same(numbapool.var_pool(x, 2, ddof=1), np.ma.array([2.0, 0], mask=[False, True]))


def test_an_integer_result_is_rounded():
    y = numbapool.std_pool([0, 5, 0, 7, 0, 999, 0, np.nan], 2, dtype=np.uint8)
    assert_same(y, np.uint8([2, 4, 255, 0]))


@pytest.mark.parametrize("name", ["var_pool_backward", "std_pool_backward"])
@pytest.mark.parametrize("families", [("walk",), ("slabs",)])
def test_equal_cells_have_no_gradient(backend, name, families):
    x = np.full(40, 1e30, np.float32)
    with kernels(*families):
        dx = getattr(backend, name)(np.linspace(1, 2, 32, dtype=np.float32), x, 9, 1)
    assert_same(dx, np.zeros_like(x))


@pytest.mark.parametrize(("ddof", "error"), [(-1, ValueError), (0.5, TypeError)])
def test_ddof_is_a_count(ddof, error):
    with pytest.raises(error, match="ddof must be"):
        numbapool.var_pool([1, 2], 2, ddof=ddof)


def test_a_first_cell_far_from_the_mean_costs_the_gradient_no_bits(backend):
    dx = backend.var_pool_backward(np.float64([1]), np.int32([2**24, -(2**24), 1]), 3)
    assert_allclose(dx[2], 4 / 9, 1e-15)


def _exact_variance(cells):
    cells = [Fraction(float(one)) for one in cells]
    return float(sum(one * one for one in cells) / len(cells) - (sum(cells) / len(cells)) ** 2)


@pytest.mark.parametrize(
    ("dtype", "top", "counts"),
    [
        (np.float32, 2.0**-126, [3, 11_585, 11_586]),
        (np.float32, 1.9999, [3, 11_585, 40_001]),
        (np.float32, 2.0**127, [3, 11_585]),
        (np.float16, 1024, [3, 23_170, 90_001]),
        (np.uint16, 65_535, [1448, 1449, 11_585, 40_001]),
        (np.uint8, 255, [33_025, 33_027]),
    ],
)
def test_cells_that_differ_in_their_last_bits_have_an_exact_variance(dtype, top, counts):
    """The counts lie on both sides of each limit on plain sums."""
    bits = np.array(top, dtype).view(f"u{np.dtype(dtype).itemsize}")
    for count in counts:
        x = np.full((2, count), bits)
        x[0, -1] -= 1
        x[1] -= np.random.default_rng(0).integers(0, 3, count, bits.dtype)
        y = numbapool.var_pool(x.view(dtype), count, axes=1, dtype=np.float64)
        assert_allclose(y[:, 0], list(map(_exact_variance, x.view(dtype))), 4e-16)


@pytest.mark.parametrize("size", [1e-170, 1e170])
def test_cells_whose_squares_leave_float64_change_no_other_window(family, size):
    x = np.random.default_rng(0).random((20, 40))
    before = numbapool.std_pool(x, 5, 1)
    x[:5, :5] = size * np.pad([[1.0, -1.0]], [(1, 3), (1, 2)])
    y = numbapool.std_pool(x, 5, 1)
    assert_allclose(y[0, 0], size * np.sqrt(2 / 25), 1e-15)
    assert_same(y[:, 5:], before[:, 5:])


@pytest.mark.parametrize("cval", [1e-300, 2.0**-400, -(2.0**400), 1e300])
def test_a_cval_whose_square_leaves_float64(family, cval):
    y = numbapool.std_pool(np.zeros((20, 40)), 5, 1, "same", mode="constant", cval=cval)
    assert_allclose(y[:3, 9], abs(cval) * np.sqrt([6, 4, 0]) / 5, 1e-15)


def test_ordinary_float64_cells_take_one_pass(family):
    x = np.random.default_rng(0).integers(-2, 3, (21, 43)) / 3
    x[3, 4:6] = np.nan, np.inf
    numbapool.dilate(np.random.default_rng(0).random(x.shape) * 1e300, size=21)  # For leftovers.
    with mock.patch.object(overflow, "Rescued", None):
        y = numbapool.std_pool(x, 5, 1)
    with np.errstate(invalid="ignore"):
        assert_allclose(y, sliding_window_view(x, (5, 5)).std((-2, -1)), 1e-14)
