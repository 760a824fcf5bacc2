"""Footprints, borders, `where` and counts: small cases, what is refused, and what they cost."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import numbapool
from tests.helpers.backends import in_portions, kernels
from tests.helpers.checks import assert_same
from tests.helpers.operations import OPERATIONS
from tests.helpers.reference import Bordered, Missing, output_shape
from tests.helpers.strategies import MODES

NAN = np.nan
X = np.float32([[3, 1, 4, 1, 5], [9, 2, 6, 5, 3], [5, 8, 9, 7, 9]])


def test_a_periodic_mean(backend):
    y = backend.avg_pool(np.float32([3, 0, 0, 6]), 3, 1, "same", mode="wrap")
    assert_same(y, np.float32([3, 1, 2, 3]))


def test_a_gap_is_not_a_dry_spell(backend):
    rain = np.float32([NAN, NAN, 0, 0, 1, NAN])
    assert_same(backend.sum_pool(rain, 2, nan_policy="omit", min_count=1), np.float32([NAN, 0, 1]))
    assert_same(backend.sum_pool(rain, 2, nan_policy="omit"), np.float32([0, 0, 1]))


def test_a_corner_of_two_modes(backend):
    def corner(*mode):
        return backend.sum_pool(X[:1, :1], 2, 1, "causal", mode=mode, cval=10).item()

    assert corner("constant", "ignore") == corner("ignore", "constant") == 3 + 10
    assert corner("constant", "nearest") == corner("wrap", "constant") == 2 * 3 + 2 * 10


def test_the_overhang_of_ceil_mode_is_never_data(backend):
    y = backend.avg_pool(np.float32([1, 2, 3, 4]), 3, 2, (0, 0), ceil_mode=True, mode="wrap")
    assert_same(y, np.float32([2, 3.5]))
    y = backend.avg_pool(np.float32([1, 2, 6]), 4, 2, (1, 1), ceil_mode=True, mode="wrap")
    assert_same(y, np.float32([15 / 4, 3]))


def test_a_border_on_an_axis_with_one_tap(backend):
    x = np.random.default_rng(0).random((3, 5, 32), np.float32)
    with kernels("walk"):
        y = backend.max_pool(x, (1, 3), 1, 1, layout="HWC", mode="wrap")
    padded = np.pad(x, [(1, 1), (1, 1), (0, 0)], "wrap")
    assert_same(y, np.lib.stride_tricks.sliding_window_view(padded, 3, 1).max(-1))


def test_labels_under_a_border(backend):
    x, both = np.float32([7, 1, 7]), {"return_indices": True, "return_offsets": True}
    _, indices, offsets = backend.max_pool(x, 3, 1, 1, mode="wrap", **both)
    assert (indices.tolist(), offsets.tolist()) == ([2, 0, 2], [0, 0, 1])
    _, indices, offsets = backend.max_pool(x, 3, 1, 1, mode="constant", cval=8, **both)
    assert (indices.tolist(), offsets.tolist()) == ([-1, 0, -1], [0, 0, 2])


def test_an_index_that_a_window_shows_twice_gets_its_gradient_once(backend):
    saved = {"indices": np.int64([0, 2, 0]), "mode": "reflect"}
    dx = backend.max_pool_backward(np.float32([1, 2, 4]), (3,), 3, 1, 1, **saved)
    assert_same(dx, np.float32([1, 0, 2]))


@pytest.mark.parametrize("radius", [1, 7, pytest.param(40, marks=pytest.mark.slow)])
def test_a_sum_over_a_disk_counts_each_cell_once(backend, radius):
    disk = numbapool.disk(radius)
    ones = np.ones(np.add(disk.shape, (1, 2)), np.float32)
    assert_same(backend.sum_pool(ones, disk, 1), np.full((2, 3), disk.sum(), np.float32))


def test_a_mean_over_a_disk_cannot_overflow_on_the_way(backend):
    x = np.full((22, 23), np.finfo(np.float32).min / 1.5, np.float32)
    assert_allclose(backend.avg_pool(x, numbapool.disk(10), 1), x[:2, :3], 1e-5)


def test_a_large_disk_in_float32_is_as_precise_as_a_small_box():
    x = 300 + np.random.default_rng(0).random((90, 200), np.float32)
    means = (numbapool.avg_pool(one, numbapool.disk(40), 1) for one in (x, x.astype(float)))
    assert_allclose(*means, 2e-6)


@pytest.mark.parametrize("mode", MODES)
def test_a_flat_dilation_is_a_max_pool(mode):
    footprint = np.tri(2, 3, dtype=bool)
    pooled = numbapool.max_pool(X, footprint, 1, "same_lower", mode=mode)
    assert_same(numbapool.dilate(X, footprint, mode=mode), pooled)


def test_what_is_taken_for_a_footprint():
    expected = numbapool.sum_pool(X, np.eye(2, dtype=bool))
    assert_same(expected, np.float32([[5, 9]]))
    for window in np.eye(2), 7 * np.eye(2, dtype=int), [[1, 0], [0, 1]], ((True, False), (0, 1)):
        assert_same(numbapool.sum_pool(X, window), expected)
        assert numbapool.output_shape(X.shape, window) == (1, 2)
    assert_same(numbapool.sum_pool(X, np.int64([1, 2])), numbapool.sum_pool(X, (1, 2)))
    assert_same(numbapool.sum_pool(X[0], [True, False]), X[0, :4:2])


def test_a_replay_sees_another_footprint_and_another_where():
    footprint, where = np.ones((2, 2), bool), np.ones(5, bool)
    assert numbapool.sum_pool(X, footprint, where=where).tolist() == [[15, 16]]
    where[0] = False
    assert numbapool.sum_pool(X, footprint, where=where).tolist() == [[3, 16]]
    footprint[0] = False
    assert numbapool.sum_pool(X, footprint, where=where).tolist() == [[2, 11]]


@pytest.mark.parametrize(
    ("shape", "mask"),
    [
        ((6, 70, 40), (6, 70, 1)),
        ((3, 50, 3), (3, 50, 1)),
        ((2, 3, 9, 37), (2, 1, 9, 37)),
        ((2, 5, 30, 2), (5, 1, 2)),
    ],
)
@pytest.mark.parametrize("family", ["walk", "slabs", "segmented", "scan"])
def test_a_broadcast_where_is_the_full_one(family, shape, mask):
    rng = np.random.default_rng(0)
    x, where = rng.random(shape, np.float32), rng.random(mask) < 0.7
    with kernels(family):
        pooled = (
            numbapool.sum_pool(x, 3, 1, "same", axes=-2, where=one)
            for one in (where, np.broadcast_to(where, shape).copy())
        )
        assert_same(*pooled)


@pytest.mark.parametrize("expanded", [False, True])
def test_a_broadcast_where_takes_no_memory(expanded):
    x, where = np.ones((8, 512, 256), np.float32), np.ones((8, 512, 1), bool)
    where, grad = np.broadcast_to(where, x.shape) if expanded else where, x[:, :1].copy()

    def both_passes():
        numbapool.adaptive_avg_pool(x, 1, axes=1, where=where)
        numbapool.adaptive_avg_pool_backward(grad, x.shape, 1, axes=1, where=where, out=x)

    both_passes()
    tracemalloc.start()
    both_passes()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.size / 8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "std_pool"])
@pytest.mark.parametrize("mode", [("reflect", "wrap"), ("constant", "ignore")])
def test_portions_keep_their_borders_and_their_where(backend, name, mode):
    rng = np.random.default_rng(0)
    x, cval = rng.random((2, 14, 5), np.float32), 2 * ("constant" in mode)
    geometry = Bordered((1, 2), (3, 3), (1, 1), "same", (1, 1), False, mode, cval)
    grad = rng.random(output_shape(x.shape, geometry), np.float32)
    with in_portions(0.2):
        missing = Missing(where=rng.random((14, 5)) < 0.8)
        OPERATIONS[name].check(backend, x, geometry, grad, missing=missing)


@pytest.mark.parametrize(
    "mode", [("wrap",) * 2, ("reflect",) * 2, ("reflect", "mirror"), ("constant", "wrap")]
)
@pytest.mark.parametrize("window", [(5, 7), (4, 19), np.tri(3, 5, dtype=bool)[:, [0, 1, 2, 1, 0]]])
def test_shares_that_take_the_border_of_their_cells(backend, mode, window):
    rng = np.random.default_rng(0)
    x, grad = rng.random((2, 6, 8), np.float32)
    geometry = Bordered((0, 1), window, (1, 1), "same", (1, 1), False, mode, 0)
    with kernels("slabs"):
        OPERATIONS["sum_pool"].check(backend, x, geometry, grad)


def test_iterations_of_a_box_take_one_pass_and_change_nothing():
    x = np.random.default_rng(0).random((9, 30))
    stepwise = x
    for _ in range(5):
        stepwise = numbapool.erode(stepwise, size=(2, 3))
    assert_same(numbapool.erode(x, size=(2, 3), iterations=5), stepwise)
    assert (numbapool.dilate(x, size=3, iterations=4096) == x.max()).all()


def test_the_spacing_of_a_disk():
    assert_array_equal(numbapool.disk(3, 1.5), numbapool.disk(2), strict=True)
    assert_array_equal(numbapool.ball(0.3, 0.1), numbapool.ball(3), strict=True)
    assert_array_equal(numbapool.disk(0.5, 0.1), numbapool.disk(5), strict=True)
    assert numbapool.disk(2, (2, 1)).astype(int).tolist() == [
        [0, 0, 1, 0, 0],
        [1, 1, 1, 1, 1],
        [0, 0, 1, 0, 0],
    ]
    assert numbapool.ball(1, (1e300, 1, 1)).shape == (1, 3, 3)


def test_the_letters_of_microscopy():
    assert numbapool.output_shape((2, 4, 6, 8), 2, layout="CZYX") == (2, 2, 3, 4)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: numbapool.max_pool(X, 2, layout="TX"), ValueError, "write N .* or D"),
        (lambda: numbapool.max_pool(X, 2, mode=["wrap"]), ValueError, r"per pooled axis \(2\)"),
        (lambda: numbapool.max_pool(X, 2, mode=("wrap", "edge")), ValueError, "mode must be"),
        (lambda: numbapool.sum_pool(X, 2, cval=1), ValueError, "mode='constant'"),
        (
            lambda: numbapool.avg_pool(np.uint8(X), 2, mode="constant", cval=0.5),
            ValueError,
            "cval must be a whole number from 0 to 255",
        ),
        (lambda: numbapool.sum_pool(X, 10**9, 1, "same", mode="wrap"), ValueError, "the limit is"),
        (
            lambda: numbapool.max_pool(X, np.zeros((2, 2))),
            ValueError,
            "window must have a non-zero",
        ),
        (lambda: numbapool.max_pool(X, [True, True]), ValueError, "the shape of window"),
        (lambda: numbapool.max_pool(X, 2, where=X), TypeError, "where must have the dtype bool"),
        (lambda: numbapool.max_pool(X, 2, where=X.T > 0), ValueError, "where must broadcast"),
        (lambda: numbapool.max_pool(X, 2, where=X[None] > 0), ValueError, "where must broadcast"),
        (
            lambda: numbapool.max_pool(X, 2, where=np.ma.array(X > 0)),
            TypeError,
            "where is a masked",
        ),
        (lambda: numbapool.max_pool(X, 2, min_count=2), ValueError, "min_count=2 needs"),
        (lambda: numbapool.max_pool(X, 2, min_count=0), ValueError, "min_count must be at least 1"),
        (
            lambda: numbapool.erode(X, size=3, iterations=0),
            ValueError,
            "iterations must be at least",
        ),
        (lambda: numbapool.erode(X, size=3, iterations=2, stride=2), ValueError, "needs stride=1"),
        (
            lambda: numbapool.erode(X, size=2, iterations=2, padding="same"),
            ValueError,
            "same_lower",
        ),
        (
            lambda: numbapool.erode(X, size=3, iterations=2, return_offsets=True),
            ValueError,
            "with offsets",
        ),
        (lambda: numbapool.disk(2, (1, 1, 1)), ValueError, "spacing must be"),
        (lambda: numbapool.disk(2, 0), ValueError, "spacing must be"),
        (lambda: numbapool.ball(1, 1e-3), ValueError, "256 times the smallest spacing"),
    ],
)
def test_what_is_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_a_bare_max_skips_a_border_of_any_size():
    assert (numbapool.max_pool(X, 10**9, 1, "same", mode=("wrap", "nearest")) == 9).all()


@pytest.mark.parametrize("planes", [True, False])
@pytest.mark.parametrize("dtype", [np.uint8, np.float16, np.float32, np.float64])
def test_cells_that_are_loaded_together_are_missing_one_by_one(backend, dtype, planes):
    x = np.arange(24, dtype=dtype).reshape(3, 8)
    where = np.tile([True, False, False, True], (3, 2))
    where[1] = ~where[1]
    taps = np.where(where, x + 1.0, -np.inf)
    x, where = (one.T.copy().T if planes else one for one in (x, where))
    y = backend.dilate(x, weights=np.ones(2, dtype), axes=0, padding=0, where=where)
    assert_same(y, np.maximum(taps[:-1], taps[1:]).astype(dtype))


@pytest.mark.slow
@pytest.mark.parametrize("cval", [1.5, np.nan, -np.inf, 2e18, 3e38])
@pytest.mark.parametrize("first", ["constant", "reflect", "ignore"])
@pytest.mark.parametrize("name", ["avg_pool", "std_pool"])
def test_a_launch_for_each_axis_takes_cval_for_whole_windows(backend, name, first, cval):
    x = np.random.default_rng(0).random((6, 7), np.float32)
    geometry = Bordered((0, 1), (5, 3), (1, 1), "same", (1, 1), False, (first, "constant"), cval)
    with kernels("slabs", one_by_one=True):
        OPERATIONS[name].check(backend, x, geometry, x)


@pytest.mark.parametrize("mode", ["mirror", "nearest", "wrap"])
def test_the_gradient_of_a_max_with_wide_padding(backend, mode):
    x = np.random.default_rng(0).integers(0, 9, (3, 30)).astype(np.float32)
    geometry = Bordered((1,), (21,), (10,), ((9, 12),), (1,), False, (mode,))
    OPERATIONS["max_pool"].check(backend, x, geometry, x[:, :4])
