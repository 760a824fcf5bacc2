"""Compiles CPU kernels and runs them."""

from __future__ import annotations

import ctypes
import math
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba.core import config, types
from numba.core.caching import FunctionCache
from numba.core.ccallback import CFunc

from numbapool._jit import compile_lock, disk_cache, name_kernel
from numbapool._variant import Task, Variant, variant_of
from numbapool.cpu.backward import backward_kernel
from numbapool.cpu.formulas import for_cpu
from numbapool.cpu.forward import forward_kernel
from numbapool.cpu.instructions import INTERPRETED
from numbapool.cpu.threads import run_in_parallel
from numbapool.cpu.tiling import ALONG, choose_tile

_SIGNATURE = (types.uintp, types.int64, types.int64), types.void
_kernels: dict[Variant, Any] = {}


def _kernel(variant: Variant) -> Any:
    """Return a variant's kernel, from memory, from disk or from the compiler."""
    with compile_lock:
        if variant not in _kernels:
            kernel: Any = (backward_kernel if variant.tile.backward else forward_kernel)(variant)
            if not INTERPRETED:
                name_kernel(kernel, (variant, config.OPT))
                kernel = CFunc(kernel, _SIGNATURE, {}, {"error_model": "numpy", "_nrt": False})
                kernel._cache = disk_cache(FunctionCache, kernel.__wrapped__)
                kernel.compile()
            _kernels[variant] = kernel
        return _kernels[variant]


def prepare(task: Task, device: object = None) -> Callable[[Sequence[int], object], None]:
    """Return a function that runs a task on the arrays at some addresses."""
    task = for_cpu(task)
    variant = variant_of(task, choose_tile(task))
    kernel, numbers = _kernel(variant), variant.numbers(task.grid)
    tiles, terms = math.prod(variant.tile_counts(task.result_shape, ALONG)), task.terms

    def interpret(addresses: Sequence[int], stream: object) -> None:
        packet = [*task.host_arrays(addresses), np.float64(task.parameter), *np.array(numbers)]
        kernel(packet, 0, tiles)

    if INTERPRETED:
        return interpret
    packet_type = ctypes.c_uint64 * (len(task.formula.elements) + 1 + len(numbers))
    pack_addresses = struct.Struct(f"{len(task.formula.elements)}Q").pack
    constants = struct.pack(f"d{len(numbers)}q", task.parameter, *numbers)
    run_alone = kernel.ctypes

    def launch(addresses: Sequence[int], stream: object) -> None:
        packet = packet_type.from_buffer_copy(pack_addresses(*addresses) + constants)
        if not run_in_parallel(kernel.address, ctypes.addressof(packet), tiles, terms):
            run_alone(ctypes.addressof(packet), 0, tiles)

    return launch
