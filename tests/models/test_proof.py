"""What is proved of each call's dtype and shape. Each proof is checked against a real call."""

import operator
import tarfile

import numpy as np
import pytest
import torch

from models.compare import arrays_of
from models.graphs import OLD, RECORDINGS, JsonGraph, each_version
from torch_paddle_ops.models.assemble.loading import load
from torch_paddle_ops.models.calls import markers
from torch_paddle_ops.models.calls.facts import block_of, facts, held_by, input_of
from torch_paddle_ops.models.calls.patterns import proved_type, shape_of
from torch_paddle_ops.models.calls.proof.kinds import TensorType
from torch_paddle_ops.models.calls.proof.propagate import prove_types
from torch_paddle_ops.models.calls.proof.sizes import Size
from torch_paddle_ops.models.calls.sequence import Calls
from torch_paddle_ops.models.calls.statements import Statements
from torch_paddle_ops.models.changes import tensor_at
from torch_paddle_ops.models.graph import Block, Value
from torch_paddle_ops.models.optimize.rewrite import run_call

pytestmark = pytest.mark.host


class Checker:
    """Runs a model's calls one by one, and compares each result with its proof."""

    def __init__(self, folder):
        self.model, self.plan = load(folder, None)
        self.statements = Statements(self.plan.calls)
        prove_types(self.plan.calls)
        self.tensors = self.with_shape = 0

    def run(self, inputs):
        self.values, self.sizes = {}, {}
        self.names = {"max": max, "min": min, "broadcast": lambda a, b: b if a == 1 else a}
        for position, node in enumerate(self.plan.calls.inputs()):
            self.values[node] = inputs[input_of(node).name]
            self.names[f"input{position}"] = self.values[node].shape
        self.run_block(None)

    def value_of(self, argument):
        return torch.fx.map_arg(argument, self.__getitem__)

    def __getitem__(self, node):
        if held := held_by(node):
            tensor = tensor_at(self.model, self.plan.names.key_of(held), "test")
            return tensor.t() if held.is_transposed else tensor
        if node.op == "get_attr":
            return False
        return run_call(node, self) if node.target is getattr else self.values[node]

    def run_block(self, block):
        outer_sizes = dict(self.sizes)
        for node in self.statements.statement_nodes(block):
            if node.target is markers.loop:
                self.run_loop(node)
            elif node.target is markers.branch:
                side = 0 if self.value_of(node.args[0]) else 1
                taken, results = self.statements.sides(node)[side]
                self.run_block(taken)
                for user, result in zip(node.users, results, strict=True):
                    self.note(user, self.value_of(result))
            else:
                self.note(node, run_call(node, self))
        self.sizes = outer_sizes

    def run_loop(self, node):
        variables = self.statements.loop_variables(node)
        state = self.value_of([each.args[0] for each in variables])
        while state[0]:
            outer_sizes = dict(self.sizes)
            for variable, value in zip(variables, state, strict=True):
                self.note(variable, value)
            self.run_block(block_of(variables[0]))
            state = self.value_of([markers.next_value(each) for each in variables])
            self.sizes = outer_sizes
        for user in node.users:
            self.note(user, state[variables.index(user.args[1])])

    def note(self, node, value):
        self.values[node] = value
        self.check(facts(node).proved, value, node.format_node())
        self.tensors += torch.is_tensor(value)
        self.with_shape += proved_type(node).shape is not None

    def check(self, proved, value, where):
        if isinstance(proved, tuple):
            for pair in zip(proved, value, strict=False):
                self.check(*pair, where)
        elif isinstance(proved, Size):
            assert value == self.sizes.setdefault(proved, value), where
            assert value >= 0 or not proved.is_never_negative, where
            if "?" not in (formula := repr(proved)):
                for position, node in enumerate(self.plan.calls.inputs()):
                    formula = formula.replace(f"{input_of(node).name}[", f"input{position}[")
                assert value == eval(formula, self.names), f"{where}: {formula}"
        elif isinstance(proved, TensorType):
            assert proved.dtype is None or proved.dtype == value.dtype, where
            for pair in (
                zip(proved.shape, value.shape, strict=True) if proved.shape is not None else ()
            ):
                self.check(*pair, where)


@torch.no_grad()
def checked(folder):
    checker = Checker(folder)
    for saved in map(np.load, folder.glob("*.npz")):
        checker.run({name: torch.tensor(x) for name, x in arrays_of(saved, "input").items()})
    return checker


def test_every_proof_holds_for_the_recorded_operators(tmp_path):
    with tarfile.open(RECORDINGS / "operators-2.6.2.tar.xz") as recording:
        recording.extractall(tmp_path, filter="data")
    checkers = [checked(folder) for folder in tmp_path.iterdir()]
    assert sum(each.with_shape for each in checkers) > 900


