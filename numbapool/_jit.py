"""Naming compiled kernels, and keeping them on disk."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from numba.core.caching import FunctionCache, NullCache
from numba.core.compiler_lock import global_compiler_lock

#: Held while a kernel is built, so that threads share one compile.
compile_lock = global_compiler_lock

if hasattr(os, "register_at_fork"):
    # A child forked in the middle of another thread's compile would wait for the lock for ever.
    os.register_at_fork(
        before=compile_lock.acquire,
        after_in_parent=compile_lock.release,
        after_in_child=compile_lock.release,
    )


@cache
def _source_digest() -> bytes:
    """Hash the whole package: Numba watches only the file that holds a kernel's loops."""
    digest = hashlib.sha256(np.__version__.encode())
    for path in sorted(Path(__file__).parent.rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.digest()


def name_kernel(function: Callable[..., Any], identity: object) -> None:
    """Name a function after everything that its code depends on.

    Kernels from one factory would otherwise share a cache file and a symbol,
    and could run each other's code.
    """
    digest = hashlib.sha256(_source_digest() + repr(identity).encode()).hexdigest()
    function.__name__ = function.__qualname__ = f"{function.__name__}_{digest[:24]}"


def disk_cache(base: Any, function: Callable[..., Any]) -> Any:
    """Return a Numba cache of class `base` for a named kernel. No fault of it fails a call."""

    class ForgivingCache(base):  # type: ignore[misc]
        def _index_key(self, signature: Any, codegen: Any) -> Any:
            # The name says the rest. Numba would hash the closure, which differs on every run.
            return signature, codegen.magic_tuple()

        def load_overload(self, signature: Any, context: Any) -> Any:
            try:
                return super().load_overload(signature, context)
            except Exception:  # Unpickling a damaged file can raise anything.
                with suppress(OSError):
                    self.flush()
                return None

        def save_overload(self, signature: Any, compiled: Any) -> None:
            with suppress(Exception):
                super().save_overload(signature, compiled)

    try:
        return ForgivingCache(function)
    except RuntimeError:  # There is no folder to write to.
        return NullCache()


def cache_folder() -> str | None:
    """Return the folder above the cached kernels of both backends, if one can be written."""
    path = disk_cache(FunctionCache, cache_folder).cache_path
    return path and str(Path(path).parent)
