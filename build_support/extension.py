"""The extension module and how it is compiled."""

import platform
from pathlib import Path

import torch
from setuptools import Extension
from torch.utils import cpp_extension

from .cuda_toolkit import NVCC_FLAGS, choose_toolkit
from .without_kernels import SWITCH

CSRC = Path("csrc")

# Named here because torch's own default is C++17 in 2.11, and C++20 later.
STANDARD = "-std=c++20"
# Contraction is off so that a kink lies at the same input in every kernel and in the reference.
CXX_FLAGS = [STANDARD, "-O3", "-g0", "-fvisibility=hidden", "-ffp-contract=off"]
CXX_FLAGS += ["-Wno-psabi", "-Wno-unknown-pragmas", "-Wno-unknown-warning-option"]
# A server's threads may have stacks of 128 KB, which Python and torch need most of.
CXX_FLAGS += ["-Wframe-larger-than=32768", "-Werror=frame-larger-than=32768"]

# Narrowest first: of an inline function that several sets share, the linker keeps the first.
INSTRUCTION_SETS: dict[str, list[str]] = {"DEFAULT": []}
if platform.machine() == "x86_64":
    AVX2 = ["-mavx2", "-mfma", "-mf16c", "-mtune=haswell"]
    INSTRUCTION_SETS["AVX2"] = AVX2
    INSTRUCTION_SETS["AVX512"] = [*AVX2, "-mavx512f", "-mavx512bw", "-mavx512vl", "-mavx512dq"]
    # GCC 12 warns about its own AVX-512 header.
    INSTRUCTION_SETS["AVX512"] += ["-Wno-uninitialized", "-Wno-maybe-uninitialized"]


class Build(cpp_extension.BuildExtension):
    """Adds one build of the CPU kernels for each instruction set."""

    build_temp: str

    def finalize_options(self) -> None:
        super().finalize_options()
        self.build_temp = f"{self.build_temp}-torch{torch.__version__}"
        self.force = True  # ninja knows what is out of date, headers included

    def run(self) -> None:
        try:
            super().run()
        except Exception as error:  # torch and setuptools raise several kinds
            raise SystemExit(
                f"torch_paddle_ops: the kernels did not compile ({error}). They need a C++20 "
                f"compiler. To install without them, which is slower, set {SWITCH}=0."
            ) from error

    def build_extension(self, ext: Extension) -> None:
        operators = [*sorted(CSRC.glob("ops/**/*.cpp")), CSRC / "bindings.cpp"]
        planner = sorted(CSRC.glob("prepared/*.cpp"))
        joined = [self.join_sources("all_ops", operators), self.join_sources("planner", planner)]
        ext.sources = [*joined, *ext.sources]
        ext.extra_objects = [
            path for name in INSTRUCTION_SETS for path in self.compile_kernels(ext, name)
        ]
        super().build_extension(ext)
        package = Path(self.get_ext_fullpath(ext.name)).parent
        (package / "_built_for.txt").write_text(torch.__version__)

    def copy_extensions_to_source(self) -> None:
        super().copy_extensions_to_source()
        self.copy_file(f"{self.build_lib}/torch_paddle_ops/_built_for.txt", "torch_paddle_ops")

    def join_sources(self, name: str, sources: list[Path]) -> str:
        """One translation unit for them all, since their headers dominate their time."""
        joined = Path(self.build_temp, f"{name}.cpp")
        text = "".join(f'#include "{path.relative_to(CSRC)}"\n' for path in sources)
        if not joined.exists() or joined.read_text() != text:
            joined.parent.mkdir(parents=True, exist_ok=True)
            joined.write_text(text)
        return str(joined)

    def compile_kernels(self, ext: Extension, name: str) -> list[str]:
        capability = [f"-DCPU_CAPABILITY={name}", f"-DCPU_CAPABILITY_{name}"]
        return self.compiler.compile(
            sorted(map(str, CSRC.glob("cpu/**/*.cpp"))),
            output_dir=f"{self.build_temp}/{name}",
            include_dirs=ext.include_dirs,
            extra_postargs=[*CXX_FLAGS, *capability, *INSTRUCTION_SETS[name]],
        )


def extension() -> Extension:
    sources = sorted(map(str, CSRC.glob("core/*.cpp")))
    make_extension, flags = cpp_extension.CppExtension, list(CXX_FLAGS)
    if toolkit := choose_toolkit():
        cpp_extension.CUDA_HOME = str(toolkit)
        make_extension = cpp_extension.CUDAExtension
        sources += ["csrc/cuda/common/stream.cpp", *sorted(map(str, CSRC.glob("cuda/**/*.cu")))]
        flags.append("-DWITH_CUDA")
    return make_extension(
        "torch_paddle_ops._C",
        sources,
        include_dirs=[str(CSRC.resolve())],
        extra_compile_args={"cxx": flags, "nvcc": [STANDARD, *NVCC_FLAGS]},
    )
