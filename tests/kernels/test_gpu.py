"""What only a real GPU can show: other libraries' arrays, streams, and compiled kernels."""

import gc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from numba import cuda
from numpy.testing import assert_array_equal

import numbapool
from numbapool._arrays import gpu
from numbapool._jit import cache
from numbapool.cuda import unpool
from tests.helpers.backends import forget_plans, kernels
from tests.helpers.catalogue import CALLS, planes
from tests.helpers.processes import run_python
from tests.helpers.views import families_used

pytestmark = pytest.mark.gpu

X = np.random.default_rng(0).random((4, 64, 64, 8), np.float32)
POOLED = X.reshape(4, 32, 2, 32, 2, 8).max((2, 4))
#: GPU clock cycles for which a stream is held up: far longer than a launch takes.
DELAY = 200_000_000


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(params=[0, np.inf], ids=["global bids", "shared bids"])
def bids(request):
    forget_plans()
    with mock.patch.object(unpool, "MOST_READS", request.param):
        yield
    forget_plans()


def pool(x, **options):
    return numbapool.max_pool(x, 2, layout="NHWC", **options)


def test_cupy_arrays_return_in_kind(cupy):
    for x in (
        cupy.asarray(X),
        cupy.asfortranarray(cupy.asarray(X)),
        cupy.asarray(X[:, ::-1])[:, ::-1],
    ):
        y = pool(x)
        assert isinstance(y, cupy.ndarray)
        assert y.flags.f_contiguous == x.flags.f_contiguous
        assert_array_equal(y.get(), POOLED)


def test_numba_arrays_return_in_kind_on_their_stream():
    for stream in 0, cuda.stream():
        y = pool(cuda.to_device(X, stream))
        assert cuda.devicearray.is_cuda_ndarray(y)
        assert y.stream is stream
        assert_array_equal(y.copy_to_host(), POOLED)


def test_an_address_that_is_not_a_multiple_of_16(torch):
    shifted = torch.empty(X.size + 1, device="cuda")[1:].view(X.shape).copy_(torch.from_numpy(X))
    assert_array_equal(pool(shifted).cpu(), POOLED)


def delayed_input(torch, stream):
    """Return a tensor that holds zeros until `stream` has slept and then filled it."""
    source = torch.from_numpy(X).cuda()
    x = torch.zeros_like(source)
    pool(x)  # Compiling would take longer than the delay.
    with torch.cuda.stream(stream):
        pool(x)  # So would the stream's first allocation.
        torch.cuda.synchronize()
        torch.cuda._sleep(DELAY)
        x.copy_(source)
    source.record_stream(stream)
    return x


def test_pytorch_runs_on_its_current_stream_without_waiting(torch):
    stream = torch.cuda.Stream()
    x = delayed_input(torch, stream)
    with torch.cuda.stream(stream):
        y = pool(x)
        assert not stream.query()
        assert_array_equal(y.cpu(), POOLED)


@pytest.fixture(params=["managed_array", "mapped_array"])
def unified(request):
    return getattr(cuda, request.param)


@pytest.mark.parametrize("part", [None, np.s_[1:, ::-1]], ids=["whole", "slice"])
def test_a_managed_or_mapped_array_is_read_after_its_stream_wrote_it(torch, unified, part):
    stream, source = cuda.stream(), cuda.to_device(X)
    whole = unified(X.shape, X.dtype, stream=stream)
    whole[...], x = 0, whole[part] if part else whole
    pool(x)  # Compiling would take longer than the delay.
    cuda.synchronize()
    with torch.cuda.stream(delayed := torch.cuda.ExternalStream(int(stream))):
        torch.cuda._sleep(DELAY)
    gpu.checked(
        gpu.api().cuMemcpyAsync(
            *(one.__cuda_array_interface__["data"][0] for one in (whole, source)),
            X.nbytes,
            int(stream),
        )
    )
    assert not delayed.query()
    y = pool(x)
    assert (isinstance(y, np.ndarray), y.stream) == (False, stream)
    assert_array_equal(y.copy_to_host(), POOLED[part or ...])


