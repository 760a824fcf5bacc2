"""Small cases for corners of kernels that random ones seldom reach. Planted faults showed them."""

import math
from unittest import mock

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_array_equal

from numbapool._kernels.neighbourhoods import selection
from numbapool.cuda.neighbourhoods import selection as cuda_selection
from numbapool.cuda.runtime import memory
from tests.helpers.backends import BACKENDS, kernels
from tests.helpers.views import families_used

BYTES = np.random.default_rng(0).integers(256, size=(3, 4, 5, 45), dtype=np.uint8)


def test_a_search_reads_all_of_its_chunks_in_each_round(backend):
    x = BYTES.ravel()[: 2 * 151].reshape(2, 151)
    with (
        kernels("selection", parts=True),
        mock.patch.object(selection, "count_parts", return_value=1),
        mock.patch.object(cuda_selection, "_team", return_value=2),
    ):
        assert_array_equal(backend.median_pool(x, 151, axes=1)[:, 0], np.median(x, 1))


@pytest.mark.parametrize("dtype", ["uint8", "int8", "bool", "float16"])
def test_the_max_and_the_min_that_share_a_kernel_in_slabs(backend, dtype):
    """Cells have either top bit, and any byte but 0 is a true bool."""
    raw = BYTES[0, 0, 0] * (BYTES[0, 0, 1] > 99)
    x = raw.view(np.int8).astype(dtype) if dtype == "float16" else raw.view(dtype)
    cells = raw > 0 if dtype == "bool" else x
    with kernels("slabs"):
        for pool, pick in (backend.max_pool, np.maximum), (backend.min_pool, np.minimum):
            assert pool(x, 2, 1).tobytes() == pick(cells[1:], cells[:-1]).tobytes()


def test_a_view_with_a_gap_between_two_axes_of_planes(backend):
    x = BYTES[:2, :3, :2, :8]
    with kernels("walk"):
        assert_array_equal(
            backend.max_pool(x, 2, axes=(2, 3)), backend.max_pool(x.copy(), 2, axes=(2, 3))
        )


def test_a_crop_whose_first_row_alone_is_aligned_on_cuda():
    """A GPU refuses an access that is not aligned. Here the simulator does too."""

    def checked(array, start, channels, real=memory._simulated_slice):
        cells = real(array, start, channels)
        assert cells.ctypes.data % math.gcd(cells.nbytes, memory.WIDEST_ACCESS) == 0
        return cells

    raw = np.zeros(5 * 45 + 16, np.uint8)
    x = raw[-raw.ctypes.data % 16 :][: 5 * 45].reshape(5, 45)[:, :32]
    x[...] = BYTES[0, 0, :, :32]
    with (
        kernels("walk"),
        families_used() as used,
        mock.patch.object(memory, "_simulated_slice", checked),
    ):
        y = BACKENDS["cuda"].max_pool(x, 2, 1, "same")
    assert_array_equal(y[:-1, :-1], sliding_window_view(x, (2, 2)).max((2, 3)))
    assert used["walk in place"]
