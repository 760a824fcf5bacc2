"""Calls that between them reach every kind of kernel, and a way to see which ones they reach."""

import math
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

from numbapool.cpu.runtime import driver as cpu_driver
from numbapool.cuda.runtime import driver as cuda_driver
from tests.helpers import checks, reference, strategies
from tests.helpers.backends import BACKENDS, in_bands, kernels
from tests.helpers.morphology_reference import Element
from tests.helpers.reference import Geometry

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
#: One for each formula and each conversion, with the dtype of its input.
OPERATIONS = [
    *[(one, partial(checks.check_extreme, largest=True, saved=None)) for one in (F32, F16)],
    (BF16, partial(checks.check_extreme, largest=False, saved=None)),
    (F64, partial(checks.check_extreme, largest=False, saved="indices")),
    (np.uint8, partial(checks.check_extreme, largest=True, saved="offsets")),
    (F32, partial(checks.check_total, mean=True)),
    (F16, partial(checks.check_total, mean=True, dtype=np.int16, divisor=0.1)),
    (np.uint8, partial(checks.check_total, mean=True, dtype=np.uint8, count_include_pad=True)),
    (np.int64, partial(checks.check_total, mean=True, dtype=np.int64)),
    (bool, partial(checks.check_total, mean=False)),
    *[(F32, partial(checks.check_norm, p=p)) for p in (1, 2, 3)],
    (F64, partial(checks.check_norm, p=0.5)),
    (F16, partial(checks.check_norm, p=2)),
    (np.int8, partial(checks.check_norm, p=math.inf)),
    (F32, partial(checks.check_norm, p=20)),
]


def _holes(rng, x, missing):
    """Return the keywords for a check, after putting any NaN into `x`."""
    if missing is None:
        return {}
    chosen = rng.random(x.shape) < 0.6
    if missing == "mask":
        return {"holes": reference.Holes(mask=chosen)}
    x[chosen] = np.nan
    return {"holes": reference.Holes(omit=True)}


def _case(shape, operation, missing=None, families=("walk",), specialised=None, **kind):
    """`missing` is "nan" or "mask"."""

    def run(backend):
        (lengths, geometry), (dtype, check) = shape, operation
        rng = np.random.default_rng(0)
        x = strategies.values(rng, lengths, dtype, "plain")
        grad = strategies.values(
            rng,
            reference.output_shape(lengths, geometry),
            dtype if dtype in strategies.FLOATS else F32,
            "plain",
        )
        holes = _holes(rng, x, missing)
        with kernels(*families, specialised=specialised or families != ("walk",), **kind):
            check(backend, x, geometry, grad, **holes)

    return run


CASES = [
    *(
        _case(shape, operation, specialised=True)
        for shape in SHAPES
        for operation in (OPERATIONS[0], OPERATIONS[5])
    ),
    *(
        _case(SHAPES[at % 3], operation, specialised=True)
        for at, operation in enumerate(OPERATIONS)
    ),
    _case(SHAPES[2], OPERATIONS[1], specialised=True),
    # A GPU turns a lone pooled axis upright.
    _case(((2, 9, 17), Geometry((1,), (3,), (2,), "same", (1,))), OPERATIONS[3], specialised=True),
    # Small elements, in rows that a GPU loads eight or four at a time.
    _case(_image(16, 1, 3, 1), OPERATIONS[1], specialised=True),
    _case(_image(4, 3, 2, 1), OPERATIONS[2], specialised=True),
    *(_case(SHAPES[-1], operation) for operation in OPERATIONS),
    *(_case(SHAPES[at], OPERATIONS[3 + at], specialised=at % 2 == 0, wide=True) for at in range(4)),
]


def _morphology(
    shape,
    dtype,
    check,
    *options,
    weights=None,
    mode="ignore",
    skew=0,
    missing=None,
    size=(10, 3),
    **kind,
):
    """A hollow element on axes 1 and 2. `skew` moves the array off its alignment."""

    def run(backend):
        rng, footprint = np.random.default_rng(0), np.arange(math.prod(size)).reshape(size) % 7 > 0
        x = strategies.values(rng, math.prod(shape) + skew, dtype, "plain")[skew:].reshape(shape)
        taps = weights and strategies.values(rng, (*size, shape[3]), weights, "plain")
        element = Element((1, 2), size, (1, 1), footprint, taps, mode, 1)
        grad = [strategies.values(rng, shape, F32, "plain")] * (
            check is checks.check_morphology_gradients
        )
        holes = _holes(rng, x, missing)
        with kernels(**kind):
            check(backend, x, element, *grad, *options, **holes)

    return run


