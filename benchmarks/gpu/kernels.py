"""Checks each kernel against its reference and times it. Prints one JSON object a line."""

import argparse
import json
import sys
from collections.abc import Callable
from typing import Protocol

from benchmarks.gpu import kernel_batched_nms, kernel_masked_pool, kernel_resize_normalize, kernel_sparse_matmul
from benchmarks.gpu.kernel_case import Case
from benchmarks.gpu.kernel_cpu import Cpu

OPS = [kernel_masked_pool, kernel_resize_normalize, kernel_batched_nms, kernel_sparse_matmul]

# Timing repeats one call, so less data than this may never leave the device's cache.
CACHE_BYTES = 128 << 20


class Device(Protocol):
    name: str

    def copy_bandwidth(self) -> float:
        """Bytes read plus bytes written, per second, by a large copy."""

    def measure(self, case: Case) -> tuple[float, str]:
        """Checks the kernel's answer, then gives the seconds a call takes and a remark to append."""


def open_device(kind: str) -> Device:
    if kind == "cpu":
        return Cpu()
    from benchmarks.gpu.kernel_cuda import Cuda  # cuda-bindings is optional.

    return Cuda()


def describe(device: Device, case: Case, bandwidth: float) -> str:
    seconds, remark = device.measure(case)
    speed = case.bytes_moved / seconds
    cached = " (may fit in cache)" if case.bytes_moved < CACHE_BYTES else ""
    return f"correct, {seconds * 1e6:.1f} us, {speed / 1e9:.1f} GB/s, {speed / bandwidth:.0%} of copy{cached}{remark}"


def report(name: str, ok: bool, result: str) -> None:
    print(json.dumps({"name": name, "ok": ok, "result": result}), flush=True)


def run(kind: str, cases: dict[str, Callable[[], Case]]) -> bool:
    label = kind.upper()
    try:
        device = open_device(kind)
        bandwidth = device.copy_bandwidth()
    except Exception as error:
        report(f"{label} copy", False, f"{type(error).__name__}: {error}")
        return False
    report(f"{label} copy", True, f"{bandwidth / 1e9:.1f} GB/s read and written on {device.name}")

    all_ok = True
    for name, make_case in cases.items():
        try:
            report(f"{label} {name}", True, describe(device, make_case(), bandwidth))
        except Exception as error:
            report(f"{label} {name}", False, f"{type(error).__name__}: {error}")
            all_ok = False
    return all_ok


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", choices=["cuda", "cpu"], required=True)
    kind = parser.parse_args().device
    cases = {name: make_case for op in OPS for name, make_case in op.benchmark_cases(kind).items()}
    sys.exit(0 if run(kind, cases) else 1)


if __name__ == "__main__":
    main()
