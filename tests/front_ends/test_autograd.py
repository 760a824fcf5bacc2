"""Tensors that require a gradient, in eager PyTorch and under `torch.func`."""

from functools import partial
from unittest import mock

import numpy as np
import pytest

import numbapool
from numbapool._ops.function import Function
from tests.helpers.backends import forget_plans
from tests.helpers.operations import FOOTPRINT, NCHW, OPERATIONS, SHAPE, WEIGHTS
from tests.helpers.torch_calls import (
    CALLS,
    WITHOUT_SECOND_DERIVATIVE,
    deterministic,
    inputs,
    profiled,
    saved_by,
)


@pytest.mark.parametrize("name", CALLS)
def test_first_and_second_derivatives(torch, device, name):
    call, leaves = CALLS[name], inputs(torch, name, device)
    assert torch.equal(call(*leaves), call(*(leaf.detach() for leaf in leaves)))
    assert torch.autograd.gradcheck(call, leaves, fast_mode=True, check_batched_grad=True)
    if name in WITHOUT_SECOND_DERIVATIVE:
        with pytest.raises(NotImplementedError, match=f"{name} has no second derivative"):
            torch.autograd.gradgradcheck(call, leaves, fast_mode=True)
    else:
        # PyTorch's own gradient of indexing adds in any order on a GPU.
        assert torch.autograd.gradgradcheck(call, leaves, fast_mode=True, nondet_tol=1e-12)


@pytest.mark.parametrize("name", CALLS)
def test_vmap_and_a_gradient_for_each_item(torch, device, name):
    call, (xs, *weights) = CALLS[name], inputs(torch, name, device, (3,))
    loss = torch.func.grad(lambda *a: call(*a).square().sum(), tuple(range(1 + len(weights))))
    shared, dims = [one[0] for one in weights], (2, *[None] * len(weights))
    with torch.no_grad():
        batched = torch.vmap(call, dims)(xs.movedim(0, 2), *shared)
        assert torch.equal(batched, torch.stack([call(x, *shared) for x in xs]))
    for at, gradients in enumerate(torch.vmap(loss, dims)(xs.movedim(0, 2), *shared)):
        for x, gradient in zip(xs, gradients, strict=True):
            leaves = x, *shared
            expected = torch.autograd.grad(call(*leaves).square().sum(), leaves[at])[0]
            torch.testing.assert_close(gradient, expected)
    # Autograd outside of vmap, and an element for each item.
    whole = torch.vmap(call)(xs, *weights)
    each = torch.stack([call(*item) for item in zip(xs, *weights, strict=True)])
    assert torch.equal(whole, each)
    torch.testing.assert_close(
        *(torch.autograd.grad(y.square().sum(), [xs, *weights]) for y in (whole, each))
    )


@pytest.mark.parametrize("name", ["max_pool", "space_to_batch", "depth_to_space", "dilate"])
def test_vmap_over_no_items(torch, name):
    batch, call = inputs(torch, name, "cpu", (1,)), torch.vmap(CALLS[name])
    result = call(*(items[:0] for items in batch))
    assert result.shape == (0, *call(*batch).shape[1:])
    assert not any(one.any() for one in torch.autograd.grad(result.sum(), batch))


def test_vmap_of_labels_and_of_arrays_without_a_batch(torch):
    (xs,) = inputs(torch, "max_pool", "cpu", (3,))
    for call, items in (
        (partial(CALLS["max_pool"], return_indices=True, return_offsets=True), xs.detach()),
        (lambda x: [numbapool.depth_to_space(x, 2, layout="CHW")], xs[:, 0]),
        (lambda x: [numbapool.depth_to_space(x, 2, layout="HCNW")], xs),
        (lambda x: [numbapool.max_pool(x, 2)], xs[:, 0, 0]),
    ):
        for at, results in enumerate(torch.vmap(call)(items)):
            assert torch.equal(results, torch.stack([call(item)[at] for item in items]))


def test_a_plain_tensor_inside_a_transform(torch):
    x, one = torch.arange(4.0), torch.tensor(1.0)

    def scaled(factor):
        return numbapool.max_pool(x, 2).sum() * factor

    for transform in torch.func.grad, torch.func.functionalize:
        assert transform(scaled)(one) == 4
    assert torch.vmap(scaled)(one[None]).tolist() == [4]
    out = np.empty(4, "f")[::2]
    torch.func.functionalize(lambda _: numbapool.max_pool(x, 2, out=out).size)(one)
    assert out.tolist() == [1, 3]


