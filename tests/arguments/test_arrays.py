"""Arrays however they were made, memory order, `out`, and saved labels."""

import array
import itertools
import tracemalloc
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from PIL import Image

import numbapool
from tests.helpers import reference
from tests.helpers.backends import BACKENDS, kernels
from tests.helpers.reference import Geometry
from tests.helpers.strategies import in_memory_order

X = np.random.default_rng(0).permutation(48).reshape(6, 8).astype(np.float32)
POOLED = X.reshape(3, 2, 4, 2).max((1, 3))


def unaligned(x):
    copy = np.zeros(x.nbytes + 1, np.uint8)[1:].view(x.dtype).reshape(x.shape)
    copy[...] = x
    return copy


def record_field(x):
    records = np.zeros(x.shape, [("flag", "u1"), ("value", x.dtype)])
    records["value"] = x
    return records["value"]


def read_only(x):
    return np.frombuffer(x.tobytes(), x.dtype).reshape(x.shape)


VIEWS = {
    "plain": np.copy,
    "fortran": np.asfortranarray,
    "reversed": lambda x: x[::-1, ::-1].copy()[::-1, ::-1],
    "sliced": lambda x: np.repeat(np.pad(x, 1), 2, 1)[1:-1, 2:-2:2],
    "unaligned": unaligned,
    "field": record_field,
}


@pytest.mark.parametrize("make", [*VIEWS.values(), read_only], ids=[*VIEWS, "read-only"])
def test_a_view_gives_what_a_copy_gives(backend, make):
    x = backend.put(make(X))
    assert_array_equal(backend.get(numbapool.max_pool(x, 2)), POOLED)
    assert_array_equal(backend.get(x), X)


def test_a_broadcast_array(backend):
    assert_array_equal(backend.sum_pool(np.broadcast_to(X[0], (4, 8)), (2, 1)), [2 * X[0]] * 2)


def _mapped(x, folder):
    (folder / "x").write_bytes(b"odd" + x.tobytes())
    return np.memmap(folder / "x", x.dtype, "r", offset=3, shape=x.shape)


def _dataset(x, folder):
    file = pytest.importorskip("h5py").File(folder / "x.h5", "w")
    return file.create_dataset("x", data=x, dtype=x.dtype.newbyteorder(">"), compression="gzip")


def _matrix(x, _):
    with pytest.warns(PendingDeprecationWarning):
        return np.matrix(x)


#: Each makes something else of a 2-D array, given a folder.
HOST_KINDS = {
    **{name: lambda x, _, make=make: make(x) for name, make in VIEWS.items()},
    "read-only": lambda x, _: read_only(x),
    "big-endian": lambda x, _: x.astype(x.dtype.newbyteorder(">")),
    "big-endian field": lambda x, _: record_field(x.astype(x.dtype.newbyteorder(">"))),
    "memory-mapped": _mapped,
    "memoryview": lambda x, _: memoryview(x),
    "matrix": _matrix,
    "list of rows": lambda x, _: list(x),
    "nested lists": lambda x, _: [list(row) for row in x],
    "Pillow": lambda x, _: Image.fromarray(x) if x.dtype == np.float32 else x,
    "pandas": lambda x, _: pytest.importorskip("pandas").DataFrame(x),
    "HDF5": _dataset,
}


@pytest.mark.parametrize("kind", HOST_KINDS)
def test_every_array_argument_takes_any_kind_of_host_array(kind, tmp_path_factory):
    y, indices = numbapool.max_pool(X, 2, return_indices=True)
    weights, footprint = X[:2, :3].copy(), np.float32([[1, 0, 1], [0, 1, 1]])
    for function, arguments in [
        (numbapool.max_pool, {"x": X, "window": 2}),
        (numbapool.max_pool_backward, {"grad": y, "x": X, "window": 2, "indices": indices}),
        (numbapool.lp_pool_backward, {"grad": y, "x": X, "window": 2, "p": 2, "y": y}),
        (numbapool.avg_pool, {"x": X, "window": footprint}),
        (numbapool.white_tophat, {"x": X, "footprint": footprint, "weights": weights}),
        (numbapool.max_unpool, {"y": y, "indices": indices, "shape": X.shape, "axes": (0, 1)}),
        (numbapool.space_to_batch, {"x": X, "block": 2, "axes": 1}),
    ]:
        made = {
            name: HOST_KINDS[kind](value, tmp_path_factory.mktemp("array"))
            for name, value in arguments.items()
            if isinstance(value, np.ndarray)
        }
        result = function(**arguments | made)
        assert type(result) is np.ndarray
        assert_array_equal(result, function(**arguments), strict=True)
        for name, value in made.items():
            assert_array_equal(value, arguments[name])


