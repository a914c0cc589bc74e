"""Writes a torch call as an instruction of csrc/prepared, whose rules list their arguments.

Each function here has the signature of the calls that it takes, and gives None for one that has no
instruction. The planner checks all that depends on a shape.
"""

import inspect
import math
import operator
from collections.abc import Callable
from enum import Enum, auto
from typing import Any, NamedTuple, cast

import torch
import torch.nn.functional as F
from torch import fx, nn

from ....ops._support.fused_layers import ACTIVATIONS
from ...calls.facts import Layer, facts, layer_of
from ...calls.patterns import plain_layer, rank_of
from ...runtime import attention, fused, interpolation, normalization, padding, pooling, recurrent
from ..product import as_finish


class Kind(Enum):
    TENSOR = auto()  # of floats
    INDICES = auto()  # a tensor of int64
    SIZE = auto()
    TENSORS = auto()
    SIZES = auto()


class Instruction(NamedTuple):
    name: str
    arguments: list[Any]  # in which a node stands for its value
    gives: Kind = Kind.TENSOR
    layer: Layer | None = None  # whose tensors and options are read when the run is first called


_Writer = Callable[..., Instruction | None]
_WRITERS: dict[Any, _Writer] = {}
# In the order of their numbers in csrc.
ADD, SUBTRACT, MULTIPLY, DIVIDE = range(1, 5)
_ARITHMETIC = {
    operator.add: ADD,
    operator.sub: SUBTRACT,
    operator.mul: MULTIPLY,
    operator.truediv: DIVIDE,
}
_ARITHMETIC_IN_PLACE = {"add_": ADD, "mul_": MULTIPLY}
_SIZE_ARITHMETIC = [operator.add, operator.sub, operator.mul, operator.floordiv]
_REDUCTIONS = ["sum", "mean", "amax", "argmax"]
_PADS = ["constant", "reflect", "replicate"]
_RESIZES = [("nearest", "origin"), ("bilinear", "edges"), ("bilinear", "corners")]


def instruction_for(node: fx.Node, kind_of: Callable[[Any], Kind | None]) -> Instruction | None:
    """`kind_of` gives None for an operand that a run cannot take."""
    kinds = [kind_of(each) for each in node.args]
    if node.target in (*_ARITHMETIC, *_ARITHMETIC_IN_PLACE, *_SIZE_ARITHMETIC):
        return _arithmetic(node, kinds)
    if node.target is operator.getitem:
        return _index(node, kinds[0], kind_of)
    if node.op == "call_module":
        found = _layer(node)
    elif (finish := as_finish(node) or _OTHER_FINISHES.get(node.target)) is not None:
        found = Instruction(
            "activate", [node.args[0], ACTIVATIONS[finish.activation], *finish[1:3]]
        )
    else:
        found = _written(node)
    if found is None:
        return None
    operands: list[fx.Node] = []
    fx.map_arg(found.arguments, operands.append)
    # The first operand holds the data, unless all are sizes.
    wanted = {"same_padding": [Kind.SIZE], "contiguous": [Kind.TENSOR, Kind.INDICES]}
    if not operands or kind_of(operands[0]) not in wanted.get(found.name, [Kind.TENSOR]):
        return None
    if not all(kind_of(each) in (Kind.TENSOR, Kind.SIZE) for each in operands[1:]):
        return None
    return found._replace(gives=Kind.INDICES) if kinds[0] is Kind.INDICES else found


_OTHER_FINISHES: dict[Any, fused.Finish] = {torch.tanh: fused.Finish("tanh")}


def _written(node: fx.Node) -> Instruction | None:
    writer = _WRITERS.get(node.target)
    if writer is None:
        return None
    try:
        inspect.signature(writer).bind(*node.args, **node.kwargs)
    except TypeError:  # it has an option that the instruction lacks
        return None
    return writer(*node.args, **node.kwargs)


def _layer(node: fx.Node) -> Instruction | None:
    layer = plain_layer(node, fused.FusedConv2d, fused.FusedLinear, nn.LayerNorm, nn.InstanceNorm2d)
    if layer is None or facts(node).through:
        return None
    if isinstance(layer, nn.LayerNorm) and (layer.bias is None or len(layer.normalized_shape) != 1):
        return None
    if isinstance(layer, nn.InstanceNorm2d) and (layer.bias is None or layer.track_running_stats):
        return None
    return Instruction("layer", list(node.args), layer=layer_of(node))


