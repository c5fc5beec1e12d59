"""`python -m tests.support.sanitized MODULE ARGUMENTS` runs a module with the compiled JSON reader under sanitizers."""

import ctypes
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

SOURCES = sorted((Path(__file__).resolve().parents[2] / "service/csrc").glob("*.cpp"))
FLAGS = "-std=c++17 -O1 -g -fPIC -fsanitize=address,undefined,float-cast-overflow -fno-sanitize-recover=all"
LIBRARY = "SANITIZED_JSON_LIBRARY"


def libraries_to_load_first():
    """The sanitizers', and C++'s for their hook on exceptions."""
    names = ("libasan.so", "libubsan.so", "libstdc++.so")
    found = [subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip() for name in names]
    if sys.argv[1].startswith("tests.fuzz"):
        import atheris

        # GCC's would take the place of libFuzzer's coverage hooks, and leave the fuzzer blind.
        return [f"{atheris.path()}/asan_with_fuzzer.so", found[-1]]
    return found


def build_and_run():
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["g++", *FLAGS.split(), "-c", *SOURCES], cwd=folder, check=True)
        subprocess.run(["g++", "-shared", *Path(folder).glob("*.o"), "-o", f"{folder}/json.so"], check=True)
        environment = {
            LIBRARY: f"{folder}/json.so",
            "LD_PRELOAD": " ".join(libraries_to_load_first()),
            "ASAN_OPTIONS": "detect_leaks=0:allocator_may_return_null=1:malloc_context_size=0:quarantine_size_mb=16",
            "PYTHONMALLOC": "malloc",  # Python's own pools would hide a small overrun
        }
        return subprocess.call(sys.orig_argv, executable=sys.executable, env=os.environ | environment)


def run_module():
    from jitney.protocols.json_text import json_floats

    assert "jitney.protocols.templates" not in sys.modules  # it takes its function from the library when imported
    json_floats.LIBRARY = ctypes.CDLL(os.environ[LIBRARY])
    json_floats._read = json_floats.LIBRARY.jitney_read_floats
    del sys.argv[0]
    runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    sys.exit(run_module() if LIBRARY in os.environ else build_and_run())
