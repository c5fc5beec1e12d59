"""Closed-loop load from wrk, for the models that are answered faster than `jitney.bench` can ask."""

import json
import subprocess
from dataclasses import dataclass
from pathlib import Path
from tempfile import NamedTemporaryFile

SCRIPT = Path(__file__).with_suffix(".lua")


@dataclass(frozen=True)
class ClosedLoop:
    completed: int  # 200s only
    per_second: float
    median_ms: float
    non_200: int
    socket_errors: int


def run(url: str, bodies: list[bytes], clients: int, seconds: int) -> ClosedLoop:
    with NamedTemporaryFile() as lines:
        Path(lines.name).write_bytes(b"\n".join(bodies))
        options = ["--threads=1", f"--connections={clients}", f"--duration={seconds}", "--timeout=10"]
        output = subprocess.check_output(["wrk", *options, f"--script={SCRIPT}", url, "--", lines.name])
    return ClosedLoop(**json.loads(output.splitlines()[-1]))
