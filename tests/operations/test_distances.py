"""Distances, labels that grow, and masks that a large ball dilates by way of distances."""

import math
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import numbapool as nb
from numbapool._engine.call import Call
from numbapool._geometry.balls import ball_metric
from tests.helpers import strategies
from tests.helpers.backends import Simulator, by_distances, forget_plans
from tests.helpers.strategies import examples, is_costly

F32 = np.float32


def test_without_a_zero_all_is_infinitely_far(backend):
    y, indices = backend.distance_transform(F32([[1, np.nan, 1]] * 2), return_indices=True)
    assert_array_equal(y, np.full((2, 3), np.inf, F32), strict=True)
    assert (indices == -1).all()


def test_a_bound_clips_and_is_not_squared(backend):
    y, indices = backend.distance_transform(
        F32([-0.0, 1, 1, 1]), max_distance=2, squared=True, return_indices=True
    )
    assert (y.tolist(), indices.tolist()) == ([0, 1, 4, 4], [0, 0, 0, -1])


@pytest.mark.parametrize("order", "CF")
def test_the_first_of_equally_near_cells_wins(backend, order):
    """A circle of radius 5 has twelve cells. Each that is taken away leaves the next to win."""
    ring = (((np.indices((19, 19)) - 9) ** 2).sum(0) == 25) * np.arange(361.0).reshape(19, 19)
    for first in np.flatnonzero(ring):
        assert backend.expand_labels(ring.astype(F32, order), 5)[9, 9] == first
        ring.flat[first] = 0


def test_a_decimal_spacing_counts_as_it_is_written(backend):
    """In floats, 3 * 0.1 is above 0.3."""
    assert backend.expand_labels(F32([7, 0, 0, 0, 0]), 0.3, spacing=0.1).tolist() == [7] * 4 + [0]
    labels = F32([[1, 0, 0, 0], [0, 0, 0, 2]])
    assert backend.expand_labels(labels, 1, spacing=(0.3, 0.1))[0, 3] == 1
    x = np.arange(12, dtype=F32).reshape(3, 4)
    y = backend.distance_transform(x, spacing=(0.5, 0.3), dtype=float)
    assert (y[:, 0].tolist(), y[0].tolist()) == ([0, 0.5, 1], [0, 0.3, 0.6, 0.9])


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(3, 70_000), (70_000, 3), (300, 4000), (70, 90, 200)], ids=str)
def test_distances_whose_squares_are_large(backend, shape):
    if isinstance(backend, Simulator):
        shape = tuple(min(length, 12) for length in shape)
    sites, spacing = np.array([[0, 1, 2], [2, 2, 1]])[:, : len(shape)], [1] * len(shape)
    x, places = np.ones(shape, F32), np.moveaxis(np.indices(shape), 0, -1)
    x[tuple(sites.T)] = 0
    squares = ((places[..., None, :] - sites) ** 2).sum(-1).min(-1)
    y = backend.distance_transform(x, spacing=spacing)
    assert_array_equal(y, np.sqrt(squares).astype(F32), strict=True)


@pytest.mark.parametrize("spacing", [(1, 1, 1), (math.pi, 1, 2**0.3)], ids=["whole", "rounded"])
def test_the_memory_of_a_call(spacing):
    x = np.random.default_rng(0).random((64, 128, 256), F32).round(2)
    nb.distance_transform(x, spacing=spacing)
    tracemalloc.start()
    y = nb.distance_transform(x, spacing=spacing)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * y.nbytes


def test_the_result_may_replace_the_input(backend):
    x = backend.put(np.tri(20, dtype=F32))
    expected = backend.get(nb.distance_transform(x))
    assert_array_equal(backend.get(nb.distance_transform(x, out=x)), expected)


@pytest.mark.parametrize(
    ("x", "options", "error", "message"),
    [
        (np.ma.ones(3), {}, TypeError, "masked array"),
        (np.ones((2, 2, 2)), {}, ValueError, "which .* to measure along"),
        (np.ones((2,) * 4), {"spacing": [1] * 4}, ValueError, "at most three axes"),
        (np.ones(3), {"spacing": 0}, ValueError, "spacing must be finite and above 0"),
        (np.ones((2, 0)), {}, ValueError, "axis 1 is empty"),
        (np.ones((2, 2)), {"spacing": (1e12, 1)}, ValueError, "to be exact"),
    ],
)
def test_what_is_refused(x, options, error, message):
    for call in nb.distance_transform, lambda x, **more: nb.expand_labels(x, math.inf, **more):
        with pytest.raises(error, match=message):
            call(x, **options)


