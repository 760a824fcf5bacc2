"""The CPU's bitwise search gives the quantiles that a bisection of each window does."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from numbapool.cpu.neighbourhoods.bitwise import BitwiseVariant
from tests.helpers import variants
from tests.helpers.backends import BACKENDS, kernels
from tests.helpers.windows import random_windows

cpu = BACKENDS["cpu"]


@contextmanager
def bit_by_bit():
    with kernels("bitwise"), variants.recorded(cpu) as (seen, _):
        yield
    assert BitwiseVariant in map(type, seen)


def _cells(rng, shape, dtype):
    """Return a run of bit patterns of any length. It may pass the ends of the range, and NaN."""
    bits = np.dtype(f"u{np.dtype(dtype).itemsize}")
    start = rng.choice([-3, 2 ** (8 * bits.itemsize - 1) - 3, 0x7BF0, rng.integers(2**16)])
    return (start + rng.integers(1 << rng.integers(17), size=shape)).astype(bits).view(dtype)


@pytest.mark.parametrize(
    ("dtype", "method", "gaps"),
    [
        (np.uint16, "linear", "where"),
        pytest.param(np.float16, "lower", None, marks=pytest.mark.slow),
        pytest.param(np.float16, "midpoint", "omit", marks=pytest.mark.stress),
        pytest.param(np.int16, "higher", None, marks=pytest.mark.stress),
        pytest.param(np.int8, "linear", "where", marks=pytest.mark.stress),
        pytest.param(np.bool_, "nearest", "where", marks=pytest.mark.stress),
    ],
)
def test_random_windows_give_what_a_bisection_does(dtype, method, gaps):
    rng = np.random.default_rng(0)
    cells = partial(_cells, rng, dtype=dtype)
    for turn in range(60):
        x, placing, options = random_windows(rng, turn, cells, [1, 1, 1, 2])
        options |= {"q": rng.choice([0, 0.3, 0.5, 1]), "method": method}
        options |= {"nan_policy": "omit"} if gaps == "omit" else {}
        if gaps == "where":
            options |= {"where": rng.random(x.shape) < rng.choice([0.1, 0.9]), "min_count": 2}
        with bit_by_bit():
            got = cpu.quantile_pool(x, *placing, **options)
        with kernels("selection", specialised=False):
            assert got.tobytes() == cpu.quantile_pool(x, *placing, **options).tobytes(), turn


@pytest.mark.parametrize("taps", [255, 1016, 1024, 3000])
def test_sums_of_a_byte_do_not_overflow(taps):
    x = np.random.default_rng(0).integers(100, size=(taps, 40), dtype=np.uint8)
    x[0] = 200
    with bit_by_bit():
        assert (cpu.quantile_pool(x, (taps, 1), q=1, method="lower") == 200).all()
        got = cpu.quantile_pool(x, (taps, 1), q=0.99, method="lower")
    assert (got == np.quantile(x, 0.99, 0, method="lower")).all()
