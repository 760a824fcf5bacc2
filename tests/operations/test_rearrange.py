"""Space-to-batch, space-to-depth and their inverses."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbapool
from tests.helpers import checks, strategies
from tests.helpers.backends import BACKENDS


@pytest.mark.parametrize("rate", [2, 3])
def test_a_dilated_pool_is_a_plain_one_between_the_two(backend, rate):
    x, where = np.random.default_rng(0).random((2, 2, 11, 13), np.float32), {"layout": "NCHW"}
    padding = numbapool.block_padding(x.shape, rate, **where)
    pooled = backend.max_pool(backend.space_to_batch(x, rate, padding, **where), 3, 1, **where)
    y = backend.batch_to_space(pooled, rate, padding, **where)
    checks.assert_same(y, backend.max_pool(x, 3, 1, dilation=rate, **where))


@pytest.mark.parametrize("order", [(0, 1, 2, 3), (0, 2, 3, 1), (3, 2, 1, 0)])
@pytest.mark.parametrize("batch", [1, 2])
def test_the_result_keeps_the_memory_order(backend, order, batch):
    x = strategies.in_memory_order(np.zeros((batch, 3, 4, 6), np.float32), order)
    for y in (
        backend.space_to_batch(x, 2, layout="NCHW"),
        backend.space_to_depth(x, 2, layout="NCHW"),
    ):
        assert y.transpose(order).flags.c_contiguous


def test_out_may_be_the_input_or_have_gaps(backend):
    x = np.arange(16, dtype=np.float32).reshape(1, 16)
    expected, shared = x.reshape(8, 2).T.copy(), x.copy()
    if backend is BACKENDS["cpu"]:
        numbapool.space_to_batch(shared, 2, axes=1, out=shared.reshape(2, 8))
        assert_array_equal(shared.reshape(2, 8), expected)
    out = np.full((2, 16), -1, np.float32)[:, ::2]
    assert_array_equal(backend.space_to_batch(x, 2, axes=1, out=out), expected)


def test_a_broadcast_array_and_a_field_of_records(backend):
    row = np.arange(6, dtype=np.float32)
    records = np.zeros((2, 6), [("flag", np.uint8), ("value", np.float32)])
    records["value"] = row
    for x in np.broadcast_to(row, (2, 6)), records["value"]:
        assert_array_equal(backend.space_to_batch(x, 2, axes=1), [row[::2]] * 2 + [row[1::2]] * 2)


def test_an_empty_batch(backend):
    y = backend.space_to_batch(np.zeros((0, 4, 3), np.uint8), 2, layout="NLC")
    assert y.shape == (0, 2, 3)
    assert backend.batch_to_space(y, 2, layout="NLC").shape == (0, 4, 3)


@pytest.mark.large
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_more_than_2_to_the_31_cells(name):
    x = np.zeros((1, 2**31 + 1), np.uint8)
    x[0, -2:] = 5, 7
    y = BACKENDS[name].space_to_batch(x, 2, (0, 1), axes=1)
    assert (y[:, -2:].tolist(), np.count_nonzero(y)) == ([[0, 7], [5, 0]], 2)


def test_block_padding_follows_the_order_of_the_axes():
    assert numbapool.block_padding((1, 5, 7), (4, 2), axes=(2, 1)) == ((0, 1), (0, 1))
    assert numbapool.block_padding((6, 7), (3, 5)) == ((0, 0), (0, 3))


@pytest.mark.parametrize(
    ("name", "shape", "keywords", "error", "message"),
    [
        (
            "space_to_batch",
            (1, 5),
            {"axes": (1,)},
            ValueError,
            "block 2 .* length 5.*block_padding",
        ),
        ("space_to_batch", (1, 4), {"axes": 1, "padding": (0, 1)}, ValueError, "or 5 with padding"),
        ("space_to_batch", (1, 4), {}, ValueError, r"needs axes= or layout=.*axes=\(1,\)"),
        ("space_to_batch", (4, 4), {"layout": "HW"}, ValueError, "axis 0 must be the batch"),
        ("space_to_batch", (2, 4), {"layout": "CL"}, ValueError, "axis 0 must be the batch"),
        ("space_to_batch", (2, 2, 4), {"layout": "CNL"}, ValueError, "axis 0 must be the batch"),
        (
            "space_to_batch",
            (1, 4),
            {"axes": 1, "padding": "same"},
            TypeError,
            "pairs.*block_padding",
        ),
        ("space_to_batch", (1, 4), {"axes": 1, "block": 0}, ValueError, "block must be at least 1"),
        ("space_to_batch", (1, 0), {"axes": 1}, ValueError, "axis 1 is empty"),
        ("space_to_batch", (1, 2, 2, 2, 2), {"axes": (1, 2, 3, 4)}, ValueError, "at most three"),
        ("batch_to_space", (3, 4), {"axes": 1}, ValueError, "multiple of the 2 .* not length 3"),
        (
            "batch_to_space",
            (2, 2),
            {"axes": 1, "crops": 2},
            ValueError,
            r"crops \(2, 2\) leave nothing",
        ),
        (
            "batch_to_space",
            (2, 2),
            {"axes": 1, "crops": -1},
            ValueError,
            "crops must be at least 0",
        ),
        (
            "space_to_depth",
            (3, 5),
            {"layout": "CL"},
            ValueError,
            "block 2 .* length 5.*block_padding",
        ),
        ("space_to_depth", (4, 4), {"layout": "HW"}, ValueError, "layout must have a C"),
        ("space_to_depth", (4, 4), {"layout": None}, TypeError, "layout must be a string"),
        ("space_to_depth", (4, 4), {"layout": "CL", "order": "C"}, ValueError, "'dcr', 'crd'"),
        (
            "depth_to_space",
            (6, 2, 2),
            {"layout": "CHW"},
            ValueError,
            "multiple of the 4 .* length 6",
        ),
    ],
)
def test_wrong_arguments(name, shape, keywords, error, message):
    with pytest.raises(error, match=message):
        getattr(numbapool, name)(np.zeros(shape), **{"block": 2} | keywords)
