"""Calls numbapool on either backend with NumPy arrays in and out, and forces kernel variants."""

import math
from contextlib import ExitStack, contextmanager, nullcontext
from functools import partial
from unittest import mock

import numpy as np
from numba import config, cuda
from numpy.lib.array_utils import byte_bounds

import numbapool
from numbapool import cpu as cpu_backend
from numbapool import cuda as cuda_backend
from numbapool._engine import dispatch as _plans
from numbapool._engine import portions as _portions
from numbapool._engine import replay as _replay
from numbapool._kernels import walk as _variant
from numbapool._kernels.segmented import task as bin_task
from numbapool._kernels.slabs import drafts
from numbapool._kernels.slabs import task as slab_task
from numbapool._ops import gradients as _gradients
from numbapool._ops import summing as _summing
from numbapool.cpu import moves as cpu_moves
from numbapool.cpu import scatter
from numbapool.cpu import segmented as cpu_bins
from numbapool.cpu import slabs as slab_launch
from numbapool.cpu.runtime import pacing, threads
from numbapool.cuda import scatter as cuda_scatter
from numbapool.cuda import segmented as cuda_bins
from numbapool.cuda import unpool as cuda_unpool
from numbapool.cuda.runtime import driver
from tests.helpers import fences


class Backend:
    """`backend.max_pool(...)` is `numbapool.max_pool(...)` with its arrays moved there and back."""

    def put(self, array):
        return array

    def get(self, array):
        assert type(array) in (np.ndarray, np.ma.MaskedArray)
        return array

    def __getattr__(self, name):
        if name not in numbapool.__all__:
            raise AttributeError(name)
        return partial(self._call, getattr(numbapool, name))

    def _call(self, function, *arguments, **keywords):
        def move(value):
            return self.put(value) if isinstance(value, np.ndarray) else value

        result = function(
            *map(move, arguments), **{name: move(one) for name, one in keywords.items()}
        )
        return tuple(map(self.get, result)) if isinstance(result, tuple) else self.get(result)


class Fenced(Backend):
    """The CPU, on copies beside memory that cannot be touched."""

    def put(self, array):
        return fences.copy(array) if type(array) is np.ndarray and array.size else array


class Simulator(Backend):
    def put(self, array):
        return type(cuda.to_device(np.zeros(1)))(array)

    def get(self, array):
        assert hasattr(array, "__cuda_ndarray__")
        return array._ary


class ForeignArray:
    """A copy on the GPU with the very strides of a host array, from no library that we know."""

    def __init__(self, array):
        low, high = byte_bounds(array) if array.size else (array.ctypes.data,) * 2
        self.shape, self.strides, self.dtype = array.shape, array.strides, array.dtype
        # The copy is as badly aligned as the original.
        skew = low % 16
        raw = np.zeros(skew + high - low + (not array.size), np.uint8)
        self._start = skew + array.ctypes.data - low
        np.copyto(self._view(raw), array)
        self._memory = cuda.to_device(raw)
        self.__cuda_array_interface__ = {
            **array.__array_interface__,
            "data": (
                self._memory.__cuda_array_interface__["data"][0] + self._start,
                not array.flags.writeable,
            ),
            "stream": 1,
        }

    def _view(self, raw):
        return np.ndarray(self.shape, self.dtype, raw, self._start, self.strides)

    def copy_to_host(self):
        return self._view(self._memory.copy_to_host())


class Gpu(Backend):
    def put(self, array):
        return ForeignArray(array)

    def get(self, array):
        return array.copy_to_host()


BACKENDS = {"cpu": Fenced(), "cuda": Simulator() if config.ENABLE_CUDASIM else Gpu()}


def forget_plans():
    _plans.plan.cache_clear()
    _plans.takes_slabs.cache_clear()
    _plans.prepared.cache_clear()
    _portions.portions.cache_clear()
    _replay.scripts.clear()


