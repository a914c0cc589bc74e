"""What a row of the table says about an operator, and the random tensors that rows are made of."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field

import torch

# Each has its tests in tests/features. Eager calls are tested on every row.
EVERY_FEATURE = frozenset(
    {"compile", "export", "onnx", "trace", "fx", "func", "autocast", "meta", "subclass", "dtensor"}
)


@dataclass(frozen=True)
class Row:
    name: str
    function: Callable  # gives a tensor, or a tuple of them
    # From a base shape to the tensor arguments, in float64 or an integer dtype.
    # The first is the main one, and its dimension 0 is the batch.
    make: Callable
    options: dict = field(default_factory=dict)
    _: KW_ONLY
    features: frozenset
    shapes: tuple = ()  # if `make` does not take every shape: those it does, a small one first
    oracle: Callable | None = None  # called like `function`, in place of the reference
    # terms(tensors, |upstream|, **options) gives, for "output", "output 1" and each gradient by
    # name, the sizes of what each element adds up. One that is left out must be right relatively.
    terms: Callable | None = None
    compiles_to_kernel_from: int | None = None  # elements of the main tensor, on the CPU
    fuses_on_cuda: bool = False  # whether CUDA compiles the reference all the same
    kernel: str = ""  # if it is not the function's name
    has_kernel: bool = True  # False if it is composed of torch's operators alone
    grads: tuple = ()  # arguments that the grad kernel serves
    torchs_grads: tuple = ()  # those of `grads` that torch's operators serve in its place
    rare_grads: tuple = ()  # arguments that the reference or another kernel serves
    labels: tuple = ()  # arguments whose dtype does not decide the result's
    shared: tuple = ()  # arguments with no batch dimension
    layer: Callable | None = None  # from the options to a layer that takes the tensors by name
    is_loss: bool = False
    widens: bool = False  # whether half inputs give float32
    syncs: bool = False  # whether the size of a result depends on the data
    on_host: tuple = ()  # arguments that may stay on the CPU
    bounds: tuple = (None, None)  # outside which the main tensor is refused
    min_rank: int = 1
    keeps_layout: bool = True
    batch_factor: int = 1  # what dimension 0 must be a multiple of
    loss_a_sample: bool = False  # whether a loss sums over all but dimension 0
    class_axis: int | None = None  # the dimension that a loss sums over before its reduction

    def __post_init__(self):
        assert self.features <= EVERY_FEATURE

    @property
    def kernel_name(self):
        return (self.kernel or self.function.__name__) if self.has_kernel else None

    def __call__(self, tensors):
        return self.function(**tensors, **self.options)


def normal(shape, scale=1.0):
    return torch.randn(shape, dtype=torch.float64) * scale


def uniform(shape):
    return torch.rand(shape, dtype=torch.float64)


def bits(shape):
    return torch.randint(2, shape).double()


def distribution(shape, axis=-1):
    return normal(shape).softmax(axis)


def with_reductions(name, function, make, options=None, **fields):
    return [
        Row(f"{name}-{r}", function, make, {**(options or {}), "reduction": r}, **fields)
        for r in ("none", "mean", "sum")
    ]
