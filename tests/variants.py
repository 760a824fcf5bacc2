"""Calls that between them reach every kind of kernel, and a way to see which ones they reach."""

import math
from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np

from numbapool import _variant
from numbapool.cpu import launch as cpu_launch
from numbapool.cuda import launch as cuda_launch
from tests import checks, reference, strategies
from tests.backends import kernels
from tests.reference import Geometry

F32, F64, F16, BF16 = strategies.FLOATS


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
]


def _case(shape, operation, **kind):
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
        with kernels(**kind):
            check(backend, x, geometry, grad)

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
    *(_case(SHAPES[-1], operation) for operation in OPERATIONS),
    *(_case(SHAPES[at], OPERATIONS[3 + at], specialised=at % 2 == 0, wide=True) for at in range(4)),
]


@contextmanager
def recorded():
    """Collect the variant of every kernel that is launched."""
    seen = []

    def record(task, tile):
        seen.append(_variant.variant_of(task, tile))
        return seen[-1]

    with (
        mock.patch.object(cpu_launch, "variant_of", record),
        mock.patch.object(cuda_launch, "variant_of", record),
    ):
        yield seen
