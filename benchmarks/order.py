"""Medians and majorities, with their peers."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

import numbapool
from benchmarks.contest import Call, Contest, UnsupportedError
from benchmarks.rows import Ranking

PEERS = "opencv", "scipy", "diplib", "bottleneck", "tinybrain", "fastmorph", "cupy"
Entrants = dict[str, Callable[[], Call]]
#: A result is checked at so many random places, and peers are left out above so many terms.
_SAMPLES, _MOST_TERMS = 2000, {"scipy": 2**29, "diplib": 2**33, "cupy": 2**35}


def _waves(shape: tuple[int, ...]) -> Any:
    """Return a smooth array, from -1 to 1."""
    along = np.ix_(*(np.arange(length, dtype=np.float32) for length in shape))
    return sum(np.sin(at / (17 + 9 * axis)) for axis, at in enumerate(along)) / len(shape)


def _data(row: Ranking, gpu: bool) -> Any:
    """Labels are blobs. The rest is a smooth image with noise."""
    shape, dtype, rng = row.shape(gpu), np.dtype(row.dtypes[gpu]), np.random.default_rng(0)
    if row.work.startswith("majority"):
        return (6 * _waves(shape) + 6).astype(dtype) * 1009
    x = 0.5 + 0.3 * _waves(shape) + 0.05 * rng.standard_normal(shape, np.float32)
    return x if dtype.kind == "f" else (x.clip(0, 1) * np.iinfo(dtype).max).astype(dtype)


def _median_filter(row: Ranking, x: Any, array: Any) -> tuple[Entrants, Callable[..., Any]]:
    """The border is the only one that OpenCV's median has."""
    footprint = (
        numbapool.disk(row.size) if row.work == "disk" else np.ones((row.size,) * x.ndim, bool)
    )
    padded = np.pad(x, len(footprint) // 2, "edge")

    def affordable(name: str) -> None:
        if x.size * footprint.size > _MOST_TERMS[name]:
            raise UnsupportedError

    def ndimage(name: str, module: str) -> Call:
        affordable(name)
        own = import_module("cupy").asarray if name == "cupy" else np.asarray
        median = import_module(module).median_filter
        return partial(median, own(array), footprint=own(footprint), mode="nearest")

    def opencv() -> Call:
        if x.ndim > 2 or row.work == "disk" or (row.size > 5 and x.dtype != np.uint8):
            raise UnsupportedError
        return partial(import_module("cv2").medianBlur, x, row.size)

    def diplib() -> Call:
        affordable("diplib")
        dip = import_module("diplib")
        kernel = dip.Kernel(dip.Image(footprint, None))
        return lambda: np.asarray(dip.MedianFilter(dip.Image(x, None), kernel, ["zero order"]))

    def median_at(*place: int) -> Any:
        window = padded[tuple(slice(at, at + len(footprint)) for at in place)]
        return np.sort(window[footprint])[footprint.sum() // 2]

    window = footprint if row.work == "disk" else footprint.shape
    ours = partial(numbapool.median_pool, array, window, 1, "same", mode="nearest")
    peers = {
        "opencv": opencv,
        "scipy": partial(ndimage, "scipy", "scipy.ndimage"),
        "diplib": diplib,
    }
    peers = peers if array is x else {"cupy": partial(ndimage, "cupy", "cupyx.scipy.ndimage")}
    return {"numbapool": lambda: ours, **peers}, median_at


def _rolling_median(row: Ranking, x: Any, array: Any) -> tuple[Entrants, Callable[..., Any]]:
    """CuPy cannot leave NaN out, so it gets none, and gives another result."""

    def cupy() -> Call:
        median = import_module("cupyx.scipy.ndimage").median_filter
        return partial(median, import_module("cupy").asarray(array.nan_to_num(0.5)), (row.size, 1))

    def bottleneck() -> Call:
        return partial(import_module("bottleneck").move_median, x, row.size, min_count=1, axis=0)

    def median_at(day: int, column: int) -> Any:
        cells = x[max(day + 1 - row.size, 0) : day + 1, column]
        return np.nan if np.isnan(cells).all() else np.nanmedian(cells)

    ours = partial(numbapool.median_pool, array, row.size, 1, "causal", axes=0, nan_policy="omit")
    peer = {"bottleneck": bottleneck} if array is x else {"cupy": cupy}
    return {"numbapool": lambda: ours, **peer}, median_at


def _majority(row: Ranking, x: Any, array: Any) -> tuple[Entrants, Callable[..., Any]]:
    """Both peers want Fortran's order, which the transpose has. They break ties in other ways."""
    box, slides = (row.size,) * x.ndim, row.work == "majority filter"

    def tinybrain() -> Call:
        downsample = import_module("tinybrain").downsample_segmentation
        return lambda: downsample(x.T, box)[0].T

    def fastmorph() -> Call:
        dilate, threads = import_module("fastmorph").dilate, torch.get_num_threads()
        return lambda: dilate(x.T, background_only=False, parallel=threads).T

    def majority_at(*place: int) -> Any:
        starts = [at - row.size // 2 if slides else at * row.size for at in place]
        window = x[tuple(slice(max(at, 0), at + row.size) for at in starts)]
        labels, votes = np.unique(window, return_counts=True)
        return labels[votes.argmax()]

    ours = partial(numbapool.majority_pool, array, box, *((1, "same") if slides else ()))
    peer = {"fastmorph": fastmorph} if slides else {"tinybrain": tinybrain}
    return {"numbapool": lambda: ours, **(peer if array is x else {})}, majority_at


_WORKS = {
    "box": _median_filter,
    "disk": _median_filter,
    "rolling": _rolling_median,
    "majority": _majority,
    "majority filter": _majority,
}


def contest(row: Ranking, gpu: bool) -> Contest:
    """Make a row's data. Plain NumPy would take minutes for all results, so some are checked."""
    x, rng = _data(row, gpu), np.random.default_rng(1)
    if row.work == "rolling":
        x[rng.random(x.shape) < 0.05] = np.nan
    array = torch.from_numpy(x).cuda() if gpu else x
    entrants, result_at = _WORKS[row.work](row, x, array)
    shape = [length // row.size if row.work == "majority" else length for length in x.shape]
    places = tuple(rng.integers(length, size=_SAMPLES) for length in shape)
    expected = np.array(list(map(result_at, *places)), x.dtype)

    def check(name: str, result: Any) -> None:
        found = (torch.as_tensor(result).cpu().numpy() if gpu else result)[places]
        if name in ("tinybrain", "fastmorph"):
            assert (found == expected).mean() > 0.9, name
        elif (name, row.work) != ("cupy", "rolling"):
            np.testing.assert_array_equal(found, expected, name, strict=True)

    return Contest(entrants, check, [(x.nbytes, x.itemsize * math.prod(shape))])
