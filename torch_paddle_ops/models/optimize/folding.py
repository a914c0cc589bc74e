"""Folds batch norms and other affine maps into the convolution or linear layer beside them."""

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from ..calls.facts import facts
from ..calls.patterns import (
    dtype_of,
    is_call,
    only_user,
    other_operand,
    plain_layer,
    rank_of,
    shape_of,
)
from ..runtime._in_torch import BATCH_NORMS
from .constants import ARITHMETIC
from .product import TRANSPOSED, Product, is_product
from .rewrite import Rewrite, constant_of
from .rule import Declined, rule

# In the units of the layer's own input, whose values are taken to be near 1.
_MAX_SHIFT = 16
_MAX_COPIES = 2

Folded = tuple[Tensor, Tensor | None] | Declined  # the new weight and bias


class Affine(NamedTuple):
    """x * scale + shift, with a float64 number for each channel."""

    x: fx.Node
    scale: Tensor
    shift: Tensor


@rule(is_product, repeats=True)
def fold_following(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    product, user = rewrite.products[node], only_user(node)
    if user is None:
        return Declined("its result does not go to just one call")
    affine = _as_affine(user, product, product.outputs)
    if affine is None or affine.x is not node:
        return Declined("the next call does not just scale and shift each channel")

    def fold() -> Folded:
        bias = affine.shift if product.bias is None else product.bias * affine.scale + affine.shift
        return _rounded(product, product.scaled(affine.scale, along_outputs=True), bias)

    if declined := _fold_once(rewrite, product, user, "following", fold):
        return declined
    _drop_folded(rewrite, product, user, affine)
    return None


@rule(is_product, repeats=True)
def fold_preceding(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    product = rewrite.products[node]
    source: Any = node.args[0]
    if only_user(source) is None:
        return Declined("other calls read its input too")
    affine = _as_affine(source, product, product.inputs, is_input=True)
    if affine is None:
        return Declined("the call before does not just scale and shift each channel")
    if affine.shift.any():
        if product.kind in TRANSPOSED:
            return Declined("not every tap of a transposed convolution meets a shifted input")
        if product.options.get("padding") not in (None, 0, (0, 0)):
            return Declined("its padding would not be shifted")
        if (affine.shift * product.input_scale).abs().max() > _MAX_SHIFT:
            return Declined("the sums would have to cancel a large shift, and lose their digits")

    def fold() -> Folded:
        bias = product.bias
        if affine.shift.any():
            shifts = product.scaled(affine.shift, along_outputs=False).flatten(1).sum(1)
            bias = shifts if bias is None else bias + shifts
        return _rounded(product, product.scaled(affine.scale, along_outputs=False), bias)

    if declined := _fold_once(rewrite, product, source, "preceding", fold):
        return declined
    product.input_scale = product.input_scale * affine.scale
    _drop_folded(rewrite, product, source, affine)
    return None


def _fold_once(
    rewrite: Rewrite, product: Product, call: fx.Node, side: str, fold: Callable[[], Folded]
) -> Declined | None:
    """Calls of one layer that meet the same map share the new weight."""
    operands = tuple(_identity_of(each) for each in call.args)
    key = (product.bias, side, facts(call).layer or call.target, operands)
    is_shared = product.weight in rewrite.shared_folds
    results = rewrite.shared_folds.get(product.weight, {})
    if key not in results:
        if len(results) == _MAX_COPIES:
            return Declined("its weight is shared, and has been copied for other maps already")
        results[key] = fold()
    if isinstance(results[key], Declined):
        return results[key]
    product.weight, product.bias = results[key]
    if is_shared:
        rewrite.shared_folds.setdefault(product.weight, {})
    return None


def _identity_of(operand: Any) -> Any:
    """None for the tensor that the map is applied to."""
    return constant_of(operand) if isinstance(operand, fx.Node) else operand


def _rounded(product: Product, weight: Tensor, bias: Tensor | None) -> Folded:
    limits = torch.finfo(product.weight.dtype)
    rounded = weight.to(product.weight.dtype)
    bias = None if bias is None else bias.to(rounded.dtype)
    if not (rounded.isfinite().all() and (bias is None or bias.isfinite().all())):
        return Declined("the folded weights would not be finite")
    if 0 < weight.abs().max() < limits.smallest_normal / limits.eps**0.5:
        return Declined("the folded weights would be too small for their dtype")
    return rounded, bias


def _drop_folded(rewrite: Rewrite, product: Product, folded: fx.Node, affine: Affine) -> None:
    rewrite.note_folded(product.layer)
    rewrite.note_folded(facts(folded).layer)
    rewrite.replace(folded, affine.x)


def _as_affine(
    node: fx.Node, product: Product, channels: int, is_input: bool = False
) -> Affine | None:
    """If the node scales and shifts the channels of the product's result, or of its input."""
    ones = product.weight.new_ones(channels, dtype=torch.float64)
    if (norm := plain_layer(node, *BATCH_NORMS)) is not None:
        has_same_channels = rank_of(node) == 1 - product.channel_axis
        if norm.running_mean is None or not has_same_channels:
            return None
        scale = (norm.running_var.double() + norm.eps).rsqrt()
        scale = scale if norm.weight is None else scale * norm.weight
        shift = -norm.running_mean * scale
        shift = shift if norm.bias is None else shift + norm.bias
        return Affine(node.args[0], scale, shift)  # type: ignore[arg-type]

    if not is_call(node, *ARITHMETIC):
        return None
    tensors = [each for each in node.all_input_nodes if constant_of(each) is None]
    if len(tensors) != 1 or (is_input and not _keeps_shape_and_dtype(node, tensors[0], product)):
        return None
    (x,) = tensors
    operand = _for_each_channel(other_operand(node, x), ones, product.channel_axis, rank_of(x))
    if operand is None:
        return None
    if node.target is operator.add:
        return Affine(x, ones, operand)
    if node.target is operator.mul:
        return Affine(x, operand, ones * 0)
    if node.target is operator.sub:
        return Affine(x, ones, -operand) if node.args[0] is x else Affine(x, -ones, operand)
    return Affine(x, 1 / operand, ones * 0) if node.args[0] is x else None


def _keeps_shape_and_dtype(node: fx.Node, x: fx.Node, product: Product) -> bool:
    shape, axis = shape_of(x), product.channel_axis
    if not shape or dtype_of(x) != dtype_of(node):
        return False
    return len(shape) >= -axis and shape[axis] == product.inputs


def _for_each_channel(operand: Any, ones: Tensor, axis: int, rank: int | None) -> Tensor | None:
    if isinstance(operand, int | float):
        return ones * operand
    constant = constant_of(operand)
    if constant is None or constant.dim() > (rank or -axis) or not constant.is_floating_point():
        return None
    lies_along_axis = constant.dim() >= -axis and constant.shape[axis] == constant.numel()
    is_per_channel = lies_along_axis and constant.numel() == len(ones)
    return ones * constant.flatten() if constant.numel() == 1 or is_per_channel else None
