"""Closed-loop load from wrk, for the models that are answered faster than `jitney.bench` can ask."""

import json
import subprocess
from pathlib import Path
from tempfile import NamedTemporaryFile

from benchmarks.processes import finished_children_seconds
from benchmarks.results import ClosedLoop

SCRIPT = Path(__file__).with_suffix(".lua")


def run(url: str, bodies: list[bytes], clients: int, seconds: int) -> ClosedLoop:
    with NamedTemporaryFile() as lines:
        Path(lines.name).write_bytes(b"\n".join(bodies))
        options = ["--threads=1", f"--connections={clients}", f"--duration={seconds}", "--timeout=10"]
        busy_before = finished_children_seconds()
        output = subprocess.check_output(["wrk", *options, f"--script={SCRIPT}", url, "--", lines.name])
    busy_share = (finished_children_seconds() - busy_before) / seconds
    return ClosedLoop(**json.loads(output.splitlines()[-1]), busy_share=busy_share)
