"""The paths that load_model takes, what it refuses, and that a file stays data."""

import pickle
import shutil
import tarfile

import pytest
import torch
from torch.testing import assert_close

import torch_paddle_ops as ops
from models.graphs import NEW, OLD, JsonGraph, each_version, record_of, recorded
from support.suites import run_python
from torch_paddle_ops.models.read.program_messages import Program

pytestmark = pytest.mark.host


def assert_is_the_classifier(path, version):
    inputs, (expected,) = recorded(version / "classifier")
    assert_close(ops.load_model(path)(**inputs), expected)


def assert_refused(path, message):
    with pytest.raises(ValueError, match=f"(?s)^load_model: .*{message}"):
        ops.load_model(path)


def graph_file(folder):
    return next(path for path in folder.glob("inference.*") if path.suffix in (".json", ".pdmodel"))


@pytest.fixture
def folder(version, tmp_path):
    return shutil.copytree(version / "classifier", tmp_path / "classifier")


@each_version
def test_kinds_of_path(version, folder, tmp_path):
    (folder / "config.json").write_text('{"labels": []}')
    with tarfile.open(tmp_path / "model.tar.gz", "w:gz") as archive:
        archive.add(folder, "some/folder")
    (tmp_path / "links").mkdir()
    for file in folder.iterdir():
        (tmp_path / "links" / file.name).symlink_to(file)
    paths = [str(folder), graph_file(folder), folder / "inference"]
    for path in [*paths, tmp_path / "model.tar.gz", tmp_path / "links"]:
        assert_is_the_classifier(path, version)
    assert_refused(tmp_path, "several models.*'classifier/inference.*'links/inference")
    with pytest.raises(FileNotFoundError):
        ops.load_model(tmp_path / "nothing")


@pytest.mark.parametrize(("graph", "weights"), [("__model__", "__params__"), ("model", "params")])
def test_names_of_paddle_1(graph, weights, tmp_path):
    shutil.copy(OLD / "classifier/inference.pdmodel", tmp_path / graph)
    shutil.copy(OLD / "classifier/inference.pdiparams", tmp_path / weights)
    assert_is_the_classifier(tmp_path, OLD)


def test_one_model_in_both_formats(tmp_path):
    shutil.copytree(NEW / "classifier", tmp_path, dirs_exist_ok=True)
    shutil.copy(OLD / "classifier/inference.pdmodel", tmp_path)
    assert_is_the_classifier(tmp_path, NEW)


def test_a_file_for_each_weight_stays_inside_its_folder(tmp_path):
    for number, name in enumerate(["inner/w", "../w", str(tmp_path / "w")]):
        graph, weight = JsonGraph(), torch.tensor([1.0, 2.0])
        result = graph.add("add", graph.input(), graph.weight(name, weight))
        folder = graph.save(tmp_path / str(number), result, combined=False)
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(record_of(weight))
    assert ops.load_model(tmp_path / "0")(torch.ones(1, 2)).tolist() == [[2, 3]]
    assert_refused(tmp_path / "1", "no file in its folder")
    assert_refused(tmp_path / "2", "no file in its folder")


