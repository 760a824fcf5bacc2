"""The operators in `torch.library`, and PyTorch's compilers and tracers."""

import io
import json
import sys
import threading
import time
from contextlib import suppress
from functools import partial

import numpy as np
import pytest

import numbapool
from numbapool import ndimage
from tests.helpers.operations import NCHW, OPERATIONS, SHAPE, WEIGHTS
from tests.helpers.torch_calls import CALLS, WEIGHTED, WITHOUT_SECOND_DERIVATIVE, inputs

# PyTorch's compilers use parts of PyTorch that it deprecates.
pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings(r"ignore::DeprecationWarning:torch\.")]


@pytest.fixture(autouse=True)
def _fresh_compiler(torch):
    torch.compiler.reset()


def operator_calls(torch, function):
    """Run a function, and return the first call that it made of each operator."""
    from torch.utils._python_dispatch import TorchDispatchMode

    calls = {}

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            if operator.namespace == "numbapool":
                calls.setdefault(operator, args)
            return operator(*args, **kwargs or {})

    with Recorder():
        function()
    return calls


def each_result(x, weights):
    return [call(x, weights) if name in WEIGHTED else call(x) for name, call in CALLS.items()]


def exercise(torch, device):
    for name, call in CALLS.items():
        leaves = inputs(torch, name, device)
        call(*leaves).square().sum().backward()
        with torch.no_grad():
            call(*leaves)
    for row in OPERATIONS.values():
        if not row.differentiable:
            row.example(inputs(torch, row.name, device)[0].detach())


@pytest.mark.filterwarnings("ignore:The .grad attribute")  # opcheck reads it of any tensor.
def test_every_operator_passes_opcheck(torch, device):
    calls = operator_calls(torch, partial(exercise, torch, device))
    assert len(calls) == len(numbapool.torch._operators.OPERATORS)
    last = [one.name for name in WITHOUT_SECOND_DERIVATIVE for one in OPERATIONS[name].gradients]
    last += [name for name, row in OPERATIONS.items() if not row.differentiable]
    for operator, args in calls.items():
        differentiable = operator.overloadpacket.__name__ not in last
        fixed = operator.overloadpacket.__name__.startswith("correlate")  # Its weights are.
        args = [
            one.detach().requires_grad_(
                differentiable and one.is_floating_point() and not (fixed and at)
            )
            if isinstance(one, torch.Tensor)
            else one
            for at, one in enumerate(args)
        ]
        torch.library.opcheck(operator, args)


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "bfloat16", "float32"])
def test_results_without_values_are_like_real_ones(torch, dtype):
    """With an empty batch, the real call needs no kernel."""

    def outlines(device):
        x = torch.empty(0, 5, 6, 4, device=device, dtype=getattr(torch, dtype)).movedim(3, 1)
        weights = torch.empty(WEIGHTS, device=device)
        results = [
            *each_result(x, weights),
            numbapool.dilate(x, weights=weights.int(), **NCHW),
            numbapool.sum_pool(x, 2, dtype=np.float16, **NCHW),
            *numbapool.max_pool(x, 16, 1, 8, return_indices=True, return_offsets=True, **NCHW),
        ]
        return [(y.shape, y.dtype, y.stride()[1:]) for y in results]

    assert outlines("meta") == outlines("cpu")


def test_a_meta_tensor_among_real_ones_is_refused(torch):
    x, meta = torch.ones(4), torch.ones(4, device="meta")
    with pytest.raises(TypeError, match="weights is on meta but x is on cpu"):
        numbapool.dilate(x, weights=meta)
    with pytest.raises(TypeError, match="indices is on meta but y is on cpu"):
        numbapool.max_unpool(x, meta.long(), (8,))
    assert numbapool.dilate(meta, weights=x).is_meta


def test_other_arrays_under_a_dispatch_mode(torch):
    x, out = torch.arange(4.0), np.zeros(2, np.float32)

    def calls():
        assert numbapool.max_pool(x, 2, out=out) is out
        assert numbapool.dilate(out, weights=x[1:2]).tolist() == [2, 4]

    assert not operator_calls(torch, calls)


def test_an_operator_takes_its_options_as_json(torch):
    import numbapool.torch  # noqa: F401

    y = torch.ops.numbapool.max_pool(torch.arange(4.0), json.dumps({"window": [2], "stride": 1}))
    assert y.tolist() == [1, 2, 3]


