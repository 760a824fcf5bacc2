"""What happens on first use: importing a part of the package, and naming a kernel to compile."""

from __future__ import annotations

import hashlib
import importlib
import os
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numba.core.compiler_lock import global_compiler_lock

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


@cache
def imported(name: str) -> Any:
    """Import a module on first use. A fork waits for that too, or its child would hang on it."""
    with compile_lock:
        return importlib.import_module(name)


def name_kernel(function: Callable[..., Any], identity: object) -> None:
    """Name a function after everything that its code depends on.

    Kernels from one factory would otherwise share a cache file and a symbol,
    and could run each other's code.
    """
    digest = hashlib.sha256(
        repr((_source.AT_IMPORT, np.__version__, identity)).encode()
    ).hexdigest()
    function.__qualname__ = f"{function.__name__}_{digest[:24]}"
