"""Builds the two extensions with CMake and Ninja. The rest is in pyproject.toml.

Neither is needed to run: where one cannot be built, the install goes on and `abg-fast info` says so.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.errors import CompileError


def find_nvcc() -> str | None:
    """Version 12 or later. CUDACXX alone decides if it is set, so CUDACXX=none builds without CUDA."""
    places = ["nvcc", "/usr/local/cuda/bin/nvcc"]
    if "CUDACXX" in os.environ:
        places = [os.environ["CUDACXX"]]
    elif home := os.environ.get("CUDA_HOME"):
        places.insert(0, f"{home}/bin/nvcc")
    for nvcc in filter(None, map(shutil.which, places)):
        try:
            version = subprocess.run([nvcc, "--version"], capture_output=True, text=True, check=False).stdout
        except OSError:
            continue
        if (release := re.search(r"release (\d+)", version)) and int(release[1]) >= 12:
            return nvcc
    return None


class CMakeBuild(build_ext):
    def build_extension(self, extension: Extension) -> None:
        import pybind11

        name, built = extension.name.removeprefix("abg_fast."), Path(self.get_ext_fullpath(extension.name))
        built.unlink(missing_ok=True)  # or a failure would ship an earlier build
        settings = {
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_LIBRARY_OUTPUT_DIRECTORY": built.resolve().parent,
            "EXTENSION": name,
            "Python_EXECUTABLE": sys.executable,
            "pybind11_DIR": pybind11.get_cmake_dir(),
        }
        if name == "_C":
            settings["CMAKE_CUDA_COMPILER"] = NVCC
        flags = [f"-D{key}={value}" for key, value in settings.items()]
        # A fresh folder each time: CMake's cache would name tools in pip's last, deleted environment.
        with tempfile.TemporaryDirectory() as build:
            try:
                subprocess.run(
                    ["cmake", "-S", Path(__file__).parent, "-B", build, "-G", "Ninja", *flags], check=True
                )
                subprocess.run(["cmake", "--build", build], check=True)
            except (OSError, subprocess.CalledProcessError) as error:
                raise CompileError(CONSEQUENCES[name]) from error


CONSEQUENCES = {
    "_cpu": "no working C++ compiler, so CPUs will use the slower torch backend",
    "_C": "nvcc failed, so GPUs will use the slower torch backend. CUDACXX=none skips it",
}

NVCC = find_nvcc()
extensions = [Extension("abg_fast._cpu", [], optional=True)]
if NVCC:
    extensions.append(Extension("abg_fast._C", [], optional=True))
else:
    print("abg_fast: no nvcc 12 or later, so GPUs will use the slower torch backend", file=sys.stderr)
setup(ext_modules=extensions, cmdclass={"build_ext": CMakeBuild})
