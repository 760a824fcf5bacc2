"""Keeps compiled kernels on disk.

Numba's own files have no checksum, so a damaged one crashes the process or computes something
else. They are also numbered through an index, where processes can overwrite each other's entries.
Here each kernel has one file with a checksum, named after all that its code depends on.
"""

from __future__ import annotations

import hashlib
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
from numba.core.caching import FunctionCache, NullCache
from numba.core.runtime import rtsys

from numbapool import _source

_TOOLS = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag


class _KernelFiles:
    """Stands in for Numba's index and data files. A key's `repr` must say all about a kernel."""

    def __init__(self, folder: str, name: str, dump: Callable[[Any], bytes]) -> None:
        self._folder, self._name, self._dump = Path(folder), name, dump

    def _path(self, key: Any) -> Path:
        digest = hashlib.sha256(repr((_TOOLS, key)).encode()).hexdigest()
        return self._folder / f"{self._name}.{digest[:16]}.kernel"

    @staticmethod
    def _seal(path: Path, contents: bytes) -> bytes:
        # With the name in it, a whole file in another's place fails too.
        return hashlib.sha256(path.name.encode() + contents).digest()

    def load(self, key: Any) -> Any:
        path, size = self._path(key), hashlib.sha256().digest_size
        stored = path.read_bytes()
        seal, contents = stored[:size], stored[size:]
        return pickle.loads(contents) if seal == self._seal(path, contents) else None

    def save(self, key: Any, kernel: Any) -> None:
        path, contents = self._path(key), self._dump(kernel)
        draft = path.with_name(f"{uuid.uuid4().hex}.draft")
        try:
            draft.write_bytes(self._seal(path, contents) + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def disk_cache(base: Any, function: Callable[..., Any]) -> Any:
    """Return a Numba cache of class `base` for a named kernel. No fault of it fails a call."""

    class ForgivingCache(base):  # type: ignore[misc]
        def _index_key(self, signature: Any, codegen: Any) -> Any:
            # The name says the rest. Numba would hash the closure, which differs on every run.
            return signature, codegen.magic_tuple()

        def load_overload(self, signature: Any, context: Any) -> Any:
            with suppress(Exception):
                # The public method first imports all that the compiler needs, for up to a second.
                # Compiled code needs only the runtime, and only on the CPU.
                if base is FunctionCache:
                    rtsys.initialize(context)
                return self._load_overload(signature, context)

        def save_overload(self, signature: Any, compiled: Any) -> None:
            with suppress(Exception):
                super().save_overload(signature, compiled)

    if not _source.is_known():
        return NullCache()
    try:
        # Numba picks a folder by the file that a function is in. This puts all kernels in one.
        cache = ForgivingCache(disk_cache)
    except (RuntimeError, OSError):  # There is no folder to write to.
        return NullCache()
    cache._cache_file = _KernelFiles(
        cache.cache_path, function.__qualname__, cache._cache_file._dump
    )
    return cache


def cache_folder() -> str | None:
    """Return the folder of the cached kernels, if one is in use."""
    folder: str | None = disk_cache(FunctionCache, cache_folder).cache_path
    return folder
