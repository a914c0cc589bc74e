"""Whether a layer still computes just what its class says, or a user has changed that."""

from torch import Tensor, nn

from ..._core.torch_private import has_backward_hooks, has_forward_hooks


def has_own_forward(layer: nn.Module) -> bool:
    return "forward" in vars(layer)


def is_plain(layer: nn.Module) -> bool:
    """Pruning and the old weight norm work by hooks, and quantisers by subclasses of Tensor."""
    if has_own_forward(layer) or has_forward_hooks(layer) or has_backward_hooks(layer):
        return False
    tensors = [*layer.parameters(recurse=False), *layer.buffers(recurse=False)]
    return all(type(each) in (Tensor, nn.Parameter) for each in tensors)
