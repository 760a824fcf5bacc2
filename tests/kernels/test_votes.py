"""The CPU's ranks count the votes of a tile with few values, and sort the others."""

from contextlib import contextmanager
from functools import partial
from unittest import mock

import numpy as np
import pytest

from numbapool.cpu.neighbourhoods import ranks, votes
from tests.helpers.backends import BACKENDS, kernels
from tests.helpers.windows import random_windows

cpu = BACKENDS["cpu"]


@contextmanager
def counting(most_values, lengths=None):
    """Count up to so many values, whatever that costs, in tiles of up to some lengths."""
    lay_out = votes.lay_out

    def laid_out(*arguments):
        layout, table = lay_out(*arguments)
        return layout._replace(most_values=most_values), table

    def cut(own):
        pairs = zip(own.frame.lines, lengths, strict=True)
        return tuple(ranks.Cut.of(line, min(length, line.windows)) for line, length in pairs)

    with (
        kernels("ranks"),
        mock.patch.object(votes, "lay_out", side_effect=laid_out) as used,
        mock.patch.object(ranks, "_cuts", cut if lengths else ranks._cuts),
    ):
        yield
    assert used.called


def _labels(rng, shape, dtype):
    """Return up to 8 values, which include the ends of the dtype's range, or NaN and both zeros."""
    if np.dtype(dtype).kind == "f":
        values = [np.nan, -0.0, 0, 1, -np.inf, np.inf, -2, 3]
    else:
        limits = np.iinfo(dtype)
        values = [limits.max, limits.min, 0, 1, limits.max - 1, limits.max // 2, 2, 3]
    shares = rng.random(8) ** 4 * [0.1, *[1] * 7]
    return rng.choice(np.array(values, dtype), shape, p=shares / shares.sum())


@pytest.mark.parametrize(
    ("dtype", "gaps", "ignores"),
    [
        (np.float32, "where", True),
        pytest.param(np.uint8, None, False, marks=pytest.mark.slow),
        pytest.param(np.int64, "where", True, marks=pytest.mark.stress),
        pytest.param(np.float16, "omit", False, marks=pytest.mark.stress),
    ],
)
def test_random_windows_give_what_selection_does(dtype, gaps, ignores):
    rng = np.random.default_rng(0)
    cells = partial(_labels, rng, dtype=dtype)
    for turn in range(60):
        x, placing, options = random_windows(rng, turn, cells, [1, 1, 1, 2, 3])
        options |= {"ignore": turn % 2} if ignores else {}
        options |= {"nan_policy": "omit"} if gaps == "omit" else {}
        if gaps == "where":
            options |= {
                "where": rng.random(x.shape) < rng.choice([0.1, 0.9]),
                "min_count": 1 + turn % 5,
            }
        with counting((8, 8, 4)[turn // 3 % 3], rng.integers(1, (5, 9, 50)).tolist()):
            got = cpu.majority_pool(x, *placing, **options)
        with kernels("selection", specialised=False):
            assert got.tobytes() == cpu.majority_pool(x, *placing, **options).tobytes(), turn


@pytest.mark.slow
@pytest.mark.parametrize("values", [255, 256])
def test_a_tile_may_have_as_many_values_as_a_byte_numbers(values):
    x = np.repeat(np.random.default_rng(0).permutation(values), 2).astype(np.uint8)
    with counting(255, (1, 1, len(x))):
        got = cpu.majority_pool(x, 3, 1)
    assert (got == x[1:-1]).all()


@pytest.mark.slow
@pytest.mark.parametrize("window", [(255, 257), (256, 256)])
def test_neither_votes_nor_counts_overflow(window):
    x = np.full((257, 260), 7, np.uint8)
    x[-1, -1] = 3
    with counting(2):
        assert (cpu.majority_pool(x, window, 1) == 7).all()
