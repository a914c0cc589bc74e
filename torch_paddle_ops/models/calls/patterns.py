"""The small questions that a pattern asks of a call. Each takes any argument of a node."""

from collections.abc import Callable
from typing import Any

import torch
from torch import fx, nn

from ..graph import Shape
from ..runtime.control_flow import truth
from .facts import block_of, declared_value, facts
from .plain import is_plain
from .proof.kinds import TensorType

GIVING_NUMBERS = ("size", "numel", "item", len, truth, int, torch.sym_max, torch.sym_min)


def is_call(node: Any, *targets: Callable[..., Any] | str) -> bool:
    """Of one of these functions, or of the methods of these names."""
    return isinstance(node, fx.Node) and node.target in targets


def layer_called_by(node: Any) -> nn.Module | None:
    layer = facts(node).layer if isinstance(node, fx.Node) else None
    return layer.module if layer else None


def plain_layer(node: Any, *kinds: type[nn.Module]) -> Any:
    """The layer that a node calls, if it is just one of these, and is still plain."""
    layer: Any = layer_called_by(node)
    return layer if type(layer) in kinds and is_plain(layer) else None


def only_user(node: fx.Node, in_any_block: bool = False) -> fx.Node | None:
    """The one call that reads the node, if there is just one and it lies in the same block."""
    if len(node.users) != 1:
        return None
    (user,) = node.users
    return user if in_any_block or block_of(user) is block_of(node) else None


def other_operand(node: fx.Node, known: Any) -> Any:
    """Of a call with two operands."""
    first, second = node.args
    return second if first is known else first


def gives_number(node: fx.Node) -> bool:
    """Whether its result is a Python number, such as a size, and no tensor."""
    pending, seen = [node], set()
    while pending:
        node = pending.pop()
        if node in seen or is_call(node, *GIVING_NUMBERS):
            continue
        if getattr(node.target, "__module__", "") != "_operator":
            return False
        seen.add(node)
        pending += node.all_input_nodes
    return True


def proved_type(node: Any) -> TensorType:
    proved = facts(node).proved if isinstance(node, fx.Node) else None
    return proved if isinstance(proved, TensorType) else TensorType()


def shape_of(node: Any) -> Shape | None:
    """What the file declares, put right where the proof contradicts it. It can still be wrong."""
    value, proved = declared_value(node), proved_type(node).shape
    if value is None or value.shape is None or proved is None:
        return value.shape if value else None
    if len(value.shape) != len(proved):
        return tuple(size.fixed for size in proved)
    pairs = zip(value.shape, proved, strict=True)
    return tuple(stated if None in (stated, size.fixed) else size.fixed for stated, size in pairs)


def rank_of(node: Any) -> int | None:
    shape = shape_of(node)
    return None if shape is None else len(shape)


def dtype_of(node: Any) -> torch.dtype | None:
    """Likewise."""
    value = declared_value(node)
    return (proved_type(node).dtype or value.dtype) if value else None


def is_floating(node: Any) -> bool:
    dtype = dtype_of(node)
    return dtype is not None and dtype.is_floating_point
