"""Gives each convolution and linear call its layer: one of our fused ones, or else torch's."""

import math
import operator
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from ..._core.extension import native
from ...ops.hardsigmoid import hardsigmoid
from ..build.layers import Layer
from ..build.patterns import is_call, only_user, other_operand, shape_of
from ..runtime.fused import Finish, FusedConv2d, FusedLinear, FusedLSTM, channels_to_pixels
from .folding import Product, product_of
from .graph import Rewrite, constant_of, plain_layer

# With narrower vectors, torch's own kernels are the better choice.
_INSTRUCTION_SETS = ("AVX2", "AVX-512")
# One thread takes a sequence, which pays only while the recurrent weight stays in its cache.
_MAX_LSTM_WIDTH = 256
_FINISHES: dict[Any, Finish] = {
    F.relu: Finish("clamp", 0.0, math.inf),
    "relu": Finish("clamp", 0.0, math.inf),
    F.relu6: Finish("clamp", 0.0, 6.0),
    F.hardsigmoid: Finish("hardsigmoid", 1 / 6, 0.5),
    F.hardswish: Finish("hardswish"),
    torch.sigmoid: Finish("sigmoid"),
    F.silu: Finish("silu"),
    F.gelu: Finish("gelu"),
}


def build_layers(rewrite: Rewrite) -> None:
    layers: dict[Any, Layer] = {}  # calls with the same tensors share one
    for node in rewrite.nodes():
        if (product := product_of(node)) is None:
            continue
        last, residual, finish = node, None, None
        if _has_kernel(product):
            last, residual, finish = _what_follows(node, product)
        key = (id(product.weight), id(product.bias), repr(product.options), product.kind, finish)
        if key not in layers:
            module = _torch_layer(product) if finish is None else _fused_layer(product, finish)
            # The tensors of the old layer only give the new one its name.
            tensors = product.layer.tensors if product.layer else {}
            layers[key] = Layer(type(module), {}, tensors, module)

        inputs = node.args if residual is None else (*node.args, residual)
        call = rewrite.add_call(last, "layer", *inputs)
        call.op, call.meta["layer"] = "call_module", layers[key]
        if finish is not None and product.kind is nn.ConvTranspose2d:
            call = rewrite.add_call(last, channels_to_pixels, call, product.weight.shape[2])
        rewrite.replace(last, call)


def fuse_lstms(rewrite: Rewrite) -> None:
    """A call with lengths, which has a third argument, keeps torch's layer."""
    calls = [node for node in rewrite.nodes() if plain_layer(node, nn.LSTM) is not None]
    with_lengths = {node.meta["layer"] for node in calls if len(node.args) != 2}
    for layer in {node.meta["layer"] for node in calls} - with_lengths:
        lstm = layer.module
        is_usual = lstm.bias and not (lstm.batch_first or lstm.proj_size)
        if is_usual and lstm.hidden_size <= _MAX_LSTM_WIDTH and _kernels_take(lstm.weight_hh_l0):
            layer.module = FusedLSTM(lstm)


def _kernels_take(weight: Tensor) -> bool:
    is_usual = weight.is_cpu and weight.dtype == torch.float32
    return is_usual and native.instruction_set in _INSTRUCTION_SETS


def _pair(product: Product, name: str, default: int) -> tuple[int, ...]:
    return tuple(product.options.get(name, (default, default)))


def _is_depthwise(product: Product) -> bool:
    return 1 < product.groups == product.inputs == product.outputs


