"""Calls numbapool on either backend with NumPy arrays in and out, and forces kernel variants."""

import math
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import numpy as np
from numba import config, cuda
from numpy.lib.array_utils import byte_bounds

import numbapool
from numbapool import cpu as cpu_backend
from numbapool import cuda as cuda_backend
from numbapool._engine import dispatch, portions, replay
from numbapool._geometry import filters
from numbapool._kernels import task
from numbapool._kernels.slabs import drafts
from numbapool._ops import filtering, norms, order, summing, variances
from numbapool.cpu import moves as cpu_moves
from numbapool.cpu import scatter as cpu_scatter
from numbapool.cpu import segmented as cpu_segmented
from numbapool.cpu import slabs as cpu_slabs
from numbapool.cpu.distances import columns as cpu_distances
from numbapool.cpu.lines import tiling as cpu_lines
from numbapool.cpu.neighbourhoods import along as cpu_along
from numbapool.cpu.neighbourhoods import histograms as cpu_histograms
from numbapool.cpu.neighbourhoods import selection as cpu_selection
from numbapool.cpu.neighbourhoods import strips as cpu_strips
from numbapool.cpu.runtime import pacing, threads
from numbapool.cpu.scan import blocks as cpu_blocks
from numbapool.cpu.scan import planes as cpu_planes
from numbapool.cpu.walk import tiling as cpu_tiling
from numbapool.cuda import scan as cuda_scan
from numbapool.cuda import segmented as cuda_segmented
from numbapool.cuda import slabs as cuda_slabs
from numbapool.cuda import unpool as cuda_unpool
from numbapool.cuda.lines import tiling as cuda_lines
from numbapool.cuda.neighbourhoods import selection as cuda_selection
from numbapool.cuda.neighbourhoods import tiling as cuda_tiling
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
            if type(value) is tuple:
                return tuple(map(move, value))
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
    plans = dispatch.plan, dispatch.family_for, dispatch.prepared, portions.portions
    for cached in *plans, dispatch.prepared_lines, filtering._areas:
        cached.cache_clear()
    replay.scripts.clear()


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
        mock.patch.object(cpu_slabs, "LONG_ROW_STRIPS", 4 * (seed % 2)),
    ):
        yield


@contextmanager
def _cut_finely():
    with (
        mock.patch.object(cpu_segmented, "PART_ELEMENTS", 3),
        mock.patch.object(cuda_segmented, "PART_CELLS", 1),
        mock.patch.object(cuda_segmented, "THREADS", 2),
        mock.patch.object(cpu_moves, "ITEM_BYTES", 9),
        mock.patch.multiple(cuda_scan, BLOCK=2, CHUNKS_FROM=1, SCANNED_FROM=3),
        mock.patch.object(cpu_blocks, "LONGEST_BLOCK", 3),
        mock.patch.object(cpu_selection, "MOST_ACROSS", 0),
        mock.patch.multiple(cpu_along, CHUNK_BYTES=56, PART_CELLS=2, PARTS=16),
        mock.patch.object(cpu_strips, "TILE_BYTES", 1),
        mock.patch.multiple(cpu_histograms, MOST_COLUMNS=5, ROWS_PER_TAP=1),
        mock.patch.multiple(cpu_distances, TILE_BYTES=1, LEAST_ROW_BYTES=1),
        mock.patch.multiple(cuda_selection, PART_CELLS=2, PARTS=8),
        mock.patch.object(cuda_tiling, "SHARED_LEVELS", 0),
        mock.patch.object(filters, "LONGEST_AREA", 3),
        mock.patch.multiple(cpu_lines, SCRATCH_BYTES=2**13, ROW_BYTES=1, BAND=1, TURNED_FROM=2),
        mock.patch.multiple(cpu_lines, MOST_FUSED_LAYERS=2, LEAST_CHUNKS=0),
        mock.patch.multiple(
            cuda_lines,
            THREADS=8,
            HALOS=1,
            MOST_SHARED_BYTES=2**13,
            CHANNELS=2,
            MOST_FUSED_TAPS=2,
        ),
        mock.patch.multiple(cpu_planes, TILE_BYTES=0, WINDOWS_PER_TAP=1, MOST_ROWS=20),
    ):
        yield


