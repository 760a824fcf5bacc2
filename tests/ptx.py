"""Compiles every kind of CUDA kernel without a GPU. It needs a process without the simulator."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
from numba import cuda

from numbapool import _plans
from numbapool import cuda as cuda_backend
from numbapool._operand import SIMULATOR
from numbapool.cuda import driver
from numbapool.cuda.copy import Copy, copy_source
from tests import backends, variants


def _sources():
    """Run the cases on the CPU, and note the kernels that each task would get on a GPU."""
    sources, on_host = [], _plans.backend(True)

    def note(source, *_):
        sources.append(source)
        return lambda *_: None

    def both(name):
        def prepare(*task):
            launches = getattr(cuda_backend, name)(*task[:-1], SIMULATOR)
            # Some kernels are chosen only at a launch, by how the arrays are aligned.
            if name == "prepare":
                launches([16], 0)
            elif name == "prepare_slabs":
                for stage, launch in launches:
                    launch([1 if stage.variant.formula.source.name == "uint8" else 16], 0, 0)
            return getattr(on_host, name)(*task)

        return prepare

    noting = {name: both(name) for name in on_host.__all__ if name.startswith("prepare")}
    with (
        mock.patch.object(_plans, "backend", return_value=SimpleNamespace(**noting)),
        mock.patch.object(driver, "launcher", note),
    ):
        for case in variants.CASES + variants.SLAB_CASES:
            case(backends.Backend())
    copies = [
        Copy(np.dtype(f"u{size}"), np.dtype(f"u{size}"), size, False) for size in (1, 2, 4, 8)
    ]
    copies.append(Copy(np.dtype(np.int16), np.dtype(np.int64), 3, True))
    return dict.fromkeys(sources + list(map(copy_source, copies)))


def compile_all():
    """Return how many kernels were compiled. GPUs before 8.0 find extremes differently."""
    sources = _sources()
    for source, capability in [(one, (8, 0)) for one in sources] + [
        (one, (7, 5)) for one in sources if "formula=Extreme" in repr(one) or "Paired" in repr(one)
    ]:
        device = SimpleNamespace(compute_capability=capability)
        with (
            driver.numpy_for_compiler(),
            mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device),
        ):
            ptx, _ = cuda.compile_ptx(
                source.build(source.identity, capability),
                source.signature,
                cc=capability,
                launch_bounds=source.launch_bounds,
            )
        assert "st.global" in ptx, source
        assert "atom." not in ptx, source
    return len(sources)