def assert_trains_alike(torch, compiled, eager, leaves):
    results = [function(*leaves) for function in (compiled, eager)]
    torch.testing.assert_close(*results, check_stride=True)
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), leaves) for y in results))


def everything(x, weights):
    return sum([y.square().mean() for y in each_result(x, weights)])


@pytest.mark.parametrize(
    "backend_name", ["aot_eager", pytest.param("inductor", marks=pytest.mark.gpu)]
)
def test_one_graph_of_every_function(torch, device, backend_name):
    compiled = torch.compile(everything, fullgraph=True, backend=backend_name)
    x, weights = inputs(torch, "erode", device)
    x = x.detach().to(memory_format=torch.channels_last).requires_grad_()
    assert_trains_alike(torch, compiled, everything, [x, weights])


def test_the_default_compiler(torch, device):
    """Nothing here makes it build C++, which would take most of a minute."""

    def chain(x):
        return CALLS["depth_to_space"](CALLS["avg_pool"](CALLS["max_pool"](x)))

    x = torch.randn(SHAPE, device=device).to(memory_format=torch.channels_last).requires_grad_()
    assert_trains_alike(torch, torch.compile(chain, fullgraph=True), chain, [x])


def test_one_graph_serves_all_sizes(torch):
    def chain(x):
        x = numbapool.space_to_batch(x, 2, numbapool.block_padding(x.shape, 2, **NCHW), **NCHW)
        y, indices = numbapool.max_pool(x, 3, 2, 1, **NCHW, return_indices=True)
        y = numbapool.max_unpool(y, indices, x.shape, **NCHW)
        shape = numbapool.output_shape(y.shape, 2, **NCHW)
        y = numbapool.depth_to_space(numbapool.dilate(y, size=3, **NCHW), 2, **NCHW)
        return numbapool.adaptive_avg_pool(y, (2, None), **NCHW) * shape[-1]

    compiled = torch.compile(chain, fullgraph=True, dynamic=True, backend="aot_eager")
    for at, shape in enumerate([(2, 8, 9, 10), (3, 12, 15, 8)]):
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            x = torch.randn(shape, dtype=torch.float64, requires_grad=True)
            assert_trains_alike(torch, compiled, chain, [x])


def test_arguments_of_every_kind_in_one_graph(torch):
    disk = numbapool.disk(1)

    def chain(x, out):
        y = numbapool.erode(x=x, footprint=disk, mode="reflect", axes=range(2, 4))
        y = numbapool.dilate(y, numbapool.disk(1), axes=[2, 3])
        padding = numbapool.block_padding(y.shape, 2, **NCHW)
        y = numbapool.space_to_batch(y, 2, padding, **NCHW)
        y = y + numbapool.output_shape(x.shape, 2, **NCHW)[-1]
        return numbapool.sum_pool(y, 1, **NCHW, dtype=torch.float64, out=out)

    x, outs = torch.randn(SHAPE), torch.empty(2, 8, 4, 3, 3, dtype=torch.float64).unbind()
    assert torch.compile(chain, fullgraph=True, backend="aot_eager")(x, outs[0]) is outs[0]
    assert torch.equal(outs[0], chain(x, outs[1]))


@pytest.mark.parametrize("function", [numbapool.max_pool, ndimage.maximum_filter])
def test_tracing_does_not_mind_what_another_thread_imports(torch, function):
    def keep_importing():
        while not done.is_set():
            with suppress(KeyError):
                del sys.modules["a_guest"]
                time.sleep(1e-5)
            sys.modules["a_guest"] = sys
            time.sleep(1e-5)

    x, done, interval = torch.rand(9, 9), threading.Event(), sys.getswitchinterval()
    expected = torch.compile(lambda x: x + 0, backend="eager")(function(x, 2))
    (guest := threading.Thread(target=keep_importing)).start()
    sys.setswitchinterval(1e-5)
    try:
        result = torch.compile(lambda x: function(x, 2), backend="eager", fullgraph=True)(x)
    finally:
        done.set()
        guest.join()
        sys.setswitchinterval(interval)
        del sys.modules["a_guest"]
    assert torch.equal(result, expected)


def test_compiled_code_may_pool_other_arrays_and_call_backward(torch):
    @torch.compile(backend="eager")
    def step(x, array):
        numbapool.max_pool(x, 2).sum().backward()
        return numbapool.max_pool(array, 2)

    x = torch.tensor([1.0, 2.0], requires_grad=True)
    assert step(x, [3, 4]).tolist() == [4]
    assert x.grad.tolist() == [0, 1]


