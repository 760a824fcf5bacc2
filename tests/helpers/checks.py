"""Compares one operation, forward and backward, with the reference."""

import math

import ml_dtypes
import numpy as np

from tests.helpers import morphology_reference, reference
from tests.helpers.reference import NO_HOLES
from tests.helpers.strategies import in_memory_order


def unmasked(actual, expected, mask):
    """Check that a result has this mask, or none. Return its data, as expected under the mask."""
    assert np.ma.isMaskedArray(actual) == (mask is not None)
    if mask is None:
        return actual
    np.testing.assert_array_equal(actual.mask, mask, strict=True)
    data = np.array(actual)
    with np.errstate(all="ignore"):
        data[mask] = np.asarray(expected)[mask]
    return data


def assert_same(actual, expected):
    actual, expected = (
        unmasked(actual, expected, getattr(expected, "mask", None)),
        np.asarray(expected),
    )
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    if reference.is_float(expected.dtype):
        actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_array_equal(actual, expected)


def _work_epsilon(*dtypes):
    return (
        2.0**-23
        if all(reference.is_float(one) and one != np.float64 for one in dtypes)
        else 2.0**-52
    )


def assert_close(actual, expected, dtype, error):
    """Allow one rounding to `dtype`, and an absolute `error` from the arithmetic before it."""
    assert (actual.shape, actual.dtype) == (expected.shape, dtype)
    info, actual, expected = (
        ml_dtypes.finfo(dtype),
        actual.astype(np.float64),
        expected.astype(np.float64),
    )
    with np.errstate(all="ignore"):
        allowed = (
            np.nan_to_num(error, posinf=0)
            + float(info.eps) * abs(expected)
            + float(info.smallest_subnormal)
        )
        close = np.isfinite(expected) & (abs(actual - expected) <= allowed)
        overflowed = (actual == np.sign(expected) * np.inf) & (
            abs(expected) + allowed > float(info.max)
        )
    good = close | overflowed | (np.isnan(actual) & np.isnan(expected))
    assert good.all(), f"at {np.argwhere(~good)[0]}: {actual[~good][0]} is not {expected[~good][0]}"


def _magnitudes(array):
    return abs(array.astype(np.float64))


def _named(name, geometry):
    return f"adaptive_{name}" if isinstance(geometry, reference.Adaptive) else name


def _result_mask(x, geometry, holes, min_count=1):
    if holes.mask is None:
        return None
    return reference.too_few(x.shape, geometry, holes.missing(x), min_count)


def _gradient(dx, x, holes):
    """A gradient is masked where x is missing, and its data are checked there too."""
    return unmasked(dx, dx, None if holes.mask is None else holes.missing(x))


def check_extreme(backend, x, geometry, grad, largest, saved, holes=NO_HOLES):
    """`saved` is "indices", "offsets" or None."""
    name = _named("max_pool" if largest else "min_pool", geometry)
    arguments, missing = vars(geometry) | holes.keywords, holes.missing(x)
    y, indices, offsets = reference.extreme(x, geometry, largest, missing)
    labels = {saved: indices if saved == "indices" else offsets} if saved else {}
    if saved:
        found, winners = getattr(backend, name)(
            holes.on(x), **arguments, **{f"return_{saved}": True}
        )
        assert_same(winners, labels[saved])
    else:
        found = getattr(backend, name)(holes.on(x), **arguments)
    assert_same(unmasked(found, y, _result_mask(x, geometry, holes)), y)

    given = x.shape if saved else holes.on(x)
    dx = getattr(backend, f"{name}_backward")(grad, given, **arguments, **labels)
    scale = reference.extreme_backward(_magnitudes(grad), x, geometry, largest, missing)
    expected = reference.extreme_backward(grad, x, geometry, largest, missing)
    error = _terms(x, geometry) * _work_epsilon(grad.dtype) * scale
    assert_close(_gradient(dx, x, NO_HOLES if saved else holes), expected, grad.dtype, error)


