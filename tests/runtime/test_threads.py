"""Python's threads, Numba's threading layers, and worker processes."""

import sys
from pathlib import Path

import pytest

from tests.helpers.catalogue import CALLS
from tests.helpers.filters import FILTERS
from tests.helpers.processes import run_python

pytestmark = pytest.mark.slow

PRELUDE = """
        import multiprocessing, os, threading, numba, numbapool
        from concurrent.futures import ThreadPoolExecutor
        from tests.helpers.catalogue import CALLS, is_right, planes
"""
#: Puts other calls in the place of the catalogue's.
FILTERS_INSTEAD = """
        from tests.helpers.filters import FILTERS as CALLS
"""
TABLES = [
    pytest.param("", CALLS, id="catalogue"),
    pytest.param(FILTERS_INSTEAD, FILTERS, id="filters", marks=pytest.mark.stress),
]


@pytest.fixture(params=["workqueue", "omp", "tbb"])
def layer(request):
    """Return the environment that chooses a threading layer."""
    environment = {"NUMBA_THREADING_LAYER": request.param, "NUMBA_NUM_THREADS": 4}
    if request.param == "tbb":  # pip puts it where the loader does not look.
        found = [*Path(sys.prefix, "lib").glob("libtbb.so.12")] or pytest.skip("needs TBB")
        environment["LD_PRELOAD"] = found[0]
    return environment


@pytest.mark.parametrize("cache", ["warm", pytest.param("cold", marks=pytest.mark.stress)])
def test_eight_threads_make_their_first_calls_at_once(layer, cache, tmp_path):
    code = """
        start = threading.Barrier(8)
        def calls(thread):
            start.wait()
            return all(is_right(thread + 8 * turn) for turn in range(5))
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(calls, range(8)))
        assert numba.threading_layer() == os.environ["NUMBA_THREADING_LAYER"]
    """
    run_python(PRELUDE + code, **layer, **{"NUMBA_CACHE_DIR": tmp_path} if cache == "cold" else {})


