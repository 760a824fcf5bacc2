"""More calls on the catalogue's planes: other variants of the kernels for filters, and views."""

from functools import partial

import numpy as np

import numbapool as nb
from numbapool import ndimage
from tests.helpers.catalogue import NHW, WEIGHTS

SAME = {"stride": 1, "padding": "same", **NHW}


def _labels(x):
    return (abs(x) * 3).astype(np.uint8)


def _gaps(x):
    return np.where(x > 1, np.nan, x)


def _crop(x):
    return x[::-1, :2:-1, 5:-2]


def _area_gradient(x):
    y = nb.area_pool(x, (700, 333), **NHW)
    return nb.area_pool_backward(y, x, (700, 333), **NHW)


FILTERS = {
    "walk of a variance": partial(nb.var_pool, window=3, mode="mirror", **SAME),
    "walk of a crop": lambda x: nb.avg_pool(_crop(x), 3, **SAME),
    "slabs of a crop": lambda x: nb.erode(_crop(_labels(x)), nb.disk(6), mode="wrap", **NHW),
    "slabs with where": lambda x: nb.avg_pool(x, 15, where=x[:1] < 1, **SAME),
    "scan with gaps": lambda x: nb.std_pool(_gaps(x), 15, nan_policy="omit", **SAME),
    "network of a crop": lambda x: nb.median_pool(_crop(x), 3, **SAME),
    "network of a majority": lambda x: nb.majority_pool(_labels(x), 3, **SAME),
    "gradient of a quantile": lambda x: nb.quantile_pool_backward(x, x, 3, q=0.3, **SAME),
    "ranks with gaps": lambda x: nb.quantile_pool(_gaps(x), 11, q=0.3, nan_policy="omit", **SAME),
    "ranks of a majority": lambda x: nb.majority_pool(_labels(x), nb.disk(6), **SAME),
    "selection across": lambda x: nb.median_pool(x, (100, 1), **NHW),
    "selection along": lambda x: nb.median_pool(x, (20, 240), **NHW),
    "lines of a crop": lambda x: nb.gaussian_blur(_crop(x), 1.5, stride=2, mode="wrap", **NHW),
    "lines with where": lambda x: nb.gaussian_blur(x, 1.5, where=x < 1, **NHW),
    "correlation": partial(nb.correlate, weights=WEIGHTS, **NHW),
    "areas": _area_gradient,
    "nearest cells": lambda x: nb.distance_transform(x < 3, return_indices=True, **NHW)[1],
    "distances in a volume": lambda x: nb.distance_transform(x < 3, spacing=(3, 1, 1)),
    "expanded labels": lambda x: nb.expand_labels(_labels(x) * (abs(x) > 3), 9, **NHW),
    "large disk": lambda x: nb.dilate(x > 3.7, nb.disk(45), **NHW),
    "ndimage": lambda x: ndimage.gaussian_gradient_magnitude(x, 1, axes=(1, 2)),
}
