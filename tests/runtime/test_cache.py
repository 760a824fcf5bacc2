"""The disk cache never fails a call or changes a result, whatever has happened to it."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from numbapool._jit.cache import name_kernel
from tests.helpers.processes import copy_to, run_python

pytestmark = pytest.mark.slow

POOL = """
    import numpy as np, numbapool
    from numba.core import event
    with event.install_recorder("numba:run_pass") as compiling:
        x = np.float32([1, 2, 4, 3])
        print(numbapool.max_pool(x, 2), numbapool.min_pool(x, 2), bool(compiling.buffer))
"""
COMPILED, LOADED, EDITED = "[2. 4.] [1. 3.] True", "[2. 4.] [1. 3.] False", "[3. 5.] [2. 4.] True"
#: Changes a file that holds no kernel's loops, which Numba would not notice.
EDIT = """
    import pathlib
    formula = pathlib.Path("numbapool/_formulas/extreme.py")
    formula.write_text(formula.read_text().replace("encode(state[0]),", "encode(state[0] + 1),"))
"""
#: Makes file permissions count for root too.
UNPRIVILEGED = """
    import ctypes, os
    if os.geteuid() == 0:
        assert ctypes.CDLL(None).capset((ctypes.c_uint32 * 2)(0x20080522), bytes(24)) == 0
"""


@pytest.fixture
def pool(tmp_path):
    """Return a function that pools in a new process, with a package and a cache of its own."""
    copy_to(tmp_path, "numbapool")

    def run(before="", **environment):
        folders = {"NUMBA_CACHE_DIR": tmp_path / "cache", "XDG_CACHE_HOME": tmp_path / "user"}
        return run_python(before + POOL, tmp_path, **folders | environment).stdout.strip()

    return run


def test_another_version_or_processor_loads_none_of_its_kernels(pool, tmp_path):
    assert (pool(), pool()) == (COMPILED, LOADED)
    assert pool("    import numba; numba.__version__ += '.1'") == COMPILED
    assert pool(NUMBA_CPU_NAME="generic") == COMPILED
    assert pool() == LOADED
    assert pool(EDIT) == EDITED
    assert len(list((tmp_path / "cache").rglob("*.kernel"))) == 8


def test_kernels_of_one_name_and_identity_in_two_modules_are_told_apart():
    kernels = [lambda: None, lambda: None]
    for kernel, module in zip(kernels, ("lines", "planes"), strict=True):
        kernel.__module__ = module
        name_kernel(kernel, "identity")
    assert kernels[0].__qualname__ != kernels[1].__qualname__


def test_docstrings_and_front_ends_are_no_part_of_a_kernel(pool, tmp_path):
    assert pool() == COMPILED
    for name in "pooling.py", "_formulas/extreme.py", "cpu/walk/forward.py":
        path = tmp_path / "numbapool" / name
        path.write_text(path.read_text().replace('."""', ', reworded."""'))
    for name in "torch/_calls.py", "_dask/graph.py", "_ops/totals.py":
        with (tmp_path / "numbapool" / name).open("a") as file:
            file.write("CHANGED = True\n")
    assert pool() == LOADED


def test_damaged_files_are_compiled_again(pool, tmp_path):
    assert pool() == COMPILED
    paths = list((tmp_path / "cache").rglob("*.kernel"))
    first, second = (path.read_bytes() for path in paths)
    code = first.index(b"\x7fELF") + 100
    for contents in (
        (first[:code] + bytes(16) + first[code + 16 :], second[: len(second) // 2]),
        (second, first),
    ):
        for path, damaged in zip(paths, contents, strict=True):
            path.write_bytes(damaged)
        assert pool() == COMPILED
    assert pool() == LOADED


def test_a_source_that_changes_after_the_import_is_not_cached(pool):
    assert pool("    import numbapool" + EDIT) == COMPILED
    assert pool() == EDITED


def test_a_package_in_a_zip_file_is_not_cached(pool, tmp_path):
    for expected in COMPILED, EDITED:
        archive = shutil.make_archive(tmp_path / "package", "zip", tmp_path, "numbapool")
        assert pool(f"    import sys; sys.path.insert(0, {archive!r})") == expected
        run_python(EDIT, tmp_path)


@pytest.mark.parametrize("warmed_in", ["cache", "numbapool"])
def test_a_warm_cache_that_is_read_only_is_used(pool, tmp_path, tmp_path_factory, warmed_in):
    chosen = {} if warmed_in == "cache" else {"NUMBA_CACHE_DIR": ""}
    assert pool(**chosen) == COMPILED
    assert len(list((tmp_path / warmed_in).rglob("*.kernel"))) == 2
    files = set(tmp_path.rglob("*"))
    try:
        for path in tmp_path, *files:
            path.chmod(0o555)
        assert pool(UNPRIVILEGED, **chosen) == LOADED
        writable = tmp_path_factory.mktemp("user")
        assert pool(UNPRIVILEGED, **chosen, XDG_CACHE_HOME=writable) == LOADED
        assert pool(UNPRIVILEGED, **chosen, NUMBA_CPU_NAME="generic") == COMPILED
        assert set(tmp_path.rglob("*")) == files
    finally:
        for path in tmp_path, *files:
            path.chmod(0o755)


def test_a_full_disk_leaves_nothing_behind(pool, tmp_path):
    limit = "    import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999))"
    assert pool(limit, PYTHONDONTWRITEBYTECODE=1) == COMPILED
    assert not [path for path in (tmp_path / "cache").rglob("*") if path.is_file()]


@pytest.mark.parametrize("processes", [2, pytest.param(8, marks=pytest.mark.stress)])
def test_processes_fill_one_cold_cache_at_once(pool, tmp_path, processes):
    with ThreadPoolExecutor(processes) as starters:
        printed = set(starters.map(pool, [""] * processes))
    assert COMPILED in printed
    assert printed <= {COMPILED, LOADED}
    assert pool() == LOADED
    assert [path.suffix for path in (tmp_path / "cache").glob("*/*")] == [".kernel"] * 2
