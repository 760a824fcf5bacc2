"""Calls that between them reach every kind of kernel, and a way to see which ones they reach."""

import math
from contextlib import contextmanager
from unittest import mock

import numpy as np

import numbapool
from numbapool.cpu.runtime import driver as cpu_driver
from numbapool.cuda.runtime import driver as cuda_driver
from tests.helpers import linear_reference, reference, strategies
from tests.helpers.backends import BACKENDS, by_distances, in_bands, kernels
from tests.helpers.morphology_reference import Element
from tests.helpers.operations import OPERATIONS, SLIDING_ROWS
from tests.helpers.reference import Bordered, Geometry

F32, F64, F16, BF16 = strategies.FLOATS
SLABS, SEGMENTED = ("slabs", "scatter"), ("segmented",)


def _image(width, channels, taps, stride, padding="same", dilation=1):
    """Both axes have the same window, because the backends tile along different ones."""
    return (2, 11, width, channels), Geometry(
        (1, 2), (taps, taps), (stride, stride), padding, (dilation, dilation)
    )


#: One for each way to cut rows into tiles.
SHAPES = [
    _image(61, 1, 3, 2),
    _image(5, 3, 2, 2, "valid"),
    _image(4, 32, 3, 1, dilation=2),
    ((13, 20), Geometry((0, 1), (9, 2), (1, 1), "causal", (1, 1))),
    ((2, 90), Geometry((1,), (11,), (1,), "same", (2,))),
    ((80, 75), Geometry((0, 1), (2, 3), (66, 67), ((1, 0), (2, 0)), (1, 3), True)),
    ((3, 4, 5, 2), Geometry((0, 1, 2), (2, 3, 2), (1, 2, 2), "same_lower", (1, 1, 1))),
]
# A row's name, the dtype of its input, and its options.
_MAX, _HALF_MAX, _MEAN = ("max_pool", F32, {}), ("max_pool", F16, {}), ("avg_pool", F32, {})
_OFFSETS = "max_pool", np.uint8, {"labels": ["offsets"]}
_INDICES, _MIN_INDICES = ((name, F64, {"labels": ["indices"]}) for name in ("max_pool", "min_pool"))
_ROUNDED_MEAN = "avg_pool", F16, {"dtype": np.int16, "divisor": 0.1}
_WIDE_MEAN = "avg_pool", np.int64, {"dtype": np.int64}
#: Each row has one for each of its formulas and conversions.
_OF_ROWS = [[(row.name, *variant) for variant in row.variants] for row in SLIDING_ROWS]


def _missing(rng, x, kind):
    """Return the keywords for a check, after putting any NaN into `x`."""
    if kind is None:
        return {}
    if isinstance(kind, tuple):
        return {"missing": reference.Missing(where=rng.random(kind) < 0.6)}
    chosen = rng.random(x.shape) < 0.6
    if kind == "mask":
        return {"missing": reference.Missing(mask=chosen)}
    x[chosen] = np.nan
    return {"missing": reference.Missing(omit=True)}


def _case(shape, operation, missing=None, families=("walk",), specialised=None, scale=None, **kind):
    """`missing` is "nan", "mask", or the shape of a `where`."""

    def run(backend):
        (lengths, geometry), (name, dtype, options) = shape, operation
        rng = np.random.default_rng(0)
        x = strategies.values(rng, lengths, dtype, "plain")
        if scale:
            x *= scale
        grad = strategies.values(
            rng,
            reference.output_shape(lengths, geometry),
            dtype if dtype in strategies.FLOATS else F32,
            "plain",
        )
        more = _missing(rng, x, missing)
        with kernels(*families, specialised=specialised or families != ("walk",), **kind):
            OPERATIONS[name].check(backend, x, geometry, grad, **options, **more)

    return run


CASES = [
    *(_case(shape, one, specialised=True) for shape in SHAPES for one in (_MAX, _MEAN)),
    *(
        _case(SHAPES[at % 3], one, specialised=True)
        for of_row in _OF_ROWS
        for at, one in enumerate(of_row)
    ),
    *(_case(SHAPES[-1], one) for of_row in _OF_ROWS for one in of_row),
    _case(SHAPES[2], _HALF_MAX, specialised=True),
    # The CPU scales the cells of a deviation only once their squares have overflowed.
    *(
        _case(SHAPES[1], ("std_pool", F64, {}), specialised=one, scale=1e200)
        for one in (False, True)
    ),
    # A GPU turns a lone pooled axis upright.
    _case(((2, 9, 17), Geometry((1,), (3,), (2,), "same", (1,))), _MIN_INDICES, specialised=True),
    # Small elements, in rows that a GPU loads eight or four at a time.
    _case(_image(16, 1, 3, 1), _HALF_MAX, specialised=True),
    _case(_image(4, 3, 2, 1), ("min_pool", BF16, {}), specialised=True),
    *(
        _case(SHAPES[at], one, specialised=at % 2 == 0, wide=True)
        for at, one in enumerate([_MIN_INDICES, _OFFSETS, _MEAN, _ROUNDED_MEAN])
    ),
]


