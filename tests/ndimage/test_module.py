"""What `numbapool.ndimage` promises besides values: names, arrays, replays and handing over."""

import doctest
import inspect
import re
from functools import partial
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from numbapool import ndimage
from numbapool.ndimage import _arrays, _handover
from tests.helpers.processes import ROOT, run_python
from tests.project.test_interface import signature_of

scipy = pytest.importorskip("scipy.ndimage")

X = np.random.default_rng(0).random((9, 11), np.float32)
WEIGHTS, FOOTPRINT = np.float32([[1, -2], [0.5, 3]]), np.tri(2, 3, dtype=bool)
#: Between them, they take each way through the module. Each takes a module and an input.
SMOOTH = {
    "gaussian": lambda m, x: m.gaussian_filter(x, 1),
    "convolve": lambda m, x: m.convolve(x, WEIGHTS, origin=(-1, 0), mode="wrap"),
    "sobel": lambda m, x: m.sobel(x, mode="constant", cval=2),
    "magnitude": lambda m, x: m.gaussian_gradient_magnitude(x, 0.7),
    "median": lambda m, x: m.median_filter(x, 2),
    "top-hat": lambda m, x: m.white_tophat(x, 3),
    "laplace": lambda m, x: m.morphological_laplace(x, footprint=FOOTPRINT),
}
CALLS = SMOOTH | {
    "binary": lambda m, x: m.binary_closing(x > 0.6, iterations=2, mask=X > 0.1),
    "hit or miss": lambda m, x: m.binary_hit_or_miss(x > 0.5, FOOTPRINT),
    "distances": lambda m, x: m.distance_transform_edt(x > 0.1),
    "indices": lambda m, x: m.distance_transform_edt(x > X.min(), return_indices=True)[1],
}


@pytest.mark.parametrize("name", ndimage.__all__)
def test_a_signature_is_scipys(name):
    ours = signature_of(getattr(ndimage, name)).replace(", nan_policy='propagate'", "")
    assert ours.replace(", *)", ")") == signature_of(getattr(scipy, name))
    assert inspect.getmodule(getattr(ndimage, name)).__name__.startswith("numbapool")


def test_every_other_name_is_scipys_own():
    for name in set(scipy.__all__) - set(ndimage.__all__):
        assert getattr(ndimage, name) is getattr(scipy, name)
    assert not hasattr(ndimage, "no_such_filter")


def check_examples():
    names = {name: getattr(ndimage, name) for name in ndimage.__all__}
    for name, function in names.items():
        test = doctest.DocTestParser().get_doctest(function.__doc__, dict(names), name, None, 0)
        assert doctest.DocTestRunner().run(test) == (0, 1)


def check_differences():
    page = (ROOT / "docs/ndimage.md").read_text(encoding="utf-8")
    rows = re.findall(r"(?m)^\| .* \| `(.*)` \| `(.*)` \| `(.*)` \| `(.*)` \|$", page)
    assert len(rows) > 10
    for x, call, *stated in rows:
        x, *stated = (eval(one, {"np": np, "nan": np.nan, "inf": np.inf}) for one in (x, *stated))
        for module, expected in zip((scipy, ndimage), stated, strict=True):
            names = {"x": np.float32(x) if isinstance(x, list) else x, "module": module}
            assert_array_equal(eval(f"module.{call}", names).tolist(), expected, call)


def test_the_differences_in_the_docs():
    code = "from tests.ndimage.test_module import check_differences; check_differences()"
    run_python(code, NUMBA_DISABLE_JIT=1)


def test_the_examples_need_no_scipy():
    code = """
        import sys, pytest
        from tests.ndimage.test_module import check_examples, ndimage
        sys.modules |= dict.fromkeys([name for name in sys.modules if name.startswith("scipy")])
        check_examples()
        with pytest.raises(ImportError, match="leaves this label to SciPy"):
            ndimage.label
    """
    run_python(code, NUMBA_DISABLE_JIT=1)


def test_importing_it_does_not_import_scipys():
    run_python(
        "import sys, numbapool; numbapool.ndimage; assert 'scipy.ndimage' not in sys.modules"
    )


@pytest.fixture(
    params=[
        "torch",
        "dask",
        *(pytest.param(one, marks=pytest.mark.gpu) for one in ("cupy", "cuda")),
    ]
)
def library(request):
    """Functions that make one of its arrays from an ndarray, and back."""
    if request.param == "dask":
        return partial(
            pytest.importorskip("dask.array").from_array, chunks=5
        ), lambda y: y.compute()
    if request.param == "cupy":
        return pytest.importorskip("cupy").asarray, lambda y: y.get()
    device = "cuda" if request.param == "cuda" else "cpu"
    return partial(pytest.importorskip("torch").tensor, device=device), lambda y: y.cpu().numpy()


