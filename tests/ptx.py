"""Compiles every kind of CUDA kernel without a GPU. It needs a process without the simulator."""

from types import SimpleNamespace
from unittest import mock

import numpy as np
from numba import cuda

from numbapool.cpu import prepare
from numbapool.cuda import driver
from numbapool.cuda.copy import Copy, copy_source
from numbapool.cuda.launch import kernel_source, variant_for
from tests import backends, variants


def _sources():
    """Run the cases on the CPU, and note the kernel that each task would get on a GPU."""
    sources = []

    def note(task, device):
        sources.append(kernel_source(variant_for(task, aligned=True)[1]))
        return prepare(task, device)

    with mock.patch("numbapool.cpu.prepare", note):
        for case in variants.CASES:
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
        (one, (7, 5)) for one in sources if "Extreme" in repr(one)
    ]:
        device = SimpleNamespace(compute_capability=capability)
        with (
            driver.numpy_for_compiler(),
            mock.patch("numba.cuda.dispatcher.get_current_device", return_value=device),
        ):
            ptx, _ = cuda.compile_ptx(
                source.build(source.identity, capability), source.signature, cc=capability
            )
        assert "st.global" in ptx, source
        assert "atom." not in ptx, source
    return len(sources)