def _morphology(
    name,
    shape,
    dtype,
    weights=None,
    mode="ignore",
    skew=0,
    missing=None,
    size=(10, 3),
    saved=None,
    iterations=1,
    **kind,
):
    """A hollow element on axes 1 and 2. `skew` moves the array off its alignment.

    With a choice of whether offsets are `saved`, there are gradients.
    """

    def run(backend):
        rng, footprint = np.random.default_rng(0), np.arange(math.prod(size)).reshape(size) % 7 > 0
        x = strategies.values(rng, math.prod(shape) + skew, dtype, "plain")[skew:].reshape(shape)
        taps = weights and strategies.values(rng, (*size, shape[3]), weights, "plain")
        element = Element((1, 2), size, (1, 1), footprint, taps, mode, 1, iterations=iterations)
        grad = strategies.values(rng, shape, F32, "plain")
        options = _missing(rng, x, missing) | (
            {} if saved is None else {"grad": grad, "saved": saved}
        )
        with kernels(**kind):
            OPERATIONS[name].check(backend, x, element, **options)

    return run


_PLANES, _GROUPS = (2, 11, 5, 1), (1, 9, 3, 4)
SLAB_CASES = [
    _morphology("dilate", (4, 11, 5, 1), F16, mode="reflect", plan=3),
    _morphology("erode", _GROUPS, np.uint8, skew=1, plan=1),
    _morphology("dilate", _GROUPS, F16, weights=F64, mode="wrap", wide=True),
    _morphology("white_tophat", _GROUPS, np.int8, weights=np.int64),
    _morphology("black_tophat", _PLANES, np.uint8, weights=BF16, mode="constant"),
    _case(_image(5, 2, 4, 3, dilation=2), _OFFSETS, families=SLABS, wide=True),
    _morphology("dilate", _GROUPS, F32, weights=F32, saved=True),
    _morphology("erode", _PLANES, np.int64, weights=np.uint64, saved=False, wide=True),
    _case(_image(6, 2, 5, 2), ("lp_pool", F32, {"p": 3}), families=SLABS, wide=True),
    *(
        _case(_image(12, 1, 5, 1), one, families=SLABS, one_by_one=True)
        for one in [_WIDE_MEAN, *(of_row[0] for of_row in _OF_ROWS)]
    ),
]


FOOTPRINT_CASES = [
    _morphology("dilate", shape, dtype, size=(3, 3), specialised=True)
    for shape, dtype in [((2, 5, 16, 1), np.uint8), (_PLANES, F32), ((1, 3, 3, 32), F16)]
]


def _adaptive(shape, sizes, operation, *missing, **kind):
    name, *rest = operation
    shape = shape, reference.Adaptive((1, 2), sizes)
    return _case(shape, (f"adaptive_{name}", *rest), *missing, families=SEGMENTED, **kind)


_SMALL = _image(8, 2, 3, 2, ((3, 0), (1, 1)))
MISSING_CASES = [
    _case(_SMALL, _MAX, "nan", specialised=True),
    _case(_SMALL, _HALF_MAX, "nan", specialised=True),
    _case(_SMALL, ("avg_pool", F32, {"min_count": 2}), "nan", specialised=True),
    _case(_image(6, 1, 5, 1), _MEAN, "nan", families=SLABS),
    _morphology("erode", _PLANES, BF16, missing="nan"),
    _morphology("dilate", _PLANES, F32, weights=F32, saved=True, missing="nan"),
]
#: These run only on the host.
MASKED_CASES = [
    _case(_SMALL, _OFFSETS, "mask", specialised=True),
    _case(_SMALL, ("avg_pool", np.int64, {"min_count": 2}), "mask"),
    _case(_image(6, 1, 5, 1), _OFFSETS, "mask", families=SLABS),
    _adaptive((1, 9, 11, 1), (2, 3), _INDICES, "mask", parts=True),
    _morphology("dilate", _PLANES, np.int8, weights=np.int8, missing="mask"),
    _morphology("erode", _PLANES, np.int8, mode="mirror", missing="mask"),
]
SEGMENTED_CASES = [
    _adaptive((8, 9, 11, 1), (2, 3), _MEAN),
    _adaptive((8, 7, 7, 1), (1, 1), _MEAN),
    _adaptive((1, 5, 3, 35), (2, 4), _HALF_MAX),
    _adaptive((2, 9, 40, 1), (2, 1), _INDICES, parts=True, wide=True),
    _adaptive((33, 2, 3, 3), (1, 2), _WIDE_MEAN),
    _adaptive((1, 3, 75, 3), (2, 2), _INDICES),
    _adaptive((2, 3, 19, 6), (2, 7), _MEAN),
    _adaptive((1, 1, 35, 16), (1, 2), _MEAN),
    _adaptive((1, 1, 530, 2), (1, 1), _MEAN),
    *(_case(_image(9, 1, 6, 4), of_row[0], families=SEGMENTED) for of_row in _OF_ROWS),
]


