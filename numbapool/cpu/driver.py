"""Compiles CPU kernels and calls them.

A kernel is a C function of a packet, the number of a band, and the band's first
and last tiles. The packet's words are addresses, a float, and integers.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import config, types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc

from numbapool._jit import compile_lock, disk_cache, name_kernel
from numbapool._lanes import Lanes, Symbol
from numbapool._operand import Extent, host_arrays
from numbapool.cpu.instructions import INTERPRETED
from numbapool.cpu.memory import peek
from numbapool.cpu.threads import run_in_parallel

#: Returns the kernel for whatever tells it from others of its kind.
Build = Callable[[Any], Callable[..., None]]

_SIGNATURE = (types.uintp, types.int64, types.int64, types.int64), types.void
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 3)
_kernels: dict[tuple[Build, Any], Any] = {}


def _kernel(build: Build, identity: Any) -> Any:
    """Return a kernel, from memory, from disk or from the compiler."""
    with compile_lock:
        if (build, identity) not in _kernels:
            kernel: Any = build(identity)
            if not INTERPRETED:
                name_kernel(kernel, (identity, config.OPT))
                kernel = CFunc(kernel, _SIGNATURE, {}, {"error_model": "numpy", "_nrt": False})
                kernel._cache = disk_cache(FunctionCache, kernel.__wrapped__)
                kernel.compile()
            _kernels[build, identity] = kernel
        return _kernels[build, identity]


def unpack(packet: Any, arrays: int, numbers: int) -> tuple[list[Lanes], Lanes, list[Lanes]]:
    """Return the arrays, the parameter and the numbers, inside a step of a kernel."""
    if isinstance(packet, Symbol):
        kinds = [np.uint64] * arrays + [np.float64] + [np.int64] * numbers
        packet = [peek(packet, np.dtype(kind), np.int64(at)) for at, kind in enumerate(kinds)]
    return packet[:arrays], packet[arrays], packet[arrays + 1 :]


def launcher(
    build: Build,
    identity: Any,
    tiles: int,
    parameter: float,
    numbers: Sequence[int],
    extents: Sequence[Extent],
) -> Callable[[Sequence[int], int], None]:
    """Return a function that runs a kernel on the arrays at some addresses, in some bands."""
    kernel = _kernel(build, identity)

    def interpret(addresses: Sequence[int], bands: int) -> None:
        arrays = host_arrays(addresses, extents)
        kernel([*arrays, np.float64(parameter), *np.array(numbers, np.int64)], 0, 0, tiles)

    if INTERPRETED:
        return interpret
    pack_addresses = struct.Struct(f"{len(extents)}Q").pack
    constants = struct.pack(f"d{len(numbers)}q", parameter, *numbers)
    run_alone = _PROTOTYPE(kernel.address)

    def launch(addresses: Sequence[int], bands: int) -> None:
        packet = pack_addresses(*addresses) + constants
        if bands < 2 or not run_in_parallel(kernel.address, packet, tiles, bands):
            run_alone(packet, 0, 0, tiles)

    return launch
