"""Seeded random calls of every operation but plain pooling, with all of their options."""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator
from dataclasses import replace

from benchmarks.cliffs import peers
from benchmarks.cliffs.calls import CHAINS, Draw

#: Shapes with their pooled axes. A float is a proportion, which grows with the array.
_ARRAYS = (
    *[((1.0, 1.3), (0, 1))] * 4,
    *[((1.0, 1.5, 3), (0, 1))] * 2,
    ((1.0, 257, 251), (1, 2)),
    ((1.0, 16, 28, 28), (2, 3)),
    ((1.0, 45, 61, 24), (1, 2)),
    *[((1.0, 2.0, 2.2), (0, 1, 2))] * 3,
    ((730, 1.0), (0,)),
    ((1.0, 13), (0,)),
    ((1.0, 16001), (1,)),
    ((1.0,), (0,)),
)
#: For one, two and three pooled axes.
_WINDOWS = {
    1: (3, 5, 7, 12, 24, 31, 101, 365),
    2: (3, 3, 3, 4, 5, 5, 7, 9, 11, 15, 21, 31, 51),
    3: (3, 3, 3, 5, 5, 7, 9, 13),
}
_MODES = ("ignore", "ignore", "reflect", "reflect", "nearest", "mirror", "constant", "wrap")
_DTYPES = ("float32",) * 4 + ("float64", "float16", "uint8", "uint8", "uint16", "int16")
_VIEWS = ("",) * 7 + ("crop", "one channel", "every other row")
#: A call is drawn again if its cheapest peer costs more than this for each cell.
_MOST_COST = 2**14
#: For a window of weights or a footprint, and for the two steps that the reference would take.
_MOST_TAPS = 2700


def _bordered(rng: random.Random, draw: Draw, gaps: bool = True) -> Draw:
    """Draw a mode and missing cells. Peers cannot count constant padding among gaps."""
    mode, ways = rng.choice(_MODES), ["where", *["omit"] * 2 * ("float" in draw.dtype)]
    missing = rng.choice(ways) if gaps and mode != "constant" and rng.random() < 0.3 else ""
    return replace(draw, mode=mode, gaps=missing)


def _windowed(rng: random.Random, draw: Draw, gaps: bool = True) -> Draw:
    """Draw a filter, one with a stride, blocks, or a rolling window."""
    draw = replace(_bordered(rng, draw, gaps), window=rng.choice(_WINDOWS[draw.rank]))
    way = rng.choice(["filter"] * 4 + ["stride", "blocks"] + ["rolling"] * 5 * (draw.rank == 1))
    if way == "blocks":
        window = rng.choice([2, 2, 3, 4, 8, 16 if draw.rank < 3 else 5])
        return replace(draw, window=window, stride=window, padding="valid", mode="ignore")
    if way == "rolling":
        return replace(draw, padding="causal", mode="ignore")
    element = rng.choice(["box"] * 4 + ["disk", "disk", "ring"] * (draw.rank > 1))
    if element == "box" and way == "filter":
        return draw
    stride = 1 if way == "filter" else rng.choice([2, 2, 3])
    return replace(draw, element=element, window=draw.window | 1, stride=stride)


def _in_floats(draw: Draw) -> Draw:
    """Ask for float32 where integers would give float64."""
    whole = "float" not in draw.dtype
    return replace(draw, options=draw.options | {"dtype": "float32"}) if whole else draw


def _rounded(draw: Draw) -> Draw:
    """Ask for an image's own dtype."""
    whole = "float" not in draw.dtype
    return replace(draw, options=draw.options | {"dtype": draw.dtype}) if whole else draw


def _focal(rng: random.Random, draw: Draw) -> Draw:
    if rng.random() < 0.6:
        return _in_floats(_windowed(rng, replace(draw, function="avg_pool")))
    return _windowed(rng, replace(draw, function="max_pool"), "float" in draw.dtype)


def _median(rng: random.Random, draw: Draw) -> Draw:
    draw = _windowed(rng, replace(draw, function="median_pool"))
    if rng.random() < 0.7:
        return draw
    method = rng.choice(["lower", "higher", *["linear"] * 2 * ("float" in draw.dtype)])
    options = {"q": rng.choice([0.0625, 0.25, 0.75, 0.875]), "method": method}
    return replace(draw, function="quantile_pool", options=options)


def _majority(rng: random.Random, draw: Draw) -> Draw:
    dtype = rng.choice(["uint8", "uint8", "uint16", "int32", "int64"])
    draw = _windowed(rng, replace(draw, function="majority_pool", dtype=dtype, gradient=False))
    content, grain = rng.choice([("noise", 1), ("patches", 8), ("patches", 40)])
    mode = "ignore" if draw.mode == "constant" else draw.mode
    return replace(draw, content=content, grain=grain, levels=rng.choice([4, 20, 200]), mode=mode)


def _variance(rng: random.Random, draw: Draw) -> Draw:
    # Where a deviation is 0, PyTorch's gradient is NaN.
    function = "var_pool" if draw.gradient else rng.choice(["var_pool", "std_pool", "std_pool"])
    return _in_floats(_windowed(rng, replace(draw, function=function)))


