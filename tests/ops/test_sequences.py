"""viterbi_decode, crf_loss and their layers."""

import copy
import itertools
import pickle

import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import (
    bad_arguments,
    evaluate,
    every_dtype,
    kernels_run,
    needs_kernels,
    reference_route,
    rejects_label,
)
from support.sequence_calls import (
    SCORES,
    assert_matches_float64,
    decode,
    kernel_arguments,
    labelled,
    loss,
    tied,
)
from support.table.sequences import plain_viterbi
from torch_paddle_ops.ops.crf_loss import _route as crf_route
from torch_paddle_ops.ops.viterbi_decode import _route as viterbi_route


def test_against_every_path(route, device):
    tensors = labelled((5, 4, 3), device, dtype=torch.float64)
    tensors["lengths"] = torch.arange(5, device=device)

    def score(t, b, path):
        moves = sum(t["transition_params"][pair] for pair in itertools.pairwise(path))
        return (
            t["potentials"][b, range(b), path].sum()
            + moves
            + t["start"][path[0]]
            + t["stop"][path[-1]]
        )

    def scores(t, b):
        return torch.stack([score(t, b, path) for path in itertools.product(range(3), repeat=b)])

    def by_counting(t):
        own = [score(t, b, t["label"][b, :b].tolist()) for b in range(1, 5)]
        losses = [scores(t, b).logsumexp(0) - own[b - 1] for b in range(1, 5)]
        return torch.stack([0 * losses[0], *losses])

    torch.testing.assert_close(
        evaluate(loss, tensors, SCORES), evaluate(by_counting, tensors, SCORES)
    )
    torch.testing.assert_close(loss(tensors, "mean"), by_counting(tensors).mean())
    best, paths = decode(tensors)
    for b in range(1, 5):
        expected = scores(tensors, b).max()
        torch.testing.assert_close(
            [best[b], score(tensors, b, paths[b, :b].tolist())], [expected] * 2
        )


@pytest.mark.parametrize("shape", [(3, 40, 9), (2, 9, 70), (40, 5, 1), (35, 6, 4)], ids=str)
@pytest.mark.parametrize(
    ("scale", "dtype"), [(30, torch.float32), (300, torch.float32), (900, torch.float64)]
)
def test_scores_in_the_hundreds(shape, scale, dtype, route, device):
    # A probability is as uncertain as the last digit of the scores that it is the exponential of.
    tolerance = 30 * scale * torch.finfo(dtype).eps * (64 if dtype == torch.float64 else 1)
    tensors = labelled(shape, device, scale, dtype)
    assert_matches_float64(tensors, route, rtol=tolerance, atol=tolerance)


def test_small_loss_of_a_long_sequence_keeps_its_digits(route, device):
    tensors = labelled((4, 512, 20), device)
    tensors["potentials"] += 12 * torch.nn.functional.one_hot(tensors["label"], 20)
    losses, *_ = assert_matches_float64(tensors, route, rtol=0, atol=2e-4)
    assert losses.max() < 2  # of scores in the thousands


def test_only_path_goes_through_a_tag_that_underflows(route, device):
    tensors = labelled((1, 3, 2), device, 0)
    tensors["transition_params"] = torch.eye(2, device=device).log()
    tensors["potentials"][0] = torch.tensor([[0, -500], [0, 0], [-torch.inf, 0]])
    tensors["label"][:] = 1
    assert all((result == 0).all() for result in assert_matches_float64(tensors, route))


@pytest.mark.parametrize("tags", [4, 20])
def test_forbidden_tags_and_transitions(tags, route, device):
    tensors = labelled((40, 5, tags), device)
    for name in SCORES:
        tensors[name][torch.rand(tensors[name].shape) < 0.2] = -torch.inf
    tensors["transition_params"][:, 1] = tensors["potentials"][-1, 2] = -torch.inf
    losses, *grads = assert_matches_float64(tensors, route, rtol=1e-5, atol=1e-5)
    assert losses[-1] == torch.inf and losses[tensors["lengths"] > 0].isfinite().any()
    assert all(grad.isfinite().all() for grad in grads)
    plain = {name: tensor.cpu() for name, tensor in tensors.items() if name != "label"}
    expected = plain_viterbi(**plain, include_bos_eos_tag=False)
    torch.testing.assert_close(decode(tensors), expected, check_device=False)


@pytest.mark.parametrize("shape", [(2, 3, 1), (2, 3, 257), (1, 2, 2100), (3, 400, 5)], ids=str)
def test_one_tag_thousands_and_long_sequences(shape, route, device):
    tensors = labelled(shape, device)
    assert_matches_float64(tensors, route, rtol=1e-5, atol=1e-4)
    plain = {name: tensor.cpu() for name, tensor in tensors.items() if name != "label"}
    expected = plain_viterbi(**plain, include_bos_eos_tag=False)
    torch.testing.assert_close(decode(tensors), expected, rtol=0, atol=0, check_device=False)


