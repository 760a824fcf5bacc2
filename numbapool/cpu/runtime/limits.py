"""How many threads the user, and the place where the process runs, allow."""

from __future__ import annotations

import ctypes
import math
import os
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

import numba

from numbapool._jit import internals
from numbapool.cpu.runtime import openmp

#: The files that hold a control group's quota and period, in versions 2 and 1.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}
_BLAS_NAMES = "OPENBLAS", "GOTO", "MKL", "BLIS"


def cpu_quota(root: Path = Path("/")) -> float:
    """Return the cores' worth of time that Linux's control groups grant, as to a container."""
    quotas, lines = [math.inf], []
    with suppress(OSError):
        lines = (root / "proc/self/cgroup").read_text().splitlines()
    for _, controllers, path in (line.split(":", 2) for line in lines):
        for controller in _QUOTA_FILES.keys() & controllers.split(","):
            # A parent's quota binds too, and a container sees its own group as the top one.
            for group in PurePosixPath(path), *PurePosixPath(path).parents:
                folder = root.joinpath("sys/fs/cgroup", controller, *group.parts[1:])
                with suppress(OSError, ValueError):  # No quota is "max", or else -1.
                    texts = [(folder / name).read_text() for name in _QUOTA_FILES[controller]]
                    quota, period = map(int, " ".join(texts).split())
                    quotas.append(quota / period if quota > 0 else math.inf)
    return min(quotas)


@lru_cache(maxsize=64)
def _allowed(numbas: int, openmps: int, early: float) -> int:
    if "NUMBA_NUM_THREADS" in os.environ or numbas != numba.config.NUMBA_DEFAULT_NUM_THREADS:
        return numbas
    # Other code that starts Numba's threads resets OpenMP's count to Numba's.
    stated = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if openmps == numbas and stated.isdecimal():
        openmps = int(stated) or numbas
    return math.ceil(min(numbas, openmps, early, cpu_quota()))


class _EarlyLimit:
    """A limit of `threadpoolctl` that was set before OpenMP was loaded, and so missed it.

    While it lasts, it shows in the pool of NumPy's BLAS.
    """

    def __init__(self) -> None:
        controller = getattr(sys.modules.get("threadpoolctl"), "ThreadpoolController", None)
        # With a variable of its own, a pool's count says nothing about other pools.
        own = any(f"{name}_NUM_THREADS" in os.environ for name in _BLAS_NAMES)
        pools = controller().select(user_api="blas").lib_controllers if controller else []
        # Any that were loaded since, as SciPy's is by a compile, have missed it too.
        self._pool = None if own else min(pools, key=lambda one: one.num_threads or 0, default=None)
        self._count = self._pool and self._pool.num_threads
        if not self._count or self._count >= numba.config.NUMBA_NUM_THREADS:
            self._pool = None

    def threads(self) -> float:
        """Return the threads that it allows now."""
        if (pool := self._pool) and pool.num_threads == self._count:
            return float(pool.num_threads)
        self._pool = None
        return math.inf


class Limits:
    """All that limits the threads, once Numba's have started."""

    def __init__(self) -> None:
        # `numba.get_num_threads` calls this, after taking two locks.
        self._numbas = ctypes.PYFUNCTYPE(ctypes.c_int)(
            internals.threading_symbol("get_num_threads")
        )
        self._openmps = getattr(openmp.runtime(), "get_max_threads", self._numbas)
        self._early = _EarlyLimit()

    def threads(self) -> int:
        """Return how many a call on this thread may use now."""
        return _allowed(self._numbas(), self._openmps(), self._early.threads())
