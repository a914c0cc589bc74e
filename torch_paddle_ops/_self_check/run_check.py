"""Checks every kernel on each of the user's devices against plain torch."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .._core.extension import SWITCH, WHY_KERNELS_ARE_OFF, build_info, has_kernels_for
from ..ops._support.dtypes import FLOATING_DTYPES
from .calls import Call, calls

_MAX_FAILURES_SHOWN = 20  # for each device


def run_check() -> None:
    """Prints what runs on each device, and compares every operator there with plain torch.

    It runs forward and backward in every dtype. ``python -m torch_paddle_ops`` calls it.

    Raises:
        RuntimeError: If any result is wrong, or any call fails.

    Example:
        >>> run_check()  # doctest: +ELLIPSIS
        torch_paddle_ops ...
        All checks passed.
    """
    print("torch_paddle_ops", build_info())
    if WHY_KERNELS_ARE_OFF:
        print(f"The kernels are off, because {WHY_KERNELS_ARE_OFF}.")
    device_names = {"cpu": "CPU"}
    for index in range(torch.cuda.device_count()):
        device_names[f"cuda:{index}"] = torch.cuda.get_device_name(index)

    failures: dict[str, list[str]] = {device: [] for device in device_names}
    count = 0
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        for dtype in FLOATING_DTYPES:
            for call in calls(dtype):
                count += 1
                expected = call.expected or _results_of_reference(call)
                for device in device_names:
                    if problem := _find_problem(call, device, expected):
                        failures[device].append(f"{_describe(call, dtype)}: {problem}")

    for device, failed in failures.items():
        runs = "kernels" if _has_kernels(device) else "plain torch"
        agreeing = f"{count - len(failed)} of {count} calls agree"
        print(f"{device} ({device_names[device]}), on {runs}: {agreeing}")
        for line in failed[:_MAX_FAILURES_SHOWN]:
            print(f"  {line}")
    if wrong := [device for device, failed in failures.items() if failed]:
        message = f"torch_paddle_ops does not match plain torch on {', '.join(wrong)}."
        if any(map(_has_kernels, wrong)):
            message += f" Set {SWITCH}=0 to run without the kernels."
        raise RuntimeError(message)
    print("All checks passed.")


def _has_kernels(device: str) -> bool:
    return has_kernels_for(torch.device(device).type)


def _describe(call: Call, dtype: torch.dtype) -> str:
    shapes = {name: tuple(tensor.shape) for name, tensor in (call.inputs | call.constants).items()}
    return f"{call.function.__name__} {dtype} {shapes} {call.options}"


def _output_gradient(output: Tensor) -> Tensor:
    """Values that differ from their neighbours, and that every dtype holds."""
    values = torch.arange(output.numel(), device=output.device) % 7 + 1
    return values.view(output.shape).to(output.dtype)


def _as_list(output: Any) -> list[Tensor]:
    if isinstance(output, Tensor):
        return [output]
    return [tensor for part in output for tensor in _as_list(part)]


def _results_of_reference(call: Call) -> list[Tensor]:
    """The outputs and gradients in float64. Under torch.func, an operator runs its reference."""

    # vjp needs a tensor to differentiate, even where the call has none.
    def run(inputs: dict[str, Tensor], _unused: Tensor) -> Any:
        return call.function(**inputs, **call.constants, **call.options)

    inputs = {name: tensor.double() for name, tensor in call.inputs.items()}
    output, pull_back, *_ = torch.func.vjp(run, inputs, torch.ones(()))
    if not inputs:
        return _as_list(output)
    gradients, _ = pull_back(_output_gradient(output))
    return [output, *gradients.values()]


def _results_of_kernels(call: Call, device: str) -> list[tuple[str, Tensor]]:
    """The outputs and gradients, each with its name for a message."""
    inputs = {name: t.detach().to(device).requires_grad_() for name, t in call.inputs.items()}
    constants = {name: tensor.to(device) for name, tensor in call.constants.items()}
    output = call.function(**inputs, **constants, **call.options)
    results = [("the output", tensor) for tensor in _as_list(output)]
    if inputs:
        gradients = torch.autograd.grad(output, list(inputs.values()), _output_gradient(output))
        results += zip([f"the gradient of {name}" for name in inputs], gradients, strict=True)
    return [(name, tensor.detach().cpu()) for name, tensor in results]


def _find_problem(call: Call, device: str, expected: Sequence[Tensor]) -> str | None:
    try:
        results = _results_of_kernels(call, device)
    except (RuntimeError, IndexError, ValueError) as error:
        return str(error).partition("\n")[0]
    for (name, actual), exact in zip(results, expected, strict=True):
        if not _is_close(actual, exact.double()):
            return f"{name} differs"
    return None


def _is_close(actual: Tensor, exact: Tensor) -> bool:
    """Allows one rounding to the result's dtype, and the noise of the arithmetic before it."""
    limits = torch.finfo(actual.dtype if actual.is_floating_point() else torch.float64)
    noise = 1e-12 if actual.dtype == torch.float64 else 1e-5
    rtol = limits.eps + noise
    atol = rtol * exact.abs().mean().item() + limits.smallest_normal * limits.eps
    return actual.shape == exact.shape and torch.allclose(actual.double(), exact, rtol, atol)
