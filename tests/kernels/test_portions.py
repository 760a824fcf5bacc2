"""Work that is cut into portions gives what the whole would, in less memory."""

import os
import tracemalloc
from functools import partial
from unittest import mock

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

import numbapool as nb
from numbapool._engine import replay
from numbapool._engine.portions import portions
from numbapool._geometry.parsing import sliding_window
from numbapool._kernels import task
from tests.helpers import morphology_reference, reference, strategies
from tests.helpers.backends import BACKENDS, in_portions
from tests.helpers.operations import OPERATIONS
from tests.helpers.reference import Geometry, Missing
from tests.helpers.strategies import examples, is_costly

pytestmark = pytest.mark.slow

MEAN, DILATE = OPERATIONS["avg_pool"], OPERATIONS["dilate"]
SHARES = st.sampled_from([0.3, 1, 2])


@st.composite
def cases(draw, strides=(1, 2, 3, 5)):
    """Return a few tall planes in any memory order, a geometry, and a gradient."""
    shape = draw(st.integers(1, 3)), draw(st.integers(5, 16)), 4
    taps, dilation = draw(st.integers(2, 4)), draw(st.integers(1, 2))
    padding = draw(st.tuples(*[st.sampled_from([0, 1, 2, 4])] * 2)), (1, 0)
    stride = draw(st.sampled_from(strides)), 1
    geometry = Geometry((1, 2), (taps, 2), stride, padding, (dilation, 1), draw(st.booleans()))
    assume(shape[1] + sum(padding[0]) > (taps - 1) * dilation)
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    x, grad = (
        strategies.values(rng, one, np.float32, "plain")
        for one in (shape, reference.output_shape(shape, geometry))
    )
    order = draw(st.sampled_from([(0, 1, 2), (1, 2, 0), (2, 1, 0)]))
    return strategies.in_memory_order(x, order), geometry, grad


def affordable_cases(backend):
    return cases(strides=(1, 2)) if is_costly(backend) else cases()


def _held(window):
    """List the pairs of a window's and a cell's flat positions."""
    for number, at in enumerate(np.ndindex(window.result_shape)):
        for taps in np.ndindex(window.tap_shape):
            along = zip(window.spans, at, taps, strict=True)
            cell = [span.start(one) + tap * span.dilation for span, one, tap in along]
            if all(0 <= one < length for one, length in zip(cell, window.shape, strict=True)):
                yield number, int(np.ravel_multi_index(cell, window.shape))


@given(cases(), st.integers(2, 12), st.sampled_from(["forward", "anchored", "backward"]))
def test_each_cell_meets_each_of_its_windows_in_one_portion(case, count, view):
    window = sliding_window(case[0].shape, **vars(case[1]), layout=None)
    with in_portions(1):
        found = [
            (one.first_window + number, one.first_cell + cell)
            for one in portions(window, (0, 1, 2), count, view)
            for number, cell in _held(one.window)
        ]
    assert sorted(found) == sorted(_held(window))


CHECKS = {
    "mean": MEAN.check,
    "padded mean": partial(MEAN.check, count_include_pad=True),
    "sum": OPERATIONS["sum_pool"].check,
    "lp": partial(OPERATIONS["lp_pool"].check, p=2),
    "offsets": partial(OPERATIONS["max_pool"].check, labels=["offsets"]),
    "indices": partial(OPERATIONS["max_pool"].check, labels=["indices"]),
}


@pytest.mark.parametrize("name", CHECKS)
def test_pooling(backend, name):
    @examples(0.06)
    @given(affordable_cases(backend), SHARES)
    def run(case, share):
        with in_portions(share):
            CHECKS[name](backend, *case)

    run()


TALL = strategies.values(np.random.default_rng(0), (2, 13, 3), np.float32, "plain")
GEOMETRY = Geometry((1, 2), (4, 2), (1, 1), "same", (1, 1))


