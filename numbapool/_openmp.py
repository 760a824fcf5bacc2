"""The OpenMP runtime that Numba's threads share with PyTorch and other libraries, on Linux.

It is loaded with the package, which starts no thread, because `threadpoolctl` can limit
only a runtime that it finds loaded.
"""

from __future__ import annotations

import ctypes
import importlib
import sys
from typing import Any


def _libraries() -> list[ctypes.CDLL]:
    """Return where Numba's OpenMP layer finds its functions, in the order that it looks."""
    if sys.platform != "linux":
        return []
    try:
        layer = importlib.import_module("numba.np.ufunc.omppool")
    except ImportError:
        return []
    return [ctypes.PyDLL(None), ctypes.PyDLL(layer.__file__)]


def _function(name: str) -> Any:
    return next((getattr(one, name) for one in _libraries() if hasattr(one, name)), None)


#: Each is None without a runtime. The last is also missing before OpenMP 5.
get_max_threads = _function("omp_get_max_threads")
set_num_threads = _function("omp_set_num_threads")
pause_resource_all = _function("omp_pause_resource_all")
