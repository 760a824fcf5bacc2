"""Naming compiled kernels, and keeping them on disk."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.runtime import rtsys

from numbapool import _source

#: Held while a kernel is built, so that threads share one compile.
compile_lock = global_compiler_lock

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compile would wait for the lock for ever.
    os.register_at_fork(
        before=compile_lock.acquire,
        after_in_parent=compile_lock.release,
        after_in_child=compile_lock.release,
    )


def name_kernel(function: Callable[..., Any], identity: object) -> None:
    """Name a function after everything that its code depends on.

    Kernels from one factory would otherwise share a cache file and a symbol,
    and could run each other's code.
    """
    digest = hashlib.sha256(
        repr((_source.AT_IMPORT, np.__version__, identity)).encode()
    ).hexdigest()
    function.__qualname__ = f"{function.__name__}_{digest[:24]}"


def disk_cache(base: Any, function: Callable[..., Any]) -> Any:
    """Return a Numba cache of class `base` for a named kernel. No fault of it fails a call."""

    class ForgivingCache(base):  # type: ignore[misc]
        def _index_key(self, signature: Any, codegen: Any) -> Any:
            # The name says the rest. Numba would hash the closure, which differs on every run.
            return signature, codegen.magic_tuple()

        def load_overload(self, signature: Any, context: Any) -> Any:
            try:
                # The public method first imports all that the compiler needs, for up to a second.
                # Compiled code needs only the runtime, and only on the CPU.
                if base is FunctionCache:
                    rtsys.initialize(context)
                return self._load_overload(signature, context)
            except Exception:  # Unpickling a damaged file can raise anything.
                with suppress(OSError):
                    self.flush()
                return None

        def save_overload(self, signature: Any, compiled: Any) -> None:
            with suppress(Exception):
                super().save_overload(signature, compiled)

    def anchor() -> None:
        """Numba files a kernel by its function's module and name. This puts all in one folder."""

    anchor.__qualname__ = function.__qualname__
    if _source.digest() != _source.AT_IMPORT:  # Then nothing says which version is running.
        return NullCache()
    try:
        return ForgivingCache(anchor)
    except RuntimeError:  # There is no folder to write to.
        return NullCache()


def cache_folder() -> str | None:
    """Return the folder of the cached kernels, if one is in use."""
    folder: str | None = disk_cache(FunctionCache, cache_folder).cache_path
    return folder