def test_a_managed_or_mapped_array_as_out(torch, unified):
    own, other = cuda.stream(), torch.cuda.Stream()
    out = unified((2, *POOLED.shape), X.dtype, stream=own)
    out[...] = 0
    x = delayed_input(torch, other)
    with torch.cuda.stream(other):
        assert pool(x, out=(second := out[1])) is second
    own.synchronize()
    assert_array_equal(np.asarray(out), [0 * POOLED, POOLED])
    x = unified(X.shape, X.dtype, stream=own)
    x[...] = X
    assert numbapool.dilate(x, size=3, layout="NHWC", out=x) is x
    own.synchronize()
    assert_array_equal(np.asarray(x), numbapool.dilate(X, size=3, layout="NHWC"))
    with pytest.raises(TypeError, match="out is on GPU 0 but x is in host memory"):
        pool(X, out=out[0])


def test_what_numpy_makes_of_a_managed_or_mapped_array_is_on_the_host(unified):
    x = unified(X.shape, X.dtype)
    x[...] = X
    for made in x + 0, x.copy()[:], np.asarray(x):
        assert_array_equal(y := pool(made), POOLED)
        assert type(y) is np.ndarray


def test_cupy_runs_on_its_current_stream(torch, cupy):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        pool(cupy.asarray(X))
        x = delayed_input(torch, torch.cuda.ExternalStream(stream.ptr))
        y = pool(cupy.asarray(x))
        assert_array_equal(y.get(), POOLED)


def test_another_stream_is_not_waited_for(cupy, torch):
    def chain(x):
        y = numbapool.white_tophat(x, numbapool.disk(2), layout="NHWC")
        y, offsets = pool(y, return_offsets=True)
        return numbapool.max_pool_backward(y, x.shape, 2, layout="NHWC", offsets=offsets)

    busy = torch.cuda.Stream()
    with cupy.cuda.Stream(non_blocking=True):
        x = cupy.asarray(X)
        expected = chain(x).get()
        with torch.cuda.stream(busy):
            torch.cuda._sleep(5 * DELAY)
        actual = chain(x).get()
        assert not busy.query()
    assert_array_equal(actual, expected)
    assert_array_equal(actual, chain(X))


def test_the_context_of_the_array_is_used_and_the_current_one_kept(cupy):
    api, x = gpu.api(), cupy.asarray(X)
    out = pool(cupy.zeros_like(x))

    def in_a_thread_without_a_context():
        assert not int(gpu.checked(api.cuCtxGetCurrent()))
        pool(x, out=out)
        return int(gpu.checked(api.cuCtxGetCurrent()))

    with ThreadPoolExecutor(1) as thread:
        assert not thread.submit(in_a_thread_without_a_context).result()
    assert_array_equal(out.get(), POOLED)


def test_an_array_on_another_gpu(cupy, torch):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two GPUs")
    with cupy.cuda.Device(1):
        x = cupy.asarray(X)
    y, tensor = pool(x), pool(torch.from_numpy(X).to("cuda:1"))
    assert (y.device.id, tensor.device.index, torch.cuda.current_device()) == (1, 1, 0)
    assert_array_equal(y.get(), POOLED)
    assert_array_equal(tensor.cpu(), POOLED)


def layers(torch):
    from numbapool.torch import Dilation2d, replace_pooling

    nn = torch.nn
    pools = nn.MaxPool2d(3, 2, 1), nn.AvgPool2d(2), Dilation2d(64, 3), nn.AdaptiveMaxPool2d(2)
    return replace_pooling(nn.Sequential(*pools)).cuda()


def gradients(torch, model, x):
    leaf = x.detach().requires_grad_()
    return torch.autograd.grad(model(leaf).square().sum(), [leaf, *model.parameters()])


def test_both_passes_stay_on_a_side_stream(torch):
    model, stream = layers(torch), torch.cuda.Stream()
    with torch.cuda.stream(stream):
        expected = gradients(torch, model, torch.from_numpy(X).cuda())
    x = delayed_input(torch, stream)
    with torch.cuda.stream(stream):
        actual = gradients(torch, model, x)
        assert not stream.query()
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_a_cuda_graph_of_both_passes(torch):
    model, graph, x = layers(torch), torch.cuda.CUDAGraph(), torch.zeros(X.shape, device="cuda")
    expected = gradients(torch, model, torch.from_numpy(X).cuda())
    with torch.cuda.graph(graph):
        actual = gradients(torch, model, x)
    x.copy_(torch.from_numpy(X))
    graph.replay()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore")  # The compiler's own.
