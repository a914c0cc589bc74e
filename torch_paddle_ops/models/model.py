"""The module that load_model returns. Users' pickles name this file and its classes."""

import contextlib
import hashlib
import inspect
import linecache
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.compiler import is_dynamo_compiling

from .._core.extension import HAS_LIBRARY, native
from .._core.torch_private import keep_whole_in_fx
from . import runtime
from .graph import Shape, describe_dtype, describe_shape
from .origin import Origin
from .runtime._casts import without_loss
from .runtime._earlier_state import leave_format_3
from .runtime._prepared import RunSource, prepare
from .runtime._versions import STORED_FORMAT, UNMARKED_FORMAT, check_format

INPUT_PREFIX = "_input_"  # of the buffer that shows each input's present dtype


def is_input_example(name: str) -> bool:
    return name.startswith(INPUT_PREFIX) and name.removeprefix(INPUT_PREFIX).isdigit()


class Group(nn.Module):
    """Holds layers and tensors under the names that they had in Paddle.

    Its numbered children can be indexed, as in a list.
    """

    def _numbered_children(self) -> list[nn.Module]:
        numbers = sorted(int(name) for name, _ in self.named_children() if name.isdigit())
        return [getattr(self, str(number)) for number in numbers]

    def __getitem__(self, number: int | slice) -> Any:
        if isinstance(number, slice):
            return nn.ModuleList(self._numbered_children()[number])
        # A child without weights is not in the file, so the numbers may have gaps.
        if number < 0:
            return self._numbered_children()[number]
        if not hasattr(self, str(number)):
            raise IndexError(f"there is no child {number}; a layer without weights is not kept")
        return getattr(self, str(number))

    def __setitem__(self, number: int, child: nn.Module) -> None:
        replaced = self[number]
        setattr(self, next(k for k, v in self.named_children() if v is replaced), child)

    def __iter__(self) -> Iterator[nn.Module]:
        return iter(self._numbered_children())

    def __len__(self) -> int:
        return len(self._numbered_children())

    def __bool__(self) -> bool:
        return True

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> "Group":
        """torch has no hook for .half() and its kin."""
        return super()._apply(without_loss(self, fn), *args, **kwargs)


class NumberedGroup(nn.ModuleList):
    """Its parent calls certain members by their numbers, so no other would ever be called."""

    gaps: frozenset[int] = frozenset()  # where an Identity stands for a layer without weights

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return nn.ModuleList(list(self)[index])
        return super().__getitem__(index)

    def __setitem__(self, index: int, module: nn.Module) -> None:
        if range(len(self))[index] in self.gaps:
            self._refuse()
        super().__setitem__(index, module)

    def _refuse(self, *_: Any) -> Any:
        raise IndexError(
            "the model calls only the members that this list had in Paddle's file, by their "
            "numbers. To add a layer, replace a member by an nn.Sequential of the two; to drop "
            "one, replace it by nn.Identity()"
        )

    append = extend = insert = __delitem__ = _refuse  # type: ignore[assignment]


class Block(Group):
    """A part of a model that has a forward of its own."""

    # Not `code`, as the model has it, since that has always been free as the name of a child.
    forward_source: str

    @staticmethod
    def of_source(code: str, name: str) -> type["Block"]:
        """Blocks with the same code share a class, as they do in a model written by hand."""
        kind = _BLOCK_CLASSES.get((code, name))
        if kind is None:
            members = {"forward": _forward_in(code), "forward_source": code}
            kind = _BLOCK_CLASSES[code, name] = type(name, (Block,), members)
        return kind

    def __reduce__(self) -> tuple[Any, ...]:
        return new_block, (self.forward_source, type(self).__name__), self.__getstate__()


_BLOCK_CLASSES: weakref.WeakValueDictionary[tuple[str, str], type[Block]]
_BLOCK_CLASSES = weakref.WeakValueDictionary()


def new_block(code: str, name: str) -> Block:
    """An empty block, for pickle and deepcopy to fill."""
    return object.__new__(Block.of_source(code, name))


class Input(NamedTuple):
    name: str
    dtype: torch.dtype | None
    shape: Shape | None
    free_dims: tuple[int, ...] = ()  # whose size the graph declares, but does not depend on


