"""A substitute does the first passes of a small window, with the bits of its own kernel."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import numbapool
from numbapool import cpu, cuda
from numbapool._engine.call import Call
from numbapool._engine.replay import scripts
from numbapool._jit.cache import NotCompiledError
from tests.helpers import variants
from tests.helpers.backends import BACKENDS, forget_plans, kernels
from tests.helpers.processes import run_python

SAME = {"stride": 1, "padding": "same"}
#: The family with a kernel for each window, and the call.
CALLS = [
    ("walk", lambda on, x, **more: on.dilate(x, size=3, **more)),
    ("walk", lambda on, x, **more: on.erode(x, numbapool.disk(1), mode="reflect", **more)),
    ("network", lambda on, x, **more: on.median_pool(x, 3, **SAME, **more)),
    ("network", lambda on, x, **more: on.quantile_pool(x, 2, **SAME, q=0.3, **more)),
    ("network", lambda on, x, **more: on.majority_pool(x, 2, **SAME, **more)),
]


def awkward(dtype):
    """Return mostly zeros of both signs, among NaNs with any sign and payload."""
    rng, bits = np.random.default_rng(0), f"u{np.dtype(dtype).itemsize}"
    tiny = np.finfo(dtype).smallest_subnormal
    x = rng.choice(np.array([0.0, -0.0] * 4 + [tiny, -tiny, 0.3, -np.inf], dtype), (7, 19))
    noise = rng.integers(np.iinfo(bits).max, size=x.shape, dtype=bits)
    nans = (noise | np.array(np.inf, dtype).view(bits) | 1).view(dtype)
    return np.where(rng.random(x.shape) < 0.06, nans, x)


def both_results(name, own, call):
    """Return the bytes from a family and from its substitute, and if they are said to agree."""
    backend, results, real = {"cpu": cpu, "cuda": cuda}[name], [], Call.run

    def run(self, work, arrays):
        verdicts.append(backend.same_bits(work, arrays[0]))
        real(self, work, arrays)

    for family in own, backend.SUBSTITUTES[own][-1].family.name:
        verdicts = []
        with kernels(family), mock.patch.object(Call, "run", run):
            results.append(call(BACKENDS[name]).tobytes())
    return *results, verdicts[0]


@pytest.mark.parametrize("policy", ["propagate", pytest.param("omit", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    "dtype", ["float32", *(pytest.param(f"float{n}", marks=pytest.mark.stress) for n in (16, 64))]
)
@pytest.mark.parametrize("name", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_families_that_are_said_to_agree_give_the_same_zeros_and_nans(name, dtype, policy):
    x, agreed = awkward(dtype), []
    for cells in x, np.nan_to_num(x), np.where(x == 0, 0, x), np.nan_to_num(np.where(x == 0, 0, x)):
        for own, call in CALLS:
            special, substitute, agree = both_results(
                name, own, partial(call, x=cells, nan_policy=policy)
            )
            assert special == substitute or not agree
            agreed.append(agree)
    assert all(agreed[-len(CALLS) :]) == (name == "cpu" or dtype == "float32")


@pytest.mark.slow
def test_a_bitwise_search_has_the_bits_of_its_substitute():
    x = awkward(np.float16)
    own, substitute, _ = both_results("cpu", "bitwise", lambda on: on.median_pool(x, 3, **SAME))
    assert own == substitute


@pytest.mark.parametrize("dtype", ["uint8", pytest.param("int16", marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("name", "function"), [("cpu", "avg_pool"), ("cuda", "avg_pool"), ("cpu", "std_pool")]
)
def test_sums_of_integers_have_the_same_bits_from_a_substitute(name, function, dtype):
    x = np.random.default_rng(0).integers(2**16, size=(7, 19)).astype(dtype)
    walked, substitute, _ = both_results(
        name, "walk", lambda on: getattr(on, function)(x, 3, **SAME, dtype="float32")
    )
    assert walked == substitute


@pytest.mark.slow
@pytest.mark.parametrize("shape", [(4, 20, 24, 1), (1, 9, 12, 8)], ids=["planes", "channels"])
def test_cudas_plain_slabs_take_any_box_in_one_launch_of_one_kernel(shape):
    x, backend = np.random.default_rng(0).integers(99, size=shape, dtype="u1"), BACKENDS["cuda"]
    plain = [cuda.SUBSTITUTES["slabs"][0].family]
    with mock.patch.object(cuda, "FAMILIES", plain), variants.recorded(backend) as (seen, _):
        forget_plans()
        try:
            results = {size: backend.dilate(x, size=size, layout="NHWC") for size in (3, 13)}
        finally:
            forget_plans()
    assert [(one.lifts, one.finishes, one.group.size) for one in set(seen)] == [(True, True, 1)]
    for size, result in results.items():
        assert (result == numbapool.dilate(x, size=size, layout="NHWC")).all()


@pytest.mark.parametrize("launches", [0, 1])
def test_a_try_that_lacked_a_kernel_halfway_is_not_replayed(monkeypatch, launches):
    def run(self, work, arrays, instead=None):
        is_first = not tries
        tries.append(instead)
        if launches or not is_first:
            real(self, work, arrays, instead)
        if is_first:
            raise NotCompiledError

    x, tries, real = np.zeros((9, 9), np.uint8), [], Call._run
    monkeypatch.setenv("NUMBAPOOL_POSTPONE", "")
    monkeypatch.setattr(Call, "_run", run)
    monkeypatch.setattr("numbapool._engine.call.postponed", lambda *_: False)
    monkeypatch.setattr("numbapool._engine.call.without_compiling", lambda run: run())
    with kernels("walk"):
        numbapool.dilate(x, size=3)
        assert tries == [None, None]
        assert [len(one.steps) for one in scripts.values()] == [1] * (1 - launches)


SITTING = """
    import numpy as np, numbapool
    from numba.core import event
    from numbapool import ndimage
    from numbapool._engine.replay import scripts

    def compiles(call):
        with event.install_recorder("numba:run_pass") as compiling:
            results.append(call().tobytes())
        return int(bool(compiling.buffer))

    x, results = np.random.default_rng(0).integers(256, size=(99, 99), dtype=np.uint8), []
