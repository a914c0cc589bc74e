"""Lets tensor subclasses, torch function modes and torch.fx intercept a public function."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch.overrides import handle_torch_function, has_torch_function

Function = TypeVar("Function", bound=Callable[..., Any])


def overridable(function: Function) -> Function:
    """Hands a call to ``__torch_function__`` if an argument has one, as torch's functions do."""

    def public_function(*args: Any, **kwargs: Any) -> Any:
        arguments = (*args, *kwargs.values()) if kwargs else args
        if has_torch_function(arguments):
            return handle_torch_function(public_function, arguments, *args, **kwargs)
        return function(*args, **kwargs)

    # Dynamo keeps its graphs, and its limit on recompiling, with a code object. Each operator gets
    # its own, or compiling one would count against all the others.
    public_function.__code__ = public_function.__code__.replace(co_name=function.__name__)
    return cast(Function, functools.update_wrapper(public_function, function))
