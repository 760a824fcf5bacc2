"""The devices, contexts, streams and memory of CUDA. Only arrays on a GPU import this module."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import metadata
from typing import Any

import numpy as np
from numba import config, cuda

from numbapool._arrays.operand import Operand
from numbapool._jit import internals
from numbapool._jit.first_use import once

SIMULATED = bool(config.ENABLE_CUDASIM)
ONLY_SIMULATED = "arrays on a real GPU cannot be used while NUMBA_ENABLE_CUDASIM is set"


@once
def api() -> Any:
    """Return the bindings of CUDA's driver."""
    try:
        metadata.version("numba-cuda")
    except metadata.PackageNotFoundError:
        raise RuntimeError(
            "GPU arrays need the numba-cuda package, which numbapool's cu12 and cu13 extras bring: "
            "pip install 'numba-cuda[cu13]', or [cu12] for a GPU before Turing, a driver for "
            "CUDA 12, or a PyTorch or CuPy that is built for CUDA 12"
        ) from None
    internals.start_cuda()
    return importlib.import_module("cuda.bindings.driver")


def checked(answer: tuple[Any, ...]) -> Any:
    """Return the value of a driver call, or raise its error."""
    if answer[0]:
        raise RuntimeError(f"the CUDA driver reported {answer[0].name}")
    return answer[-1]


@cache
def primary_context(device: int) -> Any:
    """Return the context that PyTorch, CuPy and Numba share on a device."""
    return checked(api().cuDevicePrimaryCtxRetain(checked(api().cuDeviceGet(device))))


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """Make a device current for this thread, and then restore what was."""
    checked(api().cuCtxPushCurrent(primary_context(device)))
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


def wait(device: int, waiting: int | None, working: int) -> None:
    """Make one stream, or the host if it is None, wait for the work now on another stream."""
    if SIMULATED:
        return
    with on_device(device):
        if waiting is None:
            checked(api().cuStreamSynchronize(working))
            return
        event = checked(api().cuEventCreate(api().CUevent_flags.CU_EVENT_DISABLE_TIMING))
        try:
            checked(api().cuEventRecord(event, working))
            checked(api().cuStreamWaitEvent(waiting, event, 0))
        finally:
            api().cuEventDestroy(event)


def device_of(address: int) -> int:
    """Return the number of the GPU that holds an address. An empty array has none."""
    if SIMULATED:
        raise TypeError(ONLY_SIMULATED)
    if not address:
        return int(cuda.get_current_device().id)
    ordinal = api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(checked(api().cuPointerGetAttribute(ordinal, address)))


def device_array(
    like: Operand, shape: tuple[int, ...], dtype: Any, strides: tuple[int, ...]
) -> Any:
    """Allocate a Numba device array on the device and the stream of `like`."""
    with on_device(like.device or 0):
        if hasattr(like.array, "__cuda_ndarray__"):
            stream = like.array.stream
        else:
            handle, stream = like.library.stream(like.array, like.device or 0), 0
            if handle:
                stream = cuda.external_stream(handle)
                stream.owner = like.array  # The handle is promised to last only as long as that.
        return cuda.device_array(shape, np.dtype(dtype), strides, stream=stream)


def describe() -> str:
    """Name the GPUs, or raise the reason why there are none."""
    if SIMULATED:
        return "Numba's CUDA simulator"
    api()
    names = [one.name for one in cuda.list_devices()]
    names = [name.decode() if isinstance(name, bytes) else name for name in names]
    return ", ".join(names) or "none (the driver lists no device)"