def _bordered(width, channels, window, stride, *mode, padding="same"):
    cval = int("constant" in mode)
    placing = (stride, stride), padding, (1, 1), stride > 1
    window = (window, window) if isinstance(window, int) else window
    return (2, 7, width, channels), Bordered((1, 2), window, *placing, mode, cval)


_CROSS, _RING = numbapool.disk(1), numbapool.disk(3) & ~np.pad(numbapool.disk(1), 2)
_STD, _PEAK = ("std_pool", F32, {}), ("lp_pool", F32, {"p": math.inf})
_VOLUME = (
    (5, 4, 6),
    Bordered(
        (0, 1, 2), (3, 2, 4), (1,) * 3, "same", (1,) * 3, False, ("constant", "wrap", "ignore"), 2
    ),
)
STENCIL_CASES = [
    _case(_bordered(70, 1, 3, 1, "mirror", "reflect"), _MEAN, specialised=True, parts=True),
    _case(_bordered(20, 1, 5, 1, "wrap", "nearest"), _MEAN, specialised=True),
    _case(_bordered(11, 2, 3, 2, "reflect", "wrap"), _INDICES, specialised=True),
    _case(_bordered(9, 1, 4, 1, "nearest", "constant"), _INDICES, specialised=True, parts=True),
    _case(
        _bordered(9, 3, 3, 2, "wrap", "constant", padding=((1, 1),) * 2), _INDICES, specialised=True
    ),
    _case(_bordered(4, 32, 3, 1, "ignore", "nearest"), _HALF_MAX, specialised=True),
    # Small elements that a GPU loads eight at a time.
    _case(
        _bordered(8, 3, 3, 1, "wrap", "mirror"),
        ("min_pool", np.uint8, {}),
        (2, 7, 8, 3),
        specialised=True,
    ),
    _case(_bordered(16, 1, 3, 1, "ignore", "constant"), _HALF_MAX, specialised=True),
    _case(_bordered(16, 1, 3, 1, "constant", "constant"), _HALF_MAX, specialised=True),
    _case(_bordered(9, 2, _CROSS, 1, "constant", "constant"), _STD, families=("walk",)),
    _case(_bordered(3, 1, 2, 1, "constant", "wrap"), _STD),
    _case(
        _bordered(70, 1, _CROSS, 1, "constant", "wrap"),
        ("lp_pool", F32, {"p": 2}),
        specialised=True,
        parts=True,
    ),
    _case(_bordered(16, 1, _CROSS, 1, "mirror", "constant"), _MAX, specialised=True),
    _case(_bordered(9, 1, _RING, 1, "reflect", "ignore"), _MEAN, families=SLABS),
    _case(_bordered(9, 2, _RING, 2, "ignore", "ignore"), _MEAN),
    _case(_bordered(2, 1, 7, 1, "nearest", "mirror"), _INDICES, families=SLABS, wide=True),
    _case(_bordered(9, 1, _CROSS, 1, "wrap", "nearest"), _PEAK, families=SLABS),
    _case(_bordered(9, 1, 5, 1, "wrap", "constant"), _STD, families=SLABS),
    _case(_bordered(21, 3, 5, 1, "mirror", "constant"), _STD, families=("scan",), parts=True),
    _case(_bordered(21, 1, 6, 4, "constant", "reflect"), _MEAN, families=("segmented",)),
    _case(_bordered(9, 3, 5, 3, "wrap", "nearest"), _STD, families=("segmented",), parts=True),
    _case(_VOLUME, ("var_pool", F64, {}), families=("scan",), wide=True),
    _morphology("dilate", _PLANES, F32, weights=F32, mode="reflect", saved=False, iterations=2),
]
_ROLLING = (2, 20, 17), Bordered((1,), (9,), (1,), "causal", (1,), False, ("wrap",))
WHERE_CASES = [
    _case(_image(40, 3, 3, 1), _MEAN, (11, 40, 1), specialised=True),
    _case(_SMALL, _MAX, (2, 1, 8, 2), specialised=True),
    _case(_bordered(6, 1, 3, 2, "constant", "constant"), _MEAN, (6, 1), families=("walk",)),
    _case(_SMALL, ("lp_pool", F32, {"p": 1}), (8, 1)),
    _case(_image(6, 1, 5, 1), _MEAN, (11, 6, 1), families=SLABS),
    _case(_ROLLING, ("std_pool", F64, {"ddof": 1}), (20, 1), families=("scan",)),
    _adaptive((2, 3, 9, 40), (1, 1), _MEAN, (2, 3, 9, 1), wide=True),
    _morphology("white_tophat", _GROUPS, np.int8, weights=np.int8, missing=(9, 3, 1)),
]


