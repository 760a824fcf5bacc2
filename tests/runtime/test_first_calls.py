"""Postponed compiles under threads, forks, front ends, and caches that cannot be written."""

import shutil
from functools import partial

import pytest

from tests.helpers.processes import copy_to, run_python
from tests.runtime.test_cache import UNPRIVILEGED

pytestmark = pytest.mark.stress

PRELUDE = """
    import faulthandler, os, sys, threading, numpy as np
    from concurrent.futures import ThreadPoolExecutor
    from functools import partial
    from tests.helpers.sitting import *
"""
FIRST_CALLS = """
    for name in FILTERS:
        assert check_first_calls(partial(is_right, name))
"""


@pytest.fixture
def run(tmp_path):
    """Return a function that runs a script with postponing, and on a cold cache."""
    settings = {"NUMBA_CACHE_DIR": tmp_path / "cache", "NUMBAPOOL_POSTPONE": ""}
    return partial(run_python, NUMBA_NUM_THREADS=4, **settings)


def test_eight_threads_on_a_cold_cache(run):
    code = """
    sys.setswitchinterval(1e-5)
    start, names = threading.Barrier(8), [*FILTERS]
    def calls(thread):
        start.wait()
        return all(is_right(names[(thread + turn) % 3], 8 * turn + thread) for turn in range(18))
    with ThreadPoolExecutor(8) as pool:
        assert all(pool.map(calls, range(8)))
    assert passes["postponed"] and passes["compiled"]
    with only_replays():
        assert all(map(is_right, FILTERS))
    """
    run(PRELUDE + code)


def test_forks_before_during_and_after_the_first_calls(run):
    code = """
    def all_calls():
        assert all(is_right(name, seed) for seed in range(6) for name in FILTERS)
        with only_replays():
            return all(map(is_right, FILTERS))
    def fork():
        if (child := os.fork()) == 0:
            faulthandler.dump_traceback_later(300, exit=True)
            os._exit(0 if all_calls() else 1)
        return child
    children = [fork()]
    with ThreadPoolExecutor(1) as pool:
        for seed in range(5):
            busy = pool.map(partial(is_right, seed=seed), FILTERS)
            children += [fork()] if seed in (0, 3) else []
            assert all(busy)
    children.append(fork())
    assert all_calls() and passes["postponed"]
    assert not any(os.waitpid(child, 0)[1] for child in children)
    """
    run(PRELUDE + code)


def test_a_read_only_cache_with_only_the_general_kernels(run, tmp_path):
    copy_to(tmp_path, "numbapool", "tests")
    run = partial(run, cwd=tmp_path, XDG_CACHE_HOME=tmp_path / "user")
    run(PRELUDE + "    assert all(map(is_right, FILTERS)) and passes == {'postponed': 3}")
    files = set(tmp_path.rglob("*"))
    try:
        for path in tmp_path, *files:
            path.chmod(0o555)
        run(UNPRIVILEGED + PRELUDE + FIRST_CALLS)
        assert set(tmp_path.rglob("*")) == files
    finally:
        for path in tmp_path, *files:
            path.chmod(0o755)


def test_no_cache_at_all(run, tmp_path):
    """A package in a zip file has none."""
    copy_to(tmp_path, "numbapool")
    archive = shutil.make_archive(tmp_path / "package", "zip", tmp_path, "numbapool")
    run(f"    import sys; sys.path.insert(0, {archive!r})" + PRELUDE + FIRST_CALLS)
    assert not list(tmp_path.rglob("*.kernel"))


def test_autograd(run, torch, device):
    code = f"""
    import torch
    def check(name, seed):
        x = image(seed)
        tensor = torch.tensor(x, device={device!r}, requires_grad=True)
        y = FILTERS[name][0](tensor)
        y.backward(torch.ones_like(y))
        found = (one.detach().cpu().numpy().tobytes() for one in (y, tensor.grad))
        return [*found] == [expected(name, x).tobytes(), expected_gradient(name, x).tobytes()]
    # A max that saves its winners gets its own kernel at once.
    assert [name for name in FILTERS if check_first_calls(partial(check, name))] == ["median"]
    """
    run(PRELUDE + code)


def test_jax_under_jit(run, device):
    pytest.importorskip("jax")
    code = f"""
    import jax
    def check(name, compiled, seed):
        x = image(seed)
        y = compiled(jax.device_put(x, jax.devices({device!r})[0]))
        return np.asarray(y).tobytes() == expected(name, x).tobytes()
    def check_gradient(name, compiled, seed):
        x = image(seed)
        dx = compiled(jax.device_put(x, jax.devices({device!r})[0]))
        return np.asarray(dx).tobytes() == expected_gradient(name, x).tobytes()
    for name, (call, _) in FILTERS.items():
        assert check_first_calls(partial(check, name, jax.jit(call)))
        gradient = jax.jit(jax.grad(lambda x: call(x).sum()))
        check_first_calls(partial(check_gradient, name, gradient))
    """
    run(PRELUDE + code)