def _has_kernel(product: Product) -> bool:
    weight = product.weight
    if not _kernels_take(weight):
        return False
    if product.kind is nn.Conv2d:
        pads_with_zeros = product.options.get("padding_mode", "zeros") == "zeros"
        has_plain_padding = pads_with_zeros and not isinstance(product.options.get("padding"), str)
        return has_plain_padding and (product.groups == 1 or _is_depthwise(product))
    if product.kind is nn.ConvTranspose2d:
        # If its windows do not overlap, it is a 1x1 convolution whose channels become pixels.
        side = weight.shape[2]
        tiles = weight.shape[2:] == _pair(product, "stride", 1) == (side, side)
        is_padded = any(_pair(product, "padding", 0) + _pair(product, "output_padding", 0))
        return (
            tiles
            and not is_padded
            and product.groups == 1
            and _pair(product, "dilation", 1) == (1, 1)
        )
    return product.kind is nn.Linear


def _what_follows(node: fx.Node, product: Product) -> tuple[fx.Node, fx.Node | None, Finish]:
    """The last call that the kernel can take over, the residual that it adds, and all the rest."""
    last, residual, finish = node, None, Finish()
    user = only_user(last)
    if user and is_call(user, operator.add) and product.kind is not nn.ConvTranspose2d:
        addend = other_operand(user, last)
        if (
            addend is not last
            and constant_of(addend) is None
            and _may_have_same_shape(addend, last)
        ):
            last, residual, user = user, addend, only_user(user)
    if user and (activation := _as_finish(user)):
        last, finish, user = user, activation, only_user(user)
    while user and is_call(user, operator.mul, operator.add):
        number = other_operand(user, last)
        if not isinstance(number, float):
            break
        if user.target is operator.mul:
            finish = finish._replace(scale=finish.scale * number, shift=finish.shift * number)
        else:
            finish = finish._replace(shift=finish.shift + number)
        last, user = user, only_user(user)
    return last, residual, finish


def _may_have_same_shape(first: Any, second: fx.Node) -> bool:
    """The layer checks again when it runs."""
    a, b = shape_of(first), shape_of(second)
    if not (a and b and len(a) == len(b)):
        return False
    return all(x == y or (None in (x, y) and 1 not in (x, y)) for x, y in zip(a, b, strict=True))


def _as_finish(node: fx.Node) -> Finish | None:
    numbers: Any = node.args[1:]
    if node.op == "call_module" or len(node.all_input_nodes) != 1:
        return None
    if node.target is F.leaky_relu:
        return Finish("leaky_relu", *numbers or [node.kwargs["negative_slope"]])
    if node.target is hardsigmoid:
        return Finish("hardsigmoid", *numbers)
    return None if "approximate" in node.kwargs else _FINISHES.get(node.target)


def _fused_layer(product: Product, finish: Finish) -> nn.Module:
    weight = product.weight.detach()
    bias = weight.new_zeros(product.outputs) if product.bias is None else product.bias.detach()
    if product.kind is nn.Linear:
        return FusedLinear(weight, bias, finish)
    if product.kind is nn.ConvTranspose2d:
        bias = bias.repeat(weight[0, 0].numel())
        filters = weight.movedim(1, -1).flatten(1).t()[..., None, None]
        return FusedConv2d(filters, bias, finish, (1, 1, 0, 0, 1, 1), is_depthwise=False)
    window = (
        _pair(product, "stride", 1) + _pair(product, "padding", 0) + _pair(product, "dilation", 1)
    )
    return FusedConv2d(weight, bias, finish, window, _is_depthwise(product))


def _torch_layer(product: Product) -> nn.Module:
    weight, options = product.weight, dict(product.options)
    if product.kind is not nn.Linear:
        options["kernel_size"] = weight.shape[2:]
    if product.kind in (nn.Conv2d, nn.Conv3d):
        options.pop("output_padding", None)
    layer = product.kind(product.inputs, product.outputs, **options, bias=False, device="meta")
    if weight.is_cpu and weight.dim() == 4:
        weight = weight.contiguous(memory_format=torch.channels_last)
    layer.weight = _frozen(weight)
    if product.bias is not None:
        layer.bias = _frozen(product.bias)
    return layer


def _frozen(tensor: Tensor) -> nn.Parameter:
    return nn.Parameter(tensor.detach(), requires_grad=False)
