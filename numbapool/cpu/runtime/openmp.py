"""The OpenMP runtime that Numba's threads share with PyTorch and other libraries, on Linux."""

from __future__ import annotations

import ctypes
import sys
from functools import cache
from typing import Any, NamedTuple

from numbapool._jit import internals


class Runtime(NamedTuple):
    """Its functions, without their prefix."""

    get_max_threads: Any
    set_num_threads: Any
    #: None before OpenMP 5.
    pause_resource_all: Any


@cache
def runtime() -> Runtime | None:
    """Load the runtime, if there is one. That reads its variables, so an import must not do it."""
    if sys.platform != "linux":
        return None
    try:
        layer = internals.openmp_layer()
    except ImportError:
        return None
    # There may be two copies. This is the order in which Numba's layer looks.
    libraries = ctypes.PyDLL(None), layer
    found = ([getattr(one, f"omp_{name}", None) for one in libraries] for name in Runtime._fields)
    return Runtime(*(first or second for first, second in found))
