"""LinearChainCrf's constraints and checkpoints, and allowed_transitions."""

import copy
import importlib.util
import itertools
import pickle
import re

import pytest
import torch
from torch import ones

import torch_paddle_ops as ops
from support.harness import bad_arguments

BIO = ["O", "B-PER", "I-PER", "B-LOC", "I-LOC"]
BIOES = [*BIO, "E-PER", "S-PER", "E-LOC"]
SENTENCE = {
    "BIO": r"(O |B-(\w+) (I-\2 )*)*",
    "BIOES": r"(O |S-\w+ |B-(\w+) (I-\2 )*E-\2 )*",
}
either_scheme = pytest.mark.parametrize(("tags", "scheme"), [(BIO, "BIO"), (BIOES, "BIOES")])


def constrained(tags=BIOES, scheme="BIOES", **options):
    constraints = ops.allowed_transitions(tags, scheme)
    return ops.nn.LinearChainCrf(len(tags), constraints=constraints, **options)


def well_formed_paths(tags, scheme, steps):
    paths = itertools.product(range(len(tags)), repeat=steps)
    return [p for p in paths if re.fullmatch(SENTENCE[scheme], "".join(f"{tags[t]} " for t in p))]


@either_scheme
def test_constraints_leave_just_the_well_formed_paths(tags, scheme, route, device):
    crf = constrained(tags, scheme, reduction="none").to(device, torch.float64)
    x, lengths = 3 * torch.randn(1, 4, len(tags)).double().to(device), torch.tensor([4])
    paths = torch.tensor(well_formed_paths(tags, scheme, 4), device=device)
    scores = x[0, range(4), paths].sum(1) + crf.transitions[paths[:, :-1], paths[:, 1:]].sum(1)
    scores = scores + crf.start[paths[:, 0]] + crf.stop[paths[:, -1]]
    torch.testing.assert_close(crf(x, lengths, paths[-1:]), -scores.log_softmax(0)[-1:])
    assert crf.decode(x, lengths)[1][0].equal(paths[scores.argmax()])
    has_tag = torch.nn.functional.one_hot(paths, len(tags))
    expected = (scores.softmax(0)[:, None, None] * has_tag).sum(0)
    torch.testing.assert_close(crf.marginals(x, lengths)[0], expected)
    assert crf(x, lengths, torch.tensor([[0, 2, 0, 0]], device=device)) == torch.inf


def test_tags_need_no_kind():
    transitions, first, last = ops.allowed_transitions(("B", "I", "O"), "BIO")
    assert transitions.int().tolist() == [[1, 1, 1], [1, 1, 1], [1, 0, 1]]
    assert first.tolist() == [True, False, True] and last.all()


def masked_batch(device):
    mask = torch.tensor([[0, 1, 0, 1], [1, 1, 1, 0]], device=device).bool()
    label = torch.tensor([[-100, 1, -100, 5], [0, 3, 7, -100]], device=device)
    return torch.randn(2, 4, 8, device=device), label, mask


