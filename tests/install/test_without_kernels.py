"""The import and the build without the kernels. tools/check_install does real installs."""

import shutil
import zipfile
from pathlib import Path

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx

import torch_paddle_ops as ops
from support.harness import reference_route
from support.suites import ROOT, run_python
from torch_paddle_ops._core import no_library, warning
from torch_paddle_ops._core.extension import SWITCH, native
from torch_paddle_ops.ops import nms, viterbi_decode

pytestmark = pytest.mark.host

CHECK = """
import torch_paddle_ops as ops
assert not ops.build_info()["kernels"] and not hasattr(ops, "_C")
ops.run_check()"""


@pytest.fixture
def package(tmp_path):
    """A copy whose library is not loadable, so that any attempt to load it fails."""
    source, copy = Path(ops.__file__).parent, tmp_path / "torch_paddle_ops"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("*.so"))
    (copy / Path(native.__file__).name).write_text("not a library")
    return copy


def import_error(package, switch=""):
    options = {"environment": {SWITCH: switch}, "cwd": package.parent, "check": False}
    return run_python("-c", "import torch_paddle_ops", **options).stderr.splitlines()[-1]


def test_other_torch_warns_once_and_runs_the_references(package):
    (package / "_built_for.txt").write_text("2.0.1+cpu")
    result = run_python("-c", CHECK, cwd=package.parent)
    assert result.stderr.count("Warning") == 1
    assert f"built for torch 2.0.1+cpu but torch {torch.__version__} is installed" in result.stderr
    assert "pip install --force-reinstall" in result.stderr
    assert "cpu (CPU), on plain torch" in result.stdout
    assert import_error(package, "1").startswith("ImportError: torch_paddle_ops cannot use its")


def test_switch_turns_the_kernels_off_in_silence(package):
    result = run_python("-c", CHECK, environment={SWITCH: "0"}, cwd=package.parent)
    assert f"The kernels are off, because {SWITCH} is 0." in result.stdout
    assert not result.stderr
    assert "should be 0, 1 or unset, but is 'off'" in import_error(package, "off")


def test_unbuilt_checkout(package):
    next(package.glob("*.so")).unlink()
    assert "which is not built: run `pip install -e .`" in import_error(package)


def build_wheel(folder, **environment):
    for name in ("build_support", "csrc", "torch_paddle_ops"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("setup.py", "pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    program = "import build_support.backend as backend; backend.build_wheel('dist')"
    return run_python("-c", program, environment=environment, cwd=folder, check=False)


def test_wheel_without_a_compiler(tmp_path):
    result = build_wheel(tmp_path, PATH="", **{SWITCH: "0"})
    assert result.returncode == 0, result.stderr
    (path,) = tmp_path.glob("dist/*-py3-none-any.whl")
    with zipfile.ZipFile(path) as wheel:
        assert not [name for name in wheel.namelist() if name.endswith((".so", "_built_for.txt"))]
        wheel.extractall(tmp_path / "installed")
    (metadata,) = tmp_path.glob("installed/*.dist-info/METADATA")
    assert "Requires-Dist: torch>=2.11" in metadata.read_text()
    result = run_python("-c", CHECK, cwd=tmp_path / "installed")
    assert "because it was installed without them" in result.stdout
    assert not result.stderr


def test_failed_build_names_the_switch(tmp_path):
    result = build_wheel(tmp_path, CXX="false", TORCH_PADDLE_OPS_CUDA="0")
    assert result.returncode != 0
    assert f"set {SWITCH}=0" in result.stderr.splitlines()[-1]


def test_cuda_tensor_in_a_cpu_build_warns_once(monkeypatch):
    class OnCuda(torch.Tensor):
        is_cuda = True

    monkeypatch.setattr(native, "has_cuda", False)
    monkeypatch.setattr(warning, "_already_given", set())
    x = torch.tensor([[1.0, 3.0]]).as_subclass(OnCuda)
    with reference_route(), pytest.warns(match="built without CUDA.*pip install") as caught:
        assert ops.maxout(x, 2).tolist() == [[3.0]]
        assert ops.hardsigmoid(x)[0, 1] == 1
    assert len(caught) == 1


def test_python_defines_the_schemas_that_the_library_does():
    for route in (nms._multiclass_route, nms._matrix_route, viterbi_decode._route):
        assert f"torch_paddle_ops::{route.schema}" == str(route.kernel.registered._schema)


def test_routes_without_the_library_are_the_librarys():
    names = ["KERNEL", "AUTOGRAD", "NO_KERNEL", "TRACED", "REFERENCE", "TORCH"]
    assert [getattr(no_library, name) for name in names] == [getattr(native, n) for n in names]
    routes = []

    def note(x):
        routes.append(no_library.route(x))
        assert routes[-1] == max(native.route(x), native.NO_KERNEL)
        return x.sum()

    class Noting(torch.nn.Module):
        def forward(self, x):
            return note(x)

    x = torch.ones(2)
    note(x)
    note(x.to("meta"))
    torch.vmap(note)(x)
    torch.func.grad(note)(x)
    make_fx(note)(x)
    with FakeTensorMode() as mode:
        note(mode.from_tensor(x))
    torch.export.export(Noting(), (x,), strict=False)
    assert set(routes) == {native.NO_KERNEL, native.TRACED, native.REFERENCE}
