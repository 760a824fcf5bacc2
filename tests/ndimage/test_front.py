"""Many steps of binary morphology, which follow the cells that change."""

from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from numbapool import ndimage
from numbapool.cpu import front
from numbapool.ndimage import _binary, _front
from tests.helpers.processes import run_python

scipy = pytest.importorskip("scipy.ndimage")


def check_random_calls(count):
    rng = np.random.default_rng(0)
    for _ in range(count):
        shape = rng.integers(1, [60, 25, 8][rank := rng.integers(3)], rank + 1)
        axes = tuple(np.flatnonzero(rng.random(len(shape)) < 0.8).tolist()) or (0,)
        structure = rng.random(rng.integers(1, 5, len(axes))) < 0.6
        centre = [int(rng.integers(length)) for length in structure.shape]
        structure[tuple(centre)] = settles = rng.random() < 0.8
        grows = rng.random() < 0.5
        x = np.asarray((rng.random(shape) < 0.03) == grows, order=rng.choice(["C", "F"]))
        how = {
            "structure": structure,
            "iterations": int(rng.choice([9, 10, 17, 23, 0 if settles else 18])),
            "mask": rng.random(shape) < 0.85 if rng.random() < 0.7 else None,
            "border_value": int((rng.random() < 0.2) == grows),
            "origin": [at - n // 2 for at, n in zip(centre, structure.shape, strict=True)],
            "axes": axes,
        }
        name, given = "binary_dilation" if grows else "binary_erosion", x.copy()
        # Fronts outgrow their room, and launches end early.
        with (
            mock.patch.object(_front, "VISITS_PER_PASS", int(rng.choice([0, 30, 2**14]))),
            mock.patch.object(front, "LAUNCH_VISITS", int(rng.choice([1, 2**25]))),
        ):
            y = getattr(ndimage, name)(x, **how)
        assert_array_equal(y, getattr(scipy, name)(x, brute_force=True, **how), strict=True)
        assert_array_equal(x, given)


def test_random_calls_give_scipys_results():
    code = "from tests.ndimage.test_front import check_random_calls as f; f(150)"
    run_python(code, NUMBA_DISABLE_JIT=1)


@pytest.mark.parametrize("library", ["numpy", "torch"])
@pytest.mark.parametrize("iterations", [0, 300])
def test_a_long_path_takes_one_pass(library, iterations):
    put = pytest.importorskip(library).asarray
    seed, path = np.zeros((2, 41, 40), bool)
    seed[0, 0] = path[::2] = path[1::4, -1] = path[3::4, 0] = True
    with mock.patch.object(_binary, "dilate", wraps=_binary.dilate) as passes:
        y = ndimage.binary_dilation(put(seed), iterations=iterations, mask=put(path))
    assert type(y) is type(put(seed))
    assert_array_equal(y, scipy.binary_dilation(seed, iterations=iterations, mask=path))
    assert passes.call_count == 1


def test_a_front_that_grows_long_is_left_to_passes():
    seed, box = np.zeros((100, 100), bool), np.ones((5, 5), bool)
    seed[50, 50] = True
    with mock.patch.object(_binary, "dilate", wraps=_binary.dilate) as passes:
        assert ndimage.binary_dilation(seed, box, 0, mask=~seed).all()
    assert 1 < passes.call_count < 25


def test_passes_take_the_steps_that_a_long_front_leaves():
    seed, box = np.zeros((201, 201), bool), np.ones((5, 5), bool)
    seed[100, 100] = True
    assert ndimage.binary_dilation(seed, box, 45, mask=~seed).sum() == (4 * 45 + 1) ** 2
