"""What a view costs, beside the same call on a dense array of its shape."""

from __future__ import annotations

import statistics
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch

import numbapool
from benchmarks import timing

LEGEND = "Times in ms. A view: its time / that of dense, as the median of rounds that take turns."
_ROUNDS = 15
#: Each takes an array of one shape from a larger one.
_VIEWS: dict[str, Callable[[Any, int], Any]] = {
    "dense": lambda big, n: big.reshape(-1)[: n * n].reshape(n, n),
    "crop": lambda big, n: big[8 : n + 8, 8:-8],
    "odd crop": lambda big, n: big[5 : n + 5, 5:-11],
    "every other row": lambda big, n: big[::2, :n],
    "broadcast row": lambda big, n: big[0, :n].expand(n, n),
}


class Case(NamedTuple):
    """A call on a plane."""

    name: str
    call: Callable[[Any], Any]
    dtype: torch.dtype


CASES = (
    Case("dilate 3, uint8", partial(numbapool.dilate, size=3), torch.uint8),
    Case("dilate 3", partial(numbapool.dilate, size=3), torch.float32),
    Case("dilate 15", partial(numbapool.dilate, size=15), torch.float32),
    Case("mean 2/2", partial(numbapool.avg_pool, window=2), torch.float32),
    Case("median 3", partial(numbapool.median_pool, window=3, stride=1), torch.int16),
    Case("blur 2", partial(numbapool.gaussian_blur, sigma=2), torch.float32),
)


def measure(case: Case, gpu: bool) -> dict[str, Any]:
    """Return the dense array's time, and the views' as multiples of it."""
    torch.manual_seed(0)
    length = 8192 if gpu else 4096
    big = (255 * torch.rand(2 * length, length + 16, device="cuda" if gpu else "cpu")).to(
        case.dtype
    )
    views = {name: take(big, length) for name, take in _VIEWS.items()}
    calls = {name: partial(case.call, x if gpu else x.numpy()) for name, x in views.items()}
    rounds = [
        {name: timing.milliseconds(call, gpu, 0.02) for name, call in calls.items()}
        for _ in range(_ROUNDS)
    ]
    ratios = {name: statistics.median(one[name] / one["dense"] for one in rounds) for name in calls}
    del ratios["dense"]
    dense = statistics.median(one["dense"] for one in rounds)
    return {"call": case.name, "dense_ms": dense} | ratios
