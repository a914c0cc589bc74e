"""What an import says when the library cannot be used. tools/check_install does real installs."""

import shutil
import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
import setuptools
import torch

import torch_paddle_ops
from support.suites import ROOT, run_python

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


AS_PIP = """
import os, subprocess, sys
isolated = {**os.environ, "PYTHONNOUSERSITE": "1", "PYTHONPATH": sys.argv[1]}
hook = "import build_support.backend as b; print(b.get_requires_for_build_wheel())"
subprocess.run([sys.executable, "-c", hook], env=isolated, cwd=sys.argv[2], check=True)"""


@pytest.mark.parametrize("place", ["nowhere", "user site", "pth file", "PYTHONPATH"])
def test_isolated_build_finds_the_users_torch(place, tmp_path):
    """The build runs as under pip: with no site packages, and with both variables replaced."""
    venv.create(tmp_path / "env", system_site_packages=True)
    python, user = tmp_path / "env/bin/python", tmp_path / "user"
    packages = f"lib/python{sysconfig.get_python_version()}/site-packages"
    environment = {"PYTHONUSERBASE": str(user)}
    if subprocess.run([python, "-c", "import torch"], env=environment).returncode == 0:
        pytest.skip("the base Python has a torch")
    home = user / packages if place == "user site" else tmp_path / "elsewhere"
    (home / "torch").mkdir(parents=True)
    (home / "torch/__init__.py").touch()
    if place == "pth file":
        (tmp_path / "env" / packages / "torch.pth").write_text(str(home))
    if place == "PYTHONPATH":
        environment["PYTHONPATH"] = "elsewhere"
    (overlay := tmp_path / "overlay").mkdir()
    (overlay / "setuptools").symlink_to(Path(setuptools.__file__).parent)
    (overlay / "sitecustomize.py").write_text(
        "import sys; sys.path = [p for p in sys.path if not p.endswith(('packages', 'elsewhere'))]"
    )
    command = [python, "-c", AS_PIP, overlay, ROOT]
    output = subprocess.check_output(
        command, env=environment | {"PATH": ""}, cwd=tmp_path, text=True
    )
    assert output.strip() == ("['torch>=2.11']" if place == "nowhere" else "[]")
