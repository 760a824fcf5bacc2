"""Moves small arrays, such as programs and structuring elements, between the host and a GPU."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from numbapool._arrays.gpu import api, checked, on_device
from numbapool._arrays.operand import SIMULATOR, Form, Launch, host_array

_BYTE = np.dtype(np.uint8)


def is_recording(device: int, stream: int) -> bool:
    """Tell whether a stream's work is being recorded in a CUDA graph."""
    if not stream or device == SIMULATOR:
        return False
    with on_device(device):
        return bool(checked(api().cuStreamIsCapturing(stream)))


def _send(array: NDArray[Any], address: int, stream: Any) -> None:
    # The driver has read pageable memory, as a fresh copy is, by the time that it returns.
    pageable = array.copy(order="C")
    checked(api().cuMemcpyHtoDAsync(address, pageable.ctypes.data, pageable.nbytes, stream))


def prepare_upload(source: Form, device: int) -> Launch:
    """Return a function that copies a host array to a GPU in C order, after a stream's work.

    The host array is free when it returns.
    """

    def upload(addresses: Sequence[int], stream: int) -> None:
        array = source.at(addresses[0])
        if device == SIMULATOR:
            host_array(addresses[1], array.size, array.dtype)[:] = array.ravel()
            return
        if is_recording(device, stream):
            raise TypeError("weights must be on the GPU while a CUDA graph is being captured")
        with on_device(device):
            _send(array, addresses[1], stream)

    return upload


def clear(address: int, size: int, device: int, stream: int) -> None:
    """Set some bytes of a GPU's memory to 0, after a stream's work."""
    if device == SIMULATOR:
        host_array(address, size, _BYTE)[:] = 0
        return
    with on_device(device):
        checked(api().cuMemsetD8Async(address, 0, size, stream))


def download(address: int, size: int, device: int, stream: int) -> NDArray[Any]:
    """Return some bytes of a GPU's memory, once a stream has finished its work."""
    if device == SIMULATOR:
        return host_array(address, size, _BYTE).copy()
    array = np.empty(size, _BYTE)
    with on_device(device):
        checked(api().cuMemcpyDtoHAsync(array.ctypes.data, address, size, stream))
        checked(api().cuStreamSynchronize(stream))
    return array


@contextmanager
def _outside_graphs(device: int) -> Iterator[None]:
    """Allow the calls that would otherwise end the capture of a CUDA graph."""
    with on_device(device):
        exchange = api().cuThreadExchangeStreamCaptureMode
        mode = checked(exchange(api().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED))
        try:
            yield
        finally:
            exchange(mode)


def _free(address: int, device: int) -> None:
    with _outside_graphs(device):
        api().cuMemFree(address)  # It waits for the kernels that may still read the memory.


class Resident:
    """Read-only arrays that stay on a GPU, for any stream, for as long as this object lives."""

    def __init__(self, arrays: Sequence[NDArray[Any]], device: int) -> None:
        parts = [array.tobytes() + bytes(-array.nbytes % 8) for array in arrays]
        self._bytes, self._device = np.frombuffer(b"".join(parts), _BYTE).copy(), device
        first = self._bytes.ctypes.data if device == SIMULATOR else self._place()
        self._addresses = list(itertools.accumulate(map(len, parts[:-1]), initial=first))

    def _place(self) -> int:
        with _outside_graphs(self._device):
            address = int(checked(api().cuMemAlloc(self._bytes.size)))
            self._release = weakref.finalize(self, _free, address, self._device)
            self._release.atexit = False
            # On a stream of its own, the copy does not wait for the caller's work.
            stream = checked(api().cuStreamCreate(api().CUstream_flags.CU_STREAM_NON_BLOCKING))
            try:
                _send(self._bytes, address, stream)
                checked(api().cuStreamSynchronize(stream))
            finally:
                api().cuStreamDestroy(stream)
        return address

    def addresses(self, stream: int) -> list[int]:
        """Return the arrays for a launch. Those that a CUDA graph may replay are kept for good."""
        if is_recording(self._device, stream):
            self._release.detach()
        return self._addresses
