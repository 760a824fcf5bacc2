"""What a border mode costs, beside the same call with its padding ignored."""

from __future__ import annotations

import statistics
from functools import partial
from typing import Any, NamedTuple

import torch

import numbapool
from benchmarks import timing

LEGEND = "Times in ms. A mode: its time / that of ignore, as the median of rounds that take turns."
_MODES, _ROUNDS = ("ignore", "constant", "nearest", "reflect", "wrap"), 15
#: A GPU's arrays are this many times as long.
_GPU_SCALE = 8


class Case(NamedTuple):
    """A function of `numbapool` with a window and a stride, on an array in some layout."""

    name: str
    function: str
    window: Any
    stride: int
    shape: tuple[int, ...]
    layout: str
    dtype: torch.dtype = torch.float32


_RASTER, _IMAGE = ((2048, 2048), "HW"), ((4096, 4096), "HW", torch.uint8)
_PLANES, _PIXELS = ((32, 64, 56, 56), "NCHW"), ((32, 56, 56, 64), "NHWC")
_TILES, _VOLUME = ((128, 250, 250), "NHW"), ((128, 128, 128), "DHW")
CASES = (
    Case("max 3/1, 4096² uint8", "max_pool", 3, 1, *_IMAGE),
    Case("max over disk(1), 2048²", "max_pool", numbapool.disk(1), 1, *_RASTER),
    Case("mean 3/1, 2048²", "avg_pool", 3, 1, *_RASTER),
    Case("mean 15/1, 2048²", "avg_pool", 15, 1, *_RASTER),
    Case("max 3/2, 56² channels-last", "max_pool", 3, 2, *_PIXELS),
    Case("max 3/1, 56²", "max_pool", 3, 1, *_PLANES),
    Case("mean 5/1, 56²", "avg_pool", 5, 1, *_PLANES),
    Case("mean 16/16, 250²", "avg_pool", 16, 16, *_TILES),
    Case("mean 64/32, 250²", "avg_pool", 64, 32, *_TILES),
    *(Case(f"deviation {n}/1, 2048²", "std_pool", n, 1, *_RASTER) for n in (3, 9, 31, 101)),
    *(Case(f"deviation {n}/1, 128³", "std_pool", n, 1, *_VOLUME) for n in (9, 31)),
    Case("gradient of mean 3/1, 2048²", "avg_pool_backward", 3, 1, *_RASTER),
    Case("gradient of mean 3/1, 56²", "avg_pool_backward", 3, 1, *_PLANES),
    Case("gradient of max 3/1, 56²", "max_pool_backward", 3, 1, *_PLANES),
    Case("gradient of mean 15/1, 2048²", "avg_pool_backward", 15, 1, *_RASTER),
    Case("gradient of mean 64/32, 250²", "avg_pool_backward", 64, 32, *_TILES),
)


def measure(case: Case, gpu: bool) -> dict[str, Any]:
    """Return the default's time, and the others' as multiples of it."""
    torch.manual_seed(0)
    shape = (case.shape[0] * (_GPU_SCALE if gpu else 1), *case.shape[1:])
    x = (255 * torch.rand(shape, device="cuda" if gpu else "cpu")).to(case.dtype)
    arrays, geometry = [x if gpu else x.numpy()], (case.window, case.stride, "same")
    if case.function.endswith("_backward"):
        arrays.insert(0, numbapool.avg_pool(*arrays, *geometry, layout=case.layout))
    call = partial(getattr(numbapool, case.function), *arrays, *geometry, layout=case.layout)
    rounds = [
        {mode: timing.milliseconds(partial(call, mode=mode), gpu, 0.02) for mode in _MODES}
        for _ in range(_ROUNDS)
    ]
    ratios = {
        mode: statistics.median(one[mode] / one["ignore"] for one in rounds) for mode in _MODES[1:]
    }
    return {
        "call": case.name,
        "ignore_ms": statistics.median(one["ignore"] for one in rounds),
    } | ratios