@pytest.mark.slow
def test_each_kind_of_array_comes_back(library):
    (put, get), x = library, library[0](X)
    for name, call in CALLS.items():
        for _ in range(3):  # The last may be a replay.
            y = call(ndimage, x)
            assert type(y) is type(put(X))
            assert_allclose(get(y), call(scipy, X), 1e-5, 1e-5, strict=True, err_msg=name)


def test_only_numpys_arrays_are_handed_over(library):
    calls = [
        (X.astype(np.complex64), lambda m, x: m.uniform_filter(x), TypeError),
        (np.ones((3,) * 4, np.float32), lambda m, x: m.median_filter(x, 2), ValueError),
        (np.arange(16).reshape((2,) * 4), lambda m, x: m.distance_transform_edt(x), ValueError),
    ]
    for x, call, error in calls:
        assert_array_equal(call(ndimage, x), call(scipy, x), strict=True)
        with mock.patch.object(_handover, "scipys", pytest.fail), pytest.raises(error):
            call(ndimage, library[0](x))


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ndimage.median_filter(x, 2, nan_policy="omit"),
        lambda x: ndimage.median_filter(x, 2, mode="ignore"),
        lambda x: ndimage.median_filter(np.ma.array(x), 2),
        lambda x: ndimage.uniform_filter(x, nan_policy="omit"),
    ],
)
def test_what_scipy_would_get_wrong_is_not_handed_over(call):
    with pytest.raises(ValueError, match="at most three axes"):
        call(np.ones((3,) * 4))


@pytest.mark.slow
def test_gradients(torch, device):
    for name, call in SMOOTH.items():
        x = torch.tensor(X[:4, :5], dtype=torch.float64, device=device, requires_grad=True)
        assert torch.autograd.gradcheck(partial(call, ndimage), x, fast_mode=True), name
    flat = torch.zeros(4, 5, dtype=torch.float64, device=device, requires_grad=True)
    SMOOTH["magnitude"](ndimage, flat).sum().backward()
    assert not flat.grad.any()


@pytest.mark.slow
def test_a_replay_reads_each_calls_own_arrays():
    x, weights = X.copy(), WEIGHTS.copy()
    calls = [*SMOOTH.values(), CALLS["distances"], lambda m, x: m.correlate(x, weights)]
    calls.append(lambda m, x: m.binary_dilation(x > 0.98, iterations=0))
    for turn in range(6):
        x[:] = X if turn < 3 else np.roll(X, turn) ** turn
        weights[0, 0] = turn // 4
        for call in calls:
            assert_allclose(call(ndimage, x), call(scipy, x), 1e-5, 1e-5, strict=True)


@pytest.mark.gpu
def test_a_replay_reads_each_calls_own_weights_on_a_gpu():
    cupy = pytest.importorskip("cupy")
    for put in np.asarray, cupy.asarray:
        for turn in range(8):
            weights = WEIGHTS + turn // 4
            y = ndimage.convolve(cupy.asarray(X + turn), put(weights))
            assert_allclose(y.get(), scipy.convolve(X + turn, weights), 1e-5)
            weights[...] = np.nan


def test_a_replay_does_not_take_the_input_for_an_equal_argument():
    for x in WEIGHTS, WEIGHTS, WEIGHTS, 2 * WEIGHTS:
        y = ndimage.grey_erosion(x, structure=WEIGHTS)
        assert_array_equal(y, scipy.grey_erosion(x, structure=WEIGHTS))


def check_masks():
    for dtype in "u1", "i8", "f4":
        for call in (
            partial(ndimage.morphological_laplace, size=3),
            partial(ndimage.black_tophat, size=2),
            partial(ndimage.white_tophat, structure=[0, 1, 0]),
            partial(ndimage.uniform_filter, size=1, output=np.int8),
            partial(ndimage.binary_dilation, structure=[0, 1, 0], iterations=9, origin=0),
        ):
            x = (np.ma.array([1, 2, hidden, 4], dtype, mask=[0, 0, 1, 0]) for hidden in (0, 9))
            a, b = map(call, x)
            assert a.tolist() == b.tolist()
            assert a.mask.tolist() == [False, False, True, False]


