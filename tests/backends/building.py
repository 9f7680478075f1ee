"""An extension compiled against the stand-in headers of tests/emulator."""

import importlib.util
import os
import shlex
import shutil
import subprocess
import sysconfig

import pytest


def emulated_module(folder, name, source, headers, flags=()):
    pybind11 = pytest.importorskip("pybind11")
    if not shutil.which("g++"):
        pytest.skip("emulating an extension needs g++")
    (folder / "all.cpp").write_text(source)
    includes = [headers, pybind11.get_include(), sysconfig.get_paths()["include"]]
    command = ["g++", "-std=c++17", "-O1", "-shared", "-fPIC", "-fvisibility=hidden", "-fno-strict-aliasing"]
    command += [*flags, *shlex.split(os.environ.get("CXXFLAGS", "")), *(f"-I{path}" for path in includes)]
    subprocess.run([*command, folder / "all.cpp", "-o", folder / f"{name}.so"], check=True)
    spec = importlib.util.spec_from_file_location(f"emulated.{name}", folder / f"{name}.so")
    library = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(library)
    return library
