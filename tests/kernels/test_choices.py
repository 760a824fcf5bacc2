"""The CPU picks the kind of kernel that was measured to be faster, for any size of register."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

from numbapool import (
    avg_pool,
    avg_pool_backward,
    lp_pool_backward,
    max_pool,
    output_shape,
    std_pool,
)
from numbapool._kernels.scan import ScanVariant
from numbapool._kernels.segmented.frame import SegmentVariant
from numbapool._kernels.slabs.frame import SlabVariant
from numbapool.cpu.runtime import driver
from numbapool.cpu.walk import tiling
from tests.helpers.backends import forget_plans

PIXELS, VOLUMES = (8, 56, 56, 64), (8, 32, 32, 32, 1)
ODD_ROWS, ALIGNED_ROWS = (1, 256, 1001, 1), (1, 256, 4096, 1)


def last_kernel(call):
    """Plan a call without compiling or running it, and return its last variant."""
    with mock.patch.object(driver, "launcher") as launcher:
        forget_plans()
        try:
            call()
        finally:
            forget_plans()
    return launcher.call_args.args[1]


@pytest.mark.parametrize(
    ("pool", "dtype", "shape", "geometry", "registers"),
    [
        (max_pool, "f4", PIXELS, (3, 2, 1), ()),
        (max_pool, "f4", PIXELS, (3, 1, 1), (16, 32)),
        (max_pool, "f4", PIXELS, (5, 1, 2), (16, 32, 64)),
        (max_pool, "f4", PIXELS, (3, 1, 2, 2), ()),
        (max_pool, "u1", PIXELS, (3, 1, 1), ()),
        (partial(max_pool, return_indices=True), "f4", PIXELS, (3, 1, 1), ()),
        (max_pool, "f4", (64, 7, 7, 64), (3, 1, 0), ()),
        (avg_pool, "f4", PIXELS, (3, 1, 1), ()),
        (avg_pool, "f4", PIXELS, (7, 1, 3), (16, 32, 64)),
        (avg_pool, "f4", VOLUMES, (3, 1, 1), ()),
        (avg_pool, "f4", VOLUMES, (7, 1, 3), (16, 32, 64)),
        (avg_pool, "f4", VOLUMES, (13, 3, 6), ()),
        (max_pool, "f4", ODD_ROWS, (7, 1, 3), ()),
        (max_pool, "f4", ALIGNED_ROWS, (7, 1, 3), (16, 32)),
        (max_pool, "f4", ALIGNED_ROWS, (5, 1, 2), ()),
        (avg_pool, "f4", ALIGNED_ROWS, (7, 1, 3), ()),
        (avg_pool, "f4", (64, 4001, 1), (9, 1, 4), (16, 32, 64)),
    ],
)
def test_slabs_take_what_a_walk_would_read_too_often(pool, dtype, shape, geometry, registers):
    call = partial(pool, np.zeros(shape, dtype), *geometry, axes=tuple(range(1, len(shape) - 1)))
    for size in 16, 32, 64:
        with mock.patch.object(tiling, "REGISTER_BYTES", size):
            assert isinstance(last_kernel(call), SlabVariant) == (size in registers), size


@pytest.mark.parametrize(
    ("backward", "window", "stride", "segmented"),
    [
        (avg_pool_backward, 24, 8, True),
        (avg_pool_backward, 9, 3, False),
        (avg_pool_backward, (3, 24), (1, 8), False),
        (partial(lp_pool_backward, p=2), 24, 8, False),
        (partial(lp_pool_backward, p=2), 101, 25, True),
    ],
)
def test_segmented_kernels_take_the_gradient_of_a_few_long_windows(
    backward, window, stride, segmented
):
    x = np.zeros((4, 224, 224), np.float32)
    grad = np.zeros(output_shape(x.shape, window, stride, axes=(1, 2)), np.float32)
    call = partial(backward, grad, x, window, stride, axes=(1, 2))
    assert isinstance(last_kernel(call), SegmentVariant) == segmented


@pytest.mark.parametrize(
    ("shape", "padding", "baked"),
    [
        ((2048, 16, 14), 1, True),
        ((1, 4000, 14), 1, False),
        ((2048, 16, 4000), 1, False),
        ((2048, 16, 14), (1, 7), False),
    ],
)
def test_a_row_is_baked_only_where_its_compile_is_short_and_pays(shape, padding, baked):
    placing, how = (3, 1, padding), {"axes": (1, 2)}
    grad = np.zeros(output_shape(shape, *placing, **how), np.float32)
    call = partial(avg_pool_backward, grad, shape, *placing, **how, mode="nearest")
    assert (last_kernel(call).tile.row is not None) == baked


@pytest.mark.parametrize("cval", [0, 1, np.nan])
def test_slabs_take_a_large_box_one_axis_at_a_time_whatever_its_padding_holds(cval):
    x = np.zeros((64, 64, 64), np.float32)
    call = partial(avg_pool, x, 61, 1, 30, layout="DHW", mode="constant", cval=cval)
    assert not last_kernel(call).lifts


@pytest.mark.parametrize(("window", "scanned"), [(9, False), (31, True)])
def test_a_scan_takes_the_variance_of_a_large_cube(window, scanned):
    call = partial(std_pool, np.zeros((64, 64, 64), np.float32), window, 1, layout="DHW")
    assert isinstance(last_kernel(call), ScanVariant) == scanned


@pytest.mark.parametrize(
    ("channels", "window", "scanned"),
    [(1, 3, False), (1, 9, True), (3, 101, True), (64, 101, True), (64, 3, False)],
)
def test_a_scan_takes_the_variance_of_a_large_box(channels, window, scanned):
    call = partial(std_pool, np.zeros((256, 256, channels), np.float32), window, 1, layout="HWC")
    assert isinstance(last_kernel(call), ScanVariant) == scanned


@pytest.mark.parametrize(("channels", "in_one_stage"), [(3, True), (64, False)])
def test_a_scan_does_two_axes_together_only_within_its_memory(channels, in_one_stage):
    call = partial(std_pool, np.zeros((256, 256, channels), np.float32), 101, 1, layout="HWC")
    assert last_kernel(call).lifts == in_one_stage
