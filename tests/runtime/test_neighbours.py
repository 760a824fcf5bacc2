"""A call obeys the limits on threads, gives way to other work, and leaves its process alone."""

import math
from types import SimpleNamespace

import numpy as np
import pytest

import numbapool
from numbapool.cpu.runtime import limits, pacing, threads
from tests.helpers.processes import run_python

slow = pytest.mark.slow
#: A process that seems to have four cores. `used` returns the threads and the bands of a call.
PRELUDE = """
        import os
        os.sched_getaffinity = lambda pid: range(4)
        import multiprocessing, signal, numba, numpy as np, numbapool
        from numbapool.cpu.runtime import limits
        from numbapool.cpu.runtime import threads
        limits.cpu_quota = lambda: float(os.environ.get("QUOTA", "inf"))
        threads.crowding.threads_pay = lambda seconds: True
        x, real = np.ones((1500, 1500), np.float32), threads.parallel_loop
        def used():
            seen = {(1, 1)}
            def spy():
                loop = real()
                return lambda *given: seen.add(given[4:]) or loop(*given)
            threads.parallel_loop = spy
            assert numbapool.dilate(x, size=3).all()
            bands, count = max(seen)
            assert bands == count
            return count
"""


@pytest.fixture(autouse=True)
def _no_limits(monkeypatch):
    for name in "NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS":
        monkeypatch.delenv(name, raising=False)


@slow
@pytest.mark.parametrize(
    ("environment", "expected"),
    [
        ({}, 4),
        ({"OMP_NUM_THREADS": 1}, 1),
        ({"OMP_NUM_THREADS": "3,1", "NUMBA_THREADING_LAYER": "workqueue"}, 3),
        ({"OMP_NUM_THREADS": 9, "QUOTA": 1.5}, 2),
        ({"OMP_NUM_THREADS": 1, "QUOTA": 1, "NUMBA_NUM_THREADS": 4}, 4),
    ],
    ids=str,
)
def test_limits_from_outside_unless_numba_has_its_own(environment, expected):
    code = f"""
        with threads.on_this_thread():  # The compiler may import libraries with threads.
            real(), used()
        before = len(os.listdir("/proc/self/task"))
        assert used() == {expected}
        if numba.threading_layer() == "omp":
            assert len(os.listdir("/proc/self/task")) == before + {expected} - 1
        assert numba.get_num_threads() == 4
        numba.set_num_threads(3)
        assert used() == 3
    """
    run_python(PRELUDE + code, **{"OMP_NUM_THREADS": 4} | environment)


@slow
def test_openmps_variable_counts_after_other_code_has_started_numbas_threads():
    run_python(
        PRELUDE + "        assert (numba.get_num_threads(), used()) == (4, 2)", OMP_NUM_THREADS=2
    )