def test_nothing_past_a_length_is_read(route, device):
    tensors = labelled((9, 6, 3), device)
    past = torch.arange(6, device=device) >= tensors["lengths"][:, None]
    spoilt = tensors | {"label": tensors["label"].masked_fill(past, -100)}
    spoilt["potentials"] = tensors["potentials"].masked_fill(past[..., None], torch.nan)
    spoilt["lengths"] = tensors["lengths"].to(torch.uint8)
    results = [(*evaluate(loss, t, SCORES), *decode(t)) for t in (spoilt, tensors)]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("name", SCORES)
def test_nan_gives_a_nan_score(name, route, device):
    tensors = labelled((3, 3, 4), device) | {"lengths": torch.arange(3, device=device)}
    tensors[name][..., 1] = torch.nan
    scores, paths = decode(tensors)
    assert scores.isnan().tolist() == [False, name != "transition_params", True]
    assert ((paths >= 0) & (paths < 4)).all()


@pytest.mark.parametrize("batch", [3, 33])
@pytest.mark.parametrize("name", SCORES)
def test_nan_gives_a_nan_loss(name, batch, route, device):
    tensors = labelled((batch, 3, 4), device) | {"lengths": torch.arange(batch) % 3}
    tensors[name][..., 1] = torch.nan
    assert loss(tensors).isnan().tolist() == [False, name != "transition_params", True] * (
        batch // 3
    )


@pytest.mark.parametrize("shape", [(0, 3, 2), (2, 0, 2), (2, 3, 2)], ids=str)
def test_nothing_to_decode(shape, route, device):
    tensors = labelled(shape, device)
    tensors["lengths"].zero_()
    scores, paths = decode(tensors)
    assert scores.tolist() == [0] * shape[0] and paths.shape == (shape[0], 0)
    assert loss(tensors, "mean").isnan() == (shape[0] == 0)


def test_half_potentials_with_wider_parameters(route, device):
    tensors = labelled((3, 4, 5), device)
    for narrow, wide in [(torch.bfloat16, torch.float32), (torch.float32, torch.float64)]:
        mixed = {n: t.to(wide) if n in SCORES else t for n, t in tensors.items()}
        mixed["potentials"] = tensors["potentials"].to(narrow)
        results = assert_matches_float64(mixed, route, rtol=1e-2, atol=1e-5)
        assert [result.dtype for result in results] == [wide, narrow, wide, wide, wide]


@every_dtype
@pytest.mark.parametrize(
    "specials", [(), (-torch.inf,), (-torch.inf, torch.inf), (torch.nan,)], ids=str
)
@needs_kernels
def test_reference_decodes_exactly_as_the_kernel(specials, dtype, device):
    for case, tags in enumerate([1, 2, 3, 5, 8, 31, 32, 33, 70] * 3):
        batch, steps = torch.randint(9, (2,)).tolist()
        tensors = tied((batch, steps, tags), device, dtype, specials)
        tensors["lengths"] = torch.randint(steps + 1, (batch,), dtype=torch.int32)
        if case % 2:
            del tensors["start"], tensors["stop"]
        if case % 4 == 0:
            tensors["transition_params"] = tensors["transition_params"].float().t()
        with kernels_run("viterbi_decode"):
            expected_scores, expected_paths = decode(tensors)
        with reference_route():
            scores, paths = decode(tensors)
        torch.testing.assert_close(scores, expected_scores, rtol=0, atol=0, equal_nan=True)
        # The kernels differ among themselves in the path of a NaN, and where inf meets only -inf.
        has_path = scores > -torch.inf if torch.inf in specials else ~scores.isnan()
        torch.testing.assert_close(paths[has_path], expected_paths[has_path])
        assert paths.is_contiguous() and ((paths >= 0) & (paths < tags)).all()


@pytest.mark.host
def test_reference_decodes_without_a_sum_for_each_sequence_and_pair_of_tags():
    tensors = tied((64, 2, 512), "cpu")
    with reference_route(), torch.profiler.profile(profile_memory=True) as profile:
        decode(tensors)
    largest = max(event.self_cpu_memory_usage for event in profile.events())
    assert 0 < largest <= 16 * tensors["potentials"].nbytes


@every_dtype
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("shape", [(5, 6, 4), (3, 1, 2), (2, 0, 2), (0, 3, 2)], ids=str)
@needs_kernels
def test_reference_gives_the_loss_of_the_kernel(shape, reduction, dtype, device):
    tensors = labelled(shape, device, dtype=dtype)
    with kernels_run("crf_loss", "crf_loss_backward"):
        expected = evaluate(lambda t: loss(t, reduction), tensors, SCORES)
    with reference_route():
        actual = evaluate(lambda t: loss(t, reduction), tensors, SCORES)
    torch.testing.assert_close(actual, expected, equal_nan=True)


def test_parameters_and_gradient_with_any_strides(device):
    tensors = labelled((6, 4, 35), device)
    strided = tensors | {name: torch.stack([tensors[name]] * 2, -1)[..., 0] for name in SCORES}
    upstream = torch.rand(6, 2, device=device)[:, 0]
    expected = evaluate(loss, tensors, SCORES, lambda _: upstream.contiguous())
    actual = evaluate(loss, strided, SCORES, lambda _: upstream)
    torch.testing.assert_close(
        (*actual, *decode(strided)), (*expected, *decode(tensors)), rtol=0, atol=0
    )


