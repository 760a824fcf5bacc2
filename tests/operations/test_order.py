"""Medians, quantiles and majorities: what peers get wrong, and large arrays in every kernel."""

import itertools
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import numbapool as nb
from numbapool._engine import dispatch
from numbapool._formulas.order.comparators import in_order
from numbapool._kernels.neighbourhoods.network import SIZES
from tests.helpers import strategies, variants
from tests.helpers.backends import BACKENDS, forget_plans, kernels

NAN, INF, F32 = np.nan, np.inf, np.float32
slow = pytest.mark.slow
#: The simulator would take hours for these.
compiled = pytest.mark.parametrize(
    "backend", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)], indirect=True
)


@pytest.fixture(scope="module")
def backend(request):
    return BACKENDS[request.param]


both = pytest.mark.parametrize("backend", BACKENDS, indirect=True)


@pytest.fixture(
    params=["selection", *(pytest.param(one, marks=slow) for one in ("network", "ranks"))]
)
def family(request):
    with kernels(request.param, specialised=False):
        yield


@both
def test_floats_keep_their_values_and_nan_its_windows(backend, family):
    assert_array_equal(backend.median_pool(F32([NAN, 2, 5, 4, 3]), 3, 1), [NAN, 4, 4])
    assert backend.median_pool(np.full((2, 2), 0.001, F32), 2) == F32(0.001)
    pairs = F32([3e38, 3e38, -3e38, 3e38, 1, INF, -INF, -INF, -INF, INF, 1e-45, 1e-45])
    assert_array_equal(backend.median_pool(pairs, 2), F32([3e38, 0, INF, -INF, NAN, 1e-45]))


@both
def test_labels_stay_exact(backend, family):
    assert backend.majority_pool(np.int32([2**24 + 1] * 3 + [5]), 4) == 2**24 + 1
    assert backend.majority_pool(np.int32([-1, -1, -1, 5]), 4) == -1
    top = 2**64 - 1
    labels = np.uint64([top, top, top, top - 1, top, top, top, top, top - 1, 3, top - 1, 3])
    assert backend.majority_pool(labels, 4, ignore=top).tolist() == [top - 1, top, 3]


@both
def test_equal_cells_rank_in_c_order_and_the_first_nan_takes_the_gradient(backend, family):
    zeros = np.asfortranarray(F32([[0, -0.0], [0, -0.0]]))
    assert_array_equal(backend.median_pool_backward(F32([[2]]), zeros, 2), [[0, 1], [1, 0]])
    spoilt = F32([[1, -NAN], [NAN, 2]])
    assert_array_equal(backend.median_pool_backward(F32([[2]]), spoilt, 2), [[0, 2], [0, 0]])
    # A cell of weight 0 gets nothing, even of an infinite gradient.
    dx = backend.median_pool_backward(F32([INF, 2]), F32([1, 2, 3, 4]), 3, 2, (0, 1))
    assert_array_equal(dx, [0, INF, 1, 1])


@slow
@both
def test_interpolation_neither_overflows_nor_reads_a_cell_of_weight_0(backend):
    x = np.array([-1.5e308, 1.5e308, 1, INF, INF, INF, -INF, INF])
    assert_allclose(backend.quantile_pool(x, 2, q=0.25), [-0.75e308, INF, INF, NAN], 1e-15)
    # 10 * 0.1 rounds to 1, though it is a little more.
    cells = np.array([0, 1, *[INF] * 9])
    assert_array_equal(backend.quantile_pool(cells, 11, 11, (0, 11), q=0.1), [1, NAN])


@slow
@both
def test_a_window_of_a_billion_on_three_cells(backend):
    x, huge = F32([1, 3, 2]), 10**9
    assert_array_equal(backend.median_pool(x, huge, 1, "causal"), [1, 2, 2])
    apart = 2**31 - 1, 2**31 - 2, (2**31 - 3, 2**31 - 3)
    assert_array_equal(backend.median_pool(x, *apart), [2, 2.5])
    assert_array_equal(backend.median_pool_backward(F32([2, 8]), x, *apart), [1, 5, 4])
    wide = np.tile(x, (3, 1)), huge, 1, "same"
    assert_array_equal(backend.median_pool_backward(np.ones((3, 3), F32), *wide).ravel()[5], 9)


@slow
@both
def test_a_majority_of_many_values_whose_box_is_mostly_padding(backend):
    x = np.r_[50, 50, np.arange(3, 30), 1, 1, 40, 40, 40].astype(np.int32)
    for dilation in 1, 2:
        # The first window ends within the array, the second holds it, and the third starts in it.
        taps, stride = 10**8 // dilation + 1, 10**8 // 2 - 9
        padding = 10**8 - 20, 10**8
        with kernels("ranks"):
            y = _in_family("ranks", backend.majority_pool, x, taps, stride, padding, dilation)
        starts = np.arange(len(y)) * stride - padding[0]
        cells = np.arange(len(x)) - starts[:, None]
        held = (cells >= 0) & (cells <= 10**8) & (cells % dilation == 0)
        assert held.any(1).all()
        assert y.tolist() == [np.bincount(x[one]).argmax() for one in held]


