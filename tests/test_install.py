"""What an import says when the library cannot be used. tools/check_install does real installs."""

import shutil
from pathlib import Path

import pytest
import torch

import torch_paddle_ops
from suites import run_python

pytestmark = pytest.mark.host


@pytest.fixture
def package(tmp_path):
    """A copy whose library is not loadable, so that only a check made before loading can speak."""
    source, copy = Path(torch_paddle_ops.__file__).parent, tmp_path / "torch_paddle_ops"
    shutil.copytree(source, copy, ignore=shutil.ignore_patterns("*.so"))
    (copy / Path(torch_paddle_ops._C.__file__).name).write_text("not a library")
    return copy


def import_error(package):
    return run_python("-c", "import torch_paddle_ops", cwd=package.parent, check=False).stderr


def test_other_torch(package):
    (package / "_built_for.txt").write_text("2.0.1+cpu")
    message = import_error(package).splitlines()[-1]
    assert message.startswith("ImportError: torch_paddle_ops was built for torch 2.0.1+cpu but")
    assert f"torch {torch.__version__} is installed" in message
    assert "pip install --force-reinstall" in message


def test_unbuilt_checkout(package):
    next(package.glob("*.so")).unlink()
    assert "which is not built: run `pip install -e .`" in import_error(package)


@pytest.mark.skipif(torch_paddle_ops.build_info()["cuda"], reason="CUDA is built in")
def test_cpu_build_beside_a_gpu_warns():
    program = "import torch; torch.cuda.device_count = lambda: 1; import torch_paddle_ops"
    assert "built without CUDA" in run_python("-c", program).stderr
