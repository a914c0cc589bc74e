"""Values and gradients against those recorded from real Paddle by recordings/record.py."""

import json
from pathlib import Path

import pytest
import torch

import torch_paddle_ops as ops
from support.harness import evaluate
from support.table import TABLE, detector_losses

CASES = [
    pytest.param(case, id=f"{path.stem}-{number}-{case['function']}")
    for path in sorted(Path(__file__).parent.glob("recordings/*.jsonl"))
    for number, case in enumerate(map(json.loads, path.read_text().splitlines()))
]

# Paddle 3 lacks the first, and needs GPUs for the second. tests/files/paddle_files serves the rest.
NOT_RECORDED = {"crf_loss", "parallel_cross_entropy", "load", "set_state_dict", "Placeholder"}
NOT_RECORDED |= {"crf_marginals", "allowed_transitions"}  # Paddle has neither
# These are PaddleDetection's, and are compared live.
NOT_RECORDED |= {row.function.__name__ for row in detector_losses.ROWS}


def test_every_operator_was_recorded():
    recorded = {param.values[0]["function"] for param in CASES}
    not_operators = {"build_info", "export_kernels", "nn", "run_check"}
    not_operators |= {"load_model", "optimize_for_inference", "save_model"}
    not_operators |= {"ocr_pipeline", "pipeline"}
    assert recorded == set(ops.__all__) - not_operators - NOT_RECORDED


def cases_of(has_kernel):
    composed = {row.function.__name__ for row in TABLE if not row.has_kernel}
    return [param for param in CASES if (param.values[0]["function"] in composed) != has_kernel]


@pytest.mark.parametrize("case", cases_of(has_kernel=True))
def test_matches_paddle(case, route, device):
    assert_matches(case, device)


@pytest.mark.parametrize("case", cases_of(has_kernel=False))
def test_composed_operator_matches_paddle(case, device):
    assert_matches(case, device)


def assert_matches(case, device):
    dtype, function = getattr(torch, case["dtype"]), getattr(ops, case["function"])

    def tensor(values):
        is_floating = torch.tensor(values).is_floating_point()
        return torch.tensor(values, dtype=dtype if is_floating else None, device=device)

    actual = evaluate(
        lambda tensors: function(**tensors, **case["options"]),
        {name: tensor(values) for name, values in case["tensors"].items()},
        list(case["grads"]),
        lambda _: tensor(case["upstream"]),
    )
    outputs = case.get("outputs") or [case["output"]]
    expected = [tensor(values) for values in (*outputs, *case["grads"].values())]
    actual = [result if result.is_floating_point() else result.long() for result in actual]
    tolerance = 1e-12 if dtype == torch.float64 else 2e-6
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance)
