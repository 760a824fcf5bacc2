"""What a fresh process imports, prints, and says when CUDA support is missing."""

import gc
import os
import weakref

import numpy as np
import pytest

from numbapool._jit.first_use import first_use
from tests.helpers.processes import run_python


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


def test_kernels_compile_where_numba_is_asked_for_debug_information(tmp_path):
    code = """
        import numpy as np, numbapool
        x = np.arange(6400, dtype=np.float32).reshape(80, 80)
        assert (numbapool.max_pool(x, 3, 2, 1) == x[1::2, 1::2]).all()
    """
    run_python(code, NUMBA_DEBUGINFO=1, NUMBA_CACHE_DIR=tmp_path)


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


@pytest.mark.parametrize("library", ["CuPy", "another"])
def test_a_gpu_array_without_the_cuda_extra_says_what_to_install(library):
    code = f"""
        import importlib.metadata as metadata, sys, numpy as np
        from types import SimpleNamespace as Made

        def version(name, real=metadata.version):
            return real("not-installed" if name == "numba-cuda" else name)

        class OnGpu:
            def __init__(self, shape, dtype):
                like = np.empty(shape, dtype)
                self.shape, self.strides, self.dtype = like.shape, like.strides, like.dtype
                self.device, self.data = Made(id=0), Made(ptr=like.ctypes.data, device_id=0)
                self.__cuda_array_interface__ = like.__array_interface__

        metadata.version = version
        if {library == "CuPy"}:
            cuda = Made(runtime=Made(getDevice=int), get_current_stream=lambda _: Made(ptr=0))
            sys.modules["cupy"] = Made(ndarray=OnGpu, cuda=cuda)
        import numbapool
        x, indices = OnGpu((40, 40), "f4"), OnGpu((40, 40), "i8")
        for call in (
            lambda: numbapool.max_pool(x, 2),
            lambda: numbapool.dilate(x, numbapool.disk(3)),
            lambda: numbapool.space_to_batch(x, 2, axes=1),
            lambda: numbapool.max_unpool(x, indices, (80, 80), axes=(0, 1)),
        ):
            try:
                call()
            except RuntimeError as error:
                print(error)
    """
    assert run_python(code).stdout.count("pip install 'numba-cuda[cu13]'") == 4


def test_a_compile_does_not_keep_the_arrays_of_its_callers():
    def compile_like_numba():
        failures = []
        try:
            raise TypeError
        except TypeError as error:
            failures.append(error)
        return [[] for _ in range(500_000)]  # Collections now would make that cycle old.

    def call():
        temporary = np.empty(1)
        with first_use():
            compile_like_numba()
        return weakref.ref(temporary)

    assert call()() is None
    assert gc.isenabled()
