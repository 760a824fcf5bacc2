"""Compiles CPU kernels and calls them.

A kernel is a C function of a packet, the number of a band, and the band's first
and last tiles. The packet's words are addresses, a float, integers, and the bytes from one band's
scratch memory to the next.
"""

from __future__ import annotations

import ctypes
import itertools
import struct
import threading
from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numba import config, types
from numpy.typing import NDArray

from numbapool._arrays.operand import Extent, Launch, address_of, host_arrays
from numbapool._jit.cache import cached, name_kernel
from numbapool._jit.first_use import once
from numbapool._jit.lanes import Lanes, Symbol
from numbapool._jit.pipeline import c_function
from numbapool.cpu.runtime.instructions import CACHE_LINE, INTERPRETED
from numbapool.cpu.runtime.memory import peek
from numbapool.cpu.runtime.pacing import Workload
from numbapool.cpu.runtime.threads import Runner, thread_count

#: Returns the kernel for whatever tells it from others of its kind.
Build = Callable[[Any], Callable[..., None]]

_ARGUMENTS = types.uintp, types.int64, types.int64, types.int64
_PROTOTYPE = ctypes.CFUNCTYPE(None, ctypes.c_char_p, *[ctypes.c_int64] * 3)
_UNCHECKED, _word = ctypes.CFUNCTYPE(None), ctypes.c_int64.from_param

#: A thread keeps this much scratch memory, as allocating it would take as long as a small kernel.
_KEPT_BYTES = 2**16
#: The bytes between two bands' scratch memory. Cores that prefetch each other's can halve a speed.
_APART = 4096


class _Scratch:
    """Memory that starts at a cache line, and whose contents last for one launch."""

    def __init__(self, size: int) -> None:
        memory = np.empty(size + CACHE_LINE, np.uint8)
        self._memory = memory[-address_of(memory) % CACHE_LINE :]
        self.address = address_of(self._memory)


class Resident(_Scratch):
    """Copies of arrays, each from the start of a cache line, that last as long as this object."""

    def __init__(self, arrays: Sequence[NDArray[Any]]) -> None:
        starts, size = _places(*(one.nbytes for one in arrays))
        super().__init__(size)
        for array, start in zip(arrays, starts, strict=True):
            self._memory[start : start + array.nbytes] = array.ravel().view(np.uint8)
        self.addresses = [self.address + start for start in starts]


class _KeptScratch(_Scratch, threading.local):
    """The same for each thread."""


_kept = _KeptScratch(_KEPT_BYTES)


@once
def _kernel(build: Build, identity: Any) -> Any:
    """Return a kernel, from memory, from disk or from the compiler."""
    kernel: Any = build(identity)
    if not INTERPRETED:
        name_kernel(kernel, (identity, config.OPT))
        kernel = cached(c_function(kernel, _ARGUMENTS), kernel)
        kernel.compile()
    return kernel


def unpack(
    packet: Any, arrays: int, numbers: int, band: Lanes = None, scratch: int = 0
) -> tuple[list[Lanes], Lanes, list[Lanes]]:
    """Return the arrays, the parameter and the numbers, inside a step of a kernel.

    So many of the last arrays are a band's `scratch`.
    """
    if isinstance(packet, Symbol):
        kinds = [np.uint64] * arrays + [np.float64] + [np.int64] * (numbers + 1)
        *packet, pitch = (
            peek(packet, np.dtype(kind), np.int64(at)) for at, kind in enumerate(kinds)
        )
        for at in range(arrays - scratch, arrays):
            packet[at] = packet[at] + (band * pitch).view(np.uint64)
    return packet[:arrays], packet[arrays], packet[arrays + 1 :]


@lru_cache(maxsize=1024)
def _places(*sizes: int) -> tuple[tuple[int, ...], int]:
    """Return where scratch arrays of some bytes start, and the bytes of all."""
    *starts, size = itertools.accumulate((one + -one % CACHE_LINE for one in sizes), initial=0)
    return tuple(starts), size


@lru_cache(maxsize=1024)
def _addresses(memory: int, starts: tuple[int, ...]) -> bytes:
    """Return those of scratch arrays, as a packet holds them."""
    return struct.pack(f"{len(starts)}Q", *(memory + at for at in starts))


def launcher(
    build: Build,
    identity: Any,
    work: Workload,
    parameter: float,
    numbers: Sequence[int],
    extents: Sequence[Extent],
    scratch: int = 0,
    shared: Callable[[int], Sequence[int]] | None = None,
) -> Launch:
    """Return a function that runs a kernel on the arrays at some addresses.

    So many of the last `extents` are those of `scratch` arrays, which start at cache lines and hold
    anything. Each band has its own, unless `shared` gives their bytes for any number of bands.
    """
    kernel, tiles, most_bands = _kernel(build, identity), work.tiles, work.most_bands
    last_extents = filter(None, extents[len(extents) - scratch :])
    starts, size = _places(*(count * dtype.itemsize for count, dtype in last_extents))
    pitch = size + _APART if scratch and not shared else 0

    def places(bands: int) -> tuple[tuple[int, ...], int]:
        return _places(*shared(bands)) if shared else (starts, size + (bands - 1) * pitch)

    def interpret(addresses: Sequence[int], stream: object) -> None:
        memory = np.full(size, 0xFF, np.uint8)
        arrays = host_arrays([*addresses, *(address_of(memory) + at for at in starts)], extents)
        kernel([*arrays, np.float64(parameter), *np.array(numbers, np.int64)], 0, 0, tiles)

    if INTERPRETED:
        return interpret
    pack_addresses = struct.Struct(f"{len(extents) - len(starts)}Q").pack
    constants = struct.pack(f"d{len(numbers) + 1}q", parameter, *numbers, pitch)

    if most_bands <= 1 and size <= _KEPT_BYTES:
        # Converting the arguments at each call would take as long as a tiny kernel.
        run, zero, last = _UNCHECKED(kernel.address), _word(0), _word(tiles)
        return lambda addresses, _: run(
            pack_addresses(*addresses)
            + (_addresses(_kept.address, starts) + constants if scratch else constants),
            zero,
            zero,
            last,
        )
    run_alone = _PROTOTYPE(kernel.address)
    run_long = Runner(kernel.address, run_alone, work).run if most_bands > 1 else None

    def launch(addresses: Sequence[int], stream: object) -> None:
        threads = thread_count() if run_long else 1
        bands = min(threads, most_bands) if run_long else 1
        own, needed = places(bands)
        memory = _kept if needed <= _KEPT_BYTES else _Scratch(needed)
        packet = pack_addresses(*addresses) + _addresses(memory.address, own) + constants
        if run_long:
            run_long(packet, threads)
        else:
            run_alone(packet, 0, 0, tiles)

    return launch