"""


@pytest.mark.slow
def test_trying_sizes_pauses_once_and_a_window_that_comes_back_gets_its_kernel(tmp_path):
    run = partial(run_python, NUMBA_CACHE_DIR=tmp_path, NUMBAPOOL_POSTPONE="")
    code = """
    calls = [lambda n=n: numbapool.dilate(x, size=n) for n in (3, 5, 7, 15)]
    calls += [lambda: numbapool.erode(x, size=5), lambda: numbapool.erode(x > 9, size=5)]
    print(*map(compiles, calls), sep="")
    results.clear()
    print(*(compiles(calls[0]) for _ in range(5)), sep="")
    assert len(set(results)) == 1
    """
    assert run(SITTING + code).stdout.split() == ["100000", "00100"]
    # A kernel that is on disk is used at once, so the call can be replayed.
    code = """
    print(compiles(lambda: numbapool.dilate(x, size=3)), len(scripts))
    print(compiles(lambda: numbapool.dilate(x, size=5)), len(scripts))
    substitutes = numbapool.cpu.SUBSTITUTES["walk"]
    substitutes[0] = substitutes[0]._replace(most_cells=x.size - 1)
    print(compiles(lambda: numbapool.dilate(x, size=7)), len(scripts))
    """
    assert run(SITTING + code).stdout.splitlines() == ["0 1", "0 1", "1 2"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "cells", "sizes", "pauses"),
    [
        ("avg_pool", "x", (3, 5, 7, 15), "1000"),
        ("median_pool", "np.tile(x.astype('u2'), (4, 4))", (3, 7, 9, 15, 31), "10000"),
    ],
    ids=["mean", "median"],
)
def test_trying_sizes_on_integers_pauses_once(tmp_path, name, cells, sizes, pauses):
    code = f"""
    calls = (lambda n=n: numbapool.{name}({cells}, n, 1, "same") for n in {sizes})
    print(*map(compiles, calls), sep="")
    """
    done = run_python(SITTING + code, NUMBA_CACHE_DIR=tmp_path, NUMBAPOOL_POSTPONE="")
    assert done.stdout.split() == [pauses]


@pytest.mark.slow
def test_a_call_of_ndimage_is_replayed_once_it_has_its_kernel(tmp_path):
    code = """
    print(*(compiles(lambda: ndimage.maximum_filter(x, 3)) for _ in range(5)), sep="")
    print(*{type(one).__name__ for one in scripts.values()})
    """
    done = run_python(SITTING + code, NUMBA_CACHE_DIR=tmp_path, NUMBAPOOL_POSTPONE="")
    assert done.stdout.split() == ["10010", "_Script"]
