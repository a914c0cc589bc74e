"""The examples in the docstrings, the README and the manual, and the manual's links and figures."""

import doctest
import re
import runpy
import sys

import pytest
import torch

import torch_paddle_ops as ops
from features.test_distributed import torchrun
from support.suites import ROOT, run_python
from support.table import TABLE

PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(ROOT.glob("docs/**/*.md"))]
SHARDING = ROOT / "docs/sharding.md"  # whose examples need a process group
LOADING, WORKING = ROOT / "docs/models.md", ROOT / "docs/working-with-models.md"  # need an export
README, PIPELINES = ROOT / "README.md", ROOT / "docs/pipelines.md"  # need pictures and the extra
TUNING = ROOT / "docs/fine-tuning.md"  # needs exports, and the libraries of its recipes
WITH_OWN_TESTS = (SHARDING, LOADING, WORKING, TUNING, README, PIPELINES)


def page_id(page):
    return str(page.relative_to(ROOT))


def run_doctest(text, name, names):
    test = doctest.DocTestParser().get_doctest(text, names, name, name, 0)
    return doctest.DocTestRunner().run(test, clear_globs=False), test.globs


@pytest.fixture
def beside_a_classifier(monkeypatch, tmp_path):
    """Works in an empty folder, but for the export that the examples open."""
    (tmp_path / "classifier").symlink_to(ROOT / "tests/models/recordings/3.3.1/classifier")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield
    for name in ("converted", "converted.model"):
        sys.modules.pop(name, None)


@pytest.fixture
def beside_pictures(monkeypatch, tmp_path):
    """Works in a folder with a few pictures and the pipelines' small models, as is the hub."""
    pytest.importorskip("cv2")
    from pipelines.stand_ins import MODELS, page_of

    for model in MODELS.iterdir():
        (tmp_path / model.name).symlink_to(model)
    (tmp_path / "scans").mkdir()
    for name in ("photo.jpg", "scans/page.png"):
        page_of(["rgb"]).save(tmp_path / name)
    by_ending = {"det": "text_detector", "rec": "text_recognizer", "t-S": "detector"}
    monkeypatch.setattr("huggingface_hub.snapshot_download", lambda name, **_: by_ending[name[-3:]])
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("name", sorted(set(ops.__all__) - {"nn"}))
def test_docstring(name, request):
    request.getfixturevalue("beside_pictures" if "pipeline" in name else "beside_a_classifier")
    result, _ = run_doctest(getattr(ops, name).__doc__, name, {"torch": torch, **vars(ops)})
    assert result.attempted
    assert not result.failed


def blocks(page):
    return re.findall(r"```(\w*)\n(.*?)```", page.read_text(), re.DOTALL)


def python_blocks(page):
    return [(language, code) for language, code in blocks(page) if language in ("python", "pycon")]


def run_blocks(page, blocks):
    """In order, as one session. Returns the names that they define."""
    names = {"__name__": "example"}
    for language, code in blocks:
        if language == "python":
            exec(code, names)
        elif language == "pycon":
            result, names = run_doctest(code, page.name, names)
            assert not result.failed
        else:
            assert language == "sh", "a snippet that nothing runs"
            for arguments in re.findall(r"^python (.*)", code, re.M):
                run_python(*arguments.split(), cwd=".")
    return names


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if python_blocks(page) and page not in WITH_OWN_TESTS],
    ids=page_id,
)
def test_page(page):
    run_blocks(page, python_blocks(page))


@pytest.mark.usefixtures("beside_pictures")
def test_readme():
    assert run_blocks(README, python_blocks(README))["page"].texts == ["rgb"]


@pytest.mark.host
@pytest.mark.usefixtures("beside_pictures")
def test_page_on_pipelines(tmp_path):
    assert run_blocks(PIPELINES, blocks(PIPELINES))["page"].texts == ["rgb"]
    assert '["rgb"]' in (tmp_path / "text.jsonl").read_text()


@pytest.mark.host
@pytest.mark.usefixtures("beside_a_classifier")
def test_page_on_loading_a_model():
    names = run_blocks(LOADING, blocks(LOADING))
    assert names["features"].shape == (2, 4, 1, 1)
    images = torch.rand(2, 3, 8, 8)
    _, logits = names["trunk"](images)
    torch.testing.assert_close(logits.softmax(-1), names["model"](images))


