"""The examples in the docstrings, the README and the manual."""

import doctest
import re

import pytest
import torch

import torch_paddle_ops as ops
from support.suites import ROOT, run_python
from support.table import TABLE

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def run_doctest(text, name, names):
    test = doctest.DocTestParser().get_doctest(text, names, name, name, 0)
    return doctest.DocTestRunner().run(test, clear_globs=False), test.globs


@pytest.mark.parametrize("name", sorted(set(ops.__all__) - {"nn"}))
def test_docstring(name):
    result, _ = run_doctest(getattr(ops, name).__doc__, name, {"torch": torch, **vars(ops)})
    assert result.attempted
    assert not result.failed


def python_blocks(page):
    return re.findall(r"```(python|pycon)\n(.*?)```", page.read_text(), re.DOTALL)


@pytest.mark.parametrize("page", list(filter(python_blocks, PAGES)), ids=lambda page: page.name)
def test_page(page):
    names = {"__name__": "example"}
    for language, code in python_blocks(page):
        if language == "python":
            exec(code, names)
        else:
            result, names = run_doctest(code, page.name, names)
            assert not result.failed


@pytest.mark.host
def test_tables_are_those_of_the_committed_runs():
    pytest.importorskip("matplotlib")
    program = f"import sys; sys.path.append({str(ROOT)!r}); from benchmarks.publish import *; "
    program += "print([filled(page.read_text()) == page.read_text() for page in PAGES])"
    assert run_python("-c", program).stdout == "[True, True]\n"


@pytest.mark.host
def test_compile_thresholds_are_those_that_were_measured():
    page = (ROOT / "docs/performance.md").read_text().partition("<!-- compile_thresholds -->")[2]
    measured = dict(re.findall(r"^\| `(\w+)` .* (\S+) \|$", page.partition("<!--")[0], re.M))
    del measured["cross_entropy"]  # whose kernel always runs, to raise on a bad label
    rows = [row for row in TABLE if row.compiles_to_kernel_from]
    chosen = {row.kernel_name: f"{row.compiles_to_kernel_from:,}" for row in rows}
    assert len(measured) > 10
    assert measured == {name: chosen.get(name, "never") for name in measured}
