"""The GPU's packed filters give the bytes that the CPU does."""

from unittest import mock

import numpy as np
import pytest

import numbapool
from numbapool.cuda import packed
from numbapool.cuda.packed.kernel import PackedVariant
from tests.helpers import ptx, variants
from tests.helpers.backends import BACKENDS, kernels

DTYPES = np.uint8, np.int16, np.bool_, np.uint16, np.int8
MODES = "ignore", "reflect", "constant", "wrap", "nearest", "mirror"


def check(seed, most_taps=5):
    """Filter a crop that starts at any byte, with a footprint that may have empty rows."""
    rng = np.random.default_rng(seed)
    dtype, rank, inner = DTYPES[seed % 5], 2 + (seed % 3 == 1), 3 if seed % 4 == 2 else 1
    box = [*rng.integers(1, 4, rank - 2), *rng.integers(1, most_taps // inner + 2, 2)]
    box[-1] = max(box[-1], 2)
    footprint = rng.random(box) < rng.choice([0.4, 0.8, 1])
    footprint.flat[rng.integers(footprint.size)] = True
    lengths = [
        taps + int(rng.integers(more)) for taps, more in zip(box, (2, 7, 26)[-rank:], strict=True)
    ]
    shape = 2, *lengths[:-1], lengths[-1] + 5, inner
    bits = rng.integers(256, size=(*shape[:-1], inner * np.dtype(dtype).itemsize), dtype=np.uint8)
    big = (bits * (rng.random(bits.shape) < (0.9 if seed % 2 else 0.2))).view(dtype)
    skipped = rng.integers(5)
    x = big[..., :: rng.choice([1, -1]), skipped : skipped + lengths[-1], :]
    modes = tuple(rng.choice(MODES, rank).tolist()) if seed % 7 else ("ignore",) * rank
    options = {"axes": range(1, rank + 1), "mode": modes, "cval": 1 if "constant" in modes else 0}
    name, padding = ("max_pool", "min_pool")[seed % 2], rng.choice(["same", "valid", "causal"])
    with (
        kernels("packed", wide=seed % 8 == 5),
        mock.patch.object(packed, "FULL_THREADS", 2 ** (seed % 9)),
    ):
        got = getattr(BACKENDS["cuda"], name)(x, footprint, 1, str(padding), **options)
    with kernels():
        expected = getattr(numbapool, name)(x.copy(), footprint, 1, str(padding), **options)
    assert got.tobytes() == expected.tobytes(), seed


def test_random_filters_agree_on_cuda():
    with variants.recorded(BACKENDS["cuda"]) as (seen, _):
        for seed in range(40):
            check(seed)
    assert sum(isinstance(one, PackedVariant) for one in seen) >= 30


@pytest.mark.slow
def test_the_cuda_kernel_compiles(tmp_path):
    with variants.recorded(BACKENDS["cuda"]) as (_, sources):
        for seed in 1, 2, 5:
            check(seed, 2)
    assert all(isinstance(one.identity, PackedVariant) for one in sources)
    ptx.assert_compiles(sources, tmp_path)


@pytest.mark.slow
def test_cuda_networks_compare_pairs_of_small_integers(tmp_path):
    rng, cuda = np.random.default_rng(0), BACKENDS["cuda"]
    with variants.recorded(cuda) as (seen, sources):
        for dtype, name in (np.int8, "median_pool"), (np.uint16, "majority_pool"):
            limits = np.iinfo(dtype)
            x = rng.choice(rng.integers(limits.min, limits.max, 6, dtype), (4, 21))
            with kernels("network"):
                got = getattr(cuda, name)(x, 3, 1)
            assert (got == getattr(numbapool, name)(x, 3, 1)).all()
    assert {one.lanes % 2 for one in seen} == {0}
    ptx.assert_compiles(sources, tmp_path)