@each_version
def test_every_proof_holds_for_the_recorded_models(version):
    checkers = {folder.name: checked(folder) for folder in version.iterdir()}
    assert checkers["classifier"].with_shape == checkers["classifier"].tensors


def result_of(folder):
    _, plan = load(folder, None)
    prove_types(plan.calls)
    return plan.calls.output_node().args[0]


def sources_of(size):
    return sorted(map(str, size.sources()))


@each_version
def test_batch_follows_from_the_input_and_classes_from_the_head(version):
    batch, classes = proved_type(result_of(version / "classifier")).shape
    assert (repr(batch), sources_of(batch)) == ("image[0]", ["image[0]"])
    assert (classes.fixed, sources_of(classes)) == (4, ["linear_0.w_0[1]"])


def test_two_ways_to_halve_a_map_are_proved_equal(tmp_path):
    graph, halved = JsonGraph(), {"strides": [2, 2], "shape": [1, 2, -1, -1]}
    x = graph.input(shape=[1, 2, -1, -1])
    wide = graph.add(
        "conv2d", x, graph.weight("a", torch.ones(2, 2, 3, 3)), paddings=[1, 1], **halved
    )
    point = graph.add(
        "conv2d", x, graph.weight("b", torch.ones(2, 2, 1, 1)), paddings=[0, 0], **halved
    )
    total = result_of(graph.save(tmp_path, graph.add("add", wide, point, shape=halved["shape"])))
    assert proved_type(total.args[0]) == proved_type(total.args[1]) == proved_type(total)
    _, channels, height, _ = proved_type(total).shape
    assert (sources_of(channels), sources_of(height)) == (
        ["a[0]", "b[0]"],
        ["a[2]", "b[2]", "x[2]"],
    )
    assert repr(height) == "((x[2] + 1) // (2))"


def test_wrong_declaration_is_no_proof_and_is_put_right(tmp_path):
    graph = JsonGraph()
    product = graph.add("matmul", graph.input(), graph.weight("w", torch.eye(2)), shape=[-1, 7])
    wrong = result_of(graph.save(tmp_path / "a", product))
    assert (facts(wrong).declared.shape, shape_of(wrong)) == ((None, 7), (None, 2))

    graph = JsonGraph()
    squeezed = graph.add("squeeze", graph.input(), graph.integers(0), shape=[2])
    result = result_of(graph.save(tmp_path / "b", squeezed))
    assert (shape_of(result), proved_type(result)) == (None, TensorType(torch.float32, None))


def test_nothing_is_proved_past_a_layer_that_may_do_anything():
    model, plan = load(OLD / "classifier", None)
    model.head.register_forward_hook(lambda *_: None)
    prove_types(plan.calls)
    assert proved_type(plan.calls.output_node().args[0]) == TensorType()


@pytest.mark.parametrize(
    ("step", "expected"),
    [
        (lambda calls, x: calls.add_call(operator.mul, x, 2.0), (torch.float32, "(x[0], 2)")),
        (lambda calls, x: calls.add_call(torch.cat, [x, x], 1), (torch.float32, "(x[0], ?)")),
        (lambda calls, x: calls.add_call("unsqueeze", x, 0), (torch.float32, "None")),
        (lambda calls, x: calls.add_call("long", x), (None, "(x[0], 2)")),
    ],
)
def test_loop_variable_keeps_only_what_every_step_keeps(step, expected):
    calls = Calls()
    x = calls.add_input(Value("x", torch.float32, (None, 2)))
    with calls.coming_from(None, Block([], [], [], [])):
        variable = calls.add_call(markers.loop_variable, x)
        facts(variable).carry = calls.add_call(markers.carry, variable, step(calls, variable))
    last = calls.add_call(markers.after_loop, calls.add_call(markers.loop, variable), variable)
    prove_types(calls)
    for node in (variable, last):
        assert (proved_type(node).dtype, repr(proved_type(node).shape)) == expected


def test_formula_that_would_grow_without_bound_becomes_unknown():
    size = Size.unknown() + 3
    for _ in range(200):
        size = size * size + size // 7
    assert size.fixed is None and len(size.terms) <= 16


def test_float32_that_does_not_follow_the_module_is_not_proved(tmp_path):
    graph = JsonGraph()
    halves = graph.add("cast", graph.input(of="i64"), dtype="float32")
    graph.save(tmp_path, halves, graph.add("cast", halves, of="i64", dtype="int64"))
    copy, _ = result_of(tmp_path)
    in_modules_dtype = copy.args[0]
    exact = in_modules_dtype.args[0]
    assert (proved_type(in_modules_dtype).dtype, proved_type(exact).dtype) == (torch.float32, None)