def test_threads_share_one_compile(tmp_path):
    code = """
        from numbapool.cpu.runtime import driver
        start, built, real = threading.Barrier(8), [], driver.name_kernel
        driver.name_kernel = lambda *arguments: built.append(real(*arguments))
        def call(shift):
            start.wait()
            return numbapool.max_pool([shift, 3], 2).item()
        with ThreadPoolExecutor(8) as pool:
            assert list(pool.map(call, range(8))) == [3, 3, 3, 3, 4, 5, 6, 7]
        assert len(built) == 1
    """
    run_python(PRELUDE + code, NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.stress
def test_filters_from_eight_threads_and_then_from_a_fork():
    code = """
        import faulthandler
        names = sorted([*CALLS] * 3)
        def bits(name):
            return hash(CALLS[name](planes()).tobytes())
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(bits, names))
        if os.fork() == 0:
            faulthandler.dump_traceback_later(200, exit=True)
            alone = {name: bits(name) for name in CALLS}
            os._exit(0 if results == [alone[name] for name in names] else 1)
        assert os.wait()[1] == 0
    """
    run_python(PRELUDE + FILTERS_INSTEAD + code, NUMBA_NUM_THREADS=4)


@pytest.mark.stress
def test_every_kind_of_kernel_from_eight_threads_during_its_first_compile(layer, tmp_path):
    code = """
        names = sorted(CALLS) * 8
        with ThreadPoolExecutor(8) as pool:
            results = list(pool.map(lambda name: hash(CALLS[name](planes()).tobytes()), names))
        alone = {name: hash(call(planes()).tobytes()) for name, call in CALLS.items()}
        assert results == [alone[name] for name in names]
    """
    run_python(PRELUDE + code, **layer, NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.parametrize(("table", "calls"), TABLES)
def test_the_same_bits_on_1_2_and_16_threads_and_in_any_slices(table, calls):
    code = """
        from unittest import mock
        from numbapool.cpu.runtime import pacing
        from numbapool.cpu.runtime import threads
        from tests.helpers.backends import forget_plans
        threads.crowding.threads_pay = lambda seconds: True
        def bits(call, count, first_terms=2**62):
            numba.set_num_threads(count)
            forget_plans()
            loop.reset_mock()
            with (
                mock.patch.object(threads, "parallel_loop", return_value=loop),
                mock.patch.multiple(pacing, FIRST_TERMS=first_terms, _GROWTH=1),
            ):
                return call(planes()).tobytes()
        loop = mock.Mock(wraps=threads.parallel_loop())
        for name, call in CALLS.items():
            sliced = bits(call, 3, 2**17)
            assert any(made.args[2] for made in loop.call_args_list), name
            assert sliced == bits(call, 1) == bits(call, 2) == bits(call, 16), name
            print(max(made.args[4] for made in loop.call_args_list))
    """
    bands = run_python(PRELUDE + table + code, NUMBA_NUM_THREADS=16).stdout.split()
    assert dict(zip(calls, bands, strict=True)) == dict.fromkeys(calls, "16")


POOL = """
        with multiprocessing.get_context(os.environ["START"]).Pool(2) as pool:
            assert all(pool.map_async(is_right, range(4)).get(200))
        assert is_right()
"""


@pytest.mark.parametrize(
    "start",
    ["fork", *(pytest.param(one, marks=pytest.mark.stress) for one in ("spawn", "forkserver"))],
)
def test_a_pool_after_threads_have_run(layer, start):
    run_python(PRELUDE + "        assert is_right()" + POOL, **layer, START=start)


@pytest.mark.parametrize("start", ["spawn", pytest.param("fork", marks=pytest.mark.stress)])
def test_a_pool_after_pytorchs_threads_have_run(torch, start):
    code = """
        import torch
        torch.set_num_threads(2)
        torch.ones(10**7).exp()
    """
    run_python(PRELUDE + code + POOL, NUMBA_NUM_THREADS=2, START=start)


def test_a_first_import_in_a_fork_of_a_pytorch_process(torch):
    code = """
        import os, signal, torch
        torch.set_num_threads(2)
        torch.ones(10**7).exp()
        if os.fork() == 0:
            signal.alarm(200)
            from tests.helpers.catalogue import is_right
            os._exit(0 if is_right() else 1)
        assert os.wait()[1] == 0
    """
    run_python(code, NUMBA_NUM_THREADS=2)


@pytest.mark.parametrize("forks", [10, pytest.param(300, marks=pytest.mark.stress)])
def test_forks_while_other_threads_import_plan_and_run(forks):
    code = f"""
        import faulthandler, itertools, sys, numpy as np
        sys.setswitchinterval(1e-5)
        lengths, done = itertools.count(), threading.Event()
        def new_plan():
            x = np.arange(2000 + next(lengths) % 5000, dtype=np.float32)
            return np.array_equal(numbapool.max_pool(x, 2, 1), x[1:])
        def keep_calling():
            while not done.is_set():
                assert new_plan()
        with ThreadPoolExecutor(2) as pool:
            busy, failed = [pool.submit(keep_calling) for _ in range(2)], 0
            for _ in range({forks}):
                if (child := os.fork()) == 0:
                    faulthandler.dump_traceback_later(30, exit=True)
                    os._exit(0 if new_plan() else 1)
                if failed := os.waitpid(child, 0)[1]:
                    break
            done.set()
        assert not failed and [one.result() for one in busy]
    """
    run_python(PRELUDE + code)


def test_imports_on_first_use_hold_the_lock_that_a_fork_waits_for():
    code = """
        import sys
        from numbapool._jit.internals import compile_lock
        x, unguarded = planes()[:1, :80, :80], []
        def watch(event, arguments):
            if event == "import" and not compile_lock.is_locked():
                unguarded.append(arguments[0])
        sys.addaudithook(watch)
        # The second time, no compile imports anything ahead of the planning.
        calls = map(CALLS.get, ["slabs and a scatter", "weights", "segmented", "unpooling", "move"])
        for call in [*calls, lambda _: numbapool.show_config()] * 2:
            if os.fork() == 0:
                call(x)
                assert not unguarded, unguarded
                os._exit(0)
            assert os.wait()[1] == 0
    """
    run_python(PRELUDE + code)


def test_calls_while_another_thread_imports_pytorch(torch):
    code = """
        import sys, time
        importing = threading.Thread(target=__import__, args=["torch"])
        importing.start()
        while "torch" not in sys.modules:
            time.sleep(0.001)
        assert importing.is_alive()
        while importing.is_alive():
            assert is_right()
    """
    run_python(PRELUDE + code, NUMBA_NUM_THREADS=2)


def test_a_fork_while_another_thread_imports_pytorchs_compiler(torch):
    code = """
        import faulthandler, sys, time, torch
        assert is_right()
        threading.Thread(target=__import__, args=["torch._dynamo"]).start()
        while "torch._dynamo" not in sys.modules:
            time.sleep(0.001)
        if os.fork() == 0:
            faulthandler.dump_traceback_later(30, exit=True)
            os._exit(0 if sys.modules["torch._dynamo"].__spec__._initializing and is_right() else 1)
        assert os.wait()[1] == 0
    """
    run_python(PRELUDE + code)
