"""The description of a random call of any operation, from which all else is made."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

import numbapool

#: For each function, the work that the reference and the peers have to do.
_WORKS = {
    "median_pool": "ranks",
    "quantile_pool": "ranks",
    "majority_pool": "majority",
    "var_pool": "variance",
    "std_pool": "variance",
    "avg_pool": "mean",
    "gaussian_blur": "mean",
    "correlate": "correlation",
    "area_pool": "areas",
    "distance_transform": "distances",
    "expand_labels": "labels",
}
#: Each is one chain of extremes, or the first less the second. True is a max, and False a min.
CHAINS = {
    "max_pool": [(True,)],
    "dilate": [(True,)],
    "erode": [(False,)],
    "opening": [(False, True)],
    "closing": [(True, False)],
    "white_tophat": [(), (False, True)],
    "black_tophat": [(True, False), ()],
    "morphological_gradient": [(True,), (False,)],
}


@dataclass(frozen=True)
class Draw:
    """One call, and the array that it is made on."""

    kind: str
    function: str
    dtype: str
    shape: tuple[int, ...]
    #: The pooled axes, which are neighbours.
    axes: tuple[int, ...]
    fortran: bool = False
    #: Empty for a dense array; or "crop", "one channel" or "every other row" of a larger one.
    view: str = ""
    #: "noise", "patches" that are about `grain` cells wide, or "seeds" that are as far apart.
    content: str = "noise"
    grain: int = 1
    #: How many values the cells take, or 0 for any number.
    levels: int = 0
    #: Empty, "omit" for NaN, or "where".
    gaps: str = ""
    #: "box", "disk" or "ring"; or for weights "gaussian", "separable" or "dense".
    element: str = "box"
    window: int = 1
    stride: int = 1
    #: "centred", "causal" or "valid".
    padding: str = "centred"
    mode: str = "ignore"
    #: Whether the call is a forward and a backward pass under autograd.
    gradient: bool = False
    #: The arguments that only this function has.
    options: dict[str, Any] = field(default_factory=dict)

    @property
    def work(self) -> str:
        """What functions that are computed alike have in common."""
        return "extremes" if self.function in CHAINS else _WORKS[self.function]

    @property
    def rank(self) -> int:
        """The number of pooled axes."""
        return len(self.axes)

    @property
    def lengths(self) -> tuple[int, ...]:
        """Those of the pooled axes."""
        return tuple(self.shape[axis] for axis in self.axes)

    @property
    def margins(self) -> tuple[int, int]:
        """The padding before and after each pooled axis."""
        before = {"centred": self.window // 2, "causal": self.window - 1, "valid": 0}[self.padding]
        return before, 0 if self.padding == "valid" else self.window - 1 - before

    @property
    def separable(self) -> bool:
        """Whether the axes can be done one after the other."""
        return self.element in ("box", "gaussian", "separable")

    @property
    def taps(self) -> int:
        """The cells in a window."""
        flat = self.element in ("disk", "ring")
        return int(self.footprint().sum()) if flat else self.window**self.rank

    @property
    def result_dtype(self) -> str:
        """That of numbapool's result."""
        if self.work == "distances":
            return "float32"
        return self.options.get("dtype", self.dtype)

    def footprint(self) -> Any:
        """Return which cells of its box a window has."""
        if self.element not in ("disk", "ring"):
            return np.ones((self.window,) * self.rank, bool)
        make, radius = numbapool.disk if self.rank == 2 else numbapool.ball, self.window // 2
        if self.element == "disk":
            return make(radius)
        return make(radius) & ~np.pad(make(radius // 2), radius - radius // 2)

    def factor(self) -> Any:
        """Return the weights along each axis of a separable window."""
        if self.element == "separable":
            return np.random.default_rng(0).standard_normal(self.window)
        steps = np.arange(self.window) - self.window // 2
        taps = np.exp(-0.5 * (steps / self.options.get("sigma", math.inf)) ** 2)
        return taps / taps.sum()

    def weights(self) -> Any:
        """Return the weight of each cell of the box. Those of a mean add up to 1."""
        if self.separable:
            return reduce(np.multiply.outer, [self.factor()] * self.rank)
        if self.element == "dense":
            return np.random.default_rng(0).standard_normal((self.window,) * self.rank)
        return self.footprint() / self.taps

    def arguments(self) -> dict[str, Any]:
        """Return numbapool's arguments, but for `x` and `where`."""
        found: dict[str, Any] = {}
        if self.element == "dense":
            found["weights"] = self.weights()
        elif self.element == "separable":
            found["separable"] = [self.factor()] * self.rank
        elif self.element != "gaussian" and self.window > 1:
            box, pools = self.element == "box", self.function.endswith("pool")
            name = "window" if pools else "size" if box else "footprint"
            found[name] = self.window if box else self.footprint()
        if self.stride > 1 or "window" in found:
            centred = self.window // 2 if self.window % 2 else "same_lower"
            found["stride"] = self.stride
            found["padding"] = centred if self.padding == "centred" else self.padding
        found |= self.options | {"axes": self.axes}
        if self.mode != "ignore":
            found["mode"] = self.mode
        return found | ({"nan_policy": "omit"} if self.gaps == "omit" else {})

    @property
    def name(self) -> str:
        """Describe the call in one line."""
        flat = f"{'ball' if (self.element, self.rank) == ('disk', 3) else self.element}"
        arrays = {"dense": f"random({self.window})", "separable": f"random({self.window})"}
        array = arrays.get(self.element, f"{flat}({self.window // 2})")
        arguments = [
            f"{name}={array if isinstance(value, list | np.ndarray) else repr(value)}"
            for name, value in self.arguments().items()
        ] + ["where=where"] * (self.gaps == "where")
        details = [
            f"{self.function}(x, {', '.join(arguments)})",
            "both passes" * self.gradient,
            f"{self.dtype} " + "\N{MULTIPLICATION SIGN}".join(map(str, self.shape)),
            "Fortran" * self.fortran,
            self.view,
            f"{self.content} of {self.grain}" * (self.content != "noise"),
            f"{self.levels} values" * (self.levels > 2),
        ]
        return ", ".join(filter(None, details))
