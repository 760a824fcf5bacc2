"""`accelerated`: calls of `torch.nn.functional`, and all else of PyTorch within it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest

from tests.helpers.torch_calls import by_numbapool, first, profiled

torch = pytest.importorskip("torch")

from torch.nn import functional  # noqa: E402
from torch.nn.functional import avg_pool2d  # noqa: E402
from torch.utils.checkpoint import checkpoint, create_selective_checkpoint_contexts  # noqa: E402

from numbapool.torch import accelerated, replace_pooling  # noqa: E402

# PyTorch's compilers use parts of PyTorch that it deprecates.
pytestmark = pytest.mark.filterwarnings(r"ignore::DeprecationWarning:torch\.")
always = pytest.mark.usefixtures("always_numbapool")

CALLS = [
    (1, partial(functional.max_pool1d, kernel_size=3, stride=2, padding=1, ceil_mode=True)),
    (1, partial(functional.max_pool1d, kernel_size=2, return_indices=True)),
    (
        2,
        partial(
            functional.max_pool2d, kernel_size=[2, 3], stride=(1, 2), padding=(1, 0), dilation=2
        ),
    ),
    (2, partial(functional.max_pool2d_with_indices, kernel_size=(3,), stride=(), padding=1)),
    (3, partial(torch.max_pool3d, kernel_size=2, ceil_mode=True)),
    (3, partial(functional.max_pool3d, kernel_size=2, return_indices=True)),
    (1, partial(functional.avg_pool1d, kernel_size=3, stride=2, padding=1)),
    (2, partial(avg_pool2d, kernel_size=3, stride=1, padding=1, count_include_pad=False)),
    (3, partial(functional.avg_pool3d, kernel_size=(1, 2, 3), divisor_override=5)),
    (1, partial(functional.adaptive_max_pool1d, output_size=3)),
    (2, partial(functional.adaptive_max_pool2d, output_size=(None, 3), return_indices=True)),
    (3, partial(functional.adaptive_max_pool3d, output_size=2)),
    (1, partial(functional.adaptive_avg_pool1d, output_size=4)),
    (2, partial(functional.adaptive_avg_pool2d, output_size=1)),
    (3, partial(functional.adaptive_avg_pool3d, output_size=(2, None, 9))),
]


def leaf(rank=2, device="cpu"):
    return torch.randn(2, 3, *(6, 7, 8)[-rank:], device=device).requires_grad_()


def pool(x):
    return functional.max_pool2d(x, 3, 1, 1)


@always
@pytest.mark.parametrize(
    ("rank", "call"), CALLS, ids=lambda one: getattr(one, "func", int).__name__
)
def test_a_call_gives_what_pytorch_does(device, rank, call):
    x = leaf(rank, device)
    with accelerated():
        found = call(x)
    expected = call(x)
    assert (by_numbapool(found), by_numbapool(expected)) == (True, False)
    torch.testing.assert_close(found, expected, check_stride=True)
    ys = map(first, (found, expected))
    torch.testing.assert_close(*(torch.autograd.grad(y.square().sum(), x) for y in ys))


@always
def test_it_nests_decorates_and_ends_on_an_exception():
    x, decorated = leaf(), accelerated()(pool)
    with accelerated():
        assert by_numbapool(decorated(x))
        assert by_numbapool(pool(x))
        with ThreadPoolExecutor() as other:
            assert not by_numbapool(other.submit(pool, x).result())
    with pytest.raises(RuntimeError, match="too small"), accelerated():
        functional.max_pool2d(x, 99)
    assert (by_numbapool(pool(x)), by_numbapool(decorated(x))) == (False, True)


@always
def test_contexts_may_end_in_any_order():
    earlier, later = accelerated(), accelerated()
    earlier.__enter__()
    later.__enter__()
    earlier.__exit__(None, None, None)
    assert by_numbapool(pool(leaf()))
    later.__exit__(None, None, None)
    assert not by_numbapool(pool(leaf()))


def test_small_calls_are_left_to_pytorch_unless_it_refuses():
    with accelerated():
        assert not by_numbapool(pool(leaf()))
        assert by_numbapool(pool(torch.ones(1, 4, 256, 256, requires_grad=True)))
        assert by_numbapool(functional.max_pool2d(leaf(), 2, 2, 2))
        assert avg_pool2d(torch.arange(4).view(1, 2, 2), 2).tolist() == [[[1]]]


@always
def test_it_reaches_subclasses_of_the_modules_and_inference():
    class Special(torch.nn.MaxPool2d):
        pass

    with accelerated():
        assert by_numbapool(Special(2)(leaf()))
        with torch.inference_mode():
            assert "numbapool::max_pool" in profiled(torch, partial(pool, leaf()))


@always
def test_autocast_gives_pytorchs_dtypes(device):
    for rank, call in CALLS:
        x = leaf(rank, device)[:0].bfloat16()
        with torch.autocast(device, torch.bfloat16):
            torch.testing.assert_close(accelerated()(call)(x), call(x))


@always
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_checkpoint_runs_again_inside_or_outside(device, reentrant):
    def block(x):
        return avg_pool2d(pool(x.sin()), 3, 1, 1).sin()

    def gradient(function, forward, backward):
        x.grad = None
        backward(forward(checkpoint)(function, x, use_reentrant=reentrant).sum().backward)()
        return x.grad

    x, contexts = leaf(2, device), (lambda function: function, accelerated())
    (expected,) = torch.autograd.grad(block(x).sum(), x)
    for function in block, accelerated()(block):
        for forward in contexts:
            for backward in contexts:
                torch.testing.assert_close(gradient(function, forward, backward), expected)
    assert by_numbapool(checkpoint(accelerated()(pool), x, use_reentrant=False))


@always
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")  # PyTorch's own, about TorchScript's deprecation.
def test_transforms_and_higher_order_operators_work_within_it():
    x, module = leaf().detach(), torch.nn.MaxPool2d(2)

    def results():
        gradients = torch.vmap(torch.func.grad(lambda x: pool(x).square().sum()))(x)
        return gradients, torch.cond(x.sum() > 0, pool, pool, (x,)), torch.jit.script(module)(x)

    torch.testing.assert_close(accelerated()(results)(), results())
    with accelerated():
        assert "numbapool" not in torch.export.export(module, (x,)).graph_module.code


def operators_of(function, x):
    """Return the operators in the compiled graphs of a function, once their results are right."""
    from torch._dynamo.backends.common import aot_autograd

    found = []

    def note(graph, _):
        found.extend(str(node.target) for node in graph.graph.nodes)
        return lambda *args: graph(*args)

    torch.compiler.reset()
    y, expected = (
        torch.compile(function, fullgraph=True, backend=aot_autograd(fw_compiler=note))(x),
        function(x),
    )
    torch.testing.assert_close(y, expected)
    if x.requires_grad:
        torch.testing.assert_close(*(torch.autograd.grad(one.sum(), x) for one in (y, expected)))
    return {name.split(".")[1] for name in found if name.startswith("numbapool.")}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*boxed")
@pytest.mark.parametrize("way", ["replaced", "within", "decorated"])
def test_the_compiler_keeps_only_the_large_wins(device, way):
    nn = torch.nn
    pools = nn.MaxPool2d(3, 1, 1), nn.AvgPool2d(7, 1, 3), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)
    model, x = nn.Sequential(*pools), torch.randn(2, 4, 1024, 1024, device=device)

    def within(x):
        with accelerated():
            return model(x)

    if way == "replaced":
        find = partial(operators_of, replace_pooling(model))
    else:
        find = partial(operators_of, within if way == "within" else accelerated()(model.forward))
    assert find(x) == {"avg_pool"}
    small = {"max_pool_with_winners", "max_pool_backward"} if device == "cpu" else set()
    assert find(x.requires_grad_()) == {"avg_pool", "avg_pool_backward"} | small


@always
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*boxed")
def test_a_compiled_graph_is_changed_only_from_inside():
    """PyTorch's caches know nothing of a context around it."""
    norm = partial(functional.lp_pool2d, norm_type=2, kernel_size=3)
    assert operators_of(accelerated()(lambda x: norm(x)), leaf()) >= {"avg_pool"}
    with accelerated():
        assert not operators_of(pool, leaf())