def test_a_jacobian_and_a_hessian(torch):
    x = inputs(torch, "max_pool", "cpu")[0][:1, :2].detach()
    ours = partial(numbapool.max_pool, window=3, stride=2, padding=1, **NCHW)
    theirs = partial(torch.nn.functional.max_pool2d, kernel_size=3, stride=2, padding=1)
    jacrev = torch.func.jacrev
    for transform in jacrev, lambda f: jacrev(jacrev(lambda x: f(x).pow(3).sum())):
        torch.testing.assert_close(transform(ours)(x), transform(theirs)(x))


@pytest.mark.parametrize("mode", ["ignore", ("constant", "reflect")])
@pytest.mark.parametrize("labels", ["indices", "offsets", None])
def test_the_gradient_functions_are_differentiable_whatever_the_labels(torch, labels, mode):
    (x,) = inputs(torch, "max_pool", "cpu")
    geometry = {"window": (2, 3), "stride": 1, "padding": 2, "dilation": (1, 2), **NCHW}
    geometry["mode"] = mode
    y, indices, offsets = numbapool.max_pool(
        x.detach(), **geometry, return_indices=True, return_offsets=True
    )
    # Some of these name no cell of their windows.
    saved = {"indices": indices.roll(1, 3) - 1, "offsets": offsets.roll(1, 3) + 1}
    saved = {labels: saved[labels]} if labels else {}
    backward = partial(numbapool.max_pool_backward, **geometry, **saved)
    assert torch.autograd.gradcheck(
        backward, [torch.ones_like(y).requires_grad_(), x], fast_mode=True
    )


def test_missing_cells_get_no_gradient(torch, device):
    x = torch.tensor([1.0, torch.nan, 3.0, 5.0], device=device, requires_grad=True)
    for pool, expected in (
        (numbapool.avg_pool, [1, 0, 0.5, 0.5]),
        (numbapool.max_pool, [1, 0, 0, 1]),
    ):
        y = pool(x, 2, nan_policy="omit")
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == expected
    (dx,) = torch.autograd.grad(
        numbapool.avg_pool(x, 2, nan_policy="omit").square().sum(), x, create_graph=True
    )
    with pytest.raises(NotImplementedError, match="avg_pool under nan_policy='omit' has no second"):
        dx.sum().backward()


@pytest.mark.parametrize("name", ["adaptive_avg_pool", "std_pool", "lp_pool", "max_pool"])
def test_a_where_for_each_item(torch, device, name):
    (xs,), options = inputs(torch, name, device, (3,)), {"p": 3} if name == "lp_pool" else {}
    wheres = (
        torch.arange(3, device=device)[:, None, None] != torch.arange(5, device=device)[:, None]
    )

    def pool(x, where):
        return getattr(numbapool, name)(x, 2, where=where, **NCHW, **options)

    assert torch.autograd.gradcheck(pool, [xs[0], wheres[0]], fast_mode=True)
    for dims, items in ((0, 0), xs), ((None, 0), xs[0]):
        whole = torch.vmap(pool, dims)(items, wheres)
        each = torch.stack(list(map(pool, items.expand(xs.shape), wheres)))
        torch.testing.assert_close(whole, each)
        torch.testing.assert_close(
            *(torch.autograd.grad(y.square().sum(), xs) for y in (whole, each))
        )


@pytest.mark.interpreted
@pytest.mark.parametrize("name", [name for name, row in OPERATIONS.items() if row.form.weighted])
def test_steps_on_the_tape_leave_out_what_those_in_memory_do(torch, name):
    row = OPERATIONS[name]
    trial = row.form.trials["where"]

    def test(draw):
        case, options = row.draw(draw, trial, costly=True)
        call = next(
            row.calls(*case, **options | {"saved": False} if "saved" in options else options)
        )
        given = {
            key: torch.tensor(value.copy()) if key in ("x", "where") else value
            for key, value in call.arguments.items()
        }
        given["x"].requires_grad_()
        call.results[0].check(getattr(numbapool, name)(**given).detach().numpy())

    row.for_examples(0.1, "where", test)