@each_version
def test_wrong_weights(version, folder):
    weights = folder / "inference.pdiparams"
    whole = weights.read_bytes()
    for data, message in [
        (
            (version / "tagger/inference.pdiparams").read_bytes(),
            "weights of another graph: .* should be",
        ),
        (whole + record_of(torch.ones(1)), "weights of another graph: it has more"),
        (whole[:-1], "is cut short"),
        (b"", "has 0 tensors where the graph has"),
        (bytes(byte ^ 0x5A for byte in whole), "encrypted"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    ]:
        weights.write_bytes(data)
        assert_refused(folder, f"inference.pdiparams .*{message}")
    weights.unlink()
    assert_refused(folder, "lacks the weights")


@each_version
def test_wrong_graph(version, folder):
    graph = graph_file(folder)
    whole = graph.read_bytes()
    for data, message in [
        *((whole[:size], "cut short") for size in range(0, len(whole) - 40, len(whole) // 50)),
        (bytes(byte ^ 0x5A for byte in whole), "encrypted"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b'{"program": ' + b"[" * 100_000, "cut short or damaged"),
    ]:
        graph.write_bytes(data)
        assert_refused(folder, f"{graph.name} .*{message}")


def test_other_kinds_of_file(tmp_path):
    assert_refused(tmp_path, "holds no graph of an exported model, only nothing")
    for name, message in [
        ("model.pdparams", "without a graph.*set_state_dict"),
        ("m.nb", "Paddle Lite"),
    ]:
        (tmp_path / name).write_bytes(b"\x02\x00v2.10")
        assert_refused(tmp_path, message)
        assert_refused(tmp_path / name, message)
    assert_refused(OLD / "tagger/inference.pdiparams", "pass the graph beside it")
    with pytest.raises(ValueError, match="open it with load_model"):
        ops.load(OLD / "tagger")


def lacking_graph(folder):
    graph = JsonGraph()
    value = graph.input(lod=[[0, 1]])
    for _ in range(2):
        value = graph.add("unheard_of", value)
    value = graph.add("relu", value, leak=0.5)
    return graph.save(folder, graph.add("relu", value))


def test_all_that_we_lack_is_listed_with_its_count(tmp_path):
    lines = ["1 x relu with leak=0.5", r"1 x the ragged \(LoD\) input 'x'", "2 x unheard_of"]
    assert_refused(lacking_graph(tmp_path), "\n  ".join(lines))


def test_refusal_is_a_few_lines_however_much_we_lack(tmp_path):
    graph = JsonGraph()
    value = graph.add("add_n", *(graph.input(f"slot_{i}", lod=[[0, 1]]) for i in range(400)))
    for number in range(30):
        value = graph.add(f"absent_{number}", value)
    with pytest.raises(ValueError) as refusal:
        ops.load_model(graph.save(tmp_path, value))
    lines = str(refusal.value).splitlines()
    assert len(lines) == 11
    assert lines[-3:-1] == ["  400 x the ragged (LoD) input 'slot_0', or the like", "  and 24 more"]


def test_state_that_a_call_changes_is_refused(tmp_path):
    graph = JsonGraph()
    total = graph.add("add_", graph.weight("total", torch.zeros(1, 2)), graph.input())
    assert_refused(graph.save(tmp_path, total), "the state 'total', which each call changes")


def test_in_place_operator_changes_later_reads_but_not_the_input(tmp_path):
    graph, x = JsonGraph(), torch.tensor([[-1.0, 2.0]])
    graph.add("relu_", variable := graph.input())
    assert ops.load_model(graph.save(tmp_path, variable))(x).tolist() == [[0, 2]]
    assert x.tolist() == [[-1, 2]]


def test_assignment_to_another_variable(tmp_path):
    graph = JsonGraph()
    source, target = graph.input("source"), graph.add("relu", graph.input("x"))
    before = graph.add("tanh", target)
    graph.add("assign_out_", source, target)
    x, source = torch.rand(2, 1, 2)
    assert_close(
        ops.load_model(graph.save(tmp_path, before, target))(source, x), (x.tanh(), source)
    )


def test_show(tmp_path):
    output = run_python(
        "-m", "torch_paddle_ops", "show", lacking_graph(tmp_path), "--operators"
    ).stdout
    assert output.splitlines() == [
        "Inputs:",
        "  x: float32 (?, 2)  MISSING: ragged (LoD) inputs",
        "Outputs:",
        "  out0: float32 (?, 2)",
        "Operators:",
        "  unheard_of_0: float32 (?, 2) = unheard_of(x)  MISSING: unheard_of",
        "  unheard_of_1: float32 (?, 2) = unheard_of(unheard_of_0)  MISSING: unheard_of",
        "  relu_0: float32 (?, 2) = relu(unheard_of_1)  MISSING: relu with leak=0.5",
        "  relu_1: float32 (?, 2) = relu(relu_0)",
        "Missing:",
        "  1 x relu with leak=0.5",
        "  2 x unheard_of",
    ]
    result = run_python("-m", "torch_paddle_ops", "show", tmp_path / "none", check=False)
    assert result.returncode == 1 and "Traceback" not in result.stderr


def test_newer_versions_are_tried_with_one_warning(tmp_path):
    graph = JsonGraph(version=5)
    graph.save(tmp_path / "new", graph.input())
    shutil.copytree(OLD / "classifier", tmp_path / "old")
    program = Program.FromString((tmp_path / "old/inference.pdmodel").read_bytes())
    program.version.number = 4_000_000
    (tmp_path / "old/inference.pdmodel").write_bytes(program.SerializeToString())
    for name in ("new", "old"):
        with pytest.warns(UserWarning, match="the graph has format version") as caught:
            ops.load_model(tmp_path / name)
        assert len(caught) == 1


AWKWARD_NAMES = [
    *[
        "forward",
        "training",
        "code",
        "graph",
        "meta",
        "input_names",
        "_modules",
        "_input_0",
        "self",
    ],
    *[
        "torch",
        "F",
        "named",
        "class",
        "None",
        "__class__",
        "__dict__.x",
        "0",
        "007",
        "",
        ".",
        "a",
        "a.b",
    ],
    *["a.weight.c", "a.weight", "a.bias", "a.in_features.w_0", "x y", "x/y", "é", "٣", "n" * 5000],
    *["a." * 5000, '"); raise SystemExit("', "x\nraise SystemExit", "{0}", "float32_example"],
]


@pytest.mark.parametrize("operator", ["add", "matmul"])
def test_names_never_become_code_or_replace_an_attribute(operator, tmp_path):
    graph, expected, inputs, results = JsonGraph(), [], {}, []
    for name in AWKWARD_NAMES:
        inputs[name], weight = torch.randn(2, 2), torch.randn(2, 2)
        results.append(graph.add(operator, graph.input(name), graph.weight(name, weight)))
        expected.append(getattr(torch, operator)(inputs[name], weight))
    model = ops.load_model(graph.save(tmp_path, *results))
    assert len(list(model.parameters())) == len(AWKWARD_NAMES)
    assert model.code.isascii() and model.training is False
    by_name = {name: tensor for name, tensor in inputs.items() if name != "self"}
    by_name["self_1"] = inputs["self"]
    for other in (model, pickle.loads(pickle.dumps(model))):
        assert_close(list(other(*inputs.values())), expected)
        assert_close(list(other(**by_name)), expected)


def test_sizes_are_checked_before_anything_is_allocated(tmp_path):
    graph = JsonGraph()
    vast = graph.add("full", shape=(10**6,) * 2, value=1.0, dtype="float32")
    graph.nodes[-1]["A"].append({"N": "shape", "AT": {"#": "1.a_intarray", "D": [10**6] * 2}})
    assert "1000000" in ops.load_model(graph.save(tmp_path / "constant", vast)).code

    graph = JsonGraph()
    folder = graph.save(
        tmp_path / "weight", graph.weight("w", torch.ones(1).expand([127] * 6)), combined=False
    )
    header = record_of(torch.ones([1] * 6))[:-4].replace(b"\x10\x01", b"\x10\x7f")
    (folder / "inference.pdiparams").write_bytes(header)
    assert_refused(folder, "is cut short")


def test_nesting_has_a_limit(tmp_path):
    graph = JsonGraph()
    condition, nodes = graph.input(), []
    for _ in range(17):
        regions = [{"blocks": [{"args": [], "ops": ops}]} for ops in (nodes, [])]
        nodes = [{"#": "1.if", "A": [], "I": [{"%": condition}], "O": [], "regions": regions}]
    graph.nodes += nodes
    assert_refused(graph.save(tmp_path, condition), "more than 16 deep")


def test_seeded_mutations(request, tmp_path):
    count = 30_000 if request.config.getoption("fuzz") else 400
    progress = tmp_path / "seed"
    environment = {"FUZZ_PROGRESS": str(progress)}
    result = run_python("-m", "models.fuzz_load_model", count, environment=environment, check=False)
    assert result.returncode == 0, f"seed {progress.read_text()}: {result.stderr[-3000:]}"
    loaded, refused = map(int, result.stdout.split())
    assert min(loaded, refused) > count / 20


def test_batch_norm_on_a_value_of_unknown_rank_is_refused(tmp_path):
    graph = JsonGraph()
    x = graph.add("relu", graph.input())
    graph.nodes[-1]["O"][0]["TT"] = {"#": "NULL"}
    weights = [graph.weight(name, torch.ones(2)) for name in "abcd"]
    with pytest.raises(ValueError, match=r"batch_norm.*rank"):
        ops.load_model(graph.save(tmp_path, graph.add("batch_norm", x, *weights)))
