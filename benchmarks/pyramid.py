"""A pyramid of a volume ten times the workers' memory, beside `dask.array.coarsen`.

Workers import this module, so it must not import PyTorch.
"""

from __future__ import annotations

import os
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
import psutil
import zarr
from distributed import Client, LocalCluster

from examples.pyramid import halved, write_pyramid

WORKERS = 2
WORKER_BYTES = 2**29
#: In uint16, ten times the memory of all workers.
SHAPE = (1280, 2048, 2048)
CHUNK = 128
LEVELS = 3
LEGEND = (
    f"{LEVELS} levels of {SHAPE} uint16, on {WORKERS} workers of {WORKER_BYTES >> 20} MiB each."
)


def _coarsened(volume: da.Array) -> da.Array:
    return da.coarsen(np.mean, volume, {0: 2, 1: 2, 2: 2}).round().astype(volume.dtype)


def _watched(work: Callable[[], Any], pids: list[int]) -> dict[str, float]:
    """Time some work, and sample the resident memory of the largest worker meanwhile."""
    workers, start = [psutil.Process(pid) for pid in pids], time.perf_counter()

    def largest() -> float:
        return max(worker.memory_info().rss for worker in workers) / 2**20

    samples = [largest()]
    with ThreadPoolExecutor(1) as thread:
        running = thread.submit(work)
        while not wait([running], 0.01).done:
            samples.append(largest())
        running.result()
    seconds = time.perf_counter() - start
    return {"seconds": seconds, "MiB at the start": samples[0], "MiB at the peak": max(samples)}


def _run(source: Path, target: Path, halve: Callable[[da.Array], da.Array]) -> dict[str, float]:
    """Write a pyramid on new workers, which have each made the same call once."""
    where = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    cluster = LocalCluster(
        n_workers=WORKERS, threads_per_worker=1, memory_limit=WORKER_BYTES, **where
    )
    with cluster, Client(cluster) as client:
        pids = client.run(os.getpid)
        for worker in pids:
            sample = halve(da.ones((2 * CHUNK,) * 3, np.uint16, chunks=-1))
            client.compute(sample.sum(), workers=worker).result()
        return _watched(
            lambda: list(write_pyramid(source, target, LEVELS, halve)), [*pids.values()]
        )


def measure(progress: Callable[[str], None]) -> list[dict[str, Any]]:
    """Write a volume of noise to a temporary folder, and time both ways to its pyramid."""
    results = []
    with tempfile.TemporaryDirectory() as name:
        folder, source = Path(name), Path(name, "volume")
        progress(f"writing {2 * np.prod(SHAPE) / 2**30:.1f} GiB to {folder}")
        volume = zarr.create_array(
            source, shape=SHAPE, dtype=np.uint16, chunks=(CHUNK,) * 3, compressors=None
        )
        noise = da.random.default_rng(0).integers(4096, size=SHAPE, dtype=np.uint16, chunks=CHUNK)
        da.store(noise, volume, lock=False)
        for method, halve in ("numbapool", halved), ("coarsen", _coarsened):
            progress(method)
            results.append({"method": method} | _run(source, folder / method, halve))
        progress("comparing")
        for level in range(1, LEVELS + 1):
            ours, theirs = (da.from_zarr(folder / one["method"], str(level)) for one in results)
            if not (ours == theirs).all().compute():
                raise AssertionError(f"the two pyramids differ at level {level}")
    return results
