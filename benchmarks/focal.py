"""A rolling deviation, a mean over a disk and a mean of padded sequences, with their peers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch.nn import functional

import numbapool
from benchmarks.contest import Call, Contest
from benchmarks.rows import Statistic

PEERS = "numbagg", "bottleneck", "opencv", "cupy", "torch"
Entrants = dict[str, Callable[[], Call]]


def _ours(x: Any) -> Any:
    """Use NumPy arrays on the CPU and PyTorch tensors on the GPU."""
    return x if x.is_cuda else x.numpy()


def _unfolded_std(x: Any, taps: int) -> Any:
    """Take two passes over every window, as one would in PyTorch."""
    windows = functional.pad(x, (0, 0, taps - 1, 0), value=torch.nan).unfold(0, taps, 1)
    squares = (windows - windows.nanmean(-1, keepdim=True)).square().nansum(-1)
    counts = windows.isfinite().sum(-1)
    return torch.where(counts > 1, squares / (counts - 1), torch.nan).sqrt()


def _rolling_std(row: Statistic, x: Any) -> tuple[Entrants, Any]:
    x[torch.rand_like(x) < 0.05] = torch.nan
    array, taps, how = _ours(x), row.size, {"nan_policy": "omit", "ddof": 1}
    entrants: Entrants = {
        "numbapool": lambda: partial(numbapool.std_pool, array, taps, 1, "causal", axes=0, **how)
    }
    if x.is_cuda:
        entrants["torch"] = lambda: partial(_unfolded_std, x, taps)
    else:
        rolling = {"window": taps, "min_count": 2, "axis": 0}
        entrants |= {
            "numbagg": lambda: partial(import_module("numbagg").move_std, array, **rolling),
            "bottleneck": lambda: partial(
                import_module("bottleneck").move_std, array, **rolling, ddof=1
            ),
        }
    return entrants, torch.cat([_unfolded_std(part.double(), taps) for part in x.split(64, 1)], 1)


def _focal_mean(row: Statistic, x: Any) -> tuple[Entrants, Any]:
    """The border is OpenCV's default."""
    array, disk = _ours(x), numbapool.disk(row.size)
    weights = (disk / disk.sum()).astype(np.float32)

    def cupy() -> Call:
        arrays = map(import_module("cupy").asarray, (x, weights))
        return partial(import_module("cupyx.scipy.ndimage").correlate, *arrays, mode="mirror")

    def opencv() -> Call:
        return partial(import_module("cv2").filter2D, array, -1, weights)

    ours = partial(numbapool.avg_pool, array, disk, 1, "same", mode="mirror")
    padded = functional.pad(x[None].double(), [row.size] * 4, "reflect")[0]
    expected = torch.zeros_like(x, dtype=torch.float64)
    for down, across in np.argwhere(disk).tolist():
        expected += padded[down : down + x.shape[0], across : across + x.shape[1]]
    peer = {"cupy": cupy} if x.is_cuda else {"opencv": opencv}
    return {"numbapool": lambda: ours, **peer}, expected / disk.sum()


def _masked_mean(row: Statistic, x: Any) -> tuple[Entrants, Any]:
    items, length, _ = x.shape
    tokens = (torch.arange(length) <= torch.randint(length, (items, 1)))[..., None].to(x.device)

    def by_hand(x: Any) -> Any:
        return (x * tokens).sum(1, keepdim=True) / tokens.sum(1, keepdim=True)

    ours = partial(numbapool.adaptive_avg_pool, x, 1, axes=1, where=tokens)
    return {"numbapool": lambda: ours, "torch": lambda: partial(by_hand, x)}, by_hand(x.double())


_ROWS = {"rolling-std": _rolling_std, "focal-mean": _focal_mean, "masked-mean": _masked_mean}


def contest(row: Statistic, gpu: bool) -> Contest:
    """Make a row's data."""
    torch.manual_seed(0)
    x = torch.randn(row.shape(gpu), device="cuda" if gpu else "cpu")
    entrants, expected = _ROWS[row.name](row, x)
    return Contest(entrants, expected.float(), [(x.nbytes, 4 * expected.numel())])