_MEDIAN, _LINEAR = ("median_pool", F32, {}), ("quantile_pool", F64, {"q": 0.3, "method": "linear"})
_BYTE_MEDIAN, _MAJORITY = ("median_pool", np.uint8, {}), ("majority_pool", np.uint8, {"ignore": 0})


def _sheet(shape, window, stride, *mode, padding="same"):
    return shape, Bordered(
        (0, 1), window, stride, padding, (1, 1), False, mode, int("constant" in mode)
    )


_FILTER, _BLOCKS = (
    _sheet((5, 9), (3, 3), (1, 1), "wrap", "ignore"),
    _sheet((5, 9), (4, 5), (5, 6), "constant", "ignore"),
)
_ROW = _sheet((1, 70), (1, 5), (1, 1), "ignore", "mirror", padding=((0, 0), (0, 2)))
ORDER_CASES = [
    _case(_FILTER, _MEDIAN, (9,), families=("network",)),
    _case(_sheet((4, 40), (2, 2), (2, 2), "ignore", "ignore"), _MAJORITY, families=("network",)),
    _case(_sheet((4, 40), (2, 2), (1, 1), "ignore", "wrap"), _LINEAR, families=("network",)),
    _case(_FILTER, _LINEAR, families=("ranks",), parts=True, wide=True),
    _case(
        _sheet((5, 9), _CROSS, (1, 1), "ignore", "constant"),
        _MEDIAN,
        "nan",
        families=("ranks", "scatter"),
    ),
    *(
        _case(shape, _MAJORITY, families=("ranks",), parts=parts)
        for shape in (_FILTER, _BLOCKS)
        for parts in (False, True)
    ),
    *(_case(_ROW, one, families=("selection",)) for one in (_BYTE_MEDIAN, _MAJORITY)),
    _case(_ROW, _BYTE_MEDIAN, families=("bitwise", "selection")),
    _case(_BLOCKS, _MAJORITY, families=("selection",), parts=True),
    _case(
        _sheet((7, 7), _RING, (7, 7), "ignore", "ignore"),
        _LINEAR,
        families=("selection",),
        parts=True,
    ),
]