@pytest.mark.parametrize("mode", strategies.MODES)
def test_borders(backend, mode):
    element = morphology_reference.Element((1, 2), (5, 2), (1, 1), mode=mode, cval=3)
    with in_portions(0.25):
        DILATE.check(backend, TALL, element)


@pytest.mark.parametrize("mode", strategies.MODES)
def test_the_stages_of_a_scan(backend, mode):
    x, ones = TALL.transpose(1, 0, 2).copy(), (1, 1, 1)
    border = (mode, "ignore", "reflect"), 3 * (mode == "constant")
    geometry = reference.Bordered((0, 1, 2), (4, 2, 2), ones, "same", ones, False, *border)
    with in_portions(12, family="scan"):
        OPERATIONS["var_pool"].check(backend, x, geometry, x)


@pytest.mark.parametrize("weights", [None, (3, 2), (2, 3, 2)], ids=str)
def test_elements_on_many_cells(backend, weights):
    footprint = np.array([[1, 0], [0, 1], [1, 1]], bool)
    weights = weights and np.resize(TALL, weights)
    element = morphology_reference.Element((1, 2), (3, 2), (1, 1), footprint, weights)
    with (
        in_portions(100, cells=20, one_by_one=False),
        mock.patch.object(task, "SPECIALISE_FROM", 2**62),
    ):
        DILATE.check(backend, TALL, element, TALL, saved=True)


def test_a_mean_on_many_cells(backend):
    with in_portions(100, cells=20):
        MEAN.check(backend, TALL, GEOMETRY, TALL)


@pytest.mark.parametrize(("backend", "masked"), [("cpu", False), ("cuda", False), ("cpu", True)])
def test_missing_cells(backend, masked):
    missing = Missing(mask=TALL > 5) if masked else Missing(omit=True)
    x = np.where(TALL > 5, np.nan, TALL)
    with in_portions(1):
        MEAN.check(BACKENDS[backend], x, GEOMETRY, TALL, missing=missing)


def test_a_replay_finds_each_portion():
    call = partial(nb.avg_pool_backward, x=TALL.shape, **vars(GEOMETRY))
    with in_portions(0.5):
        expected = call(TALL)
        (script,) = replay.scripts.values()
        np.testing.assert_array_equal(call(2 * TALL), 2 * expected)
    assert len(script.steps) > 6


def _bytes_besides_the_result(torch, device, call):
    call()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before, size = torch.cuda.memory_allocated(), call().nbytes
        return torch.cuda.max_memory_allocated() - before - size
    tracemalloc.start()
    size, (_, peak) = call().nbytes, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak - size


LARGE_CALLS = {
    "mean": lambda x: nb.avg_pool(x, 31, 1, 15),
    "its gradient": lambda x: nb.avg_pool_backward(x, x.shape, 31, 1, 15),
    "in planes": lambda x: nb.avg_pool_backward(
        x.reshape(2, -1, 2048), (2, 8192, 2048), 61, 1, 30, axes=(1, 2)
    ),
    "deviation": lambda x: nb.std_pool(x, 61, 1, 30, mode="reflect"),
    "deviation of a volume": lambda x: nb.std_pool(x.reshape(-1, 64, 64), (33, 21, 21), 1),
    "Lp gradient": lambda x: nb.lp_pool_backward(x, x, 31, 1, 15, p=2, y=x),
}


@pytest.mark.parametrize("name", LARGE_CALLS)
def test_memory_is_bounded(torch, device, name):
    """The CPU takes 32 MiB and each thread's slab, and a GPU as much as the input."""
    x = np.ones((8192, 4096), np.float32)
    x = torch.from_numpy(x).cuda() if device == "cuda" else x
    most = x.nbytes if device == "cuda" else 2**25 + 2**20 * os.cpu_count()
    assert _bytes_besides_the_result(torch, device, partial(LARGE_CALLS[name], x)) <= most
