"""Where the build finds torch. tools/check_install does real installs."""

import subprocess
import sysconfig
import venv
from pathlib import Path

import pytest
import setuptools

from support.suites import ROOT

pytestmark = pytest.mark.host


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
