"""Each op's speed on one CPU thread against the usual way to do its work. Prints a Markdown table."""

import sys

from benchmarks.gpu import kernel_batched_nms, kernel_masked_pool, kernel_resize_normalize, kernel_sparse_matmul
from benchmarks.gpu.kernel_cpu import time_beside_rival

# How many times as fast as its rival each op must be.
TARGETS = {kernel_resize_normalize: 2, kernel_sparse_matmul: 20, kernel_batched_nms: 1, kernel_masked_pool: 1}


def main() -> None:
    print("| Case | Time | Against | Its time | Ratio | Target |\n|---|---|---|---|---|---|")
    all_met = True
    for op, target in TARGETS.items():
        for name, make_case in op.benchmark_cases("cpu").items():
            case = make_case()
            seconds, rival_seconds = time_beside_rival(case)
            ratio = rival_seconds / seconds
            all_met &= ratio >= target
            verdict = f"{target}, {'met' if ratio >= target else 'missed'}"
            times = f"{seconds * 1e6:.0f} us | {case.rivals['cpu'].name} | {rival_seconds * 1e6:.0f} us"
            print(f"| {name} | {times} | {ratio:.2f} | {verdict} |", flush=True)
    sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
