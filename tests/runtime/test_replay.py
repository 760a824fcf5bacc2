"""A call that repeats an earlier one's launches gives what it would have given by itself."""

import gc
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from unittest import mock

import numpy as np
import pytest

import numbapool as nb
from numbapool._engine import keys, replay
from numbapool._engine.call import Call
from tests.helpers.backends import BACKENDS, Simulator, forget_plans, kernels

SHAPE = (6, 8)


#: Each takes two arrays of `SHAPE`.
CALLS = {
    "labels": lambda x, _: nb.max_pool(x, (2, 1), return_indices=True, return_offsets=True),
    "strided": lambda x, _: nb.avg_pool(x[:, ::2], 3, 1, 1),
    "gradient": lambda x, grad: nb.max_pool_backward(grad, x, 3, 1, 1),
    "omitted": lambda x, grad: nb.avg_pool_backward(grad, x, 3, 1, 1, nan_policy="omit"),
    "compound": lambda x, weights: nb.white_tophat(x, weights=weights[:2, :3]),
    "host weights": lambda x, _: nb.dilate(x, weights=np.float32([[0, 1], [2, 0]])),
    "histogram": lambda x, grad: nb.dilate_backward_weights(grad, x, weights=x[:2, :2]),
    "moved": lambda x, _: nb.space_to_batch(x, 2, 1, axes=1),
    "out": lambda x, out: nb.max_pool(x, 3, 1, 1, out=out),
}


class Arrays:
    """Makes and reads the arrays of one library."""

    def __init__(self, name):
        self.name = name

    def put(self, array):
        if self.name == "simulator":
            return BACKENDS["cuda"].put(array.copy())
        if self.name == "cupy":
            return pytest.importorskip("cupy").asarray(array)
        if self.name == "numpy":
            return array.copy()
        return pytest.importorskip("torch").tensor(array, device=self.name)

    def get(self, array):
        if isinstance(array, tuple):
            return [self.get(one) for one in array]
        return (array._ary if self.name == "simulator" else array).tolist()

    def random(self, seed):
        rng = np.random.default_rng(seed)
        return [self.put(rng.integers(99, size=SHAPE).astype(np.float32)) for _ in "ab"]


@pytest.fixture(
    params=["numpy", "cpu", "simulator"]
    if isinstance(BACKENDS["cuda"], Simulator)
    else ["numpy", "cpu", *(pytest.param(one, marks=pytest.mark.gpu) for one in ("cuda", "cupy"))]
)
def arrays(request):
    forget_plans()
    return Arrays(request.param)


def replayed(call, *arguments):
    """Make a call that must not be planned again."""
    with mock.patch.object(Call, "__init__", side_effect=AssertionError("planned")):
        return call(*arguments)


@pytest.mark.parametrize("name", CALLS)
def test_a_replay_on_other_arrays(arrays, name):
    call = CALLS[name]
    expected = arrays.get(call(*arrays.random(1)))
    forget_plans()
    earlier = call(*arrays.random(0))
    before = arrays.get(earlier)
    assert arrays.get(replayed(call, *arrays.random(1))) == expected != before
    assert arrays.get(earlier) == before


def test_launches_that_hand_states_on(arrays):
    call = partial(nb.sum_pool, window=5, stride=1)
    with kernels("slabs", "scatter", one_by_one=True):
        call(arrays.random(0)[0])
        result = replayed(call, arrays.put(np.ones(SHAPE, np.float32)))
        (script,) = replay.scripts.values()
    assert len(script.steps) == 2
    assert arrays.get(result) == [[25] * 4] * 2


def test_an_array_given_twice_stands_for_no_other(arrays):
    x, grad = arrays.random(0)
    expected = arrays.get(CALLS["gradient"](x, grad))
    forget_plans()
    CALLS["gradient"](x, x)
    assert arrays.get(CALLS["gradient"](x, grad)) == expected


def test_an_out_that_now_overlaps(arrays):
    values = np.arange(12, dtype=np.float32)
    call = partial(nb.sum_pool, window=2, stride=1, padding="causal")
    for start in 6, 5, 6, 1, 0:
        memory = arrays.put(values)
        call(memory[:6], out=memory[start : start + 6])
        assert arrays.get(memory)[start : start + 6] == [0, 1, 3, 5, 7, 9]


def test_indices_are_checked_at_every_call(arrays):
    y = arrays.put(np.float32([1, 2]))
    assert arrays.get(nb.max_unpool(y, arrays.put(np.array([0, 3])), (4,))) == [1, 0, 0, 2]
    with pytest.raises(ValueError, match="one of them is 4"):
        nb.max_unpool(y, arrays.put(np.array([0, 4])), (4,))