def _arithmetic(node: fx.Node, kinds: list[Kind | None]) -> Instruction | None:
    nodes_kinds = {
        kind for each, kind in zip(node.args, kinds, strict=True) if isinstance(each, fx.Node)
    }
    numbers = {type(each) for each in node.args if not isinstance(each, fx.Node)}
    if nodes_kinds == {Kind.SIZE} and numbers <= {int} and node.target in _SIZE_ARITHMETIC:
        code = _SIZE_ARITHMETIC.index(node.target)
        return Instruction("size_arithmetic", [code, *node.args], Kind.SIZE)
    codes: dict[Any, int] = _ARITHMETIC | _ARITHMETIC_IN_PLACE
    if nodes_kinds == {Kind.TENSOR} and numbers <= {int, float} and node.target in codes:
        return Instruction("arithmetic", [codes[node.target], *node.args])
    return None


def _index(
    node: fx.Node, kind: Kind | None, kind_of: Callable[[Any], Kind | None]
) -> Instruction | None:
    source, given = cast(tuple[Any, Any], node.args)
    if kind in (Kind.TENSORS, Kind.SIZES) and type(given) is int:
        return Instruction(
            "index", [source, [given]], Kind.SIZE if kind is Kind.SIZES else Kind.TENSOR
        )
    indices: list[Any] = []
    numbers: list[Any] = []
    for each in given if isinstance(given, tuple) else [given]:
        is_range = isinstance(each, slice) and each.step in (None, 1)
        indices.append([each.start, each.stop] if is_range else each)
        numbers += [bound for bound in indices[-1] if bound is not None] if is_range else [each]
    are_sizes = all(type(each) is int or kind_of(each) is Kind.SIZE for each in numbers)
    return Instruction("index", [source, indices]) if kind is Kind.TENSOR and are_sizes else None


def _writes(*targets: Any) -> Callable[[_Writer], _Writer]:
    def register(writer: _Writer) -> _Writer:
        _WRITERS.update(dict.fromkeys(targets, writer))
        return writer

    return register


def _is_list(value: Any, length: int | None = None) -> bool:
    return isinstance(value, list | tuple) and length in (None, len(value))


def _with_arguments_as_they_are(
    target: Any, name: str, count: int, gives: Kind = Kind.TENSOR
) -> None:
    def write(*arguments: Any) -> Instruction | None:
        return Instruction(name, list(arguments), gives) if len(arguments) == count else None

    _WRITERS[target] = write


_with_arguments_as_they_are("size", "size", 2, Kind.SIZE)
_with_arguments_as_they_are(padding.same_padding, "same_padding", 3, Kind.SIZES)
_with_arguments_as_they_are("reshape", "reshape", 2)
_with_arguments_as_they_are("permute", "permute", 2)
_with_arguments_as_they_are("expand", "expand", 2)
_with_arguments_as_they_are("unsqueeze", "unsqueeze", 2)
_with_arguments_as_they_are("chunk", "chunk", 3, Kind.TENSORS)
_with_arguments_as_they_are("contiguous", "contiguous", 1)
_with_arguments_as_they_are("detach", "same", 1)
_with_arguments_as_they_are(recurrent.with_fixed_steps, "same", 1)
_with_arguments_as_they_are(fused.channels_to_pixels, "channels_to_pixels", 2)
_with_arguments_as_they_are(fused.with_channels_last, "channels_last", 1)
_with_arguments_as_they_are(torch.softmax, "softmax", 2)


@_writes("to")
def _to(x: Any, dtype: Any) -> Instruction | None:
    """A cast to the module's dtype changes nothing in a run, which is all in float32."""
    is_modules = isinstance(dtype, fx.Node) and dtype.target is getattr
    held = facts(dtype.args[0]).held if is_modules else None
    return Instruction("same", [x]) if held and held.dtype == torch.float32 else None


@_writes(torch.square)
def _square(x: Any) -> Instruction:
    return Instruction("arithmetic", [MULTIPLY, x, x])


@_writes("flatten")
def _flatten(x: Any, start_dim: Any = 0, end_dim: Any = -1) -> Instruction:
    return Instruction("flatten", [x, start_dim, end_dim])


@_writes("squeeze")
def _squeeze(x: Any, dim: Any) -> Instruction | None:
    return Instruction("squeeze", [x, dim]) if isinstance(dim, int) else None


@_writes("split")
def _split(x: Any, sizes: Any, dim: Any = 0) -> Instruction | None:
    return Instruction("split", [x, sizes, dim], Kind.TENSORS) if _is_list(sizes) else None


@_writes(torch.cat)
def _cat(tensors: Any, dim: Any = 0) -> Instruction | None:
    return Instruction("join", [tensors, dim]) if _is_list(tensors) else None


