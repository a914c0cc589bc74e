"""Lets tensor subclasses, torch function modes and torch.fx intercept a public function."""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast, get_args

from torch import Tensor
from torch.overrides import handle_torch_function, has_torch_function  # noqa: F401 (in _WRAPPER)

Function = TypeVar("Function", bound=Callable[..., Any])

# The wrapper is compiled with each function's own parameters, as a dataclass's __init__ is. One
# that took *args and **kwargs would add up to 1 us to every call. Its code would also be the same
# for all operators, and Dynamo limits the number of graphs that it compiles for each code object.
_WRAPPER = """
def wrap(function):
    def {name}({parameters}):
        if has_torch_function(({tensors},)):
            return handle_torch_function({name}, ({tensors},), {arguments})
        return function({arguments})
    return {name}
"""


def overridable(function: Function) -> Function:
    """Hands a call to ``__torch_function__`` if a tensor has one, as torch's functions do.

    The tensors are the parameters whose annotation includes ``Tensor``.
    """
    parameters = inspect.signature(function).parameters.values()
    positional = [each.name for each in parameters if each.kind != each.KEYWORD_ONLY]
    keyword_only = [each.name for each in parameters if each.kind == each.KEYWORD_ONLY]
    tensors = [each.name for each in parameters if _includes_tensor(each.annotation)]
    source = _WRAPPER.format(
        name=function.__name__,
        parameters=", ".join([*positional, "*", *keyword_only] if keyword_only else positional),
        tensors=", ".join(tensors),
        arguments=", ".join([*positional, *(f"{name}={name}" for name in keyword_only)]),
    )
    definitions: dict[str, Any] = {}
    exec(compile(source, f"<overridable {function.__name__}>", "exec"), globals(), definitions)
    wrapper = definitions["wrap"](function)
    wrapper.__defaults__ = function.__defaults__
    wrapper.__kwdefaults__ = function.__kwdefaults__
    return cast(Function, functools.update_wrapper(wrapper, function))


def _includes_tensor(annotation: Any) -> bool:
    return annotation is Tensor or Tensor in get_args(annotation)
