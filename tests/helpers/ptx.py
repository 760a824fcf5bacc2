"""Compiles CUDA kernels without a GPU: the simulator accepts code that the compiler refuses."""

import copyreg
import pickle
import re
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import pytest
from numba import cuda

from numbapool._arrays.gpu import SIMULATED
from numbapool._base.dtypes import DTYPES, WHERE, DType
from tests.helpers.processes import run_python


def _dtype(name):
    return WHERE if name == WHERE.name else DTYPES[name]


# Dtypes are compared by identity, which pickling must keep.
copyreg.pickle(DType, lambda dtype: (_dtype, (dtype.name,)))


def compile_saved(path):
    """Return how many kernels were compiled. GPUs of other ages find extremes differently."""
    from numbapool._jit import gpu_pipeline  # The simulator has no compiler.

    sources = pickle.loads(Path(path).read_bytes())
    older = {
        repr(one.identity.formula): one
        for one in sources
        if re.search("=(Paired)?Extreme", repr(one))
    }
    targets = [(one, (8, 0)) for one in sources] + [(one, (7, 5)) for one in older.values()]
    shorts = r"^(Packed|Network)Variant.*source=(u?int(8|16)|bool)"
    targets += [(one, (9, 0)) for one in sources if re.search(shorts, repr(one.identity))]
    for source, capability in targets:
        device = SimpleNamespace(compute_capability=capability)
        kernel = source.build(source.identity, capability)
        with (
            gpu_pipeline.compiling(kernel),
            mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device),
        ):
            ptx, _ = cuda.compile_ptx(
                kernel,
                source.signature,
                cc=capability,
                launch_bounds=source.launch_bounds,
            )
        # Only a maximum of integers is the same in any order.
        atomics = set(re.findall(r"\s((?:atom|red)\.\S+)", ptx))
        assert all(re.search(r"\.max\.s(32|64)$", one) for one in atomics), source
        assert atomics or "st.global" in ptx, source
    return len(sources)


def assert_compiles(sources, folder):
    """Compile what the simulator ran, in a process without it. A real GPU has done so already."""
    if not SIMULATED:
        return
    pytest.importorskip("numba_cuda")
    distinct, path = list(dict.fromkeys(sources)), folder / "sources.pickle"
    path.write_bytes(pickle.dumps(distinct))
    code = f"""
        from tests.helpers import ptx, quicken
        quicken.collect_seldom()
        print(quicken.with_room(ptx.compile_saved, path={str(path)!r}))
    """
    done = run_python(code)
    assert int(done.stdout) == len(distinct) > 0
