"""The examples in the docstrings, the README and the manual, and the manual's links and figures."""

import doctest
import re
import runpy

import pytest
import torch

import torch_paddle_ops as ops
from features.test_distributed import torchrun
from support.suites import ROOT, run_python
from support.table import TABLE

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
SHARDING = ROOT / "docs/sharding.md"  # whose examples need a process group


def page_id(page):
    return str(page.relative_to(ROOT))


def run_doctest(text, name, names):
    test = doctest.DocTestParser().get_doctest(text, names, name, name, 0)
    return doctest.DocTestRunner().run(test, clear_globs=False), test.globs


@pytest.mark.parametrize("name", sorted(set(ops.__all__) - {"nn"}))
def test_docstring(name, monkeypatch, tmp_path):
    (tmp_path / "classifier").symlink_to(ROOT / "tests/models/recordings/3.3.1/classifier")
    monkeypatch.chdir(tmp_path)
    result, _ = run_doctest(getattr(ops, name).__doc__, name, {"torch": torch, **vars(ops)})
    assert result.attempted
    assert not result.failed


def python_blocks(page):
    return re.findall(r"```(python|pycon)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if python_blocks(page) and page != SHARDING], ids=page_id
)
def test_page(page):
    names = {"__name__": "example"}
    for language, code in python_blocks(page):
        if language == "python":
            exec(code, names)
        else:
            result, names = run_doctest(code, page.name, names)
            assert not result.failed


@pytest.mark.host
def test_sharding_page_on_two_ranks(tmp_path):
    script = tmp_path / "sharding.py"
    script.write_text("\n".join(code for _, code in python_blocks(SHARDING)))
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
    program += "print([filled(page.read_text()) == page.read_text() for page in PAGES])"
    assert run_python("-c", program).stdout == "[True, True, True, True, True]\n"


@pytest.mark.host
def test_list_of_a_models_operators_is_the_registrys():
    tool = runpy.run_path(str(ROOT / "tools/list_operators.py"))
    assert tool["PAGE"].read_text() == tool["page"]()


@pytest.mark.host
def test_compile_thresholds_are_those_that_were_measured():
    page = (ROOT / "docs/performance.md").read_text().partition("<!-- compile_thresholds -->")[2]
    measured = dict(re.findall(r"^\| `(\w+)` .* (\S+) \|$", page.partition("<!--")[0], re.M))
    del measured["cross_entropy"]  # whose kernel always runs, to raise on a bad label
    rows = [row for row in TABLE if row.compiles_to_kernel_from]
    chosen = {row.kernel_name: f"{row.compiles_to_kernel_from:,}" for row in rows}
    assert len(measured) > 10
    assert measured == {name: chosen.get(name, "never") for name in measured}