def _terms(x, geometry):
    """Bound the cells in a window, and the windows that hold a cell."""
    taps = math.prod(reference.taps_along(x.shape, geometry))
    if not isinstance(geometry, reference.Adaptive):
        return taps
    sizes = zip(geometry.axes, geometry.output_size, strict=True)
    return max(taps, math.prod((size or 0) // x.shape[axis] + 2 for axis, size in sizes))


def check_total(backend, x, geometry, grad, mean, dtype=None, holes=NO_HOLES, **division):
    name = _named("avg_pool" if mean else "sum_pool", geometry)
    arguments, terms = vars(geometry) | division | holes.keywords, _terms(x, geometry) + 4
    mask = _result_mask(x, geometry, holes, division.get("min_count", 1))
    division["missing"] = holes.missing(x)
    y = getattr(backend, name)(holes.on(x), **arguments, dtype=dtype)
    y, exact = unmasked(y, y, mask), reference.total(x, geometry, mean, **division)
    default = (
        x.dtype if reference.is_float(x.dtype) else np.dtype(np.float64) if mean else x.sum().dtype
    )
    result = default if dtype is None else np.dtype(dtype)
    scale = abs(reference.total(_magnitudes(x), geometry, mean, **division).astype(np.float64))
    if reference.is_float(result):
        # Integers are added exactly, so no error of theirs grows with the terms.
        error = (
            terms * _work_epsilon(x.dtype, result) * scale
            if reference.is_float(x.dtype)
            else 2.0**-51 * abs(exact.astype(np.float64))
        )
        assert_close(y, exact, result, error)
    elif dtype is None:
        assert_same(
            y,
            np.array([int(one) % 2**64 for one in exact.flat], np.uint64)
            .view(result)
            .reshape(y.shape),
        )
    elif reference.is_float(x.dtype) or division.get("divisor", 1) % 1:
        # A float quotient may fall on either side of a tie.
        error = terms * 2.0**-52 * np.nan_to_num(scale, posinf=0)
        low, high = (reference.to_integers(exact + side * error, result) for side in (-1, 1))
        assert y.dtype == result
        assert ((low <= y) & (y <= high)).all()
    else:
        assert_same(y, reference.to_integers(exact, result))

    given = x.shape if holes is NO_HOLES else holes.on(x)
    dx = _gradient(getattr(backend, f"{name}_backward")(grad, given, **arguments), x, holes)
    scale = abs(reference.total_backward(_magnitudes(grad), x.shape, geometry, mean, **division))
    expected = reference.total_backward(grad, x.shape, geometry, mean, **division)
    assert_close(dx, expected, grad.dtype, terms * _work_epsilon(grad.dtype) * scale)


def check_norm(backend, x, geometry, grad, p, give_y=False):
    arguments, result = (
        vars(geometry),
        x.dtype if reference.is_float(x.dtype) else np.dtype(np.float64),
    )
    y, expected = backend.lp_pool(x, **arguments, p=p), reference.norm(x, geometry, p)
    # Rounding 1 / p alone changes the result by its logarithm, which is up to 45 here.
    terms = 0 if p == math.inf else math.prod(geometry.window) + 4 + 45 * (p < 1)
    assert_close(
        y, expected, result, terms * _work_epsilon(result) * np.nan_to_num(expected, posinf=0)
    )

    give_y = give_y and result.itemsize >= 4  # A half is too coarse to compare.
    dx = backend.lp_pool_backward(grad, x, **arguments, p=p, y=y if give_y else None)
    scale = abs(reference.norm_backward(_magnitudes(grad), x, geometry, p))
    epsilon = max(_work_epsilon(grad.dtype, result), _work_epsilon(result) * give_y)
    if p in (1, math.inf):  # Then gradients are only added, as for a sum, whatever x's dtype is.
        epsilon = _work_epsilon(grad.dtype)
    growth = math.prod(geometry.window) if p == math.inf else terms * max(p, 1)
    expected = reference.norm_backward(grad, x, geometry, p)
    # With a slope of 0 or NaN beside an infinite gradient, which NaN appears is not promised.
    defined = np.isfinite(scale) | np.isfinite(grad.astype(np.float64)).all()
    assert_close(
        np.where(defined, dx, np.zeros_like(dx)),
        np.where(defined, expected, 0),
        grad.dtype,
        growth * epsilon * scale,
    )


def check_morphology(backend, x, element, largest, holes=NO_HOLES):
    operation = backend.dilate if largest else backend.erode
    y = operation(holes.on(x), **element.keywords(), **holes.keywords)
    assert_same(y, morphology_reference.extreme(x, element, largest, holes)[0])


def check_compound(backend, x, element, name, holes=NO_HOLES):
    y = getattr(backend, name)(holes.on(x), **element.keywords(geometry=False), **holes.keywords)
    assert_same(y, morphology_reference.compound(name, x, element, holes))


def check_morphology_gradients(backend, x, element, grad, largest, saved, holes=NO_HOLES):
    name, keywords = (
        "dilate" if largest else "erode",
        element.keywords(border=False) | holes.keywords,
    )
    if saved:
        found = getattr(backend, name)(holes.on(x), **keywords, return_offsets=True)
        for actual, expected in zip(
            found, morphology_reference.extreme(x, element, largest, holes), strict=True
        ):
            assert_same(actual, expected)
        keywords["offsets"] = found[1]
    dx, dw = morphology_reference.gradients(grad, x, element, largest, holes)
    x_scale, w_scale = morphology_reference.gradients(_magnitudes(grad), x, element, largest, holes)
    arguments = grad, x.shape if saved else holes.on(x)
    error = math.prod(element.shape) * _work_epsilon(grad.dtype) * x_scale
    found = getattr(backend, f"{name}_backward")(*arguments, **keywords)
    assert_close(_gradient(found, x, NO_HOLES if saved else holes), dx, grad.dtype, error)
    if dw is not None:
        found = getattr(backend, f"{name}_backward_weights")(*arguments, **keywords)
        assert_close(found, dw, grad.dtype, grad.size * 2.0**-52 * abs(w_scale))


def check_batches(backend, x, axes, block, padding, order=None):
    """The way back starts from another memory `order`, if one is given."""
    y = backend.space_to_batch(x, block, padding, axes=axes)
    assert_same(y, reference.packed(x, axes, block, padding, 0, True))
    y = y if order is None else in_memory_order(y, order)
    assert_same(backend.batch_to_space(y, block, padding, axes=axes), x)


def check_unpooling(backend, y, indices, grad, axes):
    x, dy = np.zeros(grad.shape, y.dtype), np.zeros(y.shape, grad.dtype)
    for cell, entry in reference.owners(indices, grad.shape, axes).items():
        x[cell], dy[entry] = y[entry], grad[cell]
    assert_same(backend.max_unpool(y, indices, grad.shape, axes=axes), x)
    assert_same(backend.max_unpool_backward(grad, indices, axes=axes), dy)
