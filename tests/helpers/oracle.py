"""Answers any public call with the reference, from the arguments as a user gives them.

It reads them by the manual's rules, and raises `Unreadable` where those give no meaning.
"""

import inspect
import math
import numbers
import operator

import numpy as np

import numbapool
from tests.helpers import morphology_reference, reference

#: The most results that plain loops are asked for.
MOST_CELLS = 3000
COMPOUND = ("opening", "closing", "white_tophat", "black_tophat", "morphological_gradient")


class Unreadable(Exception):
    pass


class TooLarge(Exception):
    def __init__(self, shape):
        self.cells = math.prod(max(length, 1) for length in shape)


def _require(condition):
    if not condition:
        raise Unreadable


def _small(shape):
    if math.prod(max(length, 1) for length in shape) > MOST_CELLS:
        raise TooLarge(shape)
    return tuple(shape)


def _listed(value):
    return isinstance(value, tuple | list | range) or (type(value) is np.ndarray and value.ndim > 0)


def _integer(value, low=1, high=2**31 - 1):
    _require(not isinstance(value, bool | np.bool_) and low <= operator.index(value) <= high)
    return operator.index(value)


def _real(value):
    value = value[()] if isinstance(value, np.ndarray) else value
    _require(isinstance(value, numbers.Real) and not isinstance(value, bool))
    return float(value)


def _flag(value):
    _require(isinstance(value, int | np.integer | np.bool_) and value in (0, 1))
    return bool(value)


def _each(value, count, read=_integer):
    _require(not _listed(value) or len(value) == count)
    return tuple(map(read, value if _listed(value) else [value] * count))


def _shape(value):
    _require(_listed(value) and len(value) <= 64)
    return tuple(_integer(length, 0, 2**63 - 1) for length in value)


def _pairs(value, count):
    value = [value] if count == 1 and _listed(value) and len(value) == 2 else value
    return _each(value, count, lambda pair: _each(pair, 2, lambda side: _integer(side, 0)))


def _padding(value, count):
    return value.lower() if isinstance(value, str) else _pairs(value, count)


def _array(value, kinds="biuf"):
    if isinstance(value, range):
        _small([len(value)])
    array = np.asarray(value)
    _require(array.dtype.kind in kinds and array.itemsize <= 8 and array.ndim)
    _small(array.shape)
    return array.astype(array.dtype.newbyteorder("="))


def _axes(given, rank, per_axis=None):
    axes, layout = given.get("axes"), given["layout"]
    if layout is not None:
        letters = layout.upper()
        _require(axes is None and len(set(letters) & set("NCDHWL")) == len(letters) == rank)
        axes = [axis for axis in range(rank) if letters[axis] not in "NC"]
    elif axes is None:
        _require(per_axis is not None and (_listed(per_axis) or rank <= 2))
        axes = range(rank)
    axes = axes if _listed(axes) else [axes]
    _require(0 < len(axes) <= rank)
    axes = tuple(_integer(axis, -rank, rank - 1) % rank for axis in axes)
    _require(len(set(axes)) == len(axes))
    return axes


def _fitted(shape, pooled, axes, window=(), dilation=()):
    _require(all(shape[axis] and pooled[axis] for axis in axes))
    _require(all((taps - 1) * gap < 2**31 - 1 for taps, gap in zip(window, dilation, strict=True)))
    return pooled


def _geometry(given, shape):
    """Also return the pooled shape."""
    if "output_size" in given:
        axes = _axes(given, len(shape), given["output_size"])
        _require(given["output_size"] is not None)
        sizes = _each(given["output_size"], len(axes), lambda n: None if n is None else _integer(n))
        geometry = reference.Adaptive(axes, sizes)
        return geometry, _fitted(shape, reference.output_shape(shape, geometry), axes)
    axes = _axes(given, len(shape), given["window"])
    window, dilation = (_each(given[name], len(axes)) for name in ("window", "dilation"))
    stride = window if given["stride"] is None else _each(given["stride"], len(axes))
    padding, ceil_mode = _padding(given["padding"], len(axes)), _flag(given["ceil_mode"])
    geometry = reference.Geometry(axes, window, stride, padding, dilation, ceil_mode)
    return geometry, _fitted(shape, reference.output_shape(shape, geometry), axes, window, dilation)