@slow
@pytest.mark.parametrize("first", ["", "import torch"])
def test_threadpoolctl_from_the_first_call_on(torch, first, tmp_path):
    pytest.importorskip("threadpoolctl")
    code = """
        from threadpoolctl import threadpool_limits
        with threadpool_limits(1):
            assert used() == 1
        assert used() > 1
        with threadpool_limits(4, "openmp"):
            assert used() == 4
            with threadpool_limits(3):
                assert used() == 3
    """
    run_python(f"        {first}" + PRELUDE + code, NUMBA_CACHE_DIR=tmp_path)


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {"cpu.max": "150000 100000"}, 1.5),
        ("0::/", {"cpu.max": "max 100000"}, math.inf),
        ("0::/a/b", {"a/cpu.max": "200000 100000", "a/b/cpu.max": "400000 100000"}, 2),
        ("0::/a", {"b/cpu.max": "100000 100000"}, math.inf),
        ("2:cpu,cpuacct:/x/y", {"cpu/cpu.cfs_quota_us": "50", "cpu/cpu.cfs_period_us": "100"}, 0.5),
        ("1:cpu:/\n0::/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "9"}, math.inf),
    ],
)
def test_the_quota_of_a_container(tmp_path, groups, files, expected):
    assert limits.cpu_quota(tmp_path) == math.inf
    texts = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (texts | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    assert limits.cpu_quota(tmp_path) == expected


def played(crowding, alone, in_threads):
    """Return the seconds that some launches are made to take, given each one's time in threads."""
    taken = []
    for seconds in in_threads:
        if crowding.threads_pay(alone):
            crowding.ran_in_threads(alone - seconds)
            taken.append(seconds)
        else:
            crowding.ran_alone(alone)
            taken.append(alone)
    return taken


def test_threads_are_tried_again_some_seconds_after_a_loss():
    now = [100]
    crowding = pacing.Crowding(clock=lambda: now[0])
    crowding.ran_in_threads(-0.05)
    now[0] += 1
    assert not crowding.threads_pay(1e-3)
    now[0] += 4
    assert crowding.threads_pay(1e-3)


def test_stalls_keep_short_launches_off_the_threads_until_they_end():
    crowding, short, stall = pacing.Crowding(clock=lambda: 0), 1e-4, 4e-3
    assert sum(played(crowding, short, [stall] * 300)) < 1.2 * 300 * short
    assert sum(played(crowding, short, [stall] * 30_000)) < 1.05 * 30_000 * short
    assert crowding.threads_pay(100 * stall)
    assert played(crowding, short, [short / 2] * 3000)[-1] == short / 2


def test_a_pause_of_the_process_is_soon_forgotten():
    crowding = pacing.Crowding(clock=lambda: 0)
    assert played(crowding, 1e-2, [3600] + [5e-3] * 50)[-1] == 5e-3


@pytest.mark.parametrize("stall", [4e-3, 4e-2])
def test_a_rare_stall_does_not_give_the_threads_up(stall):
    crowding, times = pacing.Crowding(clock=lambda: 0), ([5e-5] * 500 + [stall]) * 9
    assert played(crowding, 1e-4, times) == times
    assert played(crowding, 1e-4, [stall] * 9).count(stall) <= 2


def test_a_launch_that_stalled_is_followed_by_one_on_this_thread(monkeypatch):
    def stalling(*arguments):
        real(*arguments)
        stalls.append(arguments)
        return 1e-4, 1.0

    stalls, real, x = [], threads.parallel_loop(), np.ones((512, 512), np.float32)
    monkeypatch.setattr(threads, "perf_counter", lambda: 0.0)
    monkeypatch.setattr(threads, "parallel_loop", lambda: stalling)
    monkeypatch.setattr(threads, "crowding", pacing.Crowding(clock=lambda: 0))
    monkeypatch.setattr("numbapool.cpu.runtime.driver.thread_count", lambda: 2)
    assert all(numbapool.dilate(x, size=3).all() for _ in range(5))
    assert len(stalls) == 1


@pytest.mark.parametrize(("paging", "shared"), [(0.03, 5), (0, 1)])
def test_a_band_that_waits_for_new_pages_has_not_stalled(monkeypatch, paging, shared):
    def uneven(*arguments):
        times.system += paging
        launches.append(arguments)
        return 0.02, 0.045

    launches, times = [], SimpleNamespace(system=0.0)
    monkeypatch.setattr(threads, "os", SimpleNamespace(times=lambda: times))
    monkeypatch.setattr(threads, "parallel_loop", lambda: uneven)
    monkeypatch.setattr(threads, "crowding", pacing.Crowding(clock=lambda: 0))
    runner = threads.Runner(0, lambda *_: None, pacing.Workload(2, 2 * 10**8, least_tiles=2))
    for _ in range(5):
        runner.run(b"", 2)
    assert len(launches) == shared


@slow
def test_importing_and_a_small_call_load_no_openmp():
    code = """
        import pathlib, numbapool
        assert numbapool.max_pool([1, 2], 2) == 2
        assert "libgomp" not in pathlib.Path("/proc/self/maps").read_text()
    """
    run_python(code)


@slow
@pytest.mark.parametrize("method", [None, "forkserver"])
def test_the_start_method_is_left_as_it_was(method):
    code = f"""
        multiprocessing.set_start_method({method!r}, force=True)
        assert used() > 1 and multiprocessing.get_start_method(allow_none=True) == {method!r}
        multiprocessing.set_start_method("spawn", force=bool({method!r}))
    """
    run_python(PRELUDE + code)


@slow
@pytest.mark.parametrize("first", ["", "import torch", "import torch; torch.get_num_threads()"])
def test_pytorch_keeps_its_thread_count_whenever_it_is_imported(torch, first):
    code = """
        assert used() == 3
        import torch
        assert torch.get_num_threads() == 1
    """
    run_python(f"        {first}" + PRELUDE + code, OMP_NUM_THREADS=1, NUMBA_NUM_THREADS=3)


@slow
@pytest.mark.parametrize("first", ["", "import torch"])
def test_pytorchs_threads_work_in_a_child_that_is_forked_after_a_call(torch, first):
    code = """
        import torch
        for _ in range(2):
            assert used() == 2
            if os.fork() == 0:
                signal.alarm(60)
                os._exit(0 if torch.ones(10**7).exp().all() and torch.get_num_threads() > 1 else 1)
            assert os.wait()[1] == 0
    """
    run_python(f"        {first}" + PRELUDE + code, OMP_NUM_THREADS=2)


@slow
@pytest.mark.parametrize("layer", ["omp", "workqueue"])
def test_every_thread_flushes_subnormals_just_if_the_caller_does(torch, layer):
    code = """
        import torch
        tiny = np.full((1500, 1500), 1e-40, np.float32)
        for flush in True, False, True:
            assert torch.set_flush_denormal(flush)
            for count in 3, 1:
                numba.set_num_threads(count)
                bits = numbapool.sum_pool(tiny, 2).view(np.uint32)
                assert not bits.any() if flush else bits.all()
    """
    run_python(PRELUDE + code, NUMBA_THREADING_LAYER=layer)
