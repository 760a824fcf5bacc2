"""Compiles CUDA kernels and launches them."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections.abc import Callable, Sequence
from functools import partial
from importlib import metadata
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numba import cuda, from_dtype, types

from numbapool._arrays import gpu
from numbapool._arrays.operand import SIMULATOR, Extent, Launch, host_arrays
from numbapool._jit import internals
from numbapool._jit.cache import cached, name_kernel
from numbapool._jit.first_use import imported, once

#: A GPU's compute capability, such as (8, 0).
Capability: TypeAlias = tuple[int, int]

WARP = 32
#: The most shared memory that every GPU grants a block.
MOST_SHARED_BYTES = 48 * 1024
_BLOCK = 128
_MOST_BLOCKS = 2**31 - 1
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
    number_dtype: np.dtype[Any]
    #: The threads in a block, and the blocks that must fit in a multiprocessor's registers.
    launch_bounds: tuple[int, int] | None = None
    #: How many it takes of each. `launcher` counts them.
    addresses: int = 0
    numbers: int = 0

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


@once
def _kernel(source: Source, device: int) -> Any:
    """Return a kernel for a device, from memory, from disk or from the compiler."""
    if gpu.SIMULATED:
        return cuda.jit(source.build(source.identity, (0, 0)))
    with gpu.on_device(device):
        capability = tuple(cuda.get_current_device().compute_capability)
        function = source.build(source.identity, capability)
        name_kernel(function, (source[1:], capability, metadata.version("numba-cuda")))
        # Under NUMBA_CUDA_DEBUGINFO, Numba would fail to describe a tuple of empty tuples. There is
        # nothing to link, so link-time optimisation would only compile the kernel twice more.
        with imported("numbapool._jit.gpu_pipeline").compiling(function):
            dispatcher = cuda.jit(
                function, launch_bounds=source.launch_bounds, debug=False, lto=False
            )
            compiled = cached(dispatcher, function, gpu=True).compile(source.signature)
        return internals.cuda_function(compiled), dispatcher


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
    if device is None or (device == SIMULATOR) != gpu.SIMULATED:
        raise TypeError(gpu.ONLY_SIMULATED)
    source = source._replace(addresses=len(extents), numbers=len(numbers))
    kernel = _kernel(source, device)

    def simulate(addresses: Sequence[int], stream: int) -> None:
        _, shared_bytes, shared_arrays = team or (0, 0, 0)
        shared, own = np.full(shared_bytes, 0xFF, np.uint8), len(addresses) - shared_arrays
        addresses = [*addresses[:own], *(shared.ctypes.data + at for at in addresses[own:])]
        arrays, words = host_arrays(addresses, extents), np.array(numbers, source.number_dtype)
        with _simulator_lock:
            # Each thread costs more than many elements do. Two show a missing barrier.
            kernel[2, 2 if team else 1](arrays, count, np.float64(parameter), list(words))

    if gpu.SIMULATED:
        return simulate
    # Each argument gets eight bytes; being little-endian, an int32 is their first four.
    words: Any = (ctypes.c_uint64 * (source.addresses + 2 + len(numbers)))()
    pointers = (ctypes.c_void_p * len(words))(
        *(ctypes.addressof(words) + 8 * at for at in range(len(words)))
    )
    struct.pack_into(f"qd{len(numbers)}q", words, 8 * source.addresses, count, parameter, *numbers)
    in_use = threading.Lock()
    function = gpu.api().CUfunction(int(kernel[0].handle))
    threads, shared_bytes = team[:2] if team else (_BLOCK, 0)
    blocks = min(count if team else -(-count // threads), _MOST_BLOCKS)
    shape = blocks, 1, 1, threads, 1, 1, shared_bytes
    context, current_context = int(gpu.primary_context(device)), gpu.api().cuCtxGetCurrent
    start = partial(gpu.api().cuLaunchKernel, function, *shape)
    set_addresses = partial(struct.Struct(f"{source.addresses}Q").pack_into, words, 0)

    def launch_here(addresses: Sequence[int], stream: int) -> None:
        with in_use:
            set_addresses(*addresses)
            gpu.checked(start(stream, ctypes.addressof(pointers), 0))

    def launch(addresses: Sequence[int], stream: int) -> None:
        if int(gpu.checked(current_context())) == context:
            launch_here(addresses, stream)
        else:
            with gpu.on_device(device):
                launch_here(addresses, stream)

    return launch