def test_masked_cells_stay_hidden():
    run_python("from tests.ndimage.test_module import check_masks as f; f()", NUMBA_DISABLE_JIT=1)
    x = np.ma.ones(3)
    for call in (
        partial(ndimage.binary_dilation, mask=[1, 1, 1]),
        partial(ndimage.binary_erosion, iterations=0),
        ndimage.sobel,
        ndimage.distance_transform_edt,
    ):
        with pytest.raises(TypeError, match="masked"):
            call(x)


def test_nan_is_left_out_before_a_result_is_rounded():
    how = {"mode": "constant", "cval": 7.1, "nan_policy": "omit", "output": np.uint8}
    assert ndimage.minimum_filter(np.float32([9, np.nan, 5]), 3, **how).tolist() == [7, 5, 5]


def test_results_are_in_c_order():
    for name in "gaussian", "top-hat", "distances":
        assert CALLS[name](ndimage, np.asfortranarray(X)).flags.c_contiguous


def test_a_number_that_requires_a_gradient_is_refused(torch):
    with pytest.raises(TypeError, match="sigma requires a gradient"):
        ndimage.gaussian_filter(torch.ones(3), torch.tensor(1.0, requires_grad=True))


@pytest.mark.slow
@pytest.mark.filterwarnings(r"ignore::DeprecationWarning:torch\.")
def test_compiling_and_vmap(torch, device):
    def chain(x):
        edges = ndimage.sobel(ndimage.gaussian_filter(x, 1)) + ndimage.convolve(x, WEIGHTS)
        mask = ndimage.binary_dilation(x > 0.9, iterations=9, mask=x > 0.3)
        return edges * ndimage.distance_transform_edt(mask)

    def with_a_footprint(x):
        return ndimage.maximum_filter(x + 1, footprint=FOOTPRINT) + 1

    x = torch.tensor(X, device=device)
    for call, whole in (chain, True), (with_a_footprint, False):
        compiled = torch.compile(call, fullgraph=whole, backend="aot_eager")
        torch.testing.assert_close(compiled(x), call(x))
    torch.testing.assert_close(torch.vmap(chain)(torch.stack([x, 1 - x]))[1], chain(1 - x))


def test_a_call_that_comes_again_is_not_translated_again():
    for _ in range(2):
        ndimage.convolve(X, WEIGHTS)
    with mock.patch.object(_arrays, "as_array", pytest.fail):
        assert_allclose(ndimage.convolve(X + 1, WEIGHTS), scipy.convolve(X + 1, WEIGHTS), 1e-5)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [("gaussian_laplace", [1]), ("gaussian_gradient_magnitude", [1]), ("binary_hit_or_miss", [])],
)
def test_a_replay_repeats_the_arithmetic_between_kernels(name, arguments):
    ours, theirs = getattr(ndimage, name), getattr(scipy, name)
    x = X if arguments else np.pad(scipy.generate_binary_structure(2, 1), [(1, 2), (1, 3)])
    first, _ = (ours(x, *arguments) for _ in range(2))
    with mock.patch.object(_arrays, "as_array", pytest.fail):
        again, other = ours(x, *arguments), ours(np.roll(x, 1), *arguments)
    assert_array_equal(again, first, strict=True)
    assert_allclose(other, theirs(np.roll(x, 1), *arguments), 1e-5, 1e-5, strict=True)


def test_each_call_warns_and_writes():
    for _ in range(3):
        with pytest.warns(UserWarning, match="ignoring size") as caught:
            ndimage.maximum_filter(X, 3, np.ones((3, 3)))
        assert caught[0].filename == __file__
        indices = np.zeros((2, *X.shape), np.int32)
        ndimage.distance_transform_edt(X * (X > 0.1), return_indices=True, indices=indices)
        assert indices.any()


@pytest.mark.parametrize("shape", [(), (0, 3)], ids=str)
def test_an_array_of_one_cell_or_none(shape):
    x = np.ones(shape, np.float32)
    for name in "gaussian_filter", "uniform_filter", "median_filter", "grey_opening":
        y = getattr(ndimage, name)(x, 3)
        assert_array_equal(y, x, strict=True)
        assert not np.shares_memory(x, y)
    assert ndimage.binary_erosion(x).shape == shape


def test_a_bad_output_is_left_as_it_is(torch):
    lazy, output = pytest.importorskip("dask.array").from_array(X), np.zeros_like(X)
    for x in lazy, torch.from_numpy(X), np.ma.array(X):
        with pytest.raises(TypeError, match="output"):
            ndimage.maximum_filter(x, 3, output=output)
    with pytest.raises(RuntimeError, match="output must have the shape"):
        ndimage.maximum_filter(X, 3, output=output[1:])
    assert not output.any()
