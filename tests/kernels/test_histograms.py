"""The CPU's histograms give the quantiles that sorting each window does."""

import numpy as np
import pytest

from numbapool.cpu.neighbourhoods.histograms import HistogramsVariant
from tests.helpers import variants
from tests.helpers.backends import BACKENDS, kernels

MODES = "ignore", "reflect", "constant", "wrap", "nearest", "mirror"


@pytest.mark.parametrize(
    ("dtype", "method", "masked"),
    [
        (np.uint8, "lower", False),
        pytest.param(np.int8, "linear", True, marks=pytest.mark.slow),
        pytest.param(np.bool_, "nearest", True, marks=pytest.mark.stress),
    ],
)
def test_random_boxes_give_what_selection_does(dtype, method, masked):
    cpu, rng = BACKENDS["cpu"], np.random.default_rng(0)
    for turn in range(60):
        rank = 1 + turn % 3
        shape = 2, *rng.integers(1, (4, 20, 40)[-rank:]), rng.choice([1, 1, 3])
        values = rng.integers(rng.choice([2, 40, 256]), size=shape) + rng.integers(256)
        x, modes = values.astype(np.uint8).view(dtype), tuple(rng.choice(MODES, rank).tolist())
        window, dilation = (rng.integers(1, most, rank).tolist() for most in (9, 3))
        options = {"q": rng.choice([0, 0.3, 0.5, 1]), "method": method, "axes": range(1, rank + 1)}
        options |= {"mode": modes, "cval": int("constant" in modes)}
        options |= {"where": rng.random(shape) < 0.5, "min_count": 1 + turn % 2} if masked else {}
        placing = [*window[:-1], window[-1] + 1], 1, ("same", "causal")[turn % 2], dilation
        with kernels("histograms", parts=turn % 4 > 1), variants.recorded(cpu) as (seen, _):
            got = cpu.quantile_pool(x, *placing, **options)
        assert HistogramsVariant in map(type, seen)
        with kernels("selection", specialised=False):
            assert got.tobytes() == cpu.quantile_pool(x, *placing, **options).tobytes(), turn


def test_a_window_may_have_as_many_cells_as_a_count_holds():
    x = np.random.default_rng(0).integers(256, size=(256, 258), dtype=np.uint8)
    for window, counts in ((255, 257), True), ((256, 256), False):
        with kernels("histograms"), variants.recorded(BACKENDS["cpu"]) as (seen, _):
            got = BACKENDS["cpu"].quantile_pool(x, window, 1, q=0.99, method="lower")
        assert (HistogramsVariant in map(type, seen)) == counts
        windows = np.lib.stride_tricks.sliding_window_view(x, window)
        assert (got == np.quantile(windows, 0.99, (2, 3), method="lower")).all()
