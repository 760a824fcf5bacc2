"""Clocks, and the floor: the time that a row's unavoidable memory traffic takes."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import numba
import numpy as np
import torch

#: The bytes that one pass reads, and the bytes that it writes.
Traffic = tuple[int, int]
#: Calls on a GPU are made back to back: so many at most, or as many as take these seconds.
_GPU_REPEATS, _GPU_SECONDS = 20, 0.01


def _cpu_sample(call: Callable[[], Any], repeats: int) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def _gpu_sample(call: Callable[[], Any], repeats: int) -> float:
    """Time calls made back to back, so that host time shows if it cannot keep the GPU busy."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    if repeats > 1:
        call()
    start.record()
    for _ in range(repeats):
        call()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / repeats / 1000


def milliseconds(call: Callable[[], Any], gpu: bool, budget: float = 0.5) -> float:
    """Return the median time of a warm call, over `budget` seconds.

    There are at least five samples, unless they would take ten times as long.
    """
    sample = _gpu_sample if gpu else _cpu_sample
    if not gpu:
        time.sleep(min(budget, 0.1))  # The last contender's threads may still be spinning.
    first = sample(call, 1)
    if first > budget:  # It may have compiled.
        first = sample(call, 1)
    if first > 1:
        return 1000 * first
    repeats = min(_GPU_REPEATS, math.ceil(_GPU_SECONDS / first))
    samples, deadline = [], time.perf_counter() + budget
    while len(samples) < (5 if first < 2 * budget else 1) or time.perf_counter() < deadline:
        samples.append(sample(call, repeats))
    return 1000 * statistics.median(samples)


def result_and_milliseconds(call: Callable[[], Any], gpu: bool, budget: float) -> tuple[Any, float]:
    """Return a call's result and its time. One that takes seconds on a CPU is made only once."""
    start = time.perf_counter()
    result = call()
    first = time.perf_counter() - start
    return result, 1000 * first if first > 0.5 and not gpu else milliseconds(call, gpu, budget)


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


def _cpu_floor(passes: Sequence[Traffic], budget: float) -> float:
    sources = [np.ones(read // 8, np.uint64) for read, _ in passes]

    def stream(block_bytes: int) -> list[Any]:
        targets = [np.empty(written // 8, np.uint64) for _, written in passes]
        for source, target in zip(sources, targets, strict=True):
            _stream(source, target, (source.nbytes + target.nbytes) // block_bytes + 1)
        return targets

    # Which grain suits the prefetchers depends on the machine; the floor is the best of them.
    grains = 2**11, 2**14, 2**20
    return min(milliseconds(partial(stream, grain), False, budget) for grain in grains)


@cache
def gpu_bytes_per_millisecond() -> float:
    """Return the rate of a large device copy, counting what it reads and what it writes."""
    source = torch.rand(2**28, device="cuda")
    target = torch.empty_like(source)
    return 2 * source.nbytes / milliseconds(lambda: target.copy_(source), True)


def floor(passes: Sequence[Traffic], gpu: bool, budget: float = 0.3) -> float:
    """Return the milliseconds that it takes to read the inputs and write new results, once."""
    if gpu:
        return sum(map(sum, passes)) / gpu_bytes_per_millisecond()
    return _cpu_floor(passes, budget)
