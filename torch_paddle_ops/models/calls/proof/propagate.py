"""Applies the rules to each call in turn."""

import operator
from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import fx, nn

from ...graph import Shape, Value
from ...runtime import checks, normalization, numbers
from .. import markers
from ..facts import Held, facts, input_of, layer_of
from ..patterns import is_call, plain_layer
from ..sequence import Calls
from . import layer_shapes, sizes, targets
from .dtypes import dtype_of_call, dtype_of_layer
from .kinds import SOME_FLOAT, UNPROVED, Proved, TensorType, UnprovedError
from .shapes import SHAPE_RULES, fixed
from .sizes import Axis, Size

_ON_SIZES: dict[Any, Callable[[Size, Size], Size]] = {
    **{each: each for each in (operator.add, operator.sub, operator.mul, operator.floordiv)},
    torch.sym_max: sizes.larger,
    torch.sym_min: sizes.smaller,
}
# A rule need not check its arguments: with ones that do not fit, the call itself never returns.
_WITHOUT_PROOF = (
    UnprovedError,
    LookupError,
    TypeError,
    ValueError,
    AttributeError,
    ArithmeticError,
)
# After so many tries, nothing is assumed of any loop variable.
_MAX_TRIES = 4

# One piece of what is proved. A number is an axis, and "value" is that of a Python integer.
_Part = Literal["kind", "value", "dtype", "rank"] | int


def prove_types(calls: Calls) -> None:
    """Fills in `proved` in the facts of each call.

    A loop variable is first assumed to keep the type that it starts with. Where the body does not
    bear that out, the assumption is weakened, and all is proved again.
    """
    variables = [node for node in calls.nodes if is_call(node, markers.loop_variable)]
    changing: dict[fx.Node, set[_Part]] = {variable: set() for variable in variables}
    for _ in range(_MAX_TRIES):
        if _prove_assuming(calls, changing):
            return
    _prove_assuming(calls, {variable: {"kind"} for variable in variables})


def _prove_assuming(calls: Calls, changing: dict[fx.Node, set[_Part]]) -> bool:
    """False if more of a loop variable changes than `changing` says. That is then added to it."""
    for node in calls.nodes:
        prove_type(node)
        if node in changing:
            facts(node).proved = _without(facts(node).proved, changing[node])
    holds = True
    for variable, parts in changing.items():
        found = _differences(facts(variable).proved, _proved_of(markers.next_value(variable)))
        holds = holds and found <= parts
        parts |= found
    return holds


def prove_type(node: fx.Node) -> None:
    """The same for one call, whose operands have had their turn."""
    try:
        facts(node).proved = _result_of(node)
    except _WITHOUT_PROOF:
        facts(node).proved = UNPROVED


def presume_type(node: fx.Node, presumed: Value | None) -> None:
    """For a translation that is under way. Where a rule has no answer, `presumed` is taken as true.

    Its sizes are not, and a later prove_types forgets all of this.
    """
    facts(node).proved = UNPROVED
    if node.target not in markers.ALL:
        prove_type(node)
    found = facts(node).proved
    if presumed is None or presumed.is_array or not isinstance(found, TensorType):
        return
    shape = found.shape
    if shape is None and presumed.shape is not None:
        shape = tuple(Size.unknown().of_a_tensor() for _ in presumed.shape)
    facts(node).proved = TensorType(found.dtype or presumed.dtype, shape)


def _proved(arguments: Any) -> Any:
    """With what is proved in place of each node."""

    def proved(argument: Any) -> Any:
        if isinstance(argument, fx.Node):
            return facts(argument).proved
        # A floating dtype that is spelled out does not follow the module, as a proved one does.
        is_exact = isinstance(argument, torch.dtype) and argument.is_floating_point
        return UNPROVED if is_exact else argument

    return fx.node.map_aggregate(arguments, proved)


