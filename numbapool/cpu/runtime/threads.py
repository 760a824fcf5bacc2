"""Runs a long launch in slices, and shares each out among Numba's threads where that pays."""

from __future__ import annotations

import ctypes
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from time import perf_counter

import numba

from numbapool._base.fork import is_fork
from numbapool._jit.first_use import once
from numbapool.cpu.runtime.limits import Limits
from numbapool.cpu.runtime.pacing import SLICE_SECONDS, Crowding, Workload, next_band
from numbapool.cpu.runtime.parallel import parallel_loop

# The `workqueue` threading layer aborts the process if two threads enter it.
_threads_in_use = threading.Lock()
crowding = Crowding()
#: From so many seconds on, a launch is worth asking how long the system works for it.
_PAGES_FROM = 1e-3

#: Set by a caller that has a thread for each core already, as Dask does.
_alone = ContextVar("alone", default=False)


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Keep the calls that this thread makes from using any other."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


@once
def _limits() -> Limits:
    parallel_loop()
    return Limits()


def thread_count() -> int:
    """Return how many threads a large call may use. Numba's OpenMP layer aborts in a fork."""
    if _alone.get() or is_fork() or numba.config.DISABLE_JIT:
        return 1
    return _limits().threads()


class Runner:
    """Runs the kernel at an address, which `run_alone` calls on this thread."""

    def __init__(self, kernel: int, run_alone: Callable[..., None], work: Workload) -> None:
        self._kernel, self._run_alone, self._work = kernel, run_alone, work
        self._most_bands, self._is_short = work.most_bands, work.is_short
        #: About how long one thread takes for the whole launch.
        self._seconds = work.usual_seconds

    def run(self, packet: bytes, threads: int) -> None:
        """Do all tiles, given `thread_count`."""
        if self._is_short:
            self._seconds = self._run_slice(packet, threads, 0, self._work.tiles)
        else:
            self._run_slices(packet, threads)
        self._is_short = self._seconds < SLICE_SECONDS

    def _run_slices(self, packet: bytes, threads: int) -> None:
        first, seconds, tiles, band = 0, 0.0, self._work.tiles, self._work.first_band_tiles
        while first < tiles:
            band, bands = max(band, self._work.least_tiles), self._bands(threads)
            count = tiles - first if tiles - first < 2 * band * bands else band * bands
            per_tile = self._run_slice(packet, threads, first, first + count) / count
            first, seconds = first + count, seconds + per_tile * count
            self._seconds, band = seconds * tiles / first, next_band(band, per_tile * band)

    def _bands(self, threads: int) -> int:
        if _threads_in_use.locked() or not crowding.threads_pay(self._seconds):
            return 1
        return threads if threads < self._most_bands else self._most_bands

    def _run_slice(self, packet: bytes, threads: int, first: int, last: int) -> float:
        """Do some tiles, and return about how long one thread takes for them."""
        bands = self._bands(threads)
        if not 1 < bands <= last - first:
            start = perf_counter()
            self._run_alone(packet, 0, first, last)
            crowding.ran_alone(alone := perf_counter() - start)
            return alone
        address = ctypes.c_size_t.from_buffer(ctypes.c_char_p(packet)).value
        with _threads_in_use:
            paging = os.times().system if self._seconds > _PAGES_FROM else None
            alone, taken = parallel_loop()(self._kernel, address, first, last, bands, threads)
            # A band that is slow to get new pages has not lost its core. One thread would wait too.
            if (gain := alone - taken) < 0 and paging is not None:
                gain = min(gain + os.times().system - paging, 0)
            crowding.ran_in_threads(gain)
        return alone


def describe_threads() -> tuple[int, str]:
    """Return the number of threads and the name of Numba's threading layer."""
    if is_fork():
        return 1, "not used in a forked process"
    return thread_count(), "not used" if numba.config.DISABLE_JIT else numba.threading_layer()
