"""Runs every GPU test and benchmark, each in its own process so that one failure hides nothing."""

import argparse
import json
import re
import subprocess
import sys
import time
from dataclasses import dataclass

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

PYTEST = ["pytest", "-q", "--tb=short", "-p", "no:cacheprovider"]
ENGINE_TESTS = [
    "tests/runtime/devices/test_runners.py",
    "tests/runtime/devices/test_devices.py",
    "tests/runtime/audit/test_precision.py",
    "tests/runtime/graph/test_fusion.py",
    "tests/runtime/tasks",
]
DOCTOR_TEST = "tests/gpu/test_doctor.py"
CAVEATS = {
    "cpu": "This was a dry run on the CPU: no figure above is a GPU's.",
    "standin": "This ran on a stand-in for CUDA's libraries, which shows neither time nor most values.",
}


@dataclass(frozen=True)
class Part:
    name: str
    seconds: int  # its time limit; on a GPU, together they stay under eight minutes
    arguments: list[str]


@dataclass(frozen=True)
class Row:
    name: str
    ok: bool
    result: str


def parts(device: str) -> list[Part]:
    if device == "standin":
        return [
            Part("build", 900, ["tests.standin"]),
            Part("the stand-in's rules", 300, [*PYTEST, "-m", "standin", "tests/standin"]),
            Part("doctor", 120, [*PYTEST, "-m", "standin", DOCTOR_TEST]),
            Part("server tests", 1500, [*PYTEST, "-m", "standin", "--ignore", DOCTOR_TEST, "tests/gpu"]),
        ]
    marks = ["-m", "gpu" if device == "cuda" else "not gpu and not standin and not slow"]
    twins = [] if device == "cuda" else ["-k", "cpu"]  # of the GPU tests; the others are in `make test`
    return [
        Part("doctor", 20, ["jitney", "doctor"]),
        Part("op tests", 80, [*PYTEST, *marks, "tests/ops"]),
        Part("engine tests", 140, [*PYTEST, *marks, *twins, *ENGINE_TESTS]),
        Part("kernels", 110, ["benchmarks.gpu.kernels", "--device", device]),
        Part("runners", 120, ["benchmarks.gpu.runners", "--device", device]),
    ]


def run(part: Part) -> list[Row]:
    """The rows that the part prints as JSON, and one for the part itself unless those say it all."""
    command = [sys.executable, "-m", *part.arguments]
    try:
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, timeout=part.seconds)
        output, ok = done.stdout, done.returncode == 0
    except subprocess.TimeoutExpired as error:
        output, ok = (error.stdout or b"") + b"\nstopped after %d s" % part.seconds, False
    lines = output.decode(errors="replace").strip().splitlines()
    rows = [Row(**json.loads(line)) for line in lines if line.startswith('{"name"')]
    if not ok:
        print(f"--- {part.name} ---", *lines[-60:], sep="\n", flush=True)
    # Without pytest's duration, which could be taken for the device's.
    summary = re.sub(r" in \d+\.\d+s( \(.*\))?$", "", lines[-1]) if lines else "no output"
    return rows if rows and ok else [*rows, Row(part.name, ok, summary)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu", "standin"], default="cuda")
    device, started = parser.parse_args().device, time.monotonic()
    rows = [row for part in parts(device) for row in run(part)]
    table = Table("check", "", "result", box=box.SIMPLE)
    for row in rows:
        table.add_row(Text(row.name), "ok" if row.ok else "FAILED", Text(row.result))
    Console(width=None if sys.stdout.isatty() else 220).print(table)
    if device != "standin":
        print(f"Took {time.monotonic() - started:.0f} s.")
    if device in CAVEATS:
        print(CAVEATS[device])
    sys.exit(0 if all(row.ok for row in rows) else 1)


if __name__ == "__main__":
    main()
