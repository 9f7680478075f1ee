"""Builds abg_fast._C with CMake and Ninja where nvcc 12 or later is found. The rest is in pyproject.toml."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext


def find_nvcc() -> str | None:
    """CUDACXX alone decides if it is set, so CUDACXX=none builds without the extension."""
    home = os.environ.get("CUDA_HOME")
    places = [f"{home}/bin/nvcc"] * bool(home) + ["nvcc", "/usr/local/cuda/bin/nvcc"]
    for nvcc in filter(
        None, map(shutil.which, [os.environ["CUDACXX"]] if "CUDACXX" in os.environ else places)
    ):
        version = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
        if (release := re.search(r"release (\d+)", version)) and int(release[1]) >= 12:
            return nvcc
    return None


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        import pybind11

        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_CUDA_COMPILER": NVCC,
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": Path(self.get_ext_fullpath(extension.name)).resolve().parent,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        # A fresh folder each time: CMake's cache would name tools in pip's last, deleted environment.
        with tempfile.TemporaryDirectory() as build:
            flags = [f"-D{name}={value}" for name, value in settings.items()]
            subprocess.run(
                ["cmake", "-S", Path(__file__).parent, "-B", build, "-G", "Ninja", *flags], check=True
            )
            subprocess.run(["cmake", "--build", build], check=True)


NVCC = find_nvcc()
if NVCC is None:
    print("abg_fast: no nvcc 12 or later, so GPUs will use the slower torch backend", file=sys.stderr)
setup(ext_modules=[Extension("abg_fast._C", [])] if NVCC else [], cmdclass={"build_ext": CMakeBuild})
