"""Libraries that do one kind of call in a single step."""

from __future__ import annotations

import math
from importlib import import_module
from typing import Any

from benchmarks.cliffs.peers.recipes import Peer

_MOVING = {
    "avg_pool": "move_mean",
    "max_pool": "move_max",
    "median_pool": "move_median",
    "std_pool": "move_std",
    "var_pool": "move_var",
}


class Bottleneck(Peer):
    """Rolling windows. Its median of integers is a midpoint, so it is another."""

    name = "Bottleneck"

    def cost(self) -> float:
        draw = self.draw
        differs = draw.function == "median_pool" and "float" not in draw.dtype
        able = draw.padding == "causal" and draw.function in _MOVING and not differs
        return 50 if able else math.inf

    def load(self, gpu: bool) -> None:
        self.move = getattr(import_module("bottleneck"), _MOVING[self.draw.function])

    def run(self, x: Any, where: Any) -> Any:
        draw = self.draw
        y = self.move(self.with_nan(x, where), draw.window, min_count=1, axis=draw.axes[0])
        return self.cast(y, draw.result_dtype)


class ScikitImage(Peer):
    """A majority from a sliding histogram."""

    name = "scikit-image"

    def cost(self) -> float:
        draw = self.draw
        centred = draw.rank > 1 and draw.padding == "centred"
        if draw.work != "majority" or draw.mode != "ignore" or not centred:
            return math.inf
        return 300 + 6 * draw.window ** (draw.rank - 1)

    def load(self, gpu: bool) -> None:
        self.majority = import_module("skimage.filters.rank").majority
        self.footprint = self.draw.footprint()

    def run(self, x: Any, where: Any) -> Any:
        def majority(plane: Any, mask: Any = None) -> Any:
            return self.majority(
                self.xp.ascontiguousarray(plane, "uint8"), self.footprint, mask=mask
            )

        y = self.by_plane(majority, "uint8", x, *([] if where is None else [where]))
        return self.cast(self.strided(y), self.draw.dtype)
