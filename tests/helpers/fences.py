"""Host arrays beside a page that cannot be touched, so that a stray access ends the process.

Compiled kernels work on addresses, which `NUMBA_BOUNDSCHECK` cannot check. An array can touch a
fence at only one end, so its size picks which.
"""

import ctypes
import math
import mmap
import zlib
from contextlib import contextmanager
from unittest import mock

import numpy as np
from numpy.lib.array_utils import byte_bounds

from numbapool._arrays import libraries
from numbapool.cpu.runtime import driver
from numbapool.cpu.runtime.instructions import CACHE_LINE

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int
_MOST_BYTES = 2**24


def fenced_bytes(size, alignment=1, skew=0):
    """Return bytes of 0xA5, at an address that is `skew` more than a multiple of `alignment`."""
    page = mmap.PAGESIZE
    inside = -(-(size + skew) // page) * page
    memory = np.frombuffer(mmap.mmap(-1, inside + 2 * page, mmap.MAP_PRIVATE), np.uint8)
    memory[:] = 0xA5
    for start in 0, page + inside:
        assert _protect(memory.ctypes.data + start, page, 0) == 0
    at_the_end = zlib.crc32(str(size).encode()) % 3
    start = page + skew + (at_the_end and (inside - size - skew) // alignment * alignment)
    return memory[start : start + size]


def empty(shape, dtype):
    size = math.prod(shape) * dtype.itemsize
    if not 0 < size <= _MOST_BYTES:
        return np.empty(shape, dtype)
    return fenced_bytes(size).view(dtype).reshape(shape)


def copy(array):
    """Return a copy with the same strides, which is as badly aligned and as writable."""
    low, high = byte_bounds(array)
    if high - low > _MOST_BYTES or array.dtype.hasobject:
        return array
    memory = fenced_bytes(high - low, array.dtype.alignment, low % array.dtype.alignment)
    ctypes.memmove(memory.ctypes.data, low, high - low)
    result = np.ndarray(array.shape, array.dtype, memory, array.ctypes.data - low, array.strides)
    result.flags.writeable = array.flags.writeable
    return result


class _Scratch:
    def __init__(self, size):
        self._memory = fenced_bytes(size, CACHE_LINE)
        self.address = self._memory.ctypes.data


@contextmanager
def around_allocations():
    """Fence the results, the temporary arrays and the scratch memory of calls on ndarrays."""
    in_order = libraries._in_order

    def fenced_in_order(allocate, *arguments):
        return in_order(empty if allocate is np.empty else allocate, *arguments)

    with (
        mock.patch.object(libraries, "_in_order", fenced_in_order),
        mock.patch.multiple(driver, _Scratch=_Scratch, _KEPT_BYTES=0),
    ):
        yield
