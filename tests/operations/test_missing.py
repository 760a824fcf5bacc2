"""Missing cells: NaN under ``nan_policy="omit"`` on both backends, and masks on the host."""

import warnings
from functools import partial

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy import inf, nan
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import numbapool
from tests.helpers import checks, morphology_reference, strategies
from tests.helpers.backends import BACKENDS, Simulator, kernels
from tests.helpers.strategies import affordable, directions, examples, is_costly
from tests.operations.test_morphology import COMPOUNDS, PLANS

KINDS = [
    kernels,
    partial(kernels, "walk"),
    partial(kernels, "slabs", "scatter"),
    partial(kernels, "segmented", parts=True),
]


class Source:
    """A backend, and whether its arrays are masked."""

    def __init__(self, name):
        self.masked, self.backend = name == "masked", BACKENDS["cuda" if name == "cuda" else "cpu"]
        self.free, self.largest = not is_costly(self.backend), directions(self.backend)
        self.dtypes = affordable(self.backend, np.int16 if self.masked else np.float32)

    def kernels(self, data):
        """Where a case of another kind costs a compile, only the long profile draws them."""
        kinds = KINDS if self.free else KINDS[:1]
        return data.draw(st.sampled_from(kinds))(plan=data.draw(PLANS))


@pytest.fixture(params=["cpu", "cuda", "masked"])
def source(request):
    return Source(request.param)


def test_max_and_min(source):
    @examples(0.3)
    @given(
        strategies.cases(source.dtypes), st.sampled_from([None, "indices", "offsets"]), st.data()
    )
    def run(case, saved, data):
        x, holes = data.draw(strategies.with_holes(case[0], source.masked))
        with source.kernels(data):
            checks.check_extreme(
                source.backend, x, *case[1:], data.draw(source.largest), saved, holes
            )

    run()


def test_sums_and_means(source):
    counts = st.sampled_from([{}, {"min_count": 2}, {"min_count": 5}])
    dtypes = st.sampled_from([None, None, np.int16, np.int64] if source.free else [None])

    @examples(0.4)
    @given(strategies.cases(source.dtypes), st.sampled_from([True, True, False]), dtypes, st.data())
    def run(case, mean, dtype, data):
        x, holes = data.draw(strategies.with_holes(case[0], source.masked))
        division = data.draw(strategies.divisions) | data.draw(counts) if mean else {}
        with source.kernels(data):
            checks.check_total(source.backend, x, *case[1:], mean, dtype, holes, **division)

    run()


def elements(source, **options):
    kinds = st.sampled_from(["box", "footprint", "weights"])
    return kinds.flatmap(
        lambda kind: strategies.morphology_cases(kind, dtypes=source.dtypes, **options)
    )


def test_morphology(source):
    modes = strategies.MODES if source.free else ["ignore", "constant"]

    @examples(0.25)
    @given(
        elements(source, geometry=False, modes=modes),
        st.sampled_from(["dilate", "erode", *COMPOUNDS]),
        PLANS,
        st.data(),
    )
    def run(case, name, plan, data):
        x, holes = data.draw(strategies.with_holes(case[0], source.masked))
        with kernels(plan=plan):
            if name in COMPOUNDS:
                checks.check_compound(source.backend, x, case[1], name, holes)
            else:
                checks.check_morphology(source.backend, x, case[1], name == "dilate", holes)

    run()


def test_the_gradients_of_morphology(source):
    @examples(0.2)
    @given(elements(source, modes=["ignore"]), st.booleans(), PLANS, st.data())
    def run(case, saved, plan, data):
        (x, holes), element = data.draw(strategies.with_holes(case[0], source.masked)), case[1]
        shape = morphology_reference.output_shape(x.shape, element)
        grad, largest = (
            data.draw(strategies.arrays(shape, st.just(np.float32))),
            data.draw(source.largest),
        )
        with kernels(plan=plan):
            checks.check_morphology_gradients(
                source.backend, x, element, grad, largest, saved, holes
            )

    run()


@pytest.mark.parametrize(("window", "stride"), [(3, 1), (4, 4), (11, 1), (20, 20)])
def test_against_numpys_functions_over_sliding_windows(backend, window, stride):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((40, 41) if isinstance(backend, Simulator) else (160, 203)).astype(
        np.float32
    )
    x[rng.random(x.shape) < 0.3], x[:20, :22] = nan, nan
    views = sliding_window_view(x, (window, window))[::stride, ::stride]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)
        means, maxima = np.nanmean(views, (2, 3), np.float64), np.nanmax(views, (2, 3))
    assert_allclose(backend.avg_pool(x, window, stride, nan_policy="omit"), means, atol=1e-6)
    assert_array_equal(backend.max_pool(x, window, stride, nan_policy="omit"), maxima)


def test_only_missing_cells_give_nan_but_a_sum_of_0(backend):
    x, omit = np.float32([nan, nan, -inf, nan]), {"nan_policy": "omit"}
    y, indices = backend.max_pool(x, 2, **omit, return_indices=True)
    assert_array_equal(y, [nan, -inf])
    assert_array_equal(indices, [-1, 2])
    assert_array_equal(backend.sum_pool(x, 2, **omit), [0, -inf])
    assert_array_equal(backend.avg_pool_backward(np.float32([nan, 3]), x, 2, **omit), [0, 0, 3, 0])


def test_a_window_of_only_padding_is_not_one_of_missing_cells(backend):
    x, omit = np.float32([nan, 5]), {"nan_policy": "omit"}
    assert_array_equal(backend.max_pool(x, 1, 1, 1, **omit), [-inf, nan, 5, -inf])
    assert_array_equal(backend.avg_pool(x, 1, 1, 1, **omit), [0, nan, 5, 0])
    assert_array_equal(backend.erode(x, [1, 0, 0], **omit), [inf, nan])


@pytest.mark.parametrize("dtype", strategies.FLOATS[2:], ids=str)
def test_every_half_is_a_number_or_missing(dtype):
    x = np.arange(2**16, dtype=np.uint16).view(dtype)
    pairs = np.stack([x, np.random.default_rng(0).permutation(x)], 1)
    with np.errstate(invalid="ignore"):
        single = pairs.astype(np.float32)
        single[single != single] = nan
    assert_array_equal(
        numbapool.min_pool(pairs, 2, axes=1, nan_policy="omit")[:, 0].astype(np.float32),
        np.fmin(*single.T),
    )


def test_min_count_counts_cells_and_not_padding(backend):
    options = {"nan_policy": "omit", "min_count": 3, "count_include_pad": True}
    assert_array_equal(backend.avg_pool(np.uint8([3, 6, 9]), 3, 1, 1, **options), [nan, 6, nan])
    dx = backend.avg_pool_backward(
        np.float32([3, 3, 3]), np.array([True, False, True]), 3, 1, 1, **options
    )
    assert_allclose(dx, [1, 1, 1], rtol=2e-7)
    assert np.isnan(backend.avg_pool(np.float32([1, 2]), 2, nan_policy="omit", min_count=10**30))


def test_a_shape_does_not_say_what_is_missing():
    for function in numbapool.avg_pool_backward, numbapool.sum_pool_backward:
        with pytest.raises(TypeError, match=r"not a shape.*which cells are missing"):
            function([1.0], (2,), 2, nan_policy="omit")
        with pytest.raises(TypeError, match=r"not a shape.*which cells are missing"):
            function(np.ma.array([1.0]), (2,), 2)
