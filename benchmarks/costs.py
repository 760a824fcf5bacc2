"""Costs other than throughput: tiny calls, starting up, compiling, and a large box."""

from __future__ import annotations

import itertools
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.nn import functional

import numbapool
from benchmarks import scaling
from numbapool.torch import replace_pooling

LEGEND = "A dash marks a cost that has no target of its own."
#: What is measured, its value, and the most that it should be.
Cost = tuple[str, float, float | str]

_PAUSE = 0.1
_NCHW = {"layout": "NCHW"}
_GRADIENT = torch.ops.aten.max_pool2d_with_indices_backward.default
_THINNEST = "the thinnest autograd.Function"
_SETUP = {
    False: "import numpy as np; ones = lambda *shape: np.ones(shape, np.float32)",
    True: "import torch; ones = lambda *shape: torch.ones(shape, device='cuda')",
}


class _Thinnest(torch.autograd.Function):
    """The least that a max 3/2/1 with a gradient in Python can cost, on PyTorch's own kernels."""

    @staticmethod
    def forward(ctx: Any, x: torch.Tensor) -> torch.Tensor:
        y, indices = functional.max_pool2d_with_indices(x, 3, 2, 1)
        ctx.save_for_backward(x, indices)
        return y

    @staticmethod
    def backward(ctx: Any, grad: torch.Tensor) -> torch.Tensor:
        x, indices = ctx.saved_tensors
        return _GRADIENT(grad, x, (3, 3), (2, 2), (1, 1), (1, 1), False, indices)


def _microseconds(calls: dict[str, Callable[[], Any]], gpu: bool) -> dict[str, float]:
    """Return the host's time for some calls: the best mean of many short loops, taken in turn."""
    best = dict.fromkeys(calls, math.inf)
    for _, (name, call) in itertools.product(range(60), calls.items()):
        start = time.perf_counter()
        for _ in range(100):
            call()
        best[name] = min(best[name], (time.perf_counter() - start) * 1e4)
        if gpu:
            torch.cuda.synchronize()
    return best


def _tiny_calls(gpu: bool) -> Iterator[Cost]:
    tensor, disk = torch.rand(1, 1, 8, 8, device="cuda" if gpu else "cpu"), numbapool.disk(2)
    if gpu:
        import cupy

        arrays = {"tensor": tensor, "CuPy array": cupy.from_dlpack(tensor)}
    else:
        arrays = {"ndarray": tensor.numpy(), "tensor": tensor}
    calls = {}
    for name, x in arrays.items():
        calls[f"max 3/2/1 of a tiny {name}"] = partial(numbapool.max_pool, x, 3, 2, 1, **_NCHW)
        calls[f"disk(2) of a tiny {name}"] = partial(numbapool.dilate, x, disk, **_NCHW)
    calls["max 3/2/1 in PyTorch"] = partial(functional.max_pool2d, tensor, 3, 2, 1)
    for name, taken in _microseconds(calls, gpu).items():
        yield f"µs for {name}", taken, "-" if "PyTorch" in name else 30 if gpu else 10


def _both_passes(gpu: bool) -> Iterator[Cost]:
    leaf = torch.rand(1, 1, 8, 8, device="cuda" if gpu else "cpu", requires_grad=True)
    grad = torch.rand(1, 1, 4, 4, device=leaf.device)
    ours = {
        "a direct call": lambda x: numbapool.max_pool(x, 3, 2, 1, layout="NCHW"),
        "a replaced module": replace_pooling(nn.MaxPool2d(3, 2, 1)),
        # PyTorch refuses this padding.
        "a replaced module on numbapool's kernels": replace_pooling(nn.MaxPool2d(3, 3, 2)),
    }
    pools = {"PyTorch's module": nn.MaxPool2d(3, 2, 1), _THINNEST: _Thinnest.apply, **ours}
    calls = {
        name: lambda f=f: torch.autograd.grad(f(leaf), leaf, grad) for name, f in pools.items()
    }
    times = _microseconds(calls, gpu)
    for name, taken in times.items():
        yield f"µs for both passes of {name}", taken, "-"
    for name in ours:
        yield f"times as long as {_THINNEST}: {name}", times[name] / times[_THINNEST], 1.3


def _printed(code: str, folder: str) -> Any:
    """Return the JSON from a new process, whose kernels and bytecode are cached in a folder."""
    environment = os.environ | {
        "NUMBA_CACHE_DIR": folder,
        "PYTHONPYCACHEPREFIX": os.path.join(os.path.dirname(folder), "bytecode"),
        "PYTHONDONTWRITEBYTECODE": "",
        "NUMBAPOOL_POSTPONE": "",
        "CUDA_CACHE_DISABLE": "1",
    }
    return json.loads(subprocess.check_output([sys.executable, "-c", code], env=environment))


def _seconds(setup: str, timed: str, folder: str) -> float:
    """Time some code in such a process."""
    code = f"import time\n{setup}\nstart = time.perf_counter()\n{timed}\n"
    return float(_printed(code + "print(time.perf_counter() - start)", folder))


def _starting(gpu: bool) -> Iterator[Cost]:
    setup = f"{_SETUP[gpu]}; import numbapool; x = ones(8, 64, 112, 112); plane = ones(2048, 2048)"
    first = "numbapool.max_pool(x, 3, 2, 1, layout='NCHW')"
    boxes = "for size in range(3, 52, 2): numbapool.dilate(plane, size=size)"
    with tempfile.TemporaryDirectory() as root:
        used, fresh, other = (os.path.join(root, name) for name in ("used", "fresh", "other"))
        _seconds(setup, first, used)
        imports = [_seconds("import numba", "import numbapool", used) for _ in range(3)]
        yield "s to import, after Numba", statistics.median(imports), 0.1
        yield "s for the first call ever", _seconds(setup, first, fresh), 3
        later = [_seconds(setup, first, used) for _ in range(3)]
        yield "s for the first call in a later process", statistics.median(later), 0.5
        yield (
            "s for every odd box from 3 to 51, from an empty cache",
            _seconds(setup, boxes, other),
            15,
        )
        tour = f"import json, benchmarks.sitting as one; print(json.dumps(one.seconds({gpu})))"
        calls = _printed(tour, os.path.join(root, "sitting")).values()
        yield f"s for {len(calls)} varied calls, from an empty cache", sum(calls), "-"
        yield f"of those that pause for over {_PAUSE} s", sum(one > _PAUSE for one in calls), "-"


def _large_box(gpu: bool) -> Iterator[Cost]:
    x = torch.rand([8192 if gpu else 4096] * 2, device="cuda" if gpu else "cpu")
    small, large = (
        scaling.on_known_pages(partial(numbapool.dilate, size=size), x if gpu else x.numpy(), gpu)
        for size in (15, 101)
    )
    yield "times as long for a box of 101 as for one of 15", large / small, 2


def measure(gpu: bool, progress: Callable[[str], None]) -> list[dict[str, Any]]:
    """Measure every cost."""
    results = []
    for costs in _tiny_calls, _both_passes, _starting, _large_box:
        for name, value, most in costs(gpu):
            progress(name)
            results.append({"cost": name, "measured": value, "at most": str(most)})
    return results
