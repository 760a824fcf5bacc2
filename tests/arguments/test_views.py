"""A view is read where it is if its rows have no gaps, and always gives the bits of its copy."""

from contextlib import contextmanager
from unittest import mock

import numpy as np
import pytest

import numbapool
from numbapool._engine.call import Call
from tests.helpers.backends import BACKENDS, kernels

#: Each takes cells of the shape (2, 5, 21) from a larger array.
IN_PLACE = {
    "crop": lambda big: big[1:3, 2:7, 3:24],
    "channel": lambda big: big[::3, :5, :21],
    "every other row": lambda big: big[:2, 1:11:2, -21:],
    "upside down": lambda big: big[:1:-1, :-6:-1, 1:22],
    "broadcast planes": lambda big: np.broadcast_to(big[1, :5, :21], (2, 5, 21)),
    "broadcast rows": lambda big: np.broadcast_to(big[:2, 3:4, :21], (2, 5, 21)),
    "overlapping rows": lambda big: np.lib.stride_tricks.sliding_window_view(
        big[:2, 0, :25], 21, 1
    ),
}
COPIED = {
    "every other column": lambda big: big[:2, :5, :42:2],
    "mirrored": lambda big: big[:2, :5, 20::-1],
    "broadcast columns": lambda big: np.broadcast_to(big[:2, :5, :1], (2, 5, 21)),
}
PLANES, SAME = {"axes": (1, 2)}, {"axes": (1, 2), "stride": 1, "padding": "same"}
#: The family to force, and the call.
CALLS = {
    "walk": ("walk", lambda on, x: on.dilate(x, size=3, **PLANES)),
    "border": ("walk", lambda on, x: on.avg_pool(x, 3, **SAME, mode="reflect")),
    "labels": ("walk", lambda on, x: on.max_pool(x, 2, **PLANES, return_indices=True)[1]),
    "channels last": ("walk", lambda on, x: on.sum_pool(x, 2, axes=0)),
    "slabs": ("slabs", lambda on, x: on.erode(x, numbapool.disk(2), **PLANES, mode="wrap")),
    "network": ("network", lambda on, x: on.median_pool(x, 3, **SAME)),
    "ranks": ("ranks", lambda on, x: on.median_pool(x, 3, **SAME)),
    "selection": ("selection", lambda on, x: on.median_pool(x, (2, 9), **PLANES)),
    "blur": ("walk", lambda on, x: on.gaussian_blur(x, 0.7, **PLANES)),
    "top-hat": ("walk", lambda on, x: on.white_tophat(x, size=3, **PLANES)),
    "scan": ("scan", lambda on, x: on.std_pool(x, 3, **SAME)),
}


def view_of(take):
    """Whatever lies between its cells is NaN."""
    big = np.full((4, 12, 45), np.nan, np.float32)
    taken = take(np.arange(big.size).reshape(big.shape))
    big.flat[taken] = np.random.default_rng(0).normal(size=taken.shape)
    return take(big)


@contextmanager
def counting_copies():
    with mock.patch.object(Call, "_copy", autospec=True, side_effect=Call._copy) as copies:
        yield copies


@pytest.mark.parametrize("name", CALLS)
def test_a_view_gives_the_bits_of_its_copy(backend, name):
    family, call = CALLS[name]
    on_gpu = backend is BACKENDS["cuda"]
    copied_anyway = name in ("top-hat", "scan") or (on_gpu and name == "slabs")
    with kernels(family):
        for kind, take in (IN_PLACE | COPIED).items():
            x = view_of(take)
            with counting_copies() as copies:
                result = call(backend, x)
            assert result.tobytes() == call(backend, x.copy()).tobytes(), kind
            # Along the first axis, a whole plane counts as part of a row.
            in_place = kind in IN_PLACE and not copied_anyway and name != "channels last"
            assert copies.call_count == (not in_place), kind


@pytest.mark.parametrize("channels", [3, 32])
def test_a_crop_with_channels_last_is_read_in_place(backend, channels):
    big = np.random.default_rng(0).random((3, 9, 11, channels), np.float32)
    calls = [
        (big[1:, 7:1:-2, 2:8], lambda x: backend.max_pool(x, 2, layout="NHWC")),
        (big[1:, 7:1:-2, 2:8], lambda x: backend.gaussian_blur(x, 0.5, layout="NHWC")),
        (big[::-1, 2, 1:8], lambda x: backend.avg_pool(x, 3, 1, axes=1)),
        (big[::-1, 2, 1:8], lambda x: backend.gaussian_blur(x, 0.5, axes=1)),
    ]
    with kernels("walk"):
        for x, call in calls:
            with counting_copies() as copies:
                result = call(x)
            assert not copies.called
            assert result.tobytes() == call(x.copy()).tobytes()


def test_a_replay_finds_another_view():
    big = np.random.default_rng(0).random((40, 50), np.float32)
    first, *later = (big[top:3:-1][:9, top : top + 20] for top in range(20, 25))
    numbapool.dilate(first, size=3)
    with mock.patch.object(Call, "run") as run:
        results = [numbapool.dilate(x, size=3) for x in later]
    assert not run.called
    for x, result in zip(later, results, strict=True):
        assert (result == numbapool.dilate(x.copy(), size=3)).all()


def test_huge_cells_beside_a_crop_do_not_count_as_an_overflow():
    big = np.full((9, 40), np.finfo(np.float32).min)
    big[2:-2, 3:-3] = 1
    with kernels("walk"), mock.patch.object(Call, "pairwise") as rescue:
        assert (numbapool.avg_pool(big[2:-2, 3:-3], 3, 1, "same") == 1).all()
    assert not rescue.called


def test_out_may_be_the_view_itself():
    big = np.random.default_rng(0).random((40, 50), np.float32)
    x, expected = big[2:-2, 2:-2], big.copy()
    expected[2:-2, 2:-2] = numbapool.dilate(x.copy(), size=3)
    numbapool.dilate(x, size=3, out=x)
    assert (big == expected).all()
