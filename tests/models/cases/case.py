"""How a case is written. It imports neither Paddle nor torch, since each side reads the table."""

import importlib
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# Paddle 3.3.1 writes the first, and Paddle 2.6.2 the second. Much of Paddle 3 cannot write both.
JSON, PDMODEL = "json", "pdmodel"


class _WhenUsed:
    def __init__(self, module):
        self._module = module

    def __getattr__(self, name):
        return getattr(importlib.import_module(self._module), name)


paddle, F = _WhenUsed("paddle"), _WhenUsed("paddle.nn.functional")


@dataclass
class Input:
    shape: tuple[int, ...]  # a negative size is left open in the graph
    make: Callable  # from a NumPy generator and the shape to the array


def floats(*shape, low=-2.0, high=2.0, dtype="float32"):
    return Input(shape, lambda random, size: np.asarray(random.uniform(low, high, size), dtype))


def ints(*shape, low=-5, high=5, dtype="int64"):
    """`high` is left out."""
    return Input(shape, lambda random, size: np.asarray(random.integers(low, high, size), dtype))


def bools(*shape):
    return Input(shape, lambda random, size: np.asarray(random.random(size) < 0.5))


def given(values, dtype="float32"):
    array = np.array(values, dtype)
    return Input(array.shape, lambda random, size: array)


@dataclass
class Case:
    name: str
    id: str
    build: Callable
    inputs: tuple[Input, ...]
    only: str | None = None  # one of the formats
    gradients: bool = True  # False where Paddle has none, or has a wrong one
    tolerance: float = 1e-5  # relative to the largest magnitude of each output
    refused: str | None = None  # a pattern in the error that load_model must give
    layers: tuple[str, ...] = ()  # kinds of torch layer that the module must have
    edit: Callable | None = None  # changes the exported folder into what only a GPU build writes
    more_runs: tuple[tuple[Input, ...], ...] = ()  # other inputs, for the same open sizes
    reference: Callable | None = None  # what Paddle runs instead, if it cannot run `build`


TABLE: list[Case] = []
_counts: Counter[str] = Counter()


def case(name, build, *inputs, **options):
    """`build` takes the inputs as static Paddle tensors, and returns one or a list of them.

    `make test` runs the first case of each name in each format.
    """
    TABLE.append(Case(name, f"{name}-{_counts[name]}", build, inputs, **options))
    _counts[name] += 1


def weight(*shape, low=-1.0, high=1.0, dtype="float32"):
    """A stored tensor, for use in `build`."""
    return stored(np.random.uniform(low, high, shape), dtype)


def stored(values, dtype="float32"):
    """The same, with given values."""
    array = np.array(values, dtype)
    name = paddle.utils.unique_name.generate("given") + ".w_0"
    attributes = paddle.ParamAttr(name, initializer=paddle.nn.initializer.Assign(array))
    return paddle.create_parameter(list(array.shape), dtype, attr=attributes)


def old_operator(type, inputs, outputs=("Out",), dtype="float32", **attributes):
    """Appends an operator to a ProgramDesc, where Paddle has no function that writes it.

    It returns the variable of the first slot, or with a list as `outputs`, those of all.
    """
    helper = importlib.import_module("paddle.base.layer_helper").LayerHelper(type)
    variables = {slot: helper.create_variable_for_type_inference(dtype) for slot in outputs}
    helper.append_op(type=type, inputs=inputs, outputs=variables, attrs=attributes)
    results = list(variables.values())
    return results if isinstance(outputs, list) else results[0]


def unchecked_operator(type, inputs, slot, shape, **attributes):
    """Writes an operator that this Paddle cannot run into a ProgramDesc. It needs a `reference`."""
    return declared_operator(type, inputs, {slot: (shape, "float32")}, **attributes)[0]


def declared_operator(type, inputs, outputs, **attributes):
    """The same with several results. `outputs` has each slot's shape and dtype."""
    block = paddle.static.default_main_program().current_block()
    results = {
        slot: block.create_var(shape=shape, dtype=dtype) for slot, (shape, dtype) in outputs.items()
    }
    operator = block.desc.append_op()
    operator.set_type(type)
    for slot, variable in inputs.items():
        operator.set_input(slot, [variable.name])
    for slot, variable in results.items():
        operator.set_output(slot, [variable.name])
    for name, value in attributes.items():
        setter = operator._set_float64_attr if isinstance(value, np.float64) else operator._set_attr
        setter(name, value)
    block._sync_with_cpp()
    return list(results.values())
