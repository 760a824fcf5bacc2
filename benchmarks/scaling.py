"""How time and memory grow with the cells, and speed with the threads, in each kernel family."""

from __future__ import annotations

import tracemalloc
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
import torch

import numbapool
from benchmarks import timing

_COLUMNS = 2048
#: On the CPU and on a GPU.
_USUAL_ROWS = 2**13, 2**15
_SECONDS = 0.15
LEGEND = (
    f"One plane of {_COLUMNS} columns and {_USUAL_ROWS[0]} rows, or {_USUAL_ROWS[1]} on a GPU, and"
    " one of ten times the rows. Times in ms, with the result's memory reused. MiB: the peak of"
    " what a warm call allocates besides its result. Threads are timed on the smaller plane."
)
_FILTER = {"stride": 1, "padding": "same"}
#: Each call, with what its plane holds.
_CALLS: dict[str, tuple[str, Callable[..., Any]]] = {
    "walk: max 3/2/1": ("noise", partial(numbapool.max_pool, window=3, stride=2, padding=1)),
    "slabs: disk(7)": ("noise", partial(numbapool.dilate, footprint=numbapool.disk(7))),
    "scan: deviation 31": ("noise", partial(numbapool.std_pool, window=31, **_FILTER)),
    "segmented: global mean": ("noise", partial(numbapool.adaptive_avg_pool, output_size=1)),
    "network: median 3": ("noise", partial(numbapool.median_pool, window=3, **_FILTER)),
    "ranks: median 15": ("noise", partial(numbapool.median_pool, window=15, **_FILTER)),
    "majority 5": ("labels", partial(numbapool.majority_pool, window=5, **_FILTER)),
    "blur, sigma 2": ("noise", partial(numbapool.gaussian_blur, sigma=2)),
    "correlation 5": ("noise", partial(numbapool.correlate, weights=np.ones((5, 5)))),
    "area, to 3/8": (
        "noise",
        lambda x, **out: numbapool.area_pool(x, [3 * n // 8 for n in x.shape], **out),
    ),
    "distances": ("mask", numbapool.distance_transform),
}


def _plane(content: str, rows: int, gpu: bool) -> Any:
    """Return float32 "noise", 20 "labels" in uint8, or a "mask" with a 0 in every 1000 cells."""
    x = torch.rand(rows, _COLUMNS, device="cuda" if gpu else "cpu")
    if content != "noise":
        x = x > 1e-3 if content == "mask" else x.mul_(20).to(torch.uint8)
    return x if gpu else x.numpy()


def on_known_pages(call: Callable[..., Any], x: Any, gpu: bool) -> float:
    """Time a call without the cost of new pages, which on a virtual machine can vary tenfold."""
    # PyTorch's allocator reuses a GPU's memory by itself.
    return timing.milliseconds(partial(call, x, out=None if gpu else call(x)), gpu, _SECONDS)


def _extra_bytes(call: Callable[[], Any], gpu: bool) -> int:
    """Return the peak of what a warm call allocates besides its result."""
    call()
    if gpu:
        torch.cuda.reset_peak_memory_stats()
        before, size = torch.cuda.memory_allocated(), call().nbytes
        return torch.cuda.max_memory_allocated() - before - size
    tracemalloc.start()
    size, (_, peak) = call().nbytes, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak - size


def _by_threads(call: Callable[..., Any], x: Any) -> dict[str, float]:
    most, times = numba.get_num_threads(), {}
    timed = partial(call, x, out=call(x))
    for count in sorted({most, *(2**power for power in range(most.bit_length()))}):
        numba.set_num_threads(count)
        times[f"{count} thread{'s' * (count > 1)}"] = timing.milliseconds(timed, False, _SECONDS)
    return times


def measure(gpu: bool, progress: Callable[[str], None]) -> list[dict[str, Any]]:
    """Measure every call."""
    results, planes = [], {}
    for name, (content, call) in _CALLS.items():
        progress(name)
        if content not in planes:
            planes[content] = [_plane(content, times * _USUAL_ROWS[gpu], gpu) for times in (1, 10)]
        usual, large = (on_known_pages(call, x, gpu) for x in planes[content])
        extra = [_extra_bytes(partial(call, x), gpu) / 2**20 for x in planes[content]]
        results.append(
            {
                "call": name,
                "ms": usual,
                "ms, tenfold": large,
                "times as long": large / usual,
                "MiB": extra[0],
                "MiB, tenfold": extra[1],
                **({} if gpu else _by_threads(call, planes[content][0])),
            }
        )
    return results
