"""Programs that decode: exported, loaded without this package, and run in onnxruntime."""

import io

import pytest
import torch
from torch.export import Dim

import torch_paddle_ops as ops
from support.harness import kernels_run, needs_kernels
from support.sequence_calls import tied
from support.suites import run_python

pytestmark = needs_kernels  # to compare with; an export is the same without them

TAGS = 37  # more than one block of the reference
SIZES = [(7, 9), (2, 40), (1, 1), (3, 0), (0, 3)]  # of the batch and the steps
BATCH, STEPS = Dim("batch"), Dim("steps")


class Tagger(torch.nn.Module):
    """It decodes with both layers, between other work that has parameters."""

    def __init__(self):
        super().__init__()
        scores = tied((1, 1, TAGS), "cpu")
        self.scale = torch.nn.Parameter(torch.tensor(2.0))
        self.decoder = ops.nn.ViterbiDecoder(scores["transition_params"].t().contiguous())
        self.crf = ops.nn.LinearChainCrf(TAGS)
        scores["transitions"] = scores["transition_params"]
        self.crf.load_state_dict({name: scores[name] for name in self.crf.state_dict()})

    def forward(self, potentials, lengths):
        potentials = self.scale * potentials
        scores, paths = self.decoder(potentials, lengths)
        has_holes = potentials[..., 0] > -0.3  # which is false for NaN
        masked = self.crf.decode(potentials, mask=has_holes, padding_value=-1)
        return scores, paths + 1, *masked


class Decode(torch.nn.Module):
    def forward(self, potentials, transition_params, lengths, start, stop):
        return ops.viterbi_decode(
            potentials, transition_params, lengths, False, start=start, stop=stop
        )


def sentences(batch, steps, device="cpu"):
    """Most are shorter than their padding, which holds NaN."""
    potentials = tied((batch, steps, TAGS), device)["potentials"]
    lengths = torch.randint(steps + 1, (batch,))
    potentials[torch.arange(steps) >= lengths[:, None]] = torch.nan
    return potentials, lengths


def calls_with_results(model, calls):
    with kernels_run("viterbi_decode"):
        return [(arguments, model(*arguments)) for arguments in calls]


def tagger_calls(tagger, device="cpu"):
    calls = [sentences(*sizes, device) for sizes in SIZES]
    potentials, lengths = sentences(4, 5, device)
    calls.append((potentials, torch.zeros_like(lengths)))
    return calls_with_results(tagger, calls)


def assert_same(actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def in_onnxruntime(model, example, dynamic_shapes, path):
    onnxruntime = pytest.importorskip("onnxruntime")
    torch.onnx.export(model.eval(), example, path, dynamic_shapes=dynamic_shapes, verbose=False)
    session = onnxruntime.InferenceSession(path)

    def run(*arguments):
        feed = {
            port.name: t.numpy() for port, t in zip(session.get_inputs(), arguments, strict=True)
        }
        return tuple(map(torch.as_tensor, session.run(None, feed)))

    return run


LOAD_ALONE = """
import pathlib, sys, torch
folder = pathlib.Path(sys.argv[1])
for path in sorted(folder.glob("*.pt2")):
    program = torch.export.load(path).module()
    for arguments, expected in torch.load(folder / "calls.pt"):
        torch.testing.assert_close(program(*arguments), expected, rtol=0, atol=0)
    print(path.stem)
assert "torch_paddle_ops" not in sys.modules
"""


def test_export_runs_without_this_package(device, tmp_path):
    tagger, shapes = Tagger().to(device), ({0: BATCH, 1: STEPS}, {0: BATCH})
    for name, strict in [("loose", False), ("strict", True)]:
        example = sentences(4, 6, device)
        program = torch.export.export(tagger, example, dynamic_shapes=shapes, strict=strict)
        torch.export.save(program, tmp_path / f"{name}.pt2")
    torch.save(tagger_calls(tagger, device), tmp_path / "calls.pt")
    assert run_python("-c", LOAD_ALONE, tmp_path).stdout.split() == ["loose", "strict"]


@pytest.mark.host
def test_onnx_on_other_sizes(tmp_path):
    tagger, shapes = Tagger(), ({0: BATCH, 1: STEPS}, {0: BATCH})
    run = in_onnxruntime(tagger, sentences(4, 6), shapes, tmp_path / "tagger.onnx")
    for arguments, expected in tagger_calls(tagger):
        assert_same(run(*arguments), expected)


@pytest.mark.host
@pytest.mark.parametrize("target", ["loose", "strict", "onnx"])
def test_other_tags_special_scores_and_bad_lengths(target, tmp_path):
    example = tuple(tied((4, 6, 5), "cpu").values())
    shapes = [[Dim.DYNAMIC] * tensor.dim() for tensor in example]
    if target == "onnx":
        run = in_onnxruntime(Decode(), example, shapes, tmp_path / "decode.onnx")
    else:
        strict = target == "strict"
        program = torch.export.export(Decode(), example, dynamic_shapes=shapes, strict=strict)
        torch.export.save(program, saved := io.BytesIO())
        run = torch.export.load(io.BytesIO(saved.getvalue())).module()

    specials = [(), (-torch.inf,), (-torch.inf, torch.inf), (torch.nan,)]
    calls = [
        tuple(tied((9, 4, tags), "cpu", specials=values).values())
        for tags in (2, 3, 32, 70)
        for values in specials
    ]
    for arguments, (expected_scores, expected_paths) in calls_with_results(Decode(), calls):
        scores, paths = run(*arguments)
        assert_same(scores, expected_scores)
        assert_same(paths[~scores.isnan()], expected_paths[~scores.isnan()])

    bad = tied((3, 4, 5), "cpu") | {"lengths": torch.tensor([-1, 2, 5])}
    scores, paths = run(*bad.values())
    assert scores.isnan().tolist() == [True, False, True]
    assert paths.shape == (3, 2) and not paths[[0, 2]].any()


def test_compile_keeps_the_kernel(device):
    graphs, tagger, arguments = [], Tagger().to(device), sentences(4, 6, device)

    def backend(graph, _):
        graphs.append(graph.code)
        return graph

    assert_same(
        torch.compile(tagger, backend=backend, fullgraph=True)(*arguments), tagger(*arguments)
    )
    assert graphs[0].count("torch_paddle_ops.viterbi_decode") == 2


@pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated", "ignore::torch.jit.TracerWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this torch has dropped it")
def test_jit_trace_does_not_fix_the_lengths(device):
    tagger = Tagger().to(device)
    potentials, _ = sentences(2, 6, device)
    traced = torch.jit.trace(tagger, (potentials, torch.tensor([1, 2])), check_trace=False)
    arguments = tied((3, 6, TAGS), device)["potentials"], torch.tensor([5, 0, 3])
    assert_same(traced(*arguments), tagger(*arguments))