@always
def test_a_selective_checkpoint_sees_the_same_operators_twice():
    x, contexts = leaf(), partial(create_selective_checkpoint_contexts, [])
    with accelerated():
        y = checkpoint(
            lambda t: (pool(t.detach()) * t).sin(), x, use_reentrant=False, context_fn=contexts
        )
    top = pool(x.detach())
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], (top * x).cos() * top)


@pytest.mark.slow
def test_the_choice_restricts_no_size():
    def chosen(x, wanted):
        return pools(x[wanted])

    torch.compiler.reset()
    pools = torch.nn.Sequential(torch.nn.MaxPool2d(3, 2, 1), torch.nn.AvgPool2d(7, 1, 3))
    replace_pooling(pools)
    compiled = torch.compile(chosen, fullgraph=True, dynamic=True, backend="aot_eager")
    for at, x in enumerate([torch.randn(4, 2, 40, 30), torch.randn(3, 5, 6, 4)]):
        with torch.compiler.set_stance("fail_on_recompile" if at else "default"):
            wanted = torch.arange(len(x)) > 0
            torch.testing.assert_close(compiled(x, wanted), chosen(x, wanted))


@pytest.mark.slow
def test_inductor_transposes_nothing_around_an_operator(device):
    from torch._inductor.utils import run_and_get_code

    nn = torch.nn
    layers = (
        nn.Conv2d(64, 64, 1, bias=False),
        nn.AvgPool2d(9, 1, 4),
        nn.Conv2d(64, 64, 1, bias=False),
    )
    model = nn.Sequential(*layers).to(device)
    x = torch.randn(16 if device == "cuda" else 1, 64, 64, 64, device=device)
    torch.compiler.reset()
    with torch.no_grad():
        expected = model(x)
        y, (code,) = run_and_get_code(torch.compile(replace_pooling(model), fullgraph=True), x)
    torch.testing.assert_close(y, expected, atol=1e-3, rtol=1e-3)
    calls = [line for line in code[code.index("def call") :].splitlines() if "#" not in line]
    first = next(at for at, line in enumerate(calls) if "convolution(" in line)
    last = max(at for at, line in enumerate(calls) if "convolution(" in line)
    between = "\n".join(calls[first:last])
    assert "numbapool.avg_pool" in between
    assert "fused" not in between