@pytest.mark.parametrize("protocol", ["__cuda_array_interface__", "__array_interface__"])
@pytest.mark.parametrize("also", ["size", "ndim", "dtype", "shape"])
def test_a_footprint_may_be_known_by_little_but_its_interface(protocol, also):
    def exposing(cells):
        known = {protocol: cells.__array_interface__, also: getattr(cells, also)}
        return SimpleNamespace(**known, owner=cells)

    assert numbapool.output_shape((6, 8), exposing(np.tri(2, 4))) == (3, 2)
    assert numbapool.output_shape((6,), exposing(np.array([True, False, True]))) == (2,)


@pytest.mark.parametrize(
    "make", [memoryview, lambda cells: pytest.importorskip("pandas").array(cells)]
)
def test_a_flat_footprint_may_be_any_array_of_bools(make):
    assert_array_equal(
        numbapool.sum_pool(np.arange(6), make(np.array([True, False, True]))), [2, 8]
    )


def test_a_class_of_arrays_is_no_footprint():
    with pytest.raises(TypeError, match="window must be an integer"):
        numbapool.max_pool(X, np.ndarray)


def test_lists_and_arrays_of_python():
    assert_array_equal(numbapool.max_pool(X.tolist(), 2), POOLED)
    assert numbapool.sum_pool(array.array("h", [1, 2, 3, 4]), 2).tolist() == [3, 7]


@pytest.mark.parametrize("axes", [(1, 2), (0, 3), (0, 1, 3)])
def test_the_result_keeps_the_memory_order(backend, axes):
    x = np.random.default_rng(0).random((3, 3, 3, 3), np.float32)
    for order in itertools.permutations(range(4)):
        y, indices = backend.max_pool(
            in_memory_order(x, order), 2, 1, axes=axes, return_indices=True
        )
        dx = backend.max_pool_backward(y, x.shape, 2, 1, axes=axes, indices=indices)
        assert all(one.transpose(order).flags.c_contiguous for one in (y, indices, dx))


