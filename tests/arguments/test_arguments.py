"""Every spelling that works, and the error for each one that does not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbapool
from numbapool import output_shape

SHAPE = (2, 3, 8, 10)
X = np.zeros(SHAPE, np.float32)
Y = np.zeros((2, 3, 4, 5), np.float32)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"window": 2, "layout": "nchw"}, (2, 3, 4, 5)),
        ({"window": 2, "layout": "NHWC"}, (2, 1, 4, 10)),
        ({"window": [1, 1, 2, 5]}, (2, 3, 4, 2)),
        ({"window": np.array([5, 2]), "axes": (-1, 2)}, (2, 3, 4, 2)),
        ({"window": np.uint8(3), "axes": 3, "ceil_mode": True}, (2, 3, 8, 4)),
        ({"window": 3, "stride": 1, "padding": (0, 4), "axes": [3]}, (2, 3, 8, 12)),
        ({"window": 3, "stride": 1, "padding": (0, 4), "axes": [2, 3]}, (2, 3, 6, 16)),
        ({"window": 3, "stride": 1, "padding": [1, (0, 4)], "axes": [2, 3]}, (2, 3, 8, 12)),
        (
            {"window": 3, "stride": 1, "padding": np.array([[1, 0], [0, 4]]), "axes": [2, 3]},
            (2, 3, 7, 12),
        ),
        (
            {"window": 5, "stride": 3, "padding": "SAME", "dilation": 4, "axes": (2, 3)},
            (2, 3, 3, 4),
        ),
        ({"window": 11, "axes": 3, "ceil_mode": True}, (2, 3, 8, 1)),
    ],
)
def test_spellings(arguments, expected):
    assert output_shape(SHAPE, **arguments) == expected
    assert numbapool.max_pool(X, **arguments).shape == expected


@pytest.mark.parametrize(
    ("padding", "expected"),
    [
        ("valid", [1111, 11110]),
        ("same", [111, 1111, 11110, 11100, 11000]),
        ("same_lower", [11, 111, 1111, 11110, 11100]),
        ("causal", [1, 11, 111, 1111, 11110]),
    ],
)
def test_named_padding(padding, expected):
    assert_array_equal(numbapool.sum_pool([1, 10, 100, 1000, 10000], 4, 1, padding), expected)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"layout": None}, ValueError, r"layout='NCHW' or axes=\(2, 3\)"),
        ({"layout": None, "window": (2, 2)}, ValueError, "one entry for every axis"),
        ({"layout": None, "window": (2, 2, 2, 2)}, ValueError, "at most three axes"),
        (
            {"layout": None, "window": (2, 2, 2)},
            ValueError,
            r"axes: layout='CDHW' or axes=\(1, 2, 3",
        ),
        ({"axes": (2, 3)}, ValueError, "not both"),
        ({"layout": "NCH"}, ValueError, "names 3 axes, but the array has 4"),
        ({"layout": "NCHH"}, ValueError, "at most once"),
        ({"layout": "NCPQ"}, ValueError, "no other letter"),
        ({"layout": 4}, TypeError, "layout must be a string"),
        ({"layout": None, "axes": (2, -2)}, ValueError, "each once"),
        ({"layout": None, "axes": ()}, ValueError, "one or more"),
        (
            {"layout": None, "axes": (4,)},
            ValueError,
            "axes of a 4-D array must be at most 3, not 4",
        ),
        ({"layout": None, "axes": "HW"}, TypeError, "axes.* must be an integer"),
        ({"window": 0}, ValueError, "window must be at least 1, not 0"),
        ({"window": 2.0}, TypeError, "window must be an integer, not 2.0"),
        ({"window": True}, TypeError, "window must be an integer, not True"),
        ({"window": None}, TypeError, "window must be an integer, not None"),
        ({"window": (2, np.True_)}, TypeError, "window must be an integer"),
        ({"window": lambda: 2}, TypeError, "window must be an integer"),
        ({"window": (2, 2, 2)}, ValueError, r"one entry per pooled axis \(2\)"),
        ({"window": 3, "dilation": 4}, ValueError, "spans 9 cells.*length 8"),
        ({"window": 2**20, "dilation": 2**20}, ValueError, "the limit is 2147483647"),
        ({"stride": -1}, ValueError, "stride must be at least 1"),
        ({"dilation": 0}, ValueError, "dilation must be at least 1"),
        ({"padding": -1}, ValueError, "padding must be at least 0"),
        ({"padding": 2**31}, ValueError, "padding must be at most 2147483647"),
        ({"padding": "full"}, ValueError, "same_lower"),
        ({"padding": (1, 1, 1, 1)}, ValueError, "one entry per pooled axis"),
        ({"padding": ((1, 1, 1), 1)}, ValueError, r"\(before, after\)"),
        ({"ceil_mode": "yes"}, TypeError, "ceil_mode must be True or False"),
        ({"return_indices": None}, TypeError, "return_indices must be True or False"),
        ({"nan_policy": "raise"}, ValueError, "nan_policy must be one of .*, not 'raise'"),
        ({"x": np.zeros((2, 3, 0, 4))}, ValueError, "pooled axis 2 is empty"),
        ({"x": np.float32(1)}, ValueError, "at least one axis"),
        ({"x": None}, TypeError, "x must be an array, not NoneType"),
        ({"x": "photo.png"}, TypeError, "x must be an array, not str"),
        ({"x": X.astype(complex)}, TypeError, "dtype of x .* not complex128"),
        ({"x": X.astype(str)}, TypeError, "dtype of x"),
        ({"x": [[1], [1, 2]]}, ValueError, "x cannot be read as an array"),
        ({"out": Y.tolist()}, TypeError, "out must be an array"),
        ({"out": Y[:1]}, ValueError, r"shape \(2, 3, 4, 5\), not \(1, 3, 4, 5\)"),
        ({"out": Y.astype(float)}, TypeError, "dtype float32, not float64"),
        ({"out": Y.astype(">f4")}, TypeError, "native byte order"),
        ({"out": np.broadcast_to(Y, Y.shape)}, ValueError, "read-only"),
        (
            {"out": np.lib.stride_tricks.as_strided(Y, strides=(0, 0, 0, 4))},
            ValueError,
            "broadcast",
        ),
    ],
)
def test_bad_arguments(arguments, error, message):
    out = Y + 7
    # The good call comes first, so that a cached plan cannot let an equal-looking value through.
    numbapool.max_pool(X, 2, layout="NCHW")
    with pytest.raises(error, match=message):
        numbapool.max_pool(**{"x": X, "window": 2, "layout": "NCHW", "out": out} | arguments)
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("name", "arguments", "error", "message"),
    [
        ("avg_pool", {"divisor": 0}, ValueError, "divisor must be finite and not zero"),
        ("avg_pool", {"divisor": np.nan}, ValueError, "divisor must be finite"),
        ("avg_pool", {"divisor": "2"}, TypeError, "divisor must be a real number"),
        (
            "avg_pool",
            {"min_count": 2},
            ValueError,
            "min_count=2 needs nan_policy='omit', where= or a masked",
        ),
        ("avg_pool", {"count_include_pad": None}, TypeError, "count_include_pad"),
        ("avg_pool", {"dtype": bool}, TypeError, "not bool"),
        ("sum_pool", {"dtype": "no such type"}, TypeError, "dtype must be"),
        ("sum_pool", {"dtype": complex}, TypeError, "dtype must be"),
        ("lp_pool", {"p": 0}, ValueError, "p must be above 0"),
        ("lp_pool", {"p": np.nan}, ValueError, "p must be above 0"),
        ("lp_pool", {"p": True}, TypeError, "p must be a real number"),
        ("lp_pool", {"p": 10**400}, ValueError, "p must fit in a float64"),
        (
            "sum_pool_backward",
            {"grad": Y.astype(int)},
            TypeError,
            "grad must have a floating dtype",
        ),
        ("sum_pool_backward", {"grad": X}, ValueError, r"grad must have the shape \(2, 3, 4, 5\)"),
        ("sum_pool_backward", {"x": (2, 3, -8, 10)}, ValueError, "length in the shape x"),
        ("max_pool_backward", {"x": SHAPE}, TypeError, "not a shape.*without indices or offsets"),
        ("max_pool_backward", {"indices": Y}, TypeError, "indices must have an integer dtype"),
        (
            "max_pool_backward",
            {"offsets": X.astype(int)},
            ValueError,
            "offsets must have the shape",
        ),
        (
            "max_pool_backward",
            {"indices": Y.astype(int), "offsets": Y.astype(int)},
            ValueError,
            "not both",
        ),
        (
            "max_pool_backward",
            {"offsets": Y.astype("u1"), "window": 16, "stride": 2, "padding": 7},
            TypeError,
            "256 positions",
        ),
        ("lp_pool_backward", {"x": SHAPE, "p": 2}, TypeError, "not a shape"),
        ("lp_pool_backward", {"y": X, "p": 2}, ValueError, "y must have the shape"),
        ("lp_pool_backward", {"y": Y.astype(int), "p": 2}, TypeError, "y must be the floating"),
    ],
)
def test_bad_arguments_of_one_function(name, arguments, error, message):
    arrays = {"grad": Y, "x": X} if name.endswith("backward") else {"x": X}
    with pytest.raises(error, match=message):
        getattr(numbapool, name)(**arrays | {"window": 2, "layout": "NCHW"} | arguments)


def test_a_window_too_large_for_offsets():
    with pytest.raises(ValueError, match="too large for offsets; use indices"):
        numbapool.max_pool(X, 2**30, 1, "same", axes=(1, 2, 3), return_offsets=True)
