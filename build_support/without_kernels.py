"""The build that compiles nothing, and so needs neither a compiler nor torch."""

import os
import sys
from pathlib import Path

from setuptools.command.build_py import build_py

SWITCH = "TORCH_PADDLE_OPS_KERNELS"


def builds_kernels() -> bool:
    switch = os.environ.get(SWITCH, "")
    if switch not in ("", "0", "1"):
        raise SystemExit(f"torch_paddle_ops: {SWITCH} should be 0, 1 or unset, but is {switch!r}")
    return switch == "1" if switch else sys.platform == "linux"


class BuildWithoutKernels(build_py):
    """Leaves a mark, by which the import tells this build from a checkout that was never built."""

    def run(self) -> None:
        super().run()
        package = Path("." if self.editable_mode else self.build_lib, "torch_paddle_ops")
        (package / "_built_for.txt").unlink(missing_ok=True)  # of an earlier build in place
        (package / "_built_without_kernels.txt").write_text("This build has no kernels.\n")
