"""Builds the stand-in and its op library under build/standin, and again whenever their sources change."""

import fcntl
import hashlib
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.support.outside import ROOT, tool

SOURCES = Path(__file__).with_name("csrc")
BUILD = ROOT / "build" / "standin"
# One file serves under every name, so that all share its state.
OTHER_NAMES = (
    "libcudart.so.13",
    "libcublas.so.13",
    "libcublasLt.so.13",
    "libcurand.so.10",
    "libcudnn.so.9",
    "libnvidia-ml.so.1",
)


def libraries():
    """The folder to put on LD_LIBRARY_PATH. It takes some seconds to build."""
    include = _headers() / "nvidia" / "cu13" / "include"

    def build(folder):
        # As one unit, since most of the time goes on headers.
        unit = "".join(f'#include "{source}"\n' for source in sorted(SOURCES.glob("*.cpp")))
        compile_flags = ["-std=c++17", "-O1", "-g1", "-Wall", "-Wextra", "-Werror", "-fPIC", "-isystem", include]
        link_flags = ["-shared", "-pthread", f"-Wl,--version-script={SOURCES / 'exports.map'},-Bsymbolic,-z,nodelete"]
        _run([tool("c++"), *compile_flags, *link_flags, "-x", "c++", "-", "-ldl", "-o", folder / "libcuda.so.1"], unit)
        for name in OTHER_NAMES:
            (folder / name).symlink_to("libcuda.so.1")

    return _cached("lib", build, [Path(__file__), *SOURCES.iterdir()])


def op_library():
    """Ours, linked against the shared cudart: the static one reaches the driver through undocumented tables."""

    def build(folder):
        # pip brings nvcc and CMake, as it does for the real build.
        with tempfile.TemporaryDirectory() as installed:
            _pip_install(installed, "--no-deps", "--config-settings=cmake.define.JITNEY_SHARED_CUDART=ON", ROOT)
            shutil.copy(Path(installed) / "jitney_ops" / "libjitney_ops.so", folder)

    sources = [ROOT / "cuda_ops" / "CMakeLists.txt", *(ROOT / "cuda_ops" / "csrc").rglob("*.*")]
    return _cached("ops", build, sources) / "libjitney_ops.so"


def _headers():
    # Not in the virtual environment, where onnxruntime would find and load the real cudart that comes with them.
    return _cached(
        "headers", lambda folder: _pip_install(folder, f"cuda-toolkit[cudart,crt]=={_toolkit_version()}"), []
    )


def _toolkit_version():
    requirements = tomllib.loads((ROOT / "pyproject.toml").read_text())["build-system"]["requires"]
    (toolkit,) = [requirement for requirement in requirements if requirement.startswith("cuda-toolkit")]
    return toolkit.partition(";")[0].partition("==")[2]


def _cached(name, build, sources):
    digest = hashlib.sha256(_toolkit_version().encode())
    for source in sorted(sources):
        digest.update(source.read_bytes())
    folder = BUILD / name
    stamp = folder / "built-from"
    BUILD.mkdir(parents=True, exist_ok=True)
    with (BUILD / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # pytest's workers may all ask at once
        if not stamp.exists() or stamp.read_text() != digest.hexdigest():
            # Beside the old one, which running processes may still need.
            with tempfile.TemporaryDirectory(dir=BUILD) as scratch:
                fresh = Path(scratch) / name
                fresh.mkdir()
                build(fresh)
                (fresh / stamp.name).write_text(digest.hexdigest())
                shutil.rmtree(folder, ignore_errors=True)
                fresh.rename(folder)
    return folder


def _pip_install(folder, *arguments):
    _run([sys.executable, "-m", "pip", "install", "--quiet", "--target", folder, *arguments])


def _run(command, text=""):
    done = subprocess.run(command, input=text, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if done.returncode != 0:
        raise RuntimeError(f"cannot build the stand-in: {' '.join(map(str, command))} failed:\n{done.stdout}")
