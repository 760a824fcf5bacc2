"""Clocks, and the floor: the time that a row's unavoidable memory traffic takes."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
import torch

#: The bytes that one pass reads, and the bytes that it writes.
Traffic = tuple[int, int]
_GPU_REPEATS = 20


def _cpu_sample(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _gpu_sample(call: Callable[[], Any]) -> float:
    """Time calls made back to back, so that host time shows if it cannot keep the GPU busy."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    call()
    start.record()
    for _ in range(_GPU_REPEATS):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / _GPU_REPEATS / 1000


def milliseconds(call: Callable[[], Any], gpu: bool, budget: float = 0.5) -> float:
    """Return the median time of a warm call, over `budget` seconds.

    There are at least five samples, unless they would take several seconds.
    """
    sample = _gpu_sample if gpu else _cpu_sample
    time.sleep(0.1)  # The last contender's threads may still be spinning.
    least = 5 if sample(call) * (_GPU_REPEATS if gpu else 1) < 1 else 1
    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < least or time.perf_counter() < deadline:
        samples.append(sample(call))
    return 1000 * statistics.median(samples)


@numba.njit(parallel=True, cache=True)
def _stream(source: Any, target: Any, blocks: int) -> None:
    """Read every word of `source` and write every word of `target`, a block of each in turn."""
    for block in numba.prange(blocks):
        read = source[len(source) * block // blocks : len(source) * (block + 1) // blocks]
        written = target[len(target) * block // blocks : len(target) * (block + 1) // blocks]
        seen = np.uint64(0)
        for at in range(len(read)):
            seen ^= read[at]
        for at in range(len(written)):
            written[at] = seen


def _cpu_floor(passes: Sequence[Traffic]) -> float:
    sources = [np.ones(read // 8, np.uint64) for read, _ in passes]

    def stream(block_bytes: int) -> list[Any]:
        targets = [np.empty(written // 8, np.uint64) for _, written in passes]
        for source, target in zip(sources, targets, strict=True):
            _stream(source, target, (source.nbytes + target.nbytes) // block_bytes)
        return targets

    # Which grain suits the prefetchers depends on the machine; the floor is the best of them.
    return min(milliseconds(lambda n=size: stream(n), False, 0.3) for size in (2**11, 2**14, 2**20))


@cache
def gpu_bytes_per_millisecond() -> float:
    """Return the rate of a large device copy, counting what it reads and what it writes."""
    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / milliseconds(lambda: target.copy_(source), True)


def floor(passes: Sequence[Traffic], gpu: bool) -> float:
    """Return the milliseconds that it takes to read the inputs and write new results, once."""
    return sum(map(sum, passes)) / gpu_bytes_per_millisecond() if gpu else _cpu_floor(passes)