@_writes(F.pad)
def _pad(x: Any, amounts: Any, mode: str = "constant", value: Any = None) -> Instruction | None:
    if not _is_list(amounts) or mode not in _PADS or isinstance(value, fx.Node):
        return None
    crops = any(isinstance(each, int) and each < 0 for each in amounts)
    return None if crops else Instruction("pad", [x, amounts, _PADS.index(mode), value or 0.0])


@_writes(normalization.doubled_if_single)
def _doubled_if_single(x: Any, is_alone: bool) -> Instruction | None:
    return _undoubled(x, x)


@_writes(normalization.undoubled)
def _undoubled(y: Any, x: Any) -> Instruction | None:
    return Instruction("if_many_pixels", [y, x]) if rank_of(x) == 4 else None


@_writes(attention.attend)
def _attend(query: Any, key: Any, value: Any, mask: Any, scale: Any) -> Instruction | None:
    # A mask may also have more rows or heads than the scores, which is rare.
    is_usual = isinstance(scale, float) and rank_of(query) in (4, None)
    return Instruction("attend", [query, key, value, mask, scale]) if is_usual else None


def _register_reduction(name: str) -> None:
    @_writes(name)
    def write(x: Any, dim: Any, keepdim: bool = False) -> Instruction | None:
        dims = list(dim) if _is_list(dim) else [dim]
        is_pool = dims == [2, 3] and rank_of(x) == 4 and name in ("mean", "amax")
        if not (is_pool or (len(dims) == 1 and type(dims[0]) is int)):
            return None
        gives = Kind.INDICES if name == "argmax" else Kind.TENSOR
        return Instruction("reduce", [x, _REDUCTIONS.index(name), dims, keepdim], gives)


for _name in _REDUCTIONS:
    _register_reduction(_name)


def _pool(x: Any, takes_maximum: bool, window: list[Any], *flags: bool) -> Instruction | None:
    if not all(_is_list(each, 2) for each in window):
        return None
    return Instruction("pool", [x, takes_maximum, *window, *flags])


@_writes(F.max_pool2d)
def _max_pool2d(
    x: Any, taps: Any, stride: Any, padding: Any = (0, 0), *, ceil_mode: bool = False
) -> Instruction | None:
    return _pool(x, True, [taps, stride, padding, padding], ceil_mode, False, False)


@_writes(F.avg_pool2d)
def _avg_pool2d(
    x: Any,
    taps: Any,
    stride: Any,
    padding: Any = (0, 0),
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Instruction | None:
    return _pool(x, False, [taps, stride, padding, padding], ceil_mode, count_include_pad, False)


@_writes(pooling.max_pool)
def _paddles_max_pool(
    x: Any, taps: Any, stride: Any, before: Any, after: Any, ceil_mode: bool
) -> Instruction | None:
    return _pool(x, True, [taps, stride, before, after], ceil_mode, False, True)


@_writes(pooling.avg_pool)
def _paddles_avg_pool(
    x: Any,
    taps: Any,
    stride: Any,
    before: Any,
    after: Any,
    ceil_mode: bool,
    count_include_pad: bool,
) -> Instruction | None:
    return _pool(x, False, [taps, stride, before, after], ceil_mode, count_include_pad, True)


@_writes(pooling.adaptive_avg_pool)
def _adaptive_avg_pool(x: Any, size: Any) -> Instruction | None:
    return Instruction("adaptive_avg_pool", [x, size]) if _is_list(size, 2) else None


@_writes(interpolation.interpolate)
def _paddles_interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    *,
    mode: str,
    alignment: str,
    precise_rows: bool = False,  # which makes no difference to floats
) -> Instruction | None:
    if (mode, alignment) not in _RESIZES:
        return None
    method = _RESIZES.index((mode, alignment))
    if scale_factor is None and _is_list(size, 2):
        return Instruction("resize", [x, method, size, None])
    if size is None and _is_list(scale_factor, 2) and all(map(_is_whole, scale_factor)):
        return Instruction("resize", [x, method, None, list(map(int, scale_factor))])
    return None


def _is_whole(number: Any) -> bool:
    return isinstance(number, int | float) and math.isfinite(number) and number == int(number)


@_writes(F.interpolate)
def _interpolate(
    x: Any,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
) -> Instruction | None:
    alignment = "origin" if mode == "nearest" else "corners" if align_corners else "edges"
    return _paddles_interpolate(x, size, scale_factor, mode=mode, alignment=alignment)