def test_weights_that_pytorch_cannot_flip(torch):
    x, weights = torch.rand(7, requires_grad=True), np.uint16([0, 3, 1])
    expected = numbapool.opening(x.detach().numpy(), weights=weights)
    assert numbapool.opening(x, weights=weights).tolist() == expected.tolist()


@pytest.mark.parametrize("name", ["dilate", "opening"])
def test_a_border_too_large_for_a_gradient_is_refused_at_once(torch, name):
    with pytest.raises(ValueError, match="the limit is"):
        getattr(numbapool, name)(torch.rand(6, 6, requires_grad=True), size=10**6, mode="wrap")


def test_what_is_saved(torch):
    x, weights = inputs(torch, "erode", "cpu")
    assert saved_by(torch, CALLS["max_pool"], x) == [((2, 4, 3, 4), torch.uint8)]
    for name in "avg_pool", "adaptive_avg_pool", "space_to_batch":
        assert saved_by(torch, CALLS[name], x) == []
    assert (SHAPE, torch.float64) not in saved_by(torch, CALLS["opening"], x, weights)


def test_results_and_inputs_may_be_changed_in_place(torch):
    (x,) = inputs(torch, "max_pool", "cpu")
    for name in "max_pool", "avg_pool", "depth_to_space":
        expected = torch.autograd.grad(CALLS[name](x).relu().sum(), x)
        copy = x.clone()
        y = CALLS[name](copy).relu_()
        copy.zero_()
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x), expected)


def test_arguments_may_be_changed_before_the_backward_pass(torch):
    for before in 1, np.array(1), torch.tensor(1):
        x, padding = torch.arange(4.0, requires_grad=True), [[before, 0]]
        y = numbapool.sum_pool(x, 2, 2, padding)
        padding[0][0] -= 1
        padding[0][1] += 1
        y.sum().backward()
        assert x.grad.tolist() == [1, 1, 1, 0]


def test_labels_come_with_a_gradient(torch):
    (x,) = inputs(torch, "max_pool", "cpu")
    expected = torch.autograd.grad(CALLS["max_pool"](x).sum(), x)
    for flags in ["return_indices"], ["return_offsets"], ["return_offsets", "return_indices"]:
        call = partial(CALLS["max_pool"], **dict.fromkeys(flags, True))
        y, *labels = call(x)
        torch.testing.assert_close(labels, list(call(x.detach())[1:]))
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x), expected)


@pytest.mark.parametrize("name", ["max_pool", "avg_pool", "global"])
def test_a_gradient_has_the_memory_format_of_its_input(torch, device, name):
    call = CALLS.get(name, partial(numbapool.adaptive_avg_pool, output_size=1, **NCHW))
    x = torch.randn(SHAPE, device=device).to(memory_format=torch.channels_last).requires_grad_()
    plain = x.contiguous()
    dx, expected = (torch.autograd.grad(call(one).sum(), one)[0] for one in (x, plain))
    assert (dx.stride(), expected.stride()) == (x.stride(), plain.stride())
    torch.testing.assert_close(dx, expected)


def test_autocast_keeps_the_dtype_of_x_and_the_range_of_the_weights(torch, device):
    x = torch.zeros(70_000, dtype=torch.float16, device=device)
    weights = torch.zeros(1, requires_grad=True)  # On the host, wherever x is.
    with torch.autocast(device, torch.float16):
        y = numbapool.dilate(x, weights=weights)
    y.backward(torch.ones_like(y))
    assert (y.dtype, weights.grad.item()) == (torch.float16, 70_000)


def test_weights_of_any_library_and_images_of_integers(torch):
    x, weights = inputs(torch, "erode", "cpu")
    image = (x * 20).to(torch.int8)
    y = CALLS["white_tophat"](image, weights)
    assert torch.equal(y, CALLS["white_tophat"](image, weights.detach()))
    assert torch.autograd.grad(y.sum(), weights)[0].shape == WEIGHTS
    for other in weights.detach().numpy()[::-1], weights[0].tolist():
        y = numbapool.closing(x, np.array(FOOTPRINT), weights=other, **NCHW)
        assert y.requires_grad
        assert torch.equal(y, numbapool.closing(x.detach(), FOOTPRINT, weights=other, **NCHW))


