"""Turns a case into callables that do the same work, one for each spelling of each peer."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .cases import Case, Spelling


@dataclass
class Runner:
    peer: str
    call: Callable[[], Sequence[Any]]  # gives the output, then any gradients


def each(output: Any) -> Sequence[Any]:
    return output if isinstance(output, tuple | list) else (output,)


def upstream_for(case: Case, tensors: Sequence[Tensor]) -> Tensor:
    return torch.rand_like(each(case.ours(*tensors))[0]) + 0.5


def torch_runner(
    peer: str, function: Spelling, tensors: Sequence[Tensor], grads: int, upstream: Tensor
) -> Runner:
    inputs = [tensor.detach().requires_grad_(i < grads) for i, tensor in enumerate(tensors)]
    wanted = inputs[:grads]

    def step() -> Sequence[Tensor]:
        output = function(*inputs)
        return output, *torch.autograd.grad(output, wanted, upstream)

    return Runner(peer, step if grads else lambda: each(function(*inputs)))


def paddle_runner(
    paddle: Any, function: Spelling, tensors: Sequence[Tensor], grads: int, upstream: Tensor
) -> Runner | None:
    def convert(tensor: Tensor) -> Any:
        wide = tensor.float() if tensor.is_floating_point() else tensor
        name = str(tensor.dtype).removeprefix("torch.")
        return paddle.to_tensor(wide.contiguous().numpy()).astype(name)

    inputs, grad = [convert(tensor) for tensor in tensors], convert(upstream)
    wanted = inputs[:grads]
    for tensor in wanted:
        tensor.stop_gradient = False

    def step() -> Sequence[Any]:
        output = function(paddle, *inputs)
        return (output, *paddle.grad(output, wanted, grad)) if grads else each(output)

    try:
        step()
    except RuntimeError as error:
        if "is not registered" in str(error):  # most of Paddle's CPU kernels lack bfloat16
            return None
        raise
    return Runner("paddle", step)


def copy_runner(size: int, device: str) -> Runner:
    """Moves `size` bytes, read and written, into memory that is already mapped."""
    source = torch.rand(max(size // 8, 1), device=device)
    target = torch.empty_like(source)
    return Runner("copy", lambda: (target.copy_(source),))


def compiled(function: Spelling) -> Spelling:
    return torch.compile(function, fullgraph=True, dynamic=False)


def runners_for(
    case: Case, tensors: Sequence[Tensor], grads: int, paddle: Any, compiles: bool
) -> list[Runner]:
    torch.compiler.reset()
    upstream = upstream_for(case, tensors)
    spellings = [
        ("ours", compiled(case.ours) if case.compile_ours else case.ours),
        *(("eager", function) for function in case.eager),
    ]
    if compiles and not case.is_loop:
        # Without a backward, there is nothing for the others to do differently.
        functions = [*case.eager, *(case.compile_only if grads else ())]
        spellings += [("compile", compiled(function)) for function in functions]
    runners = [torch_runner(peer, f, tensors, grads, upstream) for peer, f in spellings]
    for peer, function in case.extra_peers.items():  # Liger overwrites its input
        runners.append(torch_runner(peer, function, [t.clone() for t in tensors], grads, upstream))
    if paddle and case.paddle:
        runner = paddle_runner(paddle, case.paddle, tensors, grads, upstream)
        runners += [runner] if runner else []
    return runners


def check_equal(case: Case, runners: Sequence[Runner]) -> None:
    """Raises if a peer computes something else. Rounding may move a few ties and kinks."""
    expected = [tensor.detach() for tensor in runners[0].call()]
    is_half = expected[0].element_size() == 2
    tolerance, stray_share = (4e-2, 4e-2) if is_half else (2e-3, 1e-5)
    for runner in runners[1:]:
        for got, want in zip(runner.call(), expected, strict=True):
            if not isinstance(got, Tensor):
                got = torch.from_numpy(got.astype("float32").numpy())
            got, want = got.detach().float(), want.float()
            floor = tolerance * want.abs().mean().item()
            strays = 1 - torch.isclose(got, want, tolerance, floor).sum().item() / want.numel()
            if got.shape != want.shape or strays > stray_share:
                raise AssertionError(
                    f"{case.title}: {runner.peer} differs in {strays:.2%} of values"
                )