@contextmanager
def forced(*names):
    """Give the named kernel families all that they can do, and the others only what is left."""

    assert set(names) <= {one.name for one in (*cpu_backend.FAMILIES, *cuda_backend.FAMILIES)}

    def choosing(backend):
        families = [
            family._replace(pays=lambda task, pays=family.name in names: pays)
            for family in backend.FAMILIES
        ]
        return mock.patch.object(backend, "FAMILIES", families)

    # Gradients are restated as sums for the sake of slabs.
    windows = -math.inf if "slabs" in names else math.inf
    with (
        choosing(cpu_backend),
        choosing(cuda_backend),
        mock.patch.object(summing, "SPACED_FROM", windows),
        mock.patch.object(norms, "FACTORS_FROM", windows),
        mock.patch.object(order, "STREWN_FROM", 0 if "scatter" in names else math.inf),
        mock.patch.object(variances, "FACTORS_FROM", windows),
    ):
        yield


def always_in_threads():
    """Share launches out even where the clock says that it does not pay."""
    return mock.patch.object(threads.crowding, "threads_pay", return_value=True)


@contextmanager
def kernels(*families, specialised=None, wide=False, plan=None, one_by_one=False, parts=False):
    """Run small arrays as large ones are run: in threads, with baked windows, or 64-bit indices.

    `families` are `forced`, if any are named, and then kernels are `specialised` by default.
    `plan` seeds random slab plans, and `one_by_one` gives each axis of a box a launch of its own.
    `parts` cuts large windows up, and takes any row for a long one. What a call allocates on the
    host is fenced.
    """
    specialised = bool(families) if specialised is None else specialised
    with (
        forced(*families) if families else nullcontext(),
        mock.patch.object(task, "SPECIALISE_FROM", 0 if specialised else 2**62),
        mock.patch.object(cpu_tiling, "BAKED_FROM", math.inf if parts else 0),
        mock.patch.object(task, "NARROW_BELOW", 0 if wide else task.NARROW_BELOW),
        # So that a thread has several windows.
        mock.patch.multiple(cuda_tiling, MOST_THREADS=(32, 256), FULL_THREADS=32),
        mock.patch.object(cpu_scatter, "CHUNK", cpu_scatter.LANES),
        mock.patch.object(driver, "_MOST_BLOCKS", 1),  # So that a grid has to stride.
        mock.patch.object(pacing, "TERMS_PER_THREAD", 1),
        mock.patch.multiple(
            cpu_slabs, ONE_TILE_BELOW=0, SMALL_LAYERS_FROM=math.inf if parts else 0
        ),
        always_in_threads(),
        mock.patch.object(drafts, "_GROUPINGS", drafts._GROUPINGS[-1 if one_by_one else 0 :]),
        _cut_finely() if parts else mock.patch.object(cuda_segmented, "FULL_THREADS", 0),
        nullcontext() if plan is None else _planned_at_random(plan),
        fences.around_allocations(),
    ):
        forget_plans()
        try:
            yield
        finally:
            forget_plans()


@contextmanager
def in_portions(share, cells=2**26, one_by_one=True, family="slabs"):
    """Run in a family, with room for only a share of the input between launches.

    On a GPU, no launch gets many more than some `cells`.
    """

    def room_for(size):
        return math.ceil(size * share)

    with (
        kernels(family, "scatter", one_by_one=one_by_one),
        mock.patch.object(portions, "HALOS", 0),
        mock.patch.object(cpu_backend, "room_for", room_for),
        mock.patch.object(cuda_backend, "room_for", room_for),
        mock.patch.object(cuda_slabs, "MOST_CELLS", cells),
    ):
        yield


@contextmanager
def by_distances(**how):
    """Dilate and erode a mask by a ball of any size that way."""
    rows = {2: 1, 3: 1}
    with (
        mock.patch.object(cpu_backend, "BALL_ROWS", rows),
        mock.patch.object(cuda_backend, "BALL_ROWS", rows),
        kernels(**how),
    ):
        yield


@contextmanager
def in_bands(size, wide=False):
    """Unpool on a GPU with `size` bytes of shared memory to a band, or with 0 in global memory."""
    limits = {"BAND_BYTES": size, "MOST_READS": math.inf} if size else {"MOST_READS": 0}
    with kernels(wide=wide), mock.patch.multiple(cuda_unpool, **limits):
        yield