_FLAT, _GRADIENTS = checks.check_morphology, checks.check_morphology_gradients
_PLANES, _GROUPS = (2, 11, 5, 1), (1, 9, 3, 4)
SLAB_CASES = [
    *(
        _case(_image(12, 1, 5, 1), OPERATIONS[at], families=SLABS, one_by_one=True)
        for at in (0, 3, 5, 8)
    ),
    _case(_image(6, 2, 5, 2), OPERATIONS[12], families=SLABS, wide=True),
    _case(_image(5, 2, 4, 3, dilation=2), OPERATIONS[4], families=SLABS, wide=True),
    _morphology((4, 11, 5, 1), F16, _FLAT, True, mode="reflect", plan=3),
    _morphology(_GROUPS, np.uint8, _FLAT, False, skew=1, plan=1),
    _morphology(_GROUPS, F16, _FLAT, True, weights=F64, mode="wrap", wide=True),
    _morphology(_GROUPS, np.int8, checks.check_compound, "white_tophat", weights=np.int64),
    _morphology(
        _PLANES, np.uint8, checks.check_compound, "black_tophat", weights=BF16, mode="constant"
    ),
    _morphology(_GROUPS, F32, _GRADIENTS, True, True, weights=F32),
    _morphology(_PLANES, np.int64, _GRADIENTS, False, False, weights=np.uint64, wide=True),
]


FOOTPRINT_CASES = [
    _morphology(shape, dtype, _FLAT, True, size=(3, 3), specialised=True)
    for shape, dtype in [((2, 5, 16, 1), np.uint8), (_PLANES, F32), ((1, 3, 3, 32), F16)]
]


def _adaptive(shape, *sizes):
    return shape, reference.Adaptive((1, 2), sizes)


_MEAN, _INDICES = OPERATIONS[5], (F64, partial(checks.check_extreme, largest=True, saved="indices"))
_SMALL = _image(8, 2, 3, 2, ((3, 0), (1, 1)))
MISSING_CASES = [
    _case(_SMALL, OPERATIONS[0], "nan", specialised=True),
    _case(_SMALL, OPERATIONS[1], "nan", specialised=True),
    _case(
        _SMALL, (F32, partial(checks.check_total, mean=True, min_count=2)), "nan", specialised=True
    ),
    _case(_image(6, 1, 5, 1), _MEAN, "nan", families=SLABS),
    _morphology(_PLANES, BF16, _FLAT, False, missing="nan"),
    _morphology(_PLANES, F32, _GRADIENTS, True, True, weights=F32, missing="nan"),
]
#: These run only on the host.
MASKED_CASES = [
    _case(_SMALL, OPERATIONS[4], "mask", specialised=True),
    _case(_SMALL, (np.int64, partial(checks.check_total, mean=True, min_count=2)), "mask"),
    _case(_image(6, 1, 5, 1), OPERATIONS[4], "mask", families=SLABS),
    _case(_adaptive((1, 9, 11, 1), 2, 3), _INDICES, "mask", parts=True),
    _morphology(_PLANES, np.int8, _FLAT, True, weights=np.int8, missing="mask"),
    _morphology(_PLANES, np.int8, _FLAT, False, mode="mirror", missing="mask"),
]
SEGMENTED_CASES = [
    _case(_adaptive((8, 9, 11, 1), 2, 3), _MEAN, families=SEGMENTED),
    _case(_adaptive((8, 7, 7, 1), 1, 1), _MEAN, families=SEGMENTED),
    _case(_adaptive((1, 5, 3, 35), 2, 4), OPERATIONS[1], families=SEGMENTED),
    _case(_adaptive((2, 9, 40, 1), 2, 1), _INDICES, families=SEGMENTED, parts=True, wide=True),
    _case(_adaptive((33, 2, 3, 3), 1, 2), OPERATIONS[8], families=SEGMENTED),
    _case(_adaptive((1, 3, 75, 3), 2, 2), _INDICES, families=SEGMENTED),
    _case(_adaptive((2, 3, 19, 6), 2, 7), _MEAN, families=SEGMENTED),
    _case(_adaptive((1, 1, 35, 16), 1, 2), _MEAN, families=SEGMENTED),
    _case(_adaptive((1, 1, 530, 2), 1, 1), _MEAN, families=SEGMENTED),
    _case(_image(9, 1, 6, 4), OPERATIONS[11], families=SEGMENTED),
]


def _rearranging(shape, dtype, block, padding, skew=0, **kind):
    def run(backend):
        x = strategies.values(np.random.default_rng(0), math.prod(shape) + skew, dtype, "plain")
        with kernels(**kind):
            checks.check_batches(backend, x[skew:].reshape(shape), (1, 2), block, padding)

    return run


def _unpooling(dtype, labels, band_bytes, wide=False):
    def run(backend):
        rng = np.random.default_rng(0)
        y, grad = (strategies.values(rng, (2, length, 2), dtype, "plain") for length in (300, 200))
        with in_bands(band_bytes, wide):
            checks.check_unpooling(backend, y, rng.integers(-1, 200, y.shape, labels), grad, (1,))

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