def test_the_cuda_graphs_of_the_compiler(torch):
    model = layers(torch)
    compiled = torch.compile(model, fullgraph=True, mode="reduce-overhead")
    for _ in range(4):  # It warms up, records, and then replays.
        x = torch.rand(X.shape, device="cuda")
        torch.testing.assert_close(gradients(torch, compiled, x), gradients(torch, model, x))


def test_an_out_on_another_stream_is_waited_for(torch, cupy):
    stream = torch.cuda.Stream()
    with cupy.cuda.Stream(non_blocking=True):
        out = cupy.zeros(POOLED.shape, np.float32)
        x = delayed_input(torch, stream)
        with torch.cuda.stream(stream):
            pool(x, out=out)
        assert_array_equal(out.get(), POOLED)


def test_an_input_on_another_stream_is_waited_for(torch, cupy):
    with cupy.cuda.Stream(non_blocking=True):
        grad = cupy.ones(POOLED.shape, np.float32)
        expected = numbapool.max_pool_backward(grad, cupy.asarray(X), 2, layout="NHWC").get()
        stream = torch.cuda.Stream()
        x = delayed_input(torch, stream)
        with torch.cuda.stream(stream):
            dx = numbapool.max_pool_backward(grad, x, 2, layout="NHWC")
        assert_array_equal(dx.get(), expected)


@pytest.mark.parametrize("names_stream", [True, False])
def test_an_array_of_an_unknown_library(torch, names_stream):
    stream = torch.cuda.Stream() if names_stream else torch.cuda.default_stream()
    x = delayed_input(torch, stream)
    interface = x.__cuda_array_interface__ | {"stream": stream.cuda_stream or None, "version": 3}
    y = pool(SimpleNamespace(__cuda_array_interface__=interface))
    if not names_stream:  # Its library could reuse the memory at once.
        assert stream.query()
    assert_array_equal(y.copy_to_host(), POOLED)


@pytest.mark.large
def test_a_gradient_of_more_than_2_to_the_32_cells(torch):
    x = torch.zeros((2**16 + 2, 2**16), dtype=torch.float16, device="cuda")
    x[-1, -1] = 7
    y, offsets = numbapool.max_pool(x, 2, return_offsets=True)
    dx = numbapool.max_pool_backward(y, x.shape, 2, offsets=offsets)
    assert torch.equal(dx, x)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_every_half_in_pairs_of_channels(torch, dtype):
    bits = torch.stack([torch.randperm(2**16) - 2**15 for _ in range(3)]).to(torch.int16)
    x = bits.cuda().view(getattr(torch, dtype))
    for ours, theirs in (numbapool.max_pool, torch.amax), (numbapool.min_pool, torch.amin):
        assert_array_equal(ours(x, 3, axes=0)[0].float().cpu(), theirs(x.float(), 0).cpu())


@pytest.mark.parametrize("team", [1, 2, 8, 32])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_teams_of_any_size_sum_a_winners_gradient(torch, team, dtype):
    x = torch.rand(3, 9, 14, 45, device="cuda")
    geometry = {"window": (4, 5, 21), "stride": (1, 2, 1), "padding": "same", "axes": (1, 2, 3)}
    y, indices = numbapool.max_pool(x, **geometry, return_indices=True)
    grad = torch.randint_like(y, 9, dtype=getattr(torch, dtype))
    expected = torch.zeros_like(x, dtype=grad.dtype).flatten(1)
    expected.scatter_add_(1, indices.flatten(1), grad.flatten(1))
    with kernels("slabs", "scatter"), mock.patch("numbapool.cuda.scatter._team", return_value=team):
        dx = numbapool.max_pool_backward(grad, x, **geometry)
    assert torch.equal(dx.flatten(1), expected)


@pytest.mark.parametrize("name", CALLS)
def test_a_hundred_runs_give_the_same_bits(torch, name):
    x = torch.from_numpy(planes()).cuda()
    first = CALLS[name](x).view(torch.uint8)
    for _ in range(100):
        torch.full_like(first, 0xA5)  # The next result gets this memory, and must not show it.
        assert torch.equal(CALLS[name](x).view(torch.uint8), first)


