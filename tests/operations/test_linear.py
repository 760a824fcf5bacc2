"""Blurs, correlations and area pooling: single cases, the peers, and what they cost."""

import math
import tracemalloc
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import numbapool as nb
from numbapool._engine import dispatch, replay
from numbapool._geometry.gaussian import gaussian_taps
from numbapool._geometry.parsing import sliding_window
from numbapool._kernels.lines import stages
from numbapool.cpu.runtime import driver
from tests.helpers import strategies
from tests.helpers.backends import BACKENDS, forget_plans
from tests.helpers.strategies import MODES, examples

F32, TOP = np.float32, np.finfo(np.float32).max
slow = pytest.mark.slow


def noise(*shape, dtype=F32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def compiled(request):
    """A backend for arrays that are too large for the simulator."""
    return BACKENDS[request.param]


def test_areas_count_when_an_axis_grows_and_however_small_they_are(backend):
    assert_array_equal(backend.area_pool(F32([[0, 0, 9]]), (2, 1)), [[3], [3]])
    assert_array_equal(backend.area_pool(np.ones(1002, F32), 1001), np.ones(1001))
    assert_allclose(backend.area_pool(np.eye(1, 1002, 1, F32)[0], 1001)[0], 1 / 1002, 1e-6)


@slow
@pytest.mark.parametrize(("dtype", "value"), [("u1", 100), ("u2", 65535)])
def test_a_constant_image_stays_as_it_is(backend, dtype, value):
    x = np.full((5, 5), value, dtype)
    assert_array_equal(backend.gaussian_blur(x, 2.5, dtype=dtype), x, strict=True)


@slow
def test_the_area_mean_of_integers_rounds_a_tie_to_even(backend):
    x = np.repeat(np.uint8([[0, 1, 1, 2, 2, 3, 254, 255]]), 49, 0)
    assert_array_equal(backend.area_pool(x, (1, 4), dtype="u1"), [[0, 2, 2, 254]])
    assert_array_equal(backend.area_pool(x[:5, -1:], (3, 7), dtype="u1"), np.full((3, 7), 255))


@pytest.mark.parametrize("value", [TOP, -TOP, np.inf])
def test_a_mean_is_finite_if_its_cells_are(backend, value):
    x = np.full((6, 7), value, F32)
    for sigma in 0.4, 0.9, 1.3, 5:
        assert_allclose(backend.gaussian_blur(x, sigma), x, 1e-6)
    assert_allclose(backend.area_pool(x, (5, 3)), x[:5, :3], 1e-6)


def test_a_correlation_overflows_only_in_its_result(backend):
    y = backend.correlate(F32([3e38, 3e38, -3e38, -3e38, -3e38]), F32([1, 1, 1]), padding=0)
    assert_allclose(y, [3e38, -3e38, -np.inf], 1e-6)


@slow
def test_large_weights_give_exact_integers(backend):
    x = np.uint16([65535, 65534, 65535, 65533])
    y = backend.correlate(x, np.int16([1001, -1001]), dtype="i2")
    assert_array_equal(y, [0, 1001, -1001, 2002])


@slow
def test_a_tiny_cell_alone_among_gaps():
    x = np.full((5, 5, 5), np.nan, F32)
    x[0, 0, 0] = 1e-35
    assert_allclose(nb.gaussian_blur(x, (1, 1, 1), nan_policy="omit"), 1e-35, 1e-6)


def test_nan_passes_no_weight_of_0(backend):
    x = F32([[1, 2, 4], [8, np.nan, 16], [32, 64, 128]])
    assert backend.correlate(x, F32([[1, 1, 1], [1, 0, 1], [1, 1, 1]]), padding=0) == 255
    assert backend.correlate(x, separable=(F32([1, 0, 1]), F32([1, 1, 1])), padding=0) == 231
    y = backend.area_pool(F32([1, 1, 1, np.nan, 1, 1]), 4)
    assert_array_equal(y, [1, 1, np.nan, 1])


def test_weights_are_read_at_each_call(backend):
    x, weights = F32([1, 10]), F32([1, 2])
    for expected in 21, 32:
        assert backend.correlate(x, weights, padding=0) == expected
        assert backend.correlate(x, separable=(weights,), padding=0) == expected
        weights += 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("sigma", [0.5, 7, 40, 3000, 2e4])
@pytest.mark.parametrize("truncate", [4, 0.01])
def test_taps_that_show_one_cell_are_added_up(mode, sigma, truncate):
    radius = int(truncate * sigma + 0.5)
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)

    def by_cell(span, weights):
        """Return each window's weight for each cell, and in a last column for `cval`."""
        sides = [span.before, span.after]
        names = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect", "wrap": "wrap"}
        how = {"mode": names[mode]} if mode in names else {"constant_values": span.cells}
        shown = np.pad(np.arange(span.cells), sides, **how)
        rows = (shown[at * span.stride :][: span.taps] for at in range(span.windows))
        table = np.array([np.bincount(row, weights, span.cells + 1) for row in rows])
        table[:, -1] *= mode != "ignore"
        return table / table.sum(1, keepdims=True)

    for cells, stride, padding in (
        (5, 1, "same"),
        (6, 4, "same_lower"),
        (2, 1, "causal"),
        (1, 1, "same"),
    ):
        placing = stride, padding, 1, None, None, False
        (span,) = sliding_window((cells,), len(taps), *placing, mode=mode).spans
        short, weights = gaussian_taps(span, sigma)
        assert short.taps <= 2 * cells + 1
        assert_allclose(by_cell(short, weights), by_cell(span, taps), 1e-11)