def _result_of(node: fx.Node) -> Proved:
    if node.op == "placeholder":
        value = input_of(node)
        free = facts(node).free_dims
        shape = value.shape and tuple(None if d in free else n for d, n in enumerate(value.shape))
        return TensorType(value.dtype, _sizes_of(value, shape))
    if held := facts(node).held:
        return _type_of_held(held)
    args, kwargs = _proved(node.args), _proved(node.kwargs)
    if node.op == "call_module":
        return _result_of_layer(node, args[0])

    target = node.target
    if target is markers.loop_variable:
        return _proved_of(node.args[0])
    if target is markers.after_loop:
        # What changes gets new symbols, since no step need have seen the last sizes.
        variable: Any = node.args[1]
        return _either(variable.args[0], variable)
    if target is markers.after_branch:
        return _either(*node.args[1:])
    if target is checks.as_presumed:
        return args[0]
    if target is normalization.undoubled:
        return args[1]
    if target is numbers.saturated:
        return SOME_FLOAT
    if target == "size" and len(args) == 2:
        return args[0].sizes()[fixed(args[1])]
    if target == "numel":
        return sizes.product(args[0].sizes())
    if target is getattr and args[1] == "dtype":
        return args[0].dtype or UNPROVED
    if target is operator.getitem and isinstance(args[0], tuple):
        return args[0][args[1]] if args[1] >= 0 else UNPROVED  # it may lack the last ones
    if target in _ON_SIZES and all(isinstance(each, int | Size) for each in args):
        return _ON_SIZES[target](*map(Size.of, args))
    dtype = dtype_of_call(target, args, kwargs)
    gives_several = target in targets.GIVING_SEVERAL
    return _tensors(dtype, lambda: SHAPE_RULES[target](*args, **kwargs), gives_several)


def _result_of_layer(node: fx.Node, x: TensorType) -> Proved:
    if plain_layer(node, *layer_shapes.KINDS) is None:
        return UNPROVED
    layer = layer_of(node)
    weight = layer.tensors.get("weight")
    dtype = dtype_of_layer(layer.module, weight.dtype if weight else None, x)
    gives_several = isinstance(layer.module, nn.RNNBase)
    return _tensors(dtype, lambda: layer_shapes.shape_of_layer(layer, x), gives_several)


def _tensors(
    dtype: torch.dtype | None, shape_rule: Callable[[], Any], gives_several: bool
) -> Proved:
    try:
        found = shape_rule()
    except _WITHOUT_PROOF:
        return (TensorType(dtype),) if gives_several else TensorType(dtype)
    if gives_several:
        return tuple(_tensor_type(dtype, each) for each in found)
    return _tensor_type(dtype, found)


def _tensor_type(dtype: torch.dtype | None, shape: list[Size]) -> TensorType:
    return TensorType(dtype, tuple(size.of_a_tensor() for size in shape))


def _type_of_held(held: Held) -> TensorType:
    if held.stored is None:
        assert held.elements is not None
        return TensorType(held.dtype, tuple(map(Size.of, held.elements.shape)))
    shape = held.stored.shape if held.elements is None else tuple(held.elements.shape)
    return TensorType(held.dtype, _sizes_of(held.stored, shape))


def _sizes_of(value: Value, shape: Shape | None) -> tuple[Size, ...] | None:
    if shape is None or value.is_array:
        return None
    return tuple(Size.along(Axis(value, dim), size) for dim, size in enumerate(shape))


def _proved_of(argument: Any) -> Proved:
    if isinstance(argument, fx.Node):
        return facts(argument).proved
    return Size.of(argument) if type(argument) is int else UNPROVED


def _either(first: Any, second: Any) -> Proved:
    """What holds for a value that may be either of two arguments."""
    one, other = _proved_of(first), _proved_of(second)
    common = _without(one, _differences(one, other))
    if isinstance(common, Size) and isinstance(other, Size):
        return common.tied_to(other)
    if isinstance(common, TensorType) and common.shape and isinstance(other, TensorType):
        return TensorType(common.dtype, tuple(map(Size.tied_to, common.shape, other.sizes())))
    return common


def _differences(first: Proved, second: Proved) -> set[_Part]:
    """What is proved of the first, and not of the second."""
    if isinstance(first, Size) and isinstance(second, Size):
        return set() if first == second else {"value"}
    if not (isinstance(first, TensorType) and isinstance(second, TensorType)):
        return set() if first == UNPROVED else {"kind"}
    parts: set[_Part] = set() if first.dtype in (None, second.dtype) else {"dtype"}
    if first.shape is None:
        return parts
    if second.shape is None or len(first.shape) != len(second.shape):
        return parts | {"rank"}
    return parts | {dim for dim, size in enumerate(first.shape) if size != second.shape[dim]}


def _without(proved: Proved, parts: set[_Part]) -> Proved:
    if "kind" in parts:
        return UNPROVED
    if not isinstance(proved, TensorType):
        return Size.unknown() if parts else proved
    dtype = None if "dtype" in parts else proved.dtype
    if proved.shape is None or "rank" in parts:
        return TensorType(dtype)
    shape = [Size.unknown() if dim in parts else size for dim, size in enumerate(proved.shape)]
    return _tensor_type(dtype, shape)