@pytest.mark.parametrize("shape", [(5, 5, 8), (3, 4)], ids=["per channel", "shared"])
def test_the_gradients_of_morphology_repeat_bit_for_bit(torch, shape):
    x, grad = torch.randn(2, 8, 200, 200, 8, device="cuda")
    element = {"weights": torch.randn(shape, device="cuda"), "layout": "NHWC"}
    for function in numbapool.dilate_backward, numbapool.erode_backward_weights:
        first = function(grad, x, **element)
        assert all(torch.equal(function(grad, x, **element), first) for _ in range(20))
        expected = function(grad.cpu(), x.cpu(), **element | {"weights": element["weights"].cpu()})
        torch.testing.assert_close(first.cpu(), expected)


def test_morphology_stays_on_the_current_stream(torch, cupy):
    element = {"footprint": numbapool.disk(3), "weights": np.ones((7, 7, 8)), "layout": "NHWC"}
    expected, stream = numbapool.white_tophat(X, **element), torch.cuda.Stream()
    assert_array_equal(numbapool.white_tophat(cupy.asarray(X), **element).get(), expected)
    x = delayed_input(torch, stream)
    with torch.cuda.stream(stream):
        assert_array_equal(numbapool.white_tophat(x, **element).cpu(), expected)


def test_pinned_weights_may_change_as_soon_as_a_call_returns(torch):
    stream, weights = torch.cuda.Stream(), torch.ones(1, 1).pin_memory()
    numbapool.dilate(torch.from_numpy(X).cuda(), weights=weights, layout="NHWC")
    x = delayed_input(torch, stream)
    with torch.cuda.stream(stream):
        y = numbapool.dilate(x, weights=weights, layout="NHWC")
        weights += 1
        assert_array_equal(y.cpu(), X + 1)


def test_a_cuda_graph_keeps_its_slab_program(torch):
    x, graph, box = torch.zeros(X.shape, device="cuda"), torch.cuda.CUDAGraph(), {"layout": "NHWC"}
    numbapool.max_pool(x, 11, 1, **box)
    forget_plans()  # The kernel is compiled, but the capture makes a new plan.
    with torch.cuda.graph(graph):
        y = numbapool.max_pool(x, 11, 1, **box)
        with pytest.raises(TypeError, match="weights must be on the GPU"):
            numbapool.dilate(x, weights=[[1.0]], **box)
    forget_plans()
    gc.collect()
    for size in range(12, 20):  # These programs would take the place of one that was freed.
        numbapool.max_pool(x, size, 1, **box)
    x.copy_(torch.from_numpy(X))
    graph.replay()
    assert_array_equal(y.cpu(), numbapool.max_pool(X, 11, 1, **box))


def test_a_cuda_graph_captures_the_kernel_whose_compile_was_postponed(torch, monkeypatch):
    monkeypatch.setenv("NUMBAPOOL_POSTPONE", "")
    monkeypatch.setattr(cache._KernelFiles, "load", lambda *_: None)
    cells = np.random.default_rng(0).integers(99, size=(70, 71), dtype=np.int32)
    x, graph = torch.zeros(cells.shape, dtype=torch.int32, device="cuda"), torch.cuda.CUDAGraph()
    with families_used() as used:
        numbapool.dilate(x, size=(7, 2))
    assert used["slabs"]
    with families_used() as used, torch.cuda.graph(graph):
        y = numbapool.dilate(x, size=(7, 2))
    assert (used["walk"], used["slabs"]) == (1, 0)
    x.copy_(torch.from_numpy(cells))
    graph.replay()
    assert_array_equal(y.cpu(), numbapool.dilate(cells, size=(7, 2)))


def test_a_cuda_graph_captures_slabs_after_their_plain_kernel_stood_in(torch, monkeypatch):
    monkeypatch.setenv("NUMBAPOOL_POSTPONE", "")
    monkeypatch.setattr(cache._KernelFiles, "load", lambda *_: None)
    cells = np.random.default_rng(0).integers(9999, size=(72, 72, 4), dtype=np.int32)
    dilate = partial(numbapool.dilate, size=(45, 37), layout="HWC")
    x, graph = torch.from_numpy(cells).cuda(), torch.cuda.CUDAGraph()
    assert_array_equal(dilate(x).cpu(), dilate(cells))
    with torch.cuda.graph(graph):
        y = dilate(x)
    x.neg_()
    graph.replay()
    assert_array_equal(y.cpu(), dilate(-cells))


