"""Small views whose rows, layers or planes lie so far apart that positions overflow 32 bits.

The pages between them are never touched, and so cost the host no memory. A GPU needs 17 GB.
"""

import itertools
import mmap

import numpy as np
import pytest
from numpy.lib.array_utils import byte_bounds

import numbapool
from tests.conftest import SIMULATED
from tests.helpers.backends import BACKENDS, kernels
from tests.helpers.views import families_used

stress = pytest.mark.stress

_NO_RESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
#: A shape and the axes to pool. The first axis is spread out.
SPREADS = {
    "rows": ((3, 40), (0, 1)),
    "planes": ((3, 3, 24), (1, 2)),
    "layers": ((3, 2, 20), (0, 1, 2)),
    "rows of channels": ((3, 6, 3), (0, 1)),
    "rows on their own": ((3, 40), (1,)),
    "positions of one axis": ((3, 32), (0,)),
}
SAME = {"stride": 1, "padding": "same", "mode": "reflect"}
#: For each family that reads views: a dtype and a call.
CALLS = {
    "walk": ("float16", lambda x, axes: numbapool.max_pool(x, 2, axes=axes, **SAME)),
    "packed": ("uint8", lambda x, axes: numbapool.min_pool(x, 2, axes=axes, **SAME)),
    "slabs": ("uint8", lambda x, axes: numbapool.max_pool(x, 2, axes=axes, **SAME)),
    "network": ("uint8", lambda x, axes: numbapool.median_pool(x, 2, axes=axes, **SAME)),
    "ranks": ("uint8", lambda x, axes: numbapool.median_pool(x, 2, axes=axes, **SAME)),
    "selection": ("uint8", lambda x, axes: numbapool.median_pool(x, 2, 2, axes=axes)),
    "lines": ("float16", lambda x, axes: numbapool.gaussian_blur(x, 0.4, axes=axes)),
}


def spread_out(cells, pitch):
    """Return the cells with `pitch` elements from one entry of their first axis to the next."""
    stride = pitch * cells.itemsize
    span = abs(stride) * (len(cells) - 1)
    memory = mmap.mmap(-1, span + cells[0].nbytes, mmap.MAP_PRIVATE | _NO_RESERVE)
    strides = stride, *cells.strides[1:]
    view = np.ndarray(cells.shape, cells.dtype, memory, span * (pitch < 0), strides)
    view[...] = cells
    return view


class OnGpu:
    """The same view of memory on a GPU, where all else is 0."""

    def __init__(self, view):
        torch = pytest.importorskip("torch")
        low, high = byte_bounds(view)
        torch.cuda.empty_cache()
        self._memory = torch.zeros(high - low, dtype=torch.uint8, device="cuda")
        for part in view:
            start = part.ctypes.data - low
            self._memory[start : start + part.nbytes] = torch.tensor(part.ravel().view(np.uint8))
        torch.cuda.synchronize()
        data = self._memory.data_ptr() + view.ctypes.data - low, False
        self.__cuda_array_interface__ = view.__array_interface__ | {"data": data, "stream": 1}


def is_copied(place, family, spread):
    """Tell whether it is a copy whose positions are tested. A lone axis is a row, with gaps."""
    on_gpu = family == "slabs" or (family, spread) == ("lines", "layers")
    return spread == "positions of one axis" or (place == "cuda" and on_gpu)


def check(place, family, spread, pitches):
    """Compare with a dense copy, and make sure that the family did the work."""
    (dtype, call), (shape, axes), backend = CALLS[family], SPREADS[spread], BACKENDS[place]
    cells = np.random.default_rng(0).integers(1, 200, shape).astype(dtype)
    put = backend.put if place == "cpu" or SIMULATED else OnGpu
    with kernels(*[family] * (family != "lines"), specialised=True):
        expected = backend.get(call(backend.put(cells), axes))
        for pitch in pitches:
            with families_used() as used:
                result = backend.get(call(put(spread_out(cells, pitch)), axes))
            assert result.tobytes() == expected.tobytes(), pitch
            assert used[family if is_copied(place, family, spread) else f"{family} in place"]


@stress
@pytest.mark.parametrize(
    ("place", "family", "spread"),
    [
        (place, family, spread)
        for place, family, spread in itertools.product(BACKENDS, CALLS, SPREADS)
        # Only a GPU packs, and not 32 channels.
        if family != "packed" or (place == "cuda" and spread != "positions of one axis")
    ],
)
def test_a_far_view_gives_the_bits_of_its_copy(place, family, spread):
    """With the first pitch, only the last entry is beyond 2³¹. Some are odd, to be unaligned."""
    check(place, family, spread, [2**30 + 64, 2**31 + 3, -(2**31) - 64, 2**32 + 64, -(2**32) - 3])


@pytest.mark.parametrize(
    "family", [pytest.param(one, marks=[stress] * (not SIMULATED)) for one in CALLS]
)
def test_far_rows_on_cuda(family):
    check("cuda", family, "rows", [-(2**30) - 64])
