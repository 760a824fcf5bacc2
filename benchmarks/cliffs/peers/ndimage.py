"""SciPy's filters, or on a GPU those of CuPy, which have the same arguments."""

from __future__ import annotations

import math
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.cliffs.peers.recipes import HUGE, ByDistances, Peer

#: SciPy's table of offsets grows with the square of the taps.
_MOST_TAPS = 2700
#: In effect the cost of a call of CuPy's distance transform, which knows no batches.
_COST_OF_A_PLANE = 8e6


class Ndimage(Peer):
    """The functions of `ndimage`."""

    name = "SciPy"

    def cost(self) -> float:
        draw = self.draw
        if draw.work in ("distances", "labels"):
            return self._cost_of_distances()
        if draw.work == "areas" or draw.padding == "valid":
            return math.inf
        if draw.work == "ranks":
            able = not draw.gaps and draw.mode != "ignore" and self._rank() % 1 == 0
            return 16 * draw.taps if able and draw.taps <= _MOST_TAPS else math.inf
        if draw.separable:
            return self.passes() * draw.rank * (15 + draw.window * (draw.element != "box"))
        return self.passes() * (15 + 1.5 * draw.taps) if draw.taps <= _MOST_TAPS else math.inf

    def _cost_of_distances(self) -> float:
        draw = self.draw
        return 200 + _COST_OF_A_PLANE / math.prod(draw.lengths) if draw.rank > 1 else math.inf

    def _rank(self) -> float:
        """Return the place of the result among a window's sorted cells."""
        draw = self.draw
        place = draw.options.get("q", 0.5) * (draw.taps - 1)
        method = draw.options.get("method", "linear" if "float" in draw.dtype else "lower")
        return {"linear": place, "lower": math.floor(place), "higher": math.ceil(place)}[method]

    def load(self, gpu: bool) -> None:
        draw, self.gpu = self.draw, gpu
        self.xp = import_module("cupy" if gpu else "numpy")
        self.ndimage = import_module("cupyx.scipy.ndimage" if gpu else "scipy.ndimage")
        pooled = [axis in draw.axes for axis in range(len(draw.shape))]
        self.size = tuple(draw.window if one else 1 for one in pooled)
        self.shift = draw.margins[0] - draw.window // 2
        self.mode = "constant" if draw.mode == "ignore" else draw.mode
        self.border = {"mode": self.mode, "origin": tuple(self.shift * one for one in pooled)}
        self.footprint = self.xp.asarray(draw.footprint().reshape(self.size))
        weights = draw.factor() if draw.separable else draw.weights().reshape(self.size)
        self.weights = self.xp.asarray(weights, "float64" if draw.dtype == "float64" else "float32")
        self.element = {"size": self.size} if draw.separable else {"footprint": self.footprint}

    def adopt(self, tensor: Any) -> Any:
        return self.xp.from_dlpack(tensor) if self.gpu else tensor.numpy()

    def sums(self, x: Any) -> Any:
        draw = self.draw
        if draw.element == "box":
            return self.strided(self.ndimage.uniform_filter(x, self.size, **self.border))
        if not draw.separable:
            return self.strided(self.ndimage.correlate(x, self.weights, **self.border))
        for axis in draw.axes:
            x = self.ndimage.correlate1d(x, self.weights, axis, mode=self.mode)
            x = x[(*[slice(None)] * axis, slice(None, None, draw.stride))]
        return x

    def extreme(self, x: Any, highest: bool) -> Any:
        draw, ignored = self.draw, self.draw.mode == "ignore"
        if draw.dtype == "bool" and not draw.separable and self.mode == "constant":
            binary = self.ndimage.binary_dilation if highest else self.ndimage.binary_erosion
            outside = int(ignored and not highest)
            return self.cast(binary(x, self.footprint, border_value=outside), "uint8")
        limits = (-HUGE, HUGE) if x.dtype.kind == "f" else (0, np.iinfo(x.dtype).max)
        function = self.ndimage.maximum_filter if highest else self.ndimage.minimum_filter
        cval = limits[not highest] if ignored else 0
        return self.strided(function(x, **self.element, **self.border, cval=cval))

    def ranked(self, x: Any) -> Any:
        found = self.ndimage.rank_filter(x, int(self._rank()), **self.element, **self.border)
        return self.strided(found)

    def plane_distances(self, plane: Any, **options: Any) -> Any:
        """Return the distances to the cells that are false."""
        options |= {"float64_distances": False} if self.gpu else {}
        mask = self.xp.ascontiguousarray(plane, bool)
        spacing = self.draw.options.get("spacing")
        return self.ndimage.distance_transform_edt(mask, sampling=spacing, **options)

    def distances(self, x: Any) -> Any:
        return self.by_plane(self.plane_distances, "float32", x)

    def expanded(self, x: Any) -> Any:
        """Take the steps of scikit-image's `expand_labels`."""

        def expand(plane: Any) -> Any:
            distances, nearest = self.plane_distances(plane == 0, return_indices=True)
            return plane[tuple(nearest)] * (distances <= self.draw.options["distance"])

        return self.by_plane(expand, self.draw.dtype, x)


class Thresholds(ByDistances, Ndimage):
    """The way of scikit-image's `isotropic_dilation`."""

    name = "SciPy's distances"

    def cost(self) -> float:
        return self.passes() * self._cost_of_distances() if self.suits() else math.inf
