"""torch's private names still mean what _core/torch_private.py expects. ruff keeps them there."""

import torch

from torch_paddle_ops._core import torch_private as private

MOVED = f"torch {torch.__version__} changed a private name; update _core/torch_private.py"


def test_transforms_are_noticed():
    seen = []

    def note(x):
        seen.append(private.is_transforming())
        return x

    try:
        note(None)
        torch.vmap(note)(torch.ones(1))
        with torch.autograd.forward_ad.dual_level():
            note(None)
    except AttributeError as error:
        raise AssertionError(MOVED) from error
    assert seen == [False, True, True], MOVED


def test_export_is_noticed():
    class Probe(torch.nn.Module):
        def forward(self, x):
            return x + private.is_exporting()

    x = torch.zeros(())
    assert torch.compile(Probe(), backend="eager", fullgraph=True)(x) == 0, MOVED
    assert torch.export.export(Probe(), (x,), strict=True).module()(x) == 1, MOVED


def test_compiling_is_noticed():
    class Probe(torch.nn.Module):
        def forward(self, x):
            return x + private.is_compiling()

    x = torch.zeros(())
    assert Probe()(x) == 0, MOVED
    assert torch.compile(Probe(), backend="eager", fullgraph=True)(x) == 1, MOVED
    assert torch.export.export(Probe(), (x,), strict=False).module()(x) == 1, MOVED


def test_tracing_of_rnns_is_noticed():
    def probe(x):
        return x + private.is_tracing_rnns()

    for allowed in (False, True):
        torch.compiler.reset()
        with torch._dynamo.config.patch(allow_rnn=allowed):
            assert probe(0) == 0, MOVED
            compiled = torch.compile(probe, backend="eager", fullgraph=True)
            assert compiled(torch.zeros(())) == allowed, MOVED


def test_bare_apply_builds_a_graph():
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 3)

    x = torch.ones((), requires_grad=True)
    assert torch.autograd.grad(private.bare_apply(Double)(x), x) == (3,), MOVED


def test_warning_helper_runs_while_compiling():
    def ours():
        pass

    def torchs():
        pass

    marked = private.runs_while_compiling(ours), torch.compiler.assume_constant_result(torchs)
    assert vars(marked[0]) == vars(marked[1]), MOVED
