"""How a user puts each operation together from the few filters that a library has."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from benchmarks.cliffs.calls import CHAINS, Draw

#: In an extreme, this stands for a missing cell.
HUGE = 1e30
#: A window is empty if the weights of its cells add up to less.
_LEAST_WEIGHT = 1e-5


class Peer:
    """One library's way to make one call.

    A subclass has those that it can of `sums`, `areas`, `extreme`, `ranked`, `distances` and
    `expanded`. Sums and extremes take the call's window, stride and mode.
    """

    name: str
    differentiates = False
    #: The dtypes that its extremes and ranks take as they are.
    dtypes: tuple[str, ...] = ("uint8", "uint16", "int16", "float32", "float64")
    #: Whether its sums of those dtypes are rounded to them, and not cut.
    rounds = False

    def __init__(self, draw: Draw) -> None:
        self.draw, self.xp, self._totals = draw, np, None

    def cost(self) -> float:
        """Return roughly the nanoseconds for each cell on one core, or infinity if it cannot."""
        raise NotImplementedError

    def load(self, gpu: bool) -> None:
        """Import the library, and make what every call needs."""

    def adopt(self, tensor: Any) -> Any:
        """Return a tensor's memory as the library's kind of array."""
        return tensor.numpy()

    def dtype_of(self, x: Any) -> str:
        """Return the name of an array's dtype."""
        return x.dtype.name

    def cast(self, x: Any, dtype: str) -> Any:
        """Change the dtype. A mask and its bytes are views of each other."""
        if {self.dtype_of(x), dtype} == {"bool", "uint8"}:
            return x.view(dtype)
        return x.astype(dtype, copy=False)

    def run(self, x: Any, where: Any) -> Any:
        """Make the call."""
        draw = self.draw
        present = ~self.xp.isnan(x) if draw.gaps == "omit" else where
        y = getattr(self, f"_{draw.work}")(x, present)
        if "float" not in draw.result_dtype and "float" in self.dtype_of(y):
            y = (self.xp.nan_to_num(y) if draw.gaps else y).round()
        return y if draw.gradient else self.cast(y, draw.result_dtype)

    def passes(self) -> int:
        """Return how many filters the call takes."""
        draw = self.draw
        if draw.work == "extremes":
            return sum(map(len, CHAINS[draw.function]))
        if draw.work == "majority":
            return draw.levels
        return 1 + (draw.work == "variance") + bool(draw.gaps)

    def floating(self, x: Any) -> Any:
        """Return float32, unless the cells are float64."""
        return x if self.dtype_of(x) == "float64" else self.cast(x, "float32")

    def native(self, x: Any) -> Any:
        """Return the cells in a dtype that the library takes."""
        if self.dtype_of(x) == "bool" and "uint8" in self.dtypes:
            return self.cast(x, "uint8")
        return x if self.dtype_of(x) in self.dtypes else self.floating(x)

    def with_nan(self, x: Any, present: Any) -> Any:
        """Return floats in which missing cells are NaN."""
        x = self.floating(x)
        return self.xp.where(present, x, math.nan) if self.draw.gaps == "where" else x

    def _means(self, sums: Any, terms: list[Any], present: Any) -> list[Any]:
        """Divide by the weights of the cells. If only edges change them, they are found once."""
        draw, xp = self.draw, self.xp
        if present is not None:
            totals = sums(self.cast(present, self.dtype_of(terms[0])))
            some = totals > _LEAST_WEIGHT
            totals = xp.where(some, totals, 1)
            means = [sums(xp.where(present, one, 0)) / totals for one in terms]
            return [xp.where(some, one, math.nan) for one in means]
        if not self._has_short_windows():
            return [sums(one) for one in terms]
        if self._totals is None:
            plane = [slice(None if axis in draw.axes else 1) for axis in range(len(draw.shape))]
            self._totals = sums(xp.ones_like(terms[0]))[tuple(plane)]
        return [sums(one) / self._totals for one in terms]

    def _has_short_windows(self) -> bool:
        return self.draw.mode == "ignore" and any(self.draw.margins)

    def _mean(self, x: Any, present: Any, sums: Any = None) -> Any:
        plain = present is None and not self._has_short_windows()
        whole = self.rounds and plain and self.draw.result_dtype == self.draw.dtype
        terms = [self.native(x) if whole else self.floating(x)]
        return self._means(sums or self.sums, terms, present)[0]

    def _areas(self, x: Any, present: Any) -> Any:
        return self._mean(x, present, self.areas)

    def _correlation(self, x: Any, present: Any) -> Any:
        return self.sums(self.floating(x))

    def _variance(self, x: Any, present: Any) -> Any:
        def squared(x: Any) -> Any:
            """The square of a NaN would have the gradient NaN."""
            x = self.xp.nan_to_num(x) if self.draw.gradient and self.draw.gaps else x
            return x * x

        x = self.floating(x)
        mean, square = self._means(self.sums, [x, squared(x)], present)
        variance = square - squared(mean)
        return self.xp.sqrt(abs(variance)) if self.draw.function == "std_pool" else variance

    def _majority(self, x: Any, present: Any) -> Any:
        """Count each label's votes in turn."""
        xp, x = self.xp, x if "uint8" in self.dtypes else self.floating(x)
        for label in range(self.draw.levels):
            voters = x == label if present is None else (x == label) & present
            votes = (self.sums(self.cast(voters, "float32")) * self.draw.taps).round()
            if not label:
                most, winners = votes, xp.zeros_like(votes)
            else:
                most, winners = xp.maximum(votes, most), xp.where(votes > most, label, winners)
        return winners

    def _ranks(self, x: Any, present: Any) -> Any:
        return self.ranked(self.native(x))

    def _step(self, x: Any, highest: bool) -> Any:
        if not self.draw.gaps:
            return self.extreme(x, highest)
        y = self.extreme(self.xp.where(self.xp.isnan(x), -HUGE if highest else HUGE, x), highest)
        return self.xp.where(abs(y) < HUGE / 2, y, math.nan)

    def _extremes(self, x: Any, present: Any) -> Any:
        draw = self.draw
        x = self.with_nan(x, present) if draw.gaps else self.native(x)
        first, *second = (reduce(self._step, steps, x) for steps in CHAINS[draw.function])
        if second and draw.mode == "constant" and np.dtype(draw.dtype).kind in "ub":
            first = self.xp.maximum(first, second[0])  # The difference saturates at 0.
        if second and draw.gradient and draw.gaps:  # A missing result passes no gradient.
            return self.xp.nan_to_num(first - second[0])
        return first - second[0] if second else first

    def _distances(self, x: Any, present: Any) -> Any:
        found, most = self.distances(x), self.draw.options.get("max_distance")
        return self.xp.minimum(found, most) if most else found

    def _labels(self, x: Any, present: Any) -> Any:
        return self.expanded(x)

    def strided(self, y: Any) -> Any:
        """Keep the results of a filter that the stride keeps."""
        steps = [self.draw.stride if axis in self.draw.axes else 1 for axis in range(y.ndim)]
        return y[tuple(slice(None, None, step) for step in steps)]

    def by_plane(self, function: Any, dtype: str, *arrays: Any) -> Any:
        """Call a function that knows no batches or channels."""
        draw = self.draw
        if draw.rank == len(draw.shape):
            return function(*arrays)
        y = self.xp.empty(draw.shape, dtype)
        others = [1 if axis in draw.axes else n for axis, n in enumerate(draw.shape)]
        for place in np.ndindex(*others):
            plane = tuple(slice(None) if axis in draw.axes else at for axis, at in enumerate(place))
            y[plane] = function(*(one[plane] for one in arrays))
        return y


class ByDistances(Peer):
    """Dilates or erodes a mask by a disk or a ball, as a threshold on a peer's distances."""

    def suits(self) -> bool:
        """Say whether the call is such a one."""
        draw = self.draw
        return (draw.dtype, draw.element, draw.mode) == ("bool", "disk", "ignore")

    def extreme(self, x: Any, highest: bool) -> Any:
        def threshold(plane: Any) -> Any:
            sites = (plane != 0) == highest
            if not sites.any():
                return plane
            near = self.plane_distances(~sites) <= self.draw.window // 2
            return self.cast(near == highest, "uint8")

        return self.by_plane(threshold, "uint8", x)
