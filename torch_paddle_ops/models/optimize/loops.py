"""Takes work out of a loop."""

from typing import Any

from torch import fx, nn

from ..calls import markers
from ..calls.facts import block_of, facts
from ..calls.patterns import is_call, plain_layer
from ..runtime.fused import FusedConv2d, FusedLinear
from .rewrite import Rewrite
from .rule import Declined, rule


def _is_product_in_block(node: fx.Node) -> bool:
    layer = plain_layer(node, nn.Linear, nn.Conv2d, FusedLinear, FusedConv2d)
    return layer is not None and block_of(node) is not None


@rule(_is_product_in_block)
def compute_before_loop(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    """A decoder with attention often projects the same features in every step."""
    body = block_of(node)
    loops: list[Any] = rewrite.calls.find_nodes(op="call_function", target=markers.loop)
    loop = next((each for each in loops if block_of(each.args[0]) is body), None)
    if loop is None or loop.args[0].args[0] is not True:
        return Declined("it may never run")
    operands = tuple(map(_first_value_if_unchanged, node.args))
    if any(block_of(each) is body for each in operands):
        return Declined("an operand is computed in the loop")
    node.args = operands
    facts(node).block = block_of(loop)
    return None


def _first_value_if_unchanged(operand: Any) -> Any:
    is_variable = is_call(operand, markers.loop_variable)
    return operand.args[0] if is_variable and markers.next_value(operand) is operand else operand