@pytest.mark.parametrize("mode", MODES)
def test_a_sigma_far_larger_than_the_array(backend, mode):
    x = F32([1, 2, 9, 4])
    mean = {"constant": 0, "nearest": 2.5, "mirror": 4.5}.get(mode, 4)
    assert_allclose(backend.gaussian_blur(x, 1e14, mode=mode), [mean] * 4, 1e-6, 1e-12)
    dx = backend.gaussian_blur_backward(np.ones(4, F32), x.shape, 1e14, mode=mode)
    assert_allclose(dx @ x, 4 * mean, 1e-6, 1e-12)


@pytest.mark.parametrize(
    ("name", "cases"),
    [
        ("gaussian_blur", strategies.blur_cases),
        ("correlate", strategies.correlation_cases),
        ("area_pool", strategies.area_cases),
    ],
)
@slow
@examples(0.15)
@given(data=st.data())
def test_a_gradient_is_the_adjoint(backend, name, cases, data):
    x, how, grad = data.draw(cases(st.just(np.dtype(np.float64))))
    x, grad = noise(*x.shape, dtype=float), noise(*grad.shape, dtype=float)
    arguments = {key: one for key, one in vars(how).items() if key != "cval"}
    y = getattr(backend, name)(x, **arguments)
    dx = getattr(backend, f"{name}_backward")(grad, x.shape, **arguments)
    assert np.vdot(dx, x) == pytest.approx(np.vdot(grad, y), 1e-11, 1e-11)


def assert_adjoint(backend, name, x, y, *arguments, **options):
    grad = noise(*y.shape)
    dx = getattr(backend, f"{name}_backward")(grad, x.shape, *arguments, **options)
    assert_array_equal(
        getattr(backend, f"{name}_backward")(grad, x.shape, *arguments, **options), dx
    )
    products = (np.multiply(*pair, dtype=float).sum() for pair in ((dx, x), (grad, y)))
    assert math.isclose(*products, abs_tol=1e-5 * np.linalg.norm(y))


@slow
@pytest.mark.parametrize(
    ("shape", "sigma", "stride", "mode"),
    [
        ((203, 9001), (2, 1), 1, "reflect"),
        ((700, 611), (8, 30), 1, "wrap"),
        ((150, 333, 3), (1.5, 3, 0), 1, "mirror"),
        ((2, 40, 37, 300), (0, 1, 2, 0), 1, "nearest"),
        ((31, 75, 130), (2, 0.4, 1), 1, "constant"),
        ((301, 1203), (1, 2), 2, "nearest"),
    ],
)
def test_blurs_equal_scipys(compiled, shape, sigma, stride, mode):
    x, ndimage = noise(*shape), pytest.importorskip("scipy.ndimage")
    y = compiled.gaussian_blur(x, sigma, stride=stride, mode=mode)
    expected = ndimage.gaussian_filter(x.astype(float), sigma, mode=mode)
    assert_allclose(y, expected[::stride, ::stride], 0, 1e-6)
    assert_adjoint(compiled, "gaussian_blur", x, y, sigma, stride=stride, mode=mode)