@pytest.mark.host
@pytest.mark.usefixtures("beside_a_classifier")
def test_page_on_working_with_a_model():
    pytest.importorskip("onnxscript")
    names = run_blocks(WORKING, blocks(WORKING))
    images = names["images"]
    expected = ops.load_model("classifier")(images)
    torch.testing.assert_close(names["probabilities"], expected)
    others = [names["restored"], names["editable"], names["program"].module()]
    for model in (*others, ops.load_model("tuned")):
        torch.testing.assert_close(model(images), expected)


@pytest.mark.host
@pytest.mark.usefixtures("beside_a_classifier")
def test_page_on_fine_tuning(tmp_path):
    for library in ("peft", "lightning", "accelerate", "yaml"):
        pytest.importorskip(library)
    (tmp_path / "small_detector").symlink_to(ROOT / "examples/small_detector")
    names, before = run_blocks(TUNING, blocks(TUNING)), ops.load_model("classifier")
    for folder in ("animals", "with_lora", "with_lightning", "with_trainer"):
        tuned = ops.load_model(folder)
        assert tuned(names["images"]).shape == (8, 3)
        assert not torch.equal(tuned.conv2d_1.weight, before.conv2d_1.weight)
        assert not torch.equal(
            tuned.batch_norm2d_1.running_mean, before.batch_norm2d_1.running_mean
        )
        assert tuned.linear_0.bias.any()
    assert all(each.grad.any() for each in names["detector"].fine.parameters())
    assert names["nested"].block_1.conv2d.weight.grad.any()


@pytest.mark.host
def test_sharding_page_on_two_ranks(tmp_path):
    script = tmp_path / "sharding.py"
    code = "\n".join(code for _, code in python_blocks(SHARDING))
    ending = "from support.ranks import leave_group; leave_group()"
    script.write_text(code.replace("dist.destroy_process_group()", ending))
    torchrun(script)


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.DOTALL)


def anchors(page):
    """As GitHub names the headings. A repeated one gets a number."""
    names = []
    for heading in re.findall(r"^#+ (.+)$", prose(page), re.M):
        names.append(re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-"))
    repeats = [names[:i].count(name) for i, name in enumerate(names)]
    return {f"{name}-{n}" if n else name for name, n in zip(names, repeats, strict=True)}


def resolves(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    if anchor and target.suffix == ".md":
        return target.exists() and anchor in anchors(target)
    return target.exists()


@pytest.mark.host
@pytest.mark.parametrize("page", PAGES, ids=page_id)
def test_relative_links_resolve(page):
    links = re.findall(r"\]\(([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page)))
    assert [link for link in links if "://" not in link and not resolves(page, link)] == []


@pytest.mark.host
def test_readme_names_every_function():
    named = set(re.findall(r"`(\w+)[`(]", prose(ROOT / "README.md")))
    assert set(ops.__all__) - {"nn"} <= named


@pytest.mark.host
def test_readme_counts_the_differences_from_paddle():
    section = prose(ROOT / "docs/porting.md").partition("differs from Paddle on purpose\n")[2]
    rows = len(re.findall(r"^\| ", section.partition("\n#")[0], re.M)) - 1
    assert f"[{rows} deliberate differences]" in prose(ROOT / "README.md")


@pytest.mark.host
def test_tables_are_those_of_the_committed_runs():
    pytest.importorskip("matplotlib")
    pytest.importorskip("onnxruntime")
    program = f"import sys; sys.path.append({str(ROOT)!r}); from benchmarks.publish import *; "
    program += "print([page.name for page, source in PAGES.items() "
    program += "if filled(source.read_text()) != page.read_text()])"
    assert run_python("-c", program).stdout == "[]\n"


@pytest.mark.host
@pytest.mark.parametrize("name", ["list_operators.py", "list_steps.py"])
def test_generated_list_is_the_registrys(name):
    if name == "list_steps.py":
        pytest.importorskip("cv2")
    tool = runpy.run_path(str(ROOT / "tools" / name))
    assert tool["PAGE"].read_text() == tool["page"]()


@pytest.mark.host
def test_compile_thresholds_are_those_that_were_measured():
    page = (ROOT / "docs/figures.md").read_text().partition("<!-- compile_thresholds -->")[2]
    measured = dict(re.findall(r"^\| `(\w+)` .* (\S+) \|$", page.partition("<!--")[0], re.M))
    del measured["cross_entropy"]  # whose kernel always runs, to raise on a bad label
    rows = [row for row in TABLE if row.compiles_to_kernel_from]
    chosen = {row.kernel_name: f"{row.compiles_to_kernel_from:,}" for row in rows}
    assert len(measured) > 10
    assert measured == {name: chosen.get(name, "never") for name in measured}
