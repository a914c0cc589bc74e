"""Run by test_live_paddle.py: each layer of Paddle that owns a tensor, through set_state_dict.

The weights are random and square, so that a wrong layout cannot show as a wrong shape. It prints
the names of the layers, after checking that Paddle has no others.
"""

import inspect
import io
import itertools
import re
import sys
import warnings
from dataclasses import dataclass, field

import paddle
import pytest
import torch
import torch.distributed as dist
from paddle import nn as pnn
from paddle.compat import nn as compat
from torch import nn
from torch.nn.utils import parametrizations

import torch_paddle_ops as ops

N = 4
warnings.simplefilter("ignore")
torch.manual_seed(0)


@dataclass
class Case:
    theirs: pnn.Layer
    ours: nn.Module
    shapes: list = field(default_factory=lambda: [(3, N, N)])  # of inputs, or the inputs
    keywords: dict = field(default_factory=dict)
    refusal: str | None = None  # what the error must say


def volume(dims):
    return [(3, N, *[N] * dims)]


def plain_cases():
    yield Case(pnn.Linear(N, N), nn.Linear(N, N))
    yield Case(pnn.Bilinear(N, N, N), nn.Bilinear(N, N, N), [(3, N), (3, N)])
    for padding_idx in (None, 0, -1):
        options = {"padding_idx": padding_idx}
        yield Case(pnn.Embedding(N, N, **options), nn.Embedding(N, N, **options), [torch.arange(N)])
    yield Case(pnn.PReLU(N), nn.PReLU(N))
    for d, groups in itertools.product((1, 2, 3), (1, 2)):
        for theirs, ours in (
            (f"Conv{d}D", f"Conv{d}d"),
            (f"Conv{d}DTranspose", f"ConvTranspose{d}d"),
        ):
            layers = [
                getattr(m, name)(N, N, N, groups=groups) for m, name in ((pnn, theirs), (nn, ours))
            ]
            yield Case(*layers, volume(d))
    deformable = [module.DeformConv2D(N, N, N) for module in (paddle.vision.ops, ops.nn)]
    yield Case(*deformable, [*volume(2), (3, 2 * N * N, 1, 1), (3, N * N, 1, 1)])


def normalization_cases():
    for d in (1, 2, 3):
        yield Case(getattr(pnn, f"BatchNorm{d}D")(N), getattr(nn, f"BatchNorm{d}d")(N), volume(d))
        theirs, ours = getattr(pnn, f"InstanceNorm{d}D")(N), getattr(nn, f"InstanceNorm{d}d")
        yield Case(theirs, ours(N, affine=True), volume(d))
        yield Case(theirs, ours(N), refusal="affine=True")
    yield Case(pnn.BatchNorm(N), nn.BatchNorm2d(N), volume(2))
    yield Case(
        pnn.BatchNorm1D(N), nn.BatchNorm1d(N, track_running_stats=False), refusal="stats=True"
    )
    # Paddle's own runs only on a GPU, and is a plain batch norm in eval mode.
    synchronized = pnn.SyncBatchNorm(N)
    synchronized.forward = lambda x: pnn.functional.batch_norm(
        x, synchronized._mean, synchronized._variance, synchronized.weight, synchronized.bias
    )
    yield Case(synchronized, nn.SyncBatchNorm(N), volume(2))
    yield Case(pnn.GroupNorm(2, N), nn.GroupNorm(2, N))
    for shape in (N, [N, N]):
        yield Case(pnn.LayerNorm(shape), nn.LayerNorm(shape))


def recurrent_cases():
    for theirs, ours in ((pnn.SimpleRNN, nn.RNN), (pnn.GRU, nn.GRU), (pnn.LSTM, nn.LSTM)):
        yield Case(theirs(N, N, 2), ours(N, N, 2, batch_first=True))
        both_ways = ours(N, N, 2, batch_first=True, bidirectional=True)
        yield Case(theirs(N, N, 2, direction="bidirect"), both_ways)
    yield Case(pnn.LSTM(N, 6, proj_size=N), nn.LSTM(N, 6, proj_size=N, batch_first=True))
    cells = (pnn.SimpleRNNCell, nn.RNNCell), (pnn.GRUCell, nn.GRUCell), (pnn.LSTMCell, nn.LSTMCell)
    for theirs, ours in cells:
        yield Case(theirs(N, N), ours(N, N), [(3, N)])
    yield Case(pnn.LSTMCell(N, N, proj_size=2), nn.LSTMCell(N, N), refusal="LSTM with proj_size")
    yield Case(pnn.RNN(pnn.GRUCell(N, N)), nn.GRU(N, N, batch_first=True))
    both_ways = nn.LSTM(N, N, batch_first=True, bidirectional=True)
    yield Case(pnn.BiRNN(pnn.LSTMCell(N, N), pnn.LSTMCell(N, N)), both_ways)


