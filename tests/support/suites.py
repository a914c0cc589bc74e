"""Runs part of the suite again in a process with other settings."""

import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
KERNEL_TESTS = [
    "kernels/test_kernels.py",
    "kernels/test_loop_paths.py",
    "against_paddle/test_paddle.py",
    "kernels/test_properties.py",
    "kernels/test_direct_calls.py",
    "ops",
]


def run_python(*arguments, environment=None, cwd=None, check=True):
    # Outside the checkout's root, so that an installed package is the one imported.
    result = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd or ROOT / "tests",
        env={**os.environ, **(environment or {})},
        capture_output=True,
        text=True,
    )
    # A sanitizer names the fault at the start of a long report.
    faults = "".join(re.findall(r"ERROR: AddressSanitizer(?:.*\n){12}", result.stderr))
    report = faults + result.stdout[-6000:] + result.stderr[-6000:]
    assert not check or result.returncode == 0, report
    return result


def run_pytest(arguments, environment):
    # Capturing by file descriptor would swallow a sanitizer's report.
    options = ["-x", "--capture=sys", "-p", "no:cacheprovider"]
    return run_python("-m", "pytest", *options, *arguments, environment=environment)


def sanitizer_environment():
    # AddressSanitizer must be loaded first, and needs libstdc++ to intercept exceptions.
    libraries = [
        subprocess.check_output(
            [os.environ.get("CXX", "g++"), f"-print-file-name={name}"], text=True
        )
        for name in ("libasan.so", "libstdc++.so")
    ]
    return {
        "LD_PRELOAD": " ".join(path.strip() for path in libraries),
        "ASAN_OPTIONS": "detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:"
        "allocator_may_return_null=1",
    }
