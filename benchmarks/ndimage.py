"""The common calls of `ndimage` with their defaults, beside SciPy or on a GPU CuPy."""

from __future__ import annotations

import itertools
import statistics
import time
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np

from benchmarks import timing
from benchmarks.distances import blobs
from numbapool import ndimage

LEGEND = (
    "Times in ms, on a square of each side, and on crops of 20 to 100 cells a side, each of a new "
    "shape. speed-up: SciPy's or CuPy's time / numbapool's."
)
#: On the CPU and on a GPU.
_SIDES = (64, 2048), (64, 4096)
#: Calls share plans, so each takes crops of its own.
_SHAPES = itertools.cycle(np.random.default_rng(0).permutation(np.argwhere(np.ones((81, 81))) + 20))
_CROPS = 300
_WEIGHTS = np.random.default_rng(0).random((3, 3))


class Case(NamedTuple):
    """A function, and its arguments after the input. That is a mask, or else float32 noise."""

    function: str
    arguments: tuple[Any, ...] = ()

    @property
    def name(self) -> str:
        """The call, as it is written."""
        shown = ("w" if isinstance(one, np.ndarray) else str(one) for one in self.arguments)
        return f"{self.function}({', '.join(['x', *shown])})"


CASES = (
    Case("gaussian_filter", (2,)),
    Case("gaussian_filter1d", (2,)),
    Case("uniform_filter"),
    Case("uniform_filter1d", (3,)),
    Case("median_filter", (3,)),
    Case("percentile_filter", (25, 5)),
    Case("maximum_filter", (3,)),
    Case("convolve", (_WEIGHTS,)),
    Case("correlate1d", (_WEIGHTS[0],)),
    Case("sobel"),
    Case("laplace"),
    Case("gaussian_laplace", (2,)),
    Case("gaussian_gradient_magnitude", (2,)),
    Case("grey_opening", (5,)),
    Case("white_tophat", (15,)),
    Case("morphological_gradient", (3,)),
    Case("binary_erosion"),
    Case("binary_dilation"),
    Case("binary_opening"),
    Case("binary_hit_or_miss"),
    Case("distance_transform_edt"),
)


def _once_each(function: Any, crops: Sequence[Any], arguments: Sequence[Any], gpu: bool) -> float:
    """Return the median milliseconds of a function's first call on each crop."""
    samples = []
    for crop in crops:
        start = time.perf_counter()
        y = function(crop, *arguments)
        if gpu:
            y.device.synchronize()
        samples.append(time.perf_counter() - start)
    return 1000 * statistics.median(samples)


def measure(case: Case, gpu: bool) -> dict[str, Any]:
    """Time a call on a small image and on a large one, after comparing the results."""
    library = import_module("cupy") if gpu else np
    peer = import_module("cupyx.scipy.ndimage" if gpu else "scipy.ndimage")
    arguments = [library.asarray(one) if np.ndim(one) else one for one in case.arguments]
    figures: dict[str, Any] = {"call": case.name}
    for side in _SIDES[gpu]:
        if case.function.startswith(("binary", "distance")):
            x = blobs((side, side), min(side / 16, 24))
        else:
            x = np.random.default_rng(0).random((side, side), np.float32)
        x = library.asarray(x)
        ours, theirs = (
            partial(getattr(one, case.function), x, *arguments) for one in (ndimage, peer)
        )
        library.testing.assert_allclose(1.0 * ours(), 1.0 * theirs(), 1e-5, 1e-5)
        own, other = (timing.milliseconds(call, gpu, 0.2) for call in (ours, theirs))
        figures |= {f"{side}²": own, f"{side}² peer": other, f"{side}² speed-up": other / own}
    crops = [x[:rows, :columns] for rows, columns in itertools.islice(_SHAPES, _CROPS)]
    own, other = (
        _once_each(getattr(one, case.function), crops, arguments, gpu) for one in (ndimage, peer)
    )
    return figures | {"crops": own, "crops peer": other, "crops speed-up": other / own}