@slow
@compiled
@pytest.mark.parametrize("window", [2, 101])
def test_a_linear_quantile_has_the_bits_of_numpys(backend, window):
    x = _image((6000,), np.float64)
    expected = np.quantile(sliding_window_view(x, window), 0.4713, -1)
    assert_array_equal(backend.quantile_pool(x, window, 1, q=0.4713), expected)


@slow
@compiled
@pytest.mark.parametrize("step", [1, -1])
def test_a_sliding_majority_of_ordered_values_is_the_smallest(backend, step):
    x = np.arange(9000, dtype=np.int32).reshape(90, 100)[::step, ::step]
    assert_array_equal(backend.majority_pool(x, 21, 1, "same"), nb.min_pool(x, 21, 1, "same"))


@pytest.mark.gpu
@pytest.mark.parametrize("window", [15, 101])
def test_the_backends_agree_on_tiles_that_fill_a_gpu(window):
    x = _image((1500, 1400), F32)
    x[::97, ::331] = NAN
    cpu, gpu = (one.median_pool(x, window, 1, "same") for one in BACKENDS.values())
    assert_array_equal(gpu, cpu)


def test_a_min_count_beyond_what_a_byte_counts():
    x = np.full(400, 9, np.uint8)
    with kernels("selection", specialised=False):
        y = nb.median_pool(x, 400, 1500, 1500, 4, where=np.array(True), min_count=257)
    assert not y.any()


@pytest.mark.parametrize(
    ("function", "arguments", "error", "message"),
    [
        (nb.quantile_pool, {"q": 50}, ValueError, "q must be from 0 to 1, not 50.0; divide a perc"),
        (nb.quantile_pool, {"q": NAN}, ValueError, "q must be from 0 to 1, not nan$"),
        (nb.quantile_pool, {"q": [0.1, 0.9]}, TypeError, "q must be a real number"),
        (nb.quantile_pool, {"q": 0.5, "method": "hazen"}, ValueError, "method must be one of"),
        (nb.majority_pool, {"ignore": -1}, ValueError, "ignore must be a whole number from 0 to"),
        (nb.majority_pool, {"x": [1.0, 2.0], "ignore": NAN}, ValueError, "nan_policy='omit'"),
    ],
)
def test_errors_name_their_cause(function, arguments, error, message):
    with pytest.raises(error, match=message):
        function(**{"x": np.uint8([1, 2]), "window": 2} | arguments)


def test_a_majority_takes_tensors_but_carries_no_gradient(torch, device):
    x = torch.tensor([[1.0, 1, 2, 3, 3, 3]], device=device)
    assert torch.vmap(nb.majority_pool)(x, window=3).tolist() == [[1, 3]]
    with pytest.raises(ValueError, match=r"cannot carry the gradient .* x.detach\(\)"):
        nb.majority_pool(x.requires_grad_(), (1, 3))


