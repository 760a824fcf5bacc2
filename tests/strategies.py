"""Hypothesis strategies for shapes, geometries and arrays."""

import math

import ml_dtypes
import numpy as np
from hypothesis import assume
from hypothesis import strategies as st

from tests import reference
from tests.reference import Geometry

FLOATS = [np.dtype(one) for one in (np.float32, np.float64, np.float16, ml_dtypes.bfloat16)]
INTEGERS = [np.dtype(f"{kind}{size}") for size in (1, 2, 4, 8) for kind in "ui"]
DTYPES = [*FLOATS, *INTEGERS, np.dtype(bool)]

floats = st.sampled_from(FLOATS)
dtypes = floats | st.sampled_from(DTYPES)


@st.composite
def shapes_and_geometries(draw):
    rank = draw(st.integers(1, 5))
    axes = draw(st.permutations(range(rank)))[: draw(st.integers(1, min(rank, 4)))]
    # One axis may be long enough for several tiles or several vectors of channels.
    shape, long_axis = [], draw(st.integers(0, rank - 1))
    for axis in range(rank):
        lengths = (
            st.sampled_from([2, 3, 4, 8, 9, 16, 23, 40, 70])
            if axis == long_axis
            else st.integers(1, 6 if axis in axes else 3)
        )
        shape.append(draw(lengths))
    assume(math.prod(shape) <= 700)

    window, stride, dilation, pairs = [], [], [], []
    for at, axis in enumerate(axes):
        idle = at == 3 or draw(st.integers(0, 7)) == 7
        window.append(
            1
            if idle
            else draw(st.sampled_from([2, 3, 1, 2, 3, 4, 5, 9 if axis == long_axis else 2]))
        )
        stride.append(1 if idle else draw(st.sampled_from([1, 2, 1, 2, 3, 4, 6, 35, 65])))
        dilation.append(draw(st.sampled_from([1, 1, 1, 2, 3, 4, 9])))
        before, after = (0 if idle else draw(st.sampled_from([0, 0, 1, 2, 5])) for _ in "ab")
        missing = max(0, dilation[-1] * (window[-1] - 1) + 1 - shape[axis] - before - after)
        pairs.append((before + missing // 2, after + missing - missing // 2))
    padding = draw(st.sampled_from([tuple(pairs)] * 5 + ["same", "same_lower", "causal", "valid"]))
    axes = tuple(axis - rank * draw(st.booleans()) for axis in axes)
    geometry = Geometry(
        axes, tuple(window), tuple(stride), padding, tuple(dilation), draw(st.booleans())
    )
    assume(0 < math.prod(reference.output_shape(shape, geometry)) * math.prod(window) <= 6000)
    return tuple(shape), geometry


def values(rng, shape, dtype, flavour):
    """Fill an array: "plain" is spread out, "ties" repeats, "extreme" adds limits, NaN and inf."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.4
    if reference.is_float(dtype):
        plain, specials = (
            10 * rng.standard_normal(shape),
            [np.nan, -np.nan, np.inf, -np.inf, -np.inf, 0.0, -0.0],
        )
    else:
        info = np.iinfo(dtype)
        plain, specials = (
            rng.integers(info.min, info.max, shape, dtype, True),
            [info.min, info.max, info.max - 1, 0],
        )
    array = (
        plain if flavour == "plain" else rng.integers(-2 * (dtype.kind != "u"), 3, shape)
    ).astype(dtype)
    if flavour == "extreme":
        chosen = rng.random(shape) < rng.choice([0.05, 0.3, 1])
        array[chosen] = rng.choice(np.array(specials, dtype), chosen.sum())
    return array


def in_memory_order(array, order):
    return np.ascontiguousarray(array.transpose(order)).transpose(np.argsort(order))


@st.composite
def arrays(draw, shape, dtypes=dtypes):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    array = values(rng, shape, draw(dtypes), draw(st.sampled_from(["plain", "ties", "extreme"])))
    order = draw(st.permutations(range(len(shape))))
    step = draw(st.sampled_from([1, 1, 1, 1, 2, -1]))
    spread = np.repeat(array, 2, -1) if step == 2 else array[..., ::step]
    return in_memory_order(spread, order)[..., ::step]


@st.composite
def cases(draw):
    """Return an array, a geometry, and a gradient for the pooled array."""
    shape, geometry = draw(shapes_and_geometries())
    x = draw(arrays(shape))
    usual = st.just(x.dtype if x.dtype in FLOATS else FLOATS[1])
    return (
        x,
        geometry,
        draw(arrays(reference.output_shape(shape, geometry), usual | usual.map(np.dtype) | floats)),
    )


divisions = st.sampled_from(
    [{}, {}, {"count_include_pad": True}, {"divisor": 4}, {"divisor": -3}, {"divisor": 0.1}]
)
powers = st.sampled_from([2, 1, math.inf, 3, 1.5, 0.5, 40])
