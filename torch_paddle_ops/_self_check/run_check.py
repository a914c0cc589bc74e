"""Checks every kernel on each of the user's devices against plain torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.extension import build_info
from ..ops._support.dtypes import FLOATING_DTYPES
from .calls import Call, calls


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
    print("torch_paddle_ops", build_info())
    devices = {"cpu": "CPU"}
    devices |= {
        f"cuda:{i}": torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())
    }
    failures: dict[str, list[str]] = {device: [] for device in devices}
    count = 0
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        for dtype in FLOATING_DTYPES:
            for call in calls(dtype):
                count += 1
                expected = call.known or _in_plain_torch(call)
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


def _describe(call: Call, dtype: torch.dtype) -> str:
    function, options, inputs, others, _ = call
    shapes = {name: tuple(tensor.shape) for name, tensor in (inputs | others).items()}
    return f"{function.__name__} {dtype} {shapes} {options}"


def _upstream(output: Tensor) -> Tensor:
    """Values that differ from their neighbours, and that every dtype holds."""
    values = torch.arange(output.numel(), device=output.device) % 7 + 1
    return values.view(output.shape).to(output.dtype)


def _each(output: Any) -> list[Tensor]:
    return [output] if isinstance(output, Tensor) else list(output)


def _in_plain_torch(call: Call) -> list[Tensor]:
    """The output and gradients in float64. Under torch.func, an operator runs its reference."""
    function, options, inputs, others, _ = call
    wide = {name: tensor.double() for name, tensor in inputs.items()}
    # vjp needs a tensor to differentiate, even where the call has none.
    output, pull_back, *_ = torch.func.vjp(
        lambda t, _: function(**t, **others, **options), wide, torch.ones(())
    )
    return [output, *pull_back(_upstream(output))[0].values()] if inputs else _each(output)


def _problem(call: Call, device: str, expected: Sequence[Tensor]) -> str | None:
    function, options, inputs, others, _ = call
    try:
        leaves = {name: t.detach().to(device).requires_grad_() for name, t in inputs.items()}
        output = function(**leaves, **{n: t.to(device) for n, t in others.items()}, **options)
        grads = torch.autograd.grad(output, [*leaves.values()], _upstream(output)) if leaves else ()
        results = [result.detach().cpu() for result in (*_each(output), *grads)]
    except (RuntimeError, IndexError, ValueError) as error:
        return str(error).partition("\n")[0]
    names = [*["the output"] * len(_each(output)), *(f"the gradient of {name}" for name in inputs)]
    for name, got, want in zip(names, results, expected, strict=True):
        limits = torch.finfo(got.dtype if got.is_floating_point() else torch.float64)
        want = want.double()
        relative = limits.eps + (1e-12 if got.dtype == torch.float64 else 1e-5)
        absolute = relative * want.abs().mean().item() + limits.smallest_normal * limits.eps
        if got.shape != want.shape or not torch.allclose(got.double(), want, relative, absolute):
            return f"{name} differs"
    return None
