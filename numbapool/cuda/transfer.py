"""Moves small arrays, such as programs and structuring elements, between the host and a GPU."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._operand import SIMULATOR, host_array
from numbapool.cuda.driver import api, checked, on_device

_BYTE = np.dtype(np.uint8)


def upload(array: NDArray[Any], address: int, device: int, stream: int) -> None:
    """Copy a dense host array to a GPU, in a stream's order. The array is free on return."""
    if device == SIMULATOR:
        host_array(address, array.nbytes, _BYTE)[:] = array.reshape(-1).view(_BYTE)
        return
    with on_device(device):
        checked(api().cuMemcpyHtoDAsync(address, array.ctypes.data, array.nbytes, stream))


def download(address: int, size: int, device: int, stream: int) -> NDArray[Any]:
    """Return some bytes of a GPU's memory, once a stream has finished its work."""
    if device == SIMULATOR:
        return host_array(address, size, _BYTE).copy()
    array = np.empty(size, _BYTE)
    with on_device(device):
        checked(api().cuMemcpyDtoHAsync(array.ctypes.data, address, size, stream))
        checked(api().cuStreamSynchronize(stream))
    return array


def _free(address: int, device: int) -> None:
    with on_device(device):
        api().cuMemFree(address)  # It waits for the kernels that may still read the memory.


class Resident:
    """Read-only arrays that stay on a GPU, for any stream, for as long as this object lives."""

    def __init__(self, arrays: Sequence[NDArray[Any]], device: int) -> None:
        parts = [array.tobytes() + bytes(-array.nbytes % 8) for array in arrays]
        self._bytes = np.frombuffer(b"".join(parts), _BYTE).copy()
        first = self._bytes.ctypes.data if device == SIMULATOR else self._place(device)
        self.addresses = list(itertools.accumulate(map(len, parts[:-1]), initial=first))

    def _place(self, device: int) -> int:
        with on_device(device):
            address = int(checked(api().cuMemAlloc(self._bytes.size)))
            weakref.finalize(self, _free, address, device).atexit = False
            # On a stream of its own, the copy does not wait for the caller's work.
            stream = checked(api().cuStreamCreate(api().CUstream_flags.CU_STREAM_NON_BLOCKING))
            try:
                upload(self._bytes, address, device, stream)
                checked(api().cuStreamSynchronize(stream))
            finally:
                api().cuStreamDestroy(stream)
        return address