def attention_cases():
    first = {"batch_first": True}
    for kdim in (N, 2):
        shapes = [(3, N, N), (3, N, kdim), (3, N, N)]
        ours = nn.MultiheadAttention(N, 2, kdim=kdim, **first)
        yield Case(pnn.MultiHeadAttention(N, 2, kdim=kdim), ours, shapes)
        options = {"kdim": kdim, "add_bias_kv": True, **first}
        ours = nn.MultiheadAttention(N, 2, **options)
        yield Case(compat.MultiheadAttention(N, 2, **options), ours, shapes)
    two = [(3, N, N)] * 2
    encoder = pnn.TransformerEncoderLayer(N, 2, N), nn.TransformerEncoderLayer(N, 2, N, **first)
    decoder = pnn.TransformerDecoderLayer(N, 2, N), nn.TransformerDecoderLayer(N, 2, N, **first)
    yield Case(*encoder)
    yield Case(*decoder, two)
    yield Case(pnn.TransformerEncoder(encoder[0], 2), nn.TransformerEncoder(encoder[1], 2))
    yield Case(pnn.TransformerDecoder(decoder[0], 2), nn.TransformerDecoder(decoder[1], 2), two)
    sizes = (N, 2, 1, 1, N)
    ours = nn.Transformer(*sizes, norm_first=True, **first)
    yield Case(pnn.Transformer(*sizes, normalize_before=True), ours, two)
    yield Case(pnn.Transformer(*sizes), nn.Transformer(*sizes, **first), two)


def norm_cases():
    """Every pair of dims, for each of torch's two spellings."""
    kinds = [
        (lambda: pnn.Linear(N, N), lambda: nn.Linear(N, N), 2),
        (lambda: pnn.Linear(N, 3), lambda: nn.Linear(N, 3), 2),
        (lambda: pnn.Conv1D(N, N, N), lambda: nn.Conv1d(N, N, N), 3),
        (lambda: pnn.Conv1D(N, 8, 3), lambda: nn.Conv1d(N, 8, 3), 3),
        (lambda: pnn.Conv1DTranspose(N, N, 3), lambda: nn.ConvTranspose1d(N, N, 3), 3),
    ]
    for theirs, ours, rank in kinds:
        for norm in (nn.utils.weight_norm, parametrizations.weight_norm):
            yield Case(pnn.utils.weight_norm(theirs()), norm(ours()))
            for their_dim, our_dim in itertools.product([None, *range(rank)], repeat=2):
                stated = {} if their_dim is None else {"norm_dims": {"": their_dim}}
                normed = pnn.utils.weight_norm(theirs(), dim=their_dim)
                yield Case(normed, norm(ours(), dim=our_dim), keywords=stated)
        for norm in (nn.utils.spectral_norm, parametrizations.spectral_norm):
            yield Case(pnn.utils.spectral_norm(theirs()), norm(ours()))
            for their_dim in range(rank):
                normed = pnn.utils.spectral_norm(theirs(), dim=their_dim)
                for our_dim in (0, 1) if rank == 2 else [their_dim]:
                    keywords = {"norm_dims": {"*": their_dim}}
                    yield Case(normed, norm(ours(), dim=our_dim), keywords=keywords)

    weight_norm, spectral_norm = parametrizations.weight_norm, parametrizations.spectral_norm
    # An oblong weight shows its dim.
    yield Case(pnn.utils.weight_norm(pnn.Linear(N, 3), dim=1), weight_norm(nn.Linear(N, 3), dim=1))
    yield Case(pnn.utils.weight_norm(pnn.Linear(N, N)), weight_norm(nn.Linear(N, N), dim=1))
    yield Case(pnn.utils.spectral_norm(pnn.Linear(N, 3), dim=0), spectral_norm(nn.Linear(N, 3)))
    theirs = pnn.utils.weight_norm(pnn.Conv1D(N, N, 3), dim=1)
    yield Case(theirs, weight_norm(nn.Conv1d(N, N, 3), dim=1), refusal="norm_dims=")
    yield Case(theirs, nn.Conv1d(N, N, 3), refusal="wrap its layer in .*weight_norm")
    theirs = pnn.utils.spectral_norm(pnn.Conv1D(N, 8, 3), dim=1)
    yield Case(theirs, spectral_norm(nn.Conv1d(N, 8, 3)), refusal="spectral_norm dim=1")
    theirs = pnn.utils.weight_norm(pnn.GRUCell(N, N), "weight_hh")
    yield Case(theirs, weight_norm(nn.GRUCell(N, N), "weight_hh"), [(3, N)])
    theirs = pnn.utils.weight_norm(pnn.Embedding(N, N, padding_idx=0))
    yield Case(theirs, weight_norm(nn.Embedding(N, N, 0)), refusal="mask its output")
    theirs = pnn.utils.remove_weight_norm(pnn.utils.weight_norm(pnn.Linear(N, N)))
    yield Case(theirs, nn.Linear(N, N))
    yield Case(theirs, weight_norm(nn.Linear(N, N)), refusal="load it before adding a norm")
    yield Case(theirs, parametrizations.orthogonal(nn.Linear(N, N)), refusal="load it before")


