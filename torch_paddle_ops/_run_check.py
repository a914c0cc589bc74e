"""Checks every kernel on each of the user's devices against plain torch."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

import torch_paddle_ops as ops

from ._broadcast import Shape
from ._dtypes import FLOATING_DTYPES

# A function, its options, the tensors that get gradients, and the others.
Call = tuple[Callable[..., Tensor], dict[str, object], dict[str, Tensor], dict[str, Tensor]]

# Whole vectors and packs over several blocks, and odd sizes that end in a tail.
_SHAPES: list[Shape] = [(4, 24, 16, 16), (6, 12, 5, 7)]
_LOGIT_SHAPES: list[Shape] = [(1500, 10), (70, 1000), (3, 50257), (2, 19, 24, 24)]


def run_check() -> None:
    """Prints the build and the devices, and compares every operator on each with plain torch.

    It runs forward and backward in every dtype. ``python -m torch_paddle_ops`` calls it.

    Raises:
        RuntimeError: If any result is wrong, or any call fails.

    Example:
        >>> run_check()  # doctest: +ELLIPSIS
        torch_paddle_ops ...
        All checks passed.
    """
    print("torch_paddle_ops", ops.build_info())
    devices = {"cpu": "CPU"}
    devices |= {
        f"cuda:{i}": torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())
    }
    failures: dict[str, list[str]] = {device: [] for device in devices}
    count = 0
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        for dtype in FLOATING_DTYPES:
            for call in _calls(dtype):
                count += 1
                expected = _in_plain_torch(call)
                for device, failed in failures.items():
                    if problem := _problem(call, device, expected):
                        failed.append(f"{_describe(call, dtype)}: {problem}")
    for device, failed in failures.items():
        print(f"{device} ({devices[device]}): {count - len(failed)} of {count} calls agree")
        for line in failed[:20]:
            print(f"  {line}")
    if wrong := [device for device, failed in failures.items() if failed]:
        raise RuntimeError(f"torch_paddle_ops does not match plain torch on {', '.join(wrong)}.")
    print("All checks passed.")


def _calls(dtype: torch.dtype) -> Iterator[Call]:
    generator = torch.Generator().manual_seed(0)
    below = partial(torch.randint, generator=generator)

    def uniform(shape: Sequence[int], low: float = -3, high: float = 3) -> Tensor:
        return (torch.rand(shape, generator=generator) * (high - low) + low).to(dtype)

    for shape in _SHAPES:
        x, label = uniform(shape), below(2, shape).to(dtype)
        for reduction in ("none", "mean"):
            options: dict[str, object] = {"reduction": reduction}
            yield ops.modified_huber_loss, options, {"input": x}, {"label": label.bool()}
            yield ops.log_loss, options, {"input": uniform(shape, 0.1, 0.9)}, {"label": label}
            counted = {"label": label.float(), "normalizer": torch.tensor(3)}
            yield ops.sigmoid_focal_loss, options, {"logit": x}, counted
            other, sign = uniform(shape), {"label": 2 * label - 1}
            yield ops.margin_rank_loss, options, {"left": x, "right": other}, sign
            yield ops.margin_ranking_loss, options, {"input": x, "other": other}, sign
        for layout in (torch.contiguous_format, torch.channels_last):
            images = {"x": x.contiguous(memory_format=layout)}
            for function in (
                ops.elementwise_add,
                ops.elementwise_sub,
                ops.elementwise_mul,
                ops.elementwise_div,
            ):
                yield function, {"axis": 0}, {**images, "y": uniform(shape[:2], 1, 2)}, {}
            for groups in (2, 3):
                yield ops.maxout, {"groups": groups}, images, {}
            yield ops.temporal_shift, {"seg_num": 2}, images, {}
        yield ops.hardsigmoid, {"slope": 0.25}, {"x": x}, {}

    for shape in _LOGIT_SHAPES:
        classes, indices = shape[1], below(shape[1], (shape[0], *shape[2:]))
        logits, prior = {"input": uniform(shape)}, uniform([classes]).float().softmax(0)
        options = {"axis": 1, "label_smoothing": 0.1, "reduction": "sum"}
        yield ops.cross_entropy, options, logits, {"label": indices}
        yield ops.cross_entropy, options, logits, {"label": indices, "prior_dist": prior}
        yield ops.cross_entropy, options, logits, {"label": uniform(shape).softmax(1)}
        yield ops.cross_entropy, options, {**logits, "label": uniform(shape).softmax(1)}, {}
        probabilities = {"input": uniform(shape, 0.1, 0.9)}
        for label in (indices, uniform(shape).softmax(1)):
            yield (
                ops.cross_entropy,
                {**options, "use_softmax": False},
                probabilities,
                {"label": label},
            )
        yield (
            ops.softmax_with_cross_entropy,
            {"axis": 1},
            {"logits": uniform(shape)},
            {"label": indices},
        )
        yield ops.label_smooth, {}, {"label": uniform(shape, 0, 1)}, {}
        yield ops.label_smooth, {"num_classes": classes, "dtype": dtype}, {}, {"label": indices}


def _describe(call: Call, dtype: torch.dtype) -> str:
    function, options, inputs, others = call
    shapes = {name: tuple(tensor.shape) for name, tensor in (inputs | others).items()}
    return f"{function.__name__} {dtype} {shapes} {options}"


def _upstream(output: Tensor) -> Tensor:
    """Values that differ from their neighbours, and that every dtype holds."""
    values = torch.arange(output.numel(), device=output.device) % 7 + 1
    return values.view(output.shape).to(output.dtype)


def _in_plain_torch(call: Call) -> list[Tensor]:
    """The output and gradients in float64. Under torch.func, an operator runs its reference."""
    function, options, inputs, others = call
    wide = {name: tensor.double() for name, tensor in inputs.items()}
    # vjp needs a tensor to differentiate, even where the call has none.
    output, pull_back, *_ = torch.func.vjp(
        lambda t, _: function(**t, **others, **options), wide, torch.ones(())
    )
    return [output, *pull_back(_upstream(output))[0].values()] if inputs else [output]


def _problem(call: Call, device: str, expected: Sequence[Tensor]) -> str | None:
    function, options, inputs, others = call
    try:
        leaves = {name: t.detach().to(device).requires_grad_() for name, t in inputs.items()}
        output = function(**leaves, **{n: t.to(device) for n, t in others.items()}, **options)
        grads = torch.autograd.grad(output, [*leaves.values()], _upstream(output)) if leaves else ()
        results = [result.detach().cpu() for result in (output, *grads)]
    except RuntimeError as error:
        return str(error).partition("\n")[0]
    names = ["the output", *(f"the gradient of {name}" for name in inputs)]
    for name, got, want in zip(names, results, expected, strict=True):
        limits, want = torch.finfo(got.dtype), want.double()
        relative = limits.eps + (1e-12 if got.dtype == torch.float64 else 1e-5)
        absolute = relative * want.abs().mean().item() + limits.smallest_normal * limits.eps
        if got.shape != want.shape or not torch.allclose(got.double(), want, relative, absolute):
            return f"{name} differs"
    return None