@slow
def test_a_blur_with_gaps_is_a_ratio_of_scipys(compiled):
    x, ndimage = noise(120, 2100), pytest.importorskip("scipy.ndimage")
    present = noise(120, 2101)[:, 1:] < 1
    sums = (
        ndimage.gaussian_filter(one, 2, mode="constant") for one in (x * present, 1.0 * present)
    )
    y = compiled.gaussian_blur(np.where(present, x, np.nan), 2, nan_policy="omit")
    assert_allclose(y, np.divide(*sums), 0, 2e-6)


@slow
@pytest.mark.parametrize(
    ("shape", "taps", "mode"),
    [((99, 9001), (5, 4), "reflect"), ((21, 50, 130), (3, 2, 11), "wrap")],
)
def test_correlations_equal_scipys(compiled, shape, taps, mode):
    x, weights, ndimage = noise(*shape), noise(*taps), pytest.importorskip("scipy.ndimage")
    y = compiled.correlate(x, weights, mode=mode)
    assert_allclose(y, ndimage.correlate(x.astype(float), weights, mode=mode), 0, 3e-5)
    assert_adjoint(compiled, "correlate", x, y, weights, mode=mode)


@slow
@pytest.mark.parametrize(
    ("shape", "size"),
    [((800, 9001), (301, 2999)), ((500, 700, 3), (123, 350)), ((900, 1100), (3, 2))],
)
def test_areas_equal_opencvs_and_keep_the_mean(compiled, shape, size):
    x, cv2 = noise(*shape) + 5, pytest.importorskip("cv2")
    y = compiled.area_pool(x, size, axes=(0, 1))
    # OpenCV drops overlaps of less than a thousandth of a cell.
    assert_allclose(y, cv2.resize(x, size[::-1], interpolation=cv2.INTER_AREA), 1e-3)
    assert y.mean(dtype=float) == pytest.approx(x.mean(dtype=float), 1e-6)
    assert_adjoint(compiled, "area_pool", x, y, size, axes=(0, 1))


@pytest.mark.parametrize(
    ("name", "shape", "argument"),
    [
        ("gaussian_blur", (8, 9), 2),
        ("gaussian_blur", (6, 3, 4), (0.25, 0.25, 0.25)),
        ("area_pool", (8, 9), (3, 4)),
    ],
)
def test_the_axes_take_one_launch(backend, name, shape, argument):
    forget_plans()
    with mock.patch.object(stages, "stages_of", wraps=stages.stages_of) as planned:
        getattr(backend, name)(noise(*shape), argument)
    assert len(stages.stages_of(*planned.call_args.args)) == 1


@slow
def test_other_sigmas_need_no_other_kernel():
    x = noise(400, 500)
    forget_plans()
    with mock.patch.object(driver, "_kernel", wraps=driver._kernel) as kernel:
        for sigma in 0.3, 1, 2.7, 9, (5, 0.6):
            nb.gaussian_blur(x, sigma)
    assert len({call.args for call in kernel.call_args_list}) == 1 < kernel.call_count


@slow
def test_long_tables_are_not_hoarded():
    x = noise(100_000)
    nb.area_pool(x, 99_999)
    forget_plans()
    tracemalloc.start()
    for size in range(99_501, 100_000, 10):
        nb.area_pool(x, size)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert not replay.scripts
    assert kept < 2**27
    dispatch.prepared_lines.cache_clear()


