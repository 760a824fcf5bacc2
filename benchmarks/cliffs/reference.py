"""Single results of a random call, from their definitions, in float64. NaN is a missing cell."""

from __future__ import annotations

import math
from functools import reduce
from typing import Any

import numpy as np

from benchmarks.cliffs.calls import CHAINS, Draw

Place = tuple[int, ...]
#: What the index of a cell of padding is, if it repeats no cell.
_OUTSIDE = -1
_NUMPY_MODES = {"nearest": "edge", "reflect": "symmetric", "mirror": "reflect", "wrap": "wrap"}


class Reference:
    """The right results of one call, whose arrays are NumPy's."""

    def __init__(self, draw: Draw, x: Any, where: Any) -> None:
        self.draw, self.x, self.where = draw, x, where
        self.footprint, self.weights = draw.footprint(), draw.weights()
        how = {"mode": _NUMPY_MODES.get(draw.mode)}
        how = how if how["mode"] else {"constant_values": _OUTSIDE}
        #: For each pooled axis, the cell that each place of the padded array shows.
        self.shown = [np.pad(np.arange(n), draw.margins, **how) for n in draw.lengths]
        self.outside = 0 if draw.mode == "constant" else np.nan

    def answers(self, place: Place) -> list[float]:
        """Return the result at a place, and after it those that other rules for ties would give."""
        draw = self.draw
        plane = tuple(slice(None) if axis in draw.axes else at for axis, at in enumerate(place))
        self.plane = self.x[plane]
        self.present = None if self.where is None else self.where[plane]
        found = getattr(self, f"_{draw.work}")(tuple(place[axis] for axis in draw.axes))
        found = np.atleast_1d(found).astype(float)
        return (found if "float" in draw.result_dtype else np.nan_to_num(found)).tolist()

    def _cells(self, indices: list[Any]) -> Any:
        box = np.ix_(*indices)
        cells = self.plane[box].astype(float)
        if self.present is not None:
            cells[~self.present[box]] = np.nan
        for axis, along in enumerate(indices):
            cells.swapaxes(0, axis)[along == _OUTSIDE] = self.outside
        return cells

    def _indices(self, place: Place) -> list[Any]:
        starts = [at * self.draw.stride for at in place]
        return [one[at : at + self.draw.window] for one, at in zip(self.shown, starts, strict=True)]

    def _present(self, place: Place) -> Any:
        cells = self._cells(self._indices(place))[self.footprint]
        return cells[~np.isnan(cells)]

    def _ranks(self, place: Place) -> float:
        usual = {"q": 0.5, "method": "linear" if "float" in self.draw.dtype else "lower"}
        cells = self._present(place)
        return np.quantile(cells, **usual | self.draw.options) if cells.size else np.nan

    def _majority(self, place: Place) -> Any:
        labels, votes = np.unique(self._present(place), return_counts=True)
        return labels[votes == votes.max()] if labels.size else np.nan

    def _variance(self, place: Place) -> float:
        cells = self._present(place)
        variance = cells.var() if cells.size else np.nan
        return math.sqrt(variance) if self.draw.function == "std_pool" else variance

    def _correlation(self, place: Place) -> float:
        return np.vdot(self._cells(self._indices(place)), self.weights)

    def _mean(self, place: Place) -> float:
        return _weighted_mean(self._cells(self._indices(place)), self.weights)

    def _areas(self, place: Place) -> float:
        indices, overlaps, sizes = [], [], self.draw.options["output_size"]
        for at, length, size in zip(place, self.draw.lengths, sizes, strict=True):
            edges = np.arange(at * length // size, -(-(at + 1) * length // size) + 1)
            indices.append(edges[:-1])
            overlaps.append(np.diff((edges * size).clip(at * length, (at + 1) * length)))
        return _weighted_mean(self._cells(indices), reduce(np.multiply.outer, overlaps))

    def _chain(self, steps: tuple[bool, ...], place: Place) -> float:
        if not steps:
            return self._cells([np.array([at]) for at in place]).item()
        if steps[:-1]:
            indices, taps = self._indices(place), np.nonzero(self.footprint)
            places = zip(
                *(one[at].tolist() for one, at in zip(indices, taps, strict=True)), strict=True
            )
            cells = [
                self.outside if _OUTSIDE in at else self._chain(steps[:-1], at) for at in places
            ]
        else:
            cells = self._present(place)
        return (np.fmax if steps[-1] else np.fmin).reduce(cells, initial=np.nan)

    def _extremes(self, place: Place) -> float:
        first, *second = (self._chain(steps, place) for steps in CHAINS[self.draw.function])
        difference = first - sum(second)
        return max(difference, 0) if self.plane.dtype.kind in "ub" else difference

    def _nearest(self, place: Place, labels: bool) -> tuple[float, Any]:
        """Look in ever larger boxes, until one has a site that none outside could beat."""
        spacing, reach = np.array(self.draw.options.get("spacing", 1), float), 4
        while True:
            low = np.maximum(np.array(place) - reach, 0)
            box = self.plane[tuple(map(slice, low, np.array(place) + reach + 1))]
            sites = (box != 0) == labels
            squares = np.square((np.argwhere(sites) + low - place) * spacing).sum(1)
            least = squares.min(initial=np.inf)
            if math.sqrt(least) <= reach * spacing.min() or box.size == self.plane.size:
                return math.sqrt(least), box[sites][squares == least]
            reach *= 2

    def _distances(self, place: Place) -> float:
        return min(self._nearest(place, False)[0], self.draw.options.get("max_distance", math.inf))

    def _labels(self, place: Place) -> Any:
        distance, labels = self._nearest(place, True)
        return labels if distance <= self.draw.options["distance"] else 0


def _weighted_mean(cells: Any, weights: Any) -> float:
    total = weights[~np.isnan(cells)].sum()
    return np.nansum(cells * weights) / total if total else np.nan