def test_a_dense_array_is_not_copied():
    x = in_memory_order(np.zeros((4, 8, 128, 128), np.float32), (0, 2, 3, 1))
    y = numbapool.max_pool(x, 2, layout="NCHW")
    tracemalloc.start()
    numbapool.max_pool(x, 2, layout="NCHW", out=y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < y.nbytes / 10


@pytest.mark.parametrize("make", VIEWS.values(), ids=VIEWS)
def test_out_may_have_any_strides(backend, make):
    out = backend.put(make(np.zeros_like(POOLED)))
    assert numbapool.max_pool(backend.put(X), 2, out=out) is out
    assert_array_equal(backend.get(out), POOLED)


def test_an_out_must_not_overlap_itself(backend):
    memory, x = np.zeros(40, np.float32), backend.put(X)
    for strides in (4, 4), (12, 4), (8, 2), (20, 10):
        out = np.lib.stride_tricks.as_strided(memory, POOLED.shape, strides)
        with pytest.raises(ValueError, match="overlaps itself"):
            numbapool.max_pool(x, 2, out=backend.put(out))
    woven = backend.put(np.lib.stride_tricks.as_strided(memory, POOLED.shape, (16, 12)))
    assert_array_equal(backend.get(numbapool.max_pool(x, 2, out=woven)), POOLED)


def test_nothing_around_out_is_written():
    x = np.ones((301, 67), np.float32)
    room = np.full(150 * 33 + 200, -1, np.float32)
    numbapool.max_pool(x, 2, out=room[100:-100].reshape(150, 33))
    assert_array_equal(room, np.pad(np.ones(150 * 33), 100, constant_values=-1))


def test_out_may_be_an_input(backend):
    x = backend.put(X.copy())
    y, indices, offsets = numbapool.max_pool(
        x, 3, 1, 1, out=x, return_indices=True, return_offsets=True
    )
    assert y is x
    expected = reference.extreme(X, Geometry((0, 1), (3, 3), (1, 1), "same", (1, 1)), True)
    for found, wanted in zip((y, indices, offsets), expected, strict=True):
        assert_array_equal(backend.get(found), wanted)
    grad = backend.put(X.copy())
    numbapool.sum_pool_backward(grad, X.shape, 3, 1, 1, out=grad)
    assert_array_equal(backend.get(grad), numbapool.sum_pool(X, 3, 1, 1))


def test_out_may_overlap_part_of_the_input():
    line = np.arange(40.0)
    numbapool.sum_pool(line[:30], 3, 1, out=line[12:])
    assert_array_equal(line[12:], 3 * np.arange(1, 29))


def test_host_and_gpu_arrays_do_not_mix():
    there = BACKENDS["cuda"].put(POOLED.copy())
    with pytest.raises(TypeError, match=r"x is in host memory but grad is .*same place"):
        numbapool.max_pool_backward(there, X, 2)
    with pytest.raises(TypeError, match=r"out is .* but x is in host memory"):
        numbapool.max_pool(X, 2, out=there)


def test_indices_count_pooled_axes_that_do_nothing(backend):
    rgb = X.reshape(4, 4, 3)
    y, indices = backend.max_pool(rgb, (2, 2, 1), return_indices=True)
    assert_array_equal(rgb.ravel()[indices], y)
    dx = backend.max_pool_backward(y, rgb.shape, (2, 2, 1), indices=indices.astype(np.int16))
    assert_array_equal(dx, np.where(np.isin(rgb, y), rgb, 0))


def test_no_cell_stays_minus_one_beside_a_pooled_axis_that_does_nothing(backend):
    x, geometry = np.float32([[1, 2], [3, 4]]), ((1, 2), None, (0, (2, 0)))
    _, indices = backend.max_pool(x, *geometry, return_indices=True)
    assert_array_equal(indices, [[-1, 1], [-1, 3]])
    assert_array_equal(
        backend.max_pool_backward(x, x.shape, *geometry, indices=indices), x * [0, 1]
    )


@pytest.mark.parametrize("name", ["indices", "offsets"])
def test_labels_that_name_no_cell_pass_no_gradient(backend, name):
    labels = np.array([1, -1, 2**32 + 4, 2**62, -(2**63), 2**32 + 1, 3])
    dx = backend.max_pool_backward(np.ones(7, np.float32), (14,), 2, **{name: labels})
    assert_array_equal(dx, np.arange(14) == 1)


@pytest.mark.parametrize("name", ["indices", "offsets"])
@pytest.mark.slow
def test_a_scatter_takes_any_label_as_a_gather_does(backend, name):
    rng, shape, results = np.random.default_rng(0), (7, 3, 9), []
    geometry = {"window": (3, 1, 4), "stride": (2, 1, 1), "padding": "same", "dilation": (1, 1, 2)}
    grad = rng.integers(1, 9, numbapool.output_shape(shape, **geometry)).astype(np.float32)
    for _ in range(20):
        labels = rng.integers(-2, 200 if name == "indices" else 15, grad.shape)
        labels += rng.choice([0, 0, 0, 0, 2**31, 2**32], grad.shape)
        for large in False, True:
            with kernels(*["slabs", "scatter"] * large):
                results.append(backend.max_pool_backward(grad, shape, **geometry, **{name: labels}))
    assert np.any(results)
    assert_array_equal(results[::2], results[1::2])


@pytest.mark.parametrize(
    ("dtype", "window", "stride"),
    [(np.float32, 5, 1), (np.float16, 5, 5), (np.float16, 5, 1), (np.float32, 17, 1)],
    ids=["in place", "as bits", "in a ring", "with flags"],
)
def test_each_way_that_a_scatter_keeps_its_sums_on_the_cpu(dtype, window, stride):
    rng, geometry = np.random.default_rng(0), (window, stride, "same")
    x = rng.random((2, 45, 23))
    _, indices = numbapool.max_pool(x, *geometry, axes=(1, 2), return_indices=True)
    grad = rng.integers(-3, 4, indices.shape).astype(dtype)
    expected, out = np.zeros((2, 45 * 23), dtype), np.full(x.shape, np.nan, dtype)
    np.add.at(expected, (np.arange(2)[:, None, None], indices), grad)
    with kernels("slabs", "scatter"):
        numbapool.max_pool_backward(grad, x.shape, *geometry, axes=(1, 2), indices=indices, out=out)
    assert_array_equal(out, expected.reshape(x.shape))


def test_saved_labels_keep_their_meaning(backend):
    """These literals stand for arrays that users have stored."""
    x = np.float32([[0, 9, 0, 0], [0, 0, 0, 0], [0, 0, 0, 8]])
    geometry = {"window": (3, 2), "stride": (2, 2), "padding": ((1, 0), (0, 3)), "axes": (1, 0)}
    indices, offsets = np.int64([[1, 1], [8, 11], [-1, -1]]), np.uint8([[2, 0], [1, 2], [255, 255]])
    _, *labels = backend.max_pool(x, **geometry, return_indices=True, return_offsets=True)
    assert_array_equal(labels, [indices, offsets])
    for saved in {"indices": indices}, {"offsets": offsets}:
        dx = backend.max_pool_backward(np.ones((3, 2)), x.shape, **geometry, **saved)
        assert_array_equal(dx, [[0, 2, 0, 0], [0, 0, 0, 0], [1, 0, 0, 1]])


@pytest.mark.parametrize("specialised", [False, True])
def test_ties_go_to_the_first_cell_in_every_memory_order(backend, specialised):
    # Each window has ties on its three far corners, and nothing as large on its first cell.
    x = np.tile(np.float32([[[0, 0], [0, 1]], [[0, 1], [1, 0]]]), (1, 2, 2))
    for order in itertools.permutations(range(3)):
        with kernels(specialised=specialised):
            _, offsets = backend.max_pool(in_memory_order(x, order), (2, 2, 2), return_offsets=True)
        assert_array_equal(offsets, np.full((1, 2, 2), 3))


def test_a_gradient_has_the_order_of_the_saved_winners(backend):
    y, offsets = backend.max_pool(np.asfortranarray(X), 2, return_offsets=True)
    grad = np.broadcast_to(np.float32(1), y.shape)
    assert backend.max_pool_backward(grad, X.shape, 2, offsets=offsets).flags.f_contiguous