def test_a_script_keeps_no_array_alive(arrays):
    x, other = arrays.random(0)
    nb.dilate(other, size=3)  # This is about scripts, and not about compiling.
    forget_plans()
    references = [weakref.ref(x), weakref.ref(nb.dilate(x, size=3))]
    del x
    gc.collect()
    assert replay.scripts
    assert [reference() for reference in references] == [None, None]


def test_arguments_that_change_in_place():
    x, window, footprint = np.float32([1, 5, 2, 4]), np.array([2]), np.array([True, False, False])
    sizes = [2]
    for length in 2, 4:
        window[0] = sizes[0] = length
        assert len(nb.max_pool(x, window)) == len(nb.max_pool(x, sizes)) == 4 // length
    assert nb.dilate(x, footprint)[1] == 1
    footprint[:] = footprint[::-1].copy()
    assert nb.dilate(x, footprint)[1] == 2


@pytest.mark.parametrize(
    ("good", "bad"),
    [
        ({"window": 1}, {"window": True}),
        ({"window": 2}, {"window": 2.0}),
        ({"window": (2,)}, {"window": (2.0,)}),
        ({"window": np.uint8(1)}, {"window": np.True_}),
        ({"window": 2, "ceil_mode": True}, {"window": 2, "ceil_mode": 1.0}),
        ({"window": 2, "stride": 1}, {"window": 2, "nan_policy": 1}),
    ],
    ids=str,
)
def test_an_equal_argument_of_another_type_is_still_refused(good, bad):
    x = np.float32([1, 5, 2, 4])
    nb.max_pool(x, **good)
    with pytest.raises(TypeError):
        nb.max_pool(x, **bad)


def test_large_arguments_are_not_copied_into_a_key():
    window = np.broadcast_to(2, 4_000_000)
    for given, cause in (window, "4000000 axes"), ([window, 2], "must be an integer"):
        tracemalloc.start()
        with pytest.raises((TypeError, ValueError), match=cause):
            nb.max_pool(np.ones((2, 2)), given)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert peak < window.nbytes / 10
    with mock.patch.object(replay, "_Recording", side_effect=AssertionError("recorded")):
        assert nb.max_pool((np.ones(2), np.zeros(2)), 2) == 1


def test_arrays_that_differ_in_more_than_their_addresses():
    x, out = np.float32([1, 5, 2, 4]), np.empty(2, np.float32)
    for array in x, x.astype(">f4"), x[::-1].copy()[::-1], x.astype(np.int32), x.astype(">f4"):
        assert nb.max_pool(array, 2).tolist() == [5, 4]
    assert nb.max_pool(np.ma.array(x, mask=[0, 1, 0, 0]), 2).tolist() == [1, 4]
    nb.max_pool(x, 2, out=out)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        nb.max_pool(x, 2, out=out)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's forward mode uses it.
def test_tensors_that_only_look_alike(torch, device):
    x, out = torch.tensor([1.0, 5, 2, 4], device=device), torch.empty(2, device=device)
    assert nb.max_pool(x, 2).tolist() == [5, 4]
    assert nb.max_pool(x._neg_view(), 2).tolist() == [-1, -2]
    assert nb.max_pool(x.clone().requires_grad_(), 2).requires_grad
    with torch.autograd.forward_ad.dual_level(), pytest.raises(TypeError, match="forward-mode"):
        nb.max_pool(torch.autograd.forward_ad.make_dual(x, x), 2)
    for version in 1, 2:
        assert nb.max_pool(x, 2, out=out)._version == version
    x.untyped_storage().resize_(8)
    with pytest.raises(TypeError, match="its own memory"):
        nb.max_pool(x, 2)


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_a_call_that_is_being_traced_is_not_replayed(torch, pre_dispatch):
    from torch.fx.experimental.proxy_tensor import make_fx

    x = torch.tensor([1.0, 5, 2, 4])
    nb.max_pool(x, 2)
    traced = make_fx(lambda x: nb.max_pool(x, 2), pre_dispatch=pre_dispatch)(x)
    assert traced(-x).tolist() == [-1, -2]


def test_threads_record_and_replay_at_once():
    def right(length):
        x = np.arange(2 * (length % 7 + 1), dtype=np.float32) + length
        return np.array_equal(nb.max_pool(x, 2), x[1::2])

    with mock.patch.object(keys, "MOST_ENTRIES", 4), ThreadPoolExecutor(4) as pool:
        assert all(pool.map(right, range(2000)))
    assert 0 < len(replay.scripts) <= 4 + 4
