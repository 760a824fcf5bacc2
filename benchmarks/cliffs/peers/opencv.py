"""OpenCV's filters, called on each image of a batch."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np

from benchmarks.cliffs.peers.recipes import ByDistances, Peer

_BORDERS = {
    "ignore": "CONSTANT",
    "constant": "CONSTANT",
    "nearest": "REPLICATE",
    "reflect": "REFLECT",
    "mirror": "REFLECT_101",
    "wrap": "WRAP",
}
#: Medians and areas take no more.
_FEW_CHANNELS = 4


class OpenCV(Peer):
    """With one pooled axis, an array is an image and its window a row or a column."""

    name = "OpenCV"
    rounds = True

    def cost(self) -> float:
        draw = self.draw
        few = draw.rank == 2 and math.prod(draw.shape[draw.axes[-1] + 1 :]) <= _FEW_CHANNELS
        median = draw.function == "median_pool" and draw.element == "box" and draw.window % 2
        median = median and (draw.window <= 5 or draw.dtype == "uint8")
        able = {
            "ranks": few and median and draw.dtype != "float64" and draw.mode != "ignore",
            "areas": few,
            "distances": draw.rank == 2 and "spacing" not in draw.options,
            "labels": False,
        }.get(draw.work, True)
        if not able or draw.rank > 2 or draw.padding == "valid":
            return math.inf
        if draw.work == "ranks" and draw.gaps:
            return math.inf
        return self.passes() * (5 + (draw.window if draw.separable else draw.taps) / 8)

    def load(self, gpu: bool) -> None:
        draw, self.cv2 = self.draw, import_module("cv2")
        down = draw.rank == 2 or (len(draw.shape) == 2 and draw.axes == (0,))
        #: Whether the window lies along an image's height, and along its width.
        self.pooled = down, draw.rank == 2 or not down
        self.size = tuple(draw.window if one else 1 for one in self.pooled)
        self.anchor = tuple(draw.margins[0] * one for one in self.pooled[::-1])
        self.border = getattr(self.cv2, f"BORDER_{_BORDERS[draw.mode]}")
        self.footprint = draw.footprint().astype(np.uint8).reshape(self.size)
        self.weights = draw.weights().reshape(self.size)
        self.factors = [draw.factor() if one else np.ones(1) for one in self.pooled[::-1]]

    def _by_image(self, function: Callable[..., Any], x: Any, lengths: Any = None) -> Any:
        """Call a function of an image and `dst`."""
        draw = self.draw
        if draw.rank == 1 or not draw.axes[0]:
            y = function(np.atleast_2d(x))
            return y[0] if x.ndim == 1 else y
        batch, channels = x.shape[: draw.axes[0]], x.shape[draw.axes[-1] + 1 :]
        y = np.empty((*batch, *(lengths or draw.lengths), *channels), x.dtype)
        for at in np.ndindex(*batch):
            function(x[at], dst=y[at])
        return y

    def _filter(self, function: Callable[..., Any], x: Any, has_border: bool) -> Any:
        """Apply a filter. Where it lacks the border, each image is padded first."""
        top, left = (length // 2 for length in self.size)

        def padded(image: Any, dst: Any = None) -> Any:
            larger = function(self.cv2.copyMakeBorder(image, top, top, left, left, self.border))
            y = larger[top : top + image.shape[0], left : left + image.shape[1]]
            if dst is not None:
                dst[...] = y
            return y

        return self.strided(self._by_image(function if has_border else padded, x))

    def _border(self) -> dict[str, Any]:
        return {} if self.draw.mode == "wrap" else {"borderType": self.border}

    def sums(self, x: Any) -> Any:
        draw, cv2, how = self.draw, self.cv2, {"ddepth": -1, "anchor": self.anchor}
        if draw.element == "box":
            function = partial(cv2.boxFilter, ksize=self.size[::-1], **how)
        elif draw.element == "gaussian":
            function = partial(
                cv2.GaussianBlur, ksize=self.size[::-1], sigmaX=draw.options["sigma"]
            )
        elif draw.separable:
            across, down = self.factors
            function = partial(cv2.sepFilter2D, kernelX=across, kernelY=down, **how)
        else:
            function = partial(cv2.filter2D, kernel=self.weights, **how)
        return self._filter(partial(function, **self._border()), x, draw.mode != "wrap")

    def extreme(self, x: Any, highest: bool) -> Any:
        how = self._border() | ({"borderValue": 0} if self.draw.mode == "constant" else {})
        function = self.cv2.dilate if highest else self.cv2.erode
        function = partial(function, kernel=self.footprint, anchor=self.anchor, **how)
        return self._filter(function, x, self.draw.mode != "wrap")

    def ranked(self, x: Any) -> Any:
        median = partial(self.cv2.medianBlur, ksize=self.draw.window)
        return self._filter(median, x, self.draw.mode == "nearest")

    def areas(self, x: Any) -> Any:
        size = self.draw.options["output_size"]
        resize = partial(self.cv2.resize, dsize=size[::-1], interpolation=self.cv2.INTER_AREA)
        return self._by_image(resize, x, size)

    def plane_distances(self, plane: Any) -> Any:
        """Return the distances to the cells that are 0."""
        cv2 = self.cv2
        return cv2.distanceTransform(plane.view(np.uint8), cv2.DIST_L2, cv2.DIST_MASK_PRECISE)

    def distances(self, x: Any) -> Any:
        return self.by_plane(self.plane_distances, "float32", x)


class OpenCVThresholds(ByDistances, OpenCV):
    """A threshold on `distanceTransform`."""

    name = "OpenCV's distances"

    def cost(self) -> float:
        return 20 * self.passes() if self.suits() and self.draw.rank == 2 else math.inf
