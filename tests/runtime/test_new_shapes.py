"""A loop over small arrays of ever new shapes shares its kernels, and searches for no plans."""

from unittest import mock

import numpy as np
import pytest

import numbapool
from numbapool import ndimage
from numbapool._kernels.slabs import drafts, tiling
from numbapool.cpu.runtime import driver
from tests.helpers.backends import forget_plans

IMAGE = np.zeros((101, 101), np.float32)
CROPS = [IMAGE[:rows, :columns] for rows in (30, 100) for columns in range(20, 101, 7)]


def launches(call, arrays):
    """Plan calls without compiling or running them, and list what `driver.launcher` was given."""
    with mock.patch.object(driver, "launcher") as launcher:
        forget_plans()
        try:
            for x in arrays:
                call(x)
        finally:
            forget_plans()
    return [one.args for one in launcher.call_args_list]


@pytest.mark.parametrize(
    "call",
    [
        lambda x: ndimage.uniform_filter(x, 3),
        lambda x: ndimage.uniform_filter(x, 9),
        lambda x: ndimage.maximum_filter(x, 3),
        lambda x: ndimage.median_filter(x, 3),
        lambda x: ndimage.gaussian_filter(x, 2),
        lambda x: ndimage.binary_erosion(x > 0),
        lambda x: numbapool.max_pool(x, 4, 2, 1),
    ],
)
def test_crops_share_one_kernel(call):
    assert len({variant for _, variant, *_ in launches(call, CROPS)}) == 1


def test_many_short_rows_get_a_tile_that_fits_them():
    ((_, variant, *_),) = launches(ndimage.uniform_filter, [np.zeros((900, 7), np.float32)])
    assert variant.tile.whole


@pytest.mark.parametrize(("side", "searched"), [(60, False), (1000, True)])
def test_slabs_search_for_tiles_and_launches_only_on_a_large_array(side, searched):
    with (
        mock.patch.object(tiling, "_lengths", wraps=tiling._lengths) as lengths,
        mock.patch.object(drafts, "_draft", wraps=drafts._draft) as draft,
    ):
        launches(lambda x: ndimage.maximum_filter(x, 9), [np.zeros((side, side), np.float32)])
    assert lengths.called == (draft.call_count > 1) == searched