def test_deterministic_algorithms(torch, device):
    def gradients():
        for name in "max_pool", "adaptive_avg_pool", "adaptive_max_pool", "max_unpool", "opening":
            leaves = inputs(torch, name, device)
            yield torch.autograd.grad(CALLS[name](*leaves).square().sum(), leaves)

    expected = list(gradients())
    with deterministic(torch):
        torch.testing.assert_close(list(gradients()), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda x: numbapool.avg_pool(x, 2, dtype="int32"), ValueError, "int32 cannot carry"),
        (lambda x: numbapool.dilate(x.detach(), x), TypeError, "footprint requires a gradient"),
        (lambda x: numbapool.lp_pool(x.detach(), 2, p=x[0]), TypeError, "p requires a gradient"),
        (lambda x: numbapool.dilate([1.0], weights=x), TypeError, "x must be a tensor, not list"),
        (lambda x: numbapool.sum_pool(x, 1, out=x.detach()), TypeError, "when x requires"),
        (lambda x: numbapool.sum_pool(x.detach(), 1, out=x), TypeError, "when out requires"),
        (lambda x: numbapool.opening(x, 3), TypeError, "for a box, give size=3"),
        (lambda x: numbapool.max_pool(x, 5), ValueError, "does not fit axis 0"),
        (lambda x: numbapool.max_pool(x, 2, return_indices=2), TypeError, "return_indices must"),
        (lambda x: numbapool.max_pool(x), TypeError, r"max_pool\(\) missing .* 'window'"),
        (lambda x: numbapool.max_pool(x.to_sparse(), 2), TypeError, "x must be a dense tensor"),
    ],
)
def test_a_call_without_a_gradient_is_refused(torch, call, error, message):
    with pytest.raises(error, match=message):
        call(torch.ones(4, requires_grad=True))


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")  # PyTorch's forward mode uses it.
def test_forward_mode_is_refused(torch):
    x, forward_ad = torch.ones(4), torch.autograd.forward_ad
    pool = partial(numbapool.sum_pool, window=2)
    for leaf in x, x.clone().requires_grad_():
        with forward_ad.dual_level(), pytest.raises(TypeError, match="forward-mode gradient"):
            pool(forward_ad.make_dual(leaf, x))
    for transform in torch.func.jacfwd, torch.func.hessian:
        with pytest.raises(TypeError, match="forward-mode gradient"):
            transform(pool)(x)


def test_without_grad_mode_everything_is_allowed(torch):
    x = torch.ones(4, requires_grad=True)
    for mode in torch.no_grad, torch.inference_mode:
        with mode():
            y = numbapool.erode(x, size=3, mode="constant", out=torch.empty(4))
        assert (y.tolist(), y.requires_grad) == ([0, 1, 1, 0], False)


@pytest.mark.parametrize("name", CALLS)
def test_pytorchs_zero_tensors_are_gradients_of_zeros(torch, device, name):
    leaves = inputs(torch, name, device)
    for grad in torch.autograd.grad(CALLS[name](*leaves).sgn().sum(), leaves):
        assert torch.equal(grad, torch.zeros_like(grad))


@pytest.mark.parametrize("name", ["max_pool", "avg_pool"])
def test_a_gradient_penalty_through_abs(torch, device, name):
    def penalty(pool):
        (grad,) = torch.autograd.grad((pool(x, 2).abs() * x[:, ::2]).sum(), x, create_graph=True)
        return torch.autograd.grad(grad.abs().sum(), x)

    x = torch.tensor([[1.0, -5.0, 4.0, 2.0]], device=device, requires_grad=True)
    expected = penalty(getattr(torch.nn.functional, f"{name}1d"))
    torch.testing.assert_close(penalty(partial(getattr(numbapool, name), axes=1)), expected)


def test_an_inference_tensor_is_written_only_in_inference_mode(torch, device):
    x = torch.tensor([1.0, 5.0], device=device)
    with torch.inference_mode():
        out = torch.zeros(1, device=device)
        assert numbapool.max_pool(x, 2, out=out).item() == 5
    with pytest.raises(RuntimeError, match="out is an inference tensor"):
        numbapool.max_pool(-x, 2, out=out)
    assert out.item() == 5


