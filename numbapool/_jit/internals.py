"""The private interfaces of Numba and numba-cuda that are used outside the pipelines."""

from __future__ import annotations

import ctypes
import importlib
import os
from collections.abc import Callable
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

import llvmlite.binding
import numba
from numba.core import caching
from numba.core import cgutils as cgutils
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys
from numba.np.numpy_support import as_dtype as as_dtype

#: Numba holds it while it compiles.
compile_lock = global_compiler_lock
#: What a Numba cache asks of its locator as it is made. It keeps nothing there.
_NOWHERE = SimpleNamespace(get_cache_path=lambda: os.path.dirname(__file__), get_source_stamp=int)


def cpu_features() -> list[str]:
    """List the features that Numba compiles for, such as "+avx2"."""
    stated = numba.config.CPU_FEATURES
    return str(get_host_cpu_features() if stated is None else stated).split(",")


def cache_locators(path: str) -> list[Any]:
    """Return Numba's places for the cache of a source file, in the order that it tries them."""
    kinds = [caching.UserProvidedCacheLocator] * bool(numba.config.CACHE_DIR)
    kinds += [caching.InTreeCacheLocator, caching.UserWideCacheLocator]
    return [kind(cache_locators, path) for kind in kinds]


def set_cache(
    compiler: Any, function: Callable[..., Any], files: Any, gpu: bool, missed: Callable[[], None]
) -> None:
    """Make what will compile a function keep it in `files`. No fault of theirs fails it.

    `missed` is called before a compile.
    """
    base = caching.FunctionCache
    if gpu:
        base = importlib.import_module("numba.cuda.dispatcher").CUDACache

    class Packer(base._impl_class):  # type: ignore[misc,name-defined]
        """Turns kernels into data and back. Numba's own insists on a folder that it can write."""

        def __init__(self, function: Callable[..., Any]) -> None:
            self._locator, self._filename_base = _NOWHERE, function.__qualname__

    class ForgivingCache(base):  # type: ignore[misc,valid-type]
        _impl_class = Packer

        def load_overload(self, signature: Any, context: Any) -> Any:
            with suppress(Exception):
                # Numba's method first imports all that the compiler needs, for up to a second.
                # Compiled code needs only the runtime, and only on the CPU.
                if not gpu:
                    rtsys.initialize(context)
                # The name says the rest. Numba would hash the closure, which differs on every run.
                if data := files.load((signature, context.codegen().magic_tuple())):
                    return self._impl.rebuild(context, data)
            return missed()

        def save_overload(self, signature: Any, compiled: Any) -> None:
            with suppress(Exception):
                if self._impl.check_cachable(compiled):
                    key = signature, compiled.codegen.magic_tuple()
                    files.save(key, self._cache_file._dump(self._impl.reduce(compiled)))

    compiler._cache = ForgivingCache(function)


def threading_symbol(name: str) -> int:
    """Return the address of the threading layer's `get_num_threads` or `set_num_threads`."""
    return int(llvmlite.binding.address_of_symbol(name))


def openmp_layer() -> ctypes.PyDLL:
    """Load Numba's threading layer for OpenMP, or raise `ImportError`."""
    return ctypes.PyDLL(importlib.import_module("numba.np.ufunc.omppool").__file__)


def start_cuda() -> None:
    """Load CUDA's driver, without making a context."""
    importlib.import_module("numba.cuda").cudadrv.driver.driver.ensure_initialized()


def cuda_function(compiled: Any) -> Any:
    """Return what holds the driver's `handle` of a compiled kernel."""
    return compiled.library.get_cufunc()


def owns_gpu_memory(array: Any) -> bool:
    """Tell a managed or mapped array from a slice or a copy of it, which has its class too."""
    return hasattr(array, "gpu_data")
