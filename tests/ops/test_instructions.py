"""The instructions of a prepared run. models/test_prepared_runs.py tests whole models."""

import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from support import prepared_calls as calls
from support.harness import needs_kernels
from torch_paddle_ops._core.extension import native

pytestmark = [pytest.mark.host, needs_kernels]
SIZES = [1, 2, 3, 7, 8, 17, 33]


def laid_out_at_random(draw, *shape):
    """Its dimensions lie in any order, and perhaps with gaps."""
    order = draw.sample(range(len(shape)), len(shape))
    step = draw.choice([1, 1, 2])
    whole = torch.randn([shape[dim] * step for dim in order])
    spaced = whole[(slice(None, None, step),) * len(shape)]
    return spaced.permute([order.index(dim) for dim in range(len(shape))])


def random_maps(count):
    draw = random.Random(0)
    for _ in range(count):
        yield draw, laid_out_at_random(draw, draw.randint(1, 2), *draw.choices(SIZES, k=3))


def test_arithmetic_broadcasts_any_layouts():
    for draw, x in random_maps(60):
        shape = [draw.choice([1, size]) for size in x.shape][draw.randint(0, 3) :]
        other = laid_out_at_random(draw, *shape)
        calls.check_arithmetic(x, other)
        calls.check_arithmetic(other, x)


def test_activations_moves_and_resizes():
    for draw, x in random_maps(40):
        calls.check_activations(x * 4)
        calls.check_moves(x)
        calls.check_resizes(x, [draw.randint(2, 40), draw.randint(2, 40)])


def test_rows_along_any_dimension():
    for draw, x in random_maps(60):
        calls.check_rows(x, draw.randint(-4, 3))
    calls.check_rows(torch.randn(3, 6625), 1)


@pytest.mark.parametrize("columns", [2, 5, 19, 131])
@pytest.mark.parametrize("value", [torch.nan, torch.inf, -torch.inf, 3.0])
def test_rows_with_ties_and_values_that_are_not_finite(value, columns):
    x = torch.randn(70, columns).clamp(max=2)
    calls.check_rows(x.masked_fill(torch.rand(x.shape) < 1.5 / columns, value), 1)


def test_pools():
    for draw, x in random_maps(60):
        taps = draw.randint(1, min(*x.shape[2:], 9))
        calls.check_pools(x, taps, draw.randint(1, 3), draw.randint(0, taps // 2))


def test_pads():
    for draw, x in random_maps(60):
        calls.check_pads(x, [draw.randint(0, 4) for _ in range(4)])


def test_instance_norm_with_any_mean():
    for draw, x in random_maps(40):
        if x[0, 0].numel() > 1:
            calls.check_instance_norm(x + draw.choice([0, 1e4]))
    calls.check_instance_norm(torch.randn(1, 3, 300, 400))


def test_attention():
    draw = random.Random(0)
    for _ in range(25):
        calls.check_attention(
            draw.randint(1, 3), *draw.choices([*SIZES, 130], k=2), draw.choice(SIZES)
        )


def test_chains_work_in_place_only_where_nothing_else_reads():
    draw = random.Random(0)
    steps = [
        lambda a, b: ("arithmetic", [1, a, b], torch.add),
        lambda a, b: ("arithmetic", [2, a, b], torch.sub),
        lambda a, b: ("softmax", [a, 1], lambda x, _: x.softmax(1)),
        lambda a, b: ("permute", [a, [1, 0]], lambda x, _: x.mT),
    ]
    for _ in range(300):
        values, instructions = [torch.randn(19, 19)], []
        for _ in range(8):
            a, b = (draw.choice(range(len(values))[-count:]) for count in (2, 4))
            name, arguments, function = draw.choice(steps)((a,), (b,))
            instructions.append((name, arguments))
            values.append(function(values[a], values[b]))
        wanted = [draw.randint(0, 7), 8]
        run = native.PreparedRun(instructions, [(each,) for each in wanted], [], [])
        expected = [values[each] for each in wanted]
        torch.testing.assert_close(run.call((values[0].clone(),)), expected, rtol=1e-4, atol=1e-4)


def test_inner_values_use_the_memory_of_a_later_result():
    x = torch.randn(1024, 64)
    instructions = [("softmax", [(0,), 1]), ("reduce", [(1,), 2, [1], True])]
    instructions.append(("arithmetic", [1, (0,), (2,)]))
    run = native.PreparedRun(instructions, [(3,)], [], [])

    def call():
        with torch.profiler.profile(profile_memory=True) as profile:
            (result,) = run.call((x,))
        return result, sum(max(0, event.self_cpu_memory_usage) for event in profile.events())

    with ThreadPoolExecutor(1) as pool:  # a new thread has no arena yet
        result, allocated = pool.submit(call).result()
    torch.testing.assert_close(result, x + x.softmax(1).amax(1, keepdim=True))
    assert x.nbytes <= allocated < 1.1 * x.nbytes


MAP = torch.ones(1, 4, 5, 6)
WRONG = [
    ("arithmetic", 1, MAP, torch.ones(5)),
    ("arithmetic", 9, MAP, MAP),
    ("reshape", MAP, [7, -1]),
    ("reshape", MAP, [2**62, 2**62]),
    ("permute", MAP, [0, 1, 1, 2]),
    ("index", MAP, [1]),
    ("split", MAP, [3, 3], 1),
    ("join", [MAP, MAP.mT], 1),
    ("pad", MAP, [6, 0], 1, torch.ones(())),
    ("pad", MAP, [1] * 10, 0, torch.ones(())),
    ("instance_norm", MAP[:, :, :1, :1], torch.ones(4), torch.ones(4), 1e-5),
    ("softmax", MAP, 4),
    ("softmax", MAP),
    ("resize", MAP, 0, [2**40, 2**40], None),
    ("pool", MAP, True, [9, 9], [1, 1], [0, 0], [0, 0], False, False, False),
    ("layer_norm", MAP, torch.ones(5), torch.ones(5), 1e-5),
    ("attend", MAP, MAP.mT, MAP, None, 1.0),
    ("linear", MAP, None, torch.ones(1, 5, 16), torch.ones(3), 0, torch.ones(4)),
    ("softmax", MAP.double(), 1),
    ("softmax", MAP[:0], 1),
    ("no such instruction", MAP),
]


@pytest.mark.parametrize("instruction", WRONG, ids=lambda each: each[0])
def test_wrong_instruction_leaves_the_error_to_the_ordinary_calls(instruction):
    run, inputs = calls.run_of(*instruction)
    assert run.call(inputs) is None


def test_cache_of_plans_is_bounded():
    run, _ = calls.run_of("softmax", MAP, 0)
    for size in [*range(1, 200), 1]:
        assert torch.equal(run.call((torch.ones(1, size),))[0], torch.ones(1, size))
    assert run.plan_count() == 64
