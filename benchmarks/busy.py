"""Short calls while other processes keep every core busy: with threads, and on one."""

from __future__ import annotations

import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np

import numbapool

LEGEND = "Mean µs for a dilation of 512² cells, beside processes that spin."
_CALLS = {
    "size=3": {"size": 3},
    "size=15": {"size": 15},
    "disk(7)": {"footprint": numbapool.disk(7)},
}
#: Each round times both for so many seconds. The stalls are rare and long, so a median hides them.
_ROUNDS, _SECONDS = 4, 0.25


@contextmanager
def _spinning(count: int) -> Iterator[None]:
    command = [sys.executable, "-c", "print(flush=True)\nwhile True: pass"]
    others = [subprocess.Popen(command, stdout=subprocess.PIPE) for _ in range(count)]
    try:
        for other in others:
            other.stdout.readline()
        yield
    finally:
        for other in others:
            other.kill()
            other.communicate()


def _microseconds(x: np.ndarray, element: dict[str, Any], threads: int) -> float:
    numba.set_num_threads(threads)
    calls, start = 0, time.perf_counter()
    while time.perf_counter() < start + _SECONDS:
        numbapool.dilate(x, **element)
        calls += 1
    return 1e6 * (time.perf_counter() - start) / calls


def measure(progress: Callable[[str], None]) -> list[dict[str, Any]]:
    """Time each call with no, one and three other processes for each core."""
    x, cores = np.random.default_rng(0).random((512, 512), np.float32), numba.get_num_threads()
    results = []
    for element in _CALLS.values():
        numbapool.dilate(x, **element)
    for load in 0, 1, 3:
        with _spinning(load * cores):
            for name, element in _CALLS.items():
                progress(f"{name}, beside {load * cores} processes")
                rounds = [
                    [_microseconds(x, element, count) for count in (1, cores)]
                    for _ in range(_ROUNDS)
                ]
                alone, shared = np.mean(rounds, 0)
                results.append(
                    {
                        "call": name,
                        "others for each core": load,
                        "one thread": alone,
                        "all threads": shared,
                        "ratio": shared / alone,
                    }
                )
    return results
