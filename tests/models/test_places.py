"""Each call, value and constant leads back to its place in the graph's file, in both formats."""

import json
import shutil

import pytest
import torch
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import NEW, JsonGraph, attribute, each_version
from torch_paddle_ops.models.assemble.loading import load
from torch_paddle_ops.models.calls.facts import facts, held_by
from torch_paddle_ops.models.calls.patterns import is_call
from torch_paddle_ops.models.read.export import open_export
from torch_paddle_ops.models.read.program_messages import Program

pytestmark = pytest.mark.host


class File:
    def __init__(self, folder):
        (self.path,) = [*folder.glob("*.json"), *folder.glob("*.pdmodel")]
        self.is_json = self.path.suffix == ".json"
        self.document = (json.loads if self.is_json else Program.FromString)(self.path.read_bytes())

    def at(self, place):
        found = self.document
        for key in place:
            found = found[key] if self.is_json or isinstance(key, int) else getattr(found, key)
        return found

    def type_at(self, place):
        return (
            self.at(place)["#"].removeprefix("1.") if self.is_json else self.at(place).type.decode()
        )

    def sizes_at(self, place):
        return (
            self.at(place)["D"][1] if self.is_json else self.at(place).type.tensor.description.sizes
        )

    def write(self):
        if self.is_json:
            self.path.write_text(json.dumps(self.document))
        else:
            self.path.write_bytes(self.document.SerializeToString())


def all_in(operations):
    for operation in operations:
        yield operation
        for block in operation.blocks:
            yield from all_in(block.operations)


@each_version
@pytest.mark.parametrize("name", ["classifier", "tagger", "decoder", "two_stage"])
def test_every_operation_and_value_has_its_place(version, name):
    file = File(version / name)
    with open_export(version / name) as export:
        graph, _ = export.read_graph()
    values = [*graph.inputs, *graph.stored]
    for operation in all_in(graph.operations):
        if operation.type not in ("variable", "parameter"):
            assert operation.type.startswith(file.type_at(operation.place))
        assert all(value.maker is operation for value in operation.values_made())
        values += operation.values_made()
        values += [each for block in operation.blocks for each in block.arguments]
        for place in operation.attribute_places.values():
            assert place[: len(operation.place)] == operation.place and file.at(place) is not None
    tensors = [value for value in values if value.shape is not None and not value.is_array]
    assert len(tensors) > 20
    for value in tensors:
        assert tuple(None if n < 0 else n for n in file.sizes_at(value.place)) == value.shape


@each_version
def test_an_option_of_a_call_can_be_changed_in_the_file(version, tmp_path):
    folder = shutil.copytree(version / "classifier", tmp_path / "model")
    (softmax,) = [
        node for node in load(folder, None)[1].calls.nodes if is_call(node, torch.softmax)
    ]
    file = File(folder)
    listed = file.at(facts(softmax).operation.attribute_places["axis"])
    if file.is_json:
        listed["D"] = 0
    else:
        listed.int = 0
    file.write()
    assert_close(ops.load_model(folder)(torch.randn(3, 3, 5, 6)).sum(0), torch.ones(4))


@each_version
def test_a_size_that_became_a_literal_leads_to_the_operator_that_lists_it(version):
    _, plan = load(version / "classifier", None)
    (reshape,) = [n for n in plan.calls.nodes if is_call(n, "reshape") and n.args[1][1:] == [4]]
    sizes = facts(reshape).operation.arguments["shape"]
    if version == NEW:  # which stacks them first
        sizes = sizes.maker.arguments["x"]
    listed = File(version / "classifier").at(sizes[1].maker.attribute_places["value"])
    assert (listed["D"] if version == NEW else listed.float) == 4


def test_a_constant_that_became_a_buffer_leads_to_its_elements(tmp_path):
    graph = JsonGraph()
    table = graph.add("assign_value", values=[1.0, 2.0], dtype="float32", shape=[1, 2])
    graph.nodes[-1]["A"].append({"N": "shape", "AT": attribute([1, 2])})
    _, plan = load(graph.save(tmp_path, graph.add("add", graph.input(), table)), None)
    (constant,) = filter(held_by, plan.calls.nodes)
    listed = File(tmp_path).at(facts(constant).operation.attribute_places["values"])
    assert [each["D"] for each in listed["D"]] == held_by(constant).elements.flatten().tolist()
