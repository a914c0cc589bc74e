"""The back end of csrc/cpu/convolution, which fuses a product's residual and finish."""

from torch import Tensor, fx, nn

from ....ops._support.fused_layers import kernels_are_fast_on
from ...calls.facts import layer_of
from ...calls.patterns import other_operand, plain_layer
from ...runtime.fused import FusedConv2d, FusedLinear, FusedLSTM, channels_to_pixels
from ..product import Product, is_product
from ..rewrite import Rewrite
from ..rule import Declined, rule

# One thread takes a sequence, which pays only while the recurrent weight stays in its cache.
_MAX_LSTM_WIDTH = 256


@rule(is_product)
def fused_product(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    product = rewrite.products[node]
    if declined := _check_device(product.weight) or _check_window(product):
        return declined
    inputs = [node.args[0]]
    if product.addition is not None:
        inputs.append(other_operand(product.addition, node))
    last = product.last or node
    # Weights that are equal today may not be after load_state_dict.
    variant = (product.finish, product.learned)
    call = rewrite.add_layer_call(last, product, lambda: _layer(product), variant, *inputs)
    if product.kind is nn.ConvTranspose2d:
        call = rewrite.add_call(last, channels_to_pixels, call, product.weight.shape[2])
    rewrite.replace(last, call)
    return None


@rule(lambda node: plain_layer(node, nn.LSTM) is not None)
def fused_lstm(rewrite: Rewrite, node: fx.Node) -> Declined | None:
    layer, lstm = layer_of(node), plain_layer(node, nn.LSTM)
    if declined := _check_device(lstm.weight_hh_l0):
        return declined
    if layer in rewrite.layers_called_through:
        return Declined("the layer is called with the lengths of its sequences")
    if not lstm.bias or lstm.batch_first or lstm.proj_size:
        return Declined("the layer has an option that the kernel lacks")
    if lstm.hidden_size > _MAX_LSTM_WIDTH:
        return Declined(f"the layer is wider than {_MAX_LSTM_WIDTH}")
    layer.module = FusedLSTM(lstm)
    return None


def _check_device(weight: Tensor) -> Declined | None:
    if kernels_are_fast_on(weight):
        return None
    return Declined("the kernels are for float32, on a CPU with AVX2, AVX-512 or NEON")


def _check_window(product: Product) -> Declined | None:
    if product.kind is nn.Conv2d:
        pads_with_zeros = product.options.get("padding_mode", "zeros") == "zeros"
        if not pads_with_zeros or isinstance(product.options.get("padding"), str):
            return Declined("its padding is not a given number of zeros")
        if product.groups != 1 and not product.is_depthwise:
            return Declined("it has groups, and is not depthwise")
    elif product.kind is nn.ConvTranspose2d:
        side = product.weight.shape[2]
        tiles = product.weight.shape[2:] == product.pair("stride") == (side, side)
        is_padded = any(product.pair("padding") + product.pair("output_padding"))
        if not tiles or is_padded or product.groups != 1 or product.pair("dilation") != (1, 1):
            return Declined("it is transposed, and its windows do not simply tile the result")
    elif product.kind is not nn.Linear:
        return Declined("it has three dimensions")
    return None


def _layer(product: Product) -> nn.Module:
    layer = _new_layer(product)
    if product.learned:
        layer.store_finish()
    return layer


def _new_layer(product: Product) -> FusedLinear | FusedConv2d:
    weight, finish = product.weight.detach(), product.finish
    bias = weight.new_zeros(product.outputs) if product.bias is None else product.bias.detach()
    if product.kind is nn.Linear:
        return FusedLinear(weight, bias, finish)
    if product.kind is nn.ConvTranspose2d:
        # Its windows do not overlap, so it is a 1x1 convolution whose channels become pixels.
        filters = weight.movedim(1, -1).flatten(1).t()[..., None, None]
        return FusedConv2d(filters, bias.repeat(weight[0, 0].numel()), finish)
    return FusedConv2d(
        weight,
        bias,
        finish,
        stride=product.pair("stride"),
        padding=product.pair("padding"),
        dilation=product.pair("dilation"),
        is_depthwise=product.is_depthwise,
    )
