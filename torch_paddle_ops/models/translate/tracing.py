"""The stand-ins that a translation computes on. Each torch call on them joins a torch.fx graph.

A translation runs once, when the model is loaded. It may branch on attributes, and on an operand's
`ndim` and `dtype`, which the file declares or the model checks. It cannot branch on sizes or
values: that belongs in a function of runtime/, which it passes to `call`.
"""

import enum
import itertools
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, fx

from ..calls.facts import Held, held_by
from ..calls.patterns import proved_type
from ..calls.proof.kinds import TensorType
from ..calls.proof.propagate import presume_type
from ..calls.sequence import Calls
from ..graph import Shape, Value
from ..runtime import checks
from ..runtime.complex_numbers import complex_dtype_for

_LONGEST_NAME = 100

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class UnsupportedError(Exception):
    """What we lack, as the words that follow the operator's name and "with"."""


class Doubt(enum.Flag):
    """What a value's declaration may have wrong. doubts.py says how that comes about."""

    NONE = 0
    RANK = enum.auto()
    DTYPE = enum.auto()
    COUNT = enum.auto()  # the data decides how many rows it has, so there may be none


class InDoubtError(Exception):
    """A translation has asked for a rank or a dtype in doubt. It runs again, behind a check."""

    def __init__(self, operand: "Traced", doubt: Doubt) -> None:
        self.operand, self.doubt = operand, doubt


class Traced(fx.Proxy):
    """A tensor, or a Python number, that exists only when the model runs."""

    tracer: "Trace"

    def __init__(
        self, node: fx.Node, tracer: Any, declared: Value | None = None, doubts: Doubt = Doubt.NONE
    ) -> None:
        super().__init__(node, tracer)
        self.declared = declared
        self.doubts = doubts

    @property
    def ndim(self) -> Any:
        if self.declared is None:
            return self.__getattr__("ndim")
        if self.declared.shape is None:
            raise UnsupportedError("an operand of unknown rank")
        if Doubt.RANK in self.doubts:
            raise InDoubtError(self, Doubt.RANK)
        return len(self.declared.shape)

    @property
    def dtype(self) -> Any:
        if self.declared is None or self.declared.dtype is None:
            return self.__getattr__("dtype")
        if Doubt.DTYPE in self.doubts:
            raise InDoubtError(self, Doubt.DTYPE)
        return self.declared.dtype

    @property
    def shape(self) -> Any:
        """Declared sizes can be wrong in old files, so only a weight's are taken as fixed."""
        if self.declared is None or self.declared.shape is None:
            return self.__getattr__("shape")
        if held_by(self.node) and None not in self.declared.shape:
            return self.declared.shape
        return tuple(self.size(dim) for dim in range(self.ndim))


class Trace(fx.proxy.GraphAppendingTracer):
    """The torch calls of one model."""

    def __init__(self) -> None:
        self.calls = Calls()
        super().__init__(self.calls)
        self.held: list[Held] = []
        self.is_exact = False  # whether a dtype means itself, and not the module's
        self._examples: dict[torch.dtype, fx.Node] = {}
        self.presumed: dict[fx.Node, Value] = {}
        self._with_likely_type: set[fx.Node] = set()

    def proxy(self, node: fx.Node) -> Traced:
        return Traced(node, self)

    def create_arg(self, value: Any) -> Any:
        if isinstance(value, torch.dtype) and value.is_floating_point and not self.is_exact:
            # So a cast to float32 follows the module through .double() or .bfloat16().
            return self.graph.call_function(getattr, (self.example_of(value), "dtype"))
        if isinstance(value, torch.dtype) and value.is_complex:
            return self.graph.call_function(complex_dtype_for, (self.example_of(value.to_real()),))
        return super().create_arg(value)

    def likely_type(self, node: fx.Node) -> TensorType:
        """Its sizes are proved, if each value so far has its presumed rank and dtype."""
        new = itertools.takewhile(
            lambda each: each not in self._with_likely_type, reversed(self.calls.nodes)
        )
        for each in reversed(list(new)):
            presume_type(each, self.presumed.get(each))
            self._with_likely_type.add(each)
        return proved_type(node)

    def hold(self, held: Held) -> fx.Node:
        self.held.append(held)
        return self.calls.add_held(held)

    def example_of(self, dtype: torch.dtype) -> fx.Node:
        """An empty buffer, which goes to the device and the dtype that the module is sent to."""
        if dtype not in self._examples:
            name = f"{str(dtype).removeprefix('torch.')}_example"
            empty = torch.empty(0, dtype=dtype, device="cpu")
            self._examples[dtype] = self.hold(Held(name, dtype, elements=empty, is_example=True))
        return self._examples[dtype]