def _lines_case(name, shape, how, dtype=F32, missing=None, specialised=True, **kind):
    """One cell is NaN, which only the weights that are not 0 may spread."""

    def run(backend):
        rng = np.random.default_rng(0)
        x = strategies.values(rng, shape, dtype, "plain")
        x.flat[x.size // 2] = np.nan
        grad = strategies.values(rng, linear_reference.output_shape(shape, how), dtype, "plain")
        more = _missing(rng, x, missing)
        with kernels(specialised=specialised, **kind):
            OPERATIONS[name].check(backend, x, how, grad, **more)

    return run


def _blurring(shape, sigma, *modes, stride=1, **kind):
    axes, cval = tuple(range(1, len(sigma) + 1)), 2 * ("constant" in modes)
    how = linear_reference.Blur(axes, sigma, (stride,) * len(axes), "same", 4, modes, cval)
    return _lines_case("gaussian_blur", shape, how, **kind)


def _correlating(shape, weights, stride=1, dilation=1, **kind):
    weights = np.arange(np.prod(weights), dtype=F32).reshape(weights) % 4 - 1
    placing = (stride,) * 2, "same", (dilation,) * 2, ("constant", "wrap"), 3
    how = linear_reference.Correlation((1, 2), weights, None, *placing)
    return _lines_case("correlate", shape, how, **kind)


LINES_CASES = [
    _lines_case("area_pool", (9, 40), linear_reference.Areas((0, 1), (4, 11)), F64, parts=True),
    _blurring((2, 7, 23, 3), (0.3, 0.5), "reflect", "ignore", stride=2, specialised=False),
    _blurring((2, 3, 270), (0.3, 1.3), "ignore", "wrap", parts=True),
    _blurring((1, 45, 9, 3), (1.3, 0.3), "ignore", "ignore", missing=(45, 1, 1)),
    _blurring((1, 4, 3, 5, 3), (1, 0.3, 0.3), "ignore", "constant", "wrap", parts=True, wide=True),
    _blurring((2, 2, 100), (0.3, 0.5), "reflect", "reflect"),
    _correlating((1, 41, 7), (3, 4)),
    _correlating((2, 9, 7, 5), (2, 3, 5), stride=3, dilation=2),
]


def _measuring(name, shape, spacing, wide=False, **options):
    def run(backend):
        rng = np.random.default_rng(0)
        sites = np.where(rng.random(shape) < 4 / math.prod(shape), rng.integers(1, 9, shape), 0)
        x = sites.astype(np.int16) if name == "expand_labels" else sites == 0
        geometry = {"axes": tuple(range(-len(spacing), 0)), "spacing": spacing}
        with kernels(wide=wide):
            OPERATIONS[name].check(backend, x, geometry, **options)

    return run


def _eroding_by_a_ball(backend):
    x, footprint = np.random.default_rng(0).random((11, 9, 37)) > 0.002, numbapool.ball(2.5)
    with by_distances():
        y = backend.erode(x, footprint, mode="constant")
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, 2), footprint.shape)
    np.testing.assert_array_equal(y, windows[..., footprint].all(-1), strict=True)


_PLAIN_DISTANCES = {"bound": None, "dtype": F32, "squared": False, "return_indices": False}
DISTANCE_CASES = [
    _measuring("distance_transform", (2, 70, 19), (1, 1), **_PLAIN_DISTANCES),
    _measuring(
        "distance_transform",
        (10, 9, 5),
        (math.pi, 1, 2**0.3),
        wide=True,
        **_PLAIN_DISTANCES | {"return_indices": True, "dtype": F16},
    ),
    _measuring("expand_labels", (2, 2300), (1,), distance=1100),
    _eroding_by_a_ball,
]


def _rearranging(shape, dtype, block, padding, skew=0, **kind):
    def run(backend):
        x = strategies.values(np.random.default_rng(0), math.prod(shape) + skew, dtype, "plain")
        how = reference.Batches((1, 2), block, padding)
        with kernels(**kind):
            for name in "space_to_batch", "batch_to_space":
                OPERATIONS[name].check(backend, x[skew:].reshape(shape), how)

    return run


def _unpooling(dtype, labels, band_bytes, wide=False):
    def run(backend):
        rng = np.random.default_rng(0)
        y, grad = (strategies.values(rng, (2, length, 2), dtype, "plain") for length in (300, 200))
        how = reference.Unpooling((1,), rng.integers(-1, 200, y.shape, labels))
        with in_bands(band_bytes, wide):
            OPERATIONS["max_unpool"].check(backend, y, how, grad)

    return run


MOVING_CASES = [
    _rearranging((2, 3, 149, 1), np.uint8, (2, 2), ((1, 0), (5, 2))),
    _rearranging((2, 3, 70, 1), F32, (1, 3), ((0, 0), (1, 1)), parts=True, wide=True),
    _rearranging((2, 3, 5, 3), F16, (2, 2), ((0, 1), (1, 2)), skew=1),
    _rearranging((9, 2, 2, 36), F32, (2, 2), ((0, 0), (0, 0))),
    _unpooling(F32, np.int64, 0),
    _unpooling(F32, np.int64, 600),  # Three bands to a plane, of which the last is shorter.
    _unpooling(F16, np.int16, 0, wide=True),
    _unpooling(F16, np.int16, 6400, wide=True),
    # Indices that count an axis along which nothing is pooled are shifted as they are copied.
    _case(((3, 4, 5), Geometry((0, 1, 2), (2, 1, 2), (2, 1, 1), "valid", (1, 1, 1))), _INDICES),
]


@contextmanager
def recorded(backend):
    """Collect the identity of every kernel that is launched, and on a GPU its source."""
    seen, sources = [], []

    def kernel(source, identity_or_device):
        seen.append(identity_or_device if on_cpu else source.identity)
        sources.append(source)
        return real(source, identity_or_device)

    on_cpu = backend is BACKENDS["cpu"]
    driver = cpu_driver if on_cpu else cuda_driver
    real = driver._kernel
    with mock.patch.object(driver, "_kernel", kernel):
        yield seen, sources