def test_gradcheck_with_a_mask_and_constraints(route, device):
    crf, (x, label, mask) = constrained().to(device, torch.float64), masked_batch(device)

    def loss(x, *values):
        parameters = dict(zip(crf.state_dict(), values, strict=True))
        return torch.func.functional_call(crf, parameters, (x, None, label), {"mask": mask})

    inputs = (x.double().requires_grad_(), *crf.parameters())
    assert torch.autograd.gradcheck(loss, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(loss, inputs, fast_mode=True)


def test_weight_decay_keeps_the_parameters_finite(device):
    crf, (x, label, mask) = constrained().to(device), masked_batch(device)
    optimizer = torch.optim.SGD(crf.parameters(), lr=0.1, weight_decay=0.1)
    before = crf(x, None, label, mask=mask)
    before.backward()
    optimizer.step()
    assert all(parameter.isfinite().all() for parameter in crf.parameters())
    assert crf(x, None, label, mask=mask) < before


@pytest.mark.host
def test_constraints_outlast_copies_and_the_meta_device():
    crf, (x, _, mask) = constrained(), masked_batch("cpu")
    assert list(crf.state_dict()) == ["transitions", "start", "stop"]
    with torch.device("meta"):
        emptied, assigned = constrained(), constrained()
    emptied.to_empty(device="cpu").load_state_dict(crf.state_dict())
    assigned.load_state_dict(crf.state_dict(), assign=True)
    expected = crf.marginals(x, mask=mask)
    assert expected[0, 1, 2] == 0
    for other in (emptied, assigned, copy.deepcopy(crf), pickle.loads(pickle.dumps(crf))):
        assert other.marginals(x, mask=mask).equal(expected)


@pytest.mark.host
def test_every_method_compiles():
    crf, (x, label, mask) = constrained(reduction="token_mean"), masked_batch("cpu")

    def call(x, mask):
        paths = crf.decode(x, mask=mask, padding_value=-1)[1]
        return crf(x, None, label, mask=mask), crf.marginals(x, mask=mask), paths

    results = []
    for function in (call, torch.compile(call, fullgraph=True, backend="aot_eager")):
        outputs = function(x, mask.long())
        results.append([*outputs, *torch.autograd.grad(outputs[0], list(crf.parameters()))])
    torch.testing.assert_close(*results)


@pytest.mark.skipif(not importlib.util.find_spec("torchcrf"), reason="needs pytorch-crf")
def test_checkpoint_of_pytorch_crf(route, device):
    theirs = importlib.import_module("torchcrf").CRF(11).to(device)
    ours = ops.nn.LinearChainCrf(11, reduction="token_mean").to(device)
    state = {name: t.normal_() for name, t in torch.nn.Sequential(theirs).state_dict().items()}
    torch.nn.Sequential(ours).load_state_dict(state)
    assert "0.end_transitions" in state

    x, label = 3 * torch.randn(30, 6, 11, device=device), torch.randint(11, (30, 6), device=device)
    mask = (torch.arange(30)[:, None] <= torch.randint(30, (6,))).to(device)
    losses = (
        ours(x.transpose(0, 1), None, label.t(), mask=mask.t()),
        -theirs(x, label, mask, "token_mean"),
    )
    sum(losses).backward()
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(ours.transitions.grad, theirs.transitions.grad, rtol=1e-4, atol=1e-5)
    paths = ours.decode(x.transpose(0, 1), mask=mask.t())[1]
    as_lists = [path[steps].tolist() for path, steps in zip(paths, mask.t(), strict=True)]
    assert as_lists == theirs.decode(x, mask)


allowed, Crf, THREE = ops.allowed_transitions, ops.nn.LinearChainCrf, (ones(2, 2), ones(2), ones(2))
test_bad_arguments = bad_arguments(
    (allowed, (BIO, "IOB"), {}, ValueError, "scheme"),
    (allowed, (BIOES, "BIO"), {}, ValueError, "but got 'E-PER'"),
    *[
        (allowed, (["O", name], "BIO"), {}, ValueError, f"but got '{name}'")
        for name in ("PER-B", "B_PER", "B-", "O-PER", "BI", "")
    ],
    (allowed, (["O", "B", "O"], "BIO"), {}, ValueError, "'O' is repeated"),
    (allowed, ([], "BIO"), {}, ValueError, "at least one"),
    (allowed, ({"B": 1, "O": 0}, "BIO"), {}, TypeError, "in the order of their numbers"),
    (allowed, ([0, 1], "BIO"), {}, TypeError, "should be a name"),
    (Crf, (2,), {"constraints": [(0, 1), (1, 0), (1, 1)]}, TypeError, "three tensors"),
    (Crf, (2,), {"constraints": THREE}, TypeError, "should be bool"),
    (Crf, (3,), {"constraints": [t.bool() for t in THREE]}, ValueError, "should have shapes"),
)