def _element(given, shape):
    """Also return the shape of the result."""
    footprint, weights, size = given["footprint"], given["weights"], given["size"]
    _require((size is None) != (footprint is None and weights is None))
    footprint = None if footprint is None else _array(footprint)
    weights = None if weights is None else _array(weights, "iuf")
    box = weights.shape if weights is not None else size if footprint is None else footprint.shape
    axes = _axes(given, len(shape), box)
    if weights is not None and weights.ndim > len(axes):
        lined_up = dict(zip(range(len(shape))[::-1], weights.shape[::-1], strict=False))
        box = [lined_up.pop(axis) for axis in axes]
        _require(
            weights.ndim <= len(shape) and all(n in (1, shape[at]) for at, n in lined_up.items())
        )
    box, dilation = _each(box, len(axes)), _each(given["dilation"], len(axes))
    _require(footprint is None or (footprint.shape == box and footprint.any()))
    stride, mode = given.get("stride", 1), given.get("mode", "ignore")
    _require(str(mode) in ("ignore", "constant", "nearest", "reflect", "mirror", "wrap"))
    _require(not np.ma.is_masked(given.get("cval")))
    _require(mode != "ignore" or given.get("cval", 0) == 0)
    element = morphology_reference.Element(
        axes,
        box,
        dilation,
        footprint,
        weights,
        mode,
        float(given["cval"]) if mode == "constant" else 0,
        box if stride is None else _each(stride, len(axes)),
        _padding(given.get("padding", "same_lower"), len(axes)),
    )
    pooled = morphology_reference.output_shape(shape, element)
    return element, _fitted(shape, pooled, axes, box, dilation)


def _input(given):
    """Return `x`, or None if a gradient was given its shape; that shape; and what is missing."""
    _require(str(given.get("nan_policy", "omit")) in ("omit", "propagate"))
    holes = reference.Holes(given.get("nan_policy") == "omit")
    if "grad" in given and isinstance(given["x"], tuple):
        return None, _shape(given["x"]), holes
    x = _array(given["x"])
    return x, x.shape, holes


def _per_window(given, name, kinds, pooled):
    array = _array(given[name], kinds)
    _require(array.shape == pooled)
    return array


def _saved(given, name, pooled, positions):
    labels = _per_window(given, name, "iu", pooled)
    # An unsigned type needs a value to spare for "none".
    _require(
        positions < 2**63 and positions <= np.iinfo(labels.dtype).max + (labels.dtype.kind == "i")
    )
    return labels


def _division(name, given):
    if "divisor" not in given:
        return {"mean": "avg" in name}
    divisor = None if given["divisor"] is None else _real(given["divisor"])
    _require(divisor is None or 0 < abs(divisor) < math.inf)
    _require(_integer(given["min_count"], 1, math.inf) == 1 or given["nan_policy"] == "omit")
    return {
        "mean": True,
        "divisor": divisor,
        "count_include_pad": _flag(given["count_include_pad"]),
        "min_count": _integer(given["min_count"], 1, math.inf),
    }


def _power(given):
    _require(_real(given["p"]) > 0)
    return _real(given["p"])


def _as_floats(exact, dtype):
    rounded = [min(max(one, -math.inf), math.inf) for one in exact.flat]
    beyond = [math.inf * (1 if one > 0 else -1) if abs(one) >= 2**1024 else one for one in rounded]
    return np.array(beyond, np.float64).reshape(exact.shape).astype(dtype)


def _pool(name, given):
    x, shape, holes = _input(given)
    geometry, pooled = _geometry(given, shape)
    _small(pooled)
    floating = x.dtype if x.dtype.kind == "f" else np.float64
    if name == "lp_pool":
        return reference.norm(x, geometry, _power(given)).astype(floating)
    if "avg" in name or "sum" in name:
        dtype = np.dtype(floating if "avg" in name else x.sum().dtype)
        dtype = dtype if given["dtype"] is None else np.dtype(given["dtype"])
        exact = reference.total(x, geometry, missing=holes.missing(x), **_division(name, given))
        return (_as_floats if dtype.kind == "f" else reference.to_integers)(exact, dtype)
    y, *labels = reference.extreme(x, geometry, "max" in name, holes.missing(x))
    wanted = (_flag(given.get(f"return_{kind}", False)) for kind in ("indices", "offsets"))
    labels = [one for one, kept in zip(labels, wanted, strict=True) if kept]
    return (y, *labels) if labels else y


def _pool_backward(name, given):
    x, shape, holes = _input(given)
    geometry, pooled = _geometry(given, shape)
    grad, missing = _per_window(given, "grad", "f", pooled), None if x is None else holes.missing(x)
    _small(shape)
    if saved := [kind for kind in ("indices", "offsets") if given.get(kind) is not None]:
        (kind,) = saved
        lengths = geometry.window if kind == "offsets" else [shape[at] for at in geometry.axes]
        dx = reference.routed(
            grad, shape, geometry, kind, _saved(given, kind, pooled, math.prod(lengths))
        )
    elif "lp" in name:
        if given["y"] is not None:
            _per_window(given, "y", "f", pooled)
        dx = reference.norm_backward(grad, x, geometry, _power(given))
    elif "avg" in name or "sum" in name:
        _require(x is not None or not holes.omit)
        division = _division(name, given)
        dx = reference.total_backward(grad, shape, geometry, missing=missing, **division)
    else:
        dx = reference.extreme_backward(grad, x, geometry, "max" in name, missing)
    return dx.astype(grad.dtype)


