"""The operators that users' exported programs hold, and whose schemas are therefore frozen.

The size of their result depends on the data, so their references are large graphs with loops.
torch.export takes those. Every other tracer gets one registered operator, which exists with or
without the library.
"""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from typing import Any

import torch
from torch.compiler import is_dynamo_compiling

from .extension import HAS_LIBRARY, native
from .kernel import Kernel
from .route import Route
from .torch_private import float_argument_positions, is_exporting, runs_while_compiling

_exports_kernels = ContextVar("exports_kernels", default=False)
# A registration lasts as long as its Library object.
_library = torch.library.Library("torch_paddle_ops", "FRAGMENT")


@contextlib.contextmanager
def export_kernels() -> Iterator[None]:
    """Within it, ``torch.export`` keeps NMS and Viterbi decoding as this package's operators.

    The program then runs the kernels, which are faster than the plain torch that is otherwise
    exported. It needs ``import torch_paddle_ops`` before it is loaded, and cannot go on to ONNX.

    Example:
        >>> decoder = nn.ViterbiDecoder(torch.eye(3))
        >>> with export_kernels():
        ...     program = torch.export.export(decoder, (torch.ones(1, 2, 3), torch.tensor([2])))
        >>> "torch_paddle_ops.viterbi_decode" in program.graph_module.code
        True
    """
    token = _exports_kernels.set(True)
    try:
        yield
    finally:
        _exports_kernels.reset(token)


@runs_while_compiling
def _is_exporting_kernels() -> bool:
    return _exports_kernels.get()


class FrozenRoute(Route):
    """The route of such an operator. None has a gradient.

    Args:
        schema: The same as in csrc/ops. It defines the operator when the library is not in use.
        fake: As for a Kernel.
    """

    def __init__(
        self,
        schema: str,
        fake: Callable[..., Any],
        reference: Callable[..., Any],
        *,
        check_values: Callable[..., None] | None = None,
    ) -> None:
        self.schema = schema
        name = schema.partition("(")[0]
        if not HAS_LIBRARY:
            _define(name, schema)
        super().__init__(Kernel(name, fake), None, reference, check_values=check_values)
        # This key serves every device that has no kernel of its own.
        _library.impl(name, self.call_without_kernel, "CompositeExplicitAutograd")
        operator = getattr(torch.ops.torch_paddle_ops, name).default
        if float_argument_positions(operator):
            _library.impl(
                f"{name}.tensor_options", _with_floats(operator), "CompositeExplicitAutograd"
            )

    def __call__(self, *args: Any) -> Any:
        if not is_dynamo_compiling():
            route = native.route(*args)
            if route == native.KERNEL:
                return self.eager_kernel(*args)
            if route == native.NO_KERNEL:
                return self.call_without_kernel(*args)
        if is_exporting() and not _is_exporting_kernels():
            return self.reference(*args)
        return self.kernel(*args)


def _define(name: str, schema: str) -> None:
    """Defines the two overloads that csrc/ops/common/define.cpp would."""
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    arguments = schema.removeprefix(name)
    if "float " in arguments:
        _library.define(
            f"{name}.tensor_options{arguments.replace('float ', 'Tensor ')}",
            tags=[torch.Tag.pt2_compliant_tag, torch.Tag.cudagraph_unsafe],
        )


def _with_floats(operator: Any) -> Callable[..., Any]:
    """The overload of `operator` that takes its floats as 0-d tensors."""
    positions = float_argument_positions(operator)

    def call(*args: Any) -> Any:
        return operator(*(arg.item() if i in positions else arg for i, arg in enumerate(args)))

    return call
