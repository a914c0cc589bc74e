"""Recognises attention that a graph spells out, as products and a softmax."""

import operator
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from .patterns import is_call, layer_called_by, only_user, other_operand, rank_of


@dataclass
class Attention:
    """`result` is softmax(scale * query @ key.mT + mask) @ value."""

    query: fx.Node
    key: fx.Node
    value: fx.Node
    scale: float
    mask: fx.Node | None
    scores: fx.Node
    result: fx.Node


def attention_around(softmax: fx.Node) -> Attention | None:
    """Dropout may follow the softmax."""
    rank = rank_of(softmax)
    if not is_call(softmax, torch.softmax) or rank is None or softmax.args[1] not in (-1, rank - 1):
        return None
    weights, result = softmax, only_user(softmax)
    if result and isinstance(layer_called_by(result), nn.Dropout):
        weights, result = result, only_user(result)
    if not result or not is_call(result, torch.matmul) or result.args[0] is not weights:
        return None

    logits: Any = softmax.args[0]
    choices = [(logits, None)]
    if is_call(logits, operator.add) and only_user(logits):
        choices = [(each, other_operand(logits, each)) for each in logits.args]
    for scaled_scores, mask in choices:
        scores, scale = _without_scale(scaled_scores)
        if is_call(scores, torch.matmul) and only_user(scores) and only_user(scaled_scores):
            query, query_scale = _without_scale(scores.args[0])
            key = _before_transpose(scores.args[1])
            value: Any = result.args[1]
            if key is not None and (mask is None or isinstance(mask, fx.Node)):
                return Attention(query, key, value, scale * query_scale, mask, scores, result)
    return None


def _without_scale(node: Any) -> tuple[Any, float]:
    """The tensor that the node multiplies by a number, and that number."""
    if is_call(node, operator.mul, operator.truediv):
        tensor, number = node.args
        if isinstance(number, int | float) and number != 0:
            return tensor, number if node.target is operator.mul else 1 / number
    return node, 1.0


def _before_transpose(node: Any) -> Any:
    if is_call(node, getattr) and node.args[1] == "mT":
        return node.args[0]
    if is_call(node, "permute") and len(order := list(node.args[1])) >= 2:
        *leading, second_last, last = range(len(order))
        if order == [*leading, last, second_last]:
            return node.args[0]
    return None