def compat_cases():
    everywhere = {"compat_linears": "*"}
    yield Case(compat.Linear(N, N), nn.Linear(N, N), keywords=everywhere)
    yield Case(compat.Linear(N, 3), nn.Linear(N, 3), refusal=r"compat_linears=\[''\]")
    theirs = pnn.Sequential(pnn.Linear(N, N), compat.Linear(N, N))
    ours = nn.Sequential(nn.Linear(N, N), nn.Linear(N, N))
    yield Case(theirs, ours, keywords={"compat_linears": ["1"]})
    for name in ("weight_norm", "spectral_norm"):
        theirs = getattr(pnn.utils, name)(compat.Linear(N, N))
        yield Case(theirs, getattr(parametrizations, name)(nn.Linear(N, N)), keywords=everywhere)


class PaddleHead(pnn.Layer):
    def __init__(self, weight):
        super().__init__()
        self.weight = weight

    def forward(self, x):
        return paddle.matmul(x, self.weight, transpose_y=True)


def tied_cases():
    for words, padding_idx in itertools.product((N, 10), (None, 0)):
        table = pnn.Embedding(words, N, padding_idx=padding_idx)
        ours = nn.Sequential(nn.Embedding(words, N, padding_idx), nn.Linear(N, words, bias=False))
        ours[1].weight = ours[0].weight
        refusal = None if padding_idx is None else "mask its output"
        theirs = pnn.Sequential(table, PaddleHead(table.weight))
        yield Case(theirs, ours, [torch.arange(N)], refusal=refusal)
    theirs, ours = pnn.Linear(N, N), nn.Linear(N, N)
    yield Case(pnn.Sequential(theirs, theirs), nn.Sequential(ours, ours))


class Subclass(nn.Linear):
    pass


def wrapped_cases():
    yield Case(pnn.Linear(N, N), Subclass(N, N))
    if hasattr(torch.jit, "script"):  # until torch 2.16
        yield Case(pnn.Linear(N, N), torch.jit.script(nn.Linear(N, N)))
        scripted = torch.jit.script(nn.Embedding(N, N, padding_idx=1))
        yield Case(pnn.Embedding(N, N, padding_idx=1), scripted, [torch.arange(N)])
    traced = torch.fx.symbolic_trace(nn.Sequential(nn.Linear(N, N)))
    yield Case(pnn.Sequential(pnn.Linear(N, N)), traced)
    for theirs, lazy in (
        (pnn.Linear(N, N), lambda: nn.LazyLinear(N)),
        (pnn.Conv1D(N, N, 1), lambda: nn.LazyConv1d(N, 1)),
        (pnn.BatchNorm1D(N), nn.LazyBatchNorm1d),
        (pnn.InstanceNorm1D(N), lambda: nn.LazyInstanceNorm1d(track_running_stats=False)),
    ):
        yield Case(theirs, lazy(), refusal="run a lazy module once")
        (ours := lazy())(torch.randn(3, N, N))
        yield Case(theirs, ours)

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    wrappers = [
        lambda module: module,
        lambda module: torch.compile(module, backend="eager"),
        nn.DataParallel,
        nn.parallel.DistributedDataParallel,
    ]
    for outer, middle, inner in itertools.product(wrappers, repeat=3):
        if outer is middle is wrappers[1]:
            continue  # compiling twice gives a function, not a module
        theirs = pnn.Sequential(pnn.utils.weight_norm(pnn.Linear(N, N)), pnn.BatchNorm1D(N))
        ours = nn.Sequential(
            inner(parametrizations.weight_norm(nn.Linear(N, N))), nn.BatchNorm1d(N)
        )
        yield Case(theirs, outer(middle(ours)))


