"""Keeps compiled kernels on disk.

Numba's own files have no checksum, so a damaged one crashes the process or computes something
else. They are also numbered through an index, where processes can overwrite each other's entries.
Here each kernel has one file with a checksum, named after all that its code depends on.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import sys
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import llvmlite
import numba
from numba.core.caching import (
    FunctionCache,
    InTreeCacheLocator,
    NullCache,
    UserProvidedCacheLocator,
    UserWideCacheLocator,
)
from numba.core.runtime import rtsys

from numbapool._jit import source

_TOOLS = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
#: What a Numba cache asks of its locator as it is made. It keeps nothing there.
_NOWHERE = SimpleNamespace(get_cache_path=lambda: os.path.dirname(__file__), get_source_stamp=int)


def _locators() -> list[Any]:
    """Return Numba's places for the cache of this package, in the order that it tries them."""
    kinds = [UserProvidedCacheLocator] * bool(numba.config.CACHE_DIR)
    kinds += [InTreeCacheLocator, UserWideCacheLocator]
    return [kind(_locators, __file__) for kind in kinds]


def writable_folder() -> Path | None:
    """Return the folder that new kernels go to, if there is one."""
    for locator in _locators():
        with suppress(OSError):
            locator.ensure_cache_path()
            return Path(locator.get_cache_path())
    return None


def cache_folders() -> list[Path]:
    """Return the folders that kernels are loaded from: that one, and all that are read-only."""
    own, folders = writable_folder(), (Path(one.get_cache_path()) for one in _locators())
    return [one for one in folders if one == own or not os.access(one, os.W_OK)]


class _KernelFiles:
    """The files of one function's kernels. A key's `repr` must say all about a kernel."""

    def __init__(self, name: str) -> None:
        self._name = name

    def _path(self, folder: Path, key: Any) -> Path:
        digest = hashlib.sha256(repr((_TOOLS, key)).encode()).hexdigest()
        return folder / f"{self._name}.{digest[:16]}.kernel"

    @staticmethod
    def _seal(path: Path, contents: bytes) -> bytes:
        # With the name in it, a whole file in another's place fails too.
        return hashlib.sha256(path.name.encode() + contents).digest()

    def load(self, key: Any) -> Any:
        size = hashlib.sha256().digest_size
        for folder in cache_folders():
            with suppress(OSError):
                stored = (path := self._path(folder, key)).read_bytes()
                if stored[:size] == self._seal(path, stored[size:]):
                    return pickle.loads(stored[size:])
        return None

    def save(self, key: Any, contents: bytes, folder: Path) -> None:
        path = self._path(folder, key)
        draft = path.with_name(f"{uuid.uuid4().hex}.draft")
        try:
            draft.write_bytes(self._seal(path, contents) + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def disk_cache(base: Any, function: Callable[..., Any]) -> Any:
    """Return a Numba cache of class `base` for a named kernel. No fault of it fails a call."""
    files = _KernelFiles(function.__qualname__)

    class Packer(base._impl_class):  # type: ignore[misc]
        """Turns kernels into data and back. Numba's own insists on a folder that it can write."""

        def __init__(self, function: Callable[..., Any]) -> None:
            self._locator, self._filename_base = _NOWHERE, function.__qualname__

    class ForgivingCache(base):  # type: ignore[misc]
        _impl_class = Packer

        def load_overload(self, signature: Any, context: Any) -> Any:
            with suppress(Exception):
                # Numba's method first imports all that the compiler needs, for up to a second.
                # Compiled code needs only the runtime, and only on the CPU.
                if base is FunctionCache:
                    rtsys.initialize(context)
                # The name says the rest. Numba would hash the closure, which differs on every run.
                data = files.load((signature, context.codegen().magic_tuple()))
                return data and self._impl.rebuild(context, data)

        def save_overload(self, signature: Any, compiled: Any) -> None:
            with suppress(Exception):
                if (folder := writable_folder()) and self._impl.check_cachable(compiled):
                    key = signature, compiled.codegen.magic_tuple()
                    files.save(key, self._cache_file._dump(self._impl.reduce(compiled)), folder)

    return ForgivingCache(function) if source.is_known() else NullCache()
