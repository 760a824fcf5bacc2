"""What missing cells cost: calls with a tenth of them left out, beside the plain call."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch

import numbapool
from benchmarks import timing

_IMAGES, _SMALL_IMAGES, _RASTER = (32, 64, 112, 112), (64, 288, 35, 35), (4096, 4096)
#: A GPU's arrays are this many times as long.
_GPU_SCALE = 4


class Case(NamedTuple):
    """A function of `numbapool` with its arguments, on a float32 array."""

    name: str
    function: str
    shape: tuple[int, ...]
    options: dict[str, Any]


def _pooling(kind: str, shape: tuple[int, ...], *sizes: int, gradient: bool = False) -> Case:
    name = f"{kind} {'/'.join(map(str, sizes))}{', gradient' * gradient}"
    function = f"{kind.replace('mean', 'avg')}_pool{'_backward' * gradient}"
    options = dict(zip(("window", "stride", "padding"), sizes, strict=True))
    return Case(name, function, shape, options | {"axes": (-2, -1)})


LEGEND = "Times in ms. omit, where, masked: time / plain time."
CASES = (
    _pooling("max", _IMAGES, 3, 2, 1),
    _pooling("max", _IMAGES, 3, 2, 1, gradient=True),
    _pooling("mean", _RASTER, 2, 2, 0),
    _pooling("mean", _RASTER, 2, 2, 0, gradient=True),
    _pooling("mean", _SMALL_IMAGES, 3, 1, 1),
    _pooling("mean", _SMALL_IMAGES, 3, 1, 1, gradient=True),
    _pooling("mean", _RASTER, 7, 1, 3),
    _pooling("mean", _RASTER, 15, 1, 7),
    _pooling("mean", _RASTER, 31, 1, 15),
    _pooling("mean", _RASTER, 64, 64, 0),
    Case("dilate, box 31", "dilate", _RASTER, {"size": 31}),
    Case("dilate, disk 7", "dilate", _RASTER, {"footprint": numbapool.disk(7)}),
    Case("dilate, 5 x 5 weights", "dilate", _RASTER, {"weights": np.eye(5)}),
)


def _calls(case: Case, gpu: bool) -> Iterator[tuple[str, Callable[[], Any]]]:
    torch.manual_seed(0)
    shape = (case.shape[0] * (_GPU_SCALE if gpu else 1), *case.shape[1:])
    clean = torch.randn(shape, device="cuda" if gpu else "cpu")
    holed = clean.masked_fill(torch.rand_like(clean) < 0.1, torch.nan)
    clean, holed = (clean, holed) if gpu else (clean.numpy(), holed.numpy())
    call = partial(getattr(numbapool, case.function), **case.options)
    if case.function.endswith("_backward"):
        forward = getattr(numbapool, case.function.removesuffix("_backward"))
        call = partial(call, forward(clean, **case.options))
    torch.testing.assert_close(call(clean, nan_policy="omit"), call(clean))
    yield "plain", partial(call, clean)
    yield "omit", partial(call, holed, nan_policy="omit")
    yield "where", partial(call, clean, where=holed == holed)
    if not gpu:
        yield "masked", partial(call, np.ma.masked_invalid(holed))


def measure(case: Case, gpu: bool) -> dict[str, Any]:
    """Return the plain call's time, and the others' as multiples of it."""
    times = {name: timing.milliseconds(call, gpu) for name, call in _calls(case, gpu)}
    plain = times.pop("plain")
    return {"call": case.name, "plain_ms": plain} | {name: ms / plain for name, ms in times.items()}
