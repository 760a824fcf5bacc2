"""CUDA's host interface: compiling, launching, devices and streams."""

from __future__ import annotations

import ctypes
import importlib
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from importlib import metadata
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import config, cuda, from_dtype, types

from numbapool._arrays.operand import SIMULATOR, Extent, Launch, Operand, host_arrays
from numbapool._jit.cache import disk_cache
from numbapool._jit.first_use import first_use, name_kernel

SIMULATED = bool(config.ENABLE_CUDASIM)
#: A GPU's compute capability, such as (8, 0).
Capability: TypeAlias = tuple[int, int]

WARP = 32
#: The most shared memory that every GPU grants a block.
MOST_SHARED_BYTES = 48 * 1024
_BLOCK = 128
_MOST_BLOCKS = 2**31 - 1
_ONLY_SIMULATED = "arrays on a real GPU cannot be used while NUMBA_ENABLE_CUDASIM is set"
_STAY = nullcontext()
# The simulator keeps the running kernel in global state.
_simulator_lock = threading.Lock()


class Source(NamedTuple):
    """A kernel before it is compiled.

    Every kernel takes a tuple of addresses, a count of work items, a float, and
    a tuple of integers. Numba's array arguments would cost more than the launch.
    """

    build: Callable[[Any, Capability], Callable[..., None]]
    #: The first argument of `build`.
    identity: Any
    addresses: int
    number_dtype: np.dtype[Any]
    numbers: int
    #: The threads in a block, and the blocks that must fit in a multiprocessor's registers.
    launch_bounds: tuple[int, int] | None = None

    @property
    def signature(self) -> tuple[Any, ...]:
        """The Numba types of the arguments."""
        numbers = types.UniTuple(from_dtype(self.number_dtype), self.numbers)
        return types.UniTuple(types.uint64, self.addresses), types.int64, types.float64, numbers


class Team(NamedTuple):
    """For a kernel whose work items each take a whole block.

    Its last few addresses are of shared memory, counted from the start of that.
    """

    threads: int
    shared_bytes: int
    shared_arrays: int


@cache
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
    with first_use():
        cuda.cudadrv.driver.driver.ensure_initialized()
        return importlib.import_module("cuda.bindings.driver")


def checked(answer: tuple[Any, ...]) -> Any:
    """Return the value of a driver call, or raise its error."""
    if answer[0]:
        raise RuntimeError(f"the CUDA driver reported {answer[0].name}")
    return answer[-1]


@cache
def _primary_context(device: int) -> Any:
    """Return the context that PyTorch, CuPy and Numba share on a device."""
    return checked(api().cuDevicePrimaryCtxRetain(checked(api().cuDeviceGet(device))))


@contextmanager
def on_device(device: int) -> Iterator[None]:
    """Make a device current for this thread, and then restore what was."""
    checked(api().cuCtxPushCurrent(_primary_context(device)))
    try:
        yield
    finally:
        api().cuCtxPopCurrent()


@contextmanager
def numpy_for_compiler() -> Iterator[None]:
    """Lend NumPy 2.5 the `row_stack` that numba-cuda looks up when it first compiles."""
    missing = "row_stack" not in vars(np)
    if missing:
        vars(np)["row_stack"] = lambda arrays: np.vstack(arrays)
    try:
        yield
    finally:
        if missing:
            del vars(np)["row_stack"]


_kernels: dict[tuple[Source, int | None], Any] = {}


def _kernel(source: Source, device: int) -> Any:
    """Return a kernel for a device, from memory, from disk or from the compiler."""
    if (source, device) not in _kernels:
        with first_use():
            if (source, device) not in _kernels:  # Another thread may have made it meanwhile.
                _kernels[source, device] = _compile(source, device)
    return _kernels[source, device]


def _compile(source: Source, device: int) -> Any:
    if SIMULATED:
        return cuda.jit(source.build(source.identity, (0, 0)))
    with on_device(device), numpy_for_compiler():
        from numba.cuda.dispatcher import CUDACache

        capability = tuple(cuda.get_current_device().compute_capability)
        function = source.build(source.identity, capability)
        name_kernel(function, (source[1:], capability, metadata.version("numba-cuda")))
        dispatcher = cuda.jit(function, launch_bounds=source.launch_bounds)
        dispatcher._cache = disk_cache(CUDACache, function)
        return dispatcher.compile(source.signature).library.get_cufunc(), dispatcher


def launcher(
    source: Source,
    device: int | None,
    count: int,
    parameter: float,
    numbers: Sequence[int],
    extents: Sequence[Extent],
    team: Team | None = None,
) -> Launch:
    """Return a function that launches a kernel with these arguments.

    The simulator needs the `extents` of the arrays.
    """
    if device is None or (device == SIMULATOR) != SIMULATED:
        raise TypeError(_ONLY_SIMULATED)
    kernel = _kernel(source, device)

    def simulate(addresses: Sequence[int], stream: int) -> None:
        _, shared_bytes, shared_arrays = team or (0, 0, 0)
        shared, own = np.full(shared_bytes, 0xFF, np.uint8), len(addresses) - shared_arrays
        addresses = [*addresses[:own], *(shared.ctypes.data + at for at in addresses[own:])]
        arrays, words = host_arrays(addresses, extents), np.array(numbers, source.number_dtype)
        with _simulator_lock:
            # Each thread costs more than many elements do. Two show a missing barrier.
            kernel[2, 2 if team else 1](arrays, count, np.float64(parameter), list(words))

    if SIMULATED:
        return simulate
    # Each argument gets eight bytes; being little-endian, an int32 is their first four.
    words: Any = (ctypes.c_uint64 * (source.addresses + 2 + len(numbers)))()
    pointers = (ctypes.c_void_p * len(words))(
        *(ctypes.addressof(words) + 8 * at for at in range(len(words)))
    )
    struct.pack_into(f"qd{len(numbers)}q", words, 8 * source.addresses, count, parameter, *numbers)
    in_use = threading.Lock()
    function = api().CUfunction(int(kernel[0].handle))
    threads, shared_bytes = team[:2] if team else (_BLOCK, 0)
    blocks = min(count if team else -(-count // threads), _MOST_BLOCKS)
    shape = blocks, 1, 1, threads, 1, 1, shared_bytes
    context, current_context = int(_primary_context(device)), api().cuCtxGetCurrent
    start = partial(api().cuLaunchKernel, function, *shape)
    set_addresses = partial(struct.Struct(f"{source.addresses}Q").pack_into, words, 0)

    def launch(addresses: Sequence[int], stream: int) -> None:
        with in_use, _STAY if int(checked(current_context())) == context else on_device(device):
            set_addresses(*addresses)
            checked(start(stream, ctypes.addressof(pointers), 0))

    return launch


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
        raise TypeError(_ONLY_SIMULATED)
    if not address:
        return int(cuda.get_current_device().id)
    return int(
        checked(
            api().cuPointerGetAttribute(
                api().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address
            )
        )
    )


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
    names = [
        gpu.name.decode() if isinstance(gpu.name, bytes) else gpu.name
        for gpu in cuda.list_devices()
    ]
    return ", ".join(names) or "none (the driver lists no device)"