@pytest.mark.parametrize("name", [name for name in CALLS if name != "max_unpool"])
def test_both_passes_are_replayed_on_other_tensors(torch, device, name):
    def passes(leaves):
        y = CALLS[name](*leaves)
        return y, torch.autograd.grad(y, leaves, y.detach().sin())

    def call(x, weights):  # A list is not compared, and so is not replayed.
        return getattr(numbapool, name)(x, np.array(FOOTPRINT), weights=weights, **NCHW)

    first = inputs(torch, name, device)
    other = [one.detach().flip(-1).requires_grad_() for one in first]
    with mock.patch.dict(CALLS, {name: call} if len(first) > 1 else {}):
        expected = passes(other)
        forget_plans()
        passes(first)
        with mock.patch.object(Function, "run", side_effect=AssertionError):
            torch.testing.assert_close(passes(other), expected, rtol=0, atol=0)


def test_a_replayed_backward_pass_takes_any_gradient(torch, device):
    x = torch.tensor([1.0, 5, 4, 2], device=device, requires_grad=True)
    y, grad = numbapool.max_pool(x, 2), torch.tensor([3.0, 0, 7, 0], device=device)

    def backward(grad):
        return torch.autograd.grad(y, x, grad, retain_graph=True)[0].tolist()

    negated = torch.complex(grad, grad).conj().imag[::2]
    for _ in range(2):
        for one in grad[:2], grad[1:3], grad[::2], grad[2].expand(2), negated, grad[::2].double():
            assert backward(one) == [0, *one.tolist(), 0]
    freed = grad.clone()[1:3]
    freed.untyped_storage().resize_(0)
    with pytest.raises(TypeError, match="grad must be a dense tensor"):
        backward(freed)


def test_a_replayed_layer_follows_what_hooks_give_back(torch):
    x = inputs(torch, "max_pool", "cpu")[0]
    expected = torch.autograd.grad(CALLS["max_pool"](x).square().sum(), x)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t.mT.contiguous(), lambda t: t.mT):
        y = CALLS["max_pool"](x)
    torch.testing.assert_close(torch.autograd.grad(y.square().sum(), x), expected)


def test_a_replayed_layer_keeps_its_footprint(torch):
    x, footprint = torch.tensor([1.0, 5, 2], requires_grad=True), torch.tensor([1, 0, 1]).bool()
    y = numbapool.dilate(x, footprint)
    footprint[1] = True
    assert numbapool.dilate(x, footprint).tolist() == [5, 5, 5]
    again = numbapool.dilate(x, torch.tensor([1, 0, 1]).bool())
    for one in y, again:
        assert (one.tolist(), torch.autograd.grad(one.sum(), x)[0].tolist()) == (
            [5, 2, 5],
            [0, 2, 1],
        )


def test_a_replayed_layer_whose_sum_overflows(torch):
    for value in 1, 3e38, 1:
        x = torch.full((4,), float(value), requires_grad=True)
        y = numbapool.avg_pool(x, 4)
        assert (y.item(), torch.autograd.grad(y, x)[0].tolist()) == (x[0].item(), [0.25] * 4)
        spread = numbapool.avg_pool_backward(y := y.detach().requires_grad_(), (4,), 4)
        assert torch.autograd.grad(spread, y, x.detach())[0] == x[0]


def test_the_profiler_names_each_operation(torch):
    x = torch.ones(4, requires_grad=True)
    for _ in range(2):
        assert "numbapool::erode" in profiled(torch, partial(numbapool.erode, x.detach(), size=2))
        names = profiled(torch, lambda: numbapool.avg_pool(x, 2).sum().backward())
        assert {"numbapool::avg_pool", "NumbapoolAvgPoolBackward"} <= names


@pytest.mark.parametrize("name", ["white_tophat", "black_tophat"])
def test_a_top_hat_that_is_missing_passes_no_gradient(torch, name):
    x = torch.tensor([1, torch.nan, 3], requires_grad=True)
    y = getattr(numbapool, name)(x, size=3, nan_policy="omit")
    assert y.isnan().tolist() == [False, True, False]
    assert not torch.autograd.grad(y, x, torch.tensor([0.0, 1, 0]))[0].any()
