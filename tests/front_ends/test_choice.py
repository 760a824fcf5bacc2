"""Which calls of its own pools are left to PyTorch, and that the results do not show it."""

import copy
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.helpers import strategies
from tests.helpers.backends import forget_plans
from tests.helpers.torch_calls import by_numbapool, channels_last, deterministic, first, profiled

torch = pytest.importorskip("torch")
nn = torch.nn

from numbapool.torch import _choice, replace_pooling  # noqa: E402


def leaf(*shape, device="cpu", dtype=torch.float32):
    return torch.randn(shape, device=device, dtype=dtype).requires_grad_()


def test_small_inputs_and_global_means_are_left_to_pytorch(device):
    pool, mean = replace_pooling(nn.Sequential(nn.MaxPool2d(3, 1, 1), nn.AdaptiveAvgPool2d(1)))
    small, large = leaf(2, 4, 8, 8, device=device), leaf(2, 4, 1024, 1024, device=device)
    for _ in range(2):
        assert [by_numbapool(y) for y in (pool(small), pool(large), mean(large))] == [0, 1, 0]
    with torch.no_grad():
        assert "numbapool::max_pool" in profiled(torch, lambda: pool(large))
        assert "numbapool::max_pool" not in profiled(torch, lambda: pool(small))


@pytest.mark.parametrize(
    ("module", "shape"),
    [
        (nn.MaxPool1d(2, 2, 2), (1, 2)),
        (nn.AvgPool2d(3, 1, (0, 2)), (1, 4, 4)),
        (nn.MaxPool1d(2, 1, 1, dilation=2, return_indices=True), (1, 1)),
        (nn.AvgPool3d(3, 1, 1), (1, 2, 4, 4)),
    ],
    ids=str,
)
def test_what_pytorch_refuses_or_gets_wrong_is_never_left_to_it(device, module, shape):
    assert by_numbapool(replace_pooling(module)(leaf(*shape, device=device)))


def test_a_module_follows_changes_to_its_attributes():
    pool, x = replace_pooling(nn.MaxPool1d([2], [2], [2])), torch.arange(8.0)[None]
    assert pool(x).shape == (1, 6)
    pool.stride[0] = 4
    assert pool(x).shape == (1, 3)
    pool.return_indices = True
    assert pool(x)[1].tolist() == [[-1, 3, 7]]


def test_arguments_that_are_not_integers_are_left_to_pytorch():
    size, x = torch.tensor(3), torch.ones(4, 4, 96, 96)
    pool = replace_pooling(nn.MaxPool2d(size, 1))
    assert pool(x).shape[-1] == 94
    size += 2
    assert pool(x).shape[-1] == 92
    with pytest.raises(TypeError, match="padding"):
        replace_pooling(nn.MaxPool2d(3, 1, "same"))(x)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's forward mode uses it.
def test_forward_mode_is_left_to_pytorch():
    x = torch.randn(2, 4, 256, 256)
    found = torch.func.jvp(replace_pooling(nn.MaxPool2d(2)), (x,), (x,))
    torch.testing.assert_close(found, torch.func.jvp(nn.MaxPool2d(2), (x,), (x,)))


@pytest.mark.gpu
def test_pytorchs_faults_on_a_gpu_are_avoided():
    x = channels_last(leaf(2, 8, 6, 6, device="cuda"))
    mean = replace_pooling(nn.AvgPool2d(3, 1, 1))
    assert by_numbapool(mean(x))
    assert not by_numbapool(mean(x.contiguous()))
    lowest = torch.full_like(x, -torch.inf)
    _, indices = replace_pooling(nn.MaxPool2d(3, return_indices=True))(lowest)
    assert indices[1, 1].tolist() == [[0, 3], [18, 21]]


@pytest.mark.gpu
@pytest.mark.parametrize("rank", [1, 2, 3])
@pytest.mark.parametrize("kind", ["MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool"])
def test_deterministic_algorithms_never_raise(kind, rank):
    x = leaf(2, 3, *[7] * rank, device="cuda")
    for size in 1, 3:
        pool = replace_pooling(getattr(nn, f"{kind}{rank}d")(size))
        assert not by_numbapool(pool(x))
        with deterministic(torch):
            pool(x).sum().backward()


@st.composite
def modules_and_inputs(draw):
    rank, kind = draw(st.integers(1, 3)), draw(st.sampled_from(["Max", "Avg"]))

    def each(*values):
        return tuple(draw(st.sampled_from(values)) for _ in range(rank))

    options = {"return_indices": draw(st.booleans())} if kind == "Max" else {}
    if draw(st.integers(0, 3)):
        options["ceil_mode"] = draw(st.booleans())
        if kind == "Max":
            options["dilation"] = each(1, 1, 2, 3)
        else:
            options["count_include_pad"] = draw(st.booleans())
        sizes = each(3, 1, 2, 4), each(1, 2, 3), each(1, 0, 0, 1, 2)
        module = getattr(nn, f"{kind}Pool{rank}d")(*sizes, **options)
    else:
        module = getattr(nn, f"Adaptive{kind}Pool{rank}d")(each(1, 2, 3, 7), **options)
    shape = *draw(st.sampled_from([(2, 8), (1, 1), (3,), (0, 2), (2, 0)])), *each(7, 1, 2, 5, 8)
    x = torch.randn(shape, generator=torch.Generator().manual_seed(0), dtype=torch.float64).round()
    return module, channels_last(x) if draw(st.booleans()) else x


@strategies.examples(2)
@given(modules_and_inputs())
def _same_either_way(device, case):
    def outcome(module, x, pays):
        forget_plans()
        with mock.patch.object(_choice, "_pays", return_value=pays):
            try:
                pool = replace_pooling(copy.deepcopy(module))
                result, detached = pool(x), pool(x.detach())
            except RuntimeError:
                return None
        y, other = first(result), first(detached)
        formats = [one.is_contiguous() for one in (y, other)]
        return result, formats, torch.autograd.grad(y, x, y.detach().cos())

    module, x = case
    x = x.to(device).requires_grad_()
    ours, theirs = (outcome(module, x, pays) for pays in (True, False))
    forget_plans()
    torch.testing.assert_close(ours, theirs)


@pytest.mark.slow
def test_the_choice_changes_no_result(device):
    _same_either_way(device)


def test_halves_are_taken_at_any_size(device):
    for name in "MaxPool", "AvgPool", "AdaptiveMaxPool", "AdaptiveAvgPool":
        for rank in 1, 2, 3:
            for dtype in torch.float16, torch.bfloat16:
                x = leaf(0, 2, *[4] * rank, device=device, dtype=dtype)
                replace_pooling(getattr(nn, f"{name}{rank}d")(2))(x).sum().backward()
                assert x.grad.dtype is dtype
