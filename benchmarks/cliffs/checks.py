"""Decides whether numbapool's result of a random call is right, and whether a peer's is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from benchmarks.cliffs.calls import CHAINS, Draw
from benchmarks.cliffs.reference import Place, Reference
from benchmarks.contest import UnsupportedError

#: Errors are measured against the largest result. Integers may also be rounded.
_TOLERANCES = {"float16": 1e-3, "float32": 1e-5, "float64": 1e-11}
_GRADIENT_TOLERANCE = 1e-4
#: A peer that only rounds worse, as running sums do, still has to be beaten.
_PEER_TOLERANCE = 1e-2
#: The reference gives so many results for each check, or fewer if each takes a step for every tap.
_PLACES, _STEPS = 200, 2**12


def _random_places(shape: Sequence[int], count: int) -> list[Place]:
    """Along each axis, a third of them are within three cells of an end."""
    rng = np.random.default_rng(0)
    anywhere = rng.integers(shape, size=(count, len(shape)))
    at_ends = rng.integers(-3, 3, anywhere.shape) % shape
    return list(
        map(tuple, np.where(rng.random(anywhere.shape) < 1 / 3, at_ends, anywhere).tolist())
    )


def _disputed_places(ours: Any, theirs: Any, count: int) -> list[Place]:
    """Return where two results differ the most."""
    gaps = (ours.nan_to_num(1e30) - theirs.nan_to_num(1e30)).abs().flatten()
    largest, flat = gaps.topk(min(count, len(gaps)))
    along = np.unravel_index(flat[largest > 0].cpu().numpy(), tuple(ours.shape))
    return list(map(tuple, np.transpose(along).tolist()))


def _at(result: Any, places: list[Place]) -> list[float]:
    return result[tuple(map(list, zip(*places, strict=True)))].tolist()


def _tolerances(draw: Draw, scale: float) -> tuple[float, float]:
    """Return the largest errors of numbapool and of a peer."""
    whole = "float" not in draw.result_dtype
    if draw.work in ("extremes", "majority", "labels") or (draw.work == "ranks" and whole):
        return 0, 0
    ours = _TOLERANCES["float32" if whole else draw.result_dtype] * scale + 0.5 * whole
    return ours, _PEER_TOLERANCE * scale + whole


def _near(found: float, wanted: Sequence[float], tolerance: float) -> bool:
    return bool(np.isclose(found, wanted, 0, tolerance, equal_nan=True).any())


def check_result(draw: Draw, reference: Reference, ours: Any, theirs: Any) -> None:
    """Ask the reference at random places, and where numbapool and a peer differ the most."""
    ours = torch.as_tensor(ours)
    assert ours.dtype == getattr(torch, draw.result_dtype), f"the dtype is {ours.dtype}"
    before, after = draw.margins
    lengths = [(n + before + after - draw.window) // draw.stride + 1 for n in draw.lengths]
    first, last = draw.axes[0], draw.axes[-1]
    shape = *draw.shape[:first], *draw.options.get("output_size", lengths), *draw.shape[last + 1 :]
    assert ours.shape == shape, f"the shape is {ours.shape}, and not {shape}"

    chained = max(map(len, CHAINS.get(draw.function, [()]))) > 1
    count = _STEPS // draw.taps if chained else _STEPS**2 // draw.window**draw.rank
    count = min(max(count, 4), _PLACES)
    ours, places = ours.double(), _random_places(shape, count)
    if theirs is not None:
        theirs = torch.as_tensor(theirs).to(ours.device).double()
        if theirs.shape != shape:
            raise UnsupportedError(f"its shape is {theirs.shape}")
        places += _disputed_places(ours, theirs, count)

    answers = [reference.answers(place) for place in places]
    if "float" in draw.result_dtype:
        answers = [np.array(one, draw.result_dtype).tolist() for one in answers]
    scale = np.nanmax(np.abs([one[0] for one in answers]), initial=0)
    tolerance, peer_tolerance = _tolerances(draw, scale)
    for place, found, (wanted, *_) in zip(places, _at(ours, places), answers, strict=True):
        assert _near(found, [wanted], tolerance), f"{found} at {place} should be {wanted}"
    if theirs is not None:
        for place, found, wanted in zip(places, _at(theirs, places), answers, strict=True):
            if not _near(found, wanted, peer_tolerance):
                raise UnsupportedError(f"its {found} at {place} should be {wanted[0]}")


def check_gradient(expected: Any, ours: Any, theirs: Any) -> None:
    """Compare whole gradients with one in float64."""
    scale = expected.abs().max().item()
    torch.testing.assert_close(ours.double(), expected, rtol=0, atol=_GRADIENT_TOLERANCE * scale)
    if theirs is not None and not (theirs - expected).abs().max() <= _PEER_TOLERANCE * scale:
        raise UnsupportedError("its gradient is another")