@contextmanager
def _planned_at_random(seed):
    """Give slab kernels smaller tiles, more pieces and other groups of axes than they would get."""
    rng, choose_tile, cut_window = (
        np.random.default_rng(seed),
        drafts.choose_tile,
        drafts.cut_window,
    )

    def any_tile(machine, shape, most, halo, work):
        chosen = choose_tile(machine, shape, most, halo, work)
        tile = list(chosen[1])
        for axis in rng.integers(4, size=2):
            tile[axis] = int(rng.integers(tile[axis] // 3, tile[axis])) + 1
        slab = [length + more for length, more in zip(tile, [*halo, 0], strict=True)]
        if machine.scratch(tile, slab, work) > machine.capacity:
            return chosen
        return 1e15 * rng.random() ** 8, tuple(tile), tuple(slab)

    def any_cut(axes, taps, inner, cells, short_row):
        groups = cut_window(axes, taps, inner, cells, short_row)
        axis, at = rng.integers(3), rng.integers(1, 8)
        groups[axis] = [part for run in groups[axis] for part in (run[:at], run[at:]) if part]
        return groups

    with (
        mock.patch.object(drafts, "choose_tile", any_tile),
        mock.patch.object(drafts, "cut_window", any_cut),
        mock.patch.object(slab_launch, "LONG_ROW_STRIPS", 4 * (seed % 2)),
    ):
        yield


@contextmanager
def _cut_finely():
    with (
        mock.patch.object(cpu_bins, "PART_ELEMENTS", 3),
        mock.patch.object(cuda_bins, "PART_CELLS", 1),
        mock.patch.object(cuda_bins, "THREADS", 2),
        mock.patch.object(cpu_moves, "ITEM_BYTES", 9),
    ):
        yield


@contextmanager
def _scattering(always):
    """Force or forbid the gradients that suit large windows, or leave the choice with None."""
    with ExitStack() as patches:
        patches.enter_context(mock.patch.object(scatter, "CHUNK", scatter.LANES))
        limits = (
            (scatter, "WINDOW_COST"),
            (cuda_scatter, "WINDOW_COST"),
            (_summing, "SPACED_FROM"),
            (_gradients, "FACTORS_FROM"),
        )
        for module, name in () if always is None else limits:
            patches.enter_context(
                mock.patch.object(module, name, -math.inf if always else math.inf)
            )
        yield


def always_in_threads():
    """Share launches out even where the clock says that it does not pay."""
    return mock.patch.object(threads.crowding, "threads_pay", return_value=True)


@contextmanager
def kernels(
    specialised=False, wide=False, slabs=None, plan=None, one_by_one=False, bins=False, parts=False
):
    """Run small arrays as large ones are run: in threads, with baked windows, or 64-bit indices.

    `slabs` takes every window for a large one, or none. `plan` seeds random slab plans,
    and `one_by_one` gives each axis of a box a launch of its own. `bins` takes every window
    that hardly overlaps for a long one, as well as any in a CPU's gradient, and `parts` cuts
    those and long rows up. What a call allocates on the host is fenced.
    """
    overlap = {None: slab_task.OVERLAP_FROM, True: -1, False: math.inf}[slabs]
    long = 0 if bins else math.inf
    with (
        mock.patch.object(
            _variant, "SPECIALISE_FROM", 0 if specialised or slabs or bins else 2**62
        ),
        mock.patch.object(_variant, "NARROW_BELOW", 0 if wide else _variant.NARROW_BELOW),
        mock.patch.object(slab_task, "OVERLAP_FROM", overlap),
        _scattering(False if bins else slabs),
        mock.patch.object(driver, "_MOST_BLOCKS", 1),  # So that a grid has to stride.
        mock.patch.object(pacing, "TERMS_PER_THREAD", 1),
        always_in_threads(),
        mock.patch.object(drafts, "_GROUPINGS", drafts._GROUPINGS[-1 if one_by_one else 0 :]),
        mock.patch.object(bin_task, "WHOLE_FROM", long),
        mock.patch.object(cpu_backend, "long_from", return_value=long),
        mock.patch.object(cuda_backend, "long_from", return_value=long),
        mock.patch.object(
            cpu_backend, "overlapping_from", lambda task: long if task.backward else math.inf
        ),
        _cut_finely() if parts else mock.patch.object(cuda_bins, "FULL_THREADS", 0),
        nullcontext() if plan is None else _planned_at_random(plan),
        fences.around_allocations(),
    ):
        forget_plans()
        try:
            yield
        finally:
            forget_plans()


@contextmanager
def in_portions(share, cells=2**26, one_by_one=True):
    """Run in slabs, with room for only a share of the input between launches.

    No launch of a slab kernel gets many more than some `cells`.
    """

    def room_for(size):
        return math.ceil(size * share)

    with (
        kernels(slabs=True, one_by_one=one_by_one),
        mock.patch.object(_portions, "HALOS", 0),
        mock.patch.multiple(cpu_backend, room_for=room_for, SLAB_CELLS=cells),
        mock.patch.multiple(cuda_backend, room_for=room_for, SLAB_CELLS=cells),
    ):
        yield


@contextmanager
def in_bands(size, wide=False):
    """Unpool on a GPU with `size` bytes of shared memory to a band, or with 0 in global memory."""
    limits = {"BAND_BYTES": size, "MOST_READS": math.inf} if size else {"MOST_READS": 0}
    with kernels(wide=wide), mock.patch.multiple(cuda_unpool, **limits):
        yield
