"""Matches what follows a product and a kernel can do on its way out, in this order.

These rules only describe the product. A back end decides whether the calls are fused.
"""

import operator
from typing import Any

from torch import fx, nn

from ..calls.patterns import is_call, only_user, other_operand, shape_of
from .constants import single_number
from .product import as_finish, is_product
from .rewrite import Rewrite, constant_of, is_learned
from .rule import Declined, rule


@rule(is_product)
def take_residual(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    product, user = rewrite.products[node], only_user(node)
    if user is None or not is_call(user, operator.add):
        return Declined("its result does not go to just one addition")
    is_usual_convolution = product.kind is nn.Conv2d and (
        product.groups == 1 or product.is_depthwise
    )
    if not (is_usual_convolution or product.kind is nn.Linear):
        return Declined("no back end adds a residual to this kind of product")
    addend = other_operand(user, node)
    if addend is node or constant_of(addend) is not None:
        return Declined("it is added to itself or to a constant")
    if not _may_have_same_shape(addend, node):
        return Declined("the addend may have another shape")
    if addend in rewrite.products and rewrite.products[addend].addition is user:
        return Declined("the other product has taken the addition")
    product.addition = product.last = user
    return None


def _may_have_same_shape(first: Any, second: fx.Node) -> bool:
    """The layer checks again when it runs."""
    a, b = shape_of(first), shape_of(second)
    if not (a and b and len(a) == len(b)):
        return False
    return all(x == y or (None in (x, y) and 1 not in (x, y)) for x, y in zip(a, b, strict=True))


@rule(is_product)
def take_activation(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    product = rewrite.products[node]
    user = only_user(product.last or node)
    if user is None:
        return Declined("its result does not go to just one call")
    finish = as_finish(user)
    if finish is None:
        return Declined("the next call is no activation that a kernel has")
    product.finish, product.last = finish, user
    return None


@rule(is_product, repeats=True)
def take_scale_or_shift(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    product = rewrite.products[node]
    last, finish = product.last or node, product.finish
    user = only_user(last)
    if user is None or not is_call(user, operator.mul, operator.add):
        return Declined("its result does not go to just one product or sum")
    operand = other_operand(user, last)
    number = operand if isinstance(operand, float) else single_number(operand, beside=last)
    if number is None:
        return Declined("the other operand is no fixed number")
    if is_learned(operand):
        product.learned += (constant_of(operand),)
    if user.target is operator.mul:
        product.finish = finish._replace(scale=finish.scale * number, shift=finish.shift * number)
    else:
        product.finish = finish._replace(shift=finish.shift + number)
    product.last = user
    return None