def _morphology(name, given):
    x, shape, holes = _input(given)
    (element, pooled), largest = _element(given, shape), name.startswith("dilate")
    _small(pooled)
    if name in COMPOUND:
        return morphology_reference.compound(name, x, element, holes)
    if "grad" not in given:
        _require(element.mode == "ignore" or not _flag(given["return_offsets"]))
        y, offsets = morphology_reference.extreme(x, element, largest, holes)
        return (y, offsets) if _flag(given["return_offsets"]) else y
    grad = _per_window(given, "grad", "f", pooled)
    if given["offsets"] is None:
        both = morphology_reference.gradients(grad, x, element, largest, holes)
    else:
        offsets = _saved(given, "offsets", pooled, math.prod(element.shape))
        both = morphology_reference.routed(grad, _small(shape), element, largest, offsets)
    return both[name.endswith("weights")].astype(grad.dtype)


def _unpool(name, given):
    indices = _array(given["indices"], "iu")
    _require(indices.dtype != np.uint8)
    axes = _axes(given, indices.ndim, 1 if indices.ndim == 1 else None)
    grad = _array(given["grad"], "f") if "grad" in given else None
    shape = _shape(given["shape"]) if grad is None else grad.shape
    _require(len(shape) == indices.ndim and all(shape[at] and indices.shape[at] for at in axes))
    _require(all(shape[at] == indices.shape[at] for at in range(len(shape)) if at not in axes))
    y = _per_window(given, "y", "biuf", indices.shape) if grad is None else None
    owners = reference.owners(indices, _small(shape), axes)
    result = np.zeros(shape, y.dtype) if grad is None else np.zeros(indices.shape, grad.dtype)
    for cell, entry in owners.items():
        if grad is None:
            result[cell] = y[entry]
        else:
            result[entry] = grad[cell]
    return result


def _rearrange(name, given):
    packs, deep = name.startswith("space"), "depth" in name
    array = _array(given["x" if packs else "y"])
    axes = _axes(given, array.ndim)
    block = _each(given["block"], len(axes))
    edges = _pairs(given.get("padding", given.get("crops", 0)), len(axes))
    stack = given["layout"].upper().index("C") if deep else 0
    how = axes, block, edges, stack, not deep or ["crd", "dcr"].index(given["order"].lower())
    shape = list(array.shape)
    _require(stack not in axes)
    for axis, size, pair in zip(axes, block, edges, strict=True):
        padded = shape[axis] + sum(pair)
        shape[axis] = padded if packs else shape[axis] * size - sum(pair)
        _require(array.shape[axis] and shape[axis] > 0 and not (packs and padded % size))
    if packs:
        _small(shape)
        return reference.packed(array, *how)
    shape[stack], rest = divmod(shape[stack], math.prod(block))
    _require(not rest)
    places = reference.packed(np.arange(1, math.prod(_small(shape)) + 1).reshape(shape), *how)
    result = np.zeros(shape, array.dtype)
    result.flat[places[places > 0] - 1] = array[places > 0]
    return result


def _without_arrays(name, given):
    if name in ("disk", "ball"):
        radius = _real(given["radius"])
        _require(radius >= 0)
        shape = _small([2 * int(radius) + 1] * (2 if name == "disk" else 3))
        cells = [math.dist(at, [int(radius)] * len(at)) <= radius for at in np.ndindex(shape)]
        return np.reshape(cells, shape)
    shape = _shape(given["shape"])
    if name == "output_shape":
        return _geometry(given, shape)[1]
    axes = _axes(given, len(shape), given["block"])
    blocks = zip(axes, _each(given["block"], len(axes)), strict=True)
    return tuple((0, -shape[axis] % size) for axis, size in blocks)


def with_defaults(name, arguments):
    bound = inspect.signature(getattr(numbapool, name)).bind(**arguments)
    bound.apply_defaults()
    return bound.arguments


def _read(work, name, arguments):
    try:
        with np.errstate(all="ignore"):
            return work(name, with_defaults(name, arguments))
    except (
        TypeError,
        ValueError,
        AttributeError,
        LookupError,
        OverflowError,
        SyntaxError,
    ) as error:
        raise Unreadable from error


def answer(name, arguments):
    """Return what a call should, but for `out`."""
    if "out" not in with_defaults(name, arguments):
        return _read(_without_arrays, name, arguments)
    if "pool" not in name:
        return _read(_rearrange if "_to_" in name else _morphology, name, arguments)
    work = _unpool if "unpool" in name else _pool_backward if "backward" in name else _pool
    return _read(work, name, arguments)


def pooled_shape(name, arguments):
    """Return the shape that a gradient of pooling or morphology needs as `grad`."""

    def work(name, given):
        return _small((_geometry if "pool" in name else _element)(given, _input(given)[1])[1])

    return _read(work, name, arguments)