@pytest.mark.filterwarnings("ignore")  # PyTorch's own, about its deprecated tracing.
def test_export_and_tracing(torch):
    from numbapool.torch import Erosion2d

    layer, (x, other) = Erosion2d(4, 3, 2).double(), torch.randn(2, *SHAPE).double()
    torch.nn.init.normal_(layer.weight)
    saved, sizes = io.BytesIO(), [{0: torch.export.Dim("batch")}]
    torch.export.save(torch.export.export(layer, (x,), dynamic_shapes=sizes), saved)
    other = other.repeat(2, 1, 1, 1).requires_grad_()
    loaded = torch.export.load(saved).module()
    for program in loaded, torch.jit.trace(layer, x), torch.fx.symbolic_trace(layer):
        assert_trains_alike(torch, program, layer, [other])
    with pytest.raises(NotImplementedError, match="as found in an exported program"):
        torch.func.grad(lambda x: loaded(x).sum())(x)
    unpool = CALLS["max_unpool"]
    for transformed in torch.func.functionalize(unpool), torch.jit.trace(unpool, x):
        assert torch.equal(transformed(-x), unpool(-x))


@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_tensors_without_values_get_the_same_errors(torch, place):
    x = torch.zeros(4, 4, device=place)
    with pytest.raises(TypeError, match="weights must be given"):
        numbapool.dilate_backward_weights(x, x, size=3)
    with pytest.raises(ValueError, match=r"grad must have the shape \(20, 20\)"):
        numbapool.avg_pool_backward(x, (40, 40), 2)
    with pytest.raises(ValueError, match="shape must be the whole shape"):
        numbapool.max_unpool(x, x.long(), (9, 9, 9), axes=1)


@pytest.mark.parametrize("wanted", [False, True])
def test_programs_of_the_first_release_keep_what_a_call_now_refuses(torch, wanted):
    """The operators' arguments are those that its exported programs hold."""
    import numbapool.torch

    x, indices = torch.tensor([1.0, 5.0], requires_grad=wanted), torch.tensor([2, 0]).byte()
    options = '{"size": 3, "cval": 9}'
    assert torch.ops.numbapool.dilate(x, None, None, options).tolist() == [5, 5]
    assert torch.ops.numbapool.max_unpool(x, indices, [3], None, "{}").tolist() == [5, 0, 1]
    for place in "cpu", "meta":
        with pytest.raises(ValueError, match="cval=9 has no effect"):
            numbapool.dilate(x.to(place), size=3, cval=9)
        with pytest.raises(TypeError, match="indices has the dtype uint8"):
            numbapool.max_unpool(x.to(place), indices.to(place), (3,))


def test_an_exported_gradient_restricts_no_size(torch):
    class Gradient(torch.nn.Module):
        def forward(self, grad, x):
            options = {"ceil_mode": True, "indices": grad.long()}
            return numbapool.max_pool_backward(grad, x, 3, 2, **options)

    sizes = [{0: torch.export.Dim(name)} for name in ("windows", "cells")]
    program = torch.export.export(Gradient(), (torch.ones(4), torch.ones(9)), dynamic_shapes=sizes)
    assert program.module()(torch.tensor([1.0, 3.0]), torch.ones(4)).tolist() == [0, 1, 0, 3]


def test_a_tensor_is_not_taken_for_its_shape(torch):
    y = torch.ones(1, requires_grad=True)
    with pytest.raises(TypeError, match="shape must be a tuple"):
        numbapool.max_unpool(y, torch.tensor([0]), torch.tensor([4]))


def test_numpys_numbers_in_a_compiled_function(torch):
    def pools(x):
        y = numbapool.lp_pool(x, (np.int64(2),), 1, p=np.float32(2))
        return numbapool.avg_pool(y, 2, divisor=np.sqrt(9), ceil_mode=np.bool_(True))

    x = torch.arange(6.0, requires_grad=True)
    assert_trains_alike(torch, torch.compile(pools, backend="aot_eager"), pools, [x])


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("weights", 1.0, "weights must have an axis"),
        ("weights", [[True]], "not bool"),
        ("footprint", 3, "give size=3"),
        ("footprint", [3, 3], r"give size=\[3, 3\]"),
    ],
)
def test_a_wrong_element_as_a_tensor(torch, name, value, message):
    x = torch.ones(4, 4, requires_grad=True)
    with pytest.raises((TypeError, ValueError), match=message):
        numbapool.dilate(x, axes=(0, 1), **{name: torch.tensor(value)})