class Model(Group):
    """An exported Paddle model. Call it with the graph's inputs, by position or by name.

    Attributes:
        input_names: The names of the inputs, in order.
        output_names: The same for the outputs.
        code: The Python source of ``forward``. A block has its own as ``forward_source``.
        frozen_norms: The names of the batch norms that ``train()`` leaves in eval mode.
    """

    code: str
    input_names: list[str]
    output_names: list[str]
    declared_inputs: list[Input]
    frozen_norms: list[str]
    origin: Origin

    @classmethod
    def of_source(cls, code: str) -> type["Model"]:
        """The subclass whose forward is defined by `code`."""
        return type(cls.__name__, (cls,), {"forward": _forward_in(code), "code": code})

    def __init__(self, inputs: Sequence[Input], output_names: Sequence[str]) -> None:
        super().__init__()
        self.declared_inputs = list(inputs)
        self.input_names = [each.name for each in inputs]
        self.output_names = list(output_names)
        self.frozen_norms = []
        # An empty tensor for each input, whose dtype follows the module's.
        for position, each in enumerate(inputs):
            example = torch.empty(0, dtype=each.dtype, device="cpu")
            self.register_buffer(f"{INPUT_PREFIX}{position}", example, persistent=False)

    def __reduce__(self) -> tuple[Any, ...]:
        return new_model, (self.code, Model, STORED_FORMAT), self.__getstate__()

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"frozen_norms": []} | state)  # which format 3 lacks

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        from .assemble.other_form import rename_from_other_form  # which imports this module

        if hasattr(self, "origin"):  # an optimised model has only one form
            rename_from_other_form(self.origin, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def train(self, mode: bool = True) -> "Model":
        super().train(mode)
        for name in self.frozen_norms:
            # Unlike named_modules, this sees through a wrapper for checkpointing or compiling.
            with contextlib.suppress(AttributeError):  # its block has been replaced
                self.get_submodule(name).eval()
        return self

    def checked_inputs(self, given: list[Any], named: dict[str, Any]) -> list[Tensor]:
        """`named` holds those that are passed by a name that is no Python identifier."""
        for name, value in named.items():
            if name not in self.input_names:
                raise TypeError(f"the model has no input {name!r}, only {self.input_names}")
            position = self.input_names.index(name)
            if given[position] is not None:
                raise TypeError(f"the model got its input {name!r} twice")
            given[position] = value
        return [
            _checked_input(
                self.declared_inputs[i], value, getattr(self, f"{INPUT_PREFIX}{i}").dtype
            )
            for i, value in enumerate(given)
        ]


class Optimized(Model):
    """What optimize_for_inference returns.

    Attributes:
        folded: The names of the layers of the original that have been changed or merged.
    """

    folded: list[str]
    run_sources: list[RunSource]
    _prepared: dict[int, Any]  # by the index of its source, once a run has been called

    def __init__(self, inputs: Sequence[Input], output_names: Sequence[str]) -> None:
        super().__init__(inputs, output_names)
        self._prepared = {}

    def __reduce__(self) -> tuple[Any, ...]:
        state = self.__getstate__() | {"_prepared": {}}
        return new_model, (self.code, Optimized, STORED_FORMAT), state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__({"_prepared": {}} | state)  # which formats before 5 lack

    def call_prepared(self, index: int, *inputs: Any) -> list[Any] | None:
        """The results of a run of calls, or None if the ordinary calls must be made instead."""
        if is_dynamo_compiling() or not HAS_LIBRARY:
            return None
        run = self._prepared.get(index)
        results = NotImplemented if run is None else run.call(inputs)
        if results is NotImplemented and native.runs_are_possible(inputs):
            self._prepared[index] = run = prepare(self, self.run_sources[index])
            results = run.call(inputs)
        return None if results is NotImplemented else results

    def _apply(self, fn: Callable[[Tensor], Tensor], *args: Any, **kwargs: Any) -> Group:
        self._prepared.clear()  # which would keep the old weights alive
        return super()._apply(fn, *args, **kwargs)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any) -> None:
        leave_format_3(self, state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *args)

    def train(self, mode: bool = True) -> "Optimized":
        if mode:
            raise RuntimeError(
                "optimize_for_inference has folded this model's layers, so it cannot train; "
                "train the model that it was made from"
            )
        super().train(False)
        return self


def new_model(code: str, kind: type[Model] = Model, version: int = UNMARKED_FORMAT) -> Model:
    """An empty model, for pickle and deepcopy to fill."""
    check_format(version)
    return object.__new__(kind.of_source(code))


def _forward_in(code: str) -> Callable[..., Any]:
    file_name = f"<paddle model {hashlib.sha256(code.encode()).hexdigest()[:12]}>"
    linecache.cache[file_name] = (len(code), None, code.splitlines(keepends=True), file_name)
    definitions: dict[str, Any] = {}  # given a __name__, Dynamo would look in that module
    exec(compile(code, file_name, "exec"), definitions)
    _keep_runtime_whole_in_fx()
    return definitions["forward"]


def _keep_runtime_whole_in_fx() -> None:
    """Its functions branch on sizes, which torch.fx.symbolic_trace cannot follow."""
    for subject, names in runtime.STORED_NAMES.items():
        module = getattr(runtime, subject, None)  # which is there once some code has imported it
        for name in names if module else ():
            if inspect.isfunction(getattr(module, name)):
                keep_whole_in_fx(vars(module), name)


def _checked_input(declared: Input, value: Any, dtype: torch.dtype) -> Tensor:
    if not isinstance(value, Tensor):
        if isinstance(value, fx.Proxy):
            return value  # type: ignore[return-value]
        got = "nothing" if value is None else f"{type(value).__name__}; use torch.as_tensor"
        raise TypeError(f"{_requirement(declared, dtype)}, but got {got}")
    if declared.shape is not None and not _has_shape(value, _required_shape(declared)):
        raise ValueError(f"{_requirement(declared, dtype)}, but has shape {tuple(value.shape)}")
    if declared.dtype is None or value.dtype == dtype:
        return value
    if _kind_of(value.dtype) != _kind_of(dtype):
        raise TypeError(f"{_requirement(declared, dtype)}, but is {describe_dtype(value.dtype)}")
    return value.to(dtype)


def _requirement(declared: Input, dtype: torch.dtype) -> str:
    return (
        f"the input {declared.name!r} should be a tensor of {describe_dtype(dtype)} with shape "
        f"{describe_shape(declared.shape and _required_shape(declared))}"
    )


def _required_shape(declared: Input) -> Shape:
    shape = declared.shape or ()
    if not declared.free_dims:
        return shape
    return tuple(None if dim in declared.free_dims else size for dim, size in enumerate(shape))


def _has_shape(tensor: Tensor, shape: Shape) -> bool:
    if tensor.dim() != len(shape):
        return False
    return all(size is None or size == tensor.shape[dim] for dim, size in enumerate(shape))


def _kind_of(dtype: torch.dtype) -> tuple[bool, bool, bool]:
    return dtype.is_floating_point, dtype.is_complex, dtype == torch.bool