def _blur(rng: random.Random, draw: Draw) -> Draw:
    sigma, stride = rng.choice([0.5, 1, 1, 1.5, 2, 3, 5, 8, 20]), rng.choice([1, 1, 1, 1, 2, 4])
    draw = replace(
        _bordered(rng, draw),
        function="gaussian_blur",
        element="gaussian",
        window=2 * int(4 * sigma + 0.5) + 1,
        stride=stride,
        options={"sigma": sigma},
    )
    return _rounded(draw)


def _correlation(rng: random.Random, draw: Draw) -> Draw:
    draw = _bordered(rng, draw, gaps=False)
    draw = replace(
        draw,
        function="correlate",
        element=rng.choice(["dense", "dense", "separable"]),
        window=rng.choice(_WINDOWS[draw.rank]) | 1,
        stride=rng.choice([1, 1, 1, 2]),
        mode="constant" if draw.mode == "ignore" else draw.mode,
    )
    return _in_floats(draw)


def _area(rng: random.Random, draw: Draw) -> Draw:
    """The factor becomes an `output_size` once the shape is known."""
    options = {"factor": rng.choice([2, 2, 3, 4, 8, 0.8, 1.5, 2.7, 5.3, 13.1])}
    draw = replace(_bordered(rng, draw), function="area_pool", mode="ignore", options=options)
    return _rounded(draw)


def _distance(rng: random.Random, draw: Draw) -> Draw:
    options = {"spacing": (2, *[0.5] * (draw.rank - 1))} if rng.random() < 0.3 else {}
    draw = replace(draw, gradient=False, grain=rng.choice([4, 16, 60]))
    if rng.random() < 0.4:
        options |= {"distance": rng.choice([2, 5, 20, 100])}
        dtype = rng.choice(["uint16", "int32", "int64"])
        draw = replace(draw, function="expand_labels", dtype=dtype, content="seeds", levels=1000)
    else:
        dtype, content = rng.choice(["bool", "bool", "uint8"]), rng.choice(["patches", "seeds"])
        draw = replace(draw, function="distance_transform", dtype=dtype, content=content, levels=2)
        options |= {"max_distance": 10} if rng.random() < 0.2 else {}
    return replace(draw, options=options)


def _morphology(rng: random.Random, draw: Draw) -> Draw:
    return replace(
        _bordered(rng, draw, "float" in draw.dtype),
        function=rng.choice([name for name in CHAINS if name != "max_pool"]),
        element=rng.choice(["box", "disk"]) if draw.rank > 1 else "box",
        window=rng.choice(_WINDOWS[draw.rank]) | 1,
    )


def _masks(rng: random.Random, draw: Draw) -> Draw:
    content, grain = rng.choice([("noise", 1), ("patches", 8), ("patches", 40)])
    draw = replace(draw, dtype="bool", gradient=False, content=content, grain=grain, levels=2)
    draw = _morphology(rng, draw)
    if draw.rank == 1 or rng.random() < 0.75:
        return draw
    window = rng.choice([61, 101, 161] if draw.rank == 2 else [15, 21, 41])
    function = rng.choice(["dilate", "erode"])
    return replace(draw, function=function, element="disk", window=window, mode="ignore", grain=60)


KINDS: dict[str, Callable[[random.Random, Draw], Draw]] = {
    "focal": _focal,
    "median": _median,
    "majority": _majority,
    "variance": _variance,
    "blur": _blur,
    "correlation": _correlation,
    "area": _area,
    "distance": _distance,
    "morphology": _morphology,
    "masks": _masks,
}


def _sized(draw: Draw, template: tuple[float, ...], cells: float) -> Draw:
    """Give a call about so many cells. Lengths are odd, or multiples of a whole factor."""
    free = [one for one in template if isinstance(one, float)]
    scale = (cells / math.prod(template)) ** (1 / len(free))
    options = dict(draw.options)
    factor = options.pop("factor", 0)

    def length(axis: int, wanted: float) -> int:
        if isinstance(wanted, int):
            return wanted
        if axis not in draw.axes:
            return max(1, round(wanted * scale))
        found = max(round(wanted * scale), draw.window) | 1
        return found + -found % factor if factor and isinstance(factor, int) else found

    shape = tuple(length(axis, wanted) for axis, wanted in enumerate(template))
    if factor:
        options["output_size"] = tuple(max(1, round(shape[axis] / factor)) for axis in draw.axes)
    return replace(draw, shape=shape, options=options)


def draws(kind: str, seed: int, cells: int, budget: float) -> Iterator[Draw]:
    """Draw calls on so many cells, or on as many as their cheapest peer can do within a budget.

    Only the shapes depend on `cells` and `budget`.
    """
    rng = random.Random(f"{kind} {seed}")
    while True:
        template, axes = rng.choice(_ARRAYS)
        gradient = rng.random() < 0.2
        dtype = "float32" if gradient else rng.choice(_DTYPES)
        fortran, view = len(template) > 1 and rng.random() < 0.12, rng.choice(_VIEWS)
        draw = KINDS[kind](rng, Draw(kind, "", dtype, (), axes, fortran, view, gradient=gradient))
        fixed = [template[axis] for axis in axes if isinstance(template[axis], int)]
        steps = max(map(len, CHAINS.get(draw.function, [()])))
        if draw.window > min(fixed, default=128 if draw.rank == 3 else math.inf):
            continue
        if draw.taps > _MOST_TAPS and (steps > 1 or draw.element == "dense"):
            continue
        cost = peers.least_cost(_sized(draw, template, 2**21))
        if cost <= _MOST_COST:
            yield _sized(draw, template, min(cells, budget / cost))
