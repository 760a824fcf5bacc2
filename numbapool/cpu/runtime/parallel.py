"""The one `prange` loop, and starting its threads without changing the process.

Kernels are serial C functions of a band of tiles. The loop calls them by address, so no
kernel pays for a parallel compile, and any of them can also run on the calling thread alone.
"""

from __future__ import annotations

import ctypes
import multiprocessing
import os
from collections.abc import Callable
from functools import partial
from typing import Any

import llvmlite.binding as llvm
import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from numbapool._jit import internals
from numbapool._jit.cache import cached, name_kernel
from numbapool._jit.first_use import once
from numbapool._jit.internals import cgutils
from numbapool.cpu.runtime import openmp
from numbapool.cpu.runtime.floats import OVERFLOW, C

_TIME_UTC, _PAUSE_SOFT = 1, 1
_WORD = ir.IntType(64)


def _external(name: str, arguments: int) -> Any:
    """Declare a C function of some words that returns an int, or nothing. `_link` finds it."""
    return types.ExternalFunction(f"numbapool_{name}", types.int32(*[types.int64] * arguments))


_get_environment, _set_environment = _external("fegetenv", 1), _external("fesetenv", 1)
_test_flags, _raise_flags = _external("fetestexcept", 1), _external("feraiseexcept", 1)
_get_count, _set_count = _external("get_num_threads", 0), _external("set_num_threads", 1)


def _link() -> None:
    """Point the declarations to C's library and to Numba's threading layer."""
    names = ["fegetenv", "fesetenv", "fetestexcept", "feraiseexcept", "timespec_get"]
    for name in names:
        exported = "_timespec64_get" if (name, os.name) == ("timespec_get", "nt") else name
        llvm.add_symbol(f"numbapool_{name}", ctypes.cast(C[exported], ctypes.c_void_p).value)
    for name in "get_num_threads", "set_num_threads":
        llvm.add_symbol(f"numbapool_{name}", internals.threading_symbol(name))


@intrinsic  # type: ignore[untyped-decorator]
def _room(_: Any) -> Any:
    """Return the address of enough of the stack for any platform's `fenv_t`."""

    def generate(_: Any, builder: ir.IRBuilder, __: Any, ___: Any) -> ir.Value:
        room = cgutils.alloca_once(builder, ir.ArrayType(_WORD, 8))
        return builder.ptrtoint(room, _WORD)

    return types.int64(), generate


@intrinsic  # type: ignore[untyped-decorator]
def _nanoseconds(_: Any) -> Any:
    """Read the clock, which Python could do only with the GIL."""

    def generate(_: Any, builder: ir.IRBuilder, __: Any, ___: Any) -> ir.Value:
        timespec = cgutils.alloca_once(builder, ir.ArrayType(_WORD, 2), zfill=True)
        signature = ir.FunctionType(ir.IntType(32), [timespec.type, _WORD])
        clock = cgutils.get_or_insert_function(builder.module, signature, "numbapool_timespec_get")
        builder.call(clock, [timespec, _WORD(_TIME_UTC)])
        pair = builder.load(timespec)
        seconds, rest = cgutils.unpack_tuple(builder, pair)
        return builder.add(builder.mul(seconds, _WORD(10**9)), rest)

    return types.int64(), generate


@intrinsic  # type: ignore[untyped-decorator]
def _new_least(_: Any, value: Any) -> Any:
    """Return the address of a word on the stack, for `_lower`.

    Numba's own reductions would make the loop about half as slow again to compile.
    """

    def generate(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        return builder.ptrtoint(cgutils.alloca_once_value(builder, values[0]), _WORD)

    return types.int64(types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _lower(_: Any, address: Any, value: Any) -> Any:
    """Lower the word at an address to a value, atomically, and return what it was."""

    def generate(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> ir.Value:
        word = builder.inttoptr(values[0], _WORD.as_pointer())
        return builder.atomic_rmw("min", word, values[1], "monotonic")

    return types.int64(types.int64, types.int64), generate


@intrinsic  # type: ignore[untyped-decorator]
def _call(_: Any, kernel: Any, packet: Any, band: Any, first: Any, last: Any) -> Any:
    def generate(_: Any, builder: ir.IRBuilder, __: Any, values: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [value.type for value in values[1:]])
        builder.call(builder.inttoptr(values[0], signature.as_pointer()), values[1:])

    return types.void(*[types.int64] * 5), generate


def _run_bands(
    kernel: int, packet: int, first: int, last: int, bands: int, threads: int
) -> tuple[float, float]:
    """Give each thread an equal band of tiles. Return the seconds that one would take, and these.

    The first is reckoned from the quickest band, as the others may have lost their cores.
    A band runs in the caller's floating-point environment, which says whether subnormal numbers
    are flushed, and an overflow is raised there too.
    """
    callers, count, quickest, in_range = _room(), _get_count(), _new_least(2**62), _new_least(1)
    _get_environment(callers)
    began = _nanoseconds()
    _set_count(threads)  # Any more would be woken and waited for too.
    for number in numba.prange(bands):
        band, tiles, own = numba.int64(number), last - first, _room()
        _get_environment(own)
        _set_environment(callers)
        start = _nanoseconds()
        low, high = first + tiles * band // bands, first + tiles * (band + 1) // bands
        _call(kernel, packet, band, low, high)
        _lower(quickest, _nanoseconds() - start)
        if _test_flags(OVERFLOW):
            _lower(in_range, 0)
        _set_environment(own)
    _set_count(count)
    if not _lower(in_range, 0):
        _raise_flags(OVERFLOW)
    return 1e-9 * bands * _lower(quickest, 0), 1e-9 * (_nanoseconds() - began)


def _start_threads() -> None:
    """Start Numba's threading layer, and put back the settings which that changes."""
    method = multiprocessing.get_start_method(allow_none=True)
    runtime = openmp.runtime()
    count = runtime and runtime.get_max_threads()
    numba.get_num_threads()
    if method is None:
        multiprocessing.set_start_method(None, force=True)
    if runtime:
        runtime.set_num_threads(count)
    if runtime and runtime.pause_resource_all:
        # A child would wait for ever for the threads of GNU OpenMP, as in PyTorch's operators.
        # Once they are ended, both processes start new ones when they need them.
        os.register_at_fork(before=partial(runtime.pause_resource_all, _PAUSE_SOFT))


@once
def parallel_loop() -> Callable[..., tuple[float, float]]:
    """Return `_run_bands`, compiled. Only one thread at a time may call it."""
    _start_threads()
    _link()
    name_kernel(_run_bands, OVERFLOW)
    loop = numba.njit(parallel=True, nogil=True, error_model="numpy")(_run_bands)
    loop = cached(loop, _run_bands, is_kernel=False)
    return loop.compile((types.int64,) * 6)  # type: ignore[no-any-return]