@pytest.mark.parametrize("size", SIZES)
def test_every_network_sorts(size):
    """Sorting every row of zeros and ones proves it. Of the larger ones, some rows are drawn."""
    if size <= 16:
        keys = np.array(list(itertools.product((0, 1), repeat=size))).T
    else:
        keys = np.random.default_rng(0).random((size, 20000))
    for ranks in range(size), [size // 2], [size // 2 - 1, size // 2]:
        assert_array_equal(in_order(list(keys), ranks), np.sort(keys, 0)[ranks])


class Bits:
    """Zeros and ones in the bits of an integer."""

    def __init__(self, bits):
        self.bits = bits

    def __array_ufunc__(self, ufunc, method, a, b):
        return Bits(a.bits & b.bits if ufunc is np.minimum else a.bits | b.bits)


@slow
@pytest.mark.parametrize("size", [25, 27])
def test_the_networks_for_medians_are_right_for_all_zeros_and_ones(size):
    low = 20
    columns = np.arange(2**low) >> np.arange(low)[:, None] & 1
    packed = lambda row: int.from_bytes(np.packbits(row).tobytes(), "little")  # noqa: E731
    keys, ones = [Bits(packed(row)) for row in columns], columns.sum(0)
    for high in itertools.product((0, 1), repeat=size - low):
        (median,) = in_order([*keys, *(Bits(bit * (2**2**low - 1)) for bit in high)], [size // 2])
        assert median.bits == packed(ones + sum(high) > size // 2)


def _image(shape, dtype, flavour="plain"):
    return strategies.values(np.random.default_rng(0), shape, dtype, flavour)


def _windows(x, window, stride, mode):
    """Return the cells of each window along a last axis."""
    footprint = np.ones(window, bool) if type(window) is tuple else window
    padded = np.pad(x, [(n // 2, (n - 1) // 2) for n in footprint.shape], mode) if mode else x
    return sliding_window_view(padded, footprint.shape)[(slice(None, None, stride),) * x.ndim][
        ..., footprint
    ]


def _in_family(family, function, *arguments, **options):
    """Make a call, and check that it went to the family that its size should choose."""
    chosen, real = [], dispatch.family_for
    forget_plans()
    with mock.patch.object(
        dispatch, "family_for", lambda *task: chosen.append(real(*task)) or chosen[-1]
    ):
        result = function(*arguments, **options)
    assert chosen[0][0].name == family
    return result


@slow
@compiled
@pytest.mark.parametrize(
    ("family", "shape", "dtype", "window"),
    [
        ("network", (1100, 1001), F32, (3, 3)),
        ("network", (50, 60, 131), np.uint16, (3, 3, 3)),
        ("ranks", (150, 171), F32, (15, 15)),
        ("ranks", (150, 171), np.int64, nb.disk(10)),
        ("ranks", (20, 30, 31), F32, (7, 5, 7)),
        ("ranks", (9000,), F32, (4501,)),
    ],
)
def test_filters_equal_scipys(backend, family, shape, dtype, window):
    ndimage, x = pytest.importorskip("scipy.ndimage"), _image(shape, dtype)
    x = x >> 12 if dtype is np.int64 else x  # SciPy goes through float64.
    y = _in_family(family, backend.median_pool, x, window, 1, "same", mode="reflect")
    footprint = np.ones(window, bool) if type(window) is tuple else window
    assert_array_equal(y, ndimage.median_filter(x, footprint=footprint), strict=True)


@slow
@compiled
@pytest.mark.parametrize("flavour", ["plain", "ties"])
@pytest.mark.parametrize(
    ("family", "shape", "window", "stride"),
    [
        ("ranks", (150, 140), (70, 71), 1),
        ("selection", (800, 800), (40, 40), 40),
        ("selection", (101, 5000), (101, 1), 1),
        ("selection", (900, 1000), (900, 1000), 1),
    ],
    ids=["beyond shared memory", "blocks", "stack", "in parts"],
)
def test_quantiles_with_gaps_and_their_gradients_equal_numpys(
    backend, family, shape, window, stride, flavour
):
    x = _image(shape, F32, flavour)
    x[np.random.default_rng(1).random(shape) < 0.1] = NAN
    arguments, options = (x, window, stride), {"q": 0.37, "nan_policy": "omit"}
    y = _in_family(family, backend.quantile_pool, *arguments, **options)
    cells, places = (
        _windows(one, window, stride, None)
        for one in (x, np.arange(x.size, dtype=np.int32).reshape(shape))
    )
    assert_allclose(y, np.nanquantile(cells.astype(float), 0.37, -1), 1e-7)

    grad, dx = _image(y.shape, F32), np.zeros(x.size)
    position = (np.isfinite(cells).sum(-1) - 1) * 0.37
    order = np.take_along_axis(places, np.argsort(cells, stable=True), -1)
    for step, weight in enumerate([1 - position % 1, position % 1]):
        chosen = np.take_along_axis(order, position.astype(int)[..., None] + step, -1)
        np.add.at(dx, chosen[..., 0], grad * weight)
    found = backend.quantile_pool_backward(grad, *arguments, **options)
    assert_allclose(found.ravel(), dx, 1e-5, 1e-4)


@slow
@compiled
@pytest.mark.parametrize("labels", [3, 40, 10**6])
@pytest.mark.parametrize(
    ("shape", "window", "stride"),
    [
        ((30, 40, 70), (2, 2, 2), 2),
        ((90, 100), (15, 15), 1),
        ((100, 110), (70, 70), 3),
        ((300, 310), (10, 10), 10),
        ((300, 310), (100, 100), 100),
    ],
)
def test_majorities_equal_scipys(backend, shape, window, stride, labels):
    stats = pytest.importorskip("scipy.stats")
    x = np.random.default_rng(0).integers(labels, size=shape, dtype=np.uint64)
    x[: shape[0] // 3] = labels // 2
    expected = stats.mode(_windows(x, window, stride, None), -1).mode
    high = np.uint64(2**63)
    assert_array_equal(backend.majority_pool(x + high, window, stride), expected + high)


@slow
@compiled
def test_sizes_quantiles_and_ignored_labels_share_kernels(backend):
    x, labels = _image((200, 200), F32), _image((200, 200), np.uint8, "ties")
    forget_plans()
    with variants.recorded(backend) as (seen, _):
        for size, q in zip(range(13, 30, 2), np.linspace(0.1, 0.9, 9), strict=True):
            backend.quantile_pool(x, size, 1, "same", q=q)
            backend.majority_pool(labels, 2, ignore=size)
    assert len(set(seen)) == 2