class HSigmoid(nn.Module):
    """torch has none, so a porter writes one with Paddle's tensors."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.empty(N, N))
        self.bias = nn.Parameter(torch.empty(N, 1))

    def forward(self, x, label):
        arguments = [
            paddle.to_tensor(t.detach().numpy()) for t in (x, label, self.weight, self.bias)
        ]
        loss = pnn.functional.hsigmoid_loss(*arguments[:2], N + 1, *arguments[2:])
        return torch.tensor(loss.numpy())


class SpectralNorm(nn.Module):
    """The same for Paddle's layer that takes a weight as its input."""

    def __init__(self):
        super().__init__()
        self.register_buffer("weight_u", torch.empty(N))
        self.register_buffer("weight_v", torch.empty(N))

    def forward(self, weight):
        return weight / (self.weight_u @ weight @ self.weight_v)


def cases_without_a_counterpart():
    yield Case(pnn.HSigmoidLoss(N, N + 1), HSigmoid(), [(N, N), torch.arange(N)])
    yield Case(pnn.SpectralNorm([N, N], power_iters=0), SpectralNorm(), [(N, N)])
    theirs = pnn.AdaptiveLogSoftmaxWithLoss(N, 6, [3], div_value=1.0)
    ours = nn.AdaptiveLogSoftmaxWithLoss(N, 6, [3], div_value=1.0)
    yield Case(theirs, ours, refusal="leaves tail_weights out of its state dict")


def first(output):
    return output[0] if isinstance(output, tuple) else output


def check(case):
    for key, value in case.theirs.state_dict().items():
        # Variances, and the vectors whose product divides a weight, stay away from 0.
        is_positive = key.endswith(("variance", "_u", "_v", "_orig"))
        value.set_value((torch.rand(tuple(value.shape)) + (0.1 if is_positive else -0.5)).numpy())
    paddle.save(case.theirs.state_dict(), saved := io.BytesIO())
    state = ops.load(io.BytesIO(saved.getvalue()))
    if case.refusal:
        with pytest.raises(RuntimeError, match=case.refusal):
            ops.set_state_dict(case.ours, state, **case.keywords)
        return
    assert ops.set_state_dict(case.ours, state, **case.keywords) == ([], [])
    inputs = [each if torch.is_tensor(each) else torch.randn(each) for each in case.shapes]
    case.theirs.eval()
    expected = first(case.theirs(*(paddle.to_tensor(x.numpy()) for x in inputs))).numpy()
    with torch.compiler.set_stance("force_eager"):
        actual = first(case.ours.eval()(*inputs))
    torch.testing.assert_close(actual, torch.tensor(expected))


def layers_that_own_tensors():
    """Those with a constructor that makes a tensor, or takes or builds a layer that does."""
    classes = {
        f"{prefix}{name}": cls
        for prefix, module in (("", pnn), ("compat.", compat))
        for name in module.__all__
        if inspect.isclass(cls := getattr(module, name)) and issubclass(cls, pnn.Layer)
    }
    makes_tensors = re.compile(
        r"create_parameter\(|register_buffer\(|self\.\w+ = (\w+_)?cell|RNN\(cell"
        r"|Linear\(|type\(\w+_layer\)|Encoder\("
    )

    def owns_tensors(cls):
        constructors = [
            vars(base).get("__init__") for base in cls.__mro__[: cls.__mro__.index(pnn.Layer)]
        ]
        return any(makes_tensors.search(inspect.getsource(each)) for each in constructors if each)

    return {name: cls for name, cls in classes.items() if owns_tensors(cls)}


walked = set()
for cases in (
    plain_cases,
    normalization_cases,
    recurrent_cases,
    attention_cases,
    norm_cases,
    compat_cases,
    tied_cases,
    wrapped_cases,
    cases_without_a_counterpart,
):
    for case in cases():
        try:
            check(case)
        except BaseException:
            print(case, file=sys.stderr)
            raise
        walked.add(type(case.theirs))
dist.destroy_process_group()

owners = layers_that_own_tensors()
assert not (left_out := {name for name, cls in owners.items() if cls not in walked}), left_out
print(*sorted(name for name, cls in owners.items() if name.endswith(cls.__name__)))
