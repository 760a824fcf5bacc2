"""Elements however they were made, `out`, and the error for each call that cannot work."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbapool
from numbapool.cpu.runtime import driver as cpu_driver
from numbapool.cpu.runtime.threads import thread_count
from numbapool.cpu.slabs.tiling import SCRATCH_BYTES
from numbapool.cuda.runtime import driver as cuda_driver
from tests.arguments.test_arrays import VIEWS
from tests.helpers import morphology_reference
from tests.helpers.backends import BACKENDS

RNG = np.random.default_rng(0)
X = RNG.standard_normal((6, 8), np.float32)
WEIGHTS = RNG.standard_normal((3, 2), np.float32)
FOOTPRINT = np.float32([[0, -2], [0.5, np.nan], [1, -0.0]])
ELEMENT = morphology_reference.Element((0, 1), (3, 2), (1, 1), FOOTPRINT != 0, WEIGHTS)
TOPHAT = morphology_reference.compound("white_tophat", X, ELEMENT)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_gives_what_a_clean_copy_gives(backend, view):
    assert_array_equal(
        backend.white_tophat(view(X), view(FOOTPRINT), weights=view(WEIGHTS)), TOPHAT
    )


@pytest.mark.parametrize("form", [np.asfortranarray, np.ndarray.tolist, VIEWS["field"]])
def test_an_element_may_stay_on_the_host(backend, form):
    y = numbapool.white_tophat(backend.put(X), form(FOOTPRINT), weights=form(WEIGHTS))
    assert_array_equal(backend.get(y), TOPHAT)


def test_an_element_may_change_between_calls(backend):
    x, footprint, weights = np.float32([0, 0, 0]), np.array([1, 1, 0]), np.float32([1, 2, 3])
    assert_array_equal(backend.dilate(x, footprint, weights=weights), [2, 2, 2])
    footprint[2], weights[0] = 1, 5
    assert_array_equal(backend.dilate(x, footprint, weights=weights), [3, 5, 5])


def test_tensors_return_in_kind_and_order(torch):
    x = torch.randn(2, 3, 6, 8).contiguous(memory_format=torch.channels_last)
    weights, footprint = torch.randn(3, 3, 3).bfloat16(), torch.tensor(numbapool.disk(1))
    y = numbapool.opening(x, footprint, weights=weights, layout="NCHW")
    assert y.stride() == x.stride()
    same = numbapool.opening(
        x.numpy(), footprint.numpy(), weights=weights.float().numpy(), layout="NCHW"
    )
    assert_array_equal(y.numpy(), same)
    dw = numbapool.dilate_backward_weights(y, x, weights=weights, layout="NCHW")
    assert (dw.shape, dw.dtype, dw.is_contiguous()) == (weights.shape, y.dtype, True)


def test_out_may_be_an_input(backend):
    x = backend.put(X.copy())
    assert numbapool.white_tophat(x, FOOTPRINT, weights=WEIGHTS, out=x) is x
    assert_array_equal(backend.get(x), TOPHAT)
    corner = X[:3, :2].copy()
    for name, arguments in ("opening", [corner]), ("dilate_backward_weights", [X, X]):
        expected, weights = (
            getattr(backend, name)(*arguments, weights=WEIGHTS),
            backend.put(WEIGHTS.copy()),
        )
        result = getattr(numbapool, name)(
            *map(backend.put, arguments), weights=weights, out=weights
        )
        assert result is weights
        assert_array_equal(backend.get(weights), expected)


@pytest.mark.slow
def test_a_new_size_shape_or_value_needs_no_compile(backend):
    driver = cpu_driver if backend is BACKENDS["cpu"] else cuda_driver
    x, loaded = np.zeros((9, 13), np.int16), set()
    for size in range(9, 34, 6):
        backend.dilate(x, size=size, mode="constant", cval=size)
        backend.dilate(x, numbapool.disk(size / 4))
        backend.dilate(x, weights=np.full((size // 6 + 1, 2), size))
        loaded.add(driver._kernel.cache_info().currsize)
    assert len(loaded) == 1


@pytest.mark.parametrize("name", ["dilate_backward", "dilate_backward_weights"])
@pytest.mark.slow
def test_the_memory_of_a_gradient_does_not_grow_with_the_window(name):
    x, peaks = np.zeros((512, 512), np.float32), []
    for size in 3, 25:
        for _ in "ab":  # The first call compiles.
            tracemalloc.start()
            getattr(numbapool, name)(x, x, weights=np.zeros((size, size)))
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        peaks.append(peak - thread_count() * SCRATCH_BYTES)
    assert max(peaks) < 2.5 * x.nbytes


IMAGES = np.zeros((2, 3, 8, 10), np.uint8)
NCHW = {"x": IMAGES, "layout": "NCHW"}


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        ({}, TypeError, "size, or footprint, or weights"),
        ({"size": 3, "footprint": [[1]]}, ValueError, "size cannot be combined"),
        ({"size": 3, "weights": [[1]]}, ValueError, "size cannot be combined"),
        ({"size": 0}, ValueError, "size must be at least 1"),
        ({"size": True}, TypeError, "size must be an integer"),
        ({"size": 3, "x": IMAGES}, ValueError, "size 3 does not say .*layout='NCHW'"),
        ({"footprint": 3}, TypeError, "give size=3"),
        ({"footprint": (3, 3)}, ValueError, r"give size=\[3, 3\]"),
        (
            {"footprint": [0, 0, 0], "x": [3, 1, 2]},
            ValueError,
            "footprint must have a non-zero .*size=",
        ),
        ({"footprint": np.ones((0, 3))}, ValueError, "footprint must have a non-zero"),
        ({"footprint": [["a"]]}, TypeError, "dtype of footprint"),
        ({"footprint": np.ma.ones((3, 3))}, TypeError, "footprint is a masked array"),
        ({"footprint": [[1]], "x": IMAGES}, ValueError, r"footprint \(1, 1\) does not say"),
        (
            {"footprint": np.ones((3, 3, 3)), **NCHW},
            ValueError,
            r"pooled axes \(2, 3\), not .*\(3, 3, 3\)",
        ),
        (
            {"footprint": [[1, 1]], "weights": [[1], [1]]},
            ValueError,
            r"shape \(2, 1\) that weights",
        ),
        ({"weights": 2}, TypeError, "weights must have an axis"),
        ({"weights": [[True]]}, TypeError, "give a mask as footprint="),
        ({"weights": np.ones((0, 3))}, ValueError, "shape of weights must be at least 1"),
        ({"weights": [1, 2], **NCHW}, ValueError, "one axis for each of the pooled axes"),
        ({"weights": np.ones((1,) * 5), **NCHW}, ValueError, "line up with trailing axes"),
        (
            {"weights": np.ones((1, 1, 1)), "x": IMAGES, "axes": (0, 3)},
            ValueError,
            "include them all",
        ),
        ({"weights": np.ones((5, 5, 3)), **NCHW}, ValueError, r"\(5, 5, 3\) line up .* length 1"),
        ({"weights": np.ones((2, 3, 1, 1)), **NCHW}, ValueError, "except that one may"),
        ({"size": 3, "mode": "edge"}, ValueError, "mode must be one of .*'nearest'"),
        ({"size": 3, "mode": None}, TypeError, "mode must be one of"),
        ({"size": 3, "cval": "0"}, TypeError, "cval must be a real number"),
        *(
            (
                {"size": 3, "mode": "constant", "cval": cval, **NCHW},
                ValueError,
                "from 0 to 255 for uint8",
            )
            for cval in (-1, 256, 0.5, np.nan, np.inf)
        ),
        ({"size": 3, "nan_policy": "skip"}, ValueError, "nan_policy"),
        ({"size": 7, "padding": "valid"}, ValueError, "size 7 does not fit axis 0"),
        (
            {"footprint": np.ones((7, 1)), "padding": 0},
            ValueError,
            "element of length 7 does not fit",
        ),
        ({"footprint": numbapool.ball(1)}, ValueError, "has 3 axes, but the array has only 2"),
        ({"weights": [[0.5]], **NCHW, "out": IMAGES.copy()}, TypeError, "dtype float64, not uint8"),
    ],
)
def test_errors(arguments, kind, message):
    with pytest.raises(kind, match=message):
        numbapool.erode(**{"x": X} | arguments)


def test_errors_of_gradients_and_footprints():
    with pytest.raises(TypeError, match="weights must be given"):
        numbapool.dilate_backward_weights(X, X, size=3)
    with pytest.raises(TypeError, match="without offsets"):
        numbapool.dilate_backward(X, X.shape, size=3)
    with pytest.raises(ValueError, match=r"grad must have the shape \(3, 4\)"):
        numbapool.dilate_backward(X, X, size=3, stride=2)
    with pytest.raises(TypeError, match="cannot tell 289 positions apart"):
        numbapool.dilate_backward(X, X, size=17, offsets=np.zeros(X.shape, np.uint8))
    for radius in -1, np.nan, 10**6:
        with pytest.raises(ValueError, match="radius must be from 0 to"):
            numbapool.disk(radius)


@pytest.mark.parametrize("name", ["footprint", "weights"])
def test_an_element_on_a_gpu_needs_x_there(name):
    with pytest.raises(TypeError, match=f"{name} is .* but x is in host memory"):
        numbapool.dilate(X, **{name: BACKENDS["cuda"].put(WEIGHTS)})


@pytest.mark.parametrize("name", ["erode", "dilate", "opening", "morphological_gradient"])
def test_a_cval_that_the_mode_would_ignore_is_refused(name):
    function, x = getattr(numbapool, name), np.uint8([5, 5, 5])
    for cval in 1, -0.5, np.nan:
        with pytest.raises(ValueError, match=r"no effect under mode='ignore'.*mode='constant'"):
            function(x, size=3, cval=cval)
    for options in {"cval": 0.0}, {"cval": 1, "mode": "nearest"}:
        assert function(x, size=3, **options).tolist() == function(x, size=3).tolist()
