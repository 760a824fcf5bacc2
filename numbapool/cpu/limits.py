"""How many threads the user, and the place where the process runs, allow."""

from __future__ import annotations

import math
import os
from contextlib import suppress
from functools import lru_cache
from pathlib import Path, PurePosixPath

import numba

#: The files that hold a control group's quota and period, in versions 2 and 1.
_QUOTA_FILES = {"": ["cpu.max"], "cpu": ["cpu.cfs_quota_us", "cpu.cfs_period_us"]}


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
def allowed_threads(numbas: int, openmps: int) -> int:
    """Return the threads that a call may use, given the counts of Numba and of OpenMP."""
    if "NUMBA_NUM_THREADS" in os.environ or numbas != numba.config.NUMBA_DEFAULT_NUM_THREADS:
        return numbas
    # Other code that starts Numba's threads resets OpenMP's count to Numba's.
    stated = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
    if openmps == numbas and stated.isdecimal():
        openmps = int(stated) or numbas
    return math.ceil(min(numbas, openmps, cpu_quota()))
