"""`jitney doctor`, as far as it is meaningful where no kernel runs."""

from tests.support.servers import run_jitney


def test_every_layer_passes_but_the_value_that_a_kernel_computes(new_standin):
    done = run_jitney("doctor", "--device", "cuda:1", **new_standin().environment)
    cells = [[cell.strip() for cell in line.split("│")[1:-1]] for line in done.stdout.splitlines()]
    rows = {row[0]: row[1:] for row in cells if row and row[1] in ("ok", "PROBLEM")}
    verdict, detail = rows.pop("ops on the GPU")
    assert {"op library", "NVIDIA driver", "CUDA provider", "CUDA libraries", "GPUs"} <= rows.keys()
    assert {verdict for verdict, _ in rows.values()} == {"ok"}, done.stdout
    assert rows["GPUs"][1] == "cuda:0 Stand-in, cuda:1 Stand-in"
    # The op was launched and its result copied back. That doctor notices the wrong value is right.
    assert (done.returncode, verdict) == (1, "PROBLEM")
    assert "on cuda:1, the mean of 1 and 3 came out as 0" in detail
