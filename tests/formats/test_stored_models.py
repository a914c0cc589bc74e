"""What users stored of a loaded model keeps working. Format 3 is commit 7ffb450."""

import copy
import importlib
import inspect
import io
import pickle
import pickletools
import pkgutil
import tarfile
import zipfile

import pytest
import torch
from torch import nn
from torch.testing import assert_close

import torch_paddle_ops as ops
from formats.record import FOLDER, parameters_of
from formats.record_models import EXPORTED
from formats.test_stored_formats import assert_only_gained_optional_parameters
from models.compare import assert_saves_the_same_files, converted_model
from models.graphs import NEW, OLD
from support.harness import each, kernels_run
from torch_paddle_ops.models import runtime
from torch_paddle_ops.models.calls.facts import Held
from torch_paddle_ops.models.translate import layer_calls, tracing

pytestmark = pytest.mark.host


@pytest.fixture(autouse=True)
def _no_gradients():
    with torch.no_grad():
        yield


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    folder = tmp_path_factory.mktemp("format-3")
    with tarfile.open(FOLDER / "format-3-models.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


def stored_in(folder):
    return torch.load(folder / "models.pt", weights_only=False)


def every_record(root):
    folders = sorted(path.parent for path in root.glob("*/models.pt"))
    assert len(folders) > 50
    return [(folder, stored_in(folder)) for folder in folders]


def assert_gives(result, record, kind, folder=""):
    # The recording's processor may have rounded otherwise.
    options = {"rtol": 1e-4, "atol": 1e-4, "equal_nan": True}
    expected = each(record["outputs"][kind])
    assert_close(each(result), expected, **options, msg=lambda text: f"{folder}, {kind}: {text}")


def pickled(model, **options):
    torch.save(model, file := io.BytesIO(), **options)
    return file.getvalue()


def unpickled(data):
    return torch.load(io.BytesIO(data), weights_only=False)


def test_pickles_run_and_can_be_pickled_again(root):
    for folder, record in every_record(root):
        for kind, model in record["models"].items():
            for other in (model, unpickled(pickled(model))):
                assert_gives(other(**record["inputs"]), record, kind, folder)


@pytest.mark.parametrize(
    ("name", "kernel"), [("wide", "fused_conv2d"), ("recurrent", "fused_lstm")]
)
def test_optimised_pickle_runs_the_kernels(root, name, kernel):
    record = stored_in(root / name)
    with kernels_run(kernel):
        record["models"]["optimised"](**record["inputs"])


def test_pickles_save_and_optimise(root, tmp_path):
    for folder, record in every_record(root):
        for kind in record["models"].keys() & {"loaded", "cut"}:
            model, saved = record["models"][kind], tmp_path / f"{folder.name} {kind}"
            fast = ops.optimize_for_inference(model)
            assert_gives(fast(**record["inputs"]), record, kind, folder)
            if kind == "cut":
                ops.save_model(model, saved, source=folder / "export")
                model, saved = ops.load_model(saved), tmp_path / f"{folder.name} whole"
            assert_saves_the_same_files(model, folder / "export", saved)


@pytest.mark.filterwarnings("ignore:.*lacks the weights of one element")
def test_state_dicts_fill_the_models_of_today(root):
    # An optimised model has fused layers only where the kernels run, as they did in the recording.
    has_fused_layers = ops.build_info()["instruction_set"] in ("AVX2", "AVX-512", "NEON")
    for folder, record in every_record(root):
        models = {"loaded": ops.load_model(folder / "export")}
        models["optimised in float64"] = ops.optimize_for_inference(
            copy.deepcopy(models["loaded"]).double()
        )
        if has_fused_layers:
            models["optimised"] = ops.optimize_for_inference(models["loaded"])
        if "cut" in record["models"]:
            outputs = record["models"]["cut"].output_names
            models["cut"] = ops.load_model(folder / "export", outputs=outputs)
        for kind, model in models.items():
            for key in record["state_dicts"][kind]:
                model.state_dict()[key].zero_()
            model.load_state_dict(record["state_dicts"][kind])
            assert_gives(model(**record["inputs"]), record, kind, folder)


def in_order(record):
    return [record["inputs"][name] for name in record["models"]["loaded"].input_names]


def test_converted_source(root):
    for folder, record in every_record(root):
        assert_gives(
            converted_model(folder / "source")(*in_order(record)), record, "loaded", folder
        )


@pytest.mark.parametrize("kind", ["loaded", "optimised"])
@pytest.mark.parametrize("name", EXPORTED)
def test_exported_programs(root, name, kind):
    record, program = stored_in(root / name), torch.export.load(root / name / f"{kind}.pt2")
    assert_gives(program.module()(*in_order(record)), record, kind)


def public_definitions():
    found = {}
    for entry in pkgutil.iter_modules(runtime.__path__):
        module = importlib.import_module(f"{runtime.__name__}.{entry.name}")
        for name, member in vars(module).items():
            is_definition = inspect.isfunction(member) or inspect.isclass(member)
            is_public = not (entry.name.startswith("_") or name.startswith("_"))
            if is_definition and is_public and member.__module__ == module.__name__:
                found[f"{entry.name}.{name}"] = member
    return found


def test_just_the_listed_names_are_public():
    listed = {
        f"{module}.{name}" for module, names in runtime.STORED_NAMES.items() for name in names
    }
    assert public_definitions().keys() == listed


def test_every_recorded_function_is_listed_and_keeps_its_arguments(root):
    functions = {name: f for name, f in public_definitions().items() if inspect.isfunction(f)}
    recorded = torch.load(root / "signatures.pt")
    assert len(recorded) == 49 and recorded.keys() <= functions.keys()
    for name, old in recorded.items():
        assert_only_gained_optional_parameters(old, parameters_of(functions[name]), name)


def test_generated_code_cannot_name_an_unlisted_function(monkeypatch):
    monkeypatch.setitem(runtime.STORED_NAMES, "control_flow", ["truth", "write"])
    with pytest.raises(TypeError, match=r"while_loop.*STORED_NAMES lacks"):
        ops.load_model(NEW / "decoder")


def our_names_in(data):
    archive = zipfile.ZipFile(io.BytesIO(data))
    (member,) = [name for name in archive.namelist() if name.endswith("data.pkl")]
    named = {
        text for op, text, _ in pickletools.genops(archive.read(member)) if op.name == "GLOBAL"
    }
    prefix = "torch_paddle_ops.models."
    return {each.removeprefix(prefix) for each in named if each.startswith(prefix)}


def test_new_pickles_name_only_what_is_pinned(root):
    models = [model for _, record in every_record(root) for model in record["models"].values()]
    assert set().union(*(our_names_in(pickled(model)) for model in models)) == {
        *(f"model {name}" for name in ("new_model", "Model", "Optimized", "Group", "Input")),
        *(f"origin {name}" for name in ("Origin", "Record", "Outline")),
        *(
            f"runtime.fused {name}"
            for name in ("Finish", "FusedConv2d", "FusedLinear", "FusedLSTM")
        ),
    }


def test_pickle_from_a_later_version_is_refused():
    function, (code, kind, version), _ = ops.load_model(NEW / "classifier").__reduce__()
    with pytest.raises(ValueError, match=f"pickled in format {version + 1}.*upgrade"):
        function(code, kind, version + 1)


def test_only_a_cut_that_dropped_weights_keeps_its_path(root):
    models = stored_in(root / "classifier-3.3.1")["models"]
    assert models["loaded"].origin.path == models["cut"].origin.path == "/home/owner/export"
    assert b"owner" not in pickle.dumps(models["loaded"])
    assert b"owner" in pickle.dumps(models["cut"])
    assert str(OLD).encode() not in pickle.dumps(ops.load_model(OLD / "classifier"))


@pytest.fixture
def other_translation(monkeypatch):
    """As a later version's might be: every counter is shifted, and a matmul has no layer."""
    start = tracing.Trace.__init__

    def start_with_a_constant(trace):
        start(trace)
        trace.hold(Held("spare", torch.float32, elements=torch.zeros(1)))

    monkeypatch.setattr(tracing.Trace, "__init__", start_with_a_constant)
    monkeypatch.delitem(layer_calls.RULES, torch.matmul)


@pytest.mark.usefixtures("other_translation")
@pytest.mark.filterwarnings("error")
def test_pickles_optimise_after_the_translation_has_changed(root):
    changed = set()
    for folder, record in every_record(root):
        model = record["models"]["loaded"]
        if ops.load_model(folder / "export").code != model.code:
            changed.add(folder.name)
        fast = ops.optimize_for_inference(model)
        assert_gives(fast(**record["inputs"]), record, "loaded", folder)
        fast = ops.optimize_for_inference(model.double())
        assert_gives(fast(**record["inputs"]), record, "optimised in float64", folder)
    assert {"assign_value-0", "tagger-2.6.2", "decoder-3.3.1"} <= changed


def test_layer_that_only_the_new_translation_makes_gets_the_tuned_weights(monkeypatch):
    with monkeypatch.context() as earlier:
        earlier.setattr(layer_calls, "RULES", {})
        earlier.setattr("torch_paddle_ops.models.assemble.layers.RULES", {})
        model = ops.load_model(OLD / "classifier")
    assert not any(isinstance(layer, nn.Linear | nn.Conv2d) for layer in model.modules())
    for tensor in model.state_dict().values():
        tensor.mul_(1.25)
    image = torch.randn(2, 3, 5, 6)
    assert_close(ops.optimize_for_inference(model)(image), model(image))


@pytest.mark.usefixtures("other_translation")
def test_changes_survive_another_translation_or_are_named(root):
    record = stored_in(root / "classifier-2.6.2")
    model, image = record["models"]["loaded"], record["inputs"]["image"]
    model.head.weight *= 2
    model.blocks[1].conv.register_forward_hook(lambda layer, inputs, output: -output)
    model.dropout.register_forward_hook(lambda layer, inputs, output: -output)
    assert_close(ops.optimize_for_inference(model)(image), model(image))
    model.head.register_forward_hook(lambda layer, inputs, output: -output)
    with pytest.raises(ValueError, match="cannot keep the change to its layer 'head'"):
        ops.optimize_for_inference(model)

    model = stored_in(root / "assign_value-0")["models"]["loaded"]
    model.constant_1 += 1
    with pytest.warns(UserWarning, match="If you have changed 'constant_1'"):
        ops.optimize_for_inference(model)
