"""Our declaration of onnxruntime's C API against the real header."""

import os
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.outside import missing

pytestmark = pytest.mark.slow

HERE = Path(__file__).parent
HEADER = (HERE.parents[1] / "cuda_ops/csrc/glue/ort_api.h").read_text()


@pytest.fixture(scope="module")
def real_headers():
    folder = os.environ.get("JITNEY_TEST_ORT_INCLUDE")
    if not folder:
        missing("set JITNEY_TEST_ORT_INCLUDE to the include folder of conda-forge's onnxruntime-cpp")
    found = list(Path(folder).rglob("onnxruntime_c_api.h"))
    assert found, f"no onnxruntime_c_api.h under {folder}"
    return found[0].parent


def compare(header, real_headers, folder):
    """Compiles a check of every slot and constant in `header`, and gives the compiler's result."""
    checks = [f"CHECK_CONSTANT({name})" for name in re.findall(r"constexpr int (\w+)", header)]
    for table, body in re.findall(r"struct (\w+) \{(.*?)\};", header, re.DOTALL):
        for member in body.split(";")[:-1]:
            if "skip_to_" not in member:
                slot = re.search(r"\(\*(\w+)\)|(\w+)$", member)
                checks.append(f"CHECK_SLOT({table}, {slot[1] or slot[2]})")
    (folder / "ort_api.h").write_text(header)
    (folder / "check.cpp").write_text("\n".join(['#include "ort_api_check.h"', *checks]))
    includes = [f"-I{path}" for path in (folder, HERE, real_headers)]
    command = ["c++", "-std=c++17", "-fsyntax-only", *includes, folder / "check.cpp"]
    return subprocess.run(command, capture_output=True, text=True)


def test_offsets_signatures_and_constants_match(real_headers, tmp_path):
    result = compare(HEADER, real_headers, tmp_path)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("right", "wrong", "report"),
    [
        ("skip_to_414[35]", "skip_to_414[36]", "offset of GetTensorElementTypeAndShapeDataReference"),
        ("void** stream", "void* stream", "signature of KernelContext_GetGPUComputeStream"),
        ("void (*KernelDestroy)", "int (*KernelDestroy)", "signature of KernelDestroy"),
        ("ORT_FAIL = 1", "ORT_FAIL = 3", "value of ORT_FAIL"),
    ],
)
def test_a_mistake_is_caught(real_headers, tmp_path, right, wrong, report):
    result = compare(HEADER.replace(right, wrong), real_headers, tmp_path)
    assert result.returncode != 0
    assert report in result.stderr