@pytest.mark.large
def test_slabs_of_more_than_2_to_the_32_cells(torch):
    x = torch.zeros(2**16 + 4, 2**16, dtype=torch.uint8, device="cuda")
    x[-2, -3] = 1
    # A border that repeats cells keeps the whole plane in each portion, and so needs 64 bits.
    for element, cells in [
        ({"size": 41}, 22 * 23),
        ({"footprint": numbapool.disk(2)}, 12),
        ({"size": 41, "mode": "nearest"}, 22 * 23),
    ]:
        y = numbapool.dilate(x, **element)
        assert (y[-30:, -30:].sum(), y[:-30].any(), y[:, :-30].amax()) == (cells, False, 0)


def test_a_cuda_graph_skips_bad_indices_instead_of_waiting(torch, bids):
    y, indices = torch.tensor([7.0, 8.0], device="cuda"), torch.tensor([1, 3], device="cuda")
    numbapool.max_unpool(y, indices, (4,))
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        x = numbapool.max_unpool(y, indices, (4,))
    for last, expected in (
        (3, [0, 7, 0, 8]),
        (4, [0, 7, 0, 0]),
        (2**40, [0, 7, 0, 0]),
        (-5, [0, 7, 0, 0]),
    ):
        indices[1] = last
        graph.replay()
        assert x.tolist() == expected


def test_segmented_kernels_moves_and_unpooling_stay_on_the_current_stream(torch, bids):
    def chain(x):
        y = numbapool.space_to_batch(x, 2, 1, layout="NHWC")
        y, indices = numbapool.adaptive_max_pool(y, 5, layout="NHWC", return_indices=True)
        return numbapool.max_unpool(y, indices, (16, 33, 33, 8), layout="NHWC")

    chain(torch.from_numpy(X).cuda())
    stream = torch.cuda.Stream()
    x = delayed_input(torch, stream)
    with torch.cuda.stream(stream):
        assert_array_equal(chain(x).cpu(), chain(X))


@pytest.mark.large
def test_unpooling_and_a_bin_gradient_of_more_than_2_to_the_31_cells(torch, bids):
    y, cells = torch.tensor([5, 7], dtype=torch.float16, device="cuda"), 2**31 + 3
    x = numbapool.max_unpool(y, torch.tensor([1, cells - 1], device="cuda"), (cells,))
    assert (x[1], x[-1], x[2:-1].abs().amax()) == (5, 7, 0)
    _, indices = numbapool.adaptive_max_pool(x, 2, return_indices=True)
    assert torch.equal(numbapool.adaptive_max_pool_backward(y, x.shape, 2, indices=indices), x)


def test_python_threads_may_launch_at_once(torch):
    inputs = [torch.from_numpy(X + shift).cuda() for shift in range(8)]
    with ThreadPoolExecutor(8) as threads:
        results = list(threads.map(pool, inputs * 20))
    for at, y in enumerate(results):
        assert_array_equal(y.cpu(), POOLED + at % 8)


def test_kernels_come_from_the_disk_cache_and_numpy_is_left_as_it_was(tmp_path):
    code = """
        import warnings, numba, numpy as np, numbapool
        from numba import cuda
        warnings.simplefilter("error", numba.NumbaWarning)
        from numbapool.cuda.runtime import driver
        kernels, real = [], driver._kernel
        driver._kernel = lambda *arguments: kernels.append(real(*arguments)) or kernels[-1]
        x, before = cuda.to_device(np.float32([1, 2, 4, 3])), "row_stack" in vars(np)
        print(numbapool.max_pool(x, 2).copy_to_host(), numbapool.min_pool(x, 2).copy_to_host())
        assert ("row_stack" in vars(np)) == before
        print(sum(sum(dispatcher.stats.cache_hits.values()) for _, dispatcher in kernels))
    """
    for hits in 0, 2, 1, 2:
        if hits == 1:
            path = next(tmp_path.rglob("*.kernel"))
            path.write_bytes(path.read_bytes().replace(b"\x7fELF", b"\x7fELG"))
        assert run_python(code, NUMBA_CACHE_DIR=tmp_path).stdout == f"[2. 4.] [1. 3.]\n{hits}\n"
