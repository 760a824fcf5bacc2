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
from contextvars import ContextVar, copy_context
from pathlib import Path
from typing import Any

import llvmlite
import numba
import numpy as np

from numbapool._jit import internals, source

_TOOLS = numba.__version__, llvmlite.__version__, sys.implementation.cache_tag
_compiles = ContextVar("compiles", default=True)


def _locators() -> list[Any]:
    return internals.cache_locators(str(source.PACKAGE / "__init__.py"))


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

    def save(self, key: Any, contents: bytes) -> None:
        if not (folder := writable_folder()):
            return
        path = self._path(folder, key)
        draft = path.with_name(f"{uuid.uuid4().hex}.draft")
        try:
            draft.write_bytes(self._seal(path, contents) + contents)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


class NotCompiledError(Exception):
    """Raised in place of a compile under `without_compiling`. Its argument names the kernel."""


def without_compiling(run: Callable[[], None]) -> None:
    """Call a function that may load kernels, but compiles none."""
    context = copy_context()
    context.run(_compiles.set, False)
    context.run(run)


def cached(
    compiler: Any, function: Callable[..., Any], gpu: bool = False, is_kernel: bool = True
) -> Any:
    """Give the disk cache to what will compile a function that `name_kernel` has named."""

    def missed() -> None:
        if is_kernel and not _compiles.get():
            raise NotCompiledError(function.__qualname__)

    if source.is_known():
        internals.set_cache(compiler, function, _KernelFiles(function.__qualname__), gpu, missed)
    else:
        missed()
    return compiler


def name_kernel(function: Callable[..., Any], identity: object) -> None:
    """Name a function after everything that its code depends on.

    Kernels from one factory would otherwise share a cache file and a symbol,
    and could run each other's code.
    """
    key = source.AT_IMPORT, np.__version__, function.__module__, identity
    digest = hashlib.sha256(repr(key).encode()).hexdigest()
    function.__qualname__ = f"{function.__name__}_{digest[:24]}"