active_trace: ContextVar[Trace] = ContextVar("active_trace")


def call(
    function: Callable[Parameters, Result], *args: Parameters.args, **kwargs: Parameters.kwargs
) -> Result:
    """Calls `function` when the model runs. It is one of torch's, of runtime/, or of ops/."""
    result: Any = active_trace.get().create_proxy("call_function", function, args, kwargs)
    return result


def create(factory: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
    """The same for a function such as torch.full, which is also given the module's device."""
    trace = active_trace.get()
    device = trace.graph.call_function(getattr, (trace.example_of(torch.float32), "device"))
    return call(factory, *args, **kwargs, device=trace.proxy(device))


def constant(elements: Tensor) -> Tensor:
    """A tensor that is no larger than its description in the graph. It becomes a buffer."""
    trace = active_trace.get()
    node = trace.hold(Held(f"constant_{len(trace.held)}", elements.dtype, elements=elements))
    traced: Any = Traced(node, trace, Value("constant", elements.dtype, tuple(elements.shape)))
    return traced


def is_training() -> bool:
    """The module's mode when it runs, to be passed to a call."""
    trace = active_trace.get()
    traced: Any = trace.proxy(trace.graph.create_node("get_attr", "training"))
    return traced


def is_constant(value: Any) -> bool:
    """Whether a Size or a Scalar is known while loading."""
    return not isinstance(value, fx.Proxy)


def is_stored(tensor: Any) -> bool:
    """Whether an operand is a weight or a constant, and so has a fixed shape."""
    return isinstance(tensor, fx.Proxy) and held_by(tensor.node) is not None


def declared_shape(tensor: Any) -> Shape | None:
    """An operand's shape as the file declares it. In an old file, a size can be wrong."""
    if not isinstance(tensor, Traced) or tensor.declared is None or is_in_doubt(tensor, Doubt.RANK):
        return None
    return tensor.declared.shape


def is_in_doubt(tensor: Any, doubt: Doubt) -> bool:
    """A translation that works either way can ask this, and so spare the model a check."""
    return isinstance(tensor, Traced) and doubt in tensor.doubts


def in_doubt(result: Any, doubt: Doubt) -> Tensor:
    """For a translation whose result may not be as the file declares."""
    doubted: Any = Traced(result.node, result.tracer, doubts=doubt)
    return doubted


def confirmed(tensor: Any, doubt: Doubt) -> Any:
    """The tensor, behind a check that it has its presumed rank or dtype when the model runs."""
    value = tensor.declared
    ndim = len(value.shape) if doubt is Doubt.RANK else None
    dtype = value.dtype if doubt is Doubt.DTYPE else None
    checked: Any = call(checks.as_presumed, tensor, value.name[:_LONGEST_NAME], ndim, dtype)
    tensor.tracer.presumed[checked.node] = value
    return Traced(checked.node, tensor.tracer, value, tensor.doubts & ~doubt)


def has_fixed_size(tensor: Any, axis: int) -> bool:
    """Whether it is the same in every call. The file's word for that is not enough."""
    if is_in_doubt(tensor, Doubt.RANK):
        return False
    shape = tensor.tracer.likely_type(tensor.node).shape
    return shape is not None and -len(shape) <= axis < len(shape) and shape[axis].fixed is not None


def mark_as_statistic(tensor: Any) -> None:
    """A stored tensor that training updates without a gradient is a buffer, and no Parameter."""
    if isinstance(tensor, fx.Proxy) and (held := held_by(tensor.node)):
        held.is_statistic = True
