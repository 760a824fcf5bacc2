"""Memory does not grow with the number of calls, and running out of it does no harm."""

import pytest

from tests.helpers.processes import run_python

pytestmark = pytest.mark.stress

MANY_SHAPES = """
    import ctypes, gc, itertools, math, os, random, sys, numpy as np, numbapool as nb
    from pathlib import Path
    cells, on_gpu = np.ones(2**21, np.float32), os.environ["DEVICE"] == "cuda"
    if on_gpu:
        import torch
        cells = torch.from_numpy(cells).cuda()
    where = {"layout": "NCHW"}
    def gradient(x):
        y, offsets = nb.max_pool(x, 3, 2, 1, **where, return_offsets=True)
        nb.max_pool_backward(y, x.shape, 3, 2, 1, **where, offsets=offsets)
    def unpool(x):
        nb.max_unpool(*nb.max_pool(x, 2, **where, return_indices=True), x.shape, **where)
    def refused(x):
        try:
            nb.max_pool(x, 17, **where)
        except ValueError:
            pass
    calls = [
        *[gradient, refused, lambda x: nb.avg_pool(x, 2, **where)] * 4,
        unpool,
        lambda x: nb.space_to_batch(x, 2, **where),
        lambda x: nb.adaptive_avg_pool(x, (1, 3), **where),
        lambda x: nb.dilate(x, nb.disk(3), **where),
    ]
    # Each shape is new, so a cache without a limit would show. Its later calls are replays.
    shapes = list(itertools.product(range(2, 32), range(2, 42), range(32, 232, 2)))
    random.Random(0).shuffle(shapes)
    def used_after(shapes):
        for call, shape in zip(itertools.cycle(calls), shapes):
            for _ in range(4):
                call(cells[: math.prod(shape) * 4].reshape(*shape, 4))
        gc.collect()
        ctypes.CDLL(None).malloc_trim(0)
        host = int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")
        driver = sys.modules[f"numbapool.{os.environ['DEVICE']}.runtime.driver"]
        kernels = driver._kernel.cache_info().currsize
        if not on_gpu:
            return host, 0, kernels
        torch.cuda.empty_cache()
        return host, -torch.cuda.mem_get_info()[0], kernels
    used = [used_after(shapes[at : at + 1024]) for at in range(0, 36 * 1024, 1024)]
    steps = np.diff(used[4:], axis=0)
    steady = steps[steps[:, 2] == 0]
    print(*steady.sum(0)[:2], len(steady) * 4096)
"""


def test_a_hundred_thousand_calls(device):
    """Kernels are kept, so stages that load one are left out. All of a GPU's users count."""
    printed = run_python(MANY_SHAPES, timeout=3000, DEVICE=device, NUMBA_NUM_THREADS=2).stdout
    print("More bytes on the host and on the GPU, and the calls counted:", printed)
    host, gpu, calls = map(int, printed.split())
    assert calls >= 10**5
    assert host < 2**23
    assert gpu < 2**22


def test_running_out_of_host_memory():
    code = """
        import numpy as np, pytest, numbapool
        from tests.helpers.catalogue import is_right
        with pytest.raises(MemoryError):
            numbapool.max_pool(np.ones((2, 2), np.float32), 2, 1, 2**26)
        assert is_right()
    """
    run_python(code)


@pytest.mark.gpu
@pytest.mark.parametrize("library", ["torch", "cupy", "numba"])
def test_running_out_of_gpu_memory(library):
    pytest.importorskip(library)
    code = f"""
        import gc, numpy as np, pytest, numbapool
        from numba import cuda
        from numbapool._arrays.gpu import api, on_device
        import {library}
        x = np.random.default_rng(0).random((1500, 1500), np.float32)
        put, get = {{
            "torch": (lambda x: torch.from_numpy(x).cuda(), lambda y: y.cpu()),
            "cupy": (lambda x: cupy.asarray(x), lambda y: y.get()),
            "numba": (cuda.to_device, lambda y: y.copy_to_host()),
        }}[{library!r}]
        there, out = put(x), put(x)
        calls = [
            lambda x, out: numbapool.max_pool(x, 3, 1),
            lambda x, out: numbapool.dilate(x, numbapool.disk(5), out=out),
            lambda x, out: numbapool.opening(x, size=15, out=out),
        ]
        numbapool.max_pool(there, 3, 1, 1, out=out)
        full = pytest.raises(Exception, match="(?i)out.of.memory")
        with full:
            numbapool.max_pool(there, 1, padding=2**20)

        # Now leave no room for a result, a kernel or a table.
        taken, size = [], 2**40
        with on_device(0):
            while size:
                status, address = api().cuMemAlloc(size)
                taken, size = (taken, size // 2) if status else ([*taken, address], size)
        refused = 0
        for call in calls:
            try:
                call(there, out)
            except Exception as error:
                assert "outofmemory" in repr(error).lower().replace("_", ""), repr(error)
                refused += 1
        with on_device(0):
            for address in taken:
                api().cuMemFree(address)
        assert refused >= 2, refused
        for call in calls:
            np.testing.assert_array_equal(get(call(there, out)), call(x, None))
    """
    run_python(code)
