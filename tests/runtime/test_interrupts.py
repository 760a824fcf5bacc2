"""Ctrl-C raises KeyboardInterrupt soon, and later calls work."""

import math
from unittest import mock

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import numbapool
from numbapool.cpu import copy
from numbapool.cpu.runtime import driver, pacing, threads
from tests.helpers.backends import forget_plans
from tests.helpers.processes import run_python


@pytest.mark.slow
@pytest.mark.parametrize("calls", [40, pytest.param(400, marks=pytest.mark.stress)])
def test_interrupts_all_through_compiling_and_loading(tmp_path, calls):
    """Each child gets the signal at another function call of its first large one."""
    code = f"""
        import itertools, os, signal, sys, numpy as np
        from numbapool._base import fork
        from numbapool import max_pool
        from numbapool.cpu.runtime import threads
        threads.is_fork, x = lambda: False, np.arange(2.0**20).reshape(1024, -1)
        def interrupted_at(step):
            steps = itertools.count()
            def watch(*_):
                if next(steps) == step:
                    sys.setprofile(None)
                    signal.raise_signal(signal.SIGINT)
            try:
                sys.setprofile(watch)
                max_pool(x, 2)
                sys.setprofile(None)
                assert step < 0, "the interrupt was lost"
            except KeyboardInterrupt:
                pass
            assert np.array_equal(max_pool(x, 2), x[1::2, 1::2])
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
            return next(steps)
        def in_child(step, cold):
            reading, writing = os.pipe()
            if os.fork() == 0:
                if cold:
                    sys.modules["numba"].config.CACHE_DIR = f"{tmp_path}/{{step}}"
                    os.environ["NUMBA_CACHE_DIR"] = f"{tmp_path}/{{step}}"
                os.write(writing, b"%d" % interrupted_at(step))
                os._exit(0)
            assert os.wait()[1] == 0, step
            return int(os.read(reading, 99))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        in_child(0, False)
        steps = in_child(-1, False)
        for step in np.linspace(0, 0.95 * steps, {calls}, dtype=int):
            in_child(step, False)
        for step in np.geomspace(steps, 20 * steps, {calls} // 20, dtype=int):
            in_child(step, True)
    """
    run_python(code, timeout=3000, NUMBA_CACHE_DIR=tmp_path, NUMBA_NUM_THREADS=2)


def test_a_handler_of_the_users_runs_once_the_compiler_is_done():
    """A pytest worker may run tests off the main thread, which gets no signals."""
    code = """
        import signal
        from numbapool._jit.first_use import first_use
        seen = []
        signal.signal(signal.SIGINT, handler := lambda number, frame: seen.append(number))
        with first_use():
            with first_use():
                signal.raise_signal(signal.SIGINT)
            assert not seen
        assert seen == [signal.SIGINT] and signal.getsignal(signal.SIGINT) is handler
    """
    run_python(code)


@pytest.mark.parametrize("count", [1, 16])
@pytest.mark.parametrize("seconds_per_term", [1e-11, 1e-9, 5e-8])
def test_a_long_launch_returns_to_python_often_but_not_too_often(seconds_per_term, count):
    def run(first, last, bands):
        alone = (last - first) * work.terms / work.tiles * seconds_per_term
        slices.append((first, last, alone / bands))
        now[0] += alone / bands
        return alone

    def loop(kernel, packet, first, last, bands, threads):
        return (alone := run(first, last, bands)), alone / bands

    work, slices, now = pacing.Workload(10**6, int(100 * count / seconds_per_term)), [], [0]
    with mock.patch.multiple(
        threads, perf_counter=lambda: now[0], parallel_loop=lambda: loop, crowding=pacing.Crowding()
    ):
        threads.Runner(0, lambda _, __, *tiles: run(*tiles, 1), work).run(b"", count)
    firsts, lasts, seconds = zip(*slices, strict=True)
    assert (*firsts, work.tiles) == (0, *lasts)
    assert max(seconds) < 0.5
    assert np.median(seconds) > 0.05


@pytest.mark.parametrize("window", [(101, 101), (101, 3)], ids=["segmented", "walk"])
def test_a_gradient_that_costs_its_windows_area_is_not_taken_for_short(window):
    x = np.ones((600, 600))
    with mock.patch.object(driver, "launcher") as launcher:
        numbapool.lp_pool_backward(x, x, window, 1, "same", p=7.5, y=x)
    forget_plans()
    assert launcher.call_args.args[2].terms >= x.size * math.prod(window)


def test_an_interrupt_between_slices_leaves_all_well(monkeypatch):
    x = np.random.default_rng(0).random((600, 600), np.float32)
    monkeypatch.setattr(pacing, "FIRST_TERMS", 2**14)
    forget_plans()
    with (
        mock.patch.object(threads, "next_band", side_effect=KeyboardInterrupt),
        pytest.raises(KeyboardInterrupt),
    ):
        numbapool.max_pool(x, 2)
    assert_array_equal(numbapool.max_pool(x, 2), x.reshape(300, 2, 300, 2).max((1, 3)))
    forget_plans()


@pytest.mark.parametrize("size", [1, 7, 50])
def test_a_large_copy_is_made_in_slices(monkeypatch, size):
    x = np.arange(3 * 10 * 8).reshape(3, 10, 8).T[::-1, ::2]
    monkeypatch.setattr(copy, "_SLICE_ELEMENTS", size)
    forget_plans()
    with mock.patch.object(np, "copyto", wraps=np.copyto) as copyto:
        assert_array_equal(numbapool.max_pool(x, 1, axes=0), x)
    assert max(made.args[0].size for made in copyto.call_args_list) <= 2 * size
    forget_plans()
