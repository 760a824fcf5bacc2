"""Turns a case into calls, each with the reference's results and the bounds on their rounding.

Each function takes what the table of operations binds, then the forward function's name, a case
and options. It yields the forward call, and then those of the gradients.
"""

import math
from dataclasses import replace

import ml_dtypes
import numpy as np

from tests.helpers import morphology_reference, reference
from tests.helpers.checks import Between, Call, Close, Exact, Masked
from tests.helpers.reference import NONE_MISSING


def _work_epsilon(*dtypes):
    narrow = all(reference.is_float(one) and one != np.float64 for one in dtypes)
    return 2.0**-23 if narrow else 2.0**-52


def _magnitudes(array):
    return abs(array.astype(np.float64))


def _terms(x, geometry):
    """Bound the cells in a window, and the windows that hold a cell."""
    taps = math.prod(reference.taps_along(x.shape, geometry))
    if not isinstance(geometry, reference.Adaptive):
        return taps
    sizes = zip(geometry.axes, geometry.output_size, strict=True)
    return max(taps, math.prod((size or 0) // x.shape[axis] + 2 for axis, size in sizes))


def _shares(x, geometry):
    """Bound the terms in a cell's gradient. In a border, it may lie under many taps of a window."""
    if not isinstance(geometry, reference.Bordered):
        return _terms(x, geometry)
    ones = np.ones(reference.output_shape(x.shape, geometry))
    return max(_terms(x, geometry), reference.total_backward(ones, x.shape, geometry, False).max())


def _sizes(geometry):
    """Return the geometry for the magnitudes of the cells."""
    bordered = isinstance(geometry, reference.Bordered)
    return replace(geometry, cval=abs(geometry.cval)) if bordered else geometry


@np.errstate(all="ignore")
def _ordered_as(x, values, dtype=None):
    """Copy a result to the memory order that a call on `x` would give it."""
    copy = np.empty_like(x, dtype or values.dtype, shape=values.shape)
    copy[...] = values
    return copy


def _per_window(expected, x, geometry, missing, min_count=1):
    """A masked array's result is masked where too few cells are left."""
    if missing.mask is None:
        return expected
    return Masked(
        expected, reference.too_few(x.shape, geometry, missing.cells(x), max(min_count, 1))
    )


def _per_cell(expected, x, missing):
    """Its gradient is masked where cells are missing."""
    return expected if missing.mask is None else Masked(expected, np.asarray(missing.cells(x)))


def extreme(largest, name, x, geometry, grad, labels=(), missing=NONE_MISSING, **count):
    """`labels` are the kinds to return. The gradient gets the last of them in place of `x`."""
    arguments, cells = vars(geometry) | missing.keywords | count, missing.cells(x)
    y, indices, offsets = reference.extreme(x, geometry, largest, cells, **count)
    if missing.mask is not None:
        y = np.ma.array(y, mask=reference.too_few(x.shape, geometry, cells, **count))
    found, flags = {"indices": indices, "offsets": offsets}, {f"return_{k}": True for k in labels}
    results = [Exact(y), *(Exact(found[kind]) for kind in labels)]
    yield Call(name, {"x": missing.on(x)} | arguments | flags, results)

    values, scale = (
        reference.extreme_backward(one, x, geometry, largest, cells, **count)
        for one in (grad, _magnitudes(grad))
    )
    dx = Close(values, grad.dtype, _shares(x, geometry) * _work_epsilon(grad.dtype) * scale)
    if labels:
        given = {"x": x.shape, labels[-1]: found[labels[-1]]}
        if missing.where is None and not missing.omit:  # A shape has no mask to allow a count.
            arguments.pop("min_count", None)
    else:
        given, dx = {"x": missing.on(x)}, _per_cell(dx, x, missing)
    yield Call(f"{name}_backward", {"grad": grad} | given | arguments, [dx])


def _total(x, geometry, mean, dtype, cells, division):
    exact, terms = reference.total(x, geometry, mean, cells, **division), _terms(x, geometry) + 4
    floats = reference.is_float(x.dtype)
    result = np.dtype(dtype or (reference.floating(x.dtype) if mean or floats else x.sum().dtype))
    if reference.is_float(result) and not floats:
        # Integers are added exactly, so no error of theirs grows with the terms.
        return Close(exact, result, 2.0**-51 * _magnitudes(exact))
    if dtype is None and not floats:
        wrapped = np.array([int(one) % 2**64 if one == one else 0 for one in exact.flat], np.uint64)
        return Exact(wrapped.view(result).reshape(exact.shape))
    if not floats and not (division.get("divisor") or 1) % 1:
        return Exact(reference.to_integers(exact, result))
    scale = _magnitudes(reference.total(_magnitudes(x), _sizes(geometry), mean, cells, **division))
    if reference.is_float(result):
        return Close(exact, result, terms * _work_epsilon(x.dtype, result) * scale)
    error = terms * 2.0**-52 * np.nan_to_num(scale, posinf=0)
    return Between(*(reference.to_integers(exact + side * error, result) for side in (-1, 1)))


def total(mean, name, x, geometry, grad, dtype=None, missing=NONE_MISSING, **division):
    arguments, cells = vars(geometry) | division | missing.keywords, missing.cells(x)
    y = _total(x, geometry, mean, dtype, cells, division)
    y = _per_window(y, x, geometry, missing, division.get("min_count", 1))
    yield Call(name, {"x": missing.on(x), "dtype": dtype} | arguments, [y])

    values, scale = (
        reference.total_backward(one, x.shape, geometry, mean, cells, **division)
        for one in (grad, _magnitudes(grad))
    )
    error = (_shares(x, geometry) + 4) * _work_epsilon(grad.dtype) * abs(scale)
    dx = _per_cell(Close(values, grad.dtype, error), x, missing)
    given = missing.on(x) if missing.omit or missing.mask is not None else x.shape
    yield Call(f"{name}_backward", {"grad": grad, "x": given} | arguments, [dx])


def rounding_errors(terms, y, grad, give_y, **options):
    """Return the relative errors of a result and its gradient: a rounding a term, and a few more.

    `y` and `grad` are dtypes, and `give_y` says whether the gradient is given the rounded result.
    """
    epsilon = max(_work_epsilon(grad, y), _work_epsilon(y) * give_y)
    return (terms + 4) * _work_epsilon(y), (terms + 4) * epsilon


def norm_errors(terms, y, grad, give_y, p):
    # Rounding 1 / p alone changes the result by its logarithm, which is up to 45 here.
    forward, backward = rounding_errors(terms + 45 * (p < 1), y, grad, give_y)
    # With these two, gradients are only added, as for a sum, whatever x's dtype is.
    if p == math.inf:
        return 0, terms * _work_epsilon(grad)
    if p == 1:
        return forward, (terms + 4) * _work_epsilon(grad)
    return forward, backward * max(p, 1)


def reduction(
    loops,
    loops_backward,
    name,
    x,
    geometry,
    grad,
    errors=rounding_errors,
    give_y=False,
    missing=NONE_MISSING,
    min_count=1,
    **options,
):
    """Any reduction to floats, given its plain loops. They take `missing` and its options.

    `errors` are relative to the result of `abs(x)`, and to the gradient of `abs(grad)`.
    """
    arguments = {"x": missing.on(x)} | vars(geometry) | options | missing.keywords
    dtype, cells = reference.floating(x.dtype), missing.cells(x)
    give_y = give_y and dtype.itemsize >= 4  # A half is too coarse to compare.
    forward, backward = (
        errors(terms(x, geometry), dtype, grad.dtype, give_y, **options)[at]
        for at, terms in enumerate((_terms, _shares))
    )
    arguments["min_count"] = options["min_count"] = min_count
    y = loops(x, geometry, missing=cells, **options)
    scale = loops(_magnitudes(x), _sizes(geometry), missing=cells, **options)
    expected = Close(y, dtype, forward * np.nan_to_num(abs(scale), posinf=0))
    if missing.mask is not None:  # No NaN is put under the mask.
        unfilled = loops(x, geometry, missing=cells, **options | {"min_count": 0})
        expected = expected._replace(
            values=unfilled, error=forward * np.nan_to_num(unfilled, posinf=0)
        )
    yield Call(name, arguments, [_per_window(expected, x, geometry, missing, min_count)])

    dx, scale = (
        loops_backward(one, x, geometry, missing=cells, **options)
        for one in (grad, _magnitudes(grad))
    )
    # With a slope of 0 or NaN beside an infinite gradient, which NaN appears is not promised.
    defined = np.isfinite(scale) | np.isfinite(grad.astype(np.float64)).all()
    expected = _per_cell(Close(dx, grad.dtype, backward * abs(scale), defined), x, missing)
    saved = {"y": _ordered_as(x, y, dtype)} if give_y else {}
    yield Call(f"{name}_backward", {"grad": grad} | arguments | saved, [expected])


def variance(root, name, x, geometry, grad, dtype=None, missing=NONE_MISSING, **options):
    """Measured from one of them, the squares of n cells add up to at most n + 1 times more."""
    arguments = {"x": missing.on(x), "dtype": dtype} | vars(geometry) | options | missing.keywords
    terms, least = (
        _terms(x, geometry) + 4,
        max(options.get("min_count", 1), options.get("ddof", 0) + 1),
    )
    options["missing"], relative = missing.cells(x), terms**2 * 2.0**-52
    y = reference.variance(root, x, geometry, **options)
    expected = Close(y, np.dtype(dtype or reference.floating(x.dtype)), relative * y)
    yield Call(name, arguments, [_per_window(expected, x, geometry, missing, least)])

    dx = reference.variance_backward(root, grad, x, geometry, **options)
    scale = reference.variance_backward(root, _magnitudes(grad), x, geometry, **options, bound=True)
    # Beside a gradient that is not finite, which infinity or NaN appears is not promised.
    defined = np.isfinite(scale) | np.isfinite(grad.astype(np.float64)).all()
    error = (relative + _shares(x, geometry) * 2.0**-52) * scale
    expected = _per_cell(Close(dx, grad.dtype, error, defined), x, missing)
    yield Call(f"{name}_backward", {"grad": grad} | arguments, [expected])


def morphology(largest, name, x, element, grad, saved=False, missing=NONE_MISSING):
    """With a `grad`, the offsets may be `saved`: returned, and given in place of `x`."""
    y, offsets = morphology_reference.extreme(x, element, largest, missing)
    arguments = {"x": missing.on(x)} | element.keywords() | missing.keywords
    saved = saved and element.iterations == 1
    if saved and grad is not None:
        yield Call(name, arguments | {"return_offsets": True}, [Exact(y), Exact(offsets)])
    else:
        yield Call(name, arguments, [Exact(y)])
    if grad is None:
        return

    (dx, dw), (x_scale, w_scale) = (
        morphology_reference.gradients(one, x, element, largest, missing)
        for one in (grad, _magnitudes(grad))
    )
    terms = math.prod(element.shape) if set(element.modes) == {"ignore"} else grad.size
    # The gradient between two iterations is rounded to its dtype.
    between = (element.iterations - 1) * (
        float(ml_dtypes.finfo(grad.dtype).eps) + terms * _work_epsilon(grad.dtype)
    )
    dx = Close(dx, grad.dtype, (terms * _work_epsilon(grad.dtype) + between) * x_scale)
    if saved:
        given = {"x": x.shape, "offsets": _ordered_as(x, offsets)}
    else:
        given, dx = {"x": missing.on(x)}, _per_cell(dx, x, missing)
    arguments = {"grad": grad} | given | element.keywords() | missing.keywords
    yield Call(f"{name}_backward", arguments, [dx])
    if dw is not None:
        dw = Close(dw, grad.dtype, (grad.size * 2.0**-52 + 2 * between) * abs(w_scale))
        yield Call(f"{name}_backward_weights", arguments, [dw])


def compound(name, x, element, grad, missing=NONE_MISSING):
    arguments = {"x": missing.on(x)} | element.keywords(geometry=False) | missing.keywords
    yield Call(name, arguments, [Exact(morphology_reference.compound(name, x, element, missing))])


def unpooling(name, y, how, grad):
    x, dy = reference.unpooled(y, how, grad.shape), reference.unpooled_backward(grad, how)
    yield Call(name, {"y": y, "shape": grad.shape} | vars(how), [Exact(x)])
    yield Call(f"{name}_backward", {"grad": grad} | vars(how), [Exact(dy)])


def _spatial_and_packed(x, missing, *how):
    y = _ordered_as(x, reference.packed(x, *how))
    if missing.mask is not None:
        y = np.ma.array(y, mask=reference.packed(missing.mask, *how))
    return missing.on(x), y


def batches(packs, name, x, how, grad, missing=NONE_MISSING):
    x, y = _spatial_and_packed(x, missing, how.axes, how.block, how.padding, 0, True)
    given = {"x": x, "padding": how.padding} if packs else {"y": y, "crops": how.padding}
    yield Call(name, given | {"block": how.block, "axes": how.axes}, [Exact(y if packs else x)])


def depth(packs, name, x, how, grad, missing=NONE_MISSING):
    axes = [axis for axis, letter in enumerate(how.layout) if letter not in "NC"]
    padding, stack = [(0, 0)] * len(axes), how.layout.index("C")
    x, y = _spatial_and_packed(x, missing, axes, how.block, padding, stack, how.order == "dcr")
    yield Call(name, ({"x": x} if packs else {"y": y}) | vars(how), [Exact(y if packs else x)])