def test_there_is_no_gradient(torch):
    with pytest.raises(ValueError, match=r"pass x\.detach"):
        nb.distance_transform(torch.ones(3, requires_grad=True))


def test_a_lazy_array_needs_only_a_halo():
    da = pytest.importorskip("dask.array")
    x = np.random.default_rng(0).random((40, 60), F32).round(2)
    lazy = da.from_array(x, 10)
    assert nb.distance_transform(lazy, max_distance=4).chunks == lazy.chunks
    assert nb.expand_labels(lazy, 2, spacing=0.5).chunks == lazy.chunks
    assert nb.distance_transform(lazy, axes=1).chunks == (lazy.chunks[0], (60,))
    assert_allclose(nb.distance_transform(lazy).compute(), nb.distance_transform(x))


@examples(1)
@given(
    st.lists(st.sampled_from([1, 0.1, 0.3, 0.26, 0.108333, 2**0.3]), min_size=2, max_size=3),
    st.floats(0, 40) | st.integers(0, 40),
)
def test_any_ball_is_recognised(spacing, steps):
    footprint = (nb.disk, nb.ball)[len(spacing) - 2](steps * min(spacing), spacing)
    metric, padded = ball_metric(footprint), np.pad(footprint, 1)
    pairs = zip(np.indices(padded.shape, sparse=True), padded.shape, strict=True)
    sums = sum(map(np.multiply, metric.weights, [(at - length // 2) ** 2 for at, length in pairs]))
    assert_array_equal(sums < metric.far, padded)


def test_nothing_else_is_taken_for_a_ball():
    disk, diamond = nb.disk(9), abs(np.indices((19, 19)) - 9).sum(0) <= 9
    chipped, ring = disk.copy(), disk & ~np.pad(nb.disk(3), 6)
    chipped[0, 9] = False
    for footprint in diamond, chipped, ring, disk[1:], np.pad(disk, (2, 0)):
        assert ball_metric(footprint) is None


def by_way_of_distances(call):
    with mock.patch.object(Call, "distances", autospec=True, side_effect=Call.distances) as spy:
        return call(), spy.called


@pytest.mark.slow
@examples(0.25)
@given(data=st.data())
def test_a_ball_gives_the_same_cells_either_way(backend, data):
    def draw(*values):
        return data.draw(st.sampled_from(values))

    x, geometry, _ = data.draw(strategies.site_cases(st.just(np.dtype(bool)), draw(False, True)))
    axes = geometry["axes"] if len(geometry["axes"]) > 1 else (0, x.ndim)
    x = x if len(geometry["axes"]) > 1 else x[..., None]
    footprint = (nb.disk, nb.ball)[len(axes) - 2](
        draw(2.7, 3, 5), [draw(1, 0.7, 1.3) for _ in axes]
    )
    mode = tuple(draw("ignore", "constant", "nearest", "reflect", "mirror") for _ in axes)
    mode = mode[:1] * len(axes) if is_costly(backend) else mode
    name = draw("dilate", "erode", "opening", "black_tophat")
    options = {"axes": axes, "mode": mode, "cval": draw(0, 1) * ("constant" in mode)}
    options["iterations"] = draw(1, 1, 2)
    with by_distances():
        y, routed = by_way_of_distances(lambda: getattr(backend, name)(x, footprint, **options))
    assert routed
    assert_array_equal(y, getattr(nb, name)(x.astype(np.uint8), footprint, **options))


def test_a_ball_still_counts_its_cells():
    with by_distances():
        y = nb.max_pool(np.ones((3, 3), bool), nb.disk(1), 1, 1, nan_policy="omit", min_count=5)
    assert_array_equal(y, np.pad([[True]], 1))


def test_a_large_ball_takes_that_way_by_itself():
    morphology = pytest.importorskip("skimage.morphology")
    x, footprint = np.zeros((3, 101, 101), bool), morphology.disk(45)
    x[1, 50, 50] = True
    forget_plans()
    y, routed = by_way_of_distances(lambda: nb.dilate(x, footprint, layout="NHW"))
    assert routed
    assert_array_equal(y, np.pad(footprint[None] > 0, [(1, 1), (5, 5), (5, 5)]), strict=True)
