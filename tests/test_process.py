"""Imports, threads, forks and the disk cache, each in a process of its own."""

import os
import shutil

import pytest

from tests.backends import ROOT, run_python

LARGE_CALL = """
        import numpy as np, numbapool
        x = np.random.default_rng(0).random((1200, 1000), np.float32)
        expected = x.reshape(600, 2, 500, 2).max((1, 3))
        def right(_=None):
            return np.array_equal(numbapool.max_pool(x, 2), expected)
"""


def test_importing_is_quiet_and_loads_no_optional_library():
    code = """
        import sys, warnings
        warnings.simplefilter("error")
        import numbapool
        assert numbapool.max_pool([1, 2], 2) == 2
        print(sorted({"numba.cuda", "torch", "cupy", "dask", "ml_dtypes"} & set(sys.modules)))
    """
    done = run_python(code)
    assert (done.stdout, done.stderr) == ("[]\n", "")


def test_show_config():
    done = run_python(
        "import numbapool; numbapool.show_config()", CUDA_VISIBLE_DEVICES="", NUMBA_NUM_THREADS=2
    )
    rows = {line[:16].strip(): line[17:] for line in done.stdout.splitlines()}
    assert rows["threads"] == "2"
    assert rows["threading layer"] in ("tbb", "omp", "workqueue")
    assert rows["GPU"].startswith("none (")
    assert os.path.isdir(rows["cache folder"])
    assert not done.stderr


@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_python_threads_may_call_at_once(layer, tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(8) as pool:
            assert all(pool.map(right, range(200)))
    """
    run_python(
        LARGE_CALL + code,
        NUMBA_THREADING_LAYER=layer,
        NUMBA_NUM_THREADS=4,
        NUMBA_CACHE_DIR=tmp_path,
    )


def test_one_plane_gives_the_same_bits_on_any_number_of_threads():
    code = """
        import numba
        from unittest import mock
        from numbapool.cpu import threads
        def results(count):
            numba.set_num_threads(count)
            y = numbapool.avg_pool(x, 3, 1, 1)
            arrays = [
                y,
                numbapool.avg_pool_backward(y, x.shape, 3, 1, 1),
                numbapool.avg_pool(x, 15, 1),
                numbapool.dilate_backward(y, x, size=15),
                numbapool.dilate_backward_weights(y, x, weights=[[0, 0.5], [0.25, 0]]),
            ]
            return [array.tobytes() for array in arrays]
        assert results(1) == results(2) == results(7)
        with mock.patch.object(threads, "_parallel_loop") as loop:
            numbapool.max_pool(x, 3, 1, 1)
        assert loop().call_args.args[-1] == 7
    """
    run_python(LARGE_CALL + code, NUMBA_NUM_THREADS=7)


@pytest.mark.parametrize("layer", ["workqueue", "default"])
def test_a_fork_after_threads_have_run(layer):
    code = """
        import multiprocessing
        assert right()
        with multiprocessing.get_context("fork").Pool(2) as pool:
            assert all(pool.map_async(right, range(4)).get(60))
        assert right()
    """
    run_python(LARGE_CALL + code, NUMBA_THREADING_LAYER=layer, NUMBA_NUM_THREADS=2)


def test_a_first_import_in_a_fork_of_a_pytorch_process(torch):
    code = f"""
        import os, signal, torch
        torch.set_num_threads(2)
        torch.ones(10**7).exp()
        if os.fork() == 0:
            signal.alarm(60)
            exec("if True:" + {LARGE_CALL!r})
            os._exit(0 if right() else 1)
        assert os.wait()[1] == 0
    """
    run_python(code, NUMBA_NUM_THREADS=2)


def test_the_thread_count_of_pytorch_is_left_alone(torch):
    code = """
        import torch
        torch.set_num_threads(1)
        assert right() and torch.get_num_threads() == 1
    """
    run_python(LARGE_CALL + code, NUMBA_NUM_THREADS=3)


COUNT_COMPILES = """
    import numpy as np, numbapool
    from numba.core import event
    with event.install_recorder("numba:run_pass") as compiling:
        x = np.float32([1, 2, 4, 3])
        print(numbapool.max_pool(x, 2), numbapool.min_pool(x, 2), bool(compiling.buffer))
"""


def test_the_disk_cache(tmp_path):
    package, cache = tmp_path / "numbapool", tmp_path / "cache"
    shutil.copytree(ROOT / "numbapool", package, ignore=shutil.ignore_patterns("__pycache__"))

    def run():
        return run_python(COUNT_COMPILES, cwd=tmp_path, NUMBA_CACHE_DIR=cache).stdout.strip()

    assert run() == "[2. 4.] [1. 3.] True"
    files = set(cache.rglob("*.nb?"))
    assert run() == "[2. 4.] [1. 3.] False"
    assert set(cache.rglob("*.nb?")) == files

    for pattern in "*.nbc", "*.nbi":
        for path in cache.rglob(pattern):
            path.write_bytes(path.read_bytes()[:40])
        assert run() == "[2. 4.] [1. 3.] True"
    assert run() == "[2. 4.] [1. 3.] False"

    # An edit to a file that holds no kernel's loops must not leave stale code running.
    formula = package / "_formulas" / "extreme.py"
    formula.write_text(formula.read_text().replace("encode(state[0]),", "encode(state[0] + 1),"))
    assert run() == "[3. 5.] [2. 4.] True"


def test_a_source_that_changes_after_the_import_is_not_cached(tmp_path):
    shutil.copytree(
        ROOT / "numbapool", tmp_path / "numbapool", ignore=shutil.ignore_patterns("__pycache__")
    )
    upgrade = """
    import numbapool, pathlib
    formula = pathlib.Path("numbapool/_formulas/extreme.py")
    formula.write_text(formula.read_text().replace("encode(state[0]),", "encode(state[0] + 1),"))
    """
    for code, expected in (upgrade, "[2. 4.] [1. 3.] True"), ("", "[3. 5.] [2. 4.] True"):
        done = run_python(code + COUNT_COMPILES, cwd=tmp_path, NUMBA_CACHE_DIR=tmp_path / "cache")
        assert done.stdout.strip() == expected


def test_no_folder_to_cache_in():
    code = """
    from unittest import mock
    from numba.core.caching import _CacheLocator
    _CacheLocator.ensure_cache_path = mock.Mock(side_effect=PermissionError)
    """
    assert run_python(code + COUNT_COMPILES).stdout.strip() == "[2. 4.] [1. 3.] True"
