"""The arrays of a random call, as tensors on the device that runs it."""

from __future__ import annotations

import math
from typing import Any

import torch
from torch.nn import functional

from benchmarks.cliffs.calls import Draw

#: The share of cells that are missing.
_GAPS = 0.1
#: float32 tells so many numbers from 0 to 1 apart at even steps.
_DISTINCT = 2**24


def _patches(draw: Draw, device: str) -> Any:
    """Return numbers from 0 to 1 in patches: with round edges for a mask, and else as tiles."""
    planes = math.prod(draw.shape) // math.prod(draw.lengths)
    coarse = torch.rand(planes, 1, *(n // draw.grain + 2 for n in draw.lengths), device=device)
    mode = ("linear", "bilinear", "trilinear")[draw.rank - 1] if draw.levels == 2 else "nearest"
    others = [n for axis, n in enumerate(draw.shape) if axis not in draw.axes]
    fine = functional.interpolate(coarse, draw.lengths, mode=mode).reshape(*others, *draw.lengths)
    return fine.movedim(tuple(range(-draw.rank, 0)), draw.axes)


def _values(draw: Draw, device: str) -> Any:
    cells = math.prod(draw.shape)
    if draw.gradient:  # Libraries break ties in their own ways, so a window must have none.
        count = min(cells, _DISTINCT)
        distinct = (torch.randperm(count, device=device) + 1).float() / 2 ** (
            count - 1
        ).bit_length()
        return distinct.repeat(-(-cells // count))[:cells].reshape(draw.shape)
    patchy = draw.content == "patches"
    values = _patches(draw, device) if patchy else torch.rand(draw.shape, device=device)
    if draw.levels:
        values = (values * draw.levels).floor().clamp(max=draw.levels - 1)
    elif "float" not in draw.dtype:
        values *= torch.iinfo(getattr(torch, draw.dtype)).max
    labels = draw.work == "labels"
    if draw.content == "seeds":
        seeds = torch.rand(draw.shape, device=device) < draw.grain**-draw.rank
        values = (values + 1) * seeds if labels else ~seeds
    if labels or draw.work == "distances":  # Peers are wrong in a plane with nothing to be near.
        corner = tuple(0 if axis in draw.axes else slice(None) for axis in range(values.ndim))
        values[corner] = labels
    return values


def _laid_out(draw: Draw, values: Any) -> Any:
    """Copy values to the call's dtype and memory order, inside a larger array if it is a view."""
    strides, start = [0] * values.ndim, int(draw.view == "one channel")
    step = 3 if draw.view == "one channel" else 1
    for axis in range(values.ndim)[:: 1 if draw.fortran else -1]:
        if draw.view == "every other row" and axis == draw.axes[0]:
            step *= 2
        margin = 3 * (draw.view == "crop" and axis in draw.axes)
        strides[axis], start = step, start + margin * step
        step *= draw.shape[axis] + 2 * margin
    dtype = getattr(torch, draw.dtype)
    memory = torch.empty(step, dtype=dtype, device=values.device)
    return memory.as_strided(draw.shape, strides, start).copy_(values.to(dtype))


def arrays(draw: Draw, gpu: bool) -> tuple[Any, Any]:
    """Return `x`, and `where` or None."""
    torch.manual_seed(0)
    device = "cuda" if gpu else "cpu"
    values, where = _values(draw, device), None
    if draw.gaps == "omit":
        values[torch.rand_like(values) < _GAPS] = torch.nan
    elif draw.gaps == "where":
        where = torch.empty_like(_laid_out(draw, values), dtype=torch.bool)
        where.copy_(torch.rand(draw.shape, device=device) >= _GAPS)
    return _laid_out(draw, values), where
