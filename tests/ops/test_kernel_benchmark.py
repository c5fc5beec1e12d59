import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from benchmarks.gpu import kernels
from benchmarks.gpu.kernel_masked_pool import make_case

CASE = make_case(np.ones((2, 3, 4), np.float32), np.ones((2, 3), np.int64))


@pytest.mark.slow
def test_the_dry_run_reports_every_case_as_cpu():
    command = [sys.executable, "-m", "benchmarks.gpu.kernels", "--device", "cpu"]
    output = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    lines = [json.loads(line) for line in output.splitlines()]
    assert {line["name"] for line in lines} >= {
        f"CPU {name}" for op in kernels.OPS for name in op.benchmark_cases("cpu")
    }
    assert all(line["ok"] and "GB/s" in line["result"] for line in lines)


def test_a_wrong_answer_fails_the_run_and_hides_no_other_case(capsys):
    wrong = replace(CASE, expected=[np.zeros((2, 4))])
    assert not kernels.run("cpu", {"wrong": lambda: wrong, "right": lambda: CASE})
    lines = [json.loads(line) for line in capsys.readouterr().out.splitlines()]
    assert {line["name"]: line["ok"] for line in lines} == {"CPU copy": True, "CPU wrong": False, "CPU right": True}
    assert "8 of 8 values are wrong" in lines[1]["result"]


@pytest.mark.parametrize("expected", [1.0, np.nan])
def test_nan_never_passes_the_check(expected):
    case = replace(CASE, expected=[np.full((2, 4), expected)])
    with pytest.raises(AssertionError, match="first nan"):
        case.check(case.blank_outputs())
