"""How tools/gpu_check runs its steps, with stand-ins. `make rehearse` runs the real ones."""

import os
import subprocess
import sys

import pytest

from support.suites import ROOT

pytestmark = pytest.mark.host


@pytest.fixture
def gpu_check(tmp_path):
    def install(name, body):
        (tmp_path / name).write_text(f"#!/bin/bash\n{body}\n")
        (tmp_path / name).chmod(0o755)

    def run(*steps, on_pytest="true", **environment):
        install(
            "python",
            f'[[ $1 == -c ]] && exec {sys.executable} "$@"\n'
            f'echo "$PYTHONPATH $*"\n[[ $2 != pytest ]] || {on_pytest}',
        )
        install("compute-sanitizer", 'echo "sanitizing $*"')
        environment |= {"PYTHON": tmp_path / "python", "OUT": tmp_path / "out"}
        environment |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "PYTHONPATH": "/theirs"}
        result = subprocess.run(
            [ROOT / "tools/gpu_check", *steps], env=os.environ | environment, capture_output=True
        )
        return result.returncode, {p.name: p.read_text() for p in tmp_path.glob("out/*")}

    return run


def test_failing_step_does_not_stop_the_others(gpu_check):
    status, files = gpu_check(on_pytest="false")
    assert status == 1
    for line in (
        "build: ok",
        "test: FAILED",
        "memcheck: ok",
        "bench: ok",
        "Liger is not installed",
    ):
        assert line in files["summary.txt"]
    assert f"{ROOT}:/theirs setup.py" in files["build.log"]
    assert "sanitizing --tool memcheck" in files["sanitizer.log"]


def test_longer_steps_build_first_and_share_their_logs(gpu_check):
    steps = ["features", "huge", "memcheck-all", "racecheck", "synccheck", "bench-float32"]
    status, files = gpu_check(*steps)
    assert status == 0
    assert [line.split(":")[0] for line in files["summary.txt"].splitlines()[2:]] == [
        "build",
        *steps,
    ]
    assert len(files) == 5  # and the benchmark's three


def test_step_that_hangs_is_stopped(gpu_check):
    status, files = gpu_check("huge", "bench", on_pytest="exec sleep 600", SECONDS_ALLOWED="25")
    assert status == 1
    assert "huge: STOPPED" in files["summary.txt"]
    assert "bench: NOT RUN" in files["summary.txt"]


def test_unknown_step_runs_nothing(gpu_check):
    assert gpu_check("test", "tset") == (2, {})
