"""Shares a kernel's tiles out among Numba's threads, where that is safe.

Kernels are serial C functions of a band of tiles. One `prange` loop calls them
by address, so no kernel pays for a parallel compile, and any of them can also
run on the calling thread alone.
"""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any, NamedTuple

import numba
from llvmlite import ir
from numba.core import types
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from numbapool._cache import disk_cache
from numbapool._fork import is_fork
from numbapool._jit import compile_lock, name_kernel

#: Waking a thread pays only if it gets this many terms.
TERMS_PER_THREAD = 2**17

# The `workqueue` threading layer aborts the process if two threads enter it.
_threads_in_use = threading.Lock()

#: Set by a caller that has a thread for each core already, as Dask does.
_alone = ContextVar("alone", default=False)


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, kernel: Any, packet: Any, band: Any, first: Any, last: Any) -> Any:
    def generate(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in values[1:]])
        builder.call(builder.inttoptr(values[0], signature.as_pointer()), values[1:])

    return types.void(*[types.int64] * 5), generate


def _run_bands(kernel: int, packet: int, tiles: int, bands: int) -> None:
    """Give each thread an equal band of planes, rows and tiles."""
    for band in numba.prange(bands):
        number = numba.int64(band)
        _call(kernel, packet, number, tiles * number // bands, tiles * (number + 1) // bands)


@cache
def _parallel_loop() -> Any:
    with compile_lock:
        # Starting Numba's OpenMP layer resets the thread count that it shares with PyTorch.
        torch: Any = sys.modules.get("torch")  # Another thread may be importing it.
        torch_threads = hasattr(torch, "get_num_threads") and torch.get_num_threads()
        numba.get_num_threads()
        if torch_threads and torch.get_num_threads() != torch_threads:
            torch.set_num_threads(torch_threads)
        name_kernel(_run_bands, None)
        loop = numba.njit(parallel=True, nogil=True, error_model="numpy")(_run_bands)
        loop._cache = disk_cache(FunctionCache, _run_bands)
        loop.compile(types.void(*[types.int64] * 4))
        return loop


@contextmanager
def on_this_thread() -> Iterator[None]:
    """Keep the calls that this thread makes from using any other."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def thread_count() -> int:
    """Return how many threads a large call uses. GNU OpenMP hangs in a fork, so there it is 1."""
    if _alone.get() or is_fork() or numba.config.DISABLE_JIT:
        return 1
    _parallel_loop()
    return int(numba.get_num_threads())


class Workload(NamedTuple):
    """What a launch can be shared out in, and about how many terms it has."""

    tiles: int
    terms: int

    @property
    def most_bands(self) -> int:
        """How many threads it is worth."""
        return min(self.tiles, self.terms // TERMS_PER_THREAD)


def run_in_parallel(kernel: int, packet: bytes, tiles: int, bands: int) -> bool:
    """Run a kernel on several threads, or return False if the caller should run it alone."""
    if not _threads_in_use.acquire(blocking=False):
        return False
    try:
        _parallel_loop()(
            kernel, ctypes.c_size_t.from_buffer(ctypes.c_char_p(packet)).value, tiles, bands
        )
    finally:
        _threads_in_use.release()
    return True


def describe_threads() -> tuple[int, str]:
    """Return the number of threads and the name of Numba's threading layer."""
    if is_fork():
        return 1, "not used in a forked process"
    return thread_count(), "not used" if numba.config.DISABLE_JIT else numba.threading_layer()