@pytest.mark.parametrize("value", [-100, -1, 3, 3.0, 0.5, torch.nan, -torch.inf])
def test_label_outside_the_tags(value, device):
    tensors = labelled((2, 3, 3), device) | {"lengths": torch.tensor([1, 3], device=device)}
    tensors["label"] = torch.tensor([[0, 7, 7], [0, 1, value]], device=device)
    assert torch.vmap(lambda _: loss(tensors))(ones(1)).isnan().tolist() == [[False, True]]
    message = f"^crf_loss: label should hold whole class indices from 0 to 2, but got {value:g}$"
    with rejects_label(device, IndexError, message):
        loss(tensors)
    with pytest.raises(IndexError, match=message):
        crf_route.check_values(*kernel_arguments(tensors), tensors["label"], 0, False)


@pytest.mark.parametrize("length", [-1, 4])
def test_length_outside_the_steps(length, device):
    tensors = labelled((3, 3, 2), device) | {"lengths": torch.tensor([3, length, 9])}
    arguments, label = kernel_arguments(tensors), tensors["label"].fill_(7)
    for op, call in [
        ("crf_loss", lambda: loss(tensors)),
        ("crf_loss", lambda: crf_route.check_values(*arguments, label, 0, False)),
        ("viterbi_decode", lambda: decode(tensors)),
        ("viterbi_decode", lambda: viterbi_route.check_values(*arguments)),
    ]:
        message = f"^{op}: lengths should hold numbers from 0 to the 3 steps, but got {length}$"
        with pytest.raises(ValueError, match=message):
            call()


def test_checks_of_values_pass_whatever_lies_past_a_length(device):
    tensors = labelled((3, 3, 2), device) | {"lengths": torch.tensor([0, 1, 3])}
    label = torch.tensor([[7, 7, 7], [1, -100, torch.nan], [0, 1, 1]], device=device)
    assert crf_route.check_values(*kernel_arguments(tensors), label, 0, False) is None
    assert viterbi_route.check_values(*kernel_arguments(tensors)) is None


@pytest.mark.host
def test_layers_and_their_copies():
    tensors = labelled((3, 4, 5), "cpu")
    x, moves, lengths = tensors["potentials"], tensors["transition_params"], tensors["lengths"]
    decoder, crf = ops.nn.ViterbiDecoder(moves), ops.nn.LinearChainCrf(5, reduction="sum")
    assert repr(crf) == "LinearChainCrf(num_tags=5, reduction='sum')"
    assert list(crf.state_dict()) == ["transitions", "start", "stop"]
    assert ops.set_state_dict(decoder, {}) == ([], [])
    own = dict(zip(SCORES[1:], crf.parameters(), strict=True))
    for layer, arguments, expected in [
        (decoder, (x, lengths), ops.viterbi_decode(x, moves, lengths)),
        (crf, (x, lengths, tensors["label"]), loss(tensors | own, "sum")),
    ]:
        compiled = torch.compile(layer, fullgraph=True, backend="eager")
        for variant in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer)), compiled):
            torch.testing.assert_close(variant(*arguments), expected, rtol=0, atol=0)
    torch.testing.assert_close(crf.decode(x, lengths), decode(tensors | own))


X, LENGTHS, viterbi = ones(2, 3, 4), torch.tensor([1, 2]), ops.viterbi_decode
test_bad_arguments = bad_arguments(
    (viterbi, (X[0], ones(4, 4), LENGTHS), {}, ValueError, "potentials should have shape"),
    (viterbi, (ones(2, 1, 4097), ones(4, 4), LENGTHS), {}, ValueError, "1 to 4096 tags"),
    (viterbi, (X, ones(3, 3), LENGTHS), {}, ValueError, r"shape \(4, 4\) for 4 tags"),
    (viterbi, (X, ones(6, 4), LENGTHS), {}, ValueError, "for fluid's matrix"),
    (viterbi, (X, ones(4, 4), LENGTHS[:1]), {}, ValueError, r"lengths should have shape \(2,\)"),
    (viterbi, (X, ones(4, 4), ones(2, 3).bool()), {}, TypeError, "lengths should hold integers"),
    (
        viterbi,
        (X, ones(4, 4), LENGTHS),
        {"start": ones(4)},
        ValueError,
        "include_bos_eos_tag=False",
    ),
    (viterbi, (X, ones(4, 4), LENGTHS, False), {"stop": ones(3)}, ValueError, "stop should have"),
    (viterbi, (X[..., :1], ones(1, 1), LENGTHS), {}, ValueError, "a single tag"),
    (ops.crf_loss, (X, ones(4, 4), LENGTHS, ones(2, 2)), {}, ValueError, "label should have shape"),
    (ops.nn.ViterbiDecoder, (ones(7, 5),), {}, ValueError, "transitions should be square"),
    (ops.nn.ViterbiDecoder, (ones(1, 1),), {}, ValueError, "a single tag"),
    (ops.nn.LinearChainCrf, (5000,), {}, ValueError, "1 to 4096 tags"),
)
