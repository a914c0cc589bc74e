"""Run by test_live_paddle.py: evaluates both spellings in each row of the guide's traps."""

import re
import sys
from pathlib import Path

import paddle
import torch
from pytest import approx as approximately

GUIDE = Path(sys.argv[1]).read_text()
torch.manual_seed(0)
TENSORS = {
    "x": torch.randn(2, 3, 6, 6),
    "kernel": torch.randn(2, 3, 3, 3),
    "grid": torch.rand(2, 4, 4, 2) * 2 - 1,
    "m": torch.randn(4, 4),
    "rows": torch.randn(3, 4),
    "p": torch.rand(4, 4),
    "y": torch.rand(4, 4),
    "i": torch.tensor([2, 0, 2]),
    "column": torch.tensor([[2], [0], [2]]),
    "pairs": torch.tensor([[2, 1], [0, 3]]),
    "logits": torch.randn(6, 2, 4),
    "text": torch.tensor([[1, 2], [3, 3]], dtype=torch.int32),
    "steps": torch.tensor([6, 5]),
    "sizes": torch.tensor([2, 2]),
}
TENSORS["m"][0, :2] = 5  # a tie


def results(code, library):
    """The value, and the gradients of the floating tensors that the code names."""
    named = {name: t for name, t in TENSORS.items() if re.search(rf"(?<![.\w]){name}\b(?!=)", code)}
    if library is paddle:
        tensors = {n: paddle.to_tensor(t.numpy(), stop_gradient=False) for n, t in named.items()}
    else:
        tensors = {n: t.clone().requires_grad_(t.is_floating_point()) for n, t in named.items()}
    value = eval(code, {library.__name__: library, "F": library.nn.functional, **tensors})
    value = value[-1] if isinstance(value, list | tuple) else value
    floating = [tensors[name] for name, t in named.items() if t.is_floating_point()]
    if floating:
        (value * value).sum().backward()
    return [torch.tensor(t.tolist()) for t in (value, *(t.grad for t in floating))]


def approx(values):
    return approximately(values, abs=1e-5)


def batch_norm():
    theirs, ours = paddle.nn.BatchNorm1D(4, momentum=0.9), torch.nn.BatchNorm1d(4, momentum=0.1)
    theirs(paddle.to_tensor(TENSORS["m"].numpy())), ours(TENSORS["m"])
    assert theirs._mean.tolist() == approx(ours.running_mean.tolist())
    assert (theirs._variance - 0.9).tolist() == approx(((ours.running_var - 0.9) * 3 / 4).tolist())


def rms_prop():
    theirs = paddle.create_parameter([1], "float32")
    ours = torch.tensor(theirs.tolist())
    optimizer = paddle.optimizer.RMSProp(0.1, 0.95, 1e-6, parameters=[theirs])
    names = {"p": ours, "lr": 0.1, "rho": 0.95, "epsilon": 1e-6, "square": torch.zeros(1)}
    for slope in (1e-3, -3e-3):
        theirs.sum().scale(slope).backward()
        optimizer.step(), optimizer.clear_grad()
        exec(re.search("`(p -= .*?)`", GUIDE)[1], names | {"g": torch.tensor([slope])})
    assert theirs.tolist() == approx(ours.tolist())


rows = re.findall(
    r"^\| `([^`]+)` \| `([^`]+)` \|",
    GUIDE.split("## 3.")[1].split("\n##")[0],
    re.M,
)
for theirs, ours in rows:
    torch.testing.assert_close(
        results(ours, torch),
        results(theirs, paddle),
        rtol=1e-4,
        atol=1e-4,
        msg=lambda m, c=theirs: f"{c}: {m}",
    )
batch_norm(), rms_prop()
print(len(rows))
