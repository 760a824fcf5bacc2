"""Gaussian blur, correlation and area pooling, with their peers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import torch

import numbapool
from benchmarks.contest import Call, Contest, UnsupportedError
from benchmarks.rows import Weighted

PEERS = "opencv", "scipy", "diplib", "cupy", "torch"
Entrants = dict[str, Callable[[], Call]]
#: A result is checked at so many random places.
_SAMPLES = 500


def _ndimage(function: str, array: Any, *arguments: Any, **options: Any) -> Call:
    """Call SciPy's function, or on a GPU CuPy's."""
    if isinstance(array, np.ndarray):
        return partial(
            getattr(import_module("scipy.ndimage"), function), array, *arguments, **options
        )
    cupy, ndimage = import_module("cupy"), import_module("cupyx.scipy.ndimage")
    arguments = tuple(cupy.asarray(one) if torch.is_tensor(one) else one for one in arguments)
    return partial(getattr(ndimage, function), cupy.asarray(array), *arguments, **options)


def _weighted_at(x: Any, weights: Any) -> Callable[..., Any]:
    """The border is OpenCV's default."""
    padded = np.pad(x, len(weights) // 2, "reflect")
    return lambda *place: np.vdot(
        weights, padded[tuple(slice(at, at + len(weights)) for at in place)]
    )


def _blur(row: Weighted, x: Any, array: Any) -> tuple[Entrants, Callable[..., Any]]:
    sigma, radius = row.size, 4 * row.size
    taps = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    weights = np.prod(np.meshgrid(*[taps / taps.sum()] * x.ndim), 0)

    def opencv() -> Call:
        if x.ndim > 2:
            raise UnsupportedError
        return partial(import_module("cv2").GaussianBlur, x, weights.shape, sigma)

    def diplib() -> Call:
        dip = import_module("diplib")
        how = {"boundaryCondition": ["mirror"], "truncation": 4}
        return lambda: np.asarray(dip.GaussFIR(dip.Image(x, None), sigma, **how))

    ours = partial(numbapool.gaussian_blur, array, [sigma] * x.ndim, mode="mirror", dtype=x.dtype)
    ndimage = partial(_ndimage, "gaussian_filter", array, sigma, mode="mirror")
    peers = (
        {"opencv": opencv, "scipy": ndimage, "diplib": diplib} if array is x else {"cupy": ndimage}
    )
    return {"numbapool": lambda: ours, **peers}, _weighted_at(x, weights)


def _correlation(row: Weighted, x: Any, array: Any) -> tuple[Entrants, Callable[..., Any]]:
    weights = np.random.default_rng(2).random((row.size, row.size), np.float32) / row.size**2
    own = weights if array is x else torch.from_numpy(weights).cuda()
    ours = partial(numbapool.correlate, array, own, mode="mirror")
    ndimage = partial(_ndimage, "correlate", array, own, mode="mirror")
    on_host = {
        "opencv": lambda: partial(import_module("cv2").filter2D, x, -1, weights),
        "scipy": ndimage,
    }
    peers = on_host if array is x else {"cupy": ndimage}
    return {"numbapool": lambda: ours, **peers}, _weighted_at(x, weights.astype(float))


def _areas(row: Weighted, x: Any, array: Any) -> tuple[Entrants, Callable[..., Any]]:
    """No GPU library weighs parts of cells. PyTorch's "area" mode is the nearest that one has."""
    step = len(x) / row.size

    def opencv() -> Call:
        cv2 = import_module("cv2")
        return partial(cv2.resize, x, (row.size, row.size), interpolation=cv2.INTER_AREA)

    def in_whole_cells() -> Any:
        return torch.nn.functional.interpolate(array[None, None], row.size, mode="area")[0, 0]

    def mean_at(*place: int) -> Any:
        edges = np.arange(len(x) + 1)
        down, across = (np.diff(edges.clip(at * step, (at + 1) * step)) / step for at in place)
        return down[down > 0] @ x[down > 0] @ across

    peer = {"opencv": opencv} if array is x else {"torch": lambda: in_whole_cells}
    return {"numbapool": lambda: partial(numbapool.area_pool, array, row.size), **peer}, mean_at


_WORKS = {"blur": _blur, "correlation": _correlation, "areas": _areas}


def contest(row: Weighted, gpu: bool) -> Contest:
    """Make a row's data: noise from 0 to 255."""
    rng = np.random.default_rng(0)
    x = (255 * rng.random(row.shape(gpu), np.float32)).astype(row.dtype)
    entrants, result_at = _WORKS[row.work](row, x, torch.from_numpy(x).cuda() if gpu else x)
    shape = [row.size] * x.ndim if row.work == "areas" else x.shape
    places = tuple(rng.integers(length, size=_SAMPLES) for length in shape)
    expected = np.array(list(map(result_at, *places)))

    def check(name: str, result: Any) -> None:
        found = (torch.as_tensor(result).cpu().numpy() if gpu else result)[places]
        # A peer that cuts integers after each axis, or takes whole cells, still has to be beaten.
        ours, theirs = (0.501, 2) if x.dtype.kind == "u" else (1e-3, 30 if name == "torch" else 0.1)
        np.testing.assert_allclose(
            found, expected, 0, ours if name == "numbapool" else theirs, err_msg=name
        )

    return Contest(entrants, check, [(x.nbytes, x.itemsize * int(np.prod(shape)))])