def test_both_passes_keep_their_tables_however_long():
    x = noise(30)
    forget_plans()
    with (
        mock.patch.object(dispatch.prepared_lines, "_most", 0),
        mock.patch.object(stages, "stages_of", wraps=stages.stages_of) as planned,
    ):
        for _ in range(3):
            replay.scripts.clear()
            nb.area_pool_backward(nb.area_pool(x, 29), x.shape, 29)
    assert planned.call_count == 2


@slow
def test_one_axis_shrinks_before_another_grows():
    assert_array_equal(nb.area_pool(np.ones((1, 2**20), F32), (2**20, 1)), np.ones((2**20, 1)))


def test_padding_that_is_ignored_costs_nothing():
    x = np.zeros((0, 2, 2), F32)
    assert nb.gaussian_blur(x, 1, padding=2**27, layout="NHW").shape == (0, 2**28 - 6, 2**28 - 6)
    with pytest.raises(ValueError, match="which no array can have"):
        nb.gaussian_blur(np.zeros((2, 2), F32), 1, padding=2**31 - 1)


ONES = np.ones((3, 4), F32)


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("gaussian_blur", {"sigma": -1}, ValueError, "sigma must be finite and at least 0"),
        ("gaussian_blur", {"sigma": 1e300}, ValueError, "sigma times truncate"),
        ("gaussian_blur", {"sigma": 1, "padding": 0}, ValueError, "sigma's window of 9 does not"),
        ("correlate", {}, TypeError, "either weights or separable"),
        ("correlate", {"weights": ONES, "separable": [[1], [1]]}, ValueError, "either weights"),
        ("correlate", {"separable": ONES}, TypeError, "separable must be a tuple or a list"),
        ("correlate", {"separable": [[1]] * 4}, ValueError, "separable must have from 1 to 3"),
        ("correlate", {"separable": [1, 2]}, ValueError, "separable must hold arrays of one axis"),
        ("correlate", {"x": np.ma.array(ONES), "weights": ONES}, TypeError, "no masked array"),
    ],
)
def test_errors(name, arguments, error, message):
    with pytest.raises(error, match=message):
        getattr(nb, name)(**{"x": ONES} | arguments)


def test_weights_that_require_a_gradient_are_refused(torch):
    x, weights = torch.ones(4), torch.ones(2, requires_grad=True)
    for given_as in {"weights": weights}, {"separable": [weights]}:
        with pytest.raises(TypeError, match="requires a gradient, but has none"):
            nb.correlate(x, **given_as)


@pytest.mark.filterwarnings("ignore")  # TorchScript's own.
def test_a_trace_holds_weights_that_are_lists(torch):
    traced = torch.jit.trace(lambda x: nb.correlate(x, [1.0, 10.0], padding=0), torch.ones(2))
    assert traced(torch.tensor([2.0, 3.0])) == 32


@slow
def test_an_anti_aliased_pool_equals_a_depthwise_convolution(torch, device):
    weights = torch.from_numpy(noise(16, 3, 3)).to(device, torch.float64)
    for memory_format in torch.contiguous_format, torch.channels_last:
        x = torch.from_numpy(noise(4, 16, 61, 70)).to(device, memory_format=memory_format)
        y = nb.correlate(
            x.requires_grad_(), weights, stride=2, padding=1, mode="ignore", layout="NCHW"
        )
        expected = torch.nn.functional.conv2d(x.double(), weights[:, None], None, 2, 1, groups=16)
        pairs = [
            (one.float(), *torch.autograd.grad(one.square().sum(), x)) for one in (y, expected)
        ]
        torch.testing.assert_close(*pairs, rtol=1e-5, atol=1e-4)


@pytest.mark.gpu
def test_a_cuda_graph_reads_its_weights_at_each_replay(torch):
    x, line, graph = torch.rand(300, 400).cuda(), torch.ones(3).cuda(), torch.cuda.CUDAGraph()
    nb.correlate(nb.gaussian_blur(x, 1), separable=(line, line))
    forget_plans()
    with torch.cuda.graph(graph):
        y = nb.correlate(nb.gaussian_blur(x, 1), separable=(line, line))
    forget_plans()
    line[0] = 5
    graph.replay()
    assert torch.equal(y, nb.correlate(nb.gaussian_blur(x, 1), separable=(line, line)))
